//! Which file a line goes to, and which files stay open.

use std::rc::Rc;
use std::time::Instant;

use nix::sys::resource::{Resource, getrlimit};
use ringlog_ipc::Assignment;
use ringlog_ipc::rotation::split_archive_name;
use ringlog_plan::FileTarget;
use ringlog_syslog::Record;

use super::log_file::LogFile;
use super::{FileOutput, Slot, Writer};

/// Descriptors that log files leave free: for the channel, waiting files and so on, and for each queue or other output.
const SPARE_DESCRIPTORS: usize = 16 + super::waiting::MAX_OPEN;
const DESCRIPTORS_OF_A_QUEUE: usize = 6;

/// How many log files a process can have open.
pub(super) fn most_open(assignment: &Assignment) -> std::io::Result<usize> {
    let limit = getrlimit(Resource::RLIMIT_NOFILE)?.0 as usize;
    let for_queues = DESCRIPTORS_OF_A_QUEUE * (assignment.takes.len() + assignment.gives.len());
    // A reader needs the rest for its connections.
    let share = if assignment.process.inputs.is_empty() { limit } else { limit * 3 / 4 };
    Ok(share.saturating_sub(SPARE_DESCRIPTORS + for_queues).max(1))
}

impl Writer {
    pub(super) fn dynamic_slot(&mut self, output: usize, record: &Record) -> usize {
        self.path.clear();
        self.outputs[output].target.path.render(record, &self.context.zone, &mut self.path);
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
            // Makes room for the transient ones, which are open one at a time.
            let own = self.slots[self.fixed_slots..].iter_mut().filter(|slot| slot.opener == output);
            if let Some(slot) = own.min_by_key(|slot| slot.used_at) {
                slot.is_transient = true;
                slot.file.close();
            }
        }
        self.outputs[output].dynamic_slots += 1;
        let index = self.slot_for_path(output);
        self.slots[index].is_transient = known >= max_open;
        self.is_overfull |= known >= max_open;
        index
    }

    pub(super) fn slot_for_path(&mut self, output: usize) -> usize {
        let FileOutput { name, target, .. } = &self.outputs[output];
        let index = *self.by_path.entry(self.path.clone()).or_insert(self.slots.len());
        if index == self.slots.len() {
            let file = LogFile::new(self.path.clone(), self.context.clone());
            let (text, notes, lines, backlogs) = Default::default();
            let used_at = self.commits;
            self.slots.push(Slot { file, opener: output, text, notes, lines, used_at, is_transient: false, backlogs });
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
        let known_slots = self.slots.len();
        let index = self.slot_for_path(output);
        let opener = &mut self.outputs[output];
        opener.dynamic_slots += (self.slots.len() - known_slots) as u32;
        self.is_overfull |= opener.dynamic_slots > opener.target.max_open;
        index
    }

    /// Closes the least used files if this one would be too many for the descriptor limit.
    pub(super) fn make_room_to_open(&mut self, index: usize) {
        // Each open file holds a reference for each of its descriptors, and so do each slot and the writer.
        if Rc::strong_count(&self.context) - self.slots.len() > self.most_open
            && self.slots[index].file.handle.is_none()
        {
            let mut open: Vec<&mut Slot> = self.slots.iter_mut().filter(|slot| slot.file.handle.is_some()).collect();
            open.sort_by_key(|slot| slot.used_at);
            open.into_iter().take(self.most_open.div_ceil(8)).for_each(|slot| slot.file.close());
        }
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
        for index in 0..self.slots.len() {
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
        dynamic.sort_by_key(|slot| (slot.used_at, !slot.is_transient));
        for slot in dynamic {
            let opener = &mut self.outputs[slot.opener];
            if opener.dynamic_slots > opener.target.max_open && slot.backlogs.is_empty() {
                opener.dynamic_slots -= 1;
                opener.failures.end(&self.link, &opener.name, &slot.file.path);
                self.by_path.remove(&slot.file.path);
            } else {
                self.by_path.get_mut(&slot.file.path).into_iter().for_each(|index| *index = self.slots.len());
                self.slots.push(Slot { is_transient: false, ..slot });
            }
        }
    }

    pub(super) fn open_if_fixed(&mut self, index: usize) {
        if index >= self.fixed_slots {
            return;
        }
        self.make_room_to_open(index);
        let file = &mut self.slots[index].file;
        let was_open = file.handle.is_some();
        match file.take_handle().map(|handle| file.handle = Some(handle)) {
            Err(_) if self.is_failing(index) => {}
            Err(fault) => self.report_failure(index, &fault.reason, self.may_wait(index, &fault), 0),
            Ok(()) if !was_open && self.slots[index].backlogs.is_empty() => self.report_recovery(index),
            Ok(()) => {}
        }
    }
}
