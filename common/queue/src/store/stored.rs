//! One queue's files: opening them whatever has happened to them, and what they say of it.

use std::cell::{Cell, RefCell};
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use ringlog_sys::files::{FileIdentity, is_shortage};

use super::{About, Dirs, EMPTY_RING_BYTES, QueueName, create, damage, make_dir};
use crate::oldest::Oldest;
use crate::spool::{SpoolDir, set_aside_unreadable, survey};
use crate::{Balance, Condition, Fill, QueueFiles, Shape, Waker};

/// What a queue counts for an input or an output.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Count {
    InputDropped,
    OutputDropped,
    Routed,
}

pub struct StoredQueue {
    pub name: QueueName,
    /// None for a queue of release 0.1, or one that has lost it.
    pub about: Option<About>,
    pub shape: Shape,
    pub(super) files: QueueFiles,
    /// The end to wait on, and the end to wake.
    pub data_waker: (Waker, Waker),
    pub room_waker: (Waker, Waker),
    /// The directory that both ends are given, once either has been.
    pub(super) spool: RefCell<Option<File>>,
    /// What the files last said while they were intact.
    last_fill: Cell<Fill>,
    last_balances: Vec<Balance>,
    /// Of an earlier run, or counted elsewhere.
    baseline: Vec<Balance>,
    oldest: RefCell<Oldest>,
    /// For a queue of messages: once this frame is released, nothing in its spool is needed.
    pub(super) prune_at: Option<u64>,
}

impl StoredQueue {
    /// Opens what there is of a queue, and makes the rest. `about` is given for a new one.
    pub(super) fn load(dirs: &Dirs, name: QueueName, about: Option<About>) -> io::Result<Self> {
        let about = about.or_else(|| find_about(dirs, &name));
        // A queue that is whole must open in a full `run_dir` too.
        let path = name.part(&dirs.queues, "about");
        let is_stored =
            |about: &&About| File::open(&path).and_then(About::read).is_ok_and(|it| it.text() == about.text());
        about.iter().filter(|about| !is_stored(about)).try_for_each(|about| about.write(&path))?;
        let (files, shape) = open_files(dirs, &name, about.as_ref().map(About::shape))?;
        let balances = files.balances(shape.accounts)?;
        Ok(StoredQueue {
            name,
            about,
            shape,
            last_fill: files.fill()?.into(),
            files,
            data_waker: Waker::pair()?,
            room_waker: Waker::pair()?,
            spool: None.into(),
            last_balances: balances.clone(),
            baseline: balances,
            oldest: RefCell::default(),
            prune_at: None,
        })
    }

    pub fn fill(&self) -> Fill {
        self.files.fill().inspect(|fill| self.last_fill.set(*fill)).unwrap_or(self.last_fill.get())
    }

    /// The first bytes of the oldest frame that is not released. None if there is none, or it cannot be read just now.
    pub fn oldest_start(&self, state_dir: &Path) -> Option<impl AsRef<[u8]> + use<>> {
        let spool = || {
            let held = self.spool.borrow().as_ref().map(File::try_clone);
            held.unwrap_or_else(|| File::open(self.name.spool_path(state_dir))).ok().map(|dir| SpoolDir(dir.into()))
        };
        self.oldest.borrow_mut().find(&self.files, self.shape, self.fill(), spool)
    }

    /// False when it cannot be told.
    pub fn is_empty(&self) -> bool {
        self.files.fill().is_ok_and(|fill| fill.is_empty())
    }

    /// The inputs or outputs that it is for, and how each one's records stand.
    pub fn balances(&self) -> Vec<(&String, Balance)> {
        let now = self.files.balances(self.shape.accounts).unwrap_or_else(|_| self.last_balances.clone());
        self.since_baseline(&now)
    }

    /// What it adds to the counters. `routed` has the records that still wait, unless they are to be counted elsewhere.
    pub fn counts(&self, balances: &[(&String, Balance)], with_waiting: bool) -> Vec<((Count, String), u64)> {
        let count = |(name, balance): &(&String, Balance)| {
            let waiting = if with_waiting { balance.waiting } else { 0 };
            let routed = balance.released.saturating_add(balance.dropped).saturating_add(waiting);
            let key = |kind| (kind, String::clone(name));
            match self.name.holds_messages() {
                true => vec![(key(Count::InputDropped), balance.dropped)],
                false => vec![(key(Count::OutputDropped), balance.dropped), (key(Count::Routed), routed)],
            }
        };
        balances.iter().flat_map(count).collect()
    }

    /// Those that its producer wrote for. None for a queue of messages.
    pub(super) fn outputs(&self) -> &[String] {
        self.about.as_ref().map_or(&[], |about| &about.outputs)
    }

    /// Whether its files still have their sizes and formats.
    pub(super) fn check(&mut self) -> bool {
        let is_intact =
            self.files.shape().is_ok_and(|shape| shape == self.shape) && self.files.is_formatted().unwrap_or(false);
        if let (true, Ok(balances)) = (is_intact, self.files.balances(self.shape.accounts)) {
            self.last_balances = balances;
        }
        is_intact
    }

    /// Frees the memory that a burst took, once both ends have let go of it.
    pub(super) fn free_unused(&self) {
        // The parts of a split queue share their ring.
        if self.about.as_ref().is_some_and(|about| about.only.is_none()) {
            let is_empty = || self.files.fill().is_ok_and(|fill| fill.is_empty());
            // On failure it stays until the next time.
            let _ = ringlog_sys::sparse::free_unclaimed(&self.files.ring, self.shape.reserved(), is_empty);
        }
    }

    /// Makes new files of damaged ones. Returns what the old ones had added to the counters, with what is lost.
    pub(super) fn repair(&mut self, dirs: &Dirs) -> io::Result<Vec<((Count, String), u64)>> {
        let (files, _) = open_files(dirs, &self.name, Some(self.shape))?;
        let now = files.balances(self.shape.accounts)?;
        let mut before = self.last_balances.clone();
        for (before, now) in before.iter_mut().zip(&now) {
            // The counts run on, so they show what was delivered since the last look, and what is missing from the end.
            let total = before.released.saturating_add(before.waiting);
            before.dropped =
                before.dropped.saturating_add(total.saturating_sub(now.released.saturating_add(now.waiting)));
            before.released = before.released.max(now.released);
        }
        let counts = self.counts(&self.since_baseline(&before), false);
        self.oldest.take();
        (self.files, self.last_balances, self.baseline) = (files, now.clone(), now);
        Ok(counts)
    }

    /// Its files have been deleted, moved or mounted over, and can be reached only while they are open.
    pub(super) fn is_unlinked(&self, dirs: &Dirs) -> bool {
        let is_at = |part, file: &File| {
            FileIdentity::found(self.name.part(&dirs.queues, part).metadata()) == FileIdentity::found(file.metadata())
        };
        !(is_at("ring", &self.files.ring) && is_at("cursor", &self.files.cursor))
    }

    pub(super) fn write_about(&self, dirs: &Dirs) -> io::Result<()> {
        let Some(about) = &self.about else { return Ok(()) };
        self.write_lasting_about(&dirs.state_dir);
        about.write(&self.name.part(&dirs.queues, "about"))
    }

    /// Only descriptors lead to a spool's directory, so its mode need not tell one child from another.
    pub(super) fn make_spool(&self, state_dir: &Path) -> io::Result<File> {
        let path = self.name.spool_path(state_dir);
        make_dir(path.parent().unwrap_or(&path), 0o700)?;
        make_dir(&path, 0o777)?;
        if path.metadata()?.mode() & 0o777 != 0o777 {
            fs::set_permissions(&path, PermissionsExt::from_mode(0o777))?;
        }
        if !self.name.lasting_about(state_dir).exists() {
            self.write_lasting_about(state_dir);
        }
        File::open(path)
    }

    fn write_lasting_about(&self, state_dir: &Path) {
        // Without it, a spool that outlives its ring is still delivered, as the config of that time routes it.
        let _ = self.about.as_ref().map(|about| about.write(&self.name.lasting_about(state_dir)));
    }

    fn since_baseline(&self, balances: &[Balance]) -> Vec<(&String, Balance)> {
        let accounts = self.about.iter().flat_map(About::accounts).zip(balances.iter().zip(&self.baseline));
        let since = |(now, base): (&Balance, &Balance)| Balance {
            released: now.released.saturating_sub(base.released),
            dropped: now.dropped.saturating_sub(base.dropped),
            ..*now
        };
        accounts.filter_map(|(name, pair)| Some((name?, since(pair)))).collect()
    }
}

fn find_about(dirs: &Dirs, name: &QueueName) -> Option<About> {
    let read = |path: PathBuf, set_aside: &dyn Fn(&Path, String)| match File::open(&path).and_then(About::read) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => None,
        read => read.inspect_err(|error| set_aside(&path, format!("cannot be used: {error}"))).ok(),
    };
    let in_run_dir = read(name.part(&dirs.queues, "about"), &|path, fault| dirs.set_aside(path, fault));
    in_run_dir.or(read(name.lasting_about(&dirs.state_dir), &|path, fault| damage::set_aside(path, fault)))
}

/// The files and their shape. Those that are not sound are set aside, and new ones made of what they still hold.
fn open_files(dirs: &Dirs, name: &QueueName, shape: Option<Shape>) -> io::Result<(QueueFiles, Shape)> {
    let paths = ["ring", "cursor"].map(|part| name.part(&dirs.queues, part));
    let open = |path: &PathBuf| match create(path) {
        Err(error) if !is_shortage(&error) => {
            dirs.set_aside(path, format!("cannot be opened: {error}"));
            create(path)
        }
        other => other,
    };
    let old = QueueFiles { ring: open(&paths[0])?, cursor: open(&paths[1])? };
    // Without a description, a ring that was cut is taken to end there.
    let left = old.ring.metadata()?.len().saturating_sub(EMPTY_RING_BYTES).next_multiple_of(8).max(EMPTY_RING_BYTES);
    let shape = shape.or(old.shape().ok()).unwrap_or(Shape { capacity: left, accounts: 0 });
    let (spool, spooled) = survey_spool(&name.spool_path(&dirs.state_dir), &name.to_string())?;
    let condition = old.condition(shape).unwrap_or(Condition::Damaged);
    if condition == Condition::Sound {
        if spooled.end > old.fill()?.published + 1 {
            // The ring is older than the spool, which a power cut can do to a run_dir on disk.
            old.publish_up_to(spooled.end)?;
            old.recount(shape, spool.as_ref(), true, false)?;
        }
        return Ok((old, shape));
    }
    if condition == Condition::Blank && !spooled.is_empty() {
        tracing::warn!(
            "queue {name} lost its ring with run_dir; its spool is delivered, and its start may be repeated"
        );
    }
    let drafts = paths.each_ref().map(|path| path.with_added_extension("new"));
    let new = QueueFiles { ring: create(&drafts[0])?, cursor: create(&drafts[1])? };
    let rebuilt = new.rebuild(shape, Some(&old).filter(|_| condition != Condition::Blank), spool.as_ref(), spooled);
    let has_counts = rebuilt.inspect_err(|_| drafts.iter().for_each(|draft| drop(fs::remove_file(draft))))?;
    if condition != Condition::Blank {
        let is_damaged = condition == Condition::Damaged;
        let fault = if is_damaged { "is part of a damaged queue" } else { "is damaged or from a later release" };
        paths.iter().for_each(|path| dirs.set_aside(path, fault));
        let outcome = if has_counts { "a few records may be repeated" } else { "what only its ring held is lost" };
        tracing::error!("queue {name} was made again from what is left of it; {outcome}");
    }
    drafts.iter().zip(&paths).rev().try_for_each(|(draft, path)| fs::rename(draft, path))?;
    Ok((new, shape))
}

fn survey_spool(path: &Path, label: &str) -> io::Result<(Option<SpoolDir>, std::ops::Range<u64>)> {
    let look = || {
        let dir = SpoolDir(File::open(path)?.into());
        damage::add(set_aside_unreadable(&dir, label)?);
        survey(&dir, label).map(|spooled| (Some(dir), spooled))
    };
    match look() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok((None, 0..0)),
        Err(error) if !is_shortage(&error) => {
            tracing::error!("cannot read the spool {}: {error}", path.display());
            Ok((None, 0..0))
        }
        other => other,
    }
}
