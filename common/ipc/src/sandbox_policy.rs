//! What an assignment needs of the kernel. The sandbox allows nothing else.

use std::collections::BTreeSet;

use ringlog_plan::{Destination, ReaderLoop, Role, SandboxMode};
use ringlog_sys::sandbox::{Ability, Ports};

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
            tcp: Ports::Only(BTreeSet::new()),
            udp: Ports::Only(BTreeSet::new()),
            // A reader that keeps its connections through a reload must be able to read any later assignment.
            zones: holds_connections || assignment.inputs.iter().any(|input| input.parse.timezone.is_some()),
            authorities: false,
            taken_spools: spooled.map(|queue| queue.name.clone()).collect(),
            holds_connections,
        };
        match process.reader_loop {
            Some(ReaderLoop::Dedicated | ReaderLoop::Epoll) => policy.add(&[Ability::Receive]),
            Some(ReaderLoop::Tail) => policy.add(&[Ability::Follow]),
            Some(ReaderLoop::Kernel) | None => {}
        }
        if assignment.gives.iter().any(|queue| queue.content != Content::Messages) {
            policy.add(&[Ability::CreateFiles]);
        }
        if process.id.role == Role::Housekeeping {
            policy.add_resolver();
        } else if holds_connections && !process.outputs.is_empty() {
            policy.add_any_destination();
        } else {
            assignment.outputs.iter().for_each(|output| policy.add_destination(&output.to));
        }
        if policy.zones || policy.authorities || !policy.taken_spools.is_empty() {
            policy.add(&[Ability::ReadFiles]);
        }
        policy
    }

    fn add(&mut self, abilities: &[Ability]) {
        self.abilities.extend(abilities);
    }

    fn add_destination(&mut self, destination: &Destination) {
        match destination {
            Destination::File(_) => {}
            Destination::Udp(relay) => {
                self.add(&[Ability::ConnectUdp]);
                relay.addresses.iter().for_each(|address| self.udp.add(address.port));
            }
            Destination::Tcp(relay) | Destination::Relp(relay) => {
                self.add(&[Ability::ConnectTcp]);
                relay.addresses.iter().for_each(|address| self.tcp.add(address.port));
                self.authorities |= relay.tls.as_ref().is_some_and(|tls| tls.ca.is_none());
            }
            Destination::Unix { .. }
            | Destination::UnixStream { .. }
            | Destination::Fifo { .. }
            | Destination::Tty { .. }
            | Destination::Notify { .. }
            | Destination::Program(_) => self.add(&[Ability::Converse]),
            Destination::Kafka(_) => self.add_kafka(),
        }
    }

    /// In models 1 and 2 a reader writes the outputs too, and a reload may give it any without closing connections.
    fn add_any_destination(&mut self) {
        self.add(&[Ability::Converse, Ability::ConnectTcp, Ability::ConnectUdp]);
        self.add_kafka();
    }

    /// Brokers name one another, at any port.
    fn add_kafka(&mut self) {
        self.add_resolver();
        self.add(&[Ability::Kafka]);
        (self.tcp, self.authorities) = (Ports::Any, true);
    }

    /// To sort its answers, the resolver connects a UDP socket to each, at any port.
    fn add_resolver(&mut self) {
        self.add(&[Ability::Threads, Ability::Resolve]);
        self.tcp.add(DNS_PORT);
        self.udp = Ports::Any;
    }
}

/// Whether a process that was confined for `old` can carry out `new`, and would be allowed no more than it needs.
pub fn same_confinement(old: &Assignment, new: &Assignment) -> bool {
    old.process.user == new.process.user
        && old.sandbox == new.sandbox
        && (old.sandbox == SandboxMode::Off
            || (SandboxPolicy::of(old) == SandboxPolicy::of(new) && old.host.has_same_rules(&new.host)))
}
