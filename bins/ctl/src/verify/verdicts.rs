//! Judges the differences in one file: which are changes, and which the daemon or a crash can explain.

use std::ops::Range;

use super::Context;
use super::compare::{Comparison, Difference, Expected, Kind};
use super::report::{Report, Verdict, lines, time, times};
use super::sealed::{Described, Trust};
use crate::logs::LogFile;
use crate::text::counted;

const MAX_DIFFERENCES: usize = 1000;
/// How long logrotate may take from the end of its copy to the truncation, in microseconds.
const MAX_TRUNCATION_DELAY: u64 = 10_000_000;
const UNINDEXED: &str = "that was added, or is an unsealed tail: the daemon's own, from a crash or power cut, with \
                         state_dir full, while sealing was off, or while this copy was made";

/// One file, among the others of its path.
pub struct Judged<'a> {
    pub context: &'a Context<'a>,
    pub file: &'a LogFile,
    pub expected: &'a [Expected<'a>],
    /// The indexes before and after its own. The first is one that the seal log names.
    pub earlier: Option<&'a Described<'a>>,
    pub later: Option<&'a Described<'a>>,
    /// An index of the path is lost or changed, which is reported already.
    pub lacks_blocks: bool,
}

/// Whether lines with no index, between two blocks' runs, can be the daemon's own.
pub fn may_be_own(context: &Context, before: &Described, from: u64, to: Option<u64>) -> bool {
    let is_full = || nix::sys::statvfs::statvfs(&context.location.state_dir).is_ok_and(|it| it.blocks_available() == 0);
    context.history.may_lack_index(&before.header, from, to, context.is_running) || context.is_running && is_full()
}

pub fn last_run(described: &Described) -> Option<u64> {
    described.blocks.last().map(|(block, _)| block.run).or(described.entry.map(|entry| entry.run))
}

impl Judged<'_> {
    pub fn judge(&self, comparison: &Comparison, report: &mut Report) {
        let path = &self.file.path;
        let mut verdicts = comparison.differences.iter().map(|difference| self.verdict(difference));
        verdicts.by_ref().take(MAX_DIFFERENCES).for_each(|(verdict, text)| report.add(verdict, path, text));
        if let Some(worst) = verdicts.map(|(verdict, _)| verdict).max() {
            let more = counted((comparison.differences.len() - MAX_DIFFERENCES) as u64, "further difference");
            report.add(worst, path, format!("there are {more}"));
        }
        if let Some(error) = &comparison.error {
            // Without a code of the system's, it is the decompressor that has refused the file.
            let verdict = if error.raw_os_error().is_some() { Verdict::Unknown } else { Verdict::Changed };
            report.add(verdict, path, format!("it cannot be read to its end: {error}"));
        }
        let matched =
            Vec::from_iter(self.expected.iter().zip(&comparison.matched).filter_map(|(it, at)| Some((it, (*at)?))));
        let proven = matched.iter().filter(|(expected, _)| expected.trust > Trust::Unsealed);
        let proven: u64 = proven.map(|(expected, _)| u64::from(expected.block.lines)).sum();
        (report.lines, report.files) = (report.lines + proven, report.files + u64::from(proven > 0));
        let kind = |(it, _): &(&Expected, u64)| (it.trust == Trust::Unsealed).then(|| self.unsealed(it));
        for blocks in matched.chunk_by(|one, next| kind(one) == kind(next)) {
            let ((first, start), (last, last_start)) = (blocks[0], blocks[blocks.len() - 1]);
            if let Some((verdict, why)) = kind(&blocks[0]) {
                let which = lines(&(start..last_start + u64::from(last.block.lines)), "is", "are");
                report.add(
                    verdict,
                    path,
                    format!("{which} {why} (received {})", times(first.block.earliest, last.block.latest)),
                );
            }
        }
    }

    /// For lines that only an unsealed block vouches for.
    fn unsealed(&self, Expected { block, of, .. }: &Expected) -> (Verdict, &'static str) {
        let (history, is_closed) = (self.context.history, of.entry.is_some_and(|entry| entry.closed.is_some()));
        match history.has_stopped(block.run) {
            _ if of.header.seal.is_none() => (Verdict::Unknown, "not sealed, since sealing was off or seems so"),
            _ if of.is_damaged || history.is_superseded => (Verdict::Unknown, "not sealed"),
            _ if is_closed => (Verdict::Changed, "added, with an index, after the file's seals were closed"),
            Some(true) => (Verdict::Changed, "added, with an index, after the daemon had stopped"),
            Some(false) if history.is_latest(block.run) => (Verdict::Intact, "an unsealed tail, not yet proven"),
            Some(false) | None => (Verdict::Unknown, "an unsealed tail, which no run of the daemon has sealed since"),
        }
    }

    fn verdict(&self, Difference { kind, actual, expected }: &Difference) -> (Verdict, String) {
        if let Kind::Unindexed { is_torn } = *kind {
            return self.unindexed(actual, expected.start, is_torn);
        }
        let (count, is_at_end) =
            (expected.end - expected.start, self.expected.last().is_some_and(|it| it.lines.end == expected.end));
        let gone = actual.start..actual.start + count;
        let what = match kind {
            Kind::Removed if is_at_end => format!("its end was cut: {}", lines(&gone, "is missing", "are missing")),
            Kind::Removed => lines(&gone, "was removed", "were removed"),
            Kind::Moved if actual.is_empty() => {
                lines(&gone, "was reordered, and is elsewhere", "were reordered, and are elsewhere")
            }
            Kind::Moved => lines(actual, "was reordered", "were reordered"),
            Kind::Edited if self.expected.last().is_some_and(|last| *expected == (0..last.lines.end)) && count > 1 => {
                format!("it has none of its {count} lines, so it was replaced or swapped with another file")
            }
            Kind::Edited if is_at_end && actual.end - actual.start < count => {
                format!("its end was cut or edited: {}", lines(&gone, "is not whole", "are not whole"))
            }
            Kind::Edited if actual.end - actual.start == count => lines(actual, "was edited", "were edited"),
            Kind::Edited => format!("{} in place of {}", lines(actual, "was put", "were put"), counted(count, "other")),
            Kind::Somewhere => format!("among {}", lines(actual, "something was edited", "something was edited")),
            Kind::Added | Kind::Unindexed { .. } => lines(actual, "was added", "were added"),
        };
        let text = format!("{what} ({})", self.when(expected));
        let blocks = &self.expected
            [self.block_of(expected.start)..=self.block_of(expected.end.saturating_sub(1).max(expected.start))];
        match blocks.iter().map(|block| block.trust).max() {
            Some(Trust::Sealed) if is_at_end && self.is_cut_by_truncation(*kind, actual, expected) => {
                (Verdict::Unknown, format!("{text}; logrotate's copytruncate loses what is written as it works"))
            }
            Some(Trust::Sealed) => (Verdict::Changed, text),
            Some(Trust::Unsealed) if *kind == Kind::Removed => {
                (Verdict::Intact, format!("{text}; that was an unsealed tail"))
            }
            _ => (Verdict::Unknown, format!("{text}; that was an unsealed tail, which a power cut can damage")),
        }
    }

    fn unindexed(&self, actual: &Range<u64>, line: u64, is_torn: bool) -> (Verdict, String) {
        let at = self.expected.partition_point(|expected| expected.lines.end <= line);
        let before = at.checked_sub(1).map(|before| &self.expected[before]);
        let (which, when) = (|one, several| lines(actual, one, several), self.when(&(line..line)));
        let from = before.map(|before| (before.of, before.block.run));
        let from = from.or(self.earlier.and_then(|earlier| Some((earlier, last_run(earlier)?))));
        let to = self.expected.get(at).map(|next| next.block.run);
        let to = to.or(self.later.and_then(|later| Some(later.blocks.first()?.0.run)));
        match from {
            _ if self.lacks_blocks => {
                (Verdict::Unknown, format!("{} be proven without the index and its seals", which("cannot", "cannot")))
            }
            None => (Verdict::Intact, format!("{} older than the seals", which("is", "are"))),
            Some(_) if is_torn && actual.end - actual.start == 1 => (
                Verdict::Unknown,
                format!("{} incomplete, as a full disk or a power cut leaves it ({when})", which("is", "")),
            ),
            Some((of, from)) if may_be_own(self.context, of, from, to) => {
                (Verdict::Unknown, format!("{} in no index ({when}); {UNINDEXED}", which("is", "are")))
            }
            Some(_) => (Verdict::Changed, format!("{} ({when})", which("was added", "were added"))),
        }
    }

    /// Whether the missing end is what came in the moments before the live file was truncated.
    fn is_cut_by_truncation(&self, kind: Kind, actual: &Range<u64>, expected: &Range<u64>) -> bool {
        let is_recent = self.received(expected.start).abs_diff(self.received(expected.end - 1)) <= MAX_TRUNCATION_DELAY;
        (kind == Kind::Removed
            || kind == Kind::Edited && actual.end - actual.start == 1 && expected.end - expected.start > 1)
            && is_recent
            && self.later.is_some_and(|later| later.header.follows_truncation)
    }

    fn when(&self, lines: &Range<u64>) -> String {
        match lines {
            lines if !lines.is_empty() => {
                format!("received {}", times(self.received(lines.start), self.received(lines.end - 1)))
            }
            Range { start: 0, .. } => format!("before the line received at {}", time(self.received(0))),
            Range { start, .. } => format!("after the line received at {}", time(self.received(start - 1))),
        }
    }

    fn block_of(&self, line: u64) -> usize {
        self.expected.partition_point(|expected| expected.lines.end <= line).min(self.expected.len() - 1)
    }

    fn received(&self, line: u64) -> i64 {
        let expected = &self.expected[self.block_of(line)];
        expected.entries().get((line - expected.lines.start) as usize).map_or(expected.block.latest, |it| it.received)
    }
}
