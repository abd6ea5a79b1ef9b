//! Asks a program other than the daemon when the supervisor is to stop.

use ringlog_ipc::OutputState;
use ringlog_ipc::handlers::STALLED;
use ringlog_ipc::status::OutputStatus;
use ringlog_ipc::stop_policy::{Decision, Snapshot, StopPolicy};
use ringlog_plan::Role;
use ringlog_sys::poll::PollSet;

use crate::daemon::Daemon;
use crate::handlers::Handlers;
use crate::reload::Reloader;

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
