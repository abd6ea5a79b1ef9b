//! When to sleep. Wake-ups cost more than records do, so steady traffic is better met with short naps.

use std::time::{Duration, Instant};

/// The span over which the rate is measured.
const WINDOW: Duration = Duration::from_millis(4);
const LONGEST_NAP: Duration = Duration::from_millis(2);
/// A longer nap could overflow a small socket buffer, or a ring of the usual size.
const RECORDS_PER_NAP: f64 = 256.0;
const NAPS_IN_A_LONG_ONE: u32 = 5;
const SPIN: Duration = Duration::from_micros(20);
/// Records a second. Below this a nap gathers too little to be worth its delay.
const STEADY: f64 = 8_000.0;
/// Above this, batches are large anyway and a nap would let the queue fill.
const TORRENT: f64 = 600_000.0;

/// What a role does when steady traffic pauses.
#[derive(Clone, Copy, PartialEq)]
pub enum IdleStrategy {
    Linger,
    /// For a consumer whose rings hold much more than a nap gathers. Each waking finds the caches cold.
    LongNap,
    /// For a Unix datagram socket, whose kernel queue may hold only ten.
    Spin,
    Sleep,
}

pub struct Pace {
    window_start: Instant,
    window_records: usize,
    rate: f64,
    /// When the current pause began.
    idle_since: Option<Instant>,
}

impl Pace {
    pub fn new() -> Self {
        Pace { window_start: Instant::now(), window_records: 0, rate: 0.0, idle_since: None }
    }

    /// Takes note of a step that began at `now`, and may nap.
    pub fn should_sleep(&mut self, records: usize, now: Instant, rest: IdleStrategy) -> bool {
        self.window_records += records;
        let elapsed = now - self.window_start;
        if elapsed >= WINDOW {
            self.rate = std::mem::take(&mut self.window_records) as f64 / elapsed.as_secs_f64();
            self.window_start = now;
        }
        if records > 0 {
            self.idle_since = None;
            return false;
        }
        let just_paused = self.idle_since.is_none();
        let idle = now - *self.idle_since.get_or_insert(now);
        match rest {
            IdleStrategy::Linger | IdleStrategy::LongNap if just_paused && (STEADY..TORRENT).contains(&self.rate) => {
                let nap = LONGEST_NAP.min(Duration::from_secs_f64(RECORDS_PER_NAP / self.rate));
                std::thread::sleep(if rest == IdleStrategy::LongNap { nap * NAPS_IN_A_LONG_ONE } else { nap });
                false
            }
            IdleStrategy::Spin => self.rate < 4.0 * STEADY || idle >= SPIN,
            IdleStrategy::Linger | IdleStrategy::LongNap | IdleStrategy::Sleep => true,
        }
    }
}
