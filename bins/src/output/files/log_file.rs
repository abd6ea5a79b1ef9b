//! One log file: getting it opened, noticing that it has moved, and appending to it.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::time::{Duration, Instant};

use ringlog_sys::watch::wait_writable;

use super::journal::{Journal, Piece};
use crate::child::Link;
use crate::protocol::{FileIdentity, OpenedLog, Request};

/// A rename or deletion is noticed by any write that comes this long after the last look.
const MOVE_CHECK: Duration = Duration::from_millis(10);
const OPEN_RETRY: Duration = Duration::from_millis(200);
/// For a path that turns out to be a pipe, such as `/dev/stdout`.
const PIPE_PATIENCE: Duration = Duration::from_secs(1);

pub struct LogFile {
    pub path: Vec<u8>,
    /// The output in whose name it is opened.
    pub output: String,
    sync: bool,
    handle: Option<Handle>,
    /// Why it could not be opened, and when.
    refusal: Option<(String, Instant)>,
}

struct Handle {
    file: File,
    torn: bool,
    known_as: Option<Vec<u8>>,
    checked_at: Instant,
}

/// An append that stopped short.
pub struct Shortfall {
    pub written: usize,
    pub reason: String,
}

impl LogFile {
    pub fn new(path: Vec<u8>, output: &str, sync: bool) -> Self {
        LogFile { path, output: output.to_owned(), sync, handle: None, refusal: None }
    }

    pub fn want_sync(&mut self, sync: bool) {
        self.sync |= sync;
    }

    pub fn close(&mut self) {
        (self.handle, self.refusal) = (None, None);
    }

    /// Opens it if need be.
    pub fn ensure_open(&mut self, link: &Link) -> Result<(), String> {
        self.handle(link).map(drop)
    }

    /// Appends whole lines, starting on a fresh one.
    pub fn append(&mut self, link: &Link, text: &[u8], entry: Option<(&Journal, Piece)>) -> Result<(), Shortfall> {
        let sync = self.sync;
        let handle = self.handle(link).map_err(|reason| Shortfall { written: 0, reason })?;
        if handle.torn {
            handle.write(link, b"\n").map_err(|shortfall| Shortfall { written: 0, ..shortfall })?;
        }
        if let (Some((journal, piece)), Ok(metadata)) = (entry, handle.file.metadata()) {
            journal.begin(piece, FileIdentity::of(&metadata), metadata.len());
        }
        handle.write(link, text)?;
        if sync { handle.sync(link) } else { Ok(()) }
    }

    /// Writes what a predecessor did not, of a text that it began at `start` in `identity`.
    /// None when that file is gone or another program has cut it, so that it is in doubt what it had.
    pub fn complete(
        &self,
        link: &Link,
        text: &[u8],
        identity: FileIdentity,
        start: u64,
    ) -> Option<Result<(), Shortfall>> {
        let mut handle = self.open(link, Some(identity)).ok()?;
        let metadata = handle.file.metadata().ok().filter(|metadata| FileIdentity::of(metadata) == identity)?;
        let done = (metadata.len().checked_sub(start)? as usize).min(text.len());
        let result =
            handle.write(link, &text[done..]).map_err(|short| Shortfall { written: done + short.written, ..short });
        Some(result.and_then(|()| if self.sync { handle.sync(link) } else { Ok(()) }))
    }

    fn handle(&mut self, link: &Link) -> Result<&mut Handle, String> {
        self.handle.take_if(Handle::has_moved);
        let handle = match (self.handle.take(), &self.refusal) {
            (Some(handle), _) => handle,
            (None, Some((reason, at))) if at.elapsed() < OPEN_RETRY => return Err(reason.clone()),
            (None, _) => self.open(link, None).map_err(|error| {
                self.refusal = Some((error.to_string(), Instant::now()));
                error.to_string()
            })?,
        };
        Ok(self.handle.insert(handle))
    }

    fn open(&self, link: &Link, identity: Option<FileIdentity>) -> io::Result<Handle> {
        let request = Request::OpenLog { output: self.output.clone(), path: self.path.clone(), identity };
        let (OpenedLog { torn, known_as }, file) = link.call_for_file(request)?;
        Ok(Handle { file, torn, known_as, checked_at: Instant::now() })
    }
}

impl Handle {
    fn has_moved(&mut self) -> bool {
        let Some(known_as) = self.known_as.as_ref().filter(|_| self.checked_at.elapsed() >= MOVE_CHECK) else {
            return false;
        };
        self.checked_at = Instant::now();
        let link = std::fs::read_link(format!("/proc/self/fd/{}", self.file.as_raw_fd()));
        link.is_ok_and(|now| now.as_os_str().as_bytes() != known_as)
    }

    fn write(&mut self, link: &Link, text: &[u8]) -> Result<(), Shortfall> {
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

    fn sync(&self, link: &Link) -> Result<(), Shortfall> {
        match link.slowly(|| self.file.sync_data()) {
            // Devices and pipes have nothing to sync.
            Err(error) if error.kind() != io::ErrorKind::InvalidInput => {
                Err(Shortfall { written: 0, reason: format!("sync failed: {error}") })
            }
            _ => Ok(()),
        }
    }
}
