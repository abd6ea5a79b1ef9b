//! What an assignment needs of the kernel. The sandbox allows nothing else.

use std::collections::BTreeSet;

use ringlog_config::plan::{Destination, ReaderLoop, Role};
use ringlog_sys::sandbox::{Ability, Ports};

use crate::protocol::{Assignment, Content};

const DNS_PORT: u16 = 53;

#[derive(Debug, PartialEq)]
pub struct Needs {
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

impl Needs {
    pub fn of(assignment: &Assignment) -> Self {
        let process = &assignment.process;
        let spooled = assignment.takes.iter().filter(|queue| queue.has_spool);
        let holds_connections = process.reader_loop == Some(ReaderLoop::Epoll)
            && assignment.read_inputs().any(|input| !input.source.is_datagram());
        let mut needs = Needs {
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
            Some(ReaderLoop::Dedicated | ReaderLoop::Epoll) => needs.add(&[Ability::Receive]),
            Some(ReaderLoop::Tail) => needs.add(&[Ability::Follow]),
            Some(ReaderLoop::Kernel) | None => {}
        }
        if assignment.gives.iter().any(|queue| queue.content != Content::Messages) {
            needs.add(&[Ability::CreateFiles]);
        }
        if process.id.role == Role::Housekeeping {
            needs.add_resolver();
        } else if holds_connections && !process.outputs.is_empty() {
            needs.add_any_destination();
        } else {
            assignment.outputs.iter().for_each(|output| needs.add_destination(&output.to));
        }
        if needs.zones || needs.authorities || !needs.taken_spools.is_empty() {
            needs.add(&[Ability::ReadFiles]);
        }
        needs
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
