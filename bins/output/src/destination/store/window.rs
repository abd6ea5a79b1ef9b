//! The lines that a store has yet to take: how they are batched, and what each verdict does to them. No I/O.
//!
//! A server that refuses a request without naming a record may be refusing everything. Such a refusal is believed only
//! on *credit*, which each stored record earns, so that a wrong setup cannot turn a whole spool into dead letters.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use ringlog_ipc::dead_letters::Letter;
use ringlog_plan::Store;
use ringlog_syslog::{BatchWriter, Record};

use super::batch::{Batch, Entry};
use super::protocol::{Outcome, Verdict};
use crate::destination::driver::{Counts, MAX_SPAN};

const MAX_CREDIT: usize = 10_000;
/// Even with small batches, so much is at hand in which to look for a good record behind bad ones.
const MIN_WEIGHT: usize = 2 << 20;

/// With no credit, the batch that is to go first, in search of a record that the store takes.
enum Probe {
    StartingWith(u64),
    LeastTried,
}

pub struct Window {
    batch_bytes: usize,
    batch_records: usize,
    batch_wait: Duration,
    max_weight: usize,
    open: Batch,
    opened_at: Instant,
    /// By the number of their first line.
    waiting: BTreeMap<u64, Batch>,
    /// Delivered batches, for their memory, and how many are worth keeping.
    spares: Vec<Batch>,
    max_spares: usize,
    /// Of all batches, those that are being sent too.
    weight: usize,
    /// For each line from `counts.settled` on.
    is_done: VecDeque<bool>,
    counts: Counts,
    pub refused: Vec<(u64, Letter)>,
    credit: usize,
    probe: Option<Probe>,
    item: Vec<u8>,
    record: BatchWriter,
}

impl Window {
    pub fn new(settings: &Store) -> Self {
        let &Store { batch_bytes, batch_records, batch_wait, requests, .. } = settings;
        let (open, waiting, spares, weight, is_done, counts, refused, credit, probe, item, record) = Default::default();
        // The records take about as much as their items.
        let (max_weight, opened_at) = (MIN_WEIGHT.max((requests + 1) * 2 * batch_bytes), Instant::now());
        Window {
            batch_bytes,
            batch_records,
            batch_wait,
            max_weight,
            open,
            opened_at,
            waiting,
            spares,
            max_spares: requests + 3,
            weight,
            is_done,
            counts,
            refused,
            credit,
            probe,
            item,
            record,
        }
    }

    pub fn shrink(&mut self) {
        self.spares = Vec::new();
        self.open = Batch::from_iter(self.open.entries());
        self.is_done.shrink_to_fit();
    }

    pub fn has_room(&self) -> bool {
        self.weight < self.max_weight && self.is_done.len() < MAX_SPAN
    }

    pub fn counts(&self) -> Counts {
        self.counts
    }

    pub fn is_done(&self, number: u64) -> bool {
        self.is_done[(number - self.counts.settled) as usize]
    }

    /// `encode` writes the item, or says why the store would refuse it.
    #[inline]
    pub fn push(&mut self, record: &Record, encode: impl FnOnce(&mut Vec<u8>) -> Result<(), String>) {
        let number = self.counts.settled + self.is_done.len() as u64;
        self.is_done.push_back(false);
        self.item.clear();
        if let Err(reason) = encode(&mut self.item) {
            let letter = Letter::of_record(self.record.of_one(record), &reason);
            return self.refuse(number, letter);
        }
        if self.open.items.len() + self.item.len() > self.batch_bytes {
            self.close();
        }
        if self.open.len() == 0 {
            self.opened_at = Instant::now();
        }
        let entry = Entry { number, item: &self.item, record: self.record.of_one(record) };
        self.weight += entry.item.len() + entry.record.len();
        self.open.push(entry);
        if self.open.len() == self.batch_records {
            self.close();
        }
    }

    /// When there is a batch to take.
    pub fn next_due(&self) -> Option<Instant> {
        let open = (self.open.len() > 0).then(|| self.opened_at + self.batch_wait);
        if self.waiting.is_empty() && (self.has_room() || open.is_none()) { open } else { Some(Instant::now()) }
    }

    /// The batch to send next, which must come back to [`Window::settle`].
    pub fn take(&mut self, is_urgent: bool) -> Option<Batch> {
        if self.waiting.is_empty() && (is_urgent || self.next_due()? <= Instant::now()) {
            self.close();
        }
        let first = match self.probe.take() {
            Some(Probe::StartingWith(first)) => Some(first),
            Some(Probe::LeastTried) => {
                self.close();
                let least_tried = self.waiting.values().min_by_key(|batch| (batch.doubts, Reverse(batch.len())));
                least_tried.and_then(Batch::first_number)
            }
            None => None,
        };
        first.and_then(|first| self.waiting.remove(&first)).or_else(|| Some(self.waiting.pop_first()?.1))
    }

    /// Returns whether any line is done, and why others have to wait.
    pub fn settle(&mut self, batch: Batch, verdict: Verdict) -> (bool, Option<String>) {
        let whole = |outcome: Outcome| vec![outcome; batch.len()];
        let outcomes = match verdict {
            Verdict::Stored => return self.note_stored(batch),
            Verdict::AllBut(count) => {
                self.counts.abandoned += count.min(batch.len()) as u64;
                return self.note_stored(batch);
            }
            Verdict::Later(reason) => {
                self.put(batch);
                return (false, Some(reason));
            }
            Verdict::Suspect(reason) if self.credit > 0 => {
                self.credit = self.credit.saturating_sub(batch.len());
                whole(Outcome::Refused(reason))
            }
            Verdict::TooLarge(_) | Verdict::SomeAreBad(_) | Verdict::Suspect(_) if batch.len() > 1 => {
                let half = batch.len() / 2;
                self.put(batch.entries().take(half).collect());
                self.put(batch.entries().skip(half).collect());
                self.probe = batch.first_number().filter(|_| self.credit == 0).map(Probe::StartingWith);
                return (false, None);
            }
            Verdict::TooLarge(reason) | Verdict::Refused(reason) => whole(Outcome::Refused(reason)),
            Verdict::SomeAreBad(reason) | Verdict::Suspect(reason) => whole(Outcome::Suspect(reason)),
            Verdict::Items(outcomes) => outcomes,
        };
        self.settle_each(&batch, outcomes)
    }

    fn note_stored(&mut self, batch: Batch) -> (bool, Option<String>) {
        self.credit = MAX_CREDIT.min(self.credit + batch.len());
        self.weight -= batch.weight();
        batch.entries().for_each(|entry| self.finish(entry.number));
        if self.spares.len() < self.max_spares {
            self.spares.push(batch.emptied());
        }
        (true, None)
    }

    fn settle_each(&mut self, batch: &Batch, outcomes: Vec<Outcome>) -> (bool, Option<String>) {
        let stored = outcomes.iter().filter(|outcome| matches!(outcome, Outcome::Stored)).count();
        self.credit = MAX_CREDIT.min(self.credit + stored);
        let (mut rest, mut fault, mut has_doubts) = (Batch::default(), None, false);
        for (entry, outcome) in batch.entries().zip(outcomes) {
            let is_suspect = matches!(outcome, Outcome::Suspect(_));
            match outcome {
                Outcome::Stored => self.finish(entry.number),
                Outcome::Refused(reason) | Outcome::Suspect(reason) if !is_suspect || self.credit > 0 => {
                    self.credit -= usize::from(is_suspect);
                    self.refuse(entry.number, Letter::of_record(entry.record, &reason));
                }
                Outcome::Later(reason) | Outcome::Refused(reason) | Outcome::Suspect(reason) => {
                    rest.push(entry);
                    has_doubts |= is_suspect;
                    fault.get_or_insert(reason);
                }
            }
        }
        let has_progressed = rest.len() < batch.len();
        self.weight -= batch.weight() - rest.weight();
        rest.doubts = batch.doubts + u32::from(has_doubts);
        self.put(rest);
        if has_doubts {
            self.probe = Some(Probe::LeastTried);
            fault = fault.map(|reason| format!("{reason} (the record waits until the store takes another)"));
        }
        (has_progressed, fault)
    }

    fn close(&mut self) {
        if self.open.len() > 0 {
            let full = std::mem::replace(&mut self.open, self.spares.pop().unwrap_or_default());
            self.put(full);
        }
    }

    fn put(&mut self, batch: Batch) {
        self.waiting.extend(batch.first_number().map(|first| (first, batch)));
    }

    fn refuse(&mut self, number: u64, letter: Letter) {
        self.counts.abandoned += 1;
        self.refused.push((number, letter));
        self.finish(number);
    }

    #[inline]
    fn finish(&mut self, number: u64) {
        self.is_done[(number - self.counts.settled) as usize] = true;
        self.counts.done_out_of_order += 1;
        while self.is_done.pop_front_if(|is_done| *is_done).is_some() {
            self.counts.settled += 1;
            self.counts.done_out_of_order -= 1;
        }
    }
}
