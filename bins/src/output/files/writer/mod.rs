//! Gathers lines for each file, and commits them: first to the journal, and then with one write for each file.

mod slots;

use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use jiff::tz::TimeZone;
use ringlog_config::plan::{Destination, FileTarget, Output};
use ringlog_sys::watch::Watch;
use ringlog_syslog::{Formatter, Record};

use super::handle::Shortfall;
use super::journal::{Journal, Progress, Unfinished, piece_overhead};
use super::limits::Calendar;
use super::log_file::LogFile;
use crate::child::{Kit, Link, Received};
use crate::clock::Backoff;
use crate::protocol::rotation::RotationOrder;
use crate::protocol::{Counter, Descriptor, Order, OutputState, Tally};

/// More than the longest path and name, so that any line that is cut to fit does fit.
const MAX_PIECE_OVERHEAD: usize = 8 << 10;
const SPARE_BUFFERS: usize = 12;

pub struct Writer {
    link: Rc<Link>,
    zone: TimeZone,
    outputs: Vec<FileOutput>,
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
}

struct FileOutput {
    name: String,
    target: FileTarget,
    fixed_slot: Option<usize>,
    /// The slots that it made for a path with fields.
    dynamic_slots: u32,
    written: Counter,
    dropped: Counter,
    complaints: Backoff,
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
    /// While it cannot be written: the lines lost so far.
    lost: Option<u64>,
}

impl Writer {
    /// Completes what a predecessor left in the journal, and says how far that goes.
    pub fn new(kit: &mut Kit, outputs: &[&Output]) -> Result<(Self, Option<Progress>)> {
        let has_journal = kit.descriptors.contains_key(&Descriptor::Journal);
        let journal = if has_journal { Some(Journal::attach(&kit.take_locked(Descriptor::Journal)?)?) } else { None };
        let outputs: Vec<_> = outputs.iter().filter_map(|output| FileOutput::new(output, &kit.link)).collect();
        let mut writer = Writer {
            calendar: Calendar::new(outputs.iter().filter_map(|output| output.target.rotate?.every).collect()),
            link: kit.link.clone(),
            zone: kit.zone.clone(),
            outputs,
            slots: Vec::new(),
            fixed_slots: 0,
            by_path: HashMap::new(),
            pending: Vec::new(),
            pending_bytes: 0,
            capacity: Journal::capacity(kit.assignment.max_message_size),
            journal,
            progress: None,
            commits: 0,
            is_overfull: false,
            spare_buffers: Vec::new(),
            path: Vec::new(),
        };
        for output in 0..writer.outputs.len() {
            if let Some(path) = writer.outputs[output].target.path.fixed() {
                writer.path = path.as_os_str().as_encoded_bytes().to_vec();
                writer.outputs[output].fixed_slot = Some(writer.slot_for_path(output));
            }
        }
        writer.fixed_slots = writer.slots.len();
        for unfinished in writer.journal.iter().flat_map(Journal::unfinished).collect::<Vec<_>>() {
            writer.complete(unfinished);
        }
        writer.journal.iter_mut().for_each(Journal::clear);
        writer.open_fixed();
        let progress = writer.journal.as_ref().and_then(Journal::progress);
        Ok((writer, progress))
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
        let Slot { text, file, .. } = &mut self.slots[index];
        let start = text.len();
        formatter.write(record, text);
        text.push(b'\n');
        if file.limits.max_size.is_some_and(|most| (text.len() - start) as u64 > most) {
            return self.drop_line(output, index, start);
        }
        self.pending_bytes += text.len() - start;
        if self.pending_bytes > self.capacity {
            self.carry_over(index, start);
        }
        match self.slots[index].lines.last_mut() {
            Some((last, count)) if *last == output => *count += 1,
            _ => self.slots[index].lines.push((output, 1)),
        }
    }

    pub fn commit(&mut self) {
        let progress = self.progress.take();
        let mut pending = std::mem::take(&mut self.pending);
        pending.retain(|&index| !self.slots[index].text.is_empty());
        if !pending.is_empty() {
            let mut pieces = Vec::new();
            if let Some(journal) = &mut self.journal {
                let slots = pending.iter().map(|&index| &self.slots[index]);
                pieces.extend(slots.map(|slot| journal.add(&slot.file.output, &slot.file.path, &slot.text)));
                journal.commit(progress);
            }
            for (number, &index) in pending.iter().enumerate() {
                let (slot, entry) =
                    (&mut self.slots[index], self.journal.as_ref().map(|journal| (journal, pieces[number])));
                let result = slot.file.append(&self.link, &slot.text, 0, entry);
                if slot.is_passing {
                    slot.file.close();
                }
                // A kill between these two counts lines twice. The other way round, it would hide their loss.
                self.account(index, result);
                self.journal.iter().for_each(|journal| journal.end(pieces[number]));
                self.link.beat();
            }
            self.journal.iter_mut().for_each(Journal::clear);
            self.commits += 1;
        }
        pending.clear();
        (self.pending, self.pending_bytes) = (pending, 0);
    }

    /// No slot may have lines.
    pub fn tend(&mut self) {
        if std::mem::take(&mut self.is_overfull) {
            self.trim();
        }
        if self.calendar.take_due(&self.zone) {
            self.rotate_idle(false);
        }
    }

    pub fn watch(&self, watch: &mut Watch) {
        self.calendar.watch(watch);
    }

    pub fn obey(&mut self, received: &Received) {
        match &received.order {
            Order::Reopen => {
                self.slots.iter_mut().for_each(|slot| slot.file.close());
                self.open_fixed();
            }
            Order::Rotation(RotationOrder::RotateAll) => self.rotate_idle(true),
            // Another process may have done it, and a pruned file takes up room for as long as it is open.
            Order::Rotation(RotationOrder::Rotated(log)) => {
                self.by_path.get(&log.path).into_iter().for_each(|&index| self.slots[index].file.close_if_moved());
            }
            _ => {}
        }
    }

    fn rotate_idle(&mut self, asked: bool) {
        self.open_fixed();
        self.slots.iter_mut().for_each(|slot| slot.file.rotate_idle(&self.link, asked));
        self.open_fixed();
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
            .note_mishap(name, format!("a line that is longer than the whole `max_size` ({most} bytes) is dropped"));
    }

    fn begin_piece(&mut self, index: usize) {
        let slot = &mut self.slots[index];
        (slot.text, slot.used_at) = (self.spare_buffers.pop().unwrap_or_default(), self.commits);
        self.pending.push(index);
        self.pending_bytes += piece_overhead(&slot.file.output, &slot.file.path);
    }

    /// Commits all but the line that starts at `start`.
    #[cold]
    fn carry_over(&mut self, index: usize, start: usize) {
        let mut line = self.slots[index].text.split_off(start);
        if line.len() > self.capacity - MAX_PIECE_OVERHEAD {
            line.truncate(self.capacity - MAX_PIECE_OVERHEAD);
            line.push(b'\n');
        }
        self.commit();
        self.begin_piece(index);
        self.slots[index].text.extend_from_slice(&line);
        self.pending_bytes += line.len();
    }

    fn complete(&mut self, unfinished: Unfinished) {
        let Unfinished { piece, output, path, text, done, begun } = unfinished;
        let lines = memchr::memchr_iter(b'\n', &text).count() as u64;
        let Some(output) = self.outputs.iter().position(|known| known.name == output) else {
            return tracing::warn!("output {output} is gone, with up to {lines} lines that were about to be written");
        };
        self.path = path;
        let known_slots = self.slots.len();
        let index = self.slot_for_path(output);
        let opener = &mut self.outputs[output];
        opener.dynamic_slots += (self.slots.len() - known_slots) as u32;
        self.is_overfull |= opener.dynamic_slots > opener.target.max_open;
        let (slot, entry) = (&mut self.slots[index], self.journal.as_ref().map(|journal| (journal, piece)));
        let completed =
            begun.and_then(|(identity, start)| slot.file.complete(&self.link, &text[done..], identity, start));
        let result = completed.unwrap_or(Ok(0)).map_err(|short| short.after(done)).and_then(|more| {
            entry.into_iter().for_each(|(journal, piece)| journal.advance(piece, done + more));
            slot.file.append(&self.link, &text, done + more, entry)
        });
        slot.file.close();
        (slot.text, slot.lines) = (text, vec![(output, lines)]);
        self.account(index, result);
        self.journal.iter().for_each(|journal| journal.end(piece));
    }

    /// Counts a slot's lines as written or dropped, says so when its trouble begins or ends, and empties it.
    fn account(&mut self, index: usize, result: Result<(), Shortfall>) {
        let slot = &mut self.slots[index];
        let whole_lines = |short: &Shortfall| memchr::memchr_iter(b'\n', &slot.text[..short.written]).count() as u64;
        let (mut whole, mut lost) = (result.as_ref().err().map_or(u64::MAX, whole_lines), 0);
        for (output, lines) in slot.lines.drain(..) {
            let written = lines.min(whole);
            self.outputs[output].written.add(written);
            self.outputs[output].dropped.add(lines - written);
            (whole, lost) = (whole - written, lost + lines - written);
        }
        let mut buffer = std::mem::take(&mut slot.text);
        if self.spare_buffers.len() < SPARE_BUFFERS {
            buffer.clear();
            self.spare_buffers.push(buffer);
        }
        let (opener, path) = (&mut self.outputs[slot.opener], || String::from_utf8_lossy(&slot.file.path));
        match (result, slot.lost) {
            (Ok(()), None) => {}
            (Ok(()), Some(lost)) => {
                slot.lost = None;
                self.link.set_output_state(&opener.name, OutputState::Ok, None);
                tracing::warn!("output {}: writing {} again; {lost} lines were lost", opener.name, path());
            }
            (Err(Shortfall { reason, .. }), earlier) => {
                slot.lost = Some(earlier.unwrap_or(0) + lost);
                if earlier.is_none() && opener.complaints.is_over() {
                    let error = format!("cannot write {}: {reason}", path());
                    tracing::error!("output {}: {error}; its lines are dropped until that is mended", opener.name);
                    self.link.set_output_state(&opener.name, OutputState::Failing, Some(error));
                    if opener.fixed_slot.is_none() {
                        opener.complaints.fail();
                    }
                }
            }
        }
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
            written: link.page.counter(Tally::Written, &output.name),
            dropped: link.page.counter(Tally::OutputDropped, &output.name),
            complaints: Backoff::new(Duration::from_secs(1), Duration::from_secs(60)),
        })
    }
}
