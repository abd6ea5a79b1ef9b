//! Divides a file into pieces, each of which is a run of an index's blocks or has no index. Together they are all of it.

use std::fs::File;
use std::ops::{Range, RangeInclusive};
use std::os::unix::fs::FileExt;

use ringlog_index::names::IndexId;
use ringlog_index::{Block, Blocks, Lines, line_check, split_lines};

use super::boots::Boots;
use super::source::Source;
use crate::logs::{Index, Indexes, LogFile, Text};

/// What one thread searches at a time. It is a few restart points long, so that little is decompressed twice.
pub const PIECE_BYTES: u64 = 2 << 20;
/// Where the text of a compressed file ends, until it has been read.
pub const UNKNOWN_END: u64 = u64::MAX;
/// A file system's clock is coarse, so a file can seem older than its last line.
const MODIFIED_LAG_MICROS: i64 = 2_000_000;

#[derive(Clone)]
pub struct Piece {
    pub source: usize,
    pub range: Range<u64>,
    pub blocks: Option<BlockRun>,
    /// No line of it is earlier. It is `i64::MIN` where only the text can tell.
    pub earliest: i64,
    /// Where only the text can tell, it is a guess, which serves to read the last lines first.
    pub latest: i64,
    /// The time for lines that say none.
    pub near: i64,
}

#[derive(Clone)]
pub struct BlockRun {
    pub index: IndexId,
    /// The position of the first.
    pub first: u64,
    /// As it was, since it may grow.
    pub last: Block,
    /// The file's text has not shifted, so a block can be passed over without reading it.
    pub is_trusted: bool,
}

/// A file's pieces, as far as its indexes go.
pub struct Division {
    pieces: Vec<Piece>,
    pub end: u64,
    pub last: Option<(IndexId, Block)>,
    /// Some blocks are past the end of the file.
    is_cut: bool,
}

impl Division {
    /// Each index comes with the position from which it is read.
    pub fn new(
        source: &Source,
        file: &LogFile,
        indexes: &[(&Index, u64)],
        time: &RangeInclusive<i64>,
        boots: &mut Boots,
    ) -> Self {
        let mut division = Division { pieces: Vec::new(), end: source.start, last: None, is_cut: false };
        let is_within = |end| source.is_compressed || end <= source.stat.size || end <= size_now(file);
        let mut text = Text::skipping(file.file.clone()).ok();
        for (at, &(index, from)) in indexes.iter().enumerate() {
            // After a power cut, an index can describe lost lines whose place a later one's have taken.
            let claimed = indexes[at + 1..].iter().map(|(later, _)| later.header.start).min().unwrap_or(u64::MAX);
            for block in Blocks::after(&index.file, from).map_while(Result::ok).filter(|block| !block.is_end()) {
                boots.note(&block);
                let Range { start, end } = block.text();
                if end <= division.end || start < division.end && division.last.is_some() {
                    continue;
                }
                let is_whole = is_within(end);
                division.is_cut |= !is_whole;
                // The live file may grow again, with other lines.
                let has_part = is_whole || file.age.is_some() && start < source.stat.size;
                if !has_part || end > claimed && !block.matches(&text_of(&block, &mut text)) {
                    break;
                }
                division.add_gap(start, block.earliest, source);
                division.add(index.id, block, time);
            }
        }
        division
    }

    fn add(&mut self, index: IndexId, block: Block, time: &RangeInclusive<i64>) {
        let Block { earliest, latest, .. } = block;
        if let Some(piece) = self.pieces.last_mut()
            && piece.range.start / PIECE_BYTES == block.offset / PIECE_BYTES
            && overlaps(piece.earliest, piece.latest, time) == overlaps(earliest, latest, time)
            && let Some(run) = piece.blocks.as_mut().filter(|run| run.index == index)
        {
            (run.last, piece.range.end) = (block, block.text().end);
            (piece.earliest, piece.latest) = (piece.earliest.min(earliest), piece.latest.max(latest));
        } else {
            let blocks = Some(BlockRun { index, first: block.position, last: block, is_trusted: true });
            self.pieces.push(Piece { source: 0, range: block.text(), blocks, earliest, latest, near: earliest });
        }
        (self.end, self.last) = (block.text().end, Some((index, block)));
    }

    fn add_gap(&mut self, end: u64, otherwise: i64, source: &Source) {
        if self.end < end {
            let near = self.last.map_or(otherwise, |(_, block)| block.latest.saturating_add(1));
            let (range, latest) = (self.end..end, source.stat.modified + MODIFIED_LAG_MICROS);
            self.pieces.push(Piece { source: 0, range, blocks: None, earliest: i64::MIN, latest, near });
            self.end = end;
        }
    }

    /// The pieces that may have lines within the time, and where the file's text ends.
    pub fn finish(
        mut self,
        source: &Source,
        file: &LogFile,
        indexes: &Indexes,
        end: u64,
        time: &RangeInclusive<i64>,
    ) -> (Vec<Piece>, u64) {
        let end = if source.is_compressed && stated_length(file) == Some(self.end as u32) { self.end } else { end };
        // A file of another length than its index's may have had lines added or removed anywhere.
        let is_last_in_place = |(id, block)| {
            let text = text_of(&block, &mut Text::skipping(file.file.clone()).ok());
            indexes.file(id).is_ok_and(|index| describes(&block, &index, &text))
        };
        let is_trusted = end <= self.end && !self.is_cut || self.last.is_none_or(is_last_in_place);
        self.add_gap(end, source.stat.modified, source);
        for piece in self.pieces.iter_mut().filter(|_| !is_trusted) {
            piece.earliest = i64::MIN;
            piece.blocks.iter_mut().for_each(|run| run.is_trusted = false);
        }
        self.pieces.retain(|piece| piece.earliest == i64::MIN || overlaps(piece.earliest, piece.latest, time));
        (self.pieces, self.end)
    }
}

fn overlaps(earliest: i64, latest: i64, time: &RangeInclusive<i64>) -> bool {
    earliest <= *time.end() && latest >= *time.start()
}

/// Whether `text` is the block's, or is its first lines and then the file ends. logrotate's `copytruncate` leaves such
/// a file when lines are written while it copies.
pub fn describes(block: &Block, index: &File, text: &[u8]) -> bool {
    let begins_with_text = |lines: Lines| {
        let whole = split_lines(text).filter(|line| line.ends_with(b"\n"));
        text.contains(&b'\n') && whole.zip(&lines.all).all(|(line, known)| line_check(line) == known.check)
    };
    block.matches(text) || text.len() < block.text_bytes as usize && block.read_lines(index).is_ok_and(begins_with_text)
}

/// Empty if it cannot be read.
fn text_of(block: &Block, text: &mut Option<Text>) -> Vec<u8> {
    let mut bytes = Vec::new();
    let read = text.as_mut().and_then(|text| text.read(block.offset, block.text_bytes as usize, &mut bytes).ok());
    read.map(|()| bytes).unwrap_or_default()
}

fn size_now(file: &LogFile) -> u64 {
    file.file.metadata().map_or(0, |found| found.len())
}

/// A gzip file ends with the length of its text, less any multiple of 4 GiB. Zero may be padding.
pub fn stated_length(file: &LogFile) -> Option<u32> {
    let mut length = [0; 4];
    file.file.read_exact_at(&mut length, file.size.checked_sub(4)?).ok()?;
    Some(u32::from_le_bytes(length)).filter(|&length| length > 0)
}
