//! The names of senders' addresses: a bounded cache, filled in the background. A miss never waits.

use std::collections::{HashMap, VecDeque};
use std::net::IpAddr;
use std::rc::Rc;
use std::time::{Duration, Instant};

use ringlog_child::{ChildContext, Link, Received};
use ringlog_ipc::names::{MAX_LOOKUPS, NameCommand, NameRequest};
use ringlog_ipc::{Request, Ticket, ToChild};

/// Half of the child's allowance, which its relays share in models 1 to 3.
const MAX_IN_FLIGHT: usize = MAX_LOOKUPS / 2;
/// How long it is remembered that an address has no name, and that a look-up failed, unless `ttl` is shorter.
const NAMELESS_TTL: Duration = Duration::from_secs(300);
const FAILURE_TTL: Duration = Duration::from_secs(10);

pub struct Names {
    link: Rc<Link>,
    preloaded: HashMap<IpAddr, String>,
    /// Zero when look-ups are off.
    capacity: usize,
    ttl: Duration,
    cache: HashMap<IpAddr, CachedName>,
    /// The cache's keys, in the order in which they are considered for eviction.
    eviction_order: VecDeque<IpAddr>,
    in_flight: HashMap<IpAddr, Ticket>,
}

struct CachedName {
    /// Still used after it expires, until the next answer comes.
    name: Option<String>,
    learnt_at: Instant,
    ttl: Duration,
    /// Since it was last considered for eviction. So a flood of forged addresses does not push out steady senders.
    used: bool,
}

impl Names {
    pub fn new(child: &ChildContext) -> Self {
        let settings = child.assignment.names.as_ref();
        Names {
            link: child.link.clone(),
            preloaded: settings.map(|settings| settings.preloaded_by_address()).unwrap_or_default(),
            capacity: settings.filter(|settings| settings.lookup).map_or(0, |settings| settings.cache_size),
            ttl: settings.map_or(Duration::ZERO, |settings| settings.ttl),
            cache: HashMap::new(),
            eviction_order: VecDeque::new(),
            in_flight: HashMap::new(),
        }
    }

    #[inline]
    pub fn host_of(&mut self, peer: IpAddr) -> Option<&str> {
        if self.capacity == 0 && self.preloaded.is_empty() { None } else { self.find(peer.to_canonical()) }
    }

    /// Takes in the answers that have come.
    pub fn tick(&mut self) {
        let answer = |(&address, &ticket)| Some((address, self.link.answer::<Option<String>>(ticket)?));
        for (address, answer) in self.in_flight.iter().filter_map(answer).collect::<Vec<_>>() {
            self.in_flight.remove(&address);
            let (name, ttl) = match answer {
                Ok((Some(name), _)) => (Some(name), self.ttl),
                Ok((None, _)) => (None, NAMELESS_TTL),
                Err(_) => (self.cache.get_mut(&address).and_then(|entry| entry.name.take()), FAILURE_TTL),
            };
            self.remember(address, CachedName { name, learnt_at: Instant::now(), ttl: ttl.min(self.ttl), used: false });
        }
    }

    pub fn handle(&mut self, received: &Received) {
        if let ToChild::Names(NameCommand::Clear) = received.order {
            self.cache.clear();
            self.eviction_order.clear();
        }
    }

    fn find(&mut self, address: IpAddr) -> Option<&str> {
        if let Some(name) = self.preloaded.get(&address) {
            return Some(name);
        }
        let entry = self.cache.get_mut(&address);
        let is_fresh = entry.as_ref().is_some_and(|entry| entry.learnt_at.elapsed() < entry.ttl);
        if !is_fresh && self.capacity > 0 && self.in_flight.len() < MAX_IN_FLIGHT {
            let ask = || self.link.ask(Request::Name(NameRequest::Reverse { address }));
            self.in_flight.entry(address).or_insert_with(ask);
        }
        let entry = entry?;
        entry.used = true;
        entry.name.as_deref()
    }

    fn remember(&mut self, address: IpAddr, entry: CachedName) {
        if self.cache.insert(address, entry).is_some() {
            return;
        }
        while let Some(oldest) = self.eviction_order.pop_front_if(|_| self.cache.len() > self.capacity) {
            if self.cache.get_mut(&oldest).is_some_and(|entry| std::mem::take(&mut entry.used)) {
                self.eviction_order.push_back(oldest);
            } else {
                self.cache.remove(&oldest);
            }
        }
        self.eviction_order.push_back(address);
    }
}
