//! When to sleep. Wake-ups cost more than records do, so steady traffic is better met by lingering:
//! a short sleep that no arrival ends.
//!
//! A line passes three processes, and is to be in its file within 5 ms. So a process lingers only while work comes in
//! quick succession, which it does not behind another that lingers.

use std::time::{Duration, Instant};

/// The span over which the rate is measured.
const WINDOW: Duration = Duration::from_millis(4);
const LINGER: Duration = Duration::from_micros(1500);
/// Lingering longer could overflow a small socket buffer or a pipe. A ring takes more.
const RECORDS_PER_LINGER: f64 = 256.0;
const RECORDS_FROM_RINGS: f64 = 512.0;
const LONG_FACTOR: u32 = 2;
/// After a sleep shorter than this, the next pause is a linger.
const QUICK_SUCCESSION: Duration = Duration::from_micros(1000);
const SPIN: Duration = Duration::from_micros(20);
/// A step with so many records may have had its sender blocked, which then takes this long to run again.
const BLOCKING_RECORDS: usize = 8;
const LONG_SPIN: Duration = Duration::from_micros(200);
/// Records a second. Below this, lingering gathers too little to be worth its delay.
const STEADY: f64 = 8_000.0;
/// Above this, batches are large anyway and lingering would let the queue fill.
const FLOOD: f64 = 600_000.0;

/// What a role does when steady traffic pauses.
#[derive(Clone, Copy, PartialEq)]
pub enum IdleStrategy {
    Linger,
    /// For a process that takes its work from queues.
    LingerOnRings,
    /// For a UDP socket whose buffer holds much more than `Linger` gathers.
    LongLinger,
    /// For a Unix datagram socket, whose kernel queue may hold only ten.
    Spin,
    Sleep,
}

#[derive(Debug, PartialEq)]
pub enum Next {
    Step,
    Linger(Duration),
    Sleep,
}

pub struct Idler {
    window_start: Instant,
    window_records: usize,
    rate: f64,
    /// When the current pause began, and whether it has gone to sleep in it.
    pause: Option<(Instant, bool)>,
    was_quick: bool,
    last_records: usize,
}

impl Idler {
    pub fn new(now: Instant) -> Self {
        Idler { window_start: now, window_records: 0, rate: 0.0, pause: None, was_quick: false, last_records: 0 }
    }

    /// Counts a step that began at `now`.
    pub fn after_step(&mut self, records: usize, now: Instant, strategy: IdleStrategy) -> Next {
        self.window_records += records;
        let elapsed = now - self.window_start;
        if elapsed >= WINDOW {
            self.rate = std::mem::take(&mut self.window_records) as f64 / elapsed.as_secs_f64();
            self.window_start = now;
        }
        if records > 0 {
            if let Some((since, has_slept)) = self.pause.take() {
                self.was_quick = !has_slept || now - since < QUICK_SUCCESSION;
            }
            self.last_records = records;
            return Next::Step;
        }
        let is_new = self.pause.is_none();
        let (since, has_slept) = self.pause.get_or_insert((now, false));
        let linger = |records: f64| LINGER.min(Duration::from_secs_f64(records / self.rate));
        let may_linger = is_new && (STEADY..FLOOD).contains(&self.rate);
        let spin = if self.last_records >= BLOCKING_RECORDS { LONG_SPIN } else { SPIN };
        match strategy {
            IdleStrategy::Linger if may_linger && self.was_quick => Next::Linger(linger(RECORDS_PER_LINGER)),
            IdleStrategy::LingerOnRings if may_linger && self.was_quick => Next::Linger(linger(RECORDS_FROM_RINGS)),
            IdleStrategy::LongLinger if may_linger => Next::Linger(linger(RECORDS_PER_LINGER) * LONG_FACTOR),
            IdleStrategy::Spin if self.rate >= 4.0 * STEADY && now - *since < spin => Next::Step,
            _ => {
                *has_slept = true;
                Next::Sleep
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The longest wait of a batch, and the wake-ups, where 1,000 batches of so many records come at this interval.
    fn meet(records: usize, interval: Duration, strategy: IdleStrategy) -> (Duration, usize) {
        let start = Instant::now();
        let (mut idler, mut now, mut next, mut longest, mut wakings) =
            (Idler::new(start), start, start, Duration::ZERO, 0);
        while next < start + 1000 * interval {
            let mut taken = 0;
            while next <= now {
                (longest, taken, next) = (longest.max(now - next), taken + records, next + interval);
            }
            match idler.after_step(taken, now, strategy) {
                Next::Step => {}
                Next::Linger(delay) => (now, wakings) = (now + delay, wakings + 1),
                Next::Sleep => (now, wakings) = (next, wakings + 1),
            }
        }
        (longest, wakings)
    }

    #[test]
    fn small_batches_in_quick_succession_are_gathered_briefly() {
        for (strategy, most) in [(IdleStrategy::Linger, LINGER), (IdleStrategy::LongLinger, 2 * LINGER)] {
            let (longest, wakings) = meet(2, Duration::from_micros(50), strategy);
            assert!(longest <= most && wakings < 120, "{longest:?} {wakings}");
        }
    }

    #[test]
    fn nothing_waits_behind_a_process_that_lingers_or_when_traffic_is_light() {
        assert_eq!(meet(300, 2 * LINGER, IdleStrategy::Linger), (Duration::ZERO, 999));
        assert_eq!(meet(1, Duration::from_micros(500), IdleStrategy::LongLinger).0, Duration::ZERO);
    }
}
