//! Lets a program other than the daemon say what signals mean, and when the supervisor stops.

use std::time::Duration;

use nix::sys::signal::Signal;
use ringlog_plan::Role;
use ringlog_sys::poll::PollSet;

use super::Supervisor;
use super::children::Duty;
use ringlog_ipc::OutputState;
use ringlog_ipc::handlers::STALLED;

pub trait Attendant {
    /// Gets every signal but SIGCHLD.
    fn signal(&mut self, signal: Signal);

    /// Called on every turn of the supervisor's loop.
    fn review(&mut self, scene: &Scene) -> Wish;
}

pub struct Scene {
    pub input_ended: bool,
    /// A reader has yet to drain and exit.
    pub reading: bool,
    pub queued: bool,
    /// The lines written or dropped so far.
    pub settled: u64,
    /// An output cannot deliver. One that is only slow does not count, since its handlers have a time-out.
    pub failing: bool,
}

pub enum Wish {
    LookAgainIn(Duration),
    /// `unhurried` gives each handler its whole time-out to exit.
    Stop {
        unhurried: bool,
    },
}

impl Supervisor {
    pub(super) fn consult(&mut self, attendant: &mut dyn Attendant, poll: &mut PollSet) {
        let outputs = self.status().outputs;
        let scene = Scene {
            input_ended: self.input_ended,
            reading: self.slots.iter().any(|slot| slot.id().role == Role::Reader && !matches!(slot.duty, Duty::Done)),
            queued: self.queues.iter().any(|(_, queue)| !queue.is_empty()),
            settled: outputs
                .values()
                .map(|output| output.written.wrapping_add(output.dropped))
                .fold(0, u64::wrapping_add),
            failing: outputs
                .values()
                .any(|output| output.state != OutputState::Ok && output.last_error.as_deref() != Some(STALLED)),
        };
        match attendant.review(&scene) {
            Wish::LookAgainIn(pause) => poll.at_most(pause),
            Wish::Stop { .. } if self.is_stopping() => {}
            Wish::Stop { unhurried } => {
                self.handlers.unhurried = unhurried;
                self.stop();
                poll.at_most(Duration::ZERO);
            }
        }
    }
}
