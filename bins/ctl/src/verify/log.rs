//! Checks one log: finds the file of each of its indexes, and accounts for every file and index that is left over.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::io;
use std::mem::discriminant;
use std::path::{Path, PathBuf};

use ringlog_index::names::LogId;
use ringlog_ipc::rotation::Age;

use super::history::Entry;
use super::removals::{Removal, Removals, extent};
use super::report::{Report, Verdict, times};
use super::sealed::Described;
use super::verdicts::{Judged, last_run, may_be_own};
use super::{Context, compare};
use crate::logs::{Listings, LogFile, locate};
use crate::progress::Progress;

/// A file that retention may have removed is taken to be there only if this much of it is.
const CLEAR_RESEMBLANCE: f64 = 0.5;

/// What is known of one path on this machine.
#[derive(Default)]
pub struct Log<'a> {
    entries: Vec<&'a Entry>,
    ids: BTreeSet<LogId>,
}

/// A log's indexes and files, both oldest first, and the file of each index.
struct Matched<'a> {
    context: &'a Context<'a>,
    path: &'a Path,
    all: Vec<Described<'a>>,
    files: Vec<LogFile>,
    places: Vec<Option<usize>>,
}

/// Those that have been sealed, or that the config or an index says should be.
pub fn all<'a>(context: &'a Context, listings: &Listings) -> io::Result<BTreeMap<PathBuf, Log<'a>>> {
    let (location, mut logs) = (context.location, BTreeMap::<PathBuf, Log>::new());
    for entry in &context.history.entries {
        let log = logs.entry(location.path_of(&entry.header)).or_default();
        log.entries.push(entry);
        log.ids.insert(entry.id.log);
    }
    let named: HashSet<LogId> = context.history.entries.iter().map(|entry| entry.id.log).collect();
    for id in context.indexes.logs()?.into_iter().filter(|id| !named.contains(id)) {
        let latest = context.indexes.ids(id)?.pop().and_then(|latest| context.indexes.index(latest).ok());
        if let Some(latest) = latest.filter(|latest| latest.header.seal.is_some()) {
            logs.entry(location.path_of(&latest.header)).or_default().ids.insert(id);
        }
    }
    let sealed = location.outputs.iter().filter_map(|output| output.file()).filter(|target| target.seal.is_some());
    for target in sealed {
        let paths =
            target.path.fixed().map_or_else(|| listings.paths_of(&target.path), |path| [location.here(path)].into());
        paths.into_iter().for_each(|path| _ = logs.entry(path).or_default());
    }
    Ok(logs)
}

impl Log<'_> {
    pub fn check(&self, context: &Context, path: &Path, listings: &mut Listings, progress: &mut Progress) -> Report {
        let mut report = Report::default();
        // Before the indexes, which then cover all that the files held.
        let (mut files, failures) = listings.open(path);
        // One log's name can look like a rotated file of another's.
        files.retain(|file| file.age.is_none() || !context.paths.contains(&file.path));
        if !failures.is_empty() {
            failures
                .iter()
                .for_each(|(path, error)| report.add(Verdict::Unknown, path, format!("it cannot be read: {error}")));
            return report;
        }
        let files = files.into_iter().flat_map(with_twin).collect();
        let all = self.describe(context, path, &mut report);
        report.sealed_at = all.iter().filter_map(|described| described.sealed_at).max();
        let mut matched = Matched { context, path, places: vec![None; all.len()], all, files };
        matched.place();
        matched.compare(&mut report, progress);
        matched.check_order(&mut report);
        matched.check_missing(&mut report);
        matched.check_unclaimed(&mut report);
        report
    }

    fn describe<'a>(&'a self, context: &Context, path: &Path, report: &mut Report) -> Vec<Described<'a>> {
        let mut all = Vec::from_iter(self.entries.iter().map(|entry| Described::sealed(context, entry, path, report)));
        let named: HashSet<_> = self.entries.iter().map(|entry| entry.id).collect();
        let others =
            self.ids.iter().flat_map(|&log| context.indexes.ids(log)).flatten().filter(|id| !named.contains(id));
        for index in others.filter_map(|id| context.indexes.index(id).ok()) {
            let number =
                |it: &Described| it.entry.map(|it| it.id).or(it.index.as_ref().map(|it| it.id)).map(|id| id.number);
            let at = all.iter().rposition(|known| number(known) < Some(index.id.number)).map_or(0, |at| at + 1);
            let described = Described::unsealed(index);
            // What is older than the seals is not looked at.
            let is_of_use = !described.blocks.is_empty() && (at > 0 || described.header.seal.is_some());
            all.splice(at..at, is_of_use.then_some(described));
        }
        all
    }
}

/// A compressed twin is passed over only if it is a copy, or the start of one.
fn with_twin(mut file: LogFile) -> impl Iterator<Item = LogFile> {
    let twin = file.twin.take().filter(|twin| !compare::is_start_of(twin, &file).unwrap_or(false));
    [file].into_iter().chain(twin.map(|twin| *twin))
}

impl Matched<'_> {
    /// Once logrotate is told to compress, it no longer renames or removes the plain files that it had made.
    fn is_left_behind(&self, file: &LogFile) -> bool {
        let is_gzip = |file: &LogFile| file.path.extension().is_some_and(|ending| ending == "gz");
        let is_numbered = |file: &LogFile| matches!(file.age, Some(Age::Numbered(Reverse(2..))));
        let is_later = |other: &LogFile| matches!(other.age, Some(Age::Numbered(_))) && other.age >= file.age;
        is_numbered(file) && !is_gzip(file) && self.files.iter().any(|other| is_gzip(other) && is_later(other))
    }

    fn place(&mut self) {
        let (numbers, indexes): (Vec<_>, Vec<_>) =
            self.all.iter().enumerate().filter_map(|(at, it)| Some((at, it.index.as_ref()?))).unzip();
        numbers.into_iter().zip(locate(&indexes, &self.files)).for_each(|(at, place)| self.places[at] = place);
        let removals = Removals::new(self.context, &self.all, &self.places, &self.files);
        // These begin otherwise than they should.
        for at in 0..self.all.len() {
            let described = &self.all[at];
            if self.places[at].is_some() || described.blocks.is_empty() || described.entry.is_none() {
                continue;
            }
            let is_removable = matches!(removals.of(at, described), Removal::Allowed(_));
            let is_start = |other: usize| self.all[other].header.start == 0;
            let is_taken = |file| (0..self.all.len()).any(|other| self.places[other] == Some(file) && is_start(other));
            let free =
                Vec::from_iter((0..self.files.len()).filter(|&file| self.files[file].size > 0 && !is_taken(file)));
            let scored = free.iter().map(|&file| (compare::resemblance(&self.files[file], described), file));
            let least = if is_removable { CLEAR_RESEMBLANCE } else { 0.0 };
            let alike = || scored.filter(|(score, _)| *score > least).max_by(|one, other| one.0.total_cmp(&other.0));
            let after = self.places[..at].iter().flatten().last();
            let before = self.places[at + 1..].iter().flatten().next();
            // Or else the file that stands where its own should.
            let unplaced = self.places[at..].iter().take_while(|place| place.is_none()).count();
            let between = free
                .iter()
                .rev()
                .filter(|&file| after.is_none_or(|it| it < file) && before.is_none_or(|it| file <= it));
            let between = between.take(unplaced).last().filter(|_| !is_removable);
            let continued = at.checked_sub(1).filter(|_| !is_start(at)).and_then(|before| self.places[before]);
            self.places[at] = alike().map(|(_, file)| file).or(continued).or(between.copied());
        }
    }

    fn indexes_of(&self, file: usize) -> Vec<usize> {
        (0..self.all.len()).filter(|&at| self.places[at] == Some(file) && !self.all[at].blocks.is_empty()).collect()
    }

    /// Whether an index is lost or changed, and so cannot vouch for its lines.
    fn lacks_blocks(&self) -> bool {
        let removals = Removals::new(self.context, &self.all, &self.places, &self.files);
        let is_lost = |at, it: &Described| it.index.is_none() && !matches!(removals.of(at, it), Removal::Allowed(_));
        self.all.iter().enumerate().any(|(at, described)| described.is_damaged || is_lost(at, described))
    }

    fn compare(&self, report: &mut Report, progress: &mut Progress) {
        let lacks_blocks = self.lacks_blocks();
        for (number, file) in self.files.iter().enumerate() {
            let own = self.indexes_of(number);
            let (Some(&first), Some(&last)) = (own.first(), own.last()) else { continue };
            let expected = compare::expected(&Vec::from_iter(own.iter().map(|&at| &self.all[at])));
            let share = file.size as f64 / extent(&self.all[last]).text_end.max(1) as f64;
            let advance = |block: &ringlog_index::Block| progress.add((f64::from(block.text_bytes) * share) as usize);
            let (earlier, later) = (self.all[..first].iter().rfind(|it| it.entry.is_some()), self.all.get(last + 1));
            let judged = Judged { context: self.context, file, expected: &expected, earlier, later, lacks_blocks };
            match compare::compare(file, &expected, advance) {
                Ok(comparison) => judged.judge(&comparison, report),
                Err(error) => report.add(Verdict::Unknown, &file.path, format!("it cannot be read: {error}")),
            }
        }
    }

    /// A file's name must put it after those that were written before it.
    fn check_order(&self, report: &mut Report) {
        let starts = self.all.iter().zip(&self.places).filter(|(it, _)| it.header.start == 0 && it.entry.is_some());
        let placed = Vec::from_iter(
            starts
                .filter_map(|(described, place)| Some((described, (*place)?)))
                .filter(|(_, place)| !self.is_left_behind(&self.files[*place])),
        );
        for pair in placed.windows(2).filter(|pair| pair[0].1 > pair[1].1) {
            let [older, newer] = [0, 1].map(|side| &self.files[pair[side].1]);
            // The names that two programs give say nothing of each other.
            if older
                .age
                .as_ref()
                .zip(newer.age.as_ref())
                .is_none_or(|(one, other)| discriminant(one) == discriminant(other))
            {
                let (extent, other) = (extent(pair[0].0), newer.path.display());
                let text = format!(
                    "it was swapped: its lines, received {}, came before those of {other}",
                    times(extent.first, extent.last)
                );
                report.add(Verdict::Changed, &older.path, text);
            }
        }
    }

    fn check_missing(&self, report: &mut Report) {
        let removals = Removals::new(self.context, &self.all, &self.places, &self.files);
        let first_placed = self.places.iter().position(Option::is_some).unwrap_or(self.all.len());
        for (at, described) in
            self.all.iter().enumerate().filter(|(at, it)| self.places[*at].is_none() && it.entry.is_some())
        {
            let is_pruned = described.entry.is_some_and(|entry| entry.closed.is_some());
            match (&described.index, removals.of(at, described)) {
                _ if described.is_damaged => {}
                (Some(_), _) => removals.report(at, described, at < first_placed, self.path, report),
                (None, Removal::Allowed(_) | Removal::Doubtful(_)) if is_pruned => {
                    removals.report(at, described, true, self.path, report)
                }
                (None, _) => {
                    let extent = extent(described);
                    let text = format!(
                        "the index of the lines received {} was deleted, and perhaps their file",
                        times(extent.first, extent.last)
                    );
                    report.add(Verdict::Changed, self.path, text);
                }
            }
        }
    }

    /// Files that no index describes.
    fn check_unclaimed(&self, report: &mut Report) {
        let (lacks_blocks, is_sealed) = (self.lacks_blocks(), |at: &usize| self.all[*at].entry.is_some());
        let kind = |file: &LogFile| file.age.as_ref().map(discriminant);
        for (number, file) in
            self.files.iter().enumerate().filter(|(at, it)| it.size > 0 && self.indexes_of(*at).is_empty())
        {
            let sealed = || (0..self.all.len()).filter(is_sealed);
            let is_before = |at: &usize| {
                self.places[*at].is_some_and(|place| place < number && kind(&self.files[place]) == kind(file))
            };
            let before = sealed().rfind(|at| file.age.is_none() || is_before(at)).map(|at| &self.all[at]);
            let to = sealed().find(|&at| self.places[at].is_some_and(|place| place > number));
            let to_run = to.and_then(|at| Some(self.all[at].blocks.first()?.0.run));
            let is_after_removal = sealed().any(|at| self.places[at].is_none())
                && to.and_then(|at| self.places[at]).is_some_and(|next| kind(&self.files[next]) == kind(file));
            let (verdict, text) = match before.and_then(|before| Some((before, last_run(before)?))) {
                _ if self.is_left_behind(file) => {
                    (Verdict::Intact, "it is not sealed, and may be older than the seals")
                }
                _ if lacks_blocks => (Verdict::Unknown, "it cannot be proven without its index"),
                Some((before, from)) if may_be_own(self.context, before, from, to_run) => {
                    (Verdict::Unknown, "it is not sealed; the daemon may have written it without an index")
                }
                Some(_) => (Verdict::Changed, "it was added or replaced: none of its lines is sealed"),
                None if is_after_removal => {
                    (Verdict::Unknown, "it is not sealed, though sealed files have been removed after it")
                }
                None => (Verdict::Intact, "it is not sealed, and may be older than the seals"),
            };
            report.add(verdict, &file.path, text);
        }
    }
}
