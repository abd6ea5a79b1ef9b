//! Searches one piece of a file. Several threads do so at once.

use std::fs::File;
use std::ops::Range;

use jiff::tz::TimeZone;
use memchr::memchr_iter;
use ringlog_index::{Block, Blocks, Line, Lines, split_lines};
use xxhash_rust::xxh3::xxh3_64 as hash;

use super::boots::Boots;
use super::facts::{Facts, Key, LineParser};
use super::hits::{Hit, Hits};
use super::notes::Remarks;
use super::pieces::{BlockRun, PIECE_BYTES, Piece, describes};
use super::print::write_json;
use super::select::{Selection, Verdict};
use super::source::{Chunk, Reader, Source};
use super::summary::KEY_END;
use crate::logs::Indexes;

/// How many lines are tried for the time of one that says none.
const MAX_NEIGHBOURS: usize = 200;

pub struct Scanner<'a> {
    pub selection: &'a Selection<'a>,
    pub sources: &'a [Source],
    pub indexes: &'a Indexes,
    pub boots: &'a Boots,
    pub zone: &'a TimeZone,
    pub is_backward: bool,
    /// Lines of several outputs may have to be compared by their text.
    pub hashes_lines: bool,
}

/// For the blocks of a file, and for what nothing vouches for. Each only goes forwards.
#[derive(Default)]
pub struct Readers {
    skipping: Reader,
    exact: Reader,
}

#[derive(Default)]
pub struct Found {
    pub source: usize,
    pub hits: Hits,
    pub remarks: Remarks,
    pub bytes: u64,
    /// What is left of a long piece that has no index.
    pub rest: Option<Piece>,
}

struct Scan<'a> {
    scanner: &'a Scanner<'a>,
    source: &'a Source,
    name: &'a str,
    readers: &'a mut Readers,
    parser: LineParser,
    has_context: bool,
    is_by_facts: bool,
    needs_names: bool,
    found: Found,
}

impl Scanner<'_> {
    pub fn scan(&self, piece: &Piece, readers: &mut Readers) -> Found {
        let (source, options) = (&self.sources[piece.source], self.selection.options);
        let mut scan = Scan {
            scanner: self,
            source,
            name: &source.path.to_string_lossy(),
            readers,
            parser: LineParser::new(source.stat.modified, source.about.may_be_json, self.zone),
            has_context: options.context() != (0, 0),
            is_by_facts: self.selection.is_by_facts(),
            needs_names: self.selection.is_by_names()
                || options.is_json() && !options.is_summary()
                || options.count_by.iter().any(|key| matches!(key, Key::Host | Key::App)),
            found: Found { source: piece.source, ..Found::default() },
        };
        match piece.blocks.as_ref().and_then(|run| Some((run, self.blocks_of(piece, run)?))) {
            Some((run, (index, blocks))) => scan.blocks(&index, blocks, run.is_trusted),
            None => scan.unindexed(piece),
        }
        scan.found.hits.sort(self.is_backward);
        scan.found
    }

    /// None if the index has been removed or damaged since the plan was made.
    fn blocks_of(&self, piece: &Piece, run: &BlockRun) -> Option<(File, Vec<Block>)> {
        let index = self.indexes.file(run.index).ok()?;
        let earlier = Blocks::after(&index, run.first).map_while(Result::ok);
        let blocks = Vec::from_iter(earlier.take_while(|it| it.position < run.last.position).chain([run.last]));
        let end = blocks.iter().try_fold(piece.range.start, |at, block| (block.offset == at).then(|| block.text().end));
        end.map(|_| (index, blocks))
    }

    fn facts<'a>(&self, block: &Block, lines: &'a Lines, line: &Line) -> Facts<'a> {
        Facts::indexed(lines, line, self.boots.of(block, line.received))
    }
}

impl Scan<'_> {
    fn blocks(&mut self, index: &File, blocks: Vec<Block>, is_trusted: bool) {
        let (scanner, selection) = (self.scanner, self.scanner.selection);
        self.found.bytes = blocks.iter().map(|block| u64::from(block.text_bytes)).sum();
        let by_entries = is_trusted && !self.has_context && self.is_by_facts;
        let may_match = |block: &Block, lines: &Lines| {
            let mut timely = lines.all.iter().filter(|line| selection.time.contains(&line.received));
            timely.any(|line| selection.judge(&scanner.facts(block, lines, line)) != Verdict::No)
        };
        let with_entries = |block: Block| (block, by_entries.then(|| block.read_lines(index).ok()).flatten());
        let is_wanted = |(block, lines): &(Block, Option<Lines>)| lines.as_ref().is_none_or(|it| may_match(block, it));
        let wanted = Vec::from_iter(blocks.into_iter().map(with_entries).filter(is_wanted));
        let (Some((first, _)), Some((last, _))) = (wanted.first(), wanted.last()) else { return };
        let chunk = self.readers.skipping.read(self.source, first.offset..last.text().end, true);
        for (block, lines) in wanted {
            let fits = |chunk: &Chunk| match (chunk.bytes(block.text()), &chunk.error) {
                (bytes, None) => describes(&block, index, bytes),
                (bytes, Some(_)) => block.matches(bytes),
            };
            // A restart point may have misled it.
            let is_misread = !fits(&chunk) || chunk.lines(block.text()).0 != block.offset;
            let exact = is_misread.then(|| self.readers.exact.read(self.source, block.text(), false));
            let chunk = match exact {
                Some(exact) if !fits(&exact) => {
                    self.found.remarks.is_changed |= self.by_text(exact, block.text(), block.earliest) > 0;
                    continue;
                }
                ref exact => exact.as_ref().unwrap_or(&chunk),
            };
            let (offset, text) = chunk.lines(block.text());
            let candidates = self.candidates(text);
            if candidates.is_empty() {
                continue;
            }
            let Some(lines) = lines.or_else(|| block.read_lines(index).ok()) else {
                self.found.remarks.is_unindexed = true;
                self.take_unindexed(offset, text, candidates, block.earliest);
                continue;
            };
            // If the text before the block lacks its last newline, the block's first line is the end of that one.
            let (mut number, mut counted) = (usize::from(offset != block.offset), 0);
            for (range, is_match) in candidates {
                if counted < range.start {
                    number += memchr_iter(b'\n', &text[counted..range.start]).count();
                }
                let Some(line) = lines.all.get(number) else { break };
                (number, counted) = (number + 1, range.end);
                let facts = scanner.facts(&block, &lines, line);
                self.take(offset + range.start as u64, &text[range], is_match, facts, Some(line.serial));
            }
        }
    }

    /// Searches the start of the piece, or its end when going backwards.
    fn unindexed(&mut self, piece: &Piece) {
        let Range { start, end } = piece.range;
        let from_end = self.scanner.is_backward && !self.source.is_compressed;
        let cut = if from_end { end.saturating_sub(PIECE_BYTES).max(start) } else { end.min(start + PIECE_BYTES) };
        let (now, later) = if from_end { (cut..end, start..cut) } else { (start..cut, cut..end) };
        let chunk = self.readers.exact.read(self.source, now.clone(), false);
        self.found.bytes = self.by_text(chunk, now.clone(), piece.near);
        self.found.remarks.is_unindexed = self.found.bytes > 0;
        let has_ended = !from_end && self.found.bytes < now.end - now.start || self.found.remarks.error.is_some();
        if !later.is_empty() && !has_ended {
            let latest = self.found.hits.latest.filter(|_| from_end).unwrap_or(piece.latest);
            self.found.rest = Some(Piece { range: later, blocks: None, latest, ..*piece });
        }
    }

    /// Returns how much of the range the file has.
    fn by_text(&mut self, mut chunk: Chunk, range: Range<u64>, near: i64) -> u64 {
        self.found.remarks.error = chunk.error.take().or(self.found.remarks.error.take());
        let (offset, text) = chunk.lines(range.clone());
        self.take_unindexed(offset, text, self.candidates(text), near);
        chunk.bytes(range).len() as u64
    }

    fn take_unindexed(&mut self, offset: u64, text: &[u8], candidates: Vec<(Range<usize>, bool)>, near: i64) {
        let mut parser = LineParser::new(self.source.stat.modified, self.source.about.may_be_json, self.scanner.zone);
        let first = split_lines(text).take(MAX_NEIGHBOURS).find_map(|line| parser.parse(line).time);
        let (mut time, mut seen) = (first.unwrap_or(near), 0);
        for (range, is_match) in candidates {
            let line = &text[range.clone()];
            let mut facts = parser.parse(line);
            if facts.time.is_none() {
                let mut before = text[seen..range.start].rsplit(|&byte| byte == b'\n').take(MAX_NEIGHBOURS);
                facts.time = before.find_map(|line| self.parser.parse(line).time).or(Some(time));
                self.found.remarks.is_timeless = true;
            }
            (time, seen) = (facts.time.unwrap_or(time), range.end);
            self.take(offset + range.start as u64, line, is_match, facts, None);
        }
    }

    /// The lines that may be printed, and whether the text of each matches.
    fn candidates(&self, text: &[u8]) -> Vec<(Range<usize>, bool)> {
        let mut matches = self.scanner.selection.find(text).into_iter().peekable();
        if !self.has_context {
            return matches.map(|range| (range, true)).collect();
        }
        let mut end = 0;
        Vec::from_iter(split_lines(text).map(|line| {
            end += line.len();
            (end - line.len()..end, matches.next_if(|range| range.end == end).is_some())
        }))
    }

    /// `serial` is None for a line that has no index.
    fn take(&mut self, offset: u64, line: &[u8], mut is_match: bool, facts: Facts, serial: Option<u64>) {
        let (Scanner { selection, zone, hashes_lines, .. }, about) = (self.scanner, &self.source.about);
        let time = facts.time.unwrap_or_default();
        if offset < self.source.start || !selection.time.contains(&time) {
            return;
        }
        let by_path = || Facts {
            uid: about.uid.map(Some),
            tenant: about.tenant.as_deref().map(str::as_bytes),
            ..Facts::default()
        };
        let facts = match serial {
            None => by_path().or(facts),
            Some(_) if facts.input.is_some() && (facts.host.is_some() || !self.needs_names) => facts,
            Some(_) if !self.has_context && selection.judge(&facts) == Verdict::No => return,
            Some(_) => facts.or(by_path()).or(self.parser.parse(line)),
        };
        if is_match && self.is_by_facts {
            let verdict = selection.judge(&facts);
            if let Verdict::CannotTell(key) = verdict {
                *self.found.remarks.untold.entry(key).or_default() += 1;
            }
            is_match = verdict == Verdict::Yes;
        }
        if !is_match && !self.has_context {
            return;
        }
        let (line, options) = (line.strip_suffix(b"\n").unwrap_or(line), selection.options);
        let hit = Hit {
            time,
            serial: serial.unwrap_or(0),
            offset,
            hash: if *hashes_lines { hash(line) } else { 0 },
            input: hash(facts.input.unwrap_or_default()) as u32,
            source: self.found.source as u32,
            length: 0,
            is_context: u32::from(!is_match),
        };
        self.found.hits.push(hit, |out| match options.is_summary() {
            true => options.count_by.iter().for_each(|&key| {
                let start = out.len();
                facts.write(key, self.name, out);
                out[start..].iter_mut().filter(|byte| **byte == KEY_END).for_each(|byte| *byte = b'?');
                out.push(KEY_END);
            }),
            false if options.is_json() => write_json(line, &facts, self.name, serial.is_some(), is_match, zone, out),
            false => out.extend_from_slice(line),
        });
    }
}
