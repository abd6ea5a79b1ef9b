//! A segment's name and bytes. Numbers are little-endian.
//!
//! ```text
//! 0            8
//! | "RLSPOOL1" | frame | frame | …
//! frame: | sequence u64 | length u32 | records u32 | crc32 of the rest u32 | payload |
//! ```

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;

use nix::dir::Dir;
use nix::fcntl::{OFlag, openat, renameat};
use nix::sys::stat::Mode;
use nix::unistd::{UnlinkatFlags, unlinkat};
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use crate::{MAX_FRAME_BYTES, MAX_RECORDS, Position};

pub const FORMAT: &[u8; 8] = b"RLSPOOL1";
pub const FIRST_FRAME: u64 = FORMAT.len() as u64;

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct FrameHeader {
    pub sequence: U64,
    length: U32,
    pub records: U32,
    checksum: U32,
}

impl FrameHeader {
    pub fn new(sequence: u64, records: u32, payload: &[u8]) -> Self {
        let length = (payload.len() as u32).into();
        let mut header = FrameHeader { sequence: sequence.into(), length, records: records.into(), checksum: 0.into() };
        header.checksum = header.checksum_with(payload).into();
        header
    }

    /// None at the end of the segment, or where what follows cannot be a frame.
    pub fn read(segment: &File, offset: u64) -> Option<Self> {
        let mut header = FrameHeader::new_zeroed();
        segment.read_exact_at(header.as_mut_bytes(), offset).ok()?;
        let plausible = header.length.get() as usize <= MAX_FRAME_BYTES
            && (1..=MAX_RECORDS).contains(&header.records.get())
            && header.sequence.get() < Position::MAX_SEQUENCE;
        plausible.then_some(header)
    }

    /// Reads the payload of the frame at `offset`. False when it is torn or damaged.
    pub fn read_payload(&self, segment: &File, offset: u64, payload: &mut Vec<u8>) -> bool {
        payload.resize(self.length.get() as usize, 0);
        segment.read_exact_at(payload, offset + size_of::<Self>() as u64).is_ok()
            && self.checksum_with(payload) == self.checksum.get()
    }

    pub fn frame_bytes(&self) -> u64 {
        size_of::<Self>() as u64 + u64::from(self.length.get())
    }

    fn checksum_with(&self, payload: &[u8]) -> u32 {
        let mut hasher = crc32fast::Hasher::new();
        hasher.update(&self.as_bytes()[..std::mem::offset_of!(Self, checksum)]);
        hasher.update(payload);
        hasher.finalize()
    }
}

/// A spool's folder, reached through a descriptor because a child may not open its path.
pub struct Folder(pub OwnedFd);

impl Folder {
    /// The first frame number of each segment, in order.
    pub fn segments(&self) -> io::Result<Vec<u64>> {
        let flags = OFlag::O_RDONLY | OFlag::O_DIRECTORY | OFlag::O_CLOEXEC;
        let mut found = Vec::new();
        for entry in Dir::openat(&self.0, ".", flags, Mode::empty())?.iter() {
            let entry = entry?;
            let stem = entry.file_name().to_str().ok().and_then(|name| name.strip_suffix(".spool"));
            found
                .extend(stem.and_then(|stem| stem.parse::<u64>().ok()).filter(|&first| first < Position::MAX_SEQUENCE));
        }
        found.sort_unstable();
        Ok(found)
    }

    pub fn open(&self, first: u64) -> io::Result<File> {
        self.open_with(first, OFlag::O_RDONLY | OFlag::O_NONBLOCK)
    }

    /// A segment of this name can exist only if its first frame was never published, so it is replaced.
    pub(super) fn create(&self, first: u64) -> io::Result<File> {
        self.remove(first);
        self.open_with(first, OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_APPEND)
    }

    pub(super) fn remove(&self, first: u64) {
        // One that cannot be removed is skipped by its numbers, and tried again by the next producer.
        let _ = unlinkat(&self.0, name(first).as_str(), UnlinkatFlags::NoRemoveDir);
    }

    fn open_with(&self, first: u64, flags: OFlag) -> io::Result<File> {
        // Readable by all, since the consumer may have another uid. No path leads here for anyone but the owner.
        let mode = Mode::from_bits_truncate(0o644);
        Ok(openat(&self.0, name(first).as_str(), flags | OFlag::O_CLOEXEC | OFlag::O_NOFOLLOW, mode)?.into())
    }
}

fn name(first: u64) -> String {
    format!("{first:016}.spool")
}

/// Whether the segment starts as this release writes them. One that ends within those bytes holds nothing.
pub fn has_known_format(segment: &File) -> bool {
    let mut format = [0; FORMAT.len()];
    segment.read_exact_at(&mut format, 0).is_err() || format == *FORMAT
}

/// The numbers that a spool's frames span, when neither end of its queue is running.
/// Segments of an unknown format are set aside, and a torn tail is reported.
pub fn survey(folder: &Folder, label: &str) -> io::Result<Range<u64>> {
    let mut known = Vec::new();
    for first in folder.segments()? {
        if has_known_format(&folder.open(first)?) {
            known.push(first);
        } else {
            let aside = format!("{}.unreadable", name(first));
            renameat(&folder.0, name(first).as_str(), &folder.0, aside.as_str())?;
            tracing::warn!("spool {label}: a segment is damaged or from a later release, and was set aside as {aside}");
        }
    }
    let (Some(&start), Some(&last)) = (known.first(), known.last()) else { return Ok(0..0) };
    let segment = folder.open(last)?;
    let (size, mut offset, mut end) = (segment.metadata()?.len(), FIRST_FRAME, last);
    while let Some(header) = FrameHeader::read(&segment, offset).filter(|header| offset + header.frame_bytes() <= size)
    {
        offset += header.frame_bytes();
        end = end.max(header.sequence.get() + 1);
    }
    if offset < size {
        tracing::warn!("spool {label}: skipping the torn last {} bytes of {}", size - offset, name(last));
    }
    Ok(start..end)
}
