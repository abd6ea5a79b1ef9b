//! `search`: the lines of live, rotated and compressed files as one stream, in order of receipt.
//!
//! ```text
//! paths ─▶ plan ─▶ pieces ─ scan ─▶ hits ─ merge ─▶ unique ─▶ print or summary
//! ```
//! `--follow` does that again and again, from the `marks` that the last plan left. It trusts the files over their
//! indexes, and has no more rights than its user.

mod boots;
mod facts;
mod hits;
mod marks;
mod merge;
mod notes;
mod options;
mod paths;
mod pieces;
mod plan;
mod print;
mod scan;
mod select;
mod source;
mod summary;
pub mod time;
mod unique;

use std::io::{self, BufWriter, ErrorKind, Write};
use std::os::fd::AsFd;
use std::process::ExitCode;

use anyhow::{Context as _, Result, ensure};
use boots::Boots;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use merge::{Merge, Step};
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use notes::Notes;
pub use options::Search;
use paths::Paths;
use plan::{Plan, Planner};
use print::{Context, Printer};
use scan::Scanner;
use select::Selection;
use summary::Summary;
use unique::Unique;

use crate::logs::Indexes;
use crate::progress::Progress;
use crate::text::say;

/// As grep has them.
const NO_MATCH: u8 = 1;
pub const FAILURE: u8 = 2;

const OUTPUT_BYTES: usize = 64 << 10;
const LINES_BEFORE_FOLLOWING: usize = 10;
const FOLLOW_MILLISECONDS: u16 = 200;
/// Looking for new paths costs more than looking at the known ones.
const LOOKS_FOR_A_REFRESH: u64 = 5;

struct Searcher<'a, W> {
    selection: Selection<'a>,
    indexes: &'a Indexes,
    zone: &'a TimeZone,
    boots: Boots,
    notes: Notes,
    unique: Unique,
    context: Context,
    summary: Option<Summary<'a>>,
    printer: Printer<W>,
    matches: usize,
}

pub fn run(options: &Search, out: &mut impl Write) -> Result<ExitCode> {
    let zone = TimeZone::system();
    let selection = Selection::new(options, time::range(options.since, options.until, Timestamp::now(), &zone)?)?;
    let location = match options.location.resolve() {
        Err(_) if let Some(location) = options.location.without_config().filter(|_| !options.file.is_empty()) => {
            location
        }
        other => other.context("cannot tell where the logs are (--file needs no config)")?,
    };
    // The files of one path are open together for a moment.
    let (_, most_descriptors) = getrlimit(Resource::RLIMIT_NOFILE)?;
    let _ = setrlimit(Resource::RLIMIT_NOFILE, most_descriptors, most_descriptors);
    // The files can be searched without them.
    let indexes = Indexes::open(&location.state_dir).unwrap_or_default();
    let mut paths = Paths::find(options, &location, &indexes)?;
    let mut searcher = Searcher {
        selection,
        indexes: &indexes,
        zone: &zone,
        boots: Boots::default(),
        notes: Notes::default(),
        unique: Unique::new(options.follow),
        context: Context::new(options.context()),
        summary: options.is_summary().then(|| Summary::new(options, &zone)),
        printer: Printer::new(BufWriter::with_capacity(OUTPUT_BYTES, out), options.is_json()),
        matches: 0,
    };
    let plan = searcher.plan(&mut paths);
    if plan.files == 0 && !searcher.notes.has_failed {
        let denied = "found no log file that this user may read; run it as root, or name your own file with --file";
        ensure!(!paths.is_denied || options.follow, denied);
        say(if paths.is_denied { denied } else { "found no log files" });
    }
    searcher.selection.boot = options.boot.map(|boot| searcher.boots.find(boot)).transpose()?;
    let last = options.lines.or((options.follow && options.since.is_none()).then_some(LINES_BEFORE_FOLLOWING));
    searcher.search(plan, last, &paths)?;
    if options.follow {
        searcher.follow(&mut paths)?;
    }
    Ok(ExitCode::from(match (searcher.notes.has_failed, searcher.matches) {
        (true, _) => FAILURE,
        (false, 0) => NO_MATCH,
        (false, _) => 0,
    }))
}

impl<W: Write> Searcher<'_, W> {
    fn plan(&mut self, paths: &mut Paths) -> Plan {
        let Searcher { selection, boots, notes, .. } = self;
        Planner { time: &selection.time, follows: selection.options.follow, boots, notes }.plan(paths)
    }

    /// With `last`, it goes backwards until it has so many matches.
    fn search(&mut self, Plan { sources, pieces, bytes, .. }: Plan, last: Option<usize>, paths: &Paths) -> Result<()> {
        let Searcher { selection, indexes, zone, boots, notes, unique, context, summary, printer, matches, .. } = self;
        let hashes_lines = paths.has_several_outputs();
        let scanner =
            Scanner { selection, sources: &sources, indexes, boots, zone, is_backward: last.is_some(), hashes_lines };
        let (before, after) = selection.options.context();
        let (mut backward, mut held) = (Context::new((after, before)), Vec::new());
        let mut progress = Progress::new("searching".to_owned(), bytes);
        Merge::new(&scanner, if last == Some(0) { Vec::new() } else { pieces }, notes).run(|step| {
            let (hit, text) = match step {
                Step::Line(hit, text) if unique.is_new(hit, sources[hit.source as usize].about.output) => (hit, text),
                Step::Line(..) => return Ok(true),
                Step::Searched(found) => {
                    unique.compares_lines |= found.hits.has_unknown_record;
                    printer.out.flush()?;
                    progress.add(found.bytes as usize);
                    return Ok(true);
                }
            };
            let is_match = hit.is_context == 0 && last.is_none_or(|last| *matches < last);
            *matches += usize::from(is_match);
            if let Some(last) = last {
                backward.take(text, is_match, |line| {
                    held.push(line.map(<[u8]>::to_vec));
                    Ok(())
                })?;
                return Ok(*matches < last || backward.owed > 0);
            }
            match summary {
                Some(summary) => summary.add(hit.time, text)?,
                None => context.take(text, is_match, |line| {
                    progress.hide();
                    printer.print(line)
                })?,
            }
            Ok(true)
        })?;
        drop(progress);
        held.iter().rev().try_for_each(|line| printer.print(line.as_deref()))?;
        summary.iter().try_for_each(|summary| summary.print(printer))?;
        printer.out.flush()?;
        notes.say();
        Ok(())
    }

    /// It ends only with an error, such as that the reader of its output has gone.
    fn follow(&mut self, paths: &mut Paths) -> Result<()> {
        for look in 1.. {
            let stdout = io::stdout();
            if poll(&mut [PollFd::new(stdout.as_fd(), PollFlags::empty())], FOLLOW_MILLISECONDS) == Ok(1) {
                break;
            }
            if look % LOOKS_FOR_A_REFRESH == 0 {
                paths.refresh();
            }
            let plan = self.plan(paths);
            self.search(plan, None, paths)?;
        }
        Err(io::Error::from(ErrorKind::BrokenPipe).into())
    }
}
