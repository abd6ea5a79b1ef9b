//! A pool of handler programs as a destination. Each line goes to a free handler, and to another if that one fails.
//!
//! The supervisor starts and ends the handlers; this process holds only their pipes, and trusts nothing on them.
//! A line stays in the queue until it and all before it are delivered, so a SIGKILL repeats some and loses none.

mod dead_letters;
mod dialogue;
mod handler;
mod health;
mod lines;
mod search;
mod seat;
#[cfg(test)]
mod tests;

use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::Result;
use ringlog_plan::{self as plan, Output};
use ringlog_sys::poll::PollSet;
use ringlog_syslog::Record;

use super::{Destination, State};
use dead_letters::DeadLetters;
use health::Health;
use lines::{Demand, Lines};
use ringlog_child::{ChildContext, Received};
use ringlog_ipc::{Ending, ToChild};
use ringlog_sys::clock::Backoff;
use seat::{Seat, Table};

/// Lines to have ready for each handler, at the least.
const READY_LINES: u32 = 64;
/// A handler that is ready for this long has started well.
const STEADY: Duration = Duration::from_secs(2);

struct Pool {
    state: Rc<State>,
    table: Table,
    seats: Vec<Seat>,
    dead_letters: DeadLetters,
    poll: PollSet,
    /// Where the last round of dealing began.
    turn: usize,
    /// When to stop waiting for answers, once there is an order to drain.
    give_up_at: Option<Instant>,
    winding_down: bool,
    /// Lines were settled outside [`Destination::advance`], which must therefore be called again.
    has_news: bool,
    /// Set where lines are promised unchanged, to pace the warnings about those that were cut.
    cut_warnings: Option<Backoff>,
    max_line_bytes: usize,
}

pub fn open(child: &mut ChildContext, output: &Output, state: Rc<State>) -> Result<Box<dyn Destination>> {
    let plan::Destination::Program(target) = &output.to else { anyhow::bail!("{} is no program", output.name) };
    Ok(Box::new(Pool {
        state,
        table: Table {
            link: child.link.clone(),
            output: output.name.clone(),
            target: target.clone(),
            lines: Lines::default(),
            health: Health::default(),
            progress_at: Instant::now(),
            events: Vec::new(),
            hand: Vec::new(),
        },
        seats: (0..target.handlers).map(|number| Seat::new(number, target.handlers)).collect(),
        dead_letters: DeadLetters::new(),
        poll: PollSet::default(),
        turn: 0,
        give_up_at: None,
        winding_down: false,
        has_news: false,
        cut_warnings: output.format.is_none().then(|| Backoff::new(Duration::from_secs(1), Duration::from_secs(600))),
        max_line_bytes: child.assignment.max_message_size,
    }))
}

impl Pool {
    fn listen(&mut self) {
        self.poll.clear();
        self.seats.iter_mut().for_each(|seat| seat.register(&mut self.poll));
        self.poll.at_most(Duration::ZERO);
        if self.poll.wait().is_ok() {
            let now = Instant::now();
            self.seats.iter_mut().for_each(|seat| seat.listen(&mut self.table, &self.poll, now));
        }
    }

    fn deal(&mut self) {
        let offer = Demand {
            // An even share, so that no handler idles while another has a pile.
            lines: self.table.lines.ready_count().div_ceil(self.seats.len()).max(1),
            bytes: usize::MAX,
            idle: true,
            newcomer: self.seats.iter().any(Seat::promises_newcomer),
            untried: !self.winding_down,
        };
        self.turn = (self.turn + 1) % self.seats.len();
        let (last, first) = self.seats.split_at_mut(self.turn);
        for seat in first.iter_mut().chain(last) {
            seat.fill(&mut self.table);
            seat.deal(&mut self.table, offer);
        }
    }

    /// With no line to deliver, a handler that stays ready is the only sign that an outage is over.
    fn recovery_due(&self) -> Option<Instant> {
        if self.is_reachable() || self.table.lines.waiting() > 0 {
            return None;
        }
        self.seats.iter().filter_map(|seat| seat.handler.as_ref()?.ready_since()).min().map(|since| since + STEADY)
    }

    fn report_state(&mut self) {
        if self.recovery_due().is_some_and(|due| due <= Instant::now()) {
            self.table.health.recovered();
        }
        let Table { health, lines, .. } = &mut self.table;
        health.report(&self.state, lines.waiting(), self.dead_letters.error.as_deref());
    }
}

impl Destination for Pool {
    fn has_room(&self) -> bool {
        let target = &self.table.target;
        let each = READY_LINES.max(target.window).max(target.transaction.unwrap_or(0));
        self.table.lines.has_room(self.seats.len() * each as usize)
    }

    fn accept(&mut self, line: &[u8], record: &Record) {
        if let Some(warnings) = self.cut_warnings.as_mut().filter(|pace| record.truncated() && pace.is_over()) {
            warnings.fail();
            tracing::warn!(
                "output {}: a line was cut at the limit of {} bytes",
                self.table.output,
                self.max_line_bytes
            );
        }
        self.table.lines.push(line);
    }

    fn advance(&mut self) {
        if let (None, Some(drain)) = (self.give_up_at, self.table.link.page.drain_order()) {
            // At a stop, the supervisor needs the rest of the time to end the handlers.
            let share = if drain.ending == Ending::Shutdown { 0.7 } else { 0.95 };
            self.give_up_at = Some(Instant::now() + drain.budget.mul_f64(share));
        }
        self.has_news = false;
        self.listen();
        self.deal();
        self.dead_letters.advance(&mut self.table);
        self.report_state();
    }

    fn settled(&self) -> u64 {
        self.table.lines.settled()
    }

    fn done_out_of_turn(&self) -> u64 {
        self.table.lines.done() - self.settled()
    }

    fn is_done(&self, line: u64) -> bool {
        self.table.lines.is_done(line)
    }

    fn abandoned(&self) -> u64 {
        self.dead_letters.count
    }

    fn register(&mut self, poll: &mut PollSet) {
        self.seats.iter_mut().for_each(|seat| seat.register(poll));
        self.dead_letters.register(&self.table, poll);
        self.table.health.register(poll);
        self.recovery_due().into_iter().for_each(|due| poll.until(due));
        if self.has_news {
            poll.at_most(Duration::ZERO);
        }
        self.give_up_at.filter(|at| *at > Instant::now()).into_iter().for_each(|at| poll.until(at));
    }

    fn is_reachable(&self) -> bool {
        self.table.health.is_reachable()
    }

    /// Lines that were overtaken are still dealt, since they keep all that came after them in the queue.
    fn wind_down(&mut self) -> bool {
        self.winding_down = true;
        if self.table.link.page.drain_order().is_some_and(|drain| drain.ending != Ending::Shutdown) {
            // After a reload a handler that gives no answers has time to read its pipe out, ahead of its successor.
            for seat in &mut self.seats {
                seat.handler.iter_mut().for_each(|handler| handler.dialogue.note_read(0, &mut self.table.events));
                self.has_news |= !self.table.events.is_empty();
                seat.settle(&mut self.table, Ok(()));
            }
        }
        let busy = self.seats.iter().any(Seat::holds_lines)
            || self.dead_letters.is_busy()
            || (self.table.lines.has_gaps() && self.is_reachable());
        !busy || self.give_up_at.is_some_and(|at| at <= Instant::now())
    }

    fn handle(&mut self, order: &Received) {
        if matches!(order.order, ToChild::Retry) {
            self.seats.iter_mut().for_each(|seat| seat.backoff.reset());
        }
    }
}
