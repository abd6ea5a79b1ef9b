//! Telling the supervisor what is wrong with an input, for the status.

use std::rc::Rc;

use ringlog_child::Link;
use ringlog_ipc::tail::{Fault, TailRequest};
use ringlog_ipc::{FromChild, Request, Ticket};

const MAX_CHARACTERS: usize = 500;

pub struct FaultReporter {
    link: Rc<Link>,
    input: String,
    kind: Fault,
    current: Option<String>,
}

impl FaultReporter {
    pub fn new(link: &Rc<Link>, input: &str, kind: Fault) -> Self {
        FaultReporter { link: link.clone(), input: input.to_owned(), kind, current: None }
    }

    pub fn is_set(&self) -> bool {
        self.current.is_some()
    }

    /// Returns whether that is a change.
    pub fn set(&mut self, fault: Option<&str>) -> bool {
        let changed = self.current.as_deref() != fault;
        if changed {
            self.current = fault.map(str::to_owned);
            let text = fault.map(|text| text.chars().take(MAX_CHARACTERS).collect());
            let request = TailRequest::Fault { input: self.input.clone(), kind: self.kind, text };
            self.link.report(&FromChild::Ask(Ticket(u64::MAX), Request::Tail(request)));
        }
        changed
    }
}
