//! A queue's two files as the supervisor sees them. It reads and writes them without mapping them, so that
//! nothing a child does to them can fault it.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use ringlog_sys::mapping::allocate;
use ringlog_sys::process::random;

use crate::Position;
use crate::layout::{self, checkpoint};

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

impl Fill {
    pub fn is_empty(&self) -> bool {
        self.released.sequence() >= self.published
    }
}

impl QueueFiles {
    /// Makes an empty ring out of two files. The frames numbered `spooled` are waiting in the spool.
    pub fn format(&self, capacity: u64, spooled: std::ops::Range<u64>) -> io::Result<()> {
        for (file, size) in [(&self.ring, layout::PAGE as u64 + capacity), (&self.cursor, layout::PAGE as u64)] {
            file.set_len(0)?;
            allocate(file, size)?;
        }
        write(&self.cursor, layout::RELEASED, Position::new(spooled.start, 0).0)?;
        write(&self.cursor, layout::ID, random()?)?;
        write(&self.cursor, layout::FORMAT, layout::CURSOR_FORMAT)?;
        self.publish_up_to(spooled.end)?;
        write(&self.ring, layout::FORMAT, layout::RING_FORMAT)
    }

    /// False for files whose formatting never finished; an error for a format that this release does not know.
    pub fn is_formatted(&self) -> io::Result<bool> {
        match (read(&self.ring, layout::FORMAT).unwrap_or(0), read(&self.cursor, layout::FORMAT).unwrap_or(0)) {
            (0, _) | (_, 0) => Ok(false),
            (layout::RING_FORMAT, layout::CURSOR_FORMAT) => Ok(true),
            _ => Err(io::Error::new(io::ErrorKind::InvalidData, "damaged, or written by a later release")),
        }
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
            capacity: self.ring.metadata()?.len().saturating_sub(layout::PAGE as u64),
            ..Fill::default()
        };
        if !fill.is_empty() {
            fill.ring_bytes = read(&self.ring, layout::HEAD)?.wrapping_sub(tail).min(fill.capacity);
            fill.spool_bytes = read(&self.ring, layout::SPOOL_BYTES)?;
        }
        Ok(fill)
    }
}

fn read(file: &File, offset: usize) -> io::Result<u64> {
    let mut bytes = [0; 8];
    file.read_exact_at(&mut bytes, offset as u64).map(|()| u64::from_ne_bytes(bytes))
}

fn write(file: &File, offset: usize, value: u64) -> io::Result<()> {
    file.write_all_at(&value.to_ne_bytes(), offset as u64)
}
