//! The places in a gzip file at which decompression can begin, so that a search need not read it from its start.
//!
//! The compressor forgets what came before at each, and lists them in the header's extra field, which other programs
//! pass over. The file stays one ordinary gzip member.
//!
//! ```text
//! | 1f 8b 08 04 | time, flags, system: 6 bytes | XLEN u16 | "RL" | LEN u16 | version 1 | step u64 | offset u64 | … |
//! ```
//! Offset number N, from 1, is where the text from N × `step` on begins in the file.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

const GZIP_WITH_EXTRA: [u8; 10] = [0x1f, 0x8b, 8, 4, 0, 0, 0, 0, 0, 3];
const SUBFIELD: [u8; 2] = *b"RL";
const VERSION: u8 = 1;
const FIXED_BYTES: usize = 25;
const MIN_STEP: u64 = 1 << 20;
/// The extra field holds 64 KiB.
const MAX_POINTS: u64 = 8000;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct RestartPoints {
    pub step: u64,
    pub offsets: Vec<u64>,
}

impl RestartPoints {
    /// With room for the offsets of a text of this size.
    pub fn for_text(size: u64) -> Self {
        let step = size.div_ceil(MAX_POINTS).next_multiple_of(MIN_STEP).max(MIN_STEP);
        RestartPoints { step, offsets: vec![0; (size.saturating_sub(1) / step) as usize] }
    }

    pub fn gzip_header(&self) -> Vec<u8> {
        let length = 9 + 8 * self.offsets.len() as u16;
        let lengths = [(length + 4).to_le_bytes(), SUBFIELD, length.to_le_bytes()];
        let numbers = [self.step].into_iter().chain(self.offsets.iter().copied()).flat_map(u64::to_le_bytes);
        [&GZIP_WITH_EXTRA, lengths.as_flattened(), &[VERSION], &Vec::from_iter(numbers)].concat()
    }

    /// None for a file that another program compressed.
    pub fn read(file: &File) -> io::Result<Option<Self>> {
        let mut fixed = [0; FIXED_BYTES];
        let is_whole = file.read_at(&mut fixed, 0)? == FIXED_BYTES;
        let [.., a, b, VERSION, _, _, _, _, _, _, _, _] = fixed else { return Ok(None) };
        let step = u64::from_le_bytes(*fixed.last_chunk().expect("it is longer than that"));
        if !(is_whole && fixed.starts_with(&GZIP_WITH_EXTRA) && fixed[12..14] == SUBFIELD && step >= MIN_STEP) {
            return Ok(None);
        }
        let mut offsets = vec![[0; 8]; usize::from(u16::from_le_bytes([a, b]).saturating_sub(9)) / 8];
        file.read_exact_at(offsets.as_flattened_mut(), FIXED_BYTES as u64)?;
        Ok(Some(RestartPoints { step, offsets: offsets.into_iter().map(u64::from_le_bytes).collect() }))
    }

    /// The last point at or before an offset in the text: its own offset there, and in the file.
    pub fn before(&self, offset: u64) -> Option<(u64, u64)> {
        let number = offset.checked_div(self.step)?.min(self.offsets.len() as u64);
        Some((number * self.step, self.offsets[(number as usize).checked_sub(1)?]))
    }
}
