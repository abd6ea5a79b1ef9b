//! The writing end of a queue.
//!
//! A SIGKILL leaves the last published frame and its checkpoint. The successor forgets whatever was written after
//! them, unless a whole frame reached the spool: that one it publishes.

use std::io;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use ringlog_sys::mapping::Mapping;

use crate::layout::{self, Data, checkpoint, footprint};
use crate::spool::{Place, SpoolWriter};
use crate::{Bell, MAX_FRAME_BYTES, MAX_RECORDS, MAX_SOURCES, Mark, Memory, Position, SourceId};

pub struct Producer<M: Memory = Mapping> {
    ring: M,
    cursor: M,
    data: Data,
    spool: Option<SpoolWriter>,
    data_bell: Bell,
    published: u64,
    head: u64,
    /// The most recently used comes last.
    marks: Vec<Mark>,
    woken_nap: u64,
}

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

impl<M: Memory> Producer<M> {
    /// The caller holds the ring's lock.
    pub fn attach(ring: M, cursor: M, spool: Option<SpoolWriter>, data_bell: Bell) -> io::Result<Self> {
        let data = Data::of(&ring, &cursor)?;
        let (published, head) = (layout::published(&ring, Acquire), ring.load(layout::HEAD, Relaxed));
        let mut producer =
            Producer { ring, cursor, data, spool, data_bell, published, head, marks: vec![], woken_nap: 0 };
        if producer.next_frame_reached_spool() {
            producer.published += 1;
        }
        producer.restore_checkpoint();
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
        self.marks.iter().find(|mark| mark.source == source).map_or(Position::default(), |mark| mark.position)
    }

    /// Publishes a frame in the ring. False when there is no room.
    pub fn send(&mut self, payload: &[u8], records: u32, mark: Option<Mark>) -> bool {
        assert!(payload.len() <= MAX_FRAME_BYTES && (1..=MAX_RECORDS).contains(&records));
        if self.room() < footprint(payload.len()) {
            return false;
        }
        self.data.store(&self.ring, self.head, self.published);
        self.data.store(&self.ring, self.head.wrapping_add(8), payload.len() as u64 | u64::from(records) << 32);
        self.data.copy_in(&self.ring, self.head.wrapping_add(layout::FRAME_HEADER), payload);
        self.head = self.head.wrapping_add(footprint(payload.len()));
        remember(&mut self.marks, mark);
        self.write_checkpoint(&self.marks, Place::default());
        self.published += 1;
        self.publish();
        true
    }

    /// Publishes a frame in the spool.
    pub fn spill(&mut self, payload: &[u8], records: u32, mark: Option<Mark>) -> Result<(), Refusal> {
        self.prune_spool();
        let place = self.spool.as_mut().ok_or(Refusal::NoSpool)?.reserve(self.published, payload.len())?;
        let mut marks = self.marks.clone();
        remember(&mut marks, mark);
        self.write_checkpoint(&marks, place);
        self.spool.as_mut().ok_or(Refusal::NoSpool)?.append(self.published, records, payload)?;
        self.marks = marks;
        self.published += 1;
        self.publish();
        Ok(())
    }

    /// Deletes the segments that the consumer is done with. Returns whether any are left.
    pub fn prune_spool(&mut self) -> bool {
        let released = self.released().sequence();
        let Some(spool) = &mut self.spool else { return false };
        spool.prune(released, self.published);
        self.ring.store(layout::SPOOL_BYTES, spool.bytes(), Relaxed);
        spool.bytes() > 0
    }

    /// Asks to be woken once half of the ring is free, and enough for `length`. False if that is so already.
    pub fn want_room(&mut self, length: usize) -> bool {
        let wanted = footprint(length).max(self.data.capacity / 2);
        let tail = self.head.wrapping_add(wanted).wrapping_sub(self.data.capacity);
        self.ring.store(layout::WANTED_TAIL, tail, Relaxed);
        self.ring.full_fence(); // Pair "room": either we see the new tail, or the consumer sees our wish.
        self.room() < wanted
    }

    pub fn room(&self) -> u64 {
        // Pair "release": the consumer has finished reading what lies before its tail.
        self.data.capacity.saturating_sub(self.head.wrapping_sub(self.cursor.load(layout::TAIL, Acquire)))
    }

    pub fn capacity(&self) -> u64 {
        self.data.capacity
    }

    pub fn published(&self) -> u64 {
        self.published
    }

    pub fn released(&self) -> Position {
        Position(self.cursor.load(layout::RELEASED, Acquire))
    }

    fn publish(&mut self) {
        // Pair "publish": the frame and its checkpoint come before these.
        self.ring.store(layout::HEAD, self.head, Release);
        self.ring.store(layout::PUBLISHED, self.published, Release);
        self.ring.full_fence(); // Pair "nap": either the consumer sees this frame, or we see its nap.
        let nap = self.cursor.load(layout::NAP, Relaxed);
        if nap % 2 == 1 && nap != self.woken_nap {
            self.woken_nap = nap;
            self.data_bell.ring();
        }
    }

    /// Writes the checkpoint that counts once the next frame is published.
    fn write_checkpoint(&self, marks: &[Mark], place: Place) {
        let store = |field, value| self.ring.store(checkpoint::at(self.published + 1) + field, value, Release);
        store(checkpoint::SEQUENCE, 0);
        store(checkpoint::HEAD, self.head);
        store(checkpoint::SEGMENT, place.segment);
        store(checkpoint::OFFSET, place.offset);
        store(checkpoint::COUNT, marks.len() as u64);
        for (index, mark) in marks.iter().enumerate() {
            store(checkpoint::MARKS + 16 * index, mark.source.0);
            store(checkpoint::MARKS + 16 * index + 8, mark.position.0);
        }
        store(checkpoint::SEQUENCE, self.published + 1);
    }

    fn restore_checkpoint(&mut self) {
        let load = |field| self.ring.load(checkpoint::at(self.published) + field, Relaxed);
        if load(checkpoint::SEQUENCE) == self.published {
            self.head = load(checkpoint::HEAD);
            let marks = (0..(load(checkpoint::COUNT) as usize).min(MAX_SOURCES)).map(|i| checkpoint::MARKS + 16 * i);
            self.marks =
                marks.map(|at| Mark { source: SourceId(load(at)), position: Position(load(at + 8)) }).collect();
        }
    }

    fn next_frame_reached_spool(&self) -> bool {
        let load = |field| self.ring.load(checkpoint::at(self.published + 1) + field, Relaxed);
        let place = Place { segment: load(checkpoint::SEGMENT), offset: load(checkpoint::OFFSET) };
        load(checkpoint::SEQUENCE) == self.published + 1
            && place.offset != 0
            && self.spool.as_ref().is_some_and(|spool| spool.holds(place, self.published))
    }
}

fn remember(marks: &mut Vec<Mark>, mark: Option<Mark>) {
    let Some(mark) = mark else { return };
    marks.retain(|known| known.source != mark.source);
    if marks.len() == MAX_SOURCES {
        marks.remove(0);
    }
    marks.push(mark);
}
