//! Lays out the processes and queues for a checked config, from left to right. docs/pools.md has the rules.

mod outputs;
mod readers;
mod sizes;
mod workers;

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;
use std::path::PathBuf;

use indexmap::IndexMap;

use crate::Error;
use crate::plan::{Account, Destination, Output, Plan, Process, ProcessId, Role, SpoolSettings};

/// The pool of a kind that has only one.
const MAIN_POOL: &str = "main";
const MAX_QUEUES_INTO_PROCESS: usize = 60;
const MAX_PROCESSES: usize = 512;

/// What one input, output, pool entry or the defaults ask for.
#[derive(Clone, Debug, Default)]
pub(crate) struct Wish {
    pub pool: Option<String>,
    pub worker_pool: Option<String>,
    pub readers: Option<u32>,
    pub workers: Option<u32>,
    pub ring_bytes: Option<u32>,
    pub user: Option<Account>,
}

pub(crate) struct OutputWish {
    pub wish: Wish,
    pub spool: SpoolSettings,
}

/// All that the config says of pools.
pub(crate) struct Wishes {
    pub single_pool: bool,
    pub single_process: bool,
    pub defaults: Wish,
    pub reader_pools: IndexMap<String, Wish>,
    pub worker_pools: IndexMap<String, Wish>,
    pub output_pools: IndexMap<String, Wish>,
    /// In step with the plan's inputs, less the internal one.
    pub inputs: Vec<Wish>,
    /// In step with the plan's outputs.
    pub outputs: Vec<OutputWish>,
}

/// A process that parses.
struct Parser {
    /// Its place among the plan's processes.
    process: usize,
    /// The places of the inputs whose messages it parses.
    inputs: Vec<usize>,
    /// A reader pool's `ring_size`, for the queues that the reader fills.
    ring: Option<sizes::Choice>,
}

struct Planner<'a> {
    plan: &'a mut Plan,
    wishes: &'a Wishes,
    /// The entries of the pool table that have been used.
    used_entries: HashSet<(Role, String)>,
}

pub(crate) fn lay_out(plan: &mut Plan, wishes: &Wishes, mount_points: &[PathBuf]) -> Result<(), Error> {
    let mut planner = Planner { plan, wishes, used_entries: HashSet::new() };
    let reader_pools = planner.add_readers();
    let parsers = planner.add_parsers(&reader_pools)?;
    planner.add_outputs(&parsers, mount_points)?;
    if planner.plan.settings.names.lookup || planner.plan.outputs.iter().any(needs_housekeeping) {
        let user = planner.plan.settings.user.clone();
        planner.add_process(Role::Housekeeping, MAIN_POOL, 0, user);
    }
    planner.warn_of_unused_entries();
    check_size(plan)
}

impl Planner<'_> {
    /// Adds a process with no stage yet, and returns its place.
    fn add_process(&mut self, role: Role, pool: &str, index: usize, user: Option<Account>) -> usize {
        let id = ProcessId { role, pool: pool.to_owned(), index: index as u32 };
        let process = Process { id, user, reader_loop: None, inputs: Vec::new(), parses: false, outputs: Vec::new() };
        self.plan.processes.push(process);
        self.plan.processes.len() - 1
    }

    fn input_names(&self, inputs: &[usize]) -> Vec<String> {
        inputs.iter().map(|&input| self.plan.inputs[input].name.clone()).collect()
    }

    fn has_workers(&self) -> bool {
        matches!(self.plan.settings.model, 3 | 5 | 6)
    }

    fn warn_of_unused_entries(&mut self) {
        for role in [Role::Reader, Role::Worker, Role::Output] {
            let names = self.wishes.table(role).into_iter().flat_map(IndexMap::keys);
            let unused = names.filter(|&name| !self.used_entries.contains(&(role, name.clone())));
            let warning =
                |name| format!("nothing runs in the {} pool {name:?}, so its entry has no effect", role.name());
            self.plan.warnings.extend(unused.map(warning));
        }
    }
}

impl Wishes {
    /// The pool table's entries for one kind of pool.
    fn table(&self, role: Role) -> Option<&IndexMap<String, Wish>> {
        match role {
            Role::Reader => Some(&self.reader_pools),
            Role::Worker => Some(&self.worker_pools),
            Role::Output => Some(&self.output_pools),
            Role::Supervisor | Role::Notify | Role::Housekeeping => None,
        }
    }

    fn entry(&self, role: Role, pool: &str) -> Option<&Wish> {
        self.table(role)?.get(pool)
    }
}

fn needs_housekeeping(output: &Output) -> bool {
    let rotates = matches!(&output.to, Destination::File(file) if file.rotate.is_some());
    rotates || output.to.needs().hosts.iter().any(|host| host.parse::<IpAddr>().is_err())
}

fn check_size(plan: &Plan) -> Result<(), Error> {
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
