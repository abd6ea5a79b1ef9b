//! Running a plan that lacks an account or a file, and changing to another when those appear or change.

use std::io;

use ringlog_plan::{Account, Destination, Plan};

use super::{Supervisor, privileges};

/// Is given the plan in force on each tick, and may return one to replace it.
pub type Complete = Box<dyn FnMut(&Plan) -> Option<Plan>>;

impl Supervisor {
    /// Called on a tick with no changeover under way.
    pub(super) fn complete_plan(&mut self) {
        let Some(plan) = (self.complete)(&self.plan) else { return };
        let over: Vec<String> = self.plan.warnings.iter().filter(|old| !plan.warnings.contains(old)).cloned().collect();
        let sources = privileges::check_reload(&plan).and_then(|()| self.sources.prepare(&plan));
        let news = "an account or a file that the config names has appeared or changed";
        match sources.and_then(|sources| self.adopt(plan, sources)) {
            Ok(()) => {
                tracing::info!("{news}; following the change");
                over.iter().for_each(|warning| tracing::info!("no longer so: {warning}"));
            }
            Err(error) => tracing::error!("{news}, but cannot be used: {error:#}"),
        }
    }

    /// Why this output's handlers must not start. Its records wait meanwhile.
    pub(super) fn missing_handler_user(&self, slot: usize, output: &str) -> Option<io::Error> {
        let Destination::Program(target) = &self.slots[slot].assignment.output(output)?.to else { return None };
        let name = target.user.as_ref().and_then(Account::stands_in_for)?;
        Some(io::Error::other(format!("there is no user {name:?} on this machine")))
    }
}
