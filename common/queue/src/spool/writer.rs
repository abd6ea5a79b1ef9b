//! Appending frames to a spool, and deleting the segments that have been delivered.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, IoSlice, Write};
use std::os::unix::fs::MetadataExt;

use super::dir::SpoolDir;
use super::frames::{self, FIRST_FRAME, FORMAT, HEADER_BYTES, Version};

/// A segment takes no more frames once it has this many bytes.
const SEGMENT_BYTES: u64 = 8 << 20;

/// Why a frame could not be spilled.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("it has no spool")]
    NoSpool,
    #[error("its spool has reached its size limit")]
    Full,
    #[error("its spool cannot be written: {0}")]
    Failed(#[from] io::Error),
}

/// Who makes the segments.
enum Creator {
    Own(SpoolDir),
    /// Another process, given this queue's name and the first frame's number. It also deletes them.
    Other(String, fn(&str, u64) -> io::Result<File>),
}

pub struct SpoolWriter {
    creator: Creator,
    pub(crate) max_bytes: u64,
    segments: VecDeque<Segment>,
    /// The last segment, while frames may be added to it.
    open: Option<File>,
    pub(crate) bytes: u64,
}

struct Segment {
    first: u64,
    /// No frame in it has this number or a higher one. Unknown for a predecessor's last segment.
    end: Option<u64>,
    bytes: u64,
}

#[derive(Clone, Copy, Default)]
pub struct Location {
    pub segment: u64,
    pub offset: u64,
}

impl SpoolWriter {
    pub fn open(dir: SpoolDir, max_bytes: u64) -> io::Result<Self> {
        let firsts = dir.segments()?;
        let ends = firsts.iter().skip(1).copied().map(Some).chain([None]);
        let segment = |(&first, end)| Segment { first, end, bytes: dir.size_of(first) };
        let segments: VecDeque<_> = firsts.iter().zip(ends).map(segment).collect();
        let bytes = segments.iter().map(|segment| segment.bytes).sum();
        Ok(SpoolWriter { creator: Creator::Own(dir), max_bytes, segments, open: None, bytes })
    }

    /// For a producer that may open no file. Its spool has no size limit.
    pub fn through(queue: String, create: fn(&str, u64) -> io::Result<File>) -> Self {
        let creator = Creator::Other(queue, create);
        SpoolWriter { creator, max_bytes: u64::MAX, segments: VecDeque::new(), open: None, bytes: 0 }
    }

    /// Says where the next frame will go.
    pub(crate) fn reserve(&mut self, sequence: u64, length: usize) -> Result<Location, Refusal> {
        if self.bytes + FIRST_FRAME + (HEADER_BYTES + length) as u64 > self.max_bytes {
            return Err(Refusal::Full);
        }
        // Space comes back a segment at a time, so a small spool has small segments.
        let limit = SEGMENT_BYTES.min(self.max_bytes / 8);
        match self.segments.back() {
            Some(last) if last.bytes < limit && self.open.as_ref().is_some_and(|file| is_intact(file, last.bytes)) => {
                Ok(Location { segment: last.first, offset: last.bytes })
            }
            _ => {
                self.start_segment(sequence)?;
                Ok(Location { segment: sequence, offset: FIRST_FRAME })
            }
        }
    }

    /// Writes a frame at the location just reserved.
    pub(crate) fn append(&mut self, sequence: u64, records: u32, shares: &[u8], payload: &[u8]) -> io::Result<()> {
        let (Some(mut file), Some(last)) = (self.open.take(), self.segments.back_mut()) else {
            return Err(io::Error::other("no location was reserved"));
        };
        let header = frames::header(last.bytes, sequence, records, shares, payload);
        let written = file.write_vectored(&[&header, shares, payload].map(IoSlice::new))? as u64;
        last.bytes += written;
        self.bytes += written;
        if written < (header.len() + shares.len() + payload.len()) as u64 {
            // The segment stays closed, so nothing ever follows the torn frame.
            return Err(io::ErrorKind::StorageFull.into());
        }
        last.end = Some(sequence + 1);
        self.open = Some(file);
        Ok(())
    }

    /// Whether frame `sequence` lies whole at `location`.
    pub(crate) fn holds(&self, location: Location, sequence: u64) -> bool {
        // The frame's records are queued again if it cannot be read, whatever the reason.
        let Creator::Own(dir) = &self.creator else { return false };
        let Ok(segment) = dir.open(location.segment) else { return false };
        let whole = Version::Two.frame_at(&segment, location.offset).ok().flatten().is_some_and(|frame| {
            frame.sequence == sequence && frame.read(&segment, &mut Vec::new(), &mut Vec::new()).unwrap_or(false)
        });
        if !whole && segment.metadata().is_ok_and(|metadata| metadata.len() > location.offset) {
            tracing::warn!("skipping a torn frame at the end of a spool; its records are queued again");
        }
        whole
    }

    pub(crate) fn prune(&mut self, released: u64, published: u64) {
        if let Some(last) = self.segments.back_mut() {
            last.end.get_or_insert(published);
        }
        while let Some(segment) = self.segments.pop_front_if(|segment| segment.end <= Some(released)) {
            self.creator.remove(segment.first);
            self.bytes -= segment.bytes;
        }
        if self.segments.is_empty() {
            self.open = None;
        }
    }

    fn start_segment(&mut self, first: u64) -> io::Result<()> {
        self.open = None;
        if let Some(unpublished) = self.segments.pop_back_if(|last| last.first == first) {
            self.bytes -= unpublished.bytes;
        }
        let mut file = match &self.creator {
            Creator::Own(dir) => dir.create(first),
            Creator::Other(queue, create) => create(queue, first),
        }?;
        file.write_all(FORMAT).inspect_err(|_| self.creator.remove(first))?;
        self.segments.push_back(Segment { first, end: Some(first), bytes: FIRST_FRAME });
        self.bytes += FIRST_FRAME;
        self.open = Some(file);
        Ok(())
    }
}

impl Creator {
    fn remove(&self, first: u64) {
        if let Creator::Own(dir) = self {
            dir.remove(first);
        }
    }
}

/// False for a segment that someone has deleted or cut, in which further frames would never be found.
fn is_intact(segment: &File, bytes: u64) -> bool {
    segment.metadata().is_ok_and(|metadata| metadata.nlink() > 0 && metadata.len() == bytes)
}
