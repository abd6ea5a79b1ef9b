//! The supervisor: owns the sockets and queues, starts the children, and replaces those that die or stall.
//!
//! It is the only process that stays root. It never parses a message, never blocks, and trusts nothing that a
//! child says. A SIGKILL ends the children with it, and leaves the queues in `run_dir` for the next start.

mod assign;
mod attendant;
mod changeover;
mod children;
mod chores;
mod completion;
mod control;
mod diagnostics;
mod handlers;
mod health;
mod inheritance;
mod ledger;
mod privileges;
mod reports;
mod services;
mod socket_file;
mod sources;
mod status;
mod storage;
mod upkeep;
mod watchdog;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use ringlog_plan::Plan;
use ringlog_sys::poll::PollSet;

pub use attendant::{Attendant, Scene, Wish};
pub use completion::Complete;
pub use diagnostics::Echo;

use changeover::Changeover;
use children::{Launcher, Slot};
use ringlog_ipc::instance::Instance;
use ringlog_queue::store::QueueStore;
use sources::Sources;

const TICK: Duration = Duration::from_millis(250);
/// A start does not wait longer than this for a child that is, say, opening a file on a dead mount.
const START_TIMEOUT: Duration = Duration::from_secs(5);

/// How the supervisor is to run.
pub struct Launch {
    pub plan: Plan,
    /// Makes the plan again, for a reload.
    pub replan: Box<dyn Fn() -> Result<Plan>>,
    /// None writes no pid file.
    pub pid_file: Option<PathBuf>,
    pub echo: Echo,
    /// Called once everything listens.
    pub on_ready: Option<Box<dyn FnOnce()>>,
}

struct Supervisor {
    plan: Plan,
    replan: Box<dyn Fn() -> Result<Plan>>,
    complete: Complete,
    instance: Instance,
    sources: Sources,
    queues: QueueStore,
    launcher: Launcher,
    slots: Vec<Slot>,
    changeover: Option<Changeover>,
    reload_again: bool,
    helpers: services::Helpers,
    handlers: handlers::Handlers,
    chores: chores::Chores,
    control: control::Server,
    diagnostics: diagnostics::Diagnostics,
    ledger: ledger::Ledger,
    lookout: upkeep::Lookout,
    /// Set while the children start for the first time.
    starting_until: Option<Instant>,
    /// The microsecond of the start, which tells this run from earlier ones.
    run: u64,
    /// Standard input was the only input, and has ended.
    input_ended: bool,
    /// Set to end the loop.
    outcome: Option<Result<()>>,
}

/// Runs the daemon until it is told to stop.
pub fn run(launch: Launch, complete: Complete) -> Result<()> {
    supervise(launch, complete, None)
}

/// Runs until `attendant` says to stop. Only problems are echoed, under the program's `name`.
pub fn run_attended(launch: Launch, name: &'static str, attendant: &mut dyn Attendant) -> Result<()> {
    supervise(launch, Box::new(|_| None), Some((name, attendant)))
}

fn supervise(
    launch: Launch,
    complete: Complete,
    mut attended: Option<(&'static str, &mut dyn Attendant)>,
) -> Result<()> {
    let Launch { plan, replan, pid_file, echo, mut on_ready } = launch;
    let signals = take_signals()?;
    prepare_process()?;
    let diagnostics = diagnostics::Diagnostics::capture(echo, attended.as_ref().map(|(name, _)| *name));
    let mut supervisor = Supervisor::start(plan, replan, pid_file, diagnostics)?;
    supervisor.complete = complete;
    supervisor.handlers.share_stdout = attended.is_some();
    if attended.is_none() {
        supervisor.lookout = upkeep::Lookout::new();
        supervisor.post_lookout();
    }
    let (mut poll, mut tick_at) = (PollSet::default(), Instant::now());
    let outcome = loop {
        supervisor.advance_changeover();
        supervisor.start_due_children();
        if supervisor.has_just_started() {
            supervisor.announce_start();
            on_ready.take().into_iter().for_each(|on_ready| on_ready());
        }
        if tick_at <= Instant::now() {
            supervisor.tick();
            tick_at = Instant::now() + supervisor.tick_length();
        }
        supervisor.diagnostics.flush();
        if let Some(outcome) = supervisor.outcome.take() {
            break outcome;
        }
        poll.clear();
        poll.readable(&signals);
        poll.until(tick_at);
        match &mut attended {
            Some((_, attendant)) => supervisor.consult(*attendant, &mut poll),
            None if supervisor.input_ended => supervisor.stop_at_end_of_input(),
            None => {}
        }
        supervisor.register(&mut poll);
        supervisor.lookout.wait(&mut poll)?;
        supervisor.read_reports();
        supervisor.handlers.attend();
        while let Some(signal) = signals.read_signal()? {
            match (Signal::try_from(signal.ssi_signo as i32)?, &mut attended) {
                (signal, Some((_, attendant))) if signal != Signal::SIGCHLD => attendant.signal(signal),
                (signal, _) => supervisor.handle_signal(signal),
            }
        }
        if supervisor.starting_until.is_none() {
            supervisor.serve_control();
        }
    };
    let closed = supervisor.close();
    outcome.and(closed)
}

fn prepare_process() -> Result<()> {
    let (_, most_descriptors) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most_descriptors, most_descriptors)?;
    // Modes are always given in full.
    nix::sys::stat::umask(nix::sys::stat::Mode::empty());
    Ok(())
}

impl Supervisor {
    fn start(
        plan: Plan,
        replan: Box<dyn Fn() -> Result<Plan>>,
        pid_file: Option<PathBuf>,
        diagnostics: diagnostics::Diagnostics,
    ) -> Result<Self> {
        let mut instance = Instance::claim(&plan.settings)?;
        let launcher = Launcher::new().context("cannot open this program's own file")?;
        let sources = Sources::default().prepare(&plan)?;
        let queues = QueueStore::open(&plan.settings.run_dir, &plan.settings.state_dir)?;
        let control = control::Server::bind(&instance)?;
        instance.write_pid_file(pid_file)?;
        let mut supervisor = Supervisor {
            plan: plan.clone(),
            replan,
            complete: Box::new(|_| None),
            instance,
            sources: Sources::default(),
            queues,
            launcher,
            slots: Vec::new(),
            changeover: None,
            reload_again: false,
            helpers: Default::default(),
            handlers: Default::default(),
            chores: Default::default(),
            control,
            diagnostics,
            ledger: Default::default(),
            lookout: Default::default(),
            starting_until: Some(Instant::now() + START_TIMEOUT),
            run: ringlog_sys::clock::now() as u64,
            input_ended: false,
            outcome: None,
        };
        supervisor.follow_waiting_lines();
        supervisor.adopt(plan, sources)?;
        privileges::keep_what_is_needed(&supervisor.plan)?;
        Ok(supervisor)
    }

    fn has_just_started(&mut self) -> bool {
        let all_ready = self.changeover.is_none() && self.slots.iter().all(Slot::is_ready);
        let healthy = self.outcome.is_none() && !self.is_stopping();
        healthy && self.starting_until.take_if(|until| all_ready || *until <= Instant::now()).is_some()
    }

    fn announce_start(&mut self) {
        tracing::info!("ringlogd {} started", env!("CARGO_PKG_VERSION"));
        self.ledger.post(self.status(), &self.instance);
        self.diagnostics.flush();
    }

    fn register(&mut self, poll: &mut PollSet) {
        self.slots.iter().for_each(|slot| slot.register(poll));
        self.handlers.register(poll);
        self.changeover.iter().for_each(|changeover| poll.until(changeover.deadline));
        if self.starting_until.is_none() {
            self.control.register(poll);
        }
    }

    fn tick_length(&self) -> Duration {
        TICK.min(self.plan.settings.watchdog / 4)
    }

    fn tick(&mut self) {
        self.check_for_stalls();
        self.sources.join_groups();
        self.repair_queues();
        if self.changeover.is_none() {
            self.remove_drained_queues();
            self.tick_storage();
        }
        if self.changeover.is_none() {
            self.repair_if_due();
        }
        if self.changeover.is_none() {
            self.complete_plan();
        }
        self.sync_spools(false);
        self.do_chores();
        self.tick_handlers();
        if self.starting_until.is_none() {
            let status = self.status();
            self.note_progress(&status);
            self.ledger.announce_losses(&status);
            self.tick_control(&status);
            self.ledger.post(status, &self.instance);
        }
    }

    fn handle_signal(&mut self, signal: Signal) {
        match signal {
            Signal::SIGCHLD => self.reap(),
            Signal::SIGHUP => drop(self.reload()),
            Signal::SIGUSR1 => self.plan.settings.on_usr1.into_iter().for_each(|action| self.act(action)),
            Signal::SIGUSR2 => self.plan.settings.on_usr2.into_iter().for_each(|action| self.act(action)),
            _ => self.stop(),
        }
    }

    fn close(mut self) -> Result<()> {
        self.slots.iter_mut().for_each(|slot| slot.kill("the daemon is ending"));
        self.helpers.kill_all();
        // It answers nothing while it waits for the handlers.
        self.ledger.post(self.status(), &self.instance);
        self.end_handlers();
        self.repair_queues();
        self.post_last_metrics();
        self.ledger.announce_all_losses(&self.status());
        self.diagnostics.flush();
        self.diagnostics.detach();
        self.sources.unlink_all();
        let synced = self.sync_spools_now();
        let closed = self.queues.close(&self.waiting_lines()).and(synced);
        self.diagnostics.flush();
        closed
    }
}

fn take_signals() -> Result<SignalFd> {
    use Signal::*;
    let taken = SigSet::from_iter([SIGCHLD, SIGHUP, SIGINT, SIGTERM, SIGUSR1, SIGUSR2]);
    (taken | SIGXFSZ).thread_block()?;
    // An ignored SIGCHLD is inherited, and would have the kernel reap the children unseen.
    ringlog_sys::process::default_child_signal();
    Ok(SignalFd::with_flags(&taken, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?)
}
