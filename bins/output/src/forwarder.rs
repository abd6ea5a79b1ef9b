//! Feeds one output's driver: turns records into lines, and the driver's progress into releases and counters.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::time::Instant;

use anyhow::Result;
use ringlog_child::{ChildContext, Delivery, InQueues, Received};
use ringlog_ipc::{Counter, CounterKind, Drain, Route, ToChild};
use ringlog_plan::Output;
use ringlog_queue::Position;
use ringlog_sys::poll::PollSet;
use ringlog_syslog::Selector;

use crate::acked_ranges::AckedRanges;
use crate::demux::Demux;
use crate::destination;
use crate::destination::dead_letters::DeadLetters;
use crate::destination::driver::Counts;
use crate::destination::monitor::Monitor;
use crate::render::Renderer;
use crate::resend::Resend;

pub struct Forwarder {
    pub demux: Demux,
    renderer: Renderer,
    pub monitor: Monitor,
    /// Each can be released once the destination has settled that many lines.
    releases: VecDeque<Release>,
    /// Where later lines can pass one that is refused, until they are saved.
    acked: Option<AckedRanges>,
    resend: Resend,
    /// The lines that come from dead letters. They are in no queue, so they count as routed once they are settled.
    resent: VecDeque<Range<u64>>,
    settled: u64,
    /// The lines that have been counted as written, and as dropped.
    delivered: u64,
    abandoned: u64,
    written: Counter,
    pub dropped: Counter,
    early: Counter,
    skipped: Counter,
    throttled: Counter,
    wind_down_at: Option<Instant>,
    winding_down: bool,
}

struct Release {
    lines: u64,
    queue: usize,
    position: Position,
    /// The records before it that a predecessor had delivered.
    skipped: u64,
    /// Those that the throttle dropped. Until the release they count as queued.
    throttled: u64,
}

impl Forwarder {
    pub fn new(child: &ChildContext, output: &Output) -> Result<Self> {
        // An old queue holds what the output's selector took at the time, so a narrower one discards no backlog.
        let route = Route { from: None, select: Selector::from_fn(|_| true), ..Route::to(output) };
        let monitor = destination::open(child, output)?;
        let counter = |kind| child.link.page.counter(kind, &output.name);
        Ok(Forwarder {
            demux: Demux::new(child, &[output], vec![route]),
            renderer: Renderer::new(output, child),
            monitor,
            releases: VecDeque::new(),
            acked: output.dead_letters.is_some().then(|| AckedRanges::new(child.link.clone(), output.name.clone())),
            resend: Resend::new(),
            resent: VecDeque::new(),
            settled: 0,
            delivered: 0,
            abandoned: 0,
            early: counter(CounterKind::Early),
            skipped: counter(CounterKind::Skipped),
            throttled: counter(CounterKind::Throttled),
            written: counter(CounterKind::Written),
            dropped: counter(CounterKind::OutputDropped),
            wind_down_at: None,
            winding_down: false,
        })
    }

    pub fn has_room(&self) -> bool {
        !self.winding_down && self.monitor.has_room()
    }

    /// Lines that could only wait in memory are left in the queue.
    pub fn takes_from_queues(&self) -> bool {
        self.has_room() && (self.unsettled() == 0 || self.monitor.driver.can_use_more_lines())
    }

    pub fn shrink(&mut self) {
        self.releases.shrink_to_fit();
        self.monitor.shrink();
    }

    pub fn unsettled(&self) -> u64 {
        self.monitor.accepted - self.settled
    }

    /// Takes what the driver has room for, and releases what it has settled. Returns how many records either concerned.
    pub fn step(&mut self, queues: &mut InQueues) -> usize {
        let mut records = 0;
        if let Some(queue) = queues.next_queue() {
            let assigned = Some(queues.place(queue));
            for _ in 0..256 {
                let taken =
                    self.takes_from_queues().then(|| queues.take(queue, |frame| self.add(queue, assigned, frame)));
                let Some(count) = taken.flatten() else { break };
                records += count;
            }
        }
        records.max(self.advance(|queue, position, then| queues.release_with(queue, position, then)))
    }

    /// Returns the number of records. `assigned` is the queue's index in the assignment, or None for a direct batch.
    pub fn add(&mut self, queue: usize, assigned: Option<usize>, delivery: &Delivery) -> usize {
        let (mut skipped, mut throttled) = (0, 0);
        self.acked.iter_mut().for_each(|acked| acked.add_queue(queue, delivery.source));
        self.demux.split(assigned, delivery, |position, _, _, record| {
            if self.acked.as_ref().is_some_and(|delivered| delivered.contains(delivery.source, position)) {
                return skipped += 1;
            }
            if self.renderer.throttles(record) {
                return if assigned.is_some() { throttled += 1 } else { self.throttled.add(1) };
            }
            // It may have been queued for a destination that needed no ids.
            let by_place = || delivery.source.first_serial().wrapping_add(position.0);
            let record = &record.with_serial(Some(record.serial()).filter(|&own| own != 0).unwrap_or_else(by_place));
            let before = self.monitor.accepted;
            self.renderer.render(record, |record, formatter| self.monitor.write(record, formatter));
            if self.monitor.accepted > before {
                let (position, [skipped, throttled]) =
                    (position.next(), [&mut skipped, &mut throttled].map(std::mem::take));
                self.releases.push_back(Release { lines: self.monitor.accepted, queue, position, skipped, throttled });
            }
        });
        let replaced = self.releases.pop_back_if(|last| (last.lines, last.queue) == (self.monitor.accepted, queue));
        replaced.inspect(|last| (skipped, throttled) = (skipped + last.skipped, throttled + last.throttled));
        self.releases.push_back(Release {
            lines: self.monitor.accepted,
            queue,
            position: delivery.frame.end,
            skipped,
            throttled,
        });
        delivery.frame.records.len()
    }

    /// Lets the destination work, and returns how many lines it settled.
    pub fn advance(&mut self, mut release: impl FnMut(usize, Position, &dyn Fn())) -> usize {
        if self.has_room() {
            let at_end = self.wind_down_at.is_some();
            self.renderer.flush_repeats(at_end, |record, formatter| self.monitor.write(record, formatter));
        }
        self.monitor.advance();
        self.resend_dead_letters();
        let Counts { settled, done_out_of_order, abandoned } = self.monitor.counts();
        // A line can be abandoned before those ahead of it are settled.
        let delivered = self.delivered.max((settled + done_out_of_order).saturating_sub(abandoned));
        // A line that is counted is also `early` until its release, which a kill may prevent.
        let note_release = |lines: u64| self.early.set((delivered + abandoned).saturating_sub(lines));
        self.dropped.add(abandoned - std::mem::replace(&mut self.abandoned, abandoned));
        self.written.add(delivered - std::mem::replace(&mut self.delivered, delivered));
        note_release(self.settled);
        while let Some(done) = self.releases.pop_front_if(|next| next.lines <= settled) {
            self.skipped.add(done.skipped);
            self.throttled.add(done.throttled);
            if self.releases.front().is_none_or(|next| next.lines > settled || next.queue != done.queue) {
                release(done.queue, done.position, &|| note_release(done.lines));
                self.acked.iter_mut().for_each(|acked| acked.note_release(done.queue, done.position));
            }
        }
        note_release(settled);
        while let Some(lines) = self.resent.pop_front_if(|lines| lines.start < settled) {
            self.demux.routed[0].add(lines.end.min(settled) - lines.start);
            if settled < lines.end {
                self.resent.push_front(settled..lines.end);
            }
        }
        (settled - std::mem::replace(&mut self.settled, settled)) as usize
    }

    fn resend_dead_letters(&mut self) {
        let (first, may_write) = (self.monitor.accepted, self.wind_down_at.is_none());
        self.resend.advance(&mut self.monitor, &mut self.renderer.formatter, may_write);
        if first < self.monitor.accepted {
            self.resent.push_back(first..self.monitor.accepted);
            self.monitor.advance();
        }
    }

    pub fn handle(&mut self, received: &Received) {
        self.monitor.driver.handle(received);
        if matches!(received.order, ToChild::Retry) {
            self.monitor.dead_letters.iter_mut().for_each(DeadLetters::retry_now);
            self.resend.look_again();
        }
    }

    pub fn register(&mut self, poll: &mut PollSet) {
        self.monitor.register(poll);
        if self.has_room() {
            self.renderer.register(poll);
        }
        if self.resend.has_work(&self.monitor) && self.wind_down_at.is_none() {
            poll.until(Instant::now());
        }
        self.wind_down_at.filter(|_| !self.winding_down).into_iter().for_each(|at| poll.until(at));
    }

    /// Delivery goes on for half of the budget, which leaves the other half for what is in flight by then.
    pub fn begin_drain(&mut self, drain: &Drain, at_once: bool) {
        self.wind_down_at = Some(Instant::now() + if at_once { Default::default() } else { drain.budget / 2 });
        if !at_once || self.has_room() {
            self.renderer.flush_repeats(true, |record, formatter| self.monitor.write(record, formatter));
            self.monitor.advance();
        }
    }

    pub fn is_drained(&mut self, queue_is_drained: bool) -> bool {
        let out_of_time = self.wind_down_at.is_some_and(|at| at <= Instant::now());
        let is_idle = queue_is_drained && self.unsettled() == 0;
        self.winding_down |= out_of_time || is_idle || !self.monitor.driver.is_reachable();
        let monitor = &mut self.monitor;
        let drained = self.winding_down
            && monitor.wind_down()
            && monitor.counts().settled == self.settled
            && !self.resend.is_removing();
        if self.acked.take_if(|_| drained).is_some_and(|acked| !acked.save(self.delivered_out_of_order())) {
            // They will be delivered again, as after a kill.
            self.demux.routed[0].add(self.early.get());
            self.early.set(0);
        }
        drained
    }

    /// The stretches of each queue that are not released, though all their lines are done.
    fn delivered_out_of_order(&self) -> Vec<(usize, Range<Position>)> {
        let (mut line, mut starts, mut found) = (self.settled, HashMap::new(), Vec::new());
        for &Release { lines, queue, position, .. } in &self.releases {
            let start = starts.insert(queue, position).unwrap_or_default();
            if line < lines && (line..lines).all(|number| self.monitor.is_done(number)) {
                found.push((queue, start..position));
            }
            line = lines;
        }
        found
    }
}
