//! The care of indexes: when each is sealed and pruned. The work itself is in `seal_log.rs` and `prune.rs`.
//!
//! A round of sealing finds the finished blocks, has a helper flush their log files, and then signs them. So no seal
//! is on the disk before its text, and a power cut cannot look like a cut end.

mod prune;
mod seal_log;
mod unsealed;

use std::collections::BTreeSet;
use std::io;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use prune::Listed;
use ringlog_child::{ChildContext, Link};
use ringlog_index::names::{LogId, parsed_names};
use ringlog_index::seal::Event;
use ringlog_ipc::index::{
    IndexChange, IndexNews, IndexRequest, IndexSettings, Store, Survey, Synced, ToSync, identity,
};
use ringlog_ipc::{Assignment, Descriptor, Drain, Ending, Request, Ticket};
use ringlog_plan::PathBytes;
use ringlog_sys::directory::Directory;
use ringlog_sys::poll::PollSet;
use seal_log::SealLog;
use unsealed::Unsealed;

/// After this, lines are sealed even though their file is not known to be on the disk.
const SYNC_TIMEOUT: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_secs(1);
/// News can be lost, so after any, every index is looked at within this time.
const SCAN_DELAY: Duration = Duration::from_secs(60);
/// Lets a rotation finish its own pruning first.
const PRUNE_DELAY: Duration = Duration::from_secs(1);
const PRUNE_INTERVAL: Duration = Duration::from_secs(3600);
const LOGS_IN_A_STEP: usize = 256;
/// Of the paths in one request, as JSON at its longest.
const MAX_REQUEST_BYTES: usize = 12 << 10;

pub struct Indexes {
    link: Rc<Link>,
    assignment: Rc<Assignment>,
    settings: IndexSettings,
    run: u64,
    /// In the order of [`Store::of`]. Empty if they could not all be made.
    stores: Vec<Directory>,
    seal_log: Option<SealLog>,
    to_seal: BTreeSet<LogId>,
    to_prune: BTreeSet<LogId>,
    syncing: Option<(Ticket, Instant, Vec<Unsealed>)>,
    surveying: Option<(Ticket, Vec<Listed>)>,
    due: Due,
    /// How it ends, and how long it may wait for a flush.
    drain: Option<(Ending, Duration)>,
    last_error: Option<String>,
}

#[derive(Default)]
struct Due {
    /// Nothing is sealed before this, and a round then follows whether or not it has work.
    retry: Option<Instant>,
    scan: Option<Instant>,
    prune: Option<Instant>,
    prune_all: Option<Instant>,
    head: Option<Instant>,
}

impl Indexes {
    pub fn new(child: &mut ChildContext) -> Option<Self> {
        let (assignment, now) = (child.assignment.clone(), Instant::now());
        let settings = assignment.indexes.clone()?;
        let stores = Store::of(&assignment.outputs).iter().map(|&store| child.take(Descriptor::Store(store)).ok());
        let stores = stores.map(|store| store.map(Directory::from)).collect::<Option<_>>().unwrap_or_default();
        let head = settings.head_interval.map(|interval| now + interval);
        let mut indexes = Indexes {
            link: child.link.clone(),
            assignment,
            settings,
            run: child.run,
            stores,
            seal_log: None,
            to_seal: BTreeSet::new(),
            to_prune: BTreeSet::new(),
            syncing: None,
            surveying: None,
            due: Due { retry: Some(now), scan: Some(now), prune: None, prune_all: Some(now + PRUNE_DELAY), head },
            drain: None,
            last_error: None,
        };
        // By the time that the daemon is ready, there is a key to print.
        indexes.attempt(|indexes| indexes.commit(Vec::new()));
        Some(indexes)
    }

    /// No news at all comes from a writer that has just started.
    pub fn hear(&mut self, news: &[IndexNews]) {
        bring_forward(&mut self.due.scan, if news.is_empty() { Duration::ZERO } else { SCAN_DELAY });
        for (log, change) in news.iter().filter_map(|news| Some((news.log.parse().ok()?, news.change))) {
            self.to_seal.insert(log);
            match (change, &mut self.seal_log) {
                (IndexChange::Began, _) => self.prune_soon(Some(log)),
                (IndexChange::Failed, Some(seal_log)) => seal_log.note_unindexed(log),
                _ => {}
            }
        }
    }

    /// For a log whose files may have been removed, or for all.
    pub fn prune_soon(&mut self, log: Option<LogId>) {
        self.to_prune.extend(log);
        bring_forward(if log.is_some() { &mut self.due.prune } else { &mut self.due.prune_all }, PRUNE_DELAY);
    }

    /// Returns whether it has more to do without waiting. It fails if `state_dir` is no longer the one that it holds.
    pub fn step(&mut self) -> Result<bool> {
        if take_if_due(&mut self.due.scan) && self.is_sealing() {
            let logs = self.logs();
            self.to_seal.extend(logs);
        }
        if take_if_due(&mut self.due.prune_all) {
            (self.due.prune, self.due.prune_all) = (Some(Instant::now()), Some(Instant::now() + PRUNE_INTERVAL));
            let logs = self.logs();
            self.to_prune.extend(logs);
        }
        self.finish_round()?;
        self.finish_survey();
        Ok(self.begin_round() | self.begin_survey())
    }

    pub fn register(&self, poll: &mut PollSet) {
        let Due { retry, scan, prune, prune_all, head } = self.due;
        let round = self.syncing.as_ref().map_or([retry, head.filter(|_| retry.is_none())], |it| [Some(it.1), None]);
        let prune = prune.filter(|_| self.surveying.is_none());
        [scan, prune, prune_all].into_iter().chain(round).flatten().for_each(|at| poll.until(at));
    }

    /// The writers that leave with it have ended.
    pub fn begin_drain(&mut self, drain: &Drain) {
        let now = Some(Instant::now());
        self.drain = Some((drain.ending, drain.budget / 3));
        (self.due.scan, self.due.retry, self.last_error) = (now, self.due.retry.and(now), None);
        self.syncing
            .iter_mut()
            .for_each(|(_, deadline, _)| *deadline = (*deadline).min(Instant::now() + drain.budget / 3));
    }

    pub fn is_drained(&mut self) -> bool {
        let Some((ending, _)) = self.drain else { return false };
        let is_sealed = self.to_seal.is_empty() && self.syncing.is_none() && self.due.scan.is_none();
        if let (true, Some(seal_log)) = (is_sealed, &mut self.seal_log) {
            seal_log.note_growth(&[], true);
            seal_log.note(if ending == Ending::Shutdown { Event::Stopped } else { Event::Paused });
            self.attempt(|indexes| indexes.commit(Vec::new()));
        }
        is_sealed || self.last_error.is_some() || !self.is_sealing()
    }

    fn is_sealing(&self) -> bool {
        self.stores.len() > 1
    }

    /// Those with indexes, and those that should have some.
    fn logs(&self) -> Vec<LogId> {
        let listed = self.stores.first().and_then(|indexes| parsed_names(indexes, "").ok());
        listed.into_iter().flatten().chain(self.seal_log.iter().flat_map(SealLog::logs)).collect()
    }

    fn begin_round(&mut self) -> bool {
        if self.syncing.is_some() || self.due.retry.is_some_and(|at| at > Instant::now()) {
            return false;
        }
        let is_head_due = self.due.head.is_some_and(|at| at <= Instant::now());
        let (mut work, mut bytes) = (Vec::new(), 0);
        // Without news of a failure, a writer's new directories would go unnoticed.
        let mut is_needed = self.due.retry.take().is_some() || is_head_due;
        for _ in 0..LOGS_IN_A_STEP {
            let Some(log) = (bytes < MAX_REQUEST_BYTES).then(|| self.to_seal.pop_first()).flatten() else { break };
            let (Some(seal_log), Some(indexes)) = (&mut self.seal_log, self.stores.first()) else {
                is_needed = true;
                continue;
            };
            match self.link.slowly(|| unsealed::find(indexes, seal_log, log)) {
                Ok(found) => {
                    bytes += found.iter().map(|found| request_bytes(&found.header.path)).sum::<usize>();
                    work.extend(found);
                }
                Err(error) => self.report(&error),
            }
            is_needed |= self.drain.is_none();
        }
        if work.is_empty() && !self.to_seal.is_empty() {
            return true;
        }
        if is_needed || !work.is_empty() || self.seal_log.as_ref().is_some_and(SealLog::has_events) {
            let mut bytes = 0;
            let to_sync = |Unsealed { header, is_first, .. }: &Unsealed| ToSync {
                path: header.path.clone(),
                inode: header.inode,
                wants_survey: *is_first,
            };
            let files = work.iter().map(to_sync);
            let files = files.take_while(|file| (bytes += request_bytes(&file.path), bytes < 2 * MAX_REQUEST_BYTES).1);
            let ticket = self.link.ask(Request::Index(IndexRequest::Sync(files.collect())));
            self.syncing = Some((ticket, Instant::now() + self.drain.map_or(SYNC_TIMEOUT, |(_, wait)| wait), work));
        }
        false
    }

    fn finish_round(&mut self) -> Result<()> {
        let Some((ticket, deadline, _)) = self.syncing else { return Ok(()) };
        let answer = self.link.answer::<Synced>(ticket);
        if answer.is_none() && Instant::now() < deadline {
            return Ok(());
        }
        let mut work = self.syncing.take().map_or(Vec::new(), |(_, _, work)| work);
        let logs = Vec::from_iter(work.iter().map(|found| found.index.log));
        match answer {
            Some(Ok((Synced { stores, surveys }, _))) => {
                ensure!(
                    self.stores.iter().map(identity).eq(stores),
                    "the indexes or seals in state_dir are not those that it had, so it starts again"
                );
                unsealed::count_older_files(&mut work, &surveys);
            }
            // Its helper was killed.
            Some(Err(error)) if error.kind() == io::ErrorKind::Interrupted && !work.is_empty() => {
                self.to_seal.extend(logs);
                return Ok(());
            }
            Some(Err(error)) if self.stores.is_empty() => self.report(&error),
            _ => {}
        }
        if self.stores.is_empty() {
            self.due.retry = Some(Instant::now() + 10 * RETRY);
        } else if !self.attempt(|indexes| indexes.commit(work)) {
            self.to_seal.extend(logs);
        }
        Ok(())
    }

    fn commit(&mut self, work: Vec<Unsealed>) -> io::Result<()> {
        let is_head_due = take_if_due(&mut self.due.head);
        self.due.head = self.due.head.or(self.settings.head_interval.map(|interval| Instant::now() + interval));
        let [indexes, chains, keys] = &self.stores[..] else { return Ok(()) };
        let seal_log = match &mut self.seal_log {
            Some(seal_log) => seal_log,
            unopened => {
                let sealed = self.assignment.outputs.iter().filter(|it| it.file().is_some_and(|it| it.seal.is_some()));
                let mut seal_log = SealLog::open(chains, keys, self.run, &self.settings.state_dir)?;
                seal_log.note(Event::Started { outputs: sealed.map(|output| output.name.clone()).collect() });
                seal_log.warn_of_shorter_retention(&self.assignment.outputs);
                self.due.scan = Some(Instant::now());
                unopened.insert(seal_log)
            }
        };
        seal_log.commit(indexes, &work, is_head_due)?;
        if is_head_due {
            tracing::info!("seal head {}", seal_log.head());
        }
        Ok(())
    }

    /// Returns whether the job succeeded. If not, another round follows.
    fn attempt(&mut self, job: impl FnOnce(&mut Self) -> io::Result<()>) -> bool {
        let link = self.link.clone();
        match link.slowly(|| job(self)) {
            Ok(()) if self.last_error.take().is_some() => tracing::info!("indexes and seals are kept again"),
            Ok(()) => {}
            Err(error) => {
                self.due.retry = Some(Instant::now() + RETRY);
                self.report(&error);
                return false;
            }
        }
        true
    }

    fn report(&mut self, error: &io::Error) {
        let error = format!("cannot keep indexes and seals in {}: {error}", self.settings.state_dir.display());
        if self.last_error.replace(error.clone()).as_ref() != Some(&error) {
            tracing::error!("{error}");
        }
    }

    fn begin_survey(&mut self) -> bool {
        if self.surveying.is_some() || self.due.prune.is_none_or(|at| at > Instant::now()) {
            return false;
        }
        let (mut listed, mut bytes) = (Vec::new(), 0);
        // Without the seal log, there is no telling what a sealed index is evidence of.
        let indexes = self.stores.first().filter(|_| self.seal_log.is_some() || !self.is_sealing());
        for _ in 0..LOGS_IN_A_STEP {
            let Some(log) = (bytes < MAX_REQUEST_BYTES).then(|| self.to_prune.pop_first()).flatten() else { break };
            let found = indexes.and_then(|indexes| prune::list(indexes, self.seal_log.as_ref(), log));
            bytes += found.as_ref().map_or(0, |found| request_bytes(&found.path));
            listed.extend(found);
        }
        self.due.prune.take_if(|_| self.to_prune.is_empty());
        if !listed.is_empty() {
            let paths = listed.iter().map(|listed| listed.path.clone()).collect();
            self.surveying = Some((self.link.ask(Request::Index(IndexRequest::Survey(paths))), listed));
        }
        self.surveying.is_none() && self.due.prune.is_some()
    }

    fn finish_survey(&mut self) {
        let answer = self.surveying.as_ref().and_then(|(ticket, _)| self.link.answer::<Vec<Option<Survey>>>(*ticket));
        let Some((answer, (_, listed))) = answer.and_then(|answer| Some((answer, self.surveying.take()?))) else {
            return;
        };
        // What could not be looked at waits for the next time.
        for (listed, survey) in listed.iter().zip(answer.map_or(Vec::new(), |(surveys, _)| surveys)) {
            let Some(survey) = survey else { continue };
            match self.link.slowly(|| prune::prune(&self.stores[0], self.seal_log.as_mut(), listed, survey)) {
                Ok(false) => {}
                Ok(true) => {
                    self.to_seal.insert(listed.log);
                    self.prune_soon(Some(listed.log));
                }
                Err(error) => self.report(&error),
            }
        }
    }
}

fn request_bytes(path: &PathBytes) -> usize {
    72 + path.0.len() * if path.0.iter().all(u8::is_ascii_graphic) { 1 } else { 4 }
}

fn bring_forward(due: &mut Option<Instant>, delay: Duration) {
    *due = due.iter().copied().chain([Instant::now() + delay]).min();
}

fn take_if_due(due: &mut Option<Instant>) -> bool {
    due.take_if(|at| *at <= Instant::now()).is_some()
}
