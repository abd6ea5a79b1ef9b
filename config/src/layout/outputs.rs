//! Sorts outputs into processes, and joins each to the parsers whose inputs it takes.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use ringlog_plan::{
    DEFAULT_RING_BYTES, Destination, Endpoint, Feeds, Output, Placement, Plan, Queue, Role, SpoolSettings, WhenFull,
};

use super::sizes::{Member, Setting, largest};
use super::{Layout, MAIN_POOL, Parser};
use crate::error::{Error, Result};

const FILES_POOL: &str = "files";
const MAX_POOL_NAME_BYTES: usize = 64;

/// Outputs that must be in one process, because they write to one path.
struct PathGroup {
    outputs: Vec<usize>,
    unmerged_pool: String,
}

/// Which parsers handle which inputs.
pub(super) struct Routes<'a> {
    parsers: &'a [Parser],
    input_indexes: HashMap<String, usize>,
    parsers_of_input: Vec<Vec<usize>>,
}

impl<'a> Routes<'a> {
    fn new(plan: &Plan, parsers: &'a [Parser]) -> Self {
        let mut parsers_of_input = vec![Vec::new(); plan.inputs.len()];
        for (index, parser) in parsers.iter().enumerate() {
            parser.inputs.iter().for_each(|&input| parsers_of_input[input].push(index));
        }
        let input_indexes = plan.inputs.iter().map(|input| input.name.clone()).zip(0..).collect();
        Routes { parsers, input_indexes, parsers_of_input }
    }

    /// Each parser that can reach one of these outputs, with the inputs that do, in the config's order.
    pub(super) fn towards(&self, plan: &Plan, outputs: &[usize]) -> Vec<(&'a Parser, Vec<usize>)> {
        let lists: Option<Vec<&Vec<String>>> =
            outputs.iter().map(|&each| plan.outputs[each].rule.from.as_ref()).collect();
        let Some(lists) = lists else {
            return self.parsers.iter().map(|parser| (parser, parser.inputs.clone())).collect();
        };
        let inputs: BTreeSet<usize> = lists.into_iter().flatten().map(|name| self.input_indexes[name]).collect();
        let mut reaching: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
        for input in inputs {
            self.parsers_of_input[input].iter().for_each(|&parser| reaching.entry(parser).or_default().push(input));
        }
        reaching.into_iter().map(|(parser, inputs)| (&self.parsers[parser], inputs)).collect()
    }
}

impl Layout<'_> {
    pub(super) fn add_outputs(&mut self, parsers: &[Parser], mount_points: &[PathBuf]) -> Result<()> {
        let routes = Routes::new(self.plan, parsers);
        let (mut pooled, mut notifying) = (Vec::new(), Vec::new());
        for output in 0..self.plan.outputs.len() {
            match self.plan.outputs[output].to.profile().placement {
                Placement::NotifyProcess => notifying.push(output),
                Placement::AnyProcess if self.plan.settings.model <= 3 => self.write_directly(&routes, output),
                Placement::AnyProcess | Placement::OutputProcess => pooled.push(output),
            }
        }
        self.add_shared_relays(&routes, &mut pooled);
        let mut pools: IndexMap<String, Vec<PathGroup>> = IndexMap::new();
        for group in self.groups(&pooled, &mount_points.iter().map(PathBuf::as_path).collect())? {
            let name = if self.specs.single_pool { MAIN_POOL } else { &group.unmerged_pool };
            pools.entry(name.to_owned()).or_default().push(group);
        }
        for (name, groups) in pools {
            self.add_output_pool(&routes, Role::Output, &name, &groups);
        }
        if !notifying.is_empty() {
            let group = PathGroup { outputs: notifying, unmerged_pool: String::new() };
            self.add_output_pool(&routes, Role::Notify, MAIN_POOL, &[group]);
        }
        Ok(())
    }

    fn write_directly(&mut self, routes: &Routes, output: usize) {
        for (parser, _) in routes.towards(self.plan, &[output]) {
            self.plan.processes[parser.process].outputs.push(self.plan.outputs[output].name.clone());
        }
    }

    fn groups(&self, outputs: &[usize], mount_points: &HashSet<&Path>) -> Result<Vec<PathGroup>> {
        let mut by_path: IndexMap<Result<PathBuf, usize>, Vec<usize>> = IndexMap::new();
        for &output in outputs {
            by_path.entry(written_path(&self.plan.outputs[output].to).ok_or(output)).or_default().push(output);
        }
        let group = |outputs: Vec<usize>| {
            let usual = || usual_pool(&self.plan.outputs[outputs[0]], mount_points);
            Ok(PathGroup { unmerged_pool: self.named_pool(&outputs)?.cloned().unwrap_or_else(usual), outputs })
        };
        by_path.into_values().map(group).collect()
    }

    /// The pool that any of a group's outputs names.
    fn named_pool(&self, outputs: &[usize]) -> Result<Option<&String>> {
        let pool_of = |&each: &usize| Some((&self.plan.outputs[each].name, self.specs.outputs[each].pool.as_ref()?));
        let mut named = outputs.iter().filter_map(pool_of);
        let Some((first, pool)) = named.next() else { return Ok(None) };
        match named.find(|&(_, other)| other != pool) {
            Some((name, _)) => Err(Error::new(format!("output {first:?} writes to the same path from pool {pool:?}"))
                .hint("one process writes each path; put both into one pool")
                .at(&["outputs", name, "pool"])),
            None => Ok(Some(pool)),
        }
    }

    fn add_output_pool(&mut self, routes: &Routes, role: Role, name: &str, groups: &[PathGroup]) {
        let specs = self.specs;
        let member = |group: &PathGroup, output: usize| {
            let label = format!("output {:?}", self.plan.outputs[output].name);
            Member { label, unmerged_pool: group.unmerged_pool.clone(), spec: &specs.outputs[output] }
        };
        let members: Vec<Member> =
            groups.iter().flat_map(|group| group.outputs.iter().map(move |&output| member(group, output))).collect();
        let size = self.size_pool(role, name, &members);
        let count = size.processes.min(groups.len());
        for index in 0..count {
            let mut outputs: Vec<usize> =
                groups.iter().skip(index).step_by(count).flat_map(|group| group.outputs.iter().copied()).collect();
            outputs.sort_unstable();
            let process = self.add_process(role, name, index, size.user.clone());
            self.plan.processes[process].outputs = self.output_names(&outputs);
            let (files, others): (Vec<usize>, Vec<usize>) =
                outputs.into_iter().partition(|&output| matches!(self.plan.outputs[output].to, Destination::File(_)));
            if !files.is_empty() {
                self.add_queues(routes, process, &files, Feeds::Files(self.output_names(&files)), &size.ring);
            }
            for output in others {
                let feeds = Feeds::Output(self.plan.outputs[output].name.clone());
                self.add_queues(routes, process, &[output], feeds, &size.ring);
            }
        }
    }

    pub(super) fn add_queues(
        &mut self,
        routes: &Routes,
        process: usize,
        outputs: &[usize],
        feeds: Feeds,
        ring: &Option<Setting>,
    ) {
        let consumer = self.plan.processes[process].id.clone();
        let spool = outputs.iter().filter_map(|&output| self.specs.outputs[output].spool).reduce(safest_spool);
        for (parser, inputs) in routes.towards(self.plan, outputs) {
            let producer = self.plan.processes[parser.process].id.clone();
            let [from, to] = [&producer, &consumer].map(|id| format!("{} pool {}", id.role.name(), id.pool));
            let ring = largest(ring.iter().chain(&parser.ring).cloned());
            // Any other output has a queue to itself, and there may be hundreds.
            let default =
                if matches!(feeds, Feeds::Files(_)) { self.default_ring_bytes(&inputs) } else { DEFAULT_RING_BYTES };
            let ring_bytes = self.ring_bytes(format!("{from} to {to}"), ring, default);
            let (consumer, feeds, inputs) = (consumer.clone(), feeds.clone(), self.input_names(&inputs));
            self.plan.queues.push(Queue { producer, consumer, feeds, ring_bytes, inputs, spool });
        }
    }

    fn output_names(&self, outputs: &[usize]) -> Vec<String> {
        outputs.iter().map(|&output| self.plan.outputs[output].name.clone()).collect()
    }
}

fn written_path(to: &Destination) -> Option<PathBuf> {
    match to.profile().endpoint {
        Endpoint::File(path) => Some(path.fixed().map_or_else(|| path.to_string().into(), Path::to_owned)),
        Endpoint::Fifo(path) | Endpoint::Terminal(path) | Endpoint::Shared(path) => Some(path.to_owned()),
        Endpoint::Socket(_) | Endpoint::Syslog(..) | Endpoint::Other => None,
    }
}

fn usual_pool(output: &Output, mount_points: &HashSet<&Path>) -> String {
    let Destination::File(file) = &output.to else { return usual_pool_of_destination(output) };
    let mount_point = file.path.base_dir().ancestors().find(|directory| mount_points.contains(directory));
    let mount_point = mount_point.unwrap_or(Path::new("/")).to_string_lossy();
    let words = mount_point.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').filter(|word| !word.is_empty());
    let mut name = words.fold(FILES_POOL.to_owned(), |name, word| name + "-" + word);
    name.truncate(MAX_POOL_NAME_BYTES);
    name
}

pub(super) fn usual_pool_of_destination(output: &Output) -> String {
    // A relay that happens to be called "files" still gets a process of its own.
    let is_taken = output.name.split('-').next() == Some(FILES_POOL);
    if is_taken { format!("to-{}", output.name) } else { output.name.clone() }
}

/// Files that share a queue share its spool, which gives each at least what it asked for.
fn safest_spool(one: SpoolSettings, other: SpoolSettings) -> SpoolSettings {
    SpoolSettings {
        max_size: one.max_size.max(other.max_size),
        when_full: if other.when_full == WhenFull::Block { WhenFull::Block } else { one.when_full },
        sync_interval: one.sync_interval.min(other.sync_interval),
    }
}
