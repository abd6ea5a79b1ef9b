//! `dead-letters list`, `cat`, `resend` and `drop`: the records that destinations have refused.

mod files;
mod resend;

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use clap::Subcommand;
use files::Files;
use ringlog_ipc::dead_letters::Letter;
use serde_json::json;

use crate::spool::store::Store;
use crate::text::{Table, counted, local_time, or_dash, safe, say, size};

const NO_REASON: &str = "it kept making handlers fail";
const MAX_LISTED_REASON_BYTES: usize = 100;

#[derive(Subcommand)]
pub enum DeadLetterCommand {
    /// List the outputs that have dead letters
    List,
    /// Print an output's dead letters, each with the reason
    Cat {
        output: String,
        /// Print one JSON object for each
        #[arg(long)]
        json: bool,
    },
    /// Send an output's dead letters again, as its config is now
    ///
    /// It waits for the outcome, and exits with 1 if any is refused again or the output cannot deliver. A daemon that
    /// is stopped sends them at its next start.
    Resend { output: String },
    /// Delete an output's dead letters, for good
    Drop { output: String },
}

pub fn run(run_dir: &Path, state_dir: Option<&Path>, command: DeadLetterCommand, out: &mut impl Write) -> Result<()> {
    use DeadLetterCommand::*;
    let stores = Store::all(run_dir, state_dir)?;
    let mut all = Files::all(&stores)?;
    if let Cat { output, .. } | Resend { output } | Drop { output } = &command {
        all.retain(|files| files.output == *output);
        ensure!(!all.is_empty(), "no output {output:?} has dead letters; `ringlogctl dead-letters list` has the names");
    }
    match command {
        List => list(all.iter(), out),
        Cat { json, .. } => all.iter().try_for_each(|files| files.each(|letter| print(letter, json, out))),
        Resend { .. } => all.iter().try_for_each(|files| resend::run(files, &stores, out)),
        Drop { output } => {
            let mut count = 0;
            for files in &all {
                if files.is_resending() && stores.iter().any(|store| store.status.is_some()) {
                    say("some were being sent again; what the output has read is still sent, unless you restart it");
                }
                count += resend::keys(files)?.len() as u64;
                for (_, path) in files.paths() {
                    std::fs::remove_file(&path).with_context(|| format!("cannot remove {}", path.display()))?;
                }
            }
            Ok(writeln!(out, "deleted {} of {output}", counted(count, "dead letter"))?)
        }
    }
}

fn list<'a>(all: impl Iterator<Item = &'a Files>, out: &mut impl Write) -> Result<()> {
    let (mut table, mut is_empty) =
        (Table::new(&["OUTPUT", ">LETTERS", ">SIZE", "STATE", "LATEST", "ITS REASON"]), true);
    for files in all {
        let (mut count, mut latest) = (0u64, None);
        files.each(|letter| {
            (count, latest) = (count + 1, Some((refused_at(letter), reason(letter).to_owned())));
            Ok(())
        })?;
        let Some((time, reason)) = latest else { continue };
        let bytes = files.paths().iter().filter_map(|(_, path)| path.metadata().ok()).map(|it| it.len()).sum();
        let state = if files.is_resending() { "resending" } else { "kept" };
        let reason = &reason[..reason.floor_char_boundary(MAX_LISTED_REASON_BYTES)];
        table.row(&[&files.output, &count, &size(bytes), &state, &time, &reason]);
        is_empty = false;
    }
    Ok(if is_empty { writeln!(out, "there are no dead letters") } else { write!(out, "{table}") }?)
}

fn print(letter: &Letter, as_json: bool, out: &mut impl Write) -> Result<()> {
    if as_json {
        let (refused, text) =
            (Some(&letter.refused).filter(|time| !time.is_empty()), String::from_utf8_lossy(&letter.text));
        return Ok(writeln!(
            out,
            "{}",
            json!({"refused": refused, "id": letter.id(), "reason": reason(letter), "text": text})
        )?);
    }
    let (time, id) = (refused_at(letter), or_dash(letter.id()));
    Ok(writeln!(out, "{time} {id} {}\n  {}", safe(reason(letter)), safe(&letter.text))?)
}

fn refused_at(letter: &Letter) -> String {
    or_dash(letter.refused.parse().ok().map(|time: jiff::Timestamp| local_time(time.as_second())))
}

fn reason(letter: &Letter) -> &str {
    if letter.reason.is_empty() { NO_REASON } else { &letter.reason }
}
