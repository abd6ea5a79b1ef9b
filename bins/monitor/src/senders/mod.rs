//! Keeping the table of senders: it adds up the readers' reports, says who has fallen silent, and stores the result.
//!
//! A SIGKILL loses the last second's counts. The supervisor holds the socket, so later reports wait for the successor.

mod hearing;
mod indexes;
mod names;
mod news;
mod store;
mod table;

use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::Result;
use hearing::Hearing;
use names::Names;
use ringlog_child::{ChildContext, IdleStrategy, Link, Received, RoleLoop};
use ringlog_ipc::health::Receiving;
use ringlog_ipc::senders::{SendersStatus, report};
use ringlog_ipc::{CounterKind, Descriptor, Drain, FromChild, ToChild};
use ringlog_plan::SenderSettings;
use ringlog_sys::channel::Channel;
use ringlog_sys::clock;
use ringlog_sys::poll::PollSet;
use store::Store;
use table::Table;

/// How often the table's changes are announced and stored.
const ROUND: Duration = Duration::from_secs(1);
/// While nothing changes, a round only looks for hosts that `ringlogctl` has forgotten, and for stalls.
const IDLE_ROUND: Duration = Duration::from_secs(5);

pub struct Tracker {
    link: Rc<Link>,
    settings: SenderSettings,
    /// None once a reader has shut it.
    reports: Option<Channel>,
    table: Table,
    store: Store,
    names: Names,
    hearing: Hearing,
    last_round: Instant,
    /// None while the table is empty.
    round_at: Option<Instant>,
    /// As the supervisor has it.
    status: Option<SendersStatus>,
    drained_by: Option<Instant>,
    is_idle: bool,
}

impl Tracker {
    pub fn new(child: &mut ChildContext, settings: SenderSettings, receiving: Receiving) -> Result<Self> {
        Ok(Tracker {
            link: child.link.clone(),
            settings,
            reports: Some(child.take(Descriptor::SenderReports)?.into()),
            table: Table::new(settings, child.assignment.names.as_ref().map_or(Duration::ZERO, |it| it.ttl)),
            store: Store::new(child.link.clone()),
            names: Names::new(child),
            hearing: Hearing::new(child.link.clone(), receiving),
            last_round: Instant::now(),
            round_at: None,
            status: None,
            drained_by: None,
            is_idle: false,
        })
    }

    /// Takes one report, and returns how many hosts it had.
    fn receive(&mut self) -> Result<usize> {
        let mut buffer = [0; report::MAX_BYTES];
        let Some(received) = self.reports.as_ref().map_or(Ok(None), |it| it.receive(&mut buffer, 0))? else {
            return Ok(0);
        };
        if received.length == 0 {
            tracing::error!("a reader has shut the socket for reports; no sender is tracked until a restart");
            self.reports = None;
        }
        let (now, untracked) = (Instant::now(), self.link.page.counter(CounterKind::Untracked, ""));
        let hear = |(id, counts): (_, report::Counts)| {
            if !self.table.hear(id, counts, now) {
                untracked.add(counts.received);
            }
        };
        Ok(report::decode(&buffer[..received.length]).map(hear).count())
    }

    fn round(&mut self) {
        let delay = self.round_at.take().map_or(Duration::ZERO, |at| at.elapsed());
        self.last_round = Instant::now();
        self.store.sync(&mut self.table);
        let hearing_since = self.next_silence().map(|_| self.hearing.ask(delay));
        self.table.begin_round(hearing_since, clock::now());
        self.names.review(&mut self.table);
        if news::announce(&self.link, &mut self.table, &self.settings) {
            // So that no successor says it again.
            self.store.sync(&mut self.table);
        }
        let status = self.table.status();
        if self.status.as_ref() != Some(&status) {
            self.link.report(&FromChild::Senders(self.status.insert(status).clone()));
        }
    }

    fn next_silence(&self) -> Option<Instant> {
        let is_watching = self.drained_by.is_none() && self.reports.is_some();
        self.table.next_silence(self.hearing.since).filter(|_| is_watching).map(|(at, _)| at)
    }

    /// It only ever brings the next round forward, so that one which is late shows as such.
    fn plan_round(&mut self) {
        let is_stalled = self.hearing.is_stalled && self.next_silence().is_some();
        let needs = [
            (self.table.has_work() || is_stalled).then_some(self.last_round),
            (!self.table.is_empty() || !self.store.is_loaded()).then(|| self.last_round + IDLE_ROUND),
            // The round before a silence asks for the status that it goes by.
            self.next_silence().map(|at| at - ROUND),
            self.table.next_expiry(clock::now()).map(|(left, _)| Instant::now() + left),
        ];
        let next = needs.into_iter().flatten().min().map(|at| at.max(self.last_round + ROUND).max(Instant::now()));
        self.round_at = self.round_at.into_iter().chain(next).min();
    }
}

impl RoleLoop for Tracker {
    fn step(&mut self) -> Result<usize> {
        if self.store.poll() {
            self.round_at = Some(Instant::now());
        }
        if self.store.is_starting() {
            return Ok(0);
        }
        self.hearing.poll();
        if self.round_at.is_some_and(|at| at <= Instant::now()) {
            self.round();
        }
        self.names.step(&mut self.table);
        let hosts = self.receive()?;
        self.is_idle = hosts == 0;
        self.plan_round();
        Ok(hosts)
    }

    fn register(&mut self, poll: &mut PollSet) {
        self.drained_by.iter().for_each(|&at| poll.until(at));
        if !self.store.is_starting() {
            self.reports.iter().for_each(|reports| _ = poll.readable(reports));
            self.round_at.into_iter().for_each(|at| poll.until(at));
        }
    }

    fn handle(&mut self, received: &Received) {
        if matches!(received.order, ToChild::CheckBookmarks) {
            self.store.open(false);
        }
    }

    fn begin_drain(&mut self, drain: &Drain) {
        self.drained_by = Some(crate::drain::deadline(drain));
    }

    fn is_drained(&mut self) -> bool {
        let is_over = self.is_idle || self.drained_by.is_some_and(|by| by <= Instant::now());
        if is_over && !self.store.is_starting() {
            self.round();
        }
        is_over
    }

    fn idle_strategy(&self) -> IdleStrategy {
        IdleStrategy::Sleep
    }
}
