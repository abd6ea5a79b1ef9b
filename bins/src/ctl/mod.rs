//! `ringlogctl`: from the command line to one command.

mod client;
mod options;
mod status;
mod text;

use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Parser;
use ringlog_config::plan::SignalAction;

pub use options::Options;

use crate::supervisor::control;
use options::Command;

/// The exit statuses that LSB gives `status`.
const NOT_RUNNING: u8 = 3;
const UNKNOWN: u8 = 4;

pub fn main() -> ExitCode {
    let Options { run_dir, command } = Options::parse();
    let failure = if matches!(command, Command::Status { .. }) { UNKNOWN } else { 1 };
    let mut out = io::BufWriter::new(io::stdout());
    run(&run_dir, command, &mut out).unwrap_or_else(|error| {
        // The reader was `head`, or a pager.
        if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
            return ExitCode::SUCCESS;
        }
        let _ = out.flush();
        remark(format_args!("{error:#}"));
        ExitCode::from(if error.is::<client::NotRunning>() { NOT_RUNNING } else { failure })
    })
}

fn run(run_dir: &Path, command: Command, out: &mut impl Write) -> Result<ExitCode> {
    let order = |command| client::call::<Vec<String>>(run_dir, &command);
    match command {
        Command::Status { json } => return status::run(run_dir, json, out),
        Command::Reload => {
            let warnings = order(control::Command::Reload).context("cannot reload")?;
            warnings.iter().for_each(|warning| remark(format_args!("warning: {warning}")));
        }
        Command::Reopen => _ = order(control::Command::Act(SignalAction::Reopen))?,
        Command::Rotate => _ = order(control::Command::Act(SignalAction::Rotate))?,
        Command::Flush => _ = order(control::Command::Act(SignalAction::FlushSpools))?,
    }
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}

/// Writes to standard error, which may be a broken pipe too.
fn remark(text: std::fmt::Arguments) {
    let _ = writeln!(io::stderr(), "ringlogctl: {text}");
}

/// Forgives a write that failed because its reader had gone.
fn unless_unread(written: io::Result<()>) -> io::Result<()> {
    written.or_else(|error| if error.kind() == io::ErrorKind::BrokenPipe { Ok(()) } else { Err(error) })
}
