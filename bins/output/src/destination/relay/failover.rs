//! One outbox, sent to the first of some targets that works. Earlier targets go on being tried, and once one is
//! ready, what is in flight is settled before the rest goes there.

use std::time::{Duration, Instant};

use ringlog_sys::poll::PollSet;

use super::dialer::Peer;
use super::outbox::Outbox;
use super::session::Session;
use super::target::Target;

/// A target that takes nothing for this long is left, if there is another.
const FAILOVER_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a session that is to end may go without progress. What it has not settled by then is sent again.
const RETIRE_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Failover {
    pub outbox: Outbox,
    targets: Vec<Target>,
    /// The target that has the outbox.
    active: Option<usize>,
    /// The target that it was last said to use.
    pub announced: usize,
    /// The active session ends once it has settled what it has begun.
    retiring: bool,
    /// No other follows it.
    stopping: bool,
    /// Sessions that await the answer to their close, and until when.
    closing: Vec<(Box<dyn Session>, Instant)>,
    close_timeout: Duration,
}

impl Failover {
    pub fn new(targets: Vec<Target>) -> Self {
        Failover { targets, close_timeout: RETIRE_TIMEOUT, ..Failover::default() }
    }

    pub fn advance(&mut self) {
        self.advance_active();
        // Their lines are all settled, so how they end does not matter.
        self.closing
            .retain_mut(|(session, until)| session.advance(&mut Outbox::default()).is_ok() && Instant::now() < *until);
        let mut index = 0;
        while index < self.candidates() {
            self.targets[index].advance(&mut Outbox::default());
            if self.targets[index].is_ready() {
                return self.prefer(index);
            }
            index += 1;
        }
    }

    /// Sends nothing numbered after `last`, and then ends the session.
    pub fn stop_after(&mut self, last: Option<u64>, close_timeout: Duration) {
        self.close_timeout = self.close_timeout.min(close_timeout);
        self.outbox.stop_after(last);
        (self.retiring, self.stopping) = (true, true);
    }

    /// Ends the session once it has settled what it has begun. Another follows.
    pub fn retire(&mut self) {
        if self.active.is_some() && !std::mem::replace(&mut self.retiring, true) {
            self.outbox.stop_after(self.outbox.last_begun());
        }
    }

    pub fn has_session(&self) -> bool {
        self.active.is_some() || !self.closing.is_empty()
    }

    pub fn is_reachable(&self) -> bool {
        self.targets.iter().any(|target| target.failure.is_none())
    }

    /// Where lines are known to be going.
    pub fn peer(&self) -> Option<(usize, &Peer)> {
        let index = self.active.filter(|&index| self.targets[index].is_proven())?;
        Some((index, &self.targets[index].dialer.peer))
    }

    pub fn failures(&self) -> String {
        self.targets.iter().filter_map(|target| target.failure.as_deref()).collect::<Vec<_>>().join("; ")
    }

    pub fn retry_now(&mut self) {
        self.targets.iter_mut().for_each(Target::retry_now);
    }

    pub fn shrink(&mut self) {
        self.outbox.shrink();
        self.targets.iter_mut().for_each(Target::shrink);
    }

    pub fn register(&self, poll: &mut PollSet) {
        self.targets[..self.candidates()].iter().for_each(|target| target.register(&Outbox::default(), poll));
        for (session, until) in &self.closing {
            session.register(&Outbox::default(), poll);
            poll.until(*until);
        }
        let Some(active) = self.active else { return };
        self.targets[active].register(&self.outbox, poll);
        if !self.retiring {
            self.targets[active].dialer.recheck.register(poll);
        }
        if self.has_retired() {
            poll.until(Instant::now());
        } else if let Some((timeout, stall)) = self.timeout().zip(self.outbox.stalled_for()) {
            poll.at_most(timeout.saturating_sub(stall));
        }
    }

    /// How many targets, from the first, are worth dialling: up to the active one, or to one that may yet work.
    fn candidates(&self) -> usize {
        let earlier = &self.targets[..if self.stopping { 0 } else { self.active.unwrap_or(self.targets.len()) }];
        let usable = earlier.iter().position(|target| target.failure.is_none() || target.is_ready());
        usable.map_or(earlier.len(), |index| index + 1)
    }

    fn prefer(&mut self, index: usize) {
        if self.active.is_none() {
            self.active = Some(index);
            self.targets[index + 1..].iter_mut().for_each(|later| drop(later.close(&mut Outbox::default())));
        } else {
            self.retire();
        }
    }

    fn advance_active(&mut self) {
        let Some(active) = self.active else { return };
        self.targets[active].advance(&mut self.outbox);
        if !self.retiring && self.targets[active].dialer.has_moved(self.outbox.stalled_for()) {
            self.retire();
        }
        let too_long = self.outbox.stalled_for().filter(|stall| self.timeout().is_some_and(|most| *stall >= most));
        if self.has_retired() || (self.retiring && too_long.is_some()) {
            let until = Instant::now() + self.close_timeout;
            self.closing.extend(self.targets[active].close(&mut self.outbox).map(|session| (session, until)));
        } else if let Some(stall) = too_long {
            self.targets[active].abandon_as_stalled(stall);
        }
        if !self.targets[active].is_ready() {
            (self.active, self.retiring) = (None, false);
            self.outbox.rewind();
        }
    }

    fn has_retired(&self) -> bool {
        self.retiring && !self.outbox.is_in_flight() && (!self.outbox.has_unsent() || !self.is_reachable())
    }

    fn timeout(&self) -> Option<Duration> {
        if self.retiring { Some(RETIRE_TIMEOUT) } else { (self.targets.len() > 1).then_some(FAILOVER_TIMEOUT) }
    }
}
