//! The lines that were found in a piece, in order. They are packed into bytes, so that they can wait in a file.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use zerocopy::{FromBytes, Immutable, IntoBytes};

/// How much of a run that is in the temporary file is read at a time.
const WINDOW_BYTES: usize = 16 << 10;

/// It comes before its text, which is what will be printed or counted.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Hit {
    pub time: i64,
    /// Zero if the record is not known.
    pub serial: u64,
    pub offset: u64,
    /// Of the line, or zero if only one output is searched.
    pub hash: u64,
    /// A hash of its name.
    pub input: u32,
    pub source: u32,
    pub length: u32,
    /// 1 for a line that does not match, and is wanted only if it is near one that does.
    pub is_context: u32,
}

pub type Order = (i64, u64, u64, u32, u64);

impl Hit {
    /// The copies of a record are together, and in either direction the first is the best: one that matches, from the
    /// earliest output.
    pub fn order(&self, is_backward: bool) -> Order {
        let flip = if is_backward { u64::MAX } else { 0 };
        let (record, source) = match self.serial {
            0 => (0, self.source ^ flip as u32),
            _ => (u64::from(self.input) << 1 | u64::from(self.is_context), self.source),
        };
        (self.time ^ flip as i64, self.serial ^ flip, record, source, self.offset ^ flip)
    }

    fn at(bytes: &[u8]) -> Option<(Hit, &[u8])> {
        let (hit, rest) = Hit::read_from_prefix(bytes).ok()?;
        Some((hit, rest.get(..hit.length as usize)?))
    }

    fn size(&self) -> usize {
        size_of::<Hit>() + self.length as usize
    }
}

#[derive(Default)]
pub struct Hits {
    bytes: Vec<u8>,
    /// Of the next in `bytes`.
    at: usize,
    /// What is still in the temporary file.
    spilled: Range<u64>,
    pub latest: Option<i64>,
    pub has_unknown_record: bool,
}

impl Hits {
    pub fn push(&mut self, mut hit: Hit, write_text: impl FnOnce(&mut Vec<u8>)) {
        let start = self.bytes.len();
        self.bytes.extend_from_slice(hit.as_bytes());
        write_text(&mut self.bytes);
        hit.length = (self.bytes.len() - start - size_of::<Hit>()) as u32;
        self.bytes[start..][..size_of::<Hit>()].copy_from_slice(hit.as_bytes());
        self.latest = self.latest.max(Some(hit.time));
        self.has_unknown_record |= hit.serial == 0;
    }

    pub fn sort(&mut self, is_backward: bool) {
        let all = || {
            let mut rest = &self.bytes[..];
            std::iter::from_fn(move || {
                let (hit, _) = Hit::at(rest)?;
                Some((hit.order(is_backward), rest.split_off(..hit.size())?))
            })
        };
        if !all().is_sorted_by_key(|(order, _)| order) {
            let mut sorted = Vec::from_iter(all());
            sorted.sort_by_key(|(order, _)| *order);
            self.bytes = Vec::from_iter(sorted.into_iter().map(|(_, bytes)| bytes)).concat();
        }
        self.bytes.shrink_to_fit();
    }

    pub fn bytes_held(&self) -> usize {
        self.bytes.len()
    }

    pub fn first(&self) -> Option<(Hit, &[u8])> {
        Hit::at(&self.bytes[self.at..])
    }

    /// Moves all but the first to `file` at `end`, and moves that on.
    pub fn spill(&mut self, file: &File, end: &mut u64) -> io::Result<()> {
        let rest = self.bytes.split_off(self.first().map_or(0, |(hit, _)| hit.size()));
        self.bytes.shrink_to_fit();
        self.spilled = *end..*end + rest.len() as u64;
        file.write_all_at(&rest, std::mem::replace(end, self.spilled.end))
    }

    /// Passes the first, which is `hit`.
    pub fn advance(&mut self, hit: &Hit, file: Option<&File>) -> io::Result<()> {
        self.at += hit.size();
        while let Some(file) = file.filter(|_| !self.spilled.is_empty() && self.first().is_none()) {
            self.bytes.drain(..std::mem::take(&mut self.at));
            let (kept, more) = (self.bytes.len(), (self.spilled.end - self.spilled.start).min(WINDOW_BYTES as u64));
            self.bytes.resize(kept + more as usize, 0);
            file.read_exact_at(&mut self.bytes[kept..], self.spilled.start)?;
            self.spilled.start += more;
        }
        Ok(())
    }
}
