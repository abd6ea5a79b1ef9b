//! From a plan to its stored queues, and to each child's assignment.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result};
use ringlog_plan::{Feeds, Output, Plan, Process, Queue, Role};
use ringlog_queue::store::scratch::HELD_FILE_BYTES;
use ringlog_queue::store::{About, QueueStore};

use crate::index::IndexSettings;
use crate::inheritance::{content, heir};
use crate::monitor::MonitorJob;
use crate::{Assignment, CarriedInput, Content, Descriptor, GivenQueue, Route, TakenQueue};

/// `names` has the stored name of each of the plan's queues.
pub fn assignments(plan: &Plan, names: &[String], store: &QueueStore) -> Vec<Assignment> {
    let outputs: HashMap<&str, &Output> = plan.outputs.iter().map(|output| (&*output.name, output)).collect();
    let planned = || plan.queues.iter().zip(names);
    let left_behind = store.iter().filter(|(name, _)| !names.contains(name));
    let inherited: Vec<_> = left_behind.filter_map(|(name, stored)| Some((name, heir(stored, plan)?))).collect();
    let taken_queue = |name: &String, content: Content, inherited, spool: Option<_>| {
        let (stored, spool) = (store.get(name), spool.filter(|_| content == Content::FileRecords));
        let about = stored.and_then(|stored| stored.about.as_ref());
        TakenQueue {
            name: name.clone(),
            content,
            inherited,
            carries: about.map(|about| about.inputs.clone()),
            accounts: about.iter().flat_map(|about| about.accounts()).map(|name| name.cloned()).collect(),
            has_spool: stored.is_some_and(|stored| stored.name.has_spool()),
            spool,
        }
    };
    let indexes = IndexSettings::of(plan);
    let network: HashSet<&String> = plan.inputs.iter().filter(|it| it.source.is_network()).map(|it| &it.name).collect();
    let assignment = |process: &Process| {
        let (role, taken) = (process.id.role, || planned().filter(|(queue, _)| queue.consumer == process.id));
        let parsed = taken().filter(|(queue, _)| queue.feeds == Feeds::Parser).flat_map(|(queue, _)| &queue.inputs);
        let known_inputs: HashSet<&String> = process.inputs.iter().chain(parsed).collect();
        let tidies = |output: &Output| {
            role == Role::Housekeeping && output.file().is_some_and(|file| file.rotate.is_some() || file.index)
        };
        let known_outputs: HashSet<&String> = process.outputs.iter().collect();
        let old = inherited.iter().filter(|(_, (heir, _))| *heir == process.id);
        let old = old.map(|(name, (_, content))| taken_queue(name, content.clone(), true, None));
        let takes = taken().map(|(queue, name)| taken_queue(name, content(queue), false, queue.spool));
        let gives = planned().filter(|(queue, _)| queue.producer == process.id).map(|(queue, name)| GivenQueue {
            name: name.clone(),
            content: content(queue),
            inputs: if queue.feeds == Feeds::Parser { queue.inputs.clone() } else { Vec::new() },
            routes: queue.outputs().iter().map(|name| Route::to(outputs[&**name])).collect(),
            spool: queue.spool,
        });
        let gives: Vec<GivenQueue> = gives.collect();
        let routed = gives.iter().flat_map(|queue| &queue.routes).map(|route| &route.output).chain(&process.outputs);
        let routed: HashSet<&String> = routed.filter(|_| process.parses).collect();
        let needs_rules = process.parses || process.outputs.iter().any(|name| outputs[&**name].is_emitted);
        let monitor = MonitorJob::of(plan, &process.id);
        let needs_names =
            process.parses || role == Role::Housekeeping || matches!(monitor, Some(MonitorJob::Senders { .. }));
        Assignment {
            process: process.clone(),
            hostname: plan.settings.hostname.clone(),
            host: Default::default(),
            max_message_size: plan.settings.max_message_size,
            sandbox: plan.settings.sandbox,
            names: needs_names.then(|| plan.settings.names.clone()),
            indexes: indexes.clone().filter(|_| process.parses || role == Role::Housekeeping),
            numbers_records: process.parses
                && (indexes.is_some() || routed.iter().any(|it| outputs[&***it].uses_ids())),
            utmp: (role == Role::Notify).then(|| plan.settings.utmp.clone()),
            monitor,
            reports_senders: plan.settings.senders.is_some()
                && process.inputs.iter().any(|name| network.contains(name)),
            inputs: plan.inputs.iter().filter(|input| known_inputs.contains(&input.name)).cloned().collect(),
            outputs: plan.outputs.iter().filter(|o| known_outputs.contains(&o.name) || tidies(o)).cloned().collect(),
            tenants: if role == Role::Reader { plan.tenants.clone() } else { Vec::new() },
            rules: if needs_rules { plan.rules.clone() } else { Default::default() },
            tables: if process.parses { plan.tables.clone() } else { Vec::new() },
            output_order: plan.outputs.iter().map(|o| &o.name).filter(|name| routed.contains(name)).cloned().collect(),
            takes: old.chain(takes).collect(),
            gives,
        }
    };
    plan.processes.iter().map(assignment).collect()
}

/// Makes sure that each of the plan's queues is stored, and returns their names.
pub fn provide_queues(plan: &Plan, store: &mut QueueStore) -> Result<Vec<String>> {
    let local: HashSet<&String> = plan.inputs.iter().filter(|i| i.source.has_credentials()).map(|i| &i.name).collect();
    let carried = |name: &String| CarriedInput { name: name.clone(), has_credentials: local.contains(name) };
    let provide = |queue: &Queue| {
        let pool = (queue.producer.role, &queue.producer.pool);
        let producers = plan.processes.iter().filter(|process| (process.id.role, &process.id.pool) == pool).count();
        let (inputs, outputs) = (queue.inputs.iter().map(carried).collect(), queue.outputs().to_vec());
        let about = About { capacity: queue.ring_bytes, inputs, outputs, only: None };
        store.provide(queue.producer.to_string(), queue.target(), about, producers)
    };
    let mut names: Vec<String> = plan.queues.iter().map(provide).collect::<Result<_>>()?;
    store.renew_superseded(&mut names)?;
    // Messages of inputs that are gone may still be on their way through any worker.
    let left_behind = store.iter().filter(|(name, stored)| !names.contains(name) && stored.name.holds_messages());
    let old_inputs = left_behind.filter(|(_, stored)| !stored.is_empty()).flat_map(|(_, stored)| &stored.about);
    let gone: Vec<_> =
        old_inputs.flat_map(|about| &about.inputs).filter(|old| plan.input(&old.name).is_none()).cloned().collect();
    for (_, name) in plan.queues.iter().zip(&names).filter(|(queue, _)| queue.feeds != Feeds::Parser) {
        store.admit(name, &gone).with_context(|| format!("cannot describe queue {name}"))?;
    }
    Ok(names)
}

/// The name and size of a process's receive buffer, held lines and journal, where it has them.
pub fn scratch_files(assignment: &Assignment) -> impl Iterator<Item = (Descriptor, String, u64)> {
    let id = &assignment.process.id;
    let writes_queued_files = assignment.takes.iter().any(|queue| queue.content == Content::FileRecords);
    let journal = writes_queued_files.then_some(ringlog_queue::store::scratch::JOURNAL_BYTES);
    let recv_buffer = assignment.recv_buffer_size().map(|size| (Descriptor::RecvBuffer, format!("{id}.landing"), size));
    let joins_lines = assignment.read_inputs().any(|input| input.source.joins_senders_lines().is_some());
    let held = joins_lines.then(|| (Descriptor::HeldLines, format!("{id}.held"), HELD_FILE_BYTES));
    recv_buffer.into_iter().chain(held).chain(journal.map(|size| (Descriptor::Journal, format!("{id}.journal"), size)))
}
