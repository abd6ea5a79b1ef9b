//! Lets through a share of an output's records, or so many in an interval. Its only clock is their time of receipt.

use std::time::Duration;

pub struct Throttle {
    settings: ringlog_plan::Throttle,
    /// The records since the last one that `every` let through.
    seen: Window,
    passed: Window,
}

/// A count that starts again once its time is over.
#[derive(Default)]
struct Window {
    began: Option<i64>,
    count: u32,
}

impl Window {
    /// Records of several inputs come slightly out of order, so only a clock that is set back further ends a window.
    fn count_at(&mut self, now: i64, length: Option<Duration>) -> &mut u32 {
        let is_over = |began: i64| length.is_some_and(|length| Duration::from_micros(now.abs_diff(began)) >= length);
        if self.began.is_none_or(is_over) {
            *self = Window { began: Some(now), count: 0 };
        }
        &mut self.count
    }
}

impl Throttle {
    pub fn new(settings: ringlog_plan::Throttle) -> Self {
        Throttle { settings, seen: Window::default(), passed: Window::default() }
    }

    /// `received` is in microseconds.
    pub fn admits(&mut self, received: i64) -> bool {
        let ringlog_plan::Throttle { every, within, burst, interval } = self.settings;
        let seen = self.seen.count_at(received, within);
        *seen = (*seen + 1) % every;
        if *seen > 0 || interval.is_none() {
            return *seen == 0;
        }
        let passed = self.passed.count_at(received, interval);
        let has_room = *passed < burst;
        *passed += u32::from(has_room);
        has_room
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The seconds, among those given, at which a record passes.
    fn passing(every: u32, within: Option<u64>, burst: u32, interval: Option<u64>, seconds: &[i64]) -> Vec<i64> {
        let [within, interval] = [within, interval].map(|time| time.map(Duration::from_secs));
        let mut throttle = Throttle::new(ringlog_plan::Throttle { every, within, burst, interval });
        seconds.iter().copied().filter(|second| throttle.admits(second * 1_000_000)).collect()
    }

    #[test]
    fn every_nth_passes_unless_its_count_has_expired() {
        assert_eq!(passing(3, None, 1, None, &[1, 2, 3, 4, 50, 60, 70]), [3, 60]);
        assert_eq!(passing(3, Some(10), 1, None, &[1, 2, 3, 4, 50, 60, 61, 62]), [3, 62]);
    }

    #[test]
    fn interval_begins_with_the_record_that_passes() {
        assert_eq!(passing(1, None, 1, Some(10), &[5, 14, 17, 26, 27]), [5, 17, 27]);
        assert_eq!(passing(1, None, 2, Some(10), &[5, 6, 7, 15]), [5, 6, 15]);
        assert_eq!(passing(2, None, 1, Some(10), &[1, 2, 3, 4, 12, 13]), [2, 13]);
    }

    #[test]
    fn late_record_is_throttled_and_a_clock_set_back_silences_nothing() {
        assert_eq!(passing(1, None, 1, Some(10), &[1000, 999, 1001, 20, 21]), [1000, 20]);
    }
}
