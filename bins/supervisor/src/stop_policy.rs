//! Lets a program other than the daemon say what signals mean, and when the supervisor stops.

use std::time::Duration;

use nix::sys::signal::Signal;
use ringlog_ipc::OutputState;
use ringlog_ipc::handlers::STALLED;
use ringlog_ipc::status::OutputStatus;
use ringlog_plan::Role;
use ringlog_sys::poll::PollSet;

use crate::daemon::Daemon;
use crate::handlers::Handlers;
use crate::reload::Reloader;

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

pub fn consult(
    policy: &mut dyn StopPolicy,
    daemon: &mut Daemon,
    reloader: &mut Reloader,
    handlers: &mut Handlers,
    poll: &mut PollSet,
) {
    let outputs = crate::status::gather(daemon, reloader.state()).outputs;
    let is_failing = |o: &OutputStatus| o.state != OutputState::Ok && o.last_error.as_deref() != Some(STALLED);
    let snapshot = Snapshot {
        input_ended: daemon.input_ended,
        reading: daemon.children.iter().any(|slot| slot.id().role == Role::Reader && !slot.is_done()),
        queued: daemon.queues.iter().any(|(_, queue)| !queue.is_empty()),
        settled: outputs.values().flat_map(|output| [output.written, output.dropped]).fold(0, u64::wrapping_add),
        failing: outputs.values().any(is_failing),
    };
    match policy.decide(&snapshot) {
        Decision::LookAgainIn(pause) => poll.at_most(pause),
        Decision::Stop { .. } if reloader.is_stopping() => {}
        Decision::Stop { unhurried } => {
            handlers.unhurried = unhurried;
            reloader.stop(daemon);
        }
    }
}
