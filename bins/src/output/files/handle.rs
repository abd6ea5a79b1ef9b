//! An open log file: writing to it, locking it, and noticing that it has moved.

use std::fs::{File, TryLockError};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use ringlog_sys::watch::wait_writable;

use crate::child::Link;
use crate::protocol::OpenedLog;

/// A rename or deletion is noticed by any write that comes this long after the last look.
const MOVE_CHECK: Duration = Duration::from_millis(10);
/// For a path that turns out to be a pipe, such as `/dev/stdout`.
const PIPE_PATIENCE: Duration = Duration::from_secs(1);
const LOCK_PATIENCE: Duration = Duration::from_secs(2);
const LOCK_RETRY: Duration = Duration::from_micros(200);

pub struct Handle {
    pub file: File,
    /// Its last line has no newline.
    pub torn: bool,
    /// When the period of its lines ends, once that has been worked out.
    pub period_end: Option<Timestamp>,
    /// The size at which `max_size` refused a line. Shorter lines are then refused too, so that the loss is one gap.
    pub full_at: Option<u64>,
    known_as: Option<Vec<u8>>,
    checked_at: Instant,
    waits_for_lock: bool,
}

/// An append that stopped short.
pub struct Shortfall {
    pub written: usize,
    pub reason: String,
}

impl Shortfall {
    pub fn total(reason: impl ToString) -> Self {
        Shortfall { written: 0, reason: reason.to_string() }
    }

    /// The same, counted from so many bytes earlier.
    pub fn after(self, earlier: usize) -> Self {
        Shortfall { written: earlier + self.written, ..self }
    }
}

impl Handle {
    /// `shared` says that other processes of the daemon may write the file too.
    pub fn new(file: File, OpenedLog { torn, known_as }: OpenedLog, shared: bool) -> Self {
        Handle {
            file,
            torn,
            period_end: None,
            full_at: None,
            known_as,
            checked_at: Instant::now(),
            waits_for_lock: shared,
        }
    }

    pub fn has_moved(&mut self) -> bool {
        self.checked_at.elapsed() >= MOVE_CHECK && self.has_just_moved()
    }

    pub fn has_just_moved(&mut self) -> bool {
        let Some(known_as) = &self.known_as else { return false };
        self.checked_at = Instant::now();
        let link = std::fs::read_link(format!("/proc/self/fd/{}", self.file.as_raw_fd()));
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
            self.waits_for_lock = since.get_or_insert_with(Instant::now).elapsed() < LOCK_PATIENCE;
        }
    }

    pub fn write(&mut self, link: &Link, text: &[u8]) -> Result<(), Shortfall> {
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
            if !(is_busy && link.slowly(|| wait_writable(&self.file, PIPE_PATIENCE)).unwrap_or(false)) {
                return Err(Shortfall { written, reason: error.to_string() });
            }
        }
        Ok(())
    }

    pub fn sync(&self, link: &Link) -> Result<(), Shortfall> {
        match link.slowly(|| self.file.sync_data()) {
            // Devices and pipes have nothing to sync.
            Err(error) if error.kind() != io::ErrorKind::InvalidInput => {
                Err(Shortfall::total(format!("sync failed: {error}")))
            }
            _ => Ok(()),
        }
    }
}
