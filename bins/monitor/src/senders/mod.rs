//! Keeping the table of senders: it adds up the readers' reports, says who has fallen silent, and stores the result.
//!
//! A SIGKILL loses the last second's counts. The supervisor holds the socket, so later reports wait for the successor.

mod hearing;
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

/// How often the table is gone through and stored.
const ROUND: Duration = Duration::from_secs(1);

pub struct Tracker {
    link: Rc<Link>,
    settings: SenderSettings,
    /// None once a reader has shut it.
    reports: Option<Channel>,
    table: Table,
    store: Store,
    names: Names,
    hearing: Hearing,
    round_at: Instant,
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
            table: Table::new(settings),
            store: Store::new(child.link.clone()),
            names: Names::new(child),
            hearing: Hearing::new(child.link.clone(), receiving),
            round_at: Instant::now(),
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
        self.round_at = Instant::now() + ROUND;
        self.store.sync(&mut self.table);
        let is_watching = self.settings.silent_after.is_some() && self.drained_by.is_none() && self.reports.is_some();
        self.table.begin_round(is_watching.then(|| self.hearing.since()), clock::now());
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
}

impl RoleLoop for Tracker {
    fn step(&mut self) -> Result<usize> {
        if self.store.poll() {
            self.round_at = Instant::now();
        }
        if self.store.is_starting() {
            return Ok(0);
        }
        if self.round_at <= Instant::now() {
            self.round();
        }
        self.names.step(&mut self.table);
        let hosts = self.receive()?;
        self.is_idle = hosts == 0;
        Ok(hosts)
    }

    fn register(&mut self, poll: &mut PollSet) {
        self.drained_by.iter().for_each(|&at| poll.until(at));
        if !self.store.is_starting() {
            self.reports.iter().for_each(|reports| _ = poll.readable(reports));
            poll.until(self.round_at);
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
