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
use ringlog_plan::FileTarget;

use super::handle::{Fault, Handle, OpenFiles};
use super::limits::{Limits, line_end};
use ringlog_child::Link;
use ringlog_ipc::rotation::{LogPath, RotationRequest, modified, period_end};
use ringlog_ipc::{FileIdentity, FromChild, Request};
use ringlog_queue::waiting::piece::{Begun, Place, PlaceKeeper};
use ringlog_sys::clock::Backoff;

const OPEN_RETRY: Duration = Duration::from_millis(200);
/// After this many new files in a row that took no line, the attempt ends.
const MAX_REOPENINGS: u32 = 1000;

pub struct LogFile {
    pub path: Vec<u8>,
    /// Those that write it. It is opened in the name of the first.
    pub outputs: Vec<String>,
    pub limits: Limits,
    zone: TimeZone,
    /// Other processes may write it too.
    shared: bool,
    sync: bool,
    handle: Option<Handle>,
    /// Why it could not be opened, and when.
    refusal: Option<(Fault, Instant)>,
    open_files: OpenFiles,
    failed_rotations: Backoff,
    /// The last rotation was not permitted, which for root means that the file or its directory is append-only.
    is_append_only: bool,
}

impl LogFile {
    pub fn new(path: Vec<u8>, output: &str, zone: TimeZone, shared: bool, open_files: OpenFiles) -> Self {
        let failed_rotations = Backoff::new(Duration::from_secs(1), Duration::from_secs(60));
        let (outputs, limits) = (vec![output.to_owned()], Limits::default());
        LogFile {
            path,
            outputs,
            limits,
            zone,
            shared,
            sync: false,
            handle: None,
            refusal: None,
            open_files,
            failed_rotations,
            is_append_only: false,
        }
    }

    /// Takes on what one more output asks of it.
    pub fn serve(&mut self, output: &str, target: &FileTarget) {
        if self.outputs.iter().all(|known| known != output) {
            self.outputs.push(output.to_owned());
        }
        self.sync |= target.sync;
        self.limits.add(output, target);
    }

    pub fn close(&mut self) {
        (self.handle, self.refusal) = (None, None);
    }

    pub fn close_if_moved(&mut self) {
        self.handle.take_if(|handle| handle.has_just_moved(&self.path));
    }

    /// The device that it is on, while it is open.
    pub fn device(&self) -> Option<u64> {
        Some(self.handle.as_ref()?.identity?.device)
    }

    pub fn is_open(&self) -> bool {
        self.handle.is_some()
    }

    /// Opens it if need be.
    pub fn ensure_open(&mut self, link: &Link) -> Result<(), Fault> {
        self.handle = Some(self.take_handle(link)?);
        Ok(())
    }

    /// Appends the lines of `text` from `place` on. That then says how far it got, and `keeper` has each step.
    pub fn append(
        &mut self,
        link: &Link,
        text: &[u8],
        place: &mut Place,
        keeper: &mut dyn PlaceKeeper,
    ) -> Result<(), Fault> {
        if let Some(begun) = place.begun {
            self.complete(link, text, place, begun, keeper)?;
        }
        let mut reopenings = 0;
        while place.done < text.len() {
            let (mut handle, before) = (self.take_handle(link)?, place.done);
            let is_locked = self.limits.any() && handle.lock(link);
            let result = self.append_some(link, &mut handle, is_locked, text, place, keeper);
            handle.unlock(is_locked);
            let wants_another = result.is_ok() && place.done == before;
            self.handle = Some(handle).filter(|_| !wants_another);
            result?;
            reopenings = if wants_another { reopenings + 1 } else { 0 };
            if reopenings == MAX_REOPENINGS {
                return Err(io::Error::other("another program keeps replacing it").into());
            }
        }
        Ok(())
    }

    /// Ends the line that was torn. Where the file is gone, or another program has changed it, that is in doubt, and
    /// all that was begun is written again.
    fn complete(
        &mut self,
        link: &Link,
        text: &[u8],
        place: &mut Place,
        begun: Begun,
        keeper: &mut dyn PlaceKeeper,
    ) -> Result<(), Fault> {
        let is_it = |handle: &mut Handle| handle.identity == Some(begun.file) && !handle.has_just_moved(&self.path);
        let own = self.handle.take().and_then(|mut handle| is_it(&mut handle).then_some(handle));
        let is_own = own.is_some();
        let mut handle = own.map_or_else(|| self.open(link, Some(begun.file)), Ok)?;
        let gained = handle.file.metadata()?.len().checked_sub(begun.start).map(|gained| gained as usize);
        let written = match begun.written {
            _ if handle.identity != Some(begun.file) => None,
            Some(written) if handle.is_plain_file => gained.filter(|&gained| gained == written),
            Some(written) => is_own.then_some(written),
            None => gained,
        };
        let result = match written.map(|written| (place.done + written).min(text.len())) {
            Some(reached) => {
                keeper.keep(Place { begun: Some(Begun { written: None, ..begun }), ..*place });
                self.write(link, &mut handle, &text[..line_end(text, reached)], reached, place)
            }
            None => {
                place.begun = None;
                Ok(())
            }
        };
        keeper.keep(*place);
        self.handle = Some(handle).filter(|_| is_own || result.is_err() && place.begun.is_some());
        result
    }

    /// Writes `text` from `from` on, which `place` says where it was begun.
    fn write(
        &self,
        link: &Link,
        handle: &mut Handle,
        text: &[u8],
        from: usize,
        place: &mut Place,
    ) -> Result<(), Fault> {
        if let Err((written, fault)) = handle.write(link, &text[from..]) {
            let reached = from + written;
            let done = memchr::memrchr(b'\n', &text[..reached]).map_or(0, |newline| newline + 1).max(place.done);
            let begun = place.begun.filter(|_| reached > done).map(|begun| Begun {
                start: begun.start + (done - place.done) as u64,
                written: Some(reached - done),
                ..begun
            });
            *place = Place { done, begun };
            return Err(fault);
        }
        if self.sync {
            handle.sync(link)?;
        }
        *place = Place { done: text.len(), begun: None };
        Ok(())
    }

    /// Rotates it if it is open and has lines, and either its period is over or it was `asked` for.
    pub fn rotate_idle(&mut self, link: &Link, asked: bool) {
        if asked {
            self.failed_rotations.reset();
            if let (None, Some((fault, _))) = (&self.handle, &self.refusal) {
                self.report_not_rotated(link, &fault.reason);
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
        handle.unlock(is_locked);
        self.handle = Some(handle);
    }

    /// Writes as much as this file may take. If that is nothing, it is time for another file.
    fn append_some(
        &mut self,
        link: &Link,
        handle: &mut Handle,
        is_locked: bool,
        text: &[u8],
        place: &mut Place,
        keeper: &mut dyn PlaceKeeper,
    ) -> Result<(), Fault> {
        if handle.torn {
            self.mend(link, handle, is_locked)?;
        }
        let (metadata, from) = (handle.file.metadata()?, place.done);
        let length = if self.limits.any() && metadata.is_file() {
            let is_gone = metadata.nlink() == 0 || !is_locked && handle.has_just_moved(&self.path);
            if is_gone { 0 } else { self.room(link, handle, &metadata, &text[from..])? }
        } else {
            text.len() - from
        };
        if length == 0 {
            return Ok(());
        }
        place.begun = Some(Begun { file: FileIdentity::of(&metadata), start: metadata.len(), written: None });
        keeper.keep(*place);
        let result = self.write(link, handle, &text[..from + length], from, place);
        keeper.keep(*place);
        result
    }

    fn mend(&self, link: &Link, handle: &mut Handle, is_locked: bool) -> Result<(), Fault> {
        // What looked torn may have been another writer at work. Under the lock there is none.
        if let (true, Ok(metadata)) = (self.shared && is_locked, handle.file.metadata()) {
            handle.torn = self.open(link, Some(FileIdentity::of(&metadata))).map_or(true, |again| again.torn);
        }
        if handle.torn { handle.write(link, b"\n").map_err(|(_, fault)| fault) } else { Ok(()) }
    }

    /// How much of the text the limits let in. Zero once the file has been rotated.
    fn room(&mut self, link: &Link, handle: &mut Handle, metadata: &Metadata, text: &[u8]) -> Result<usize, Fault> {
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
            (0, _) => Err(Fault::last("it has reached its `max_size`")),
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
                tracing::error!("output {output}: cannot rotate {path}: {error}; it keeps growing until that is fixed");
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
        link.report(&FromChild::NotRotated { output: output.clone(), error });
    }

    fn take_handle(&mut self, link: &Link) -> Result<Handle, Fault> {
        self.handle.take_if(|handle| handle.has_moved(&self.path));
        match (self.handle.take(), &self.refusal) {
            (Some(handle), _) => Ok(handle),
            (None, Some((fault, at))) if at.elapsed() < OPEN_RETRY => Err(fault.clone()),
            (None, _) => {
                let opened = self.open(link, None).map_err(Fault::from);
                self.refusal = opened.as_ref().err().map(|fault| (fault.clone(), Instant::now()));
                opened
            }
        }
    }

    fn open(&self, link: &Link, identity: Option<FileIdentity>) -> io::Result<Handle> {
        let request = Request::OpenLog { output: self.outputs[0].clone(), path: self.path.clone(), identity };
        let (opened, file) = link.call_for_file(request)?;
        Ok(Handle::new(file, &self.path, opened, self.shared, self.open_files.clone()))
    }
}
