//! Removes the indexes and seals of log files that are gone.
//!
//! Files are removed oldest first, whoever does it, so their number says which are gone. A sealed index stays for as
//! long as its retention would have kept its file, since it is the evidence of the removal.

use std::collections::BTreeSet;
use std::io;

use ringlog_index::names::{IndexId, LOCK, LogId, indexes_in};
use ringlog_index::retention::{self, Circumstances};
use ringlog_index::{Block, Header};
use ringlog_ipc::index::Survey;
use ringlog_plan::PathBytes;
use ringlog_sys::directory::Directory;

use super::seal_log::SealLog;
use super::unsealed::{end, try_lock};

/// The indexes that a log had before its survey, so that a rotation meanwhile removes too few and not too many.
pub struct Listed {
    pub log: LogId,
    pub path: PathBytes,
    indexes: Vec<IndexId>,
}

/// An index that has lines.
struct Summary {
    index: IndexId,
    header: Header,
    text_end: u64,
    last: i64,
}

pub fn list(all: &Directory, seal_log: Option<&SealLog>, log: LogId) -> Option<Listed> {
    let (directory, known) =
        (all.enter(&log.to_string()).ok(), || seal_log.into_iter().flat_map(|it| it.known_of(log)));
    let present = directory.iter().flat_map(|directory| indexes_in(directory, log)).flatten();
    let mut indexes = Vec::from_iter(BTreeSet::from_iter(present.chain(known().map(|(&index, _)| index))));
    // One that has no line yet may be for a file that the survey finds empty.
    let path = loop {
        let latest = *indexes.last()?;
        let known = known().next_back().filter(|(index, _)| **index == latest).map(|(_, known)| known.header.clone());
        match known.or_else(|| Some(read(directory.as_ref()?, latest)?.0)) {
            Some(header) => break header.path,
            None => indexes.pop(),
        };
    };
    Some(Listed { log, path, indexes })
}

/// Returns whether something must first be sealed, after which it is to be called again.
pub fn prune(all: &Directory, mut seal_log: Option<&mut SealLog>, listed: &Listed, survey: Survey) -> io::Result<bool> {
    if survey.is_live && listed.indexes.len() <= survey.rotated + 1 {
        return Ok(false);
    }
    let (name, mut must_seal) = (listed.log.to_string(), false);
    let directory = all.make(&name)?;
    let summaries = summaries(&directory, seal_log.as_deref(), listed);
    // Sealing a file that has been rotated away ends here, unless a later file has already ended it.
    if let (false, Some(latest)) = (survey.is_live, summaries.last().filter(|last| last.header.seal.is_some()))
        && seal_log.as_ref().is_some_and(|seal_log| seal_log.may_need_seals(latest.index))
    {
        must_seal = end(&directory, latest.index).unwrap_or(true);
    }
    let mut files = retention::files(&Vec::from_iter(summaries.iter().map(|summary| &summary.header)));
    files.pop_if(|_| survey.is_live);
    let (mut total_bytes, mut later_external, now) = (0, 0, ringlog_sys::clock::now());
    let mut kept: BTreeSet<IndexId> = summaries.iter().map(|summary| summary.index).collect();
    for (later_files, file) in files.into_iter().rev().enumerate() {
        let of_file = || file.iter().map(|&at| &summaries[at]);
        total_bytes += of_file().map(|summary| summary.text_end).max().unwrap_or(0);
        // Once the daemon rotates a path itself, it leaves alone what another program has rotated.
        let is_external = of_file().next_back().and_then(|last| last.header.seal).is_some_and(|it| it.is_external);
        let is_gone = later_files >= survey.rotated && (!is_external || later_external >= survey.external);
        later_external += usize::from(is_external);
        for summary in of_file().filter(|_| is_gone) {
            let now =
                Circumstances { later_files: later_files as u64, total_bytes, age: now.saturating_sub(summary.last) };
            if summary.header.seal.is_none_or(|seal| retention::limit_reached(&seal, &now).is_some()) {
                kept.remove(&summary.index);
            }
        }
    }
    // Those with no lines go once nothing older is kept.
    let is_kept = |index: &IndexId| match summaries.binary_search_by_key(index, |summary| summary.index) {
        Ok(_) => kept.contains(index),
        Err(_) => kept.first().is_some_and(|oldest| oldest < index),
    };
    for &index in listed.indexes.iter().filter(|index| !is_kept(index)) {
        let remove = || directory.remove(&index.index_name());
        must_seal |= !seal_log.as_mut().map_or_else(|| remove().map(|()| true), |it| it.remove(index, remove))?;
    }
    if let (true, Some(_lock)) = (indexes_in(&directory, listed.log)?.is_empty(), try_lock(&directory)?) {
        directory.remove(LOCK)?;
        // A writer may just have been given a new index there.
        let _ = all.remove(&name);
    }
    Ok(must_seal)
}

fn summaries(directory: &Directory, seal_log: Option<&SealLog>, listed: &Listed) -> Vec<Summary> {
    let summary = |&index: &IndexId| {
        let mut known = seal_log.into_iter().flat_map(|seal_log| seal_log.known_of(listed.log));
        let known = known.find(|(known, _)| **known == index).map(|(_, known)| known);
        let (header, text_end, last) = match (known, known.is_some_and(|known| known.is_closed)) {
            (Some(known), true) => (known.header.clone(), known.extent.text_end, known.extent.last),
            _ => {
                let read = read(directory, index).map(|(header, last)| (header, last.text().end, last.latest));
                read.or(known.map(|known| (known.header.clone(), known.extent.text_end, known.extent.last)))?
            }
        };
        Some(Summary { index, header, text_end, last })
    };
    listed.indexes.iter().filter_map(summary).collect()
}

/// Its header, and its last block that has lines.
fn read(directory: &Directory, index: IndexId) -> Option<(Header, Block)> {
    let file = directory.read(&index.index_name()).ok()?;
    let (header, first_block) = Header::read(&file).ok()?;
    Some((header, Block::last_with_lines(&file, first_block).ok()??))
}
