//! `ringlogctl verify` and `seal-key`.
//!
//! Trust flows from the key on the command line to the seal log (`history.rs`), from there to each index (`sealed.rs`),
//! and from an index to its file (`compare.rs`). `verdicts.rs` judges what differs, and `leftovers.rs` and `removals.rs`
//! what is extra or missing.

mod align;
mod compare;
mod history;
mod leftovers;
mod log;
mod matched;
mod removals;
mod report;
mod sealed;
mod verdicts;

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context as _, Result, bail};
use clap::Args;
use history::{Chains, History};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use log::{Log, Logs};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use report::{Report, Verdict};
use ringlog_index::seal::Word;

use crate::logs::{Indexes, Listings, Location, LocationOptions, resolved};
use crate::progress::Progress;
use crate::search::time;

/// A running daemon can rotate, prune or seal between two looks, so a finding counts only if it stays.
const ATTEMPTS_WHILE_RUNNING: u32 = 4;
const BETWEEN_ATTEMPTS: Duration = Duration::from_millis(700);
const MAX_KEY_FILE_BYTES: u64 = 4096;

#[derive(Args)]
pub struct SealKey {
    #[command(flatten)]
    pub location: LocationOptions,
}

#[derive(Args)]
pub struct Verify {
    #[command(flatten)]
    pub location: LocationOptions,

    /// The public key that `seal-key` printed when sealing began, or a file that holds it
    #[arg(long, value_name = "KEY", value_parser = word_or_file)]
    key: Word,

    /// A head of the seal log that the daemon has logged; the seal log must still reach it
    #[arg(long, value_name = "HEAD", value_parser = word_or_file)]
    head: Option<Word>,

    /// How many rotated files another program keeps, in place of the `external_keep` that was sealed
    #[arg(long, value_name = "N")]
    external_keep: Option<u32>,

    /// Accept that files are gone whose lines are all older than this, as after you have shortened their retention
    #[arg(long, value_name = "TIME", allow_hyphen_values = true, value_parser = instant)]
    removed_before: Option<i64>,

    /// Check only this output's files; it can be repeated
    #[arg(long, value_name = "NAME")]
    output: Vec<String>,

    /// Check only the log that is written at this path, with its rotated files; it can be repeated
    #[arg(long, value_name = "PATH")]
    file: Vec<PathBuf>,
}

/// What the check of each log needs.
struct Context<'a> {
    options: &'a Verify,
    location: &'a Location,
    history: &'a History,
    indexes: &'a Indexes,
    is_running: bool,
}

impl SealKey {
    pub fn run(&self, out: &mut impl Write) -> Result<()> {
        let state_dir = self.location.resolve()?.state_dir;
        let key = Chains::open(&state_dir)?
            .latest_key()
            .with_context(|| history::no_seal_log(&state_dir))?
            .context("cannot read the seal log")?;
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
        let context = Context { options: self, location, history, indexes, is_running };
        let listings = Listings::default();
        let logs = log::all(&context, &listings).context("cannot list the indexes")?;
        let is_open =
            |path: &PathBuf| reports.get(&Some(path.clone())).is_none_or(|it| it.verdict() != Verdict::Intact);
        let chosen = Vec::from_iter(self.choose(&logs)?.into_iter().filter(|log| is_open(&log.path)));
        let sizes = chosen.iter().flat_map(|log| listings.open(&log.path).0).map(|file| file.size);
        let mut progress = Progress::new("verifying".to_owned(), sizes.sum());
        for log in chosen {
            let (path, report) = (log.path.clone(), log.check(&context, &logs, &listings, &mut progress));
            let known = reports.entry(Some(path)).or_insert_with(|| report.clone());
            if report.verdict() <= known.verdict() {
                *known = report;
            }
        }
        Ok(())
    }

    fn choose<'a>(&self, logs: &'a Logs) -> Result<Vec<&'a Log<'a>>> {
        let files =
            self.file.iter().map(|file| Ok(resolved(&std::path::absolute(file)?))).collect::<Result<Vec<_>>>()?;
        if let Some(file) = files.iter().find(|file| logs.get(*file).is_none_or(|log| log.outputs.is_empty())) {
            bail!("no sealed log is written at {}; name the live file, and not a rotated one", file.display());
        }
        if let Some(name) = self.output.iter().find(|name| logs.values().all(|log| !log.outputs.contains(*name))) {
            bail!("no sealed file is of the output {name:?}");
        }
        let wants_all = files.is_empty() && self.output.is_empty();
        let is_wanted = |path, log: &Log| {
            wants_all || files.contains(path) || self.output.iter().any(|it| log.outputs.contains(it))
        };
        Ok(logs
            .iter()
            .filter(|(path, log)| !log.outputs.is_empty() && is_wanted(path, log))
            .map(|(_, log)| log)
            .collect())
    }
}

fn instant(text: &str) -> Result<i64, String> {
    let when = text.parse::<time::When>().map_err(|error| error.to_string())?;
    let range = time::range(Some(when), None, Timestamp::now(), &TimeZone::system());
    range.map(|range| *range.start()).map_err(|error| error.to_string())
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
