//! Compares a file with the blocks that describe it. The blocks' hashes decide whether anything differs, and the
//! lines' short hashes then say where.

use std::collections::{HashMap, HashSet};
use std::io;
use std::ops::Range;

use ringlog_index::{Block, Line, line_check, split_lines};

use super::align::{self, Hunk, RUN};
use super::sealed::{Described, Trust};
use crate::logs::{LogFile, Text};

const CHUNK_BYTES: usize = 1 << 20;
/// Among more changed lines than this, short hashes agree by chance too often to say that one line has moved.
const MAX_SINGLE_MOVES: usize = 64;
/// The most lines of a file among which changes are located. Each takes 12 bytes of memory.
const MAX_LINES: usize = 100_000_000;
const MAX_SAMPLE_LINES: usize = 100_000;

/// A block, among all those of a file.
pub struct Expected<'a> {
    pub block: Block,
    pub trust: Trust,
    pub of: &'a Described<'a>,
    /// Its lines, counted among those of all the blocks.
    pub lines: Range<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// Lines where the blocks leave just that much room, or after the last.
    Unindexed {
        is_torn: bool,
    },
    Added,
    Removed,
    Edited,
    Moved,
    /// A block's hash is wrong, though each line's short hash is right.
    Somewhere,
}

pub struct Difference {
    pub kind: Kind,
    /// Counted from zero, in the file and among the expected lines.
    pub actual: Range<u64>,
    pub expected: Range<u64>,
}

#[derive(Default)]
pub struct Comparison {
    pub differences: Vec<Difference>,
    /// For each block whose hash is right, the number of its first line in the file.
    pub matched: Vec<Option<u64>>,
    /// What ended the reading of the file early.
    pub error: Option<io::Error>,
}

/// Every line of a file.
#[derive(Default)]
struct Actual {
    checks: Vec<u16>,
    /// Where each starts, and then where the last ends.
    starts: Vec<u64>,
    is_torn: bool,
    error: Option<io::Error>,
}

pub fn expected<'a>(indexes: &[&'a Described<'a>]) -> Vec<Expected<'a>> {
    let (blocks, mut end) =
        (indexes.iter().flat_map(|&of| of.blocks.iter().map(move |&(block, trust)| (of, block, trust))), 0);
    let expected = blocks.map(|(of, block, trust)| {
        end += u64::from(block.lines);
        Expected { block, trust, of, lines: end - u64::from(block.lines)..end }
    });
    expected.collect()
}

impl Expected<'_> {
    /// A power cut can leave a block without its entries.
    pub fn entries(&self) -> Vec<Line> {
        let read = self.of.index.as_ref().and_then(|index| self.block.read_lines(&index.file).ok());
        let unknown = || vec![Line::unknown(self.block.earliest); self.block.lines as usize];
        read.map_or_else(unknown, |lines| lines.all)
    }
}

/// `advance` is told of each block that is read.
pub fn compare(file: &LogFile, expected: &[Expected], mut advance: impl FnMut(&Block)) -> io::Result<Comparison> {
    let mut text = Text::new(file.file.clone())?;
    // Lines that came after the file was opened may have no block yet.
    let size = if text.is_compressed() { u64::MAX } else { file.size };
    match in_place(&mut text, size, expected, &mut advance) {
        Ok(Some(comparison)) => Ok(comparison),
        Ok(None) | Err(_) => {
            let end = expected.iter().map(|expected| expected.block.text().end).fold(size, u64::max);
            line_by_line(&mut text, end, expected)
        }
    }
}

/// None unless every block is where it was written.
fn in_place(
    text: &mut Text,
    size: u64,
    expected: &[Expected],
    advance: &mut impl FnMut(&Block),
) -> io::Result<Option<Comparison>> {
    let (mut comparison, mut bytes, mut offset, mut line) = (Comparison::default(), Vec::new(), 0, 0);
    for at in 0..=expected.len() {
        let (next, number) = (expected.get(at), at.checked_sub(1).map_or(0, |before| expected[before].lines.end));
        let (mut lines, mut is_torn) = (0, false);
        each_line(text, offset..next.map_or(size, |next| next.block.offset), |line| {
            (lines, is_torn) = (lines + 1, !line.ends_with(b"\n"))
        })?;
        if lines > 0 {
            let difference =
                Difference { kind: Kind::Unindexed { is_torn }, actual: line..line + lines, expected: number..number };
            comparison.differences.push(difference);
        }
        let Some(Expected { block, .. }) = next else { break };
        text.read(block.offset, block.text_bytes as usize, &mut bytes)?;
        // After text with no newline, a block's first line would be the end of another.
        if block.offset < offset || is_torn || !block.matches(&bytes) {
            return Ok(None);
        }
        advance(block);
        comparison.matched.push(Some(line + lines));
        (offset, line) = (block.text().end, line + lines + u64::from(block.lines));
    }
    Ok(Some(comparison))
}

fn line_by_line(text: &mut Text, end: u64, expected: &[Expected]) -> io::Result<Comparison> {
    let actual = Actual::read(text, end);
    if actual.checks.len() == MAX_LINES || expected.last().is_some_and(|last| last.lines.end > MAX_LINES as u64) {
        let error = io::Error::other(format!("it differs from its index, and has over {MAX_LINES} lines to compare"));
        return Ok(Comparison { error: Some(error), ..Comparison::default() });
    }
    let checks = checks_of(expected.iter());
    // What the file held before its first block is not compared.
    let older = expected.first().and_then(|first| actual.starts.binary_search(&first.block.offset).ok()).unwrap_or(0);
    let hunks = align::hunks(&checks, &actual.checks[older..]).into_iter();
    let hunks = hunks.map(|(ours, theirs)| (ours, theirs.start + older..theirs.end + older));
    let hunks = Vec::from_iter((older > 0).then_some((0..0, 0..older)).into_iter().chain(hunks));
    let (mut comparison, mut bytes) = (Comparison::default(), Vec::new());
    let wide = |range: &Range<usize>| range.start as u64..range.end as u64;
    for ((ours, theirs), is_moved) in hunks.iter().zip(moves(&hunks, &checks, &actual.checks)) {
        let kind = match (ours.is_empty(), theirs.is_empty()) {
            _ if is_moved => Kind::Moved,
            (true, _)
                if room_before(expected, ours.start as u64)
                    .is_some_and(|room| room.is_none_or(|room| room == actual.bytes(theirs))) =>
            {
                Kind::Unindexed { is_torn: actual.is_torn && theirs.end == actual.checks.len() }
            }
            (true, _) => Kind::Added,
            (_, true) => Kind::Removed,
            _ => Kind::Edited,
        };
        comparison.differences.push(Difference { kind, actual: wide(theirs), expected: wide(ours) });
    }
    let (mut hunks, mut ends) = (hunks.iter().peekable(), (0, 0));
    for Expected { block, lines, .. } in expected {
        while let Some((ours, theirs)) = hunks.next_if(|(ours, _)| ours.end as u64 <= lines.start) {
            ends = (ours.end as u64, theirs.end as u64);
        }
        let (first, mut matched) = (lines.start.saturating_sub(ends.0) + ends.1, None);
        if hunks.peek().is_none_or(|(ours, _)| ours.start as u64 >= lines.end) {
            text.read(actual.starts[first as usize], block.text_bytes as usize, &mut bytes)?;
            matched = block.matches(&bytes).then_some(first);
            let actual = first..first + u64::from(block.lines);
            let difference = Difference { kind: Kind::Somewhere, actual, expected: lines.clone() };
            comparison.differences.extend(matched.is_none().then_some(difference));
        }
        comparison.matched.push(matched);
    }
    comparison.differences.sort_by_key(|difference| difference.actual.start);
    Ok(Comparison { error: actual.error, ..comparison })
}

/// The bytes that the blocks leave before a line. None within a block, and None inside for the end of the file.
fn room_before(expected: &[Expected], line: u64) -> Option<Option<u64>> {
    let at = expected.partition_point(|expected| expected.lines.end <= line);
    let Some(next) = expected.get(at) else { return Some(None) };
    let end = at.checked_sub(1).map_or(0, |before| expected[before].block.text().end);
    (next.lines.start == line).then_some(Some(next.block.offset.saturating_sub(end)))
}

/// For each hunk, whether all its lines are on the other side of some hunk.
fn moves(hunks: &[Hunk], expected: &[u16], actual: &[u16]) -> Vec<bool> {
    let mut counts: HashMap<u16, [usize; 2]> = HashMap::new();
    let sides = |(ours, theirs): &Hunk| [&expected[ours.clone()], &actual[theirs.clone()]];
    for (side, checks) in hunks.iter().flat_map(|hunk| sides(hunk).into_iter().enumerate()) {
        checks.iter().for_each(|&check| counts.entry(check).or_default()[side] += 1);
    }
    let is_balanced = |[removed, added]: &[usize; 2]| removed == added;
    let can_tell = counts.len() <= MAX_SINGLE_MOVES || counts.values().all(is_balanced);
    hunks.iter().map(|hunk| can_tell && sides(hunk).concat().iter().all(|check| is_balanced(&counts[check]))).collect()
}

/// The share of the index's runs of lines that the file has, for one that does not begin as it should.
pub fn resemblance(file: &LogFile, index: &Described) -> f64 {
    let expected = expected(&[index]);
    let checks = checks_of(expected.iter().take_while(|expected| expected.lines.start < MAX_SAMPLE_LINES as u64));
    let Ok(mut text) = Text::new(file.file.clone()) else { return 0.0 };
    let mut runs: HashSet<&[u16]> = checks.windows(RUN).collect();
    let (all, actual) = (runs.len(), Actual::read(&mut text, u64::MAX));
    actual.checks.windows(RUN).for_each(|run| _ = runs.remove(run));
    (all - runs.len()) as f64 / all.max(1) as f64
}

/// Whether the copy has nothing but the start of the original, as while it is being made.
pub fn is_start_of(copy: &LogFile, original: &LogFile) -> io::Result<bool> {
    let (mut copy, mut original) = (Text::new(copy.file.clone())?, Text::new(original.file.clone())?);
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for offset in (0..).step_by(CHUNK_BYTES) {
        let is_cut = copy.read(offset, CHUNK_BYTES, &mut theirs).is_err() || theirs.len() < CHUNK_BYTES;
        original.read(offset, CHUNK_BYTES, &mut ours)?;
        if is_cut || ours != theirs {
            break;
        }
    }
    Ok(ours.starts_with(&theirs))
}

fn checks_of<'a>(expected: impl Iterator<Item = &'a Expected<'a>>) -> Vec<u16> {
    expected.flat_map(Expected::entries).map(|line| line.check).collect()
}

impl Actual {
    fn read(text: &mut Text, end: u64) -> Actual {
        let (mut actual, mut offset) = (Actual { starts: vec![0], ..Actual::default() }, 0);
        let result = each_line(text, 0..end, |line| {
            if actual.checks.len() == MAX_LINES {
                return;
            }
            offset += line.len() as u64;
            actual.checks.push(line_check(line));
            actual.starts.push(offset);
            actual.is_torn = !line.ends_with(b"\n");
        });
        Actual { error: result.err(), ..actual }
    }

    fn bytes(&self, lines: &Range<usize>) -> u64 {
        self.starts[lines.end] - self.starts[lines.start]
    }
}

/// Up to the end of the range or of the text. What has no newline within the limit of a block counts as a line.
fn each_line(
    text: &mut Text,
    Range { start: mut offset, end }: Range<u64>,
    mut each: impl FnMut(&[u8]),
) -> io::Result<()> {
    let (mut chunk, mut rest) = (Vec::new(), Vec::new());
    while offset < end {
        let wanted = (end - offset).min(CHUNK_BYTES as u64);
        let result = text.read(offset, wanted as usize, &mut chunk);
        offset = if result.is_err() || (chunk.len() as u64) < wanted { end } else { offset + wanted };
        let newline = chunk.iter().rposition(|&byte| byte == b'\n').map(|at| rest.len() + at + 1);
        rest.extend_from_slice(&chunk);
        let is_whole = offset == end || rest.len() > ringlog_index::MAX_TEXT_BYTES as usize;
        let whole = if is_whole { rest.len() } else { newline.unwrap_or(0) };
        split_lines(&rest[..whole]).for_each(&mut each);
        rest.drain(..whole);
        result?;
    }
    Ok(())
}
