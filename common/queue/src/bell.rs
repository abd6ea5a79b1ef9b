//! A descriptor with which one end of a queue wakes the other.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use nix::fcntl::OFlag;
use nix::sys::eventfd::{EfdFlags, EventFd};

pub struct Bell(OwnedFd);

impl Bell {
    /// One that is rung and heard through the same descriptor.
    pub fn new() -> io::Result<Self> {
        Ok(Bell(EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?.into()))
    }

    /// The end that is heard and the end that is rung. They share no flags, so neither holder can make the other block.
    pub fn pair() -> io::Result<(Self, Self)> {
        let (heard, rung) = nix::unistd::pipe2(OFlag::O_CLOEXEC | OFlag::O_NONBLOCK)?;
        Ok((Bell(heard), Bell(rung)))
    }

    pub fn ring(&self) {
        // It fails only when it has been rung already.
        let _ = nix::unistd::write(&self.0, &1u64.to_ne_bytes());
    }

    pub fn silence(&self) {
        // It fails only when it has not been rung.
        let _ = nix::unistd::read(&self.0, &mut [0; 512]);
    }
}

impl From<OwnedFd> for Bell {
    fn from(descriptor: OwnedFd) -> Self {
        Bell(descriptor)
    }
}

impl AsFd for Bell {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
