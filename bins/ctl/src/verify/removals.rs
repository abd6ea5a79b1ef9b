//! Judges an index whose file is gone, by the retention that was sealed with it.

use std::collections::HashSet;
use std::path::Path;

use ringlog_config::plan::Retention;
use ringlog_index::Extent;
use ringlog_index::retention::{self, Circumstances, limit_reached};

use super::Context;
use super::leftovers::are_named_alike;
use super::matched::Matched;
use super::report::{Report, Verdict, time, times};
use super::sealed::{Described, Trust};
use super::verdicts::{last_run, may_be_own};
use crate::text::counted;

/// A file that is gone is taken to have compressed this many times worse than those that are left.
const COMPRESSION_MARGIN: f64 = 2.0;

/// What came after the file of each of a path's indexes.
pub struct Removals<'a> {
    context: &'a Context<'a>,
    later: Vec<Later>,
    /// The rotated files that no index describes, and their size.
    unindexed: (u64, u64),
    /// logrotate counts these too.
    empty_files: u64,
    /// The indexes whose rotated files are still there, each with its retention.
    kept: Vec<(usize, Retention)>,
}

#[derive(Clone, Copy, Default)]
struct Later {
    files: u64,
    /// With the file itself: as text, and on the disk at most.
    text_bytes: u64,
    disk_bytes: u64,
}

pub enum Removal {
    Allowed(&'static str),
    Doubtful(&'static str),
    Forbidden,
}

impl<'a> Removals<'a> {
    pub fn new(matched: &Matched<'a>) -> Self {
        let Matched { context, all, files, places, is_empty, .. } = matched;
        let mut groups = retention::files(&Vec::from_iter(all.iter().map(|described| &described.header)));
        // Anyone can make an index that has neither seals nor a file.
        groups.retain(|group| group.iter().any(|&at| all[at].entry.is_some() || places[at].is_some()));
        let text_bytes = |group: &[usize]| group.iter().map(|&at| extent(&all[at]).text_end).max().unwrap_or(0);
        let file = |group: &[usize]| group.iter().find_map(|&at| places[at]).map(|at| &files[at]);
        // The live file does not count. It may have no index, and the last one is then a rotated file's.
        let has_live_file = files.last().is_some_and(|last| last.age.is_none() && last.size > 0);
        groups.pop_if(|last| has_live_file && file(last).is_none_or(|file| file.age.is_none()));
        let ratios = groups.iter().filter_map(|group| Some(file(group)?.size as f64 / text_bytes(group).max(1) as f64));
        let ratio = ratios.reduce(f64::max).map_or(1.0, |ratio| ratio * COMPRESSION_MARGIN);
        let (mut later, mut sum) = (vec![Later::default(); all.len()], Later::default());
        for group in groups.iter().rev() {
            let on_disk = file(group).map_or((text_bytes(group) as f64 * ratio) as u64, |file| file.size);
            sum.text_bytes = sum.text_bytes.saturating_add(text_bytes(group));
            sum.disk_bytes = sum.disk_bytes.saturating_add(on_disk);
            group.iter().for_each(|&at| later[at] = sum);
            sum.files += 1;
        }
        let placed: HashSet<usize> = places.iter().flatten().copied().collect();
        let unplaced = || (0..files.len()).filter(|at| files[*at].age.is_some() && !placed.contains(at));
        let unindexed = unplaced()
            .filter(|&at| !is_empty[at])
            .fold((0, 0), |(count, bytes), at| (count + 1, bytes + files[at].size));
        let newest = files.iter().rfind(|file| file.age.is_some());
        let is_in_line =
            |file| newest.is_some_and(|newest| are_named_alike(file, newest)) && !matched.is_left_behind(file);
        let kept = (0..all.len()).filter(|&at| places[at].is_some_and(|place| is_in_line(&files[place])));
        let kept = kept.filter_map(|at| Some((at, all[at].header.seal?))).collect();
        Removals { context, later, unindexed, empty_files: unplaced().filter(|&at| is_empty[at]).count() as u64, kept }
    }

    pub fn of(&self, at: usize, described: &Described) -> Removal {
        let Some(mut retention) = described.header.seal else { return Removal::Forbidden };
        let mut later = self.later[at];
        let is_out_of_turn = self.kept.iter().any(|(older, same)| *older < at && *same == retention);
        if retention.is_external {
            retention.keep = self.context.options.external_keep.or(retention.keep);
            later.files += self.empty_files;
        }
        // These limits remove the oldest file first.
        if is_out_of_turn {
            (retention.keep, retention.max_total) = (None, None);
        }
        let (last, now) = (extent(described).last, ringlog_sys::clock::now());
        let grown_last =
            described.entry.filter(|entry| entry.grown.lines > 0).map_or(last, |entry| entry.grown.last.max(last));
        let reached =
            |total_bytes, age| limit_reached(&retention, &Circumstances { later_files: later.files, total_bytes, age });
        let on_disk =
            if retention.counts_compressed { later.disk_bytes.min(later.text_bytes) } else { later.text_bytes };
        let claimed_age = self.context.history.latest_time.max(now).saturating_sub(last);
        match (reached(on_disk, now.saturating_sub(grown_last)), reached(later.text_bytes, claimed_age)) {
            (Some(key), _) => Removal::Allowed(key),
            _ if self.context.options.removed_before.is_some_and(|time| grown_last < time) => {
                Removal::Allowed("--removed-before")
            }
            (None, Some("max_age")) => {
                Removal::Doubtful("`max_age` allows that only by the host's clock, which has jumped or been set")
            }
            (None, Some(_)) => Removal::Doubtful("`max_total` allows that only if the files had not been compressed"),
            (None, None) if self.may_count_unindexed(described, &retention, later) => {
                Removal::Doubtful("its retention allows that only if the files without an index are the daemon's own")
            }
            (None, None) => Removal::Forbidden,
        }
    }

    fn may_count_unindexed(&self, described: &Described, retention: &Retention, later: Later) -> bool {
        let (later_files, total_bytes) =
            (later.files + self.unindexed.0, later.text_bytes.saturating_add(self.unindexed.1));
        limit_reached(retention, &Circumstances { later_files, total_bytes, age: 0 }).is_some()
            && last_run(described).is_some_and(|run| may_be_own(self.context, described, run, None))
    }

    /// `is_oldest` says that no earlier file of the path is left.
    pub fn report(&self, at: usize, described: &Described, is_oldest: bool, path: &Path, report: &mut Report) {
        let (Extent { lines, first, last, .. }, retention) =
            (extent(described), described.header.seal.unwrap_or_default());
        let noticed = described.entry.and_then(|entry| entry.removed_at).map(|at| format!(" by {}", time(at)));
        let what = format!("a file of {} received {}", counted(lines, "line"), times(first, last));
        let noticed = noticed.unwrap_or_default();
        let is_sealed = described.index.is_none() || described.blocks.iter().any(|(_, trust)| *trust == Trust::Sealed);
        let (verdict, why) = match self.of(at, described) {
            Removal::Allowed(key) => {
                return report.add_removal(path, format!("{what} was removed{noticed}, as `{key}` allows"));
            }
            Removal::Doubtful(why) => (Verdict::Unknown, why.to_owned()),
            Removal::Forbidden if !is_sealed => {
                (Verdict::Unknown, "it was an unsealed tail, which a power cut can take".into())
            }
            Removal::Forbidden
                if retention.is_external
                    && is_oldest
                    && self.later[at].files + self.empty_files > 0
                    && self.context.options.external_keep.is_none() =>
            {
                let kept = self.later[at].files + self.empty_files;
                (
                    Verdict::Unknown,
                    format!(
                        "{}; if logrotate keeps only {kept}, set `external_keep` and pass --external-keep",
                        keeps(&retention)
                    ),
                )
            }
            Removal::Forbidden => {
                (Verdict::Changed, format!("{}; if you meant that, pass --removed-before", keeps(&retention)))
            }
        };
        report.add(verdict, path, format!("{what} was deleted or emptied{noticed}; {why}"));
    }
}

/// By its blocks where there are some, since the seal log may be a day behind them.
pub fn extent(described: &Described) -> Extent {
    let mut extent = Extent::default();
    described.blocks.iter().for_each(|(block, _)| extent.add(block));
    described.entry.map(|entry| entry.extent()).filter(|known| known.lines > extent.lines).unwrap_or(extent)
}

fn keeps(retention: &Retention) -> String {
    let limits = [
        retention.keep.map(|keep| counted(keep.into(), "rotated file")),
        retention.max_age.map(|age| format!("files for {}", crate::text::span(age.as_secs() as i64))),
        retention.max_total.map(crate::text::size),
    ];
    let limits = Vec::from_iter(limits.into_iter().flatten()).join(" or ");
    format!("the retention that was sealed with it keeps {}", if limits.is_empty() { "every file" } else { &limits })
}
