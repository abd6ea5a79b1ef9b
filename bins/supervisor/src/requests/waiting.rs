//! The files in which lines wait for a log file. An output may open no file itself.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use ringlog_ipc::Ticket;
use ringlog_ipc::helper::not_assigned;
use ringlog_ipc::waiting::{Listed, WaitingRequest};
use ringlog_queue::store::damage;
use ringlog_sys::files::{create, make_dir, unless_missing};

use crate::children::Slot;
use crate::daemon::Daemon;

pub fn handle(daemon: &Daemon, slot: &Slot, ticket: Ticket, request: WaitingRequest) -> io::Result<()> {
    match request {
        WaitingRequest::List => slot.answer(ticket, Ok((list(daemon, slot)?, Vec::new()))),
        WaitingRequest::Open { output, number, new } => {
            slot.answer(ticket, Ok(((), vec![open(&path(daemon, slot, &output, number)?, new)?.into()])))
        }
        WaitingRequest::Remove { output, number, damaged } => {
            match path(daemon, slot, &output, number)? {
                path if damaged => damage::set_aside(&path, "is damaged or from a later release"),
                path => fs::remove_file(path).or_else(|error| unless_missing(error, ()))?,
            }
            slot.answer(ticket, Ok(((), Vec::new())));
        }
    }
    Ok(())
}

fn list(daemon: &Daemon, slot: &Slot) -> io::Result<Vec<Listed>> {
    let mut found: HashMap<String, Vec<u32>> = HashMap::new();
    daemon.queues.waiting.files()?.into_iter().for_each(|(name, number)| found.entry(name).or_default().push(number));
    let expected = daemon.counters().waiting_lines();
    let listed = slot.assignment.process.outputs.iter().map(|output| Listed {
        output: output.clone(),
        numbers: found.remove(output).unwrap_or_default(),
        expected: expected.get(output).copied().unwrap_or(0),
    });
    let has_any = |listed: &Listed| listed.expected > 0 || !listed.numbers.is_empty();
    Ok(listed.filter(|listed| has_any(listed) && path(daemon, slot, &listed.output, 0).is_ok()).collect())
}

fn path(daemon: &Daemon, slot: &Slot, output: &String, number: u32) -> io::Result<PathBuf> {
    let own = &slot.assignment.process;
    if own.parses && daemon.plan.processes.iter().any(|other| other.id != own.id && other.outputs.contains(output)) {
        return Err(io::Error::other("in this `model`, several processes write the output"));
    }
    daemon.queues.waiting.path(output, number).ok_or_else(not_assigned)
}

fn open(path: &Path, new: bool) -> io::Result<fs::File> {
    make_dir(path.parent().unwrap_or(path), 0o700)?;
    let file = create(path)?;
    if new && file.metadata()?.len() > 0 { Err(io::ErrorKind::AlreadyExists.into()) } else { Ok(file) }
}
