//! Keeps one source of the daemon's own messages from flooding the log.

use std::collections::HashSet;
use std::time::{Duration, Instant};

/// Allows so many messages in a period, which begins with the first.
pub struct LogRateLimit {
    most: usize,
    period: Duration,
    start: Option<Instant>,
    logged: usize,
    keys: HashSet<String>,
    /// In this period.
    pub left_out: u64,
}

impl LogRateLimit {
    pub fn new(most: usize, period: Duration) -> Self {
        LogRateLimit { most, period, start: None, logged: 0, keys: HashSet::new(), left_out: 0 }
    }

    /// Of the messages with one `key`, only the first in a period is allowed.
    pub fn allows(&mut self, key: Option<&str>) -> bool {
        if self.is_over() {
            *self = LogRateLimit { start: Some(Instant::now()), ..Self::new(self.most, self.period) };
        }
        let is_allowed = self.logged < self.most && key.is_none_or(|key| self.keys.insert(key.to_owned()));
        self.logged += usize::from(is_allowed);
        self.left_out += u64::from(!is_allowed);
        is_allowed
    }

    pub fn is_over(&self) -> bool {
        self.start.is_none_or(|start| start.elapsed() >= self.period)
    }
}
