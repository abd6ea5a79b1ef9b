//! Jobs that the supervisor does on a timer or hands to housekeeping.

mod archives;
mod lookups;
mod periodic;
mod rotation;
mod sweep;
mod turns;

use nix::unistd::Pid;
use ringlog_plan::{Role, SignalAction};

use super::Supervisor;
use ringlog_ipc::ToChild;
use ringlog_ipc::names::NameCommand;
use ringlog_ipc::rotation::RotationCommand;

#[derive(Default)]
pub struct Chores {
    periodic: periodic::Periodic,
    rotations: rotation::Rotations,
}

impl Supervisor {
    /// Called on every tick.
    pub(super) fn do_chores(&mut self) {
        self.tick_rotations();
        self.tick_periodic();
    }

    pub(super) fn act(&mut self, action: SignalAction) {
        match action {
            SignalAction::Reopen => self.broadcast(&ToChild::Reopen),
            SignalAction::FlushSpools => {
                self.broadcast(&ToChild::Retry);
                self.sync_spools(true);
            }
            SignalAction::ClearNames => self.broadcast(&ToChild::Names(NameCommand::Clear)),
            SignalAction::Rotate => self.broadcast(&ToChild::Rotation(RotationCommand::RotateAll)),
            SignalAction::Mark => self.log_mark(),
        }
    }

    /// The slot of the housekeeping process.
    fn housekeeper(&self) -> Option<usize> {
        self.slots.iter().rposition(|slot| slot.id().role == Role::Housekeeping)
    }

    fn pid_in(&self, slot: usize) -> Option<Pid> {
        self.slots[slot].process.as_ref().map(|process| process.pid)
    }
}
