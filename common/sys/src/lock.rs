//! Record locks. Unlike `flock`, a forked process does not inherit one, and closing any descriptor of the file ends it.

use std::fs::File;
use std::io;

use nix::fcntl::{FcntlArg, fcntl};

/// A whole file, or one byte of it.
#[derive(Clone, Copy)]
pub enum Region {
    Whole,
    Byte(i64),
}

impl Region {
    /// Fails if another process has a lock on it.
    pub fn try_lock(self, file: &File) -> io::Result<()> {
        self.set(file, libc::F_WRLCK)
    }

    pub fn try_lock_shared(self, file: &File) -> io::Result<()> {
        self.set(file, libc::F_RDLCK)
    }

    pub fn unlock(self, file: &File) -> io::Result<()> {
        self.set(file, libc::F_UNLCK)
    }

    pub fn wait_for_lock(self, file: &File) -> io::Result<()> {
        Ok(fcntl(file, FcntlArg::F_SETLKW(&self.request(libc::F_WRLCK))).map(drop)?)
    }

    /// Another process that has a lock on it. Its pid is zero when it is in another pid namespace.
    pub fn holder(self, file: &File) -> io::Result<Option<i32>> {
        let mut probe = self.request(libc::F_WRLCK);
        fcntl(file, FcntlArg::F_GETLK(&mut probe))?;
        Ok((probe.l_type != libc::F_UNLCK as i16).then_some(probe.l_pid))
    }

    fn set(self, file: &File, kind: i32) -> io::Result<()> {
        Ok(fcntl(file, FcntlArg::F_SETLK(&self.request(kind))).map(drop)?)
    }

    fn request(self, kind: i32) -> libc::flock {
        let (l_start, l_len) = if let Region::Byte(offset) = self { (offset, 1) } else { (0, 0) };
        libc::flock { l_type: kind as i16, l_whence: libc::SEEK_SET as i16, l_start, l_len, l_pid: 0 }
    }
}
