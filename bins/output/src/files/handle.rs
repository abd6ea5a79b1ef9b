//! An open log file: locking it, and noticing that it has moved.

use std::ffi::OsStr;
use std::fs::{self, File, Metadata, TryLockError};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::rc::Rc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use jiff::tz::TimeZone;
use ringlog_child::Link;
use ringlog_ipc::{FileIdentity, OpenedLog};

use super::index::{FileIndex, Indexing};

/// A change in what the path leads to is noticed by any write that comes this long after the last look.
const MOVE_CHECK: Duration = Duration::from_millis(10);
/// A file whose path this process may not follow is opened again after this long, in case it leads elsewhere now.
const REOPEN_INTERVAL: Duration = Duration::from_secs(5);
const LOCK_TIMEOUT: Duration = Duration::from_secs(2);
const LOCK_RETRY: Duration = Duration::from_micros(200);

pub struct Handle {
    pub file: File,
    /// Its last line has no newline.
    pub torn: bool,
    /// When the period of its lines ends, once that has been worked out.
    pub period_end: Option<Timestamp>,
    /// The size at which `max_size` refused a line. Shorter lines are then refused too, so that the loss is one gap.
    pub full_at: Option<u64>,
    /// None if it cannot be told.
    pub identity: Option<FileIdentity>,
    pub is_plain_file: bool,
    pub is_rotated_away: bool,
    /// It was opened to finish a torn line, and may not be the file that the path leads to.
    pub is_for_completion: bool,
    /// Its path was seen to lead to it.
    is_path_visible: bool,
    known_as: Option<Vec<u8>>,
    opened_at: Instant,
    checked_at: Instant,
    waits_for_lock: bool,
    pub is_locked: bool,
    pub index: Option<FileIndex>,
    pub context: Rc<FileContext>,
    /// They stand for the descriptors of the index and its lock.
    pub index_descriptors: Option<[Rc<FileContext>; 2]>,
}

/// What all the log files of a process share. Each `Handle` holds a reference, so that open files can be counted.
pub struct FileContext {
    pub link: Rc<Link>,
    pub indexing: Rc<Indexing>,
    pub zone: TimeZone,
    /// Other processes of the daemon may write the same files.
    pub has_other_writers: bool,
}

impl Handle {
    pub fn new(file: File, path: &[u8], opened: OpenedLog, context: Rc<FileContext>) -> Self {
        let metadata = file.metadata().ok();
        let identity = metadata.as_ref().map(FileIdentity::of);
        Handle {
            file,
            torn: opened.torn,
            period_end: None,
            full_at: None,
            identity,
            is_plain_file: metadata.is_some_and(|metadata| metadata.is_file()),
            is_rotated_away: opened.is_rotated_away,
            is_for_completion: false,
            is_path_visible: identity.is_some() && identity_at(path) == identity,
            known_as: opened.known_as,
            opened_at: Instant::now(),
            checked_at: Instant::now(),
            waits_for_lock: context.has_other_writers,
            is_locked: false,
            index: None,
            context,
            index_descriptors: None,
        }
    }

    pub fn has_moved(&mut self, path: &[u8]) -> bool {
        let may_have = !self.is_path_visible && self.is_plain_file && self.opened_at.elapsed() >= REOPEN_INTERVAL;
        self.checked_at.elapsed() >= MOVE_CHECK && (may_have || self.has_just_moved(path))
    }

    /// None if it has moved. When the path is due for a look, that gives the metadata too.
    pub fn metadata_unless_moved(&mut self, path: &[u8]) -> io::Result<Option<Metadata>> {
        if self.is_path_visible && self.checked_at.elapsed() >= MOVE_CHECK {
            self.checked_at = Instant::now();
            return Ok(fs::metadata(OsStr::from_bytes(path))
                .ok()
                .filter(|it| Some(FileIdentity::of(it)) == self.identity));
        }
        (!self.has_moved(path)).then(|| self.file.metadata()).transpose()
    }

    pub fn has_just_moved(&mut self, path: &[u8]) -> bool {
        self.checked_at = Instant::now();
        if self.is_path_visible {
            return identity_at(path) != self.identity;
        }
        let Some(known_as) = &self.known_as else { return false };
        let link = fs::read_link(format!("/proc/self/fd/{}", self.file.as_raw_fd()));
        link.is_ok_and(|now| now.as_os_str().as_bytes() != known_as)
    }

    /// Whoever can read the file can hold its lock. So it waits only if the file has several writers, and never again
    /// after a time-out.
    pub fn lock(&mut self) {
        let mut since = None;
        loop {
            match self.file.try_lock() {
                Err(TryLockError::WouldBlock) if self.waits_for_lock => std::thread::sleep(LOCK_RETRY),
                other => return self.is_locked = other.is_ok(),
            }
            self.context.link.beat();
            self.waits_for_lock = since.get_or_insert_with(Instant::now).elapsed() < LOCK_TIMEOUT;
        }
    }

    pub fn unlock(&mut self) {
        if self.context.has_other_writers {
            self.index.iter_mut().for_each(|index| index.close_block(None));
        }
        if std::mem::take(&mut self.is_locked) {
            // It cannot fail on an open file.
            let _ = self.file.unlock();
        }
    }
}

fn identity_at(path: &[u8]) -> Option<FileIdentity> {
    FileIdentity::found(fs::metadata(OsStr::from_bytes(path)))
}
