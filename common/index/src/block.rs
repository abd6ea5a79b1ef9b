//! The blocks of an index, and finding them. Numbers are little-endian.
//!
//! ```text
//!  0  "\xffRLB"                      24  u64  offset of its text in the log    64  the BLAKE3 hash of the text
//!  4  u32  crc32 of bytes 8 to 95    32  i64  earliest time of receipt, µs     96  the entries (`lines.rs`)
//!  8  u32  crc32 of the entries      40  i64  latest
//! 12  u32  bytes of entries          48  u64  the run of the daemon
//! 16  u32  bytes of text             56  u64  the first half of the boot id
//! 20  u32  lines
//! ```
//! A block grows by new entries and then a new header, which never crosses a page, so that a kill cannot tear it. A
//! block with no lines ends the index.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use memchr::memmem;
use serde::{Deserialize, Serialize};
use zerocopy::little_endian::{I64, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::invalid;
use crate::lines::Lines;

const MAGIC: [u8; 4] = *b"\xffRLB";
const HEADER_BYTES: u64 = size_of::<Stored>() as u64;
const PAGE_BYTES: u64 = 4096;
const SEARCH_BYTES: u64 = 16 << 10;
/// More than the longest line that a template can make, and so than any block.
pub const MAX_TEXT_BYTES: u32 = 256 << 20;
const MAX_ENTRY_BYTES: u32 = 16 << 20;

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Stored {
    magic: [u8; 4],
    checksum: U32,
    entries_checksum: U32,
    entry_bytes: U32,
    text_bytes: U32,
    lines: U32,
    offset: U64,
    earliest: I64,
    latest: I64,
    run: U64,
    boot: U64,
    hash: [u8; 32],
}

/// What a block's header says.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Block {
    /// In the index.
    pub position: u64,
    pub(crate) entry_bytes: u32,
    pub(crate) entries_checksum: u32,
    /// Of its text, in the log file.
    pub offset: u64,
    pub text_bytes: u32,
    pub lines: u32,
    pub earliest: i64,
    pub latest: i64,
    /// When the run of the daemon that wrote it began, in microseconds since the epoch.
    pub run: u64,
    pub boot: u64,
    pub hash: [u8; 32],
}

/// The sum of an index's first blocks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Extent {
    pub index_bytes: u64,
    pub text_end: u64,
    pub lines: u64,
    /// The times of receipt of the first and the last of them.
    pub first: i64,
    pub last: i64,
}

impl Extent {
    pub fn add(&mut self, block: &Block) {
        (self.index_bytes, self.text_end) = (block.end(), block.text().end);
        if !block.is_end() {
            self.first = if self.lines == 0 { block.earliest } else { self.first };
            (self.last, self.lines) = (block.latest, self.lines + u64::from(block.lines));
        }
    }
}

impl Block {
    /// Where the block after one that ends at `end` starts.
    pub(crate) fn position_after(end: u64) -> u64 {
        if end % PAGE_BYTES + HEADER_BYTES > PAGE_BYTES { end.next_multiple_of(PAGE_BYTES) } else { end }
    }

    /// In the index.
    pub fn end(&self) -> u64 {
        self.position + HEADER_BYTES + u64::from(self.entry_bytes)
    }

    pub fn text(&self) -> Range<u64> {
        self.offset..self.offset + u64::from(self.text_bytes)
    }

    pub fn is_end(&self) -> bool {
        self.lines == 0
    }

    pub fn matches(&self, text: &[u8]) -> bool {
        text.len() == self.text_bytes as usize && blake3::hash(text) == self.hash
    }

    pub fn read_lines(&self, index: &File) -> io::Result<Lines> {
        let mut entries = vec![0; self.entry_bytes as usize];
        index.read_exact_at(&mut entries, self.position + HEADER_BYTES)?;
        let lines = Some(entries).filter(|entries| crc32fast::hash(entries) == self.entries_checksum);
        lines.and_then(|entries| Lines::decode(entries, self)).ok_or_else(|| invalid("a block of it is damaged"))
    }

    pub(crate) fn write_header(&self, index: &File) -> io::Result<()> {
        let mut stored = Stored {
            magic: MAGIC,
            checksum: 0.into(),
            entries_checksum: self.entries_checksum.into(),
            entry_bytes: self.entry_bytes.into(),
            text_bytes: self.text_bytes.into(),
            lines: self.lines.into(),
            offset: self.offset.into(),
            earliest: self.earliest.into(),
            latest: self.latest.into(),
            run: self.run.into(),
            boot: self.boot.into(),
            hash: self.hash,
        };
        stored.checksum = crc32fast::hash(&stored.as_bytes()[8..]).into();
        index.write_all_at(stored.as_bytes(), self.position)
    }

    /// None where no good header is.
    pub fn at(index: &File, position: u64) -> io::Result<Option<Block>> {
        let mut bytes = [0; HEADER_BYTES as usize];
        let length = index.read_at(&mut bytes, position)?;
        Ok(Block::parse(&bytes[..length], position))
    }

    /// The last good one that starts at `from` or later.
    pub(crate) fn last(index: &File, from: u64) -> io::Result<Option<Block>> {
        Block::last_that(index, from, |_| true)
    }

    pub fn last_with_lines(index: &File, from: u64) -> io::Result<Option<Block>> {
        Block::last_that(index, from, |block| !block.is_end())
    }

    fn last_that(index: &File, from: u64, is_wanted: fn(&Block) -> bool) -> io::Result<Option<Block>> {
        let mut end = index.metadata()?.len();
        while end > from {
            let start = end.saturating_sub(SEARCH_BYTES).max(from);
            if let Some(block) = blocks_starting_in(index, start..end)?.into_iter().rfind(is_wanted) {
                return Ok(Some(block));
            }
            end = start;
        }
        Ok(None)
    }

    fn parse(bytes: &[u8], position: u64) -> Option<Block> {
        let (stored, _) = Stored::read_from_prefix(bytes).ok()?;
        let block = Block {
            position,
            entry_bytes: stored.entry_bytes.get(),
            entries_checksum: stored.entries_checksum.get(),
            offset: stored.offset.get(),
            text_bytes: stored.text_bytes.get(),
            lines: stored.lines.get(),
            earliest: stored.earliest.get(),
            latest: stored.latest.get(),
            run: stored.run.get(),
            boot: stored.boot.get(),
            hash: stored.hash,
        };
        let is_whole = stored.magic == MAGIC && stored.checksum == crc32fast::hash(&stored.as_bytes()[8..]);
        let is_bounded = block.entry_bytes <= MAX_ENTRY_BYTES && block.text_bytes <= MAX_TEXT_BYTES;
        (is_whole && is_bounded && block.offset <= i64::MAX as u64 && block.lines <= block.entry_bytes).then_some(block)
    }
}

fn blocks_starting_in(index: &File, range: Range<u64>) -> io::Result<Vec<Block>> {
    let mut bytes = vec![0; (range.end - range.start + HEADER_BYTES - 1) as usize];
    let length = index.read_at(&mut bytes, range.start)?;
    let starts = memmem::find_iter(&bytes[..length], &MAGIC);
    Ok(starts.filter_map(|at| Block::parse(&bytes[at..length], range.start + at as u64)).collect())
}

/// The good blocks of an index from some place on, up to and with the one that ends it. It passes over damage.
pub struct Blocks<'a> {
    index: &'a File,
    position: Option<u64>,
}

impl<'a> Blocks<'a> {
    /// `end` is that of the header or of a block.
    pub fn after(index: &'a File, end: u64) -> Self {
        Blocks { index, position: Some(Block::position_after(end)) }
    }

    fn first_from(&self, position: u64) -> io::Result<Option<Block>> {
        if let Some(block) = Block::at(self.index, position)? {
            return Ok(Some(block));
        }
        for start in (position..self.index.metadata()?.len()).step_by(SEARCH_BYTES as usize) {
            if let Some(&later) = blocks_starting_in(self.index, start..start + SEARCH_BYTES)?.first() {
                // What looked like damage may have been a header that was just being written.
                return Ok(Block::at(self.index, position)?.or(Some(later)));
            }
        }
        Ok(None)
    }
}

impl Iterator for Blocks<'_> {
    type Item = io::Result<Block>;

    fn next(&mut self) -> Option<Self::Item> {
        let position = self.position.take()?;
        let found = self.first_from(position).transpose()?;
        self.position = found.as_ref().ok().filter(|block| !block.is_end()).map(|it| Block::position_after(it.end()));
        Some(found)
    }
}
