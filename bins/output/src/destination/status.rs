//! An output's state: what its driver reports or, when that says all is well, what its counts show.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use ringlog_child::Link;
use ringlog_ipc::OutputState;

pub struct Status {
    pub link: Rc<Link>,
    pub output: String,
    reported: RefCell<(OutputState, Option<String>)>,
    pub observed: Cell<Option<(OutputState, &'static str)>>,
}

impl Status {
    pub fn new(link: Rc<Link>, output: &str) -> Self {
        Status { link, output: output.to_owned(), reported: RefCell::default(), observed: Cell::default() }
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

    pub fn observe(&self, fault: Option<(OutputState, &'static str)>) {
        if self.observed.replace(fault) != fault {
            self.publish();
        }
    }

    fn publish(&self) {
        let observed = self.observed.get().filter(|_| self.is_reported_ok());
        let (state, error) =
            observed.map_or_else(|| self.reported.borrow().clone(), |(state, error)| (state, Some(error.to_owned())));
        self.link.set_output_state(&self.output, state, error);
    }
}
