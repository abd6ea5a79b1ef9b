//! The files in which lines wait for a log file. An output may open no file itself.

use std::collections::{BTreeSet, HashMap};
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use ringlog_plan::Destination;

use super::not_assigned;
use crate::Supervisor;
use ringlog_ipc::waiting::{Listed, WaitingRequest};
use ringlog_ipc::{CounterKind, Ticket};
use ringlog_queue::store::damage;
use ringlog_queue::store::waiting::Counts;
use ringlog_sys::files::{create, make_dir, unless_missing};

impl Supervisor {
    pub(crate) fn handle_waiting_request(&mut self, slot: usize, ticket: Ticket, request: WaitingRequest) {
        match request {
            WaitingRequest::List => {
                self.answer(slot, ticket, self.list_waiting(slot).map(|listed| (listed, Vec::new())))
            }
            WaitingRequest::Open { output, number, new } => {
                let file = self.waiting_path(slot, &output, number).and_then(|path| open(&path, new));
                self.answer(slot, ticket, file.map(|file| ((), vec![file.into()])));
            }
            WaitingRequest::Remove { output, number, damaged } => {
                let removed = self.waiting_path(slot, &output, number).and_then(|path| remove(&path, damaged));
                self.answer(slot, ticket, removed.map(|()| ((), Vec::new())));
            }
        }
    }

    pub(crate) fn announce_kept_lines(&self) {
        // The output that asks for the same list reports its failure.
        let files = self.queues.waiting.files().unwrap_or_default();
        for output in BTreeSet::from_iter(files.into_iter().map(|(output, _)| output)) {
            if !self.plan.output(&output).is_some_and(|output| matches!(output.to, Destination::File(_))) {
                tracing::warn!(
                    "keeping the lines that wait for {output}, until it is a file output again; see `ringlogctl spool list`"
                );
            }
        }
    }

    /// No output may be running.
    pub(crate) fn follow_waiting_lines(&mut self) {
        for (output, lines) in self.queues.waiting.follow_paths() {
            self.ledger.add(CounterKind::Routed, output.clone(), lines);
            self.ledger.add(CounterKind::Diverted, output, lines);
        }
    }

    /// By the counters of this run.
    pub(crate) fn waiting_lines(&self) -> Counts {
        let live = self.slots.iter().flat_map(|slot| &slot.process).flat_map(|process| process.page.counts());
        let mut counts = Counts::new();
        for ((kind, output), count) in live.chain(self.ledger.totals()) {
            if let CounterKind::Diverted | CounterKind::Resumed = kind {
                let lines = counts.entry(output.clone()).or_default();
                *lines = lines.wrapping_add(if *kind == CounterKind::Diverted { count } else { count.wrapping_neg() });
            }
        }
        counts.retain(|_, lines| *lines as i64 > 0);
        counts
    }

    fn list_waiting(&self, slot: usize) -> io::Result<Vec<Listed>> {
        let mut found: HashMap<String, Vec<u32>> = HashMap::new();
        self.queues.waiting.files()?.into_iter().for_each(|(name, number)| found.entry(name).or_default().push(number));
        let expected = self.waiting_lines();
        let listed = self.slots[slot].assignment.process.outputs.iter().map(|output| Listed {
            output: output.clone(),
            numbers: found.remove(output).unwrap_or_default(),
            expected: expected.get(output).copied().unwrap_or(0),
        });
        let has_any = |listed: &Listed| listed.expected > 0 || !listed.numbers.is_empty();
        Ok(listed.filter(|listed| has_any(listed) && self.waiting_path(slot, &listed.output, 0).is_ok()).collect())
    }

    fn waiting_path(&self, slot: usize, output: &String, number: u32) -> io::Result<PathBuf> {
        let own = &self.slots[slot].assignment.process;
        if !own.outputs.contains(output) {
            return Err(not_assigned());
        }
        if own.parses && self.plan.processes.iter().any(|other| other.id != own.id && other.outputs.contains(output)) {
            return Err(io::Error::other("in this `model`, several processes write the output"));
        }
        self.queues.waiting.path(output, number).ok_or_else(not_assigned)
    }
}

fn open(path: &Path, new: bool) -> io::Result<File> {
    make_dir(path.parent().unwrap_or(path), 0o700)?;
    let file = create(path)?;
    if new && file.metadata()?.len() > 0 { Err(io::ErrorKind::AlreadyExists.into()) } else { Ok(file) }
}

fn remove(path: &Path, is_damaged: bool) -> io::Result<()> {
    if !is_damaged {
        return fs::remove_file(path).or_else(|error| unless_missing(error, ()));
    }
    damage::set_aside(path, "is damaged or from a later release");
    Ok(())
}
