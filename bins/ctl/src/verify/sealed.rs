//! One index, checked against its chain of seals: which of its blocks can be trusted, and how far.

use std::io;
use std::ops::Range;
use std::path::Path;

use ringlog_index::names::IndexId;
use ringlog_index::seal::{Reader, Seal, Step, hash_of};
use ringlog_index::{Block, Blocks, Header};

use super::Context;
use super::history::Entry;
use super::report::{Report, Verdict, time, times};
use super::verdicts::{last_run, may_be_own};
use crate::logs::Index;
use crate::text::counted;

/// From least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trust {
    Unsealed,
    /// Sealed after a crash, when its text may already have been lost.
    Late,
    Sealed,
}

/// An index that there is, or that the seal log says there was.
pub struct Described<'a> {
    pub id: IndexId,
    pub entry: Option<&'a Entry>,
    pub header: Header,
    pub index: Option<Index>,
    /// Without those that their seals do not match.
    pub blocks: Vec<(Block, Trust)>,
    /// Some of it is lost or changed, so that lines may lack their blocks.
    pub is_damaged: bool,
    /// It is of lines from before the path was first sealed.
    pub is_older: bool,
    pub sealed_at: Option<i64>,
}

/// The part of an index that one seal signs.
struct Signed {
    bytes: Range<u64>,
    seal: Seal,
    matches: bool,
}

impl<'a> Described<'a> {
    fn new(id: IndexId, entry: Option<&'a Entry>, header: Header, index: Option<Index>) -> Self {
        Described { id, entry, header, index, blocks: Vec::new(), is_damaged: false, is_older: false, sealed_at: None }
    }

    /// For an index that the seal log does not name.
    pub fn unsealed(index: Index) -> Self {
        let blocks = index.blocks().map_while(Result::ok).map(|block| (block, Trust::Unsealed)).collect();
        Described { blocks, ..Described::new(index.id, None, index.header.clone(), Some(index)) }
    }

    /// An index that is gone is not reported here, since it may have been pruned with its file.
    pub fn sealed(context: &Context, entry: &'a Entry, path: &Path, report: &mut Report) -> Self {
        let mut described = Described::new(entry.id, Some(entry), entry.header.clone(), None);
        let extent = entry.extent();
        let which = format!("the lines received {}", times(extent.first, extent.last));
        match context.indexes.index(entry.id) {
            Ok(index) => {
                if let Err(error) = described.check(context, entry, &index, path, report) {
                    let verdict = if is_access_fault(&error) { Verdict::Unknown } else { Verdict::Changed };
                    report.add(verdict, path, format!("the seals of {which} cannot be read: {error}"));
                    described.is_damaged = true;
                }
                described.index = Some(index);
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => {
                let verdict = if is_access_fault(&error) { Verdict::Unknown } else { Verdict::Changed };
                report.add(verdict, path, format!("the index of {which} cannot be read: {error}"));
                described.is_damaged = true;
            }
        }
        described
    }

    fn check(
        &mut self,
        context: &Context,
        entry: &Entry,
        index: &Index,
        path: &Path,
        report: &mut Report,
    ) -> io::Result<()> {
        // Before the blocks, which then reach at least as far.
        let size = index.file.metadata()?.len();
        let (signed, fault) = read_seals(context, entry, index)?;
        self.sealed_at = signed.last().map(|last| last.seal.time.get());
        let until = self.sealed_at.map_or("their start".to_owned(), time);
        fault
            .inspect(|fault| report.add(Verdict::Changed, path, format!("its seals {fault}; they hold up to {until}")));
        let mut parts = signed.iter().peekable();
        let mut end = 0;
        for block in Blocks::after(&index.file, index.first_block) {
            let block = block?;
            end = block.end();
            while parts.next_if(|part| part.bytes.end <= block.position).is_some() {}
            match parts.peek() {
                _ if block.is_end() => {}
                Some(part) if !part.matches || block.end() > part.bytes.end => {}
                Some(part) => {
                    self.blocks.push((block, if part.seal.is_late == 0 { Trust::Sealed } else { Trust::Late }))
                }
                None => self.blocks.push((block, Trust::Unsealed)),
            }
        }
        for changed in signed.chunk_by(|one, next| one.matches == next.matches).filter(|parts| !parts[0].matches) {
            let before = self.blocks.iter().take_while(|(block, _)| block.position < changed[0].bytes.start);
            let before: u64 = before.map(|(block, _)| u64::from(block.lines)).sum();
            let when = times(changed[0].seal.time.get(), changed[changed.len() - 1].seal.time.get());
            let text =
                format!("its index was changed after {}, in the part that was sealed {when}", counted(before, "line"));
            report.add(Verdict::Changed, path, text);
        }
        self.is_damaged = fault.is_some() || signed.iter().any(|part| !part.matches);
        let is_explained = || last_run(self).is_some_and(|run| may_be_own(context, self, run, None));
        if !self.is_damaged
            && (index.header != entry.header || size > end && (entry.closed.is_some() || !is_explained()))
        {
            report.add(Verdict::Changed, path, format!("its index was changed, or added to after {until}"));
        }
        Ok(())
    }
}

/// Also returns what is wrong with the chain.
fn read_seals(context: &Context, entry: &Entry, index: &Index) -> io::Result<(Vec<Signed>, Option<&'static str>)> {
    let chain = context.history.directory.read(&entry.id.seal_name())?;
    let (mut reader, mut signed, mut end) = (Reader::new(&chain)?, Vec::new(), 0);
    if reader.first_key != entry.key {
        return Ok((signed, Some("were signed again with another key")));
    }
    let fault = loop {
        let seal = match reader.step()? {
            Step::Record(body) => Seal::parse(&body).filter(|seal| seal.index_bytes.get() >= end),
            Step::End if end < entry.extent().index_bytes => break Some("were put back to an earlier state"),
            Step::End => break None,
            Step::Cut => break Some("were shortened"),
            Step::Forged => None,
        };
        let Some(seal) = seal else { break Some("were edited, shortened or signed again with another key") };
        let bytes = std::mem::replace(&mut end, seal.index_bytes.get())..end;
        if entry.closed.is_some_and(|closed| end > closed.index_bytes) {
            break Some("were continued after they had been closed");
        }
        signed.push(Signed { matches: hash_of(&index.file, bytes.clone())? == seal.hash, bytes, seal });
    };
    Ok((signed, fault))
}

/// It says nothing of what the file holds.
fn is_access_fault(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::PermissionDenied || ringlog_sys::files::is_shortage(error)
}
