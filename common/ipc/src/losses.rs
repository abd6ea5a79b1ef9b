//! Announces losses: the first at once, and then ever more rarely while they go on.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use ringlog_sys::clock::Backoff;
use serde::{Deserialize, Serialize};

use crate::OutputState;
use crate::handover::pairs;
use crate::status::Status;

/// After this long without a loss, the next one is announced at once.
const QUIET: Duration = Duration::from_secs(60);

#[derive(Default, Serialize, Deserialize)]
pub struct Losses(#[serde(with = "pairs")] HashMap<(Loss, String), Announcements>);

#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
enum Loss {
    Kernel,
    Input,
    Output,
}

#[derive(Serialize, Deserialize)]
#[serde(default)]
struct Announcements {
    announced: u64,
    seen: u64,
    #[serde(skip)]
    grew_at: Instant,
    #[serde(skip)]
    backoff: Backoff,
}

impl Default for Announcements {
    fn default() -> Self {
        let backoff = Backoff::new(Duration::from_secs(5), Duration::from_secs(3600));
        Announcements { announced: 0, seen: 0, grew_at: Instant::now(), backoff }
    }
}

impl Losses {
    /// `at_end` announces all that is left.
    pub fn announce(&mut self, status: &Status, at_end: bool) {
        let inputs = status
            .inputs
            .iter()
            .flat_map(|(name, i)| [(Loss::Kernel, name, i.kernel_dropped), (Loss::Input, name, i.dropped)]);
        let outputs = status.outputs.iter().map(|(name, it)| (Loss::Output, name, it.dropped - it.throttled));
        for (loss, name, total) in inputs.chain(outputs).filter(|(_, _, total)| *total > 0) {
            let known = self.0.entry((loss, name.clone())).or_default();
            if std::mem::replace(&mut known.seen, total) != total {
                known.grew_at = Instant::now();
            } else if known.grew_at.elapsed() >= QUIET {
                known.backoff.reset();
            }
            if total == known.announced || !(at_end || known.backoff.is_over()) {
                continue;
            }
            let has_said_so = loss == Loss::Output
                && known.backoff.until().is_none()
                && status.outputs[name].state == OutputState::Failing;
            known.backoff.fail();
            if has_said_so && !at_end {
                continue;
            }
            let count = total.saturating_sub(std::mem::replace(&mut known.announced, total));
            let s = if count == 1 { "" } else { "s" };
            match loss {
                Loss::Kernel => tracing::warn!(
                    "input {name}: the kernel dropped {count} datagram{s}; raise `receive_buffer` or `readers`"
                ),
                Loss::Input => tracing::warn!("input {name}: dropped {count} message{s}"),
                Loss::Output => tracing::warn!("output {name}: dropped {count} record{s}"),
            }
        }
    }
}
