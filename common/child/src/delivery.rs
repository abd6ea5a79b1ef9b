//! A frame that has been copied out of its queue. Its producer may be hostile, so a run that the queue cannot carry
//! is refused, and so is what cannot be read. Both are counted.

use std::cell::Cell;
use std::collections::HashMap;

use ringlog_ipc::{Content, Counter, CounterKind, TakenQueue};
use ringlog_queue::{Frame, Position, Share, SourceId};
use ringlog_sys::prefetch::Upcoming;
use ringlog_syslog::{BatchError, Envelope, Run, runs};

use crate::Link;

/// What is known of the records in a queue.
pub struct QueueInfo {
    pub name: String,
    pub holds_messages: bool,
    /// Each input that it may carry: its index, and whether it has credentials.
    carries: Option<HashMap<String, (usize, bool)>>,
    /// Where each account's losses are counted. None for one that another process takes care of.
    dropped: Vec<Option<Counter>>,
}

pub struct Delivery<'a> {
    pub source: SourceId,
    pub frame: Frame,
    pub batch: &'a [u8],
    /// None for a batch that comes straight from the stage before.
    info: Option<&'a QueueInfo>,
    /// What the frame's shares add up to, if this is all of it.
    shared_out: Option<u64>,
    has_refused: Cell<bool>,
    /// The next frame, which is fetched into the caches while this one is handled.
    pub(super) upcoming: Cell<Upcoming>,
}

impl QueueInfo {
    pub fn new(queue: &TakenQueue, link: &Link) -> Self {
        let holds_messages = queue.content == Content::Messages;
        let kind = if holds_messages { CounterKind::InputDropped } else { CounterKind::OutputDropped };
        let carries = queue.carries.as_ref().map(|inputs| {
            inputs.iter().zip(0..).map(|(input, index)| (input.name.clone(), (index, input.has_credentials))).collect()
        });
        let dropped = queue.accounts.iter().map(|name| Some(link.page.counter(kind, name.as_ref()?))).collect();
        QueueInfo { name: queue.name.clone(), holds_messages, carries, dropped }
    }

    /// Returns how many of the records were this process's to count.
    pub fn count_dropped(&self, shares: impl IntoIterator<Item = Share>) -> u64 {
        let own =
            shares.into_iter().filter_map(|share| Some((self.dropped.get(share.account)?.as_ref()?, share.records)));
        own.inspect(|(dropped, records)| dropped.add(*records)).fold(0, |sum, (_, records)| sum.saturating_add(records))
    }

    fn index_of(&self, input: &str) -> Option<(usize, bool)> {
        self.carries.as_ref()?.get(input).copied()
    }
}

impl<'a> Delivery<'a> {
    pub(super) fn new(source: SourceId, frame: Frame, batch: &'a [u8], info: &'a QueueInfo, shared_out: u64) -> Self {
        let shared_out = Some(shared_out).filter(|&sum| sum > 0 && frame.records.start == 0 && frame.end.record() == 0);
        Delivery {
            source,
            frame,
            batch,
            info: Some(info),
            shared_out,
            has_refused: Cell::new(false),
            upcoming: Cell::default(),
        }
    }

    /// A batch that comes straight from the stage before, in the same process.
    pub fn direct(batch: &'a [u8], records: u32) -> Self {
        let frame = Frame { sequence: 0, records: 0..records, end: Position::new(1, 0) };
        Delivery {
            source: SourceId(0),
            frame,
            batch,
            info: None,
            shared_out: None,
            has_refused: Cell::new(false),
            upcoming: Cell::default(),
        }
    }

    /// Each run, with the index of its first entry.
    pub fn runs(&self) -> impl Iterator<Item = (u32, Run<'a>)> {
        let (mut next, mut runs) = (0u32, runs(self.batch));
        std::iter::from_fn(move || {
            while next < self.frame.records.end {
                let run = runs.next().unwrap_or(Err(BatchError::Count)).inspect_err(|error| self.refuse(error)).ok()?;
                let first = next;
                next = next.saturating_add(run.count() as u32);
                if self.admits(&run.envelope) {
                    return Some((first, run));
                }
            }
            None
        })
    }

    /// Visits those of a run's entries that are to be handled, with their positions.
    /// A plain loop, since iterator adapters pass each entry through memory, which shows in a profile.
    #[inline(always)]
    pub fn visit<T>(
        &self,
        first: u32,
        mut entries: impl Iterator<Item = Result<T, BatchError>>,
        mut visit: impl FnMut(Position, T),
    ) {
        let (sequence, start) = (self.frame.sequence, self.frame.records.start);
        for index in first..self.frame.records.end {
            self.upcoming.update(Upcoming::fetch_some);
            match entries.next() {
                Some(Ok(entry)) if index >= start => visit(Position::new(sequence, index), entry),
                Some(Ok(_)) => {}
                Some(Err(error)) => return self.refuse(&error),
                None => return,
            }
        }
    }

    /// Is told how many outputs its records have named in all, which damage could have changed.
    pub fn check_outputs(&self, named: u64) {
        if self.shared_out.is_some_and(|expected| named < expected) && !self.frame.records.is_empty() {
            self.refuse(&"its records name fewer outputs than it has counted");
        }
    }

    /// The whole frame once more, if a part of it was refused and this is the last that is delivered of it.
    #[inline]
    pub(super) fn whole_if_refused(&self) -> Option<Self> {
        let whole = || Frame { records: 0..self.frame.records.end, ..self.frame.clone() };
        let is_refused = self.has_refused.get() && self.frame.end.record() == 0;
        is_refused.then(|| Delivery {
            frame: whole(),
            has_refused: Cell::new(true),
            upcoming: Cell::default(),
            ..*self
        })
    }

    /// How many entries each account has among those that are to be handled.
    pub(super) fn shares(&self) -> HashMap<usize, u64> {
        let mut shares = HashMap::new();
        let Some(info) = self.info else { return shares };
        let mut add = |account| *shares.entry(account).or_default() += 1;
        for (first, run) in self.runs() {
            if info.holds_messages {
                let account = info.index_of(run.envelope.input).map(|(index, _)| index);
                self.visit(first, run.messages(), |_, _| account.into_iter().for_each(&mut add));
            } else {
                self.visit(first, run.routed_records(), |_, (_, outputs)| outputs.iter().for_each(&mut add));
            }
        }
        shares
    }

    fn admits(&self, envelope: &Envelope) -> bool {
        let Some(info) = self.info.filter(|info| info.carries.is_some()) else { return true };
        let claims_credentials = envelope.sender.is_some() || envelope.proven || !envelope.tenant.is_empty();
        match info.index_of(envelope.input) {
            Some((index, has_credentials)) if has_credentials || !claims_credentials => {
                !(info.holds_messages && info.dropped.get(index).is_some_and(Option::is_none))
            }
            _ => {
                self.refuse(&"it names an input or credentials that this queue cannot carry");
                false
            }
        }
    }

    #[cold]
    fn refuse(&self, reason: &dyn std::fmt::Display) {
        if !self.has_refused.replace(true) {
            let queue = self.info.map_or("none", |info| &info.name);
            tracing::error!("queue {queue}: refused part of frame {}: {reason}", self.frame.sequence);
        }
    }
}
