//! How far each file of a path has been searched, so that `--follow` goes on from there whatever became of the file.

use std::path::{Path, PathBuf};

use ringlog_index::names::IndexId;

use super::source::{Source, Stat};
use crate::logs::begin_alike;

/// A file that is being copied or renamed can be out of sight for a look or two.
const MAX_MISSES: u8 = 3;

#[derive(Default)]
pub struct Marks {
    files: Vec<Mark>,
    /// The index and the position of the last block that was used, which may have grown since.
    pub block: Option<(IndexId, u64)>,
    /// The directory, the live file and the other uncompressed ones, as they were before the last look.
    watched: Vec<Stat>,
}

struct Mark {
    path: PathBuf,
    stat: Stat,
    head: Vec<u8>,
    is_compressed: bool,
    end: u64,
    misses: u8,
}

impl Marks {
    pub fn has_changed(&mut self, live: &Path) -> bool {
        let plain = self.files.iter().filter(|mark| !mark.is_compressed && mark.path != live).map(|mark| &*mark.path);
        let paths = live.parent().into_iter().chain([live]).chain(plain);
        let now = Vec::from_iter(paths.map(|path| path.metadata().map(Stat::from).unwrap_or_default()));
        std::mem::replace(&mut self.watched, now) != self.watched
    }

    /// The first bytes of a file that has not changed.
    pub fn head(&self, stat: Stat) -> Option<Vec<u8>> {
        self.files.iter().find(|mark| mark.stat == stat).map(|mark| mark.head.clone())
    }

    /// Sets where each source starts, and takes its mark. Returns false for one that is a copy of the live file, which
    /// logrotate is about to cut short.
    pub fn resume(&mut self, sources: &mut [&mut Source]) -> Vec<bool> {
        let is_first_look = self.files.is_empty();
        let mut take = |source: &mut Source, fits: &dyn Fn(&Source, &Mark) -> bool| {
            let at = self.files.iter().rposition(|mark| begin_alike(&source.head, &mark.head) && fits(source, mark));
            at.map(|at| source.start = self.files.remove(at).end).is_some()
        };
        let is_live = |source: &Source| source.path == source.about.path;
        let is_uncut = |source: &Source, mark: &Mark| source.is_compressed || source.stat.size >= mark.end;
        let is_same = |source: &Source, mark: &Mark| source.stat.inode == mark.stat.inode && is_uncut(source, mark);
        let mut is_known = Vec::from_iter(sources.iter_mut().map(|source| take(source, &is_same)));
        // Compressing and copying make new files. So does an editor, of the live one.
        let is_made_from = |source: &Source, mark: &Mark| {
            !is_live(source) || mark.path == source.path && mark.head == source.head && is_uncut(source, mark)
        };
        for has_turn in [false, true] {
            for (source, is_known) in sources.iter_mut().zip(&mut is_known).rev() {
                *is_known = *is_known || is_live(source) == has_turn && take(source, &is_made_from);
            }
        }
        self.files.retain_mut(|mark| {
            mark.misses += 1;
            mark.misses <= MAX_MISSES
        });
        let live = sources.last().filter(|source| is_live(source) && !is_first_look);
        let is_copy = |it: &Source| !is_live(it) && live.is_some_and(|live| begin_alike(&it.head, &live.head));
        sources.iter().zip(is_known).map(|(source, is_known)| is_known || !is_copy(source)).collect()
    }

    pub fn set(&mut self, source: &Source, end: u64) {
        let &Source { stat, is_compressed, .. } = source;
        self.files.push(Mark {
            path: source.path.clone(),
            stat,
            head: source.head.clone(),
            is_compressed,
            end,
            misses: 0,
        });
    }
}
