//! Decides who parses: worker pools behind queues, or the readers themselves.

use indexmap::IndexMap;
use ringlog_plan::{Feeds, ProcessId, Queue, Role};

use super::readers::{LOCAL_POOL, ReaderPool, reader_pool_by_kind, worker_pool_by_kind};
use super::sizes::{Member, largest};
use super::{Layout, MAIN_POOL, Parser};
use crate::error::{Error, Result};

const INTERNAL_RING_BYTES: u64 = 128 << 10;

impl Layout<'_> {
    pub(super) fn add_parsers(&mut self, reader_pools: &[ReaderPool]) -> Result<Vec<Parser>> {
        self.warn_of_ignored_keys();
        let mut parsers = Vec::new();
        if self.has_workers() {
            let mut pools: IndexMap<String, Vec<&ReaderPool>> = IndexMap::new();
            for readers in reader_pools {
                pools.entry(self.worker_pool_of(readers)?).or_default().push(readers);
            }
            for (name, feeders) in pools {
                parsers.extend(self.add_worker_pool(&name, &feeders));
            }
        } else {
            for pool in reader_pools {
                let parser = |(process, inputs)| Parser { process, inputs, ring: pool.ring.clone() };
                parsers.extend(pool.processes.iter().cloned().map(parser));
            }
        }
        self.add_internal_queue(&mut parsers);
        for parser in &parsers {
            self.plan.processes[parser.process].parses = true;
        }
        Ok(parsers)
    }

    fn warn_of_ignored_keys(&mut self) {
        let (model, specs) = (self.plan.settings.model, self.specs);
        if model != 6 && specs.inputs.iter().chain(specs.pools.values()).any(|spec| spec.worker_pool.is_some()) {
            self.plan.warnings.push(format!("`worker_pool` has no effect in model {model}; it is for model 6"));
        }
        if !self.has_workers() && specs.inputs.iter().any(|spec| spec.workers.is_some()) {
            self.plan.warnings.push(format!("`workers` on an input has no effect: model {model} has no workers"));
        }
    }

    fn worker_pool_of(&self, readers: &ReaderPool) -> Result<String> {
        if self.plan.settings.model != 6 || self.specs.single_pool {
            return Ok(readers.name.clone());
        }
        let mut chosen = self.specs.pool(Role::Reader, &readers.name).and_then(|entry| entry.worker_pool.as_ref());
        for &input in &readers.inputs {
            let Some(worker_pool) = &self.specs.inputs[input].worker_pool else { continue };
            let first = *chosen.get_or_insert(worker_pool);
            if first != worker_pool {
                let error = Error::new(format!("its reader pool {:?} already feeds {first:?}", readers.name))
                    .hint("a reader pool feeds one worker pool; give this input another `pool`");
                return Err(error.at(&["inputs", &self.plan.inputs[input].name, "worker_pool"]));
            }
        }
        Ok(chosen.cloned().unwrap_or_else(|| self.usual_worker_pool(readers.inputs[0], &readers.name)))
    }

    fn usual_worker_pool(&self, input: usize, reader_pool: &str) -> String {
        let input = &self.plan.inputs[input];
        let is_by_kind = reader_pool_by_kind(input).as_deref() == Some(reader_pool);
        String::from(if is_by_kind { worker_pool_by_kind(input) } else { reader_pool })
    }

    /// The worker pool that an input would feed without `single_pool`.
    fn unmerged_worker_pool(&self, input: usize) -> String {
        let readers = self.unmerged_pool(input);
        let of_pool = self.specs.pool(Role::Reader, &readers).and_then(|entry| entry.worker_pool.clone());
        match self.specs.inputs[input].worker_pool.clone().or(of_pool) {
            _ if self.plan.settings.model != 6 => readers,
            chosen => chosen.unwrap_or_else(|| self.usual_worker_pool(input, &readers)),
        }
    }

    fn add_worker_pool(&mut self, name: &str, feeders: &[&ReaderPool]) -> Vec<Parser> {
        let mut inputs: Vec<usize> = feeders.iter().flat_map(|pool| pool.inputs.iter().copied()).collect();
        inputs.sort_unstable();
        let unmerged_pool =
            |input| if self.specs.single_pool { self.unmerged_worker_pool(input) } else { name.to_owned() };
        let members: Vec<Member> = inputs.iter().map(|&input| self.input_member(input, unmerged_pool(input))).collect();
        let size = self.size_pool(Role::Worker, name, &members);
        let workers: Vec<usize> =
            (0..size.processes).map(|index| self.add_process(Role::Worker, name, index, size.user.clone())).collect();
        for pool in feeders {
            let ring = largest(pool.ring.iter().chain(&size.ring).cloned());
            let subject = format!("reader pool {} to worker pool {name}", pool.name);
            let ring_bytes = self.ring_bytes(subject, ring, self.default_ring_bytes(&pool.inputs));
            for (reader, inputs) in &pool.processes {
                for &worker in &workers {
                    self.add_parser_queue(self.plan.processes[*reader].id.clone(), worker, ring_bytes, inputs);
                }
            }
        }
        workers.into_iter().map(|process| Parser { process, inputs: inputs.clone(), ring: None }).collect()
    }

    /// The supervisor parses nothing, so its own messages go to a process that does.
    fn add_internal_queue(&mut self, parsers: &mut Vec<Parser>) {
        if parsers.is_empty() {
            let pool = if self.specs.single_pool { MAIN_POOL } else { LOCAL_POOL };
            let user = self.size_pool(Role::Worker, pool, &[]).user;
            let process = self.add_process(Role::Worker, pool, 0, user);
            parsers.push(Parser { process, inputs: Vec::new(), ring: None });
        }
        let rank = |parser: &&mut Parser| {
            let process = &self.plan.processes[parser.process];
            (process.id.pool != LOCAL_POOL, process.has_bookmarks())
        };
        let parser = parsers.iter_mut().min_by_key(rank).expect("one was just added");
        let own = Vec::from_iter((0..self.plan.inputs.len()).filter(|&input| self.plan.inputs[input].source.is_own()));
        parser.inputs.extend(&own);
        self.add_parser_queue(ProcessId::supervisor(), parser.process, INTERNAL_RING_BYTES, &own);
    }

    fn add_parser_queue(&mut self, producer: ProcessId, consumer: usize, ring_bytes: u64, inputs: &[usize]) {
        let (consumer, inputs) = (self.plan.processes[consumer].id.clone(), self.input_names(inputs));
        self.plan.queues.push(Queue { producer, consumer, feeds: Feeds::Parser, ring_bytes, inputs, spool: None });
    }
}
