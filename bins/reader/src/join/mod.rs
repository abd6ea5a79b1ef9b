//! Joins the lines of network senders into records, on their way to `downstream.rs`.
//!
//! To its sources it is like a queue: a save makes their lines safe, and it skips those that a successor goes through
//! again. To the queues it is a source: a finished record is saved with its position before any queue gets it. So
//! nothing has to be decided the same way twice, and a timeout can end a record at any moment.

mod lines;
mod log;
mod open;
mod recovery;

use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use lines::{Header, LineRules};
use log::{ENTRY_BYTES, Log, State};
pub use open::Channel;
use open::{OpenRecords, Record};
use ringlog_child::ChildContext;
use ringlog_ipc::Descriptor;
use ringlog_queue::{MAX_SOURCES, Position, SourceId, SourceOffset};
use ringlog_syslog::{Envelope, Message};

use crate::input::InputState;

/// Past either, the record that is due next is finished early.
const MAX_OPEN: usize = 4096;
const MAX_OPEN_BYTES: usize = 2 << 20;
/// Both limits in bytes and the largest message must fit in half of the log.
const MAX_FINISHED_BYTES: usize = 256 << 10;
/// However many lines come, a record is held for no more than so many timeouts.
const MAX_TIMEOUTS: u32 = 10;
/// The most that one step counts for. Lines may be waiting in the kernel while the reader waits for room.
const LONGEST_STEP: Duration = Duration::from_millis(100);

pub struct Joiner {
    inputs: Vec<Rc<InputState>>,
    /// For each input.
    rules: Vec<Option<LineRules>>,
    log: Log,
    open: OpenRecords,
    last_id: u64,
    /// Their positions follow one another, from the log's `queued` on.
    finished: Vec<Record>,
    finished_size: usize,
    /// How far the lines of each source have been taken. The latest is last.
    offsets: Vec<SourceOffset>,
    clock: Duration,
    clock_at: Instant,
}

impl Joiner {
    /// None for a reader that joins no lines.
    pub fn new(child: &mut ChildContext, inputs: &[Rc<InputState>]) -> Result<Option<Self>> {
        let rules = inputs.iter().map(|it| LineRules::of(&it.plan, child).with_context(|| it.plan.name.clone()));
        let rules: Vec<_> = rules.collect::<Result<_>>()?;
        if rules.iter().all(Option::is_none) {
            return Ok(None);
        }
        let (inputs, log) = (inputs.to_vec(), Log::attach(child.take_locked(Descriptor::HeldLines)?)?);
        let ((open, last_id, finished, finished_size, offsets, clock), clock_at) = (Default::default(), Instant::now());
        let mut this = Joiner { inputs, rules, log, open, last_id, finished, finished_size, offsets, clock, clock_at };
        this.take_over(child);
        Ok(Some(this))
    }

    /// `place` is the line's, if a successor would go through it again.
    pub fn add(&mut self, channel: Channel, envelope: &Envelope, message: Message, place: Option<SourceOffset>) {
        if place.is_some_and(|place| !self.is_new(place)) {
            return;
        }
        let Some(rules) = &mut self.rules[channel.input] else { return };
        let (line, timeout) = (rules.read(envelope, message.bytes), rules.timeout);
        let limit = self.inputs[channel.input].max_message_size;
        let (earlier, text) = match &line.header {
            Some(header) => (self.open.of_program(channel, &header.program), &line.bytes[header.length..]),
            None => (self.open.latest(channel), line.bytes),
        };
        // Nothing can continue a record that has no header once another's line has come.
        self.finish(self.open.of_program(channel, &[]).filter(|id| Some(*id) != earlier));
        let mut record = match earlier.and_then(|id| self.open.remove(id)) {
            Some(mut record) => {
                let priority = record.header.as_ref().map(|header| header.priority);
                let continues = !line.starts && line.header.as_ref().is_none_or(|own| Some(own.priority) == priority);
                if continues && record.bytes.len() + 1 + text.len() <= limit {
                    record.bytes.push(b'\n');
                    record.bytes.extend_from_slice(text);
                    record
                } else {
                    // The rest of a record that is too long keeps its header, so that it goes to the same outputs.
                    let fits = |header: &Header| header.length + text.len() <= limit;
                    let lent = record.header.clone().filter(|it| continues && line.header.is_none() && fits(it));
                    let bytes = [&record.bytes[..lent.as_ref().map_or(0, |header| header.length)], line.bytes].concat();
                    self.push_finished(record);
                    self.new_record(channel, envelope, lent.or(line.header), bytes)
                }
            }
            None => self.new_record(channel, envelope, line.header, line.bytes.to_vec()),
        };
        record.truncated |= message.truncated;
        record.due = (self.clock + timeout).min(record.opened + MAX_TIMEOUTS * timeout);
        let id = record.id;
        self.hold(record, true);
        self.finish(line.ends.then_some(id));
    }

    /// Its next line, if there is one, continues none of its records.
    pub fn end_channel(&mut self, channel: Channel) {
        self.open.of_channel(channel).into_iter().for_each(|id| self.finish(Some(id)));
    }

    pub fn begin_step(&mut self) {
        self.advance_clock(Duration::MAX);
    }

    /// Finishes the records that are due, or else `all`.
    pub fn end_step(&mut self, all: bool) {
        self.advance_clock(LONGEST_STEP);
        while let Some((_, id)) = self.open.next_due().filter(|(due, _)| all || *due <= self.clock) {
            self.finish(Some(id));
        }
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.open.next_due().map(|(due, _)| self.clock_at + due.saturating_sub(self.clock))
    }

    /// Whether it must be saved, and its finished records queued, before it takes another line.
    pub fn is_full(&self) -> bool {
        self.finished_size >= MAX_FINISHED_BYTES
    }

    pub fn has_changed(&self) -> bool {
        !(self.finished.is_empty() && self.open.changed.is_empty())
    }

    /// Once this returns, its lines survive a SIGKILL. Returns the source of the finished records.
    pub fn save(&mut self) -> SourceId {
        if !self.write(false) {
            self.write_afresh();
        }
        self.log.id()
    }

    pub fn finished(&self) -> impl Iterator<Item = (Envelope<'_>, Message<'_>, Position)> {
        self.finished.iter().zip(self.log.queued().0..).map(|(record, position)| {
            let (envelope, message) = parts(record, &self.inputs);
            (envelope, message, Position(position))
        })
    }

    /// The finished records are in their queues.
    pub fn release(&mut self) {
        self.log.note_queued(Position(self.log.queued().0 + self.finished.len() as u64), self.open.count());
        self.finished = Vec::new();
        self.finished_size = 0;
    }

    fn is_new(&mut self, place: SourceOffset) -> bool {
        match self.offsets.iter().rposition(|offset| offset.source == place.source) {
            Some(known) if place.position < self.offsets[known].position => return false,
            Some(known) => _ = self.offsets.remove(known),
            None if self.offsets.len() >= MAX_SOURCES => _ = self.offsets.remove(0),
            None => {}
        }
        self.offsets.push(SourceOffset { position: place.position.next(), ..place });
        true
    }

    fn new_record(&mut self, channel: Channel, from: &Envelope, header: Option<Header>, bytes: Vec<u8>) -> Record {
        self.last_id += 1;
        Record {
            id: self.last_id,
            channel,
            received: from.received,
            peer_name: from.peer_name.to_owned(),
            header,
            bytes,
            truncated: false,
            overhead: ENTRY_BYTES + from.input.len() + from.peer_name.len(),
            opened: self.clock,
            due: self.clock,
        }
    }

    fn hold(&mut self, record: Record, is_latest: bool) {
        let displaced = self.open.insert(record, is_latest);
        self.finish(displaced);
        while self.open.count() > MAX_OPEN || self.open.size > MAX_OPEN_BYTES {
            self.finish(self.open.next_due().map(|(_, id)| id));
        }
    }

    fn finish(&mut self, id: Option<u64>) {
        id.and_then(|id| self.open.remove(id)).into_iter().for_each(|record| self.push_finished(record));
    }

    fn push_finished(&mut self, record: Record) {
        self.finished_size += record.size();
        self.finished.push(record);
    }

    fn advance_clock(&mut self, most: Duration) {
        let now = Instant::now();
        self.clock += (now - std::mem::replace(&mut self.clock_at, now)).min(most);
    }

    fn write_afresh(&mut self) {
        self.open.changed = self.open.ids().collect();
        assert!(self.write(true), "the limits leave room for all that is held");
    }

    fn write(&mut self, afresh: bool) -> bool {
        let changed = std::mem::take(&mut self.open.changed).into_iter().filter_map(|id| self.open.get(id));
        let open = changed.map(|record| {
            let is_latest = self.open.latest(record.channel) == Some(record.id);
            (record, State::Open { stream: record.channel.stream, is_latest })
        });
        let finished = self.finished.iter().zip((self.log.queued().0..).map(Position).map(State::Finished));
        for (record, state) in open.chain(finished) {
            let (envelope, message) = parts(record, &self.inputs);
            self.log.stage_record(record.id, state, &envelope, message);
        }
        self.offsets.iter().for_each(|offset| self.log.stage_offset(*offset));
        self.log.commit(self.open.count() + self.finished.len(), afresh)
    }
}

fn parts<'a>(record: &'a Record, inputs: &'a [Rc<InputState>]) -> (Envelope<'a>, Message<'a>) {
    let Record { channel: Channel { input, peer, .. }, received, ref peer_name, ref bytes, truncated, .. } = *record;
    let envelope = Envelope { input: &inputs[input].plan.name, received, peer, peer_name, ..Envelope::default() };
    (envelope, Message { bytes, truncated })
}
