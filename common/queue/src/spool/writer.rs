//! Appending frames to a spool, and deleting the segments that have been delivered.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, IoSlice, Write};

use zerocopy::IntoBytes;

use super::segment::{FIRST_FRAME, FORMAT, Folder, FrameHeader};
use crate::Refusal;

const MAX_SEGMENT_BYTES: u64 = 8 << 20;

pub struct SpoolWriter {
    folder: Folder,
    max_bytes: u64,
    segments: VecDeque<Segment>,
    /// The last segment, while frames may be added to it.
    open: Option<File>,
    bytes: u64,
}

struct Segment {
    first: u64,
    /// No frame in it has this number or a higher one. Unknown for a predecessor's last segment.
    end: Option<u64>,
    bytes: u64,
}

#[derive(Clone, Copy, Default)]
pub struct Place {
    pub segment: u64,
    pub offset: u64,
}

impl SpoolWriter {
    pub fn open(folder: Folder, max_bytes: u64) -> io::Result<Self> {
        let firsts = folder.segments()?;
        let mut segments = VecDeque::new();
        for (index, &first) in firsts.iter().enumerate() {
            let bytes = folder.open(first)?.metadata()?.len();
            segments.push_back(Segment { first, end: firsts.get(index + 1).copied(), bytes });
        }
        let bytes = segments.iter().map(|segment| segment.bytes).sum();
        Ok(SpoolWriter { folder, max_bytes, segments, open: None, bytes })
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Says where the next frame will go.
    pub(crate) fn reserve(&mut self, sequence: u64, length: usize) -> Result<Place, Refusal> {
        if self.bytes + FIRST_FRAME + (size_of::<FrameHeader>() + length) as u64 > self.max_bytes {
            return Err(Refusal::Full);
        }
        // Space comes back a segment at a time, so a small spool has small segments.
        let limit = MAX_SEGMENT_BYTES.min(self.max_bytes / 8);
        match self.segments.back() {
            Some(last) if self.open.is_some() && last.bytes < limit => {
                Ok(Place { segment: last.first, offset: last.bytes })
            }
            _ => {
                self.start_segment(sequence)?;
                Ok(Place { segment: sequence, offset: FIRST_FRAME })
            }
        }
    }

    /// Writes a frame at the place just reserved.
    pub(crate) fn append(&mut self, sequence: u64, records: u32, payload: &[u8]) -> io::Result<()> {
        let (Some(mut file), Some(last)) = (self.open.take(), self.segments.back_mut()) else {
            return Err(io::Error::other("no place was reserved"));
        };
        let header = FrameHeader::new(sequence, records, payload);
        let written = file.write_vectored(&[IoSlice::new(header.as_bytes()), IoSlice::new(payload)])? as u64;
        last.bytes += written;
        self.bytes += written;
        if written < header.frame_bytes() {
            // The segment stays closed, so nothing ever follows the torn frame.
            return Err(io::ErrorKind::StorageFull.into());
        }
        last.end = Some(sequence + 1);
        self.open = Some(file);
        Ok(())
    }

    /// Whether frame `sequence` lies whole at `place`.
    pub(crate) fn holds(&self, place: Place, sequence: u64) -> bool {
        let Ok(segment) = self.folder.open(place.segment) else { return false };
        let whole = FrameHeader::read(&segment, place.offset).is_some_and(|header| {
            header.sequence.get() == sequence && header.read_payload(&segment, place.offset, &mut Vec::new())
        });
        if !whole && segment.metadata().is_ok_and(|metadata| metadata.len() > place.offset) {
            tracing::warn!("skipping a torn frame at the end of a spool; its records are queued again");
        }
        whole
    }

    pub(crate) fn prune(&mut self, released: u64, published: u64) {
        if let Some(last) = self.segments.back_mut() {
            last.end.get_or_insert(published);
        }
        while let Some(segment) = self.segments.pop_front_if(|segment| segment.end <= Some(released)) {
            self.folder.remove(segment.first);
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
        let mut file = self.folder.create(first)?;
        file.write_all(FORMAT).inspect_err(|_| self.folder.remove(first))?;
        self.segments.push_back(Segment { first, end: Some(first), bytes: FIRST_FRAME });
        self.bytes += FIRST_FRAME;
        self.open = Some(file);
        Ok(())
    }
}
