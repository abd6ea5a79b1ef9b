//! The daemon's standard output and error, under names such as `/dev/stdout` and `/proc/1/fd/1`.
//!
//! Those names cannot open a socket, nor a pipe or terminal of another user. The descriptor that the daemon was started
//! with is then used instead. Other processes share its flags, so it stays a blocking one.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};

use nix::fcntl::{AtFlags, FcntlArg, OFlag, fcntl};
use nix::libc::{O_NOCTTY, O_NONBLOCK};
use nix::sys::stat::fstatat;
use nix::sys::statfs::{PROC_SUPER_MAGIC, fstatfs};
use ringlog_ipc::FileIdentity;
use ringlog_sys::safe_path::SafePath;

pub fn stdout() -> io::Result<File> {
    io::stdout().as_fd().try_clone_to_owned().map(File::from)
}

/// None unless `entry` is a link in `/proc` to one of the two.
pub fn open_named(entry: &SafePath) -> Option<io::Result<File>> {
    let is_in_proc = entry.trusted && fstatfs(&entry.dir).is_ok_and(|it| it.filesystem_type() == PROC_SUPER_MAGIC);
    let stat = is_in_proc.then(|| fstatat(&entry.dir, &*entry.name, AtFlags::empty()))?.ok()?;
    let both = [io::stdout().as_fd().try_clone_to_owned(), io::stderr().as_fd().try_clone_to_owned()];
    let mut named = Vec::from_iter(both.into_iter().flatten().map(File::from));
    named.retain(|stream| FileIdentity::found(stream.metadata()) == Some(FileIdentity::of_stat(&stat)));
    // After `>file 2>&1`, the daemon's own messages would otherwise be written over the lines.
    let appending = named.iter().try_for_each(append_if_file);
    let stream = named.into_iter().next()?;
    Some(appending.and_then(|()| unshared(stream)))
}

/// A pipe or terminal is made non-blocking by opening it anew, where that is allowed.
pub fn unshared(stream: File) -> io::Result<File> {
    let can_reopen = stream.is_terminal() || stream.metadata()?.file_type().is_fifo();
    let path = format!("/proc/self/fd/{}", stream.as_raw_fd());
    let reopen = || File::options().write(true).custom_flags(O_NONBLOCK | O_NOCTTY).open(path).ok();
    Ok(can_reopen.then(reopen).flatten().unwrap_or(stream))
}

fn append_if_file(stream: &File) -> io::Result<()> {
    if stream.metadata()?.is_file() {
        let flags = OFlag::from_bits_retain(fcntl(stream, FcntlArg::F_GETFL)?);
        fcntl(stream, FcntlArg::F_SETFL(flags | OFlag::O_APPEND))?;
    }
    Ok(())
}
