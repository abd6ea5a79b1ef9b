//! Noticing that a queue's files are damaged, or that `state_dir` or a spool in it has been deleted, mounted over or
//! made writable, and putting that right.

use std::collections::HashSet;

use super::Supervisor;

impl Supervisor {
    /// Gives each damaged queue new files, and new processes to go with them.
    pub(super) fn repair_queues(&mut self) {
        for name in self.queues.damaged() {
            self.slots.iter_mut().filter(|slot| slot.uses(&name)).for_each(|slot| slot.kill("its queue was damaged"));
            let repaired = self.queues.repair(&name).map_err(anyhow::Error::from);
            if let Err(error) = repaired.and_then(|()| self.diagnostics.reattach(&self.queues, &name)) {
                tracing::error!("cannot repair queue {name}: {error:#}");
            }
        }
    }

    /// Called on a tick with no changeover under way.
    pub(super) fn tick_storage(&mut self) {
        self.queues.prune();
        self.queues.forget_restored();
        if self.instance.reclaim_state_dir(&self.plan.settings.state_dir) {
            tracing::warn!("state_dir {} is new or writable again", self.plan.settings.state_dir.display());
            self.announce_noted_drops();
            let adopted = self.queues.discover().and_then(|found| match found {
                true => self.sources.prepare(&self.plan).and_then(|sources| self.adopt(self.plan.clone(), sources)),
                false => Ok(()),
            });
            adopted.unwrap_or_else(|error| tracing::error!("{error:#}"));
        }
        if self.changeover.is_some() {
            return;
        }
        let lost = self.queues.with_lost_spools();
        let lacking = self.slots.iter().flat_map(|slot| slot.spools().filter(|name| slot.lacks_spool(name)));
        let stale: HashSet<&String> =
            lacking.filter(|name| self.queues.open_spool(name).is_ok()).chain(&lost).collect();
        if !lost.is_empty() {
            let state_dir = self.plan.settings.state_dir.display();
            tracing::warn!("{} spools in {state_dir} were deleted or mounted over, and are made again", lost.len());
        }
        let lines_move = self.queues.waiting.has_moved();
        if !stale.is_empty() || lines_move {
            let holders = self
                .slots
                .iter()
                .filter(|slot| slot.spools().any(|name| stale.contains(name)) || lines_move && slot.writes_files());
            self.renew_spools(holders.map(|slot| slot.id().clone()).collect(), lost);
        }
    }
}
