//! How far each file has been read, kept in the bookmark. The checkpoints of files that have gone are kept for a while,
//! since a mount may come late and a file may be moved back.

use std::collections::{BTreeMap, HashSet};
use std::fs::Metadata;
use std::rc::Rc;
use std::time::SystemTime;

use ringlog_ipc::FileIdentity;
use ringlog_queue::{Position, SourceId};

use super::bookmark::{Bookmark, Words};
use super::records::Skip;
use crate::input::InputState;

const FORMAT: [u8; 8] = *b"RLTAIL01";
/// The first word of a slot that holds a checkpoint.
const CHECKPOINT: u64 = 1;
/// This slot is written once the files of the very first start all have their checkpoints. Its second word counts the
/// slots, which shows a truncation, and its third is `max_absent`. Either may be zero.
const STARTED_SLOT: usize = 0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Checkpoint {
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

impl Checkpoint {
    pub fn start_of(metadata: &Metadata, path: &[u8]) -> Self {
        let born = metadata.created().ok().and_then(|time| time.duration_since(SystemTime::UNIX_EPOCH).ok());
        let (identity, born) = (FileIdentity::of(metadata), born.map_or(0, |since| since.as_nanos() as u64));
        let lineage = crc32fast::hash(path);
        Checkpoint { identity, born, lineage, offset: 0, head: 0, tail: 0, skip: Skip::Nothing, batch: None }
    }

    pub fn rewound(self) -> Self {
        Checkpoint { offset: 0, head: 0, tail: 0, skip: Skip::Nothing, batch: None, ..self }
    }

    /// A device's number can change at a reboot or a remount.
    fn may_be_of(&self, other: &Checkpoint) -> bool {
        let same_device = self.identity.device == other.identity.device;
        (self.identity.inode, self.born) == (other.identity.inode, other.born)
            && (same_device || self.born != 0 || self.lineage == other.lineage)
    }

    fn encode(&self) -> Words {
        let Checkpoint { identity: FileIdentity { device, inode }, born, offset, skip, .. } = *self;
        let [lineage, head, tail] = [self.lineage, self.head, self.tail].map(u64::from);
        let [has_batch, from, source, position] = self.batch.map_or([0; 4], |b| [1, b.from, b.source.0, b.position.0]);
        [CHECKPOINT, device, inode, born, lineage, offset, head, tail, skip as u64, has_batch, from, source, position]
    }

    fn decode(words: Words) -> Option<Self> {
        let [CHECKPOINT, device, inode, born, lineage, offset, head, tail, skip, has_batch, from, source, position] =
            words
        else {
            return None;
        };
        let [lineage, head, tail] = [lineage, head, tail].map(|checksum| checksum as u32);
        let skip = *[Skip::Nothing, Skip::Line, Skip::Record].get(skip as usize)?;
        let batch = (has_batch == 1).then_some(Batch { from, source: SourceId(source), position: Position(position) });
        Some(Checkpoint { identity: FileIdentity { device, inode }, born, lineage, offset, head, tail, skip, batch })
    }
}

pub struct Checkpoints {
    pub bookmark: Bookmark,
    /// Of files that are not open, by inode and slot. Each has a number that grows with the time of its closing.
    closed: BTreeMap<(u64, usize), (usize, Checkpoint)>,
    closings: usize,
    /// How many checkpoints of files that do not match are kept: `max_files`, or the most files that ever matched.
    max_absent: usize,
    free: Vec<usize>,
    slots: usize,
    stored_slots: usize,
    pub is_first_start: bool,
}

impl Checkpoints {
    pub fn load(input: &Rc<InputState>, max_files: usize) -> Self {
        let is_complete = |slots: &[Option<Words>]| {
            slots.get(STARTED_SLOT).copied().flatten().is_some_and(|[_, count, ..]| count <= slots.len() as u64)
        };
        let (bookmark, slots) = Bookmark::load(input, FORMAT, is_complete);
        let started = slots.get(STARTED_SLOT).copied().flatten();
        let (mut closed, mut free) = (BTreeMap::new(), Vec::new());
        for (slot, words) in slots.iter().enumerate().skip(STARTED_SLOT + 1) {
            match words.and_then(Checkpoint::decode) {
                Some(checkpoint) => drop(closed.insert((checkpoint.identity.inode, slot), (slot, checkpoint))),
                None => free.push(slot),
            }
        }
        let (is_first_start, slots) = (!bookmark.has_existed && started.is_none(), slots.len().max(STARTED_SLOT + 1));
        let max_absent = max_files.max(started.map_or(0, |[_, _, most, ..]| most as usize));
        let mut this =
            Self { bookmark, closed, closings: slots, max_absent, free, slots, stored_slots: slots, is_first_start };
        if !is_first_start {
            this.store_started();
        }
        this
    }

    pub fn store_started(&mut self) {
        self.is_first_start = false;
        let mut words = Words::default();
        (words[1], words[2]) = (self.stored_slots as u64, self.max_absent as u64);
        self.bookmark.store(STARTED_SLOT, &words);
    }

    /// The slot of a file that has just been opened, and its earlier checkpoint if it had one.
    pub fn claim(&mut self, start: &Checkpoint) -> (usize, Option<Checkpoint>) {
        let same_inode = (start.identity.inode, 0)..=(start.identity.inode, usize::MAX);
        if let Some(((_, slot), (_, checkpoint))) =
            self.closed.extract_if(same_inode, |_, (_, old)| old.may_be_of(start)).next()
        {
            return (slot, Some(Checkpoint { identity: start.identity, ..checkpoint }));
        }
        self.slots += usize::from(self.free.is_empty());
        (self.free.pop().unwrap_or(self.slots - 1), None)
    }

    pub fn store(&mut self, slot: usize, checkpoint: &Checkpoint) {
        self.bookmark.store(slot, &checkpoint.encode());
        if slot >= self.stored_slots {
            self.stored_slots = slot + 1;
            if !self.is_first_start {
                self.store_started();
            }
        }
    }

    /// For a file that was closed, and may come back.
    pub fn keep(&mut self, slot: usize, checkpoint: Checkpoint) {
        self.closings += 1;
        self.closed.insert((checkpoint.identity.inode, slot), (self.closings, checkpoint));
    }

    /// Forgets the longest absent files, if there are too many. `listed` has the inodes of those that match.
    pub fn forget_the_oldest(&mut self, listed: &HashSet<u64>) {
        self.max_absent = self.max_absent.max(listed.len());
        let absent = self.closed.iter().filter(|((inode, _), _)| !listed.contains(inode));
        let mut absent: Vec<_> = absent.map(|(key, (closing, _))| (*closing, *key)).collect();
        absent.sort_unstable();
        for (_, (inode, slot)) in absent.into_iter().rev().skip(self.max_absent) {
            self.closed.remove(&(inode, slot));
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
    use super::super::slots::Slots;
    use super::*;

    #[test]
    fn bookmark_of_version_1_is_read_even_when_the_device_has_another_number() {
        let (slots, is_whole) =
            Slots::parse(FORMAT, include_bytes!("../../../../tests/fixtures/tail-v1.bookmark").into());
        let expected = Checkpoint {
            identity: FileIdentity { device: 99, inode: 12 },
            born: 13,
            lineage: 14,
            offset: 5000,
            head: 16,
            tail: 17,
            skip: Skip::Line,
            batch: Some(Batch { from: 4000, source: SourceId(18), position: Position(19) }),
        };
        let [Some(_started), Some(words)] = slots.all()[..] else { panic!("{:?}", slots.all()) };
        let found = Checkpoint::decode(words).unwrap();
        assert!(
            is_whole && found.may_be_of(&expected.rewound()) && !found.may_be_of(&Checkpoint { born: 14, ..expected })
        );
        assert_eq!(Checkpoint { identity: expected.identity, ..found }, expected);
    }
}
