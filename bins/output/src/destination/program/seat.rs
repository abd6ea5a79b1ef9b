//! One place in a pool: the handler in it for now, and the wait for the next.

use std::time::{Duration, Instant};

use ringlog_plan::ProgramTarget;
use ringlog_sys::poll::PollSet;

use super::dialogue::Event;
use super::handler::{Handler, Watches};
use super::health::Health;
use super::lines::{Demand, Lines, Standing};
use super::search::Search;
use ringlog_child::Link;
use ringlog_ipc::handlers::HandlerRequest;
use ringlog_ipc::{FromChild, Request, Ticket};
use ringlog_sys::clock::Backoff;

/// What all the seats of a pool share.
pub struct Table {
    pub link: std::rc::Rc<Link>,
    pub output: String,
    pub target: ProgramTarget,
    pub lines: Lines,
    pub health: Health,
    /// When a handler was last heard to have delivered a line.
    pub progress_at: Instant,
    pub events: Vec<Event>,
    pub hand: Vec<u64>,
}

pub struct Seat {
    number: u32,
    pub handler: Option<Handler>,
    starting: Option<Ticket>,
    watches: Option<Watches>,
    standing: Standing,
    search: Search,
    /// Holds back the next handler, or the next line after a refusal.
    pub backoff: Backoff,
    /// Whether the back-off was over at the last look.
    rested: bool,
}

impl Seat {
    pub fn new(number: u32, seats: u32) -> Self {
        let backoff = Backoff::new(Duration::from_millis(20), Duration::from_secs(5));
        Seat {
            number,
            handler: None,
            starting: None,
            watches: None,
            standing: Standing::default(),
            search: Search::new(seats),
            backoff,
            rested: true,
        }
    }

    pub fn holds_lines(&self) -> bool {
        self.handler.as_ref().is_some_and(|handler| handler.dialogue.oldest_line().is_some())
    }

    /// A seat whose handlers fail one after another may never get as far as a line.
    pub fn promises_newcomer(&self) -> bool {
        self.standing.is_new() && self.backoff.until().is_none()
    }

    pub fn register(&mut self, poll: &mut PollSet) {
        self.watches = self.handler.as_ref().map(|handler| handler.register(poll));
        if !self.rested {
            poll.until(self.backoff.until().unwrap_or_else(Instant::now));
        }
    }

    /// `watch` must be the last that [`Seat::watch`] was given.
    pub fn listen(&mut self, table: &mut Table, watch: &PollSet, now: Instant) {
        if let Some((handler, watches)) = self.handler.as_mut().zip(self.watches) {
            let (done, result) = (table.lines.done(), handler.listen(watch, watches, now, &mut table.events));
            self.settle(table, result);
            if table.lines.done() > done {
                table.progress_at = now;
            }
        }
    }

    /// Sees to it that there is a handler, once the back-off is over.
    pub fn fill(&mut self, table: &mut Table) {
        self.rested = self.backoff.is_over();
        if self.handler.is_some() || !self.rested {
            return;
        }
        let start = || Request::Handler(HandlerRequest::Start { output: table.output.clone(), seat: self.number });
        let ticket = *self.starting.get_or_insert_with(|| table.link.ask(start()));
        let Some(answer) = table.link.answer::<Option<String>>(ticket) else { return };
        self.starting = None;
        let started = answer.and_then(|(ending, pipes)| {
            table.health.ended(ending);
            Handler::new(&table.target, pipes)
        });
        match started {
            Ok(handler) => self.handler = Some(handler),
            Err(error) => self.settle(table, Err(format!("could not be started: {error}"))),
        }
    }

    /// Gives the handler as much of `offer` as it can take.
    pub fn deal(&mut self, table: &mut Table, offer: Demand) {
        let Some(handler) = &mut self.handler else { return };
        let (dialogue, Table { lines, hand, .. }) = (&mut handler.dialogue, &mut *table);
        while self.rested && !dialogue.oldest_line().is_some_and(|number| lines.is_suspect(number)) {
            let (room, bytes) = dialogue.room();
            let demand = Demand { lines: room.min(offer.lines), bytes, idle: dialogue.is_idle(), ..offer };
            lines.deal(&self.standing, demand, hand);
            if hand.is_empty() {
                break;
            }
            let marks: Vec<u64> = hand.extract_if(.., |number| dialogue.would_mistake(lines.text(*number))).collect();
            marks.into_iter().for_each(|number| lines.condemn(number));
            if !hand.is_empty() {
                dialogue.say(hand.iter().map(|&number| (number, lines.text(number))));
                break;
            }
        }
        let result = handler.speak(&mut table.events);
        self.settle(table, result);
    }

    /// Acts on the table's events, and on the handler's fault if there is one.
    pub fn settle(&mut self, table: &mut Table, result: Result<(), String>) {
        let mut events = std::mem::take(&mut table.events);
        for event in events.drain(..) {
            match event {
                Event::Delivered(number) => {
                    table.lines.delivered(number, &mut self.standing);
                    table.health.recovered();
                    self.backoff.reset();
                    self.search.reset();
                }
                Event::Refused(numbers, words) => {
                    self.fail(table, &numbers);
                    table.health.failed(format!("answered {words}"), false);
                }
            }
        }
        table.events = events;
        if let Err(fault) = result {
            let timed_out = self.handler.as_ref().is_some_and(|handler| handler.is_overdue(Instant::now()));
            let (begun, unread) = self.handler.take().map(Handler::end).unwrap_or_default();
            let end = HandlerRequest::End { output: table.output.clone(), seat: self.number, fault: fault.clone() };
            // It gets no answer, so its ticket means nothing.
            table.link.report(&FromChild::Ask(Ticket(u64::MAX), Request::Handler(end)));
            table.lines.take_back(&unread);
            self.fail(table, &begun);
            table.health.failed(fault, timed_out && table.progress_at.elapsed() >= table.target.timeout);
        }
    }

    fn fail(&mut self, table: &mut Table, lines: &[u64]) {
        let (had_delivered, was_probe) = (!self.standing.is_new(), self.standing.probing && !lines.is_empty());
        self.standing = table.lines.failed(lines, &self.standing);
        if self.standing.probing {
            self.search.begin_round();
        } else if was_probe {
            self.standing.probing = self.search.goes_on() && table.lines.has_fresh();
        }
        // A probe follows at once. If it waited, an outage would be likely to end just before it, out of order.
        if !had_delivered && !self.standing.probing {
            self.backoff.fail();
        }
        self.rested = false;
    }
}
