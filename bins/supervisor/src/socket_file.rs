//! A Unix socket's name in the filesystem: clearing the way for it, and setting who may use it.

use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::{AtFlags, OFlag};
use nix::libc::{S_IFDIR, S_IFMT, S_IFREG, S_IFSOCK};
use nix::sys::stat::fstat;
use nix::unistd::{Gid, Uid, UnlinkatFlags, fchownat, unlinkat};
use ringlog_plan::UnixSocket;
use ringlog_sys::acl::{self, Acl};
use socket2::{Domain, SockAddr, Socket, Type};

use ringlog_sys::safe_path::SafePath;

/// Removes a socket that nobody listens on any more, or a symlink to one.
pub fn remove_stale(entry: &SafePath, address: &Path) -> io::Result<()> {
    // Binding meets any error but a missing name too.
    let Ok(stat) = entry.stat() else { return Ok(()) };
    if entry.trusted_dirs {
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

pub fn set_ownership(entry: &SafePath, unix: &UnixSocket) -> io::Result<()> {
    let ownership = &unix.ownership;
    let socket = entry.open(OFlag::O_PATH, 0)?;
    let stat = fstat(&socket)?;
    if stat.st_mode & S_IFMT != S_IFSOCK {
        return Err(io::Error::other("it has just been replaced"));
    }
    if ownership.uid.is_some() || ownership.gid.is_some() {
        fchownat(
            &socket,
            "",
            ownership.uid.map(Uid::from_raw),
            ownership.gid.map(Gid::from_raw),
            AtFlags::AT_EMPTY_PATH,
        )?;
    }
    // With no writers this removes those of an earlier config, and where it fails there can have been none.
    let listed = Acl::new(ownership.mode, &unix.writers, acl::WRITE).apply_to_located(&socket);
    if !unix.writers.is_empty() {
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
