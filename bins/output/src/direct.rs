//! Outputs that the parsing process writes itself, in models 1 to 3.
//!
//! With no queue to wait in, a slow destination holds the process up, and an unreachable one loses records.

use std::time::Duration;

use anyhow::Result;
use ringlog_child::{ChildContext, Delivery, Received, Sink};
use ringlog_ipc::{Counter, CounterKind, Drain, Route};
use ringlog_plan::Destination;
use ringlog_queue::Outgoing;
use ringlog_sys::poll::PollSet;

use crate::files::Files;
use crate::forwarder::Forwarder;

const BEAT: Duration = Duration::from_millis(50);

type RoutedSink = (Box<dyn Sink>, Vec<Route>);

/// A sink for each of the process's own outputs, or one for all its files, with what goes into it.
pub fn direct_sinks(child: &mut ChildContext) -> Result<Vec<RoutedSink>> {
    let assignment = child.assignment.clone();
    let (files, others): (Vec<_>, Vec<_>) =
        assignment.outputs.iter().partition(|o| matches!(o.to, Destination::File(_)));
    let mut sinks: Vec<RoutedSink> = Vec::new();
    if !files.is_empty() {
        sinks.push((Box::new(Files::new(child, &files)?), files.iter().map(|&output| Route::to(output)).collect()));
    }
    for output in others {
        let in_hand = child.link.page.counter(CounterKind::InHand, &output.name);
        let sink = Direct { forwarder: Forwarder::new(child, output)?, in_hand, unsettled: 0 };
        sinks.push((Box::new(sink), vec![Route::to(output)]));
    }
    Ok(sinks)
}

struct Direct {
    forwarder: Forwarder,
    /// Its lines are in no queue, so they count as dropped if the process ends with them.
    in_hand: Counter,
    unsettled: u64,
}

impl Sink for Direct {
    fn deliver(&mut self, frame: &Outgoing) {
        let status = self.forwarder.monitor.status.clone();
        let (mut poll, link, name) = (PollSet::default(), &status.link, &status.output);
        self.forwarder.demux.routed[0].add(frame.records.into());
        self.tick();
        while !self.forwarder.has_room() {
            if !self.forwarder.monitor.driver.is_reachable() || link.page.drain_order().is_some() {
                if link.note_overflow(name) {
                    tracing::error!(
                        "output {name}: no more records can wait, since models 1 to 3 give it no queue; they are \
                         dropped until it is reached"
                    );
                }
                return self.forwarder.dropped.add(frame.records.into());
            }
            poll.clear();
            poll.readable(link.channel());
            poll.at_most(BEAT);
            self.forwarder.register(&mut poll);
            let _ = poll.wait();
            link.beat();
            link.receive();
            self.tick();
        }
        self.forwarder.add(0, None, &Delivery::direct(frame.payload, frame.records));
        self.tick();
    }

    fn tick(&mut self) {
        self.forwarder.advance(|_, _, _| {});
        let earlier = std::mem::replace(&mut self.unsettled, self.forwarder.unsettled());
        self.in_hand.add(self.unsettled.wrapping_sub(earlier));
    }

    fn register(&mut self, poll: &mut PollSet) {
        self.forwarder.register(poll);
    }

    fn handle(&mut self, received: &Received) {
        self.forwarder.handle(received);
    }

    fn begin_drain(&mut self, drain: &Drain) {
        self.forwarder.begin_drain(drain, false);
    }

    fn is_drained(&mut self) -> bool {
        self.forwarder.is_drained(true)
    }
}

impl Drop for Direct {
    fn drop(&mut self) {
        self.in_hand.add(self.forwarder.unsettled().wrapping_sub(self.unsettled));
    }
}
