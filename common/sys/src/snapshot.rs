//! The status snapshot: a named segment that the supervisor writes, and that outlives its crash.
//!
//! ```text
//! 0        8           16                     16 + half
//! | format | version   | even: length, text   | odd: length, text |
//! ```
//! Publishing fills the half that is not current and then counts the version, so a SIGKILL leaves the last one whole.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering, fence};

use nix::unistd::geteuid;
use shared_memory::{Shmem, ShmemConf};

use crate::mapping::allocate;

const FORMAT: u64 = u64::from_le_bytes(*b"RLBOARD1");
const VERSION: usize = 8;
const HALVES: usize = 16;
const NAME_PREFIX: &str = "/ringlogd-";

/// Dropping it removes the segment.
pub struct StatusSnapshot {
    segment: Shmem,
}

impl StatusSnapshot {
    pub fn create(text_capacity: usize) -> io::Result<Self> {
        let size = HALVES + 2 * (8 + text_capacity.next_multiple_of(8));
        let name = format!("{NAME_PREFIX}{:016x}", crate::process::random()?);
        let segment = ShmemConf::new().os_id(&name).size(size).create().map_err(io::Error::other)?;
        allocate(&open(&name, true)?, size as u64)?;
        let snapshot = StatusSnapshot { segment };
        snapshot.word(0).store(FORMAT, Ordering::Relaxed);
        Ok(snapshot)
    }

    pub fn name(&self) -> &str {
        self.segment.get_os_id()
    }

    /// False when the text does not fit.
    pub fn publish(&mut self, text: &[u8]) -> bool {
        let half = (self.segment.len() - HALVES) / 2;
        if 8 + text.len() > half {
            return false;
        }
        let version = self.word(VERSION).load(Ordering::Relaxed) + 1;
        let start = HALVES + half * (version % 2) as usize;
        fence(Ordering::Release);
        self.word(start).store(text.len() as u64, Ordering::Relaxed);
        // SAFETY: the text was just checked to fit in this half, and no other process writes the segment.
        unsafe { self.segment.as_ptr().add(start + 8).copy_from_nonoverlapping(text.as_ptr(), text.len()) };
        self.word(VERSION).store(version, Ordering::Release);
        true
    }

    fn word(&self, offset: usize) -> &AtomicU64 {
        assert!(offset.is_multiple_of(8) && offset + 8 <= self.segment.len());
        // SAFETY: in bounds and aligned, since a segment starts on a page; it lives as long as `self`.
        unsafe { &*self.segment.as_ptr().add(offset).cast::<AtomicU64>() }
    }
}

/// The latest text. Anyone can create a name in the segments' directory, so it must belong to `owner`.
pub fn read(name: &str, owner: u32) -> io::Result<Vec<u8>> {
    let file = open(name, false)?;
    let metadata = file.metadata()?;
    let word = |offset: u64| {
        let mut bytes = [0; 8];
        file.read_exact_at(&mut bytes, offset).map(|()| u64::from_ne_bytes(bytes))
    };
    if metadata.uid() != owner || word(0)? != FORMAT {
        return Err(io::Error::other("the status snapshot is not this daemon's"));
    }
    let half = metadata.len().saturating_sub(HALVES as u64) / 2;
    loop {
        let version = word(VERSION as u64)?;
        let start = HALVES as u64 + half * (version % 2);
        let mut text = vec![0; word(start)?.min(half.saturating_sub(8)) as usize];
        file.read_exact_at(&mut text, start + 8)?;
        if word(VERSION as u64)? == version {
            return Ok(text);
        }
    }
}

/// Removes the snapshot that a crashed supervisor left.
pub fn remove(name: &str) -> io::Result<()> {
    if open(name, false)?.metadata()?.uid() == geteuid().as_raw() {
        std::fs::remove_file(path(name)?)?;
    }
    Ok(())
}

fn open(name: &str, write: bool) -> io::Result<File> {
    OpenOptions::new().read(true).write(write).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path(name)?)
}

fn path(name: &str) -> io::Result<PathBuf> {
    match name.strip_prefix(NAME_PREFIX) {
        Some(rest) if rest.bytes().all(|byte| byte.is_ascii_hexdigit()) => Ok(format!("/dev/shm{name}").into()),
        _ => Err(io::Error::other("not the name of a status snapshot")),
    }
}
