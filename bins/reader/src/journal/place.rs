//! How far the journal has been read, as the bookmark keeps it.

use ringlog_queue::{Position, SourceId};
use ringlog_syslog::journal::Cursor;

use crate::tail::bookmark::Words;

/// Its one slot holds the source, the position, `since`, 1 if there is a cursor, and the cursor's eight words.
pub const FORMAT: [u8; 8] = *b"RLJCUR01";

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Place {
    /// The last entry that was read.
    pub cursor: Option<Cursor>,
    /// Until there is one: entries from before this time are not wanted.
    pub since: u64,
    pub source: SourceId,
    /// That of the cursor's entry.
    pub position: Position,
}

impl Place {
    /// Moves on to the next entry. Numbers that it passes over use up positions too, so that a successor agrees
    /// even if entries have been removed meanwhile.
    pub fn advance(&mut self, next: Cursor) {
        let gap = self.cursor.and_then(|last| next.gap_after(&last)).map_or(0, |gap| gap.min(u32::MAX.into()));
        (self.cursor, self.position) = (Some(next), Position(self.position.0 + gap + 1));
    }

    /// Moves to an entry that is an unknown way ahead. Its positions are those of a new source, so that no queue skips
    /// it. A successor that comes upon the same entry finds the same source.
    pub fn jump(&mut self, next: Cursor) {
        let mixed = self.source.0.wrapping_mul(0x9e37_79b9_7f4a_7c15) ^ next.hash ^ next.time ^ next.number << 40;
        (self.cursor, self.source, self.position) = (Some(next), SourceId(mixed), Position(0));
    }

    pub fn encode(&self) -> Words {
        let Cursor { series: [s0, s1], number, boot: [b0, b1], uptime, time, hash } = self.cursor.unwrap_or_default();
        let has_cursor = self.cursor.is_some().into();
        [self.source.0, self.position.0, self.since, has_cursor, s0, s1, number, b0, b1, uptime, time, hash, 0]
    }

    pub fn decode(words: Words) -> Self {
        let [source, position, since, has_cursor, s0, s1, number, b0, b1, uptime, time, hash, _] = words;
        let cursor =
            (has_cursor == 1).then_some(Cursor { series: [s0, s1], number, boot: [b0, b1], uptime, time, hash });
        Place { cursor, since, source: SourceId(source), position: Position(position) }
    }
}
