//! The worker: takes messages from readers, and gives records to outputs.
//!
//! It holds its queues and nothing else, and trusts no reader. It releases messages only once their records are
//! queued, so after a SIGKILL its successor goes through some again, and each outlet skips what it already has.

mod names;
mod spilling;
mod stage;
mod tap;

use anyhow::Result;
use ringlog_queue::Position;
use ringlog_sys::watch::Watch;
use ringlog_syslog::{Envelope, Message};

pub use stage::Worker;

use crate::child::{FRAME_BYTES, Intake, Kit, Received, Role};
use crate::protocol::{Content, Drain};

/// The bytes taken from one queue before the next has its turn.
const TURN_BYTES: usize = 4 * FRAME_BYTES;

/// A worker with the queues that feed it.
pub struct FedWorker {
    intake: Intake,
    pub worker: Worker,
}

pub fn start(kit: &mut Kit) -> Result<Box<dyn Role>> {
    Ok(Box::new(FedWorker::new(kit)?))
}

impl FedWorker {
    pub fn new(kit: &mut Kit) -> Result<Self> {
        Ok(FedWorker { intake: Intake::new(kit, &Content::Messages)?, worker: Worker::new(kit)? })
    }

    /// For a reader's own messages. It keeps the parser out of the reader's loop, which mostly has none.
    #[inline(never)]
    pub fn push(&mut self, envelope: &Envelope, message: Message, position: Position) {
        self.worker.push(envelope, message, position);
    }
}

impl Role for FedWorker {
    fn step(&mut self) -> Result<usize> {
        self.worker.tend();
        let Some(queue) = self.intake.next_queue() else { return Ok(0) };
        let (mut bytes, mut records, mut end) = (0, 0, None);
        while bytes < TURN_BYTES {
            let Some(delivery) = self.intake.take(queue) else { break };
            self.worker.set_source(Some(delivery.source));
            for (first, run) in delivery.runs() {
                self.worker.begin_run(&run.envelope);
                delivery.visit(first, run.messages(), |position, message| {
                    self.worker.push(&run.envelope, message, position);
                });
            }
            bytes += delivery.batch.len().max(64);
            records += delivery.frame.records.len();
            end = Some(delivery.frame.end);
        }
        self.worker.flush();
        if let Some(end) = end {
            self.intake.release(queue, end);
        }
        Ok(records)
    }

    fn watch(&mut self, watch: &mut Watch) {
        self.intake.watch(watch);
        self.worker.sinks().for_each(|sink| sink.watch(watch));
    }

    fn obey(&mut self, order: &Received) {
        self.worker.obey(order);
    }

    fn begin_drain(&mut self, drain: &Drain) {
        self.intake.begin_drain(drain);
        self.worker.sinks().for_each(|sink| sink.begin_drain(drain));
    }

    fn is_drained(&mut self) -> bool {
        self.intake.is_drained() && self.worker.sinks().all(|sink| sink.is_drained())
    }
}
