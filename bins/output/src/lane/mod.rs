//! One destination with a queue of its own: turns records into its lines, and its progress back into positions.

mod overtakers;

use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::time::Instant;

use anyhow::Result;
use ringlog_plan::{self as plan, Output};
use ringlog_queue::Position;
use ringlog_sys::poll::PollSet;
use ringlog_syslog::{Formatter, Record, Selector};

use super::destination::{self, Destination};
use super::render::Renderer;
use super::sorting::Sorter;
use overtakers::Overtakers;
use ringlog_child::{ChildContext, Delivery, Received};
use ringlog_ipc::{Counter, CounterKind, Drain, Route};

pub struct Lane {
    sorter: Sorter,
    renderer: Renderer,
    lines: Lines,
    /// Each can be released once the destination has settled that many lines.
    releases: VecDeque<Release>,
    /// For the one destination that delivers out of turn, until they are handed over.
    overtakers: Option<Overtakers>,
    settled: u64,
    /// The lines that have been counted as written, and as dropped.
    delivered: u64,
    abandoned: u64,
    written: Counter,
    pub dropped: Counter,
    early: Counter,
    skipped: Counter,
    wind_down_at: Option<Instant>,
    winding_down: bool,
}

struct Lines {
    destination: Box<dyn Destination>,
    line: Vec<u8>,
    count: u64,
}

struct Release {
    lines: u64,
    queue: usize,
    position: Position,
    /// The records before it that a predecessor had delivered.
    skipped: u64,
}

impl Lines {
    fn write(&mut self, record: &Record, formatter: &mut Formatter) {
        self.line.clear();
        formatter.write(record, &mut self.line);
        self.destination.accept(&self.line, record);
        self.count += 1;
    }
}

impl Lane {
    pub fn new(child: &mut ChildContext, output: &Output) -> Result<Self> {
        // An old queue holds what the output's selector took at the time, so a narrower one discards no backlog.
        let route = Route { from: None, select: Selector::from_fn(|_| true), ..Route::to(output) };
        Ok(Lane {
            sorter: Sorter::new(child, &[output], vec![route]),
            renderer: Renderer::new(output, child),
            lines: Lines { destination: destination::open(child, output)?, line: Vec::new(), count: 0 },
            releases: VecDeque::new(),
            overtakers: matches!(output.to, plan::Destination::Program(_))
                .then(|| Overtakers::new(child.link.clone(), output.name.clone())),
            settled: 0,
            delivered: 0,
            abandoned: 0,
            early: child.link.page.counter(CounterKind::Early, &output.name),
            skipped: child.link.page.counter(CounterKind::Skipped, &output.name),
            written: child.link.page.counter(CounterKind::Written, &output.name),
            dropped: child.link.page.counter(CounterKind::OutputDropped, &output.name),
            wind_down_at: None,
            winding_down: false,
        })
    }

    pub fn has_room(&self) -> bool {
        !self.winding_down && self.lines.destination.has_room()
    }

    pub fn is_reachable(&self) -> bool {
        self.lines.destination.is_reachable()
    }

    pub fn unsettled(&self) -> u64 {
        self.lines.count - self.settled
    }

    /// Returns the number of records. `queue` is its place in the intake and in the assignment, unless there is none.
    pub fn add(&mut self, queue: Option<(usize, usize)>, delivery: &Delivery) -> usize {
        let (queue, place, mut skipped) = (queue.map_or(0, |(queue, _)| queue), queue.map(|(_, place)| place), 0);
        self.overtakers.iter_mut().for_each(|overtakers| overtakers.meet(queue, delivery.source));
        self.sorter.sort(place, delivery, |position, _, _, record| {
            if self.overtakers.as_ref().is_some_and(|delivered| delivered.contains(delivery.source, position)) {
                return skipped += 1;
            }
            let before = self.lines.count;
            self.renderer.render(record, |record, formatter| self.lines.write(record, formatter));
            if self.lines.count > before {
                let (position, skipped) = (position.next(), std::mem::take(&mut skipped));
                self.releases.push_back(Release { lines: self.lines.count, queue, position, skipped });
            }
        });
        let replaced = self.releases.pop_back_if(|last| (last.lines, last.queue) == (self.lines.count, queue));
        let skipped = skipped + replaced.map_or(0, |last| last.skipped);
        self.releases.push_back(Release { lines: self.lines.count, queue, position: delivery.frame.end, skipped });
        delivery.frame.records.len()
    }

    /// Lets the destination work, and returns how many lines it settled.
    pub fn advance(&mut self, mut release: impl FnMut(usize, Position, &dyn Fn())) -> usize {
        if self.has_room() {
            let at_end = self.wind_down_at.is_some();
            self.renderer.flush_repeats(at_end, |record, formatter| self.lines.write(record, formatter));
        }
        self.lines.destination.advance();
        let (settled, abandoned) = (self.lines.destination.settled(), self.lines.destination.abandoned());
        // A line can be abandoned before those ahead of it are settled.
        let done = settled + self.lines.destination.done_out_of_turn();
        let delivered = self.delivered.max(done.saturating_sub(abandoned));
        // What is counted is early until its release, which a kill may prevent.
        let note_release = |lines: u64| self.early.set((delivered + abandoned).saturating_sub(lines));
        self.dropped.add(abandoned - std::mem::replace(&mut self.abandoned, abandoned));
        self.written.add(delivered - std::mem::replace(&mut self.delivered, delivered));
        note_release(self.settled);
        while let Some(done) = self.releases.pop_front_if(|next| next.lines <= settled) {
            self.skipped.add(done.skipped);
            if self.releases.front().is_none_or(|next| next.lines > settled || next.queue != done.queue) {
                release(done.queue, done.position, &|| note_release(done.lines));
                self.overtakers.iter_mut().for_each(|overtakers| overtakers.note_release(done.queue, done.position));
            }
        }
        note_release(settled);
        (settled - std::mem::replace(&mut self.settled, settled)) as usize
    }

    pub fn register(&mut self, poll: &mut PollSet) {
        self.lines.destination.register(poll);
        if self.has_room() {
            self.renderer.register(poll);
        }
        self.wind_down_at.filter(|_| !self.winding_down).into_iter().for_each(|at| poll.until(at));
    }

    pub fn handle(&mut self, order: &Received) {
        self.lines.destination.handle(order);
    }

    /// Delivery goes on for half of the budget, which leaves the other half for what is in flight by then.
    pub fn begin_drain(&mut self, drain: &Drain, at_once: bool) {
        self.wind_down_at = Some(Instant::now() + if at_once { Default::default() } else { drain.budget / 2 });
        if !at_once || self.has_room() {
            self.renderer.flush_repeats(true, |record, formatter| self.lines.write(record, formatter));
            self.lines.destination.advance();
        }
    }

    pub fn is_drained(&mut self, queue_is_drained: bool) -> bool {
        let out_of_time = self.wind_down_at.is_some_and(|at| at <= Instant::now());
        self.winding_down |= out_of_time || !self.is_reachable() || (queue_is_drained && self.unsettled() == 0);
        let drained =
            self.winding_down && self.lines.destination.wind_down() && self.lines.destination.settled() == self.settled;
        if let Some(overtakers) = self.overtakers.take_if(|_| drained) {
            overtakers.hand_over(self.delivered_out_of_turn());
        }
        drained
    }

    /// The stretches of each queue that are not released, though all their lines are done.
    fn delivered_out_of_turn(&self) -> Vec<(usize, Range<Position>)> {
        let (mut line, mut starts, mut found) = (self.settled, HashMap::new(), Vec::new());
        for &Release { lines, queue, position, .. } in &self.releases {
            let start = starts.insert(queue, position).unwrap_or_default();
            if line < lines && (line..lines).all(|number| self.lines.destination.is_done(number)) {
                found.push((queue, start..position));
            }
            line = lines;
        }
        found
    }
}
