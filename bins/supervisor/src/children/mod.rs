//! The children: starting each one, and giving it its assignment.

mod slot;

use std::ffi::CString;
use std::fs::File;
use std::io;
use std::ops::{Deref, DerefMut};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::path::Path;

use anyhow::{Context, Result};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use ringlog_ipc::index::IndexNews;
use ringlog_ipc::totals::Totals;
use ringlog_ipc::{Assignment, Descriptor, FileIdentity, NAME_PREFIX, Page, TakenQueue, ToChild, wire};
use ringlog_plan::{ProcessId, Role};
use ringlog_sys::channel::{Channel, MAX_DESCRIPTORS};
use ringlog_sys::process::{own_binary, spawn_child};
pub use slot::{Duty, Process, Slot, Stall};

/// All that a child sees of the daemon's environment.
const PASSED_ON: [&str; 3] = ["TZ", "TZDIR", "RUST_BACKTRACE"];

/// With the spools that the child should have been given, and was not.
pub type Descriptors = (Vec<(Descriptor, OwnedFd)>, Vec<String>);

/// It is used as its list of slots.
pub struct Children {
    slots: Vec<Slot>,
    /// The program's own file is opened once, so that installing another cannot mix versions.
    pub binary: File,
    environment: Vec<CString>,
    /// The microsecond of the start, which tells this run from earlier ones.
    pub run: u64,
}

impl Children {
    pub fn new() -> io::Result<Self> {
        let variable = |name| {
            CString::new([name, "=", &String::from_utf8_lossy(&std::env::var_os(name)?.into_vec())].concat()).ok()
        };
        let environment = PASSED_ON.into_iter().filter_map(variable).collect();
        Ok(Children { slots: Vec::new(), binary: own_binary()?, environment, run: ringlog_sys::clock::now() as u64 })
    }

    /// Whether the path leads to the binary that is running.
    pub fn runs(&self, path: &Path) -> bool {
        FileIdentity::found(path.metadata()) == FileIdentity::found(self.binary.metadata())
    }

    /// As [`Slot::history`] gave them to an earlier binary.
    pub fn take_histories(&mut self, histories: Vec<(ProcessId, u64, Option<String>)>) {
        for (id, restarts, last_exit) in histories {
            let slot = self.slots.iter_mut().find(|slot| *slot.id() == id);
            slot.into_iter().for_each(|slot| (slot.restarts, slot.last_exit) = (restarts, last_exit.clone()));
        }
    }

    pub fn processes(&self) -> impl Iterator<Item = &Process> {
        self.slots.iter().flat_map(|slot| &slot.process)
    }

    pub fn progress(&self) -> u64 {
        self.processes().map(|process| process.page.progress().get()).fold(0, u64::wrapping_add)
    }

    pub fn index_of(&self, pid: Pid) -> Option<usize> {
        self.slots.iter().position(|slot| slot.pid() == Some(pid))
    }

    /// Each queue that a child takes, and that child.
    pub fn taken_queues(&self) -> impl Iterator<Item = (&TakenQueue, &Slot)> {
        self.slots.iter().flat_map(|slot| slot.assignment.takes.iter().map(move |queue| (queue, slot)))
    }

    pub fn pass_on(&self, news: Vec<IndexNews>) {
        let housekeeping = self.housekeeping().filter(|slot| !slot.assignment.stores().is_empty());
        housekeeping.inspect(|slot| slot.send(&ToChild::Indexed(news), &[]));
    }

    pub fn housekeeping(&self) -> Option<&Slot> {
        self.slots.iter().rfind(|slot| slot.id().role == Role::Housekeeping && slot.process.is_some())
    }

    pub fn broadcast(&self, message: &ToChild) {
        self.slots.iter().for_each(|slot| slot.send(message, &[]));
    }

    /// Starts a process for the slot, unless there is one that has `paused`.
    pub fn assign(
        &mut self,
        index: usize,
        paused: Option<Process>,
        descriptors: Result<Descriptors>,
        totals: &Totals,
    ) -> Result<()> {
        let slot = &self.slots[index];
        let process = paused.map_or_else(|| self.spawn(slot.id()), |process| Ok((process.pid, process.channel)));
        let assigned = process.context("cannot fork").and_then(|(pid, channel)| {
            let sent =
                descriptors.and_then(|(given, missing)| Ok((self.send(slot, &channel, given, totals)?, missing)));
            let (page, missing_spools) = sent.inspect_err(|_| _ = kill(pid, Signal::SIGKILL))?;
            Ok(Process::new(pid, channel, page, missing_spools))
        });
        let slot = &mut self.slots[index];
        slot.process = Some(assigned.inspect_err(|_| slot.note_failure(false))?);
        Ok(())
    }

    fn spawn(&self, id: &ProcessId) -> io::Result<(Pid, Channel)> {
        let (ours, theirs) = Channel::pair()?;
        // The standard descriptors must be something, and there may be no /dev/null.
        let (nothing, _) = io::pipe()?;
        let arguments = [CString::new(format!("{NAME_PREFIX}{}", id.role.name()))?, CString::new(id.pool.as_str())?];
        Ok((spawn_child(&self.binary, &arguments, &self.environment, theirs.as_fd(), nothing.as_fd())?, ours))
    }

    fn send(&self, slot: &Slot, to: &Channel, mut given: Vec<(Descriptor, OwnedFd)>, totals: &Totals) -> Result<Page> {
        let (page, page_file) = Page::create(&slot.assignment)?;
        totals.prepare(&page);
        if let Duty::Drain(drain) = &slot.duty {
            page.order_drain(drain);
        }
        given.push((Descriptor::Page, page_file.into()));
        for batch in given.chunks(MAX_DESCRIPTORS - 1) {
            let (names, files): (Vec<_>, Vec<_>) =
                batch.iter().map(|(name, file)| (name.clone(), file.as_fd())).unzip();
            wire::send(to, &ToChild::Descriptors(names), &files)?;
        }
        let assignment = Box::new(Assignment::clone(&slot.assignment));
        wire::send(to, &ToChild::Assign { assignment, after_crash: slot.after_crash, run: self.run }, &[])?;
        Ok(page)
    }
}

impl Deref for Children {
    type Target = Vec<Slot>;

    fn deref(&self) -> &Vec<Slot> {
        &self.slots
    }
}

impl DerefMut for Children {
    fn deref_mut(&mut self) -> &mut Vec<Slot> {
        &mut self.slots
    }
}
