//! Finds the blocks that are finished and not yet sealed.
//!
//! A block is finished once another follows it, or when nobody holds the lock of its directory.

use std::fs::File;
use std::io;

use ringlog_index::names::{IndexId, LOCK, LogId, indexes_in};
use ringlog_index::{Appender, Block, Blocks, Extent, Header};
use ringlog_ipc::index::Survey;
use ringlog_plan::Retention;
use ringlog_sys::directory::Directory;
use ringlog_sys::files::unless_missing;

use super::seal_log::SealLog;

/// What is to be sealed of one index.
pub struct Unsealed {
    pub index: IndexId,
    pub header: Header,
    /// How far each seal is to reach, and whether an earlier run wrote its blocks.
    pub parts: Vec<(Extent, bool)>,
    pub is_ended: bool,
    /// The seal log has no index of its path, and is to say how many rotated files came before this one.
    pub is_first: bool,
    pub older_files: Option<usize>,
}

pub fn find(indexes: &Directory, seal_log: &mut SealLog, log: LogId) -> io::Result<Vec<Unsealed>> {
    let directory = indexes.enter(&log.to_string()).map(Some).or_else(|error| unless_missing(error, None))?;
    let present = directory.as_ref().map_or(Ok(Vec::new()), |directory| indexes_in(directory, log))?;
    seal_log.close_all_but(log, &present);
    let (Some(directory), mut found) = (directory, Vec::<Unsealed>::new()) else { return Ok(Vec::new()) };
    for (at, &index) in present.iter().enumerate() {
        if seal_log.may_need_seals(index) {
            found.extend(of_index(&directory, seal_log, index, at + 1 == present.len())?);
        }
    }
    found.first_mut().into_iter().for_each(|first| first.is_first = seal_log.known_of(log).next().is_none());
    Ok(found)
}

/// `surveys` are those of `work`. A count that is too high only leaves an added file unproven.
pub fn count_older_files(work: &mut [Unsealed], surveys: &[Option<Survey>]) {
    for (at, survey) in surveys.iter().enumerate().take(work.len()) {
        let later = work[at + 1..].iter().take_while(|later| later.index.log == work[at].index.log);
        let own = later.filter(|later| later.header.start == 0).count();
        let Retention { keep, max_total, .. } = work[at].header.seal.unwrap_or_default();
        let none_is_pruned = max_total.is_none() && keep.is_none_or(|keep| own < keep as usize);
        work[at].older_files = survey.map(|survey| survey.rotated.saturating_sub(if none_is_pruned { own } else { 0 }));
    }
}

fn of_index(
    directory: &Directory,
    seal_log: &mut SealLog,
    index: IndexId,
    is_latest: bool,
) -> io::Result<Option<Unsealed>> {
    let file = directory.read(&index.index_name())?;
    let header = Header::read(&file).ok();
    let Some((header, first_block)) = header.clone().filter(|(header, _)| header.seal.is_some()) else {
        // A writer may be about to give the latest its header.
        if header.is_some() || !is_latest || seal_log.knows(index) {
            seal_log.give_up(index);
        }
        return Ok(None);
    };
    let Some((mut extent, mut is_ended)) = seal_log.sealed_part(index, &file, first_block)? else {
        // Its writer then starts an index that can be sealed.
        if end(directory, index)? {
            seal_log.give_up(index);
        }
        return Ok(None);
    };
    let mut parts: Vec<(Extent, bool)> = Vec::new();
    if !is_ended && !is_latest {
        end(directory, index)?;
    }
    let from = extent.index_bytes.max(first_block);
    for block in if is_ended { Vec::new() } else { finished_blocks(directory, &file, from)? } {
        let is_late = block.run != seal_log.run && !block.is_end();
        extent.add(&block);
        parts.pop_if(|(_, was_late)| *was_late == is_late);
        parts.push((extent, is_late));
        is_ended = block.is_end();
    }
    if extent.lines == 0 && is_ended {
        seal_log.give_up(index);
    }
    let has_news = extent.lines > 0 && (is_ended || !parts.is_empty());
    Ok(has_news.then_some(Unsealed { index, header, parts, is_ended, is_first: false, older_files: None }))
}

fn finished_blocks(directory: &Directory, index: &File, from: u64) -> io::Result<Vec<Block>> {
    let mut blocks: Vec<Block> = Blocks::after(index, from).collect::<io::Result<_>>()?;
    // Each was read before the next was seen, so it may have grown in between.
    for block in &mut blocks {
        *block = Block::at(index, block.position)?.unwrap_or(*block);
    }
    if let Some(last) = blocks.pop_if(|last| !last.is_end())
        && let Some(_lock) = try_lock(directory)?
    {
        blocks.extend(Blocks::after(index, last.position).collect::<io::Result<Vec<_>>>()?);
    }
    Ok(blocks)
}

/// Ends an index, unless a writer is at work in its directory. Returns whether it is ended, or past use.
pub fn end(directory: &Directory, index: IndexId) -> io::Result<bool> {
    let Some(_lock) = try_lock(directory)? else { return Ok(false) };
    Appender::open(directory.update(&index.index_name())?).map_or(Ok(()), |mut appender| appender.end())?;
    Ok(true)
}

/// It lasts until the result is dropped.
pub fn try_lock(directory: &Directory) -> io::Result<Option<File>> {
    let lock = directory.create(LOCK)?;
    Ok(lock.try_lock().is_ok().then_some(lock))
}
