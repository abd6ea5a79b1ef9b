//! Where everything lies in a queue's two files. Each is written by one end and mapped read-only by the other.
//!
//! ```text
//! The ring, written by the producer:
//!   0 FORMAT   64 PUBLISHED   72 HEAD   80 ORIGIN   128 WANTED_TAIL
//!   192 SPOOL_BYTES   200 SEEN_RELEASED   208 SEEN_TAIL
//!   256, 2176  two checkpoints: sequence, head, segment, offset, count, count × (source, position)
//!   4096..     64 bytes for each account (see `accounts`)
//!   then       frames, which wrap at the end:
//!              sequence + (check << 48), length + (records << 32) + (shares << 48), shares, payload padded to 8 bytes
//!
//! The cursor, written by the consumer:
//!   0 FORMAT   8 ID   64 RELEASED   72 TAIL   128 WAITING   192 TAKEN
//!   200 CRASH_COUNT   208 CRASHED_AT   216 SINGLY_UNTIL
//!   4096..     8 bytes for each account
//! ```
//! `HEAD` and `TAIL` only grow; an index is one of them less `ORIGIN`, modulo the ring's capacity. Words are in the
//! machine's byte order. Storing `PUBLISHED` is the one step that makes a frame exist: it also selects the checkpoint
//! from which a successor resumes.
//!
//! A queue with no accounts has no shares and no checks, and is laid out as every queue of version 1 was. Before
//! version 3, `ORIGIN` was always zero.

use std::io;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use ringlog_sys::sparse::RESERVED_BYTES;

use crate::accounts::{self, SHARE_BYTES};
use crate::memory::Memory;
use crate::position::{MAX_FRAME_BYTES, MAX_SOURCES, Position, SourceId, SourceOffset};

pub const PAGE: usize = 4096;
pub const FORMAT: usize = 0;
pub const RING_FORMAT: u64 = u64::from_le_bytes(*b"RLRING03");
pub const RING_VERSION: u8 = 3;
pub const CURSOR_FORMAT: u64 = u64::from_le_bytes(*b"RLCURS02");

/// The number of the next frame.
pub const PUBLISHED: usize = 64;
pub const HEAD: usize = 72;
/// The position at index zero. It moves to the head whenever the ring is empty, so that light traffic touches only the
/// start of the file, and the rest needs no memory.
pub const ORIGIN: usize = 80;
/// The tail at which a waiting producer wants to be woken.
pub const WANTED_TAIL: usize = 128;
pub const SPOOL_BYTES: usize = 192;
/// The cursor as the producer last saw it, from which a lost one is made again.
pub const SEEN_RELEASED: usize = 200;
pub const SEEN_TAIL: usize = 208;

/// Kept on the consumer's side, so that a producer cannot pass for another.
pub const ID: usize = 8;
/// The position before which every record's effect is done.
pub const RELEASED: usize = 64;
pub const TAIL: usize = 72;
/// Odd while the consumer sleeps, and different for each sleep.
pub const WAITING: usize = 128;
/// The position up to which the consumer has records in hand.
pub const TAKEN: usize = 192;
pub const CRASH_COUNT: usize = 200;
pub const CRASHED_AT: usize = 208;
pub const SINGLY_UNTIL: usize = 216;

pub const FRAME_HEADER: u64 = 16;
/// How much is searched at a time for the next header, after damage.
const SEARCH_BYTES: u64 = 4096;

pub mod checkpoint {
    pub const SEQUENCE: usize = 0;
    pub const HEAD: usize = 8;
    /// Where in the spool the frame before `SEQUENCE` lies; the offset is zero if it is in the ring.
    pub const SEGMENT: usize = 16;
    pub const OFFSET: usize = 24;
    pub const COUNT: usize = 32;
    pub const OFFSETS: usize = 40;
    pub const BYTES: usize = 1920;

    pub fn at(sequence: u64) -> usize {
        256 + BYTES * (sequence % 2) as usize
    }
}
const _: () = assert!(checkpoint::OFFSETS + 16 * MAX_SOURCES <= checkpoint::BYTES);

/// The bytes of ring that a frame takes whose shares and payload are so long.
pub fn footprint(length: usize) -> u64 {
    FRAME_HEADER + length.next_multiple_of(8) as u64
}

pub fn published(ring: &impl Memory, order: std::sync::atomic::Ordering) -> u64 {
    ring.load(PUBLISHED, order) & Position::MAX_SEQUENCE
}

/// Those in the checkpoint that goes with this count of frames.
pub fn source_offsets(ring: &impl Memory, published: u64) -> Vec<SourceOffset> {
    let load = |field| ring.load(checkpoint::at(published) + field, Relaxed);
    let fields = (checkpoint::OFFSETS..).step_by(16).take((load(checkpoint::COUNT) as usize).min(MAX_SOURCES));
    fields.map(|at| SourceOffset { source: SourceId(load(at)), position: Position(load(at + 8)) }).collect()
}

/// The two words before a frame's shares.
#[derive(Clone, Copy)]
pub struct Header {
    pub sequence: u64,
    pub length: usize,
    pub records: u32,
    pub shares: usize,
}

impl Header {
    pub fn footprint(self) -> u64 {
        footprint(self.shares * SHARE_BYTES + self.length)
    }
}

/// What a queue's files were made for, and so where its frames lie. The supervisor does not believe the files' own
/// sizes, since a child can change those.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Shape {
    pub capacity: u64,
    pub accounts: usize,
}

impl Shape {
    /// The shape that files of these sizes have.
    pub(crate) fn of(ring: usize, cursor: usize) -> io::Result<Self> {
        let accounts = cursor.saturating_sub(PAGE) / 8;
        let shape = Shape { capacity: ring.saturating_sub(accounts::in_ring(accounts)) as u64, accounts };
        let has_room = shape.capacity >= 2 * FRAME_HEADER;
        if !has_room || !shape.capacity.is_multiple_of(8) || cursor != accounts::in_cursor(accounts) {
            return Err(io::Error::new(io::ErrorKind::InvalidData, "a queue's file has an impossible size"));
        }
        Ok(shape)
    }

    /// How much of the ring's file comes before the frames.
    pub(crate) fn start(self) -> usize {
        accounts::in_ring(self.accounts)
    }

    pub fn ring_size(self) -> u64 {
        self.start() as u64 + self.capacity
    }

    pub fn cursor_size(self) -> u64 {
        accounts::in_cursor(self.accounts) as u64
    }

    /// How much of the ring's file always has its blocks.
    pub fn reserved(self) -> usize {
        (self.start() + RESERVED_BYTES).next_multiple_of(PAGE)
    }

    /// The ring's head must have been loaded first.
    pub(crate) fn frames(self, ring: &impl Memory) -> Frames {
        Frames { shape: self, origin: ring.load(ORIGIN, Relaxed) }
    }
}

/// Where frames lie, until the ring is next empty.
#[derive(Clone, Copy)]
pub struct Frames {
    shape: Shape,
    origin: u64,
}

impl Frames {
    /// None where no frame of at most `room` bytes starts.
    #[inline]
    pub fn header(self, ring: &impl Memory, position: u64, room: u64) -> Option<Header> {
        let load = |position| ring.load(self.offset(position), Relaxed);
        self.decode(load(position), load(position.wrapping_add(8)), room)
    }

    /// The first frame from `position` on that ends by `head`, and its position. After damage it may be at any word.
    #[inline]
    pub fn find(self, ring: &impl Memory, position: u64, head: u64) -> Option<(u64, Header)> {
        let left = Some(head.wrapping_sub(position)).filter(|&left| left > 0)?;
        self.header(ring, position, left).map(|header| (position, header)).or_else(|| self.search(ring, left, head))
    }

    #[cold]
    fn search(self, ring: &impl Memory, mut left: u64, head: u64) -> Option<(u64, Header)> {
        let mut bytes = Vec::new();
        while left >= FRAME_HEADER {
            bytes.clear();
            self.copy_out(ring, head.wrapping_sub(left), left.min(SEARCH_BYTES) as usize, &mut bytes);
            for &[first, sizes] in bytes.as_chunks().0.array_windows() {
                if let Some(header) = self.decode(u64::from_ne_bytes(first), u64::from_ne_bytes(sizes), left) {
                    return Some((head.wrapping_sub(left), header));
                }
                left -= 8;
            }
        }
        None
    }

    #[inline]
    fn decode(self, first: u64, sizes: u64, room: u64) -> Option<Header> {
        let header = Header {
            sequence: first & Position::MAX_SEQUENCE,
            length: sizes as u32 as usize,
            records: u32::from((sizes >> 32) as u16),
            shares: (sizes >> 48) as usize,
        };
        let is_plausible =
            header.length <= MAX_FRAME_BYTES && header.records > 0 && header.shares <= self.shape.accounts;
        (is_plausible && first == self.checked(header.sequence, sizes) && header.footprint() <= room).then_some(header)
    }

    pub fn store_header(self, ring: &impl Memory, position: u64, header: Header) {
        let sizes = header.length as u64 | u64::from(header.records) << 32 | (header.shares as u64) << 48;
        ring.store(self.offset(position), self.checked(header.sequence, sizes), Relaxed);
        ring.store(self.offset(position.wrapping_add(8)), sizes, Relaxed);
    }

    /// The check lets a reader tell the next header from other bytes, after damage.
    fn checked(self, sequence: u64, sizes: u64) -> u64 {
        let check = (sequence ^ sizes.rotate_left(20)).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 48 | 1;
        if self.shape.accounts == 0 { sequence } else { sequence | check << 48 }
    }

    /// Appends the shares of the frame at `position` to `out`, and returns the position of its payload.
    pub fn copy_shares(self, ring: &impl Memory, position: u64, header: Header, out: &mut Vec<u8>) -> u64 {
        self.copy_out(ring, position.wrapping_add(FRAME_HEADER), SHARE_BYTES * header.shares, out);
        payload_position(position, header.shares)
    }

    pub fn copy_out(self, ring: &impl Memory, position: u64, length: usize, out: &mut Vec<u8>) {
        let first = self.before_end(position, length);
        ring.copy_out(first.start, first.len(), out);
        ring.copy_out(self.shape.start(), length - first.len(), out);
    }

    pub fn copy_in(self, ring: &impl Memory, position: u64, bytes: &[u8]) {
        let first = self.before_end(position, bytes.len());
        ring.copy_in(first.start, &bytes[..first.len()]);
        ring.copy_in(self.shape.start(), &bytes[first.len()..]);
    }

    /// Where in the file so many bytes lie, up to where they wrap.
    pub fn before_end(self, position: u64, length: usize) -> Range<usize> {
        let start = self.offset(position);
        start..(start + length).min(self.shape.ring_size() as usize)
    }

    pub fn offset(self, position: u64) -> usize {
        self.shape.start() + ((position.wrapping_sub(self.origin) & !7) % self.shape.capacity) as usize
    }
}

/// For a frame at `position` that has so many shares.
pub fn payload_position(position: u64, shares: usize) -> u64 {
    position.wrapping_add(FRAME_HEADER + (SHARE_BYTES * shares) as u64)
}
