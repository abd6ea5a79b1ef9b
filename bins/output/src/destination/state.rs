//! An output's state: what its destination says of itself or, when that says all is well, what its counts show.

use std::cell::RefCell;
use std::rc::Rc;

use ringlog_child::Link;
use ringlog_ipc::OutputState;

pub struct State {
    link: Rc<Link>,
    output: String,
    reported: RefCell<(OutputState, Option<String>)>,
    observed: RefCell<Option<(OutputState, &'static str)>>,
}

impl State {
    pub fn new(link: Rc<Link>, output: &str) -> Self {
        State { link, output: output.to_owned(), reported: RefCell::default(), observed: RefCell::default() }
    }

    pub fn output(&self) -> &str {
        &self.output
    }

    /// The destination's own word. Returns whether that is a change, and so worth logging.
    pub fn set(&self, state: OutputState, error: Option<String>) -> bool {
        let changed = self.reported.replace((state, error)) != *self.reported.borrow();
        if changed {
            self.publish();
        }
        changed
    }

    pub fn is_reported_ok(&self) -> bool {
        self.reported.borrow().0 == OutputState::Ok
    }

    pub fn is_observed(&self) -> bool {
        self.observed.borrow().is_some()
    }

    pub fn observe(&self, fault: Option<(OutputState, &'static str)>) {
        if self.observed.replace(fault) != fault {
            self.publish();
        }
    }

    fn publish(&self) {
        let observed = self.observed.borrow().filter(|_| self.is_reported_ok());
        let (state, error) =
            observed.map_or_else(|| self.reported.borrow().clone(), |(state, error)| (state, Some(error.to_owned())));
        self.link.set_output_state(&self.output, state, error);
    }
}
