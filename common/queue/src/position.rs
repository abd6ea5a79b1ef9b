//! Positions in a stream of records, and what one frame and one queue can hold.

use std::collections::{HashMap, HashSet};

/// The most records in one frame.
pub const MAX_RECORDS: u32 = u16::MAX as u32;
/// The most bytes in one frame.
pub const MAX_FRAME_BYTES: usize = 4 << 20;
/// The most sources whose positions one queue remembers.
pub const MAX_SOURCES: usize = 100;

/// The random identity of a queue, or of any other source that can be replayed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SourceId(pub u64);

impl SourceId {
    /// A record's serial number is this plus its position, so it is never zero, and ends in its place in its frame.
    pub fn first_serial(self) -> u64 {
        self.0 >> 17 << 16 | 1
    }
}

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

/// An offset within a message has the message's position, shifted by this, plus the number of its entries.
pub const ENTRY_BITS: u32 = 16;

/// The name under which a sink remembers how many entries it has of a message of `source`.
pub fn within_messages(source: SourceId) -> SourceId {
    SourceId(!source.0)
}

/// The offsets in the sources that every list has. The one that is furthest behind decides: a repeat is better than
/// a loss.
pub(crate) fn common_offsets(lists: Vec<Vec<SourceOffset>>) -> Vec<SourceOffset> {
    let merge = |ours: Vec<SourceOffset>, theirs: Vec<SourceOffset>| {
        let theirs: HashMap<_, _> = theirs.iter().map(|offset| (offset.source, offset.position)).collect();
        let earlier = |SourceOffset { source, position }| {
            Some(SourceOffset { source, position: position.min(*theirs.get(&source)?) })
        };
        ours.into_iter().filter_map(earlier).collect()
    };
    lists.into_iter().reduce(merge).unwrap_or_default()
}

/// These offsets without any that counts the entries of a message, since other outputs make other entries of it.
pub(crate) fn between_messages(offsets: &[SourceOffset]) -> Vec<SourceOffset> {
    let all: HashSet<_> = offsets.iter().map(|offset| (offset.source, offset.position.0)).collect();
    let start = |offset: &SourceOffset| (within_messages(offset.source), offset.position.0 >> ENTRY_BITS);
    offsets.iter().filter(|offset| !all.contains(&start(offset))).copied().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(source: u64, position: u64) -> SourceOffset {
        SourceOffset { source: SourceId(source), position: Position(position) }
    }

    #[test]
    fn merging_keeps_the_earliest_offset_of_each_shared_source() {
        let first = vec![at(3, 30), at(1, 10), at(2, 20)];
        let lists = vec![first.clone(), vec![at(1, 5), at(2, 20), at(3, 31), at(4, 1)], vec![at(1, 7), at(3, 99)]];
        assert_eq!(common_offsets(lists), [at(3, 30), at(1, 5)]);
        assert_eq!(common_offsets(vec![first.clone()]), first);
        assert_eq!(common_offsets(vec![first, Vec::new()]), []);
        assert_eq!(common_offsets(Vec::new()), []);
    }

    #[test]
    fn offset_within_a_message_is_dropped_and_the_one_at_its_start_stays() {
        let within = at(within_messages(SourceId(1)).0, (10 << ENTRY_BITS) + 3);
        assert_eq!(between_messages(&[at(1, 10), within, at(2, 20)]), [at(1, 10), at(2, 20)]);
    }
}
