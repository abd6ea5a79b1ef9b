//! Forks a helper for each request that may hang on a dead mount. The helper answers the child itself.

use std::collections::{HashMap, HashSet};
use std::io;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::sys::wait::WaitStatus;
use nix::unistd::Pid;
use ringlog_ipc::helper::{CREATED, FIXED_ACCESS, Job, NO_ACL, SET_ASIDE};
use ringlog_ipc::tail::TailRequest;
use ringlog_ipc::{Request, Ticket};
use ringlog_plan::{Destination, ProcessId};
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
    creations: HashMap<String, (u32, Instant)>,
    warned: HashSet<(String, i32)>,
}

struct Helper {
    owner: ProcessId,
    asker: Pid,
    ticket: Ticket,
    /// The output for which it may be creating a file.
    creates_for: Option<String>,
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
        let creates_for = if let Request::OpenLog { output, .. } = &request { Some(output.clone()) } else { None };
        let source = if let Request::Tail(request) = &request { slot.sources.get(request.input()) } else { None };
        let tailed = source.map(|source| source.tailed.borrow());
        let job = Job {
            assignment: &slot.assignment,
            settings: &daemon.plan.settings,
            asker: process.pid,
            channel: &process.channel,
            ticket,
            may_create: creates_for.as_ref().is_some_and(|output| self.may_create(slot, output)),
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
        self.running.insert(pid, Helper { owner, asker: process.pid, ticket, creates_for });
        Ok(pid)
    }

    pub fn process_ended(&mut self, daemon: &Daemon, status: WaitStatus) {
        let Some(helper) = status.pid().and_then(|pid| self.running.remove(&pid)) else { return };
        let WaitStatus::Exited(_, flags @ ..JOB_FAILED) = status else {
            // Its child would wait for ever.
            let asker = daemon.children.iter().filter(|slot| slot.pid() == Some(helper.asker));
            return asker.for_each(|slot| slot.refuse(helper.ticket, nix::Error::EINTR.into()));
        };
        let Some(output) = helper.creates_for else { return };
        for (flag, warning) in WARNINGS {
            if flags & flag != 0 && self.warned.insert((output.clone(), flag)) {
                tracing::warn!("output {output}: {warning}");
            }
        }
        if flags & CREATED != 0 {
            self.creations.entry(output).or_insert_with(|| (0, Instant::now())).0 += 1;
        }
    }

    pub fn kill_all(self) {
        self.running.keys().for_each(|&pid| _ = kill(pid, Signal::SIGKILL));
    }

    fn may_create(&mut self, slot: &Slot, output: &String) -> bool {
        let Some(Destination::File(target)) = slot.assignment.destination(output) else { return false };
        self.creations.retain(|_, (_, since)| since.elapsed() < CREATION_PERIOD);
        let unsettled = self.running.values().filter(|helper| helper.creates_for.as_ref() == Some(output)).count();
        let created = self.creations.get(output).map_or(0, |(count, _)| *count);
        target.path.fixed().is_some() || created + (unsettled as u32) < target.max_created
    }
}
