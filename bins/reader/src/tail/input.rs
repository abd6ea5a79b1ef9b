//! One input's open files: taking up new ones, giving each a turn, and closing those that were rotated away,
//! or that are idle while others wait.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use ringlog_child::ChildContext;
use ringlog_ipc::tail::{ListedFile, Version};
use ringlog_ipc::{Descriptor, FileIdentity};
use ringlog_plan::{Source, TailSource};
use ringlog_sys::clock;
use ringlog_sys::poll::PollSet;

use super::checkpoint::Checkpoints;
use super::file::{ReadOutcome, Reading, Shared, TailedFile};
use super::finder::Finder;
use super::records::{FlushReason, Records};
use crate::downstream::Downstream;
use crate::input::InputState;

/// A rotated file is closed once it has not grown for this long, which gives its writer time to reopen.
const LINGER: Duration = Duration::from_secs(5);
/// Or as soon as it is read, once this many later files have been rotated away from the same path.
const MAX_LINGERING: usize = 2;
/// A file makes way for another only once it has not grown for this long.
const IDLE: Duration = Duration::from_millis(500);
/// How often it looks while files that match are closed, unless listing them takes over a twentieth of that.
const CLOSED_POLL: Duration = Duration::from_secs(1);
const READ_RETRY: Duration = Duration::from_secs(1);

/// Numbers files in the order of their opening.
type Number = u64;

pub struct TailInput {
    settings: TailSource,
    max_descriptors: usize,
    pub finder: Finder,
    reading: Reading,
    files: BTreeMap<Number, Followed>,
    next_number: Number,
    by_watch: HashMap<i32, Number>,
    /// The files that may have something new.
    ready: BTreeSet<Number>,
    /// When to give a file a turn even so.
    timers: HashMap<Number, Instant>,
    /// The files that made way for others, as they were when they had been read to their end, and those too old to read.
    idle: HashMap<FileIdentity, Version>,
}

struct Followed {
    file: TailedFile,
    watch: Option<i32>,
    grew_at: Instant,
    /// Set while it does not match the glob: for how long it may stand still.
    linger: Option<Duration>,
    failing: bool,
    /// In the latest listing.
    version: Option<Version>,
    /// It was the same in the listing before, and has been read to its end since then.
    is_read: bool,
}

impl TailInput {
    pub fn start(
        child: &mut ChildContext,
        input: Rc<InputState>,
        shared: Rc<RefCell<Shared>>,
        max_descriptors: usize,
    ) -> Result<Self> {
        let name = &input.plan.name;
        let Source::Tail(settings) = input.plan.source.clone() else { bail!("input {name} is not a tailed file") };
        let finder = Finder::new(input.clone(), child.take(Descriptor::Source(name.clone()))?.into(), settings.poll);
        let checkpoints = Checkpoints::load(&input, settings.max_files as usize);
        let records =
            Records::new(settings.records.start.as_deref(), settings.records.end.as_deref(), input.max_message_size)?;
        let (files, next_number, by_watch, ready, timers, idle) = Default::default();
        let reading = Reading { input, records, checkpoints, shared };
        let mut this =
            Self { settings, max_descriptors, finder, reading, files, next_number, by_watch, ready, timers, idle };
        this.resume();
        Ok(this)
    }

    /// Takes up what a predecessor had open, and then what else matches.
    fn resume(&mut self) {
        for (kept, file) in self.finder.inherit() {
            // Even with no bookmark, this is not the first start.
            self.reading.checkpoints.is_first_start = false;
            // Otherwise a reload has changed `poll`, and the file is opened anew.
            if kept.watch.is_some() == self.settings.poll.is_none() {
                self.follow(file, kept.identity, &kept.path, kept.watch);
            } else {
                self.finder.release(kept.identity);
            }
        }
        self.look();
    }

    /// For when paths may lead elsewhere now.
    pub fn check_paths(&mut self) {
        self.reading.checkpoints.bookmark.check();
        self.finder.look_soon();
    }

    /// Gives one turn to each file that is ready, and returns how many messages that was.
    pub fn read(&mut self, out: &mut Downstream) -> usize {
        let now = Instant::now();
        self.finder.read_events(|watch| self.by_watch.get(&watch).map(|&number| self.ready.insert(number)).is_some());
        if self.finder.is_due(now) {
            self.look();
        }
        self.ready.extend(self.timers.extract_if(|_, at| *at <= now).map(|(number, _)| number));
        // A file waits until its predecessors at the same path are read, which keeps the lines in order.
        let (mut messages, mut unfinished_lineages) = (0, HashSet::new());
        for number in self.ready.clone() {
            let lineage = self.files[&number].file.checkpoint.lineage;
            if self.reading.input.link.page.drain_order().is_none() && !unfinished_lineages.contains(&lineage) {
                let outcome = self.read_file(number, out);
                messages += outcome.messages;
                unfinished_lineages.extend(outcome.has_more.then_some(lineage));
            }
        }
        messages
    }

    pub fn register(&self, poll: &mut PollSet) {
        self.finder.register(poll);
        let at_once = (!self.ready.is_empty()).then(Instant::now);
        self.timers.values().copied().chain(at_once).for_each(|at| poll.until(at));
    }

    /// Reads the files that no longer match, since the next start will not find them.
    pub fn finish(&mut self, deadline: Instant, out: &mut Downstream) {
        self.look();
        let rotated = self.files.iter_mut().filter_map(|(&number, followed)| {
            followed.linger = followed.linger.map(|_| Duration::ZERO);
            followed.linger.map(|_| number)
        });
        for number in rotated.collect::<Vec<_>>() {
            while self.files.contains_key(&number) && Instant::now() < deadline {
                self.read_file(number, out);
            }
            if let Some(Followed { file, .. }) = self.files.get(&number) {
                let input = &self.reading.input.plan.name;
                tracing::warn!("input {input}: no time to read the rest of a file rotated away from {}", file.path);
            }
        }
        self.reading.checkpoints.bookmark.check();
    }

    /// Compares the open files with those that match now.
    fn look(&mut self) {
        let start = Instant::now();
        let (mut any_waits, opened_before, listed) = (false, self.next_number, self.finder.list());
        let idle_poll = CLOSED_POLL.max(20 * start.elapsed());
        if let Some(listed) = listed {
            let versions: HashMap<_, _> = listed.iter().map(|file| (file.identity, file.version)).collect();
            self.idle.retain(|identity, version| versions.get(identity) == Some(version));
            self.apply_listing(&versions);
            any_waits = self.open_new_files(listed);
            let checkpoints = &mut self.reading.checkpoints;
            checkpoints.forget_the_oldest(&versions.keys().map(|identity| identity.inode).collect());
            if checkpoints.is_first_start {
                checkpoints.store_started();
                // Root then records that there is a bookmark.
                checkpoints.bookmark.check();
            }
        }
        self.ready.extend(self.files.keys());
        let all_watched = self.files.values().all(|followed| followed.watch.is_some());
        // Those that were just opened may soon make way for the rest.
        let interval = if any_waits && self.next_number > opened_before { CLOSED_POLL } else { idle_poll };
        self.finder.end_look(start, all_watched, (any_waits || !self.idle.is_empty()).then_some(interval));
    }

    fn apply_listing(&mut self, listed: &HashMap<FileIdentity, Version>) {
        // A listing can miss a file that is being renamed, so there is time for another.
        let linger = LINGER.max(2 * self.finder.poll.unwrap_or_default());
        let mut later: HashMap<u32, usize> = HashMap::new();
        for (number, followed) in self.files.iter_mut().rev() {
            let version = listed.get(&followed.file.checkpoint.identity).copied();
            followed.is_read = std::mem::replace(&mut followed.version, version) == version
                && !(self.ready.contains(number) || followed.failing || followed.file.holds_lines());
            if version.is_some() {
                followed.linger = None;
                continue;
            }
            if followed.linger.is_none() {
                followed.grew_at = Instant::now();
            }
            let later = later.entry(followed.file.checkpoint.lineage).or_default();
            followed.linger = Some(if *later < MAX_LINGERING { linger } else { Duration::ZERO });
            *later += 1;
        }
    }

    /// Opens the files that are new or have changed, as far as there is room. Returns whether any is left waiting.
    fn open_new_files(&mut self, mut waiting: Vec<ListedFile>) -> bool {
        let mut seen = self.open_identities();
        waiting.retain(|file| !self.idle.contains_key(&file.identity) && seen.insert(file.identity));
        // At the first start they are opened to record where they end, or all their old lines would be read later.
        if let Some(age) = self.settings.ignore_older_than.filter(|_| !self.starts_at_the_end()) {
            let oldest = clock::now() / 1_000_000 - age.as_secs() as i64;
            let old = waiting.extract_if(.., |file| file.version.modified.0 < oldest);
            self.idle.extend(old.map(|file| (file.identity, file.version)));
        }
        let excess = waiting.len().saturating_sub(self.room());
        if self.starts_at_the_end() {
            // They are opened only to record where they end.
            let mut oldest: Vec<_> = waiting.drain(..excess).collect();
            while !oldest.is_empty() {
                self.open_some(&mut oldest).into_iter().for_each(|number| self.close_idle(number));
            }
        } else {
            let is_idle = |followed: &Followed| followed.is_read && followed.grew_at.elapsed() >= IDLE;
            let idle = self.files.iter().filter(|(_, followed)| is_idle(followed));
            let mut idle: Vec<_> = idle.filter_map(|(&number, followed)| Some((followed.version?, number))).collect();
            idle.sort_unstable();
            idle.into_iter().take(excess).for_each(|(_, number)| self.close_idle(number));
        }
        // The most recently changed come first. One that cannot be opened leaves its room to the next.
        while !waiting.is_empty() && self.room() > 0 {
            let mut newest = waiting.split_off(waiting.len().saturating_sub(self.room()));
            while !newest.is_empty() {
                self.open_some(&mut newest);
            }
        }
        if !waiting.is_empty() {
            let limit = if self.files.len() < self.max_descriptors { "`max_files`" } else { "`ulimit -n`" };
            self.finder.add_problem(format!("more files match than {limit} allows; some wait until others are idle"));
        }
        !waiting.is_empty()
    }

    fn room(&self) -> usize {
        let matching = self.files.values().filter(|followed| followed.linger.is_none()).count();
        let allowed = (self.settings.max_files as usize).saturating_sub(matching);
        allowed.min(self.max_descriptors.saturating_sub(self.files.len()))
    }

    fn starts_at_the_end(&self) -> bool {
        self.reading.checkpoints.is_first_start && !self.settings.from_start
    }

    fn open_identities(&self) -> HashSet<FileIdentity> {
        self.files.values().map(|followed| followed.file.checkpoint.identity).collect()
    }

    /// Opens the first few of `listed`, and takes them off it.
    fn open_some(&mut self, listed: &mut Vec<ListedFile>) -> Vec<Number> {
        let (mut open, mut numbers) = (self.open_identities(), Vec::new());
        for (listed, file, watch) in self.finder.open_some(listed) {
            // The name may have passed to another file, even one that is open already. `follow` reports an error.
            let identity = file.metadata().map_or(listed.identity, |metadata| FileIdentity::of(&metadata));
            if open.insert(identity)
                && let Some(followed) = self.follow(file, identity, &listed.path, watch)
            {
                followed.version = (identity == listed.identity).then_some(listed.version);
                self.idle.remove(&identity);
                numbers.push(self.next_number);
            }
        }
        numbers
    }

    fn follow(&mut self, file: File, identity: FileIdentity, path: &[u8], watch: Option<i32>) -> Option<&mut Followed> {
        let from_end = self.starts_at_the_end();
        match TailedFile::new(file, path, &mut self.reading, from_end) {
            Ok(file) => {
                self.next_number += 1;
                self.by_watch.extend(watch.map(|watch| (watch, self.next_number)));
                let grew_at = Instant::now();
                let followed =
                    Followed { file, watch, grew_at, linger: None, failing: false, version: None, is_read: false };
                Some(self.files.entry(self.next_number).or_insert(followed))
            }
            Err(error) => {
                self.finder.release(identity);
                self.finder.add_problem(format!("cannot read {}: {error}", String::from_utf8_lossy(path)));
                None
            }
        }
    }

    /// It is opened again, at its checkpoint, when a listing shows that it has changed.
    fn close_idle(&mut self, number: Number) {
        let followed = &self.files[&number];
        self.idle.extend(followed.version.map(|version| (followed.file.checkpoint.identity, version)));
        self.close(number);
    }

    fn read_file(&mut self, number: Number, out: &mut Downstream) -> ReadOutcome {
        self.reading.input.link.beat();
        let Some(followed) = self.files.get_mut(&number) else { return ReadOutcome::default() };
        let reason = match followed.grew_at.elapsed() {
            still if followed.linger.is_some_and(|linger| still >= linger) => FlushReason::Last,
            still if still >= self.settings.records.timeout => FlushReason::Timeout,
            _ => FlushReason::None,
        };
        let result = followed.file.read(reason, &mut self.reading, out);
        if let (false, Err(error)) = (std::mem::replace(&mut followed.failing, result.is_err()), &result) {
            tracing::warn!("input {}: cannot read {}: {error}", self.reading.input.plan.name, followed.file.path);
        }
        // After an error the checkpoint has not moved, and the timer tries again.
        let outcome = result.unwrap_or_default();
        if outcome.grew {
            followed.grew_at = Instant::now();
        }
        if !outcome.has_more {
            self.ready.remove(&number);
        }
        let waits = [followed.linger, followed.file.holds_lines().then_some(self.settings.records.timeout)];
        let due = waits.into_iter().flatten().min().map(|wait| followed.grew_at + wait);
        match if followed.failing { Some(Instant::now() + READ_RETRY) } else { due } {
            _ if reason == FlushReason::Last && !outcome.grew && !outcome.has_more => {
                if followed.failing {
                    let (input, path) = (&self.reading.input.plan.name, &followed.file.path);
                    tracing::warn!("input {input}: giving up on the rest of a file rotated away from {path}");
                }
                self.close(number)
            }
            Some(at) => drop(self.timers.insert(number, at)),
            None => drop(self.timers.remove(&number)),
        }
        outcome
    }

    fn close(&mut self, number: Number) {
        let Some(Followed { file, watch, .. }) = self.files.remove(&number) else { return };
        self.timers.remove(&number);
        self.ready.remove(&number);
        // Before its checkpoint is forgotten, or a successor would read it again.
        self.finder.release(file.checkpoint.identity);
        if let Some(watch) = watch {
            self.by_watch.remove(&watch);
            self.finder.unwatch(watch);
        }
        if file.file.metadata().is_ok_and(|metadata| metadata.nlink() == 0) {
            self.reading.checkpoints.forget(file.slot);
        } else {
            self.reading.checkpoints.keep(file.slot, file.checkpoint);
        }
    }
}
