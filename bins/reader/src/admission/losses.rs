//! What each sender has lost, until it is summarised in the log.

use std::collections::HashMap;
use std::fmt;
use std::time::{Duration, Instant};

use super::{MAX_SENDERS, Sender};

const SUMMARY_EVERY: Duration = Duration::from_secs(5);
const SENDERS_IN_A_SUMMARY: usize = 10;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Cause {
    NotAllowed,
    Rate,
    QueueBudget,
    Congestion,
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Cause::NotAllowed => "not in `allow`",
            Cause::Rate => "rate limit",
            Cause::QueueBudget => "queue budget",
            Cause::Congestion => "full queue",
        })
    }
}

#[derive(Default)]
pub struct Losses {
    counts: HashMap<(Cause, Sender), u64>,
    pub summary_at: Option<Instant>,
}

impl Losses {
    pub fn add(&mut self, cause: Cause, sender: Sender, input: usize) {
        let has_room = self.counts.len() < MAX_SENDERS || self.counts.contains_key(&(cause, sender));
        *self.counts.entry((cause, if has_room { sender } else { Sender::Others { input } })).or_default() += 1;
        self.schedule_summary();
    }

    pub fn schedule_summary(&mut self) {
        self.summary_at.get_or_insert_with(|| Instant::now() + SUMMARY_EVERY);
    }

    /// Logs the losses since the last time, naming those who lost most.
    pub fn summarise(&mut self, describe: impl Fn(Sender) -> String) {
        let Losses { counts, .. } = std::mem::take(self);
        for cause in [Cause::NotAllowed, Cause::Rate, Cause::QueueBudget, Cause::Congestion] {
            let mut losses: Vec<_> = counts.iter().filter(|(key, _)| key.0 == cause).collect();
            losses.sort_unstable_by_key(|(_, dropped)| std::cmp::Reverse(**dropped));
            let (named, rest) = losses.split_at(losses.len().min(SENDERS_IN_A_SUMMARY));
            for ((_, sender), dropped) in named {
                let messages = if **dropped == 1 { "message" } else { "messages" };
                tracing::warn!("{cause}: dropped {dropped} {messages} from {}", describe(*sender));
            }
            if !rest.is_empty() {
                let dropped: u64 = rest.iter().map(|(_, dropped)| **dropped).sum();
                tracing::warn!("{cause}: dropped {dropped} messages from {} other senders", rest.len());
            }
        }
    }
}
