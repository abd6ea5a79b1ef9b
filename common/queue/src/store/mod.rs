//! The files of queues, which outlive the processes that use them.
//!
//! When a config changes a queue's producer or shape, it gets a successor of a later generation, and the old one is
//! inherited until it is drained.

mod about;
mod backlog;
pub mod damage;
mod json_file;
mod lifetime;
mod name;
pub mod scratch;
mod split;
mod stored;
pub mod waiting;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

pub use about::{About, CarriedInput};
use anyhow::{Context, Result};
pub use backlog::{NAME as BACKLOG, prune as prune_backlog, unpack as unpack_backlog};
pub use name::QueueName;
use ringlog_sys::files::{FileIdentity, create, make_dir, names_in};
pub use split::Part;
pub use stored::{Count, StoredQueue};

use crate::position::{between_messages, common_offsets};
use crate::spool::SpoolDir;
use crate::spool::frames::read_range;

/// For a spool that has lost its ring and its description: nothing will be written to it.
pub const EMPTY_RING_BYTES: u64 = 4096;
/// The files of a queue in `run_dir/queues`. Each end has a lock that the other is not given.
pub const PARTS: [&str; 5] = ["ring", "cursor", "about", "producer", "consumer"];

pub struct QueueStore {
    dirs: Dirs,
    pub waiting: waiting::WaitingStore,
    /// Oldest first.
    queues: BTreeMap<String, StoredQueue>,
    unopened: Vec<QueueName>,
    /// What queues that are gone had added to the counters.
    totals: HashMap<(Count, String), u64>,
    /// The names of the journals and receive buffers that children have been given.
    sparse_scratch: RefCell<BTreeSet<String>>,
}

#[derive(Clone)]
struct Dirs {
    queues: PathBuf,
    state_dir: PathBuf,
}

impl QueueStore {
    /// Finds every queue that an earlier run left.
    pub fn open(run_dir: &Path, state_dir: &Path) -> Result<Self> {
        let dirs = Dirs { queues: run_dir.join("queues"), state_dir: state_dir.to_owned() };
        make_dir(&dirs.queues, 0o700).with_context(|| format!("cannot create {}", dirs.queues.display()))?;
        let waiting = waiting::WaitingStore::new(state_dir, run_dir);
        let (queues, unopened, totals, sparse_scratch) = Default::default();
        let mut store = QueueStore { dirs, waiting, queues, unopened, totals, sparse_scratch };
        store.discover().map(|_| store)
    }

    /// The name of the stored queue with these ends, which is created if none fits.
    ///
    /// A pool of another size shares out the senders in another way. Its queues must then be new ones, so that
    /// the old ones are drained first and no sender overtakes itself.
    pub fn provide(
        &mut self,
        producer: String,
        target: String,
        about: About,
        producers_in_pool: usize,
    ) -> Result<String> {
        let shape = format!("{:08x}", crc32fast::hash(format!("{} {producers_in_pool}", about.text()).as_bytes()));
        let name = QueueName { generation: 0, producer, target, shape };
        let latest = self.queues.values_mut().rfind(|stored| stored.name.has_ends_of(&name));
        if let Some(fits) =
            latest.filter(|q| q.name.shape == name.shape && q.shape == about.shape() && !q.is_unlinked(&self.dirs))
        {
            if fits.about.is_none() {
                fits.about = Some(about);
                fits.write_about(&self.dirs).with_context(|| format!("cannot describe queue {}", fits.name))?;
            }
            return Ok(fits.name.to_string());
        }
        self.create_as_newest(name, about)
    }

    /// Replaces those of a plan's queues that are older than one which it leaves behind, for the same records.
    /// That happens when a config comes back, and what was queued in between would go ahead of their backlog.
    pub fn renew_superseded(&mut self, planned: &mut [String]) -> Result<()> {
        let described = |stored: &StoredQueue| Some((stored.name.clone(), stored.about.clone()?));
        let in_plan: HashSet<&String> = planned.iter().collect();
        let left_behind = self.queues.iter().filter(|(name, _)| !in_plan.contains(name));
        let left_behind = Vec::from_iter(left_behind.filter_map(|(_, stored)| described(stored)));
        for name in planned {
            let Some((own, about)) = self.get(name).and_then(described) else { continue };
            if left_behind
                .iter()
                .any(|(other, its)| other.generation > own.generation && its.shares_records_with(&about))
            {
                *name = self.create_as_newest(own, about)?;
            }
        }
        Ok(())
    }

    fn create_as_newest(&mut self, name: QueueName, about: About) -> Result<String> {
        // By the clock, so that it also follows the queues of a `state_dir` that is not mounted yet.
        let known = self.queues.values().map(|stored| &stored.name).chain(&self.unopened);
        let generation =
            known.map(|name| name.generation + 1).fold(ringlog_sys::clock::now().max(0) as u64 / 1000, u64::max);
        let (name, capacity) = (QueueName { generation, ..name }, about.capacity);
        let stored = StoredQueue::load(&self.dirs, name.clone(), Some(about)).inspect_err(|_| self.remove_files(&name));
        let failure = || format!("cannot create a ring of {capacity} bytes in {}", self.dirs.queues.display());
        self.queues.insert(name.to_string(), stored.with_context(failure)?);
        Ok(name.to_string())
    }

    /// Lets a queue of records carry these inputs too.
    pub fn admit(&mut self, name: &str, inputs: &[CarriedInput]) -> io::Result<()> {
        let Some(stored) = self.queues.get_mut(name) else { return Ok(()) };
        let Some(about) = &mut stored.about else { return Ok(()) };
        let new: Vec<_> =
            inputs.iter().filter(|new| about.inputs.iter().all(|known| known.name != new.name)).cloned().collect();
        about.inputs.extend_from_slice(&new);
        if new.is_empty() { Ok(()) } else { stored.write_about(&self.dirs) }
    }

    /// Has a new queue skip what its producer had already put into those that served its outputs before, or else into
    /// the one with the same ends. No producer may be running.
    pub fn take_over_offsets(&self, name: &str) -> io::Result<()> {
        let Some(new) = self.get(name) else { return Ok(()) };
        let earlier = self.queues.values().filter(|old| old.name.generation < new.name.generation);
        let earlier = earlier.filter(|old| old.name.producer == new.name.producer);
        // Each output was last served by the newest queue that has it.
        let mut unmatched: HashSet<&str> = new.outputs().iter().map(String::as_str).collect();
        let mut olds = Vec::from_iter(earlier.clone().rev());
        olds.retain(|old| old.outputs().iter().filter(|output| unmatched.remove(output.as_str())).count() > 0);
        if olds.is_empty() {
            olds.extend(earlier.clone().rfind(|old| old.name.has_ends_of(&new.name)));
        }
        let offsets = common_offsets(olds.iter().map(|old| old.files.offsets()).collect::<io::Result<_>>()?);
        let has_same_outputs = olds.iter().all(|old| old.outputs() == new.outputs());
        new.files.start_at_offsets(&if has_same_outputs { offsets } else { between_messages(&offsets) })
    }

    pub fn get(&self, name: &str) -> Option<&StoredQueue> {
        self.queues.get(name)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&String, &StoredQueue)> {
        self.queues.iter()
    }

    pub fn totals(&self) -> impl Iterator<Item = (&(Count, String), u64)> {
        self.totals.iter().map(|(key, count)| (key, *count))
    }

    /// Opens a queue's `ring` or `cursor` anew, with no more access than its holder needs.
    pub fn open_part(&self, name: &str, part: &str, write: bool) -> io::Result<File> {
        let stored = self.get(name).ok_or(io::ErrorKind::NotFound)?;
        let open = |path: PathBuf| File::options().read(true).write(write).open(path);
        let held = if part == "ring" { &stored.files.ring } else { &stored.files.cursor };
        // The path may lead elsewhere by now.
        open(format!("/proc/self/fd/{}", held.as_raw_fd()).into())
            .or_else(|_| open(stored.name.part(&self.dirs.queues, part)))
    }

    /// The lock of a queue's `producer` or `consumer`, which goes with the process that gets it.
    pub fn open_lock(&self, name: &str, end: &str) -> io::Result<File> {
        self.restore_dir().and_then(|_| create(&self.dirs.queues.join(format!("{name}.{end}"))))
    }

    /// Returns whether it was gone.
    pub fn restore_dir(&self) -> io::Result<bool> {
        let is_gone = !self.dirs.queues.is_dir();
        make_dir(&self.dirs.queues, 0o700).map(|()| is_gone)
    }

    pub fn spool_path(&self, name: &str) -> Option<PathBuf> {
        Some(self.queues.get(name)?.name.spool_path(&self.dirs.state_dir))
    }

    pub fn open_spool(&self, name: &str) -> io::Result<File> {
        let stored = self.get(name).ok_or(io::ErrorKind::NotFound)?;
        match &mut *stored.spool.borrow_mut() {
            Some(directory) => directory.try_clone(),
            unopened => unopened.insert(stored.make_spool(&self.dirs.state_dir)?).try_clone(),
        }
    }

    /// The queues whose spools have been deleted, or hidden by a mount, and can be made again.
    pub fn with_lost_spools(&self) -> Vec<String> {
        let is_lost = |stored: &StoredQueue| {
            let at_path = || FileIdentity::found(stored.name.spool_path(&self.dirs.state_dir).metadata());
            stored.spool.borrow().as_ref().is_some_and(|held| FileIdentity::found(held.metadata()) != at_path())
                && stored.make_spool(&self.dirs.state_dir).is_ok()
        };
        self.iter().filter(|(_, stored)| is_lost(stored)).map(|(name, _)| name.clone()).collect()
    }

    /// Goes over to the directory that is at the spool's path now. Neither end may be running.
    pub fn move_spool(&self, name: &str) -> io::Result<()> {
        let Some(stored) = self.get(name) else { return Ok(()) };
        let Some(old) = stored.spool.replace(Some(stored.make_spool(&self.dirs.state_dir)?)) else { return Ok(()) };
        let (old, new) = (SpoolDir(old.into()), SpoolDir(self.open_spool(name)?.into()));
        let there = new.segments()?;
        for first in old.segments()?.into_iter().filter(|first| !there.contains(first)) {
            io::copy(&mut old.open(first)?, &mut new.create(first)?)?;
            old.remove(first);
        }
        Ok(())
    }

    /// No reader may be draining. What they spooled is deleted once it has been taken, since they cannot.
    pub fn plan_to_prune(&mut self) {
        for stored in self.queues.values_mut().filter(|stored| stored.name.holds_messages() && stored.name.has_spool())
        {
            stored.prune_at = Some(stored.fill().published);
        }
    }

    pub fn prune(&mut self) {
        for stored in self.queues.values_mut().filter(|stored| stored.prune_at.is_some()) {
            let released = stored.fill().released.sequence();
            // Segments that stay are passed over by their numbers, and go with the queue.
            if stored.prune_at.take_if(|at| *at <= released).is_some()
                && let Ok(dir) = File::open(stored.name.spool_path(&self.dirs.state_dir)).map(|d| SpoolDir(d.into()))
            {
                dir.segments().into_iter().flatten().for_each(|first| dir.remove(first));
            }
        }
    }

    /// Frees the memory of rings, journals and receive buffers that is no longer in use.
    pub fn free_unused(&self) {
        self.queues.values().for_each(StoredQueue::free_unused);
        self.free_unused_scratch();
    }

    /// The queues whose files have been cut or overwritten.
    pub fn damaged(&mut self) -> Vec<String> {
        self.queues.iter_mut().filter_map(|(name, stored)| (!stored.check()).then(|| name.clone())).collect()
    }

    /// Neither end may go on with the files that it has.
    pub fn repair(&mut self, name: &str) -> io::Result<()> {
        self.restore_dir()?;
        let Some(stored) = self.queues.get_mut(name) else { return Ok(()) };
        stored.repair(&self.dirs).map(|counts| self.absorb(counts))
    }

    pub fn remove(&mut self, name: &str) {
        if let Some(stored) = self.queues.remove(name) {
            self.absorb(stored.counts(&stored.balances(), true));
            self.remove_files(&stored.name);
        }
    }

    fn absorb(&mut self, counts: Vec<((Count, String), u64)>) {
        for (key, count) in counts {
            let total = self.totals.entry(key).or_default();
            *total = total.saturating_add(count);
        }
    }

    fn empty_spool(&self, name: &QueueName) {
        let spool = name.spool_path(&self.dirs.state_dir);
        let segments = names_in(&spool).and_then(|names| {
            names.iter().filter(|name| name.ends_with(".spool")).try_for_each(|name| fs::remove_file(spool.join(name)))
        });
        if let Err(error) = segments {
            tracing::warn!("cannot empty {}: {error}; a later start would deliver it again", spool.display());
        }
    }

    fn remove_files(&self, name: &QueueName) {
        self.empty_spool(name);
        let spool = name.spool_path(&self.dirs.state_dir);
        // A segment that was set aside stays, and its directory with it. The other files hold nothing undelivered.
        let _ = (fs::remove_dir(&spool), fs::remove_file(name.lasting_about(&self.dirs.state_dir)));
        PARTS.iter().for_each(|part| drop(fs::remove_file(name.part(&self.dirs.queues, part))));
    }
}

/// Every queue that has a spool's directory.
pub fn spools_in(state_dir: &Path) -> io::Result<Vec<QueueName>> {
    let (root, mut found) = (state_dir.join("spool"), Vec::new());
    for producer in names_in(&root)? {
        found.extend(names_in(&root.join(producer))?.iter().filter_map(|name| QueueName::parse(name)));
    }
    Ok(found)
}

fn copy_start(from: &File, to: &File, length: u64) -> io::Result<()> {
    to.write_all_at(&read_range(from, 0..length)?, 0)
}

/// Whether a supervisor that ran in these directories was killed, still runs, or stopped with records undelivered.
pub fn has_backlog(run_dir: &Path, state_dir: &Path) -> bool {
    run_dir.join("queues").exists() || state_dir.join(BACKLOG).exists()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Position, SourceId, SourceOffset};

    #[test]
    fn new_queue_resumes_where_the_latest_queue_of_each_output_had_come() {
        let dir = tempfile::tempdir().unwrap();
        let mut store = QueueStore::open(dir.path(), dir.path()).unwrap();
        let at = |position| [SourceOffset { source: SourceId(1), position: Position(position) }];
        let mut add = |producer: &str, outputs: &str, offsets: &[SourceOffset]| {
            let names = outputs.chars().map(String::from).collect();
            let about = About { capacity: 4096, inputs: Vec::new(), outputs: names, only: None };
            let name = store.provide(producer.into(), outputs.into(), about, 1).unwrap();
            store.get(&name).unwrap().files.start_at_offsets(offsets).unwrap();
            name
        };
        add("worker", "a", &at(1));
        add("worker", "b", &at(20));
        add("worker", "ac", &at(30));
        add("worker", "d", &at(2));
        add("another", "ab", &at(3));
        let new = add("worker", "abc", &[]);
        store.take_over_offsets(&new).unwrap();
        assert_eq!(store.get(&new).unwrap().files.offsets().unwrap(), at(20));
    }
}
