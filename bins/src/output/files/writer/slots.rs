//! Which file a line goes to, and which files stay open.

use ringlog_config::plan::FileTarget;
use ringlog_syslog::Record;

use super::{FileOutput, LogFile, Slot, Writer};
use crate::protocol::rotation::split_archive_name;

impl Writer {
    pub(super) fn dynamic_slot(&mut self, output: usize, record: &Record) -> usize {
        self.path.clear();
        self.outputs[output].target.path.render(record, &self.zone, &mut self.path);
        if let Some(&index) = self.by_path.get(&self.path) {
            return index;
        }
        // A sender must not be able to write to another's archive, or have it pruned by making newer ones.
        if let Some((live, ..)) = self.outputs[output].target.rotate.and_then(|_| split_archive_name(&self.path)) {
            let dash = live.len() + ".YYYYMMDD".len();
            self.path[dash] = b'_';
            if let Some(&index) = self.by_path.get(&self.path) {
                return index;
            }
        }
        let FileOutput { dynamic_slots: known, target: FileTarget { max_open, .. }, .. } = self.outputs[output];
        if known == max_open {
            // Makes room for the passing ones, which are open one at a time.
            let own = self.slots[self.fixed_slots..].iter_mut().filter(|slot| slot.opener == output);
            own.min_by_key(|slot| slot.used_at).into_iter().for_each(Slot::let_pass);
        }
        self.outputs[output].dynamic_slots += 1;
        let index = self.slot_for_path(output);
        self.slots[index].is_passing = known >= max_open;
        self.is_overfull |= known >= max_open;
        index
    }

    pub(super) fn slot_for_path(&mut self, output: usize) -> usize {
        let FileOutput { name, target, .. } = &self.outputs[output];
        let index = *self.by_path.entry(self.path.clone()).or_insert(self.slots.len());
        if index == self.slots.len() {
            let file = LogFile::new(self.path.clone(), name, self.zone.clone(), self.journal.is_none());
            self.slots.push(Slot {
                file,
                opener: output,
                text: vec![],
                lines: vec![],
                used_at: self.commits,
                is_passing: false,
                lost: None,
            });
        }
        self.slots[index].file.serve(name, target);
        index
    }

    /// Forgets the least used files of each output that has more than `max_open`. No slot may have lines.
    pub(super) fn trim(&mut self) {
        let mut dynamic = self.slots.split_off(self.fixed_slots);
        dynamic.sort_by_key(|slot| (slot.used_at, !slot.is_passing));
        for slot in dynamic {
            let opener = &mut self.outputs[slot.opener];
            if opener.dynamic_slots > opener.target.max_open {
                opener.dynamic_slots -= 1;
                self.by_path.remove(&slot.file.path);
            } else {
                self.by_path.get_mut(&slot.file.path).into_iter().for_each(|index| *index = self.slots.len());
                self.slots.push(Slot { is_passing: false, ..slot });
            }
        }
    }

    pub(super) fn open_fixed(&mut self) {
        for index in 0..self.fixed_slots {
            if let Err(shortfall) = self.slots[index].file.ensure_open(&self.link) {
                self.account(index, Err(shortfall));
            }
        }
    }
}

impl Slot {
    fn let_pass(&mut self) {
        self.is_passing = true;
        self.file.close();
    }
}
