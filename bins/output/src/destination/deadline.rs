//! When a driver stops waiting for answers, once there is a command to drain.

use std::time::Instant;

use ringlog_child::Link;
use ringlog_ipc::Ending;
use ringlog_sys::poll::PollSet;

#[derive(Default)]
pub struct DrainDeadline(Option<Instant>);

impl DrainDeadline {
    /// The first call after the command sets the deadline. `share` gives the driver's part of the drain's budget.
    pub fn update(&mut self, link: &Link, share: impl FnOnce(Ending) -> f64) {
        if let (None, Some(drain)) = (self.0, link.page.drain_order()) {
            self.0 = Some(Instant::now() + drain.budget.mul_f64(share(drain.ending)));
        }
    }

    pub fn is_set(&self) -> bool {
        self.0.is_some()
    }

    pub fn is_over(&self) -> bool {
        self.0.is_some_and(|at| at <= Instant::now())
    }

    pub fn register(&self, poll: &mut PollSet) {
        self.0.filter(|at| *at > Instant::now()).into_iter().for_each(|at| poll.until(at));
    }
}
