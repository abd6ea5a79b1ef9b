//! Receiving datagrams through the receive buffer, and finishing the batch that a killed predecessor left there.
//!
//! ```text
//! its header:  0 FORMAT   8 ID   16 BATCH   24 RECEIVED   32 COUNTED   40 INPUT   48 JUDGED   56 PROVEN   64 CRASHES
//! ```
//! A datagram's position is its batch's number and its slot, so each queue can tell which ones it already has.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::rc::Rc;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use ringlog_child::ChildContext;
use ringlog_ipc::senders::report::Counts;
use ringlog_ipc::{Descriptor, Drain};
use ringlog_plan::Source;
use ringlog_queue::store::scratch::RECV_BUFFER_FORMAT;
use ringlog_queue::{Position, SourceId, SourceOffset};
use ringlog_sys::clock;
use ringlog_sys::poll::PollSet;
use ringlog_sys::process::random;
use ringlog_sys::recv_buffer::RecvBuffer;
use ringlog_syslog::{Credentials, Envelope, Message};

use crate::admission::{Admission, Class, SenderLimits};
use crate::downstream::Downstream;
use crate::input::{InputState, Origin};
use crate::join::Channel;
use crate::read_loop::{ReadLoop, read_the_rest};

const FORMAT: usize = 0;
const ID: usize = 8;
const BATCH: usize = 16;
const RECEIVED: usize = 24;
/// The last batch that is both queued and in the counters.
const COUNTED: usize = 32;
/// A checksum of the input's name.
const INPUT: usize = 40;
/// A bit for each slot whose sender has been looked up, and for each that was then proven.
const JUDGED: usize = 48;
const PROVEN: usize = 56;
/// How many readers in a row have died of their own fault with a batch in hand.
const CRASHES: usize = 64;
const MAX_CRASHES: u64 = 3;
/// While datagrams follow each other more closely than this, a batch waits for the next.
const GATHER_PAUSE: Duration = Duration::from_micros(15);

pub struct Datagrams {
    buffer: RecvBuffer,
    id: SourceId,
    batch: u64,
    forwarded_at: Instant,
}

impl Datagrams {
    pub fn new(child: &mut ChildContext, admission: &mut Admission, out: &mut Downstream) -> Result<Self> {
        let buffer =
            RecvBuffer::attach(&child.take_locked(Descriptor::RecvBuffer)?, child.assignment.max_message_size)?;
        let mut this = Datagrams { buffer, id: SourceId(0), batch: 0, forwarded_at: Instant::now() };
        // The supervisor has set aside any other format.
        if this.load(FORMAT) != RECV_BUFFER_FORMAT {
            this.buffer.clear();
            for (field, value) in [(ID, random()?), (BATCH, 0), (COUNTED, 0), (FORMAT, RECV_BUFFER_FORMAT)] {
                this.store(field, value);
            }
        }
        (this.id, this.batch) = (SourceId(this.load(ID)), this.load(BATCH));
        let count = this.buffer.count();
        if count > 0 && this.load(COUNTED) != this.batch {
            this.store(CRASHES, this.load(CRASHES) + u64::from(child.after_crash));
            match admission.inputs.iter().find(|input| input_checksum(input) == this.load(INPUT)).cloned() {
                Some(input) if this.load(CRASHES) > MAX_CRASHES => {
                    tracing::error!("dropped {count} datagrams, one of which kept crashing or stalling this process");
                    input.count(count as u64, count as u64);
                }
                Some(input) => this.forward(count, &input, admission, out),
                None => tracing::warn!("dropped {count} datagrams that were received for an input that is gone"),
            }
        }
        this.begin_batch();
        this.store(CRASHES, 0);
        Ok(this)
    }

    /// Takes one batch, and returns how many datagrams it had.
    pub fn receive(
        &mut self,
        socket: impl AsFd,
        input: &InputState,
        admission: &mut Admission,
        out: &mut Downstream,
    ) -> Result<usize> {
        self.store(INPUT, input_checksum(input));
        self.store(RECEIVED, clock::now() as u64);
        let count = self.gather(socket.as_fd(), input).with_context(|| format!("input {}", input.plan.name))?;
        if count > 0 {
            self.forward(count, input, admission, out);
            self.begin_batch();
            self.forwarded_at = Instant::now();
        }
        Ok(count)
    }

    /// A local sender's datagrams come one by one, however fast. For every later stage, a batch costs more than a datagram does.
    fn gather(&mut self, socket: BorrowedFd, input: &InputState) -> io::Result<usize> {
        let (mut count, mut latest) = (self.buffer.receive(socket)?, self.forwarded_at);
        while count > 0
            && count < self.buffer.slots_in_use()
            && matches!(input.plan.source, Source::Unix(_))
            && let now = Instant::now()
            && now - latest < GATHER_PAUSE
        {
            // What it has must go on, and the error will come again.
            let Ok(more) = self.buffer.receive(socket) else { break };
            (count, latest) = (count + more, if more > 0 { now } else { latest });
        }
        Ok(count)
    }

    pub fn shrink(&mut self) {
        self.buffer.shrink();
    }

    fn begin_batch(&mut self) {
        self.buffer.clear();
        self.store(JUDGED, 0);
        self.store(PROVEN, 0);
        self.batch += 1;
        self.store(BATCH, self.batch);
    }

    fn forward(&mut self, count: usize, input: &InputState, admission: &mut Admission, out: &mut Downstream) {
        let (received, mut dropped) = (self.load(RECEIVED) as i64, 0);
        let (mut run, input_index, joins_lines) =
            (None, input.index, input.plan.source.joins_senders_lines().is_some());
        let mut latest: Option<(Origin, SenderLimits)> = None;
        out.set_source(Some(self.id));
        for slot in 0..count {
            let (datagram, payload) = (self.buffer.datagram(slot), self.buffer.payload(slot));
            let (peer, sender) =
                (datagram.peer, datagram.credentials.map(|[pid, uid, gid]| Credentials { pid, uid, gid }));
            let origin = Origin { peer, sender };
            latest.take_if(|(before, _)| (before.peer, before.sender) != (peer, sender));
            let (_, limits) = &*latest.get_or_insert_with(|| (origin, admission.limits(input, origin)));
            let (mut class, mut proven) = (admission.classify(limits, payload), limits.is_proven);
            if class != Class::Ordinary && !proven {
                proven = self.first_verdict(slot, admission.is_from_listed_program(limits, class, payload));
                class = if proven { Class::Privileged } else { class };
            }
            let is_admitted = admission.admit_datagram(limits, class, payload.len());
            if is_admitted || input.allows(peer) {
                let lost = u64::from(!is_admitted);
                let heard = Counts { heard: received, received: 1, dropped: lost, is_connected: false };
                input.link.senders.borrow_mut().add(peer, "", heard);
            }
            if !is_admitted {
                dropped += 1;
                continue;
            }
            let (input, tenant) = (&input.plan.name, limits.tenant());
            let envelope = Envelope { input, received, peer, sender, proven, tenant, ..Envelope::default() };
            let message = Message { bytes: payload, truncated: datagram.cut };
            let position = Position::new(self.batch, slot as u32);
            if joins_lines {
                let channel = Channel { input: input_index, peer, stream: self.buffer.port(slot).into() };
                out.join(channel, &envelope, message, Some(SourceOffset { source: self.id, position }));
                continue;
            }
            if run.replace((peer, sender, proven)) != Some((peer, sender, proven)) {
                out.begin_run(&envelope);
            }
            out.push(&envelope, message, position);
        }
        out.flush();
        input.count(count as u64, dropped);
        self.store(COUNTED, self.batch);
    }

    /// Whether the slot is proven. A predecessor's verdict stands, since some queues may have the datagram already,
    /// and its sender may have exited since.
    fn first_verdict(&self, slot: usize, is_proven: bool) -> bool {
        if self.load(JUDGED) >> slot & 1 == 0 {
            self.store(PROVEN, self.load(PROVEN) | u64::from(is_proven) << slot);
            self.store(JUDGED, self.load(JUDGED) | 1 << slot);
        }
        self.load(PROVEN) >> slot & 1 == 1
    }

    fn load(&self, field: usize) -> u64 {
        self.buffer.notes().load(field, Acquire)
    }

    fn store(&self, field: usize, value: u64) {
        self.buffer.notes().store(field, value, Release);
    }
}

fn input_checksum(input: &InputState) -> u64 {
    crc32fast::hash(input.plan.name.as_bytes()).into()
}

/// The loop for one datagram socket: `recvmmsg`, again and again, with no poll in between.
struct Dedicated {
    socket: OwnedFd,
    input: Rc<InputState>,
    datagrams: Datagrams,
    admission: Admission,
}

pub fn start(child: &mut ChildContext, inputs: &[Rc<InputState>], out: &mut Downstream) -> Result<Box<dyn ReadLoop>> {
    let mut admission = Admission::new(child, inputs, out.occupancy.clone())?;
    let datagrams = Datagrams::new(child, &mut admission, out)?;
    let input = inputs.last().context("a reader needs an input")?.clone();
    let socket = child.take(Descriptor::Source(input.plan.name.clone()))?;
    Ok(Box::new(Dedicated { socket, input, datagrams, admission }))
}

impl ReadLoop for Dedicated {
    fn read(&mut self, out: &mut Downstream) -> Result<usize> {
        self.admission.tick(out);
        // The worker is woken once for all that a linger has gathered.
        out.occupancy.defer_waking(matches!(self.input.plan.source, Source::Udp { .. }));
        let count = self.datagrams.receive(&self.socket, &self.input, &mut self.admission, out)?;
        if count < self.datagrams.buffer.slots_in_use() {
            out.occupancy.defer_waking(false);
        }
        Ok(count)
    }

    fn register(&mut self, poll: &mut PollSet) {
        poll.readable(&self.socket);
        self.admission.register(poll);
    }

    fn shrink(&mut self) {
        self.datagrams.shrink();
    }

    fn finish(&mut self, out: &mut Downstream, drain: &Drain) -> Result<()> {
        read_the_rest(drain, || Ok(self.read(out)? > 0))?;
        out.occupancy.defer_waking(false);
        self.admission.summarise(out);
        Ok(())
    }
}
