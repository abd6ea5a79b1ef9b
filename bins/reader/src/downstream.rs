//! Hands a reader's messages to a worker: through a queue, or by a call if the worker is in this process.
//! Next: `bins/worker/src/lib.rs`.
//!
//! When a ring is full the reader blocks: streams pause, and datagrams stay in the kernel. Local senders would block
//! in `syslog(3)`, so they wait only a moment. Then a reserve in the ring is opened, of which each sender gets a
//! quota, so that a flood loses its own messages and nobody else's. Once the reserve is full too, their sockets are
//! emptied. Every loss is counted. A reader that is told to drain cannot block, and uses the queue's spool.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::fd::{AsRawFd, OwnedFd};
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::sys::socket::{MsgFlags, recv};
use ringlog_child::{Batcher, ChildContext, FRAME_BYTES, FRAME_ROOM, Link, MessageSink, Sink};
use ringlog_ipc::Descriptor;
use ringlog_plan::Source;
use ringlog_queue::{Outgoing, Position, SourceId, SourceOffset, Waker};
use ringlog_sys::buffer::Buffer;
use ringlog_sys::poll::PollSet;
use ringlog_syslog::{Envelope, Message, max_entry_bytes};

use crate::input::InputState;
use crate::join::{Channel, Joiner};
use crate::occupancy::Occupancy;

/// Long enough for a worker to be replaced, whether it died or a reload changed it.
const LOCAL_TIMEOUT: Duration = Duration::from_secs(1);
const BEAT: Duration = Duration::from_millis(20);
/// How long a drain waits for the ring before it spills.
const DRAIN_WAIT: Duration = Duration::from_millis(50);
/// The part of a drain's time after which a frame that fits nowhere is dropped, so that no kill is needed.
const DRAIN_SHARE: f64 = 0.6;
const DISCARDS_IN_A_ROW: usize = 256;

#[derive(Default)]
pub struct Downstream {
    /// With a worker in this process, there are no queues.
    pub worker: Option<Box<dyn MessageSink>>,
    pub occupancy: Rc<Occupancy>,
    /// Where some input joins lines.
    pub joiner: Option<Box<Joiner>>,
    /// One for each queue. Each sender keeps to one, which keeps its order.
    batchers: Vec<Batcher>,
    current: usize,
    /// Each input's account, which is the same in every queue, and that of the current run.
    accounts: HashMap<String, u16>,
    account: (String, u16),
}

impl Downstream {
    pub fn to_queues(child: &mut ChildContext, inputs: &[Rc<InputState>]) -> Result<Self> {
        let assignment = child.assignment.clone();
        let mut local_sockets = Vec::new();
        for input in inputs.iter().filter(|input| matches!(input.plan.source, Source::Unix(_))) {
            let socket = &child.descriptors[&Descriptor::Source(input.plan.name.clone())];
            local_sockets.push((socket.try_clone()?, input.clone()));
        }
        let local_sockets: Rc<[_]> = local_sockets.into();
        let ends = assignment.gives.iter().map(|queue| child.producer(queue));
        let (producers, wakers): (Vec<_>, Vec<_>) = ends.collect::<Result<_>>()?;
        let occupancy = Rc::new(Occupancy::new(producers, &assignment.tenants));
        let names = &assignment.gives.first().context("a reader needs a queue")?.inputs;
        let batcher = |(index, room_waker)| {
            let (link, occupancy, local_sockets) = (child.link.clone(), occupancy.clone(), local_sockets.clone());
            let (drain_since, has_dropped) = (None, false);
            let largest = FRAME_BYTES + max_entry_bytes(assignment.max_message_size);
            let mut queue =
                BlockingQueue { link, occupancy, index, room_waker, local_sockets, drain_since, has_dropped, largest };
            queue.shrink();
            Batcher::new(Box::new(queue), names.len())
        };
        let batchers = wakers.into_iter().enumerate().map(batcher).collect();
        Ok(Downstream { occupancy, batchers, accounts: names.iter().cloned().zip(0..).collect(), ..Self::default() })
    }

    pub fn to_worker(worker: Box<dyn MessageSink>) -> Self {
        Downstream { worker: Some(worker), ..Self::default() }
    }

    /// Names the source of what follows, if a successor would replay it. Positions count only then.
    pub fn set_source(&mut self, source: Option<SourceId>) {
        match &mut self.worker {
            None => self.batchers.iter_mut().for_each(|batcher| batcher.set_source(source)),
            Some(worker) => worker.set_source(source),
        }
    }

    /// The messages pushed from now on have this envelope.
    pub fn begin_run(&mut self, envelope: &Envelope) {
        if let Some(worker) = &mut self.worker {
            return worker.begin_run(envelope);
        }
        if envelope.input != self.account.0 {
            envelope.input.clone_into(&mut self.account.0);
            self.account.1 = self.accounts[envelope.input];
        }
        if self.batchers.len() > 1 {
            let mut hasher = DefaultHasher::new();
            (envelope.input, envelope.peer, envelope.sender.map(|sender| sender.uid), envelope.file).hash(&mut hasher);
            self.current = hasher.finish() as usize % self.batchers.len();
        }
        self.batchers[self.current].end_run();
    }

    /// Blocks while the queue is full.
    #[inline(always)]
    pub fn push(&mut self, envelope: &Envelope, message: Message, position: Position) {
        match &mut self.worker {
            None => self.batchers[self.current].add(envelope, position, &[self.account.1], |batch| {
                batch.push_message(message.bytes, message.truncated)
            }),
            Some(worker) => worker.push(envelope, message, position),
        }
    }

    /// The queue of the current run and its account there, for a caller that pushes many messages.
    pub fn batcher(&mut self) -> Option<(&mut Batcher, u16)> {
        Some((self.batchers.get_mut(self.current)?, self.account.1))
    }

    /// In place of a push, for an input that joins lines. It needs no source or run, and may change them.
    #[inline(never)]
    pub fn join(&mut self, channel: Channel, envelope: &Envelope, line: Message, place: Option<SourceOffset>) {
        let Some(joiner) = &mut self.joiner else { return };
        joiner.add(channel, envelope, line, place);
        if joiner.is_full() {
            self.flush();
        }
    }

    pub fn end_records(&mut self, channel: Channel) {
        self.joiner.iter_mut().for_each(|joiner| joiner.end_channel(channel));
    }

    /// Once this returns, what was pushed or joined survives a SIGKILL.
    pub fn flush(&mut self) {
        let Some(mut joiner) = self.joiner.take_if(|joiner| joiner.has_changed()) else { return self.flush_pushed() };
        self.set_source(Some(joiner.save()));
        let mut run = None;
        for (envelope, message, position) in joiner.finished() {
            if run.replace(envelope) != Some(envelope) {
                self.begin_run(&envelope);
            }
            self.push(&envelope, message, position);
        }
        self.flush_pushed();
        joiner.release();
        self.joiner = Some(joiner);
    }

    /// As [`ringlog_child::RoleLoop::shrink`].
    pub fn shrink(&mut self) -> bool {
        let is_done = self.worker.as_mut().is_none_or(|worker| worker.shrink());
        self.batchers.iter_mut().fold(is_done, |all, batcher| batcher.shrink() & all)
    }

    fn flush_pushed(&mut self) {
        match &mut self.worker {
            None => self.batchers.iter_mut().for_each(Batcher::flush),
            Some(worker) => worker.flush(),
        }
    }
}

/// Where a batcher's frames go.
struct BlockingQueue {
    link: Rc<Link>,
    occupancy: Rc<Occupancy>,
    index: usize,
    room_waker: Waker,
    local_sockets: Rc<[(OwnedFd, Rc<InputState>)]>,
    /// Since when it has had no room in a drain.
    drain_since: Option<Instant>,
    has_dropped: bool,
    /// The most bytes that a frame can have.
    largest: usize,
}

impl Sink for BlockingQueue {
    fn deliver(&mut self, frame: &Outgoing) {
        let mut queue = self.occupancy.queues[self.index].borrow_mut();
        let mut since = None;
        loop {
            let may_send = queue.congested || self.local_sockets.is_empty() || queue.producer.room() >= queue.reserve();
            if may_send && queue.producer.send_frame(frame) {
                return self.occupancy.charge(&mut queue, frame.payload);
            }
            if let Some(drain) = self.link.page.drain_order() {
                let waited = self.drain_since.get_or_insert_with(Instant::now).elapsed();
                match (waited >= DRAIN_WAIT).then(|| self.link.slowly(|| queue.producer.spill_frame(frame))) {
                    Some(Ok(())) => return,
                    Some(Err(refusal)) if waited >= drain.budget.mul_f64(DRAIN_SHARE) => {
                        if !std::mem::replace(&mut self.has_dropped, true) {
                            tracing::error!("its queue is full, and {refusal}; dropping what it has yet to queue");
                        }
                        return queue.producer.drop_frame(frame);
                    }
                    _ => {}
                }
            }
            self.link.beat();
            self.room_waker.clear();
            if !queue.congested && since.get_or_insert_with(Instant::now).elapsed() >= LOCAL_TIMEOUT {
                queue.congested = true;
            } else if queue.producer.want_room(frame.length()) {
                self.wait(queue.congested);
            }
        }
    }

    fn lend(&mut self, shares: usize, buffer: &mut Buffer) {
        self.occupancy.queues[self.index].borrow_mut().producer.lend(shares, FRAME_ROOM, buffer);
    }

    /// It has no spool, so its ring must take any frame even when `run_dir` is full.
    fn shrink(&mut self) -> bool {
        self.occupancy.queues[self.index].borrow_mut().producer.shrink(self.largest)
    }

    fn resume_point(&self, source: SourceId) -> Position {
        self.occupancy.queues[self.index].borrow().producer.resume_point(source)
    }
}

impl BlockingQueue {
    /// Waits briefly for room. With `shed`, what local senders send meanwhile is dropped.
    fn wait(&self, shed: bool) {
        let mut poll = PollSet::default();
        poll.readable(&self.room_waker);
        poll.at_most(BEAT);
        let shed = if shed { &self.local_sockets[..] } else { &[] };
        let watched: Vec<_> = shed.iter().map(|(socket, _)| poll.readable(socket)).collect();
        let _ = poll.wait();
        self.link.senders.borrow_mut().tick(Instant::now());
        for ((socket, input), _) in shed.iter().zip(watched).filter(|(_, watched)| poll.is_ready(*watched)) {
            let discard = |_: &usize| recv(socket.as_raw_fd(), &mut [], MsgFlags::MSG_DONTWAIT).is_ok();
            let count = (0..DISCARDS_IN_A_ROW).take_while(discard).count() as u64;
            input.count(count, count);
        }
    }
}
