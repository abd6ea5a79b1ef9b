//! Gathers the status from the plan, the children's pages, the ledger and the queues.

use std::collections::HashMap;

use ringlog_plan::{Destination, INTERNAL_INPUT, ProcessId, Role};

use super::Supervisor;
use ringlog_ipc::status::{DaemonState, ProcessStatus, QueueStatus, Status};
use ringlog_ipc::{Content, CounterKind};
use ringlog_queue::store::StoredQueue;

impl Supervisor {
    pub(super) fn status(&self) -> Status {
        let mut status = Status {
            state: match &self.changeover {
                None => DaemonState::Running,
                Some(_) if self.is_stopping() => DaemonState::Stopping,
                Some(_) => DaemonState::Reloading,
            },
            version: env!("CARGO_PKG_VERSION").to_owned(),
            started: self.ledger.started,
            updated: ringlog_sys::clock::now() / 1_000_000,
            model: self.plan.settings.model,
            reloads: self.ledger.reloads,
            refusal: self.ledger.refusal.clone(),
            state_dir: Some(self.plan.settings.state_dir.clone()).filter(|path| path.to_str().is_some()),
            processes: self.process_statuses(),
            inputs: self.plan.inputs.iter().map(|input| (input.name.clone(), Default::default())).collect(),
            outputs: self.plan.outputs.iter().map(|output| (output.name.clone(), Default::default())).collect(),
            queues: self.queue_statuses(),
            damaged_files: 0,
        };
        self.add_counts(&mut status);
        for queue in &status.queues {
            for name in &queue.outputs {
                let Some(output) = status.outputs.get_mut(name) else { continue };
                output.queued_bytes =
                    output.queued_bytes.saturating_add(queue.ring_bytes).saturating_add(queue.spool_bytes);
            }
        }
        self.add_health(&mut status);
        self.add_input_faults(&mut status);
        status
    }

    fn add_counts(&self, status: &mut Status) {
        let mut sums: HashMap<(CounterKind, &str), u64> = HashMap::new();
        let balances: Vec<_> = self.queues.iter().map(|(_, stored)| (stored, stored.balances())).collect();
        let of_queues: Vec<_> = balances.iter().flat_map(|(stored, balances)| stored.counts(balances, true)).collect();
        let of_records = balances.iter().filter(|(stored, _)| !stored.name.holds_messages()).flat_map(|(_, each)| each);
        let waiting = of_records.map(|(name, balance)| ((CounterKind::InHand, name.as_str()), balance.waiting));
        let live = self.slots.iter().filter_map(|slot| slot.process.as_ref()).flat_map(|process| process.page.counts());
        let all = live.chain(self.ledger.totals());
        let of_queues = self.queues.totals().chain(of_queues.iter().map(|(key, n)| (key, *n)));
        let of_queues = of_queues.map(|((kind, name), count)| (((*kind).into(), name.as_str()), count));
        for (key, count) in
            all.map(|((kind, name), count)| ((*kind, name.as_str()), count)).chain(of_queues).chain(waiting)
        {
            let sum = sums.entry(key).or_default();
            *sum = sum.saturating_add(count);
        }
        let sum = |kind, name: &str| sums.get(&(kind, name)).copied().unwrap_or(0);
        status.damaged_files = sum(CounterKind::DamagedFiles, "").saturating_add(ringlog_queue::store::damage::count());
        for (name, input) in &mut status.inputs {
            [input.received, input.dropped, input.connections] =
                [CounterKind::Received, CounterKind::InputDropped, CounterKind::Connections]
                    .map(|kind| sum(kind, name));
        }
        for (name, output) in &mut status.outputs {
            let sum = |kind| sum(kind, name);
            let net = |more, less| sum(more).saturating_sub(sum(less));
            (output.routed, output.dropped) = (sum(CounterKind::Routed), sum(CounterKind::OutputDropped));
            // What is skipped and was never early in this run was delivered by an earlier one.
            output.written = sum(CounterKind::Written).saturating_add(net(CounterKind::Skipped, CounterKind::Early));
            let held = sum(CounterKind::InHand).saturating_add(net(CounterKind::Diverted, CounterKind::Resumed));
            output.queued = held.saturating_sub(net(CounterKind::Early, CounterKind::Skipped));
        }
        for (name, drops) in self.sources.kernel_drops() {
            status.inputs.get_mut(name).into_iter().for_each(|input| input.kernel_dropped += drops);
        }
        if let Some(own) = status.inputs.get_mut(INTERNAL_INPUT) {
            (own.received, own.dropped) = self.diagnostics.counts();
        }
    }

    fn process_statuses(&self) -> Vec<ProcessStatus> {
        let blank = |id: &ProcessId| {
            let (role, pool, index): (Role, _, _) = (id.role, id.pool.clone(), id.index);
            ProcessStatus {
                role,
                pool,
                index,
                pid: None,
                restarts: 0,
                last_exit: None,
                user: None,
                sandbox: Vec::new(),
            }
        };
        let children = self.slots.iter().map(|slot| ProcessStatus {
            pid: slot.process.as_ref().map(|process| process.pid.as_raw()),
            restarts: slot.restarts,
            last_exit: slot.last_exit.clone(),
            user: slot.assignment.process.user.as_ref().map(|user| user.name.clone()),
            sandbox: slot.process.as_ref().and_then(|process| process.sandbox.clone()).unwrap_or_default(),
            ..blank(slot.id())
        });
        let own = ProcessStatus { pid: Some(std::process::id() as i32), ..blank(&ProcessId::supervisor()) };
        std::iter::once(own).chain(children).collect()
    }

    fn queue_statuses(&self) -> Vec<QueueStatus> {
        let takers = self
            .slots
            .iter()
            .flat_map(|slot| slot.assignment.takes.iter().map(move |queue| (&queue.name, (slot, queue))));
        let takers: HashMap<_, _> = takers.collect();
        let describe = |(name, stored): (&String, &StoredQueue)| {
            let (fill, taker) = (stored.fill(), takers.get(name));
            let outputs = match taker.map(|(slot, queue)| (&slot.assignment, &queue.content)) {
                Some((_, Content::Records(output))) => vec![output.clone()],
                Some((_, Content::FileRecords)) if stored.about.is_some() => {
                    stored.about.iter().flat_map(|about| about.accounts().flatten().cloned()).collect()
                }
                Some((assignment, Content::FileRecords)) => {
                    let files = assignment.outputs.iter().filter(|o| matches!(o.to, Destination::File(_)));
                    files.map(|output| output.name.clone()).collect()
                }
                _ => Vec::new(),
            };
            QueueStatus {
                name: name.clone(),
                producer: stored.name.producer.clone(),
                consumer: taker.map(|(slot, _)| slot.id().to_string()),
                outputs,
                target: stored.name.target.strip_prefix("to.").unwrap_or(&stored.name.target).to_owned(),
                inherited: taker.is_some_and(|(_, queue)| queue.inherited),
                ring_size: fill.capacity,
                ring_bytes: fill.ring_bytes,
                spool_bytes: fill.spool_bytes,
            }
        };
        self.queues.iter().map(describe).collect()
    }
}
