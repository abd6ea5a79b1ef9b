//! Gathers the status from the plan, the children and the queues.

use std::collections::HashMap;

use ringlog_ipc::status::{DaemonState, OutputStatus, ProcessStatus, QueueStatus, Status, oldest_age};
use ringlog_ipc::{Content, CounterKind};
use ringlog_plan::ProcessId;
use ringlog_queue::store::{StoredQueue, damage};

use crate::daemon::Daemon;

pub fn gather(daemon: &Daemon, state: DaemonState) -> Status {
    let Daemon { plan, config, children, .. } = daemon;
    let mut status = Status {
        state,
        version: env!("CARGO_PKG_VERSION").to_owned(),
        started: children.run as i64 / 1_000_000,
        updated: ringlog_sys::clock::now() / 1_000_000,
        model: plan.settings.model,
        reloads: config.reloads,
        reload_error: config.reload_error.clone(),
        refusal: config.reload_error.clone(),
        left_out: plan.warnings.iter().filter(|it| it.contains(ringlog_plan::FOR_NOW)).cloned().collect(),
        state_dir: Some(plan.settings.state_dir.clone()).filter(|path| path.to_str().is_some()),
        processes: process_statuses(daemon),
        inputs: plan.inputs.iter().map(|input| (input.name.clone(), Default::default())).collect(),
        outputs: plan.outputs.iter().map(|output| (output.name.clone(), OutputStatus::of(output))).collect(),
        queues: queue_statuses(daemon),
        senders: children.processes().find_map(|process| process.senders.clone()),
        ..Status::default()
    };
    add_counts(daemon, &mut status);
    for (queue, name) in status.queues.iter().flat_map(|queue| queue.outputs.iter().map(move |name| (queue, name))) {
        let Some(output) = status.outputs.get_mut(name) else { continue };
        output.queued_bytes = output.queued_bytes.saturating_add(queue.ring_bytes).saturating_add(queue.spool_bytes);
    }
    daemon.health.fill_in(children, &mut status);
    let mut of_readers = Vec::from_iter(children.processes().flat_map(|process| &process.input_faults));
    of_readers.sort();
    let of_readers = of_readers.into_iter().map(|((input, _), text)| (input.as_str(), text.clone()));
    for (name, text) in daemon.sources.faults().chain(of_readers) {
        status.inputs.get_mut(name).map(|input| input.error.get_or_insert(text));
    }
    status
}

fn add_counts(daemon: &Daemon, status: &mut Status) {
    let balances = Vec::from_iter(daemon.queues.iter().map(|(_, stored)| (stored, stored.balances())));
    let mut sums = daemon.counters();
    for (stored, balances) in &balances {
        stored.counts(balances, true).into_iter().for_each(|((kind, name), count)| sums.add(kind.into(), &name, count));
        let of_records = balances.iter().filter(|_| !stored.name.holds_messages());
        of_records.for_each(|(name, balance)| sums.add(CounterKind::InHand, name, balance.waiting));
    }
    daemon.queues.totals().for_each(|((kind, name), count)| sums.add((*kind).into(), name, count));
    sums.add(CounterKind::DamagedFiles, "", damage::count());
    sums.fill_in(status);
    for (name, drops) in daemon.sources.kernel_drops() {
        status.inputs.get_mut(name).into_iter().for_each(|input| input.kernel_dropped += drops);
    }
    daemon.own_log.fill_in(status);
}

fn process_statuses(daemon: &Daemon) -> Vec<ProcessStatus> {
    let blank = |ProcessId { role, pool, index }, pid, sandbox| ProcessStatus {
        role,
        pool,
        index,
        pid,
        restarts: 0,
        last_exit: None,
        user: None,
        sandbox,
    };
    let own_user = nix::unistd::geteuid().is_root().then(|| "root".to_owned());
    let children = daemon.children.iter().map(|slot| ProcessStatus {
        restarts: slot.restarts,
        last_exit: slot.last_exit.clone(),
        user: slot.assignment.process.user.as_ref().map(|user| user.name.clone()).or(own_user.clone()),
        sandbox: slot.process.as_ref().and_then(|process| process.sandbox.clone()).unwrap_or_default(),
        ..blank(slot.id().clone(), slot.pid().map(|pid| pid.as_raw()), Vec::new())
    });
    let sandbox = Vec::from_iter((daemon.confinement.has_filter == Some(true)).then(|| "seccomp".to_owned()));
    [blank(ProcessId::supervisor(), Some(std::process::id() as i32), sandbox)].into_iter().chain(children).collect()
}

fn queue_statuses(daemon: &Daemon) -> Vec<QueueStatus> {
    let consumers: HashMap<_, _> = daemon.children.taken_queues().map(|taken| (&taken.0.name, taken)).collect();
    let describe = |(name, stored): (&String, &StoredQueue)| {
        let (fill, taken, state_dir) = (stored.fill(), consumers.get(name), &daemon.plan.settings.state_dir);
        let outputs = match taken.map(|(queue, slot)| (&slot.assignment, &queue.content)) {
            Some((_, Content::Records(output))) => vec![output.clone()],
            Some((_, Content::FileRecords)) if stored.about.is_some() => {
                stored.about.iter().flat_map(|about| about.accounts().flatten().cloned()).collect()
            }
            Some((assignment, Content::FileRecords)) => assignment.files().map(|it| it.name.clone()).collect(),
            _ => Vec::new(),
        };
        QueueStatus {
            name: name.clone(),
            producer: stored.name.producer.clone(),
            consumer: taken.map(|(_, slot)| slot.id().to_string()),
            outputs,
            target: stored.name.target.strip_prefix("to.").unwrap_or(&stored.name.target).to_owned(),
            inherited: taken.is_some_and(|(queue, _)| queue.inherited),
            ring_size: fill.capacity,
            ring_bytes: fill.ring_bytes,
            spool_bytes: fill.spool_bytes,
            oldest_age_seconds: (!fill.is_empty()).then(|| oldest_age(stored, state_dir)).flatten(),
        }
    };
    daemon.queues.iter().map(describe).collect()
}
