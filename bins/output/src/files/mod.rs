//! The path of a record to a file, up to the write itself, which is in `log_file.rs`.
//!
//! [`Files::step`] takes records from a queue, formats them, commits the lines to the journal, writes them with one
//! call for each file, and releases the records. Opening, rotation, indexes, recovery, failures and waiting lines have their own files.

mod failures;
mod handle;
mod index;
mod journal;
mod lifecycle;
mod log_file;
mod mass_rotation;
mod opening;
mod recovery;
mod rotation;
mod slots;
mod unreleased;
mod waiting;

use std::collections::HashMap;
use std::rc::Rc;
use std::time::Instant;

use jiff::Timestamp;
use journal::{Checkpoint, Journal, MAX_COMMIT_BYTES, Piece, piece_overhead};
use ringlog_child::{Delivery, InPlace, InQueues, Link, Sink};
use ringlog_index::{MAX_NOTE_BYTES, Notes};
use ringlog_ipc::Counter;
use ringlog_plan::FileTarget;
use ringlog_queue::waiting::piece::{WriteProgress, count_lines, encode_runs, run_bytes, with_notes};
use ringlog_queue::{Position, SourceOffset};
use ringlog_syslog::{Bytes, Formatter, PathRenderer, Record};

use crate::demux::Demux;
use crate::render::Renderer;

/// The bytes of records that are gathered for one round of writes.
const GATHER_BYTES: usize = 448 << 10;
/// Where the queue has more, gathering goes on until each file has about this much, for which the kernel takes large pages.
const BYTES_FOR_A_FILE: usize = 128 << 10;
const USUAL_MOST_BYTES: usize = 2 * GATHER_BYTES;
/// Even past that, since a write costs as much as ten lines do.
const LEAST_BYTES_FOR_A_FILE: usize = 2 << 10;
const MAX_GATHERINGS: usize = 16;
/// Gathering ends once so many files have to be opened, since the lines of other queues wait for that.
const MAX_TO_OPEN: usize = 512;
const MAX_SPARE_BYTES: usize = 16 << 20;

/// All the file outputs of a process.
pub struct Files {
    demux: Demux,
    renderers: Vec<Renderer>,
    /// The outputs that compress repeats.
    compressing: Vec<usize>,
    /// How far the predecessor got, until the queue has been read up to there.
    resume: Option<Checkpoint>,
    writer: Writer,
}

/// Gathers the lines for each file, and writes them.
struct Writer {
    link: Rc<Link>,
    context: Rc<handle::FileContext>,
    outputs: Vec<FileOutput>,
    output_by_name: HashMap<String, usize>,
    /// Fixed paths come first, and keep their indexes.
    slots: Vec<Slot>,
    fixed_slots: usize,
    by_path: HashMap<Vec<u8>, usize>,
    /// The slots that have lines.
    pending: Vec<usize>,
    pending_bytes: usize,
    /// How many of them have no open file.
    pending_closed: usize,
    /// The output of each record that was throttled since the last commit. A successor would meet those again.
    throttled: Vec<usize>,
    /// What a commit can hold before the journal has to grow.
    capacity: usize,
    journal: Option<Journal>,
    /// What will be done once the lines so far are committed.
    checkpoint: Option<Checkpoint>,
    commits: u64,
    spare_buffers: Vec<(InPlace, Notes)>,
    spare_bytes: usize,
    paths: PathRenderer,
    path: Vec<u8>,
    /// When the next rotation period ends, so that quiet files are rotated too.
    rotate_at: Option<Timestamp>,
    /// Some output has far more slots than `max_open`.
    is_overfull: bool,
    /// What the descriptor limit leaves for log files.
    most_open: usize,
    /// In seconds since the epoch.
    run_began: i64,
    idle_check_at: Instant,
    /// The slot with which that check goes on.
    next_idle_check: usize,
    waiting: waiting::Waiting,
    unreleased: unreleased::Unreleased,
    /// It was told to drain while `state_dir` could take no more lines, so it must be given no further batch.
    is_blocked: bool,
    /// Nor could `run_dir`. The lines stay in the journal, and their records must not be released.
    has_given_up: bool,
}

struct FileOutput {
    name: String,
    target: FileTarget,
    /// Its format may leave out the host or the app, which an index must then keep.
    hides_names: bool,
    fixed_slot: Option<usize>,
    /// The slots that it made for a path with fields.
    dynamic_slots: u32,
    /// When the period of its files ends, if they are many.
    rotate_many_at: Timestamp,
    written: Counter,
    dropped: Counter,
    throttled: Counter,
    diverted: Counter,
    resumed: Counter,
    /// The lines that predecessors in this run left waiting.
    left_waiting: u64,
    failures: failures::Failures,
}

/// One log file, and the lines that are gathered for it.
struct Slot {
    file: log_file::LogFile,
    /// The output that made the slot.
    opener: usize,
    text: InPlace,
    /// For an indexed file.
    notes: Notes,
    /// Runs of lines in `text`: the output, and how many.
    lines: Vec<(usize, u64)>,
    used_at: u64,
    /// The lines that wait for it, oldest first.
    backlogs: Vec<waiting::Backlog>,
}

/// What became of the lines of a text that were not written.
#[derive(Clone, Copy, PartialEq)]
enum Unwritten {
    Diverted,
    Dropped,
}

impl Files {
    /// Returns the number of records that it took.
    pub fn step(&mut self, queues: &mut InQueues) -> usize {
        self.tick();
        let Some(next) = queues.next_queue().filter(|_| !self.is_blocked()) else { return 0 };
        // The journal has one checkpoint, so what that covers is released before any other queue is written from.
        let queue = self.queue_behind(queues).unwrap_or(next);
        let assigned = queues.place(queue);
        let (mut records, mut end) = (0, None);
        for turns in 1..=MAX_GATHERINGS {
            let (more, later) = queues.take_turn(queue, GATHER_BYTES, |frame| self.format(Some(assigned), frame));
            (records, end) = (records + more, later.or(end));
            if later.is_none() || !self.writer.wants_more_than(turns * GATHER_BYTES) {
                break;
            }
            self.writer.link.beat();
        }
        self.writer.commit();
        if let Some(end) = end.filter(|_| !self.writer.has_given_up) {
            queues.release(queue, end);
            let is_behind = self.queue_behind(queues).is_some();
            self.writer.unreleased.release(is_behind, &self.writer.journal);
        }
        records
    }

    pub fn is_blocked(&self) -> bool {
        self.writer.is_blocked
    }

    /// The end of the records whose lines the predecessor wrote. They must be released before another process gets them.
    pub fn written_up_to(&self) -> Option<SourceOffset> {
        let Checkpoint { offset, outputs } = self.resume?;
        Some(SourceOffset { position: if outputs > 0 { offset.position.next() } else { offset.position }, ..offset })
    }

    /// The queue that still has some of those.
    fn queue_behind(&self, queues: &InQueues) -> Option<usize> {
        queues.queue_behind(self.written_up_to()?)
    }

    /// Makes lines of a frame's records, except those that the predecessor wrote.
    fn format(&mut self, queue: Option<usize>, delivery: &Delivery) {
        let (source, end) = (delivery.source, delivery.frame.end);
        let checkpoint = |position, outputs| Some(Checkpoint { offset: SourceOffset { source, position }, outputs });
        let resume = self.resume.filter(|resume| resume.offset.source == source);
        self.writer.unreleased.has_gap |= delivery.frame.records.is_empty() && resume.is_some();
        let written = resume.map_or((Position(0), 0), |resume| (resume.offset.position, resume.outputs));
        self.demux.split(
            queue,
            delivery,
            #[inline(always)]
            |position, rank, output, record| {
                if position <= written.0 && (position, rank) < written {
                    return self.writer.unreleased.skip(output);
                }
                self.writer.checkpoint = checkpoint(position, rank);
                if self.renderers[output].throttles(record) {
                    return self.writer.throttled.push(output);
                }
                self.renderers[output].render(
                    record,
                    #[inline(always)]
                    |record, formatter| self.writer.add_line(output, record, formatter),
                );
            },
        );
        self.writer.checkpoint = checkpoint(end, 0);
        if resume.is_some_and(|resume| end <= resume.offset.position) {
            self.writer.checkpoint = None;
        } else if resume.is_some() {
            self.resume = None;
        }
    }
}

impl Writer {
    /// Adds a line. If it does not fit the journal, what came before it is committed first.
    #[inline(always)]
    fn add_line(&mut self, output: usize, record: &Record, formatter: &mut Formatter) {
        let index = match self.outputs[output].fixed_slot {
            Some(index) => index,
            None => self.dynamic_slot(output, record),
        };
        if self.slots[index].text.is_empty() {
            self.begin_piece(index);
        }
        let Slot { text, file, lines, .. } = &mut self.slots[index];
        let is_indexed = file.settings.index.is_some();
        let start = text.len();
        formatter.write_line(record, text);
        let length = text.len() - start;
        if file.settings.max_size.is_some_and(|most| length as u64 > most) {
            return self.drop_line(output, index, start);
        }
        self.pending_bytes += length;
        match lines.last_mut() {
            Some((last, count)) if *last == output => *count += 1,
            _ => self.begin_run(index, output),
        }
        if self.pending_bytes > self.capacity && !self.make_room() {
            return self.carry_over(index, output, start, record);
        }
        if is_indexed {
            self.note(index, output, record, length);
        }
    }

    fn wants_more_than(&self, gathered: usize) -> bool {
        let files = self.pending.len();
        // Where not all files can stay open, opening them for more lines is the cheaper way.
        (self.pending_closed < MAX_TO_OPEN || self.slots.len() > self.most_open)
            && (gathered < files * LEAST_BYTES_FOR_A_FILE
                || gathered < (files * BYTES_FOR_A_FILE).min(USUAL_MOST_BYTES))
    }

    /// Returns whether the journal could grow to hold the pending lines.
    #[cold]
    fn make_room(&mut self) -> bool {
        let wanted = self.pending_bytes + MAX_NOTE_BYTES;
        let room = self.journal.as_ref().map_or(MAX_COMMIT_BYTES, |journal| journal.make_room(wanted));
        self.capacity = room - MAX_NOTE_BYTES;
        self.pending_bytes <= self.capacity
    }

    /// The journal has room for one note beyond `capacity`.
    #[inline(always)]
    fn note(&mut self, index: usize, output: usize, record: &Record, length: usize) {
        let Slot { notes, file, .. } = &mut self.slots[index];
        if file.settings.index.is_some() {
            self.pending_bytes += notes.push(record, length, self.outputs[output].hides_names);
        }
    }

    /// Puts the pending lines into the journal, and then into their files.
    fn commit(&mut self) {
        let checkpoint = self.checkpoint.take();
        self.throttled.drain(..).for_each(|output| self.outputs[output].throttled.add(1));
        let mut pending = std::mem::take(&mut self.pending);
        // The line that was carried over may have been a file's only one.
        pending.pop_if(|index| self.slots[*index].text.is_empty()).into_iter().for_each(|index| self.empty(index));
        if !pending.is_empty() && !self.has_given_up {
            let add = |&index: &usize| {
                let slot = &mut self.slots[index];
                let runs = with_notes(slot.runs(&self.outputs, 0), slot.notes.bytes());
                Some(self.journal.as_mut()?.add(&runs, &slot.file.path, &mut slot.text.0))
            };
            let pieces: Vec<_> = pending.iter().map(add).collect();
            self.journal.iter_mut().for_each(|journal| journal.commit(checkpoint));
            for (at, piece) in pieces.into_iter().enumerate() {
                self.rotate_many_if_due(self.slots[pending[at]].opener);
                self.open_together(&pending[at..]);
                self.write_slot(pending[at], WriteProgress::default(), piece);
                self.empty(pending[at]);
            }
            self.clear_journal();
            self.commits += 1;
            pending.clear();
        }
        pending.drain(..).for_each(|index| self.empty(index));
        (self.pending, self.pending_bytes, self.pending_closed) = (pending, 0, 0);
    }

    /// Writes a slot's text from `progress` on, or has it wait, and counts its lines.
    fn write_slot(&mut self, index: usize, mut progress: WriteProgress, piece: Option<Piece>) {
        while !self.has_given_up {
            let mut fault = None;
            if self.slots[index].backlogs.is_empty() {
                self.make_room_to_open(index);
                let (slot, journal) = (&mut self.slots[index], self.journal.as_ref().zip(piece));
                let mut save = |now| journal.iter().for_each(|(journal, piece)| journal.save_progress(*piece, now));
                fault = slot.file.append(&slot.text, slot.notes.bytes(), &mut progress, &mut save).err();
                if fault.is_none() {
                    self.count(index, progress, Unwritten::Dropped, piece);
                    return self.report_recovery(index);
                }
            }
            if let Some(rest) = self.divert_or_drop(index, progress, fault, piece) {
                return self.count(index, progress, rest, piece);
            }
        }
    }

    /// Counts a slot's lines, of which those before `progress` are written.
    fn count(&mut self, index: usize, progress: WriteProgress, rest: Unwritten, piece: Option<Piece>) {
        let slot = &self.slots[index];
        let mut whole =
            if progress.done == slot.text.len() { u64::MAX } else { count_lines(&slot.text[..progress.done]) };
        for &(output, lines) in &slot.lines {
            self.unreleased.add(output, piece.map_or(0, |_| lines));
            let (output, written) = (&self.outputs[output], lines.min(whole));
            if rest == Unwritten::Diverted { &output.diverted } else { &output.dropped }.add(lines - written);
            output.written.add(written);
            whole -= written;
        }
        // A kill just here would have the lines counted twice. The other way round, it would hide their loss.
        self.journal.iter().zip(piece).for_each(|(journal, piece)| journal.end(piece));
        for &(output, _) in &self.slots[index].lines {
            self.unreleased.store(output, &self.journal);
            if rest == Unwritten::Diverted {
                self.store_waiting(output);
            }
        }
        self.link.beat();
    }

    #[inline(never)]
    fn begin_piece(&mut self, index: usize) {
        let slot = &mut self.slots[index];
        ((slot.text, slot.notes), slot.used_at) = (self.spare_buffers.pop().unwrap_or_default(), self.commits);
        self.spare_bytes -= slot.text.0.heap_bytes();
        self.pending_closed += usize::from(slot.file.handle.is_none());
        if let (Some(journal), [], false) = (&mut self.journal, &self.pending[..], self.has_given_up) {
            journal.lend(&slot.file.path, &mut slot.text.0);
        }
        self.pending.push(index);
        self.pending_bytes += piece_overhead(&slot.file.path);
    }

    /// With its first line.
    fn begin_run(&mut self, index: usize, output: usize) {
        self.slots[index].lines.push((output, 1));
        self.pending_bytes += run_bytes(&self.outputs[output].name);
    }

    /// For a line that even an empty file has no room for.
    #[cold]
    fn drop_line(&mut self, output: usize, index: usize, start: usize) {
        self.slots[index].text.truncate(start);
        if self.pending.pop_if(|_| start == 0).is_some() {
            self.empty(index);
        }
        let FileOutput { name, dropped, .. } = &self.outputs[output];
        let most = self.slots[index].file.settings.max_size.unwrap_or_default();
        dropped.add(1);
        let error = format!("a line that is longer than the whole `max_size` ({most} bytes) is dropped");
        self.link.note_error(name, error);
    }

    /// Commits all but the line that starts at `start`.
    #[cold]
    fn carry_over(&mut self, index: usize, output: usize, start: usize, record: &Record) {
        let line = self.slots[index].text[start..].to_vec();
        self.slots[index].text.truncate(start);
        self.slots[index].lines.pop_if(|(_, count)| {
            *count -= 1;
            *count == 0
        });
        self.commit();
        self.begin_piece(index);
        self.begin_run(index, output);
        self.slots[index].text.extend_from(&line);
        self.pending_bytes += line.len();
        let is_too_long = !self.make_room();
        self.note(index, output, record, line.len());
        if is_too_long {
            // It is a template's, or `run_dir` is full. It is written whole, at the price of a repeat after a kill.
            self.write_slot(index, WriteProgress::default(), None);
            self.empty(index);
            (self.pending, self.pending_bytes) = (Vec::new(), 0);
        }
    }

    fn empty(&mut self, index: usize) {
        let slot = &mut self.slots[index];
        let (mut text, mut notes) = (std::mem::take(&mut slot.text), std::mem::take(&mut slot.notes));
        slot.lines.clear();
        if self.spare_bytes + text.0.heap_bytes() <= MAX_SPARE_BYTES {
            self.spare_bytes += text.0.heap_bytes();
            text.0.clear();
            notes.clear();
            self.spare_buffers.push((text, notes));
        }
    }

    fn clear_journal(&mut self) {
        self.journal.iter_mut().filter(|_| !self.has_given_up).for_each(Journal::clear);
    }
}

impl Slot {
    /// Its runs as they are stored, without the first `written` lines.
    fn runs(&self, outputs: &[FileOutput], mut written: u64) -> Vec<u8> {
        encode_runs(self.lines.iter().map(|&(output, lines)| {
            let skipped = lines.min(written);
            written -= skipped;
            (&*outputs[output].name, lines - skipped)
        }))
    }
}
