//! Whether a pool is delivering, and what the status and the log say when it is not.

use std::time::{Duration, Instant};

use ringlog_ipc::OutputState;
use ringlog_sys::poll::PollSet;

use super::handler::CLOSED;
use crate::destination::status::Status;

/// So many failures with no delivery between them make an outage.
const OUTAGE: u32 = 2;
/// A bad line looks like an outage for a moment, which is not worth logging.
const QUIET: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Health {
    /// The failures since any line was delivered, and the latest of them.
    failures: u32,
    fault: String,
    /// How the last handler ended, as the supervisor saw it.
    ending: Option<String>,
    down_since: Option<Instant>,
    announced: bool,
}

impl Health {
    pub fn is_reachable(&self) -> bool {
        self.failures < OUTAGE
    }

    pub fn recovered(&mut self) {
        (self.failures, self.ending) = (0, None);
    }

    /// `is_outage` needs no second failure to confirm it.
    pub fn failed(&mut self, fault: String, is_outage: bool) {
        (self.failures, self.fault) = (self.failures.saturating_add(if is_outage { OUTAGE } else { 1 }), fault);
    }

    pub fn ended(&mut self, ending: Option<String>) {
        self.ending = ending.filter(|_| self.failures > 0).or(self.ending.take());
    }

    pub fn register(&self, poll: &mut PollSet) {
        self.down_since.filter(|_| !self.announced).into_iter().for_each(|since| poll.until(since + QUIET));
    }

    /// `waiting` counts the lines that are not done.
    pub fn report(&mut self, status: &Status, waiting: u64) {
        let output = &status.output;
        let Some(error) = self.error(waiting) else {
            if self.down_since.take().is_some() {
                status.set(OutputState::Ok, None);
            }
            if std::mem::take(&mut self.announced) {
                tracing::warn!("output {output}: its handlers are working again");
            }
            return;
        };
        if self.down_since.get_or_insert_with(Instant::now).elapsed() >= QUIET && !self.announced {
            self.announced = true;
            // The supervisor has logged the handler's own answer.
            tracing::warn!("output {output}: its lines wait in the queue: a handler {}", self.fault);
        }
        status.set(OutputState::Unreachable, Some(error));
    }

    fn error(&self, waiting: u64) -> Option<String> {
        if self.is_reachable() {
            return None;
        }
        let lone = if waiting == 1 { "only one line waits, so it may be a bad one; " } else { "" };
        Some(match &self.ending {
            Some(ending) if self.fault == CLOSED => format!("{lone}a handler {ending}"),
            Some(ending) => format!("{lone}a handler {}; the last to end {ending}", self.fault),
            None => format!("{lone}a handler {}", self.fault),
        })
    }
}
