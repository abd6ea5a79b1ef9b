//! Keeping up with the host. Every few seconds the supervisor checks `run_dir`, the inputs' sources and what it has
//! told its children of the host. It applies a change as it would a reload, with the plan that is in force.

use std::time::{Duration, Instant};

use anyhow::Result;
use ringlog_ipc::host_survey::Host;
use ringlog_ipc::task::Task;
use ringlog_ipc::{FileIdentity, ToChild};

use crate::config_monitor::ConfigMonitor;
use crate::daemon::Daemon;
use crate::reload::Reloader;
use crate::sources::Paths;

const INTERVAL: Duration = Duration::from_secs(2);
/// A repair starts a reader's rate limits afresh, which a tenant must not be able to have at will.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// After this long without such a repair, the pauses start again from the shortest.
const QUIET: Duration = Duration::from_secs(600);

pub struct HostMonitor {
    config: ConfigMonitor,
    check_at: Instant,
    /// A `stat` can hang on a dead mount, so a helper tries first, and says whether a repair is needed.
    probe: Option<Task<bool>>,
    bookmarks: Vec<Option<FileIdentity>>,
    /// The recent repairs that a tenant may have caused: how many, when the last was, and during which planning.
    repairs: Option<(u32, Instant, u64)>,
    /// `run_dir` has been made again, and its rings have not.
    needs_rings: bool,
    last_error: Option<String>,
}

impl HostMonitor {
    pub fn new() -> Self {
        let (probe, bookmarks, repairs, needs_rings, last_error) = Default::default();
        let (config, check_at) = (ConfigMonitor::new(), Instant::now() + INTERVAL);
        HostMonitor { config, check_at, probe, bookmarks, repairs, needs_rings, last_error }
    }

    pub fn tick(&mut self, daemon: &mut Daemon, reloader: &mut Reloader) {
        if !reloader.is_changing() {
            self.config.tick(daemon, reloader);
        }
        if reloader.is_changing() {
            return;
        }
        let mut paths_answer = matches!(Task::take_result(&mut self.probe), Some(Ok(true)));
        let mut host_changed = false;
        if self.check_at <= Instant::now() {
            self.check_at = Instant::now() + INTERVAL;
            if self.probe.is_none() && daemon.sources.paths_may_hang() {
                self.probe = Task::spawn(&[], None, || daemon.sources.paths_need_repair()).ok();
            }
            paths_answer |= self.probe.is_none();
            self.check_bookmarks(daemon);
            host_changed = has_host_changed(daemon);
        } else if !paths_answer {
            return;
        }
        let error = self.repair(daemon, reloader, paths_answer, host_changed).err().map(|error| format!("{error:#}"));
        if let Some(error) = error.as_ref().filter(|_| error != self.last_error) {
            tracing::error!("{error}; it is tried again every few seconds");
        }
        self.last_error = error;
    }

    fn repair(
        &mut self,
        daemon: &mut Daemon,
        reloader: &mut Reloader,
        paths_answer: bool,
        changed: bool,
    ) -> Result<()> {
        self.needs_rings |= daemon.repair_run_dir()?;
        // A reload ends the pause.
        self.repairs.take_if(|(_, at, planning)| at.elapsed() >= QUIET || *planning != reloader.plannings());
        let paths = match self.repairs {
            _ if !paths_answer => Paths::None,
            Some((count, at, _)) if at.elapsed() < LONGEST_PAUSE.min(Duration::from_secs(1 << count.min(16))) => {
                Paths::Trusted
            }
            _ => Paths::All,
        };
        let sources = daemon.sources.repair(&daemon.plan, paths)?;
        if sources.tenant_displaced {
            self.repairs =
                Some((self.repairs.map_or(1, |(count, ..)| count + 1), Instant::now(), reloader.plannings()));
        }
        if !changed && !self.needs_rings && daemon.sources.has_same_descriptors(&sources) {
            daemon.sources.take_faults(sources);
            return Ok(());
        }
        reloader.adopt(daemon, daemon.plan.clone(), sources).map(|_| self.needs_rings = false)
    }

    /// Has children store their bookmarks or senders again when the path of one leads to another file.
    fn check_bookmarks(&mut self, daemon: &Daemon) {
        let paths = daemon.children.iter().flat_map(|slot| slot.assignment.kept_files(&daemon.plan.settings.state_dir));
        let found = paths.map(|path| FileIdentity::found(path.metadata()));
        if std::mem::replace(&mut self.bookmarks, found.collect()) != self.bookmarks {
            daemon.children.broadcast(&ToChild::CheckBookmarks);
        }
    }
}

/// Whether a child's view of it is out of date. A change counts once it has been seen twice, so no half-made one does.
fn has_host_changed(Daemon { config, plan, children, .. }: &mut Daemon) -> bool {
    let seen = Host::survey_for(plan, &config.host);
    let is_changed = std::mem::replace(&mut config.host, seen) == config.host
        && children.iter().any(|slot| slot.assignment.host != config.host.state_for(&slot.assignment));
    if is_changed {
        tracing::info!("the host's time zone, resolver or certificate authorities changed; following the change");
    }
    is_changed
}
