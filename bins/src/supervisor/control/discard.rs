//! The supervisor's part in `spool drop`: it keeps the consumer away meanwhile, and then counts and announces the loss.
//!
//! A drop made while no daemon runs leaves a note in `state_dir` for the next start: a first line
//! `ringlogd drops 1`, and then a [`Discarded`] in JSON on each line.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

use crate::protocol::{Content, Route};
use crate::supervisor::Supervisor;

const NOTE: &str = "drops";
const FORMAT: &str = "ringlogd drops 1\n";

#[derive(Debug, Serialize, Deserialize)]
pub struct Discarded {
    pub queue: String,
    pub records: u64,
    /// How many of them each output would have taken.
    pub outputs: BTreeMap<String, u64>,
}

impl Discarded {
    pub fn leave_note(&self, state_dir: &Path) -> io::Result<()> {
        let mut note = File::options().append(true).create(true).open(state_dir.join(NOTE))?;
        let start = if note.metadata()?.len() == 0 { FORMAT } else { "" };
        note.write_all(format!("{start}{}\n", serde_json::to_string(self)?).as_bytes())
    }
}

impl Supervisor {
    /// Has the queue's consumer stop, until the hold is released. Returns what the files behind the queue take.
    pub(super) fn hold_queue(&mut self, name: &str) -> Result<Vec<Route>> {
        let mut takers =
            self.slots.iter().flat_map(|slot| slot.assignment.takes.iter().map(move |queue| (slot, queue)));
        let taker = takers.find(|(_, queue)| queue.name == name);
        let routes = match taker {
            Some((_, queue)) if queue.content == Content::Messages => {
                bail!("it is before a worker, and drains by itself")
            }
            Some((slot, queue)) if queue.content == Content::FileRecords => {
                let is_file = |to: &_| matches!(to, &ringlog_config::plan::Destination::File(_));
                slot.assignment.outputs.iter().filter(|output| is_file(&output.to)).map(Route::to).collect()
            }
            _ => Vec::new(),
        };
        let consumer = taker.map(|(slot, _)| slot.id().clone());
        self.hold(consumer).map(|()| routes)
    }

    pub(super) fn announce_discarded(&mut self, discarded: Discarded) {
        tracing::warn!(
            "`ringlogctl spool drop` discarded {} records from queue {}",
            discarded.records,
            discarded.queue
        );
        discarded.outputs.into_iter().for_each(|(output, records)| self.ledger.count_dropped(output, records));
    }

    pub(super) fn announce_noted_drops(&mut self) {
        let path = self.plan.settings.state_dir.join(NOTE);
        let Ok(note) = fs::read_to_string(&path) else { return };
        let Some(lines) = note.strip_prefix(FORMAT) else {
            return tracing::warn!("{} is damaged or from a later release, and is left alone", path.display());
        };
        lines.lines().flat_map(serde_json::from_str).for_each(|discarded| self.announce_discarded(discarded));
        let _ = fs::remove_file(path);
    }
}
