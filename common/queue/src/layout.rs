//! Where everything lies in a queue's two files. Each is written by one end and mapped read-only by the other.
//!
//! ```text
//! The ring, written by the producer:
//!   0 FORMAT   64 PUBLISHED   72 HEAD   128 WANTED_TAIL   192 SPOOL_BYTES
//!   256, 2176  two checkpoints: sequence, head, segment, offset, count, count × (source, position)
//!   4096..     frames: sequence, length + (records << 32), payload padded to 8 bytes. They wrap at the end.
//!
//! The cursor, written by the consumer:
//!   0 FORMAT   8 ID   64 RELEASED   72 TAIL   128 NAP   192 TAKEN   200 STRIKES   208 STRUCK_AT   216 CAREFUL_UNTIL
//! ```
//! `HEAD` and `TAIL` only grow; an index is one of them modulo the ring's capacity. Words are in the machine's
//! byte order. Storing `PUBLISHED` is the one step that makes a frame exist: it also selects the checkpoint
//! from which a successor resumes.

use std::io;
use std::sync::atomic::Ordering::Relaxed;

use crate::{MAX_SOURCES, Memory, Position};

pub const PAGE: usize = 4096;
pub const FORMAT: usize = 0;
pub const RING_FORMAT: u64 = u64::from_le_bytes(*b"RLRING01");
pub const CURSOR_FORMAT: u64 = u64::from_le_bytes(*b"RLCURS01");

/// The number of the next frame.
pub const PUBLISHED: usize = 64;
pub const HEAD: usize = 72;
/// The tail at which a waiting producer wants to be woken.
pub const WANTED_TAIL: usize = 128;
pub const SPOOL_BYTES: usize = 192;

/// Kept on the consumer's side, so that a producer cannot pass for another.
pub const ID: usize = 8;
/// The position before which every record's effect is done.
pub const RELEASED: usize = 64;
pub const TAIL: usize = 72;
/// Odd while the consumer sleeps, and different for each sleep.
pub const NAP: usize = 128;
/// The position up to which the consumer has records in hand.
pub const TAKEN: usize = 192;
pub const STRIKES: usize = 200;
pub const STRUCK_AT: usize = 208;
pub const CAREFUL_UNTIL: usize = 216;

pub const FRAME_HEADER: u64 = 16;

pub mod checkpoint {
    pub const SEQUENCE: usize = 0;
    pub const HEAD: usize = 8;
    /// Where in the spool the frame before `SEQUENCE` lies; the offset is zero if it is in the ring.
    pub const SEGMENT: usize = 16;
    pub const OFFSET: usize = 24;
    pub const COUNT: usize = 32;
    pub const MARKS: usize = 40;
    pub const BYTES: usize = 1920;

    pub fn at(sequence: u64) -> usize {
        256 + BYTES * (sequence % 2) as usize
    }
}
const _: () = assert!(checkpoint::MARKS + 16 * MAX_SOURCES <= checkpoint::BYTES);

/// The bytes of ring that a payload takes.
pub fn footprint(length: usize) -> u64 {
    FRAME_HEADER + length.next_multiple_of(8) as u64
}

pub fn published(ring: &impl Memory, order: std::sync::atomic::Ordering) -> u64 {
    ring.load(PUBLISHED, order) & Position::MAX_SEQUENCE
}

/// The ring's frames, addressed by position.
#[derive(Clone, Copy)]
pub struct Data {
    pub capacity: u64,
}

impl Data {
    pub fn of(ring: &impl Memory, cursor: &impl Memory) -> io::Result<Self> {
        let capacity = ring.size().saturating_sub(PAGE) as u64;
        if capacity < 2 * FRAME_HEADER || !capacity.is_multiple_of(8) || cursor.size() < PAGE {
            return Err(io::Error::new(io::ErrorKind::InvalidData, "a queue's file has an impossible size"));
        }
        Ok(Data { capacity })
    }

    pub fn load(self, ring: &impl Memory, position: u64) -> u64 {
        ring.load(self.offset(position), Relaxed)
    }

    pub fn store(self, ring: &impl Memory, position: u64, value: u64) {
        ring.store(self.offset(position), value, Relaxed);
    }

    pub fn copy_out(self, ring: &impl Memory, position: u64, length: usize, out: &mut Vec<u8>) {
        let first = length.min(ring.size() - self.offset(position));
        ring.copy_out(self.offset(position), first, out);
        ring.copy_out(PAGE, length - first, out);
    }

    pub fn copy_in(self, ring: &impl Memory, position: u64, bytes: &[u8]) {
        let (first, rest) = bytes.split_at(bytes.len().min(ring.size() - self.offset(position)));
        ring.copy_in(self.offset(position), first);
        ring.copy_in(PAGE, rest);
    }

    fn offset(self, position: u64) -> usize {
        PAGE + ((position & !7) % self.capacity) as usize
    }
}
