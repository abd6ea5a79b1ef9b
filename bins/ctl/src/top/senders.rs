//! The loudest senders, estimated from a sample. Each record that is seen stands for those that its tap skipped.

use std::collections::HashMap;
use std::net::IpAddr;
use std::path::Path;

use ringlog_syslog::{Record, Selector};

use crate::text::safe;
use crate::viewer::{Seen, Viewer};
use ringlog_ipc::control::TapRequest;

/// The most that is taken from each process at one look, which bounds what `top` costs the daemon.
const SAMPLE_BYTES: usize = 256 << 10;
const MAX_SHOWN: usize = 100;

#[derive(Default)]
pub struct Sampler {
    viewer: Option<Viewer>,
    counts: HashMap<Sender, f64>,
    /// Why there is no sample.
    pub trouble: Option<String>,
}

#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
struct Sender {
    peer: Option<IpAddr>,
    uid: Option<u32>,
    app: Vec<u8>,
    input: String,
}

pub struct Loud {
    pub who: String,
    pub app: String,
    pub input: String,
    pub rate: f64,
}

impl Sampler {
    pub fn connect(&mut self, run_dir: &Path) {
        if self.viewer.is_none() {
            let opened =
                Viewer::open(run_dir, TapRequest { selector: Selector::from_fn(|_| true), buffer_bytes: SAMPLE_BYTES });
            self.trouble = opened.as_ref().err().map(|error| safe(format!("{error:#}")));
            self.viewer = opened.ok();
        }
    }

    pub fn look(&mut self) {
        let Some(viewer) = &mut self.viewer else { return };
        let mut turn: HashMap<Sender, u64> = HashMap::new();
        let is_running = viewer.read(SAMPLE_BYTES, |seen| {
            match seen {
                Seen::Record(record) => *turn.entry(Sender::of(record)).or_default() += 1,
                Seen::Lost(lost) => {
                    let weight = 1.0 + lost as f64 / turn.values().sum::<u64>().max(1) as f64;
                    for (sender, count) in turn.drain() {
                        *self.counts.entry(sender).or_default() += weight * count as f64;
                    }
                }
            }
            Ok(())
        });
        if !matches!(is_running, Ok(true)) {
            self.viewer = None;
        }
    }

    /// The loudest of the last `seconds`, and a fresh start.
    pub fn take(&mut self, seconds: f64) -> Vec<Loud> {
        let mut counts: Vec<(Sender, f64)> = self.counts.drain().collect();
        counts.sort_by(|one, other| other.1.total_cmp(&one.1).then(one.0.cmp(&other.0)));
        let describe = |(sender, count): (Sender, f64)| Loud {
            who: sender
                .peer
                .map(|peer| peer.to_string())
                .or(sender.uid.map(|uid| format!("uid {uid}")))
                .unwrap_or("-".into()),
            app: safe(sender.app),
            input: safe(sender.input),
            rate: count / seconds,
        };
        counts.into_iter().take(MAX_SHOWN).map(describe).collect()
    }
}

impl Sender {
    fn of(record: &Record) -> Self {
        let envelope = record.envelope();
        let uid = envelope.sender.map(|sender| sender.uid);
        Sender { peer: envelope.peer, uid, app: record.app().to_vec(), input: envelope.input.to_owned() }
    }
}
