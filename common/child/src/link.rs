//! A child's link to the rest of the daemon: its channel to the supervisor, its control page, name look-ups, and
//! reports of senders.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet, VecDeque};
use std::io;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use ringlog_ipc::names::NameRequest;
use ringlog_ipc::{Counter, CounterKind, FromChild, OutputState, Page, Request, Ticket, ToChild, wire};
use ringlog_sys::channel::Channel;
use ringlog_sys::poll::{wait_readable, wait_writable};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::resolver::ResolverClient;
use crate::senders::HeardSenders;

/// How often a waiting child shows the watchdog that it is alive.
const BEAT: Duration = Duration::from_millis(20);
const MAX_LOG_BYTES: usize = 2000;

pub struct Received {
    pub order: ToChild,
    pub descriptors: Vec<OwnedFd>,
}

type Reply = (io::Result<Value>, Vec<OwnedFd>);

pub struct Link {
    channel: &'static Channel,
    pub page: Page,
    heartbeat: Counter,
    /// Those of its queues, which it holds until the assignment ends.
    pub(super) locks: RefCell<Vec<std::fs::File>>,
    inbox: RefCell<VecDeque<Received>>,
    /// Every request that is outstanding, and its answer once that is here.
    answers: RefCell<HashMap<Ticket, Option<Reply>>>,
    answers_received: Cell<u64>,
    pub(super) resolver: RefCell<ResolverClient>,
    pub senders: RefCell<HeardSenders>,
    /// Something has come since the main loop last looked. It may have come in the middle of a step, unseen.
    pub(super) arrived: Cell<bool>,
    /// Each output's state and error, as last reported.
    states: RefCell<HashMap<String, (OutputState, Option<String>)>>,
    /// The outputs that are unreachable, and have no more room for records to wait in.
    overflowing: RefCell<HashSet<String>>,
    last_errors: RefCell<HashMap<String, String>>,
}

impl Link {
    pub fn new(channel: &'static Channel, page: Page) -> Self {
        let (locks, inbox, answers, resolver, arrived, states, overflowing, last_errors) = Default::default();
        let (heartbeat, senders) = (page.heartbeat(), RefCell::default());
        Link {
            channel,
            heartbeat,
            locks,
            page,
            inbox,
            answers,
            answers_received: Cell::new(0),
            resolver,
            senders,
            arrived,
            states,
            overflowing,
            last_errors,
        }
    }

    pub fn channel(&self) -> &Channel {
        self.channel
    }

    #[inline]
    pub fn beat(&self) {
        self.heartbeat.add(1);
    }

    /// Counts a stored file that was found damaged.
    pub fn count_damage(&self) {
        self.page.counter(CounterKind::DamagedFiles, "").add(1);
    }

    /// Runs a call that may rightly take far longer than the watchdog allows.
    pub fn slowly<T>(&self, call: impl FnOnce() -> T) -> T {
        self.page.slow().set(1);
        let result = call();
        self.beat();
        self.page.slow().set(0);
        result
    }

    pub fn report(&self, report: &FromChild) {
        while wire::send(self.channel, report, &[]).is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock) {
            self.beat();
            let _ = wait_writable(self.channel, BEAT);
        }
    }

    /// Tells the supervisor how an output is doing. Returns whether that is a change, and so worth logging.
    pub fn set_output_state(&self, name: &str, state: OutputState, error: Option<String>) -> bool {
        let mut states = self.states.borrow_mut();
        let known = states.get(name).map_or((OutputState::Ok, &None), |(state, error)| (*state, error));
        let changed = known != (state, &error);
        if changed {
            states.insert(name.to_owned(), (state, error.clone()));
            if state != OutputState::Unreachable {
                self.overflowing.borrow_mut().remove(name);
            }
            let state = if self.overflowing.borrow().contains(name) { OutputState::Failing } else { state };
            self.report(&FromChild::Output { name: name.to_owned(), state, error });
        }
        changed
    }

    /// Shows an unreachable output as failing for the rest of its outage. Returns whether that is a change.
    pub fn note_overflow(&self, name: &str) -> bool {
        let is_unreachable = matches!(self.states.borrow().get(name), Some((OutputState::Unreachable, _)));
        let changed = is_unreachable && self.overflowing.borrow_mut().insert(name.to_owned());
        if changed {
            self.report(&FromChild::Output { name: name.to_owned(), state: OutputState::Failing, error: None });
        }
        changed
    }

    /// Logs an error that leaves an output's state as it is, unless it is the same as the one before.
    pub fn note_error(&self, output: &str, error: String) {
        if self.last_errors.borrow_mut().insert(output.to_owned(), error.clone()).as_ref() != Some(&error) {
            tracing::warn!("output {output}: {error}");
            self.report(&FromChild::OutputError { output: output.to_owned(), error });
        }
    }

    /// Sends a name look-up to housekeeping, and any other request to the supervisor. The answer ends the main
    /// loop's sleep, and is then found with [`Link::answer`].
    pub fn ask(&self, request: Request) -> Ticket {
        // Shared by all assignments, so that a late answer to an earlier one is not mistaken.
        static TICKETS: AtomicU64 = AtomicU64::new(0);
        let ticket = Ticket(TICKETS.fetch_add(1, Ordering::Relaxed));
        self.answers.borrow_mut().insert(ticket, None);
        match request {
            Request::Name(lookup @ (NameRequest::Resolve { .. } | NameRequest::Reverse { .. })) => {
                self.resolver.borrow_mut().add(self, ticket, lookup)
            }
            _ => self.report(&FromChild::Ask(ticket, request)),
        }
        ticket
    }

    pub fn answer<T: DeserializeOwned>(&self, ticket: Ticket) -> Option<io::Result<(T, Vec<OwnedFd>)>> {
        let mut answers = self.answers.borrow_mut();
        let (result, descriptors) = answers.get_mut(&ticket)?.take()?;
        answers.remove(&ticket);
        Some(result.and_then(|value| Ok((serde_json::from_value(value)?, descriptors))))
    }

    /// Grows with each answer that comes.
    pub fn answers_received(&self) -> u64 {
        self.answers_received.get()
    }

    /// Asks, and waits for the answer however long it takes.
    pub fn call<T: DeserializeOwned>(&self, request: Request) -> io::Result<(T, Vec<OwnedFd>)> {
        self.wait_for(self.ask(request))
    }

    pub fn wait_for<T: DeserializeOwned>(&self, ticket: Ticket) -> io::Result<(T, Vec<OwnedFd>)> {
        loop {
            if let Some(answer) = self.answer(ticket) {
                return answer;
            }
            self.wait_briefly()?;
        }
    }

    /// [`Link::call`], for an answer that comes with one file.
    pub fn call_for_file<T: DeserializeOwned>(&self, request: Request) -> io::Result<(T, std::fs::File)> {
        let (value, mut descriptors) = self.call(request)?;
        // The kernel leaves out a descriptor for which this process has no room.
        Ok((value, descriptors.pop().ok_or(nix::Error::EMFILE)?.into()))
    }

    /// Waits for a message, but only until the next heartbeat is due.
    pub(super) fn wait_briefly(&self) -> io::Result<()> {
        let waited = wait_readable(self.channel, BEAT);
        self.beat();
        self.receive();
        waited.map(drop)
    }

    /// Reads what is waiting on the channel.
    pub fn receive(&self) {
        while let Some(received) = receive(self.channel) {
            self.arrived.set(true);
            match received.order {
                ToChild::Answer(ticket, result) => {
                    self.store_answer(ticket, result.map_err(io::Error::from), received.descriptors)
                }
                _ => self.inbox.borrow_mut().push_back(received),
            }
        }
        self.resolver.borrow_mut().tick(self);
    }

    pub(super) fn store_answer(&self, ticket: Ticket, result: io::Result<Value>, descriptors: Vec<OwnedFd>) {
        if let Some(slot) = self.answers.borrow_mut().get_mut(&ticket) {
            // The first answer counts: the supervisor answers again for a helper that is killed just after its own.
            slot.get_or_insert((result, descriptors));
            self.answers_received.update(|count| count + 1);
            self.arrived.set(true);
        }
    }

    /// The message before must have been handled by now.
    pub(super) fn next_message(&self) -> Option<Received> {
        loop {
            let received = self.inbox.borrow_mut().pop_front()?;
            let ToChild::Confirm(serial) = received.order else { return Some(received) };
            self.report(&FromChild::Confirmed(serial));
        }
    }
}

pub(super) fn receive(channel: &Channel) -> Option<Received> {
    match ToChild::receive(channel) {
        Ok(received) => received.map(|(order, descriptors)| Received { order, descriptors }),
        Err(error) => {
            tracing::error!("cannot hear the supervisor: {error}");
            std::process::exit(1)
        }
    }
}

/// Sends this process's diagnostics and panics to the supervisor.
pub(super) fn report_diagnostics_to(channel: Channel) -> &'static Channel {
    let channel: &'static Channel = Box::leak(Box::new(channel));
    ringlog_ipc::diagnostics::capture_diagnostics(move |severity, mut text| {
        text.truncate(text.floor_char_boundary(MAX_LOG_BYTES));
        // A child never waits to log.
        let _ = wire::send(channel, &FromChild::Log(severity, text), &[]);
    });
    std::panic::set_hook(Box::new(|panic| tracing::error!("{panic}")));
    channel
}
