//! The processes that start handlers. They are forked before the supervisor has its seccomp filter, which would
//! otherwise pass to every handler. Only a launcher can make another one, so a config with handlers gets a spare.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use nix::sys::socket::{Shutdown, shutdown};
use ringlog_ipc::helper::ToLauncher;
use ringlog_ipc::wire;
use ringlog_plan::Destination;
use ringlog_sys::channel::Channel;
use ringlog_sys::poll::wait_readable;
use ringlog_sys::process::spawn_helper;

use crate::daemon::Daemon;

const EXIT_TIMEOUT: Duration = Duration::from_millis(500);

/// A launcher never writes to its channel, so one that is readable has closed.
#[derive(Default)]
pub struct Launchers(Vec<Channel>);

impl Launchers {
    /// Forks one from the supervisor, unless there is one.
    pub fn start(&mut self, daemon: &Daemon) -> io::Result<()> {
        self.forget_the_dead();
        if self.0.is_empty() {
            let (ours, theirs) = Channel::pair()?;
            spawn_helper(&[theirs.as_fd()], || (daemon.forked_code.launcher)(&theirs))?;
            self.0.push(ours);
            if daemon.has_filter == Some(true) {
                tracing::warn!(
                    "every launcher was killed, so new handlers inherit the supervisor's seccomp filter and cannot \
                     run setuid programs; restart the daemon to undo that"
                );
            }
        }
        Ok(())
    }

    /// Returns the channel that goes with the request.
    pub fn ask(&self, request: &ToLauncher, stdout: Option<BorrowedFd>) -> io::Result<Channel> {
        let (launcher, (ours, theirs)) = (self.0.first().ok_or(io::ErrorKind::NotConnected)?, Channel::pair()?);
        wire::send(launcher, request, &Vec::from_iter([theirs.as_fd()].into_iter().chain(stdout))).map(|()| ours)
    }

    /// Has the next request go to the other one, since this one does not answer.
    pub fn switch(&mut self) {
        self.0.reverse();
    }

    pub fn keep_a_spare(&mut self, daemon: &Daemon) {
        self.forget_the_dead();
        let has_handlers = || daemon.plan.outputs.iter().any(|output| matches!(output.to, Destination::Program(_)));
        if self.0.len() == 1 && daemon.has_filter == Some(true) && has_handlers() {
            // The next tick tries again.
            self.0.extend(self.ask(&ToLauncher::Copy, None));
        }
    }

    pub fn finish(self) {
        for launcher in &self.0 {
            // One that does not exit now does so when the supervisor has.
            let _ = shutdown(std::os::fd::AsRawFd::as_raw_fd(&launcher.as_fd()), Shutdown::Write);
            let _ = wait_readable(launcher, EXIT_TIMEOUT);
        }
    }

    fn forget_the_dead(&mut self) {
        self.0.retain(|launcher| !wait_readable(launcher, Duration::ZERO).unwrap_or(false));
    }
}
