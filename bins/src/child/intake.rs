//! Where a stage gets its work: the queues that it takes from, in turn.
//!
//! A producer may be hostile. Each frame is copied out before it is read, and a run that its queue cannot
//! carry is refused.

use std::collections::HashMap;
use std::io::Write;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::Result;
use ringlog_queue::{Bell, Consumer, Frame, Position, SourceId, Taken};
use ringlog_sys::watch::Watch;
use ringlog_syslog::{BatchError, Envelope, Run, runs};

use super::{Kit, Link, Rest};
use crate::protocol::{Content, Descriptor, Drain, Request};

/// So that a producer cannot make a turn endless with empty frames.
const LEAST_FRAME_WEIGHT: usize = 64;
const SPOOL_RETRY: Duration = Duration::from_millis(100);
/// A ring of this size holds several long naps' worth of records, unless they are large.
const LARGE_RING_BYTES: u64 = 4 << 20;
const LARGE_RECORD_BYTES: usize = 1 << 10;
/// For so long after a frame of large records, or one from an urgent queue, naps are short.
const URGENCY: Duration = Duration::from_millis(250);

pub struct Intake {
    link: Rc<Link>,
    inlets: Vec<Inlet>,
    turn: usize,
    asleep: bool,
    urgent_until: Option<Instant>,
    payload: Vec<u8>,
}

struct Inlet {
    name: String,
    /// Its place among all the queues that the process takes.
    place: usize,
    consumer: Consumer,
    data_bell: Bell,
    holds_messages: bool,
    /// Its ring is small, or it carries local senders, who are not to wait on another's flood.
    is_urgent: bool,
    /// Each input that it may carry, and whether with credentials. None for an inherited queue.
    carries: Option<HashMap<String, bool>>,
}

/// A frame, copied out of its queue.
pub struct Delivery<'a> {
    pub source: SourceId,
    pub frame: Frame,
    pub batch: &'a [u8],
    queue: &'a str,
    carries: Option<&'a HashMap<String, bool>>,
}

impl Intake {
    /// Attaches to the queues that hold `content`.
    pub fn new(kit: &mut Kit, content: &Content) -> Result<Self> {
        let assignment = kit.assignment.clone();
        let mut inlets = Vec::new();
        for (place, queue) in assignment.takes.iter().enumerate().filter(|(_, queue)| queue.content == *content) {
            if queue.carries.is_none() && !kit.descriptors.contains_key(&Descriptor::Ring(queue.name.clone())) {
                continue; // Inherited, and drained already.
            }
            let (consumer, data_bell) = kit.consumer(&queue.name)?;
            let carries = queue.carries.as_ref();
            let is_urgent = consumer.capacity() < LARGE_RING_BYTES
                || carries.is_none_or(|inputs| inputs.iter().any(|input| input.has_credentials));
            let carries = carries.map(|inputs| inputs.iter().map(|i| (i.name.clone(), i.has_credentials)).collect());
            let holds_messages = *content == Content::Messages;
            inlets.push(Inlet {
                name: queue.name.clone(),
                place,
                consumer,
                data_bell,
                holds_messages,
                is_urgent,
                carries,
            });
        }
        Ok(Intake { link: kit.link.clone(), inlets, turn: 0, asleep: false, urgent_until: None, payload: Vec::new() })
    }

    /// The queue to take from next. Inherited queues are older than the rest, so they go first.
    pub fn next_queue(&mut self) -> Option<usize> {
        if std::mem::take(&mut self.asleep) {
            self.inlets.iter_mut().for_each(|inlet| inlet.consumer.wake_up());
        }
        let count = self.inlets.len();
        let inherited = (0..count).filter(|&queue| self.inlets[queue].carries.is_none());
        let in_turn = (1..=count).map(|step| (self.turn + step) % count);
        self.turn = inherited.chain(in_turn).find(|&queue| self.inlets[queue].consumer.has_work())?;
        Some(self.turn)
    }

    pub fn rest(&self) -> Rest {
        if self.urgent_until.is_some_and(|until| until > Instant::now()) { Rest::Nap } else { Rest::LongNap }
    }

    /// The queue's next frame. Its `end` is to be released even if it holds no records.
    pub fn take(&mut self, queue: usize) -> Option<Delivery<'_>> {
        let inlet = &mut self.inlets[queue];
        let had_work = inlet.consumer.has_work();
        let (frame, poison) = match inlet.consumer.take(&mut self.payload) {
            Taken::Frame(frame) => (frame, false),
            Taken::Poison(frame) => (frame, true),
            Taken::Lost(frames, stand_in) => {
                tracing::error!("queue {}: skipped {frames} frames that are torn, damaged or gone", inlet.name);
                self.payload.clear();
                (stand_in, false)
            }
            Taken::Nothing => {
                if had_work {
                    std::thread::sleep(SPOOL_RETRY);
                }
                return None;
            }
        };
        if inlet.is_urgent || self.payload.len() > frame.records.len() * LARGE_RECORD_BYTES {
            self.urgent_until = Some(Instant::now() + URGENCY);
        }
        let (source, carries) = (inlet.consumer.id(), inlet.carries.as_ref());
        let mut delivery = Delivery { source, frame, batch: &self.payload, queue: &inlet.name, carries };
        if poison {
            quarantine(&self.link, &delivery, inlet.holds_messages);
            delivery.frame.records = 0..0;
        }
        Some(delivery)
    }

    /// Gives `each` the queue's frames, until they pass `most_bytes`. Returns the number of records, and the position
    /// to release once they are safe.
    #[inline(always)]
    pub fn take_turn(
        &mut self,
        queue: usize,
        most_bytes: usize,
        mut each: impl FnMut(&Delivery),
    ) -> (usize, Option<Position>) {
        let (mut bytes, mut records, mut end) = (0, 0, None);
        while bytes < most_bytes {
            let Some(delivery) = self.take(queue) else { break };
            each(&delivery);
            bytes += delivery.batch.len().max(LEAST_FRAME_WEIGHT);
            records += delivery.frame.records.len();
            end = Some(delivery.frame.end);
        }
        (records, end)
    }

    pub fn release(&mut self, queue: usize, position: Position) {
        self.inlets[queue].consumer.release(position);
    }

    /// Releases what a predecessor is known to have finished.
    pub fn release_source(&mut self, source: SourceId, position: Position) {
        for inlet in self.inlets.iter_mut().filter(|inlet| inlet.consumer.id() == source) {
            inlet.consumer.release(position);
        }
    }

    pub fn watch(&mut self, watch: &mut Watch) {
        self.asleep = true;
        for inlet in &mut self.inlets {
            inlet.data_bell.silence();
            if inlet.consumer.fall_asleep() {
                watch.readable(&inlet.data_bell);
            } else {
                watch.until(Instant::now());
            }
        }
    }

    /// Returns whether the order is to stop at once, because a successor takes over the queues.
    pub fn begin_drain(&mut self, drain: &Drain) -> bool {
        for inlet in &mut self.inlets {
            inlet.consumer.stop_before(drain.limits[inlet.place]);
        }
        self.inlets.iter().all(|inlet| drain.limits[inlet.place] == 0)
    }

    pub fn is_drained(&self) -> bool {
        self.inlets.iter().all(|inlet| inlet.consumer.is_drained())
    }
}

impl<'a> Delivery<'a> {
    /// A batch that comes straight from the stage before, in the same process.
    pub fn direct(batch: &'a [u8], records: u32) -> Self {
        let frame = Frame { sequence: 0, records: 0..records, end: Position::new(1, 0) };
        Delivery { source: SourceId(0), frame, batch, queue: "none", carries: None }
    }

    /// Each run, with the index of its first entry.
    pub fn runs(&self) -> impl Iterator<Item = (u32, Run<'a>)> {
        let mut next = 0u32;
        runs(self.batch).map_while(|run| run.inspect_err(|error| self.refuse(error)).ok()).filter_map(move |run| {
            let first = next;
            next = next.saturating_add(run.count() as u32);
            (first < self.frame.records.end && self.admits(&run.envelope)).then_some((first, run))
        })
    }

    /// Visits those of a run's entries that are to be handled, with their positions.
    /// A plain loop, since iterator adapters pass each entry through memory, which shows in a profile.
    #[inline(always)]
    pub fn visit<T>(
        &self,
        first: u32,
        mut entries: impl Iterator<Item = Result<T, BatchError>>,
        mut visit: impl FnMut(Position, T),
    ) {
        let (sequence, start) = (self.frame.sequence, self.frame.records.start);
        for index in first..self.frame.records.end {
            match entries.next() {
                Some(Ok(entry)) if index >= start => visit(Position::new(sequence, index), entry),
                Some(Ok(_)) => {}
                Some(Err(error)) => return self.refuse(&error),
                None => return,
            }
        }
    }

    fn admits(&self, envelope: &Envelope) -> bool {
        let claims_credentials = envelope.sender.is_some() || !envelope.tenant.is_empty();
        let admitted = self.carries.is_none_or(|inputs| {
            inputs.get(envelope.input).is_some_and(|&has_credentials| has_credentials || !claims_credentials)
        });
        if !admitted {
            self.refuse(&"it names an input or credentials that this queue cannot carry");
        }
        admitted
    }

    #[cold]
    fn refuse(&self, reason: &dyn std::fmt::Display) {
        tracing::error!("queue {}: refused part of frame {}: {reason}", self.queue, self.frame.sequence);
    }
}

/// Sets aside the one record of a delivery.
fn quarantine(link: &Link, delivery: &Delivery, holds_messages: bool) {
    let mut text = b"ringlogd quarantine 1\n".to_vec();
    for (first, run) in delivery.runs() {
        let mut add = |bytes: &[u8]| text.extend([b"input ", run.envelope.input.as_bytes(), b"\n", bytes].concat());
        if holds_messages {
            delivery.visit(first, run.messages(), |_, message| add(message.bytes));
        } else {
            delivery.visit(first, run.records(), |_, record| add(record.raw()));
        }
    }
    match link
        .call_for_file::<String>(Request::Quarantine)
        .and_then(|(path, mut file)| file.write_all(&text).map(|()| path))
    {
        Ok(path) => tracing::error!("a record kept crashing this process, and is now in quarantine: {path}"),
        Err(error) => {
            tracing::error!("a record kept crashing this process, and is dropped: cannot quarantine it: {error}")
        }
    }
}
