//! Gathers what there is of each sealed log: its files, and its indexes, whether or not the seal log names them.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::io;
use std::path::{Path, PathBuf};

use ringlog_index::names::LogId;

use super::history::Entry;
use super::matched::Matched;
use super::report::{Report, Verdict};
use super::sealed::Described;
use super::{Context, compare};
use crate::logs::{Listings, LogFile, begin_alike, read_head, resolved};
use crate::progress::Progress;

/// What is known of one path on this machine.
#[derive(Default)]
pub struct Log<'a> {
    /// As the seal log or the config spells it.
    pub path: PathBuf,
    entries: Vec<&'a Entry>,
    ids: BTreeSet<LogId>,
    /// Empty for a path that is not to be sealed.
    pub outputs: BTreeSet<String>,
}

/// By their paths without symbolic links, which is how `search` tells whose an index is.
pub type Logs<'a> = BTreeMap<PathBuf, Log<'a>>;

pub fn all<'a>(context: &'a Context, listings: &Listings) -> io::Result<Logs<'a>> {
    fn at<'a, 'b>(logs: &'b mut Logs<'a>, path: PathBuf) -> &'b mut Log<'a> {
        logs.entry(resolved(&path)).or_insert_with(|| Log { path, ..Log::default() })
    }
    let (location, mut logs) = (context.location, Logs::new());
    for entry in &context.history.entries {
        let log = at(&mut logs, location.path_of(&entry.header));
        log.entries.push(entry);
        log.ids.insert(entry.id.log);
        log.outputs.insert(entry.header.output.clone());
    }
    for id in context.indexes.logs()? {
        let Some(latest) = context.indexes.latest(id) else { continue };
        let log = at(&mut logs, location.path_of(&latest.header));
        log.ids.insert(id);
        log.outputs.extend(latest.header.seal.map(|_| latest.header.output));
    }
    for output in &location.outputs {
        let Some(target) = output.file().filter(|target| target.seal.is_some()) else { continue };
        let fixed = target.path.fixed().map(|path| [location.here(path)].into());
        for path in fixed.unwrap_or_else(|| listings.paths_of(&target.path)) {
            at(&mut logs, path).outputs.insert(output.name.clone());
        }
    }
    Ok(logs)
}

impl Log<'_> {
    pub fn check(&self, context: &Context, logs: &Logs, listings: &Listings, progress: &mut Progress) -> Report {
        let (mut report, path) = (Report::default(), &*self.path);
        // Before the indexes, which then cover all that the files held.
        let (files, failures) = listings.open(path);
        for (path, error) in &failures {
            report.add(Verdict::Unknown, path, format!("it cannot be read: {error}"));
        }
        let mut files = Vec::from_iter(files.into_iter().flat_map(|file| with_twin(file, &mut report)));
        // One log's name can look like a rotated file of another's. `search` then passes over it here too.
        let has_index = |file: &LogFile| {
            logs.get(&resolved(&file.path)).is_some_and(|log| !log.ids.is_empty()) || context.indexes.has(&file.path)
        };
        files.retain(|file| file.age.is_none() || !has_index(file));
        let all = self.describe(context, path, &mut report);
        report.sealed_at = all.iter().filter_map(|described| described.sealed_at).max();
        let matched = Matched::new(context, path, all, files);
        matched.compare(&mut report, progress);
        matched.check_order(&mut report);
        matched.check_indexes(!failures.is_empty(), &mut report);
        matched.check_files(&mut report);
        report
    }

    fn describe<'a>(&'a self, context: &Context, path: &Path, report: &mut Report) -> Vec<Described<'a>> {
        let mut all = Vec::from_iter(self.entries.iter().map(|entry| Described::sealed(context, entry, path, report)));
        let named: HashSet<_> = self.entries.iter().map(|entry| entry.id).collect();
        let others = self.ids.iter().flat_map(|&log| context.indexes.ids(log)).flatten();
        for index in others.filter(|id| !named.contains(id)).filter_map(|id| context.indexes.index(id).ok()) {
            let at = all.iter().rposition(|known| known.id.number < index.id.number).map_or(0, |at| at + 1);
            let is_older = index.header.seal.is_none() && all[..at].iter().all(|known| known.is_older);
            let described = Described { is_older, ..Described::unsealed(index) };
            all.splice(at..at, Some(described).filter(|described| !described.blocks.is_empty()));
        }
        all
    }
}

/// A compressed twin that begins like the plain file must be a copy of it, or the start of one. `search` reads only one.
fn with_twin(mut file: LogFile, report: &mut Report) -> Vec<LogFile> {
    let twin = file.twin.take().filter(|twin| !compare::is_start_of(twin, &file).unwrap_or(false));
    let head = |file: &LogFile| read_head(&file.file).unwrap_or_default();
    if let Some(twin) = twin.as_ref().filter(|twin| begin_alike(&head(twin), &head(&file))) {
        report.add(
            Verdict::Changed,
            &file.path,
            format!("it begins like {}, but differs from it", twin.path.display()),
        );
    }
    [file].into_iter().chain(twin.map(|twin| *twin)).collect()
}
