//! The reading end of a queue. It trusts nothing that the producer wrote.
//!
//! Taking a frame and releasing it are separate steps. A SIGKILL leaves the released position, and the successor
//! takes everything after it again.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use ringlog_sys::mapping::Mapping;

use crate::layout::{self, Data, footprint};
use crate::poison::{self, Care};
use crate::spool::{Found, SpoolReader};
use crate::{Bell, MAX_FRAME_BYTES, MAX_RECORDS, Memory, Position, SourceId};

pub struct Consumer<M: Memory = Mapping> {
    ring: M,
    cursor: M,
    data: Data,
    id: SourceId,
    spool: Option<SpoolReader>,
    room_bell: Bell,
    /// The next record to take, and where the ring's next frame lies.
    next: Position,
    read_tail: u64,
    released: Position,
    /// For each frame taken and not yet released: its number, and the tail after it.
    held: VecDeque<(u64, u64)>,
    end: u64,
    nap: u64,
    woken_for_tail: u64,
    care: Care,
}

/// Says which records of the payload to handle.
#[derive(Clone, Debug, PartialEq)]
pub struct Frame {
    pub sequence: u64,
    pub records: Range<u32>,
    /// What to release once they are all done.
    pub end: Position,
}

#[derive(Debug, PartialEq)]
pub enum Taken {
    Nothing,
    Frame(Frame),
    /// One record that has crashed this consumer again and again. Set it aside and release it.
    Poison(Frame),
    /// This many frames are damaged or gone, and were skipped. An empty frame stands for them, to be released in turn.
    Lost(u64, Frame),
}

enum InRing {
    Here {
        length: usize,
        records: u32,
    },
    /// The number of the ring's next frame.
    Later(u64),
}

impl<M: Memory> Consumer<M> {
    /// The caller holds the cursor's lock. `after_crash` says that the predecessor died of its own fault.
    pub fn attach(
        ring: M,
        cursor: M,
        spool: Option<SpoolReader>,
        room_bell: Bell,
        after_crash: bool,
    ) -> io::Result<Self> {
        let data = Data::of(&ring, &cursor)?;
        let released = Position(cursor.load(layout::RELEASED, Relaxed));
        let mut consumer = Consumer {
            id: SourceId(cursor.load(layout::ID, Relaxed)),
            next: released,
            read_tail: cursor.load(layout::TAIL, Relaxed),
            released,
            held: VecDeque::new(),
            end: u64::MAX,
            nap: cursor.load(layout::NAP, Relaxed),
            woken_for_tail: 0,
            care: poison::review(&cursor, after_crash),
            ring,
            cursor,
            data,
            spool,
            room_bell,
        };
        // The predecessor may have died between releasing frames and freeing their bytes.
        let published = layout::published(&consumer.ring, Acquire);
        consumer.look_in_ring(published);
        consumer.free_up_to(consumer.read_tail);
        consumer.wake_up();
        Ok(consumer)
    }

    pub fn id(&self) -> SourceId {
        self.id
    }

    pub fn capacity(&self) -> u64 {
        self.data.capacity
    }

    pub fn published(&self) -> u64 {
        layout::published(&self.ring, Acquire) // Pair "publish".
    }

    /// Frames from this number on are left to a successor.
    pub fn stop_before(&mut self, sequence: u64) {
        self.end = sequence;
    }

    /// Whether [`Consumer::take`] has anything to say.
    pub fn has_work(&self) -> bool {
        let waits_for_release = self.care.applies(self.next) && self.released < self.next;
        !waits_for_release && self.next.sequence() < self.end && self.next.sequence() != self.published()
    }

    /// Whether everything has been taken and released.
    pub fn is_drained(&self) -> bool {
        self.released >= self.next && !self.has_work()
    }

    /// Replaces the contents of `payload` with the next frame's.
    pub fn take(&mut self, payload: &mut Vec<u8>) -> Taken {
        if !self.has_work() {
            return Taken::Nothing;
        }
        let (sequence, published) = (self.next.sequence(), self.published());
        if sequence > published {
            return self.start_afresh(published);
        }
        payload.clear();
        let in_ring = match self.look_in_ring(published) {
            InRing::Here { length, records } => {
                self.data.copy_out(&self.ring, self.read_tail.wrapping_add(layout::FRAME_HEADER), length, payload);
                return self.hand_out(records, footprint(length));
            }
            InRing::Later(sequence) => sequence,
        };
        match self.spool.as_mut().map_or(Found::Later(u64::MAX), |spool| spool.read(sequence, payload)) {
            Found::Here { records } => self.hand_out(records, 0),
            Found::Later(in_spool) => self.skip_to(in_ring.min(in_spool).min(published).max(sequence + 1)),
            Found::Unreadable => Taken::Nothing,
        }
    }

    /// Says that the effect of every record before `position` is done.
    pub fn release(&mut self, position: Position) {
        if position <= self.released {
            return;
        }
        self.released = position;
        self.next = self.next.max(position);
        self.cursor.store(layout::RELEASED, position.0, Release);
        let done = self.held.iter().take_while(|(sequence, _)| *sequence < position.sequence()).count();
        let last_done = self.held.drain(..done).next_back();
        if let Some((_, tail)) = last_done {
            self.free_up_to(tail);
        }
    }

    /// Asks the producer to ring the data bell for the next frame. False if there is one already.
    pub fn fall_asleep(&mut self) -> bool {
        self.nap = self.nap.wrapping_add(1) | 1;
        self.cursor.store(layout::NAP, self.nap, Relaxed);
        self.cursor.full_fence(); // Pair "nap".
        let idle = !self.has_work();
        if let (true, Some(spool)) = (idle, &mut self.spool) {
            spool.close();
        }
        idle
    }

    pub fn wake_up(&mut self) {
        self.nap = self.nap.wrapping_add(1) & !1;
        self.cursor.store(layout::NAP, self.nap, Relaxed);
    }

    fn look_in_ring(&mut self, published: u64) -> InRing {
        let head = self.ring.load(layout::HEAD, Acquire) & !7;
        loop {
            let waiting = head.wrapping_sub(self.read_tail);
            if !(layout::FRAME_HEADER..=self.data.capacity).contains(&waiting) {
                break;
            }
            let sequence = self.data.load(&self.ring, self.read_tail);
            if sequence == published {
                // Not published yet, and a successor of the producer may still take it back.
                return InRing::Later(sequence);
            }
            let sizes = self.data.load(&self.ring, self.read_tail.wrapping_add(8));
            let (length, records) = (sizes as u32 as usize, (sizes >> 32) as u32);
            if sequence > published && sequence <= self.published() {
                return InRing::Later(sequence);
            }
            let plausible = length <= MAX_FRAME_BYTES && (1..=MAX_RECORDS).contains(&records);
            if sequence > published || !plausible || footprint(length) > waiting {
                break;
            }
            match sequence.cmp(&self.next.sequence()) {
                std::cmp::Ordering::Less => self.read_tail = self.read_tail.wrapping_add(footprint(length)),
                std::cmp::Ordering::Equal => return InRing::Here { length, records },
                std::cmp::Ordering::Greater => return InRing::Later(sequence),
            }
        }
        // The ring is empty, or what it holds makes no sense.
        self.read_tail = head;
        InRing::Later(u64::MAX)
    }

    fn hand_out(&mut self, records: u32, ring_bytes: u64) -> Taken {
        let (start, sequence) = (self.next, self.next.sequence());
        let last = if self.care.applies(start) { records.min(start.record() + 1) } else { records };
        if last == records {
            self.next = Position::new(sequence + 1, 0);
            self.read_tail = self.read_tail.wrapping_add(ring_bytes);
            self.held.push_back((sequence, self.read_tail));
        } else {
            self.next = Position::new(sequence, last);
        }
        self.cursor.store(layout::TAKEN, self.next.0, Relaxed);
        let frame = Frame { sequence, records: start.record()..last, end: self.next };
        if self.care.condemns(start) { Taken::Poison(frame) } else { Taken::Frame(frame) }
    }

    fn skip_to(&mut self, sequence: u64) -> Taken {
        let lost = sequence - self.next.sequence();
        self.next = Position::new(sequence, 0);
        self.held.push_back((sequence - 1, self.read_tail));
        Taken::Lost(lost, Frame { sequence: sequence - 1, records: 0..0, end: self.next })
    }

    /// The producer's count has gone backwards, so nothing of the old state means anything.
    fn start_afresh(&mut self, published: u64) -> Taken {
        self.id = SourceId(self.id.0.wrapping_add(1));
        self.cursor.store(layout::ID, self.id.0, Release);
        self.next = Position::new(published, 0);
        self.released = self.next;
        self.held.clear();
        self.read_tail = self.ring.load(layout::HEAD, Acquire) & !7;
        self.cursor.store(layout::RELEASED, self.released.0, Release);
        self.free_up_to(self.read_tail);
        Taken::Lost(0, Frame { sequence: published, records: 0..0, end: self.next })
    }

    fn free_up_to(&mut self, tail: u64) {
        self.cursor.store(layout::TAIL, tail, Release); // Pair "release".
        self.cursor.full_fence(); // Pair "room".
        let wanted = self.ring.load(layout::WANTED_TAIL, Relaxed);
        if wanted != self.woken_for_tail && tail.wrapping_sub(wanted) as i64 >= 0 {
            self.woken_for_tail = wanted;
            self.room_bell.ring();
        }
    }
}
