//! An input as a reader sees it, what is wrong with it, and who sends to it.

use std::cell::RefCell;
use std::fmt;
use std::net::IpAddr;
use std::rc::Rc;

use ringlog_child::{ChildContext, Link};
use ringlog_ipc::tail::{Fault, TailRequest};
use ringlog_ipc::{Counter, CounterKind, FromChild, Request};
use ringlog_net::tls::Trust;
use ringlog_plan::{Input, Source, TlsServer};
use ringlog_syslog::Credentials;

const MAX_FAULT_CHARS: usize = 500;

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
}

impl InputState {
    pub fn all(child: &ChildContext) -> Vec<Rc<InputState>> {
        let state = |(index, plan): (usize, &Input)| {
            let kinds = [CounterKind::Received, CounterKind::InputDropped, CounterKind::Connections];
            let [received, dropped, connections] = kinds.map(|kind| child.link.page.counter(kind, &plan.name));
            let (link, plan, max_message_size) = (child.link.clone(), plan.clone(), child.assignment.max_message_size);
            let (trust, faults) = Default::default();
            Rc::new(Self { link, plan, index, max_message_size, received, dropped, connections, trust, faults })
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
