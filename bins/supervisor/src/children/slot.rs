//! A place in the plan, and the process that fills it for now.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::rc::Rc;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::sys::wait::WaitStatus;
use nix::unistd::Pid;
use ringlog_ipc::helper::{Granted, answer};
use ringlog_ipc::senders::SendersStatus;
use ringlog_ipc::streams::is_listener;
use ringlog_ipc::tail::Fault;
use ringlog_ipc::totals::Totals;
use ringlog_ipc::{Assignment, Content, CounterKind, Drain, OutputState, Page, Ticket, ToChild, wire};
use ringlog_plan::{Input, ProcessId};
use ringlog_sys::channel::Channel;
use ringlog_sys::clock::Backoff;
use ringlog_sys::poll::{PollSet, Watched};
use ringlog_sys::rate_limit::LogRateLimit;
use serde::Serialize;

use crate::sources::Held;

/// A child that has lived this long counts as having made progress, even with no work to do.
const SETTLED: Duration = Duration::from_secs(1);
const MAX_LOGS: usize = 100;
const LOG_PERIOD: Duration = Duration::from_secs(5);

pub struct Slot {
    pub assignment: Rc<Assignment>,
    /// By input. A reader that drains still has those of the old plan.
    pub sources: HashMap<String, Rc<Held>>,
    /// A successor must go through the same messages with the same tables, even while a reload brings new ones.
    pub tables: Option<Rc<File>>,
    pub process: Option<Process>,
    pub restarts: u64,
    pub last_exit: Option<String>,
    pub duty: Duty,
    pub(super) after_crash: bool,
    /// Its last process ended by its own fault or choice.
    has_failed: bool,
    failed_starts: u32,
    backoff: Backoff,
}

#[derive(Clone, Debug)]
pub enum Duty {
    Serve,
    /// It is to drain, even if it has to be started again for that.
    Drain(Drain),
    /// It has exited, or waits for another assignment.
    Done,
}

/// A process with one assignment.
pub struct Process {
    pub pid: Pid,
    pub channel: Channel,
    pub page: Page,
    pub started_at: Instant,
    /// The layers of its sandbox, once it has said that it is ready.
    pub sandbox: Option<Vec<String>>,
    pub stall: Stall,
    pub log_limit: LogRateLimit,
    /// Its end of the channel has closed.
    pub silent: bool,
    /// Those who watch records have been joined to it.
    pub is_tapped: bool,
    pub output_states: HashMap<String, OutputState>,
    pub input_faults: BTreeMap<(String, Fault), String>,
    pub senders: Option<SendersStatus>,
    /// Why the supervisor killed it.
    killed_for: Option<String>,
    missing_spools: Vec<String>,
}

/// What the watchdog has seen of it.
#[derive(Default)]
pub struct Stall {
    pub heartbeat: u64,
    /// Counted in ticks, so that time in which the supervisor itself did not run is held against nobody.
    pub length: Option<Duration>,
    /// The processor time that it had used when the stall began.
    pub used: Duration,
    /// Its page faults, and the stall's length when they last grew.
    pub faults: (Option<u64>, Duration),
    /// It was killed in the middle of a computation, and not of a wait, so a record may be the cause.
    pub was_computing: bool,
}

impl Process {
    pub(super) fn new(pid: Pid, channel: Channel, page: Page, missing_spools: Vec<String>) -> Self {
        Process {
            pid,
            channel,
            page,
            started_at: Instant::now(),
            sandbox: None,
            stall: Stall::default(),
            log_limit: LogRateLimit::new(MAX_LOGS, LOG_PERIOD),
            silent: false,
            is_tapped: false,
            output_states: HashMap::new(),
            input_faults: BTreeMap::new(),
            senders: None,
            killed_for: None,
            missing_spools,
        }
    }

    fn has_made_progress(&self) -> bool {
        self.page.progress().get() > 0 || self.started_at.elapsed() >= SETTLED
    }
}

impl Slot {
    pub fn new(assignment: Assignment, sources: HashMap<String, Rc<Held>>, tables: Option<Rc<File>>) -> Self {
        Slot {
            tables: tables.filter(|_| !assignment.tables.is_empty()),
            assignment: Rc::new(assignment),
            sources,
            process: None,
            restarts: 0,
            last_exit: None,
            duty: Duty::Serve,
            after_crash: false,
            has_failed: false,
            failed_starts: 0,
            backoff: Backoff::new(Duration::from_millis(10), Duration::from_secs(5)),
        }
    }

    pub fn pid(&self) -> Option<Pid> {
        self.process.as_ref().map(|process| process.pid)
    }

    pub fn is_done(&self) -> bool {
        matches!(self.duty, Duty::Done)
    }

    pub fn writes_files(&self) -> bool {
        !self.assignment.process.outputs.is_empty() && self.assignment.files().next().is_some()
    }

    pub fn id(&self) -> &ProcessId {
        &self.assignment.process.id
    }

    pub fn is_ready(&self) -> bool {
        self.process.as_ref().is_some_and(|process| process.sandbox.is_some())
    }

    /// Its restarts are being put off, and the latest has not yet shown that it is any better.
    pub fn keeps_dying(&self) -> bool {
        self.failed_starts > 1 && !self.process.as_ref().is_some_and(Process::has_made_progress)
    }

    pub fn cannot_run(&self) -> bool {
        self.keeps_dying() && self.has_failed
    }

    pub fn history(&self) -> (&ProcessId, u64, &Option<String>) {
        (self.id(), self.restarts, &self.last_exit)
    }

    /// Those of an input that close with its process.
    pub fn own_connections_of(&self, input: &Input) -> u64 {
        let (Some(process), Some(source), true) =
            (&self.process, self.sources.get(&input.name), is_listener(&input.source))
        else {
            return 0;
        };
        process
            .page
            .counter(CounterKind::Connections, &input.name)
            .get()
            .saturating_sub(source.streams.borrow().connections())
    }

    pub fn own_connections(&self) -> u64 {
        self.assignment.read_inputs().fold(0, |sum, input| sum.saturating_add(self.own_connections_of(input)))
    }

    /// The queues whose spools' directories it should hold.
    pub fn spools(&self) -> impl Iterator<Item = &String> {
        let taken = self.assignment.takes.iter().filter(|queue| queue.has_spool).map(|queue| &queue.name);
        let given = self.assignment.gives.iter().filter(|queue| queue.content != Content::Messages);
        taken.chain(given.map(|queue| &queue.name))
    }

    /// Whether it is at either end of a queue.
    pub fn uses(&self, queue: &str) -> bool {
        let Assignment { takes, gives, .. } = &*self.assignment;
        !self.is_done() && (takes.iter().any(|q| q.name == queue) || gives.iter().any(|q| q.name == queue))
    }

    pub fn lacks_spool(&self, queue: &str) -> bool {
        self.process.as_ref().is_some_and(|process| process.missing_spools.iter().any(|name| name == queue))
    }

    /// A child that does not read its messages is the watchdog's business.
    pub fn send(&self, message: &ToChild, descriptors: &[BorrowedFd]) {
        if let Some(process) = &self.process {
            let _ = wire::send(&process.channel, message, descriptors);
        }
    }

    pub fn order_drain(&mut self, drain: Drain) {
        self.process.iter().for_each(|process| process.page.order_drain(&drain));
        self.send(&ToChild::Wake, &[]);
        self.duty = Duty::Drain(drain);
        self.backoff.reset();
    }

    pub fn kill(&mut self, reason: &str) {
        if let Some(process) = &mut self.process {
            process.killed_for.get_or_insert_with(|| reason.to_owned());
            let _ = kill(process.pid, Signal::SIGKILL);
        }
    }

    /// Returns its channel's place, if it has one.
    pub fn register(&self, poll: &mut PollSet) -> Option<Watched> {
        if self.process.is_none() && !self.is_done() {
            poll.until(self.backoff.until().unwrap_or_else(Instant::now));
        }
        self.process.as_ref().filter(|process| !process.silent).map(|process| poll.readable(&process.channel))
    }

    pub fn wants_start(&self) -> bool {
        self.process.is_none() && !self.is_done() && self.backoff.is_over()
    }

    /// The first death without progress costs no delay, since it may only have been bad luck.
    pub(super) fn note_failure(&mut self, made_progress: bool) {
        self.failed_starts = if made_progress { 0 } else { self.failed_starts + 1 };
        if self.failed_starts > 1 { self.backoff.fail() } else { self.backoff.reset() }
    }

    /// Answers a request without a helper.
    pub fn answer<T: Serialize>(&self, ticket: Ticket, result: Granted<T>) {
        let (message, descriptors) = answer(ticket, result);
        let Some(process) = &self.process else { return };
        let sent = wire::send(&process.channel, &message, &Vec::from_iter(descriptors.iter().map(AsFd::as_fd)));
        if sent.or_else(|error| wire::send(&process.channel, &answer::<()>(ticket, Err(error)).0, &[])).is_err() {
            // It would wait for ever, and its successor asks again.
            let _ = kill(process.pid, Signal::SIGKILL);
        }
    }

    pub fn refuse(&self, ticket: Ticket, error: io::Error) {
        self.answer::<()>(ticket, Err(error));
    }

    /// Lets go of its process for good, without waiting for it: a successor waits for its locks instead.
    pub fn dismiss(&mut self, totals: &mut Totals) {
        self.process.take().into_iter().for_each(|process| totals.absorb(&process.page, false));
        self.duty = Duty::Done;
    }

    /// Its process has been reaped.
    pub fn ended(&mut self, status: WaitStatus, totals: &mut Totals) {
        let connections = self.own_connections();
        let Some(process) = self.process.take() else { return };
        let is_clean = matches!(status, WaitStatus::Exited(_, 0));
        totals.absorb(&process.page, is_clean);
        if self.is_done() || is_clean && matches!(self.duty, Duty::Drain(_)) {
            return self.duty = Duty::Done;
        }
        let cause = match (status, &process.killed_for) {
            (WaitStatus::Signaled(_, Signal::SIGKILL, _), Some(reason)) => format!("killed: {reason}"),
            (WaitStatus::Signaled(_, signal, _), _) => format!("killed by {signal}"),
            (WaitStatus::Exited(_, code), _) => format!("exited with status {code}"),
            _ => "ended".to_owned(),
        };
        let loss = match connections {
            0 => String::new(),
            connections => format!("; {connections} of its connections closed, with what they had not yet queued"),
        };
        tracing::warn!("restarting {} (pid {}: {cause}){loss}", self.id(), process.pid);
        self.after_crash = process.stall.was_computing || is_crash(status);
        self.has_failed = !matches!(status, WaitStatus::Signaled(_, Signal::SIGKILL, _));
        (self.restarts, self.last_exit) = (self.restarts + 1, Some(cause));
        self.note_failure(process.has_made_progress());
    }
}

/// Whether a record in hand could be the cause. It could not of an ordinary error, or a signal from outside.
fn is_crash(status: WaitStatus) -> bool {
    use Signal::*;
    const PANIC: i32 = 101;
    matches!(
        status,
        WaitStatus::Signaled(_, SIGABRT | SIGSEGV | SIGILL | SIGFPE | SIGTRAP | SIGSYS, _)
            | WaitStatus::Exited(_, PANIC)
    )
}
