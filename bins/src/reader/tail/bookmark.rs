//! The file in which an input keeps its place: a row of slots, each changed by one small write.
//!
//! ```text
//! a slot is two copies of:  0 FORMAT   8 GENERATION   16..120 thirteen words   120 CRC-32 of all before it
//! ```
//! A write replaces the older copy, so one that is torn leaves the newer in force. Nothing is renamed or truncated.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::FileExt;

use anyhow::Result;

use crate::child::Kit;
use crate::protocol::Descriptor;

pub type Words = [u64; 13];

const COPY_BYTES: usize = 128;
const CHECKSUM: usize = COPY_BYTES - 8;
const MAX_BYTES: u64 = 128 << 20;

pub struct Bookmark {
    input: String,
    /// None where `state_dir` had no room for it.
    file: Option<File>,
    format: [u8; 8],
    generations: Vec<u64>,
    /// Some of it could not be understood.
    pub damaged: bool,
    failing: bool,
}

impl Bookmark {
    /// Also returns what each slot holds.
    pub fn take(kit: &mut Kit, input: &str, format: [u8; 8]) -> Result<(Self, Vec<Option<Words>>)> {
        let descriptor = Descriptor::Bookmark(input.to_owned());
        let file = kit.descriptors.contains_key(&descriptor).then(|| kit.take_locked(descriptor)).transpose()?;
        Ok(Self::load(file, input, format))
    }

    pub fn load(file: Option<File>, input: &str, format: [u8; 8]) -> (Self, Vec<Option<Words>>) {
        let mut bytes = Vec::new();
        let mut damaged = file.as_ref().is_some_and(|file| file.take(MAX_BYTES).read_to_end(&mut bytes).is_err());
        let (mut generations, mut slots) = (Vec::new(), Vec::new());
        for slot in bytes.chunks(2 * COPY_BYTES) {
            let newest = slot.as_chunks().0.iter().filter_map(|copy| decode(copy, format)).max();
            damaged |= newest.is_none() && slot.iter().any(|&byte| byte != 0);
            generations.push(newest.map_or(0, |(generation, _)| generation + 1));
            slots.push(newest.map(|(_, words)| words));
        }
        if damaged {
            tracing::warn!("input {input}: its bookmark is damaged or of another version, so messages may be repeated");
        }
        (Bookmark { input: input.to_owned(), file, format, generations, damaged, failing: false }, slots)
    }

    /// A failure is announced, and reading goes on.
    pub fn store(&mut self, slot: usize, words: &Words) {
        let Some(file) = &self.file else { return };
        self.generations.resize(self.generations.len().max(slot + 1), 0);
        let generation = self.generations[slot];
        let at = (2 * slot as u64 + generation % 2) * COPY_BYTES as u64;
        match file.write_all_at(&encode(self.format, generation, words), at) {
            Ok(()) => self.generations[slot] += 1,
            Err(error) if !std::mem::replace(&mut self.failing, true) => {
                tracing::warn!(
                    "input {} cannot keep its place in state_dir: {error}; a restart may repeat messages",
                    self.input
                )
            }
            Err(_) => {}
        }
    }
}

fn encode(format: [u8; 8], generation: u64, words: &Words) -> [u8; COPY_BYTES] {
    let mut copy = [0; COPY_BYTES];
    copy[..8].copy_from_slice(&format);
    copy[8..16].copy_from_slice(&generation.to_le_bytes());
    copy[16..CHECKSUM].copy_from_slice(words.map(u64::to_le_bytes).as_flattened());
    let checksum = u64::from(crc32fast::hash(&copy[..CHECKSUM]));
    copy[CHECKSUM..].copy_from_slice(&checksum.to_le_bytes());
    copy
}

fn decode(copy: &[u8; COPY_BYTES], format: [u8; 8]) -> Option<(u64, Words)> {
    let word = |index: usize| u64::from_le_bytes(copy.as_chunks().0[index]);
    let is_whole = copy[..8] == format && word(CHECKSUM / 8) == u64::from(crc32fast::hash(&copy[..CHECKSUM]));
    is_whole.then(|| (word(1), std::array::from_fn(|index| word(2 + index))))
}

#[cfg(test)]
mod tests {
    use super::*;

    const FORMAT: [u8; 8] = *b"RLTEST01";

    #[test]
    fn torn_write_leaves_the_copy_before_it_and_another_version_is_noticed() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let load = |format| Bookmark::load(file.reopen().ok(), "test", format);
        let mut bookmark = load(FORMAT).0;
        (1..=3).for_each(|value| bookmark.store(1, &[value; 13]));
        assert_eq!(load(FORMAT).1, [None, Some([3; 13])]);

        file.as_file().write_all_at(b"torn", 2 * COPY_BYTES as u64 + 40).unwrap();
        let (bookmark, slots) = load(FORMAT);
        assert_eq!((bookmark.damaged, slots), (false, vec![None, Some([2; 13])]));
        assert!(load(*b"RLTEST02").0.damaged);
    }
}
