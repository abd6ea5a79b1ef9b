//! The processes that start handlers. They are forked before the supervisor has its seccomp filter, which would
//! otherwise pass to every handler. Only a launcher can make another one, so a config with handlers gets a spare.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use nix::unistd::Pid;
use ringlog_ipc::handover::Passed;
use ringlog_ipc::helper::{Granted, ToLauncher};
use ringlog_ipc::{Failure, wire};
use ringlog_plan::ProgramTarget;
use ringlog_sys::channel::Channel;
use ringlog_sys::poll::wait_readable;
use ringlog_sys::process::spawn_helper;

use crate::daemon::Daemon;

const LAUNCH_TIMEOUT: Duration = Duration::from_secs(5);
const EXIT_TIMEOUT: Duration = Duration::from_millis(500);

/// A launcher never writes to its channel, so one that is readable has closed.
#[derive(Default, serde::Serialize, serde::Deserialize)]
pub struct Launchers {
    /// The first gets the requests.
    channels: Vec<Passed<Channel>>,
    /// How often the two have changed places.
    switches: u64,
}

pub struct Pending {
    /// The handler runs once it gets a message on this, and exits if that is dropped first.
    pub reply: Channel,
    due: Instant,
    switches: u64,
}

impl Launchers {
    /// Forks one from the supervisor, unless there is one.
    pub fn start(&mut self, daemon: &Daemon) -> io::Result<()> {
        self.forget_the_dead();
        if self.channels.is_empty() {
            let (ours, theirs) = Channel::pair()?;
            spawn_helper(&[theirs.as_fd()], || (daemon.forked_code.launcher)(&theirs))?;
            self.channels.push(Passed(ours));
            if daemon.confinement.has_filter == Some(true) {
                tracing::warn!(
                    "every launcher was killed, so new handlers inherit the supervisor's seccomp filter and cannot \
                     run setuid programs; restart the daemon to undo that"
                );
            }
        }
        Ok(())
    }

    pub fn launch(&self, target: &ProgramTarget, stdout: Option<BorrowedFd>) -> io::Result<Pending> {
        let reply = self.ask(0, &ToLauncher::Launch(target.clone()), stdout)?;
        Ok(Pending { reply, due: Instant::now() + LAUNCH_TIMEOUT, switches: self.switches })
    }

    /// Starts a program that needs no watching. Returns its standard output and error.
    pub fn pipe_from(&mut self, daemon: &Daemon, program: &ToLauncher) -> Granted<()> {
        let (output, stdout) = self.start(daemon).and_then(|()| io::pipe())?;
        Ok(((), vec![output.into(), self.ask(0, program, Some(stdout.as_fd()))?.into()]))
    }

    /// The handler and its pipes. None while the launcher is at work. One that does not answer makes way for the other.
    pub fn outcome(&mut self, request: &Pending) -> Option<Granted<Pid>> {
        match wire::receive::<Result<i32, Failure>>(&request.reply, 3) {
            Ok(None) if Instant::now() < request.due => return None,
            Ok(Some((result, pipes))) => {
                return Some(result.map(|pid| (Pid::from_raw(pid), pipes)).map_err(Into::into));
            }
            _ if request.switches == self.switches => {
                self.channels.reverse();
                self.switches += 1;
            }
            _ => {}
        }
        Some(Err(io::Error::other("its launcher did not answer")))
    }

    /// Has each go on in another binary. One that cannot stays as it is.
    pub fn execute(&self, binary: &File) {
        let asked =
            (0..self.channels.len()).flat_map(|index| self.ask(index, &ToLauncher::Execute, Some(binary.as_fd())));
        Vec::from_iter(asked).into_iter().for_each(|done| _ = wait_readable(done, EXIT_TIMEOUT));
    }

    /// Returns the channel that goes with the request.
    fn ask(&self, index: usize, request: &ToLauncher, file: Option<BorrowedFd>) -> io::Result<Channel> {
        let (launcher, (ours, theirs)) =
            (self.channels.get(index).ok_or(io::ErrorKind::NotConnected)?, Channel::pair()?);
        wire::send(launcher, request, &Vec::from_iter([theirs.as_fd()].into_iter().chain(file))).map(|()| ours)
    }

    pub fn keep_a_spare(&mut self, daemon: &Daemon) {
        self.forget_the_dead();
        if self.channels.len() == 1 && daemon.confinement.has_filter == Some(true) && daemon.plan.runs_programs() {
            // The next tick tries again.
            self.channels.extend(self.ask(0, &ToLauncher::Copy, None).map(Passed));
        }
    }

    pub fn finish(self) {
        for launcher in &self.channels {
            // One that does not exit now does so when the supervisor has.
            let _ = socket2::SockRef::from(launcher).shutdown(std::net::Shutdown::Write);
            let _ = wait_readable(launcher, EXIT_TIMEOUT);
        }
    }

    fn forget_the_dead(&mut self) {
        let dead = self.channels.extract_if(.., |launcher| wait_readable(&*launcher, Duration::ZERO).unwrap_or(false));
        dead.for_each(|_| tracing::warn!("a launcher of handlers has died"));
    }
}
