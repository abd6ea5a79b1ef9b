//! Finding the queues that an earlier run left, and leaving what is undelivered for the next.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::path::PathBuf;

use anyhow::{Context, Result};

use super::backlog::{self, Saved};
use super::waiting::Counts;
use super::{Count, QueueName, QueueStore, StoredQueue, copy_start, create, damage, make_dir, names_in, spools_in};

/// Says that the backlog in `state_dir` is in this directory already, and is only waiting to be deleted.
const RESTORED: &str = "restored";

impl QueueStore {
    /// Opens every queue in either directory that is not open yet, and returns whether there was any.
    /// One that cannot be opened is reported, and left for a later start.
    pub fn discover(&mut self) -> Result<bool> {
        let dirs = self.dirs.clone();
        self.restore().with_context(|| format!("cannot restore the backlog into {}", dirs.queues.display()))?;
        let files = names_in(&dirs.queues).with_context(|| format!("cannot list {}", dirs.queues.display()))?;
        let spools = spools_in(&dirs.state_dir).unwrap_or_else(|error| {
            tracing::error!("cannot look for spools in {}: {error}", dirs.state_dir.display());
            Vec::new()
        });
        let in_run_dir = files.iter().filter_map(|file| file.strip_suffix(".ring").or(file.strip_suffix(".cursor")));
        let mut found: BTreeSet<String> = in_run_dir.map(str::to_owned).collect();
        found.extend(spools.iter().map(QueueName::to_string));
        found.retain(|name| !self.queues.contains_key(name));
        for name in found.iter().filter_map(|name| QueueName::parse(name)) {
            match StoredQueue::load(&dirs, name.clone(), None) {
                Ok(stored) => _ = self.queues.insert(name.to_string(), stored),
                Err(error) => {
                    tracing::error!("cannot open queue {name}: {error}; it is left for the next start");
                    self.unopened.push(name);
                }
            }
        }
        Ok(!found.is_empty())
    }

    /// Deletes a backlog that was restored, if `state_dir` allows it by now. Returns whether none is left.
    pub fn forget_restored(&self) -> bool {
        // On a read-only disk, removing a file that is not there fails too.
        let remove = |path: PathBuf| if path.symlink_metadata().is_ok() { fs::remove_file(path) } else { Ok(()) };
        let marker = self.dirs.queues.join(RESTORED);
        let is_gone = |name: &&str| remove(self.dirs.state_dir.join(name)).is_ok();
        !marker.exists() || backlog::NAMES.iter().rev().all(is_gone) && remove(marker).is_ok()
    }

    /// Ends a run: whatever is undelivered goes to `state_dir`, since a reboot empties `run_dir`.
    pub fn close(&mut self, waiting_lines: &Counts) -> Result<()> {
        let (queues, state_dir) = (self.dirs.queues.clone(), self.dirs.state_dir.clone());
        let scratch = self.scratch_files();
        let is_in_use = |(_, file, used): &(String, File, u64)| file.metadata().is_ok_and(|file| file.len() == *used);
        // The daemon's own last words always come too late for this run, and are no news.
        let of_senders = || self.queues.values().filter(|stored| stored.name.has_spool());
        let matters = scratch.iter().any(is_in_use) || of_senders().any(|stored| !stored.is_empty());
        let waiting: u64 = of_senders().map(StoredQueue::fill).map(|fill| fill.ring_bytes + fill.spool_bytes).sum();
        let is_forgotten = self.forget_restored();
        // A producer ends before its last segments are delivered, and they would be repeated if the save failed.
        self.queues.values().filter(|stored| stored.is_empty()).for_each(|stored| self.empty_spool(&stored.name));
        let moved = self.waiting.close(waiting_lines);
        let matters = matters || moved.is_err();
        if !matters && self.queues.values().all(StoredQueue::is_empty) {
            std::mem::take(&mut self.queues).values().for_each(|stored| self.remove_files(&stored.name));
        } else if let Err(error) = moved.and_then(|()| self.save(scratch)) {
            let failure = format!("cannot save the backlog in {}: {error}", state_dir.display());
            if matters {
                self.restore_unlinked().with_context(|| format!("{failure}, nor keep it in run_dir"))?;
                anyhow::bail!("{failure}; it stays in run_dir until a reboot");
            }
            tracing::warn!("{failure}; it has only the daemon's own last messages");
        } else if waiting > 0 {
            tracing::info!("kept {waiting} undelivered bytes in {} for the next start", state_dir.display());
        }
        if is_forgotten && self.unopened.is_empty() {
            fs::remove_dir_all(&queues).or_else(|error| ringlog_sys::files::unless_missing(error, ()))?;
        }
        Ok(())
    }

    /// Leaves every queue where the next binary's store finds it. Returns what that store will not count again.
    /// No child may be running.
    pub fn hand_over(&self) -> io::Result<Vec<((Count, String), u64)>> {
        self.restore_unlinked()?;
        let of_queues = self.queues.values().flat_map(|stored| stored.counts(&stored.balances(), false));
        Ok(of_queues.chain(self.totals.clone()).collect())
    }

    /// Puts the backlog's files back, unless they are there already. Of a damaged one, the rest is used.
    fn restore(&self) -> io::Result<()> {
        let (queues, state_dir) = (&self.dirs.queues, &self.dirs.state_dir);
        let is_missing = |name| state_dir.join(name).symlink_metadata().is_err();
        if !self.forget_restored() || backlog::NAMES.into_iter().all(is_missing) {
            return Ok(());
        }
        let drafts = queues.join("restoring");
        fs::remove_dir_all(&drafts).or_else(|error| ringlog_sys::files::unless_missing(error, ()))?;
        make_dir(&drafts, 0o700)?;
        let unpacked = backlog::unpack(state_dir, |name| create(&drafts.join(name)))?;
        for name in unpacked.files.keys().filter(|name| !queues.join(name).exists()) {
            fs::rename(drafts.join(name), queues.join(name))?;
        }
        fs::remove_dir_all(drafts)?;
        create(&queues.join(RESTORED))?;
        unpacked.faults.iter().for_each(|(name, fault)| damage::set_aside(&state_dir.join(name), fault));
        if !self.forget_restored() {
            tracing::warn!(
                "the backlog is delivered, but cannot be deleted from {}; a reboot before it can would repeat it",
                state_dir.display()
            );
        }
        Ok(())
    }

    /// Empty queues are saved too, since their offsets say what a replay need not repeat.
    fn save(&self, scratch: Vec<(String, File, u64)>) -> io::Result<()> {
        let mut all = Vec::new();
        for (name, stored) in &self.queues {
            let (files, shape) = (&stored.files, stored.shape);
            let whole =
                |part, file, size| Saved { name: format!("{name}.{part}"), file, size, head: size, frames: vec![] };
            let (head, frames) = (shape.start() as u64, files.frame_ranges(shape)?);
            all.push(Saved { head, frames, ..whole("ring", files.ring.try_clone()?, shape.ring_size()) });
            all.push(whole("cursor", files.cursor.try_clone()?, shape.cursor_size()));
            for text in stored.about.iter().map(|about| about.text()) {
                all.push(whole("about", ringlog_sys::mapping::parcel(text.as_bytes())?.into(), text.len() as u64));
            }
        }
        for (name, file, head) in scratch.into_iter().filter(|(_, _, used)| *used > 0) {
            let size = file.metadata()?.len();
            all.push(Saved { name, file, size, head: head.min(size), frames: Vec::new() });
        }
        backlog::save(&all, &self.dirs.state_dir)
    }

    /// Copies deleted queues back into the directory. No child may be using them.
    fn restore_unlinked(&self) -> io::Result<()> {
        self.restore_dir()?;
        for stored in self.queues.values().filter(|stored| stored.is_unlinked(&self.dirs)) {
            let StoredQueue { name, files, shape, .. } = stored;
            copy_start(&files.ring, &create(&name.part(&self.dirs.queues, "ring"))?, shape.ring_size())?;
            copy_start(&files.cursor, &create(&name.part(&self.dirs.queues, "cursor"))?, shape.cursor_size())?;
            stored.write_about(&self.dirs)?;
        }
        Ok(())
    }
}
