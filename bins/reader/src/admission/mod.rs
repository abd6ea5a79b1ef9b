//! Who may send, and how much: allow-lists, tenants, proof, rate limits and shares of the queue.

mod losses;
mod notices;
mod proof;
mod rates;
mod refusals;

use std::collections::HashMap;
use std::net::IpAddr;
use std::rc::Rc;
use std::time::Instant;

use anyhow::Result;
use ringlog_plan::{Input, Proof, Rate, Tenant};
use ringlog_sys::poll::PollSet;
use ringlog_syslog::Credentials;

use super::connection::Origin;
use super::feed::Feed;
use super::waiting::Occupancy;
use losses::{Cause, Losses};
use notices::Notices;
pub use proof::Class;
use proof::Prover;
use rates::{Limit, Rates};
use refusals::Refusals;
use ringlog_child::ChildContext;
use ringlog_ipc::{Counter, CounterKind};
use ringlog_net::tls::Trust;

/// Past this many busy senders, the rest share one budget.
const MAX_SENDERS: usize = 16_384;
/// About what a datagram takes in a ring besides its own bytes.
const ENVELOPE_BYTES: u64 = 96;
/// About what a line takes in a file besides the message, and so is added to each under a rate in bytes.
const HEADER_BYTES: u64 = 64;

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
    pub fn all(child: &ChildContext) -> Vec<Rc<Entrance>> {
        let entrance = |(index, input): (usize, &Input)| {
            let [received, dropped, connections] =
                [CounterKind::Received, CounterKind::InputDropped, CounterKind::Connections]
                    .map(|kind| child.link.page.counter(kind, &input.name));
            Rc::new(Entrance { input: input.clone(), index, received, dropped, connections, trust: Rc::default() })
        };
        child.assignment.read_inputs().enumerate().map(entrance).collect()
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
    rate: Option<Limit>,
    byte_rate: Option<Limit>,
    /// The tenant's place, and its queue budget.
    queue_budget: Option<(usize, u64)>,
    credentials: Option<Credentials>,
    /// Root or the daemon's owner, where they do not count as a tenant.
    is_exempt: bool,
    is_allowed: bool,
    /// Any limit may apply.
    is_limited: bool,
    /// Root sends, on an input that has `prove_auth`.
    pub is_proven: bool,
    has_own_file: bool,
    input: usize,
}

impl Pass {
    pub fn tenant(&self) -> &str {
        self.tenant.as_ref().map_or("", |tenant| &tenant.name)
    }

    /// One uid of a tenant must not be able to crowd out what `sudo` says of another.
    fn account_for(&self, class: Class) -> Sender {
        match self.credentials {
            Some(sender) if matches!(class, Class::Privileged | Class::Unknown) => {
                Sender::Uid { input: self.input, uid: sender.uid }
            }
            _ => self.account,
        }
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
    /// For each input that has `prove_auth`.
    provers: Vec<Option<(Prover, Proof)>>,
    messages: Rates,
    bytes: Rates,
    occupancy: Rc<Occupancy>,
    /// What each local sender has taken of a congested queue's reserve.
    rations: HashMap<(Sender, Class), u64>,
    /// What has been let into the reserve since [`Gate::tick`], and may not be in the ring yet.
    pending_bytes: u64,
    losses: Losses,
    notices: Notices,
    refusals: Refusals,
    start: Instant,
    /// In nanoseconds since `start`.
    now: u64,
}

impl Gate {
    pub fn new(child: &ChildContext, occupancy: Rc<Occupancy>) -> Result<Self> {
        let tenants: Vec<Rc<Tenant>> = child.assignment.tenants.iter().cloned().map(Rc::new).collect();
        let by_name: HashMap<&str, usize> = tenants.iter().map(|tenant| tenant.name.as_str()).zip(0..).collect();
        let own_tenant = |input: &Input| by_name.get(input.admission.tenant.as_deref()?).copied();
        let uids = tenants.iter().enumerate().flat_map(|(index, t)| t.uids.iter().map(move |&uid| (uid, index)));
        let prover =
            |input: &Input| Ok(Prover::of(input, &child.assignment.hostname)?.zip(input.admission.proof.clone()));
        Ok(Gate {
            input_names: child.assignment.read_inputs().map(|input| input.name.clone()).collect(),
            input_tenants: child.assignment.read_inputs().map(own_tenant).collect(),
            tenant_of_uid: uids.collect(),
            tenants,
            owner: if child.assignment.process.user.is_some() { 0 } else { nix::unistd::geteuid().as_raw() },
            provers: child.assignment.read_inputs().map(prover).collect::<Result<_>>()?,
            messages: Rates::default(),
            bytes: Rates::default(),
            occupancy,
            rations: HashMap::new(),
            pending_bytes: 0,
            losses: Losses::default(),
            notices: Notices::default(),
            refusals: Refusals::new(),
            start: Instant::now(),
            now: 0,
        })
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
        let admission = &entrance.input.admission;
        let limit = |of_tenant: fn(&Tenant) -> Option<Rate>, of_input: Option<Rate>| {
            let tenants = |index| Some(Limit { owner: Sender::Tenant(index), rate: of_tenant(&self.tenants[index])? });
            tenant.and_then(tenants).or(of_input.filter(|_| !exempt).map(|rate| Limit { owner: sender, rate }))
        };
        let rate = limit(|tenant| tenant.rate, admission.rate);
        let byte_rate = limit(|tenant| tenant.byte_rate, admission.byte_rate);
        let proves = admission.proof.is_some();
        Pass {
            tenant: tenant.map(|index| self.tenants[index].clone()),
            account: tenant.map_or(sender, Sender::Tenant),
            rate,
            byte_rate,
            queue_budget: tenant.and_then(|index| Some((index, self.tenants[index].queue_budget?))),
            credentials,
            is_exempt: exempt && tenant.is_none(),
            is_allowed: entrance.allows(peer),
            is_limited: rate.is_some() || byte_rate.is_some() || tenant.is_some() || proves && !exempt,
            is_proven: proves && uid == Some(0),
            has_own_file: admission.has_own_files,
            input,
        }
    }

    #[inline]
    pub fn classify(&self, pass: &Pass, message: &[u8]) -> Class {
        match (&self.provers[pass.input], pass.credentials) {
            (Some((prover, _)), Some(sender)) => prover.classify(sender, message),
            _ => Class::Ordinary,
        }
    }

    /// Whether a message of this class comes from a setuid program that `prove_auth` lists.
    pub fn is_from_listed_program(&self, pass: &Pass, class: Class, message: &[u8]) -> bool {
        class == Class::Privileged
            && self.provers[pass.input].as_ref().is_some_and(|(prover, _)| prover.has_listed_tag(message))
    }

    /// Whether one more message of a stream is within the sender's queue budget and rates.
    #[inline(always)]
    pub fn admit(&mut self, pass: &Pass, message: &[u8]) -> bool {
        !pass.is_limited || self.spend(pass, self.classify(pass, message), message.len())
    }

    /// Likewise, from a peer in `allow`, and within its ration of a congested queue.
    /// A stream needs no ration, since it can be paused.
    pub fn admit_datagram(&mut self, pass: &Pass, class: Class, length: usize) -> bool {
        if !pass.is_allowed {
            return self.refuse(pass, class, Cause::NotAllowed, pass.account);
        }
        if pass.is_limited && !self.spend(pass, class, length) {
            return false;
        }
        let Some(ration) = self.occupancy.ration().filter(|_| pass.credentials.is_some()) else { return true };
        let (size, account) = (length as u64 + ENVELOPE_BYTES, pass.account_for(class));
        // Otherwise a few users, or one with many uids, could fill the reserve with their rations.
        let is_kept_out = class != Class::Privileged
            && self.provers[pass.input].is_some()
            && self.occupancy.unprivileged_room().is_some_and(|room| room < self.pending_bytes + size);
        if is_kept_out || self.rations.get(&(account, class)).is_some_and(|taken| *taken >= ration) {
            return self.refuse(pass, class, Cause::Congestion, account);
        }
        // The table stays small, since each entry stands for a message in the reserve.
        *self.rations.entry((account, class)).or_default() += size;
        self.pending_bytes += size;
        true
    }

    #[inline(never)]
    fn spend(&mut self, pass: &Pass, class: Class, length: usize) -> bool {
        let is_over_budget = |(tenant, most)| self.occupancy.waiting_bytes(tenant) >= most;
        if matches!(class, Class::Ordinary | Class::Unprivileged) && pass.queue_budget.is_some_and(is_over_budget) {
            return self.refuse(pass, class, Cause::QueueBudget, pass.account);
        }
        let proof = self.provers[pass.input].as_ref().map(|(_, proof)| proof).filter(|_| !pass.is_exempt);
        let own = |rate| Limit { owner: pass.account_for(class), rate };
        let (rate, byte_rate) = match class {
            Class::Ordinary => (pass.rate, pass.byte_rate),
            Class::Privileged | Class::Unknown => (None, proof.map(|proof| own(proof.proven_byte_rate))),
            Class::Unprivileged => {
                (pass.rate, proof.and_then(|proof| proof.unproven_byte_rate).map(own).or(pass.byte_rate))
            }
        };
        let spend = |rates: &mut Rates, limit: Option<Limit>, amount| {
            limit.map_or(Ok(()), |limit| rates.spend(limit, class, amount, pass.input, self.now))
        };
        let size = length as u64 + HEADER_BYTES;
        match spend(&mut self.messages, rate, 1).and_then(|()| spend(&mut self.bytes, byte_rate, size)) {
            Ok(()) => true,
            Err(owner) => self.refuse(pass, class, Cause::Rate, owner),
        }
    }

    /// Counts the loss, and returns false.
    fn refuse(&mut self, pass: &Pass, class: Class, cause: Cause, account: Sender) -> bool {
        self.losses.add(cause, account, pass.input);
        self.notices.add(pass, class, cause);
        false
    }

    pub fn note_refusal(&mut self, entrance: &Entrance, origin: Origin, reason: &'static str) {
        self.refusals.add(entrance.index, origin, reason);
    }

    /// To be called before each batch.
    pub fn tick(&mut self, feed: &mut Feed) {
        let now = Instant::now();
        self.now = (now - self.start).as_nanos() as u64;
        self.occupancy.refresh();
        self.pending_bytes = 0;
        if !self.rations.is_empty() && self.occupancy.ration().is_none() {
            self.rations.clear();
        }
        if self.losses.summary_at.is_some_and(|at| at <= now) {
            self.summarise_losses(feed);
        }
        if self.refusals.summary_at(now).is_some_and(|at| at <= now) {
            self.refusals.summarise(&self.input_names);
        }
    }

    pub fn register(&self, poll: &mut PollSet) {
        [self.losses.summary_at, self.refusals.summary_at(self.start)]
            .into_iter()
            .flatten()
            .for_each(|at| poll.until(at));
    }

    /// Logs all that is still untold.
    pub fn summarise(&mut self, feed: &mut Feed) {
        self.summarise_losses(feed);
        self.refusals.summarise(&self.input_names);
    }

    fn summarise_losses(&mut self, feed: &mut Feed) {
        self.losses.summarise(|sender| match sender {
            Sender::Uid { input, uid } => format!("uid {uid} on input {}", self.input_names[input]),
            Sender::Peer { input, address } => format!("{address} on input {}", self.input_names[input]),
            Sender::Tenant(index) => format!("tenant {}", self.tenants[index].name),
            Sender::Others { input } => format!("unlisted senders on input {}", self.input_names[input]),
        });
        match self.occupancy.ration() {
            _ if self.notices.is_empty() => {}
            None => self.notices.send(&self.input_names, feed),
            // They must not use up the reserve.
            Some(_) => self.losses.schedule_summary(),
        }
    }
}
