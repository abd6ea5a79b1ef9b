//! `ringlog-pipe`: the daemon's supervisor and roles, with a built-in plan from standard input to one pool of handlers.

mod account;
mod directory;
mod input;
mod lifecycle;
mod options;

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use account::Account;
use anyhow::{Context, Result, ensure};
use clap::Parser;
use directory::{InstanceDir, PipeDir};
use input::{InputLock, Waited};
use lifecycle::{Lifecycle, OwnInput};
use nix::fcntl::OFlag;
use nix::sys::signal::{SigSet, Signal};
use nix::sys::stat::{Mode, umask};
pub use options::Options;
use options::Protocol;
use ringlog_config::Overrides;
use ringlog_config::plan::Plan;
use ringlog_ipc::planner::{Planned, Planner};
use ringlog_supervisor::{self as supervisor, Echo, Launch, StopPolicy};
use ringlog_sys::safe_path::SafePath;

const NAME: &str = "ringlog-pipe";
/// `EX_TEMPFAIL`: lines stay queued for the next run.
const LINES_KEPT: u8 = 75;
/// Longer than a supervisor takes to stop, apart from waiting for its handlers.
const DRAINER_STOP_TIMEOUT: Duration = Duration::from_secs(10);

/// What every instance of one command line runs with.
struct Pipe {
    options: Options,
    dir: PipeDir,
    log: Option<File>,
}

pub fn main() -> ExitCode {
    // Apache sends TERM to its first logger at once. That must wait for the supervisor.
    let _ = block_signals();
    let options = Options::parse();
    let log = options.log.as_deref().map(open_log).transpose();
    let copy = log.as_ref().ok().and_then(|log| log.as_ref()?.try_clone().ok());
    log.and_then(|log| run(options, log)).unwrap_or_else(|error| {
        say(copy.as_ref(), &format!("{error:#}"));
        ExitCode::FAILURE
    })
}

fn run(options: Options, log: Option<File>) -> Result<ExitCode> {
    ensure!(
        options.transaction.is_none() || options.protocol == Protocol::Omprog,
        "--transaction needs --protocol omprog"
    );
    // Modes are always given in full, or are those of files in a private directory.
    umask(Mode::empty());
    let account = Account::choose(&options)?;
    let fifo_writer = options.fifo.as_deref().map(|path| input::read_fifo(path, account)).transpose()?;
    input::enlarge();
    if let Some(account) = account {
        if let Some(path) = &options.state_dir {
            let prepared = std::path::absolute(path).and_then(|path| account.prepare(&path));
            prepared.with_context(|| format!("cannot create {}", path.display()))?;
        }
        ringlog_sys::privilege::become_user(account.uid, account.gid)?;
    }
    let pipe = Pipe { dir: PipeDir::open(&options)?, options, log };
    // Any instance's plan would do.
    pipe.options.check(&pipe.plan(&pipe.dir.file("0/run"), &pipe.dir.file("0/state"))?)?;
    let waited = InputLock::wait(&pipe.dir.file("turns"), pipe.options.deadline.0);
    match waited.with_context(|| format!("cannot lock the input in {}", pipe.dir.path.display()))? {
        Waited::Locked(lock) => pipe.serve(OwnInput::new(lock, fifo_writer)),
        Waited::GaveUp => Ok(ExitCode::SUCCESS),
    }
}

impl Pipe {
    fn serve(&self, input: OwnInput) -> Result<ExitCode> {
        let instance = self.dir.take_instance()?;
        let _ = self.dir.point_at(&instance, true);
        let stranded = if self.options.state_dir.is_none() { self.dir.stranded_siblings() } else { Vec::new() };
        for path in stranded {
            let path = path.display();
            self.say(&format!("this command left lines under another environment; `--state-dir {path}` delivers them"));
        }
        let mut lifecycle = Lifecycle::new(self, &instance, Some(input));
        let outcome = self.supervise(&instance, &mut lifecycle);
        if let Some(drainer) = lifecycle.input.take().and_then(|input| input.drainer) {
            drainer.stop();
            drainer.is_over(DRAINER_STOP_TIMEOUT + self.options.close_timeout.0);
        }
        outcome?;
        let has_backlog = ringlog_queue::store::has_backlog(&instance.run_dir, &instance.state_dir);
        if !has_backlog && self.dir.take_abandoned(Some(&instance)).is_none() {
            return Ok(ExitCode::SUCCESS);
        }
        self.say(&format!("undelivered lines are kept in {} for the next instance", self.dir.path.display()));
        Ok(if lifecycle.deadline.is_some() { ExitCode::SUCCESS } else { ExitCode::from(LINES_KEPT) })
    }

    fn plan(&self, run_dir: &Path, state_dir: &Path) -> Result<Plan> {
        let config = self.options.config(
            run_dir.into(),
            state_dir.into(),
            &self.dir.file(ringlog_ipc::instance::PIPE_DEAD_LETTERS),
        );
        Ok(ringlog_config::compile(&config, &Overrides::default())?)
    }

    fn supervise(&self, instance: &InstanceDir, lifecycle: &mut Lifecycle) -> Result<()> {
        let plan = self.plan(&instance.run_dir, &instance.state_dir)?;
        let echo = self.log.as_ref().map(File::try_clone).transpose()?.map_or(Echo::Stderr, Echo::File);
        let planned = Planned { plan, config: String::new(), missing: Vec::new(), tables: None };
        let (same, forked_code) = (planned.clone(), ringlog_helper::FORKED_CODE);
        let planner: Planner = Box::new(move |_, _| Ok(same.clone()));
        let stop_policy = Some(lifecycle as &mut dyn StopPolicy);
        let beginning = supervisor::Beginning::Start(None, Default::default());
        supervisor::run(Launch { planned, planner, forked_code, beginning, echo, on_ready: None, stop_policy })
    }

    fn say(&self, text: &str) {
        say(self.log.as_ref(), text);
    }
}

fn say(log: Option<&File>, text: &str) {
    let _ = match log {
        Some(mut log) => log.write_all(format!("{} {NAME}: {text}\n", jiff::Timestamp::now()).as_bytes()),
        None => io::stderr().write_all(format!("{NAME}: {text}\n").as_bytes()),
    };
}

fn open_log(path: &Path) -> Result<File> {
    let flags = OFlag::O_WRONLY | OFlag::O_APPEND | OFlag::O_CREAT;
    let open = || SafePath::find(&std::path::absolute(path)?, Some(0o755))?.open(flags, 0o640);
    open().with_context(|| format!("cannot open the log {}", path.display()))
}

fn block_signals() -> nix::Result<()> {
    use Signal::*;
    SigSet::from_iter([SIGHUP, SIGINT, SIGTERM, SIGUSR1, SIGUSR2]).thread_block()
}
