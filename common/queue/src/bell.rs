//! An eventfd with which one end of a queue wakes the other.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use nix::sys::eventfd::{EfdFlags, EventFd};

pub struct Bell(OwnedFd);

impl Bell {
    pub fn new() -> io::Result<Self> {
        Ok(Bell(EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?.into()))
    }

    pub fn ring(&self) {
        // It fails only when it has been rung already.
        let _ = nix::unistd::write(&self.0, &1u64.to_ne_bytes());
    }

    pub fn silence(&self) {
        let _ = nix::unistd::read(&self.0, &mut [0; 8]);
    }
}

impl From<OwnedFd> for Bell {
    fn from(eventfd: OwnedFd) -> Self {
        Bell(eventfd)
    }
}

impl AsFd for Bell {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
