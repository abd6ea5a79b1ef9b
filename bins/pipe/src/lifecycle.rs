//! When an instance stops, and what it does for other instances until then.

use std::fs::File;
use std::io::{self, PipeReader};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use nix::sys::prctl;
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, dup2_stdin, getpid, getppid};
use ringlog_supervisor::{Decision, Snapshot, StopPolicy};
use ringlog_sys::poll::wait_readable;
use ringlog_sys::process::spawn_helper;

use super::directory::InstanceDir;
use super::input::InputLock;
use super::{Pipe, block_signals};

const SCAN_INTERVAL: Duration = Duration::from_millis(250);
/// Between drainers, since one that has failed would fail again.
const DRAINER_PAUSE: Duration = Duration::from_secs(2);
/// How often it checks while it waits to stop.
const STOP_POLL: Duration = Duration::from_millis(10);

pub struct Lifecycle<'a> {
    pipe: &'a Pipe,
    instance: &'a InstanceDir,
    /// None for an instance that only drains another's directory.
    pub input: Option<OwnInput>,
    pub deadline: Option<Instant>,
    interrupted: bool,
    delivered: u64,
    /// Since when the input has ended, and handlers have only failed.
    failing_since: Option<Instant>,
}

/// What an instance with an input of its own holds.
pub struct OwnInput {
    lock: Option<InputLock>,
    fifo_writer: Option<File>,
    pub drainer: Option<Drainer>,
    scan_at: Instant,
    /// Directories whose draining began at the end of the input. They get no second try if that fails.
    tried: Vec<std::path::PathBuf>,
}

impl OwnInput {
    pub fn new(lock: Option<InputLock>, fifo_writer: Option<File>) -> Self {
        OwnInput { lock, fifo_writer, drainer: None, scan_at: Instant::now(), tried: Vec::new() }
    }

    /// Looks for lines that others have left behind.
    fn scan(&mut self, pipe: &Pipe, instance: &InstanceDir, input_ended: bool) {
        if self.drainer.take_if(|drainer| drainer.is_over(Duration::ZERO)).is_some() {
            self.scan_at = Instant::now() + DRAINER_PAUSE;
        }
        if self.drainer.is_some() || (self.scan_at > Instant::now() && !input_ended) {
            return;
        }
        self.scan_at = Instant::now() + SCAN_INTERVAL;
        if !input_ended {
            let _ = pipe.dir.point_at(instance, false);
        }
        let abandoned = pipe.dir.take_abandoned(Some(instance));
        let Some(abandoned) = abandoned.filter(|other| !self.tried.contains(&other.run_dir)) else { return };
        self.tried.extend(input_ended.then(|| abandoned.run_dir.clone()));
        match Drainer::start(pipe, abandoned) {
            Ok(drainer) => self.drainer = Some(drainer),
            Err(error) => tracing::warn!("cannot adopt the lines that an earlier instance left: {error}"),
        }
    }
}

impl<'a> Lifecycle<'a> {
    pub fn new(pipe: &'a Pipe, instance: &'a InstanceDir, input: Option<OwnInput>) -> Self {
        Lifecycle { pipe, instance, input, deadline: None, interrupted: false, delivered: 0, failing_since: None }
    }

    fn has_given_up(&mut self, snapshot: &Snapshot) -> bool {
        let progressed = std::mem::replace(&mut self.delivered, snapshot.settled) != snapshot.settled;
        let failing = snapshot.input_ended && snapshot.failing && !progressed;
        self.failing_since = failing.then(|| self.failing_since.unwrap_or_else(Instant::now));
        self.failing_since.is_some_and(|since| since.elapsed() >= self.pipe.options.linger.0)
    }
}

impl StopPolicy for Lifecycle<'_> {
    fn program(&self) -> &'static str {
        super::NAME
    }

    /// Servers send HUP and USR1 to their whole process group, so those mean nothing.
    fn signal(&mut self, signal: Signal) {
        if matches!(signal, Signal::SIGTERM | Signal::SIGINT) {
            let at_once = self.input.is_none() || (signal == Signal::SIGINT && self.interrupted);
            let deadline = Instant::now() + if at_once { Duration::ZERO } else { self.pipe.options.deadline.0 };
            self.deadline = Some(self.deadline.map_or(deadline, |earlier| earlier.min(deadline)));
            self.interrupted |= signal == Signal::SIGINT;
            self.input.iter_mut().for_each(|input| input.fifo_writer = None);
        }
    }

    fn decide(&mut self, snapshot: &Snapshot) -> Decision {
        let mut must_stop = self.has_given_up(snapshot) || self.deadline.is_some_and(|at| at <= Instant::now());
        let mut is_done = snapshot.input_ended && !snapshot.queued;
        if let Some(input) = &mut self.input {
            input.lock.take_if(|_| snapshot.input_ended || !snapshot.reading);
            // A successor is there to read the same pipe.
            must_stop |= self.deadline.is_some() && input.lock.as_ref().is_some_and(InputLock::is_awaited);
            if self.deadline.is_none() && !must_stop && snapshot.reading {
                input.scan(self.pipe, self.instance, snapshot.input_ended);
            }
            input.drainer.iter().filter(|_| must_stop).for_each(Drainer::stop);
            is_done &= input.drainer.as_ref().is_none_or(|drainer| drainer.is_over(Duration::ZERO));
        }
        match (must_stop, is_done) {
            (false, false) if snapshot.input_ended || self.deadline.is_some() => Decision::LookAgainIn(STOP_POLL),
            (false, false) => Decision::LookAgainIn(SCAN_INTERVAL),
            _ => Decision::Stop { unhurried: is_done && self.deadline.is_none() },
        }
    }
}

/// Delivers the lines that another instance left behind. A copy of this process, with an empty input, runs in the
/// abandoned directory until that is drained. So no file is moved, and a SIGKILL leaves it like any other.
pub struct Drainer {
    pid: Pid,
    /// Its other end closes when the copy exits.
    alive: PipeReader,
}

impl Drainer {
    fn start(pipe: &Pipe, instance: InstanceDir) -> io::Result<Self> {
        let ((alive, held), (nothing, _), parent) = (io::pipe()?, io::pipe()?, getpid());
        let (claim, log) = (instance.claim.try_clone()?, pipe.log.as_ref().map(File::as_fd));
        let kept: Vec<_> = [claim.as_fd(), held.as_fd(), nothing.as_fd()].into_iter().chain(log).collect();
        let pid = spawn_helper(&kept, || {
            let prepared = block_signals().and_then(|()| dup2_stdin(&nothing));
            if prepared.and_then(|()| prctl::set_pdeathsig(Signal::SIGTERM)).is_err() || getppid() != parent {
                return 1;
            }
            let drained = pipe.supervise(&instance, &mut Lifecycle::new(pipe, &instance, None));
            i32::from(drained.inspect_err(|error| pipe.say(&format!("{error:#}"))).is_err())
        })?;
        Ok(Drainer { pid, alive })
    }

    pub fn is_over(&self, within: Duration) -> bool {
        wait_readable(&self.alive, within).unwrap_or(true)
    }

    pub fn stop(&self) {
        if !self.is_over(Duration::ZERO) {
            let _ = kill(self.pid, Signal::SIGTERM);
        }
    }
}
