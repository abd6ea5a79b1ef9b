//! The journal: shared memory that holds the bytes about to be written, so that a successor can complete them.
//!
//! ```text
//! 0 FORMAT | 8 STATE | 16 RUN | 24 TABLE_RUN | 32 OLDER_SIZE | 40 END | 64, 96 two checkpoints | 128 two tables | pieces
//! checkpoint:  source, position, outputs
//! piece:       START, DEVICE, INODE, OFFSET, the lengths of its runs, path and text; the path, text and runs, padded to 8 bytes
//! table entry: the CRC-32 of an output's name in the high 32 bits, a count of its lines in the low 32
//! ```
//! For an indexed file, the runs are followed by a NUL and the notes.
//!
//! A piece is the text for one log file. During a write, `DEVICE` and `INODE` name the file, `OFFSET` is where in the
//! text the write began, and `START` is the file's size before it. Between writes, `START` is `AT_REST` plus the bytes
//! of text that are written. Rotation can split a text into several writes.
//!
//! `STATE` has the number of commits in its high 32 bits, and the number of pieces in its low 32. Commits use the two
//! checkpoints in turn, so one store to `STATE` commits the pieces and their checkpoint together.
//!
//! The file is sparse, and grows with what one commit holds. The text of a commit's first piece is formatted in place.
//!
//! In formats 2 and 3 the pieces start at 128, their runs come first, and the tables end at `OLDER_SIZE`. Such a
//! journal takes the present format once its pieces are written.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::sync::atomic::Ordering::{Acquire, Release};

use ringlog_ipc::FileIdentity;
use ringlog_queue::store::scratch::{
    JOURNAL_BYTES, JOURNAL_FORMAT, JOURNAL_HEADER_BYTES, JOURNAL_OLDER_SIZE, OLDER_JOURNAL_FORMATS,
};
use ringlog_queue::waiting::file::Tag;
use ringlog_queue::waiting::piece::{Begun, WriteProgress, read_runs, split_notes};
use ringlog_queue::{Position, SourceId, SourceOffset};
use ringlog_sys::buffer::Buffer;
use ringlog_sys::mapping::Mapping;
use ringlog_sys::sparse::RESERVED_BYTES;

const FORMAT: usize = 0;
const STATE: usize = 8;
/// The run of the daemon that made the last commit.
const RUN: usize = 16;
/// The run that filled in the table of lines that wait. A waiting file cannot itself tell of its deletion.
const TABLE_RUN: usize = 24;
/// Where the committed pieces end.
const END: usize = 40;
const TABLE_BYTES: usize = 4096;
const CHECKPOINTS: usize = 64;
const PIECES: usize = JOURNAL_HEADER_BYTES + 2 * TABLE_BYTES;
/// The most that one commit can hold.
pub const MAX_COMMIT_BYTES: usize = JOURNAL_BYTES as usize - PIECES;

const START: usize = 0;
const DEVICE: usize = 8;
const INODE: usize = 16;
const OFFSET: usize = 24;
const LENGTHS: usize = 32;
const BODY: usize = 56;
/// The order of the lengths.
const RUNS: usize = 0;
const PATH: usize = 1;
const TEXT: usize = 2;
const AT_REST: u64 = 1 << 63;
const DONE: u64 = u64::MAX;

/// Every record before `offset` is written. The one at `offset` is written for the first `outputs` of its outputs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Checkpoint {
    pub offset: SourceOffset,
    pub outputs: usize,
}

/// Counts of each output's lines that outlast a run of the daemon, numbered from their end.
#[derive(Clone, Copy)]
pub enum Table {
    Waiting = 1,
    /// Written, waiting or dropped, while their records are still in the queue.
    Unreleased = 2,
}

/// Where a piece lies in the journal.
#[derive(Clone, Copy)]
pub struct Piece(usize);

/// A piece that a predecessor committed and may not have finished.
pub struct Unfinished {
    pub piece: Piece,
    pub runs: Vec<(String, u64)>,
    pub path: Vec<u8>,
    pub text: Vec<u8>,
    pub notes: Vec<u8>,
    pub progress: WriteProgress,
}

pub struct Journal {
    memory: Mapping,
    run: u64,
    commits: u64,
    end: usize,
    pieces: u64,
    is_older: bool,
}

/// The bytes of journal that a piece takes besides its runs and its text.
pub fn piece_overhead(path: &[u8]) -> usize {
    BODY + path.len() + 9
}

impl Journal {
    pub fn attach(file: File, run: u64) -> io::Result<Self> {
        let memory = Mapping::sparse(file, true, RESERVED_BYTES)?;
        let is_older = OLDER_JOURNAL_FORMATS.contains(&memory.load(FORMAT, Acquire));
        if !is_older {
            // The supervisor has set aside any format that this would misread.
            memory.store(FORMAT, JOURNAL_FORMAT, Release);
        }
        Ok(Journal { commits: memory.load(STATE, Acquire) >> 32, memory, run, end: PIECES, pieces: 0, is_older })
    }

    /// Grows, if it can, until one commit can hold `wanted` bytes. Returns how many it can hold.
    pub fn make_room(&self, wanted: usize) -> usize {
        self.memory.claim(PIECES + wanted.min(MAX_COMMIT_BYTES));
        self.memory.usable() - PIECES
    }

    /// False while it has pieces.
    pub fn shrink(&mut self) -> bool {
        let is_empty = self.end == PIECES && !self.is_older;
        if is_empty {
            self.memory.release(0);
        }
        is_empty
    }

    /// Has the text of the next commit's first piece made where it belongs.
    pub fn lend(&mut self, path: &[u8], text: &mut Buffer) {
        self.memory.lend(self.end + BODY + path.len()..usize::MAX, text);
    }

    pub fn checkpoint(&self) -> Option<Checkpoint> {
        let [source, position, outputs] =
            [0, 8, 16].map(|field| self.memory.load(self.checkpoint_at() + field, Acquire));
        let offset = SourceOffset { source: SourceId(source), position: Position(position) };
        (self.memory.load(STATE, Acquire) != 0).then_some(Checkpoint { offset, outputs: outputs as usize })
    }

    pub fn is_from_earlier_run(&self) -> bool {
        self.memory.load(RUN, Acquire) != self.run
    }

    /// Empties the table of lines that wait. Returns what an earlier run had in it for each of these outputs.
    pub fn take_waiting<'a>(&self, outputs: impl Iterator<Item = &'a str>) -> Vec<u64> {
        let is_earlier = ![0, self.run].contains(&self.memory.load(TABLE_RUN, Acquire));
        let lines = self.take_table(Table::Waiting, outputs);
        self.memory.store(TABLE_RUN, self.run, Release);
        if is_earlier { lines } else { vec![0; lines.len()] }
    }

    /// Empties a table. Returns what it had for each of these outputs.
    pub fn take_table<'a>(&self, table: Table, outputs: impl Iterator<Item = &'a str>) -> Vec<u64> {
        let entries = self.table(table).map(|at| self.memory.load(at, Acquire));
        let lines: HashMap<u32, u32> = entries.map(|entry| ((entry >> 32) as u32, entry as u32)).collect();
        self.table(table).filter(|_| !self.is_older).for_each(|at| self.memory.store(at, 0, Release));
        outputs.map(|name| lines.get(&crc32fast::hash(name.as_bytes())).map_or(0, |&lines| lines.into())).collect()
    }

    /// Past 512 outputs, several share an entry, and the last to change has it.
    pub fn store_lines(&self, table: Table, output: usize, name: &str, lines: u64) {
        let entry = u64::from(crc32fast::hash(name.as_bytes())) << 32 | lines.min(u32::MAX.into());
        if let Some(at) = self.table(table).nth(output % (TABLE_BYTES / 8)).filter(|_| !self.is_older) {
            self.memory.store(at, entry, Release);
        }
    }

    /// None if the journal is damaged.
    pub fn unfinished(&mut self) -> Option<Vec<Unfinished>> {
        let mut next = if self.is_older { JOURNAL_HEADER_BYTES } else { PIECES };
        let pieces = (0..self.memory.load(STATE, Acquire) as u32).map(|_| self.read(&mut next));
        let mut pieces: Vec<Unfinished> = pieces.collect::<Option<_>>()?;
        self.end = next;
        pieces.retain(|unfinished| self.memory.load(unfinished.piece.0 + START, Acquire) != DONE);
        Some(pieces)
    }

    /// Lets the progress of a predecessor's pieces be stored.
    pub fn claim_unfinished(&self) -> bool {
        self.memory.claim(self.end)
    }

    pub fn add(&mut self, runs: &[u8], path: &[u8], text: &mut Buffer) -> Piece {
        let (piece, mut at) = (self.end, self.end + BODY);
        self.memory.take_back_unused(text);
        self.memory.store(piece + START, AT_REST, Release);
        for (index, part) in [(PATH, path), (TEXT, text), (RUNS, runs)] {
            self.memory.store(piece + LENGTHS + 8 * index, part.len() as u64, Release);
            self.memory.copy_in(at, part);
            at += part.len();
        }
        (self.end, self.pieces) = (at.next_multiple_of(8), self.pieces + 1);
        Piece(piece)
    }

    /// From now on the pieces are as good as written. Without `checkpoint`, the last one still stands.
    pub fn commit(&mut self, checkpoint: Option<Checkpoint>) {
        let fields = checkpoint
            .or(self.checkpoint())
            .map_or([0; 3], |p| [p.offset.source.0, p.offset.position.0, p.outputs as u64]);
        // The count skips zero when it wraps, and keeps alternating.
        self.commits = self.commits % (u64::from(u32::MAX) - 1) + 1;
        for (index, value) in fields.into_iter().enumerate() {
            self.memory.store(self.checkpoint_at() + 8 * index, value, Release);
        }
        self.memory.store(END, self.end as u64, Release);
        self.memory.store(STATE, self.commits << 32 | self.pieces, Release);
        self.memory.store(RUN, self.run, Release);
    }

    pub fn save_progress(&self, Piece(piece): Piece, WriteProgress { done, begun }: WriteProgress) {
        self.memory.store(piece + START, AT_REST | done as u64, Release);
        if let Some(Begun { file, start, .. }) = begun {
            for (field, value) in [(OFFSET, done as u64), (DEVICE, file.device), (INODE, file.inode), (START, start)] {
                self.memory.store(piece + field, value, Release);
            }
        }
    }

    pub fn end(&self, piece: Piece) {
        self.memory.store(piece.0 + START, DONE, Release);
    }

    /// Forgets the pieces, and keeps the checkpoint.
    pub fn clear(&mut self) {
        self.memory.store(STATE, self.commits << 32, Release);
        (self.end, self.pieces) = (PIECES, 0);
        if self.is_older {
            // Its caller stores the counts again.
            self.memory.copy_in(JOURNAL_HEADER_BYTES, &[0; 2 * TABLE_BYTES]);
            self.memory.store(FORMAT, JOURNAL_FORMAT, Release);
            self.is_older = false;
        }
    }

    /// Forgets the checkpoint too, so that everything that is not released is written again.
    pub fn reset(&mut self) {
        self.commits = 0;
        self.clear();
    }

    /// What tells a piece from those of other commits.
    pub fn tag(&self, piece: Piece) -> Tag {
        let [source, position] = [0, 8].map(|field| self.memory.load(self.checkpoint_at() + field, Acquire));
        [source, position, self.commits << 32 | piece.0 as u64]
    }

    /// The offsets of its entries. There are none while pieces of format 2 lie there.
    fn table(&self, table: Table) -> impl Iterator<Item = usize> {
        let end = match self.memory.load(JOURNAL_OLDER_SIZE, Acquire) as usize {
            _ if !self.is_older => PIECES,
            0 => self.memory.size(),
            size => size.min(self.memory.size()) & !7,
        };
        let start = end.saturating_sub(table as usize * TABLE_BYTES);
        (if !self.is_older || self.end <= start { start..start + TABLE_BYTES } else { 0..0 }).step_by(8)
    }

    fn checkpoint_at(&self) -> usize {
        CHECKPOINTS + 32 * (self.commits % 2) as usize
    }

    fn read(&self, next: &mut usize) -> Option<Unfinished> {
        let piece = *next;
        let mut at = Some(piece + BODY).filter(|&body| body <= self.memory.size())?;
        let load = |field| self.memory.load(piece + field, Acquire);
        let mut parts = [Vec::new(), Vec::new(), Vec::new()];
        for index in if self.is_older { [RUNS, PATH, TEXT] } else { [PATH, TEXT, RUNS] } {
            let length =
                Some(load(LENGTHS + 8 * index) as usize).filter(|&length| length <= self.memory.size() - at)?;
            self.memory.copy_out(at, length, &mut parts[index]);
            at += length;
        }
        *next = at.next_multiple_of(8);
        let [runs, path, text] = parts;
        let file = FileIdentity { device: load(DEVICE), inode: load(INODE) };
        let begun = (load(START) < AT_REST).then(|| Begun { file, start: load(START), written: None });
        let done = (if begun.is_some() { load(OFFSET) } else { load(START) - AT_REST } as usize).min(text.len());
        let (runs, notes) = split_notes(&runs);
        let runs = read_runs(runs, &text).filter(|runs| !runs.is_empty() && text.ends_with(b"\n"))?;
        Some(Unfinished {
            piece: Piece(piece),
            runs,
            path,
            text,
            notes: notes.to_vec(),
            progress: WriteProgress { done, begun },
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    type Runs = Vec<(String, u64)>;

    fn left_in(stored: &[u8]) -> Vec<(Runs, String, String, Option<Begun>)> {
        let file = File::from(ringlog_sys::mapping::parcel(stored).unwrap());
        assert_eq!(ringlog_queue::store::scratch::bytes_in_use("a.journal", &file), Some(stored.len() as u64));
        let mut journal = Journal::attach(file, 1).unwrap();
        let offset = SourceOffset { source: SourceId(7), position: Position::new(5, 2) };
        assert_eq!(journal.checkpoint(), Some(Checkpoint { offset, outputs: 1 }));
        let text = |bytes: &[u8]| String::from_utf8(bytes.to_vec()).unwrap();
        let left = journal.unfinished().unwrap().into_iter();
        left.map(|u| (u.runs, text(&u.path), text(&u.text[u.progress.done..]), u.progress.begun)).collect()
    }

    const BEGUN: Begun = Begun { file: FileIdentity { device: 8, inode: 9 }, start: 100, written: None };

    #[test]
    fn journal_of_format_2_says_what_is_left_to_write() {
        let second = (vec![("b".into(), 2)], "/log/b".into(), "two\n".into(), Some(BEGUN));
        let third = (vec![("c".into(), 1)], "/log/c".into(), "three\n".into(), None);
        assert_eq!(left_in(include_bytes!("../../../../tests/fixtures/v2.journal")), [second, third]);
    }

    #[test]
    fn journals_of_formats_3_and_4_say_whose_the_lines_are() {
        let stored: [&[u8]; 2] = [
            include_bytes!("../../../../tests/fixtures/v3.journal"),
            include_bytes!("../../../../tests/fixtures/v4.journal"),
        ];
        for stored in stored {
            let runs = vec![("a".into(), 1), ("b".into(), 1)];
            assert_eq!(left_in(stored), [(runs, "/log/a".into(), "two\n".into(), Some(BEGUN))]);
        }
    }

    #[test]
    fn older_journal_keeps_its_pieces_counts_and_checkpoint_as_it_takes_the_present_format() {
        let dir = tempfile::tempdir().unwrap();
        let store = ringlog_queue::store::QueueStore::open(dir.path(), dir.path()).unwrap();
        let mut stored = include_bytes!("../../../../tests/fixtures/v3.journal").to_vec();
        stored.resize((512 << 10) - TABLE_BYTES, 0);
        stored.extend((u64::from(crc32fast::hash(b"a")) << 32 | 5).to_ne_bytes());
        stored.resize(512 << 10, 0);
        std::fs::write(dir.path().join("queues/a.journal"), stored).unwrap();
        let attach = || Journal::attach(store.open_scratch("a.journal", JOURNAL_BYTES).unwrap(), 1).unwrap();
        let mut journal = attach();
        let checkpoint = journal.checkpoint();
        assert_eq!(journal.unfinished().unwrap()[0].text, b"one\ntwo\n");
        assert_eq!(journal.take_table(Table::Waiting, ["a"].into_iter()), [5]);
        journal.clear();
        journal.add(b"a 1\n", b"/log/a", &mut b"three\n".to_vec().into());
        journal.commit(None);
        let mut successor = attach();
        assert_eq!(successor.unfinished().unwrap()[0].text, b"three\n");
        assert!(checkpoint.is_some() && successor.checkpoint() == checkpoint && !successor.is_older);
        assert_eq!(successor.take_table(Table::Waiting, ["a"].into_iter()), [0]);
    }
}
