//! Forks a helper for each request that may hang on a dead mount. The helper answers the child itself.

use std::collections::{HashMap, HashSet};
use std::io;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::sys::wait::WaitStatus;
use nix::unistd::Pid;
use ringlog_ipc::helper::{FIXED_ACCESS, Job, NO_ACL, SET_ASIDE};
use ringlog_ipc::tail::TailRequest;
use ringlog_ipc::{Request, Ticket};
use ringlog_plan::{Output, ProcessId};
use ringlog_sys::mapping::{Mapping, sealed_memory};
use ringlog_sys::process::{JOB_FAILED, spawn_helper};

use crate::children::Slot;
use crate::daemon::Daemon;

const MAX_HELPERS_OF_A_CHILD: usize = 32;
/// With those that its predecessors left hanging, so that dying again and again cannot pile them up.
const MAX_HELPERS_OF_A_SLOT: usize = 128;
const CREATION_PERIOD: Duration = Duration::from_secs(24 * 3600);
const WARNINGS: [(i32, &str); 3] = [
    (SET_ASIDE, "a file that is not the daemon's own was in the way, and now has `.foreign-` in its name"),
    (NO_ACL, "its filesystem has no POSIX ACLs, so `readable_by` and tenants cannot read their files"),
    (FIXED_ACCESS, "a file keeps its old owner, mode or readers; if it is append-only, `chattr -a` it and reopen"),
];

/// A dead child's helpers may be halfway through a change, so they are left to finish.
#[derive(Default)]
pub struct Helpers {
    running: HashMap<Pid, Helper>,
    /// How many files each output has created, and since when.
    creations: HashMap<String, (Mapping, Instant)>,
    warned: HashSet<(String, i32)>,
}

struct Helper {
    owner: ProcessId,
    asker: Pid,
    ticket: Ticket,
    /// The output on whose files it works.
    output: Option<String>,
}

impl Helpers {
    pub fn serve(&mut self, daemon: &Daemon, slot: &Slot, ticket: Ticket, request: Request) -> io::Result<Pid> {
        let (process, owner) = (slot.process.as_ref().ok_or(io::ErrorKind::NotConnected)?, slot.id().clone());
        let of_slot = self.running.values().filter(|helper| helper.owner == owner);
        if of_slot.clone().filter(|helper| helper.asker == process.pid).count() >= MAX_HELPERS_OF_A_CHILD
            || of_slot.count() >= MAX_HELPERS_OF_A_SLOT
        {
            return Err(io::Error::other("too many earlier requests are still hanging"));
        }
        let output = request.file_output().cloned();
        self.creations.retain(|_, (_, since)| since.elapsed() < CREATION_PERIOD);
        let counted = output.as_ref().filter(|name| {
            slot.assignment.output(name).and_then(Output::file).is_some_and(|to| to.path.fixed().is_none())
        });
        if let Some(name) = counted.filter(|name| !self.creations.contains_key(*name)) {
            self.creations.insert(name.clone(), (Mapping::writable(&sealed_memory("created", 8)?)?, Instant::now()));
        }
        let source = if let Request::Tail(request) = &request { slot.sources.get(request.input()) } else { None };
        let tailed = source.map(|source| source.tailed.borrow());
        let job = Job {
            assignment: &slot.assignment,
            settings: &daemon.plan.settings,
            asker: process.pid,
            channel: &process.channel,
            ticket,
            created: counted.map(|name| &self.creations[name].0),
            tail: source.map(|source| source.descriptor.as_fd()).zip(tailed.as_ref().and_then(|files| files.inbox())),
            inherited: match (&request, &tailed) {
                (Request::Tail(TailRequest::Inherit { after, .. }), Some(files)) => files.after(*after),
                _ => Vec::new(),
            },
            request,
        };
        let mut kept = vec![job.channel.as_fd()];
        kept.extend(job.tail.into_iter().flat_map(|(inotify, inbox)| [inotify, inbox.as_fd()]));
        kept.extend(job.inherited.iter().map(|&(_, file)| file.as_fd()));
        let pid = spawn_helper(&kept, || (daemon.forked_code.serve)(job))?;
        self.running.insert(pid, Helper { owner, asker: process.pid, ticket, output });
        Ok(pid)
    }

    pub fn process_ended(&mut self, daemon: &Daemon, status: WaitStatus) {
        let Some(helper) = status.pid().and_then(|pid| self.running.remove(&pid)) else { return };
        let WaitStatus::Exited(_, flags @ ..JOB_FAILED) = status else {
            // Its child would wait for ever.
            let asker = daemon.children.iter().filter(|slot| slot.pid() == Some(helper.asker));
            return asker.for_each(|slot| slot.refuse(helper.ticket, nix::Error::EINTR.into()));
        };
        let Some(output) = helper.output else { return };
        for (flag, warning) in WARNINGS {
            if flags & flag != 0 && self.warned.insert((output.clone(), flag)) {
                tracing::warn!("output {output}: {warning}");
            }
        }
    }

    pub fn kill_all(self) {
        self.running.keys().for_each(|&pid| _ = kill(pid, Signal::SIGKILL));
    }
}
