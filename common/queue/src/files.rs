//! A queue's two files as the supervisor sees them. It reads and writes them without mapping them, so that
//! nothing a child does to them can fault it.

use std::cell::RefCell;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::atomic::Ordering::Relaxed;

use ringlog_sys::mapping::{Mapping, allocate};
use ringlog_sys::process::random;
use ringlog_sys::sparse;

use crate::layout::{self, Frames, Header, Shape, checkpoint};
use crate::memory::{read, write};
use crate::spool::frames::{read_range, read_up_to};
use crate::{MAX_SOURCES, Memory, Position, SourceOffset, Unmapped, accounts};

pub struct QueueFiles {
    pub ring: File,
    pub cursor: File,
}

/// How full a queue is. While its ends run, this is only a glimpse.
#[derive(Clone, Copy, Debug, Default)]
pub struct Fill {
    pub published: u64,
    pub released: Position,
    pub capacity: u64,
    pub ring_bytes: u64,
    pub spool_bytes: u64,
}

/// One account's records, since the queue was made.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Balance {
    /// Released by the consumer, or found missing by it.
    pub released: u64,
    pub waiting: u64,
    /// By the producer, for want of room.
    pub dropped: u64,
}

impl Fill {
    pub fn is_empty(&self) -> bool {
        self.released.sequence() >= self.published
    }
}

impl QueueFiles {
    /// Makes an empty ring out of two files. The frames numbered `spooled` are waiting in the spool.
    pub fn format(&self, capacity: u64, spooled: Range<u64>) -> io::Result<()> {
        let shape = Shape { capacity, accounts: 0 };
        self.format_as(shape, spooled).and_then(|()| allocate(&self.ring, shape.ring_size()))
    }

    /// Likewise, but the ring is sparse, and must be mapped by [`QueueFiles::map`].
    pub fn format_as(&self, shape: Shape, spooled: Range<u64>) -> io::Result<()> {
        self.ring.set_len(0).and_then(|()| sparse::create(&self.ring, shape.ring_size(), shape.reserved()))?;
        self.cursor.set_len(0).and_then(|()| allocate(&self.cursor, shape.cursor_size()))?;
        write(&self.cursor, layout::RELEASED, Position::new(spooled.start, 0).0)?;
        write(&self.cursor, layout::ID, random()?)?;
        write(&self.cursor, layout::FORMAT, layout::CURSOR_FORMAT)?;
        self.publish_up_to(spooled.end)?;
        write(&self.ring, layout::FORMAT, layout::RING_FORMAT)
    }

    /// False for files whose formatting never finished; an error for a format that this release does not know.
    pub fn is_formatted(&self) -> io::Result<bool> {
        match [version(&self.ring, b"RLRING")?, version(&self.cursor, b"RLCURS")?] {
            [Some(0), _] | [_, Some(0)] => Ok(false),
            [Some(1..=layout::RING_VERSION), Some(1 | 2)] => Ok(true),
            _ => Err(io::Error::new(io::ErrorKind::InvalidData, "damaged, or written by a later release")),
        }
    }

    /// The ring and the cursor, for one of the queue's ends.
    pub fn map(self, produces: bool) -> io::Result<(Mapping, Mapping)> {
        let reserved = self.shape()?.reserved();
        let cursor = if produces { Mapping::read_only(&self.cursor) } else { Mapping::writable(&self.cursor) };
        Ok((Mapping::sparse(self.ring, produces, reserved)?, cursor?))
    }

    /// The shape that their sizes give.
    pub fn shape(&self) -> io::Result<Shape> {
        Shape::of(self.ring.metadata()?.len() as usize, self.cursor.metadata()?.len() as usize)
    }

    /// Makes the frames before `sequence` count as published. No producer may be running.
    pub fn publish_up_to(&self, sequence: u64) -> io::Result<()> {
        let at = checkpoint::at(sequence);
        write(&self.ring, at + checkpoint::HEAD, read(&self.ring, layout::HEAD)?)?;
        write(&self.ring, at + checkpoint::COUNT, 0)?;
        write(&self.ring, at + checkpoint::SEQUENCE, sequence)?;
        write(&self.ring, layout::PUBLISHED, sequence)
    }

    pub fn fill(&self) -> io::Result<Fill> {
        let (released, tail) = (read(&self.cursor, layout::RELEASED)?, read(&self.cursor, layout::TAIL)?);
        let mut fill = Fill {
            published: read(&self.ring, layout::PUBLISHED)? & Position::MAX_SEQUENCE,
            released: Position(released),
            capacity: self.shape()?.capacity,
            ..Fill::default()
        };
        if !fill.is_empty() {
            fill.ring_bytes = read(&self.ring, layout::HEAD)?.wrapping_sub(tail).min(fill.capacity);
            fill.spool_bytes = read(&self.ring, layout::SPOOL_BYTES)?;
        }
        Ok(fill)
    }

    /// Like [`Fill`], only a glimpse while its ends run.
    pub fn balances(&self, accounts: usize) -> io::Result<Vec<Balance>> {
        // The cursor first, so that it is never ahead.
        let cursor = head_of(&self.cursor, accounts::in_cursor(accounts))?;
        let ring = head_of(&self.ring, accounts::in_ring(accounts))?;
        let published = layout::published(&ring, Relaxed);
        // A frame's share is settled only with its last record. With one account, the position tells the rest.
        let partly = if accounts == 1 { Position(cursor.load(layout::RELEASED, Relaxed)).record() } else { 0 };
        let balance = |account| {
            let totals = accounts::totals(&ring, account, published);
            let released = cursor.load(accounts::in_cursor(account), Relaxed).saturating_add(partly.into());
            let released = released.min(totals.queued);
            Balance { released, waiting: totals.queued - released, dropped: totals.dropped }
        };
        Ok((0..accounts).map(balance).collect())
    }

    /// How far it has come in each of its producer's sources. No producer may be running.
    pub fn offsets(&self) -> io::Result<Vec<SourceOffset>> {
        let ring = head_of(&self.ring, layout::PAGE)?;
        Ok(layout::source_offsets(&ring, layout::published(&ring, Relaxed)))
    }

    /// Gives its first offsets to a queue that has had no frame yet. No producer may be running.
    pub fn start_at_offsets(&self, offsets: &[SourceOffset]) -> io::Result<()> {
        if read(&self.ring, layout::PUBLISHED)? != 0 || offsets.is_empty() {
            return Ok(());
        }
        let offsets = offsets.iter().take(MAX_SOURCES).flat_map(|offset| [offset.source.0, offset.position.0]);
        let words = [(offsets.clone().count() / 2) as u64].into_iter().chain(offsets);
        let bytes: Vec<u8> = words.flat_map(u64::to_ne_bytes).collect();
        self.ring.write_all_at(&bytes, (checkpoint::at(0) + checkpoint::COUNT) as u64)
    }

    /// Makes a copy of a cursor count as that of another queue.
    pub fn renew_identity(&self) -> io::Result<()> {
        write(&self.cursor, layout::ID, random()?)
    }

    /// The parts of the ring's file that hold frames which are not released, each frame apart.
    /// With what lies before the frames, and the cursor, they are all that a copy needs.
    pub fn frame_ranges(&self, shape: Shape) -> io::Result<Vec<Range<u64>>> {
        let mut ranges = Vec::new();
        self.each_frame(shape, |frames, position, header| {
            let (start, end) = (frames.offset(position) as u64, frames.offset(position) as u64 + header.footprint());
            ranges.push(start..end.min(shape.ring_size()));
            let wrapped = end.saturating_sub(shape.ring_size());
            ranges.extend((wrapped > 0).then(|| shape.start() as u64..shape.start() as u64 + wrapped));
        })?;
        Ok(ranges)
    }

    pub(crate) fn each_frame(&self, shape: Shape, mut each: impl FnMut(Frames, u64, Header)) -> io::Result<()> {
        let ring = Unmapped { file: self.ring.try_clone()?, size: shape.ring_size() };
        let (head, tail) = (read(&self.ring, layout::HEAD)? & !7, read(&self.cursor, layout::TAIL)? & !7);
        let (frames, mut next) = (shape.frames(&ring), head.wrapping_sub(head.wrapping_sub(tail).min(shape.capacity)));
        while let Some((position, header)) = frames.find(&ring, next, head) {
            each(frames, position, header);
            next = position.wrapping_add(header.footprint());
        }
        Ok(())
    }
}

/// The number in a file's format: zero if it was never written, and None if it is damaged.
pub(crate) fn version(file: &File, name: &[u8; 6]) -> io::Result<Option<u8>> {
    let mut format = [0; 8];
    read_up_to(file, &mut format, 0)?;
    let digits = format.strip_prefix(name).and_then(|digits| str::from_utf8(digits).ok()?.parse().ok());
    Ok(if format == [0; 8] { Some(0) } else { digits.filter(|&number| number > 0) })
}

fn head_of(file: &File, length: usize) -> io::Result<RefCell<Vec<u8>>> {
    read_range(file, 0..length as u64).map(RefCell::new)
}
