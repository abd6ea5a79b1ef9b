//! How full a reader's queues are, and with whose messages. The queues record this, and admission reads it.
//!
//! A successor starts with empty accounts, so a tenant gets its budget once more when its reader is replaced.

use std::cell::RefCell;
use std::collections::{HashMap, VecDeque};

use ringlog_plan::Tenant;
use ringlog_queue::Producer;
use ringlog_syslog::runs;

/// So many senders can each take their part of a ring's reserve.
const QUOTAS: u64 = 8;

#[derive(Default)]
pub struct Occupancy {
    pub queues: Vec<RefCell<Queue>>,
    /// The tenants that have a queue budget, and their indexes among all tenants.
    budgeted: HashMap<String, usize>,
    queued_bytes: RefCell<Vec<u64>>,
}

pub struct Queue {
    pub producer: Producer,
    /// Its consumer has stood still for so long that the ring's reserve is in use.
    pub congested: bool,
    charges: VecDeque<Charge>,
}

struct Charge {
    frame: u64,
    tenant: usize,
    bytes: u64,
}

impl Occupancy {
    pub fn new(producers: Vec<Producer>, tenants: &[Tenant]) -> Self {
        let queue = |producer| RefCell::new(Queue { producer, congested: false, charges: VecDeque::new() });
        let budgeted = tenants.iter().zip(0..).filter(|(tenant, _)| tenant.queue_budget.is_some());
        Occupancy {
            queues: producers.into_iter().map(queue).collect(),
            budgeted: budgeted.map(|(tenant, index)| (tenant.name.clone(), index)).collect(),
            queued_bytes: RefCell::new(vec![0; tenants.len()]),
        }
    }

    /// Accounts for what the consumers have finished.
    pub fn refresh(&self) {
        for mut queue in self.queues.iter().map(RefCell::borrow_mut) {
            queue.congested = queue.congested && queue.producer.room() < queue.producer.capacity() / 2;
            if queue.charges.is_empty() {
                continue;
            }
            let released = queue.producer.released().sequence();
            while let Some(charge) = queue.charges.pop_front_if(|charge| charge.frame < released) {
                self.queued_bytes.borrow_mut()[charge.tenant] -= charge.bytes;
            }
        }
    }

    pub fn defer_waking(&self, defers: bool) {
        self.queues.iter().for_each(|queue| queue.borrow_mut().producer.defer_waking(defers));
    }

    /// For a tenant that has a queue budget.
    pub fn queued_bytes(&self, tenant: usize) -> u64 {
        self.queued_bytes.borrow().get(tenant).copied().unwrap_or(0)
    }

    /// While a queue is congested, the bytes of its reserve that one local sender may take.
    pub fn quota(&self) -> Option<u64> {
        let congested = self.queues.iter().map(RefCell::borrow).filter(|queue| queue.congested);
        congested.map(|queue| queue.reserve() / QUOTAS).min()
    }

    /// While a queue is congested, its room but for a quarter of the reserve, which is kept for privileged auth lines.
    pub fn unprivileged_room(&self) -> Option<u64> {
        let congested = self.queues.iter().map(RefCell::borrow).filter(|queue| queue.congested);
        congested.map(|queue| queue.producer.room().saturating_sub(queue.reserve() / 4)).min()
    }

    /// Charges the frame that `queue` has just published to its tenants.
    pub fn charge(&self, queue: &mut Queue, batch: &[u8]) {
        if self.budgeted.is_empty() {
            return;
        }
        for run in runs(batch).map_while(Result::ok) {
            let Some(&tenant) = self.budgeted.get(run.envelope.tenant) else { continue };
            let bytes = run.messages().map_while(Result::ok).map(|message| message.bytes.len() as u64).sum();
            self.queued_bytes.borrow_mut()[tenant] += bytes;
            queue.charges.push_back(Charge { frame: queue.producer.published() - 1, tenant, bytes });
        }
    }
}

impl Queue {
    /// The part of the ring that is kept for quiet local senders.
    pub fn reserve(&self) -> u64 {
        self.producer.capacity() / 4
    }
}
