//! A queue before an output, and what to do when its ring is full: wait a little, spill, and at last drop or hold.

use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::Result;
use ringlog_child::{ChildContext, FRAME_ROOM, Link, Sink};
use ringlog_ipc::{Content, CounterKind, GivenQueue};
use ringlog_plan::{Role, WhenFull};
use ringlog_queue::{Outgoing, Position, Producer, Refusal, SourceId, Waker};
use ringlog_sys::buffer::Buffer;
use ringlog_sys::poll::{PollSet, wait_readable};

/// The longest wait for room. Spilling sooner sends healthy traffic through the disk.
const TIMEOUT: Duration = Duration::from_millis(50);
/// A destination with a queue of its own may make the worker wait for one part in this many of the time.
const WAITING_SHARE: u32 = 5;
/// How often a backlog is looked at while no frame comes.
const BACKLOG_CHECK: Duration = Duration::from_millis(200);
/// How long a spool that has been deleted is waited for.
const RENEWAL_TIMEOUT: Duration = Duration::from_secs(2);

pub struct SpillingQueue {
    link: Rc<Link>,
    producer: Producer,
    room_waker: Waker,
    when_full: WhenFull,
    /// Some of the outputs behind it, for messages.
    outputs: String,
    /// All its records come from queues, which keep them until they are released.
    can_replay: bool,
    has_given_up: bool,
    is_for_files: bool,
    /// What was left of the longest wait at `wait_budget_at`.
    wait_budget: Duration,
    wait_budget_at: Instant,
    /// There is a backlog, so waiting for the ring is no use.
    behind: bool,
    refusing: bool,
    is_holding: bool,
    gone_since: Option<Instant>,
    tick_at: Instant,
}

impl SpillingQueue {
    pub fn new(child: &mut ChildContext, queue: &GivenQueue) -> Result<Self> {
        let (mut producer, room_waker) = child.producer(queue)?;
        Ok(SpillingQueue {
            link: child.link.clone(),
            behind: producer.prune_spool(),
            producer,
            room_waker,
            when_full: queue.spool.map_or(WhenFull::Drop, |spool| spool.when_full),
            outputs: Vec::from_iter(queue.routes.iter().take(8).map(|route| route.output.as_str())).join(", "),
            can_replay: child.assignment.process.id.role == Role::Worker,
            has_given_up: false,
            is_for_files: queue.content == Content::FileRecords,
            wait_budget: TIMEOUT,
            wait_budget_at: Instant::now(),
            refusing: false,
            is_holding: false,
            gone_since: None,
            tick_at: Instant::now(),
        })
    }

    /// Returns whether half of the ring came free in time.
    fn wait_for_room(&mut self, length: usize) -> bool {
        let start = Instant::now();
        // Files that drain a ring in time are going as fast as this machine can, so they get the whole wait each time.
        let regained = if self.is_for_files { TIMEOUT } else { (start - self.wait_budget_at) / WAITING_SHARE };
        let deadline = start + TIMEOUT.min(self.wait_budget + regained);
        loop {
            self.room_waker.clear();
            let full = self.producer.want_room(length);
            self.wait_budget_at = Instant::now();
            self.wait_budget = deadline.saturating_duration_since(self.wait_budget_at);
            if !full || self.wait_budget.is_zero() {
                return !full;
            }
            let _ = wait_readable(&self.room_waker, self.wait_budget);
        }
    }

    fn announce(&mut self, refusal: &Refusal) {
        if !std::mem::replace(&mut self.refusing, true) {
            let outcome = match self.when_full {
                WhenFull::Drop => "dropping its records",
                WhenFull::Block => "holding back the inputs",
            };
            tracing::error!("the queue of output {} is full, and {refusal}; {outcome}", self.outputs);
        }
    }

    fn hold(&mut self, length: usize) {
        self.link.beat();
        self.room_waker.clear();
        if self.producer.want_room(length) {
            let _ = wait_readable(&self.room_waker, TIMEOUT);
        }
    }

    fn set_holding(&mut self, is_holding: bool) {
        if std::mem::replace(&mut self.is_holding, is_holding) != is_holding {
            self.link.page.counter(CounterKind::HeldBack, "").set(is_holding.into());
        }
    }

    fn review_backlog(&mut self) {
        if !self.producer.prune_spool() && self.producer.room() >= self.producer.capacity() / 2 {
            (self.behind, self.refusing) = (false, false);
        }
    }

    fn place(&mut self, frame: &Outgoing) {
        // A backlog should end in the spool, whose last frame can then count what a lost ring held.
        let is_crowded = self.behind && !self.refusing && self.producer.room() < self.producer.capacity() / 2;
        if is_crowded && !self.has_given_up && self.link.slowly(|| self.producer.spill_frame(frame)).is_ok() {
            return;
        }
        while !self.has_given_up && !self.producer.send_frame(frame) {
            if !self.behind && self.wait_for_room(frame.length()) {
                continue;
            }
            self.behind = true;
            let is_draining = self.link.page.drain_order().is_some();
            if is_draining && self.when_full == WhenFull::Block {
                // What is still to come was received already, and can be held back no longer.
                self.producer.lift_spool_limit();
            }
            let Err(refusal) = self.link.slowly(|| self.producer.spill_frame(frame)) else { return };
            // The supervisor makes a deleted spool again, and replaces this process for it.
            let is_gone = matches!(&refusal, Refusal::Failed(error) if error.kind() == std::io::ErrorKind::NotFound);
            let is_awaited = is_gone && self.gone_since.get_or_insert_with(Instant::now).elapsed() < RENEWAL_TIMEOUT;
            if !is_awaited {
                self.announce(&refusal);
                self.set_holding(self.when_full == WhenFull::Block);
            }
            match if is_awaited { WhenFull::Block } else { self.when_full } {
                WhenFull::Block if !is_draining => self.hold(frame.length()),
                WhenFull::Block if self.can_replay => self.has_given_up = true,
                WhenFull::Block | WhenFull::Drop => return self.producer.drop_frame(frame),
            }
        }
        if self.behind {
            self.review_backlog();
        }
    }
}

impl Sink for SpillingQueue {
    fn deliver(&mut self, frame: &Outgoing) {
        self.place(frame);
        self.set_holding(false);
    }

    fn lend(&mut self, shares: usize, buffer: &mut Buffer) {
        self.producer.lend(shares, FRAME_ROOM, buffer);
    }

    /// A frame that is too large for what is left can go to the spool.
    fn shrink(&mut self) -> bool {
        self.producer.shrink(0)
    }

    fn has_given_up(&self) -> bool {
        self.has_given_up
    }

    fn resume_point(&self, source: SourceId) -> Position {
        self.producer.resume_point(source)
    }

    fn tick(&mut self) {
        if self.behind && self.tick_at <= Instant::now() {
            self.tick_at = Instant::now() + BACKLOG_CHECK;
            self.review_backlog();
        }
    }

    fn register(&mut self, poll: &mut PollSet) {
        if self.behind {
            poll.until(self.tick_at);
        }
    }
}
