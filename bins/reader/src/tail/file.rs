//! Reading one open file, a batch of whole records at a time.
//!
//! A batch is recorded in the bookmark before it is pushed. A successor that finds it there pushes the same records
//! with the same positions, and each queue skips those that it has.

use std::cell::RefCell;
use std::fs::File;
use std::io;
use std::rc::Rc;

use ringlog_queue::spool::frames;
use ringlog_queue::{Position, SourceId};
use ringlog_sys::clock;
use ringlog_syslog::Envelope;

use super::checkpoint::{Batch, Checkpoint, Checkpoints};
use super::encoding;
use super::records::{FlushReason, Records, Skip};
use crate::downstream::Downstream;
use crate::input::InputState;

/// How much of a file each of its two checksums covers.
const FINGERPRINT: usize = 1024;
const READ_BYTES: usize = 256 << 10;
const BOM: &[u8] = "\u{feff}".as_bytes();

/// What the files of one process share.
pub struct Shared {
    buffer: Vec<u8>,
    /// New for each process, so that no lost or stale bookmark can make a queue skip anything.
    source: SourceId,
    next: Position,
}

impl Shared {
    pub fn new(max_message_size: usize) -> io::Result<Self> {
        let buffer = vec![0; FINGERPRINT + READ_BYTES.max(2 * max_message_size + FINGERPRINT)];
        Ok(Shared { buffer, source: SourceId(ringlog_sys::process::random()?), next: Position::default() })
    }
}

/// What the files of one input share.
pub struct Reading {
    pub input: Rc<InputState>,
    pub records: Records,
    pub checkpoints: Checkpoints,
    pub shared: Rc<RefCell<Shared>>,
}

pub struct TailedFile {
    pub file: File,
    /// Where it was found.
    pub path: String,
    pub slot: usize,
    pub checkpoint: Checkpoint,
    /// What was seen past the checkpoint, and is not finished. It is read again, unless the file is truncated first.
    unfinished: Vec<u8>,
    content: Content,
}

#[derive(PartialEq)]
enum Content {
    /// It is too short to tell.
    Unknown,
    Text,
    /// Not text, which has been announced.
    Foreign,
}

/// What one read came to.
#[derive(Default)]
pub struct ReadOutcome {
    pub messages: usize,
    pub grew: bool,
    pub has_more: bool,
}

impl TailedFile {
    pub fn new(file: File, path: &[u8], reading: &mut Reading, from_end: bool) -> io::Result<Self> {
        let metadata = file.metadata()?;
        let start = Checkpoint::start_of(&metadata, path);
        let (slot, known) = reading.checkpoints.claim(&start);
        let (path, checkpoint) = (String::from_utf8_lossy(path).into_owned(), known.unwrap_or(start));
        let mut this = TailedFile { file, path, slot, checkpoint, unfinished: Vec::new(), content: Content::Unknown };
        if known.is_none() && from_end {
            let moved = this.move_to_last_line(metadata.len(), &mut reading.shared.borrow_mut().buffer);
            moved.inspect_err(|_| reading.checkpoints.forget(slot))?;
            reading.checkpoints.store(slot, &this.checkpoint);
        }
        Ok(this)
    }

    fn move_to_last_line(&mut self, size: u64, buffer: &mut [u8]) -> io::Result<()> {
        let from = size.saturating_sub(buffer.len() as u64);
        let end = read_up_to(&self.file, &mut buffer[..(size - from) as usize], from)?;
        (self.checkpoint.offset, self.checkpoint.skip) = match memchr::memrchr(b'\n', end) {
            Some(last) => (from + last as u64 + 1, Skip::Nothing),
            None if from == 0 => (0, Skip::Nothing),
            None => (size, Skip::Line),
        };
        (self.checkpoint.head, self.checkpoint.tail) = (self.checksum_at(0)?, self.checksum_at(self.window_start())?);
        Ok(())
    }

    /// Whether whole lines wait for the rest of their record.
    pub fn holds_lines(&self) -> bool {
        self.unfinished.contains(&b'\n')
    }

    /// Reads once. `reason` counts only if the file has not grown since the last time.
    pub fn read(
        &mut self,
        reason: FlushReason,
        reading: &mut Reading,
        out: &mut Downstream,
    ) -> io::Result<ReadOutcome> {
        if let Some(batch) = self.checkpoint.batch {
            return self.replay(batch, reading, out);
        }
        let shared = reading.shared.clone();
        let shared = &mut *shared.borrow_mut();
        // One read takes the new bytes and the old ones before them, so no truncation can come between.
        let (start, capacity) = (self.window_start(), shared.buffer.len());
        let (bytes, old) =
            (read_up_to(&self.file, &mut shared.buffer, start)?, (self.checkpoint.offset - start) as usize);
        if !self.continues_with(bytes, old)? {
            let unfinished = std::mem::take(&mut self.unfinished);
            let was_wanted = self.checkpoint.skip == Skip::Nothing;
            (self.checkpoint, self.content) = (self.checkpoint.rewound(), Content::Unknown);
            reading.checkpoints.store(self.slot, &self.checkpoint);
            let messages = if was_wanted { self.push(&unfinished, None, reading, out) } else { 0 };
            return Ok(ReadOutcome { messages, grew: true, has_more: true });
        }
        if self.is_foreign(&reading.input.plan.name)? {
            return Ok(ReadOutcome::default());
        }
        let (fresh, is_full) = (&bytes[old..], bytes.len() == capacity);
        let grew = fresh.len() > self.unfinished.len();
        let reason = if grew { FlushReason::None } else { reason };
        let cut = reading.records.cut(fresh, self.checkpoint.skip, if is_full { FlushReason::Full } else { reason });
        let has_more = is_full || cut.at_hole || (cut.discard && (cut.length > 0 || cut.then != self.checkpoint.skip));
        let batch = Batch { from: self.checkpoint.offset, source: shared.source, position: shared.next };
        let mut messages = 0;
        self.checkpoint.skip = cut.then;
        if cut.length > 0 {
            self.advance(&bytes[..old + cut.length], start);
            if !cut.discard {
                self.checkpoint.batch = Some(batch);
                reading.checkpoints.store(self.slot, &self.checkpoint);
                messages = self.push(&fresh[..cut.length], self.checkpoint.batch, reading, out);
                (self.checkpoint.batch, shared.next) = (None, Position(shared.next.0 + messages as u64));
            }
            reading.checkpoints.store(self.slot, &self.checkpoint);
        }
        self.unfinished = if has_more { Vec::new() } else { fresh[cut.length..].to_vec() };
        Ok(ReadOutcome { messages, grew, has_more })
    }

    /// A file that is not text is tested at every turn, since it may be rewritten.
    fn is_foreign(&mut self, input: &str) -> io::Result<bool> {
        if self.content != Content::Text {
            let mut head = [0; encoding::HEAD_BYTES];
            let head = read_up_to(&self.file, &mut head, 0)?;
            self.content = match encoding::foreign(head) {
                Some(_) if self.content == Content::Foreign => Content::Foreign,
                Some(kind) => {
                    let advice = "leave it out of the glob, or have it written as plain UTF-8";
                    tracing::warn!("input {input}: {} is not read, since it is {kind}; {advice}", self.path);
                    Content::Foreign
                }
                None if head.len() < encoding::HEAD_BYTES => Content::Unknown,
                None => Content::Text,
            };
        }
        Ok(self.content == Content::Foreign)
    }

    /// Finishes the batch that a killed predecessor recorded, if the file still has it.
    fn replay(&mut self, batch: Batch, reading: &mut Reading, out: &mut Downstream) -> io::Result<ReadOutcome> {
        let mut buffer = vec![0; self.checkpoint.offset.saturating_sub(batch.from) as usize];
        let bytes = read_up_to(&self.file, &mut buffer, batch.from)?;
        let mut messages = 0;
        if (self.checksum_at(0)?, self.checksum_at(self.window_start())?)
            == (self.checkpoint.head, self.checkpoint.tail)
        {
            messages = self.push(bytes, Some(batch), reading, out);
        }
        self.checkpoint.batch = None;
        reading.checkpoints.store(self.slot, &self.checkpoint);
        Ok(ReadOutcome { messages, grew: true, has_more: true })
    }

    fn push(&self, bytes: &[u8], batch: Option<Batch>, reading: &Reading, out: &mut Downstream) -> usize {
        let bytes = bytes.strip_prefix(BOM).filter(|_| batch.is_some_and(|batch| batch.from == 0)).unwrap_or(bytes);
        let input = &reading.input.plan.name;
        let envelope = Envelope { input, received: clock::now(), file: &self.path, ..Envelope::default() };
        let (first, mut messages) = (batch.map_or(0, |batch| batch.position.0), 0);
        out.set_source(batch.map(|batch| batch.source));
        out.begin_run(&envelope);
        reading.records.split(bytes, |message| {
            out.push(&envelope, message, Position(first + messages));
            messages += 1;
        });
        out.flush();
        reading.input.count(messages, 0);
        messages as usize
    }

    /// Moves the checkpoint to the end of `done`, which was read from `start`.
    fn advance(&mut self, done: &[u8], start: u64) {
        self.checkpoint.offset = start + done.len() as u64;
        self.checkpoint.tail = crc32fast::hash(&done[done.len().saturating_sub(FINGERPRINT)..]);
        if start == 0 {
            self.checkpoint.head = crc32fast::hash(&done[..done.len().min(FINGERPRINT)]);
        }
    }

    /// Whether the file still holds what was read before. `bytes` should begin with `old` bytes of that.
    fn continues_with(&self, bytes: &[u8], old: usize) -> io::Result<bool> {
        let Some((old, fresh)) = bytes.split_at_checked(old) else { return Ok(false) };
        Ok(crc32fast::hash(old) == self.checkpoint.tail
            && fresh.starts_with(&self.unfinished)
            && (self.window_start() == 0 || self.checksum_at(0)? == self.checkpoint.head))
    }

    fn window_start(&self) -> u64 {
        self.checkpoint.offset.saturating_sub(FINGERPRINT as u64)
    }

    fn checksum_at(&self, from: u64) -> io::Result<u32> {
        let length = self.checkpoint.offset.min(FINGERPRINT as u64) as usize;
        Ok(crc32fast::hash(read_up_to(&self.file, &mut [0; FINGERPRINT][..length], from)?))
    }
}

/// Falls short only at the file's end.
fn read_up_to<'a>(file: &File, buffer: &'a mut [u8], from: u64) -> io::Result<&'a [u8]> {
    frames::read_up_to(file, buffer, from).map(|length| &buffer[..length])
}
