//! How a program other than the daemon tells the supervisor what signals mean, and when to stop.

use std::time::Duration;

use nix::sys::signal::Signal;

pub trait StopPolicy {
    /// Only problems are echoed, under this name.
    fn program(&self) -> &'static str;

    /// Gets every signal but SIGCHLD.
    fn signal(&mut self, signal: Signal);

    /// Called on every turn of the supervisor's loop.
    fn decide(&mut self, snapshot: &Snapshot) -> Decision;
}

pub struct Snapshot {
    pub input_ended: bool,
    /// A reader has yet to drain and exit.
    pub reading: bool,
    pub queued: bool,
    /// The lines written or dropped so far.
    pub settled: u64,
    /// An output cannot deliver. One that is only slow does not count, since its handlers have a time-out.
    pub failing: bool,
}

pub enum Decision {
    LookAgainIn(Duration),
    /// `unhurried` gives each handler its whole time-out to exit.
    Stop {
        unhurried: bool,
    },
}
