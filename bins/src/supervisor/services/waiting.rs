//! The files `state_dir/waiting/OUTPUT/NUMBER`, in which lines wait for a log file. An output may open no file itself.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use ringlog_config::plan::Destination;

use super::not_assigned;
use crate::protocol::waiting::{Listed, MAX_WAITING_FILES, WaitingRequest};
use crate::protocol::{Tally, Ticket};
use crate::supervisor::queues::{create, make_folder, names_in, unless_missing};
use crate::supervisor::{Supervisor, damage};

pub fn directory(state_dir: &Path, output: &str) -> PathBuf {
    state_dir.join("waiting").join(output)
}

/// The outputs that have files, and the numbers of those.
pub fn list(state_dir: &Path) -> io::Result<Vec<(String, Vec<u32>)>> {
    let mut found = Vec::new();
    for output in names_in(&directory(state_dir, ""))? {
        let numbers: Vec<u32> =
            names_in(&directory(state_dir, &output))?.iter().flat_map(|name| name.parse()).collect();
        found.extend((!numbers.is_empty()).then_some((output, numbers)));
    }
    Ok(found)
}

impl Supervisor {
    pub(in crate::supervisor) fn handle_waiting_request(
        &mut self,
        slot: usize,
        ticket: Ticket,
        request: WaitingRequest,
    ) {
        match request {
            WaitingRequest::List => {
                self.answer(slot, ticket, self.list_waiting(slot).map(|listed| (listed, Vec::new())))
            }
            WaitingRequest::Open { output, number, new } => {
                let path = self.waiting_path(slot, &output, number);
                self.serve(slot, ticket, |_| Ok(((), vec![open(&path?, new)?.into()])));
            }
            WaitingRequest::Remove { output, number, damaged } => {
                let removed =
                    self.waiting_path(slot, &output, number).and_then(|path| match damaged && path.exists() {
                        true => {
                            damage::set_aside(&path, "is damaged or from a later release");
                            Ok(())
                        }
                        false => fs::remove_file(path).or_else(|error| unless_missing(error, ())),
                    });
                self.answer(slot, ticket, removed.map(|()| ((), Vec::new())));
            }
        }
    }

    pub(in crate::supervisor) fn announce_kept_lines(&self) {
        // The output that asks for the same list reports its failure.
        for (output, _) in list(&self.plan.settings.state_dir).unwrap_or_default() {
            if !self.plan.output(&output).is_some_and(|output| matches!(output.to, Destination::File(_))) {
                tracing::warn!(
                    "keeping the lines that wait for {output}, which is no file of this config; see `ringlogctl spool list`"
                );
            }
        }
    }

    fn list_waiting(&self, slot: usize) -> io::Result<Vec<Listed>> {
        let mut found: std::collections::HashMap<_, _> = list(&self.plan.settings.state_dir)?.into_iter().collect();
        let listed = self.slots[slot].assignment.process.outputs.iter().map(|output| Listed {
            output: output.clone(),
            numbers: found.remove(output).unwrap_or_default(),
            expected: self
                .ledger
                .total(Tally::Diverted, output)
                .saturating_sub(self.ledger.total(Tally::Resumed, output)),
        });
        let has_any = |listed: &Listed| listed.expected > 0 || !listed.numbers.is_empty();
        Ok(listed.filter(|listed| has_any(listed) && self.waiting_path(slot, &listed.output, 0).is_ok()).collect())
    }

    fn waiting_path(&self, slot: usize, output: &String, number: u32) -> io::Result<PathBuf> {
        let own = &self.slots[slot].assignment.process;
        if !own.outputs.contains(output) || number >= MAX_WAITING_FILES {
            return Err(not_assigned());
        }
        if own.parses && self.plan.processes.iter().any(|other| other.id != own.id && other.outputs.contains(output)) {
            return Err(io::Error::other("in this `model`, several processes write the output"));
        }
        Ok(directory(&self.plan.settings.state_dir, output).join(number.to_string()))
    }
}

fn open(path: &Path, new: bool) -> io::Result<File> {
    if !new {
        return File::options().read(true).write(true).open(path);
    }
    make_folder(path.parent().unwrap_or(path), 0o700)?;
    let file = create(path)?;
    if file.metadata()?.len() == 0 { Ok(file) } else { Err(io::ErrorKind::AlreadyExists.into()) }
}
