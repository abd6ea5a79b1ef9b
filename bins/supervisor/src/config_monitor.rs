//! Has the config planned again when an account or a file that it names appears or changes, or the machine is renamed.

use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

use ringlog_ipc::host_survey::machine_name;
use ringlog_ipc::planner::{PlanRequest, Planned};

use crate::daemon::Daemon;
use crate::reload::{Planning, Reloader};

const RETRY_INTERVAL: Duration = Duration::from_secs(15);

/// When the files of users and of groups last changed. A directory service is not asked, since it can be slow or down.
type Accounts = [Option<(u64, i64, i64)>; 2];

pub struct ConfigMonitor {
    planning: Option<Planning>,
    /// Its purpose, and how many reloads there had been when it began. A later one makes it out of date.
    begun: (Purpose, u64),
    retry_at: Instant,
    /// As they were for the latest planning.
    accounts: Accounts,
    /// None while the next retry is to try the name again.
    machine_name: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    Missing,
    Accounts,
    Hostname,
}

impl ConfigMonitor {
    pub fn new() -> Self {
        let (retry_at, machine_name) = (Instant::now() + RETRY_INTERVAL, Some(machine_name()));
        ConfigMonitor { planning: None, begun: (Purpose::Missing, 0), retry_at, accounts: accounts(), machine_name }
    }

    /// No change may be under way.
    pub fn tick(&mut self, daemon: &mut Daemon, reloader: &mut Reloader) {
        let (result, (purpose, reloads)) = (Planning::take_result(&mut self.planning), self.begun);
        match (result.filter(|_| reloads == daemon.config.reloads), purpose) {
            (Some(Ok(planned)), Purpose::Hostname) => self.follow_name(daemon, reloader, planned),
            (Some(Err(error)), Purpose::Hostname) => {
                let name = &daemon.config.host.name;
                tracing::warn!(
                    "this machine is now called {name}, which needs a reload, but the config is refused: {error}"
                )
            }
            (Some(Ok(planned)), _) => self.follow_accounts(daemon, reloader, planned),
            // The plan that works stays in force, and the next reload reports the error. Until then it is tried again.
            (Some(Err(_)), _) => self.accounts = Accounts::default(),
            (None, _) => self.plan_if_due(daemon),
        }
    }

    fn plan_if_due(&mut self, daemon: &Daemon) {
        let (name, is_due) = (machine_name(), self.retry_at <= Instant::now());
        let is_renamed = self.machine_name.as_ref().map_or(is_due, |known| *known != name);
        let (purpose, request) = if self.planning.is_some() {
            return;
        } else if is_renamed && name == daemon.config.host.name {
            self.machine_name = Some(name);
            (Purpose::Hostname, PlanRequest::Read)
        } else if is_due {
            self.retry_at = Instant::now() + RETRY_INTERVAL;
            let have_changed = std::mem::replace(&mut self.accounts, accounts()) != self.accounts;
            (if have_changed { Purpose::Accounts } else { Purpose::Missing }, PlanRequest::Again(&daemon.config.text))
        } else {
            return;
        };
        if purpose != Purpose::Missing || !daemon.config.missing.is_empty() {
            (self.planning, self.begun) = (Some(Planning::start(daemon, request)), (purpose, daemon.config.reloads));
        }
    }

    fn follow_accounts(&mut self, daemon: &mut Daemon, reloader: &mut Reloader, planned: Planned) {
        let has_appeared = daemon.config.missing.iter().any(|old| !planned.missing.contains(old));
        if !(has_appeared || self.begun.0 == Purpose::Accounts && planned.plan != daemon.plan) {
            return;
        }
        let mut over = daemon.plan.warnings.clone();
        over.retain(|old| !planned.plan.warnings.contains(old));
        let news = "an account or a file that the config names has appeared or changed";
        match reloader.apply(daemon, planned) {
            Ok(_) => {
                tracing::info!("{news}; following the change");
                over.iter().for_each(|warning| tracing::info!("no longer so: {warning}"));
            }
            Err(error) => {
                tracing::error!("{news}, but cannot be used: {error:#}");
                self.accounts = Accounts::default();
            }
        }
    }

    /// Only the config says whether its `hostname` is the machine's. Nothing else is taken from it.
    fn follow_name(&mut self, daemon: &mut Daemon, reloader: &mut Reloader, planned: Planned) {
        let (name, machine, mut plan) = (planned.plan.settings.hostname, machine_name(), daemon.plan.clone());
        let is_machines =
            name == machine || machine.split('.').next() == Some(&name) || machine.is_empty() && name == "localhost";
        if is_machines && std::mem::replace(&mut plan.settings.hostname, name) != plan.settings.hostname {
            tracing::info!("the host's name changed; following the change");
            let sources = daemon.sources.repair(&plan, crate::sources::Paths::None);
            if let Err(error) = sources.and_then(|sources| reloader.adopt(daemon, plan, sources)) {
                tracing::error!("the host's new name cannot be used: {error:#}; it is tried again later");
                self.machine_name = None;
            }
        }
    }
}

fn accounts() -> Accounts {
    let changed = |path| std::fs::metadata(path).ok().map(|file| (file.ino(), file.ctime(), file.ctime_nsec()));
    ["/etc/passwd", "/etc/group"].map(changed)
}
