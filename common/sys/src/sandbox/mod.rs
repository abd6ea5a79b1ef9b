//! The layers of a child's sandbox: resource limits, Landlock and seccomp. Each binds the calling thread and
//! those that it starts, for good, and needs `no_new_privs` to be set.

mod calls;
mod landlock;
mod seccomp;
mod violation;

use std::io;

pub use calls::Ability;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
pub use seccomp::{allow_only, confine_supervisor, supervisor_calls};
pub use violation::report_violations;

pub use self::landlock::{Landlocked, PathAccess, Ports, Reach};

/// Forbids core dumps, locked memory and message queues; and new processes or threads, unless `threads`.
/// `memory` bounds private memory, which rings are not.
pub fn limit_resources(threads: bool, memory: Option<u64>) -> io::Result<()> {
    let limits = [
        (Resource::RLIMIT_CORE, Some(0)),
        (Resource::RLIMIT_MEMLOCK, Some(0)),
        (Resource::RLIMIT_MSGQUEUE, Some(0)),
        (Resource::RLIMIT_RTPRIO, Some(0)),
        (Resource::RLIMIT_NPROC, (!threads).then_some(0)),
        (Resource::RLIMIT_DATA, memory),
    ];
    for (resource, most) in limits {
        let Some(most) = most else { continue };
        let most = getrlimit(resource)?.0.min(most as _);
        setrlimit(resource, most, most)?;
    }
    Ok(())
}
