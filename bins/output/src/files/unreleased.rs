//! Counts the lines that are written, waiting or dropped while their records are still in a queue.
//!
//! A successor reads those records again, and must count none twice. The count reaches it through the control page
//! within one run of the daemon, and through the journal from one run to the next.

use ringlog_child::Link;
use ringlog_ipc::{Counter, CounterKind};

use super::journal::{Journal, Table};

pub struct Unreleased {
    outputs: Vec<Count>,
    /// An earlier run made the journal's last commit.
    is_from_earlier_run: bool,
    /// Frames before the predecessor's checkpoint were missing from the queue.
    pub has_gap: bool,
}

struct Count {
    name: String,
    /// The lines that this run has counted.
    this_run: Counter,
    /// Those of them that a predecessor counted, and whose records have not been read again yet.
    inherited: u64,
    /// The lines that only an earlier run has counted.
    earlier_run: u64,
    skipped: Counter,
    dropped: Counter,
}

impl Unreleased {
    pub fn new(link: &Link, names: &[&str], journal: &Option<Journal>) -> Self {
        let stored = journal.as_ref().map(|journal| journal.take_table(Table::Unreleased, names.iter().copied()));
        let count = |(index, &name): (usize, &&str)| {
            let kinds = [CounterKind::Unreleased, CounterKind::Skipped, CounterKind::OutputDropped];
            let [this_run, skipped, dropped] = kinds.map(|kind| link.page.counter(kind, name));
            let earlier_run = stored.as_ref().map_or(0, |lines| lines[index].saturating_sub(this_run.get()));
            Count { name: name.to_owned(), this_run, inherited: 0, earlier_run, skipped, dropped }
        };
        let outputs = names.iter().enumerate().map(count).collect();
        let is_from_earlier_run = journal.as_ref().is_some_and(Journal::is_from_earlier_run);
        let unreleased = Unreleased { outputs, is_from_earlier_run, has_gap: false };
        (0..names.len()).for_each(|output| unreleased.store(output, journal));
        unreleased
    }

    /// Recovery is over, so every line that is counted by now is a predecessor's.
    pub fn inherit(&mut self) {
        self.outputs.iter_mut().for_each(|count| count.inherited = count.this_run.get());
    }

    pub fn add(&self, output: usize, lines: u64) {
        self.outputs[output].this_run.add(lines);
    }

    /// A record has been read again whose line a predecessor wrote.
    pub fn skip(&mut self, output: usize) {
        let count = &mut self.outputs[output];
        if count.inherited == 0 && self.is_from_earlier_run {
            count.skipped.add(1);
            count.this_run.add(count.earlier_run.min(1));
            count.earlier_run = count.earlier_run.saturating_sub(1);
        }
        count.inherited = count.inherited.saturating_sub(1);
    }

    /// Follows each release. `is_behind` says that records before the predecessor's checkpoint are yet to be read.
    pub fn release(&mut self, is_behind: bool, journal: &Option<Journal>) {
        for output in 0..self.outputs.len() {
            let (count, mut earlier) = (&mut self.outputs[output], 0);
            if !is_behind && self.has_gap {
                // The release counted the missing records as dropped, though their lines were counted already.
                let inherited = count.dropped.get().min(count.inherited);
                earlier = (count.dropped.get() - inherited).min(count.earlier_run);
                count.dropped.subtract(inherited + earlier);
                count.skipped.add(earlier);
                count.inherited -= inherited;
            } else if !is_behind {
                (count.inherited, earlier) = (0, count.earlier_run);
            }
            count.earlier_run -= earlier;
            if earlier > 0 || count.this_run.get() != count.inherited {
                self.forget_own(output, journal);
            }
        }
        self.has_gap = self.has_gap && self.outputs.iter().any(|count| count.inherited > 0 || count.earlier_run > 0);
    }

    /// None of the lines that this process wrote has a record left in a queue.
    pub fn forget_own(&self, output: usize, journal: &Option<Journal>) {
        self.outputs[output].this_run.set(self.outputs[output].inherited);
        self.store(output, journal);
    }

    /// Stores an output's count for the next run.
    pub fn store(&self, output: usize, journal: &Option<Journal>) {
        let Count { name, this_run, earlier_run, .. } = &self.outputs[output];
        let lines = this_run.get() + earlier_run;
        journal.iter().for_each(|journal| journal.store_lines(Table::Unreleased, output, name, lines));
    }
}
