//! Outputs that the parsing process writes itself, in models 1 to 3.
//!
//! With no queue to wait in, a slow destination holds the process up, and an unreachable one loses records.

use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use ringlog_config::plan::{Destination, Output};
use ringlog_queue::Mark;
use ringlog_sys::watch::Watch;

use super::{Files, Lane};
use crate::child::{Delivery, Kit, Link, Received, Sink};
use crate::protocol::{Drain, Route};

const BEAT: Duration = Duration::from_millis(50);

type RoutedSink = (Box<dyn Sink>, Vec<Route>);

/// A sink for each of the process's own outputs, or one for all its files, with what goes into it.
pub fn direct_sinks(kit: &mut Kit) -> Result<Vec<RoutedSink>> {
    let assignment = kit.assignment.clone();
    let (files, others): (Vec<_>, Vec<_>) =
        assignment.outputs.iter().partition(|o| matches!(o.to, Destination::File(_)));
    let route = |output: &&Output| Route::to(output);
    let mut sinks: Vec<RoutedSink> = Vec::new();
    if !files.is_empty() {
        sinks.push((Box::new(Files::new(kit, &files)?), files.iter().map(route).collect()));
    }
    for output in others {
        sinks.push((
            Box::new(DirectLane { lane: Lane::new(kit, output)?, link: kit.link.clone(), name: output.name.clone() }),
            vec![route(&output)],
        ));
    }
    Ok(sinks)
}

impl Sink for Files {
    fn deliver(&mut self, batch: &[u8], records: u32, _mark: Option<Mark>) {
        self.add(&Delivery::direct(batch, records));
        self.flush();
    }

    fn tend(&mut self) {
        Files::tend(self);
    }

    fn watch(&mut self, watch: &mut Watch) {
        Files::watch(self, watch);
    }

    fn obey(&mut self, order: &Received) {
        Files::obey(self, order);
    }

    fn is_drained(&mut self) -> bool {
        self.finish();
        true
    }
}

struct DirectLane {
    lane: Lane,
    link: Rc<Link>,
    name: String,
}

impl Sink for DirectLane {
    fn deliver(&mut self, batch: &[u8], records: u32, _mark: Option<Mark>) {
        let mut watch = Watch::default();
        self.tend();
        while !self.lane.has_room() {
            if !self.lane.is_reachable() || self.link.page.drain_order().is_some() {
                if self.link.note_overflow(&self.name) {
                    tracing::error!(
                        "output {}: no more records can wait, since models 1 to 3 give it no queue; they are dropped \
                         until it is reached",
                        self.name
                    );
                }
                return self.lane.dropped.add(records.into());
            }
            watch.clear();
            watch.readable(self.link.channel());
            watch.at_most(BEAT);
            self.lane.watch(&mut watch);
            let _ = watch.wait();
            self.link.beat();
            self.link.receive();
            self.tend();
        }
        self.lane.add(0, &Delivery::direct(batch, records));
        self.tend();
    }

    fn tend(&mut self) {
        self.lane.advance(|_, _| {});
    }

    fn watch(&mut self, watch: &mut Watch) {
        self.lane.watch(watch);
    }

    fn obey(&mut self, order: &Received) {
        self.lane.obey(order);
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
        self.lane.dropped.add(self.lane.unsettled());
    }
}
