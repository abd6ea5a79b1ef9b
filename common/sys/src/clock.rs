//! Time: the wall clock as envelopes carry it, growing delays, and intervals.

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

/// Falls due at intervals. One that is serialized starts its interval afresh.
#[derive(Default, serde::Serialize, serde::Deserialize)]
pub struct Timer {
    #[serde(skip)]
    began_at: Option<Instant>,
}

impl Timer {
    /// Keeps in step however late it is asked, but does not make up for whole intervals.
    pub fn is_due(&mut self, interval: Option<Duration>) -> bool {
        let (start, now) = (self.began_at.take(), Instant::now());
        let Some(interval) = interval else { return false };
        let start = start.unwrap_or(now);
        let end = start + interval;
        self.began_at = Some([start, end].into_iter().find(|&start| now < start + interval).unwrap_or(now));
        end <= now
    }
}
