//! How far each file has been read, kept in the bookmark. The places of files that have gone are kept for a while,
//! since a mount may come late and a file may be moved back.

use std::collections::VecDeque;
use std::fs::Metadata;
use std::time::SystemTime;

use ringlog_queue::{Position, SourceId};

use super::bookmark::{Bookmark, Words};
use super::records::Skip;
use crate::protocol::FileIdentity;

pub const FORMAT: [u8; 8] = *b"RLTAIL01";
/// The first word of a slot that holds a place.
const PLACE: u64 = 1;
/// This slot is written once the files of the very first start all have their places.
const STARTED_SLOT: usize = 0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Place {
    pub identity: FileIdentity,
    /// Nanoseconds since the epoch, or 0 where the filesystem does not say. It tells apart the users of one inode.
    pub born: u64,
    /// A checksum of the path at which it was found, which its successors there share.
    pub lineage: u32,
    pub offset: u64,
    /// Checksums of the file's first bytes, and of the last ones before `offset`.
    pub head: u32,
    pub tail: u32,
    pub skip: Skip,
    /// Ends at `offset`, and may not all have been queued.
    pub batch: Option<Batch>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Batch {
    pub from: u64,
    pub source: SourceId,
    /// Of its first record.
    pub position: Position,
}

impl Place {
    pub fn start_of(metadata: &Metadata, path: &[u8]) -> Self {
        let born = metadata.created().ok().and_then(|time| time.duration_since(SystemTime::UNIX_EPOCH).ok());
        let (identity, born) = (FileIdentity::of(metadata), born.map_or(0, |since| since.as_nanos() as u64));
        Place {
            identity,
            born,
            lineage: crc32fast::hash(path),
            offset: 0,
            head: 0,
            tail: 0,
            skip: Skip::Nothing,
            batch: None,
        }
    }

    pub fn rewound(self) -> Self {
        Place { offset: 0, head: 0, tail: 0, skip: Skip::Nothing, batch: None, ..self }
    }

    /// A device's number can change at a reboot or a remount.
    fn may_be_of(&self, other: &Place) -> bool {
        let same_device = self.identity.device == other.identity.device;
        (self.identity.inode, self.born) == (other.identity.inode, other.born)
            && (same_device || self.born != 0 || self.lineage == other.lineage)
    }

    fn encode(&self) -> Words {
        let Place { identity: FileIdentity { device, inode }, born, offset, skip, .. } = *self;
        let [lineage, head, tail] = [self.lineage, self.head, self.tail].map(u64::from);
        let [noted, from, source, position] = self.batch.map_or([0; 4], |b| [1, b.from, b.source.0, b.position.0]);
        [PLACE, device, inode, born, lineage, offset, head, tail, skip as u64, noted, from, source, position]
    }

    fn decode(words: Words) -> Option<Self> {
        let [PLACE, device, inode, born, lineage, offset, head, tail, skip, noted, from, source, position] = words
        else {
            return None;
        };
        let [lineage, head, tail] = [lineage, head, tail].map(|checksum| checksum as u32);
        let skip = *[Skip::Nothing, Skip::Line, Skip::Record].get(skip as usize)?;
        let batch = (noted == 1).then_some(Batch { from, source: SourceId(source), position: Position(position) });
        Some(Place { identity: FileIdentity { device, inode }, born, lineage, offset, head, tail, skip, batch })
    }
}

pub struct Places {
    bookmark: Bookmark,
    /// Of files that are not open, each with its slot. The longest absent comes first.
    absent: VecDeque<(usize, Place)>,
    max_absent: usize,
    free: Vec<usize>,
    slots: usize,
    pub is_first_start: bool,
}

impl Places {
    pub fn new((bookmark, slots): (Bookmark, Vec<Option<Words>>), max_absent: usize) -> Self {
        let is_first_start = !bookmark.damaged && slots.get(STARTED_SLOT).is_none_or(Option::is_none);
        let (mut absent, mut free) = (VecDeque::new(), Vec::new());
        for (slot, words) in slots.iter().enumerate().skip(STARTED_SLOT + 1) {
            match words.and_then(Place::decode) {
                Some(place) => absent.push_back((slot, place)),
                None => free.push(slot),
            }
        }
        Places { bookmark, absent, max_absent, free, slots: slots.len().max(STARTED_SLOT + 1), is_first_start }
    }

    pub fn note_started(&mut self) {
        self.is_first_start = false;
        self.bookmark.store(STARTED_SLOT, &Words::default());
    }

    /// The slot of a file that has just been opened, and its earlier place if it had one.
    pub fn claim(&mut self, start: &Place) -> (usize, Option<Place>) {
        let known = self.absent.iter().position(|(_, place)| place.may_be_of(start));
        if let Some((slot, place)) = known.and_then(|index| self.absent.remove(index)) {
            return (slot, Some(Place { identity: start.identity, ..place }));
        }
        self.slots += usize::from(self.free.is_empty());
        (self.free.pop().unwrap_or(self.slots - 1), None)
    }

    pub fn store(&mut self, slot: usize, place: &Place) {
        self.bookmark.store(slot, &place.encode());
    }

    /// For a file that was closed, and may come back.
    pub fn keep(&mut self, slot: usize, place: Place) {
        self.absent.push_back((slot, place));
        self.forget_the_oldest();
    }

    pub fn forget_the_oldest(&mut self) {
        while self.absent.len() > self.max_absent
            && let Some((slot, _)) = self.absent.pop_front()
        {
            self.forget(slot);
        }
    }

    pub fn forget(&mut self, slot: usize) {
        self.bookmark.store(slot, &Words::default());
        self.free.push(slot);
    }
}

#[cfg(test)]
mod tests {
    use std::fs::File;

    use super::*;

    #[test]
    fn bookmark_of_version_1_is_read_even_when_the_device_has_another_number() {
        let fixture = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures/tail-v1.bookmark");
        let mut places = Places::new(Bookmark::load(File::open(fixture).ok(), "test", FORMAT), 10);
        let expected = Place {
            identity: FileIdentity { device: 99, inode: 12 },
            born: 13,
            lineage: 14,
            offset: 5000,
            head: 16,
            tail: 17,
            skip: Skip::Line,
            batch: Some(Batch { from: 4000, source: SourceId(18), position: Position(19) }),
        };
        assert!(!places.is_first_start);
        assert_eq!(places.claim(&Place { born: 14, ..expected.rewound() }), (2, None));
        assert_eq!(places.claim(&expected.rewound()), (1, Some(expected)));
    }
}
