//! A message becomes a record: it is parsed, filtered, and put into each batcher whose outputs take it.

use std::collections::HashMap;
use std::rc::Rc;

use anyhow::{Context, Result};
use ringlog_queue::{Position, SourceId};
use ringlog_syslog::{Envelope, FilterChain, Message, ParseSettings, Parser, Selector, Verdict};

use super::names::Names;
use super::spilling::SpillingQueue;
use super::tap::Taps;
use ringlog_child::{Batcher, ChildContext, Link, Received, Sink};
use ringlog_ipc::Route;
use ringlog_syslog::{Choice, Router};

pub struct Stage {
    link: Rc<Link>,
    /// The first is for inputs that are no longer in the config, but still in an inherited queue.
    inputs: Vec<InputPath>,
    input_by_name: HashMap<String, usize>,
    current: usize,
    current_name: String,
    peer_host: Option<String>,
    batchers: Vec<Batcher>,
    /// One for each batcher.
    routers: Vec<Router>,
    /// The messages of inputs that are gone, which no output took, since they were last announced.
    strays: u64,
    names: Names,
    taps: Taps,
}

/// How one input's messages are treated.
struct InputPath {
    parser: Parser,
    filters: FilterChain,
    summaries: Vec<Summary>,
    /// It or an output behind it has filters, over which one record can take long.
    may_be_slow: bool,
}

/// A batcher that takes an input.
struct Summary {
    batcher: usize,
    /// Those of the outputs behind it, merged.
    selector: Selector,
    choice: Choice,
    /// Where there is one, the selector has decided all.
    sole_taker: Option<u16>,
}

impl Stage {
    pub fn new(child: &mut ChildContext, direct: Vec<(Box<dyn Sink>, Vec<Route>)>) -> Result<Self> {
        let assignment = child.assignment.clone();
        let (mut batchers, mut routes) = (Vec::new(), Vec::new());
        for queue in &assignment.gives {
            batchers.push(Batcher::new(Box::new(SpillingQueue::new(child, queue)?), queue.routes.len()));
            routes.push(queue.routes.clone());
        }
        for (sink, sink_routes) in direct {
            batchers.push(Batcher::new(sink, sink_routes.len()));
            routes.push(sink_routes);
        }
        let routers: Vec<Router> = routes.iter().map(|routes| Router::new(routes)).collect();
        let path = |name: &str, settings: &ParseSettings, filters| -> Result<InputPath> {
            let parser = Parser::new(settings, &assignment.hostname, child.zone.clone());
            let parser = parser.with_context(|| format!("input {name}"))?;
            let (filters, summaries) = (FilterChain::new(filters), summaries(&routes, &routers, name));
            let tests = |summary: &Summary| summary.sole_taker.is_none() && routers[summary.batcher].has_filters();
            let may_be_slow = !filters.is_empty() || summaries.iter().any(tests);
            Ok(InputPath { parser, filters, summaries, may_be_slow })
        };
        let mut inputs = vec![path("", &ParseSettings::default(), &[])?];
        for input in &assignment.inputs {
            inputs.push(path(&input.name, &input.parse, &input.filters)?);
        }
        Ok(Stage {
            link: child.link.clone(),
            inputs,
            input_by_name: assignment.inputs.iter().map(|input| input.name.clone()).zip(1..).collect(),
            current: 0,
            current_name: String::new(),
            peer_host: None,
            batchers,
            routers,
            strays: 0,
            names: Names::new(child),
            taps: Taps::new(child),
        })
    }

    pub fn set_source(&mut self, source: Option<SourceId>) {
        self.batchers.iter_mut().for_each(|batcher| batcher.set_source(source));
    }

    /// The messages pushed from now on have this envelope.
    pub fn begin_run(&mut self, envelope: &Envelope) {
        if envelope.input != self.current_name {
            self.current = self.input_by_name.get(envelope.input).copied().unwrap_or(0);
            envelope.input.clone_into(&mut self.current_name);
        }
        match envelope.peer.and_then(|peer| self.names.host_of(peer)) {
            Some(name) => name.clone_into(self.peer_host.get_or_insert_default()),
            None => self.peer_host = None,
        }
        self.batchers.iter_mut().for_each(Batcher::end_run);
    }

    #[inline(always)]
    pub fn push(&mut self, envelope: &Envelope, message: Message, position: Position) {
        let InputPath { parser, filters, summaries, may_be_slow } = &mut self.inputs[self.current];
        let mut record = parser.parse(envelope, message, self.peer_host.as_deref());
        if *may_be_slow {
            self.link.beat();
        }
        if !filters.is_empty() {
            let (Verdict::Keep, filtered) = filters.apply(record) else { return };
            record = filtered;
        }
        let priority = record.priority();
        for summary in summaries.iter().filter(|summary| summary.selector.matches(priority)) {
            let batcher = &mut self.batchers[summary.batcher];
            if let Some(output) = summary.sole_taker {
                batcher.add(
                    envelope,
                    position,
                    output,
                    #[inline(always)]
                    |batch| batch.push_routed(&record, &[output]),
                );
                continue;
            }
            self.routers[summary.batcher].route(
                summary.choice,
                &record,
                #[inline(always)]
                |record, outputs| {
                    batcher.add_one_of(
                        envelope,
                        position,
                        outputs,
                        #[inline(always)]
                        |batch| batch.push_routed(record, outputs),
                    )
                },
            );
            batcher.end_message(position);
        }
        if summaries.is_empty() {
            self.strays += u64::from(self.current == 0);
        }
        self.taps.copy(&record);
    }

    pub fn flush(&mut self) {
        self.batchers.iter_mut().for_each(Batcher::flush);
        self.taps.flush();
        if let strays @ 1.. = std::mem::take(&mut self.strays) {
            tracing::warn!("no output takes {strays} messages that were queued for an input that is gone");
        }
    }

    pub fn has_given_up(&self) -> bool {
        self.batchers.iter().any(|batcher| batcher.sink.has_given_up())
    }

    pub fn tick(&mut self) {
        self.sinks().for_each(|sink| sink.tick());
        self.names.tick();
    }

    pub fn handle(&mut self, order: &Received) {
        self.sinks().for_each(|sink| sink.handle(order));
        self.names.handle(order);
        self.taps.handle(order);
    }

    pub fn sinks(&mut self) -> impl Iterator<Item = &mut Box<dyn Sink>> {
        self.batchers.iter_mut().map(|batcher| &mut batcher.sink)
    }
}

fn summaries(routes: &[Vec<Route>], routers: &[Router], input: &str) -> Vec<Summary> {
    let merge = |routes: &Vec<Route>| {
        let taking = routes.iter().filter(|route| route.takes_input(input));
        taking.fold(Selector::NONE, |merged, route| merged.union(&route.select))
    };
    let taking = routes.iter().map(merge).enumerate().filter(|(_, summary)| !summary.is_empty());
    let summary = |(batcher, selector): (usize, Selector)| {
        let choice = routers[batcher].of_input(input);
        Summary { batcher, selector, choice, sole_taker: routers[batcher].sole_taker(choice) }
    };
    taking.map(summary).collect()
}
