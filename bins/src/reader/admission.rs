//! Who may send, and how much: allow-lists, tenants and rate limits.

use std::collections::HashMap;
use std::net::IpAddr;
use std::rc::Rc;
use std::time::{Duration, Instant};

use ringlog_config::plan::{Input, Rate, Tenant};
use ringlog_sys::watch::Watch;
use ringlog_syslog::Credentials;

use crate::child::Kit;
use crate::protocol::{Counter, Tally};

/// Past this many busy senders, the rest share one budget.
const MAX_SENDERS: usize = 16_384;
const SUMMARY_EVERY: Duration = Duration::from_secs(5);
const SENDERS_IN_A_SUMMARY: usize = 10;

/// An input as a reader sees it.
pub struct Entrance {
    pub input: Input,
    index: usize,
    /// Every message that came, dropped ones too.
    pub received: Counter,
    pub dropped: Counter,
    pub connections: Counter,
}

impl Entrance {
    pub fn all(kit: &Kit) -> Vec<Rc<Entrance>> {
        let entrance = |(index, input): (usize, &Input)| {
            let [received, dropped, connections] = [Tally::Received, Tally::InputDropped, Tally::Connections]
                .map(|tally| kit.link.page.counter(tally, &input.name));
            Rc::new(Entrance { input: input.clone(), index, received, dropped, connections })
        };
        kit.assignment.read_inputs().enumerate().map(entrance).collect()
    }

    pub fn allows(&self, peer: Option<IpAddr>) -> bool {
        let ranges = &self.input.admission.allow;
        ranges.is_empty() || peer.is_none_or(|peer| ranges.iter().any(|range| range.contains(&peer)))
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Sender {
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
#[derive(Clone, Default)]
pub struct Pass {
    tenant: Option<Rc<Tenant>>,
    limit: Option<(Sender, Rate)>,
    input: usize,
}

impl Pass {
    pub fn tenant(&self) -> &str {
        self.tenant.as_ref().map_or("", |tenant| &tenant.name)
    }
}

#[derive(Default)]
struct Budget {
    /// The nanosecond, since the gate's start, until which the sender's rate is spent.
    spent_until: u64,
    dropped: u64,
}

pub struct Gate {
    input_names: Vec<String>,
    /// For each input, the tenant whose own socket it is.
    input_tenants: Vec<Option<usize>>,
    tenants: Vec<Rc<Tenant>>,
    tenant_of_uid: HashMap<u32, usize>,
    /// The daemon's owner. A child that changed its uid was started by root.
    owner: u32,
    budgets: HashMap<Sender, Budget>,
    start: Instant,
    now: u64,
    swept_at: u64,
    summary_at: Option<Instant>,
}

impl Gate {
    pub fn new(kit: &Kit) -> Self {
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
            budgets: HashMap::new(),
            start: Instant::now(),
            now: 0,
            swept_at: 0,
            summary_at: None,
        }
    }

    pub fn pass(&self, entrance: &Entrance, peer: Option<IpAddr>, credentials: Option<Credentials>) -> Pass {
        let (input, uid) = (entrance.index, credentials.map(|credentials| credentials.uid));
        let tenant = self.input_tenants[input].or_else(|| self.tenant_of_uid.get(&uid?).copied());
        let sender = match (uid, peer) {
            (Some(uid), _) => Sender::Uid { input, uid },
            (None, Some(address)) => Sender::Peer { input, address },
            (None, None) => Sender::Others { input },
        };
        let tenant_limit = tenant.and_then(|index| Some((Sender::Tenant(index), self.tenants[index].rate?)));
        let exempt = uid.is_some_and(|uid| uid == 0 || uid == self.owner);
        let limit = tenant_limit.or(entrance.input.admission.rate.filter(|_| !exempt).map(|rate| (sender, rate)));
        Pass { tenant: tenant.map(|index| self.tenants[index].clone()), limit, input }
    }

    /// Whether one more message is within the sender's rate.
    #[inline]
    pub fn admit(&mut self, pass: &Pass) -> bool {
        pass.limit.is_none_or(|(sender, rate)| self.spend(sender, rate, pass.input))
    }

    /// To be called before each batch.
    pub fn tend(&mut self) {
        let now = Instant::now();
        self.now = (now - self.start).as_nanos() as u64;
        if self.summary_at.take_if(|at| *at <= now).is_some() {
            self.summarise();
        }
    }

    pub fn watch(&self, watch: &mut Watch) {
        self.summary_at.into_iter().for_each(|at| watch.until(at));
    }

    /// Logs what each sender has lost since the last time.
    pub fn summarise(&mut self) {
        let budgets = self.budgets.iter_mut().filter(|(_, budget)| budget.dropped > 0);
        let mut losses: Vec<_> =
            budgets.map(|(sender, budget)| (std::mem::take(&mut budget.dropped), *sender)).collect();
        losses.sort_unstable_by_key(|(dropped, _)| std::cmp::Reverse(*dropped));
        let (named, rest) = losses.split_at(losses.len().min(SENDERS_IN_A_SUMMARY));
        for (dropped, sender) in named {
            tracing::warn!("rate limit: dropped {dropped} messages from {}", self.describe(*sender));
        }
        if !rest.is_empty() {
            let dropped: u64 = rest.iter().map(|(dropped, _)| dropped).sum();
            tracing::warn!("rate limit: dropped {dropped} messages from {} other senders", rest.len());
        }
    }

    fn spend(&mut self, mut sender: Sender, rate: Rate, input: usize) -> bool {
        let now = self.now;
        let is_full =
            |budgets: &HashMap<Sender, Budget>| budgets.len() >= MAX_SENDERS && !budgets.contains_key(&sender);
        if is_full(&self.budgets) && now - self.swept_at >= 1_000_000_000 {
            self.swept_at = now;
            self.budgets.retain(|_, budget| budget.spent_until > now || budget.dropped > 0);
        }
        if is_full(&self.budgets) && !matches!(sender, Sender::Tenant(_)) {
            sender = Sender::Others { input };
        }
        let budget = self.budgets.entry(sender).or_default();
        let cost = 1_000_000_000 / u64::from(rate.per_second.max(1));
        let spent_until = budget.spent_until.max(now) + cost;
        if spent_until - now > cost * u64::from(rate.burst.max(1)) {
            budget.dropped += 1;
            self.summary_at.get_or_insert_with(|| Instant::now() + SUMMARY_EVERY);
            return false;
        }
        budget.spent_until = spent_until;
        true
    }

    fn describe(&self, sender: Sender) -> String {
        match sender {
            Sender::Uid { input, uid } => format!("uid {uid} on input {}", self.input_names[input]),
            Sender::Peer { input, address } => format!("{address} on input {}", self.input_names[input]),
            Sender::Tenant(index) => format!("tenant {}", self.tenants[index].name),
            Sender::Others { input } => format!("unlisted senders on input {}", self.input_names[input]),
        }
    }
}
