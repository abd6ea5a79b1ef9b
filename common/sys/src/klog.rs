//! The kernel log by way of `klogctl`, for a system with no `/dev/kmsg`.

use std::io;

use nix::errno::Errno;

const READ: libc::c_int = 2;
const SIZE_UNREAD: libc::c_int = 9;

/// Waits for lines, and takes them: no later call gets them again.
pub fn take(buffer: &mut [u8]) -> io::Result<usize> {
    let length = buffer.len().min(libc::c_int::MAX as usize) as libc::c_int;
    // SAFETY: the kernel writes at most `length` bytes, which the buffer has.
    Ok(Errno::result(unsafe { libc::klogctl(READ, buffer.as_mut_ptr().cast(), length) })? as usize)
}

/// Fails where [`take`] would be refused, and takes nothing.
pub fn check_access() -> io::Result<()> {
    // SAFETY: this action uses no buffer.
    Errno::result(unsafe { libc::klogctl(SIZE_UNREAD, std::ptr::null_mut(), 0) })?;
    Ok(())
}
