//! The inputs' sockets and pipes. The supervisor holds them, so that neither a reader's death nor a reload closes one.

mod held;
mod prepare;

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::net::{Shutdown, SocketAddr};
use std::os::fd::AsFd;
use std::rc::Rc;

use anyhow::Result;
pub use held::Held;
pub use prepare::Paths;
use ringlog_ipc::activation::ServiceManager;
use ringlog_ipc::endpoint::Endpoint;
use ringlog_ipc::handover::Handover;
use ringlog_ipc::keeps_connections;
use ringlog_plan::{Input, Plan, Process, ProcessId};
use socket2::SockRef;

#[derive(Default)]
pub struct Sources {
    /// By reader and input.
    held: HashMap<(ProcessId, String), Rc<Held>>,
    /// What was found wrong while they were prepared, and what was done about it.
    pub repairs: Vec<String>,
    /// One of those was a socket or FIFO that another user may have displaced.
    pub tenant_displaced: bool,
    /// What is still wrong, by input.
    faults: BTreeMap<String, String>,
    /// Likewise for joining multicast groups.
    join_faults: RefCell<BTreeMap<String, String>>,
    /// By input, so that its count never falls.
    drops_of_closed: HashMap<String, u64>,
    manager: Rc<RefCell<ServiceManager>>,
}

impl Sources {
    pub fn new(manager: ServiceManager) -> Self {
        Sources { manager: Rc::new(manager.into()), ..Sources::default() }
    }

    pub fn hand_over(&self, handover: &mut Handover) -> Result<()> {
        handover.put("manager", &*self.manager)?;
        let held = Vec::from_iter(self.held.iter().map(|(key, held)| (key, &**held)));
        handover.put("sources", &(held, &self.faults, &self.drops_of_closed))
    }

    pub fn take_over(handover: &mut Handover) -> Result<Self> {
        let (held, faults, drops_of_closed): (Vec<(_, Held)>, _, _) = handover.take("sources")?;
        let held = held.into_iter().map(|(key, held)| (key, Rc::new(held))).collect();
        Ok(Sources { held, faults, drops_of_closed, ..Sources::new(handover.take("manager")?) })
    }

    /// Has the service manager hold the sockets and FIFOs too, so that a restart closes none.
    pub fn store(&self) {
        let socket = |held: &'_ Rc<Held>| held.location.get().map(|location| location.identity);
        self.manager.borrow_mut().store(self.storable().map(|held| (held.descriptor.as_fd(), socket(held))));
        self.storable().for_each(|held| held.stays_open.set(false));
    }

    /// At a stop, which cannot be told from a restart.
    pub fn leave_stored_open(&self) {
        self.storable().filter(|_| self.manager.borrow().keeps_stored()).for_each(|held| held.stays_open.set(true));
    }

    fn storable(&self) -> impl Iterator<Item = &Rc<Held>> {
        let is_socket =
            |it: &_| matches!(it, Endpoint::Udp(_) | Endpoint::Tcp(_) | Endpoint::Unix { .. } | Endpoint::Fifo(_));
        self.held.values().filter(move |held| is_socket(&held.endpoint) && !held.is_units)
    }

    /// The source of `plan` that goes on with the streams which `held` has for the input `old`, and its reader.
    pub fn heir(&self, plan: &Plan, old: &Input, held: &Rc<Held>) -> Option<(&ProcessId, &Rc<Held>)> {
        let same = || self.held.iter().find(|(_, own)| *own == held);
        let found = if matches!(held.endpoint, Endpoint::Tcp(_) | Endpoint::Unix { .. }) {
            let new = plan.inputs.iter().find(|new| keeps_connections(&old.source, &new.source))?;
            same().or_else(|| self.held.iter().find(|((_, input), _)| *input == new.name))
        } else {
            same()
        };
        found.map(|((reader, _), held)| (reader, held))
    }

    pub fn faults(&self) -> impl Iterator<Item = (&str, String)> {
        let of_groups =
            self.held.keys().filter_map(|(_, input)| Some((&**input, self.join_faults.borrow().get(input)?.clone())));
        self.faults.iter().map(|(input, fault)| (&**input, fault.clone())).chain(of_groups)
    }

    pub fn has_same_descriptors(&self, other: &Sources) -> bool {
        self.held.iter().all(|(key, held)| other.held.get(key) == Some(held))
    }

    /// Announces and keeps the outcome of a repair that changed no descriptor.
    pub fn take_faults(&mut self, repaired: Sources) {
        repaired.repairs.iter().for_each(|warning| tracing::warn!("{warning}"));
        self.faults = repaired.faults;
    }

    /// Whether a `stat` of the path of a Unix socket or FIFO could wait for a server.
    pub fn paths_may_hang(&self) -> bool {
        self.with_paths().any(|(_, held)| held.location.get().is_none_or(|location| location.may_hang()))
    }

    /// It tries every path, so one that would hang a repair hangs this.
    pub fn paths_need_repair(&self) -> bool {
        let needs_repair = |(input, held): &(&String, &Held)| {
            let is_missing = held.endpoint.path().is_some_and(|path| !path.exists());
            is_missing || held.is_displaced() || self.faults.contains_key(*input)
        };
        self.with_paths().filter(needs_repair).count() > 0
    }

    /// Looks at each path that preparing the sources for `plan` would touch.
    pub fn try_paths(&self, plan: &Plan) {
        let endpoints =
            plan.inputs.iter().filter_map(Endpoint::of).chain(self.held.values().map(|h| h.endpoint.clone()));
        endpoints.for_each(|endpoint| _ = endpoint.path().map(std::path::Path::exists));
    }

    fn with_paths(&self) -> impl Iterator<Item = (&String, &Held)> {
        self.held.iter().map(|((_, input), held)| (input, &**held)).filter(|(_, held)| held.endpoint.path().is_some())
    }

    fn has_port(&self, address: SocketAddr) -> bool {
        let mut endpoints = self.held.values().map(|held| &held.endpoint);
        endpoints.any(|endpoint| matches!(endpoint, Endpoint::Udp(a) | Endpoint::Tcp(a) if a.port() == address.port()))
    }

    /// By input.
    pub fn of_reader(&self, reader: &Process) -> HashMap<String, Rc<Held>> {
        let held = |input: &String| Some((input.clone(), self.held.get(&(reader.id.clone(), input.clone()))?.clone()));
        reader.inputs.iter().filter_map(held).collect()
    }

    pub fn contains(&self, source: &Rc<Held>) -> bool {
        self.held.values().any(|held| held == source)
    }

    /// What the kernel has dropped, for each UDP socket that an input has or had.
    pub fn kernel_drops(&self) -> impl Iterator<Item = (&str, u64)> {
        let open = self.held.iter().map(|((_, input), held)| (&**input, held.kernel_drops()));
        open.chain(self.drops_of_closed.iter().map(|(input, drops)| (&**input, *drops)))
    }

    /// Joins multicast groups on the interfaces that have appeared.
    /// Only an input's first socket joins, since each member gets its own copy of a datagram.
    pub fn join_groups(&self) {
        let mut first: BTreeMap<&String, (&ProcessId, &Held, SocketAddr)> = BTreeMap::new();
        for ((reader, input), held) in &self.held {
            if let Endpoint::Udp(address) = held.endpoint
                && address.ip().to_canonical().is_multicast()
                && first.get(input).is_none_or(|(other, ..)| reader < *other)
            {
                first.insert(input, (reader, held, address));
            }
        }
        let earlier = self.join_faults.take();
        for (input, (_, held, address)) in first {
            if let Err(error) = held.memberships.borrow_mut().update(SockRef::from(&held.descriptor), address) {
                if !earlier.contains_key(input) {
                    tracing::warn!("input {input}: {error}");
                }
                self.join_faults.borrow_mut().insert(input.clone(), error.to_string());
            }
        }
    }

    /// Has each datagram socket that `next` lacks take no more, since its reader is about to read it for the last time.
    pub fn refuse_datagrams(&self, next: &mut Sources) {
        let mut drops = self.drops_of_closed.clone();
        for (input, held) in self.lacking_in(next) {
            let socket = SockRef::from(&held.descriptor);
            let _ = match held.endpoint {
                Endpoint::Unix { stream: false, .. } => socket.shutdown(Shutdown::Read),
                // A shutdown does not stop UDP. Connected to itself, it keeps what it holds, and the kernel gives the
                // rest to the port's other sockets, or refuses it.
                Endpoint::Udp(address) => socket.connect(&ringlog_sys::listen::unmapped(address).into()),
                _ => continue,
            };
            *drops.entry(input.to_owned()).or_default() += held.kernel_drops();
        }
        drops.retain(|input, _| next.held.keys().any(|(_, name)| name == input));
        next.drops_of_closed = drops;
    }

    /// Likewise for each listener, once its reader has ended. Sooner, it would reset the connections that wait.
    pub fn refuse_connections(&self, next: &Sources) {
        for (_, held) in self.lacking_in(next) {
            if matches!(held.endpoint, Endpoint::Tcp(_) | Endpoint::Unix { stream: true, .. }) {
                let _ = SockRef::from(&held.descriptor).shutdown(Shutdown::Read);
            }
        }
    }

    fn lacking_in(&self, next: &Sources) -> Vec<(&str, &Held)> {
        let staying: HashSet<_> = next.held.values().map(Rc::as_ptr).collect();
        let closing =
            self.held.iter().filter(|(_, held)| !staying.contains(&Rc::as_ptr(held)) && !held.stays_open.get());
        closing.map(|((_, input), held)| (&**input, &**held)).collect()
    }
}
