//! Running a plan that lacks an account or a file, and changing to a fuller one when that appears.

use std::io;

use ringlog_config::plan::{Account, Destination, Plan};

use super::{Supervisor, privileges};

/// Is given the plan in force on each tick, and may return one to replace it.
pub type Complete = Box<dyn FnMut(&Plan) -> Option<Plan>>;

impl Supervisor {
    /// Called on a tick with no changeover under way.
    pub(super) fn complete_plan(&mut self) {
        let Some(plan) = (self.complete)(&self.plan) else { return };
        let sources = privileges::check_reload(&plan).and_then(|()| self.sources.prepare(&plan));
        match sources.and_then(|sources| self.adopt(plan, sources)) {
            Ok(()) => tracing::info!("something that the config needs has appeared, and is now in use"),
            Err(error) => {
                tracing::error!("something that the config needs has appeared, but cannot be used: {error:#}")
            }
        }
    }

    /// Why this output's handlers must not start. Its records wait meanwhile.
    pub(super) fn missing_handler_user(&self, slot: usize, output: &str) -> Option<io::Error> {
        let Destination::Program(target) = &self.slots[slot].assignment.output(output)?.to else { return None };
        let name = target.user.as_ref().and_then(Account::stands_in_for)?;
        Some(io::Error::other(format!("there is no user {name:?} on this machine")))
    }
}
