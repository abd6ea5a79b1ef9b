//! What `nix` does not ask of a socket.

use std::io;
use std::os::fd::{AsFd, AsRawFd};

use nix::errno::Errno;

/// The datagrams that the kernel has dropped for want of room. Unlike `SO_RXQ_OVFL`, it needs no later datagram.
pub fn kernel_drops(socket: impl AsFd) -> io::Result<u32> {
    const SK_MEMINFO_DROPS: usize = 8;
    let mut values = [0u32; SK_MEMINFO_DROPS + 1];
    let mut length = size_of_val(&values) as libc::socklen_t;
    let (socket, place) = (socket.as_fd().as_raw_fd(), values.as_mut_ptr().cast());
    // SAFETY: the kernel writes at most `length` bytes, which is the array's size.
    Errno::result(unsafe { libc::getsockopt(socket, libc::SOL_SOCKET, libc::SO_MEMINFO, place, &raw mut length) })?;
    Ok(values[SK_MEMINFO_DROPS])
}

/// The bytes that wait to be read from a stream socket or a pipe.
pub fn unread_bytes(stream: impl AsFd) -> io::Result<usize> {
    let mut count: libc::c_int = 0;
    // SAFETY: `FIONREAD` writes one `int`.
    Errno::result(unsafe { libc::ioctl(stream.as_fd().as_raw_fd(), libc::FIONREAD, &raw mut count) })?;
    Ok(count as usize)
}

/// The bytes written to a TCP socket that its peer has not acknowledged. It still answers after a reset.
pub fn unacknowledged_bytes(socket: impl AsFd) -> io::Result<usize> {
    let mut count: libc::c_int = 0;
    // SAFETY: `SIOCOUTQ`, which is `TIOCOUTQ` by another name, writes one `int`.
    Errno::result(unsafe { libc::ioctl(socket.as_fd().as_raw_fd(), libc::TIOCOUTQ, &raw mut count) })?;
    Ok(count as usize)
}

/// Has a TCP socket ignore whatever comes from now on, so that nothing more is acknowledged. What it holds can be read.
///
/// A socket filter would need a capability. This asks for a hop limit that only a neighbour could send, and few do.
pub fn ignore_arrivals(socket: impl AsFd) -> io::Result<()> {
    let (socket, most): (_, libc::c_int) = (socket.as_fd().as_raw_fd(), 255);
    let set = |(level, option)| {
        // SAFETY: the kernel reads the one `int`.
        unsafe { libc::setsockopt(socket, level, option, (&raw const most).cast(), size_of_val(&most) as _) == 0 }
    };
    match [(libc::IPPROTO_IP, libc::IP_MINTTL), (libc::IPPROTO_IPV6, libc::IPV6_MINHOPCOUNT)].map(set) {
        [false, false] => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}
