//! Each connection's unfinished message, kept for a successor in a log at the end of the stream buffer's file.
//!
//! ```text
//! record: | key u64 | length u64 | what was saved; empty once that is no longer needed |
//! ```
//! A message's key is its connection's number, and `Framer::save` wrote it. A balancer's connection also has its
//! opening here, which `opening.rs` lays out. A key's last record counts. Nothing in the committed part of the file is
//! overwritten: when most of the log is out of date, the records that count are copied to the room before it, or else
//! after it.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use ringlog_sys::stream_buffer::FILE_BYTES;
use ringlog_syslog::Framer;

use crate::maps::shrink_if_sparse;

/// Added to a connection's number, the key of its opening.
pub const OPENING: u64 = 1 << 63;
const HEADER_BYTES: usize = 16;
/// Outdated records may take this much more than the others do.
const SLACK_BYTES: u64 = 32 << 10;
/// So much of the file may lie unused, before the log or after it.
pub const SPARE_FILE_BYTES: u64 = 1 << 20;

pub struct Unfinished {
    /// In the file.
    pub log: Range<u64>,
    /// Each key's record, counted from the log's start.
    records: HashMap<u64, Range<u64>>,
    live_bytes: u64,
    /// The records that follow the log, and have yet to be written.
    added: Vec<u8>,
    /// How far the file has been written.
    pub file_bytes: u64,
}

impl Unfinished {
    pub fn open(file: &File, log: Range<u64>) -> io::Result<Self> {
        let (log, file_bytes) = (log.start.max(FILE_BYTES)..log.end.max(FILE_BYTES), file.metadata()?.len());
        let mut this = Unfinished { log, records: HashMap::new(), live_bytes: 0, added: Vec::new(), file_bytes };
        let (mut at, mut header) = (0, [[0; 8]; 2]);
        while at < this.log_bytes() {
            file.read_exact_at(header.as_flattened_mut(), this.log.start + at)?;
            let [key, length] = header.map(u64::from_le_bytes);
            let end = (at + HEADER_BYTES as u64).saturating_add(length).min(this.log_bytes());
            this.note(key, at..end);
            at = end;
        }
        Ok(this)
    }

    /// Has a new framer go on with the connection's message.
    pub fn restore(&self, file: &File, connection: u64, framer: &mut Framer) -> io::Result<()> {
        self.get(file, connection)?.inspect(|saved| framer.restore(saved));
        Ok(())
    }

    pub fn get(&self, file: &File, key: u64) -> io::Result<Option<Vec<u8>>> {
        let Some(record) = self.records.get(&key) else { return Ok(None) };
        let mut bytes = Vec::new();
        self.read(file, record, &mut bytes).map(|()| Some(bytes.split_off(HEADER_BYTES)))
    }

    /// The connections that have one.
    pub fn openings(&self) -> impl Iterator<Item = u64> {
        self.records.keys().filter_map(|key| key.checked_sub(OPENING))
    }

    /// None forgets the connection.
    #[inline]
    pub fn save_message(&mut self, connection: u64, framer: Option<&Framer>) {
        self.save(connection, |out| _ = framer.filter(|framer| framer.pending() > 0).inspect(|it| it.save(out)));
    }

    /// If `write` appends nothing, the key is forgotten.
    #[inline]
    pub fn save(&mut self, key: u64, write: impl FnOnce(&mut Vec<u8>)) {
        let start = self.added.len();
        self.added.extend_from_slice([key, 0].map(u64::to_le_bytes).as_flattened());
        write(&mut self.added);
        let length = (self.added.len() - start - HEADER_BYTES) as u64;
        if length == 0 && !self.records.contains_key(&key) {
            return self.added.truncate(start);
        }
        self.added[start + 8..start + HEADER_BYTES].copy_from_slice(&length.to_le_bytes());
        self.note(key, self.log_bytes() + start as u64..self.log_bytes() + self.added.len() as u64);
    }

    pub fn has_unwritten(&self) -> bool {
        !self.added.is_empty()
    }

    /// Whether the log lies so far into the file that the next write moves it to the front.
    pub fn is_far_in(&self) -> bool {
        self.log.start > FILE_BYTES + 2 * self.live_bytes + SPARE_FILE_BYTES
    }

    /// Writes what was saved. `log` must be committed before the next call.
    pub fn write(&mut self, file: &File) -> io::Result<()> {
        let mut added = std::mem::take(&mut self.added);
        shrink_if_sparse(&mut self.records);
        if self.records.is_empty() {
            self.log = FILE_BYTES..FILE_BYTES;
            return Ok(());
        }
        if self.log_bytes() + added.len() as u64 > 2 * self.live_bytes + SLACK_BYTES || self.is_far_in() {
            (self.added, added) = (added, Vec::new());
            let mut records = std::mem::take(&mut self.records);
            for record in records.values_mut() {
                let start = added.len() as u64;
                self.read(file, record, &mut added)?;
                *record = start..added.len() as u64;
            }
            let start = if FILE_BYTES + self.live_bytes <= self.log.start { FILE_BYTES } else { self.log.end };
            (self.records, self.added, self.log) = (records, Vec::new(), start..start);
        }
        file.write_all_at(&added, self.log.end)?;
        self.log.end += added.len() as u64;
        self.file_bytes = self.file_bytes.max(self.log.end);
        Ok(())
    }

    fn log_bytes(&self) -> u64 {
        self.log.end.saturating_sub(self.log.start)
    }

    fn note(&mut self, key: u64, record: Range<u64>) {
        let length = record.end - record.start;
        let earlier = if length > HEADER_BYTES as u64 {
            self.live_bytes += length;
            self.records.insert(key, record)
        } else {
            self.records.remove(&key)
        };
        self.live_bytes -= earlier.map_or(0, |record| record.end - record.start);
    }

    fn read(&self, file: &File, record: &Range<u64>, out: &mut Vec<u8>) -> io::Result<()> {
        let (start, length) = (out.len(), (record.end - record.start) as usize);
        if let Some(in_added) = record.start.checked_sub(self.log_bytes()) {
            out.extend_from_slice(&self.added[in_added as usize..][..length]);
            return Ok(());
        }
        out.resize(start + length, 0);
        file.read_exact_at(&mut out[start..], self.log.start + record.start)
    }
}

#[cfg(test)]
mod tests {
    use ringlog_sys::stream_buffer::StreamBuffer;
    use ringlog_syslog::Framing;

    use super::*;

    fn held(unfinished: &Unfinished, file: &File, connection: usize) -> Vec<u8> {
        let (mut framer, mut text) = (Framer::new(Framing::Lines, 1 << 20), Vec::new());
        unfinished.restore(file, connection as u64, &mut framer).unwrap();
        framer.finish(|bytes, _| text = bytes.to_vec());
        text
    }

    #[test]
    fn log_that_a_burst_has_left_far_in_moves_to_the_front() {
        let file = StreamBuffer::create().unwrap();
        let (mut unfinished, mut framer) =
            (Unfinished::open(&file, 0..0).unwrap(), Framer::new(Framing::Lines, 1 << 20));
        framer.feed(&[b'x'; 60_000], |_, _| unreachable!());
        for (connections, framer) in [(0..100, Some(&framer)), (1..100, None)] {
            connections.for_each(|connection| unfinished.save_message(connection, framer));
            unfinished.write(&file).unwrap();
        }
        assert!(unfinished.is_far_in());
        unfinished.write(&file).unwrap();
        assert_eq!((unfinished.log.start, held(&unfinished, &file, 0).len()), (FILE_BYTES, 60_000));
    }

    #[test]
    fn a_write_leaves_the_committed_log_whole_and_the_file_small() {
        let (file, mut rng) = (StreamBuffer::create().unwrap(), fastrand::Rng::with_seed(1));
        let mut unfinished = Unfinished::open(&file, 0..0).unwrap();
        let mut committed = vec![Vec::new(); 8];
        for _ in 0..2000 {
            let (log, mut texts) = (unfinished.log.clone(), committed.clone());
            for _ in 0..rng.usize(..6) {
                let (connection, mut framer) = (rng.usize(..8), Framer::new(Framing::Lines, 1 << 20));
                texts[connection] = vec![rng.u8(b'a'..=b'z'); if rng.bool() { 0 } else { rng.usize(..8000) }];
                framer.feed(&texts[connection], |_, _| unreachable!());
                unfinished.save_message(connection as u64, Some(&framer));
            }
            unfinished.write(&file).unwrap();
            for (log, texts) in [(log, &committed), (unfinished.log.clone(), &texts)] {
                let successor = Unfinished::open(&file, log).unwrap();
                assert!((0..8).all(|connection| held(&successor, &file, connection) == texts[connection]));
            }
            committed = texts;
        }
        assert!(file.metadata().unwrap().len() < FILE_BYTES + (512 << 10));
    }
}
