//! Gathers lines for each file, and commits them: first to the journal, and then with one write for each file.

mod slots;
mod trouble;
mod waiting;

use std::collections::HashMap;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::Result;
use jiff::tz::TimeZone;
use ringlog_plan::{Destination, FileTarget, Output};
use ringlog_sys::poll::PollSet;
use ringlog_syslog::{Formatter, Record};

use super::handle::OpenFiles;
use super::journal::{InJournal, Journal, Piece, Progress, Table, Unfinished, piece_overhead};
use super::limits::Calendar;
use super::log_file::LogFile;
use ringlog_child::{ChildContext, Link, Received};
use ringlog_ipc::rotation::RotationCommand;
use ringlog_ipc::{Counter, CounterKind, Descriptor, ToChild};
use ringlog_queue::waiting::piece::{Place, count_lines, run_bytes, write_runs};
use trouble::Troubles;
use waiting::{Backlog, Waiting};

const SPARE_BUFFERS: usize = 12;
/// How often files that take no lines are looked at.
const IDLE_CHECK: Duration = Duration::from_secs(5);

pub struct Writer {
    link: Rc<Link>,
    zone: TimeZone,
    outputs: Vec<FileOutput>,
    output_by_name: HashMap<String, usize>,
    /// Fixed paths come first, and keep their places.
    slots: Vec<Slot>,
    fixed_slots: usize,
    by_path: HashMap<Vec<u8>, usize>,
    /// The slots that have lines.
    pending: Vec<usize>,
    pending_bytes: usize,
    capacity: usize,
    journal: Option<Journal>,
    /// What will be done once the lines so far are committed.
    pub progress: Option<Progress>,
    commits: u64,
    spare_buffers: Vec<Vec<u8>>,
    path: Vec<u8>,
    calendar: Calendar,
    /// Some output has more slots than `max_open`.
    is_overfull: bool,
    open_files: OpenFiles,
    /// What the descriptor limit leaves for log files.
    most_open: usize,
    idle_check_at: Instant,
    waiting: Waiting,
    /// It was told to drain while `state_dir` could take no more lines, so it must be given no further batch.
    pub is_blocked: bool,
    /// Nor could `run_dir`. The lines stay in the journal, and their records must not be released.
    pub has_given_up: bool,
}

/// What the journal says of the process before this one.
pub struct Predecessor {
    pub progress: Option<Progress>,
    pub is_from_earlier_run: bool,
}

struct FileOutput {
    name: String,
    target: FileTarget,
    fixed_slot: Option<usize>,
    /// The slots that it made for a path with fields.
    dynamic_slots: u32,
    written: Counter,
    dropped: Counter,
    diverted: Counter,
    resumed: Counter,
    unreleased: Counter,
    /// Likewise unreleased, but counted by an earlier run and not by this one.
    unreleased_earlier: u64,
    /// The lines that predecessors in this run left waiting.
    left_waiting: u64,
    troubles: Troubles,
}

struct Slot {
    file: LogFile,
    opener: usize,
    text: Vec<u8>,
    /// Runs of lines in `text`: the output, and how many.
    lines: Vec<(usize, u64)>,
    used_at: u64,
    /// It is past `max_open`. Its lines are gathered like any others, but its file is open only to write them.
    is_passing: bool,
    /// The lines that wait for it, oldest first.
    backlogs: Vec<Backlog>,
}

/// What became of the lines of a text that were not written.
#[derive(Clone, Copy, PartialEq)]
enum Fate {
    Diverted,
    Dropped,
}

impl Writer {
    /// Completes what a predecessor left in the journal.
    pub fn new(child: &mut ChildContext, outputs: &[&Output]) -> Result<(Self, Predecessor)> {
        let has_journal = child.descriptors.contains_key(&Descriptor::Journal);
        let journal = if has_journal {
            Some(Journal::attach(&child.take_locked(Descriptor::Journal)?, child.run)?)
        } else {
            None
        };
        let outputs: Vec<_> = outputs.iter().filter_map(|output| FileOutput::new(output, &child.link)).collect();
        let mut writer = Writer {
            calendar: Calendar::new(outputs.iter().filter_map(|output| output.target.rotate?.every).collect()),
            link: child.link.clone(),
            zone: child.zone.clone(),
            output_by_name: outputs.iter().map(|output| output.name.clone()).zip(0..).collect(),
            outputs,
            slots: Vec::new(),
            fixed_slots: 0,
            by_path: HashMap::new(),
            pending: Vec::new(),
            pending_bytes: 0,
            capacity: Journal::capacity(child.assignment.max_message_size),
            journal,
            progress: None,
            commits: 0,
            is_overfull: false,
            spare_buffers: Vec::new(),
            path: Vec::new(),
            open_files: OpenFiles::default(),
            most_open: slots::most_open(&child.assignment)?,
            idle_check_at: Instant::now() + IDLE_CHECK,
            waiting: Waiting::new(&child.assignment),
            is_blocked: false,
            has_given_up: false,
        };
        for output in 0..writer.outputs.len() {
            if let Some(path) = writer.outputs[output].target.path.fixed() {
                writer.path = path.as_os_str().as_encoded_bytes().to_vec();
                writer.outputs[output].fixed_slot = Some(writer.slot_for_path(output));
            }
        }
        writer.fixed_slots = writer.slots.len();
        let unfinished = writer.unfinished();
        let is_from_earlier_run = writer.journal.as_ref().is_some_and(Journal::is_from_earlier_run);
        writer.adopt_unreleased();
        let unfinished = writer.adopt_backlogs(unfinished);
        unfinished.into_iter().for_each(|unfinished| writer.complete(unfinished));
        writer.clear_journal();
        writer.open_fixed();
        let progress = writer.journal.as_ref().and_then(Journal::progress);
        Ok((writer, Predecessor { progress, is_from_earlier_run }))
    }

    /// Adds a line. If it does not fit the journal, what came before it is committed first.
    #[inline(always)]
    pub fn write(&mut self, output: usize, record: &Record, formatter: &mut Formatter) {
        let index = match self.outputs[output].fixed_slot {
            Some(index) => index,
            None => self.dynamic_slot(output, record),
        };
        if self.slots[index].text.is_empty() {
            self.begin_piece(index);
        }
        let Slot { text, file, lines, .. } = &mut self.slots[index];
        let start = text.len();
        formatter.write(record, text);
        text.push(b'\n');
        let length = text.len() - start;
        if file.limits.max_size.is_some_and(|most| length as u64 > most) {
            return self.drop_line(output, index, start);
        }
        self.pending_bytes += length;
        match lines.last_mut() {
            Some((last, count)) if *last == output => *count += 1,
            _ => self.begin_run(index, output),
        }
        if self.pending_bytes > self.capacity {
            self.carry_over(index, output, start);
        }
    }

    pub fn commit(&mut self) {
        let progress = self.progress.take();
        let mut pending = std::mem::take(&mut self.pending);
        pending.retain(|&index| !self.slots[index].text.is_empty());
        if !pending.is_empty() && !self.has_given_up {
            let (mut pieces, mut runs) = (vec![None; pending.len()], Vec::new());
            if let Some(journal) = &mut self.journal {
                for (piece, slot) in pieces.iter_mut().zip(pending.iter().map(|&index| &self.slots[index])) {
                    runs.clear();
                    write_runs(
                        slot.lines.iter().map(|&(output, lines)| (&*self.outputs[output].name, lines)),
                        &mut runs,
                    );
                    *piece = Some(journal.add(&runs, &slot.file.path, &slot.text));
                }
                journal.commit(progress);
            }
            for (&index, piece) in pending.iter().zip(pieces) {
                self.deliver(index, Place::default(), piece);
            }
            self.clear_journal();
            self.commits += 1;
        }
        pending.iter().for_each(|&index| self.empty(index));
        pending.clear();
        (self.pending, self.pending_bytes) = (pending, 0);
    }

    /// No slot may have lines.
    pub fn tick(&mut self) {
        if std::mem::take(&mut self.is_overfull) {
            self.trim();
        }
        if self.calendar.take_due(&self.zone) {
            self.rotate_idle(false);
        }
        self.resume_if_due();
        if self.idle_check_at <= Instant::now() {
            self.idle_check_at = Instant::now() + IDLE_CHECK;
            self.check_idle();
        }
    }

    pub fn register(&self, poll: &mut PollSet) {
        self.calendar.register(poll);
        self.waiting.register(poll);
        poll.until(self.idle_check_at);
    }

    pub fn handle(&mut self, received: &Received) {
        match &received.order {
            ToChild::Reopen => {
                self.slots.iter_mut().for_each(|slot| slot.file.close());
                self.open_fixed();
                self.resume_soon();
            }
            ToChild::Retry => self.resume_soon(),
            ToChild::Rotation(RotationCommand::RotateAll) => self.rotate_idle(true),
            // Another process may have done it, and a pruned file takes up room for as long as it is open.
            ToChild::Rotation(RotationCommand::Rotated(log)) => {
                self.by_path.get(&log.path).into_iter().for_each(|&index| self.slots[index].file.close_if_moved());
            }
            _ => {}
        }
    }

    /// Takes up to `most` of the lines that only an earlier run has counted, and returns how many there were.
    pub fn take_unreleased_earlier(&mut self, output: usize, most: u64) -> u64 {
        let lines = &mut self.outputs[output].unreleased_earlier;
        std::mem::replace(lines, lines.saturating_sub(most)).min(most)
    }

    pub fn has_unreleased_earlier(&self) -> bool {
        self.outputs.iter().any(|output| output.unreleased_earlier > 0)
    }

    /// Tells the journal how many lines of an output are counted and not released, for the next run.
    pub fn note_unreleased(&self, output: usize) {
        let FileOutput { name, unreleased, unreleased_earlier, .. } = &self.outputs[output];
        let lines = unreleased.get() + unreleased_earlier;
        self.journal.iter().for_each(|journal| journal.note_lines(Table::Unreleased, output, name, lines));
    }

    fn adopt_unreleased(&mut self) {
        let Some(journal) = &self.journal else { return };
        let noted = journal.take_table(Table::Unreleased, self.outputs.iter().map(|output| &*output.name));
        for (place, lines) in noted.into_iter().enumerate() {
            self.outputs[place].unreleased_earlier = lines.saturating_sub(self.outputs[place].unreleased.get());
            self.note_unreleased(place);
        }
    }

    fn rotate_idle(&mut self, asked: bool) {
        for index in 0..self.slots.len() {
            self.open_if_fixed(index);
            self.slots[index].file.rotate_idle(&self.link, asked);
            self.open_if_fixed(index);
        }
    }

    /// For a line that even an empty file has no room for.
    #[cold]
    fn drop_line(&mut self, output: usize, index: usize, start: usize) {
        self.slots[index].text.truncate(start);
        self.pending.pop_if(|_| start == 0);
        let FileOutput { name, dropped, .. } = &self.outputs[output];
        let most = self.slots[index].file.limits.max_size.unwrap_or_default();
        dropped.add(1);
        self.link
            .note_error(name, format!("a line that is longer than the whole `max_size` ({most} bytes) is dropped"));
    }

    fn begin_piece(&mut self, index: usize) {
        let slot = &mut self.slots[index];
        (slot.text, slot.used_at) = (self.spare_buffers.pop().unwrap_or_default(), self.commits);
        self.pending.push(index);
        self.pending_bytes += piece_overhead(&slot.file.path);
    }

    /// With its first line.
    fn begin_run(&mut self, index: usize, output: usize) {
        self.slots[index].lines.push((output, 1));
        self.pending_bytes += run_bytes(&self.outputs[output].name);
    }

    /// Commits all but the line that starts at `start`.
    #[cold]
    fn carry_over(&mut self, index: usize, output: usize, start: usize) {
        let line = self.slots[index].text.split_off(start);
        self.slots[index].lines.pop_if(|(_, count)| {
            *count -= 1;
            *count == 0
        });
        self.commit();
        self.begin_piece(index);
        self.begin_run(index, output);
        self.slots[index].text.extend_from_slice(&line);
        self.pending_bytes += line.len();
        if self.pending_bytes > self.capacity {
            // Only a template can make a line so long. It is written whole, at the price of a repeat after a kill.
            self.deliver(index, Place::default(), None);
            self.empty(index);
            (self.pending, self.pending_bytes) = (Vec::new(), 0);
        }
    }

    /// What a predecessor committed to the journal and did not finish.
    fn unfinished(&mut self) -> Vec<Unfinished> {
        let Some(journal) = &mut self.journal else { return Vec::new() };
        let is_own = |piece: &Unfinished| piece.runs.iter().any(|(name, _)| self.output_by_name.contains_key(name));
        // The records of an output that is elsewhere now have not been released, and are kept for it.
        journal.unfinished().map(|pieces| pieces.into_iter().filter(is_own).collect()).unwrap_or_else(|| {
            tracing::error!("its journal is damaged, so the lines that it was writing may be repeated");
            self.link.count_damage();
            journal.reset();
            Vec::new()
        })
    }

    fn complete(&mut self, unfinished: Unfinished) {
        let (piece, place) = (unfinished.piece, unfinished.place);
        let index = self.load(unfinished);
        self.deliver(index, place, Some(piece));
        self.slots[index].file.close();
        self.empty(index);
    }

    /// Puts a piece's lines into their slot, and returns that.
    fn load(&mut self, Unfinished { runs, path, text, .. }: Unfinished) -> usize {
        let own: Vec<_> =
            runs.iter().filter_map(|(name, lines)| Some((*self.output_by_name.get(name)?, *lines))).collect();
        let index = self.slot_for_stored_path(own[0].0, path);
        (self.slots[index].text, self.slots[index].lines) = (text, own);
        index
    }

    /// Writes a slot's text from `place` on, or has it wait, and counts its lines.
    fn deliver(&mut self, index: usize, mut place: Place, piece: Option<Piece>) {
        while !self.has_given_up {
            let mut fault = None;
            if self.slots[index].backlogs.is_empty() {
                self.make_room_to_open(index);
                let (slot, mut keeper) = (&mut self.slots[index], InJournal(self.journal.as_ref().zip(piece)));
                fault = slot.file.append(&self.link, &slot.text, &mut place, &mut keeper).err();
                if fault.is_none() {
                    self.settle(index, place, Fate::Dropped, piece);
                    return self.note_written(index);
                }
            }
            if let Some(fate) = self.set_aside(index, place, fault, piece) {
                return self.settle(index, place, fate, piece);
            }
        }
    }

    /// Counts a slot's lines, of which those before `place` are written.
    fn settle(&mut self, index: usize, place: Place, fate: Fate, piece: Option<Piece>) {
        let slot = &mut self.slots[index];
        let mut whole = if place.done == slot.text.len() { u64::MAX } else { count_lines(&slot.text[..place.done]) };
        for &(output, lines) in &slot.lines {
            let (output, written) = (&self.outputs[output], lines.min(whole));
            output.unreleased.add(piece.map_or(0, |_| lines));
            if fate == Fate::Diverted { &output.diverted } else { &output.dropped }.add(lines - written);
            output.written.add(written);
            whole -= written;
        }
        // A kill just here would have the lines counted twice. The other way round, it would hide their loss.
        self.journal.iter().zip(piece).for_each(|(journal, piece)| journal.end(piece));
        if slot.is_passing {
            slot.file.close();
        }
        for &(output, _) in &self.slots[index].lines {
            self.note_unreleased(output);
            if fate == Fate::Diverted {
                self.note_waiting(output);
            }
        }
        self.link.beat();
    }

    fn empty(&mut self, index: usize) {
        let mut buffer = std::mem::take(&mut self.slots[index].text);
        self.slots[index].lines.clear();
        if self.spare_buffers.len() < SPARE_BUFFERS {
            buffer.clear();
            self.spare_buffers.push(buffer);
        }
    }

    fn clear_journal(&mut self) {
        self.journal.iter_mut().filter(|_| !self.has_given_up).for_each(Journal::clear);
    }
}

impl FileOutput {
    fn new(output: &Output, link: &Link) -> Option<Self> {
        let Destination::File(target) = &output.to else { return None };
        Some(FileOutput {
            name: output.name.clone(),
            target: target.clone(),
            fixed_slot: None,
            dynamic_slots: 0,
            written: link.page.counter(CounterKind::Written, &output.name),
            dropped: link.page.counter(CounterKind::OutputDropped, &output.name),
            diverted: link.page.counter(CounterKind::Diverted, &output.name),
            resumed: link.page.counter(CounterKind::Resumed, &output.name),
            unreleased: link.page.counter(CounterKind::Unreleased, &output.name),
            unreleased_earlier: 0,
            left_waiting: 0,
            troubles: Troubles::default(),
        })
    }
}
