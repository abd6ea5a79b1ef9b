//! The records that wait for more lines: whose each is, when it is due, and how much they take together.

use std::collections::{BTreeSet, HashMap};
use std::net::IpAddr;
use std::time::Duration;

use super::lines::Header;
use crate::maps::shrink_if_sparse;

/// Lines are joined only if they have the same.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Channel {
    pub input: usize,
    pub peer: Option<IpAddr>,
    /// A connection's number, or a datagram's source port.
    pub stream: u64,
}

pub struct Record {
    pub id: u64,
    pub channel: Channel,
    /// These three are those of its first line.
    pub received: i64,
    pub peer_name: String,
    pub header: Option<Header>,
    pub bytes: Vec<u8>,
    pub truncated: bool,
    /// What it takes in the log besides its bytes.
    pub overhead: usize,
    /// On the joiner's clock.
    pub opened: Duration,
    pub due: Duration,
}

impl Record {
    pub fn size(&self) -> usize {
        self.bytes.len() + self.overhead
    }

    fn program(&self) -> &[u8] {
        self.header.as_ref().map_or(&[], |header| &header.program)
    }
}

#[derive(Default)]
pub struct OpenRecords {
    records: HashMap<u64, Record>,
    channels: HashMap<Channel, Programs>,
    due: BTreeSet<(Duration, u64)>,
    pub size: usize,
    /// Those that the log does not have as they are.
    pub changed: BTreeSet<u64>,
}

#[derive(Default)]
struct Programs {
    ids: HashMap<Vec<u8>, u64>,
    /// The record that has the channel's last line.
    latest: Option<u64>,
}

impl OpenRecords {
    pub fn count(&self) -> usize {
        self.records.len()
    }

    pub fn get(&self, id: u64) -> Option<&Record> {
        self.records.get(&id)
    }

    pub fn ids(&self) -> impl Iterator<Item = u64> {
        self.records.keys().copied()
    }

    pub fn of_program(&self, channel: Channel, program: &[u8]) -> Option<u64> {
        self.channels.get(&channel)?.ids.get(program).copied()
    }

    pub fn latest(&self, channel: Channel) -> Option<u64> {
        self.channels.get(&channel)?.latest
    }

    /// In the order in which they were opened.
    pub fn of_channel(&self, channel: Channel) -> BTreeSet<u64> {
        self.channels.get(&channel).into_iter().flat_map(|programs| programs.ids.values().copied()).collect()
    }

    pub fn next_due(&self) -> Option<(Duration, u64)> {
        self.due.first().copied()
    }

    /// Returns the record that its program had until now, which must be removed.
    pub fn insert(&mut self, record: Record, is_latest: bool) -> Option<u64> {
        let programs = self.channels.entry(record.channel).or_default();
        if is_latest {
            self.changed.extend(programs.latest.replace(record.id));
        }
        let displaced = programs.ids.insert(record.program().to_vec(), record.id);
        self.size += record.size();
        self.due.insert((record.due, record.id));
        self.changed.insert(record.id);
        self.records.insert(record.id, record);
        displaced
    }

    pub fn remove(&mut self, id: u64) -> Option<Record> {
        let record = self.records.remove(&id)?;
        self.size -= record.size();
        self.due.remove(&(record.due, id));
        self.changed.remove(&id);
        if let Some(programs) = self.channels.get_mut(&record.channel) {
            programs.latest.take_if(|latest| *latest == id);
            if programs.ids.get(record.program()) == Some(&id) {
                programs.ids.remove(record.program());
            }
            if programs.ids.is_empty() {
                self.channels.remove(&record.channel);
            }
        }
        shrink_if_sparse(&mut self.records);
        shrink_if_sparse(&mut self.channels);
        Some(record)
    }
}
