//! Which file a line goes to, and which files are remembered.

use std::time::{Duration, Instant};

use ringlog_ipc::rotation::split_archive_name;
use ringlog_syslog::Record;

use super::log_file::LogFile;
use super::{FileOutput, Slot, Writer};

/// How often files that take no lines are looked at, unless there are more than `IDLE_CHECKS_AT_ONCE`.
pub(super) const IDLE_CHECK: Duration = Duration::from_secs(5);
const IDLE_CHECKS_AT_ONCE: usize = 2048;

impl Writer {
    pub(super) fn dynamic_slot(&mut self, output: usize, record: &Record) -> usize {
        self.path.clear();
        self.paths.render(&self.outputs[output].target.path, record, &mut self.path);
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
        self.count_new_slot(output);
        self.slot_for_path(output)
    }

    pub(super) fn slot_for_path(&mut self, output: usize) -> usize {
        let FileOutput { name, target, .. } = &self.outputs[output];
        let index = *self.by_path.entry(self.path.clone()).or_insert(self.slots.len());
        if index == self.slots.len() {
            let file = LogFile::new(self.path.clone(), self.context.clone());
            let (text, notes, lines, backlogs) = Default::default();
            self.slots.push(Slot { file, opener: output, text, notes, lines, used_at: self.commits, backlogs });
        }
        self.slots[index].file.settings.add(name, target);
        index
    }

    /// The slot for lines that were stored with this path. A fixed path that has changed since takes them along.
    pub(super) fn slot_for_stored_path(&mut self, output: usize, path: Vec<u8>) -> usize {
        if let Some(index) = self.outputs[output].fixed_slot {
            return index;
        }
        self.path = path;
        if !self.by_path.contains_key(&self.path) {
            self.count_new_slot(output);
        }
        self.slot_for_path(output)
    }

    /// Trimming goes through every slot, so it waits until it is worth that.
    fn count_new_slot(&mut self, output: usize) {
        let FileOutput { dynamic_slots, target, .. } = &mut self.outputs[output];
        *dynamic_slots += 1;
        self.is_overfull |= *dynamic_slots > target.max_open + target.max_open / 4;
    }

    /// Ends the blocks of indexes whose time is up, or all, and tells housekeeping.
    pub(super) fn close_blocks(&mut self, all: bool) {
        let (indexing, now) = (&self.context.indexing, Instant::now());
        if indexing.due_at.get().is_some_and(|at| all || at <= now) {
            indexing.due_at.set(None);
            let indexes = self.slots.iter_mut().filter_map(|slot| slot.file.handle.as_mut()?.index.as_mut());
            indexes.for_each(|index| index.close_block(Some(now).filter(|_| !all)));
            indexing.send_news();
        }
    }

    /// Lets go of files that are deleted or out of reach, and tries those again that could not be opened.
    pub(super) fn check_idle(&mut self) {
        let start =
            Some(self.next_idle_check).filter(|&next| next < self.slots.len()).unwrap_or(0).max(self.fixed_slots);
        self.next_idle_check = self.slots.len().min(start + IDLE_CHECKS_AT_ONCE);
        for index in (0..self.fixed_slots).chain(start..self.next_idle_check) {
            self.slots[index].file.close_if_moved();
            if self.is_failing(index) {
                self.open_if_fixed(index);
            }
            self.link.beat();
        }
    }

    /// Forgets the least used files of each output that has more than `max_open`. No slot may have lines.
    pub(super) fn trim(&mut self) {
        let mut dynamic = self.slots.split_off(self.fixed_slots);
        dynamic.sort_by_cached_key(|slot| (slot.file.handle.is_some(), slot.used_at));
        for slot in dynamic {
            let opener = &mut self.outputs[slot.opener];
            if opener.dynamic_slots > opener.target.max_open && slot.backlogs.is_empty() {
                opener.dynamic_slots -= 1;
                opener.failures.end(&self.link, &opener.name, &slot.file.path);
                self.by_path.remove(&slot.file.path);
            } else {
                self.by_path.get_mut(&slot.file.path).into_iter().for_each(|index| *index = self.slots.len());
                self.slots.push(slot);
            }
        }
    }
}
