//! A descriptor with which one end of a queue wakes the other.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use nix::fcntl::OFlag;
use nix::sys::eventfd::{EfdFlags, EventFd};

pub struct Waker(OwnedFd);

impl Waker {
    /// One that is woken and waited on through the same descriptor.
    pub fn new() -> io::Result<Self> {
        Ok(Waker(EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?.into()))
    }

    /// The end to wait on and the end to wake. They share no flags, so neither holder can make the other block.
    pub fn pair() -> io::Result<(Self, Self)> {
        let (waiting, waking) = nix::unistd::pipe2(OFlag::O_CLOEXEC | OFlag::O_NONBLOCK)?;
        Ok((Waker(waiting), Waker(waking)))
    }

    pub fn wake(&self) {
        // It fails only when a wake-up is pending already.
        let _ = nix::unistd::write(&self.0, &1u64.to_ne_bytes());
    }

    pub fn clear(&self) {
        // It fails only when no wake-up is pending.
        let _ = nix::unistd::read(&self.0, &mut [0; 512]);
    }
}

impl From<OwnedFd> for Waker {
    fn from(descriptor: OwnedFd) -> Self {
        Waker(descriptor)
    }
}

impl AsFd for Waker {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
