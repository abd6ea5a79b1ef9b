//! Paces a seat's search for a line that works, past a run of lines that do not.
//!
//! Probes come in rounds, one after each back-off. Rounds double as the back-off does, so that in an outage they
//! take up the same small share of the time.

use std::time::{Duration, Instant};

/// The longest round, for all the seats of a pool together.
const MAX_PROBES: u32 = 64;
const MAX_ROUND: Duration = Duration::from_secs(1);

pub struct Search {
    most: u32,
    next_round: u32,
    left: u32,
    ends_at: Instant,
}

impl Search {
    pub fn new(seats: u32) -> Self {
        Search { most: MAX_PROBES.div_ceil(seats), next_round: 1, left: 0, ends_at: Instant::now() }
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
