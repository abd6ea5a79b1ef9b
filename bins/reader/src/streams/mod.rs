//! Reading streams that outlive this process, and finishing the batch that a killed predecessor left in their buffer.
//!
//! ```text
//! its notes:   0 FORMAT   8 BATCH   16 JUDGED   24 CRASHES   32 SUSPECT   64, 96 two checkpoints   128 the reads
//! checkpoint:  position, and the start and end of the log of unfinished messages
//! read:        STAMP, CONNECTION, RECEIVED, LENGTH
//! ```
//! A batch is the reads since the last commit, whose bytes lie one after another in the buffer. One store to `BATCH`
//! selects the other checkpoint and outdates the reads. A message's position follows from its read and its place in
//! that, so each queue can tell which ones it already has.

mod unfinished;

use std::collections::HashSet;
use std::fs::File;
use std::io::ErrorKind;
use std::os::fd::AsFd;
use std::rc::Rc;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use ringlog_ipc::streams::{StreamJob, StreamRequest};
use ringlog_ipc::{FromChild, Request, Ticket, wire};
use ringlog_queue::{Position, SourceId};
use ringlog_sys::clock;
use ringlog_sys::stream_buffer::{CAPACITY, NOTES_BYTES, StreamBuffer};
use unfinished::{OPENING, SPARE_FILE_BYTES, Unfinished};

use crate::admission::Admission;
use crate::connection::{Connection, Counts, Receipt};
use crate::downstream::Downstream;
use crate::input::InputState;

/// A buffer keeps the first format until its log has an opening, so that an upgrade which fails can go back.
const STREAMS_FORMAT_1: u64 = u64::from_le_bytes(*b"RLSTRM01");
const STREAMS_FORMAT: u64 = u64::from_le_bytes(*b"RLSTRM02");
const FORMAT: usize = 0;
const BATCH: usize = 8;
/// The connections up to this number have been let in, or the supervisor has been told to close them.
const JUDGED: usize = 16;
/// How many readers in a row have died of their own fault while they repeated the read that is `SUSPECT`.
const CRASHES: usize = 24;
/// The position at which that read ends.
const SUSPECT: usize = 32;
const CHECKPOINTS: usize = 64;
const READS: usize = 128;
const READ_BYTES: usize = 32;
const MAX_READS: usize = (NOTES_BYTES - READS) / READ_BYTES;

/// One more than `BATCH`, for a read of the present batch.
const STAMP: usize = 0;
const CONNECTION: usize = 8;
const RECEIVED: usize = 16;
const LENGTH: usize = 24;
/// As a length: the buffer knows it; the stream has ended; it was ended in the middle of a message.
const PENDING: u64 = u64::MAX;
const ENDED: u64 = u64::MAX - 1;
const CUT: u64 = u64::MAX - 2;
/// Added to a length: these bytes have crashed readers.
const POISONED: u64 = 1 << 32;

const MAX_CRASHES: u64 = 3;
const MIN_ROOM: usize = CAPACITY / 4;
const CLOSES_IN_A_MESSAGE: usize = 1024;

/// The streams of one buffer. The supervisor has a copy of each.
pub struct StreamSet {
    pub input: Rc<InputState>,
    id: u64,
    buffer: StreamBuffer,
    unfinished: Unfinished,
    batch: u64,
    /// How far the batch has come: its reads, their bytes, and the next position.
    reads: usize,
    used: usize,
    position: u64,
    counts: Counts,
    /// The connections that the supervisor has yet to be told to close.
    pub closed: Vec<u64>,
    /// The last connection that this process has taken, and the last that it is to inherit.
    pub taken: u64,
    pub inherited: u64,
    /// The request for more connections that has no answer yet.
    pub asked: Option<(Ticket, Instant)>,
}

/// A read that a predecessor made.
pub struct Unsettled {
    pub connection: u64,
    length: u64,
}

impl StreamSet {
    pub fn attach(input: Rc<InputState>, id: u64, inherited: u64, file: File) -> Result<Self> {
        let buffer = StreamBuffer::attach(file)?;
        let load = |field| buffer.notes().load(field, Acquire);
        let format = if load(FORMAT) == 0 { STREAMS_FORMAT_1 } else { load(FORMAT) };
        ensure!([STREAMS_FORMAT_1, STREAMS_FORMAT].contains(&format), "its stream buffer is from a later release");
        buffer.notes().store(FORMAT, format, Release);
        let batch = load(BATCH);
        let [position, start, end] = [0, 8, 16].map(|field| load(checkpoint(batch) + field));
        let unfinished = Unfinished::open(buffer.file(), start..end)?;
        let (reads, used, counts, closed, taken, asked) = Default::default();
        Ok(Self {
            input,
            id,
            buffer,
            unfinished,
            batch,
            reads,
            used,
            position,
            counts,
            closed,
            taken,
            inherited,
            asked,
        })
    }

    pub fn request(&self, job: StreamJob) -> Request {
        Request::Streams(StreamRequest { input: self.input.plan.name.clone(), set: self.id, job })
    }

    /// Whether a predecessor has let the connection in.
    pub fn is_judged(&self, connection: u64) -> bool {
        connection <= self.load(JUDGED)
    }

    /// Those that were not `refused` of the connections taken so far are let in. That takes a commit, which also
    /// says which of them owe a PROXY header. If a batch is open, its own commit comes before their first read.
    pub fn judge(&mut self, refused: Vec<u64>) -> Result<()> {
        if !refused.is_empty() {
            self.input.link.report(&FromChild::tell(self.request(StreamJob::Close(refused))));
        }
        if self.reads == 0 && self.unsettled()?.is_none() { self.checkpoint() } else { Ok(()) }
    }

    /// Forgets the openings of connections that a predecessor has had closed.
    pub fn forget_all_but(&mut self, open: impl Iterator<Item = u64>) {
        let open = HashSet::<u64>::from_iter(open.chain(self.closed.iter().copied()));
        let is_yet_to_come = |number| self.taken < number && number <= self.inherited;
        let gone = self.unfinished.openings().filter(|&number| !open.contains(&number) && !is_yet_to_come(number));
        Vec::from_iter(gone).into_iter().for_each(|number| self.unfinished.save(OPENING | number, |_| {}));
    }

    /// Gives a connection what a predecessor left for it, or else notes that it owes a PROXY header.
    pub fn restore(&mut self, connection: &mut Connection, admission: &Admission) -> Result<()> {
        connection.id = self.id.wrapping_add(connection.number());
        let opening = self.unfinished.get(self.buffer.file(), OPENING | connection.number());
        match opening.context("cannot read a connection's opening")? {
            Some(saved) => connection.restore_opening(&saved, admission),
            None => self.save_opening(connection),
        }
        let (number, Some(framer)) = (connection.number(), connection.framer()) else { return Ok(()) };
        self.unfinished.restore(self.buffer.file(), number, framer).context("cannot read an unfinished message")
    }

    pub fn is_full(&self) -> bool {
        self.reads == MAX_READS || CAPACITY - self.used < MIN_ROOM
    }

    /// Reads once, into a batch that is not full. Returns the number of messages, and whether the stream has ended.
    pub fn read(
        &mut self,
        connection: &mut Connection,
        admission: &mut Admission,
        out: &mut Downstream,
    ) -> (usize, bool) {
        let Some(kept) = connection.kept else { return (0, false) };
        connection.active_at = Instant::now();
        self.buffer.forget_length();
        self.begin_read(kept.number, PENDING);
        let length = match self.buffer.receive(connection.wire.as_fd(), kept.kind, self.used) {
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => return (0, false),
            Ok(0) | Err(_) if connection.is_cut => CUT,
            Ok(0) | Err(_) => ENDED,
            Ok(length) => length as u64,
        };
        self.store(self.read_field(LENGTH), length);
        self.forward(connection, length, false, admission, out)
    }

    /// As [`Connection::finish`], in a batch that is not full.
    pub fn finish(&mut self, connection: &mut Connection, admission: &mut Admission, out: &mut Downstream) {
        let length = if connection.is_cut { CUT } else { ENDED };
        self.begin_read(connection.number(), length);
        self.forward(connection, length, false, admission, out);
    }

    /// The next read of the batch that a predecessor left.
    pub fn unsettled(&self) -> Result<Option<Unsettled>> {
        if self.reads == MAX_READS || self.load(self.read_field(STAMP)) != self.batch + 1 {
            return Ok(None);
        }
        let length = match self.load(self.read_field(LENGTH)) {
            PENDING => self.buffer.last_length(self.used)? as u64,
            length => length,
        };
        Ok((length > 0).then(|| Unsettled { connection: self.load(self.read_field(CONNECTION)), length }))
    }

    /// Repeats that read's work. Returns whether its connection is to be closed.
    pub fn settle(
        &mut self,
        Unsettled { mut length, .. }: Unsettled,
        connection: Option<&mut Connection>,
        after_crash: bool,
        admission: &mut Admission,
        out: &mut Downstream,
    ) -> bool {
        let Some(connection) = connection else {
            self.pass(length);
            return false;
        };
        // Reads are repeated and flushed one at a time, so a crash is the fault of the last that any reader began.
        let end = self.position + self.bytes_of(length).len() as u64 + 1;
        if self.load(SUSPECT) <= end {
            let crashes = if self.load(SUSPECT) == end { self.load(CRASHES) + u64::from(after_crash) } else { 0 };
            self.store(CRASHES, crashes);
            self.store(SUSPECT, end);
            if crashes >= MAX_CRASHES {
                length = POISONED | self.bytes_of(length).len() as u64;
                self.store(self.read_field(LENGTH), length);
            }
        }
        if length >> 32 == POISONED >> 32 {
            return self.drop_poison(connection, length);
        }
        connection.is_cut = length == CUT;
        let (_, has_ended) = self.forward(connection, length, true, admission, out);
        out.flush();
        has_ended
    }

    fn checkpoint(&mut self) -> Result<()> {
        while self.reads > 0 || self.unfinished.has_unwritten() || self.unfinished.is_far_in() {
            self.unfinished.write(self.buffer.file()).context("cannot keep an unfinished message")?;
            let log = &self.unfinished.log;
            for (field, value) in [(0, self.position), (8, log.start), (16, log.end)] {
                self.store(checkpoint(self.batch + 1) + field, value);
            }
            let Counts { received, dropped } = std::mem::take(&mut self.counts);
            (self.batch, self.reads, self.used) = (self.batch + 1, 0, 0);
            self.input.count(received, dropped);
            self.store(BATCH, self.batch);
            self.free_unused_memory();
        }
        self.store(JUDGED, self.load(JUDGED).max(self.taken));
        Ok(())
    }

    /// The batch's messages must have been flushed. Once this returns, a successor repeats none of them.
    pub fn commit(&mut self) -> Result<()> {
        self.checkpoint()?;
        // This never waits for the supervisor. A successor that inherits such a connection finds it at its end.
        while !self.closed.is_empty() {
            let start = self.closed.len().saturating_sub(CLOSES_IN_A_MESSAGE);
            let message = FromChild::tell(self.request(StreamJob::Close(self.closed[start..].into())));
            if wire::send(self.input.link.channel(), &message, &[]).is_err() {
                break;
            }
            // Until now a successor could have inherited one, and must not have taken its text for the balancer's.
            self.closed.drain(start..).for_each(|number| self.unfinished.save(OPENING | number, |_| {}));
        }
        Ok(())
    }

    fn begin_read(&mut self, connection: u64, length: u64) {
        let fields = [(CONNECTION, connection), (RECEIVED, clock::now() as u64), (LENGTH, length)];
        for (field, value) in fields.into_iter().chain([(STAMP, self.batch + 1)]) {
            self.store(self.read_field(field), value);
        }
    }

    /// Returns the number of messages, and whether the stream has ended.
    fn forward(
        &mut self,
        connection: &mut Connection,
        length: u64,
        is_replay: bool,
        admission: &mut Admission,
        out: &mut Downstream,
    ) -> (usize, bool) {
        let received = self.load(self.read_field(RECEIVED)) as i64;
        let receipt = Receipt { received, source: Some(SourceId(self.id)), first: Position(self.position), is_replay };
        let bytes = (length < CUT).then(|| self.bytes_of(length));
        let was_open = connection.has_peer();
        let (counts, goes_on) = connection.forward(bytes, receipt, admission, out);
        if !was_open {
            self.save_opening(connection);
        }
        self.counts.received += counts.received;
        self.counts.dropped += counts.dropped;
        self.unfinished.save_message(connection.number(), connection.framer().as_deref());
        self.pass(length);
        (counts.received as usize, length >= CUT || goes_on.is_err())
    }

    fn save_opening(&mut self, connection: &Connection) {
        if connection.balancer.is_some() {
            self.store(FORMAT, STREAMS_FORMAT);
            self.unfinished.save(OPENING | connection.number(), |out| connection.save_opening(out));
        }
    }

    /// Returns whether the stream is to be closed. A pipe cannot be, so it goes on after these bytes.
    fn drop_poison(&mut self, connection: &mut Connection, length: u64) -> bool {
        let bytes = self.bytes_of(length);
        let lines = memchr::memchr_iter(b'\n', bytes).count().max(1) as u64;
        let (input, origin, is_pipe) = (&self.input.plan.name, connection.origin, connection.number() == 0);
        let closing = if is_pipe { "" } else { ", and closed their connection" };
        tracing::error!(
            "input {input}: dropped {} bytes from {origin}, which kept crashing or stalling this process{closing}",
            bytes.len()
        );
        self.counts.received += lines;
        self.counts.dropped += lines;
        connection.framer().into_iter().for_each(|framer| framer.restore(&[]));
        self.unfinished.save_message(connection.number(), None);
        connection.abandon_header();
        self.save_opening(connection);
        self.pass(length);
        !is_pipe
    }

    fn bytes_of(&self, length: u64) -> &[u8] {
        let length = if length >= CUT { 0 } else { length as u32 as usize };
        self.buffer.bytes(self.used..(self.used + length).min(CAPACITY))
    }

    /// Goes on to the next read. A read has no more messages than bytes, but for the one that an end finishes.
    fn pass(&mut self, length: u64) {
        let bytes = self.bytes_of(length).len();
        (self.reads, self.used, self.position) = (self.reads + 1, self.used + bytes, self.position + bytes as u64 + 1);
    }

    /// Nothing may be written until that is done, so it waits. That is rare, since the file has to grow first.
    fn free_unused_memory(&mut self) {
        let needed = self.unfinished.log.end;
        if self.unfinished.file_bytes > 4 * needed + SPARE_FILE_BYTES {
            self.unfinished.file_bytes = needed;
            // On failure the memory stays until the next such time.
            let _ = self.input.link.call::<()>(self.request(StreamJob::Truncate(needed)));
        }
    }

    fn read_field(&self, field: usize) -> usize {
        READS + READ_BYTES * self.reads + field
    }

    fn load(&self, field: usize) -> u64 {
        self.buffer.notes().load(field, Acquire)
    }

    fn store(&self, field: usize, value: u64) {
        self.buffer.notes().store(field, value, Release);
    }
}

fn checkpoint(batch: u64) -> usize {
    CHECKPOINTS + 32 * (batch % 2) as usize
}
