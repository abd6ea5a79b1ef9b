//! One slot of a pool: its current handler, and the wait for the next.

use std::time::{Duration, Instant};

use ringlog_ipc::handlers::HandlerRequest;
use ringlog_ipc::{FromChild, Request, Ticket};
use ringlog_plan::ProgramTarget;
use ringlog_sys::clock::Backoff;
use ringlog_sys::poll::PollSet;

use super::handler::Handler;
use super::health::Health;
use super::lines::{Capacity, HandlerHistory, Lines};
use super::protocol::Event;
use crate::destination::status::Status;

/// The longest round of probes, for all the slots of a pool together.
const MAX_PROBES: u32 = 64;
const MAX_ROUND: Duration = Duration::from_secs(1);

/// What all the slots of a pool share.
pub struct Shared {
    pub status: std::rc::Rc<Status>,
    pub target: ProgramTarget,
    pub lines: Lines,
    pub health: Health,
    /// When a handler was last seen to deliver a line.
    pub progress_at: Instant,
    pub events: Vec<Event>,
    pub batch: Vec<u64>,
}

pub struct HandlerSlot {
    number: u32,
    pub handler: Option<Handler>,
    starting: Option<Ticket>,
    history: HandlerHistory,
    probes: ProbeRounds,
    /// Holds back the next handler, or the next line after a refusal.
    pub backoff: Backoff,
    /// Whether the back-off was over at the last look.
    is_due: bool,
}

impl HandlerSlot {
    pub fn new(number: u32, slots: u32) -> Self {
        let backoff = Backoff::new(Duration::from_millis(20), Duration::from_secs(5));
        let (history, probes) = (HandlerHistory::default(), ProbeRounds::new(slots));
        HandlerSlot { number, handler: None, starting: None, history, probes, backoff, is_due: true }
    }

    pub fn holds_lines(&self) -> bool {
        self.handler.as_ref().is_some_and(|handler| handler.protocol.oldest_line().is_some())
    }

    /// Whether it has or will soon have a new handler. One in a back-off may never get as far as a line.
    pub fn is_new(&self) -> bool {
        self.history.is_new() && self.backoff.until().is_none()
    }

    pub fn register(&mut self, poll: &mut PollSet) {
        self.handler.iter_mut().for_each(|handler| handler.register(poll));
        if !self.is_due {
            poll.until(self.backoff.until().unwrap_or_else(Instant::now));
        }
    }

    /// `poll` must be the last that [`HandlerSlot::register`] was given. Returns whether a line was delivered.
    pub fn receive(&mut self, shared: &mut Shared, poll: Option<&PollSet>, now: Instant) -> bool {
        let Some(handler) = &mut self.handler else { return false };
        let (done, result) = (shared.lines.done, handler.receive(poll, now, &mut shared.events));
        self.settle(shared, result);
        if shared.lines.done > done {
            shared.progress_at = now;
        }
        shared.lines.done > done
    }

    /// Asks for a handler if there is none, once the back-off is over.
    pub fn start_handler(&mut self, shared: &mut Shared) {
        self.is_due = self.backoff.is_over();
        if self.handler.is_some() || !self.is_due {
            return;
        }
        let Status { link, output, .. } = &*shared.status;
        let start = || Request::Handler(HandlerRequest::Start { output: output.clone(), seat: self.number });
        let ticket = *self.starting.get_or_insert_with(|| link.ask(start()));
        let Some(answer) = link.answer::<Option<String>>(ticket) else { return };
        self.starting = None;
        let started = answer.and_then(|(ending, pipes)| {
            shared.health.ended(ending);
            Handler::new(&shared.target, pipes)
        });
        match started {
            Ok(handler) => self.handler = Some(handler),
            Err(error) => self.settle(shared, Err(format!("could not be started: {error}"))),
        }
    }

    /// Gives the handler as much of `offer` as it can take.
    pub fn assign(&mut self, shared: &mut Shared, offer: Capacity) {
        let Some(handler) = &mut self.handler else { return };
        let (protocol, Shared { lines, batch, .. }) = (&mut handler.protocol, &mut *shared);
        while self.is_due && !protocol.oldest_line().is_some_and(|number| lines.is_suspect(number)) {
            let (room, bytes) = protocol.room();
            let capacity = Capacity { lines: room.min(offer.lines), bytes, idle: protocol.is_idle(), ..offer };
            lines.assign(&self.history, capacity, batch);
            if batch.is_empty() {
                break;
            }
            let ambiguous: Vec<_> = batch.extract_if(.., |&mut n| protocol.would_mistake(lines.text(n))).collect();
            lines.dead.extend(ambiguous.into_iter().map(|number| (number, None)));
            if !batch.is_empty() {
                protocol.queue_lines(batch.iter().map(|&number| (number, lines.text(number))));
                break;
            }
        }
        let result = handler.send(&mut shared.events);
        self.settle(shared, result);
    }

    /// Acts on the pending events, and on the handler's fault if there is one.
    pub fn settle(&mut self, shared: &mut Shared, result: Result<(), String>) {
        let mut events = std::mem::take(&mut shared.events);
        for event in events.drain(..) {
            match event {
                Event::Delivered(number) => {
                    shared.lines.delivered(number, &mut self.history);
                    shared.health.recovered();
                    self.backoff.reset();
                    self.probes.next_round = 1;
                }
                Event::Rejected(number, reason) => {
                    shared.lines.dead.push((number, Some(reason)));
                    shared.health.recovered();
                    self.backoff.reset();
                }
                Event::Refused(numbers, answer) => {
                    self.fail(shared, &numbers);
                    shared.health.failed(format!("answered {answer}"), false);
                }
            }
        }
        shared.events = events;
        if let Err(fault) = result {
            let timed_out = self.handler.as_ref().is_some_and(|handler| handler.is_overdue(Instant::now()));
            let (begun, unread) = self.handler.take().map(Handler::end).unwrap_or_default();
            let Status { link, output, .. } = &*shared.status;
            let end = HandlerRequest::End { output: output.clone(), seat: self.number, fault: fault.clone() };
            // It gets no answer, so its ticket means nothing.
            link.report(&FromChild::tell(Request::Handler(end)));
            shared.lines.returned.extend(unread);
            self.fail(shared, &begun);
            shared.health.failed(fault, timed_out && shared.progress_at.elapsed() >= shared.target.timeout);
        }
    }

    fn fail(&mut self, shared: &mut Shared, lines: &[u64]) {
        let (had_delivered, was_probe) = (!self.history.is_new(), self.history.probing && !lines.is_empty());
        self.history = shared.lines.failed(lines, &self.history);
        if self.history.probing {
            self.probes.begin_round();
        } else if was_probe {
            self.history.probing = self.probes.goes_on() && shared.lines.has_fresh();
        }
        // A probe follows at once. If it waited, an outage would be likely to end just before it, out of order.
        if !had_delivered && !self.history.probing {
            self.backoff.fail();
        }
        self.is_due = false;
    }
}

/// Limits the probes of a slot. A probe is a line that is tried to find out whether the handler works at all.
///
/// After each back-off comes a round of probes, which gets past a run of bad lines. Rounds double in length as the
/// back-off does, so that in an outage they take up the same small share of the time.
struct ProbeRounds {
    most: u32,
    next_round: u32,
    left: u32,
    ends_at: Instant,
}

impl ProbeRounds {
    fn new(slots: u32) -> Self {
        ProbeRounds { most: MAX_PROBES.div_ceil(slots), next_round: 1, left: 0, ends_at: Instant::now() }
    }

    fn begin_round(&mut self) {
        (self.left, self.ends_at) = (self.next_round, Instant::now() + MAX_ROUND);
        self.next_round = self.most.min(2 * self.next_round);
    }

    /// A probe has failed. Returns whether the round has another.
    fn goes_on(&mut self) -> bool {
        self.left = self.left.saturating_sub(1);
        self.left > 0 && Instant::now() < self.ends_at
    }
}
