//! The loudest senders, estimated from a sample. Each record that is seen stands for those that its tap skipped.

use std::collections::HashMap;
use std::net::IpAddr;
use std::path::Path;

use ringlog_ipc::control::TapRequest;
use ringlog_syslog::{Record, Selector};

use crate::text::{or_dash, safe};
use crate::viewer::{Seen, Viewer};

/// The most that is taken from each process in one sample, which bounds what `top` costs the daemon.
const SAMPLE_BYTES: usize = 256 << 10;
const MAX_SHOWN: usize = 100;

#[derive(Default)]
pub struct Sampler {
    viewer: Option<Viewer>,
    counts: HashMap<Sender, f64>,
    /// Why there is no sample.
    pub error: Option<String>,
}

#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Sender {
    peer: Option<IpAddr>,
    uid: Option<u32>,
    app: Vec<u8>,
    input: String,
}

impl Sampler {
    pub fn connect(&mut self, run_dir: &Path) {
        if self.viewer.is_none() {
            let opened = Viewer::open(
                run_dir,
                TapRequest {
                    selector: Selector::from_fn(|_| true),
                    filter: Default::default(),
                    buffer_bytes: SAMPLE_BYTES,
                },
            );
            self.error = opened.as_ref().err().map(|error| safe(format!("{error:#}")));
            self.viewer = opened.ok();
        }
    }

    pub fn sample(&mut self) {
        let Some(viewer) = &mut self.viewer else { return };
        let mut seen_counts: HashMap<Sender, u64> = HashMap::new();
        let is_running = viewer.read(SAMPLE_BYTES, |seen| {
            match seen {
                Seen::Record(record) => *seen_counts.entry(Sender::of(record)).or_default() += 1,
                Seen::Lost(lost) => {
                    let weight = 1.0 + lost as f64 / seen_counts.values().sum::<u64>().max(1) as f64;
                    for (sender, count) in seen_counts.drain() {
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

    /// The loudest of the last `seconds` with their rates, and a fresh start.
    pub fn take(&mut self, seconds: f64) -> Vec<(Sender, f64)> {
        let mut rates: Vec<_> = self.counts.drain().map(|(sender, count)| (sender, count / seconds)).collect();
        rates.sort_by(|one, other| other.1.total_cmp(&one.1).then(one.0.cmp(&other.0)));
        rates.truncate(MAX_SHOWN);
        rates
    }
}

impl Sender {
    /// Who it is, its app and its input.
    pub fn cells(&self) -> [String; 3] {
        let who = self.peer.map(|peer| peer.to_string()).or(self.uid.map(|uid| format!("uid {uid}")));
        [or_dash(who), safe(&self.app), safe(&self.input)]
    }

    fn of(record: &Record) -> Self {
        let envelope = record.envelope();
        let uid = envelope.sender.map(|sender| sender.uid);
        Sender { peer: envelope.peer, uid, app: record.app().to_vec(), input: envelope.input.to_owned() }
    }
}
