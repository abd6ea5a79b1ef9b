//! Looks at each path's files and indexes, and lists the pieces that are to be searched.

use std::collections::HashSet;
use std::io::{self, ErrorKind};
use std::ops::RangeInclusive;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use ringlog_index::RestartPoints;

use super::boots::Boots;
use super::notes::Notes;
use super::paths::{Log, Paths};
use super::pieces::{Division, PIECE_BYTES, Piece, UNKNOWN_END, stated_length};
use super::source::{MAX_LINE_BYTES, Source, Stat};
use crate::logs::{Index, Indexes, Listings, LogFile, Text, begin_alike, locate, read_head, resolved};

/// An index is written just after its lines. One look at all the files waits for at most so many steps.
const WAIT_STEP: Duration = Duration::from_millis(10);
const MAX_WAIT_STEPS: u32 = 150;
/// The index of a file that has not changed for this long is not waited for.
const RECENT_MICROS: u64 = 2_000_000;

#[derive(Default)]
pub struct Plan {
    /// In the order of their outputs, and then oldest first.
    pub sources: Vec<Source>,
    pub pieces: Vec<Piece>,
    /// About how much text the pieces have.
    pub bytes: u64,
    /// How many files could be opened, even if they have nothing to search.
    pub files: usize,
}

pub struct Planner<'a> {
    pub time: &'a RangeInclusive<i64>,
    pub follows: bool,
    pub boots: &'a mut Boots,
    pub notes: &'a mut Notes,
}

/// One look at all the paths.
struct Look<'a> {
    indexes: &'a Indexes,
    listings: Listings,
    live_paths: HashSet<PathBuf>,
    waits: u32,
    is_denied: bool,
    plan: Plan,
}

impl Planner<'_> {
    /// What has not been in an earlier plan.
    pub fn plan(&mut self, paths: &mut Paths) -> Plan {
        let (indexes, live_paths) = (paths.indexes, paths.logs.keys().cloned().collect());
        let (listings, plan) = Default::default();
        let mut look = Look { indexes, listings, live_paths, waits: 0, is_denied: paths.is_denied, plan };
        let mut logs = Vec::from_iter(paths.logs.values_mut().filter(|log| log.is_searched()));
        logs.sort_by_key(|log| log.about.output);
        for log in logs {
            if log.marks.has_changed(&log.about.path) {
                self.add(log, &mut look);
            }
        }
        paths.is_denied = look.is_denied;
        look.plan
    }

    fn add(&mut self, log: &mut Log, look: &mut Look) {
        let (sources, files) = self.open(log, look);
        let ends = Vec::from_iter(sources.iter().zip(&files).map(|(source, file)| self.end_of(source, file)));
        let (divisions, is_resumed) = (self.divide(log, &sources, &files, &ends, look), log.marks.block.is_some());
        for (((source, file), end), division) in sources.into_iter().zip(&files).zip(ends).zip(divisions) {
            // It was cut short just now, so its index may not have been found. The next look finds its copy.
            if is_resumed && file.age.is_none() && !source.is_in(&file.file) {
                log.marks.set(&source, source.start);
                continue;
            }
            log.marks.block = log.marks.block.max(division.last.map(|(index, block)| (index, block.position)));
            let (pieces, end) = division.finish(&source, file, look.indexes, end, self.time);
            log.marks.set(&source, end);
            if !pieces.is_empty() && (log.is_wanted || log.named.contains(&source.path)) {
                let end = if end == UNKNOWN_END { stated_length(file).map_or(file.size, u64::from) } else { end };
                let Plan { sources, pieces: all, bytes, .. } = &mut look.plan;
                *bytes += pieces.iter().map(|it| it.range.end.min(end).saturating_sub(it.range.start)).sum::<u64>();
                all.extend(pieces.into_iter().map(|piece| Piece { source: sources.len(), ..piece }));
                sources.push(source);
            }
        }
    }

    /// The files that may have lines which have not been searched, oldest first.
    fn open(&mut self, log: &mut Log, look: &mut Look) -> (Vec<Source>, Vec<LogFile>) {
        let (files, mut failures) = look.listings.open(&log.about.path);
        // A name such as `10.0.0.1` only looks as if it had been rotated.
        let is_own_log =
            |path: &Path| look.live_paths.contains(&resolved(path)) || !look.is_denied && look.indexes.has(path);
        let mut found = Vec::new();
        for file in files
            .into_iter()
            .flat_map(|file| with_twin(file, log))
            .filter(|file| file.age.is_none() || !is_own_log(&file.path))
        {
            look.plan.files += 1;
            match describe(&file, log, &look.listings) {
                Ok(source) if source.head.is_empty() => {}
                Ok(source) => found.push((source, file)),
                Err(error) => failures.push((file.path, error)),
            }
        }
        for (path, error) in failures.iter().filter(|(path, _)| log.is_wanted || log.named.contains(path)) {
            match error.kind() {
                ErrorKind::PermissionDenied => look.is_denied = true,
                _ => self.notes.fail(path, error),
            }
        }
        if let Some(directory) = log.about.path.parent().filter(|_| !found.is_empty() && log.is_wanted)
            && directory.read_dir().is_err_and(|error| error.kind() == ErrorKind::PermissionDenied)
        {
            self.notes.unlisted(directory);
        }
        let is_wanted = log.marks.resume(&mut Vec::from_iter(found.iter_mut().map(|(source, _)| source)));
        let found = found.into_iter().zip(is_wanted).filter_map(|(found, is_wanted)| is_wanted.then_some(found));
        let (done, found): (Vec<_>, _) = found.partition(|(source, file)| match source.is_compressed {
            true => source.start == UNKNOWN_END || source.start > 0 && stated_length(file) == Some(source.start as u32),
            false => source.start >= source.stat.size,
        });
        done.iter().for_each(|(source, _)| log.marks.set(source, source.start));
        found.into_iter().unzip()
    }

    /// While following, a line that is still being written is left for later.
    fn end_of(&self, source: &Source, file: &LogFile) -> u64 {
        let size = source.stat.size;
        if source.is_compressed || !self.follows || file.age.is_some() {
            return if source.is_compressed { UNKNOWN_END } else { size };
        }
        let after_newline = |length: u64| {
            let start = size.saturating_sub(length).max(source.start);
            let mut bytes = vec![0; (size - start) as usize];
            file.file.read_exact_at(&mut bytes, start).ok()?;
            memchr::memrchr(b'\n', &bytes).map(|newline| start + newline as u64 + 1)
        };
        [1, PIECE_BYTES, MAX_LINE_BYTES as u64].into_iter().find_map(after_newline).unwrap_or(source.start)
    }

    fn divide(
        &mut self,
        log: &Log,
        sources: &[Source],
        files: &[LogFile],
        ends: &[u64],
        look: &mut Look,
    ) -> Vec<Division> {
        loop {
            let listed = Vec::from_iter(log.ids.iter().filter(|_| !files.is_empty()).map(|&id| look.indexes.ids(id)));
            let may_come = log.about.is_indexed && listed.iter().all(Result::is_ok);
            let mut ids = Vec::from_iter(listed.into_iter().flatten().flatten());
            ids.retain(|id| log.marks.block.is_none_or(|(last, _)| id.log != last.log || *id >= last));
            ids.sort_by_key(|id| id.number);
            let indexes = Vec::from_iter(ids.iter().filter_map(|&id| look.indexes.index(id).ok()));
            let places = locate(&Vec::from_iter(&indexes), files);
            let from = |index: &Index| match log.marks.block {
                Some((last, position)) if last == index.id => position,
                _ => index.first_block,
            };
            let divisions = Vec::from_iter(sources.iter().zip(files).enumerate().map(|(at, (source, file))| {
                let own = indexes.iter().zip(&places).filter(|(_, place)| **place == Some(at));
                let own = Vec::from_iter(own.map(|(index, _)| (index, from(index))));
                Division::new(source, file, &own, self.time, self.boots)
            }));
            let now = ringlog_sys::clock::now();
            let is_behind = |((source, &end), division): ((&Source, &u64), &Division)| {
                !source.is_compressed && division.end < end && now.abs_diff(source.stat.modified) < RECENT_MICROS
            };
            let is_awaited = (may_come || !ids.is_empty()) && sources.iter().zip(ends).zip(&divisions).any(is_behind);
            if !is_awaited || look.waits >= MAX_WAIT_STEPS {
                return divisions;
            }
            // Longer each time, since the indexes are read again.
            let steps = look.waits.clamp(1, MAX_WAIT_STEPS / 5);
            look.waits += steps;
            std::thread::sleep(WAIT_STEP * steps);
        }
    }
}

/// `NAME.1.gz` is usually being made from `NAME.1`, but it can be another file that was left there.
fn with_twin(mut file: LogFile, log: &Log) -> impl Iterator<Item = LogFile> + use<> {
    let head = |file: &LogFile| read_head(&file.file).unwrap_or_default();
    let is_named_alone =
        |twin: &LogFile| !log.is_wanted && !log.named.contains(&file.path) && log.named.contains(&twin.path);
    let twin = file.twin.take().filter(|twin| is_named_alone(twin) || !begin_alike(&head(twin), &head(&file)));
    twin.map(|twin| *twin).into_iter().chain([file])
}

/// Its size is taken after its first bytes, so that it is never that of text which was cut off before those.
fn describe(file: &LogFile, log: &Log, listings: &Listings) -> io::Result<Source> {
    let head = log.marks.head(file.file.metadata()?.into()).map_or_else(|| read_head(&file.file), Ok)?;
    Ok(Source {
        about: log.about.clone(),
        listings: listings.clone(),
        path: file.path.clone(),
        head,
        stat: Stat::from(file.file.metadata()?),
        is_compressed: Text::new(file.file.clone())?.is_compressed(),
        has_restart_points: RestartPoints::read(&file.file).is_ok_and(|points| points.is_some()),
        start: 0,
    })
}
