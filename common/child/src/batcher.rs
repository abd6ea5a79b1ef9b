//! Where a stage puts its results: it gathers them into frames, and hands each to a sink.
//!
//! The sink is a queue or the next stage, called directly. That one choice gives all six models.

use ringlog_ipc::Drain;
use ringlog_queue::{ENTRY_BITS, Outgoing, Position, Share, SourceId, SourceOffset, within_messages};
use ringlog_sys::buffer::Buffer;
use ringlog_sys::poll::PollSet;
use ringlog_syslog::{Batch, Envelope, Message};

use crate::{InPlace, Received, RoleLoop};

/// A frame is sent once it has this many bytes.
pub const FRAME_BYTES: usize = 64 << 10;
/// The room that a frame is given in its ring. One whose last entry is larger than the difference is copied there.
pub const FRAME_ROOM: usize = FRAME_BYTES + (8 << 10);

/// The worker of a reader that parses its own messages.
pub trait MessageSink: RoleLoop {
    fn set_source(&mut self, source: Option<SourceId>);

    /// The messages pushed from now on have this envelope.
    fn begin_run(&mut self, envelope: &Envelope);

    fn push(&mut self, envelope: &Envelope, message: Message, position: Position);

    fn flush(&mut self);
}

pub trait Sink {
    /// Returns once the frame is safe or has been counted as dropped, or the sink has given up.
    fn deliver(&mut self, frame: &Outgoing);

    /// May have the next frame made in its ring; see [`ringlog_queue::Producer::lend`].
    fn lend(&mut self, _shares: usize, _buffer: &mut Buffer) {}

    /// As [`RoleLoop::shrink`].
    fn shrink(&mut self) -> bool {
        true
    }

    /// It was told to drain while it could take nothing, and has ignored every frame since. Their source must keep
    /// them for a successor.
    fn has_given_up(&self) -> bool {
        false
    }

    /// The sink already has what it should have from `source` before this position.
    fn resume_point(&self, _source: SourceId) -> Position {
        Position::default()
    }

    /// Work that no frame prompts.
    fn tick(&mut self) {}

    fn register(&mut self, _poll: &mut PollSet) {}

    fn handle(&mut self, _received: &Received) {}

    fn begin_drain(&mut self, _drain: &Drain) {}

    fn is_drained(&mut self) -> bool {
        true
    }
}

pub struct Batcher {
    pub sink: Box<dyn Sink>,
    batch: Batch<InPlace>,
    /// The batch's records in each account, and the accounts that have any.
    counts: Vec<u64>,
    shares: Vec<Share>,
    /// As many as the frame before had. In the ring they come before the batch.
    expected_shares: usize,
    source: Option<SourceId>,
    /// What lies before this in the source is in the sink or the batch already.
    done: Position,
    /// The entries that the current message has had, and how many of those of the one at `done` the sink has.
    entries: u64,
    entries_in_sink: u64,
    /// The batch has entries, and the next has the envelope of the last.
    in_run: bool,
}

impl Batcher {
    pub fn new(sink: Box<dyn Sink>, accounts: usize) -> Self {
        let (batch, shares, source, done) = Default::default();
        let counts = vec![0; accounts];
        let (expected_shares, entries, entries_in_sink, in_run) = (1, 0, 0, false);
        Batcher { sink, batch, counts, shares, expected_shares, source, done, entries, entries_in_sink, in_run }
    }

    /// As [`RoleLoop::shrink`].
    pub fn shrink(&mut self) -> bool {
        self.flush();
        *self.batch.storage() = InPlace::default();
        self.sink.shrink()
    }

    /// Names the source of what follows, if that source is replayed after a crash.
    pub fn set_source(&mut self, source: Option<SourceId>) {
        if source != self.source {
            self.flush();
            self.source = source;
            self.done = source.map_or(Position::default(), |source| self.sink.resume_point(source));
            let within = source.map_or(0, |source| self.sink.resume_point(within_messages(source)).0);
            self.entries_in_sink =
                Some(within ^ self.done.0 << ENTRY_BITS).filter(|n| n >> ENTRY_BITS == 0).unwrap_or(0);
        }
    }

    /// What follows has another envelope.
    #[inline]
    pub fn end_run(&mut self) {
        self.in_run = false;
    }

    /// Has `push` add the only entry of the message at `position`, unless a predecessor already did.
    #[inline(always)]
    pub fn add(
        &mut self,
        envelope: &Envelope,
        position: Position,
        accounts: &[u16],
        push: impl FnOnce(&mut Batch<InPlace>),
    ) {
        if position < self.done && self.source.is_some() {
            return;
        }
        self.push(envelope, accounts, push);
        self.advance(position);
    }

    /// Likewise for one of several, which [`Batcher::end_message`] must follow.
    #[inline(always)]
    pub fn add_one_of(
        &mut self,
        envelope: &Envelope,
        position: Position,
        accounts: &[u16],
        push: impl FnOnce(&mut Batch<InPlace>),
    ) {
        if position < self.done && self.source.is_some() {
            return;
        }
        if self.batch.len() >= FRAME_BYTES {
            self.flush_within(position);
        }
        self.entries += 1;
        if self.entries > self.entries_in_sink || position != self.done {
            self.push(envelope, accounts, push);
        }
    }

    #[inline(always)]
    pub fn end_message(&mut self, position: Position) {
        if self.entries > 0 {
            (self.entries, self.entries_in_sink) = (0, 0);
            self.advance(position);
        }
    }

    #[inline(always)]
    fn push(&mut self, envelope: &Envelope, accounts: &[u16], push: impl FnOnce(&mut Batch<InPlace>)) {
        if !self.in_run {
            self.begin_run(envelope);
        }
        // With one account, the batch's own count is its share.
        if self.counts.len() > 1 {
            for account in accounts.iter().map(|&account| usize::from(account)) {
                if self.counts[account] == 0 {
                    self.shares.push(Share { account, records: 0 });
                }
                self.counts[account] += 1;
            }
        }
        push(&mut self.batch);
    }

    #[inline(never)]
    fn begin_run(&mut self, envelope: &Envelope) {
        if self.batch.is_empty() {
            self.sink.lend(self.expected_shares, &mut self.batch.storage().0);
        }
        self.batch.begin_run(envelope);
        self.in_run = true;
    }

    #[inline(always)]
    fn advance(&mut self, position: Position) {
        self.done = position.next();
        if self.batch.len() >= FRAME_BYTES {
            self.flush();
        }
    }

    pub fn flush(&mut self) {
        self.send(self.source.map(|source| SourceOffset { source, position: self.done }).as_slice());
    }

    /// For a message that several outputs each take in a form of their own.
    #[cold]
    fn flush_within(&mut self, position: Position) {
        let within = Position(position.0 << ENTRY_BITS | self.entries);
        let offsets = |source| {
            [SourceOffset { source, position }, SourceOffset { source: within_messages(source), position: within }]
        };
        self.send(self.source.map(offsets).as_slice().as_flattened());
    }

    fn send(&mut self, offsets: &[SourceOffset]) {
        if !self.batch.is_empty() {
            self.shares.iter_mut().for_each(|share| share.records = std::mem::take(&mut self.counts[share.account]));
            let records = self.batch.count() as u32;
            self.shares.extend((self.counts.len() == 1).then_some(Share { account: 0, records: records.into() }));
            if std::mem::replace(&mut self.expected_shares, self.shares.len()) != self.shares.len() {
                self.batch.storage().0.move_to_heap();
            }
            self.sink.deliver(&Outgoing { payload: self.batch.bytes(), records, marks: offsets, shares: &self.shares });
            self.batch.clear();
            self.batch.storage().0.clear();
            self.shares.clear();
            self.in_run = false;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;
    use std::rc::Rc;

    use super::*;

    /// Keeps so many frames, as a queue does whose producer is then killed.
    #[derive(Clone, Default)]
    struct Kept(Rc<RefCell<(Vec<u8>, Vec<SourceOffset>)>>, usize);

    impl Sink for Kept {
        fn deliver(&mut self, frame: &Outgoing) {
            let Some(left) = self.1.checked_sub(1) else { return };
            let (entries, offsets) = &mut *self.0.borrow_mut();
            let runs = ringlog_syslog::runs(frame.payload).flatten();
            entries.extend(runs.flat_map(|run| run.messages()).map(|message| message.unwrap().bytes[0]));
            offsets.extend(frame.marks);
            self.1 = left;
        }

        fn resume_point(&self, source: SourceId) -> Position {
            self.0
                .borrow()
                .1
                .iter()
                .rfind(|offset| offset.source == source)
                .map_or(Position(0), |offset| offset.position)
        }
    }

    #[test]
    fn successor_adds_only_the_entries_of_a_message_that_the_sink_lacks() {
        for frames in 0..8 {
            let kept = Kept::default();
            for frames in [frames, usize::MAX] {
                let mut batcher = Batcher::new(Box::new(Kept(kept.0.clone(), frames)), 1);
                batcher.set_source(Some(SourceId(7)));
                for message in 0..3 {
                    let position = Position::new(9, message.into());
                    for entry in 5 * message..5 * message + 5 {
                        batcher.add_one_of(&Envelope::default(), position, &[0], |batch| {
                            batch.push_message(&[entry; 40_000], false)
                        });
                    }
                    batcher.end_message(position);
                }
                batcher.flush();
            }
            assert_eq!(kept.0.borrow().0, Vec::from_iter(0..15), "after {frames} frames");
        }
    }
}
