//! Who may send, and how much: allow-lists, tenants, rate limits and shares of the queue.

mod losses;
mod refusals;

use std::collections::HashMap;
use std::net::IpAddr;
use std::rc::Rc;
use std::time::Instant;

use ringlog_config::plan::{Input, Rate, Tenant};
use ringlog_sys::watch::Watch;
use ringlog_syslog::Credentials;

use super::connection::Origin;
use super::waiting::Occupancy;
use crate::child::Kit;
use crate::net::tls::Trust;
use crate::protocol::{Counter, Tally};
use losses::{Cause, Losses};
use refusals::Refusals;

/// Past this many busy senders, the rest share one budget.
const MAX_SENDERS: usize = 16_384;
/// About what a datagram takes in a ring besides its own bytes.
const ENVELOPE_BYTES: u64 = 96;

/// An input as a reader sees it.
pub struct Entrance {
    pub input: Input,
    index: usize,
    /// Every message that came, dropped ones too.
    pub received: Counter,
    pub dropped: Counter,
    pub connections: Counter,
    pub trust: Rc<Trust>,
}

impl Entrance {
    pub fn all(kit: &Kit) -> Vec<Rc<Entrance>> {
        let entrance = |(index, input): (usize, &Input)| {
            let [received, dropped, connections] = [Tally::Received, Tally::InputDropped, Tally::Connections]
                .map(|tally| kit.link.page.counter(tally, &input.name));
            Rc::new(Entrance { input: input.clone(), index, received, dropped, connections, trust: Rc::default() })
        };
        kit.assignment.read_inputs().enumerate().map(entrance).collect()
    }

    pub fn allows(&self, peer: Option<IpAddr>) -> bool {
        let ranges = &self.input.admission.allow;
        ranges.is_empty() || peer.is_none_or(|peer| ranges.iter().any(|range| range.contains(&peer)))
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Sender {
    Uid {
        input: usize,
        uid: u32,
    },
    Peer {
        input: usize,
        address: IpAddr,
    },
    Tenant(usize),
    /// Whoever writes to a pipe, or has no place in the table.
    Others {
        input: usize,
    },
}

/// What a sender is allowed, worked out once for a datagram or a connection.
#[derive(Clone)]
pub struct Pass {
    tenant: Option<Rc<Tenant>>,
    /// The tenant, if there is one.
    account: Sender,
    limit: Option<(Sender, Rate)>,
    /// The tenant's place, and its queue budget.
    queue_budget: Option<(usize, u64)>,
    is_local: bool,
    is_allowed: bool,
    input: usize,
}

impl Pass {
    pub fn tenant(&self) -> &str {
        self.tenant.as_ref().map_or("", |tenant| &tenant.name)
    }
}

pub struct Gate {
    input_names: Vec<String>,
    /// For each input, the tenant whose own socket it is.
    input_tenants: Vec<Option<usize>>,
    tenants: Vec<Rc<Tenant>>,
    tenant_of_uid: HashMap<u32, usize>,
    /// The daemon's owner. A child that changed its uid was started by root.
    owner: u32,
    /// The nanosecond, since the gate's start, until which each sender's rate is spent.
    spent_until: HashMap<Sender, u64>,
    occupancy: Rc<Occupancy>,
    /// What each local sender has taken of a congested queue's reserve.
    rations: HashMap<Sender, u64>,
    losses: Losses,
    refusals: Refusals,
    start: Instant,
    now: u64,
    swept_at: u64,
}

impl Gate {
    pub fn new(kit: &Kit, occupancy: Rc<Occupancy>) -> Self {
        let tenants: Vec<Rc<Tenant>> = kit.assignment.tenants.iter().cloned().map(Rc::new).collect();
        let by_name: HashMap<&str, usize> = tenants.iter().map(|tenant| tenant.name.as_str()).zip(0..).collect();
        let own_tenant = |input: &Input| by_name.get(input.admission.tenant.as_deref()?).copied();
        let uids = tenants.iter().enumerate().flat_map(|(index, t)| t.uids.iter().map(move |&uid| (uid, index)));
        Gate {
            input_names: kit.assignment.read_inputs().map(|input| input.name.clone()).collect(),
            input_tenants: kit.assignment.read_inputs().map(own_tenant).collect(),
            tenant_of_uid: uids.collect(),
            tenants,
            owner: if kit.assignment.process.user.is_some() { 0 } else { nix::unistd::geteuid().as_raw() },
            spent_until: HashMap::new(),
            occupancy,
            rations: HashMap::new(),
            losses: Losses::default(),
            refusals: Refusals::new(),
            start: Instant::now(),
            now: 0,
            swept_at: 0,
        }
    }

    pub fn pass(&self, entrance: &Entrance, peer: Option<IpAddr>, credentials: Option<Credentials>) -> Pass {
        let (input, uid) = (entrance.index, credentials.map(|credentials| credentials.uid));
        let exempt = uid.is_some_and(|uid| uid == 0 || uid == self.owner);
        // A stranger who reaches a tenant's socket neither speaks in its name nor spends its budgets.
        let by_socket = self.input_tenants[input].filter(|&own| exempt || self.tenants[own].uids.is_empty());
        let tenant = by_socket.or_else(|| self.tenant_of_uid.get(&uid?).copied());
        let sender = match (uid, peer) {
            (Some(uid), _) => Sender::Uid { input, uid },
            (None, Some(address)) => Sender::Peer { input, address },
            (None, None) => Sender::Others { input },
        };
        let tenant_limit = tenant.and_then(|index| Some((Sender::Tenant(index), self.tenants[index].rate?)));
        Pass {
            tenant: tenant.map(|index| self.tenants[index].clone()),
            account: tenant.map_or(sender, Sender::Tenant),
            limit: tenant_limit.or(entrance.input.admission.rate.filter(|_| !exempt).map(|rate| (sender, rate))),
            queue_budget: tenant.and_then(|index| Some((index, self.tenants[index].queue_budget?))),
            is_local: uid.is_some(),
            is_allowed: entrance.allows(peer),
            input,
        }
    }

    /// Whether one more message is within the sender's queue budget and rate.
    #[inline(always)]
    pub fn admit(&mut self, pass: &Pass) -> bool {
        if pass.queue_budget.is_some_and(|(tenant, most)| self.occupancy.waiting_bytes(tenant) >= most) {
            self.losses.add(Cause::QueueBudget, pass.account, pass.input);
            return false;
        }
        pass.limit.is_none_or(|(sender, rate)| self.spend(sender, rate, pass.input))
    }

    /// Likewise, from a peer in `allow`, and within its ration of a congested queue.
    /// A stream needs no ration, since it can be paused.
    pub fn admit_datagram(&mut self, pass: &Pass, length: usize) -> bool {
        if !pass.is_allowed {
            self.losses.add(Cause::NotAllowed, pass.account, pass.input);
            return false;
        }
        if !self.admit(pass) {
            return false;
        }
        let Some(ration) = self.occupancy.ration().filter(|_| pass.is_local) else { return true };
        // The table stays small, since each entry stands for a message in the reserve.
        let taken = self.rations.entry(pass.account).or_default();
        if *taken >= ration {
            self.losses.add(Cause::Congestion, pass.account, pass.input);
            return false;
        }
        *taken += length as u64 + ENVELOPE_BYTES;
        true
    }

    pub fn note_refusal(&mut self, entrance: &Entrance, origin: Origin, reason: &'static str) {
        self.refusals.add(entrance.index, origin, reason);
    }

    /// To be called before each batch.
    pub fn tend(&mut self) {
        let now = Instant::now();
        self.now = (now - self.start).as_nanos() as u64;
        self.occupancy.refresh();
        if !self.rations.is_empty() && self.occupancy.ration().is_none() {
            self.rations.clear();
        }
        if self.losses.summary_at.is_some_and(|at| at <= now) {
            self.summarise_losses();
        }
        if self.refusals.summary_at(now).is_some_and(|at| at <= now) {
            self.refusals.summarise(&self.input_names);
        }
    }

    pub fn watch(&self, watch: &mut Watch) {
        [self.losses.summary_at, self.refusals.summary_at(self.start)]
            .into_iter()
            .flatten()
            .for_each(|at| watch.until(at));
    }

    /// Logs all that is still untold.
    pub fn summarise(&mut self) {
        self.summarise_losses();
        self.refusals.summarise(&self.input_names);
    }

    fn summarise_losses(&mut self) {
        self.losses.summarise(|sender| match sender {
            Sender::Uid { input, uid } => format!("uid {uid} on input {}", self.input_names[input]),
            Sender::Peer { input, address } => format!("{address} on input {}", self.input_names[input]),
            Sender::Tenant(index) => format!("tenant {}", self.tenants[index].name),
            Sender::Others { input } => format!("unlisted senders on input {}", self.input_names[input]),
        });
    }

    fn spend(&mut self, mut sender: Sender, rate: Rate, input: usize) -> bool {
        let now = self.now;
        let is_full = |table: &HashMap<Sender, u64>| table.len() >= MAX_SENDERS && !table.contains_key(&sender);
        if is_full(&self.spent_until) && now - self.swept_at >= 1_000_000_000 {
            self.swept_at = now;
            self.spent_until.retain(|_, until| *until > now);
        }
        if is_full(&self.spent_until) && !matches!(sender, Sender::Tenant(_)) {
            sender = Sender::Others { input };
        }
        let spent_until = self.spent_until.entry(sender).or_default();
        let cost = 1_000_000_000 / u64::from(rate.per_second.max(1));
        let with_this = now.max(*spent_until) + cost;
        if with_this - now > cost * u64::from(rate.burst.max(1)) {
            self.losses.add(Cause::Rate, sender, input);
            return false;
        }
        *spent_until = with_this;
        true
    }
}
