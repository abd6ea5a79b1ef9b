//! The supervisor's part in `spool drop`: it keeps the consumer away meanwhile, and then counts and announces the loss.
//!
//! A drop made while no daemon runs leaves a note in `state_dir` for the next start: a first line
//! `ringlogd drops 1`, and then a [`Discarded`] in JSON on each line.

use std::fs::{self};
use std::io::{self};

use anyhow::{Result, bail};

use crate::Supervisor;
use ringlog_ipc::control::{DROPS, DROPS_FORMAT, Discarded};
use ringlog_ipc::{Content, CounterKind, Route};
use ringlog_queue::store::damage;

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
                let is_file = |to: &_| matches!(to, &ringlog_plan::Destination::File(_));
                slot.assignment.outputs.iter().filter(|output| is_file(&output.to)).map(Route::to).collect()
            }
            _ => Vec::new(),
        };
        let consumer = taker.map(|(slot, _)| slot.id().clone());
        self.hold(consumer).map(|()| routes)
    }

    pub(super) fn announce_discarded(&mut self, discarded: Discarded) {
        for (output, &lines) in discarded.outputs.iter().filter(|_| discarded.queue.starts_with("waiting/")) {
            let known = self.waiting_lines().get(output).map_or(0, |&known| known.min(lines));
            self.ledger.add(CounterKind::Resumed, output.clone(), known);
            self.ledger.add(CounterKind::Routed, output.clone(), lines - known);
        }
        tracing::warn!(
            "`ringlogctl spool drop` discarded {} records from queue {}",
            discarded.records,
            discarded.queue
        );
        discarded
            .outputs
            .into_iter()
            .for_each(|(output, records)| self.ledger.add(CounterKind::OutputDropped, output, records));
    }

    pub(crate) fn announce_noted_drops(&mut self) {
        let path = self.plan.settings.state_dir.join(DROPS);
        let note = match fs::read(&path) {
            Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => return,
            Err(error) => return damage::set_aside(&path, format!("cannot be read: {error}")),
            Ok(note) => String::from_utf8_lossy(&note).into_owned(),
        };
        let lines = note.strip_prefix(DROPS_FORMAT).map(|lines| lines.lines().map(serde_json::from_str::<Discarded>));
        let mut is_whole = lines.is_some();
        for line in lines.into_iter().flatten() {
            let Ok(discarded) = line.inspect_err(|_| is_whole = false) else { continue };
            // No queue of this run has counted them.
            for (output, &records) in discarded.outputs.iter().filter(|_| !discarded.queue.starts_with("waiting/")) {
                self.ledger.add(CounterKind::Routed, output.clone(), records);
            }
            self.announce_discarded(discarded);
        }
        if !is_whole {
            damage::set_aside(&path, "is damaged or from a later release");
        } else if let Err(error) = fs::remove_file(&path) {
            tracing::warn!("cannot delete {}: {error}; its drops will be announced again", path.display());
        }
    }
}
