//! An output's state: what its driver reports or, when that says all is well, what its counts show.

use std::cell::RefCell;
use std::rc::Rc;

use ringlog_child::Link;
use ringlog_ipc::OutputState;

pub struct Status {
    pub link: Rc<Link>,
    pub output: String,
    reported: RefCell<(OutputState, Option<String>)>,
    observed: RefCell<Option<(OutputState, String)>>,
}

impl Status {
    pub fn new(link: Rc<Link>, output: &str) -> Self {
        Status { link, output: output.to_owned(), reported: RefCell::default(), observed: RefCell::default() }
    }

    /// For the driver's own report. Returns whether that is a change, and so worth logging.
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

    pub fn has_observed_fault(&self) -> bool {
        self.observed.borrow().is_some()
    }

    pub fn observe(&self, fault: Option<(OutputState, &str)>) {
        if self.observed.replace(fault.map(|(state, error)| (state, error.to_owned()))) != *self.observed.borrow() {
            self.publish();
        }
    }

    fn publish(&self) {
        let observed = self.observed.borrow().clone().filter(|_| self.is_reported_ok());
        let (state, error) =
            observed.map_or_else(|| self.reported.borrow().clone(), |(state, error)| (state, Some(error)));
        self.link.set_output_state(&self.output, state, error);
    }
}
