//! Accounts for what a comparison does not: the order of a log's files, indexes with no file, and files with no index.

use std::mem::discriminant;

use super::matched::Matched;
use super::removals::{Removal, Removals, extent};
use super::report::{Report, Verdict, times};
use super::sealed::Described;
use super::verdicts::{last_run, may_be_own};
use crate::logs::LogFile;

/// The names that two programs give say nothing of each other.
pub fn are_named_alike(one: &LogFile, other: &LogFile) -> bool {
    one.age.as_ref().map(discriminant) == other.age.as_ref().map(discriminant)
}

fn received(described: &Described) -> String {
    let extent = extent(described);
    format!("received {}", times(extent.first, extent.last))
}

impl Matched<'_> {
    /// A file's name must put it after those that were written before it.
    pub fn check_order(&self, report: &mut Report) {
        let starts = self.all.iter().zip(&self.places).filter(|(it, _)| it.header.start == 0 && !it.is_older);
        let placed = starts.filter_map(|(described, place)| Some((described, (*place)?)));
        let placed = Vec::from_iter(placed.filter(|(_, place)| !self.is_left_behind(&self.files[*place])));
        for pair in placed.windows(2).filter(|pair| pair[0].1 > pair[1].1) {
            let [older, newer] = [0, 1].map(|side| &self.files[pair[side].1]);
            if older.age.is_none() || are_named_alike(older, newer) {
                let (received, other) = (received(pair[0].0), newer.path.display());
                report.add(
                    Verdict::Changed,
                    &older.path,
                    format!("it was swapped: its lines, {received}, came before those of {other}"),
                );
            }
        }
    }

    /// With `has_unread_files`, an index's file may be one of those.
    pub fn check_indexes(&self, has_unread_files: bool, report: &mut Report) {
        let removals = Removals::new(self);
        let first_placed = self.places.iter().position(Option::is_some).unwrap_or(self.all.len());
        let last_named = self.all.iter().rposition(|described| described.entry.is_some());
        for (at, described) in self.all.iter().enumerate() {
            let (is_placed, received) = (self.places[at].is_some(), || received(described));
            let Some(entry) = described.entry else {
                // The seal log names indexes in their order, and all of them by a stop.
                let has_stopped = last_run(described).and_then(|run| self.context.history.has_stopped(run));
                if described.header.seal.is_some() && (Some(at) < last_named || !is_placed && has_stopped == Some(true))
                {
                    report.add(Verdict::Changed, self.path, format!("an index of lines {} was added", received()));
                }
                continue;
            };
            match (&described.index, removals.of(at, described)) {
                _ if is_placed || described.is_damaged => {}
                (Some(_), Removal::Forbidden) if has_unread_files => {}
                (Some(_), _) => removals.report(at, described, at < first_placed, self.path, report),
                (None, Removal::Allowed(_)) if entry.closed.is_some() => {
                    removals.report(at, described, true, self.path, report)
                }
                (None, Removal::Doubtful(_)) if entry.closed.is_some() && entry.removed_at.is_some() => {
                    removals.report(at, described, true, self.path, report)
                }
                (None, _) => {
                    let text =
                        format!("the index of the lines {} or later was deleted, and perhaps their file", received());
                    report.add(Verdict::Changed, self.path, text);
                }
            }
        }
    }

    pub fn check_files(&self, report: &mut Report) {
        let lacks_blocks = self.lacks_blocks();
        let sealed = || (0..self.all.len()).filter(|&at| self.all[at].entry.is_some());
        let is_unclaimed = |&number: &usize| !self.is_empty[number] && self.indexes_of(number).is_empty();
        let unclaimed = Vec::from_iter((0..self.files.len()).filter(is_unclaimed));
        let first = sealed().next().map(|at| &self.all[at]);
        let older_files = first.and_then(|first| first.entry?.older_files);
        for &number in &unclaimed {
            let file = &self.files[number];
            let alike = |at: usize| self.places[at].filter(|&place| are_named_alike(&self.files[place], file));
            let is_before = |&at: &usize| file.age.is_none() || alike(at).is_some_and(|place| place < number);
            let before = sealed().rfind(is_before).filter(|_| !self.is_left_behind(file)).map(|at| &self.all[at]);
            let next = sealed().find(|&at| self.places[at].is_some_and(|place| place > number));
            // Without a sealed file before it, it may be one that was there when sealing began.
            let before = before.or(first.filter(|_| older_files.is_some_and(|count| unclaimed.len() > count)));
            let is_after_removal = next.and_then(alike).is_some() && sealed().any(|at| self.places[at].is_none());
            let next_run = next.and_then(|at| Some(self.all[at].blocks.first()?.0.run));
            let (verdict, text) = match before.and_then(|before| Some((before, last_run(before)?))) {
                _ if lacks_blocks => (Verdict::Unknown, "it cannot be proven without its index and seals"),
                Some((before, from)) if may_be_own(self.context, before, from, next_run) => {
                    (Verdict::Unknown, "it is not sealed: it was added, or the daemon wrote it without an index")
                }
                Some(_) => (Verdict::Changed, "it was added or replaced: none of its lines is sealed"),
                None if is_after_removal && !self.is_left_behind(file) => {
                    (Verdict::Unknown, "it is not sealed, though sealed files have been removed after it")
                }
                None => (Verdict::Intact, "it is not sealed, and may be older than the seals"),
            };
            report.add(verdict, &file.path, text);
        }
    }
}
