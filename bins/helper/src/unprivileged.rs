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
pub fn give_up_root(user: Option<&Account>) -> anyhow::Result<()> {
    ringlog_sys::process::leave_shared_memory()?;
    if geteuid().is_root() {
        let (uid, gid) = user.map_or((Account::NOBODY, Account::NOBODY), |user| (user.uid, user.gid));
        // Where a container forbids this, no child or handler can run as that user either, and this process must
        // live to say so. It still gives up every capability.
        let _ = become_user(uid, gid);
    }
    Ok(renounce_privileges()?)
}

pub fn spawn<T: Serialize + DeserializeOwned>(
    user: Option<&Account>,
    kept: &[BorrowedFd],
    limit: Option<Duration>,
    job: impl FnOnce() -> T,
) -> io::Result<Unprivileged<T>> {
    let confine = || -> anyhow::Result<()> {
        give_up_root(user)?;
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
