//! Time: the wall clock as envelopes carry it, and growing delays.

use std::time::{Duration, Instant, SystemTime};

/// Microseconds since the epoch.
pub fn now() -> i64 {
    SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).map_or(0, |since| since.as_micros() as i64)
}

/// A delay that doubles with each failure in a row.
#[derive(Clone, Debug)]
pub struct Backoff {
    first: Duration,
    longest: Duration,
    next: Duration,
    until: Option<Instant>,
}

impl Backoff {
    pub const fn new(first: Duration, longest: Duration) -> Self {
        Backoff { first, longest, next: first, until: None }
    }

    pub fn fail(&mut self) {
        self.until = Some(Instant::now() + self.next);
        self.next = (self.next * 2).min(self.longest);
    }

    pub fn reset(&mut self) {
        (self.next, self.until) = (self.first, None);
    }

    pub fn is_over(&self) -> bool {
        self.until.is_none_or(|until| until <= Instant::now())
    }

    /// When the latest delay ends, or ended.
    pub fn until(&self) -> Option<Instant> {
        self.until
    }
}
