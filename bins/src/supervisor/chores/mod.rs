//! Jobs that the supervisor does on a timer or hands to housekeeping.

mod archives;
mod lookups;
mod periodic;
mod rotation;
mod sweep;
mod turns;

use nix::unistd::Pid;
use ringlog_config::plan::{Role, SignalAction};

use super::Supervisor;
use crate::protocol::Order;
use crate::protocol::names::NameOrder;
use crate::protocol::rotation::RotationOrder;

#[derive(Default)]
pub struct Chores {
    lookups: Vec<lookups::Lookup>,
    periodic: periodic::Periodic,
    rotations: rotation::Rotations,
}

impl Supervisor {
    /// Called on every tick.
    pub(super) fn do_chores(&mut self) {
        self.tend_lookups();
        self.tend_rotations();
        self.tend_periodic();
    }

    pub(super) fn act(&mut self, action: SignalAction) {
        match action {
            SignalAction::Reopen => self.broadcast(&Order::Reopen),
            SignalAction::FlushSpools => {
                self.broadcast(&Order::Retry);
                self.sync_spools(true);
            }
            SignalAction::ClearNames => self.broadcast(&Order::Names(NameOrder::Clear)),
            SignalAction::Rotate => self.broadcast(&Order::Rotation(RotationOrder::RotateAll)),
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
