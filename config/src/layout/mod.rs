//! Lays out the processes and queues for a checked config, from left to right. docs/pools.md has the rules.

mod outputs;
mod readers;
mod relays;
mod sizes;
mod workers;

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;
use std::path::PathBuf;

use indexmap::IndexMap;
use ringlog_plan::{Account, Output, Plan, Process, ProcessId, Role, SpoolSettings, monitor_pool};
use ringlog_syslog::MAX_FIELDS_BYTES;

use crate::error::{Error, Result};

/// The pool of a kind that has only one.
const MAIN_POOL: &str = "main";
const MAX_QUEUES_INTO_PROCESS: usize = 60;
const MAX_PROCESSES: usize = 512;

/// What one input, output, pool entry or the defaults ask for.
#[derive(Clone, Debug, Default)]
pub(crate) struct PoolSpec {
    pub pool: Option<String>,
    pub worker_pool: Option<String>,
    pub readers: Option<u32>,
    pub workers: Option<u32>,
    pub ring_bytes: Option<u32>,
    pub user: Option<Account>,
    /// For an output.
    pub spool: Option<SpoolSettings>,
}

/// All that the config says of pools.
pub(crate) struct PoolSpecs {
    pub single_pool: bool,
    pub single_process: bool,
    pub defaults: PoolSpec,
    /// The `pools` table, in the config's order within each role.
    pub pools: IndexMap<(Role, String), PoolSpec>,
    /// In step with the plan's inputs, less the internal one.
    pub inputs: Vec<PoolSpec>,
    /// In step with the plan's outputs.
    pub outputs: Vec<PoolSpec>,
}

/// A process that parses.
struct Parser {
    /// Its index among the plan's processes.
    process: usize,
    /// The indexes of the inputs whose messages it parses.
    inputs: Vec<usize>,
    /// A reader pool's `ring_size`, for the queues that the reader fills.
    ring: Option<sizes::Setting>,
}

struct Layout<'a> {
    plan: &'a mut Plan,
    specs: &'a PoolSpecs,
    /// The entries of the pool table that have been used.
    used_pools: HashSet<(Role, String)>,
    /// What fields can add to a record.
    fields_bytes: u64,
}

pub(crate) fn lay_out(plan: &mut Plan, specs: &PoolSpecs, mount_points: &[PathBuf]) -> Result<()> {
    let reads_journal = plan.inputs.iter().any(|input| input.parse.journal);
    let has_fields = reads_journal || plan.filters().any(|filter| filter.then.changes_fields());
    let fields_bytes = if has_fields { MAX_FIELDS_BYTES } else { 0 };
    let mut layout = Layout { plan, specs, used_pools: HashSet::new(), fields_bytes: fields_bytes as u64 };
    let reader_pools = layout.add_readers();
    let parsers = layout.add_parsers(&reader_pools)?;
    layout.add_outputs(&parsers, mount_points)?;
    if layout.plan.settings.names.lookup || layout.plan.outputs.iter().any(needs_housekeeping) {
        let user = layout.plan.settings.user.clone();
        layout.add_process(Role::Housekeeping, MAIN_POOL, 0, user);
    }
    layout.add_monitors();
    layout.warn_of_unused_pools();
    check_size(plan)
}

impl Layout<'_> {
    /// Adds a process with no stage yet, and returns its index.
    fn add_process(&mut self, role: Role, pool: &str, index: usize, user: Option<Account>) -> usize {
        let id = ProcessId { role, pool: pool.to_owned(), index: index as u32 };
        let process = Process { id, user, reader_loop: None, inputs: Vec::new(), parses: false, outputs: Vec::new() };
        self.plan.processes.push(process);
        self.plan.processes.len() - 1
    }

    fn add_monitors(&mut self) {
        let (settings, has_network) = (&self.plan.settings, self.plan.inputs.iter().any(|it| it.source.is_network()));
        let jobs = [
            (monitor_pool::FILE, settings.metrics.is_some()),
            (monitor_pool::HTTP, settings.metrics_listen.is_some()),
            (monitor_pool::SENDERS, settings.senders.is_some() && has_network),
        ];
        for (pool, _) in jobs.into_iter().filter(|(_, is_wanted)| *is_wanted) {
            self.add_process(Role::Monitor, pool, 0, self.plan.settings.user.clone());
        }
    }

    fn input_names(&self, inputs: &[usize]) -> Vec<String> {
        inputs.iter().map(|&input| self.plan.inputs[input].name.clone()).collect()
    }

    fn has_workers(&self) -> bool {
        matches!(self.plan.settings.model, 3 | 5 | 6)
    }

    fn warn_of_unused_pools(&mut self) {
        for (role, name) in self.specs.pools.keys().filter(|pool| !self.used_pools.contains(pool)) {
            let warning = format!("nothing runs in the {} pool {name:?}, so its entry has no effect", role.name());
            self.plan.warnings.push(warning);
        }
    }
}

impl PoolSpecs {
    fn pool(&self, role: Role, name: &str) -> Option<&PoolSpec> {
        self.pools.get(&(role, name.to_owned()))
    }
}

fn needs_housekeeping(output: &Output) -> bool {
    output.file().is_some_and(|file| file.rotate.is_some() || file.index)
        || output.to.needs().hosts.iter().any(|host| host.parse::<IpAddr>().is_err())
}

fn check_size(plan: &Plan) -> Result<()> {
    if plan.processes.len() > MAX_PROCESSES {
        let fault = format!("this config needs {} processes, past the limit of {MAX_PROCESSES}", plan.processes.len());
        return Err(Error::new(fault).hint("let inputs or outputs share a `pool`"));
    }
    let mut counts: HashMap<&ProcessId, usize> = HashMap::new();
    for queue in &plan.queues {
        *counts.entry(&queue.consumer).or_default() += 1;
    }
    let count = |process: &Process| counts.get(&process.id).copied().unwrap_or(0);
    let Some(crowded) = plan.processes.iter().find(|process| count(process) > MAX_QUEUES_INTO_PROCESS) else {
        return Ok(());
    };
    let fault =
        format!("{} queues lead into {}, past the limit of {MAX_QUEUES_INTO_PROCESS}", count(crowded), crowded.id);
    let error = Error::new(fault).hint("use fewer `readers` or `workers` before it, or split its pool");
    Err(match crowded.outputs.first().filter(|_| !crowded.parses) {
        Some(output) => error.at(&["outputs", output]),
        None => error.at(&["pools"]),
    })
}
