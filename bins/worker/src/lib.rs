//! The worker: takes messages from readers, and gives records to outputs.
//!
//! It holds its queues, and in model 3 the outputs too, and trusts no reader. It releases messages only once their
//! records are queued, so after a SIGKILL its successor goes through some again, and each batcher skips what it has.

mod names;
mod spilling;
mod stage;
mod tap;

use anyhow::Result;
use ringlog_queue::{Position, SourceId};
use ringlog_sys::poll::PollSet;
use ringlog_syslog::{Envelope, Message};

use stage::Stage;

use ringlog_child::{ChildContext, FRAME_BYTES, IdleStrategy, InQueues, MessageSink, Received, RoleLoop, Sink};
use ringlog_ipc::{Content, Drain, Route};

/// The bytes taken from one queue before the next has its turn.
const TURN_BYTES: usize = 4 * FRAME_BYTES;

pub struct Worker {
    in_queues: InQueues,
    stage: Stage,
}

impl Worker {
    /// `direct` are the outputs that this process writes itself, with what each takes.
    pub fn new(child: &mut ChildContext, direct: Vec<(Box<dyn Sink>, Vec<Route>)>) -> Result<Self> {
        Ok(Worker { in_queues: InQueues::new(child, &Content::Messages)?, stage: Stage::new(child, direct)? })
    }
}

impl MessageSink for Worker {
    fn set_source(&mut self, source: Option<SourceId>) {
        self.stage.set_source(source);
    }

    fn begin_run(&mut self, envelope: &Envelope) {
        self.stage.begin_run(envelope);
    }

    fn push(&mut self, envelope: &Envelope, message: Message, position: Position) {
        self.stage.push(envelope, message, position);
    }

    fn flush(&mut self) {
        self.stage.flush();
    }
}

impl RoleLoop for Worker {
    fn step(&mut self) -> Result<usize> {
        self.stage.tick();
        let Some(queue) = self.in_queues.next_queue().filter(|_| !self.stage.has_given_up()) else { return Ok(0) };
        let (records, end) = self.in_queues.take_turn(queue, TURN_BYTES, |delivery| {
            self.stage.set_source(Some(delivery.source));
            for (first, run) in delivery.runs() {
                self.stage.begin_run(&run.envelope);
                delivery.visit(first, run.messages(), |position, message| {
                    self.stage.push(&run.envelope, message, position);
                });
            }
        });
        self.stage.flush();
        if let Some(end) = end.filter(|_| !self.stage.has_given_up()) {
            self.in_queues.release(queue, end);
        }
        Ok(records)
    }

    fn register(&mut self, poll: &mut PollSet) {
        self.in_queues.register(poll);
        self.stage.sinks().for_each(|sink| sink.register(poll));
    }

    fn handle(&mut self, order: &Received) {
        self.stage.handle(order);
    }

    fn begin_drain(&mut self, drain: &Drain) {
        self.in_queues.begin_drain(drain);
        self.stage.sinks().for_each(|sink| sink.begin_drain(drain));
    }

    fn idle_strategy(&self) -> IdleStrategy {
        self.in_queues.idle_strategy()
    }

    fn is_drained(&mut self) -> bool {
        (self.in_queues.is_drained() || self.stage.has_given_up()) && self.stage.sinks().all(|sink| sink.is_drained())
    }
}
