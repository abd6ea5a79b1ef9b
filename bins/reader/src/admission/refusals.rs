//! Refused connections, until they are logged: the first at once, and then ever more rarely while they go on.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::{Duration, Instant};

use ringlog_sys::clock::Backoff;

use crate::input::{InputState, Origin};

const FIRST_PAUSE: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

pub struct Refusals {
    /// For each input and reason, how many, and from whom the last was.
    counts: BTreeMap<(usize, &'static str), (u64, Origin)>,
    pause: Backoff,
}

impl Refusals {
    pub fn new() -> Self {
        Refusals { counts: BTreeMap::new(), pause: Backoff::new(FIRST_PAUSE, LONGEST_PAUSE) }
    }

    pub fn add(&mut self, input: usize, origin: Origin, reason: &'static str) {
        if self.pause.until().is_some_and(|end| end.elapsed() >= LONGEST_PAUSE) {
            self.pause.reset();
        }
        let entry = self.counts.entry((input, reason)).or_default();
        *entry = (entry.0 + 1, origin);
    }

    pub fn summary_at(&self, now: Instant) -> Option<Instant> {
        (!self.counts.is_empty()).then(|| self.pause.until().unwrap_or(now))
    }

    pub fn summarise(&mut self, inputs: &[Rc<InputState>]) {
        self.pause.fail();
        for ((input, reason), (count, origin)) in std::mem::take(&mut self.counts) {
            let connections = if count == 1 { "connection" } else { "connections, the last" };
            tracing::warn!("input {}: refused {count} {connections} from {origin}: {reason}", inputs[input].plan.name);
        }
    }
}
