//! `ringlogctl`.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::{Parser, Subcommand};
use ringlog_sys::watch::wait_readable;

use crate::protocol::wire;
use crate::status::{DaemonState, Status};
use crate::supervisor::{control, instance};

/// Asks about and controls a running ringlogd.
#[derive(Parser)]
#[command(name = "ringlogctl", version)]
pub struct Options {
    #[arg(long, value_name = "DIR", global = true, default_value = ringlog_config::DEFAULT_RUN_DIR)]
    run_dir: PathBuf,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Status {
        #[arg(long)]
        json: bool,
    },
}

pub fn main() -> ExitCode {
    let Options { run_dir, command: Command::Status { json } } = Options::parse();
    match status(&run_dir) {
        Ok(status) => {
            println!(
                "{}",
                if json { serde_json::to_string(&status).unwrap_or_default() } else { format!("{status:#?}") }
            );
            ExitCode::from(match status.state {
                DaemonState::Dead => 1,
                DaemonState::Stopped => 3,
                _ => 0,
            })
        }
        Err(error) => {
            eprintln!("ringlogctl: {error:#}");
            ExitCode::from(4)
        }
    }
}

fn status(run_dir: &Path) -> Result<Status> {
    let alive = instance::holder(run_dir).with_context(|| format!("cannot look into {}", run_dir.display()))?.is_some();
    let ask = || -> Option<Status> {
        let channel = control::connect(run_dir).ok()?;
        wire::send(&channel, &control::Command::Status, &[]).ok()?;
        wait_readable(&channel, Duration::from_secs(2)).ok()?;
        Some(wire::receive(&channel, 1).ok()??.0)
    };
    if let Some(status) = alive.then(ask).flatten() {
        return Ok(status);
    }
    let Ok(name) = std::fs::read_to_string(run_dir.join(instance::BOARD_NOTE)) else { return Ok(Status::default()) };
    let posted = ringlog_sys::board::read(name.trim(), run_dir.metadata()?.uid()).ok();
    let last: Status = posted.and_then(|text| serde_json::from_slice(&text).ok()).unwrap_or_default();
    Ok(Status { state: if alive { DaemonState::Unresponsive } else { DaemonState::Dead }, ..last })
}
