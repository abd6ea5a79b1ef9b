//! When to sleep. Wake-ups cost more than records do, so steady traffic is better met by lingering:
//! a short sleep that no arrival ends.

use std::time::{Duration, Instant};

/// The span over which the rate is measured.
const WINDOW: Duration = Duration::from_millis(4);
const LONGEST_LINGER: Duration = Duration::from_millis(2);
/// Lingering longer could overflow a small socket buffer, or a ring of the usual size.
const RECORDS_PER_LINGER: f64 = 256.0;
const LONG_FACTOR: u32 = 5;
const SPIN: Duration = Duration::from_micros(20);
/// Records a second. Below this, lingering gathers too little to be worth its delay.
const STEADY: f64 = 8_000.0;
/// Above this, batches are large anyway and lingering would let the queue fill.
const FLOOD: f64 = 600_000.0;

/// What a role does when steady traffic pauses.
#[derive(Clone, Copy, PartialEq)]
pub enum IdleStrategy {
    Linger,
    /// For a consumer whose rings hold much more than `Linger` gathers. Each waking finds the caches cold.
    LongLinger,
    /// For a Unix datagram socket, whose kernel queue may hold only ten.
    Spin,
    Sleep,
}

pub struct Idler {
    window_start: Instant,
    window_records: usize,
    rate: f64,
    /// When the current pause began.
    idle_since: Option<Instant>,
}

impl Idler {
    pub fn new() -> Self {
        Idler { window_start: Instant::now(), window_records: 0, rate: 0.0, idle_since: None }
    }

    /// Counts a step that began at `now`, and may linger.
    pub fn should_sleep(&mut self, records: usize, now: Instant, strategy: IdleStrategy) -> bool {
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
        let is_new = self.idle_since.is_none();
        let idle = now - *self.idle_since.get_or_insert(now);
        match strategy {
            IdleStrategy::Linger | IdleStrategy::LongLinger if is_new && (STEADY..FLOOD).contains(&self.rate) => {
                let delay = LONGEST_LINGER.min(Duration::from_secs_f64(RECORDS_PER_LINGER / self.rate));
                std::thread::sleep(if strategy == IdleStrategy::LongLinger { delay * LONG_FACTOR } else { delay });
                false
            }
            IdleStrategy::Spin => self.rate < 4.0 * STEADY || idle >= SPIN,
            IdleStrategy::Linger | IdleStrategy::LongLinger | IdleStrategy::Sleep => true,
        }
    }
}
