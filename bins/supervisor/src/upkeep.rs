//! Keeping up with the host. Every few seconds the supervisor checks `run_dir`, the inputs' sources and what it has
//! told its children of the host. It applies a change as it would a reload, with the plan that is in force.

mod input_faults;

use std::io::{self, PipeReader, Read, Write};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use ringlog_plan::{Plan, ReaderLoop};
use ringlog_sys::poll::{PollSet, wait_readable};

use super::Supervisor;
use super::services::tail::bookmark;
use super::sources::Paths;
use ringlog_ipc::host_survey::{self as host, Host};
use ringlog_ipc::{Assignment, FileIdentity, ToChild};

const INTERVAL: Duration = Duration::from_secs(2);
/// A repair starts a reader's rate limits afresh, which a tenant must not be able to have at will.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// After this long without such a repair, the pauses start again from the shortest.
const QUIET: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct Lookout {
    /// `ringlog-pipe` has nothing to keep up with.
    is_enabled: bool,
    check_at: Option<Instant>,
    /// As it was at the last check. A change counts once it has been seen twice, so that no half-made one does.
    last_seen: Host,
    /// The machine's name when the plan's `hostname` was last settled.
    machine_name: String,
    /// From the helper that tries the paths which may hang.
    probe: Option<PipeReader>,
    bookmarks: Vec<Option<FileIdentity>>,
    /// The recent ones that a tenant may have caused.
    pub repairs: u32,
    repaired_at: Option<Instant>,
    /// `run_dir` has been made again, and its rings have not.
    needs_rings: bool,
    last_error: Option<String>,
    input_faults: input_faults::InputFaults,
}

impl Lookout {
    pub fn new() -> Self {
        Lookout { is_enabled: true, machine_name: host::machine_name(), ..Default::default() }
    }

    /// Sleeps on `watch`, and until the next check.
    pub fn wait(&mut self, poll: &mut PollSet) -> Result<()> {
        self.check_at.filter(|at| *at > Instant::now()).into_iter().for_each(|at| poll.until(at));
        Ok(poll.wait().map(drop)?)
    }

    fn paths_due(&self) -> Paths {
        let pause = LONGEST_PAUSE.min(Duration::from_secs(1 << self.repairs.min(16)));
        if self.repairs > 0 && self.repaired_at.is_some_and(|at| at.elapsed() < pause) {
            Paths::Trusted
        } else {
            Paths::All
        }
    }
}

impl Supervisor {
    /// Plans the first check.
    pub(super) fn post_lookout(&mut self) {
        if self.lookout.is_enabled && self.lookout.check_at.is_none() {
            self.lookout.check_at = Some(Instant::now() + INTERVAL);
        }
    }

    /// Completes the assignments of a plan that is about to be adopted.
    pub(super) fn learn_host(&self, plan: &Plan, assignments: &mut [Assignment]) {
        let host = survey(plan, &self.lookout.last_seen);
        assignments.iter_mut().for_each(|assignment| assignment.host = host.state_for(assignment));
        // Helpers that rotate files inherit these caches.
        jiff::tz::db().reset();
        jiff::tz::reset_system_time_zone_cache();
    }

    /// Called on a tick with no changeover under way.
    pub(super) fn repair_if_due(&mut self) {
        let probed = self.probe_result();
        let is_due = self.lookout.check_at.is_some_and(|at| at <= Instant::now());
        if !is_due && probed != Some(true) {
            return;
        }
        let (mut paths_answer, mut new_plan) = (probed == Some(true), None);
        if is_due {
            self.lookout.check_at = Some(Instant::now() + INTERVAL);
            paths_answer |= !self.sources.paths_may_hang() || self.start_probe().is_err();
            self.check_bookmarks();
            new_plan = self.plan_for_changed_host();
        }
        let paths = if paths_answer { self.lookout.paths_due() } else { Paths::None };
        let error = self.repair(paths, new_plan).err().map(|error| format!("{error:#}"));
        if let Some(error) = error.as_ref().filter(|_| error != self.lookout.last_error) {
            tracing::error!("{error}; it is tried again every few seconds");
        }
        self.lookout.last_error = error;
    }

    fn repair(&mut self, paths: Paths, new_plan: Option<Plan>) -> Result<()> {
        self.lookout.needs_rings |= self.repair_run_dir()?;
        let sources = self.sources.repair(&self.plan, paths)?;
        if sources.tenant_displaced {
            let is_soon = self.lookout.repaired_at.replace(Instant::now()).is_some_and(|at| at.elapsed() < QUIET);
            self.lookout.repairs = if is_soon { self.lookout.repairs + 1 } else { 1 };
        }
        if new_plan.is_none() && !self.lookout.needs_rings && self.sources.has_same_descriptors(&sources) {
            self.sources.take_faults(sources);
            return Ok(());
        }
        self.adopt(new_plan.unwrap_or_else(|| self.plan.clone()), sources)?;
        self.lookout.needs_rings = false;
        Ok(())
    }

    /// A `stat` can hang on a dead mount, so a helper tries first. It writes a byte if a repair is needed.
    fn start_probe(&mut self) -> io::Result<()> {
        if self.lookout.probe.is_none() {
            let (result, writer) = io::pipe()?;
            let probe = || i32::from(self.sources.paths_need_repair() && (&writer).write(b"!").is_err());
            self.helpers.spawn(&[writer.as_fd()], probe)?;
            self.lookout.probe = Some(result);
        }
        Ok(())
    }

    fn probe_result(&mut self) -> Option<bool> {
        let mut result =
            self.lookout.probe.take_if(|result| wait_readable(&*result, Duration::ZERO).unwrap_or(true))?;
        Some(matches!(result.read(&mut [0]), Ok(1)))
    }

    /// Has the readers store their places again when a bookmark's path leads to another file.
    fn check_bookmarks(&mut self) {
        let keep_places = || {
            let readers = self.slots.iter();
            readers.filter(|slot| {
                matches!(slot.assignment.process.reader_loop, Some(ReaderLoop::Tail | ReaderLoop::Kernel))
            })
        };
        let inputs = keep_places().flat_map(|slot| &slot.assignment.process.inputs);
        let found = inputs.map(|input| bookmark::path(&self.plan.settings.state_dir, input).metadata());
        let found: Vec<_> = found.map(|file| file.ok().as_ref().map(FileIdentity::of)).collect();
        if found != self.lookout.bookmarks {
            keep_places().for_each(|slot| slot.order(&ToChild::CheckBookmarks, &[]));
            self.lookout.bookmarks = found;
        }
    }

    /// The plan to adopt, if a child's view of the host is out of date.
    fn plan_for_changed_host(&mut self) -> Option<Plan> {
        let seen = survey(&self.plan, &self.lookout.last_seen);
        if std::mem::replace(&mut self.lookout.last_seen, seen) != self.lookout.last_seen {
            return None;
        }
        let (seen, mut hostname) = (&self.lookout.last_seen, None);
        if self.lookout.machine_name != seen.name {
            hostname = self.new_hostname();
        }
        let mut assignments = self.slots.iter().map(|slot| &slot.assignment);
        if hostname.is_none() && assignments.all(|assignment| assignment.host == seen.state_for(assignment)) {
            self.lookout.machine_name = seen.name.clone();
            return None;
        }
        tracing::info!("the host's name, time zone, resolver or certificate authorities changed; following the change");
        let mut plan = self.plan.clone();
        plan.settings.hostname = hostname.unwrap_or(plan.settings.hostname);
        Some(plan)
    }

    /// Only the config says whether its `hostname` is the machine's. Nothing else is taken from it.
    fn new_hostname(&self) -> Option<String> {
        let new = &self.lookout.last_seen.name;
        let plan = (self.replan)().inspect_err(|error| {
            tracing::warn!(
                "this machine is now called {new}, which needs a reload, but the config is refused: {error:#}"
            )
        });
        Some(plan.ok()?.settings.hostname).filter(|name| is_form_of(name, new) && *name != self.plan.settings.hostname)
    }

    /// Returns whether anything was missing. The next plan to be adopted gets new rings for those that are gone.
    pub(super) fn repair_run_dir(&mut self) -> Result<bool> {
        let run_dir = self.instance.run_dir.display().to_string();
        let mut repair = || -> Result<bool> {
            let lost_lock = self.instance.reclaim()?;
            Ok(lost_lock | self.queues.restore_dir()? | self.control.rebind(&self.instance)?)
        };
        let was_damaged = repair().with_context(|| format!("cannot restore run_dir {run_dir}"))?;
        if was_damaged {
            self.ledger.renew_board();
            tracing::warn!(
                "the control socket or more of run_dir {run_dir} was deleted or replaced, and has been made again"
            );
        }
        Ok(was_damaged)
    }
}

fn survey(plan: &Plan, earlier: &Host) -> Host {
    Host::survey(plan.inputs.iter().filter_map(|input| input.parse.timezone.as_ref()), earlier)
}

/// Whether `name` is what the config makes of the machine's name: all of it, or the part before the first dot.
fn is_form_of(name: &str, machine: &str) -> bool {
    name == machine || machine.split('.').next() == Some(name) || (machine.is_empty() && name == "localhost")
}
