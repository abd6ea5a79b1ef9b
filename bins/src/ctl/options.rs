//! `ringlogctl`'s command line, from which its help, man page and completions are made.

use std::path::PathBuf;

use clap::{Parser, Subcommand};

/// Asks about and controls ringlogd.
///
/// Only root and the daemon's owner can use it on a daemon. A command exits with 0 once it has taken effect, 1 when
/// it fails or is refused, 2 for a bad command line, and 3 when it needs a daemon and none is running.
#[derive(Parser)]
#[command(name = "ringlogctl", version)]
pub struct Options {
    /// The run_dir of the ringlogd or ringlog-pipe in question
    #[arg(long, value_name = "DIR", global = true, default_value = ringlog_config::DEFAULT_RUN_DIR)]
    pub(super) run_dir: PathBuf,
    #[command(subcommand)]
    pub(super) command: Command,
}

#[derive(Subcommand)]
pub(super) enum Command {
    /// Show processes, restarts, queues, drops and each output's state
    ///
    /// After a crash it shows the last known state. It exits with 0 (running), 1 (dead), 3 (stopped) or 4 (unknown).
    Status {
        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },
    /// Read the config again and reopen files, losing nothing
    ///
    /// It returns once the change is complete. A refused config leaves the old one in force; the error is printed,
    /// and files are reopened all the same.
    Reload,
    /// Reopen files, and read certificates again
    Reopen,
    /// Rotate every file output that has a `rotate` setting, now
    Rotate,
    /// Try every unreachable destination now, and sync the spools
    Flush,
}
