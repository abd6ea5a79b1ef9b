//! Where the logs and their state are: on this host as its config says, or in a copy.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use ringlog_config::Dialect;
use ringlog_config::plan::{FileTarget, Output, Tenant};
use ringlog_index::Header;

use super::files::depth_below_base;
use crate::config::{load_plan, load_standalone_plan};

#[derive(Args)]
pub struct LocationOptions {
    /// The daemon's config [default: /etc/ringlogd/ringlogd.ron, or else the built-in one]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,

    /// The config's language: rsyslog, sysklogd or ron [default: by the file's name]
    #[arg(long, value_name = "NAME", requires = "config")]
    dialect: Option<Dialect>,

    /// The directory of a daemon that was started with --standalone, in place of a config
    #[arg(long, value_name = "DIR", conflicts_with = "config")]
    standalone: Option<PathBuf>,

    /// The daemon's state_dir, if it is not the config's. Alone, it needs no config
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,

    /// Read a copy of the host that is below this directory, as in DIR/var/log and DIR/var/lib/ringlogd
    #[arg(long, value_name = "DIR")]
    root: Option<PathBuf>,
}

#[derive(Default)]
pub struct Location {
    pub state_dir: PathBuf,
    /// Those of the config that are files. Their paths are the host's.
    pub outputs: Vec<Output>,
    pub tenants: Vec<Tenant>,
    root: Option<PathBuf>,
}

impl LocationOptions {
    /// These commands ask no daemon, so `--run-dir` can only stand for `--standalone`.
    pub fn take_run_dir(&mut self, run_dir: &Path) -> Result<()> {
        let is_located = [&self.config, &self.standalone, &self.state_dir, &self.root].iter().any(|it| it.is_some());
        if !is_located && run_dir != Path::new(ringlog_config::DEFAULT_RUN_DIR) {
            self.standalone = run_dir.parent().filter(|it| it.join("messages").exists()).map(Path::to_owned);
            ensure!(
                self.standalone.is_some(),
                "--run-dir does not say where the logs are; pass --config or --state-dir"
            );
        }
        Ok(())
    }

    /// For a user who cannot read the default config. None if one was named.
    pub fn without_config(&self) -> Option<Location> {
        let state_dir = ringlog_config::DEFAULT_STATE_DIR.into();
        (self.config.is_none() && self.standalone.is_none()).then(|| Location { state_dir, ..Location::default() })
    }

    pub fn resolve(&self) -> Result<Location> {
        let only_state_dir = self.state_dir.as_ref().filter(|_| self.config.is_none());
        for directory in [self.standalone.as_ref(), only_state_dir, self.root.as_ref()].into_iter().flatten() {
            directory.metadata().with_context(|| format!("cannot read {}", directory.display()))?;
        }
        let plan = match (&self.config, &self.standalone) {
            (_, Some(directory)) => Some(load_standalone_plan(directory)?),
            // This machine's own config says nothing of another's.
            (None, None) if self.state_dir.is_some() || self.root.is_some() => None,
            (config, None) => Some(load_plan(config.as_deref(), self.dialect)?),
        };
        let configured =
            plan.as_ref().map_or(Path::new(ringlog_config::DEFAULT_STATE_DIR), |it| &it.settings.state_dir);
        let mut location = Location { root: self.root.clone(), ..Location::default() };
        location.tenants = plan.iter().flat_map(|plan| plan.tenants.clone()).collect();
        location.state_dir = self.state_dir.clone().unwrap_or_else(|| location.here(configured));
        location.outputs = plan.into_iter().flat_map(|plan| plan.outputs).filter(|it| it.file().is_some()).collect();
        Ok(location)
    }
}

impl Location {
    /// Where one of the host's paths is on this machine.
    pub fn here(&self, path: &Path) -> PathBuf {
        match &self.root {
            Some(root) => root.join(path.strip_prefix("/").unwrap_or(path)),
            None => path.to_owned(),
        }
    }

    /// Where the files of an index are. They have moved if `state_dir` has, and the config now has another path.
    pub fn path_of(&self, header: &Header) -> PathBuf {
        let (written, targets) = (header.path.as_path(), || self.outputs.iter().filter_map(Output::file));
        let has_moved = self.root.is_none()
            && header.state_dir != self.state_dir
            && !targets().any(|target| target.path.could_render(&header.path.0));
        match self.outputs.iter().find(|output| has_moved && output.name == header.output).and_then(Output::file) {
            Some(FileTarget { path, .. }) => path.fixed().map(Path::to_owned).unwrap_or_else(|| {
                let above = written.components().count().saturating_sub(depth_below_base(path));
                path.base_dir().join(PathBuf::from_iter(written.components().skip(above)))
            }),
            None => self.here(written),
        }
    }
}
