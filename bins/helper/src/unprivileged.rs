//! Runs a job that parses, formats or looks up names in a process that has given up root.

use std::io;
use std::os::fd::BorrowedFd;
use std::time::Duration;

use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::Signal;
use nix::unistd::geteuid;
use ringlog_ipc::task::Task;
use ringlog_plan::Account;
use ringlog_sys::privilege::{become_user, renounce_privileges};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// The most private memory that such a process may have.
pub const MAX_MEMORY: u64 = 1 << 30;

pub struct Unprivileged<T>(Task<Result<T, String>>);

/// Root becomes `user`, or else the overflow uid, which is `nobody`.
pub fn spawn<T: Serialize + DeserializeOwned>(
    user: Option<&Account>,
    kept: &[BorrowedFd],
    limit: Option<Duration>,
    job: impl FnOnce() -> T,
) -> io::Result<Unprivileged<T>> {
    let confine = || -> anyhow::Result<()> {
        match user {
            Some(user) => become_user(user.uid, user.gid)?,
            // Where a container forbids this, the process still gives up every capability.
            None if geteuid().is_root() => drop(become_user(Account::NOBODY, Account::NOBODY)),
            None => {}
        }
        renounce_privileges()?;
        ringlog_sys::sandbox::limit_resources(true, Some(MAX_MEMORY))?;
        // Changing uid clears this.
        Ok(set_pdeathsig(Signal::SIGKILL)?)
    };
    Task::spawn(kept, limit, || confine().map(|()| job()).map_err(|error| error.to_string())).map(Unprivileged)
}

impl<T: Serialize + DeserializeOwned> Unprivileged<T> {
    /// As [`Task::wait`].
    pub fn wait(self, on_wake: impl FnMut(&mut ringlog_sys::poll::PollSet)) -> io::Result<T> {
        self.0.wait(on_wake)?.map_err(io::Error::other)
    }
}
