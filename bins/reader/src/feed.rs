//! Where a reader puts messages: into queues to workers, or straight into a worker of its own.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::rc::Rc;

use anyhow::{Context, Result};
use ringlog_queue::{Position, SourceId};
use ringlog_syslog::{Envelope, Message};

use super::waiting::{Occupancy, WaitingQueue};
use ringlog_child::{Batcher, ChildContext, MessageSink};

pub enum Feed {
    /// With several, each sender keeps to one, which keeps its order.
    Queues {
        batchers: Vec<Batcher>,
        current: usize,
        /// Each input's account, which is the same in every queue, and that of the current run.
        accounts: HashMap<String, u16>,
        account: (String, u16),
        occupancy: Rc<Occupancy>,
    },
    Direct(Box<dyn MessageSink>),
}

impl Feed {
    pub fn new(child: &mut ChildContext, worker: Option<Box<dyn MessageSink>>) -> Result<Self> {
        let assignment = child.assignment.clone();
        if let Some(worker) = worker {
            return Ok(Feed::Direct(worker));
        }
        let (queues, occupancy) = WaitingQueue::all(child)?;
        let inputs = &assignment.gives.first().context("a reader needs a queue")?.inputs;
        let batchers = queues.into_iter().map(|queue| Batcher::new(Box::new(queue), inputs.len())).collect();
        let accounts = inputs.iter().cloned().zip(0..).collect();
        Ok(Feed::Queues { batchers, current: 0, accounts, account: Default::default(), occupancy })
    }

    /// Nothing ever waits for a worker of the reader's own.
    pub fn occupancy(&self) -> Rc<Occupancy> {
        match self {
            Feed::Queues { occupancy, .. } => occupancy.clone(),
            Feed::Direct(_) => Rc::default(),
        }
    }

    /// Names the source of what follows, if a successor would replay it. Positions count only then.
    pub fn set_source(&mut self, source: Option<SourceId>) {
        match self {
            Feed::Queues { batchers, .. } => batchers.iter_mut().for_each(|batcher| batcher.set_source(source)),
            Feed::Direct(worker) => worker.set_source(source),
        }
    }

    /// The messages pushed from now on have this envelope.
    pub fn begin_run(&mut self, envelope: &Envelope) {
        match self {
            Feed::Queues { batchers, current, accounts, account, .. } => {
                if envelope.input != account.0 {
                    envelope.input.clone_into(&mut account.0);
                    account.1 = accounts[envelope.input];
                }
                if batchers.len() > 1 {
                    let mut hasher = DefaultHasher::new();
                    let uid = envelope.sender.map(|sender| sender.uid);
                    (envelope.input, envelope.peer, uid, envelope.file).hash(&mut hasher);
                    *current = hasher.finish() as usize % batchers.len();
                }
                batchers[*current].end_run();
            }
            Feed::Direct(worker) => worker.begin_run(envelope),
        }
    }

    /// Waits while the queue is full.
    #[inline(always)]
    pub fn push(&mut self, envelope: &Envelope, message: Message, position: Position) {
        match self {
            Feed::Queues { batchers, current, account, .. } => {
                batchers[*current]
                    .add(envelope, position, account.1, |batch| batch.push_message(message.bytes, message.truncated));
            }
            Feed::Direct(worker) => worker.push(envelope, message, position),
        }
    }

    /// Once this returns, what was pushed survives a SIGKILL.
    pub fn flush(&mut self) {
        match self {
            Feed::Queues { batchers, .. } => batchers.iter_mut().for_each(Batcher::flush),
            Feed::Direct(worker) => worker.flush(),
        }
    }

    pub fn worker(&mut self) -> Option<&mut dyn MessageSink> {
        match self {
            Feed::Queues { .. } => None,
            Feed::Direct(worker) => Some(&mut **worker),
        }
    }
}
