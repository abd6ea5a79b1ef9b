//! One log file: opening it and appending to it.
//!
//! A file with limits is measured and written under its `flock`. That keeps several writers within the limits, and
//! keeps a late one from writing to an archive that is just being replaced by its compressed copy.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::rc::Rc;
use std::time::{Duration, Instant};

use nix::libc::PIPE_BUF;
use ringlog_ipc::{FileIdentity, OpenedLog, Request};
use ringlog_plan::{FileTarget, Retention, Rotation};
use ringlog_queue::waiting::piece::{Begun, WriteProgress};
use ringlog_sys::clock::Backoff;
use ringlog_sys::poll::wait_writable;

use super::failures::Fault;
use super::handle::{FileContext, Handle};
use super::index::FileIndex;

/// For a path that turns out to be a pipe, such as `/dev/stdout`.
const PIPE_TIMEOUT: Duration = Duration::from_secs(1);
const OPEN_RETRY: Duration = Duration::from_millis(200);
/// After this many new files in a row that took no line, the attempt ends.
const MAX_REOPENINGS: u32 = 1000;

pub struct LogFile {
    pub path: Vec<u8>,
    pub settings: Settings,
    pub context: Rc<FileContext>,
    pub handle: Option<Handle>,
    /// Why it could not be opened, and when.
    pub open_error: Option<(Fault, Instant)>,
    pub failed_rotations: Backoff,
    /// The last rotation was not permitted, which for root means that the file or its directory is append-only.
    pub is_append_only: bool,
}

/// What the outputs that share a file ask of it.
#[derive(Default)]
pub struct Settings {
    /// The file is opened in the name of the first.
    pub outputs: Vec<String>,
    /// With the output that has it.
    pub rotation: Option<(String, Rotation)>,
    pub max_size: Option<u64>,
    sync: bool,
    /// The output that has it, and its `seal`.
    pub index: Option<(String, Option<Retention>)>,
}

/// Whole lines, and what an index needs to know of them.
#[derive(Clone, Copy)]
pub struct Lines<'a> {
    pub text: &'a [u8],
    notes: &'a [u8],
}

/// Stores the progress of a write where a successor finds it: in the journal, or in a waiting file.
pub type SaveProgress<'a> = &'a mut dyn FnMut(WriteProgress);

impl LogFile {
    pub fn new(path: Vec<u8>, context: Rc<FileContext>) -> Self {
        let (settings, handle, open_error, is_append_only) = Default::default();
        let failed_rotations = Backoff::new(Duration::from_secs(1), Duration::from_secs(60));
        LogFile { path, settings, context, handle, open_error, failed_rotations, is_append_only }
    }

    /// Appends the lines of `text` from `progress` on, which then says how far it got.
    pub fn append(
        &mut self,
        text: &[u8],
        notes: &[u8],
        progress: &mut WriteProgress,
        save: SaveProgress,
    ) -> Result<(), Fault> {
        let lines = Lines { text, notes };
        self.complete_write(lines, progress, save)?;
        self.handle.take_if(|handle| handle.is_for_completion);
        let mut reopenings = 0;
        while progress.done < text.len() {
            let (mut handle, before) = (self.handle.take().map_or_else(|| self.take_handle(), Ok)?, progress.done);
            if self.settings.has_limits() {
                handle.lock();
            }
            let result = self.append_some(&mut handle, lines, progress, save);
            handle.unlock();
            let wants_another = result.is_ok() && progress.done == before;
            self.handle = Some(handle).filter(|_| !wants_another);
            result?;
            reopenings = if wants_another { reopenings + 1 } else { 0 };
            if reopenings == MAX_REOPENINGS {
                return Err(io::Error::other("another program keeps replacing it").into());
            }
        }
        Ok(())
    }

    /// Writes as much as this file may take. If that is nothing, it is time for another file.
    fn append_some(
        &mut self,
        handle: &mut Handle,
        lines @ Lines { text, .. }: Lines,
        progress: &mut WriteProgress,
        save: SaveProgress,
    ) -> Result<(), Fault> {
        let Some(mut metadata) = handle.metadata_unless_moved(&self.path)? else { return Ok(()) };
        if handle.torn {
            self.end_torn_line(handle)?;
            metadata = handle.file.metadata()?;
        }
        let from = progress.done;
        let length = if self.settings.has_limits() && metadata.is_file() {
            let is_gone = metadata.nlink() == 0 || !handle.is_locked && handle.has_just_moved(&self.path);
            if is_gone { 0 } else { self.make_room(handle, &metadata, &text[from..])? }
        } else {
            text.len() - from
        };
        if length == 0 {
            return Ok(());
        }
        handle.index.iter_mut().for_each(|index| index.prepare(&handle.file, metadata.len()));
        progress.begun = Some(Begun { file: FileIdentity::of(&metadata), start: metadata.len(), written: None });
        save(*progress);
        let result = self.write(handle, lines, from..from + length, progress);
        save(*progress);
        result
    }

    /// Writes a part of the text, and updates `progress`, also after a partial write.
    pub fn write(
        &self,
        handle: &mut Handle,
        Lines { text, notes }: Lines,
        part: Range<usize>,
        progress: &mut WriteProgress,
    ) -> Result<(), Fault> {
        let result = write_all(handle, &text[part.clone()]);
        let reached = result.as_ref().err().map_or(part.end, |(written, _)| part.start + written);
        let done = memchr::memrchr(b'\n', &text[..reached]).map_or(0, |newline| newline + 1).max(progress.done);
        if let (Some(index), Some(begun), true) = (&mut handle.index, progress.begun, done > progress.done) {
            // Another program may have truncated the file, or appended to it, since its size was seen.
            let is_resumed = part.start > progress.done;
            let end = handle.file.stream_position().ok().filter(|_| !is_resumed);
            let offset = end.and_then(|end| end.checked_sub((reached - progress.done) as u64)).unwrap_or(begun.start);
            index.add(text, progress.done..done, notes, offset, is_resumed);
        }
        if let Err((_, fault)) = result {
            let begun = progress.begun.filter(|_| reached > done).map(|begun| Begun {
                start: begun.start + (done - progress.done) as u64,
                written: Some(reached - done),
                ..begun
            });
            *progress = WriteProgress { done, begun };
            return Err(fault);
        }
        // Devices and pipes have nothing to sync.
        if self.settings.sync
            && let Err(error) = self.context.link.slowly(|| handle.file.sync_data())
            && error.kind() != io::ErrorKind::InvalidInput
        {
            return Err(Fault::permanent(format!("sync failed: {error}")));
        }
        *progress = WriteProgress { done: part.end, begun: None };
        Ok(())
    }

    pub fn close(&mut self) {
        (self.handle, self.open_error) = (None, None);
    }

    pub fn close_if_moved(&mut self) {
        self.handle.take_if(|handle| handle.has_just_moved(&self.path));
    }

    /// Opens the file if it is closed, or has moved.
    pub fn take_handle(&mut self) -> Result<Handle, Fault> {
        self.handle.take_if(|handle| handle.has_moved(&self.path));
        match (self.handle.take(), self.recent_open_error()) {
            (Some(handle), _) => Ok(handle),
            (None, Some(fault)) => Err(fault.clone()),
            (None, None) => {
                let opened = self.open(None).map_err(Fault::from);
                self.open_error = opened.as_ref().err().map(|fault| (fault.clone(), Instant::now()));
                opened
            }
        }
    }

    /// While there is one, it is not tried again.
    pub fn recent_open_error(&self) -> Option<&Fault> {
        self.open_error.as_ref().filter(|(_, at)| at.elapsed() < OPEN_RETRY).map(|(fault, _)| fault)
    }

    pub fn open(&self, identity: Option<FileIdentity>) -> io::Result<Handle> {
        let request = Request::OpenLog { output: self.settings.outputs[0].clone(), path: self.path.clone(), identity };
        let (opened, file) = self.context.link.call_for_file(request)?;
        self.adopt(file, opened)
    }

    /// For the file that a helper has opened.
    pub fn adopt(&self, file: File, opened: OpenedLog) -> io::Result<Handle> {
        let mut handle = Handle::new(file, &self.path, opened, self.context.clone());
        if let Some((output, seal)) = self.settings.index.as_ref().filter(|_| handle.is_plain_file) {
            let metadata = handle.file.metadata()?;
            handle.index = Some(FileIndex::new(self.context.indexing.clone(), output, &self.path, &metadata, *seal));
            handle.index_descriptors = Some([self.context.clone(), self.context.clone()]);
        }
        Ok(handle)
    }
}

/// An error says how many bytes got in.
pub fn write_all(handle: &mut Handle, text: &[u8]) -> Result<(), (usize, Fault)> {
    let mut written = 0;
    while written < text.len() {
        let error = match write_some(handle, &text[written..]) {
            Ok(0) => io::ErrorKind::WriteZero.into(),
            Ok(count) => {
                written += count;
                handle.torn = text[written - 1] != b'\n';
                continue;
            }
            Err(error) => error,
        };
        let is_busy = error.kind() == io::ErrorKind::WouldBlock;
        if !(is_busy && handle.context.link.slowly(|| wait_writable(&handle.file, PIPE_TIMEOUT)).unwrap_or(false)) {
            return Err((written, error.into()));
        }
    }
    Ok(())
}

/// What is not a plain file may be the daemon's standard output, which blocks and has other writers. It gets a write
/// only when it has room, and only as many whole lines as a pipe takes in one piece.
fn write_some(handle: &mut Handle, text: &[u8]) -> io::Result<usize> {
    if handle.is_plain_file {
        return handle.file.write(text);
    }
    if !wait_writable(&handle.file, Duration::ZERO)? {
        return Err(nix::Error::EAGAIN.into());
    }
    // A slow reader must not look like a stall.
    handle.context.link.beat();
    let piece = &text[..text.len().min(PIPE_BUF)];
    handle.file.write(memchr::memrchr(b'\n', piece).map_or(piece, |newline| &piece[..=newline]))
}

impl Settings {
    pub fn add(&mut self, output: &str, target: &FileTarget) {
        if self.outputs.iter().all(|known| known != output) {
            self.outputs.push(output.to_owned());
        }
        self.rotation = self.rotation.take().or(target.rotate.map(|rotation| (output.to_owned(), rotation)));
        self.max_size = self.max_size.into_iter().chain(target.max_size).min();
        self.sync |= target.sync;
        if target.index && self.index.as_ref().is_none_or(|(_, seal)| seal.is_none() && target.seal.is_some()) {
            self.index = Some((output.to_owned(), target.seal));
        }
    }

    fn has_limits(&self) -> bool {
        self.rotation.is_some() || self.max_size.is_some()
    }
}
