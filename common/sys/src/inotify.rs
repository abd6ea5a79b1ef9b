//! Watches on an inotify descriptor that another process made, which `nix` cannot borrow.

use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::path::Path;

use nix::NixPath;
use nix::errno::Errno;
use nix::sys::inotify::AddWatchFlags;

/// Returns the watch's number, which is the same for every name of one file.
pub fn add_watch(inotify: impl AsFd, path: &Path, events: AddWatchFlags) -> io::Result<i32> {
    let descriptor = inotify.as_fd().as_raw_fd();
    // SAFETY: the path ends with NUL and outlives the call.
    let watch =
        path.with_nix_path(|path| unsafe { libc::inotify_add_watch(descriptor, path.as_ptr(), events.bits()) })?;
    Ok(Errno::result(watch)?)
}

/// A watch that has already ended is no error.
pub fn remove_watch(inotify: impl AsFd, watch: i32) {
    // SAFETY: it takes only numbers.
    unsafe { libc::inotify_rm_watch(inotify.as_fd().as_raw_fd(), watch) };
}

pub struct Event<'a> {
    pub watch: i32,
    pub kind: AddWatchFlags,
    /// Of an entry in a watched directory. Empty for the watched thing itself.
    pub name: &'a [u8],
}

/// The events in what one `read` gave.
pub fn events(mut bytes: &[u8]) -> impl Iterator<Item = Event<'_>> {
    std::iter::from_fn(move || {
        let (header, rest) = bytes.split_first_chunk::<16>()?;
        let &[watch, kind, _cookie, length] = header.as_chunks::<4>().0 else { return None };
        let padded;
        (padded, bytes) = rest.split_at_checked(u32::from_ne_bytes(length) as usize)?;
        let kind = AddWatchFlags::from_bits_retain(u32::from_ne_bytes(kind));
        Some(Event { watch: i32::from_ne_bytes(watch), kind, name: padded.split(|&byte| byte == 0).next()? })
    })
}
