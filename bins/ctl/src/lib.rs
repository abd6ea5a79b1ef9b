//! `ringlogctl`: from the command line to one command.

mod client;
mod convert;
mod options;
mod printer;
mod route;
mod spool;
mod status;
mod tail;
mod text;
mod top;
mod viewer;

use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Parser;
use ringlog_config::plan::{Plan, SignalAction};
use ringlog_config::{DEFAULT_CONFIG, Dialect, Overrides, builtin};

pub use options::Options;

use options::Command;
use ringlog_ipc::control;

/// The exit statuses that LSB gives `status`.
const NOT_RUNNING: u8 = 3;
const UNKNOWN: u8 = 4;

pub fn main() -> ExitCode {
    let Options { run_dir, command } = Options::parse();
    let run_dir = client::find_run_dir(run_dir);
    let failure = if matches!(command, Command::Status { .. }) { UNKNOWN } else { 1 };
    let mut out = io::BufWriter::new(io::stdout());
    run(&run_dir, command, &mut out).unwrap_or_else(|error| {
        // The reader was `head`, or a pager.
        let bare = error.chain().next().and_then(|outermost| outermost.downcast_ref::<io::Error>());
        if bare.is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
            return ExitCode::SUCCESS;
        }
        let _ = out.flush();
        remark(format_args!("{error:#}"));
        ExitCode::from(if error.is::<client::NotRunning>() { NOT_RUNNING } else { failure })
    })
}

fn run(run_dir: &Path, command: Command, out: &mut impl Write) -> Result<ExitCode> {
    let order = |command| -> Result<()> {
        let remarks: Vec<String> = client::call(run_dir, &command)?;
        remarks.iter().for_each(|text| remark(format_args!("{text}")));
        Ok(())
    };
    match command {
        Command::Status { json } => return status::run(run_dir, json, out),
        Command::Convert(convert) => return convert.run(out),
        Command::Reload => order(control::Command::Reload).context("cannot reload")?,
        Command::Restart { pool } => order(control::Command::Restart(pool))?,
        Command::Top { interval } => top::run(run_dir, Duration::from_secs(interval))?,
        Command::Tail { selector, input, format } => tail::run(run_dir, selector, &input, format, out)?,
        Command::Route(arrival) => route::run(&arrival, out)?,
        Command::Spool { state_dir, command } => spool::run(run_dir, state_dir.as_deref(), command, out)?,
        Command::Metrics => out.write_all(ringlog_ipc::metrics::metrics(&client::status(run_dir)?).as_bytes())?,
        Command::Reopen => order(control::Command::Act(SignalAction::Reopen))?,
        Command::Rotate => order(control::Command::Act(SignalAction::Rotate))?,
        Command::Flush => order(control::Command::Act(SignalAction::FlushSpools))?,
    }
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}

/// The plan that the daemon would make.
fn load_plan(config: Option<&Path>, dialect: Option<Dialect>) -> Result<Plan> {
    let config = match config.or(Some(Path::new(DEFAULT_CONFIG)).filter(|path| path.symlink_metadata().is_ok())) {
        Some(path) => ringlog_config::Opener::default().read(path, dialect)?,
        None => builtin::system().into(),
    };
    let (plan, missing) = config.plan_without_missing(&Overrides::default())?;
    missing.iter().for_each(|missing| remark(format_args!("{missing}")));
    Ok(plan)
}

/// Writes to standard error, which may be a broken pipe too.
fn remark(text: std::fmt::Arguments) {
    let _ = writeln!(io::stderr(), "ringlogctl: {text}");
}

/// Forgives a write that failed because its reader had gone.
fn unless_unread(written: io::Result<()>) -> io::Result<()> {
    written.or_else(|error| if error.kind() == io::ErrorKind::BrokenPipe { Ok(()) } else { Err(error) })
}
