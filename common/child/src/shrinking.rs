//! When to give back the memory that a burst took.

use std::time::{Duration, Instant};

use ringlog_sys::poll::PollSet;

const PERIOD: Duration = Duration::from_secs(2);
/// A period with fewer records than this is quiet.
const QUIET_RECORDS: usize = 2000;

pub struct ShrinkTimer {
    /// None once the process has shrunk, until it next has work. An idle one is not woken.
    period_end: Option<Instant>,
    records: usize,
}

impl ShrinkTimer {
    /// A start takes memory too, and a predecessor may have left some.
    pub fn new() -> Self {
        ShrinkTimer { period_end: Some(Instant::now() + PERIOD), records: 0 }
    }

    /// Counts a step. At the end of a quiet period it calls `shrink`, which returns whether it is done.
    #[inline]
    pub fn tick(&mut self, records: usize, now: Instant, shrink: impl FnOnce() -> bool) {
        self.records += records;
        match self.period_end {
            None if records > 0 => self.period_end = Some(now + PERIOD),
            Some(end) if end <= now => {
                let is_quiet = std::mem::take(&mut self.records) < QUIET_RECORDS;
                self.period_end = (!(is_quiet && shrink())).then(|| now + PERIOD);
                if is_quiet {
                    ringlog_sys::heap::trim();
                }
            }
            _ => {}
        }
    }

    pub fn register(&self, poll: &mut PollSet) {
        self.period_end.into_iter().for_each(|end| poll.until(end));
    }
}
