//! An input as a reader sees it, what is wrong with it, and who sends to it.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fmt;
use std::net::IpAddr;
use std::rc::Rc;
use std::time::Duration;

use ringlog_child::{ChildContext, Link};
use ringlog_ipc::tail::{Fault, TailRequest};
use ringlog_ipc::{Counter, CounterKind, FromChild, Request};
use ringlog_net::tls::Trust;
use ringlog_plan::{Input, Source, TlsServer};
use ringlog_sys::rate_limit::LogRateLimit;
use ringlog_syslog::Credentials;

const MAX_FAULT_CHARS: usize = 500;
const WARNINGS_IN_A_PERIOD: usize = 10;
const WARNING_PERIOD: Duration = Duration::from_secs(60);

pub struct InputState {
    pub link: Rc<Link>,
    pub plan: Input,
    /// Among the inputs that this process reads.
    pub index: usize,
    pub max_message_size: usize,
    received: Counter,
    dropped: Counter,
    pub connections: Counter,
    pub trust: Rc<Trust>,
    /// One for each kind of [`Fault`].
    faults: [RefCell<Option<String>>; 2],
    open_by_peer: RefCell<HashMap<Peer, u32>>,
    warnings: RefCell<LogRateLimit>,
}

/// An address, or a uid on a Unix socket.
type Peer = (Option<IpAddr>, Option<u32>);

impl InputState {
    pub fn all(child: &ChildContext) -> Vec<Rc<InputState>> {
        let state = |(index, plan): (usize, &Input)| {
            let kinds = [CounterKind::Received, CounterKind::InputDropped, CounterKind::Connections];
            let [received, dropped, connections] = kinds.map(|kind| child.link.page.counter(kind, &plan.name));
            let (link, plan, max_message_size) = (child.link.clone(), plan.clone(), child.assignment.max_message_size);
            let (trust, faults, open_by_peer) = Default::default();
            let warnings = LogRateLimit::new(WARNINGS_IN_A_PERIOD, WARNING_PERIOD).into();
            Rc::new(Self {
                link,
                plan,
                index,
                max_message_size,
                received,
                dropped,
                connections,
                trust,
                faults,
                open_by_peer,
                warnings,
            })
        };
        child.assignment.read_inputs().enumerate().map(state).collect()
    }

    /// `received` includes the dropped messages.
    pub fn count(&self, received: u64, dropped: u64) {
        self.received.add(received);
        self.dropped.add(dropped);
    }

    pub fn has_fault(&self, kind: Fault) -> bool {
        self.faults[kind as usize].borrow().is_some()
    }

    /// Tells the supervisor, for the status. Returns whether that is a change.
    pub fn set_fault(&self, kind: Fault, fault: Option<&str>) -> bool {
        let changed = self.faults[kind as usize].replace(fault.map(str::to_owned)).as_deref() != fault;
        if changed {
            let text = fault.map(|text| text.chars().take(MAX_FAULT_CHARS).collect());
            let request = TailRequest::Fault { input: self.plan.name.clone(), kind, text };
            self.link.report(&FromChild::tell(Request::Tail(request)));
        }
        changed
    }

    pub fn allows(&self, peer: Option<IpAddr>) -> bool {
        let ranges = &self.plan.admission.allow;
        ranges.is_empty() || peer.is_none_or(|peer| ranges.iter().any(|range| range.contains(&peer)))
    }

    pub fn is_balancer(&self, peer: Option<IpAddr>) -> bool {
        peer.is_some_and(|peer| self.plan.admission.proxy_from.iter().any(|range| range.contains(&peer)))
    }

    /// Why a peer may not have one more connection.
    pub fn reason_to_refuse(&self, origin: Origin) -> Option<&'static str> {
        let most = match &self.plan.source {
            Source::Tcp(listen) | Source::Relp(listen) => listen.limits.max_connections_per_peer,
            Source::UnixStream(_, limits) => limits.max_connections_per_peer,
            _ => u32::MAX,
        };
        if !self.allows(origin.peer) {
            Some("it is not in `allow`")
        } else if self.open_by_peer.borrow().get(&peer_of(origin)) >= Some(&most) {
            Some("it has `max_connections_per_peer` open")
        } else {
            None
        }
    }

    pub fn count_peer_opened(&self, origin: Origin) {
        *self.open_by_peer.borrow_mut().entry(peer_of(origin)).or_default() += 1;
    }

    pub fn count_peer_closed(&self, origin: Origin) {
        let (peer, mut open) = (peer_of(origin), self.open_by_peer.borrow_mut());
        if let Some(others @ 1..) = open.remove(&peer).map(|count| count - 1) {
            open.insert(peer, others);
        }
    }

    /// Anyone who can connect can cause one, so only the first few different ones in a period are logged.
    pub fn warn(&self, warning: &str) {
        if self.warnings.borrow_mut().allows(Some(warning)) {
            tracing::warn!("input {}: {warning}", self.plan.name);
        }
    }

    pub fn tls(&self) -> Option<&TlsServer> {
        let (Source::Tcp(listen) | Source::Relp(listen)) = &self.plan.source else { return None };
        listen.tls.as_ref()
    }
}

fn peer_of(origin: Origin) -> Peer {
    (origin.peer, origin.sender.map(|sender| sender.uid))
}

#[derive(Clone, Copy, Default)]
pub struct Origin {
    pub peer: Option<IpAddr>,
    pub sender: Option<Credentials>,
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match (self.peer, self.sender) {
            (Some(peer), _) => write!(f, "{peer}"),
            (None, Some(sender)) => write!(f, "uid {}", sender.uid),
            (None, None) => write!(f, "a pipe"),
        }
    }
}
