//! When to sleep. Wake-ups cost more than records do, so steady traffic is better met with short naps.

use std::time::{Duration, Instant};

/// The span over which the rate is measured.
const WINDOW: Duration = Duration::from_millis(4);
const LONGEST_NAP: Duration = Duration::from_millis(2);
/// A longer nap would save little more, and could overflow a small socket buffer.
const RECORDS_PER_NAP: f64 = 256.0;
const SPIN: Duration = Duration::from_micros(20);
/// Records a second. Below this a nap gathers too little to be worth its delay.
const STEADY: f64 = 8_000.0;
/// Above this, batches are large anyway and a nap would let the queue fill.
const TORRENT: f64 = 600_000.0;

/// What a role does when steady traffic pauses.
#[derive(Clone, Copy, PartialEq)]
pub enum Rest {
    Nap,
    /// For a Unix datagram socket, whose kernel queue may hold only ten.
    Spin,
    Sleep,
}

pub struct Pace {
    rest: Rest,
    window_start: Instant,
    window_records: usize,
    rate: f64,
    /// When the current pause began.
    idle_since: Option<Instant>,
}

impl Pace {
    pub fn new(rest: Rest) -> Self {
        Pace { rest, window_start: Instant::now(), window_records: 0, rate: 0.0, idle_since: None }
    }

    /// Takes note of a step that began at `now`, and may nap.
    pub fn should_sleep(&mut self, records: usize, now: Instant) -> bool {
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
        match self.rest {
            Rest::Nap if just_paused && (STEADY..TORRENT).contains(&self.rate) => {
                std::thread::sleep(LONGEST_NAP.min(Duration::from_secs_f64(RECORDS_PER_NAP / self.rate)));
                false
            }
            Rest::Spin => self.rate < 4.0 * STEADY || idle >= SPIN,
            Rest::Nap | Rest::Sleep => true,
        }
    }
}
