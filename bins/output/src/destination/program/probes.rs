//! Limits the probes of one handler slot. A probe is a line that is tried to find out whether the handler works at all.
//!
//! After each back-off comes a round of probes, which gets past a run of bad lines. Rounds double in length as the
//! back-off does, so that in an outage they take up the same small share of the time.

use std::time::{Duration, Instant};

/// The longest round, for all the slots of a pool together.
const MAX_PROBES: u32 = 64;
const MAX_ROUND: Duration = Duration::from_secs(1);

pub struct ProbeRounds {
    most: u32,
    next_round: u32,
    left: u32,
    ends_at: Instant,
}

impl ProbeRounds {
    pub fn new(slots: u32) -> Self {
        ProbeRounds { most: MAX_PROBES.div_ceil(slots), next_round: 1, left: 0, ends_at: Instant::now() }
    }

    pub fn begin_round(&mut self) {
        (self.left, self.ends_at) = (self.next_round, Instant::now() + MAX_ROUND);
        self.next_round = self.most.min(2 * self.next_round);
    }

    /// A probe has failed. Returns whether the round has another.
    pub fn goes_on(&mut self) -> bool {
        self.left = self.left.saturating_sub(1);
        self.left > 0 && Instant::now() < self.ends_at
    }

    pub fn reset(&mut self) {
        self.next_round = 1;
    }
}
