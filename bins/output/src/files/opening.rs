//! Which log files are open. A helper opens many at a time, and the least recently used are closed to make room.

use std::fs::File;
use std::io;
use std::rc::Rc;
use std::time::Instant;

use nix::sys::resource::{Resource, getrlimit};
use ringlog_ipc::{Assignment, Failure, MAX_LOGS_IN_A_REQUEST, OpenedLog, Request};
use ringlog_plan::PathBytes;

use super::{Slot, Writer};

/// Descriptors that log files leave free: for the channel, waiting files and so on, and for each queue or other output.
const SPARE_DESCRIPTORS: usize = 16 + super::waiting::MAX_OPEN;
const DESCRIPTORS_OF_A_QUEUE: usize = 6;
/// JSON can make six bytes of one, and the request must fit a message.
const PATH_BYTES_IN_A_REQUEST: usize = 5000;

/// How many log files a process can have open.
pub(super) fn most_open(assignment: &Assignment) -> io::Result<usize> {
    let limit = getrlimit(Resource::RLIMIT_NOFILE)?.0 as usize;
    let for_queues = DESCRIPTORS_OF_A_QUEUE * (assignment.takes.len() + assignment.gives.len());
    // A reader needs the rest for its connections.
    let share = if assignment.process.inputs.is_empty() { limit } else { limit / 2 };
    Ok(share.saturating_sub(SPARE_DESCRIPTORS + for_queues).max(1))
}

impl Writer {
    /// If the first of these slots needs its file opened, has those of others opened with it.
    pub(super) fn open_together(&mut self, slots: &[usize]) {
        let needs_file = |index: usize| index >= self.fixed_slots && self.slots[index].needs_file();
        let Some(&first) = slots.first().filter(|&&first| needs_file(first)) else { return };
        let (opener, mut bytes) = (self.slots[first].opener, 0);
        // With an index, a file takes three descriptors.
        let most = MAX_LOGS_IN_A_REQUEST.min(self.outputs[opener].target.max_open as usize).min(self.most_open / 8);
        let fits = |index: &usize| {
            bytes += self.slots[*index].file.path.len();
            bytes <= PATH_BYTES_IN_A_REQUEST
        };
        let own = slots.iter().copied().filter(|&index| self.slots[index].opener == opener && needs_file(index));
        let batch = Vec::from_iter(own.take(most).take_while(fits));
        if batch.len() < 2 {
            return;
        }
        self.make_room_for(first, batch.len());
        let paths = batch.iter().map(|&index| PathBytes(self.slots[index].file.path.clone())).collect();
        let request = Request::OpenLogs { output: self.outputs[opener].name.clone(), paths };
        // Those that stay closed are then asked for one by one, which reports why.
        let Ok((outcomes, files)) = self.link.call::<Vec<Result<OpenedLog, Failure>>>(request) else { return };
        let mut files = files.into_iter().map(File::from);
        for (index, outcome) in batch.into_iter().zip(outcomes) {
            let log = &mut self.slots[index].file;
            match outcome {
                Ok(opened) => {
                    (log.handle, log.open_error) = (files.next().and_then(|file| log.adopt(file, opened).ok()), None)
                }
                Err(failure) => log.open_error = Some((io::Error::from(failure).into(), Instant::now())),
            }
        }
    }

    pub(super) fn make_room_to_open(&mut self, index: usize) {
        if self.slots[index].file.handle.is_none() {
            self.make_room_for(index, 1);
        }
    }

    /// Closes files, so that `count` more like a slot's are within `max_open` and the descriptor limit.
    fn make_room_for(&mut self, index: usize, count: usize) {
        let (opener, fixed) = (self.slots[index].opener, self.fixed_slots);
        let max_open = self.outputs[opener].target.max_open as usize;
        if index >= fixed && self.outputs[opener].dynamic_slots as usize > max_open {
            let own = open_among(&mut self.slots[fixed..], |slot| slot.opener == opener);
            let excess = (own.len() + count).saturating_sub(max_open);
            close_least_used(own, excess);
        }
        let each = if self.slots[index].file.settings.index.is_some() { 3 } else { 1 };
        // Each open file holds a reference for each of its descriptors, and so do each slot and the writer.
        let excess =
            (Rc::strong_count(&self.context) - self.slots.len() - 1 + each * count).saturating_sub(self.most_open);
        if excess > 0 {
            close_least_used(open_among(&mut self.slots, |_| true), excess.max(self.most_open / 64));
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

impl Slot {
    fn needs_file(&self) -> bool {
        self.file.handle.is_none() && self.backlogs.is_empty() && self.file.recent_open_error().is_none()
    }
}

fn open_among(slots: &mut [Slot], is_wanted: impl Fn(&Slot) -> bool) -> Vec<&mut Slot> {
    slots.iter_mut().filter(|slot| slot.file.handle.is_some() && is_wanted(slot)).collect()
}

/// Those whose lines are yet to be written go last.
fn close_least_used(mut open: Vec<&mut Slot>, count: usize) {
    if count < open.len() {
        open.select_nth_unstable_by_key(count, |slot| (!slot.text.is_empty(), slot.used_at));
    }
    open.into_iter().take(count).for_each(|slot| slot.file.close());
}
