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

/// A mark within a message has the message's position, shifted by this, plus the number of its entries.
pub const ENTRY_BITS: u32 = 16;

/// The name under which a sink remembers how many entries it has of a message of `source`.
pub fn within_messages(source: SourceId) -> SourceId {
    SourceId(!source.0)
}

/// These marks without any that counts the entries of a message, since other outputs make other entries of it.
pub(crate) fn between_messages(marks: &[SourceOffset]) -> Vec<SourceOffset> {
    let start = |mark: &SourceOffset| SourceOffset {
        source: within_messages(mark.source),
        position: Position(mark.position.0 >> ENTRY_BITS),
    };
    marks.iter().filter(|mark| !marks.contains(&start(mark))).copied().collect()
}
