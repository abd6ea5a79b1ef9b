//! The supervisor's end of the reapers, of which each user with handlers has one.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use ringlog_ipc::handlers::MAX_REPORT_BYTES;
use ringlog_ipc::helper::{FromReaper, ToReaper};
use ringlog_ipc::wire::{self, printable};
use ringlog_plan::Account;
use ringlog_sys::channel::Channel;
use ringlog_sys::poll::wait_readable;
use ringlog_sys::process::spawn_helper;

use crate::daemon::Daemon;

const MESSAGES_IN_A_ROW: usize = 256;
const EXIT_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Reaper {
    /// None once it has been reaped.
    pub pid: Option<Pid>,
    pub user: Option<Account>,
    pub channel: Channel,
    /// Those whose handlers it has been told of.
    outputs: Vec<String>,
    pub is_gone: bool,
}

impl Reaper {
    pub fn start(daemon: &Daemon, user: &Option<Account>) -> io::Result<Self> {
        let (channel, theirs) = Channel::pair()?;
        let pid = spawn_helper(&[theirs.as_fd()], || (daemon.forked_code.reaper)(&theirs, user))?;
        Ok(Reaper { pid: Some(pid), user: user.clone(), channel, outputs: Vec::new(), is_gone: false })
    }

    /// One that does not take the message is replaced, and its successor told of every handler.
    pub fn send(&mut self, message: &ToReaper, descriptors: &[BorrowedFd]) {
        if let ToReaper::Started { output, .. } = message
            && !self.outputs.contains(output)
        {
            self.outputs.push(output.clone());
        }
        self.is_gone |= wire::send(&self.channel, message, descriptors).is_err();
    }

    /// Logs what it says. Returns each handler that it has finished with, and that handler's last line.
    pub fn read(&mut self) -> Vec<(Pid, Option<String>)> {
        let mut ended = Vec::new();
        for _ in 0..MESSAGES_IN_A_ROW {
            match wire::receive(&self.channel, 0) {
                Ok(Some((FromReaper::Log { output, text }, _))) if self.outputs.contains(&output) => {
                    warn(&output, text)
                }
                Ok(Some((FromReaper::Ended { pid, last_line }, _))) => {
                    ended.push((Pid::from_raw(pid), last_line.map(|line| printable(&line, MAX_REPORT_BYTES))))
                }
                other => {
                    self.is_gone |= !matches!(other, Ok(None));
                    break;
                }
            }
        }
        ended
    }

    /// Waits a moment for its last words.
    pub fn finish(mut self) {
        self.send(&ToReaper::Finish, &[]);
        let start = Instant::now();
        while !self.is_gone
            && wait_readable(&self.channel, EXIT_TIMEOUT.saturating_sub(start.elapsed())).unwrap_or(false)
        {
            self.read();
            self.is_gone |= start.elapsed() >= EXIT_TIMEOUT;
        }
    }
}

/// A reaper that outlived its channel would end the handlers.
impl Drop for Reaper {
    fn drop(&mut self) {
        self.pid.iter().for_each(|&pid| _ = kill(pid, Signal::SIGKILL));
    }
}

pub fn warn(output: &str, text: String) {
    tracing::warn!("output {output}: {text}");
}
