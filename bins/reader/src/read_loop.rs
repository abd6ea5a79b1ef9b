//! The interface of the loops in which a reader takes messages from its inputs.

use anyhow::Result;
use ringlog_child::{Carried, Received};
use ringlog_ipc::Drain;
use ringlog_sys::poll::PollSet;

use crate::downstream::Downstream;

pub trait ReadLoop {
    /// Takes a bounded amount without waiting, flushes `out`, and returns how many messages that was.
    fn read(&mut self, out: &mut Downstream) -> Result<usize>;

    fn register(&mut self, poll: &mut PollSet);

    fn handle(&mut self, _received: &Received) {}

    /// Stops reading. If sockets are to close, this first takes what would be lost otherwise.
    fn finish(&mut self, out: &mut Downstream, drain: &Drain) -> Result<()>;

    /// Gives back the memory that a burst took.
    fn shrink(&mut self) {}

    fn hand_over(&mut self) -> Carried {
        None
    }
}

/// If sockets are to close, calls `read` until it finds nothing or most of the budget has gone.
pub fn read_the_rest(drain: &Drain, mut read: impl FnMut() -> Result<bool>) -> Result<()> {
    let start = std::time::Instant::now();
    while drain.ending.closes_sockets() && read()? && start.elapsed() < drain.budget.mul_f64(0.8) {}
    Ok(())
}
