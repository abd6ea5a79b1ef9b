//! A job that runs in a forked process, since it may hang or must give up privileges, and sends back one result.

use std::io;
use std::marker::PhantomData;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::Pid;
use ringlog_sys::channel::Channel;
use ringlog_sys::poll::{PollSet, wait_readable};
use ringlog_sys::process::spawn_helper;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::wire;

/// Dropping it kills the process.
pub struct Task<T> {
    pid: Pid,
    channel: Channel,
    limit: Option<(Duration, Instant)>,
    result: PhantomData<T>,
}

impl<T: Serialize + DeserializeOwned> Task<T> {
    /// The job holds only the descriptors `kept`.
    pub fn spawn(kept: &[BorrowedFd], limit: Option<Duration>, job: impl FnOnce() -> T) -> io::Result<Self> {
        let (channel, theirs) = Channel::pair()?;
        let run = || {
            let dies_with_parent = nix::sys::prctl::set_pdeathsig(Signal::SIGKILL).map_err(io::Error::from);
            dies_with_parent.and_then(|()| wire::send(&theirs, &job(), &[])).is_err().into()
        };
        let pid = spawn_helper(&[kept, &[theirs.as_fd()]].concat(), run)?;
        Ok(Task { pid, channel, limit: limit.map(|limit| (limit, Instant::now() + limit)), result: PhantomData })
    }

    pub fn register(&self, poll: &mut PollSet) {
        poll.readable(&self.channel);
        self.limit.iter().for_each(|(_, deadline)| poll.until(*deadline));
    }

    /// None while it is at work. The error is `TimedOut` past its limit, and `UnexpectedEof` if its process died.
    pub fn result(&self) -> Option<io::Result<T>> {
        let late = self.limit.filter(|(_, deadline)| *deadline <= Instant::now()).map(|(limit, _)| {
            Err(io::Error::new(io::ErrorKind::TimedOut, format!("it took more than {} s", limit.as_secs())))
        });
        wire::receive(&self.channel, 1).transpose().map(|received| received.map(|(value, _)| value)).or(late)
    }

    /// [`Self::result`], which also takes a task that has ended out of its place.
    pub fn take_result(task: &mut Option<Self>) -> Option<io::Result<T>> {
        task.as_ref()?.result().inspect(|_| *task = None)
    }

    /// Sleeps until there is a result. `on_wake` is called in between, and may add to what ends the sleep.
    pub fn wait(self, mut on_wake: impl FnMut(&mut PollSet)) -> io::Result<T> {
        loop {
            let mut poll = PollSet::default();
            on_wake(&mut poll);
            if let Some(result) = self.result() {
                let pid = self.pid;
                drop(self);
                // One that is late may be stuck in the kernel. The wait fails only if the process has been reaped.
                let is_late = result.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::TimedOut);
                let _ = waitpid(pid, is_late.then_some(WaitPidFlag::WNOHANG));
                return result;
            }
            self.register(&mut poll);
            poll.wait()?;
        }
    }
}

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        // Once the channel has closed, the pid may be another process's.
        if !wait_readable(&self.channel, Duration::ZERO).unwrap_or(true) {
            let _ = kill(self.pid, Signal::SIGKILL);
        }
    }
}
