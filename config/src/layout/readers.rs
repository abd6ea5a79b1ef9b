//! Sorts inputs into reader pools, and each pool's inputs into processes.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use ringlog_plan::{Input, ReaderLoop, Role, Source};

use super::sizes::{Member, Setting};
use super::{Layout, MAIN_POOL, PoolSpec};

pub(super) const LOCAL_POOL: &str = "local";
const NETWORK_POOL: &str = "network";

pub(super) struct ReaderPool {
    pub name: String,
    pub inputs: Vec<usize>,
    /// Each process's index in the plan, and its inputs.
    pub processes: Vec<(usize, Vec<usize>)>,
    pub ring: Option<Setting>,
}

/// Inputs of one pool that can share a process. Connections come first, so that
/// adding another kind of input to the pool never renames the process that holds them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum InputClass {
    Sockets,
    /// UDP that nobody has pooled: it cannot be held back, so it does not wait behind streams.
    Udp,
    Tail,
    Kernel,
    Journal,
}

/// The worker pool that an input's kind belongs to.
pub(super) fn worker_pool_by_kind(input: &Input) -> &'static str {
    if input.source.is_network() { NETWORK_POOL } else { LOCAL_POOL }
}

/// The reader pool that an input has for its kind alone, apart from `local` and `network`.
pub(super) fn reader_pool_by_kind(input: &Input) -> Option<String> {
    match &input.source {
        Source::Tail(_) => Some("tail".to_owned()),
        Source::Kernel(_) => Some("kernel".to_owned()),
        Source::Journal(_) => Some("journal".to_owned()),
        Source::Tcp(tcp) | Source::Relp(tcp) if tcp.tls.is_some() => Some(format!("tls-{}", input.name)),
        _ => None,
    }
}

impl<'a> Layout<'a> {
    pub(super) fn add_readers(&mut self) -> Vec<ReaderPool> {
        let mut pools: IndexMap<String, Vec<usize>> = IndexMap::new();
        for input in (0..self.specs.inputs.len()).filter(|&input| !self.plan.inputs[input].source.is_own()) {
            let name = if self.has_one_reader_pool() { MAIN_POOL.to_owned() } else { self.unmerged_pool(input) };
            pools.entry(name).or_default().push(input);
        }
        pools.into_iter().map(|(name, inputs)| self.add_reader_pool(name, inputs)).collect()
    }

    fn has_one_reader_pool(&self) -> bool {
        self.plan.settings.model == 1 || self.specs.single_pool
    }

    pub(super) fn unmerged_pool(&self, index: usize) -> String {
        let (input, PoolSpec { pool, worker_pool, .. }) = (&self.plan.inputs[index], &self.specs.inputs[index]);
        let usual = reader_pool_by_kind(input).unwrap_or_else(|| worker_pool_by_kind(input).to_owned());
        // A reader feeds one worker pool, so an input that picks its own must leave the shared reader.
        let own_pool = worker_pool
            .as_ref()
            .filter(|&worker_pool| self.plan.settings.model == 6 && worker_pool != worker_pool_by_kind(input));
        pool.as_ref().or(own_pool.filter(|_| !usual.starts_with("tls-"))).cloned().unwrap_or(usual)
    }

    pub(super) fn input_member(&self, input: usize, unmerged_pool: String) -> Member<'a> {
        let label = format!("input {:?}", self.plan.inputs[input].name);
        Member { label, unmerged_pool, spec: &self.specs.inputs[input] }
    }

    fn add_reader_pool(&mut self, name: String, inputs: Vec<usize>) -> ReaderPool {
        let members: Vec<Member> =
            inputs.iter().map(|&input| self.input_member(input, self.unmerged_pool(input))).collect();
        let size = self.size_pool(Role::Reader, &name, &members);
        let mut classes: BTreeMap<InputClass, Vec<usize>> = BTreeMap::new();
        for &input in &inputs {
            classes.entry(self.class(input)).or_default().push(input);
        }
        let mut processes = Vec::new();
        for (class, inputs) in classes {
            for share in self.distribute(&inputs, size.processes) {
                let index = self.add_process(Role::Reader, &name, processes.len(), size.user.clone());
                self.plan.processes[index].inputs = self.input_names(&share);
                self.plan.processes[index].reader_loop = Some(self.reader_loop(class, &share));
                processes.push((index, share));
            }
        }
        ReaderPool { name, inputs, processes, ring: size.ring }
    }

    fn class(&self, input: usize) -> InputClass {
        let is_pooled = self.specs.inputs[input].pool.is_some() || self.has_one_reader_pool();
        match self.plan.inputs[input].source {
            Source::Tail(_) => InputClass::Tail,
            Source::Kernel(_) => InputClass::Kernel,
            Source::Journal(_) => InputClass::Journal,
            Source::Udp { .. } if !is_pooled && !self.specs.single_process => InputClass::Udp,
            _ => InputClass::Sockets,
        }
    }

    /// Every process listens on each network address, and other inputs go to one each. None is left idle.
    fn distribute(&self, inputs: &[usize], processes: usize) -> Vec<Vec<usize>> {
        let mut shares = vec![Vec::new(); processes];
        let mut next = 0;
        for &input in inputs {
            if self.plan.inputs[input].source.is_network() {
                shares.iter_mut().for_each(|share| share.push(input));
            } else {
                shares[next % processes].push(input);
                next += 1;
            }
        }
        shares.retain(|share| !share.is_empty());
        shares
    }

    fn reader_loop(&self, class: InputClass, inputs: &[usize]) -> ReaderLoop {
        let is_datagram = |input: usize| self.plan.inputs[input].source.is_datagram();
        match (class, inputs) {
            (InputClass::Tail, _) => ReaderLoop::Tail,
            (InputClass::Kernel, _) => ReaderLoop::Kernel,
            (InputClass::Journal, _) => ReaderLoop::Journal,
            (_, &[only]) if is_datagram(only) => ReaderLoop::Dedicated,
            _ => ReaderLoop::Epoll,
        }
    }
}
