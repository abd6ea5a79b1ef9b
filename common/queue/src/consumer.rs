//! The reading end of a queue. It trusts nothing that the producer wrote.
//!
//! Taking a frame and releasing it are separate steps. A SIGKILL leaves the released position, and the successor
//! takes everything after it again.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use ringlog_sys::mapping::Mapping;
use ringlog_sys::prefetch::Upcoming;

use crate::accounts::{self, StoredShare};
use crate::layout::{self, Frames, Header, Shape};
use crate::poison::{self, PoisonState};
use crate::spool::{Found, SpoolReader};
use crate::{Memory, Position, Share, SourceId, Waker};

pub struct Consumer<M: Memory = Mapping> {
    ring: M,
    cursor: M,
    shape: Shape,
    id: SourceId,
    spool: Option<SpoolReader>,
    room_waker: Waker,
    /// The next record to take, and where the ring's next frame lies.
    next: Position,
    read_tail: u64,
    released: Position,
    held: VecDeque<Held>,
    /// The shares of the held frames, and those of the frame that is being taken.
    held_shares: VecDeque<StoredShare>,
    shares: Vec<u8>,
    /// Frames may have been passed over whose records no later frame has yet shown to be missing.
    may_have_gap: bool,
    lost: Vec<Share>,
    end: u64,
    waiting: u64,
    woken_for_tail: u64,
    poison: PoisonState,
}

/// A frame that is taken and not yet released.
struct Held {
    sequence: u64,
    /// The tail after it.
    tail: u64,
    shares: usize,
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
    /// This many frames are dropped, damaged or gone, and were skipped.
    /// An empty frame stands for them, to be released in turn.
    Lost(u64, Frame),
}

enum InRing {
    Here(Frames, Header),
    /// The number of the ring's next frame.
    Later(u64),
}

impl<M: Memory> Consumer<M> {
    /// The caller holds the cursor's lock. `after_crash` says that the predecessor died of its own fault.
    pub fn attach(
        ring: M,
        cursor: M,
        spool: Option<SpoolReader>,
        room_waker: Waker,
        after_crash: bool,
    ) -> io::Result<Self> {
        let shape = Shape::of(ring.size(), cursor.size())?;
        let released = Position(cursor.load(layout::RELEASED, Relaxed));
        let mut consumer = Consumer {
            id: SourceId(cursor.load(layout::ID, Relaxed)),
            next: released,
            read_tail: cursor.load(layout::TAIL, Relaxed),
            released,
            held: VecDeque::new(),
            held_shares: VecDeque::new(),
            shares: Vec::new(),
            may_have_gap: true,
            lost: Vec::new(),
            end: u64::MAX,
            waiting: cursor.load(layout::WAITING, Relaxed),
            woken_for_tail: 0,
            poison: poison::recover(&cursor, after_crash),
            ring,
            cursor,
            shape,
            spool,
            room_waker,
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
        self.shape.capacity
    }

    pub fn into_cursor(self) -> M {
        self.cursor
    }

    /// The position of the next record to be taken.
    pub fn next(&self) -> Position {
        self.next
    }

    pub fn accounts(&self) -> usize {
        self.shape.accounts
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
        let waits_for_release = self.next < self.poison.singly_until && self.released < self.next;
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
        self.shares.clear();
        let in_ring = match self.look_in_ring(published) {
            InRing::Here(frames, header) => {
                let payload_at = frames.copy_shares(&self.ring, self.read_tail, header, &mut self.shares);
                frames.copy_out(&self.ring, payload_at, header.length, payload);
                return self.hand_out(header.records, header.footprint());
            }
            InRing::Later(sequence) => sequence,
        };
        let in_spool = self.spool.as_mut().map(|spool| spool.read(sequence, &mut self.shares, payload));
        match in_spool.unwrap_or(Found::Later(u64::MAX)) {
            Found::Here { records } => self.hand_out(records, 0),
            Found::Later(in_spool) => self.skip_to(in_ring.min(in_spool).min(published).max(sequence + 1)),
            Found::Unreadable => Taken::Nothing,
        }
    }

    /// Says that the effect of every record before `position` is done.
    pub fn release(&mut self, position: Position) {
        self.release_with(position, || {});
    }

    /// Calls `before_store` just before the store that releases them, so that a kill can hardly come between the two.
    pub fn release_with(&mut self, position: Position, before_store: impl FnOnce()) {
        if position <= self.released {
            return;
        }
        self.released = position;
        self.next = self.next.max(position);
        let mut tail = None;
        while let Some(done) = self.held.pop_front_if(|held| held.sequence < position.sequence()) {
            for _ in 0..done.shares {
                let Some(share) = self.held_shares.pop_front() else { break };
                self.settle(share.account.get() as usize, share.before.get(), share.after());
            }
            tail = Some(done.tail);
        }
        before_store();
        self.cursor.store(layout::RELEASED, position.0, Release);
        if let Some(tail) = tail {
            self.free_up_to(tail);
        }
    }

    /// Those of the frame that was taken last.
    pub fn shares(&self) -> impl Iterator<Item = Share> {
        let stored = StoredShare::all(&self.shares).iter();
        stored.map(|share| Share { account: share.account.get() as usize, records: share.records.get().into() })
    }

    /// The records that releases have shown to be missing, since the last call.
    pub fn take_losses(&mut self) -> Vec<Share> {
        let published = self.released.sequence();
        if self.may_have_gap && self.published() == published {
            let totals = |account| accounts::totals(&self.ring, account, published).queued;
            let totals: Vec<u64> = (0..self.shape.accounts).map(totals).collect();
            if self.published() == published {
                totals.into_iter().enumerate().for_each(|(account, total)| self.settle(account, total, total));
                self.may_have_gap = false;
            }
        }
        std::mem::take(&mut self.lost)
    }

    /// The bytes of the spool that were passed over as damaged, since the last call.
    pub fn take_damage(&mut self) -> Vec<u8> {
        self.spool.as_mut().map(|spool| std::mem::take(&mut spool.damage)).unwrap_or_default()
    }

    /// Whether the spool cannot be read just now.
    pub fn is_spool_failing(&self) -> bool {
        self.spool.as_ref().is_some_and(|spool| spool.failing_since.is_some())
    }

    /// Notes that an account's records up to `after` are done with, of which only those from `before` on came.
    fn settle(&mut self, account: usize, before: u64, after: u64) {
        if account < self.shape.accounts {
            let records = before.saturating_sub(self.cursor.load(accounts::in_cursor(account), Relaxed));
            self.lost.extend((records > 0).then_some(Share { account, records }));
            self.cursor.store(accounts::in_cursor(account), after, Relaxed);
        }
    }

    /// Asks the producer to wake it for the next frame. False if there is one already.
    pub fn fall_asleep(&mut self) -> bool {
        self.waiting = self.waiting.wrapping_add(1) | 1;
        self.cursor.store(layout::WAITING, self.waiting, Relaxed);
        self.cursor.full_fence(); // Pair "wait".
        let idle = !self.has_work();
        if let (true, Some(spool)) = (idle, &mut self.spool) {
            spool.close();
        }
        idle
    }

    pub fn wake_up(&mut self) {
        self.waiting = self.waiting.wrapping_add(1) & !1;
        self.cursor.store(layout::WAITING, self.waiting, Relaxed);
    }

    fn look_in_ring(&mut self, published: u64) -> InRing {
        let head = self.ring.load(layout::HEAD, Acquire) & !7;
        self.read_tail &= !7;
        if head.wrapping_sub(self.read_tail) > self.shape.capacity {
            // What it holds makes no sense.
            self.read_tail = head;
        }
        let frames = self.shape.frames(&self.ring);
        while let Some((position, header)) = frames.find(&self.ring, self.read_tail, head) {
            self.read_tail = position;
            let step = match Some(header).filter(|header| header.sequence <= published.max(self.published())) {
                // Not published yet, and a successor of the producer may still take it back.
                Some(Header { sequence, .. }) if sequence >= published => return InRing::Later(sequence),
                Some(header) if header.sequence == self.next.sequence() => return InRing::Here(frames, header),
                Some(header) if header.sequence > self.next.sequence() => return InRing::Later(header.sequence),
                Some(released) => released.footprint(),
                // It only looked like one.
                None => 8,
            };
            self.read_tail = self.read_tail.wrapping_add(step);
        }
        self.read_tail = head;
        InRing::Later(u64::MAX)
    }

    fn hand_out(&mut self, records: u32, ring_bytes: u64) -> Taken {
        let (start, sequence) = (self.next, self.next.sequence());
        let last = if start < self.poison.singly_until { records.min(start.record() + 1) } else { records };
        if last == records {
            self.next = Position::new(sequence + 1, 0);
            self.read_tail = self.read_tail.wrapping_add(ring_bytes);
            let shares = StoredShare::all(&self.shares);
            self.held.push_back(Held { sequence, tail: self.read_tail, shares: shares.len() });
            self.held_shares.extend(shares);
        } else {
            self.next = Position::new(sequence, last);
        }
        self.cursor.store(layout::TAKEN, self.next.0, Relaxed);
        let frame = Frame { sequence, records: start.record()..last, end: self.next };
        if self.poison.record == Some(start) { Taken::Poison(frame) } else { Taken::Frame(frame) }
    }

    fn skip_to(&mut self, sequence: u64) -> Taken {
        let lost = sequence - self.next.sequence();
        // The start of the first frame may have been delivered. With several accounts, nothing says whose it was.
        let is_begun = self.next.record() > 0 && self.shape.accounts == 1;
        if is_begun {
            let (records, before) = (self.next.record(), self.cursor.load(accounts::in_cursor(0), Relaxed));
            self.held_shares.push_back(StoredShare {
                account: 0.into(),
                records: records.into(),
                before: before.into(),
            });
        }
        self.next = Position::new(sequence, 0);
        self.held.push_back(Held { sequence: sequence - 1, tail: self.read_tail, shares: is_begun.into() });
        self.may_have_gap = true;
        Taken::Lost(lost, Frame { sequence: sequence - 1, records: 0..0, end: self.next })
    }

    /// The producer's count has gone backwards, so nothing of the old state means anything.
    fn start_afresh(&mut self, published: u64) -> Taken {
        self.id = SourceId(self.id.0.wrapping_add(1));
        self.cursor.store(layout::ID, self.id.0, Release);
        self.next = Position::new(published, 0);
        self.released = self.next;
        self.held.clear();
        self.held_shares.clear();
        self.may_have_gap = true;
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
            self.room_waker.wake();
        }
    }
}

impl Consumer {
    /// The start of what follows the frame that was taken last.
    pub fn upcoming(&self, most: usize) -> Upcoming {
        let waiting = self.ring.load(layout::HEAD, Relaxed).wrapping_sub(self.read_tail).min(most as u64);
        self.ring.upcoming(self.shape.frames(&self.ring).before_end(self.read_tail, waiting as usize))
    }

    /// Lets the ring's memory be freed, once its producer does too.
    pub fn shrink(&mut self) {
        self.ring.release(0);
    }
}
