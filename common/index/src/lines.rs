//! The entries of a block, one for each line. An entry has only what differs from the one before.
//!
//! ```text
//! entry:  | u16: 12 bits of the line's hash, and 4 flags for what follows | priority | time | serial | source |
//! source: | origin |, and | host | app | if the origin says that names follow (`notes.rs`)
//! ```
//! A priority is a byte, plus another if that is 255. The time and the serial are differences, as zigzag LEB128; a
//! serial that is left out is one more than the last. Each part of a source is the number of a text in the block's
//! dictionary, as LEB128. The next unused number adds a text, and is followed by its length and its bytes.

use std::collections::HashMap;
use std::ops::Range;

use ringlog_syslog::Priority;

use crate::block::Block;
use crate::notes::{HAS_NAMES, HAS_UID, Note};

const CHECK_MASK: u16 = (1 << 12) - 1;
const PRIORITY: u16 = 1 << 12;
const TIME: u16 = 1 << 13;
const SERIAL: u16 = 1 << 14;
const SOURCE: u16 = 1 << 15;

/// Enough of a line's hash to tell which line of a block has changed. It proves nothing. The newline counts.
#[inline]
pub fn line_check(line: &[u8]) -> u16 {
    xxhash_rust::xxh3::xxh3_64(line) as u16 & CHECK_MASK
}

/// Each line with its newline. The last may lack one.
#[inline]
pub fn split_lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let (mut start, mut newlines) = (0, memchr::memchr_iter(b'\n', text));
    std::iter::from_fn(move || {
        let end = newlines.next().map_or(text.len(), |newline| newline + 1);
        Some(&text[std::mem::replace(&mut start, end)..end]).filter(|line| !line.is_empty())
    })
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Line {
    /// Microseconds since the epoch.
    pub received: i64,
    /// With the time and the input, it identifies the record, and it orders those of one instant. Zero if unknown.
    pub serial: u64,
    pub check: u16,
    priority: u16,
    /// The numbers of its origin, host and app.
    source: [Option<u32>; 3],
}

/// What the daemon vouches for about a line's sender.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Origin<'a> {
    pub uid: Option<u32>,
    pub input: &'a str,
    /// Empty for none.
    pub tenant: &'a str,
}

/// The entries of one block.
pub struct Lines {
    pub all: Vec<Line>,
    entries: Vec<u8>,
    dictionary: Vec<Range<usize>>,
}

impl Line {
    /// Stands in for an entry that is lost. No line has its check.
    pub fn unknown(received: i64) -> Self {
        Line { received, check: u16::MAX, ..Line::default() }
    }

    /// None for a line that was queued before its file had an index, like the rest that [`Lines`] tells.
    pub fn priority(&self) -> Option<Priority> {
        self.source[0].and(Priority::from_index(self.priority))
    }
}

impl Lines {
    pub fn origin(&self, line: &Line) -> Option<Origin<'_>> {
        let (&[flags, a, b, c, d], mut names) = self.text(line.source[0]?)?.split_first_chunk()?;
        let mut name = || str::from_utf8(take_name(&mut names)?).ok();
        let uid = (flags & HAS_UID != 0).then_some(u32::from_le_bytes([a, b, c, d]));
        Some(Origin { uid, input: name()?, tenant: name()? })
    }

    /// The host and the app, which are kept only for a format whose text may lack them.
    pub fn names(&self, line: &Line) -> Option<(&[u8], &[u8])> {
        self.text(line.source[1]?).zip(self.text(line.source[2]?))
    }

    fn text(&self, number: u32) -> Option<&[u8]> {
        self.entries.get(self.dictionary.get(number as usize)?.clone())
    }

    /// None unless the entries are what the header says. A search skips blocks by the header's times.
    pub(crate) fn decode(entries: Vec<u8>, block: &Block) -> Option<Lines> {
        let (mut all, mut dictionary) = (Vec::with_capacity(block.lines as usize), Vec::<Range<usize>>::new());
        let (mut rest, mut line) = (&entries[..], Line::default());
        while let Some((&head, after)) = rest.split_first_chunk() {
            let head = u16::from_le_bytes(head);
            (rest, line.check, line.serial) = (after, head & CHECK_MASK, line.serial.wrapping_add(1));
            if head & PRIORITY != 0 {
                let first = *rest.split_off_first()?;
                line.priority = u16::from(first) + if first == u8::MAX { (*rest.split_off_first()?).into() } else { 0 };
            }
            if head & TIME != 0 {
                line.received = line.received.wrapping_add(take_difference(&mut rest)?);
            }
            if head & SERIAL != 0 {
                line.serial = line.serial.wrapping_add_signed(take_difference(&mut rest)?);
            }
            if head & SOURCE != 0 {
                let mut part = || {
                    let number = take_number(&mut rest)? as usize;
                    if number == dictionary.len() {
                        let length = take_number(&mut rest)? as usize;
                        let start = entries.len() - rest.len();
                        dictionary.push(start..start + rest.split_off(..length)?.len());
                    }
                    Some((number as u32, entries[dictionary.get(number)?.clone()].first().copied()))
                };
                line.source = match part()? {
                    (_, None) => [None; 3],
                    (origin, Some(flags)) if flags & HAS_NAMES != 0 => [origin, part()?.0, part()?.0].map(Some),
                    (origin, Some(_)) => [Some(origin), None, None],
                };
            }
            (block.earliest..=block.latest).contains(&line.received).then(|| all.push(line))?;
        }
        (all.len() == block.lines as usize).then_some(Lines { all, entries, dictionary })
    }
}

/// What the next entry of a block is compared with.
#[derive(Default)]
pub(crate) struct Encoder {
    last: Line,
    source: Vec<u8>,
    dictionary: HashMap<Vec<u8>, u64>,
}

impl Encoder {
    /// `may_differ` is false if the note has the source of the one before.
    #[inline]
    pub fn add(&mut self, line: &[u8], note: &Note, may_differ: bool, out: &mut Vec<u8>) {
        let Line { received, serial, priority, .. } = self.last;
        let skipped = note.serial.wrapping_sub(serial).wrapping_sub(1) as i64;
        let is_new_source = may_differ && note.source != self.source;
        let flag = |flag, is_set| if is_set { flag } else { 0 };
        let head = line_check(line)
            | flag(PRIORITY, note.priority != priority)
            | flag(TIME, note.received != received)
            | flag(SERIAL, skipped != 0)
            | flag(SOURCE, is_new_source);
        out.extend_from_slice(&head.to_le_bytes());
        if head & PRIORITY != 0 {
            out.push(note.priority.min(u8::MAX.into()) as u8);
            out.extend(note.priority.checked_sub(u8::MAX.into()).map(|more| more as u8));
        }
        if head & TIME != 0 {
            put_difference(note.received.wrapping_sub(received), out);
        }
        if head & SERIAL != 0 {
            put_difference(skipped, out);
        }
        if is_new_source {
            self.add_source(note.source, out);
        }
        (self.last.received, self.last.serial, self.last.priority) = (note.received, note.serial, note.priority);
    }

    fn add_source(&mut self, source: &[u8], out: &mut Vec<u8>) {
        source.clone_into(&mut self.source);
        let (origin, names) = split_source(source).unwrap_or_default();
        for text in [origin].into_iter().chain(names.into_iter().flatten()) {
            let unused = self.dictionary.len() as u64;
            let number = self.dictionary.get(text).copied().unwrap_or(unused);
            put_number(number, out);
            if number == unused {
                self.dictionary.insert(text.to_vec(), number);
                put_number(text.len() as u64, out);
                out.extend_from_slice(text);
            }
        }
    }
}

type Names<'a> = Option<[&'a [u8]; 2]>;

fn split_source(source: &[u8]) -> Option<(&[u8], Names<'_>)> {
    let mut rest = source.get(5..)?;
    take_name(&mut rest).and(take_name(&mut rest))?;
    let origin = &source[..source.len() - rest.len()];
    let names = if source[0] & HAS_NAMES != 0 { Some([take_name(&mut rest)?, take_name(&mut rest)?]) } else { None };
    Some((origin, names))
}

fn take_name<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = *bytes.split_off_first()?;
    bytes.split_off(..usize::from(length))
}

#[inline]
fn put_number(mut number: u64, out: &mut Vec<u8>) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

#[inline]
fn take_number(bytes: &mut &[u8]) -> Option<u64> {
    let mut number = 0;
    for shift in (0..u64::BITS).step_by(7) {
        let byte = *bytes.split_off_first()?;
        number |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(number);
        }
    }
    None
}

#[inline]
fn put_difference(difference: i64, out: &mut Vec<u8>) {
    put_number((difference << 1 ^ difference >> 63) as u64, out)
}

#[inline]
fn take_difference(bytes: &mut &[u8]) -> Option<i64> {
    take_number(bytes).map(|number| (number >> 1) as i64 ^ -((number & 1) as i64))
}
