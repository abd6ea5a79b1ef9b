//! Where a reader puts messages: into queues to workers, or straight into a worker of its own.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::rc::Rc;

use anyhow::Result;
use ringlog_queue::{Position, SourceId};
use ringlog_syslog::{Envelope, Message};

use super::waiting::{Backlog, WaitingQueue};
use crate::child::{Kit, Outlet};
use crate::worker::FedWorker;

pub enum Feed {
    /// With several, each sender keeps to one, which keeps its order.
    Queues {
        outlets: Vec<Outlet>,
        current: usize,
        backlog: Rc<Backlog>,
    },
    Direct(Box<FedWorker>),
}

impl Feed {
    pub fn new(kit: &mut Kit) -> Result<Self> {
        let assignment = kit.assignment.clone();
        if assignment.process.parses {
            return Ok(Feed::Direct(Box::new(FedWorker::new(kit)?)));
        }
        let (queues, backlog) = WaitingQueue::all(kit)?;
        let outlets = queues.into_iter().map(|queue| Outlet::new(Box::new(queue))).collect();
        Ok(Feed::Queues { outlets, current: 0, backlog })
    }

    /// Nothing ever waits for a worker of the reader's own.
    pub fn backlog(&self) -> Rc<Backlog> {
        match self {
            Feed::Queues { backlog, .. } => backlog.clone(),
            Feed::Direct(_) => Rc::default(),
        }
    }

    /// Names the source of what follows, if a successor would replay it. Positions count only then.
    pub fn set_source(&mut self, source: Option<SourceId>) {
        match self {
            Feed::Queues { outlets, .. } => outlets.iter_mut().for_each(|outlet| outlet.set_source(source)),
            Feed::Direct(fed) => fed.worker.set_source(source),
        }
    }

    /// The messages pushed from now on have this envelope.
    pub fn begin_run(&mut self, envelope: &Envelope) {
        match self {
            Feed::Queues { outlets, current, .. } => {
                if outlets.len() > 1 {
                    let mut hasher = DefaultHasher::new();
                    let uid = envelope.sender.map(|sender| sender.uid);
                    (envelope.input, envelope.peer, uid, envelope.file).hash(&mut hasher);
                    *current = hasher.finish() as usize % outlets.len();
                }
                outlets[*current].end_run();
            }
            Feed::Direct(fed) => fed.worker.begin_run(envelope),
        }
    }

    /// Waits while the queue is full.
    #[inline(always)]
    pub fn push(&mut self, envelope: &Envelope, message: Message, position: Position) {
        match self {
            Feed::Queues { outlets, current, .. } => {
                outlets[*current].add(envelope, position, |batch| batch.push_message(message.bytes, message.truncated));
            }
            Feed::Direct(fed) => fed.push(envelope, message, position),
        }
    }

    /// Once this returns, what was pushed survives a SIGKILL.
    pub fn flush(&mut self) {
        match self {
            Feed::Queues { outlets, .. } => outlets.iter_mut().for_each(Outlet::flush),
            Feed::Direct(fed) => fed.worker.flush(),
        }
    }

    pub fn worker(&mut self) -> Option<&mut FedWorker> {
        match self {
            Feed::Queues { .. } => None,
            Feed::Direct(fed) => Some(fed),
        }
    }
}
