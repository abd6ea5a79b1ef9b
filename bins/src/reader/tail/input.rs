//! One input's open files: taking up new ones, giving each a turn, and closing those that were rotated away.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::Result;
use ringlog_config::plan::TailSource;
use ringlog_sys::watch::Watch;

use super::bookmark::Bookmark;
use super::file::{Reading, Shared, TailedFile, Turn};
use super::finder::Finder;
use super::place::{FORMAT, Places};
use super::records::{Records, Urge};
use crate::child::{Kit, Link};
use crate::protocol::{Descriptor, FileIdentity};
use crate::reader::Feed;
use crate::reader::admission::Entrance;

/// A rotated file is closed once it has not grown for this long, which gives its writer time to reopen.
const LINGER: Duration = Duration::from_secs(5);
/// Or as soon as it is read, once this many later files have been rotated away from the same path.
const MAX_LINGERING: usize = 2;
const READ_RETRY: Duration = Duration::from_secs(1);

/// Numbers files in the order of their opening.
type Number = u64;

pub struct TailInput {
    link: Rc<Link>,
    settings: TailSource,
    max_descriptors: usize,
    finder: Finder,
    reading: Reading,
    files: BTreeMap<Number, Followed>,
    next_number: Number,
    by_watch: HashMap<i32, Number>,
    /// The files that may have something new.
    ready: BTreeSet<Number>,
    /// When to give a file a turn even so.
    timers: HashMap<Number, Instant>,
}

struct Followed {
    file: TailedFile,
    watch: Option<i32>,
    grew_at: Instant,
    /// Set while it does not match the glob: for how long it may stand still.
    linger: Option<Duration>,
    failing: bool,
}

impl TailInput {
    pub fn new(kit: &mut Kit, entrance: Rc<Entrance>, settings: TailSource, max_descriptors: usize) -> Result<Self> {
        let name = &entrance.input.name;
        let finder =
            Finder::new(kit.link.clone(), name, kit.take(Descriptor::Source(name.clone()))?.into(), settings.poll);
        let places = Places::new(Bookmark::take(kit, name, FORMAT)?, settings.max_files as usize);
        let records = Records::new(settings.record_start.as_deref(), kit.assignment.max_message_size)?;
        let (files, next_number, by_watch, ready, timers) = Default::default();
        let (link, reading) = (kit.link.clone(), Reading { entrance, records, places });
        Ok(TailInput { link, settings, max_descriptors, finder, reading, files, next_number, by_watch, ready, timers })
    }

    /// Takes up what a predecessor had open, and then what else matches.
    pub fn begin(&mut self, shared: &mut Shared) {
        for (kept, file) in self.finder.inherit() {
            // Otherwise a reload has changed `poll`, and the file is opened anew.
            if kept.watch.is_some() == self.settings.poll.is_none() {
                self.follow(file, &kept.path, kept.watch, shared);
            } else {
                self.finder.release(kept.identity);
            }
        }
        self.look(shared);
    }

    /// Gives one turn to each file that is ready, and returns how many messages that was.
    pub fn read(&mut self, shared: &mut Shared, feed: &mut Feed) -> usize {
        let now = Instant::now();
        self.finder.read_events(|watch| self.by_watch.get(&watch).map(|&number| self.ready.insert(number)).is_some());
        if self.finder.is_due(now) {
            self.look(shared);
        }
        self.ready.extend(self.timers.extract_if(|_, at| *at <= now).map(|(number, _)| number));
        // A file waits until its predecessors at the same path are read, which keeps the lines in order.
        let (mut messages, mut unfinished_lineages) = (0, HashSet::new());
        for number in self.ready.clone() {
            let lineage = self.files[&number].file.place.lineage;
            if self.link.page.drain_order().is_none() && !unfinished_lineages.contains(&lineage) {
                let turn = self.take_turn(number, shared, feed);
                messages += turn.messages;
                unfinished_lineages.extend(turn.has_more.then_some(lineage));
            }
        }
        messages
    }

    pub fn watch(&self, watch: &mut Watch) {
        self.finder.watch(watch);
        let at_once = (!self.ready.is_empty()).then(Instant::now);
        self.timers.values().copied().chain(at_once).for_each(|at| watch.until(at));
    }

    /// Reads the files that no longer match, since the next start will not find them.
    pub fn finish(&mut self, deadline: Instant, shared: &mut Shared, feed: &mut Feed) {
        self.look(shared);
        let rotated = self.files.iter_mut().filter_map(|(&number, followed)| {
            followed.linger = followed.linger.map(|_| Duration::ZERO);
            followed.linger.map(|_| number)
        });
        for number in rotated.collect::<Vec<_>>() {
            while self.files.contains_key(&number) && Instant::now() < deadline {
                self.take_turn(number, shared, feed);
            }
            if let Some(Followed { file, .. }) = self.files.get(&number) {
                let input = &self.reading.entrance.input.name;
                tracing::warn!("input {input}: no time to read the rest of a file rotated away from {}", file.path);
            }
        }
    }

    /// Compares the open files with those that match now.
    fn look(&mut self, shared: &mut Shared) {
        let start = Instant::now();
        if let Some(listed) = self.finder.list() {
            self.note_rotations(&listed.iter().map(|(_, identity)| *identity).collect());
            self.open_newcomers(listed, shared);
            self.reading.places.forget_the_oldest();
            if self.reading.places.is_first_start {
                self.reading.places.note_started();
            }
        }
        self.ready.extend(self.files.keys());
        self.finder.end_look(start, self.files.values().all(|followed| followed.watch.is_some()));
    }

    fn note_rotations(&mut self, listed: &HashSet<FileIdentity>) {
        // A listing can miss a file that is being renamed, so there is time for another.
        let linger = LINGER.max(2 * self.finder.poll.unwrap_or_default());
        let mut later: HashMap<u32, usize> = HashMap::new();
        for followed in self.files.values_mut().rev() {
            if listed.contains(&followed.file.place.identity) {
                followed.linger = None;
                continue;
            }
            if followed.linger.is_none() {
                followed.grew_at = Instant::now();
            }
            let later = later.entry(followed.file.place.lineage).or_default();
            followed.linger = Some(if *later < MAX_LINGERING { linger } else { Duration::ZERO });
            *later += 1;
        }
    }

    fn open_newcomers(&mut self, listed: Vec<(Vec<u8>, FileIdentity)>, shared: &mut Shared) {
        let mut open: HashSet<FileIdentity> =
            self.files.values().map(|followed| followed.file.place.identity).collect();
        let mut seen = open.clone();
        let mut paths: Vec<_> =
            listed.into_iter().filter(|(_, identity)| seen.insert(*identity)).map(|(path, _)| path).collect();
        let matching = self.files.values().filter(|followed| followed.linger.is_none()).count();
        let allowed = (self.settings.max_files as usize).saturating_sub(matching);
        let room = allowed.min(self.max_descriptors.saturating_sub(self.files.len()));
        if paths.len() > room {
            let limit = if room == allowed { "`max_files`" } else { "`ulimit -n`" };
            self.finder.complain(format!("more files match than {limit} allows; the least recently changed must wait"));
            paths.drain(..paths.len() - room);
        }
        while !paths.is_empty() {
            for (path, file, watch) in self.finder.open_some(&mut paths) {
                // The name may have passed to a file that is open already.
                if file.metadata().is_ok_and(|metadata| open.insert(FileIdentity::of(&metadata))) {
                    self.follow(file, &path, watch, shared);
                }
            }
        }
    }

    fn follow(&mut self, file: File, path: &[u8], watch: Option<i32>, shared: &mut Shared) {
        let from_end = self.reading.places.is_first_start && !self.settings.from_start;
        match TailedFile::new(file, path, &mut self.reading, from_end, shared) {
            Ok(file) => {
                self.next_number += 1;
                self.by_watch.extend(watch.map(|watch| (watch, self.next_number)));
                let followed = Followed { file, watch, grew_at: Instant::now(), linger: None, failing: false };
                self.files.insert(self.next_number, followed);
            }
            Err(error) => self.finder.complain(format!("cannot read {}: {error}", String::from_utf8_lossy(path))),
        }
    }

    fn take_turn(&mut self, number: Number, shared: &mut Shared, feed: &mut Feed) -> Turn {
        self.link.beat();
        let Some(followed) = self.files.get_mut(&number) else { return Turn::default() };
        let urge = match followed.grew_at.elapsed() {
            still if followed.linger.is_some_and(|linger| still >= linger) => Urge::Last,
            still if still >= self.settings.record_timeout => Urge::Timeout,
            _ => Urge::Wait,
        };
        let result = followed.file.take_turn(urge, &mut self.reading, shared, feed);
        if let (false, Err(error)) = (std::mem::replace(&mut followed.failing, result.is_err()), &result) {
            tracing::warn!("input {}: cannot read {}: {error}", self.reading.entrance.input.name, followed.file.path);
        }
        let turn = result.unwrap_or_default();
        if turn.grew {
            followed.grew_at = Instant::now();
        }
        if !turn.has_more {
            self.ready.remove(&number);
        }
        let waits = [followed.linger, followed.file.holds_lines().then_some(self.settings.record_timeout)];
        let due = waits.into_iter().flatten().min().map(|wait| followed.grew_at + wait);
        match if followed.failing { Some(Instant::now() + READ_RETRY) } else { due } {
            _ if urge == Urge::Last && !turn.grew && !turn.has_more => self.close(number),
            Some(at) => drop(self.timers.insert(number, at)),
            None => drop(self.timers.remove(&number)),
        }
        turn
    }

    fn close(&mut self, number: Number) {
        let Some(Followed { file, watch, .. }) = self.files.remove(&number) else { return };
        self.timers.remove(&number);
        // Before its place is forgotten, or a successor would read it again.
        self.finder.release(file.place.identity);
        if let Some(watch) = watch {
            self.by_watch.remove(&watch);
            self.finder.unwatch(watch);
        }
        if file.file.metadata().is_ok_and(|metadata| metadata.nlink() == 0) {
            self.reading.places.forget(file.slot);
        } else {
            self.reading.places.keep(file.slot, file.place);
        }
    }
}
