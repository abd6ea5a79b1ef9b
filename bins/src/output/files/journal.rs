//! The journal: shared memory that holds the bytes about to be written, so that a successor can complete them.
//!
//! ```text
//! 0 FORMAT   8 STATE   64, 96 two progress notes: source, position, outputs   128.. pieces
//! a piece:   start, device, inode, offset, lengths of name, path and text, then those three, padded to 8 bytes
//! ```
//! A text can span files, through rotation. `start` is the file's size when the text from `offset` on was begun in it;
//! or, with `AT_REST` set, how much of the text is written while none is under way.
//!
//! `STATE` is a count of commits, shifted left by 32, plus the number of pieces that are still to be written.
//! Storing it is the one step that commits both the pieces and the progress note that they bring about.

use std::fs::File;
use std::io;
use std::sync::atomic::Ordering::{Acquire, Release};

use ringlog_queue::{Mark, Position, SourceId};
use ringlog_sys::mapping::Mapping;

use crate::protocol::FileIdentity;

const JOURNAL_FORMAT: u64 = u64::from_le_bytes(*b"RLJRNL02");
const FORMAT: usize = 0;
const STATE: usize = 8;
const NOTES: usize = 64;
const PIECES: usize = 128;

const START: usize = 0;
const DEVICE: usize = 8;
const INODE: usize = 16;
const OFFSET: usize = 24;
const LENGTHS: usize = 32;
const BODY: usize = 56;
const AT_REST: u64 = 1 << 63;
const DONE: u64 = u64::MAX;

/// Every record before the mark is written; of the one at the mark, the lines of the first so many outputs are.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Progress {
    pub mark: Mark,
    pub outputs: usize,
}

/// Where a piece lies in the journal.
#[derive(Clone, Copy)]
pub struct Piece(usize);

/// A piece that a predecessor committed and may not have finished.
pub struct Unfinished {
    pub piece: Piece,
    pub output: String,
    pub path: Vec<u8>,
    pub text: Vec<u8>,
    /// So much of the text is known to be written.
    pub done: usize,
    /// The file in which the rest was begun, and its size before that.
    pub begun: Option<(FileIdentity, u64)>,
}

pub struct Journal {
    memory: Mapping,
    commits: u64,
    end: usize,
    pieces: u64,
}

/// Room for the longest line: JSON can make six bytes of one.
pub fn journal_size(max_message_size: usize) -> u64 {
    (8 * max_message_size).max(512 << 10) as u64
}

/// The bytes of journal that a piece takes besides its text.
pub fn piece_overhead(output: &str, path: &[u8]) -> usize {
    BODY + output.len() + path.len() + 8
}

impl Journal {
    pub fn attach(file: &File) -> io::Result<Self> {
        let memory = Mapping::writable(file)?;
        if memory.load(FORMAT, Acquire) != JOURNAL_FORMAT {
            memory.store(STATE, 0, Release);
            memory.store(FORMAT, JOURNAL_FORMAT, Release);
        }
        Ok(Journal { commits: memory.load(STATE, Acquire) >> 32, memory, end: PIECES, pieces: 0 })
    }

    pub fn capacity(max_message_size: usize) -> usize {
        journal_size(max_message_size) as usize - PIECES
    }

    pub fn progress(&self) -> Option<Progress> {
        let [source, position, outputs] =
            [0, 8, 16].map(|field| self.memory.load(self.note(self.commits) + field, Acquire));
        let mark = Mark { source: SourceId(source), position: Position(position) };
        (self.memory.load(STATE, Acquire) != 0).then_some(Progress { mark, outputs: outputs as usize })
    }

    pub fn unfinished(&self) -> Vec<Unfinished> {
        let mut next = PIECES;
        let pieces = (0..self.memory.load(STATE, Acquire) as u32).map_while(|_| self.read(&mut next));
        pieces.filter(|unfinished| self.memory.load(unfinished.piece.0 + START, Acquire) != DONE).collect()
    }

    pub fn add(&mut self, output: &str, path: &[u8], text: &[u8]) -> Piece {
        let (piece, mut at) = (self.end, self.end + BODY);
        self.memory.store(piece + START, AT_REST, Release);
        for (index, part) in [output.as_bytes(), path, text].into_iter().enumerate() {
            self.memory.store(piece + LENGTHS + 8 * index, part.len() as u64, Release);
            self.memory.copy_in(at, part);
            at += part.len();
        }
        (self.end, self.pieces) = (at.next_multiple_of(8), self.pieces + 1);
        Piece(piece)
    }

    /// From now on the pieces are as good as written. Without `progress`, the last one still stands.
    pub fn commit(&mut self, progress: Option<Progress>) {
        let note =
            progress.or(self.progress()).map_or([0; 3], |p| [p.mark.source.0, p.mark.position.0, p.outputs as u64]);
        // The count skips zero when it wraps, and keeps alternating.
        self.commits = self.commits % (u64::from(u32::MAX) - 1) + 1;
        for (index, value) in note.into_iter().enumerate() {
            self.memory.store(self.note(self.commits) + 8 * index, value, Release);
        }
        self.memory.store(STATE, self.commits << 32 | self.pieces, Release);
    }

    /// Notes that the piece's text from `done` on starts at `size` in this file.
    pub fn begin(&self, piece: Piece, done: usize, file: FileIdentity, size: u64) {
        self.advance(piece, done);
        self.memory.store(piece.0 + OFFSET, done as u64, Release);
        self.memory.store(piece.0 + DEVICE, file.device, Release);
        self.memory.store(piece.0 + INODE, file.inode, Release);
        self.memory.store(piece.0 + START, size, Release);
    }

    /// Notes that so much of the piece's text is written, and no more is under way.
    pub fn advance(&self, piece: Piece, done: usize) {
        self.memory.store(piece.0 + START, AT_REST | done as u64, Release);
    }

    pub fn end(&self, piece: Piece) {
        self.memory.store(piece.0 + START, DONE, Release);
    }

    /// Forgets the pieces, and keeps the progress.
    pub fn clear(&mut self) {
        self.memory.store(STATE, self.commits << 32, Release);
        (self.end, self.pieces) = (PIECES, 0);
    }

    fn note(&self, commits: u64) -> usize {
        NOTES + 32 * (commits % 2) as usize
    }

    /// None where the journal makes no sense.
    fn read(&self, next: &mut usize) -> Option<Unfinished> {
        let piece = *next;
        let mut at = Some(piece + BODY).filter(|&body| body <= self.memory.size())?;
        let load = |field| self.memory.load(piece + field, Acquire);
        let mut parts = [Vec::new(), Vec::new(), Vec::new()];
        for (index, part) in parts.iter_mut().enumerate() {
            let length =
                Some(load(LENGTHS + 8 * index) as usize).filter(|&length| length <= self.memory.size() - at)?;
            self.memory.copy_out(at, length, part);
            at += length;
        }
        *next = at.next_multiple_of(8);
        let [output, path, text] = parts;
        let begun =
            (load(START) < AT_REST).then(|| (FileIdentity { device: load(DEVICE), inode: load(INODE) }, load(START)));
        let done = (if begun.is_some() { load(OFFSET) } else { load(START) - AT_REST } as usize).min(text.len());
        Some(Unfinished { piece: Piece(piece), output: String::from_utf8(output).ok()?, path, text, done, begun })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn journal_of_format_2_says_what_is_left_to_write() {
        let stored = include_bytes!("../../../../tests/fixtures/v2.journal");
        let journal = Journal::attach(&ringlog_sys::mapping::parcel(stored).unwrap().into()).unwrap();
        let mark = Mark { source: SourceId(7), position: Position::new(5, 2) };
        assert_eq!(journal.progress(), Some(Progress { mark, outputs: 1 }));
        let left = journal.unfinished();
        let left: Vec<_> = left.iter().map(|u| (&*u.output, &*u.path, &u.text[u.done..], u.begun)).collect();
        let begun = Some((FileIdentity { device: 8, inode: 9 }, 100));
        assert_eq!(left, [("b", &b"/log/b"[..], &b"two\n"[..], begun), ("c", b"/log/c", b"three\n", None)]);
    }
}
