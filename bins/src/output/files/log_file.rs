//! One log file: getting it opened, appending to it, and getting it rotated.
//!
//! A file with limits is measured and written under its `flock`. That keeps several writers within the limits, and
//! keeps a late one from writing to an archive that is just being replaced by its compressed copy.

use std::fs::Metadata;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use jiff::tz::TimeZone;
use ringlog_config::plan::FileTarget;

use super::handle::{Handle, Shortfall};
use super::journal::{Journal, Piece};
use super::limits::{Limits, line_end};
use crate::child::Link;
use crate::clock::Backoff;
use crate::protocol::rotation::{LogPath, RotationRequest, modified, period_end};
use crate::protocol::{FileIdentity, Report, Request};

const OPEN_RETRY: Duration = Duration::from_millis(200);
/// After this many new files in a row that took no line, the lines are given up.
const MAX_REOPENINGS: u32 = 1000;

/// The journal, and the text's place in it.
type Entry<'a> = Option<(&'a Journal, Piece)>;

pub struct LogFile {
    pub path: Vec<u8>,
    /// The output in whose name it is opened.
    pub output: String,
    pub limits: Limits,
    zone: TimeZone,
    /// Other processes may write it too.
    shared: bool,
    sync: bool,
    handle: Option<Handle>,
    /// Why it could not be opened, and when.
    refusal: Option<(String, Instant)>,
    failed_rotations: Backoff,
    /// The last rotation was not permitted, which for root means that the file or its directory is append-only.
    is_append_only: bool,
}

impl LogFile {
    pub fn new(path: Vec<u8>, output: &str, zone: TimeZone, shared: bool) -> Self {
        let failed_rotations = Backoff::new(Duration::from_secs(1), Duration::from_secs(60));
        let (output, limits) = (output.to_owned(), Limits::default());
        LogFile {
            path,
            output,
            limits,
            zone,
            shared,
            sync: false,
            handle: None,
            refusal: None,
            failed_rotations,
            is_append_only: false,
        }
    }

    /// Takes on what one more output asks of it.
    pub fn serve(&mut self, output: &str, target: &FileTarget) {
        self.sync |= target.sync;
        self.limits.add(output, target);
    }

    pub fn close(&mut self) {
        (self.handle, self.refusal) = (None, None);
    }

    pub fn close_if_moved(&mut self) {
        self.handle.take_if(Handle::has_just_moved);
    }

    /// Opens it if need be.
    pub fn ensure_open(&mut self, link: &Link) -> Result<(), Shortfall> {
        self.handle = Some(self.take_handle(link)?);
        Ok(())
    }

    /// Appends the whole lines of `text` from `done` on, starting on a fresh one.
    pub fn append(&mut self, link: &Link, text: &[u8], mut done: usize, entry: Entry) -> Result<(), Shortfall> {
        let mut reopenings = 0;
        while done < text.len() {
            let mut handle = self.take_handle(link).map_err(|short| short.after(done))?;
            let is_locked = self.limits.any() && handle.lock(link);
            let result =
                self.append_some(link, &mut handle, is_locked, &text[done..], entry.map(|entry| (entry, done)));
            if is_locked {
                let _ = handle.file.unlock();
            }
            self.handle = Some(handle).filter(|_| !matches!(result, Ok(0)));
            let taken = result.map_err(|short| short.after(done))?;
            (done, reopenings) = (done + taken, if taken == 0 { reopenings + 1 } else { 0 });
            entry.into_iter().for_each(|(journal, piece)| journal.advance(piece, done));
            if reopenings == MAX_REOPENINGS {
                return Err(Shortfall::total("another program keeps replacing it").after(done));
            }
        }
        Ok(())
    }

    /// Ends the line that a predecessor tore, of a text that it began at `start` in `identity`, and returns how much
    /// of the text the file then has. None when that file is gone or another program has cut it, so that it is in doubt.
    pub fn complete(
        &self,
        link: &Link,
        text: &[u8],
        identity: FileIdentity,
        start: u64,
    ) -> Option<Result<usize, Shortfall>> {
        let mut handle = self.open(link, Some(identity)).ok()?;
        let metadata = handle.file.metadata().ok().filter(|metadata| FileIdentity::of(metadata) == identity)?;
        let done = (metadata.len().checked_sub(start)? as usize).min(text.len());
        let end = line_end(text, done);
        let result = handle.write(link, &text[done..end]).map_err(|short| short.after(done));
        Some(result.and_then(|()| if self.sync { handle.sync(link) } else { Ok(()) }).map(|()| end))
    }

    /// Rotates it if it is open and has lines, and either its period is over or it was `asked` for.
    pub fn rotate_idle(&mut self, link: &Link, asked: bool) {
        if asked {
            self.failed_rotations.reset();
            if let (None, Some((reason, _))) = (&self.handle, &self.refusal) {
                self.report_not_rotated(link, reason);
            }
        }
        let Some(mut handle) = self.handle.take_if(|_| self.limits.rotation.is_some()) else { return };
        let is_locked = handle.lock(link);
        if let Some(metadata) = handle.file.metadata().ok().filter(Metadata::is_file)
            && (self.is_period_over(&mut handle, &metadata) || asked && metadata.len() > 0)
            && self.rotate(link, &metadata, false)
        {
            return;
        }
        if is_locked {
            let _ = handle.file.unlock();
        }
        self.handle = Some(handle);
    }

    /// Returns how many bytes this file took. Zero says that it is time for another file.
    fn append_some(
        &mut self,
        link: &Link,
        handle: &mut Handle,
        is_locked: bool,
        text: &[u8],
        entry: Option<((&Journal, Piece), usize)>,
    ) -> Result<usize, Shortfall> {
        if handle.torn {
            self.mend(link, handle, is_locked)?;
        }
        let metadata = (entry.is_some() || self.limits.any()).then(|| handle.file.metadata().ok()).flatten();
        let length = match &metadata {
            Some(metadata) if self.limits.any() && metadata.is_file() => {
                let is_gone = metadata.nlink() == 0 || !is_locked && handle.has_just_moved();
                if is_gone { 0 } else { self.room(link, handle, metadata, text)? }
            }
            _ => text.len(),
        };
        if let (Some(((journal, piece), done)), Some(metadata), 1..) = (entry, &metadata, length) {
            journal.begin(piece, done, FileIdentity::of(metadata), metadata.len());
        }
        handle.write(link, &text[..length])?;
        if self.sync && length > 0 {
            handle.sync(link)?;
        }
        Ok(length)
    }

    fn mend(&self, link: &Link, handle: &mut Handle, is_locked: bool) -> Result<(), Shortfall> {
        // What looked torn may have been another writer at work. Under the lock there is none.
        if let (true, Ok(metadata)) = (self.shared && is_locked, handle.file.metadata()) {
            handle.torn = self.open(link, Some(FileIdentity::of(&metadata))).map_or(true, |again| again.torn);
        }
        if handle.torn { handle.write(link, b"\n").map_err(|short| Shortfall::total(short.reason)) } else { Ok(()) }
    }

    /// How much of the text the limits let in. Zero once the file has been rotated.
    fn room(&mut self, link: &Link, handle: &mut Handle, metadata: &Metadata, text: &[u8]) -> Result<usize, Shortfall> {
        let size = metadata.len();
        let allowed = if handle.full_at.is_some_and(|full| size >= full) { 0 } else { self.limits.allowed(size, text) };
        let wanted = self.limits.before_rotation(size, &text[..allowed]);
        let is_large = wanted == 0 && size > 0 && self.limits.rotation_size().is_some();
        if (self.is_period_over(handle, metadata) || is_large) && self.rotate(link, metadata, true) {
            return Ok(0);
        }
        if self.is_append_only && allowed == 0 {
            // `max_size` counts on rotation to make room, and would now drop every line from here on.
            return Ok(text.len());
        }
        handle.full_at = (allowed == 0 && size > 0).then_some(size);
        match (allowed, wanted) {
            (0, _) => Err(Shortfall::total("it has reached its `max_size`")),
            // It could not be rotated, and a large file is better than lost lines.
            (_, 0) => Ok(allowed),
            _ => Ok(wanted),
        }
    }

    fn is_period_over(&self, handle: &mut Handle, metadata: &Metadata) -> bool {
        let Some(period) = self.limits.period() else { return false };
        let now = Timestamp::now();
        if metadata.len() == 0 {
            handle.period_end = Some(period_end(period, now, &self.zone));
        }
        *handle.period_end.get_or_insert_with(|| period_end(period, modified(metadata).min(now), &self.zone)) <= now
    }

    /// Returns whether the path has stopped leading to this file.
    fn rotate(&mut self, link: &Link, metadata: &Metadata, busy: bool) -> bool {
        let Some((output, _)) = self.limits.rotation.as_ref().filter(|_| self.failed_rotations.is_over()) else {
            return false;
        };
        let log = LogPath { output: output.clone(), path: self.path.clone() };
        match link.call::<()>(Request::Rotation(RotationRequest::Rotate {
            log,
            identity: FileIdentity::of(metadata),
            busy,
        })) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                let path = String::from_utf8_lossy(&self.path);
                tracing::error!(
                    "output {output}: cannot rotate {path}: {error}; it keeps growing until that is mended"
                );
                self.report_not_rotated(link, &error.to_string());
                self.failed_rotations.fail();
                self.is_append_only = error.raw_os_error() == Some(nix::libc::EPERM);
                false
            }
            _ => {
                self.failed_rotations.reset();
                self.is_append_only = false;
                true
            }
        }
    }

    fn report_not_rotated(&self, link: &Link, reason: &str) {
        let Some((output, _)) = &self.limits.rotation else { return };
        let error = format!("cannot rotate {}: {reason}", String::from_utf8_lossy(&self.path));
        link.report(&Report::NotRotated { output: output.clone(), error });
    }

    fn take_handle(&mut self, link: &Link) -> Result<Handle, Shortfall> {
        self.handle.take_if(Handle::has_moved);
        match (self.handle.take(), &self.refusal) {
            (Some(handle), _) => Ok(handle),
            (None, Some((reason, at))) if at.elapsed() < OPEN_RETRY => Err(Shortfall::total(reason)),
            (None, _) => {
                let opened = self.open(link, None);
                self.refusal = opened.as_ref().err().map(|error| (error.to_string(), Instant::now()));
                opened.map_err(Shortfall::total)
            }
        }
    }

    fn open(&self, link: &Link, identity: Option<FileIdentity>) -> io::Result<Handle> {
        let request = Request::OpenLog { output: self.output.clone(), path: self.path.clone(), identity };
        let (opened, file) = link.call_for_file(request)?;
        Ok(Handle::new(file, opened, self.shared))
    }
}
