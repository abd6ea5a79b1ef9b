//! How far an upgrade has come. Its steps are in `upgrade.rs`.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use ringlog_ipc::upgrade::{Release, Running, Trial};
use ringlog_sys::poll::PollSet;

use crate::daemon::Daemon;

const DRAIN_POLL: Duration = Duration::from_millis(5);

#[derive(Default)]
pub struct Upgrader {
    /// Where the program is installed. None for one that is not the daemon.
    pub installed: Option<PathBuf>,
    /// With the config that was in force when it began.
    pub trial: Option<(Trial, String)>,
    pub next: Option<Next>,
    /// In the new binary, until its children are ready.
    pub arrival: Option<Arrival>,
}

pub struct Next {
    pub release: Release,
    /// The config that its plan is of. None if it is the earlier binary, which `failure` then says why.
    pub config: Option<String>,
    pub failure: Option<String>,
    /// Since when the children drain, and what to go back to.
    pub draining: Option<(Instant, Release)>,
}

pub struct Arrival {
    pub previous: Option<Release>,
    pub version: String,
    pub failure: Option<String>,
    pub must_reload: bool,
}

impl Upgrader {
    pub fn begin(&mut self, daemon: &Daemon) -> Result<()> {
        let installed = self.installed.as_ref().context("only the daemon can be upgraded in place")?;
        ensure!(self.trial.is_none() && self.next.is_none() && self.arrival.is_none(), "an upgrade is under way");
        let (settings, config) = (&daemon.plan.settings, daemon.config.text.clone());
        let (run_dir, state_dir) = (settings.run_dir.clone(), settings.state_dir.clone());
        let running = Running { config, run_dir, state_dir, confinement: daemon.confinement.clone() };
        self.trial = Some((Trial::start(installed, &running)?, running.config));
        Ok(())
    }

    /// The installed binary's path, if that is another than the running one.
    pub fn newer_binary(&self, daemon: &Daemon) -> Option<String> {
        self.installed.as_ref().filter(|path| !daemon.children.runs(path)).map(|path| path.display().to_string())
    }

    pub fn register(&self, poll: &mut PollSet) {
        self.next.iter().for_each(|_| poll.at_most(DRAIN_POLL));
    }
}
