//! Finds the file of each of a log's indexes, and has the two compared.

use std::cmp::Reverse;
use std::path::Path;

use ringlog_index::Block;
use ringlog_ipc::rotation::Age;

use super::removals::{Removal, Removals, extent};
use super::report::{Report, Verdict};
use super::sealed::{Described, Trust};
use super::verdicts::Judged;
use super::{Context, compare};
use crate::logs::{LogFile, locate, read_head};
use crate::progress::Progress;

/// A file that retention may have removed is taken to be there only if this much of it is.
const CLEAR_RESEMBLANCE: f64 = 0.5;

/// A log's indexes and files, both oldest first, and the file of each index.
pub struct Matched<'a> {
    pub context: &'a Context<'a>,
    pub path: &'a Path,
    pub all: Vec<Described<'a>>,
    pub files: Vec<LogFile>,
    pub places: Vec<Option<usize>>,
    /// For each file: it has no text, though it may be compressed.
    pub is_empty: Vec<bool>,
}

impl<'a> Matched<'a> {
    pub fn new(context: &'a Context, path: &'a Path, all: Vec<Described<'a>>, files: Vec<LogFile>) -> Self {
        let is_empty = |file: &LogFile| file.size == 0 || read_head(&file.file).is_ok_and(|head| head.is_empty());
        let (is_empty, mut places) = (files.iter().map(is_empty).collect(), vec![None; all.len()]);
        let present = all.iter().enumerate().filter_map(|(at, described)| Some((at, described.index.as_ref()?)));
        let (numbers, indexes): (Vec<_>, Vec<_>) = present.unzip();
        numbers.into_iter().zip(locate(&indexes, &files)).for_each(|(at, place)| places[at] = place);
        let mut matched = Matched { context, path, all, files, places, is_empty };
        let removals = Removals::new(&matched);
        for at in 0..matched.all.len() {
            let described = &matched.all[at];
            if matched.places[at].is_none() && !described.blocks.is_empty() && described.entry.is_some() {
                matched.places[at] =
                    matched.likely_place(at, !matches!(removals.of(at, described), Removal::Forbidden));
            }
        }
        matched
    }

    /// For an index whose file is gone, or begins otherwise than it should.
    fn likely_place(&self, at: usize, is_removable: bool) -> Option<usize> {
        let is_start = |other: usize| self.all[other].header.start == 0;
        let is_taken = |file| (0..self.all.len()).any(|other| self.places[other] == Some(file) && is_start(other));
        let free = Vec::from_iter((0..self.files.len()).filter(|&file| !self.is_empty[file] && !is_taken(file)));
        let scored = free.iter().map(|&file| (compare::resemblance(&self.files[file], &self.all[at]), file));
        let least = if is_removable { CLEAR_RESEMBLANCE } else { 0.0 };
        let alike = scored.filter(|(score, _)| *score > least).max_by(|one, other| one.0.total_cmp(&other.0));
        let continued = at.checked_sub(1).filter(|_| !is_start(at)).and_then(|before| self.places[before]);
        // Or else the file that stands where its own should.
        let (after, before) = (self.places[..at].iter().flatten().last(), self.places[at..].iter().flatten().next());
        let unplaced = self.places[at..].iter().take_while(|place| place.is_none()).count();
        let is_between = |file: &&usize| after.is_none_or(|it| it < file) && before.is_none_or(|it| *file <= it);
        let between = free.iter().rev().filter(is_between).take(unplaced).last().filter(|_| !is_removable);
        alike.map(|(_, file)| file).or(continued).or(between.copied())
    }

    /// Without those that are older than the seals.
    pub fn indexes_of(&self, file: usize) -> Vec<usize> {
        let is_of_use = |described: &Described| !described.blocks.is_empty() && !described.is_older;
        (0..self.all.len()).filter(|&at| self.places[at] == Some(file) && is_of_use(&self.all[at])).collect()
    }

    /// Whether an index is lost or changed, and so cannot vouch for its lines.
    pub fn lacks_blocks(&self) -> bool {
        let removals = Removals::new(self);
        let is_lost = |at, it: &Described| it.index.is_none() && !matches!(removals.of(at, it), Removal::Allowed(_));
        self.all.iter().enumerate().any(|(at, described)| described.is_damaged || is_lost(at, described))
    }

    /// Once logrotate is told to compress, it no longer renames or removes the plain files that it had made.
    pub fn is_left_behind(&self, file: &LogFile) -> bool {
        let is_gzip = |file: &LogFile| file.path.extension().is_some_and(|ending| ending == "gz");
        let is_later = |other: &LogFile| matches!(other.age, Some(Age::Numbered(_))) && other.age >= file.age;
        matches!(file.age, Some(Age::Numbered(Reverse(2..))))
            && !is_gzip(file)
            && self.files.iter().any(|other| is_gzip(other) && is_later(other))
    }

    pub fn compare(&self, report: &mut Report, progress: &mut Progress) {
        let lacks_blocks = self.lacks_blocks();
        for (number, file) in self.files.iter().enumerate() {
            let own = self.indexes_of(number);
            let (Some(&first), Some(&last)) = (own.first(), own.last()) else { continue };
            if self.has_rival_blocks(number) {
                report.add(Verdict::Changed, &file.path, "an index that is not sealed claims some of its sealed lines");
            }
            let expected = compare::expected(&Vec::from_iter(own.iter().map(|&at| &self.all[at])));
            let share = file.size as f64 / extent(&self.all[last]).text_end.max(1) as f64;
            let advance = |block: &Block| progress.add((f64::from(block.text_bytes) * share) as usize);
            let (earlier, later) = (self.all[..first].iter().rfind(|it| it.entry.is_some()), self.all.get(last + 1));
            let judged = Judged { context: self.context, file, expected: &expected, earlier, later, lacks_blocks };
            match compare::compare(file, &expected, advance) {
                Ok(comparison) => judged.judge(&comparison, report),
                Err(error) => report.add(Verdict::Unknown, &file.path, format!("it cannot be read: {error}")),
            }
        }
    }

    /// Such a block could have `search` take sealed lines for those of another time or sender.
    fn has_rival_blocks(&self, file: usize) -> bool {
        let placed = || self.all.iter().zip(&self.places).filter(|(it, place)| **place == Some(file) && !it.is_damaged);
        let texts = |wanted| {
            let blocks = placed().flat_map(|(described, _)| &described.blocks);
            blocks.filter(move |(_, trust)| *trust == wanted).map(|(block, _)| block.text())
        };
        let mut sealed = Vec::from_iter(texts(Trust::Sealed));
        sealed.sort_by_key(|text| text.start);
        texts(Trust::Unsealed).any(|text| {
            sealed.get(sealed.partition_point(|it| it.end <= text.start)).is_some_and(|it| it.start < text.end)
        })
    }
}
