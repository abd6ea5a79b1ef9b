//! Sorts inputs into reader pools, and each pool's inputs into processes.

use std::collections::BTreeMap;

use indexmap::IndexMap;

use super::sizes::{Choice, Member};
use super::{MAIN_POOL, Planner, Wish};
use crate::plan::{Input, ReaderLoop, Role, Source};

pub(super) const LOCAL_POOL: &str = "local";
const NETWORK_POOL: &str = "network";

pub(super) struct ReaderPool {
    pub name: String,
    pub inputs: Vec<usize>,
    /// Each process's place in the plan, and its inputs.
    pub processes: Vec<(usize, Vec<usize>)>,
    pub ring: Option<Choice>,
}

/// Inputs of one pool that can share a process. Connections come first, so that
/// adding another kind of input to the pool never renames the process that holds them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Lane {
    Sockets,
    /// UDP that nobody has pooled: it cannot be held back, so it does not wait behind streams.
    Udp,
    Tail,
    Kernel,
}

/// The worker pool that an input's kind belongs to.
pub(super) fn side(input: &Input) -> &'static str {
    match input.source {
        Source::Udp { .. } | Source::Tcp(_) | Source::Relp(_) => NETWORK_POOL,
        _ => LOCAL_POOL,
    }
}

/// The reader pool that an input has for its kind alone, apart from its side's.
pub(super) fn special_pool(input: &Input) -> Option<String> {
    match &input.source {
        Source::Tail(_) => Some("tail".to_owned()),
        Source::Kernel(_) => Some("kernel".to_owned()),
        Source::Tcp(tcp) | Source::Relp(tcp) if tcp.tls.is_some() => Some(format!("tls-{}", input.name)),
        _ => None,
    }
}

impl<'a> Planner<'a> {
    pub(super) fn add_readers(&mut self) -> Vec<ReaderPool> {
        let mut pools: IndexMap<String, Vec<usize>> = IndexMap::new();
        for input in 0..self.wishes.inputs.len() {
            let name = if self.has_one_reader_pool() { MAIN_POOL.to_owned() } else { self.home_pool(input) };
            pools.entry(name).or_default().push(input);
        }
        pools.into_iter().map(|(name, inputs)| self.add_reader_pool(name, inputs)).collect()
    }

    fn has_one_reader_pool(&self) -> bool {
        self.plan.settings.model == 1 || self.wishes.single_pool
    }

    pub(super) fn home_pool(&self, place: usize) -> String {
        let (input, Wish { pool, worker_pool, .. }) = (&self.plan.inputs[place], &self.wishes.inputs[place]);
        let usual = special_pool(input).unwrap_or_else(|| side(input).to_owned());
        // A reader feeds one worker pool, so an input that picks its own must leave the shared reader.
        let own_pool =
            worker_pool.as_ref().filter(|&worker_pool| self.plan.settings.model == 6 && worker_pool != side(input));
        pool.as_ref().or(own_pool.filter(|_| !usual.starts_with("tls-"))).cloned().unwrap_or(usual)
    }

    pub(super) fn input_member(&self, input: usize, home: String) -> Member<'a> {
        Member { kind: "input", name: self.plan.inputs[input].name.clone(), home, wish: &self.wishes.inputs[input] }
    }

    fn add_reader_pool(&mut self, name: String, inputs: Vec<usize>) -> ReaderPool {
        let members: Vec<Member> =
            inputs.iter().map(|&input| self.input_member(input, self.home_pool(input))).collect();
        let size = self.size_pool(Role::Reader, &name, &members);
        let mut lanes: BTreeMap<Lane, Vec<usize>> = BTreeMap::new();
        for &input in &inputs {
            lanes.entry(self.lane(input)).or_default().push(input);
        }
        let mut processes = Vec::new();
        for (lane, inputs) in lanes {
            for share in self.deal(&inputs, size.processes) {
                let place = self.add_process(Role::Reader, &name, processes.len(), size.user.clone());
                self.plan.processes[place].inputs = self.input_names(&share);
                self.plan.processes[place].reader_loop = Some(self.reader_loop(lane, &share));
                processes.push((place, share));
            }
        }
        ReaderPool { name, inputs, processes, ring: size.ring }
    }

    fn lane(&self, input: usize) -> Lane {
        let is_pooled = self.wishes.inputs[input].pool.is_some() || self.has_one_reader_pool();
        match self.plan.inputs[input].source {
            Source::Tail(_) => Lane::Tail,
            Source::Kernel(_) => Lane::Kernel,
            Source::Udp { .. } if !is_pooled && !self.wishes.single_process => Lane::Udp,
            _ => Lane::Sockets,
        }
    }

    /// Every process listens on each network address, and other inputs go to one each. None is left idle.
    fn deal(&self, inputs: &[usize], processes: usize) -> Vec<Vec<usize>> {
        let mut shares = vec![Vec::new(); processes];
        let mut turn = 0;
        for &input in inputs {
            if side(&self.plan.inputs[input]) == NETWORK_POOL {
                shares.iter_mut().for_each(|share| share.push(input));
            } else {
                shares[turn % processes].push(input);
                turn += 1;
            }
        }
        shares.retain(|share| !share.is_empty());
        shares
    }

    fn reader_loop(&self, lane: Lane, inputs: &[usize]) -> ReaderLoop {
        let is_datagram = |input: usize| self.plan.inputs[input].source.is_datagram();
        match (lane, inputs) {
            (Lane::Tail, _) => ReaderLoop::Tail,
            (Lane::Kernel, _) => ReaderLoop::Kernel,
            (_, &[only]) if is_datagram(only) => ReaderLoop::Dedicated,
            _ => ReaderLoop::Epoll,
        }
    }
}
