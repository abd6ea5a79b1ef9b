//! Lets many relays of one kind share processes.
//!
//! A relay's process follows from a hash of its name. A process that would be too full splits in two by the hash's next
//! bit, so adding or removing a relay changes only the process that it is in.

use indexmap::IndexMap;
use ringlog_plan::{Destination, Feeds, Output, Role, SHARED_POOL_PREFIX, SizeNote};

use super::outputs::{Routes, usual_pool_of_destination};
use super::{Layout, MAX_QUEUES_INTO_PROCESS};

/// Up to so many relays of a kind get a process each.
const MAX_UNSHARED: usize = 16;
/// However few queues they have, more relays are spread over four processes.
const LEAST_BITS: u32 = 2;

struct SharingRelay {
    output: usize,
    hash: u32,
    /// Its queues, or its addresses if those are more: a child's look-ups have a limit too.
    load: usize,
}

impl Layout<'_> {
    /// Gives processes to those of `outputs` that are to share, and takes them out of the list.
    pub(super) fn add_shared_relays(&mut self, routes: &Routes, outputs: &mut Vec<usize>) {
        let mut kinds: IndexMap<String, Vec<SharingRelay>> = IndexMap::new();
        for &output in outputs.iter().filter(|&&output| self.leaves_pool_open(output)) {
            let relay = &self.plan.outputs[output];
            let Some(kind) = kind_of(relay) else { continue };
            let others = kinds.entry(kind).or_default();
            // A kind's name has only a checksum of the key's path.
            if others.first().is_none_or(|other| key_of(&self.plan.outputs[other.output]) == key_of(relay)) {
                let load = routes.towards(self.plan, &[output]).len().max(relay.to.needs().hosts.len());
                others.push(SharingRelay { output, hash: crc32fast::hash(relay.name.as_bytes()), load });
            }
        }
        for (kind, relays) in kinds.into_iter().filter(|(_, relays)| relays.len() > MAX_UNSHARED) {
            outputs.retain(|output| relays.binary_search_by_key(output, |relay| relay.output).is_err());
            let (count, before) = (relays.len(), self.plan.processes.len());
            self.add_or_split(routes, &kind, relays, 0, 0);
            self.plan.sizes.push(SizeNote {
                subject: format!("output pools {SHARED_POOL_PREFIX}{kind}-*"),
                value: format!("{} processes", self.plan.processes.len() - before),
                origin: format!("{count} relays that name no `pool`, and so share"),
            });
        }
    }

    /// Whether the config says nothing of its pool, nor puts anything else into that.
    fn leaves_pool_open(&self, output: usize) -> bool {
        let (specs, own) = (self.specs, usual_pool_of_destination(&self.plan.outputs[output]));
        let is_named = specs.outputs.iter().any(|spec| spec.pool.as_ref() == Some(&own));
        !(specs.single_pool || specs.outputs[output].pool.is_some() || is_named)
            && specs.pool(Role::Output, &own).is_none()
    }

    /// The last `bits` of each relay's hash are `number`.
    fn add_or_split(&mut self, routes: &Routes, kind: &str, relays: Vec<SharingRelay>, number: u32, bits: u32) {
        let is_too_full = relays.iter().map(|relay| relay.load).sum::<usize>() > MAX_QUEUES_INTO_PROCESS;
        if bits < LEAST_BITS || is_too_full && relays.len() > 1 && bits < u32::BITS {
            let (low, high) = relays.into_iter().partition(|relay| relay.hash >> bits & 1 == 0);
            self.add_or_split(routes, kind, low, number, bits + 1);
            self.add_or_split(routes, kind, high, number | 1 << bits, bits + 1);
        } else if !relays.is_empty() {
            let pool = format!("{SHARED_POOL_PREFIX}{kind}-{number}");
            let process = self.add_process(Role::Output, &pool, 0, self.plan.settings.user.clone());
            for SharingRelay { output, .. } in relays {
                let name = self.plan.outputs[output].name.clone();
                self.plan.processes[process].outputs.push(name.clone());
                self.add_queues(routes, process, &[output], Feeds::Output(name), &self.own_ring(output));
            }
        }
    }
}

/// Relays of one kind need the same system calls and files, and hold the same key. None for any other output.
fn kind_of(output: &Output) -> Option<String> {
    let (protocol, relay) = match &output.to {
        Destination::Udp(relay) => ("udp", relay),
        Destination::Tcp(relay) => ("tcp", relay),
        Destination::Relp(relay) => ("relp", relay),
        _ => return None,
    };
    let tls = match (&relay.tls, key_of(output)) {
        (None, _) => String::new(),
        (Some(_), None) => "-tls".to_owned(),
        (Some(_), Some(key)) => format!("-tls-{:08x}", crc32fast::hash(key)),
    };
    Some(format!("{protocol}{tls}"))
}

fn key_of(output: &Output) -> Option<&[u8]> {
    Some(output.to.needs().tls?.key.as_ref()?.as_os_str().as_encoded_bytes())
}
