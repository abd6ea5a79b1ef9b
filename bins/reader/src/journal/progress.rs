//! Decides where each run of `journalctl` starts, and which of its entries are new. It does no I/O.
//!
//! A run starts at the last entry that was read, which shows that this is still there. If it is not, journalctl goes by
//! the clock, which may have been set back. The next run then starts at the oldest entry, and skips what is known.

use std::ops::RangeInclusive;

use ringlog_ipc::journal::Seek;
use ringlog_syslog::journal::Cursor;

use super::place::Place;

/// So many missing numbers suggest that a whole file was removed while the run was on its way there.
const LARGE_GAP: u64 = 256;

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Known,
    New,
    /// It is new, but the last entry that was read is gone, and so many after it if the numbers tell.
    AfterLoss(Option<u64>),
    /// It is new, and a second look has not found so many entries before it.
    AfterGap(u64),
    /// This run is of no more use.
    Restart,
}

pub struct Progress {
    pub place: Place,
    /// Of the present run, or else of the next.
    pub seek: Seek,
    /// The present run has come to the place.
    pub has_arrived: bool,
    pub names_all_boots: bool,
    this_boot: Option<[u64; 2]>,
    /// The entry after which a gap has been looked into.
    checked: Option<Cursor>,
}

impl Progress {
    pub fn new(place: Place, this_boot: Option<[u64; 2]>) -> Self {
        let seek = first_seek(&place);
        Progress { place, seek, has_arrived: false, names_all_boots: true, this_boot, checked: None }
    }

    /// `live` is the time since boot for which the run has been going. The place moves to an entry that is new.
    pub fn judge(&mut self, entry: Cursor, live: &RangeInclusive<u64>) -> Verdict {
        let Some(last) = self.place.cursor else { return self.judge_first(entry) };
        if self.has_arrived {
            // journalctl merges the files of the system and of each user. It passes over an entry for good if it
            // comes upon a later one first, as when it has yet to notice a new file.
            // While the journal moves to /var, it can also repeat the entries of one instant.
            let is_unsure = live.contains(&entry.uptime) || entry.boot == last.boot && entry.uptime <= last.uptime;
            let is_suspect =
                is_unsure && entry.number != last.number.wrapping_add(1) || entry.gap_after(&last) >= Some(LARGE_GAP);
            if is_suspect && !self.checked.replace(last).is_some_and(|checked| checked.is(&last)) {
                return Verdict::Restart;
            }
            self.place.advance(entry);
            return entry.gap_after(&last).filter(|_| is_suspect).map_or(Verdict::New, Verdict::AfterGap);
        }
        if entry.is(&last) {
            (self.place.cursor, self.has_arrived) = (Some(entry), true);
            return Verdict::Known;
        } else if entry.is_up_to(&last, self.this_boot) {
            return Verdict::Known;
        } else if self.seek != Seek::Oldest {
            return Verdict::Restart;
        }
        let gap = entry.gap_after(&last);
        if gap.is_some() {
            self.place.advance(entry)
        } else {
            self.place.jump(entry)
        }
        self.has_arrived = true;
        Verdict::AfterLoss(gap)
    }

    fn judge_first(&mut self, entry: Cursor) -> Verdict {
        let is_wanted = entry.time >= self.place.since;
        if is_wanted && self.seek == Seek::Newest {
            return Verdict::Restart;
        }
        self.place.jump(entry);
        self.has_arrived = true;
        if is_wanted { Verdict::New } else { Verdict::Known }
    }

    /// Chooses the next run, once this one has ended or been given up. Returns whether all ways have been tried.
    pub fn end_run(&mut self, gave_entries: bool) -> bool {
        let has_arrived = std::mem::take(&mut self.has_arrived);
        let (next, is_stuck) = match (self.place.cursor, self.seek) {
            (Some(at), _) if has_arrived => (Seek::Follow { at, names_all_boots: self.names_all_boots }, false),
            (Some(at), Seek::Follow { .. }) => (Seek::At(at), false),
            (Some(_), Seek::At(_)) => (Seek::Oldest, false),
            (None, Seek::Newest) if gave_entries => (Seek::Time(self.place.since), false),
            _ => (first_seek(&self.place), true),
        };
        self.seek = next;
        is_stuck
    }

    /// Gives up the present run for one that ends with the journal.
    pub fn stop_following(&mut self) {
        (self.seek, self.has_arrived) = (first_seek(&self.place), false);
    }
}

fn first_seek(place: &Place) -> Seek {
    place.cursor.map_or(if place.since == 0 { Seek::Oldest } else { Seek::Newest }, Seek::At)
}

#[cfg(test)]
mod tests {
    use ringlog_queue::{Position, SourceId};

    use super::Verdict::*;
    use super::*;

    const LIVE: RangeInclusive<u64> = 100..=200;

    fn entry(number: u64) -> Cursor {
        Cursor { series: [1, 1], number, boot: [7, 7], uptime: number, time: 5000 + number, hash: number }
    }

    fn after(cursor: Option<Cursor>, since: u64) -> Progress {
        Progress::new(Place { cursor, since, source: SourceId(1), position: Position(10) }, Some([8, 8]))
    }

    fn run<const N: usize>(progress: &mut Progress, entries: [Cursor; N]) -> [Verdict; N] {
        let verdicts = entries.map(|entry| progress.judge(entry, &LIVE));
        progress.end_run(N > 0);
        verdicts
    }

    #[test]
    fn entry_that_journalctl_passed_over_is_fetched_and_a_true_gap_is_accepted() {
        let mut progress = after(Some(entry(100)), 0);
        assert_eq!(run(&mut progress, [100, 101, 103].map(entry)), [Known, New, Restart]);
        assert_eq!(run(&mut progress, [101, 102, 103, 105].map(entry)), [Known, New, New, Restart]);
        assert_eq!(run(&mut progress, [103, 105].map(entry)), [Known, AfterGap(1)]);
        assert_eq!((progress.place.source, progress.place.position), (SourceId(1), Position(15)));
    }

    #[test]
    fn entry_that_has_moved_to_another_file_is_found_among_those_of_its_instant() {
        let moved = |number, hash| Cursor { series: [2, 2], number, hash, ..entry(5) };
        assert_eq!(run(&mut after(Some(entry(5)), 0), [moved(70, 4), moved(71, 5), moved(72, 6)]), [Known, Known, New]);
    }

    #[test]
    fn new_boot_whose_clock_is_behind_is_read_from_its_start_under_a_new_source() {
        let mut progress = after(Some(entry(5)), 0);
        run(&mut progress, []);
        assert_eq!(progress.seek, Seek::Oldest);
        let first = Cursor { series: [2, 2], boot: [8, 8], time: 1, ..entry(1) };
        assert_eq!(run(&mut progress, [entry(3), first]), [Known, AfterLoss(None)]);
        assert_ne!(progress.place.source, SourceId(1));
    }

    #[test]
    fn start_at_the_end_takes_all_that_came_while_it_looked() {
        let mut progress = after(None, 5003);
        assert_eq!(run(&mut progress, [entry(4)]), [Restart]);
        assert_eq!(progress.seek, Seek::Time(5003));
        assert_eq!(run(&mut progress, [3, 4].map(entry)), [New, New]);
        assert_eq!(run(&mut after(None, 5003), [entry(2)]), [Known]);
    }
}
