//! What root does at a child's request. Any of it may hang on a dead mount, so it runs in a short-lived helper,
//! which answers the child itself.

pub mod authorities;
pub mod device;
pub mod kernel;
mod log_file;
mod spool_sync;
pub mod tail;
pub mod terminals;

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, fchown};
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::fcntl::OFlag;
use nix::sys::signal::{Signal, kill};
use nix::sys::stat::Mode;
use nix::sys::wait::WaitStatus;
use nix::unistd::{Pid, mkfifoat};
use ringlog_config::plan::{Destination, Ownership, ProcessId, Source};
use ringlog_sys::process::spawn_helper;
use ringlog_sys::watch::wait_writable;
use serde::Serialize;

use super::Supervisor;
use super::paths::Entry;
use super::queues::{create, make_folder, names_in};
use crate::protocol::{Assignment, Order, Ticket, wire};

const MAX_HELPERS_OF_A_CHILD: usize = 32;
/// With those that its predecessors left hanging, so that dying again and again cannot pile them up.
const MAX_HELPERS_OF_A_SLOT: usize = 128;
const MAX_QUARANTINED: usize = 1000;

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
}

impl Helpers {
    /// False when it was no helper.
    pub fn ended(&mut self, status: WaitStatus) -> bool {
        let Some(helper) = status.pid().and_then(|pid| self.running.remove(&pid)) else { return false };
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
        self.running.insert(pid, Helper { owner: ProcessId::supervisor(), orphaned: false, creates_for: None });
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
            let (order, descriptors) = answer(ticket, result);
            let descriptors: Vec<_> = descriptors.iter().map(AsFd::as_fd).collect();
            while let Err(error) = wire::send(channel, &order, &descriptors) {
                if error.kind() != io::ErrorKind::WouldBlock {
                    let _ = wire::send(channel, &answer::<()>(ticket, Err(error)).0, &[]);
                    break;
                }
                let _ = wait_writable(channel, Duration::from_secs(1));
            }
            status
        };
        let spawned = match busy {
            (..MAX_HELPERS_OF_A_CHILD, ..MAX_HELPERS_OF_A_SLOT) => {
                spawn_helper(&[kept, &[channel.as_fd()]].concat(), work)
            }
            _ => Err(io::Error::other("too many earlier requests are still hanging")),
        };
        let pid = spawned.map_err(|error| self.answer::<()>(slot, ticket, Err(error))).ok()?;
        self.helpers.running.insert(pid, Helper { owner, orphaned: false, creates_for: None });
        Some(pid)
    }

    /// Answers a request without a helper.
    pub(super) fn answer<T: Serialize>(&self, slot: usize, ticket: Ticket, result: Granted<T>) {
        let (order, descriptors) = answer(ticket, result);
        self.slots[slot].order(&order, &descriptors.iter().map(AsFd::as_fd).collect::<Vec<_>>());
    }
}

fn answer<T: Serialize>(ticket: Ticket, result: Granted<T>) -> (Order, Vec<OwnedFd>) {
    match result.and_then(|(value, descriptors)| Ok((serde_json::to_value(value)?, descriptors))) {
        Ok((value, descriptors)) => (Order::Answer(ticket, Ok(value)), descriptors),
        Err(error) => (Order::Answer(ticket, Err(error.into())), Vec::new()),
    }
}

/// The error for a request that the child's assignment does not cover.
pub fn not_assigned() -> io::Error {
    io::Error::new(io::ErrorKind::PermissionDenied, "refused: the config does not name that for this process")
}

pub fn quarantine(state_dir: &Path, assignment: &Assignment) -> Granted<PathBuf> {
    let folder = state_dir.join("quarantine");
    make_folder(&folder, 0o700)?;
    if names_in(&folder).len() >= MAX_QUARANTINED {
        return Err(io::Error::other(format!("{} holds {MAX_QUARANTINED} files already", folder.display())));
    }
    let path = folder.join(format!("{}-{}", crate::clock::now(), assignment.process.id));
    Ok((path.clone(), vec![create(&path)?.into()]))
}

pub fn open_secret(assignment: &Assignment, path: &Path) -> Granted<()> {
    let mut named: Vec<Option<&PathBuf>> = Vec::new();
    for input in assignment.read_inputs() {
        if let Source::Tcp(listen) | Source::Relp(listen) = &input.source {
            named.extend(
                listen.tls.iter().flat_map(|tls| [Some(&tls.certificate), Some(&tls.key), tls.client_ca.as_ref()]),
            );
        }
    }
    for output in &assignment.outputs {
        let (tls, sasl) = match &output.to {
            Destination::Tcp(relay) | Destination::Relp(relay) => (&relay.tls, None),
            Destination::Kafka(kafka) => (&kafka.tls, kafka.sasl.as_ref()),
            _ => continue,
        };
        named.extend(tls.iter().flat_map(|tls| [tls.ca.as_ref(), tls.certificate.as_ref(), tls.key.as_ref()]));
        named.push(sasl.map(|sasl| &sasl.password_file));
    }
    if !named.into_iter().flatten().any(|named| named == path) {
        return Err(not_assigned());
    }
    Ok(((), vec![Entry::find(path, None)?.open(OFlag::O_RDONLY, 0)?.into()]))
}

/// Opens a FIFO, creating it if it is missing.
pub fn open_fifo(path: &Path, ownership: &Ownership, access: OFlag) -> io::Result<File> {
    let entry = Entry::find(path, Some(0o755))?;
    if mkfifoat(&entry.folder, &*entry.name, Mode::from_bits_truncate(ownership.mode)).is_ok() {
        fchown(entry.open(OFlag::O_RDWR, 0)?, ownership.uid, ownership.gid)?;
    }
    let fifo = entry.open(access, 0)?;
    if !fifo.metadata()?.file_type().is_fifo() {
        return Err(io::Error::other("it exists and is not a FIFO"));
    }
    Ok(fifo)
}
