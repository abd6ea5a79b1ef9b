//! Flushing spools and waiting lines to the disk, away from the processes that write them.

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use ringlog_ipc::task::Task;
use ringlog_ipc::{Content, CounterKind};
use ringlog_plan::Settings;
use ringlog_queue::store::{QueueStore, waiting};
use ringlog_sys::files::sync_dir;

use crate::children::Children;

#[derive(Default)]
pub struct SpoolSync {
    /// For each directory in use: when it was last synced or first seen, and how far it had got.
    synced: HashMap<PathBuf, (Instant, Option<u64>)>,
    /// Its result is its last error.
    helper: Option<Task<Option<String>>>,
    error: Option<String>,
}

impl SpoolSync {
    pub fn tick(&mut self, children: &Children, queues: &QueueStore, settings: &Settings, at_once: bool) {
        if let Some(result) = Task::take_result(&mut self.helper) {
            self.note(result.unwrap_or_else(|error| Some(error.to_string())));
        }
        if self.helper.is_some() {
            return;
        }
        let (mut due, mut earlier) = (Vec::new(), std::mem::take(&mut self.synced));
        for (path, reached, interval) in directories_in_use(children, queues, settings) {
            let mut last = earlier.remove(&path).unwrap_or((Instant::now(), None));
            if last.1 != Some(reached) && (at_once || last.0.elapsed() >= interval) {
                due.push(path.clone());
                last = (Instant::now(), Some(reached));
            }
            self.synced.insert(path, last);
        }
        let sync = || due.iter().fold(None, |last, path| sync_dir(path).err().map(|error| error.to_string()).or(last));
        if !due.is_empty() {
            self.helper = Task::spawn(&[], None, sync).map_err(|error| self.note(Some(error.to_string()))).ok();
        }
    }

    fn note(&mut self, error: Option<String>) {
        if let Some(error) = error.as_ref().filter(|_| error != self.error) {
            tracing::error!("cannot sync the spools: {error}; a power cut could lose them");
        }
        self.error = error;
    }
}

/// At a stop.
pub fn sync_now(queues: &QueueStore, settings: &Settings) -> Result<()> {
    let [on_disk, _] = waiting::directories(&settings.state_dir, &settings.run_dir);
    let spools = queues.iter().filter(|(_, stored)| !stored.is_empty()).flat_map(|(name, _)| queues.spool_path(name));
    let files = waiting::files_in(&on_disk).context("cannot sync the lines that wait")?;
    let outputs = BTreeSet::from_iter(files.into_iter().map(|(output, _)| on_disk.join(output)));
    spools
        .chain(outputs)
        .try_for_each(|path| sync_dir(&path).with_context(|| format!("cannot sync {}", path.display())))
}

/// Each with a number that grows as it is written, and how often it is to be synced.
fn directories_in_use(children: &Children, queues: &QueueStore, settings: &Settings) -> Vec<(PathBuf, u64, Duration)> {
    let ([on_disk, _], mut found) = (waiting::directories(&settings.state_dir, &settings.run_dir), Vec::new());
    for slot in children.iter() {
        for queue in &slot.assignment.gives {
            let (Some(spool), Some(stored)) = (queue.spool, queues.get(&queue.name)) else { continue };
            let Some(fill) = Some(stored.fill()).filter(|fill| fill.spool_bytes > 0) else { continue };
            found.extend(queues.spool_path(&queue.name).map(|path| (path, fill.published, spool.sync_interval)));
        }
        let mut of_files = slot.assignment.takes.iter().filter(|queue| queue.content == Content::FileRecords);
        let (Some(spool), Some(process)) = (of_files.find_map(|queue| queue.spool), &slot.process) else { continue };
        let diverted = process.page.counts().filter(|((kind, _), lines)| *kind == CounterKind::Diverted && *lines > 0);
        found.extend(diverted.map(|((_, output), lines)| (on_disk.join(output), lines, spool.sync_interval)));
    }
    found
}
