//! A queue before an output, and what to do when its ring is full: wait a little, spill, and at last drop or hold.

use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::Result;
use ringlog_config::plan::WhenFull;
use ringlog_queue::{Bell, Mark, Position, Producer, Refusal, SourceId};
use ringlog_sys::watch::{Watch, wait_readable};
use ringlog_syslog::runs;

use crate::child::{Kit, Link, Sink};
use crate::protocol::{Content, Counter, GivenQueue, Route, Tally};

/// The longest wait for room. Spilling sooner sends healthy traffic through the disk.
const PATIENCE: Duration = Duration::from_millis(50);
/// A destination with a queue of its own may make the worker wait for one part in this many of the time.
const WAITING_SHARE: u32 = 5;
/// How often a backlog is looked at while no frame comes.
const TENDING: Duration = Duration::from_millis(200);

pub struct SpillingQueue {
    link: Rc<Link>,
    producer: Producer,
    room_bell: Bell,
    when_full: WhenFull,
    routes: Vec<(Route, Counter)>,
    feeds_files: bool,
    patience: Duration,
    patience_at: Instant,
    /// There is a backlog, so waiting for the ring is no use.
    behind: bool,
    refusing: bool,
    tend_at: Instant,
}

impl SpillingQueue {
    pub fn new(kit: &mut Kit, queue: &GivenQueue) -> Result<Self> {
        let (mut producer, room_bell) = kit.producer(queue)?;
        let dropped = |route: &Route| kit.link.page.counter(Tally::OutputDropped, &route.output);
        Ok(SpillingQueue {
            link: kit.link.clone(),
            behind: producer.prune_spool(),
            producer,
            room_bell,
            when_full: queue.spool.map_or(WhenFull::Drop, |spool| spool.when_full),
            routes: queue.routes.iter().map(|route| (route.clone(), dropped(route))).collect(),
            feeds_files: queue.content == Content::FileRecords,
            patience: PATIENCE,
            patience_at: Instant::now(),
            refusing: false,
            tend_at: Instant::now(),
        })
    }

    /// Returns whether half of the ring came free in time.
    fn wait_for_room(&mut self, length: usize) -> bool {
        let start = Instant::now();
        // Files that drain a ring in time are going as fast as this machine can, so they get the whole wait each time.
        let regained = if self.feeds_files { PATIENCE } else { (start - self.patience_at) / WAITING_SHARE };
        let deadline = start + PATIENCE.min(self.patience + regained);
        loop {
            self.room_bell.silence();
            let full = self.producer.want_room(length);
            self.patience_at = Instant::now();
            self.patience = deadline.saturating_duration_since(self.patience_at);
            if !full || self.patience.is_zero() {
                return !full;
            }
            let _ = wait_readable(&self.room_bell, self.patience);
        }
    }

    fn announce(&mut self, refusal: &Refusal) {
        if !std::mem::replace(&mut self.refusing, true) {
            let outputs: Vec<&str> = self.routes.iter().take(8).map(|(route, _)| route.output.as_str()).collect();
            let outcome = match self.when_full {
                WhenFull::Drop => "dropping its records",
                WhenFull::Hold => "holding back the inputs",
            };
            tracing::error!("the queue of output {} is full, and {refusal}; {outcome}", outputs.join(", "));
        }
    }

    fn hold(&mut self, length: usize) {
        if self.link.page.drain_order().is_some() {
            // Nothing in hand has been released, so a successor starts from the same place.
            std::process::exit(0);
        }
        self.link.beat();
        self.room_bell.silence();
        if self.producer.want_room(length) {
            let _ = wait_readable(&self.room_bell, PATIENCE);
        }
    }

    fn count_dropped(&self, batch: &[u8]) {
        for run in runs(batch).flatten() {
            for (route, dropped) in self.routes.iter().filter(|(route, _)| route.takes_input(run.envelope.input)) {
                dropped.add(
                    run.records().flatten().filter(|record| route.select.matches(record.priority())).count() as u64
                );
            }
        }
    }

    fn review_backlog(&mut self) {
        if !self.producer.prune_spool() && self.producer.room() >= self.producer.capacity() / 2 {
            (self.behind, self.refusing) = (false, false);
        }
    }
}

impl Sink for SpillingQueue {
    fn deliver(&mut self, batch: &[u8], records: u32, mark: Option<Mark>) {
        while !self.producer.send(batch, records, mark) {
            if !self.behind && self.wait_for_room(batch.len()) {
                continue;
            }
            self.behind = true;
            let Err(refusal) = self.link.slowly(|| self.producer.spill(batch, records, mark)) else { return };
            self.announce(&refusal);
            match self.when_full {
                WhenFull::Drop => return self.count_dropped(batch),
                WhenFull::Hold => self.hold(batch.len()),
            }
        }
        if self.behind {
            self.review_backlog();
        }
    }

    fn resume_point(&self, source: SourceId) -> Position {
        self.producer.resume_point(source)
    }

    fn tend(&mut self) {
        if self.behind && self.tend_at <= Instant::now() {
            self.tend_at = Instant::now() + TENDING;
            self.review_backlog();
        }
    }

    fn watch(&mut self, watch: &mut Watch) {
        if self.behind {
            watch.until(self.tend_at);
        }
    }
}
