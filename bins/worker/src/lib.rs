//! The worker: takes messages from readers' queues, parses each, and runs the rule program, which puts the record into
//! the queues of the outputs that take it. Next: `bins/output/src/files/mod.rs`.
//!
//! It holds its queues, and in model 3 the outputs too, and trusts no reader. It releases messages only once their
//! records are queued, so after a SIGKILL its successor goes through some again, and each batcher skips what it has.

mod dispatch;
mod names;
mod shortcut;
mod spilling;
mod tap;

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use anyhow::{Context, Result};
use dispatch::Dispatch;
use names::Names;
use ringlog_child::{
    Batcher, ChildContext, Delivery, FRAME_BYTES, InQueues, Link, MessageSink, Received, RoleLoop, Sink,
};
use ringlog_ipc::{Content, Drain, Route};
use ringlog_queue::{Position, SourceId};
use ringlog_sys::poll::PollSet;
use ringlog_syslog::{Entry, Envelope, Filter, Message, ParseSettings, Parser, Program, Run};
use shortcut::Shortcut;
use spilling::SpillingQueue;

/// The bytes taken from one queue before the next has its turn.
const TURN_BYTES: usize = 4 * FRAME_BYTES;
/// A turn ends with a frame and a wake-up for each output's queue, so with many queues it is longer.
const TURN_BYTES_A_QUEUE: usize = 4096;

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
    program: Program,
    dispatch: Dispatch,
    /// Where no replay can follow, a count stands in for the messages' positions in their seeds and serial numbers.
    unreplayed: Option<u64>,
    /// What the serial numbers of the current source's messages count from.
    first_serial: u64,
    /// Stands in for the source where there is none.
    own_source: SourceId,
    /// Otherwise only the records that meet filters get a serial number, since those may ask for an id.
    numbers_all: bool,
    /// The messages of inputs that are gone, which no output took, since they were last announced.
    unrouted: u64,
    names: Names,
}

/// How one input's messages are treated.
struct InputRules {
    parser: Parser,
    entry: Entry,
    /// Where selectors decide all, the program is not needed.
    shortcut: Option<Shortcut>,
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
        sinks.extend(direct);
        let (mut dispatch, routes) = Dispatch::new(sinks, &assignment.output_order);
        for (copies, queue) in dispatch.copies.iter_mut().zip(&assignment.gives) {
            *copies = matches!(queue.content, Content::Records(_)).then_some(0);
        }
        let tables = child.take_tables()?;
        // Many patterns take long to compile, and a successor would only begin again.
        let mut program = child.link.slowly(|| Program::new(&assignment.rules, routes, tables, child.zone.clone()));
        let mut rules = |name: &str, settings: &ParseSettings, filters: &[Filter], implied| -> Result<InputRules> {
            let parser = Parser::new(settings, &assignment.hostname, child.zone.clone());
            let parser = parser.with_context(|| format!("input {name}"))?;
            let entry = child.link.slowly(|| program.add_input(name, filters, implied));
            let shortcut = program
                .plain_outputs(entry)
                .map(|outputs| Shortcut::new(outputs, &dispatch.places))
                .filter(|_| !name.is_empty());
            Ok(InputRules { parser, entry, shortcut })
        };
        let mut inputs = vec![rules("", &ParseSettings::default(), &[], 0)?];
        for input in &assignment.inputs {
            let filters = input.filters_before(&assignment.rules);
            inputs.push(rules(&input.name, &input.parse, filters, input.built_in_filters())?);
        }
        dispatch.count_rules_of(&program, child);
        let own_source = SourceId(ringlog_sys::process::random()?);
        Ok(Worker {
            link: child.link.clone(),
            in_queues,
            inputs,
            input_by_name: assignment.inputs.iter().map(|input| input.name.clone()).zip(1..).collect(),
            current: 0,
            current_name: String::new(),
            peer_host: None,
            program,
            dispatch,
            unreplayed: Some(0),
            first_serial: own_source.first_serial(),
            own_source,
            numbers_all: assignment.numbers_records,
            unrouted: 0,
            names: Names::new(child),
        })
    }

    /// Most messages have the usual header and meet only selectors. A loop that does just that is far shorter.
    #[inline(never)]
    fn push_run(&mut self, delivery: &Delivery, first: u32, run: &Run) {
        let is_plain = self.peer_host.is_none() && self.dispatch.taps.is_empty();
        let first_serial = self.numbers_all.then_some(self.first_serial);
        delivery.visit(first, run.messages(), |position, message| {
            if let (true, InputRules { parser, shortcut: Some(shortcut), .. }) =
                (is_plain, &mut self.inputs[self.current])
                && parser.parse_usual(
                    &run.envelope,
                    message,
                    #[inline(always)]
                    |record| {
                        let record = record.with_serial(first_serial.map_or(0, |first| first.wrapping_add(position.0)));
                        shortcut.route(&record, position, &mut self.dispatch.batchers)
                    },
                )
            {
                return;
            }
            self.push(&run.envelope, message, position);
        });
    }

    fn sinks(&mut self) -> impl Iterator<Item = &mut Box<dyn Sink>> {
        self.dispatch.batchers.iter_mut().map(|batcher| &mut batcher.sink)
    }

    fn has_given_up(&self) -> bool {
        self.dispatch.batchers.iter().any(|batcher| batcher.sink.has_given_up())
    }
}

impl RoleLoop for Worker {
    fn step(&mut self) -> Result<usize> {
        self.sinks().for_each(|sink| sink.tick());
        self.names.tick();
        let in_queues = self.in_queues.clone();
        let mut in_queues = in_queues.borrow_mut();
        let Some(queue) = in_queues.next_queue().filter(|_| !self.has_given_up()) else { return Ok(0) };
        let turn_bytes = TURN_BYTES.max(TURN_BYTES_A_QUEUE * self.dispatch.batchers.len());
        let (records, end) = in_queues.take_turn(queue, turn_bytes, |delivery| {
            self.set_source(Some(delivery.source));
            for (first, run) in delivery.runs() {
                self.begin_run(&run.envelope);
                self.push_run(delivery, first, &run);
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
        self.dispatch.taps.handle(received);
    }

    fn begin_drain(&mut self, drain: &Drain) {
        self.in_queues.borrow_mut().begin_drain(drain);
        self.sinks().for_each(|sink| sink.begin_drain(drain));
    }

    fn shrink(&mut self) -> bool {
        self.in_queues.borrow_mut().shrink();
        self.dispatch.batchers.iter_mut().fold(true, |all, batcher| batcher.shrink() & all)
    }

    fn is_drained(&mut self) -> bool {
        (self.in_queues.borrow().is_drained() || self.has_given_up()) && self.sinks().all(|sink| sink.is_drained())
    }
}

impl MessageSink for Worker {
    fn set_source(&mut self, source: Option<SourceId>) {
        self.unreplayed = source.is_none().then(|| self.unreplayed.unwrap_or(0));
        self.first_serial = source.unwrap_or(self.own_source).first_serial();
        self.dispatch.batchers.iter_mut().for_each(|batcher| batcher.set_source(source));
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
        self.dispatch.batchers.iter_mut().for_each(Batcher::end_run);
    }

    #[inline(never)]
    fn push(&mut self, envelope: &Envelope, message: Message, position: Position) {
        let InputRules { parser, entry, shortcut } = &mut self.inputs[self.current];
        self.unreplayed = self.unreplayed.map(|count| count + 1);
        let number = self.unreplayed.unwrap_or(position.0);
        let serial = if self.numbers_all || shortcut.is_none() { self.first_serial.wrapping_add(number) } else { 0 };
        let record = parser.parse(envelope, message, self.peer_host.as_deref()).with_serial(serial);
        if let Some(shortcut) = shortcut {
            shortcut.route(&record, position, &mut self.dispatch.batchers);
            return self.dispatch.taps.copy(&record);
        }
        // One record can take long over its filters.
        self.link.beat();
        let seed = number ^ (envelope.received as u64).rotate_left(40);
        self.dispatch.begin_message(position);
        self.program.run(*entry, &record, seed, &mut self.dispatch);
        if !self.dispatch.end_message() && self.current == 0 {
            self.unrouted += 1;
        }
    }

    fn flush(&mut self) {
        self.dispatch.batchers.iter_mut().for_each(Batcher::flush);
        self.dispatch.taps.flush();
        if let unrouted @ 1.. = std::mem::take(&mut self.unrouted) {
            tracing::warn!("no output takes {unrouted} messages that were queued for an input that is gone");
        }
    }
}
