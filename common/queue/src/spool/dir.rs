//! A spool's directory, and the names of its segments.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;

use nix::dir::Dir;
use nix::fcntl::{AtFlags, OFlag, openat};
use nix::sys::stat::{Mode, fstatat};
use nix::unistd::{UnlinkatFlags, unlinkat};

use crate::position::Position;

/// Readable by all, since the consumer may have another uid. No path leads here for anyone but the owner.
pub(super) const SEGMENT_MODE: Mode = Mode::from_bits_truncate(0o644);

/// A spool's directory, reached through a descriptor because a child may not open its path.
pub struct SpoolDir(pub OwnedFd);

impl SpoolDir {
    /// The first frame number of each segment, in order.
    pub fn segments(&self) -> io::Result<Vec<u64>> {
        let flags = OFlag::O_RDONLY | OFlag::O_DIRECTORY | OFlag::O_CLOEXEC;
        let mut found = Vec::new();
        for entry in Dir::openat(&self.0, ".", flags, Mode::empty())?.iter() {
            let entry = entry?;
            let stem = entry.file_name().to_str().ok().and_then(|name| name.strip_suffix(".spool"));
            found.extend(stem.and_then(|stem| stem.parse().ok()).filter(|&first: &u64| first < Position::MAX_SEQUENCE));
        }
        found.sort_unstable();
        Ok(found)
    }

    pub fn open(&self, first: u64) -> io::Result<File> {
        self.open_with(first, OFlag::O_RDONLY | OFlag::O_NONBLOCK)
    }

    /// A segment of this name can exist only if its first frame was never published, so it is replaced.
    pub fn create(&self, first: u64) -> io::Result<File> {
        self.remove(first);
        self.open_with(first, OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_APPEND)
    }

    /// Zero for one that is gone.
    pub(super) fn size_of(&self, first: u64) -> u64 {
        fstatat(&self.0, name(first).as_str(), AtFlags::AT_SYMLINK_NOFOLLOW).map_or(0, |stat| stat.st_size as u64)
    }

    pub fn remove(&self, first: u64) {
        // One that cannot be removed is skipped by its numbers, and tried again by the next producer.
        let _ = unlinkat(&self.0, name(first).as_str(), UnlinkatFlags::NoRemoveDir);
    }

    fn open_with(&self, first: u64, flags: OFlag) -> io::Result<File> {
        Ok(openat(&self.0, name(first).as_str(), flags | OFlag::O_CLOEXEC | OFlag::O_NOFOLLOW, SEGMENT_MODE)?.into())
    }
}

pub(super) fn name(first: u64) -> String {
    format!("{first:016}.spool")
}
