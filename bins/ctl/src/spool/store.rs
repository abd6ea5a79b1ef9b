//! Finding a daemon's queues: in `run_dir` while it runs or after a crash, and in the backlog after a stop.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use ringlog_config::DEFAULT_RUN_DIR;
use ringlog_ipc::instance::pipe_instances;
use ringlog_ipc::status::Status;
use ringlog_queue::spool::{SpoolDir, survey};
use ringlog_queue::store::{self as queues, About, EMPTY_RING_BYTES, QueueName};
use ringlog_queue::{Condition, Fill, QueueFiles, Shape};

use crate::client;
use crate::config::load_plan;
use crate::text::say;

pub struct Store {
    pub run_dir: PathBuf,
    pub state_dir: PathBuf,
    /// None unless the daemon is running.
    pub status: Option<Status>,
}

/// A queue that holds something.
pub struct Waiting {
    pub name: QueueName,
    pub fill: Fill,
    pub spool: PathBuf,
    pub about: Option<About>,
    pub files: QueueFiles,
}

impl Store {
    /// A daemon has one. A pipe has one for each instance that has overlapped, and either flag names them all.
    pub fn all(run_dir: &Path, state_dir: Option<&Path>) -> Result<Vec<Self>> {
        let beside = run_dir.parent().filter(|_| run_dir.ends_with("run") && run_dir.is_symlink());
        let Some(dir) = state_dir.or(beside) else { return Ok(vec![Store::locate(run_dir, None)?]) };
        let instances = pipe_instances(dir).with_context(|| format!("cannot look into {}", dir.display()))?;
        if instances.is_empty() {
            return Ok(vec![Store::locate(run_dir, state_dir)?]);
        }
        let is_own = run_dir == Path::new(DEFAULT_RUN_DIR) || instances.iter().any(|(own, _)| same(own, run_dir));
        ensure!(is_own, "{} belongs to a ringlog-pipe that has another run_dir; leave out --run-dir", dir.display());
        instances.iter().map(|(run_dir, state_dir)| Store::locate(run_dir, Some(state_dir))).collect()
    }

    pub fn locate(run_dir: &Path, state_dir: Option<&Path>) -> Result<Self> {
        let status = client::status(run_dir)?;
        let state_dir = match (state_dir, status.state_dir.as_deref()) {
            (Some(given), Some(own)) if !same(given, own) => bail!(
                "the daemon of run_dir {} has state_dir {}; name the --run-dir that goes with {}",
                run_dir.display(),
                own.display(),
                given.display()
            ),
            (Some(known), _) | (None, Some(known)) => known.to_owned(),
            (None, None) if run_dir == Path::new(DEFAULT_RUN_DIR) => {
                load_plan(None, None).context("cannot tell the state_dir; name it with --state-dir")?.settings.state_dir
            }
            (None, None) => bail!("no daemon is running with run_dir {}; name its --state-dir", run_dir.display()),
        };
        fs::read_dir(&state_dir).with_context(|| format!("cannot look into state_dir {}", state_dir.display()))?;
        let status = client::is_running(run_dir)?.then_some(status);
        if status.is_none() && client::is_running(&state_dir)? {
            bail!("a daemon is running with state_dir {}; name its --run-dir", state_dir.display());
        }
        Ok(Store { run_dir: run_dir.to_owned(), state_dir, status })
    }

    pub fn part(&self, queue: &QueueName, part: &str) -> PathBuf {
        queue.part(&self.run_dir.join("queues"), part)
    }

    /// Oldest first.
    pub fn waiting(&self) -> Result<Vec<Waiting>> {
        let mut saved = self.saved()?;
        let files =
            ringlog_sys::files::names_in(&self.run_dir.join("queues"))?.into_iter().chain(saved.keys().cloned());
        let rings = files.filter_map(|name| name.strip_suffix(".ring").map(str::to_owned));
        let spools = queues::spools_in(&self.state_dir)?.into_iter().map(|name| name.to_string());
        let mut found = Vec::new();
        for name in rings.chain(spools).collect::<BTreeSet<_>>().iter().filter_map(|name| QueueName::parse(name)) {
            found.extend(self.open(&name, &mut saved).with_context(|| format!("cannot read queue {name}"))?);
        }
        Ok(found)
    }

    fn saved(&self) -> Result<BTreeMap<String, File>> {
        // A running daemon has restored it.
        if self.status.is_some() {
            return Ok(BTreeMap::new());
        }
        let unpacked =
            queues::unpack_backlog(&self.state_dir, |_| nameless_file()).context("cannot unpack the backlog")?;
        for (name, fault) in unpacked.faults {
            say(format_args!("{} {fault}; this shows the rest", self.state_dir.join(name).display()));
        }
        Ok(unpacked.files)
    }

    fn open(&self, name: &QueueName, saved: &mut BTreeMap<String, File>) -> io::Result<Option<Waiting>> {
        let spool = name.spool_path(&self.state_dir);
        // As at a start, what is in run_dir is newer than what was saved.
        let mut part = |part| match File::open(self.part(name, part)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(saved.remove(&format!("{name}.{part}"))),
            other => other.map(Some),
        };
        // The daemon reports a description that is damaged.
        let about = part("about")?
            .or(File::open(name.lasting_about(&self.state_dir)).ok())
            .and_then(|file| About::read(file).ok());
        let old = part("ring")?.zip(part("cursor")?).map(|(ring, cursor)| QueueFiles { ring, cursor });
        let shape = about.as_ref().map(About::shape).or_else(|| old.as_ref()?.shape().ok());
        let shape = shape.unwrap_or(Shape { capacity: EMPTY_RING_BYTES, accounts: 0 });
        let files = match old {
            Some(files) if self.status.is_some() && files.is_formatted()? => files,
            _ if self.status.is_some() => return Ok(None),
            Some(files) if files.condition(shape)? == Condition::Sound => files,
            old => {
                let files = QueueFiles { ring: nameless_file()?, cursor: nameless_file()? };
                let dir = spool.is_dir().then(|| File::open(&spool)).transpose()?.map(|dir| SpoolDir(dir.into()));
                let spooled = dir.as_ref().map_or(Ok(0..0), |dir| survey(dir, &name.to_string()))?;
                files.rebuild(shape, old.as_ref(), dir.as_ref(), spooled).map(|_| files)?
            }
        };
        let segments = fs::read_dir(&spool).into_iter().flatten().flatten();
        let spool_bytes = segments.filter_map(|segment| segment.metadata().ok()).map(|metadata| metadata.len()).sum();
        let fill = Fill { spool_bytes, ..files.fill()? };
        Ok((!fill.is_empty()).then(|| Waiting { name: name.clone(), fill, spool, about, files }))
    }
}

impl Waiting {
    /// The output that it feeds, or else the process.
    pub fn target(&self) -> &str {
        self.output().unwrap_or(&self.name.target)
    }

    /// None for a queue that files share, or that a worker takes.
    pub fn output(&self) -> Option<&str> {
        self.name.target.strip_prefix("to.")
    }

    pub fn bytes(&self) -> u64 {
        self.fill.ring_bytes + self.fill.spool_bytes
    }
}

fn same(one: &Path, other: &Path) -> bool {
    one.canonicalize().ok() == other.canonicalize().ok()
}

fn nameless_file() -> io::Result<File> {
    ringlog_sys::mapping::parcel(&[]).map(File::from)
}
