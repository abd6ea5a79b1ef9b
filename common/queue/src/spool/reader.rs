//! Finding a frame in a spool by its number.

use std::fs::File;
use std::io;

use super::segment::{FIRST_FRAME, Folder, FrameHeader, has_known_format};

pub struct SpoolReader {
    folder: Folder,
    current: Option<Reading>,
    failing: bool,
}

struct Reading {
    first: u64,
    file: File,
    offset: u64,
}

pub enum Found {
    Here {
        records: u32,
    },
    /// The spool has no whole frame before this number.
    Later(u64),
    /// The spool cannot be read just now, which says nothing about what it holds.
    Unreadable,
}

impl SpoolReader {
    pub fn new(folder: Folder) -> Self {
        SpoolReader { folder, current: None, failing: false }
    }

    pub(crate) fn read(&mut self, sequence: u64, payload: &mut Vec<u8>) -> Found {
        let found = self.find(sequence, payload);
        if let (Err(error), false) = (&found, self.failing) {
            tracing::error!("cannot read a spool, and will keep trying: {error}");
        }
        self.failing = found.is_err();
        found.unwrap_or(Found::Unreadable)
    }

    /// Lets go of the open segment, so that deleting it frees its space.
    pub(crate) fn close(&mut self) {
        self.current = None;
    }

    fn find(&mut self, sequence: u64, payload: &mut Vec<u8>) -> io::Result<Found> {
        if let Some(found) = self.current.as_mut().and_then(|reading| reading.seek(sequence, payload)) {
            return Ok(found);
        }
        let segments = self.folder.segments()?;
        let (earlier, later) = segments.split_at(segments.partition_point(|&first| first <= sequence));
        let already_read = self.current.as_ref().map(|reading| reading.first);
        if let Some(&first) = earlier.last().filter(|&&first| Some(first) != already_read) {
            self.current = match self.folder.open(first) {
                Ok(file) => has_known_format(&file).then_some(Reading { first, file, offset: FIRST_FRAME }),
                Err(error) if error.kind() == io::ErrorKind::NotFound => None,
                Err(error) => return Err(error),
            };
            if let Some(found) = self.current.as_mut().and_then(|reading| reading.seek(sequence, payload)) {
                return Ok(found);
            }
        }
        Ok(Found::Later(later.first().copied().unwrap_or(u64::MAX)))
    }
}

impl Reading {
    /// None at the segment's end. The offset stays on the frame that was found, which may be asked for again.
    fn seek(&mut self, sequence: u64, payload: &mut Vec<u8>) -> Option<Found> {
        loop {
            let header = FrameHeader::read(&self.file, self.offset)?;
            let number = header.sequence.get();
            if number >= sequence && header.read_payload(&self.file, self.offset, payload) {
                let here = Found::Here { records: header.records.get() };
                return Some(if number == sequence { here } else { Found::Later(number) });
            }
            if number > sequence && self.file.metadata().ok()?.len() < self.offset + header.frame_bytes() {
                return None; // Still being written.
            }
            self.offset += header.frame_bytes();
        }
    }
}
