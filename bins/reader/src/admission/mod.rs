//! Who may send, and how much: allow-lists, tenants, proof, rate limits and shares of the queue.

mod losses;
mod owners;
mod proof;
mod rates;
mod refusals;

use std::collections::HashMap;
use std::net::IpAddr;
use std::rc::Rc;
use std::time::Instant;

use anyhow::Result;
use losses::{Cause, Losses};
use owners::Owners;
pub use proof::Class;
use proof::Prover;
use rates::{Limit, Rates};
use refusals::Refusals;
use ringlog_child::ChildContext;
use ringlog_plan::{Rate, Tenant};
use ringlog_sys::poll::PollSet;
use ringlog_syslog::Credentials;

use crate::downstream::Downstream;
use crate::input::{InputState, Origin};
use crate::occupancy::Occupancy;

/// Past this many busy senders, the rest share one budget.
const MAX_SENDERS: usize = 16_384;
/// About what a datagram takes in a ring besides its own bytes.
const ENVELOPE_BYTES: u64 = 96;
/// About what a line takes in a file besides the message, and so is added to each under a rate in bytes.
const HEADER_BYTES: u64 = 64;

/// `Others` are those who write to a pipe, or for whom a table has no room.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Sender {
    Uid { input: usize, uid: u32 },
    Process { input: usize, pid: u32 },
    Peer { input: usize, address: IpAddr },
    Tenant(usize),
    Others { input: usize },
}

/// What a sender is allowed, worked out once for a datagram or a connection.
pub struct SenderLimits {
    tenant: Option<Rc<Tenant>>,
    /// The tenant, if there is one.
    account: Sender,
    rate: Option<Limit>,
    byte_rate: Option<Limit>,
    /// The tenant's index, and its queue budget.
    queue_budget: Option<(usize, u64)>,
    credentials: Option<Credentials>,
    /// Root or the daemon's owner, where they do not count as a tenant.
    is_exempt: bool,
    is_allowed: bool,
    /// Any limit may apply.
    pub is_limited: bool,
    /// Root sends, on an input that has `prove_auth`.
    pub is_proven: bool,
    has_own_file: bool,
    input: usize,
}

impl SenderLimits {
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

pub struct Admission {
    pub inputs: Vec<Rc<InputState>>,
    /// For each input, the tenant whose own socket it is.
    input_tenants: Vec<Option<usize>>,
    tenants: Vec<Rc<Tenant>>,
    owners: Owners,
    /// The daemon's owner. A child that changed its uid was started by root.
    owner: u32,
    /// For each input that has `prove_auth`.
    provers: Vec<Option<Prover>>,
    messages: Rates,
    bytes: Rates,
    occupancy: Rc<Occupancy>,
    /// What each local sender has taken of a congested queue's reserve.
    quotas: HashMap<(Sender, Class), u64>,
    /// What has been let into the reserve since [`Admission::tick`], and may not be in the ring yet.
    pending_bytes: u64,
    losses: Losses,
    pub refusals: Refusals,
    start: Instant,
    /// In nanoseconds since `start`.
    now: u64,
}

impl Admission {
    pub fn new(child: &ChildContext, inputs: &[Rc<InputState>], occupancy: Rc<Occupancy>) -> Result<Self> {
        let tenants: Vec<Rc<Tenant>> = child.assignment.tenants.iter().cloned().map(Rc::new).collect();
        let by_name: HashMap<&str, usize> = tenants.iter().map(|tenant| tenant.name.as_str()).zip(0..).collect();
        let own_tenant = |input: &Rc<InputState>| by_name.get(input.plan.admission.tenant.as_deref()?).copied();
        let provers = inputs.iter().map(|input| Prover::of(&input.plan, &child.assignment.hostname));
        Ok(Admission {
            inputs: inputs.to_vec(),
            input_tenants: inputs.iter().map(own_tenant).collect(),
            owners: Owners::new(&child.assignment.tenants),
            tenants,
            owner: if child.assignment.process.user.is_some() { 0 } else { nix::unistd::geteuid().as_raw() },
            provers: provers.collect::<Result<_>>()?,
            messages: Rates::default(),
            bytes: Rates::default(),
            occupancy,
            quotas: HashMap::new(),
            pending_bytes: 0,
            losses: Losses::default(),
            refusals: Refusals::new(),
            start: Instant::now(),
            now: 0,
        })
    }

    pub fn limits(&self, state: &InputState, Origin { peer, sender: credentials }: Origin) -> SenderLimits {
        let (input, uid) = (state.index, credentials.map(|credentials| credentials.uid));
        let exempt = uid.is_some_and(|uid| uid == 0 || uid == self.owner);
        // A stranger who reaches a tenant's socket neither speaks in its name nor spends its budgets.
        let by_socket = self.input_tenants[input].filter(|&own| exempt || !self.tenants[own].has_uids());
        let tenant = by_socket.or_else(|| self.owners.of(uid?));
        // The socket of a tenant with a range may be open to every uid, and must not be a way around other limits.
        let is_intruder = self.input_tenants[input]
            .is_some_and(|own| tenant != Some(own) && !self.tenants[own].uid_ranges.is_empty());
        let sender = match (uid, peer) {
            (Some(uid), _) => Sender::Uid { input, uid },
            (None, Some(address)) => Sender::Peer { input, address },
            (None, None) => Sender::Others { input },
        };
        let admission = &state.plan.admission;
        let limit = |of_tenant: fn(&Tenant) -> Option<Rate>, of_input: Option<Rate>| {
            let tenants = |index| Some(Limit { owner: Sender::Tenant(index), rate: of_tenant(&self.tenants[index])? });
            tenant.and_then(tenants).or(of_input.filter(|_| !exempt).map(|rate| Limit { owner: sender, rate }))
        };
        let root_rate = admission.root_rate.zip(credentials).filter(|_| exempt);
        let root_rate = root_rate.map(|(rate, root)| Limit { owner: Sender::Process { input, pid: root.pid }, rate });
        let rate = limit(|tenant| tenant.rate, admission.rate).or(root_rate);
        let byte_rate = limit(|tenant| tenant.byte_rate, admission.byte_rate);
        let proves = admission.proof.is_some();
        SenderLimits {
            tenant: tenant.map(|index| self.tenants[index].clone()),
            account: tenant.map_or(sender, Sender::Tenant),
            rate,
            byte_rate,
            queue_budget: tenant.and_then(|index| Some((index, self.tenants[index].queue_budget?))),
            credentials,
            is_exempt: exempt && tenant.is_none(),
            is_allowed: state.allows(peer) && !is_intruder,
            is_limited: rate.is_some() || byte_rate.is_some() || tenant.is_some() || proves && !exempt,
            is_proven: proves && uid == Some(0),
            has_own_file: admission.has_own_files,
            input,
        }
    }

    #[inline]
    pub fn classify(&self, limits: &SenderLimits, message: &[u8]) -> Class {
        match (&self.provers[limits.input], limits.credentials) {
            (Some(prover), Some(sender)) => prover.classify(sender, message),
            _ => Class::Ordinary,
        }
    }

    /// Whether a message of this class comes from a setuid program that `prove_auth` lists.
    pub fn is_from_listed_program(&self, limits: &SenderLimits, class: Class, message: &[u8]) -> bool {
        class == Class::Privileged
            && self.provers[limits.input].as_ref().is_some_and(|prover| prover.has_listed_tag(message))
    }

    /// Whether one more message of a stream is within the sender's queue budget and rates.
    #[inline(always)]
    pub fn admit(&mut self, limits: &SenderLimits, message: &[u8]) -> bool {
        !limits.is_limited || self.spend(limits, self.classify(limits, message), message.len())
    }

    /// Likewise, from a peer in `allow` or a uid that may use the socket, and within its quota of a congested queue.
    /// A stream needs no quota, since it can be paused.
    pub fn admit_datagram(&mut self, limits: &SenderLimits, class: Class, length: usize) -> bool {
        if !limits.is_allowed {
            let cause = if limits.credentials.is_some() { Cause::OtherTenant } else { Cause::NotAllowed };
            return self.refuse(limits, class, cause, limits.account);
        }
        if limits.is_limited && !self.spend(limits, class, length) {
            return false;
        }
        let Some(quota) = self.occupancy.quota().filter(|_| limits.credentials.is_some()) else { return true };
        let (size, account) = (length as u64 + ENVELOPE_BYTES, limits.account_for(class));
        // Otherwise a few users, or one with many uids, could fill the reserve with their quotas.
        let is_kept_out = class != Class::Privileged
            && self.provers[limits.input].is_some()
            && self.occupancy.unprivileged_room().is_some_and(|room| room < self.pending_bytes + size);
        if is_kept_out || self.quotas.get(&(account, class)).is_some_and(|taken| *taken >= quota) {
            return self.refuse(limits, class, Cause::Congestion, account);
        }
        // The table stays small, since each entry stands for a message in the reserve.
        *self.quotas.entry((account, class)).or_default() += size;
        self.pending_bytes += size;
        true
    }

    /// Whether an entry of the journal is within its sender's rates, at a time in nanoseconds that never runs backwards.
    /// No queue budget applies, since a backlog is read as fast as the queue takes it.
    pub fn admit_entry(&mut self, limits: &SenderLimits, class: Class, length: usize, now: u64) -> bool {
        self.now = now;
        !limits.is_limited || self.spend_rates(limits, class, length)
    }

    #[inline(never)]
    fn spend(&mut self, limits: &SenderLimits, class: Class, length: usize) -> bool {
        let is_over_budget = |(tenant, most)| self.occupancy.queued_bytes(tenant) >= most;
        if matches!(class, Class::Ordinary | Class::Unprivileged) && limits.queue_budget.is_some_and(is_over_budget) {
            return self.refuse(limits, class, Cause::QueueBudget, limits.account);
        }
        self.spend_rates(limits, class, length)
    }

    #[inline]
    fn spend_rates(&mut self, limits: &SenderLimits, class: Class, length: usize) -> bool {
        let proof = self.inputs[limits.input].plan.admission.proof.as_ref().filter(|_| !limits.is_exempt);
        let own = |rate| Limit { owner: limits.account_for(class), rate };
        let (rate, byte_rate) = match class {
            Class::Ordinary => (limits.rate, limits.byte_rate),
            Class::Privileged | Class::Unknown => (None, proof.map(|proof| own(proof.proven_byte_rate))),
            Class::Unprivileged => {
                (limits.rate, proof.and_then(|proof| proof.unproven_byte_rate).map(own).or(limits.byte_rate))
            }
        };
        let spend = |rates: &mut Rates, limit: Option<Limit>, amount| {
            limit.map_or(Ok(()), |limit| rates.spend(limit, class, amount, limits.input, self.now))
        };
        let size = length as u64 + HEADER_BYTES;
        match spend(&mut self.messages, rate, 1).and_then(|()| spend(&mut self.bytes, byte_rate, size)) {
            Ok(()) => true,
            Err(owner) => self.refuse(limits, class, Cause::Rate, owner),
        }
    }

    /// Counts the loss, and returns false.
    fn refuse(&mut self, limits: &SenderLimits, class: Class, cause: Cause, account: Sender) -> bool {
        self.losses.add(limits, class, cause, account);
        false
    }

    /// To be called before each batch.
    pub fn tick(&mut self, out: &mut Downstream) {
        let now = Instant::now();
        self.now = (now - self.start).as_nanos() as u64;
        self.occupancy.refresh();
        self.pending_bytes = 0;
        if !self.quotas.is_empty() && self.occupancy.quota().is_none() {
            self.quotas.clear();
        }
        if self.losses.summary_at.is_some_and(|at| at <= now) {
            self.summarise_losses(out);
        }
        if self.refusals.summary_at(now).is_some_and(|at| at <= now) {
            self.refusals.summarise(&self.inputs);
        }
    }

    pub fn register(&self, poll: &mut PollSet) {
        self.losses.summary_at.into_iter().chain(self.refusals.summary_at(self.start)).for_each(|at| poll.until(at));
    }

    /// Logs all that has not been logged yet.
    pub fn summarise(&mut self, out: &mut Downstream) {
        self.summarise_losses(out);
        self.refusals.summarise(&self.inputs);
    }

    fn summarise_losses(&mut self, out: &mut Downstream) {
        self.losses.summarise(|sender| match sender {
            Sender::Uid { input, uid } => format!("uid {uid} on input {}", self.inputs[input].plan.name),
            Sender::Process { input, pid } => format!("process {pid} on input {}", self.inputs[input].plan.name),
            Sender::Peer { input, address } => format!("{address} on input {}", self.inputs[input].plan.name),
            Sender::Tenant(index) => format!("tenant {}", self.tenants[index].name),
            Sender::Others { input } => format!("unlisted senders on input {}", self.inputs[input].plan.name),
        });
        self.losses.send_notices(&self.inputs, out);
    }
}
