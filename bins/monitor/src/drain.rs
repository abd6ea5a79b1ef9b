//! How long a job may take to finish. None is worth holding up a stop or a reload.

use std::time::{Duration, Instant};

use ringlog_ipc::Drain;

const TIMEOUT: Duration = Duration::from_millis(500);

/// When a job that drains gives up what it has not finished.
pub fn deadline(drain: &Drain) -> Instant {
    Instant::now() + TIMEOUT.min(drain.budget / 2)
}
