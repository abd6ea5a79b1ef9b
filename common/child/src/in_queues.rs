//! Where a stage gets its work: the queues that it takes from, in turn. What they have lost is counted here.

use std::io::{self, Write};
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::Result;
use ringlog_ipc::{Content, Descriptor, Drain, Request};
use ringlog_queue::{Consumer, Position, Share, SourceOffset, Taken, Waker};
use ringlog_sys::poll::PollSet;

use crate::delivery::{Delivery, QueueInfo};
use crate::{ChildContext, FRAME_ROOM, Link};

/// So that a producer cannot make a turn endless with empty frames.
const LEAST_FRAME_WEIGHT: usize = 64;
/// However slow its records, a turn takes no further frame after this long.
const LONGEST_TURN: Duration = Duration::from_millis(20);
const SPOOL_RETRY: Duration = Duration::from_millis(100);
/// The part of a drain's time after which the rest is left to a successor, so that no kill is needed.
const DRAIN_SHARE: f64 = 0.75;

pub struct InQueues {
    link: Rc<Link>,
    queues: Vec<InQueue>,
    current: usize,
    asleep: bool,
    drain_until: Option<Instant>,
    payload: Vec<u8>,
}

struct InQueue {
    /// Its index among all the queues that the process takes.
    index: usize,
    consumer: Consumer,
    data_waker: Waker,
    info: QueueInfo,
    is_inherited: bool,
    /// No drain ends before this frame.
    least_limit: u64,
    /// When to try again, while its spool cannot be read.
    retry_at: Option<Instant>,
}

impl InQueues {
    /// Attaches to the queues that hold `content`.
    pub fn new(child: &mut ChildContext, content: &Content) -> Result<Self> {
        let assignment = child.assignment.clone();
        let mut queues = Vec::new();
        for (index, queue) in assignment.takes.iter().enumerate().filter(|(_, queue)| queue.content == *content) {
            if queue.inherited && !child.descriptors.contains_key(&Descriptor::Ring(queue.name.clone())) {
                continue; // Drained already.
            }
            let (consumer, data_waker) = child.consumer(&queue.name)?;
            let (info, is_inherited) = (QueueInfo::new(queue, &child.link), queue.inherited);
            let mut in_queue =
                InQueue { index, consumer, data_waker, info, is_inherited, least_limit: 0, retry_at: None };
            in_queue.count_losses(&child.link);
            queues.push(in_queue);
        }
        let (link, payload) = (child.link.clone(), Vec::new());
        Ok(InQueues { link, queues, current: 0, asleep: false, drain_until: None, payload })
    }

    /// The queue to take from next. Inherited queues are older than the rest, so they go first.
    pub fn next_queue(&mut self) -> Option<usize> {
        if std::mem::take(&mut self.asleep) {
            self.queues.iter_mut().for_each(|in_queue| in_queue.consumer.wake_up());
        }
        if self.drain_until.take_if(|until| *until <= Instant::now()).is_some() {
            self.queues.iter_mut().for_each(|in_queue| in_queue.consumer.stop_before(in_queue.least_limit));
        }
        let count = self.queues.len();
        let is_due = |queue: &usize| self.queues[*queue].retry_at.is_none_or(|at| at <= Instant::now());
        let has_work = |queue: &usize| self.queues[*queue].consumer.has_work();
        self.current = match (0..count).filter(|&queue| self.queues[queue].is_inherited).find(has_work) {
            Some(oldest) => Some(oldest).filter(is_due)?,
            None => (1..=count).map(|step| (self.current + step) % count).filter(has_work).find(is_due)?,
        };
        Some(self.current)
    }

    /// A queue's index among all that the process takes.
    pub fn place(&self, queue: usize) -> usize {
        self.queues[queue].index
    }

    /// As [`RoleLoop::shrink`](crate::RoleLoop::shrink).
    pub fn shrink(&mut self) {
        self.queues.iter_mut().for_each(|in_queue| in_queue.consumer.shrink());
        self.payload = Vec::new();
    }

    /// Gives `handle` the queue's next frame, whose `end` is to be released even if it holds no records.
    #[inline(always)]
    pub fn take<T>(&mut self, queue: usize, handle: impl FnOnce(&Delivery) -> T) -> Option<T> {
        let in_queue = &mut self.queues[queue];
        let taken = in_queue.consumer.take(&mut self.payload);
        in_queue.retry_at = in_queue.consumer.is_spool_failing().then(|| Instant::now() + SPOOL_RETRY);
        let (frame, is_poison) = match taken {
            Taken::Frame(frame) => (frame, false),
            Taken::Poison(frame) => (frame, true),
            Taken::Lost(frames, stand_in) => {
                if in_queue.consumer.accounts() == 0 {
                    let name = &in_queue.info.name;
                    tracing::error!("queue {name}: skipped {frames} frames that are torn, damaged or gone");
                    self.link.count_damage();
                }
                self.payload.clear();
                (stand_in, false)
            }
            Taken::Nothing => return None,
        };
        let shared_out = in_queue.consumer.shares().map(|share| share.records).sum();
        let mut delivery = Delivery::new(in_queue.consumer.id(), frame, &self.payload, &in_queue.info, shared_out);
        delivery.upcoming = in_queue.consumer.upcoming(FRAME_ROOM).into();
        if is_poison {
            quarantine(&self.link, &delivery, &in_queue.info);
            delivery.frame.records = 0..0;
        }
        let result = handle(&delivery);
        if let Some(whole) = delivery.whole_if_refused() {
            let handled = whole.shares();
            let handled = |account| handled.get(&account).copied().unwrap_or(0);
            let rest = |share: Share| Share { records: share.records.saturating_sub(handled(share.account)), ..share };
            in_queue.info.count_dropped(in_queue.consumer.shares().map(rest));
        }
        Some(result)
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
        let (mut bytes, mut records, mut end, start) = (0, 0, None, Instant::now());
        while bytes < most_bytes && (end.is_none() || start.elapsed() < LONGEST_TURN) {
            let taken = self.take(queue, |delivery| {
                each(delivery);
                bytes += delivery.batch.len().max(LEAST_FRAME_WEIGHT);
                records += delivery.frame.records.len();
                end = Some(delivery.frame.end);
            });
            let Some(()) = taken else { break };
        }
        (records, end)
    }

    pub fn release(&mut self, queue: usize, position: Position) {
        self.release_with(queue, position, || {});
    }

    pub fn release_with(&mut self, queue: usize, position: Position, on_release: impl FnOnce()) {
        self.queues[queue].consumer.release_with(position, on_release);
        self.queues[queue].count_losses(&self.link);
    }

    /// The queue that has this identity, if it has records before `offset` that are yet to be taken.
    pub fn queue_behind(&self, offset: SourceOffset) -> Option<usize> {
        let is_behind = |consumer: &Consumer| consumer.id() == offset.source && consumer.next() < offset.position;
        self.queues.iter().position(|in_queue| is_behind(&in_queue.consumer) && in_queue.consumer.has_work())
    }

    /// Has any drain go on at least up to `offset`.
    pub fn drain_at_least_to(&mut self, SourceOffset { source, position }: SourceOffset) {
        for in_queue in self.queues.iter_mut().filter(|in_queue| in_queue.consumer.id() == source) {
            in_queue.least_limit = position.sequence() + u64::from(position.record() > 0);
        }
    }

    pub fn register(&mut self, poll: &mut PollSet) {
        self.asleep = true;
        let retry_at = self.queues.iter().filter_map(|in_queue| in_queue.retry_at).min();
        for in_queue in &mut self.queues {
            in_queue.data_waker.clear();
            if in_queue.consumer.fall_asleep() {
                poll.readable(&in_queue.data_waker);
            } else {
                // Its work may be waiting for a spool that cannot be read.
                poll.until(retry_at.unwrap_or_else(Instant::now));
            }
        }
    }

    /// Returns whether it is to stop at once, because a successor takes over the queues.
    pub fn begin_drain(&mut self, drain: &Drain) -> bool {
        self.drain_until = Some(Instant::now() + drain.budget.mul_f64(DRAIN_SHARE));
        for in_queue in &mut self.queues {
            in_queue.consumer.stop_before(drain.limits[in_queue.index].max(in_queue.least_limit));
        }
        self.queues.iter().all(|in_queue| drain.limits[in_queue.index] == 0)
    }

    pub fn is_drained(&self) -> bool {
        self.queues.iter().all(|in_queue| in_queue.consumer.is_drained())
    }
}

impl InQueue {
    #[inline]
    fn count_losses(&mut self, link: &Link) {
        let lost = self.consumer.take_losses();
        if !lost.is_empty() {
            self.announce(link, self.info.count_dropped(lost));
        }
    }

    #[cold]
    fn announce(&mut self, link: &Link, records: u64) {
        let kept = match self.consumer.take_damage().as_slice() {
            _ if records == 0 => return,
            [] => String::new(),
            damage => match set_aside(link, &[format!("spool {}\n", self.info.name).as_bytes(), damage].concat()) {
                Ok(path) => format!("; the damaged bytes are in {path}"),
                Err(error) => format!("; the damaged bytes cannot be set aside: {error}"),
            },
        };
        link.count_damage();
        tracing::error!("queue {}: skipped {records} records that are torn, damaged or gone{kept}", self.info.name);
    }
}

/// Sets aside the one record of a delivery.
fn quarantine(link: &Link, delivery: &Delivery, info: &QueueInfo) {
    let mut text = Vec::new();
    for (first, run) in delivery.runs() {
        let mut add = |bytes: &[u8]| text.extend([b"input ", run.envelope.input.as_bytes(), b"\n", bytes].concat());
        if info.holds_messages {
            delivery.visit(first, run.messages(), |_, message| add(message.bytes));
        } else {
            delivery.visit(first, run.records(), |_, record| add(record.raw()));
        }
    }
    let what = "a record kept crashing or stalling this process";
    match set_aside(link, &text) {
        Ok(path) => tracing::error!("{what}, and is now in quarantine: {path}"),
        Err(error) => tracing::error!("{what}, and is dropped: cannot quarantine it: {error}"),
    }
    info.count_dropped(delivery.shares().into_iter().map(|(account, records)| Share { account, records }));
}

/// Returns the path of the new file.
fn set_aside(link: &Link, text: &[u8]) -> io::Result<String> {
    let (path, mut file) = link.call_for_file::<String>(Request::Quarantine)?;
    link.slowly(|| file.write_all(&[b"ringlogd quarantine 1\n", text].concat())).map(|()| path)
}
