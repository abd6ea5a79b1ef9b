//! Places in a stream of records.

/// The random identity of a queue, or of any other source that can be replayed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SourceId(pub u64);

/// A frame's number and a record's index in it, in one word so that one store moves it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position(pub u64);

impl Position {
    pub const MAX_SEQUENCE: u64 = u64::MAX >> 17;

    #[inline]
    pub fn new(sequence: u64, record: u32) -> Self {
        Position((sequence << 16) + u64::from(record))
    }

    pub fn sequence(self) -> u64 {
        self.0 >> 16
    }

    pub fn record(self) -> u32 {
        (self.0 & 0xffff) as u32
    }

    #[inline]
    pub fn next(self) -> Self {
        Position(self.0 + 1)
    }
}

/// Says that a queue has all that it should have from `source` before `position`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SourceOffset {
    pub source: SourceId,
    pub position: Position,
}
