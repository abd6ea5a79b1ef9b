//! Reading a queue without taking from it: the daemon's own consumer, on private copies of the ring and the cursor.

use std::cell::RefCell;
use std::fs::File;
use std::path::Path;
use std::sync::atomic::Ordering;

use anyhow::{Result, bail};
use ringlog_queue::spool::{Folder, SpoolReader};
use ringlog_queue::{Bell, Consumer, Frame, Memory, Taken};
use ringlog_syslog::{Envelope, Record, runs};

pub struct Walk {
    consumer: Consumer<Snapshot>,
    payload: Vec<u8>,
    /// Frames that were damaged, or were delivered and deleted meanwhile.
    pub missed: u64,
}

pub struct Step<'a> {
    pub frame: Frame,
    pub batch: &'a [u8],
}

pub enum Entry<'a> {
    Record(&'a Record<'a>),
    Message(&'a Envelope<'a>, ringlog_syslog::Message<'a>),
}

struct Snapshot(RefCell<Vec<u8>>);

impl Walk {
    /// The cursor must be the later copy. Nothing after its tail can have been overwritten while the ring was read.
    pub fn new(ring: Vec<u8>, cursor: Vec<u8>, spool: &Path) -> Result<Self> {
        let spool = File::open(spool).ok().map(|folder| SpoolReader::new(Folder(folder.into())));
        let consumer = Consumer::attach(Snapshot(ring.into()), Snapshot(cursor.into()), spool, Bell::new()?, false)?;
        Ok(Walk { consumer, payload: Vec::new(), missed: 0 })
    }

    /// The number of the first frame that the walk does not reach.
    pub fn end(&self) -> u64 {
        self.consumer.published()
    }

    pub fn next(&mut self) -> Result<Option<Step<'_>>> {
        while self.consumer.has_work() {
            match self.consumer.take(&mut self.payload) {
                Taken::Frame(frame) | Taken::Poison(frame) => {
                    self.consumer.release(frame.end);
                    return Ok(Some(Step { frame, batch: &self.payload }));
                }
                Taken::Lost(frames, stand_in) => {
                    self.consumer.release(stand_in.end);
                    self.missed += frames;
                }
                Taken::Nothing => bail!("a segment of its spool cannot be opened"),
            }
        }
        Ok(None)
    }
}

impl Step<'_> {
    /// Calls `each` for the entries that are still to be delivered.
    pub fn entries(&self, holds_messages: bool, mut each: impl FnMut(Entry) -> Result<()>) -> Result<()> {
        let mut numbers = 0..;
        let mut is_waiting = || numbers.next().is_some_and(|number| self.frame.records.contains(&number));
        for run in runs(self.batch).flatten() {
            if holds_messages {
                let mut waiting = run.messages().flatten().filter(|_| is_waiting());
                waiting.try_for_each(|message| each(Entry::Message(&run.envelope, message)))?;
            } else {
                run.records().flatten().filter(|_| is_waiting()).try_for_each(|record| each(Entry::Record(&record)))?;
            }
        }
        Ok(())
    }
}

impl Memory for Snapshot {
    fn size(&self) -> usize {
        self.0.borrow().len()
    }

    fn load(&self, offset: usize, _: Ordering) -> u64 {
        self.0.borrow()[offset..].first_chunk().map_or(0, |word| u64::from_ne_bytes(*word))
    }

    fn store(&self, offset: usize, value: u64, _: Ordering) {
        self.copy_in(offset, &value.to_ne_bytes());
    }

    fn copy_out(&self, offset: usize, length: usize, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.0.borrow()[offset..offset + length]);
    }

    fn copy_in(&self, offset: usize, bytes: &[u8]) {
        self.0.borrow_mut()[offset..offset + bytes.len()].copy_from_slice(bytes);
    }
}
