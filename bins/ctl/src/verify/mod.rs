//! `ringlogctl verify` and `seal-key`.
//!
//! Trust flows from the key on the command line to the seal log (`history.rs`), from there to each index (`sealed.rs`),
//! and from an index to its file (`compare.rs`). `log.rs` judges what differs, and `removals.rs` what is missing.

mod align;
mod compare;
mod history;
mod log;
mod removals;
mod report;
mod sealed;
mod verdicts;

use std::collections::{BTreeMap, HashSet};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context as _, Result};
use clap::Args;
use history::{Chains, History};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use report::{Report, Verdict};
use ringlog_index::seal::Word;

use crate::logs::{Indexes, Listings, Location, LocationOptions};
use crate::progress::Progress;

/// A running daemon can rotate, prune or seal between two looks, so a finding counts only if it stays.
const ATTEMPTS_WHILE_RUNNING: u32 = 4;
const BETWEEN_ATTEMPTS: Duration = Duration::from_millis(700);
const MAX_KEY_FILE_BYTES: u64 = 4096;

#[derive(Args)]
pub struct SealKey {
    #[command(flatten)]
    location: LocationOptions,
}

#[derive(Args)]
pub struct Verify {
    #[command(flatten)]
    location: LocationOptions,

    /// The public key that `seal-key` printed when sealing began, or a file that holds it
    #[arg(long, value_name = "KEY", value_parser = word_or_file)]
    key: Word,

    /// A head of the seal log that the daemon has logged; the seal log must still reach it
    #[arg(long, value_name = "HEAD", value_parser = word_or_file)]
    head: Option<Word>,

    /// How many rotated files another program keeps, in place of the `external_keep` that was sealed
    #[arg(long, value_name = "N")]
    external_keep: Option<u32>,
}

/// What the check of each log needs.
struct Context<'a> {
    options: &'a Verify,
    location: &'a Location,
    history: &'a History,
    indexes: &'a Indexes,
    /// The live paths of all that has been sealed.
    paths: HashSet<PathBuf>,
    is_running: bool,
}

impl SealKey {
    pub fn run(&self, out: &mut impl Write) -> Result<()> {
        let state_dir = self.location.resolve()?.state_dir;
        let key = Chains::open(&state_dir)?.latest_key().with_context(|| history::no_seal_log(&state_dir))?;
        Ok(writeln!(out, "{key}")?)
    }
}

impl Verify {
    pub fn run(&self, out: &mut impl Write) -> Result<ExitCode> {
        let location = self.location.resolve()?;
        // It holds all the files and indexes of one path open.
        let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, most, most)?;
        let is_running = ringlog_ipc::instance::holder(&location.state_dir).is_ok_and(|holder| holder.is_some());
        // The one for no path is the seal log's own.
        let mut reports: BTreeMap<Option<PathBuf>, Report> = BTreeMap::new();
        for attempt in 0..if is_running { ATTEMPTS_WHILE_RUNNING } else { 1 } {
            if attempt > 0 {
                std::thread::sleep(BETWEEN_ATTEMPTS);
            }
            self.check(&location, is_running, &mut reports)?;
            if reports.values().all(|report| report.verdict() == Verdict::Intact) {
                break;
            }
        }
        let report = Report::joined(reports.into_values());
        report.print(out)?;
        Ok(ExitCode::from(report.verdict().exit_status()))
    }

    /// Makes the reports that are missing, and those again that found something.
    fn check(
        &self,
        location: &Location,
        is_running: bool,
        reports: &mut BTreeMap<Option<PathBuf>, Report>,
    ) -> Result<()> {
        let mut report = Report::default();
        let history = History::read(&location.state_dir, self.key, self.head, &mut report)?;
        reports.insert(None, report);
        let Some(history) = &history else { return Ok(()) };
        let indexes = &Indexes::open(&location.state_dir).context("cannot open the indexes")?;
        let paths = history.entries.iter().map(|entry| location.path_of(&entry.header)).collect();
        let context = Context { options: self, location, history, indexes, paths, is_running };
        let mut listings = Listings::default();
        let mut logs = log::all(&context, &listings).context("cannot list the indexes")?;
        logs.retain(|path, _| reports.get(&Some(path.clone())).is_none_or(|it| it.verdict() != Verdict::Intact));
        let sizes = logs.keys().flat_map(|path| listings.open(path).0).map(|file| file.size);
        let mut progress = Progress::new("verifying".to_owned(), sizes.sum());
        for (path, log) in logs {
            let report = log.check(&context, &path, &mut listings, &mut progress);
            let known = reports.entry(Some(path)).or_insert_with(|| report.clone());
            if report.verdict() <= known.verdict() {
                *known = report;
            }
        }
        Ok(())
    }
}

fn word_or_file(given: &str) -> Result<Word, String> {
    let parse = |text: &str| text.trim_start_matches('\u{feff}').trim().parse::<Word>();
    let is_file = Path::new(given).metadata().is_ok_and(|file| file.is_file() && file.len() <= MAX_KEY_FILE_BYTES);
    match parse(given) {
        Ok(word) => Ok(word),
        Err(why) if !is_file => Err(format!("{why}, nor a file that holds them")),
        Err(_) => {
            let text = std::fs::read_to_string(given).map_err(|error| format!("cannot read it: {error}"))?;
            parse(&text).map_err(|_| "the file must hold 64 hexadecimal digits and nothing else".to_owned())
        }
    }
}
