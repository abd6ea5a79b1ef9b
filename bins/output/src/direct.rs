//! Outputs that the parsing process writes itself, in models 1 to 3.
//!
//! With no queue to wait in, a slow destination holds the process up, and an unreachable one loses records.

use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use ringlog_plan::{Destination, Output};
use ringlog_queue::Outgoing;
use ringlog_sys::poll::PollSet;

use super::{Files, Lane};
use ringlog_child::{ChildContext, Delivery, Link, Received, Sink};
use ringlog_ipc::{Counter, CounterKind, Drain, Route};

const BEAT: Duration = Duration::from_millis(50);

type RoutedSink = (Box<dyn Sink>, Vec<Route>);

/// A sink for each of the process's own outputs, or one for all its files, with what goes into it.
pub fn direct_sinks(child: &mut ChildContext) -> Result<Vec<RoutedSink>> {
    let assignment = child.assignment.clone();
    let (files, others): (Vec<_>, Vec<_>) =
        assignment.outputs.iter().partition(|o| matches!(o.to, Destination::File(_)));
    let route = |output: &&Output| Route::to(*output);
    let counter = |child: &ChildContext, kind, output: &Output| child.link.page.counter(kind, &output.name);
    let mut sinks: Vec<RoutedSink> = Vec::new();
    if !files.is_empty() {
        let routed = files.iter().map(|output| counter(child, CounterKind::Routed, output)).collect();
        let sink = DirectFiles { files: Files::new(child, &files)?, routed };
        sinks.push((Box::new(sink), files.iter().map(route).collect()));
    }
    for output in others {
        let [routed, in_hand] = [CounterKind::Routed, CounterKind::InHand].map(|kind| counter(child, kind, output));
        let (lane, link, name) = (Lane::new(child, output)?, child.link.clone(), output.name.clone());
        sinks.push((Box::new(DirectLane { lane, link, name, routed, in_hand, unsettled: 0 }), vec![route(&output)]));
    }
    Ok(sinks)
}

struct DirectFiles {
    files: Files,
    routed: Vec<Counter>,
}

impl Sink for DirectFiles {
    fn deliver(&mut self, frame: &Outgoing) {
        frame.shares.iter().for_each(|share| self.routed[share.account].add(share.records));
        self.files.add(None, &Delivery::direct(frame.payload, frame.records));
        self.files.flush();
    }

    fn tick(&mut self) {
        self.files.tick();
    }

    fn register(&mut self, poll: &mut PollSet) {
        self.files.register(poll);
    }

    fn handle(&mut self, order: &Received) {
        self.files.handle(order);
    }

    fn is_drained(&mut self) -> bool {
        self.files.finish();
        true
    }
}

struct DirectLane {
    lane: Lane,
    link: Rc<Link>,
    name: String,
    routed: Counter,
    /// Its lines are in no queue, so they count as dropped if the process ends with them.
    in_hand: Counter,
    unsettled: u64,
}

impl Sink for DirectLane {
    fn deliver(&mut self, frame: &Outgoing) {
        let mut poll = PollSet::default();
        self.routed.add(frame.records.into());
        self.tick();
        while !self.lane.has_room() {
            if !self.lane.is_reachable() || self.link.page.drain_order().is_some() {
                if self.link.note_overflow(&self.name) {
                    tracing::error!(
                        "output {}: no more records can wait, since models 1 to 3 give it no queue; they are dropped \
                         until it is reached",
                        self.name
                    );
                }
                return self.lane.dropped.add(frame.records.into());
            }
            poll.clear();
            poll.readable(self.link.channel());
            poll.at_most(BEAT);
            self.lane.register(&mut poll);
            let _ = poll.wait();
            self.link.beat();
            self.link.receive();
            self.tick();
        }
        self.lane.add(None, &Delivery::direct(frame.payload, frame.records));
        self.tick();
    }

    fn tick(&mut self) {
        self.lane.advance(|_, _, _| {});
        let earlier = std::mem::replace(&mut self.unsettled, self.lane.unsettled());
        self.in_hand.add(self.unsettled.wrapping_sub(earlier));
    }

    fn register(&mut self, poll: &mut PollSet) {
        self.lane.register(poll);
    }

    fn handle(&mut self, order: &Received) {
        self.lane.handle(order);
    }

    fn begin_drain(&mut self, drain: &Drain) {
        self.lane.begin_drain(drain, false);
    }

    fn is_drained(&mut self) -> bool {
        self.lane.is_drained(true)
    }
}

impl Drop for DirectLane {
    fn drop(&mut self) {
        self.in_hand.add(self.lane.unsettled().wrapping_sub(self.unsettled));
    }
}
