//! The writing end of a queue.
//!
//! A SIGKILL leaves the last published frame and its checkpoint. The successor forgets whatever was written after
//! them, unless a whole frame reached the spool: that one it publishes.

use std::io;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use ringlog_sys::buffer::Buffer;
use ringlog_sys::mapping::Mapping;
use zerocopy::IntoBytes;

use crate::accounts::{self, SHARE_BYTES, StoredShare, Totals};
use crate::layout::{self, Frames, Header, Shape, checkpoint, footprint, payload_position};
use crate::spool::writer::{Location, Refusal, SpoolWriter};
use crate::{MAX_FRAME_BYTES, MAX_RECORDS, MAX_SOURCES, Memory, Position, Share, SourceId, SourceOffset, Waker};

const DEFERRED_BYTES: u64 = 256 << 10;

pub struct Producer<M: Memory = Mapping, C: Memory = M> {
    ring: M,
    cursor: C,
    shape: Shape,
    spool: Option<SpoolWriter>,
    data_waker: Waker,
    published: u64,
    head: u64,
    /// The most recently used comes last.
    offsets: Vec<SourceOffset>,
    /// Those of the frame that is being published.
    shares: Vec<StoredShare>,
    woken_for_wait: u64,
    /// The last frame would have fitted, but the ring's filesystem had no room for it.
    is_starved: bool,
    defers_waking: bool,
}

/// A frame that is to be published.
#[derive(Clone, Copy)]
pub struct Outgoing<'a> {
    pub payload: &'a [u8],
    pub records: u32,
    /// How far it brings the queue in the producer's own sources.
    pub marks: &'a [SourceOffset],
    /// At most one for each account.
    pub shares: &'a [Share],
}

impl Outgoing<'_> {
    /// Its bytes in a ring or spool, less the header.
    pub fn length(&self) -> usize {
        SHARE_BYTES * self.shares.len() + self.payload.len()
    }
}

impl<M: Memory, C: Memory> Producer<M, C> {
    /// The caller holds the ring's lock.
    pub fn attach(ring: M, cursor: C, spool: Option<SpoolWriter>, data_waker: Waker) -> io::Result<Self> {
        let shape = Shape::of(ring.size(), cursor.size())?;
        let (published, head) = (layout::published(&ring, Acquire), ring.load(layout::HEAD, Relaxed));
        let (offsets, shares, woken_for_wait, is_starved, defers_waking) = Default::default();
        ring.store(layout::FORMAT, layout::RING_FORMAT, Relaxed);
        let mut producer = Producer {
            ring,
            cursor,
            shape,
            spool,
            data_waker,
            published,
            head,
            offsets,
            shares,
            woken_for_wait,
            is_starved,
            defers_waking,
        };
        if producer.next_frame_reached_spool() {
            producer.published += 1;
        }
        producer.restore_checkpoint();
        (0..shape.accounts).for_each(|account| producer.unstage(account));
        if producer.released().sequence() >= producer.published && producer.room() == 0 {
            // An empty ring with no room: a predecessor left a senseless head.
            producer.head = producer.cursor.load(layout::TAIL, Acquire);
        }
        producer.head &= !7;
        producer.publish();
        producer.prune_spool();
        Ok(producer)
    }

    /// Everything from `source` before this position is already in the queue.
    pub fn resume_point(&self, source: SourceId) -> Position {
        self.offsets.iter().find(|offset| offset.source == source).map_or(Position::default(), |offset| offset.position)
    }

    /// [`Producer::send_frame`], for a frame that counts in no account.
    pub fn send(&mut self, payload: &[u8], records: u32, offset: Option<SourceOffset>) -> bool {
        self.send_frame(&Outgoing { payload, records, marks: offset.as_slice(), shares: &[] })
    }

    /// [`Producer::spill_frame`], likewise.
    pub fn spill(&mut self, payload: &[u8], records: u32, offset: Option<SourceOffset>) -> Result<(), Refusal> {
        self.spill_frame(&Outgoing { payload, records, marks: offset.as_slice(), shares: &[] })
    }

    /// Publishes a frame in the ring. False when there is no room.
    pub fn send_frame(&mut self, frame: &Outgoing) -> bool {
        let Outgoing { payload, records, .. } = *frame;
        assert!(payload.len() <= MAX_FRAME_BYTES && (1..=MAX_RECORDS).contains(&records));
        if self.room() < footprint(frame.length()) {
            return false;
        }
        let (frames, payload_at) = (self.shape.frames(&self.ring), payload_position(self.head, frame.shares.len()));
        let frames = if self.ring.holds(frames.offset(payload_at), payload) { frames } else { self.begin_frame() };
        self.is_starved = !self.ring.claim(frames.before_end(self.head, footprint(frame.length()) as usize).end);
        if self.is_starved {
            return false;
        }
        self.stage(frame, false);
        let header = Header { sequence: self.published, length: payload.len(), records, shares: self.shares.len() };
        frames.store_header(&self.ring, self.head, header);
        frames.copy_in(&self.ring, self.head.wrapping_add(layout::FRAME_HEADER), self.shares.as_bytes());
        frames.copy_in(&self.ring, payload_at, payload);
        self.head = self.head.wrapping_add(header.footprint());
        self.publish_next(frame);
        true
    }

    /// Publishes a frame in the spool.
    pub fn spill_frame(&mut self, frame: &Outgoing) -> Result<(), Refusal> {
        self.prune_spool();
        let location = self.spool.as_mut().ok_or(Refusal::NoSpool)?.reserve(self.published, frame.length())?;
        let mut offsets = self.offsets.clone();
        remember(&mut offsets, frame.marks);
        self.stage(frame, false);
        self.write_checkpoint(&offsets, location);
        let spool = self.spool.as_mut().ok_or(Refusal::NoSpool)?;
        if let Err(error) = spool.append(self.published, frame.records, self.shares.as_bytes(), frame.payload) {
            frame.shares.iter().for_each(|share| self.unstage(share.account));
            return Err(error.into());
        }
        self.offsets = offsets;
        self.published += 1;
        self.publish();
        Ok(())
    }

    /// Counts a frame as dropped. It takes a number, so that a successor neither sends it nor counts it again.
    pub fn drop_frame(&mut self, frame: &Outgoing) {
        self.stage(frame, true);
        self.publish_next(frame);
    }

    /// Lets the spool grow past its size limit from now on.
    pub fn lift_spool_limit(&mut self) {
        self.spool.iter_mut().for_each(|spool| spool.max_bytes = u64::MAX);
    }

    /// Deletes the segments that the consumer is done with. Returns whether any are left.
    pub fn prune_spool(&mut self) -> bool {
        let released = self.released().sequence();
        let Some(spool) = &mut self.spool else { return false };
        spool.prune(released, self.published);
        self.ring.store(layout::SPOOL_BYTES, spool.bytes, Relaxed);
        spool.bytes > 0
    }

    /// Asks to be woken once half of the ring is free, and enough for `length`. False if that is so already.
    /// A ring that cannot grow has room only at its start, once it is empty.
    pub fn want_room(&mut self, length: usize) -> bool {
        self.defer_waking(false);
        let wanted = if self.is_starved { self.shape.capacity } else { footprint(length).max(self.shape.capacity / 2) };
        let tail = self.head.wrapping_add(wanted).wrapping_sub(self.shape.capacity);
        self.ring.store(layout::WANTED_TAIL, tail, Relaxed);
        self.ring.full_fence(); // Pair "room": either we see the new tail, or the consumer sees our request.
        let frame_end = self.shape.start() + footprint(length) as usize;
        self.room() < wanted || self.is_starved && !self.ring.claim(frame_end)
    }

    pub fn room(&self) -> u64 {
        // Pair "release": the consumer has finished reading what lies before its tail.
        self.shape.capacity.saturating_sub(self.head.wrapping_sub(self.cursor.load(layout::TAIL, Acquire)))
    }

    pub fn capacity(&self) -> u64 {
        self.shape.capacity
    }

    pub fn published(&self) -> u64 {
        self.published
    }

    pub fn released(&self) -> Position {
        Position(self.cursor.load(layout::RELEASED, Acquire))
    }

    /// To be called before anything is overwritten.
    fn begin_frame(&self) -> Frames {
        // So that a cursor made from these never points at a stale frame.
        let tail = self.cursor.load(layout::TAIL, Acquire);
        self.ring.store(layout::SEEN_TAIL, tail, Relaxed);
        self.ring.store(layout::SEEN_RELEASED, self.released().0, Relaxed);
        if tail == self.head {
            self.ring.store(layout::ORIGIN, self.head, Release);
        }
        self.shape.frames(&self.ring)
    }

    fn stage(&mut self, frame: &Outgoing, is_dropped: bool) {
        self.shares.clear();
        for &Share { account, records } in frame.shares {
            assert!(account < self.shape.accounts);
            let before = accounts::totals(&self.ring, account, self.published);
            let after = match is_dropped {
                true => Totals { dropped: before.dropped.wrapping_add(records), ..before },
                false => Totals { queued: before.queued.wrapping_add(records), ..before },
            };
            accounts::stage(&self.ring, account, self.published, before, after);
            let (account, records) = ((account as u32).into(), (records as u32).into());
            self.shares.push(StoredShare { account, records, before: before.queued.into() });
        }
    }

    fn unstage(&self, account: usize) {
        accounts::set(&self.ring, account, accounts::totals(&self.ring, account, self.published));
    }

    fn publish_next(&mut self, frame: &Outgoing) {
        remember(&mut self.offsets, frame.marks);
        self.write_checkpoint(&self.offsets, Location::default());
        self.published += 1;
        self.publish();
    }

    fn publish(&mut self) {
        // Pair "publish": the frame and its checkpoint come before these.
        self.ring.store(layout::HEAD, self.head, Release);
        self.ring.store(layout::PUBLISHED, self.published, Release);
        if !self.defers_waking || self.shape.capacity - self.room() >= DEFERRED_BYTES.min(self.shape.capacity / 2) {
            self.wake_consumer();
        }
    }

    /// While more frames are about to follow, the consumer is woken only once many wait. Turning that off wakes it.
    pub fn defer_waking(&mut self, defers: bool) {
        if std::mem::replace(&mut self.defers_waking, defers) && !defers && self.room() < self.shape.capacity {
            self.wake_consumer();
        }
    }

    fn wake_consumer(&mut self) {
        self.ring.full_fence(); // Pair "wait": either the consumer sees this frame, or we see that it waits.
        let waiting = self.cursor.load(layout::WAITING, Relaxed);
        if waiting % 2 == 1 && waiting != self.woken_for_wait {
            self.woken_for_wait = waiting;
            self.data_waker.wake();
        }
    }

    /// Writes the checkpoint that counts once the next frame is published.
    fn write_checkpoint(&self, offsets: &[SourceOffset], location: Location) {
        let store = |field, value| self.ring.store(checkpoint::at(self.published + 1) + field, value, Release);
        store(checkpoint::SEQUENCE, 0);
        store(checkpoint::HEAD, self.head);
        store(checkpoint::SEGMENT, location.segment);
        store(checkpoint::OFFSET, location.offset);
        store(checkpoint::COUNT, offsets.len() as u64);
        for (index, offset) in offsets.iter().enumerate() {
            store(checkpoint::OFFSETS + 16 * index, offset.source.0);
            store(checkpoint::OFFSETS + 16 * index + 8, offset.position.0);
        }
        store(checkpoint::SEQUENCE, self.published + 1);
    }

    fn restore_checkpoint(&mut self) {
        let load = |field| self.ring.load(checkpoint::at(self.published) + field, Relaxed);
        if load(checkpoint::SEQUENCE) == self.published {
            self.head = load(checkpoint::HEAD);
            self.offsets = layout::source_offsets(&self.ring, self.published);
        }
    }

    fn next_frame_reached_spool(&self) -> bool {
        let load = |field| self.ring.load(checkpoint::at(self.published + 1) + field, Relaxed);
        let location = Location { segment: load(checkpoint::SEGMENT), offset: load(checkpoint::OFFSET) };
        load(checkpoint::SEQUENCE) == self.published + 1
            && location.offset != 0
            && self.spool.as_ref().is_some_and(|spool| spool.holds(location, self.published))
    }
}

impl<C: Memory> Producer<Mapping, C> {
    /// Has `buffer` grow where the next frame's payload belongs, for up to `most` bytes. That frame then needs no copy,
    /// but must have so many shares. The buffer must be cleared or moved before any other frame is sent.
    pub fn lend(&mut self, shares: usize, most: usize, buffer: &mut Buffer) {
        // Before `begin_frame`, which must have seen all the room that is used.
        let room = self.room().saturating_sub(payload_position(0, shares)) as usize;
        let place = self.begin_frame().before_end(payload_position(self.head, shares), room.min(most));
        self.ring.lend(place, buffer);
    }

    /// Keeps the memory for a frame of `length` bytes, and lets the rest be freed. False unless the ring is empty.
    pub fn shrink(&mut self, length: usize) -> bool {
        let kept = self.shape.start() + footprint(length).min(self.shape.capacity) as usize;
        self.ring.claim(kept);
        let is_empty = self.room() == self.shape.capacity;
        if is_empty {
            self.ring.release(kept);
        }
        is_empty
    }
}

fn remember(offsets: &mut Vec<SourceOffset>, new: &[SourceOffset]) {
    for &offset in new {
        offsets.retain(|known| known.source != offset.source);
        if offsets.len() == MAX_SOURCES {
            offsets.remove(0);
        }
        offsets.push(offset);
    }
}
