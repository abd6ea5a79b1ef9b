//! Handler programs, which the supervisor starts for an output.

use nix::sys::wait::WaitStatus;
use ringlog_config::plan::ProcessId;

use super::Supervisor;
use crate::protocol::Ticket;
use crate::protocol::handlers::HandlerRequest;

#[derive(Default)]
pub struct Handlers {}

impl Supervisor {
    pub(super) fn handle_handler_request(&mut self, _slot: usize, _ticket: Ticket, request: HandlerRequest) {
        match request {}
    }

    /// A process that is neither a child nor a helper has been reaped.
    pub(super) fn handler_ended(&mut self, _status: WaitStatus) {}

    /// A child has been reaped, whose handlers are of no more use.
    pub(super) fn handlers_orphaned(&mut self, _owner: &ProcessId) {}

    /// Called on every tick.
    pub(super) fn tend_handlers(&mut self) {}

    /// Called once, when the supervisor is about to exit.
    pub(super) fn end_handlers(&mut self) {}
}
