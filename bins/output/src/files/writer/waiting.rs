//! Lines whose file cannot be written wait in `state_dir`, apart from those of every other file, and are written
//! ahead of newer ones once it can.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::time::{Duration, Instant};

use nix::libc::{EILSEQ, EINVAL, EISDIR, ELOOP, ENAMETOOLONG, ENOSPC, ENOTDIR};
use ringlog_plan::WhenFull;
use ringlog_queue::spool::frames::read_up_to;
use ringlog_sys::poll::PollSet;

use super::{Fate, FileOutput, Writer};
use crate::files::handle::Fault;
use crate::files::journal::{Piece, Table, Unfinished};
use ringlog_child::Link;
use ringlog_ipc::waiting::{IN_RUN_DIR, IN_STATE_DIR, Listed, WaitingRequest};
use ringlog_ipc::{Assignment, CounterKind, Request};
use ringlog_queue::waiting::file::{State, WaitingFile};
use ringlog_queue::waiting::piece::{Place, count_lines, write_runs};
use ringlog_sys::clock::{self, Backoff};

/// The waiting files that are open at once.
pub const MAX_OPEN: usize = 8;
/// For a process that has no queue, and so no `spool`.
const DEFAULT_MAX_BYTES: u64 = 1 << 30;
/// More than one turn takes from the queues, so that a backlog shrinks under any traffic.
const RESUME_BYTES: usize = 2 << 20;
/// So that thousands of files that fail do not hold up the rest: so many may, and then comes a pause.
const FAILURES_IN_A_ROW: usize = 16;
/// After so many in a row, a waiting file is set aside, and the lines behind it go on.
const MAX_FAILED_READS: u32 = 15;
/// So many times its `max_size` may wait for one file, which for a tenant is its whole `disk_budget`.
const FILLINGS: u64 = 4;
const PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// All the waiting files of a process.
pub struct Waiting {
    max_bytes: u64,
    /// None where no queue lies before the process, so that it cannot hold anything back.
    when_full: Option<WhenFull>,
    bytes: u64,
    /// Each as its output and number.
    in_use: BTreeSet<(usize, u32)>,
    open: HashMap<(usize, u32), File>,
    resume_at: Option<Instant>,
    next_slot: usize,
    has_announced_hold: bool,
}

/// One waiting file.
pub struct Backlog {
    key: (usize, u32),
    state: State,
    retry: Backoff,
    failed_reads: u32,
}

impl Waiting {
    pub fn new(assignment: &Assignment) -> Self {
        let spool = assignment.takes.iter().find_map(|queue| queue.spool);
        Waiting {
            max_bytes: spool.map_or(DEFAULT_MAX_BYTES, |spool| spool.max_size),
            when_full: spool.map(|spool| spool.when_full),
            bytes: 0,
            in_use: BTreeSet::new(),
            open: HashMap::new(),
            resume_at: None,
            next_slot: 0,
            has_announced_hold: false,
        }
    }

    pub fn register(&self, poll: &mut PollSet) {
        self.resume_at.into_iter().for_each(|at| poll.until(at));
    }

    fn open(&mut self, link: &Link, output: &str, key: (usize, u32), new: bool) -> io::Result<&File> {
        if !self.open.contains_key(&key) {
            if self.open.len() == MAX_OPEN {
                self.open.clear();
            }
            self.open.insert(key, ask_for(link, output, key.1, new)?);
        }
        Ok(&self.open[&key])
    }

    fn remove(&mut self, link: &Link, output: &str, key: (usize, u32), damaged: bool) {
        self.open.remove(&key);
        match link.call::<()>(Request::Waiting(WaitingRequest::Remove {
            output: output.to_owned(),
            number: key.1,
            damaged,
        })) {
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
    fn new(key: (usize, u32), state: State) -> Self {
        Backlog { key, state, retry: Backoff::new(PAUSE, LONGEST_PAUSE), failed_reads: 0 }
    }
}

impl Writer {
    /// Takes over the lines that predecessors left waiting, and brings the counters into line with them.
    /// Returns those of the journal's pieces that are not among them.
    pub(super) fn adopt_backlogs(&mut self, unfinished: Vec<Unfinished>) -> Vec<Unfinished> {
        let listing = self.link.call::<Vec<Listed>>(Request::Waiting(WaitingRequest::List));
        let listing =
            listing.inspect_err(|error| tracing::error!("cannot look for lines that wait in state_dir: {error}"));
        let mut before_a_kill = vec![0; self.outputs.len()];
        if let (Some(journal), Ok(_)) = (&self.journal, &listing) {
            before_a_kill = journal.take_waiting(self.outputs.iter().map(|output| &*output.name));
        }
        for Listed { output: name, numbers, expected: lines } in listing.map(|(all, _)| all).unwrap_or_default() {
            let Some(&output) = self.output_by_name.get(&name) else { continue };
            self.outputs[output].left_waiting = lines;
            for key in numbers.into_iter().map(|number| (output, number)) {
                self.waiting.in_use.insert(key);
                if let Err(error) = self.adopt(&name, key) {
                    tracing::error!("output {name}: cannot read a file of lines that wait: {error}");
                    self.waiting.remove(&self.link, &name, key, true);
                }
            }
        }
        for (output, lines) in self.outputs.iter().zip(before_a_kill) {
            let uncounted = lines.saturating_sub(output.left_waiting);
            self.link.page.counter(CounterKind::Routed, &output.name).add(uncounted);
            output.diverted.add(uncounted);
        }
        let backlogs = || self.slots.iter().flat_map(|slot| &slot.backlogs);
        let added: Vec<_> = backlogs().map(|backlog| backlog.state.last_added).collect();
        let (mut found, mut last_written) = (vec![0; self.outputs.len()], vec![0; self.outputs.len()]);
        for Backlog { state, .. } in backlogs() {
            self.each_own(&state.lines, |output, lines| found[output] += lines);
            self.each_own(&state.last_written, |output, lines| last_written[output] += lines);
        }
        let is_added =
            |piece: &Unfinished| added.contains(&self.journal.as_ref().map(|journal| journal.tag(piece.piece)));
        let (uncounted, unfinished): (Vec<_>, _) = unfinished.into_iter().partition(is_added);
        for piece in uncounted {
            let (place, entry) = (piece.place, Some(piece.piece));
            let index = self.load(piece);
            self.settle(index, place, Fate::Diverted, entry);
            self.empty(index);
        }
        for (place, output) in self.outputs.iter().enumerate() {
            let expected = output.left_waiting + output.diverted.get();
            let (from_earlier_runs, gone) =
                (found[place].saturating_sub(expected), expected.saturating_sub(found[place]));
            self.link.page.counter(CounterKind::Routed, &output.name).add(from_earlier_runs);
            output.diverted.add(from_earlier_runs);
            output.resumed.add(gone);
            self.note_waiting(place);
            let is_lost = gone > 0 && gone != last_written[place];
            if is_lost { &output.dropped } else { &output.written }.add(gone);
            if is_lost {
                tracing::error!("output {}: {gone} lines that waited in state_dir are damaged or gone", output.name);
                self.link.count_damage();
            }
        }
        unfinished
    }

    /// Tells the journal how many lines of an output wait, so that their loss is counted after a kill of everything too.
    pub(super) fn note_waiting(&self, output: usize) {
        let FileOutput { name, left_waiting, diverted, resumed, .. } = &self.outputs[output];
        let lines = (left_waiting + diverted.get()).saturating_sub(resumed.get());
        self.journal.iter().for_each(|journal| journal.note_lines(Table::Waiting, output, name, lines));
    }

    fn adopt(&mut self, name: &str, key: (usize, u32)) -> io::Result<()> {
        let file = self.waiting.open(&self.link, name, key, false)?;
        let later = || io::Error::other("it is damaged or from a later release");
        let (mut state, was_damaged) = self.link.slowly(|| State::read(file))?.ok_or_else(later)?;
        let path = WaitingFile { file, state: &mut state }.first()?.map(|piece| piece.path);
        if was_damaged {
            tracing::error!("output {name}: a file of lines that wait is damaged, and its start may be repeated");
            self.link.count_damage();
        }
        // With no piece left, any of the output's files will do for counting what is missing.
        let index = self.slot_for_stored_path(key.0, path.unwrap_or_default());
        self.waiting.bytes += state.bytes();
        self.slots[index].backlogs.push(Backlog::new(key, state));
        self.slots[index].backlogs.sort_by_key(|backlog| backlog.state.created);
        self.waiting.resume_at = Some(Instant::now());
        Ok(())
    }

    /// A sender can choose a path that will never do, and its lines must not pile up.
    pub(super) fn may_wait(&self, index: usize, fault: &Fault) -> bool {
        let is_paths_fault =
            matches!(fault.code, None | Some(ENAMETOOLONG | EISDIR | ENOTDIR | ELOOP | EINVAL | EILSEQ));
        !fault.is_final && (index < self.fixed_slots || !is_paths_fault)
    }

    /// Has the rest of a slot's text wait, because of `fault` or behind earlier lines. None says to try again.
    pub(super) fn set_aside(
        &mut self,
        index: usize,
        place: Place,
        fault: Option<Fault>,
        piece: Option<Piece>,
    ) -> Option<Fate> {
        let lost = count_lines(&self.slots[index].text[place.done..]);
        if let Some(fault) = fault.as_ref().filter(|fault| !self.may_wait(index, fault)) {
            self.note_trouble(index, &fault.reason, false, lost);
            return Some(Fate::Dropped);
        }
        let is_draining = self.link.page.drain_order().is_some();
        let has_limits = self.waiting.when_full != Some(WhenFull::Block) || !is_draining;
        let room = if has_limits { self.check_room(index, place) } else { Ok(()) };
        let Err(refusal) = room.and_then(|()| self.divert(index, place, piece, IN_STATE_DIR)) else {
            fault.iter().for_each(|fault| self.note_trouble(index, &fault.reason, true, 0));
            return Some(Fate::Diverted);
        };
        // Where every file is on the one full disk, nothing is gained by going on, and the queue has room.
        let devices: BTreeSet<u64> = self.slots.iter().filter_map(|slot| slot.file.device()).collect();
        let is_all_full =
            [fault.as_ref().map_or(Some(ENOSPC), |fault| fault.code), refusal.raw_os_error()] == [Some(ENOSPC); 2];
        let holds =
            self.waiting.when_full.is_some_and(|when| when == WhenFull::Block || is_all_full && devices.len() < 2);
        let cause = fault.map_or("earlier lines wait for it".to_owned(), |fault| fault.reason);
        let reason = format!("{cause}, and no more lines can wait in state_dir: {refusal}");
        if holds && !std::mem::replace(&mut self.waiting.has_announced_hold, true) {
            let name = &self.outputs[self.slots[index].opener].name;
            tracing::error!(
                "output {name}: no more lines can wait in state_dir: {refusal}; all files of this process wait"
            );
        }
        self.note_trouble(index, &reason, holds, if holds { 0 } else { lost });
        if !holds {
            return Some(Fate::Dropped);
        }
        if is_draining {
            // In the journal, the lines would be out of reach if their output moved to another process.
            self.is_blocked = true;
            self.has_given_up = self.divert(index, place, piece, IN_RUN_DIR).is_err();
            return (!self.has_given_up).then_some(Fate::Diverted);
        }
        if !self.resume_if_due() {
            std::thread::sleep(PAUSE);
        }
        self.link.beat();
        None
    }

    fn check_room(&self, index: usize, place: Place) -> io::Result<()> {
        let (slot, waiting) = (&self.slots[index], &self.waiting);
        if waiting.bytes > 0 && waiting.bytes + (slot.text.len() - place.done) as u64 > waiting.max_bytes {
            return Err(io::Error::other("they have reached the `max_size` of the spool"));
        }
        // Or one tenant could take the room of all.
        let own = || slot.backlogs.iter().map(|backlog| backlog.state.bytes()).sum::<u64>();
        if waiting.when_full != Some(WhenFull::Block)
            && slot.file.limits.max_size.is_some_and(|most| own() / FILLINGS > most)
        {
            return Err(io::Error::other(format!("they have reached {FILLINGS} times the file's `max_size`")));
        }
        Ok(())
    }

    /// Adds the rest of a slot's text to a file that has one of these numbers.
    fn divert(&mut self, index: usize, place: Place, piece: Option<Piece>, numbers: Range<u32>) -> io::Result<()> {
        let (slot, waiting) = (&mut self.slots[index], &mut self.waiting);
        let (name, text) = (&self.outputs[slot.opener].name, &slot.text[place.done..]);
        // Room comes back a file at a time.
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
        let (mut runs, mut written) = (Vec::new(), count_lines(&slot.text[..place.done]));
        let rest = slot.lines.iter().map(|&(output, lines)| {
            let skipped = lines.min(written);
            written -= skipped;
            (&*self.outputs[output].name, lines - skipped)
        });
        write_runs(rest, &mut runs);
        let Some(Backlog { key, state, .. }) = slot.backlogs.last_mut() else { return Ok(()) };
        let (before, tag) =
            (state.bytes(), self.journal.as_ref().zip(piece).map(|(journal, piece)| journal.tag(piece)));
        let mut file = WaitingFile { file: waiting.open(&self.link, &self.outputs[key.0].name, *key, false)?, state };
        self.link.slowly(|| file.add(&runs, &slot.file.path, text, Place { done: 0, ..place }, tag))?;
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
                        if !self.outputs[self.slots[index].opener].troubles.has(&self.slots[index].file.path) {
                            self.note_trouble(index, &fault.reason, true, 0);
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

    /// Copies each waiting file that was deleted while it was open back to its place.
    pub fn restore_deleted(&mut self) {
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
        let (mut place, length) = (waiting.state.place, piece.text.len());
        place.done = place.done.min(length);
        let fault = match slot.file.append(&self.link, &piece.text, &mut place, &mut waiting) {
            Err(fault) if !fault.is_final => return Err(fault),
            result => result.err(),
        };
        let mut whole = if fault.is_none() { u64::MAX } else { count_lines(&piece.text[..place.done]) };
        let (lines, mut lost) = (waiting.pass(piece), 0);
        self.each_own(&lines, |place, lines| {
            let (output, written) = (&self.outputs[place], lines.min(whole));
            output.resumed.add(lines);
            self.note_waiting(place);
            output.written.add(written);
            output.dropped.add(lines - written);
            (whole, lost) = (whole - written, lost + lines - written);
        });
        fault.iter().for_each(|fault| self.note_trouble(index, &fault.reason, false, lost));
        if fault.is_none() && self.slots[index].backlogs.iter().all(|backlog| backlog.state.is_empty()) {
            self.waiting.has_announced_hold = false;
            self.note_written(index);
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
            self.note_waiting(output);
        });
        if lost > 0 {
            tracing::error!("output {name}: {lost} lines that waited in state_dir are damaged or gone");
            if self.slots[index].backlogs.is_empty() && !state.last_written.is_empty() {
                self.note_written(index);
            }
        }
        1
    }

    fn each_own<'a>(&self, lines: impl IntoIterator<Item = (&'a String, &'a u64)>, mut each: impl FnMut(usize, u64)) {
        for (name, &lines) in lines {
            self.output_by_name.get(name).into_iter().for_each(|&output| each(output, lines));
        }
    }
}
