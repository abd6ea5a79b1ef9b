//! The worker: takes messages from readers, and gives records to outputs.
//!
//! It holds its queues, and in model 3 the outputs too, and trusts no reader. It releases messages only once their
//! records are queued, so after a SIGKILL its successor goes through some again, and each outlet skips what it has.

mod names;
mod spilling;
mod stage;
mod tap;

use anyhow::Result;
use ringlog_queue::Position;
use ringlog_sys::poll::PollSet;
use ringlog_syslog::{Envelope, Message};

pub use stage::Stage;

use crate::child::{FRAME_BYTES, Intake, Kit, Received, Rest, RoleLoop};
use crate::protocol::{Content, Drain};

/// The bytes taken from one queue before the next has its turn.
const TURN_BYTES: usize = 4 * FRAME_BYTES;

pub struct Worker {
    intake: Intake,
    pub stage: Stage,
}

pub fn start(kit: &mut Kit) -> Result<Box<dyn RoleLoop>> {
    Ok(Box::new(Worker::new(kit)?))
}

impl Worker {
    pub fn new(kit: &mut Kit) -> Result<Self> {
        Ok(Worker { intake: Intake::new(kit, &Content::Messages)?, stage: Stage::new(kit)? })
    }

    /// For a reader's own messages. It keeps the parser out of the reader's loop, which mostly has none.
    #[inline(never)]
    pub fn push(&mut self, envelope: &Envelope, message: Message, position: Position) {
        self.stage.push(envelope, message, position);
    }
}

impl RoleLoop for Worker {
    fn step(&mut self) -> Result<usize> {
        self.stage.tick();
        let Some(queue) = self.intake.next_queue().filter(|_| !self.stage.has_given_up()) else { return Ok(0) };
        let (records, end) = self.intake.take_turn(queue, TURN_BYTES, |delivery| {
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
            self.intake.release(queue, end);
        }
        Ok(records)
    }

    fn register(&mut self, poll: &mut PollSet) {
        self.intake.register(poll);
        self.stage.sinks().for_each(|sink| sink.register(poll));
    }

    fn handle(&mut self, order: &Received) {
        self.stage.handle(order);
    }

    fn begin_drain(&mut self, drain: &Drain) {
        self.intake.begin_drain(drain);
        self.stage.sinks().for_each(|sink| sink.begin_drain(drain));
    }

    fn rest(&self) -> Rest {
        self.intake.rest()
    }

    fn is_drained(&mut self) -> bool {
        (self.intake.is_drained() || self.stage.has_given_up()) && self.stage.sinks().all(|sink| sink.is_drained())
    }
}
