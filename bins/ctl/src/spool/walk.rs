//! Reading a queue without taking from it: the daemon's own consumer, on private copies of the ring and the cursor.

use std::cell::RefCell;
use std::fs::File;

use anyhow::{Result, bail};
use ringlog_queue::spool::frames::read_range;
use ringlog_queue::spool::{SpoolDir, SpoolReader};
use ringlog_queue::store::About;
use ringlog_queue::{Consumer, Frame, Taken, Waker};
use ringlog_syslog::{Envelope, Outputs, Record, runs};

use super::store::Waiting;

pub struct Walk {
    pub consumer: Consumer<RefCell<Vec<u8>>>,
    /// Empty for a queue that has no description.
    pub accounts: Vec<Option<String>>,
    holds_messages: bool,
    /// Of the latest frame.
    pub payload: Vec<u8>,
    /// Frames that were dropped or damaged, or were delivered and deleted meanwhile.
    pub missed: u64,
}

pub enum Queued<'a> {
    /// With the outputs that take it, unless it does not say.
    Record(&'a Record<'a>, Option<Outputs<'a>>),
    Message(&'a Envelope<'a>, ringlog_syslog::Message<'a>),
}

impl Walk {
    pub fn new(queue: &Waiting) -> Result<Self> {
        let copy = |file: &File| read_range(file, 0..file.metadata()?.len());
        // The cursor is the later copy. Nothing after its tail can have been overwritten while the ring was read.
        let (ring, cursor) = (copy(&queue.files.ring)?, copy(&queue.files.cursor)?);
        let spool = File::open(&queue.spool).ok().map(|dir| SpoolReader::new(SpoolDir(dir.into())));
        let consumer = Consumer::attach(RefCell::new(ring), RefCell::new(cursor), spool, Waker::new()?, false)?;
        let accounts = queue.about.iter().flat_map(About::accounts).map(|name| name.cloned()).collect();
        Ok(Walk { consumer, accounts, holds_messages: queue.name.holds_messages(), payload: Vec::new(), missed: 0 })
    }

    pub fn next(&mut self) -> Result<Option<Frame>> {
        while self.consumer.has_work() {
            match self.consumer.take(&mut self.payload) {
                Taken::Frame(frame) | Taken::Poison(frame) => {
                    self.consumer.release(frame.end);
                    return Ok(Some(frame));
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

    /// Calls `each` for the entries of the latest frame that are still to be delivered.
    pub fn entries(&self, frame: &Frame, mut each: impl FnMut(Queued) -> Result<()>) -> Result<()> {
        let mut numbers = 0..;
        let mut is_waiting = || numbers.next().is_some_and(|number| frame.records.contains(&number));
        for run in runs(&self.payload).flatten() {
            if self.holds_messages {
                let mut waiting = run.messages().flatten().filter(|_| is_waiting());
                waiting.try_for_each(|message| each(Queued::Message(&run.envelope, message)))?;
            } else {
                for (record, outputs) in run.routed_records().flatten().filter(|_| is_waiting()) {
                    let outputs = Some(outputs).filter(|_| run.is_routed() && !self.accounts.is_empty());
                    let is_own = |index| matches!(self.accounts.get(index), Some(&Some(_)));
                    if outputs.is_none_or(|outputs| outputs.iter().any(is_own)) {
                        each(Queued::Record(&record, outputs))?;
                    }
                }
            }
        }
        Ok(())
    }
}
