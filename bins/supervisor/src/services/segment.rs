//! A new spool segment for a reader that must drain while its ring is full. A reader may open no file itself.

use ringlog_queue::spool::SpoolDir;

use super::not_assigned;
use crate::Supervisor;
use crate::children::Duty;
use ringlog_ipc::Ticket;

impl Supervisor {
    pub(crate) fn create_segment(&self, slot: usize, ticket: Ticket, queue: &str, first: u64) {
        let create = || {
            let asker = &self.slots[slot];
            let is_own =
                matches!(asker.duty, Duty::Drain(_)) && asker.assignment.gives.iter().any(|own| own.name == queue);
            if !is_own || self.queues.get(queue).is_none_or(|stored| stored.fill().published != first) {
                return Err(not_assigned());
            }
            let dir = SpoolDir(self.queues.open_spool(queue)?.into());
            if self.slots.iter().any(|slot| slot.lacks_spool(queue)) {
                return Err(std::io::Error::other("its worker could not be given the spool"));
            }
            Ok(((), vec![dir.create(first)?.into()]))
        };
        self.answer(slot, ticket, create());
    }
}
