//! The trial before an upgrade, from both ends. The installed binary is started with the daemon's own command line. It
//! checks the config and plans the one in force, so that no planner has to run while the sockets have no reader.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, anyhow, bail, ensure};
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::WaitStatus;
use nix::unistd::{Pid, dup2_stderr, dup2_stdout};
use ringlog_plan::Plan;
use ringlog_sys::frozen;
use ringlog_sys::process::{inherited_descriptors, own_binary, spawn_helper};
use serde::{Deserialize, Serialize};

use crate::FileIdentity;
use crate::confinement::Confinement;
use crate::control::NEEDS_RESTART;
use crate::handover::{Handover, Passed, read_all};
use crate::planner::{PlanRequest, Planned, TableFiles};

/// The first argument in a trial. A release that cannot take over refuses it, where it would otherwise start.
pub const TRIAL_FLAG: &str = "--try-upgrade";
const TIMEOUT: Duration = Duration::from_secs(30);
/// As a shell and the loader exit.
const NOT_EXECUTED: i32 = 127;
const MAX_REASON_BYTES: usize = 16 << 10;

/// A binary, with a plan that it has made and that only it reads.
#[derive(Serialize, Deserialize)]
pub struct Release {
    pub binary: Passed<File>,
    plan: Passed<File>,
    tables: Option<Passed<File>>,
    /// When the binary was last written, before its trial.
    #[serde(skip)]
    tried: Option<SystemTime>,
}

/// What the daemon runs with.
#[derive(Serialize, Deserialize)]
pub struct Running {
    /// As in [`Planned`].
    pub config: String,
    pub run_dir: PathBuf,
    pub state_dir: PathBuf,
    pub confinement: Confinement,
}

/// Dropping it kills the process.
pub struct Trial {
    /// Its pid, and then how it ended.
    process: Result<Pid, WaitStatus>,
    deadline: Instant,
    release: Option<Release>,
    said: File,
}

// The callers have the large code that serializes a plan already, and inlining lets them share it.
impl Release {
    #[inline]
    pub fn new(binary: &File, planned: &Planned) -> Result<Self> {
        let plan = Passed(ringlog_sys::mapping::parcel(&serde_json::to_vec(&(planned, false))?)?.into());
        let tables = planned.tables.as_deref().map(File::try_clone).transpose()?.map(Passed);
        Ok(Release { binary: Passed(binary.try_clone()?), plan, tables, tried: None })
    }

    /// Refuses a binary that has been written to since its trial, as `cp` does to a file that is not running.
    pub fn check(&self) -> Result<()> {
        let is_same = self.tried.is_none() || self.tried == self.binary.metadata()?.modified().ok();
        is_same.then_some(()).context("the new binary was changed while it was being tried; try again")
    }

    /// Its plan, and whether the config's files differ from that.
    #[inline]
    pub fn into_plan(self) -> Result<(Planned, bool)> {
        let (planned, differs): (Planned, bool) = serde_json::from_slice(&read_all(&self.plan)?)?;
        let tables = self.tables.filter(|_| !planned.plan.tables.is_empty()).map(|tables| Rc::new(tables.0));
        Ok((Planned { tables, ..planned }, differs))
    }
}

impl Trial {
    pub fn start(installed: &Path, running: &Running) -> Result<Self> {
        // A FIFO in its place must not hold up the supervisor.
        let flags = nix::fcntl::OFlag::O_RDONLY | nix::fcntl::OFlag::O_NONBLOCK | nix::fcntl::OFlag::O_CLOEXEC;
        let binary = nix::fcntl::open(installed, flags, nix::sys::stat::Mode::empty()).map_err(io::Error::from);
        let binary = Passed(File::from(binary.with_context(|| format!("cannot open {}", installed.display()))?));
        let tried = binary.metadata()?.modified().ok();
        let (plan, tables, said) = (frozen::create("plan")?, frozen::create("tables")?, frozen::create("trial")?);
        let (release, mut handover) =
            (Release { binary, plan: Passed(plan), tables: Some(Passed(tables)), tried }, Handover::default());
        handover.put("running", running).and_then(|()| handover.put("next", &release))?;
        let mut arguments = Vec::from_iter(std::env::args_os());
        arguments.insert(1.min(arguments.len()), OsString::from(TRIAL_FLAG));
        let own = [&*release.binary, &*release.plan, &said].into_iter().chain(release.tables.as_deref());
        // The config may be at a path such as /dev/fd/3.
        let kept = Vec::from_iter(own.map(AsFd::as_fd).chain(inherited_descriptors()?));
        let pid = spawn_helper(&kept, || {
            let ready = nix::sys::prctl::set_pdeathsig(Signal::SIGKILL).and(dup2_stdout(&said)).and(dup2_stderr(&said));
            let error = ready.map_or_else(io::Error::from, |()| handover.execute(&release.binary, &arguments));
            // That is what the kernel says of a program whose loader is missing.
            let is_foreign = error.kind() == io::ErrorKind::NotFound;
            let reason = if is_foreign { "it was built for another system".into() } else { error.to_string() };
            let _ = writeln!(&said, "cannot execute {}: {reason}", installed.display());
            NOT_EXECUTED
        })?;
        Ok(Trial { process: Ok(pid), deadline: Instant::now() + TIMEOUT, release: Some(release), said })
    }

    /// Any process of the supervisor's has been reaped.
    pub fn process_ended(&mut self, status: WaitStatus) {
        if self.process.ok() == status.pid() {
            self.process = Err(status);
        }
    }

    /// None while it is at work. There is one outcome.
    pub fn outcome(&mut self) -> Option<Result<Release>> {
        let ending = match self.process {
            Ok(_) if Instant::now() < self.deadline => return None,
            Ok(_) => format!("did not answer within {} s", TIMEOUT.as_secs()),
            Err(WaitStatus::Exited(_, 0)) if self.release.as_ref()?.plan.metadata().is_ok_and(|it| it.len() > 0) => {
                return self.release.take().map(Ok);
            }
            Err(WaitStatus::Signaled(_, signal, _)) => format!("was killed by {signal}"),
            Err(WaitStatus::Exited(_, code)) if code == i32::from(crate::CANNOT_RUN) => "refuses the config".to_owned(),
            Err(WaitStatus::Exited(_, NOT_EXECUTED)) => "does not run".to_owned(),
            Err(WaitStatus::Exited(_, code)) => format!("exited with status {code}, without checking the config"),
            Err(_) => "ended".to_owned(),
        };
        let mut said = vec![0; MAX_REASON_BYTES];
        let length = std::os::unix::fs::FileExt::read_at(&self.said, &mut said, 0).unwrap_or(0);
        Some(Err(match String::from_utf8_lossy(&said[..length]).trim() {
            "" => anyhow!("the new binary {ending}"),
            said if said.contains(TRIAL_FLAG) => {
                anyhow!("the new binary cannot take over from a daemon; {NEEDS_RESTART}")
            }
            said if said.ends_with(NEEDS_RESTART) => anyhow!("{said}"),
            said => anyhow!("the new binary {ending}:\n{said}"),
        }))
    }
}

impl Drop for Trial {
    fn drop(&mut self) {
        self.process.iter().for_each(|&pid| _ = kill(pid, Signal::SIGKILL));
    }
}

/// The new binary's end. `plan` runs its planner.
pub fn stand_trial(mut handover: Handover, plan: impl Fn(PlanRequest, &TableFiles) -> Result<Planned>) -> Result<()> {
    let (running, release): (Running, Release) = (handover.take("running")?, handover.take("next")?);
    let [own, installed] = [&own_binary()?, &*release.binary].map(|file| FileIdentity::found(file.metadata()));
    ensure!(own == installed, "the installed file only starts another program; {NEEDS_RESTART}");
    let read = plan(PlanRequest::Reload, &TableFiles::new(None, &[])?)?;
    running.check(&read.plan).map_err(|error| anyhow!("{error:#}; {NEEDS_RESTART}"))?;
    let Some(Passed(new)) = release.tables else { bail!("no file came for the tables") };
    let tables = TableFiles { new, old: None, old_places: Vec::new() };
    let planned = plan(PlanRequest::Again(&running.config), &tables);
    let planned =
        planned.map_err(|error| anyhow!("the new binary refuses the config in force: {error:#}; {NEEDS_RESTART}"))?;
    let planned = tables.seal_for(planned).map_err(|error| anyhow!(error))?;
    let differs = planned.config != read.config || planned.plan != read.plan;
    Ok((&*release.plan).write_all(&serde_json::to_vec(&(planned, differs))?)?)
}

/// For a new binary that fails before it has taken any socket or lock from `handover`. It returns only on failure.
pub fn go_back(handover: &mut Handover, failure: anyhow::Error) -> anyhow::Error {
    let Ok(Some(previous)) = handover.take::<Option<Release>>("previous") else { return failure };
    let reason = Some(format!("the new binary could not start: {failure:#}"));
    if handover.put("next", &previous).and_then(|()| handover.put("failure", &reason)).is_ok() {
        handover.execute(&previous.binary, &Vec::from_iter(std::env::args_os()));
    }
    failure
}

impl Running {
    fn check(&self, plan: &Plan) -> Result<()> {
        ensure!(self.run_dir == plan.settings.run_dir, "`run_dir` has changed");
        ensure!(self.state_dir == plan.settings.state_dir, "`state_dir` has changed");
        self.confinement.check_plan(plan).and_then(|()| self.confinement.check_release())
    }
}
