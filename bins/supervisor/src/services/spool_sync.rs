//! Flushing spools and waiting lines to the disk, away from the processes that write them.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::Context;
use nix::sys::wait::WaitStatus;
use nix::unistd::Pid;

use crate::Supervisor;
use ringlog_ipc::{Content, CounterKind};
use ringlog_queue::store::waiting;
use ringlog_sys::files::{names_in, unless_missing};

#[derive(Default)]
pub struct Syncs {
    /// For each directory in use: when it was last synced or first seen, and how far it had got.
    synced: HashMap<PathBuf, (Instant, Option<u64>)>,
    helper: Option<Pid>,
    /// What the last helper ended with.
    error_code: i32,
}

impl Syncs {
    pub fn helper_ended(&mut self, status: WaitStatus) {
        if self.helper.take_if(|pid| Some(*pid) == status.pid()).is_some() {
            self.note(if let WaitStatus::Exited(_, code) = status { code } else { nix::libc::EINTR });
        }
    }

    fn note(&mut self, code: i32) {
        match (std::mem::replace(&mut self.error_code, code) != code, io::Error::from_raw_os_error(code)) {
            (true, error) if code != 0 => {
                tracing::error!("cannot sync the spools: {error}; a power cut could lose them")
            }
            _ => {}
        }
    }
}

impl Supervisor {
    pub(crate) fn sync_spools(&mut self, at_once: bool) {
        if self.helpers.syncs.helper.is_some() {
            return;
        }
        let (mut due, mut earlier) = (Vec::new(), std::mem::take(&mut self.helpers.syncs.synced));
        for (path, reached, interval) in self.directories_in_use() {
            let mut last = earlier.remove(&path).unwrap_or((Instant::now(), None));
            if last.1 != Some(reached) && (at_once || last.0.elapsed() >= interval) {
                due.push(path.clone());
                last = (Instant::now(), Some(reached));
            }
            self.helpers.syncs.synced.insert(path, last);
        }
        let code = |error: io::Error| error.raw_os_error().unwrap_or(nix::libc::EIO);
        if !due.is_empty() {
            match self.helpers.spawn(&[], || due.iter().fold(0, |last, path| sync(path).err().map_or(last, code))) {
                Ok(pid) => self.helpers.syncs.helper = Some(pid),
                Err(error) => self.helpers.syncs.note(code(error)),
            }
        }
    }

    /// At a stop.
    pub(crate) fn sync_spools_now(&self) -> anyhow::Result<()> {
        let spools = self
            .queues
            .iter()
            .filter(|(_, stored)| !stored.is_empty())
            .flat_map(|(name, _)| self.queues.spool_path(name));
        let files = waiting::files_in(&self.waiting_directory()).context("cannot sync the lines that wait")?;
        let outputs = BTreeSet::from_iter(files.into_iter().map(|(output, _)| self.waiting_directory().join(output)));
        let mut all = spools.chain(outputs);
        all.try_for_each(|path| sync(&path).with_context(|| format!("cannot sync {}", path.display())))
    }

    fn waiting_directory(&self) -> PathBuf {
        let [on_disk, _] = waiting::directories(&self.plan.settings.state_dir, &self.plan.settings.run_dir);
        on_disk
    }

    /// Each with a number that grows as it is written, and how often it is to be synced.
    fn directories_in_use(&self) -> Vec<(PathBuf, u64, std::time::Duration)> {
        let mut found = Vec::new();
        for slot in &self.slots {
            for queue in &slot.assignment.gives {
                let (Some(spool), Some(stored)) = (queue.spool, self.queues.get(&queue.name)) else { continue };
                let Some(fill) = Some(stored.fill()).filter(|fill| fill.spool_bytes > 0) else { continue };
                found.extend(
                    self.queues.spool_path(&queue.name).map(|path| (path, fill.published, spool.sync_interval)),
                );
            }
            let of_files = slot.assignment.takes.iter().filter(|queue| queue.content == Content::FileRecords);
            let Some((spool, process)) = of_files.filter_map(|queue| queue.spool).next().zip(slot.process.as_ref())
            else {
                continue;
            };
            for ((_, output), lines) in
                process.page.counts().filter(|((kind, _), lines)| *kind == CounterKind::Diverted && *lines > 0)
            {
                found.push((self.waiting_directory().join(output), lines, spool.sync_interval));
            }
        }
        found
    }
}

/// What has been deleted meanwhile was delivered.
fn sync(directory: &Path) -> io::Result<()> {
    let files =
        names_in(directory)?.into_iter().filter(|name| !name.contains("unreadable")).map(|name| directory.join(name));
    for path in files.chain([directory.to_owned()]) {
        File::open(path).and_then(|file| file.sync_all()).or_else(|error| unless_missing(error, ()))?;
    }
    Ok(())
}
