//! A pool of handler programs as a destination. Each line goes to a free handler, and to another if that one fails.
//!
//! The supervisor starts and ends the handlers; this process holds only their pipes, and trusts nothing on them.
//! A line stays in the queue until it and all before it are delivered, so a SIGKILL repeats some and loses none.

mod handler;
mod health;
mod lines;
mod protocol;
mod slot;
#[cfg(test)]
mod tests;

use std::rc::Rc;
use std::time::{Duration, Instant};

use handler::Handler;
use lines::{Capacity, Lines};
use ringlog_child::{ChildContext, Received};
use ringlog_ipc::dead_letters::Letter;
use ringlog_ipc::{Ending, ToChild};
use ringlog_plan::{Output, ProgramTarget};
use ringlog_sys::clock::Backoff;
use ringlog_sys::poll::PollSet;
use ringlog_syslog::Record;
use slot::{HandlerSlot, Shared};

use super::deadline::DrainDeadline;
use super::driver::{Counts, Driver, Properties};
use super::status::Status;

/// Lines to have ready for each handler, at the least.
const READY_LINES: u32 = 64;
/// Up to so many busy handlers are cheaper to read in turn than to poll first.
const MAX_UNPOLLED: usize = 4;
/// A handler that is ready for this long has started well.
const STEADY: Duration = Duration::from_secs(2);

struct Pool {
    shared: Shared,
    slots: Vec<HandlerSlot>,
    abandoned: u64,
    poll: PollSet,
    /// Where the last round of assigning began.
    first_slot: usize,
    deadline: DrainDeadline,
    winding_down: bool,
    /// Lines were settled outside [`Driver::advance`], which must therefore be called again.
    is_dirty: bool,
    /// Set where lines are promised unchanged, to pace the warnings about those that were cut.
    cut_warnings: Option<Backoff>,
    max_line_bytes: usize,
}

pub fn open(child: &ChildContext, output: &Output, target: &ProgramTarget, status: Rc<Status>) -> Box<dyn Driver> {
    let (lines, health, events, batch) = Default::default();
    Box::new(Pool {
        shared: Shared { status, target: target.clone(), lines, health, progress_at: Instant::now(), events, batch },
        slots: (0..target.handlers).map(|number| HandlerSlot::new(number, target.handlers)).collect(),
        abandoned: 0,
        poll: PollSet::default(),
        first_slot: 0,
        deadline: DrainDeadline::default(),
        winding_down: false,
        is_dirty: false,
        cut_warnings: output.format.is_none().then(|| Backoff::new(Duration::from_secs(1), Duration::from_secs(600))),
        max_line_bytes: child.assignment.max_message_size,
    })
}

impl Pool {
    /// A handler that has delivered gets its next line before the next handler is read, so that it does not go to sleep.
    fn receive(&mut self) {
        let owes_answer = |slot: &HandlerSlot| slot.handler.as_ref().is_some_and(Handler::owes_answer);
        let is_polled = self.slots.len() > MAX_UNPOLLED || !self.slots.iter().all(owes_answer);
        if is_polled {
            self.poll.clear();
            self.slots.iter_mut().for_each(|slot| slot.register(&mut self.poll));
            self.poll.at_most(Duration::ZERO);
            if self.poll.wait().is_err() {
                return;
            }
        }
        let (now, offer) = (Instant::now(), self.offer());
        // Larger shares, and lines that have failed, are dealt out once all the handlers have been heard.
        let is_plain = self.shared.target.window == 1 && self.shared.target.transaction.is_none() && offer.untried;
        for slot in &mut self.slots {
            if slot.receive(&mut self.shared, is_polled.then_some(&self.poll), now)
                && is_plain
                && !self.shared.lines.has_gaps()
            {
                slot.assign(&mut self.shared, offer);
            }
        }
    }

    fn offer(&self) -> Capacity {
        Capacity {
            // An even share, so that no handler idles while another has a pile.
            lines: self.shared.lines.ready_count().div_ceil(self.slots.len()).max(1),
            bytes: usize::MAX,
            idle: true,
            has_new_handler: self.slots.iter().any(HandlerSlot::is_new),
            untried: !self.winding_down,
        }
    }

    fn assign(&mut self) {
        let offer = self.offer();
        self.first_slot = (self.first_slot + 1) % self.slots.len();
        let (last, first) = self.slots.split_at_mut(self.first_slot);
        for slot in first.iter_mut().chain(last) {
            slot.start_handler(&mut self.shared);
            slot.assign(&mut self.shared, offer);
        }
    }

    /// With no line to deliver, a handler that stays ready is the only sign that an outage is over.
    fn recovery_due(&self) -> Option<Instant> {
        if self.is_reachable() || self.shared.lines.waiting() > 0 {
            return None;
        }
        let idle = self.slots.iter().flat_map(|slot| &slot.handler).filter(|handler| handler.protocol.is_idle());
        idle.map(|handler| handler.started_at + STEADY).min()
    }
}

impl Driver for Pool {
    fn properties(&self) -> Properties {
        Properties { max_line_bytes: None, is_latency_bound: true }
    }

    fn has_room(&self) -> bool {
        let target = &self.shared.target;
        let each = READY_LINES.max(target.window).max(target.transaction.unwrap_or(0));
        self.shared.lines.has_room(self.slots.len() * each as usize)
    }

    fn accept(&mut self, line: &[u8], record: &Record) {
        if let Some(warnings) = self.cut_warnings.as_mut().filter(|pace| record.truncated() && pace.is_over()) {
            warnings.fail();
            let (output, limit) = (&self.shared.status.output, self.max_line_bytes);
            tracing::warn!("output {output}: a line was cut at the limit of {limit} bytes");
        }
        self.shared.lines.push(line);
    }

    fn advance(&mut self) {
        // At a stop, the supervisor needs the rest of the time to end the handlers.
        self.deadline.update(&self.shared.status.link, |ending| if ending == Ending::Shutdown { 0.7 } else { 0.95 });
        self.is_dirty = false;
        self.receive();
        self.assign();
        if self.recovery_due().is_some_and(|due| due <= Instant::now()) {
            self.shared.health.recovered();
        }
        let Shared { status, health, lines, .. } = &mut self.shared;
        health.report(status, lines.waiting());
    }

    fn counts(&self) -> Counts {
        let Lines { first, done, .. } = self.shared.lines;
        Counts { settled: first, done_out_of_order: done - first, abandoned: self.abandoned }
    }

    fn is_done(&self, line: u64) -> bool {
        self.shared.lines.is_done(line)
    }

    fn take_refused(&mut self) -> Vec<(u64, Letter)> {
        let letters = self.shared.lines.take_dead();
        self.abandoned += letters.len() as u64;
        letters
    }

    fn shrink(&mut self) {
        self.shared.lines.shrink();
    }

    fn register(&mut self, poll: &mut PollSet) {
        self.slots.iter_mut().for_each(|slot| slot.register(poll));
        self.shared.health.register(poll);
        self.recovery_due().into_iter().for_each(|due| poll.until(due));
        if self.is_dirty {
            poll.at_most(Duration::ZERO);
        }
        self.deadline.register(poll);
    }

    fn is_reachable(&self) -> bool {
        self.shared.health.is_reachable()
    }

    /// Lines that were passed by later ones are still assigned, since they keep all that came after them in the queue.
    fn wind_down(&mut self) -> bool {
        self.winding_down = true;
        if self.shared.status.link.page.drain_order().is_some_and(|drain| drain.ending != Ending::Shutdown) {
            // After a reload a handler that gives no answers has time to read its pipe out, ahead of its successor.
            for slot in &mut self.slots {
                slot.handler.iter_mut().for_each(|handler| handler.protocol.note_read(0, &mut self.shared.events));
                self.is_dirty |= !self.shared.events.is_empty();
                slot.settle(&mut self.shared, Ok(()));
            }
        }
        let busy =
            self.slots.iter().any(HandlerSlot::holds_lines) || (self.shared.lines.has_gaps() && self.is_reachable());
        !busy || self.deadline.is_over()
    }

    fn handle(&mut self, received: &Received) {
        if matches!(received.order, ToChild::Retry) {
            self.slots.iter_mut().for_each(|slot| slot.backoff.reset());
        }
    }
}
