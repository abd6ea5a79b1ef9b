//! Lines whose file cannot be written wait in `state_dir`, apart from those of every other file, and are written
//! ahead of newer ones once it can.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::time::{Duration, Instant};

use nix::libc::{EAGAIN, EILSEQ, EINVAL, EISDIR, ELOOP, ENAMETOOLONG, ENOSPC, ENOTDIR};
use ringlog_child::Link;
use ringlog_ipc::waiting::{IN_RUN_DIR, IN_STATE_DIR, WaitingRequest};
use ringlog_ipc::{Assignment, Request};
use ringlog_plan::WhenFull;
use ringlog_queue::spool::frames::read_up_to;
use ringlog_queue::waiting::file::{LinesByOutput, State, WaitingFile};
use ringlog_queue::waiting::piece::{WriteProgress, count_lines};
use ringlog_sys::clock::{self, Backoff};

use super::failures::Fault;
use super::journal::{Piece, Table};
use super::{FileOutput, Unwritten, Writer};

/// The waiting files that are open at once.
pub const MAX_OPEN: usize = 8;
/// For a process that has no queue, and so no `spool`.
const DEFAULT_MAX_BYTES: u64 = 1 << 30;
/// More than one step takes from the queues, so that a backlog shrinks under any traffic.
const RESUME_BYTES: usize = 2 << 20;
/// A round of retries ends after this many failures, so that thousands of failing files do not hold up the rest.
const FAILURES_IN_A_ROW: usize = 16;
/// After so many in a row, a waiting file is set aside, and the lines behind it go on.
const MAX_FAILED_READS: u32 = 15;
/// So many times its `max_size` may wait for one file, which for a tenant is its whole `disk_budget`.
const MAX_SIZE_FACTOR: u64 = 4;
const PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// A waiting file's output and number.
pub type Key = (usize, u32);

/// All the waiting files of a process.
#[derive(Default)]
pub struct Waiting {
    max_bytes: u64,
    /// None where no queue lies before the process, so that it cannot hold anything back.
    when_full: Option<WhenFull>,
    pub bytes: u64,
    pub in_use: BTreeSet<Key>,
    open: HashMap<Key, File>,
    pub resume_at: Option<Instant>,
    next_slot: usize,
    has_announced_hold: bool,
}

/// One waiting file.
pub struct Backlog {
    key: Key,
    pub state: State,
    retry: Backoff,
    failed_reads: u32,
}

impl Waiting {
    pub fn new(assignment: &Assignment) -> Self {
        let spool = assignment.takes.iter().find_map(|queue| queue.spool);
        let max_bytes = spool.map_or(DEFAULT_MAX_BYTES, |spool| spool.max_size);
        Waiting { max_bytes, when_full: spool.map(|spool| spool.when_full), ..Waiting::default() }
    }

    pub fn open(&mut self, link: &Link, output: &str, key: Key, new: bool) -> io::Result<&File> {
        if !self.open.contains_key(&key) {
            if self.open.len() == MAX_OPEN {
                self.open.clear();
            }
            self.open.insert(key, ask_for(link, output, key.1, new)?);
        }
        Ok(&self.open[&key])
    }

    pub fn remove(&mut self, link: &Link, output: &str, key: Key, damaged: bool) {
        self.open.remove(&key);
        let request = WaitingRequest::Remove { output: output.to_owned(), number: key.1, damaged };
        match link.call::<()>(Request::Waiting(request)) {
            Ok(_) => _ = self.in_use.remove(&key),
            Err(error) => tracing::warn!("output {output}: cannot remove a file of lines that waited: {error}"),
        }
    }
}

fn ask_for(link: &Link, output: &str, number: u32, new: bool) -> io::Result<File> {
    let request = WaitingRequest::Open { output: output.to_owned(), number, new };
    link.call_for_file(Request::Waiting(request)).map(|((), file)| file)
}

fn copy(from: &File, to: &File) -> io::Result<()> {
    let (mut buffer, mut offset) = (vec![0; 64 << 10], 0);
    while let count @ 1.. = read_up_to(from, &mut buffer, offset)? {
        to.write_all_at(&buffer[..count], offset)?;
        offset += count as u64;
    }
    Ok(())
}

impl Backlog {
    pub fn new(key: Key, state: State) -> Self {
        Backlog { key, state, retry: Backoff::new(PAUSE, LONGEST_PAUSE), failed_reads: 0 }
    }
}

impl Writer {
    /// Stores how many lines of an output wait, so that their loss is counted even if the whole daemon is killed.
    pub(super) fn store_waiting(&self, output: usize) {
        let FileOutput { name, left_waiting, diverted, resumed, .. } = &self.outputs[output];
        let lines = (left_waiting + diverted.get()).saturating_sub(resumed.get());
        self.journal.iter().for_each(|journal| journal.store_lines(Table::Waiting, output, name, lines));
    }

    /// A sender can choose a path that can never be opened, and its lines must not pile up.
    pub(super) fn may_wait(&self, index: usize, fault: &Fault) -> bool {
        let is_paths_fault =
            matches!(fault.code, None | Some(ENAMETOOLONG | EISDIR | ENOTDIR | ELOOP | EINVAL | EILSEQ));
        !fault.is_permanent && (index < self.fixed_slots || !is_paths_fault)
    }

    /// Has the rest of a slot's text wait, because of `fault` or behind earlier lines. None says to try again.
    pub(super) fn divert_or_drop(
        &mut self,
        index: usize,
        progress: WriteProgress,
        fault: Option<Fault>,
        piece: Option<Piece>,
    ) -> Option<Unwritten> {
        let lost = count_lines(&self.slots[index].text[progress.done..]);
        if let Some(fault) = fault.as_ref().filter(|fault| !self.may_wait(index, fault)) {
            self.report_failure(index, &fault.reason, false, lost);
            return Some(Unwritten::Dropped);
        }
        let is_draining = self.link.page.drain_order().is_some();
        let has_limits = self.waiting.when_full != Some(WhenFull::Block) || !is_draining;
        let room = if has_limits { self.check_room(index, progress) } else { Ok(()) };
        let Err(no_room) = room.and_then(|()| self.divert(index, progress, piece, IN_STATE_DIR)) else {
            fault.iter().for_each(|fault| self.report_failure(index, &fault.reason, true, 0));
            return Some(Unwritten::Diverted);
        };
        // Where every file is on the one full disk, nothing is gained by going on, and the queue has room.
        let devices: BTreeSet<u64> =
            self.slots.iter().filter_map(|slot| Some(slot.file.handle.as_ref()?.identity?.device)).collect();
        // A full pipe and a read-only state_dir, as in a container, are no different.
        let is_full = matches!(fault.as_ref().map_or(Some(ENOSPC), |fault| fault.code), Some(ENOSPC | EAGAIN));
        let is_all_full = is_full && no_room.raw_os_error().is_some();
        let holds =
            self.waiting.when_full.is_some_and(|when| when == WhenFull::Block || is_all_full && devices.len() < 2);
        let cause = fault.map_or("earlier lines wait for it".to_owned(), |fault| fault.reason);
        let reason = format!("{cause}, and no more lines can wait in state_dir: {no_room}");
        if holds && !std::mem::replace(&mut self.waiting.has_announced_hold, true) {
            let name = &self.outputs[self.slots[index].opener].name;
            tracing::error!(
                "output {name}: no more lines can wait in state_dir: {no_room}; all files of this process wait"
            );
        }
        self.report_failure(index, &reason, holds, if holds { 0 } else { lost });
        if !holds {
            return Some(Unwritten::Dropped);
        }
        if is_draining {
            // In the journal, the lines would be out of reach if their output moved to another process.
            self.is_blocked = true;
            self.has_given_up = self.divert(index, progress, piece, IN_RUN_DIR).is_err();
            return (!self.has_given_up).then_some(Unwritten::Diverted);
        }
        self.close_blocks(false);
        if !self.resume_if_due() {
            std::thread::sleep(PAUSE);
        }
        self.link.beat();
        None
    }

    fn check_room(&self, index: usize, progress: WriteProgress) -> io::Result<()> {
        let (slot, waiting) = (&self.slots[index], &self.waiting);
        if waiting.bytes > 0 && waiting.bytes + (slot.text.len() - progress.done) as u64 > waiting.max_bytes {
            return Err(io::Error::other("they have reached the `max_size` of the spool"));
        }
        // Or one tenant could take the room of all.
        let own = || slot.backlogs.iter().map(|backlog| backlog.state.bytes()).sum::<u64>();
        if waiting.when_full != Some(WhenFull::Block)
            && slot.file.settings.max_size.is_some_and(|most| own() / MAX_SIZE_FACTOR > most)
        {
            return Err(io::Error::other(format!("they have reached {MAX_SIZE_FACTOR} times the file's `max_size`")));
        }
        Ok(())
    }

    /// Adds the rest of a slot's text to a file that has one of these numbers.
    fn divert(
        &mut self,
        index: usize,
        progress: WriteProgress,
        piece: Option<Piece>,
        numbers: Range<u32>,
    ) -> io::Result<()> {
        let (slot, waiting) = (&mut self.slots[index], &mut self.waiting);
        let (name, text) = (&self.outputs[slot.opener].name, &slot.text[progress.done..]);
        // Disk space is freed only when a whole file is removed, so each stays small.
        let takes_more = |last: &Backlog| numbers.contains(&last.key.1) && last.state.bytes() < waiting.max_bytes / 8;
        if !slot.backlogs.last().is_some_and(takes_more) {
            let free = numbers.clone().map(|number| (slot.opener, number)).find(|key| !waiting.in_use.contains(key));
            let key = free.ok_or_else(|| io::Error::other(format!("{} files of them wait already", numbers.len())))?;
            waiting.open(&self.link, name, key, true)?;
            let created = slot.backlogs.last().map_or(0, |last| last.state.created + 1).max(clock::now());
            let backlog = Backlog::new(key, State::new(created));
            waiting.bytes += backlog.state.bytes();
            waiting.in_use.insert(key);
            slot.backlogs.push(backlog);
            waiting.resume_at.get_or_insert(Instant::now() + PAUSE);
        }
        let runs = slot.runs(&self.outputs, count_lines(&slot.text[..progress.done]));
        let Some(Backlog { key, state, .. }) = slot.backlogs.last_mut() else { return Ok(()) };
        let tag = self.journal.as_ref().zip(piece).map(|(journal, piece)| journal.tag(piece));
        let before = state.bytes();
        let mut file = WaitingFile { file: waiting.open(&self.link, &self.outputs[key.0].name, *key, false)?, state };
        self.link.slowly(|| file.add(&runs, &slot.file.path, (text, slot.notes.bytes()), progress.begun, tag))?;
        waiting.bytes += state.bytes() - before;
        Ok(())
    }

    pub(super) fn resume_soon(&mut self) {
        self.slots.iter_mut().flat_map(|slot| &mut slot.backlogs).for_each(|backlog| backlog.retry.reset());
        self.waiting.resume_at = self.waiting.resume_at.map(|_| Instant::now());
    }

    /// Tries the files that lines wait for, in turn. Returns whether it wrote any.
    pub(super) fn resume_if_due(&mut self) -> bool {
        if self.waiting.resume_at.is_none_or(|at| at > Instant::now()) {
            return false;
        }
        self.restore_deleted();
        let (mut bytes, mut failures) = (0, 0);
        for _ in 0..self.slots.len() {
            let index = self.waiting.next_slot % self.slots.len();
            self.waiting.next_slot = index + 1;
            while bytes < RESUME_BYTES && self.slots[index].backlogs.first().is_some_and(|first| first.retry.is_over())
            {
                match self.resume_piece(index) {
                    Ok(length) => bytes += length,
                    Err(fault) => {
                        self.slots[index].backlogs[0].retry.fail();
                        // A file that is dropping lines for want of room goes on saying so.
                        if !self.is_failing(index) {
                            self.report_failure(index, &fault.reason, true, 0);
                        }
                        failures += 1;
                    }
                }
                self.link.beat();
            }
            if bytes >= RESUME_BYTES || failures == FAILURES_IN_A_ROW {
                break;
            }
        }
        let any_left = self.slots.iter().any(|slot| !slot.backlogs.is_empty());
        self.waiting.resume_at = any_left.then(|| Instant::now() + if bytes > 0 { Duration::ZERO } else { PAUSE });
        bytes > 0
    }

    /// Copies each waiting file that was deleted while it was open back to its path.
    pub(super) fn restore_deleted(&mut self) {
        for (&(output, number), file) in &mut self.waiting.open {
            let name = &self.outputs[output].name;
            // Until this works, the old one still serves. If it never does, a successor counts the lines.
            if file.metadata().is_ok_and(|file| file.nlink() == 0)
                && let Ok(new) = ask_for(&self.link, name, number, false)
                && self.link.slowly(|| copy(file, &new)).is_ok()
            {
                *file = new;
                tracing::warn!("output {name}: a file of lines that wait was deleted, and has been made again");
                self.link.count_damage();
            }
        }
    }

    /// Writes the first piece that waits for a file, and returns its length.
    fn resume_piece(&mut self, index: usize) -> Result<usize, Fault> {
        self.make_room_to_open(index);
        let slot = &mut self.slots[index];
        let Backlog { key, state, failed_reads, .. } = &mut slot.backlogs[0];
        let file = self.waiting.open(&self.link, &self.outputs[key.0].name, *key, false)?;
        let mut waiting = WaitingFile { file, state };
        let piece = self.link.slowly(|| waiting.first());
        *failed_reads = if piece.is_err() { *failed_reads + 1 } else { 0 };
        let piece = if *failed_reads < MAX_FAILED_READS { piece? } else { None };
        let Some(piece) = piece else { return Ok(self.end_backlog(index)) };
        let (mut progress, length) = (waiting.state.progress, piece.text.len());
        progress.done = progress.done.min(length);
        let fault =
            match slot.file.append(&piece.text, &piece.notes, &mut progress, &mut |now| waiting.save_progress(now)) {
                Err(fault) if !fault.is_permanent => return Err(fault),
                result => result.err(),
            };
        let mut whole = if fault.is_none() { u64::MAX } else { count_lines(&piece.text[..progress.done]) };
        let (lines, mut lost) = (waiting.remove_first(piece), 0);
        self.each_own(&lines, |index, lines| {
            let (output, written) = (&self.outputs[index], lines.min(whole));
            // Nothing comes between these, since a kill there would leave the lines in no counter.
            output.resumed.add(lines);
            output.written.add(written);
            output.dropped.add(lines - written);
            self.store_waiting(index);
            (whole, lost) = (whole - written, lost + lines - written);
        });
        fault.iter().for_each(|fault| self.report_failure(index, &fault.reason, false, lost));
        if fault.is_none() && self.slots[index].backlogs.iter().all(|backlog| backlog.state.is_empty()) {
            self.waiting.has_announced_hold = false;
            self.report_recovery(index);
        }
        Ok(length)
    }

    /// Removes a file's first backlog, which has no whole piece left, and counts what it should still have had.
    fn end_backlog(&mut self, index: usize) -> usize {
        let Backlog { key, state, .. } = self.slots[index].backlogs.remove(0);
        let (name, lost) = (&self.outputs[key.0].name, state.lines.values().sum::<u64>());
        self.waiting.bytes -= state.bytes();
        self.waiting.remove(&self.link, name, key, lost > 0);
        self.each_own(&state.lines, |output, lines| {
            self.outputs[output].resumed.add(lines);
            self.outputs[output].dropped.add(lines);
            self.store_waiting(output);
        });
        if lost > 0 {
            tracing::error!("output {name}: {lost} lines that waited in state_dir are damaged or gone");
            if self.slots[index].backlogs.is_empty() && !state.last_written.is_empty() {
                self.report_recovery(index);
            }
        }
        1
    }

    /// Calls `each` for those of the outputs that this process writes.
    pub(super) fn each_own(&self, lines: &LinesByOutput, mut each: impl FnMut(usize, u64)) {
        for (name, &lines) in lines {
            self.output_by_name.get(name).into_iter().for_each(|&output| each(output, lines));
        }
    }
}
