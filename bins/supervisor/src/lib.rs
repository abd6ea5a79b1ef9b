//! The supervisor: owns the sockets and queues, starts the children, and replaces those that die or stall.
//!
//! It stays root, under a seccomp filter. It parses no message, config, pattern or certificate, and trusts nothing that
//! a child says. What may hang runs in a forked process; only its own directories and the opening of inputs can hold
//! it up. A SIGKILL ends the children with it, and leaves the queues in `run_dir` for the next start.

mod children;
mod config_monitor;
mod control;
mod daemon;
mod descriptors;
mod handlers;
mod health;
mod host_monitor;
mod messages;
mod reload;
mod requests;
mod sources;
mod spool_sync;
mod status;
mod stop_policy;
mod storage;
mod timers;
mod upgrade;
mod upgrader;
mod watchdog;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use daemon::Daemon;
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::wait::{WaitPidFlag, waitpid};
use reload::Reloader;
use ringlog_ipc::activation::ServiceManager;
pub use ringlog_ipc::assign::{assignments, provide_queues};
use ringlog_ipc::handover::Handover;
use ringlog_ipc::helper::ForkedCode;
use ringlog_ipc::instance::Instance;
pub use ringlog_ipc::own_log::Echo;
use ringlog_ipc::own_log::OwnLog;
use ringlog_ipc::planner::{Planned, Planner};
pub use ringlog_ipc::stop_policy::{Decision, Snapshot, StopPolicy};
use ringlog_ipc::upgrade::go_back;
use ringlog_plan::SandboxMode;
use ringlog_queue::store::QueueStore;
use ringlog_sys::poll::PollSet;
use sources::{Paths, Sources};

/// A start does not wait longer than this for a child that is, say, opening a file on a dead mount.
const START_TIMEOUT: Duration = Duration::from_secs(5);

/// How the supervisor is to run.
pub struct Launch<'a> {
    pub planned: Planned,
    pub planner: Planner,
    pub forked_code: ForkedCode,
    pub beginning: Beginning,
    pub echo: Echo,
    /// Called once everything listens.
    pub on_ready: Option<Box<dyn FnOnce()>>,
    /// For a program other than the daemon. It has no seccomp filter, and does not follow changes on the host.
    pub stop_policy: Option<&'a mut dyn StopPolicy>,
}

pub enum Beginning {
    /// With the pid file, if one is to be written.
    Start(Option<PathBuf>, ServiceManager),
    /// An earlier binary has executed this one. The flag says that the config's files differ from the plan.
    Upgrade(Handover, bool),
}

/// Each part keeps the state of one job, and is lent the [`Daemon`] to do it on.
struct Supervisor {
    daemon: Daemon,
    reloader: Reloader,
    requests: requests::Requests,
    control: control::Server,
    timers: timers::Timers,
    monitor: Option<host_monitor::HostMonitor>,
    upgrader: upgrader::Upgrader,
}

/// Runs until it is told to stop.
pub fn run(launch: Launch) -> Result<()> {
    let Launch { planned, planner, forked_code, beginning, echo, mut on_ready, mut stop_policy } = launch;
    let signals = prepare_process()?;
    let own_log = OwnLog::capture(echo, stop_policy.as_ref().map(|policy| policy.program()));
    let (plan, is_daemon) = (planned.plan.clone(), stop_policy.is_none());
    let open_queues = || QueueStore::open(&plan.settings.run_dir, &plan.settings.state_dir);
    let mut supervisor = match beginning {
        Beginning::Start(pid_file, mut manager) => {
            let mut instance = Instance::claim(&plan.settings)?;
            manager.release_unused(&plan);
            let none = Sources::new(manager);
            let (sources, queues) = (none.prepare(&plan)?, open_queues()?);
            instance.open(pid_file)?;
            let daemon = Daemon::new(planned, (instance, none, queues), planner, forked_code, own_log)?;
            Supervisor::new(daemon, sources, is_daemon)?.confined(is_daemon)?
        }
        Beginning::Upgrade(mut handover, differs) => {
            let queues = open_queues().and_then(|mut queues| provide_queues(&plan, &mut queues).map(|_| queues));
            let queues = queues.map_err(|error| go_back(&mut handover, error))?;
            let held = (handover.take("instance")?, Sources::take_over(&mut handover)?, queues);
            let mut daemon = Daemon::new(planned, held, planner, forked_code, own_log)?;
            daemon.take_over(&mut handover);
            let sources = daemon.sources.repair(&plan, Paths::None)?;
            let mut supervisor = Supervisor::new(daemon, sources, is_daemon)?;
            supervisor.take_over(&mut handover, differs);
            supervisor
        }
    };
    drop(plan);
    let (mut poll, mut tick_at, start_by) = (PollSet::default(), Instant::now(), Instant::now() + START_TIMEOUT);
    let outcome = loop {
        supervisor.advance();
        if supervisor.has_just_started(start_by) {
            on_ready.take().into_iter().for_each(|on_ready| on_ready());
            supervisor.daemon.sources.store();
            supervisor.end_upgrade();
        }
        if tick_at <= Instant::now() {
            supervisor.tick();
            tick_at = Instant::now() + supervisor.daemon.tick_length();
        }
        supervisor.advance_upgrade();
        let Supervisor { daemon, reloader, requests, control, upgrader, .. } = &mut supervisor;
        daemon.own_log.flush();
        if let Some(outcome) = daemon.outcome.take() {
            break outcome;
        }
        poll.clear();
        poll.readable(&signals);
        poll.until(tick_at);
        match &mut stop_policy {
            Some(policy) => stop_policy::consult(&mut **policy, daemon, reloader, &mut requests.handlers, &mut poll),
            None if daemon.input_ended => reloader.stop(daemon),
            None => {}
        }
        let channels = Vec::from_iter(daemon.children.iter().map(|slot| slot.register(&mut poll)));
        requests.handlers.register(&mut poll);
        reloader.register(daemon, &mut poll);
        control.register(daemon, &mut poll);
        upgrader.register(&mut poll);
        poll.wait()?;
        let ready = (0..channels.len()).filter(|&index| channels[index].is_some_and(|channel| poll.is_ready(channel)));
        ready.for_each(|index| messages::read(daemon, reloader, requests, control, index));
        while let Some(signal) = signals.read_signal()? {
            match (Signal::try_from(signal.ssi_signo as i32)?, &mut stop_policy) {
                (Signal::SIGCHLD, _) => supervisor.reap(),
                (signal, Some(policy)) => policy.signal(signal),
                (signal, None) => supervisor.handle_signal(signal),
            }
        }
        supervisor.requests.handlers.attend(&supervisor.daemon);
        supervisor.control.serve(&mut supervisor.daemon, &mut supervisor.reloader, &mut supervisor.upgrader);
    };
    outcome.and(supervisor.close())
}

impl Supervisor {
    fn new(mut daemon: Daemon, sources: Sources, is_daemon: bool) -> Result<Self> {
        let (mut reloader, plan) = (Reloader::new(), daemon.plan.clone());
        reloader.adopt(&mut daemon, plan, sources)?;
        let (requests, control, timers, upgrader) = Default::default();
        let monitor = is_daemon.then(host_monitor::HostMonitor::new);
        Ok(Supervisor { daemon, reloader, requests, control, timers, monitor, upgrader })
    }

    /// For a start. An upgrade inherits all this.
    fn confined(mut self, is_daemon: bool) -> Result<Self> {
        self.daemon.confinement.give_up_capabilities(&self.daemon.plan)?;
        self.requests.handlers.shares_stdout = !is_daemon;
        if is_daemon {
            self.upgrader.installed = ringlog_sys::exec::installed_path(&self.daemon.children.binary).ok();
            install_filter(&mut self.daemon, &mut self.requests.handlers)?;
        }
        Ok(self)
    }

    fn advance(&mut self) {
        for event in self.reloader.advance(&mut self.daemon) {
            self.control.notify(&event);
        }
        // A reload may have turned the sandbox on.
        if self.monitor.is_some()
            && let Err(error) = install_filter(&mut self.daemon, &mut self.requests.handlers)
        {
            tracing::error!("{error:#}");
        }
        self.daemon.start_due_children();
        self.control.tap_new_processes(&mut self.daemon);
    }

    fn has_just_started(&mut self, start_by: Instant) -> bool {
        let Supervisor { daemon, reloader, .. } = self;
        let all_ready = !reloader.is_changing() && daemon.children.iter().all(children::Slot::is_ready);
        let is_healthy = daemon.outcome.is_none() && !reloader.is_stopping();
        if !(daemon.is_starting && is_healthy && (all_ready || start_by <= Instant::now())) {
            return false;
        }
        daemon.is_starting = false;
        if !daemon.is_upgraded {
            tracing::info!("ringlogd {} started", env!("CARGO_PKG_VERSION"));
        }
        daemon.announce_noted_drops();
        daemon.instance.publish(&status::gather(daemon, reloader.state()));
        daemon.own_log.flush();
        true
    }

    fn tick(&mut self) {
        let Supervisor { daemon, reloader, .. } = self;
        let is_survey_due = self.timers.is_survey_due(daemon);
        watchdog::check_for_stalls(daemon, self.timers.at_rest.is_some());
        daemon.sources.join_groups();
        if is_survey_due {
            daemon.repair_queues();
            daemon.queues.free_unused();
            storage::tick(daemon, reloader);
            let status = status::gather(daemon, reloader.state());
            self.timers.tick(daemon, &status);
        }
        self.monitor.iter_mut().for_each(|monitor| monitor.tick(daemon, reloader));
        self.requests.tick(daemon);
    }

    fn reap(&mut self) {
        let Supervisor { daemon, reloader, requests, control, upgrader, .. } = self;
        while let Ok(status) = waitpid(None, Some(WaitPidFlag::WNOHANG)) {
            let Some(pid) = status.pid() else { break };
            if let Some(index) = daemon.children.index_of(pid) {
                messages::read(daemon, reloader, requests, control, index);
                daemon.child_ended(index, status);
            }
            requests.process_ended(daemon, status);
            upgrader.trial.iter_mut().for_each(|(trial, _)| trial.process_ended(status));
        }
    }

    fn handle_signal(&mut self, signal: Signal) {
        let Supervisor { daemon, reloader, .. } = self;
        match signal {
            Signal::SIGHUP => drop(reloader.reload(daemon)),
            Signal::SIGUSR1 => daemon.plan.settings.on_usr1.into_iter().for_each(|action| daemon.act(action)),
            Signal::SIGUSR2 => daemon.plan.settings.on_usr2.into_iter().for_each(|action| daemon.act(action)),
            _ => reloader.stop(daemon),
        }
    }

    fn close(self) -> Result<()> {
        let Supervisor { mut daemon, reloader, requests, mut timers, .. } = self;
        let state = reloader.state();
        drop(reloader);
        daemon.children.iter_mut().for_each(|slot| slot.kill("the daemon is ending"));
        // It answers nothing while it waits for the handlers.
        daemon.instance.publish(&status::gather(&daemon, state));
        requests.finish(&daemon);
        daemon.repair_queues();
        timers.finish(&status::gather(&daemon, state));
        daemon.close()
    }
}

/// Installs the supervisor's seccomp filter, the first time that a plan asks for a sandbox.
fn install_filter(daemon: &mut Daemon, handlers: &mut handlers::Handlers) -> Result<()> {
    let mode = daemon.plan.settings.sandbox;
    if mode == SandboxMode::Off || daemon.confinement.has_filter.is_some() {
        return Ok(());
    }
    let installed = handlers.launchers.start(daemon).and_then(|()| daemon.confinement.install_filter());
    if let Err(error) = installed {
        daemon.confinement.has_filter = Some(false);
        ensure!(
            mode != SandboxMode::Required,
            "`sandbox: Required` needs seccomp: {error}; or set `sandbox: BestEffort`"
        );
        tracing::warn!("the supervisor is running without seccomp: {error}");
    }
    Ok(())
}

fn prepare_process() -> Result<SignalFd> {
    use Signal::*;
    ringlog_sys::process::raise_descriptor_limit()?;
    // Modes are always given in full.
    nix::sys::stat::umask(nix::sys::stat::Mode::empty());
    let taken = SigSet::from_iter([SIGCHLD, SIGHUP, SIGINT, SIGTERM, SIGUSR1, SIGUSR2]);
    (taken | SIGXFSZ).thread_block()?;
    // An ignored SIGCHLD is inherited, and would have the kernel reap the children unseen.
    ringlog_sys::process::default_child_signal();
    Ok(SignalFd::with_flags(&taken, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?)
}
