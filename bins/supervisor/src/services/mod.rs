//! What root does at a child's request. Any of it may hang on a dead mount, so it runs in a short-lived helper,
//! which answers the child itself.

pub mod authorities;
pub mod device;
pub mod kernel;
mod log_file;
pub mod quarantine;
pub mod secret;
mod segment;
mod spool_sync;
pub mod tail;
pub mod terminals;
mod waiting;

use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use nix::libc;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::WaitStatus;
use nix::unistd::Pid;
use ringlog_plan::ProcessId;
use ringlog_sys::channel::Channel;
use ringlog_sys::poll::wait_writable;
use ringlog_sys::process::{JOB_FAILED, spawn_helper};
use serde::Serialize;

use super::Supervisor;
use ringlog_ipc::{Assignment, Ticket, ToChild, wire};

const MAX_HELPERS_OF_A_CHILD: usize = 32;
/// With those that its predecessors left hanging, so that dying again and again cannot pile them up.
const MAX_HELPERS_OF_A_SLOT: usize = 128;
/// This user's processes may have too many descriptors on their way, which passes once their receivers take them.
const CROWDING_TIMEOUT: Duration = Duration::from_secs(10);
const CROWDING_RETRY: Duration = Duration::from_millis(10);

/// A value and the descriptors that go with it.
pub type Granted<T> = io::Result<(T, Vec<OwnedFd>)>;

#[derive(Default)]
pub struct Helpers {
    running: HashMap<Pid, Helper>,
    creations: log_file::Creations,
    syncs: spool_sync::Syncs,
}

struct Helper {
    owner: ProcessId,
    /// The process that asked for it has died.
    orphaned: bool,
    /// The output for which it may be creating a file.
    creates_for: Option<String>,
    /// The process that waits for its answer, and under which ticket.
    asker: Option<(Pid, Ticket)>,
}

impl Helpers {
    /// False when it was no helper.
    fn ended(&mut self, status: WaitStatus) -> bool {
        let Some(helper) = status.pid().and_then(|pid| self.running.remove(&pid)) else { return false };
        self.syncs.helper_ended(status);
        if let (Some(output), WaitStatus::Exited(_, deeds)) = (helper.creates_for, status) {
            self.creations.helper_exited(output, deeds);
        }
        true
    }

    pub fn is_running(&self, pid: Pid) -> bool {
        self.running.contains_key(&pid)
    }

    /// A dead child's helpers may be halfway through a change, so they are left to finish.
    pub fn disown(&mut self, owner: &ProcessId) {
        for helper in self.running.values_mut().filter(|helper| helper.owner == *owner) {
            helper.orphaned = true;
        }
    }

    pub fn kill_all(&mut self) {
        self.running.keys().for_each(|&pid| _ = kill(pid, Signal::SIGKILL));
    }

    /// Runs a job of the supervisor's own in a helper, which holds only the descriptors `kept`.
    pub fn spawn(&mut self, kept: &[BorrowedFd], job: impl FnOnce() -> i32) -> io::Result<Pid> {
        let pid = spawn_helper(kept, job)?;
        self.running
            .insert(pid, Helper { owner: ProcessId::supervisor(), orphaned: false, creates_for: None, asker: None });
        Ok(pid)
    }
}

impl Supervisor {
    /// Has a helper do `job`, and send the result to the child in the slot.
    pub(super) fn serve<T: Serialize>(
        &mut self,
        slot: usize,
        ticket: Ticket,
        job: impl FnOnce(&Assignment) -> Granted<T>,
    ) {
        self.serve_with(slot, ticket, &[], |assignment| (job(assignment), 0));
    }

    /// Likewise, for a job that needs some descriptors, or has an exit status to give. Returns the helper's pid.
    pub(super) fn serve_with<T: Serialize>(
        &mut self,
        slot: usize,
        ticket: Ticket,
        kept: &[BorrowedFd],
        job: impl FnOnce(&Assignment) -> (Granted<T>, i32),
    ) -> Option<Pid> {
        let (assignment, channel) = (&self.slots[slot].assignment, &self.slots[slot].process.as_ref()?.channel);
        let owner = assignment.process.id.clone();
        let of_slot = || self.helpers.running.values().filter(|helper| helper.owner == owner);
        let busy = (of_slot().filter(|helper| !helper.orphaned).count(), of_slot().count());
        let work = || {
            let (result, status) = job(assignment);
            send_answer(channel, ticket, result);
            status
        };
        let spawned = match busy {
            (..MAX_HELPERS_OF_A_CHILD, ..MAX_HELPERS_OF_A_SLOT) => {
                spawn_helper(&[kept, &[channel.as_fd()]].concat(), work)
            }
            _ => Err(io::Error::other("too many earlier requests are still hanging")),
        };
        let pid = spawned.map_err(|error| self.answer::<()>(slot, ticket, Err(error))).ok()?;
        let asker = self.slots[slot].process.as_ref().map(|process| (process.pid, ticket));
        self.helpers.running.insert(pid, Helper { owner, orphaned: false, creates_for: None, asker });
        Some(pid)
    }

    /// False when it was no helper. A child would wait for ever for one that was killed or could not run.
    pub(super) fn helper_ended(&mut self, status: WaitStatus) -> bool {
        let asker = status.pid().and_then(|pid| self.helpers.running.get(&pid)?.asker);
        let slot_of =
            |pid| self.slots.iter().position(|slot| slot.process.as_ref().is_some_and(|process| process.pid == pid));
        if let Some((slot, ticket)) = asker.and_then(|(pid, ticket)| Some((slot_of(pid)?, ticket)))
            && !matches!(status, WaitStatus::Exited(_, ..JOB_FAILED))
        {
            self.answer::<()>(slot, ticket, Err(io::Error::from_raw_os_error(libc::EINTR)));
        }
        self.helpers.ended(status)
    }

    /// Answers a request without a helper.
    pub(super) fn answer<T: Serialize>(&self, slot: usize, ticket: Ticket, result: Granted<T>) {
        let (order, descriptors) = answer(ticket, result);
        let Some(process) = &self.slots[slot].process else { return };
        let sent = wire::send(&process.channel, &order, &descriptors.iter().map(AsFd::as_fd).collect::<Vec<_>>());
        if sent.or_else(|error| wire::send(&process.channel, &answer::<()>(ticket, Err(error)).0, &[])).is_err() {
            // It would wait for ever, and its successor asks again.
            let _ = kill(process.pid, Signal::SIGKILL);
        }
    }
}

/// Runs in a helper, which can wait.
fn send_answer<T: Serialize>(channel: &Channel, ticket: Ticket, result: Granted<T>) {
    let (order, descriptors) = answer(ticket, result);
    let (descriptors, start): (Vec<_>, _) = (descriptors.iter().map(AsFd::as_fd).collect(), Instant::now());
    while let Err(error) = wire::send(channel, &order, &descriptors) {
        match error.raw_os_error() {
            Some(libc::EAGAIN) => _ = wait_writable(channel, Duration::from_secs(1)),
            Some(libc::ETOOMANYREFS) if start.elapsed() < CROWDING_TIMEOUT => std::thread::sleep(CROWDING_RETRY),
            _ => {
                let _ = wire::send(channel, &answer::<()>(ticket, Err(error)).0, &[]);
                return;
            }
        }
    }
}

fn answer<T: Serialize>(ticket: Ticket, result: Granted<T>) -> (ToChild, Vec<OwnedFd>) {
    match result.and_then(|(value, descriptors)| Ok((serde_json::to_value(value)?, descriptors))) {
        Ok((value, descriptors)) => (ToChild::Answer(ticket, Ok(value)), descriptors),
        Err(error) => (ToChild::Answer(ticket, Err(error.into())), Vec::new()),
    }
}

/// The error for a request that the child's assignment does not cover.
pub fn not_assigned() -> io::Error {
    io::Error::new(io::ErrorKind::PermissionDenied, "refused: the config does not name that for this process")
}
