//! The worker: takes messages from readers' queues, parses and filters each, and routes the record to the queues of
//! the outputs that take it. Next: `bins/output/src/files/mod.rs`.
//!
//! It holds its queues, and in model 3 the outputs too, and trusts no reader. It releases messages only once their
//! records are queued, so after a SIGKILL its successor goes through some again, and each batcher skips what it has.

mod names;
mod spilling;
mod tap;

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use anyhow::{Context, Result};
use names::Names;
use ringlog_child::{
    Batcher, ChildContext, FRAME_BYTES, IdleStrategy, InQueues, Link, MessageSink, Received, RoleLoop, Sink,
};
use ringlog_ipc::{Content, Drain, Route};
use ringlog_queue::{Position, SourceId};
use ringlog_sys::poll::PollSet;
use ringlog_syslog::{Choice, Envelope, FilterChain, Message, ParseSettings, Parser, Router, Selector, Verdict};
use spilling::SpillingQueue;
use tap::Taps;

/// The bytes taken from one queue before the next has its turn.
const TURN_BYTES: usize = 4 * FRAME_BYTES;

pub struct Worker {
    link: Rc<Link>,
    /// Shared, so that a frame can stay borrowed from it while its messages are pushed.
    in_queues: Rc<RefCell<InQueues>>,
    /// The first is for inputs that are no longer in the config, but still in an inherited queue.
    inputs: Vec<InputRules>,
    input_by_name: HashMap<String, usize>,
    current: usize,
    current_name: String,
    peer_host: Option<String>,
    batchers: Vec<Batcher>,
    /// One for each batcher.
    routers: Vec<Router>,
    /// The messages of inputs that are gone, which no output took, since they were last announced.
    unrouted: u64,
    names: Names,
    taps: Taps,
}

/// How one input's messages are treated.
struct InputRules {
    parser: Parser,
    filters: FilterChain,
    targets: Vec<Target>,
    /// It or an output behind it has filters, over which one record can take long.
    may_be_slow: bool,
}

/// A batcher that takes an input.
struct Target {
    batcher: usize,
    /// Those of the outputs behind it, merged.
    selector: Selector,
    choice: Choice,
    /// Where there is one, the selector has decided all.
    sole_output: Option<u16>,
}

impl Worker {
    /// `direct` are the outputs that this process writes itself, with what each takes.
    pub fn new(child: &mut ChildContext, direct: Vec<(Box<dyn Sink>, Vec<Route>)>) -> Result<Self> {
        let in_queues = Rc::new(RefCell::new(InQueues::new(child, &Content::Messages)?));
        let assignment = child.assignment.clone();
        let mut sinks: Vec<(Box<dyn Sink>, _)> = Vec::new();
        for queue in &assignment.gives {
            sinks.push((Box::new(SpillingQueue::new(child, queue)?), queue.routes.clone()));
        }
        let batched = sinks.into_iter().chain(direct).map(|(sink, routes)| (Batcher::new(sink, routes.len()), routes));
        let (batchers, routes): (Vec<_>, Vec<_>) = batched.unzip();
        let routers: Vec<Router> = routes.iter().map(|routes| Router::new(routes)).collect();
        let rules = |name: &str, settings: &ParseSettings, filters| -> Result<InputRules> {
            let parser = Parser::new(settings, &assignment.hostname, child.zone.clone());
            let parser = parser.with_context(|| format!("input {name}"))?;
            let (filters, targets) = (FilterChain::new(filters), targets(&routes, &routers, name));
            let tests = |target: &Target| target.sole_output.is_none() && routers[target.batcher].has_filters();
            let may_be_slow = !filters.is_empty() || targets.iter().any(tests);
            Ok(InputRules { parser, filters, targets, may_be_slow })
        };
        let mut inputs = vec![rules("", &ParseSettings::default(), &[])?];
        for input in &assignment.inputs {
            inputs.push(rules(&input.name, &input.parse, &input.filters)?);
        }
        Ok(Worker {
            link: child.link.clone(),
            in_queues,
            inputs,
            input_by_name: assignment.inputs.iter().map(|input| input.name.clone()).zip(1..).collect(),
            current: 0,
            current_name: String::new(),
            peer_host: None,
            batchers,
            routers,
            unrouted: 0,
            names: Names::new(child),
            taps: Taps::default(),
        })
    }

    fn sinks(&mut self) -> impl Iterator<Item = &mut Box<dyn Sink>> {
        self.batchers.iter_mut().map(|batcher| &mut batcher.sink)
    }

    fn has_given_up(&self) -> bool {
        self.batchers.iter().any(|batcher| batcher.sink.has_given_up())
    }
}

impl RoleLoop for Worker {
    fn step(&mut self) -> Result<usize> {
        self.sinks().for_each(|sink| sink.tick());
        self.names.tick();
        let in_queues = self.in_queues.clone();
        let mut in_queues = in_queues.borrow_mut();
        let Some(queue) = in_queues.next_queue().filter(|_| !self.has_given_up()) else { return Ok(0) };
        let (records, end) = in_queues.take_turn(queue, TURN_BYTES, |delivery| {
            self.set_source(Some(delivery.source));
            for (first, run) in delivery.runs() {
                self.begin_run(&run.envelope);
                delivery.visit(first, run.messages(), |position, message| {
                    self.push(&run.envelope, message, position);
                });
            }
        });
        self.flush();
        if let Some(end) = end.filter(|_| !self.has_given_up()) {
            in_queues.release(queue, end);
        }
        Ok(records)
    }

    fn register(&mut self, poll: &mut PollSet) {
        self.in_queues.borrow_mut().register(poll);
        self.sinks().for_each(|sink| sink.register(poll));
    }

    fn handle(&mut self, received: &Received) {
        self.sinks().for_each(|sink| sink.handle(received));
        self.names.handle(received);
        self.taps.handle(received);
    }

    fn begin_drain(&mut self, drain: &Drain) {
        self.in_queues.borrow_mut().begin_drain(drain);
        self.sinks().for_each(|sink| sink.begin_drain(drain));
    }

    fn idle_strategy(&self) -> IdleStrategy {
        self.in_queues.borrow().idle_strategy()
    }

    fn is_drained(&mut self) -> bool {
        (self.in_queues.borrow().is_drained() || self.has_given_up()) && self.sinks().all(|sink| sink.is_drained())
    }
}

impl MessageSink for Worker {
    fn set_source(&mut self, source: Option<SourceId>) {
        self.batchers.iter_mut().for_each(|batcher| batcher.set_source(source));
    }

    fn begin_run(&mut self, envelope: &Envelope) {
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
    fn push(&mut self, envelope: &Envelope, message: Message, position: Position) {
        let InputRules { parser, filters, targets, may_be_slow } = &mut self.inputs[self.current];
        let mut record = parser.parse(envelope, message, self.peer_host.as_deref());
        if *may_be_slow {
            self.link.beat();
        }
        if !filters.is_empty() {
            let (Verdict::Keep, filtered) = filters.apply(record) else { return };
            record = filtered;
        }
        let priority = record.priority();
        for target in targets.iter().filter(|target| target.selector.matches(priority)) {
            let batcher = &mut self.batchers[target.batcher];
            if let Some(output) = target.sole_output {
                batcher.add(
                    envelope,
                    position,
                    output,
                    #[inline(always)]
                    |batch| batch.push_routed(&record, &[output]),
                );
                continue;
            }
            self.routers[target.batcher].route(
                target.choice,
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
        if targets.is_empty() {
            self.unrouted += u64::from(self.current == 0);
        }
        self.taps.copy(&record);
    }

    fn flush(&mut self) {
        self.batchers.iter_mut().for_each(Batcher::flush);
        self.taps.flush();
        if let unrouted @ 1.. = std::mem::take(&mut self.unrouted) {
            tracing::warn!("no output takes {unrouted} messages that were queued for an input that is gone");
        }
    }
}

fn targets(routes: &[Vec<Route>], routers: &[Router], input: &str) -> Vec<Target> {
    let merge = |routes: &Vec<Route>| {
        let taking = routes.iter().filter(|route| route.takes_input(input));
        taking.fold(Selector::NONE, |merged, route| merged.union(&route.select))
    };
    let taking = routes.iter().map(merge).enumerate().filter(|(_, selector)| !selector.is_empty());
    let target = |(batcher, selector): (usize, Selector)| {
        let choice = routers[batcher].of_input(input);
        Target { batcher, selector, choice, sole_output: routers[batcher].sole_output(choice) }
    };
    taking.map(target).collect()
}
