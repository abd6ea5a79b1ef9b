//! What an assignment needs of the kernel. The sandbox allows nothing else.

use std::collections::BTreeSet;

use ringlog_plan::{NO_PORTS, Needs, ReaderLoop, Role, SandboxMode};
use ringlog_sys::sandbox::{Ability, Ports};

use crate::monitor::MonitorJob;
use crate::{Assignment, Content};

const DNS_PORT: u16 = 53;

#[derive(Debug, PartialEq)]
pub struct SandboxPolicy {
    pub abilities: BTreeSet<Ability>,
    pub tcp: Ports,
    pub udp: Ports,
    /// It reads the time zone database.
    pub zones: bool,
    /// It reads the system's certificate authorities.
    pub authorities: bool,
    /// The queues whose spools it reads.
    pub taken_spools: Vec<String>,
    pub holds_connections: bool,
}

impl SandboxPolicy {
    pub fn of(assignment: &Assignment) -> Self {
        let process = &assignment.process;
        let spooled = assignment.takes.iter().filter(|queue| queue.has_spool);
        let holds_connections = process.reader_loop == Some(ReaderLoop::Epoll)
            && assignment.read_inputs().any(|input| !input.source.is_datagram());
        let mut policy = SandboxPolicy {
            abilities: BTreeSet::new(),
            tcp: NO_PORTS,
            udp: NO_PORTS,
            // A reader that keeps its connections through a reload must be able to read any later assignment.
            zones: holds_connections || assignment.inputs.iter().any(|input| input.parse.timezone.is_some()),
            authorities: false,
            taken_spools: spooled.map(|queue| queue.name.clone()).collect(),
            holds_connections,
        };
        match process.reader_loop {
            Some(ReaderLoop::Dedicated | ReaderLoop::Epoll) => policy.abilities.extend([Ability::Receive]),
            Some(ReaderLoop::Tail) => policy.abilities.extend([Ability::Follow]),
            Some(ReaderLoop::Kernel | ReaderLoop::Journal) | None => {}
        }
        if matches!(assignment.monitor, Some(MonitorJob::Http { .. })) {
            policy.abilities.extend([Ability::Receive]);
        }
        if assignment.gives.iter().any(|queue| queue.content != Content::Messages) {
            policy.abilities.extend([Ability::CreateFiles]);
        }
        if process.id.role == Role::Housekeeping {
            // To sort its answers, the resolver connects a UDP socket to each, at any port.
            policy.abilities.extend([Ability::Threads, Ability::Resolve]);
            policy.abilities.extend(assignment.stores().first().map(|_| Ability::KeepIndexes));
            (policy.tcp, policy.udp) = (Ports::Only([DNS_PORT].into()), Ports::Any);
        } else {
            assignment.outputs.iter().for_each(|output| policy.add_destination(output.to.needs()));
        }
        // In models 1 and 2 a reader writes the outputs too, and a reload may give it any without closing connections.
        if holds_connections && !process.outputs.is_empty() {
            use Ability::{ConnectTcp, ConnectUdp, Converse, Kafka, Resolve, Threads};
            policy.abilities.extend([Converse, ConnectTcp, ConnectUdp, Kafka, Threads, Resolve]);
            (policy.tcp, policy.udp, policy.authorities) = (Ports::Any, Ports::Any, true);
        }
        if policy.zones || policy.authorities || !policy.taken_spools.is_empty() {
            policy.abilities.extend([Ability::ReadFiles]);
        }
        policy
    }

    fn add_destination(&mut self, needs: Needs) {
        self.abilities.extend(needs.abilities);
        self.authorities |= needs.system_authorities;
        for (allowed, needed) in [(&mut self.tcp, needs.tcp), (&mut self.udp, needs.udp)] {
            match needed {
                Ports::Only(ports) => ports.into_iter().for_each(|port| allowed.add(port)),
                Ports::Any => *allowed = Ports::Any,
            }
        }
    }
}

/// Whether a process that was confined for `old` can carry out `new`, and would be allowed no more than it needs.
pub fn same_confinement(old: &Assignment, new: &Assignment) -> bool {
    // A Landlock rule holds an inode and not a path, and only a new process can have new rules.
    let mut rules = old.host.rules.into_iter().zip(new.host.rules).filter_map(|(old, new)| old.zip(new));
    let same_policy = SandboxPolicy::of(old) == SandboxPolicy::of(new) && rules.all(|(old, new)| old == new);
    let same_sandbox = old.sandbox == new.sandbox && (old.sandbox == SandboxMode::Off || same_policy);
    old.process.user == new.process.user && same_sandbox
}
