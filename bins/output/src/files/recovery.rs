//! Recovery after a kill: finishes the writes that the journal holds, and takes over the lines that were left waiting.

use std::collections::HashMap;
use std::io;
use std::time::Instant;

use ringlog_child::{InPlace, Link};
use ringlog_ipc::waiting::{Listed, WaitingRequest};
use ringlog_ipc::{CounterKind, FileIdentity, Request};
use ringlog_queue::waiting::file::{State, WaitingFile};
use ringlog_queue::waiting::piece::{Begun, WriteProgress};

use super::failures::Fault;
use super::handle::Handle;
use super::index::FileIndex;
use super::journal::{Journal, Unfinished};
use super::log_file::{Lines, LogFile, SaveProgress, write_all};
use super::rotation::line_end;
use super::waiting::{Backlog, Key};
use super::{Unwritten, Writer};

/// What a predecessor committed to the journal for these outputs, and did not finish.
pub fn unfinished(journal: &mut Journal, outputs: &HashMap<String, usize>, link: &Link) -> Vec<Unfinished> {
    let is_own = |piece: &Unfinished| piece.runs.iter().any(|(name, _)| outputs.contains_key(name));
    // The records of an output that is elsewhere now have not been released, and are kept for it.
    journal.unfinished().map(|pieces| pieces.into_iter().filter(is_own).collect()).unwrap_or_else(|| {
        tracing::error!("its journal is damaged, so the lines that it was writing may be repeated");
        link.count_damage();
        journal.reset();
        Vec::new()
    })
}

impl Writer {
    pub(super) fn recover(&mut self, unfinished: Vec<Unfinished>) {
        for unfinished @ Unfinished { piece, progress, .. } in self.adopt_backlogs(unfinished) {
            let index = self.load(unfinished);
            self.write_slot(index, progress, Some(piece));
            self.slots[index].file.close();
            self.empty(index);
        }
        self.clear_journal();
        self.unreleased.inherit();
        // A journal of an older format has lost its tables.
        for output in 0..self.outputs.len() {
            self.unreleased.store(output, &self.journal);
            self.store_waiting(output);
        }
    }

    /// Puts a piece's lines into their slot, and returns that.
    fn load(&mut self, Unfinished { runs, path, text, notes, .. }: Unfinished) -> usize {
        let own: Vec<_> =
            runs.iter().filter_map(|(name, lines)| Some((*self.output_by_name.get(name)?, *lines))).collect();
        let index = self.slot_for_stored_path(own[0].0, path);
        let slot = &mut self.slots[index];
        (slot.text, slot.notes, slot.lines) = (InPlace(text.into()), notes.into(), own);
        index
    }

    /// Takes over the lines that predecessors left waiting, and brings the counters into line with them.
    /// Returns those of the journal's pieces that are not among them.
    fn adopt_backlogs(&mut self, unfinished: Vec<Unfinished>) -> Vec<Unfinished> {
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
        for unfinished @ Unfinished { piece, progress, .. } in uncounted {
            let index = self.load(unfinished);
            self.count(index, progress, Unwritten::Diverted, Some(piece));
            self.empty(index);
        }
        for (index, output) in self.outputs.iter().enumerate() {
            let expected = output.left_waiting + output.diverted.get();
            let from_earlier_runs = found[index].saturating_sub(expected);
            let gone = expected.saturating_sub(found[index]);
            self.link.page.counter(CounterKind::Routed, &output.name).add(from_earlier_runs);
            output.diverted.add(from_earlier_runs);
            let is_lost = gone > 0 && gone != last_written[index];
            output.resumed.add(gone);
            if is_lost { &output.dropped } else { &output.written }.add(gone);
            self.store_waiting(index);
            if is_lost {
                tracing::error!("output {}: {gone} lines that waited in state_dir are damaged or gone", output.name);
                self.link.count_damage();
            }
        }
        unfinished
    }

    fn adopt(&mut self, name: &str, key: Key) -> io::Result<()> {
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
}

impl LogFile {
    /// Ends the line at which a kill or an error cut a write short. If the file is gone, or another program has changed
    /// it, there is no telling how much got in, so all of that write is repeated.
    pub fn complete_write(
        &mut self,
        lines: Lines,
        progress: &mut WriteProgress,
        save: SaveProgress,
    ) -> Result<(), Fault> {
        let (Some(begun), text) = (progress.begun, lines.text) else { return Ok(()) };
        let is_it = |handle: &mut Handle| handle.identity == Some(begun.file) && !handle.has_just_moved(&self.path);
        let own = self.handle.take().and_then(|mut handle| is_it(&mut handle).then_some(handle));
        let is_own = own.is_some();
        let mut handle = own.map_or_else(|| self.open(Some(begun.file)), Ok)?;
        handle.is_for_completion |= !is_own;
        let gained = handle.file.metadata()?.len().checked_sub(begun.start).map(|gained| gained as usize);
        let written = match begun.written {
            _ if handle.identity != Some(begun.file) => None,
            // After a wait, the other program may be compressing the file, which would lose the line.
            Some(_) if handle.is_rotated_away => None,
            Some(written) if handle.is_plain_file => gained.filter(|&gained| gained == written),
            Some(written) => is_own.then_some(written),
            None => gained,
        };
        let result = match written.map(|written| (progress.done + written).min(text.len())) {
            Some(reached) => {
                save(WriteProgress { begun: Some(Begun { written: None, ..begun }), ..*progress });
                self.write(&mut handle, lines, reached..line_end(text, reached), progress)
            }
            None => {
                progress.begun = None;
                Ok(())
            }
        };
        save(*progress);
        self.handle = Some(handle).filter(|_| is_own || result.is_err() && progress.begun.is_some());
        result
    }

    /// Adds the newline that the file's last line lacks.
    pub fn end_torn_line(&self, handle: &mut Handle) -> Result<(), Fault> {
        // What looked torn may have been another writer at work. Under the lock there is none.
        if let (true, Ok(metadata)) = (self.context.has_other_writers && handle.is_locked, handle.file.metadata()) {
            handle.torn = self.open(Some(FileIdentity::of(&metadata))).map_or(true, |again| again.torn);
        }
        handle.index.iter().filter(|_| handle.torn).for_each(FileIndex::report_unindexed);
        if handle.torn { write_all(handle, b"\n").map_err(|(_, fault)| fault) } else { Ok(()) }
    }
}
