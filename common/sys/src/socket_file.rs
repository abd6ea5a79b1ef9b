//! A Unix socket's name in the filesystem: binding it, and setting who may use it.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::{AtFlags, OFlag};
use nix::libc::{S_IFDIR, S_IFMT, S_IFREG, S_IFSOCK};
use nix::sys::stat::{Mode, fstat, umask};
use nix::unistd::{Gid, Uid, UnlinkatFlags, fchownat, unlinkat};
use socket2::{Domain, SockAddr, SockRef, Socket, Type};

use crate::acl::{self, Acl};
use crate::safe_path::{Ownership, SafePath, is_ours, within};

/// Removes a socket that nobody listens on any more, or a symlink to one.
fn remove_stale(entry: &SafePath, address: &Path) -> io::Result<()> {
    // Binding meets any error but a missing name too.
    let Ok(stat) = entry.stat() else { return Ok(()) };
    // What another user has put into a directory that it can write must not pass for a rival daemon.
    if entry.trusted || entry.trusted_dirs && is_ours(&stat) {
        if matches!(stat.st_mode & S_IFMT, S_IFREG | S_IFDIR) {
            return Err(io::Error::other("it exists and is not a socket"));
        }
        let attempt = Socket::new(Domain::UNIX, Type::DGRAM, None)?.connect(&SockAddr::unix(address)?);
        if attempt.err().is_none_or(|error| error.raw_os_error() == Some(Errno::EPROTOTYPE as i32)) {
            let text = "a program is listening there; is another syslog daemon running?";
            return Err(io::Error::new(io::ErrorKind::AddrInUse, text));
        }
    }
    Ok(unlinkat(&entry.dir, &*entry.name, UnlinkatFlags::NoRemoveDir)?)
}

pub fn set_ownership(entry: &SafePath, ownership: &Ownership, writers: &[u32]) -> io::Result<()> {
    let socket = entry.open(OFlag::O_PATH, 0)?;
    let stat = fstat(&socket)?;
    if stat.st_mode & S_IFMT != S_IFSOCK {
        return Err(io::Error::other("it has just been replaced"));
    }
    if ownership.uid.is_some() || ownership.gid.is_some() {
        let (uid, gid) = (ownership.uid.map(Uid::from_raw), ownership.gid.map(Gid::from_raw));
        fchownat(&socket, "", uid, gid, AtFlags::AT_EMPTY_PATH)?;
    }
    // With no writers this removes those of an earlier config, and where it fails there can have been none.
    let listed = Acl::new(ownership.mode, writers, acl::WRITE).apply_to_located(&socket);
    if !writers.is_empty() {
        return listed.map_err(|error| {
            io::Error::other(format!("cannot give its uids a POSIX ACL: {error}; give the tenant a `group` instead"))
        });
    }
    if stat.st_mode & 0o777 != ownership.mode & 0o777 {
        let mode = std::os::unix::fs::PermissionsExt::from_mode(ownership.mode);
        std::fs::set_permissions(format!("/proc/self/fd/{}", socket.as_raw_fd()), mode)?;
    }
    Ok(())
}

/// Binds `socket` at `path`, whose last name is `entry`.
pub fn bind(socket: &OwnedFd, entry: &SafePath, path: &Path, mode: u32) -> io::Result<()> {
    // In a directory that a tenant can change, only the directory that was just checked will do.
    let address = if entry.trusted_dirs && SockAddr::unix(path).is_ok() { path } else { Path::new(&entry.name) };
    within(&entry.dir, || {
        remove_stale(entry, address)?;
        let earlier = umask(Mode::from_bits_truncate(!mode & 0o777));
        let bound = SockRef::from(socket).bind(&SockAddr::unix(address)?);
        umask(earlier);
        // A name that appeared just now may be a tenant's doing, which must not pass for a rival daemon.
        bound.map_err(|error| if error.kind() == io::ErrorKind::AddrInUse { io::Error::other(error) } else { error })
    })
}
