//! Giving up root.

use std::io;

use nix::errno::Errno;
use nix::sys::prctl;
use nix::unistd::{Gid, Uid, geteuid, setgroups, setresgid, setresuid};

/// Of the interface to `capget` and `capset`.
const VERSION_3: u32 = 0x2008_0522;
const CAP_NET_BIND_SERVICE: u64 = 1 << 10;

#[derive(Debug, thiserror::Error)]
pub enum DropError {
    #[error("cannot drop supplementary groups: {0}")]
    Groups(Errno),
    #[error("cannot change to gid {0}: {1}")]
    Gid(u32, Errno),
    #[error("cannot change to uid {0}: {1}")]
    Uid(u32, Errno),
    #[error("cannot drop capabilities: {0}")]
    Capabilities(io::Error),
    #[error("cannot forbid new privileges and tracing: {0}")]
    Lock(Errno),
}

/// Whether this process is root, and has to become another user or fail. It need not in a container that has left it no
/// capability but that for low ports, or in a user namespace with a single uid.
pub fn can_drop_root() -> bool {
    let is_denied = || std::fs::read("/proc/self/setgroups").is_ok_and(|text| text.starts_with(b"deny"));
    // In doubt it must try, and fail.
    geteuid().is_root() && capabilities().ok().is_none_or(|held| held & !CAP_NET_BIND_SERVICE != 0) && !is_denied()
}

/// Becomes `uid` and `gid` for good, with no other group and an empty bounding set.
pub fn become_user(uid: u32, gid: u32) -> Result<(), DropError> {
    setgroups(&[]).map_err(DropError::Groups)?;
    let group = Gid::from_raw(gid);
    setresgid(group, group, group).map_err(|error| DropError::Gid(gid, error))?;
    limit_bounding_set(0).map_err(DropError::Capabilities)?;
    let user = Uid::from_raw(uid);
    setresuid(user, user, user).map_err(|error| DropError::Uid(uid, error))
}

/// Empties the capability sets, and bars both gaining privileges and being traced or dumped.
pub fn renounce_privileges() -> Result<(), DropError> {
    set_capabilities(0).map_err(DropError::Capabilities)?;
    prctl::set_no_new_privs().and_then(|()| prctl::set_dumpable(false)).map_err(DropError::Lock)
}

/// Removes from the bounding set every capability whose bit is not in `kept`.
pub fn limit_bounding_set(kept: u64) -> io::Result<()> {
    for capability in (0..64 as libc::c_ulong).filter(|capability| kept >> capability & 1 == 0) {
        // SAFETY: these two requests take only numbers.
        let failed = unsafe {
            libc::prctl(libc::PR_CAPBSET_READ, capability, 0, 0, 0) == 1
                && libc::prctl(libc::PR_CAPBSET_DROP, capability, 0, 0, 0) != 0
        };
        if failed {
            return Err(io::Error::last_os_error());
        }
    }
    Ok(())
}

/// Sets the effective and permitted sets to `kept`. The inheritable set is emptied, and the ambient set with it.
pub fn set_capabilities(kept: u64) -> io::Result<()> {
    let header = [VERSION_3, 0];
    let sets = [kept as u32, (kept >> 32) as u32].map(|half| [half, half, 0]);
    // SAFETY: version 3 reads a header of two words and two sets of three, as laid out here.
    Errno::result(unsafe { libc::syscall(libc::SYS_capset, header.as_ptr(), sets.as_ptr()) })?;
    Ok(())
}

/// The permitted set, a bit for each capability.
pub fn capabilities() -> io::Result<u64> {
    let (mut header, mut sets) = ([VERSION_3, 0], [[0u32; 3]; 2]);
    // SAFETY: version 3 has a header of two words and writes two sets of three, as laid out here.
    Errno::result(unsafe { libc::syscall(libc::SYS_capget, header.as_mut_ptr(), sets.as_mut_ptr()) })?;
    Ok(u64::from(sets[0][1]) | u64::from(sets[1][1]) << 32)
}
