//! Rotation and `max_size`: when a file is due, how much of a text it takes before then, and asking for the rotation.

use std::fs::Metadata;
use std::io;

use jiff::Timestamp;
use ringlog_ipc::rotation::{LogPath, RotationRequest, modified, period_end};
use ringlog_ipc::{FileIdentity, FromChild, Request};
use ringlog_plan::ROTATED_TEXT;

use super::failures::Fault;
use super::handle::Handle;
use super::log_file::LogFile;

impl LogFile {
    /// Rotates it if it is open and has lines, and either its period is over or it was `asked` for.
    pub fn rotate_idle(&mut self, asked: bool) {
        if asked {
            self.failed_rotations.reset();
            if let (None, Some((fault, _))) = (&self.handle, &self.open_error) {
                self.report_not_rotated(&fault.reason);
            }
        }
        let Some(mut handle) = self.handle.take_if(|_| self.settings.rotation.is_some()) else { return };
        handle.lock();
        if let Some(metadata) = handle.file.metadata().ok().filter(Metadata::is_file)
            && (self.is_period_over(&mut handle, &metadata) || asked && metadata.len() > 0)
            && self.rotate(&metadata, false)
        {
            return;
        }
        handle.unlock();
        self.handle = Some(handle);
    }

    /// Returns how much of the text the limits let in, or zero if it has rotated the file.
    pub fn make_room(&mut self, handle: &mut Handle, metadata: &Metadata, text: &[u8]) -> Result<usize, Fault> {
        let (size, rotation_size) = (metadata.len(), self.settings.rotation.as_ref().and_then(|(_, by)| by.size));
        let room = |limit: Option<u64>| limit.map_or(u64::MAX, |limit| limit.saturating_sub(size));
        // The whole lines that `max_size` lets in.
        let allowed = match room(self.settings.max_size) {
            _ if handle.full_at.is_some_and(|full| size >= full) => 0,
            room if room < text.len() as u64 => memchr::memrchr(b'\n', &text[..room as usize]).map_or(0, |at| at + 1),
            _ => text.len(),
        };
        // Of those, the ones up to the line with which the file reaches the rotation size.
        let wanted = line_end(&text[..allowed], room(rotation_size).min(allowed as u64) as usize);
        let is_large = wanted == 0 && size > 0 && rotation_size.is_some();
        if (self.is_period_over(handle, metadata) || is_large) && self.rotate(metadata, true) {
            return Ok(0);
        }
        if self.is_append_only && allowed == 0 {
            // `max_size` counts on rotation to make room, and would now drop every line from here on.
            return Ok(text.len());
        }
        handle.full_at = (allowed == 0 && size > 0).then_some(size);
        match (allowed, wanted) {
            (0, _) => Err(Fault::permanent("it has reached its `max_size`")),
            // It could not be rotated, and a large file is better than lost lines.
            (_, 0) => Ok(allowed),
            _ => Ok(wanted),
        }
    }

    fn is_period_over(&self, handle: &mut Handle, metadata: &Metadata) -> bool {
        let Some(period) = self.settings.rotation.as_ref().and_then(|(_, by)| by.every) else { return false };
        let now = Timestamp::now();
        if metadata.len() == 0 {
            handle.period_end = Some(period_end(period, now, &self.context.zone));
        }
        *handle.period_end.get_or_insert_with(|| period_end(period, modified(metadata).min(now), &self.context.zone))
            <= now
    }

    /// Returns whether the path has stopped leading to this file.
    fn rotate(&mut self, metadata: &Metadata, busy: bool) -> bool {
        let Some((output, by)) = self.settings.rotation.as_ref().filter(|_| self.failed_rotations.is_over()) else {
            return false;
        };
        let log = LogPath { output: output.clone(), path: self.path.clone() };
        let request = RotationRequest::Rotate { log, identity: FileIdentity::of(metadata), busy };
        match self.context.link.call::<bool>(Request::Rotation(request)) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                let path = String::from_utf8_lossy(&self.path);
                tracing::error!("output {output}: cannot rotate {path}: {error}; it keeps growing until that is fixed");
                self.report_not_rotated(&error.to_string());
                self.failed_rotations.fail();
                self.is_append_only = error.raw_os_error() == Some(nix::libc::EPERM);
                false
            }
            answer => {
                if by.announce && matches!(answer, Ok((true, _))) {
                    tracing::info!("{ROTATED_TEXT} {}", String::from_utf8_lossy(&self.path));
                }
                self.failed_rotations.reset();
                self.is_append_only = false;
                true
            }
        }
    }

    fn report_not_rotated(&self, reason: &str) {
        let Some((output, _)) = &self.settings.rotation else { return };
        let error = format!("cannot rotate {}: {reason}", String::from_utf8_lossy(&self.path));
        self.context.link.report(&FromChild::NotRotated { output: output.clone(), error });
    }
}

/// The first offset at or after `at` where a line starts or the text ends.
pub fn line_end(text: &[u8], at: usize) -> usize {
    let Some(last) = at.checked_sub(1) else { return 0 };
    memchr::memchr(b'\n', &text[last..]).map_or(text.len(), |newline| at + newline)
}
