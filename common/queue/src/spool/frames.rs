//! Frames in a file, each with checksums by which the next good one is found after damage. Numbers are little-endian.
//!
//! ```text
//! segment:    | "RLSPOOL2" | frame | frame | …
//! frame:      | "RLF2" | sequence u64 | length u32 | records u32 | bytes of shares u32 | crc32 of shares and payload u32
//!             | crc32 of the frame's offset and all before this u32 | shares | payload |
//! version 1:  | sequence u64 | length u32 | records u32 | crc32 of those and the payload u32 | payload |
//! ```

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::position::{MAX_FRAME_BYTES, MAX_RECORDS, Position};

pub(super) const FORMAT: &[u8; 8] = b"RLSPOOL2";
pub const FIRST_FRAME: u64 = FORMAT.len() as u64;
pub const HEADER_BYTES: usize = size_of::<Stored>();
const MAGIC: [u8; 4] = *b"RLF2";
pub const MAX_SHARE_BYTES: usize = 1 << 20;
/// What one read of a search takes in, and so the most that one bad sector costs.
const BLOCK_BYTES: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Version {
    One,
    Two,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Stored {
    magic: [u8; 4],
    sequence: U64,
    length: U32,
    records: U32,
    share_bytes: U32,
    body_checksum: U32,
    checksum: U32,
}

#[derive(FromBytes)]
#[repr(C)]
struct StoredV1 {
    sequence: U64,
    length: U32,
    records: U32,
    checksum: U32,
}

/// A frame whose header is good.
#[derive(Clone, Copy, Debug)]
pub struct Located {
    pub offset: u64,
    pub sequence: u64,
    pub records: u32,
    body: u64,
    share_bytes: usize,
    length: usize,
    /// The checksum's value before the body, and after it.
    checksums: (u32, u32),
}

/// A frame's shares and payload.
pub type Body = (Vec<u8>, Vec<u8>);

/// The header of a frame that is to be written at `offset`.
pub fn header(offset: u64, sequence: u64, records: u32, shares: &[u8], payload: &[u8]) -> [u8; HEADER_BYTES] {
    let mut stored = Stored {
        magic: MAGIC,
        sequence: sequence.into(),
        length: (payload.len() as u32).into(),
        records: records.into(),
        share_bytes: (shares.len() as u32).into(),
        body_checksum: checksum(0, [shares, payload]).into(),
        checksum: 0.into(),
    };
    stored.checksum = stored.checksum_at(offset).into();
    zerocopy::transmute!(stored)
}

impl Stored {
    /// With the offset in it, a header that is part of some message is not taken for a real one.
    fn checksum_at(&self, offset: u64) -> u32 {
        checksum(0, [&offset.to_le_bytes(), &self.as_bytes()[..std::mem::offset_of!(Self, checksum)]])
    }
}

fn checksum(start: u32, parts: [&[u8]; 2]) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(start);
    parts.iter().for_each(|part| hasher.update(part));
    hasher.finalize()
}

impl Version {
    /// None for a segment of a later release. Where the name of the format is damaged, the checksums decide.
    pub fn of_segment(segment: &File) -> io::Result<Option<Version>> {
        let mut format = [0; FORMAT.len()];
        read_up_to(segment, &mut format, 0)?;
        Ok(match format.strip_prefix(b"RLSPOOL") {
            Some(b"1") => Some(Version::One),
            Some([b'3'..=b'9']) => None,
            _ => Some(Version::Two),
        })
    }

    /// The frame that starts at `offset`. None at the end of the file, or where no header is.
    pub fn frame_at(self, file: &File, offset: u64) -> io::Result<Option<Located>> {
        let mut bytes = [0; HEADER_BYTES];
        let length = read_up_to(file, &mut bytes, offset)?;
        Ok(self.parse(&bytes[..length], offset))
    }

    /// The first whole frame that starts at `offset` or after it, and before `end`. Blocks that cannot be read are
    /// passed over if `past_errors`.
    pub fn search(self, file: &File, offset: u64, end: u64, past_errors: bool) -> io::Result<Option<(Located, Body)>> {
        let (mut block, mut shares, mut payload) = ([0; BLOCK_BYTES + HEADER_BYTES], Vec::new(), Vec::new());
        let excuse = |error| if past_errors { Ok(false) } else { Err(error) };
        for start in (offset..end).step_by(BLOCK_BYTES) {
            let length = read_up_to(file, &mut block, start).or_else(|error| excuse(error).map(|_| 0))?;
            let parse_at = |at: usize| self.parse(&block[at..length], start + at as u64);
            for frame in (0..length.min(BLOCK_BYTES)).filter_map(parse_at) {
                if frame.end() <= end && frame.read(file, &mut shares, &mut payload).or_else(excuse)? {
                    return Ok(Some((frame, (shares, payload))));
                }
            }
        }
        Ok(None)
    }

    fn parse(self, bytes: &[u8], offset: u64) -> Option<Located> {
        let frame = match self {
            Version::One => {
                let (stored, _) = StoredV1::read_from_prefix(bytes).ok()?;
                let before_body = crc32fast::hash(&bytes[..std::mem::offset_of!(StoredV1, checksum)]);
                Located {
                    offset,
                    sequence: stored.sequence.get(),
                    records: stored.records.get(),
                    body: offset + size_of::<StoredV1>() as u64,
                    share_bytes: 0,
                    length: stored.length.get() as usize,
                    checksums: (before_body, stored.checksum.get()),
                }
            }
            Version::Two => {
                let (stored, _) = Stored::read_from_prefix(bytes.starts_with(&MAGIC).then_some(bytes)?).ok()?;
                (stored.checksum_at(offset) == stored.checksum.get()).then_some(Located {
                    offset,
                    sequence: stored.sequence.get(),
                    records: stored.records.get(),
                    body: offset + HEADER_BYTES as u64,
                    share_bytes: stored.share_bytes.get() as usize,
                    length: stored.length.get() as usize,
                    checksums: (0, stored.body_checksum.get()),
                })?
            }
        };
        let is_plausible = frame.length <= MAX_FRAME_BYTES
            && frame.share_bytes <= MAX_SHARE_BYTES
            && (1..=MAX_RECORDS).contains(&frame.records)
            && frame.sequence < Position::MAX_SEQUENCE;
        is_plausible.then_some(frame)
    }
}

impl Located {
    pub fn end(&self) -> u64 {
        self.body + (self.share_bytes + self.length) as u64
    }

    pub(crate) fn payload(&self) -> Range<u64> {
        self.body + self.share_bytes as u64..self.end()
    }

    /// Replaces the contents of both. False when the frame is torn or damaged.
    pub fn read(&self, file: &File, shares: &mut Vec<u8>, payload: &mut Vec<u8>) -> io::Result<bool> {
        payload.resize(self.length, 0);
        Ok(self.read_shares(file, shares)?
            && read_up_to(file, payload, self.body + self.share_bytes as u64)? == self.length
            && checksum(self.checksums.0, [shares, payload]) == self.checksums.1)
    }

    /// They are not checked.
    pub(super) fn read_shares(&self, file: &File, shares: &mut Vec<u8>) -> io::Result<bool> {
        shares.resize(self.share_bytes, 0);
        Ok(read_up_to(file, shares, self.body)? == self.share_bytes)
    }
}

/// Fills `buffer` unless the file ends first, and returns how much it got.
pub fn read_up_to(file: &File, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
    let mut done = 0;
    while done < buffer.len() {
        match file.read_at(&mut buffer[done..], offset + done as u64)? {
            0 => break,
            count => done += count,
        }
    }
    Ok(done)
}

pub fn read_range(file: &File, range: Range<u64>) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; (range.end - range.start) as usize];
    file.read_exact_at(&mut bytes, range.start).map(|()| bytes)
}
