//! The file in `run_dir` that keeps a reader's held lines for its successor.
//!
//! ```text
//! 0 FORMAT   8 ID   16 END   24 QUEUED   32 HELD   40 CRASHES   64 one half, then the other
//! entry:  | kind u8 | two numbers u64 | length u32 | for a record, a batch of one message |
//! ```
//! Entries are appended to one half, and one store to `END` commits them. A record's last entry counts. When the half
//! is full, all that counts is written to the other.

use std::collections::BTreeMap;
use std::fs::File;
use std::sync::atomic::Ordering::{Acquire, Release};

use anyhow::Result;
use ringlog_queue::store::scratch::HELD_FORMAT;
use ringlog_queue::{Position, SourceId, SourceOffset};
use ringlog_sys::mapping::Mapping;
use ringlog_sys::process::random;
use ringlog_syslog::{BatchWriter, Envelope, Message, runs};

const FORMAT: usize = 0;
const ID: usize = 8;
const END: usize = 16;
/// The finished records before this position are in their queues.
const QUEUED: usize = 24;
/// At least as many as the records that are only here. The supervisor keeps the file unless it is zero.
const HELD: usize = 32;
/// How many readers in a row have died of their own fault with finished records in hand.
const CRASHES: usize = 40;
const HALVES: usize = 64;

/// The kinds of entry. A record's first number is its id, and its second is in [`State`].
const OPEN: u8 = 1;
const LATEST: u8 = 2;
const FINISHED: u8 = 3;
/// A source, and the position before which its lines have been taken.
const OFFSET: u8 = 4;

/// More than a record's entry takes besides its texts.
pub const ENTRY_BYTES: usize = 80;
/// Enough for the lines of one read. Writing afresh takes megabytes, but is rare.
const KEPT_STAGED_BYTES: usize = 256 << 10;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    Open { stream: u64, is_latest: bool },
    Finished(Position),
}

pub struct Log {
    memory: Mapping,
    /// It is locked.
    _file: File,
    staged: Vec<u8>,
    batch: BatchWriter,
}

/// What a predecessor left, but for the records that it has queued.
#[derive(Default)]
pub struct Left<'a> {
    pub records: BTreeMap<u64, (State, Envelope<'a>, Message<'a>)>,
    pub offsets: Vec<SourceOffset>,
    pub is_damaged: bool,
}

impl Log {
    pub fn attach(file: File) -> Result<Self> {
        let (memory, staged, batch) = (Mapping::writable(&file)?, Vec::new(), BatchWriter::default());
        let this = Log { memory, _file: file, staged, batch };
        // The supervisor has set aside any other format.
        if this.load(FORMAT) != HELD_FORMAT {
            let fields = [(ID, random()?), (END, HALVES as u64), (QUEUED, 0), (HELD, 0), (FORMAT, HELD_FORMAT)];
            fields.into_iter().for_each(|(field, value)| this.store(field, value));
        }
        Ok(this)
    }

    /// The source that the finished records have their positions in.
    pub fn id(&self) -> SourceId {
        SourceId(self.load(ID))
    }

    pub fn change_id(&self) {
        self.store(ID, self.load(ID).wrapping_add(1));
    }

    pub fn queued(&self) -> Position {
        Position(self.load(QUEUED))
    }

    /// Returns how many there have been in a row.
    pub fn count_crash(&self, has_crashed: bool) -> u64 {
        self.store(CRASHES, self.load(CRASHES).saturating_add(has_crashed.into()));
        self.load(CRASHES)
    }

    /// Copies the entries to `bytes`, and reads them up to any damage.
    pub fn read<'a>(&self, bytes: &'a mut Vec<u8>) -> Left<'a> {
        let (start, end) = self.extent();
        self.memory.copy_out(start, end - start, bytes);
        let (mut left, mut rest) = (Left::default(), &bytes[..]);
        while !rest.is_empty() && !left.is_damaged {
            left.is_damaged = read_entry(&mut rest, &mut left).is_none();
        }
        left.records.retain(|_, (state, ..)| !matches!(state, State::Finished(position) if *position < self.queued()));
        left
    }

    pub fn stage_record(&mut self, id: u64, state: State, envelope: &Envelope, message: Message) {
        let (kind, number) = match state {
            State::Open { stream, is_latest } => (if is_latest { LATEST } else { OPEN }, stream),
            State::Finished(position) => (FINISHED, position.0),
        };
        self.batch.clear();
        self.batch.begin_run(envelope);
        self.batch.push_message(message.bytes, message.truncated);
        write_entry(kind, [id, number], self.batch.bytes(), &mut self.staged);
    }

    pub fn stage_offset(&mut self, offset: SourceOffset) {
        write_entry(OFFSET, [offset.source.0, offset.position.0], &[], &mut self.staged);
    }

    /// Appends what is staged, or with `afresh` puts it in the place of all else. Returns whether there was room.
    pub fn commit(&mut self, held: usize, afresh: bool) -> bool {
        let (start, end) = self.extent();
        let other = if start == HALVES { HALVES + self.half_bytes() } else { HALVES };
        let (start, at) = if afresh { (other, other) } else { (start, end) };
        let has_room = at + self.staged.len() < start + self.half_bytes();
        if has_room {
            self.memory.copy_in(at, &self.staged);
            self.store(HELD, self.load(HELD).max(held as u64));
            self.store(END, (at + self.staged.len()) as u64);
        }
        self.staged.clear();
        self.staged.shrink_to(KEPT_STAGED_BYTES);
        has_room
    }

    pub fn note_queued(&self, next: Position, still_held: usize) {
        for (field, value) in [(QUEUED, next.0), (HELD, still_held as u64), (CRASHES, 0)] {
            self.store(field, value);
        }
    }

    /// Of the committed entries. A half is never quite full, so their end says which one they are in.
    fn extent(&self) -> (usize, usize) {
        let end = (self.load(END) as usize).clamp(HALVES, self.memory.size() - 1);
        (if end < HALVES + self.half_bytes() { HALVES } else { HALVES + self.half_bytes() }, end)
    }

    fn half_bytes(&self) -> usize {
        (self.memory.size() - HALVES) / 2
    }

    fn load(&self, field: usize) -> u64 {
        self.memory.load(field, Acquire)
    }

    fn store(&self, field: usize, value: u64) {
        self.memory.store(field, value, Release);
    }
}

fn write_entry(kind: u8, numbers: [u64; 2], body: &[u8], out: &mut Vec<u8>) {
    out.push(kind);
    out.extend_from_slice(numbers.map(u64::to_le_bytes).as_flattened());
    out.extend_from_slice(&(body.len() as u32).to_le_bytes());
    out.extend_from_slice(body);
}

fn read_entry<'a>(bytes: &mut &'a [u8], left: &mut Left<'a>) -> Option<()> {
    let kind = *bytes.split_off_first()?;
    let mut number = || Some(u64::from_le_bytes(bytes.split_off(..8)?.try_into().ok()?));
    let (first, second) = (number()?, number()?);
    let length = u32::from_le_bytes(bytes.split_off(..4)?.try_into().ok()?);
    let body = bytes.split_off(..length as usize)?;
    let state = match kind {
        OPEN | LATEST => State::Open { stream: second, is_latest: kind == LATEST },
        FINISHED => State::Finished(Position(second)),
        OFFSET => {
            left.offsets.retain(|offset| offset.source != SourceId(first));
            left.offsets.push(SourceOffset { source: SourceId(first), position: Position(second) });
            return Some(());
        }
        _ => return None,
    };
    let run = runs(body).next()?.ok()?;
    left.records.insert(first, (state, run.envelope, run.messages().next()?.ok()?));
    Some(())
}
