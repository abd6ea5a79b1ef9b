//! Jobs that the supervisor does on a timer or hands to housekeeping.

use ringlog_config::plan::SignalAction;

use super::Supervisor;
use crate::protocol::names::{NameReport, NameRequest};
use crate::protocol::rotation::RotationRequest;
use crate::protocol::{Order, Ticket};

#[derive(Default)]
pub struct Chores {}

impl Supervisor {
    /// Called on every tick.
    pub(super) fn do_chores(&mut self) {}

    pub(super) fn act(&mut self, action: SignalAction) {
        match action {
            SignalAction::Reopen => self.broadcast(&Order::Reopen),
            SignalAction::FlushSpools => {
                self.broadcast(&Order::Retry);
                self.sync_spools(true);
            }
            SignalAction::Rotate | SignalAction::Mark | SignalAction::ClearNames => {}
        }
    }

    pub(super) fn handle_name_request(&mut self, _slot: usize, _ticket: Ticket, request: NameRequest) {
        match request {}
    }

    pub(super) fn handle_name_report(&mut self, _slot: usize, report: NameReport) {
        match report {}
    }

    pub(super) fn handle_rotation_request(&mut self, _slot: usize, _ticket: Ticket, request: RotationRequest) {
        match request {}
    }
}
