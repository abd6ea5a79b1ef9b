//! An input as a reader sees it, and who sends to it.

use std::fmt;
use std::net::IpAddr;
use std::rc::Rc;

use ringlog_child::ChildContext;
use ringlog_ipc::{Counter, CounterKind};
use ringlog_net::tls::Trust;
use ringlog_plan::{Input, Source, TlsServer};
use ringlog_syslog::Credentials;

pub struct InputState {
    pub plan: Input,
    /// Among the inputs that this process reads.
    pub index: usize,
    pub max_message_size: usize,
    received: Counter,
    dropped: Counter,
    pub connections: Counter,
    pub trust: Rc<Trust>,
}

impl InputState {
    pub fn all(child: &ChildContext) -> Vec<Rc<InputState>> {
        let state = |(index, plan): (usize, &Input)| {
            let kinds = [CounterKind::Received, CounterKind::InputDropped, CounterKind::Connections];
            let [received, dropped, connections] = kinds.map(|kind| child.link.page.counter(kind, &plan.name));
            let (plan, max_message_size, trust) = (plan.clone(), child.assignment.max_message_size, Rc::default());
            Rc::new(InputState { plan, index, max_message_size, received, dropped, connections, trust })
        };
        child.assignment.read_inputs().enumerate().map(state).collect()
    }

    /// `received` includes the dropped messages.
    pub fn count(&self, received: u64, dropped: u64) {
        self.received.add(received);
        self.dropped.add(dropped);
    }

    pub fn allows(&self, peer: Option<IpAddr>) -> bool {
        let ranges = &self.plan.admission.allow;
        ranges.is_empty() || peer.is_none_or(|peer| ranges.iter().any(|range| range.contains(&peer)))
    }

    pub fn tls(&self) -> Option<&TlsServer> {
        let (Source::Tcp(listen) | Source::Relp(listen)) = &self.plan.source else { return None };
        listen.tls.as_ref()
    }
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
