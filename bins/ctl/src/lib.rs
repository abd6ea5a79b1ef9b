//! `ringlogctl`: from the command line to one command.

mod client;
mod config;
mod dead_letters;
mod health;
mod logs;
mod options;
mod printer;
mod progress;
mod route;
mod search;
mod senders;
mod spool;
mod status;
mod tail;
mod text;
mod top;
mod verify;
mod viewer;

use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Parser;
use options::Command;
pub use options::Options;
use ringlog_config::plan::SignalAction;
use ringlog_ipc::control;
use text::say;

/// The exit statuses that LSB gives `status`.
const NOT_RUNNING: u8 = 3;
const UNKNOWN: u8 = 4;
const NEEDS_RESTART: u8 = 5;

pub fn main() -> ExitCode {
    let Options { run_dir, command } = Options::parse();
    let run_dir = client::find_run_dir(run_dir);
    let failure = match command {
        Command::Status { .. } => UNKNOWN,
        Command::Search(_) => search::FAILURE,
        Command::Verify(_) => 2,
        _ => 1,
    };
    // Its status is its verdict, even if nobody reads the rest.
    let may_end_early = !matches!(command, Command::Verify(_));
    let mut out = io::BufWriter::new(io::stdout());
    run(&run_dir, command, &mut out).unwrap_or_else(|error| {
        // The reader was `head`, or a pager.
        let bare = error.chain().next().and_then(|outermost| outermost.downcast_ref::<io::Error>());
        if may_end_early && bare.is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
            return ExitCode::SUCCESS;
        }
        let _ = out.flush();
        say(format_args!("{error:#}"));
        ExitCode::from(match error.root_cause().to_string() {
            _ if error.is::<client::NotRunning>() => NOT_RUNNING,
            cause if cause.ends_with(control::NEEDS_RESTART) => NEEDS_RESTART,
            _ => failure,
        })
    })
}

fn explain_upgrade(error: anyhow::Error) -> anyhow::Error {
    let is_too_old = error.to_string().ends_with(control::UNKNOWN_COMMAND);
    if is_too_old { anyhow::anyhow!("{error}; {}", control::NEEDS_RESTART) } else { error }
}

fn run(run_dir: &Path, mut command: Command, out: &mut impl Write) -> Result<ExitCode> {
    match &mut command {
        Command::Search(search) if search.file.is_empty() => search.location.take_run_dir(run_dir)?,
        Command::Verify(verify) => verify.location.take_run_dir(run_dir)?,
        Command::SealKey(seal_key) => seal_key.location.take_run_dir(run_dir)?,
        _ => {}
    }
    let send = |command| -> Result<()> {
        let warnings: Vec<String> = client::await_answer(run_dir, &client::begin(run_dir, &command)?)?;
        warnings.iter().for_each(say);
        Ok(())
    };
    match command {
        Command::Status { json } => return status::run(run_dir, json, out),
        Command::Health { strict } => return health::run(run_dir, strict, out),
        Command::Convert(convert) => return convert.run(out),
        Command::Search(search) => return search::run(&search, out),
        Command::Verify(verify) => return verify.run(out),
        Command::SealKey(seal_key) => seal_key.run(out)?,
        Command::Reload => send(control::Command::Reload).context("cannot reload")?,
        Command::Upgrade => send(control::Command::Upgrade).map_err(explain_upgrade)?,
        Command::Restart { pool } => send(control::Command::Restart(pool))?,
        Command::Top { interval } => top::run(run_dir, Duration::from_secs(interval))?,
        Command::Tail(tail) => tail::run(run_dir, tail, out)?,
        Command::Route(arrival) => route::run(&arrival, out)?,
        Command::Spool { state_dir, command } => spool::run(run_dir, state_dir.as_deref(), command, out)?,
        Command::DeadLetters { state_dir, command } => dead_letters::run(run_dir, state_dir.as_deref(), command, out)?,
        Command::Senders(senders) => senders.run(run_dir, out)?,
        Command::Metrics => out.write_all(ringlog_ipc::metrics::metrics(&client::status(run_dir)?).as_bytes())?,
        Command::Reopen => send(control::Command::Act(SignalAction::Reopen))?,
        Command::Rotate => send(control::Command::Act(SignalAction::Rotate))?,
        Command::Flush => send(control::Command::Act(SignalAction::FlushSpools))?,
    }
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}
