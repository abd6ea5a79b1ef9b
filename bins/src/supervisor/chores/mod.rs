//! Jobs that the supervisor does on a timer or hands to housekeeping.

mod lookups;

use nix::unistd::Pid;
use ringlog_config::plan::{Role, SignalAction};

use super::Supervisor;
use crate::protocol::names::NameOrder;
use crate::protocol::rotation::RotationRequest;
use crate::protocol::{Order, Ticket};

#[derive(Default)]
pub struct Chores {
    lookups: Vec<lookups::Lookup>,
}

impl Supervisor {
    /// Called on every tick.
    pub(super) fn do_chores(&mut self) {
        self.tend_lookups();
    }

    pub(super) fn act(&mut self, action: SignalAction) {
        match action {
            SignalAction::Reopen => self.broadcast(&Order::Reopen),
            SignalAction::FlushSpools => {
                self.broadcast(&Order::Retry);
                self.sync_spools(true);
            }
            SignalAction::ClearNames => self.broadcast(&Order::Names(NameOrder::Clear)),
            SignalAction::Rotate | SignalAction::Mark => {}
        }
    }

    pub(super) fn handle_rotation_request(&mut self, _slot: usize, _ticket: Ticket, request: RotationRequest) {
        match request {}
    }

    /// The slot of the housekeeping process.
    fn housekeeper(&self) -> Option<usize> {
        self.slots.iter().rposition(|slot| slot.id().role == Role::Housekeeping)
    }

    fn pid_in(&self, slot: usize) -> Option<Pid> {
        self.slots[slot].process.as_ref().map(|process| process.pid)
    }
}
