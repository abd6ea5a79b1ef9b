//! Puts the lines of all pieces into one order. A piece is searched only when its first line may be the next.

use std::cmp::Reverse;
use std::collections::binary_heap::PeekMut;
use std::collections::{BTreeMap, BinaryHeap, HashMap};
use std::fs::File;
use std::path::PathBuf;
use std::sync::Mutex;

use anyhow::{Context, Result};

use super::hits::{Hit, Hits, Order};
use super::notes::Notes;
use super::pieces::Piece;
use super::scan::{Found, Readers, Scanner};

/// Past this, lines that cannot be printed yet wait in a temporary file.
const MAX_HELD_BYTES: usize = 96 << 20;
const MAX_THREADS: usize = 8;
const MAX_BATCH_PIECES: usize = 16;
/// Of compressed files that can only be read from their start.
const MAX_OPEN_READERS: usize = 128;

pub enum Step<'a> {
    Line(&'a Hit, &'a [u8]),
    /// It comes before any of that piece's lines.
    Searched(&'a Found),
}

pub struct Merge<'a> {
    scanner: &'a Scanner<'a>,
    notes: &'a mut Notes,
    /// By the first time that each may have, in the direction of the search.
    pending: BTreeMap<(i64, usize, u64), Piece>,
    /// What each searched piece has left, by its next line, and how much memory it was counted for.
    runs: Vec<(Hits, usize)>,
    next: BinaryHeap<Reverse<(Order, usize)>>,
    held: usize,
    spill: Option<(File, u64)>,
    readers: HashMap<usize, Readers>,
    threads: usize,
}

impl<'a> Merge<'a> {
    pub fn new(scanner: &'a Scanner<'a>, pieces: Vec<Piece>, notes: &'a mut Notes) -> Self {
        let (pending, runs, next, readers) = Default::default();
        let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
        let mut merge = Merge { scanner, notes, pending, runs, next, held: 0, spill: None, readers, threads };
        pieces.into_iter().for_each(|piece| merge.queue(piece));
        merge
    }

    /// It ends early once `take` returns false.
    pub fn run(mut self, mut take: impl FnMut(Step) -> Result<bool>) -> Result<()> {
        // It starts small, for a search that wants only a few lines.
        let mut batch = 1;
        loop {
            let unsearched = self.pending.first_key_value().map(|((time, ..), _)| *time);
            while let Some(mut next) = self.next.peek_mut().filter(|it| unsearched.is_none_or(|time| it.0.0.0 < time)) {
                let (hits, held) = &mut self.runs[next.0.1];
                let (hit, text) = hits.first().expect("a run that has ended is not in the heap");
                if !take(Step::Line(&hit, text))? {
                    return Ok(());
                }
                hits.advance(&hit, self.spill.as_ref().map(|(file, _)| file))
                    .context("cannot read a temporary file")?;
                match hits.first() {
                    Some((hit, _)) => next.0.0 = hit.order(self.scanner.is_backward),
                    None => (_, *hits, self.held) = (PeekMut::pop(next), Hits::default(), self.held - *held),
                }
            }
            if unsearched.is_none() {
                return Ok(());
            }
            for found in self.search(batch) {
                take(Step::Searched(&found))?;
                self.add(found)?;
            }
            batch = MAX_BATCH_PIECES.min(2 * batch);
        }
    }

    fn queue(&mut self, piece: Piece) {
        let time = if self.scanner.is_backward { !piece.latest } else { piece.earliest };
        self.pending.insert((time, piece.source, piece.range.start), piece);
    }

    /// Searches the next pieces. Those of a file that must be read in order go to one thread.
    fn search(&mut self, count: usize) -> Vec<Found> {
        let mut pieces = Vec::from_iter((0..count).map_while(|_| Some(self.pending.pop_first()?.1)));
        pieces.sort_by_key(|piece| (piece.source, piece.range.start));
        let scanner = self.scanner;
        let is_serial = |piece: &Piece| {
            let source = &scanner.sources[piece.source];
            source.is_compressed
                && !(source.has_restart_points && piece.blocks.as_ref().is_some_and(|it| it.is_trusted))
        };
        let tasks = pieces.chunk_by(|one, next| one.source == next.source && is_serial(one) && is_serial(next));
        let tasks = Vec::from_iter(tasks.map(|task| (task, is_serial(&task[0]))));
        let (helpers, tasks) = (self.threads.min(tasks.len()) - 1, Mutex::new(tasks.into_iter()));
        let (open, found) = (Mutex::new(&mut self.readers), Mutex::new(Vec::new()));
        let next_task = || tasks.lock().unwrap().next();
        let work = || {
            while let Some((pieces, is_serial)) = next_task() {
                let source = pieces[0].source;
                let mut readers = is_serial.then(|| open.lock().unwrap().remove(&source)).flatten().unwrap_or_default();
                let more = Vec::from_iter(pieces.iter().map(|piece| scanner.scan(piece, &mut readers)));
                found.lock().unwrap().extend(more);
                open.lock().unwrap().extend(is_serial.then_some((source, readers)));
            }
        };
        std::thread::scope(|scope| {
            // Where no more threads can be had, this one does it all.
            (0..helpers).for_each(|_| _ = std::thread::Builder::new().spawn_scoped(scope, work));
            work()
        });
        let found = found.into_inner().unwrap();
        if self.readers.len() > MAX_OPEN_READERS {
            self.readers.retain(|source, _| pieces.iter().any(|piece| piece.source == *source));
        }
        found
    }

    fn add(&mut self, Found { source, mut hits, remarks, rest, .. }: Found) -> Result<()> {
        self.notes.take(&self.scanner.sources[source].path, remarks);
        rest.into_iter().for_each(|piece| self.queue(piece));
        let Some((first, _)) = hits.first() else { return Ok(()) };
        if self.held > MAX_HELD_BYTES {
            // `/tmp` is often in memory.
            let directory = std::env::var_os("TMPDIR").map_or(PathBuf::from("/var/tmp"), PathBuf::from);
            let mut spill = || {
                let (file, end) = match &mut self.spill {
                    Some(spill) => spill,
                    none => none.insert((tempfile::tempfile_in(&directory)?, 0)),
                };
                hits.spill(file, end)
            };
            spill().with_context(|| {
                format!("cannot sort so many lines in {}; set TMPDIR, or narrow the search", directory.display())
            })?;
        }
        let held = hits.bytes_held();
        self.held += held;
        self.next.push(Reverse((first.order(self.scanner.is_backward), self.runs.len())));
        self.runs.push((hits, held));
        Ok(())
    }
}
