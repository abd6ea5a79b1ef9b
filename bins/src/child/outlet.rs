//! Where a stage puts its results: it gathers them into frames, and hands each to a sink.
//!
//! The sink is a queue or the next stage, called directly. That one choice gives all six models.

use ringlog_queue::{Mark, Position, SourceId};
use ringlog_sys::watch::Watch;
use ringlog_syslog::{BatchWriter, Envelope};

use super::Received;
use crate::protocol::Drain;

/// A frame is sent once it has this many bytes.
pub const FRAME_BYTES: usize = 64 << 10;

pub trait Sink {
    /// Returns once the frame is safe, or has been counted as dropped.
    fn deliver(&mut self, batch: &[u8], records: u32, mark: Option<Mark>);

    /// The sink already has what it should have from `source` before this position.
    fn resume_point(&self, _source: SourceId) -> Position {
        Position::default()
    }

    /// Work that no frame prompts.
    fn tend(&mut self) {}

    fn watch(&mut self, _watch: &mut Watch) {}

    fn obey(&mut self, _order: &Received) {}

    fn begin_drain(&mut self, _drain: &Drain) {}

    fn is_drained(&mut self) -> bool {
        true
    }
}

pub struct Outlet {
    pub sink: Box<dyn Sink>,
    batch: BatchWriter,
    source: Option<SourceId>,
    /// What lies before this in the source is in the sink or the batch already.
    done: Position,
    in_run: bool,
}

impl Outlet {
    pub fn new(sink: Box<dyn Sink>) -> Self {
        Outlet { sink, batch: BatchWriter::default(), source: None, done: Position::default(), in_run: false }
    }

    /// Names the source of what follows, if that source is replayed after a crash.
    pub fn set_source(&mut self, source: Option<SourceId>) {
        if source != self.source {
            self.flush();
            self.source = source;
            self.done = source.map_or(Position::default(), |source| self.sink.resume_point(source));
        }
    }

    /// What follows has another envelope.
    #[inline]
    pub fn end_run(&mut self) {
        self.in_run = false;
    }

    /// Has `push` add one entry, unless a predecessor already did.
    #[inline(always)]
    pub fn add(&mut self, envelope: &Envelope, position: Position, push: impl FnOnce(&mut BatchWriter)) {
        if self.source.is_some() && position < self.done {
            return;
        }
        if !self.in_run {
            self.batch.begin_run(envelope);
            self.in_run = true;
        }
        push(&mut self.batch);
        self.done = position.next();
        if self.batch.len() >= FRAME_BYTES {
            self.flush();
        }
    }

    pub fn flush(&mut self) {
        if !self.batch.is_empty() {
            let (records, mark) = (self.batch.count(), self.source.map(|source| Mark { source, position: self.done }));
            self.sink.deliver(self.batch.bytes(), records as u32, mark);
            self.batch.clear();
        }
    }
}
