//! Starting children, reaping them, and starting them again.

use std::collections::HashMap;
use std::ffi::CString;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStringExt;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;
use ringlog_plan::ProcessId;
use ringlog_sys::channel::{Channel, MAX_DESCRIPTORS};
use ringlog_sys::poll::PollSet;
use ringlog_sys::process::{own_binary, spawn_child};

use super::Supervisor;
use ringlog_ipc::NAME_PREFIX;
use ringlog_ipc::{Assignment, CANNOT_RUN, Content, Descriptor, Drain, OutputState, Page, ToChild, wire};
use ringlog_sys::clock::Backoff;

/// A child that has lived this long counts as having made progress, even with no work to do.
const SETTLED: Duration = Duration::from_secs(1);
/// All that a child sees of the daemon's environment.
const PASSED_ON: [&str; 3] = ["TZ", "TZDIR", "RUST_BACKTRACE"];

/// The program's own file is opened once, so that an upgrade cannot mix versions.
pub struct Launcher {
    binary: File,
    environment: Vec<CString>,
}

/// A place in the plan, and the process that fills it for now.
pub struct Slot {
    pub assignment: Rc<Assignment>,
    pub process: Option<Running>,
    pub restarts: u64,
    pub last_exit: Option<String>,
    pub duty: Duty,
    after_crash: bool,
    fruitless_starts: u32,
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

pub struct Running {
    pub pid: Pid,
    pub channel: Channel,
    pub page: Page,
    /// The layers of its sandbox, once it has said that it is ready.
    pub sandbox: Option<Vec<String>>,
    pub stall: super::watchdog::Stall,
    pub chatter: super::reports::Chatter,
    /// Its end of the channel has closed.
    pub silent: bool,
    /// Why the supervisor killed it.
    killed_for: Option<String>,
    missing_spools: Vec<String>,
    pub started_at: Instant,
    pub output_states: HashMap<String, OutputState>,
}

impl Launcher {
    pub fn new() -> io::Result<Self> {
        let variable = |name| {
            CString::new([name, "=", &String::from_utf8_lossy(&std::env::var_os(name)?.into_vec())].concat()).ok()
        };
        Ok(Launcher { binary: own_binary()?, environment: PASSED_ON.into_iter().filter_map(variable).collect() })
    }

    fn spawn(&self, id: &ProcessId) -> io::Result<(Pid, Channel)> {
        let (ours, theirs) = Channel::pair()?;
        // The standard descriptors must be something, and there may be no /dev/null.
        let (nothing, _) = io::pipe()?;
        let arguments = [CString::new(format!("{NAME_PREFIX}{}", id.role.name()))?, CString::new(id.pool.as_str())?];
        Ok((spawn_child(&self.binary, &arguments, &self.environment, theirs.as_fd(), nothing.as_fd())?, ours))
    }
}

impl Running {
    fn has_made_progress(&self) -> bool {
        self.page.progress().get() > 0 || self.started_at.elapsed() >= SETTLED
    }
}

impl Slot {
    pub fn writes_files(&self) -> bool {
        let mut own = self.assignment.outputs.iter().filter(|_| !self.assignment.process.outputs.is_empty());
        own.any(|output| matches!(output.to, ringlog_plan::Destination::File(_)))
    }

    pub fn new(assignment: Assignment) -> Self {
        Slot {
            assignment: Rc::new(assignment),
            process: None,
            restarts: 0,
            last_exit: None,
            duty: Duty::Serve,
            after_crash: false,
            fruitless_starts: 0,
            backoff: Backoff::new(Duration::from_millis(10), Duration::from_secs(5)),
        }
    }

    pub fn id(&self) -> &ProcessId {
        &self.assignment.process.id
    }

    pub fn is_ready(&self) -> bool {
        self.process.as_ref().is_some_and(|process| process.sandbox.is_some())
    }

    /// Its restarts are being put off, and the latest has not yet shown that it is any better.
    pub fn keeps_dying(&self) -> bool {
        self.fruitless_starts > 1 && !self.process.as_ref().is_some_and(Running::has_made_progress)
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
        !matches!(self.duty, Duty::Done)
            && (takes.iter().any(|q| q.name == queue) || gives.iter().any(|q| q.name == queue))
    }

    pub fn lacks_spool(&self, queue: &str) -> bool {
        self.process.as_ref().is_some_and(|process| process.missing_spools.iter().any(|name| name == queue))
    }

    /// A child that does not read its orders is the watchdog's business.
    pub fn order(&self, order: &ToChild, descriptors: &[BorrowedFd]) {
        if let Some(process) = &self.process {
            let _ = wire::send(&process.channel, order, descriptors);
        }
    }

    pub fn order_drain(&mut self, drain: Drain) {
        self.process.iter().for_each(|process| process.page.order_drain(&drain));
        self.order(&ToChild::Wake, &[]);
        self.duty = Duty::Drain(drain);
        self.backoff.reset();
    }

    pub fn kill(&mut self, reason: &str) {
        if let Some(process) = &mut self.process {
            process.killed_for.get_or_insert_with(|| reason.to_owned());
            let _ = kill(process.pid, Signal::SIGKILL);
        }
    }

    pub fn register(&self, poll: &mut PollSet) {
        match &self.process {
            Some(process) if !process.silent => _ = poll.readable(&process.channel),
            None if !matches!(self.duty, Duty::Done) => poll.until(self.backoff.until().unwrap_or_else(Instant::now)),
            _ => {}
        }
    }

    fn wants_start(&self) -> bool {
        self.process.is_none() && !matches!(self.duty, Duty::Done) && self.backoff.is_over()
    }

    /// The first death without progress costs no delay, since it may only have been bad luck.
    fn note_failure(&mut self, made_progress: bool) {
        self.fruitless_starts = if made_progress { 0 } else { self.fruitless_starts + 1 };
        if self.fruitless_starts > 1 { self.backoff.fail() } else { self.backoff.reset() }
    }
}

impl Supervisor {
    pub(super) fn broadcast(&self, order: &ToChild) {
        self.slots.iter().for_each(|slot| slot.order(order, &[]));
    }

    pub(super) fn start_due_children(&mut self) {
        if self.slots.iter().any(|slot| slot.restarts > 0 && slot.wants_start()) {
            self.repair_queues();
        }
        for index in 0..self.slots.len() {
            if self.slots[index].wants_start() {
                let spawned = self.launcher.spawn(self.slots[index].id()).context("cannot fork");
                self.assign(index, spawned);
            }
        }
    }

    /// Gives a slot's assignment to a new process, or to one that has finished its last.
    pub(super) fn assign(&mut self, index: usize, process: Result<(Pid, Channel)>) {
        let assigned = process.and_then(|(pid, channel)| {
            self.send_assignment(index, pid, channel).inspect_err(|_| _ = kill(pid, Signal::SIGKILL))
        });
        match assigned {
            Ok(running) => {
                self.slots[index].process = Some(running);
                self.open_taps_in(index);
            }
            Err(error) => {
                // Too many descriptors are on their way to other processes, which passes once those take them.
                let passes = error.downcast_ref().and_then(io::Error::raw_os_error) == Some(nix::libc::ETOOMANYREFS);
                let error = error.context(format!("cannot start {}", self.slots[index].id()));
                self.slots[index].note_failure(false);
                match self.starting_until.filter(|_| !passes) {
                    Some(_) => self.outcome = Some(Err(error)),
                    None => tracing::error!("{error:#}"),
                }
            }
        }
    }

    fn send_assignment(&self, index: usize, pid: Pid, channel: Channel) -> Result<Running> {
        let slot = &self.slots[index];
        let (page, page_file) = Page::create(&slot.assignment)?;
        self.ledger.prepare(&page);
        if let Duty::Drain(drain) = &slot.duty {
            page.order_drain(drain);
        }
        let mut descriptors = self.descriptors_for(&slot.assignment)?;
        descriptors.push((Descriptor::Page, page_file.into()));
        let has_spool = |name: &String| descriptors.iter().any(|(key, _)| *key == Descriptor::Spool(name.clone()));
        let missing_spools =
            slot.spools().filter(|name| self.queues.get(name).is_some() && !has_spool(name)).cloned().collect();
        for batch in descriptors.chunks(MAX_DESCRIPTORS - 1) {
            let (names, files): (Vec<_>, Vec<_>) =
                batch.iter().map(|(name, file)| (name.clone(), file.as_fd())).unzip();
            wire::send(&channel, &ToChild::Descriptors(names), &files)?;
        }
        let assignment = Box::new(Assignment::clone(&slot.assignment));
        wire::send(&channel, &ToChild::Assign { assignment, after_crash: slot.after_crash, run: self.run }, &[])?;
        let (stall, chatter, started_at) = (Default::default(), Default::default(), Instant::now());
        Ok(Running {
            pid,
            channel,
            page,
            sandbox: None,
            stall,
            chatter,
            silent: false,
            killed_for: None,
            missing_spools,
            started_at,
            output_states: HashMap::new(),
        })
    }

    pub(super) fn reap(&mut self) {
        while let Ok(status) = waitpid(None, Some(WaitPidFlag::WNOHANG)) {
            let Some(pid) = status.pid() else { break };
            match self.slots.iter().position(|slot| slot.process.as_ref().is_some_and(|process| process.pid == pid)) {
                Some(index) => self.child_ended(index, status),
                None if self.helper_ended(status) => {}
                None => self.handler_ended(status),
            }
        }
    }

    fn child_ended(&mut self, index: usize, status: WaitStatus) {
        self.read_reports_of(index);
        let id = self.slots[index].id().clone();
        self.handlers_orphaned(&id);
        self.helpers.disown(&id);
        let slot = &mut self.slots[index];
        let Some(process) = slot.process.take() else { return };
        self.ledger.absorb(&process.page, matches!(status, WaitStatus::Exited(_, 0)));
        match (&slot.duty, status) {
            (Duty::Done, _) => return,
            (Duty::Drain(_), WaitStatus::Exited(_, 0)) => return slot.duty = Duty::Done,
            (_, WaitStatus::Exited(_, code)) if code == i32::from(CANNOT_RUN) && self.starting_until.is_some() => {
                return self.outcome = Some(Err(anyhow::anyhow!("{id} cannot run as configured")));
            }
            _ => {}
        }
        let cause = match (status, &process.killed_for) {
            (WaitStatus::Signaled(_, Signal::SIGKILL, _), Some(reason)) => format!("killed: {reason}"),
            (WaitStatus::Signaled(_, signal, _), _) => format!("killed by {signal}"),
            (WaitStatus::Exited(_, code), _) => format!("exited with status {code}"),
            _ => "ended".to_owned(),
        };
        let connections = super::ledger::open_connections(&process.page);
        let loss = if connections > 0 {
            format!("; its {connections} connections closed, with what they had not yet queued")
        } else {
            String::new()
        };
        tracing::warn!("restarting {id} (pid {}: {cause}){loss}", process.pid);
        slot.after_crash = process.stall.was_computing || is_crash(status);
        (slot.restarts, slot.last_exit) = (slot.restarts + 1, Some(cause));
        slot.note_failure(process.has_made_progress());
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

/// Kills a slot's process for good, without waiting for it: a successor waits for its locks instead.
pub fn dismiss(slot: &mut Slot, ledger: &mut super::ledger::Ledger) {
    slot.kill("it did not drain in time");
    slot.process.take().into_iter().for_each(|process| ledger.absorb(&process.page, false));
    slot.duty = Duty::Done;
}
