//! An open log file: writing to it, locking it, and noticing that it has moved.

use std::ffi::OsStr;
use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::rc::Rc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use ringlog_sys::poll::wait_writable;

use ringlog_child::Link;
use ringlog_ipc::{FileIdentity, OpenedLog};

/// A change in what the path leads to is noticed by any write that comes this long after the last look.
const MOVE_CHECK: Duration = Duration::from_millis(10);
/// A file whose path this process may not follow is opened again after this long, in case it leads elsewhere now.
const BLIND_LIFETIME: Duration = Duration::from_secs(5);
/// For a path that turns out to be a pipe, such as `/dev/stdout`.
const PIPE_TIMEOUT: Duration = Duration::from_secs(1);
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
    /// Its path was seen to lead to it.
    is_in_sight: bool,
    known_as: Option<Vec<u8>>,
    opened_at: Instant,
    checked_at: Instant,
    waits_for_lock: bool,
    _counted: OpenFiles,
}

/// Each handle holds a clone, so that they can be counted.
pub type OpenFiles = Rc<()>;

/// Why a text was not written whole.
#[derive(Clone)]
pub struct Fault {
    pub reason: String,
    pub code: Option<i32>,
    /// Trying again would break a limit, or repeat lines.
    pub is_final: bool,
}

impl Fault {
    pub fn last(reason: impl ToString) -> Self {
        Fault { reason: reason.to_string(), code: None, is_final: true }
    }
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        Fault { reason: error.to_string(), code: error.raw_os_error(), is_final: false }
    }
}

impl Handle {
    /// `shared` says that other processes of the daemon may write the file too.
    pub fn new(file: File, path: &[u8], opened: OpenedLog, shared: bool, counted: OpenFiles) -> Self {
        let metadata = file.metadata().ok();
        let identity = metadata.as_ref().map(FileIdentity::of);
        Handle {
            file,
            torn: opened.torn,
            period_end: None,
            full_at: None,
            identity,
            is_plain_file: metadata.is_some_and(|metadata| metadata.is_file()),
            is_in_sight: identity.is_some() && identity_at(path) == identity,
            known_as: opened.known_as,
            opened_at: Instant::now(),
            checked_at: Instant::now(),
            waits_for_lock: shared,
            _counted: counted,
        }
    }

    pub fn has_moved(&mut self, path: &[u8]) -> bool {
        let may_have =
            |this: &Self| !this.is_in_sight && this.is_plain_file && this.opened_at.elapsed() >= BLIND_LIFETIME;
        self.checked_at.elapsed() >= MOVE_CHECK && (may_have(self) || self.has_just_moved(path))
    }

    pub fn has_just_moved(&mut self, path: &[u8]) -> bool {
        self.checked_at = Instant::now();
        if self.is_in_sight {
            return identity_at(path) != self.identity;
        }
        let Some(known_as) = &self.known_as else { return false };
        let link = fs::read_link(format!("/proc/self/fd/{}", self.file.as_raw_fd()));
        link.is_ok_and(|now| now.as_os_str().as_bytes() != known_as)
    }

    /// Whoever can read the file can hold its lock. So only a file with several writers is waited for, and in vain
    /// only once.
    pub fn lock(&mut self, link: &Link) -> bool {
        let mut since = None;
        loop {
            match self.file.try_lock() {
                Err(TryLockError::WouldBlock) if self.waits_for_lock => std::thread::sleep(LOCK_RETRY),
                other => return other.is_ok(),
            }
            link.beat();
            self.waits_for_lock = since.get_or_insert_with(Instant::now).elapsed() < LOCK_TIMEOUT;
        }
    }

    pub fn unlock(&self, is_locked: bool) {
        if is_locked {
            // It cannot fail on an open file.
            let _ = self.file.unlock();
        }
    }

    /// An error says how many bytes got in.
    pub fn write(&mut self, link: &Link, text: &[u8]) -> Result<(), (usize, Fault)> {
        let mut written = 0;
        while written < text.len() {
            let error = match self.file.write(&text[written..]) {
                Ok(0) => io::ErrorKind::WriteZero.into(),
                Ok(count) => {
                    written += count;
                    self.torn = text[written - 1] != b'\n';
                    continue;
                }
                Err(error) => error,
            };
            let is_busy = error.kind() == io::ErrorKind::WouldBlock;
            if !(is_busy && link.slowly(|| wait_writable(&self.file, PIPE_TIMEOUT)).unwrap_or(false)) {
                return Err((written, error.into()));
            }
        }
        Ok(())
    }

    pub fn sync(&self, link: &Link) -> Result<(), Fault> {
        match link.slowly(|| self.file.sync_data()) {
            // Devices and pipes have nothing to sync.
            Err(error) if error.kind() != io::ErrorKind::InvalidInput => {
                Err(Fault::last(format!("sync failed: {error}")))
            }
            _ => Ok(()),
        }
    }
}

fn identity_at(path: &[u8]) -> Option<FileIdentity> {
    fs::metadata(OsStr::from_bytes(path)).ok().as_ref().map(FileIdentity::of)
}
