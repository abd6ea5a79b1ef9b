//! `ringlogctl`'s command line, from which its help, man page and completions are made.

use std::path::PathBuf;

use clap::{Parser, Subcommand};

use super::config::Convert;
use super::dead_letters::DeadLetterCommand;
use super::route::Arrival;
use super::search::Search;
use super::senders::Senders;
use super::spool::SpoolCommand;
use super::tail::Tail;
use super::verify::{SealKey, Verify};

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
    // syslog-ng's init scripts wait for `syslog-ng-ctl stats`, which a link to this program can then answer.
    #[command(alias = "stats")]
    Status {
        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },
    /// Say whether the daemon is working, for a container's health check
    ///
    /// It exits with 0 if the supervisor answers and no child is waiting to be restarted, and otherwise with 1.
    Health {
        /// Also fail for an input or output that is not working, a refused reload, or a part of the config left out
        #[arg(long)]
        strict: bool,
    },
    /// Watch the pipeline live: rates, queue fill and the loudest senders
    ///
    /// q quits, and the arrow keys scroll. The senders' rates are estimated from a sample.
    Top {
        /// The time between updates, from 1 to 3600
        #[arg(long, value_name = "SECONDS", default_value_t = 1, value_parser = clap::value_parser!(u64).range(1..=3600))]
        interval: u64,
    },
    /// Print messages as they arrive
    ///
    /// They are shown after their input's filters, whether or not an output takes them. A slow viewer loses lines, is
    /// told how many on standard error, and slows nothing down.
    ///
    /// Each filter may be repeated, and then one of its values must match. Different filters must all match.
    Tail(Tail),
    /// Search the log files, live, rotated and compressed, in order of receipt
    ///
    /// It prints lines as they stand in the files, and a record once even if several files took it. It needs no
    /// daemon, and any user can search the files that it may read. As grep does, it exits with 0 if a line matched, 1 if
    /// none did, and 2 after an error.
    ///
    /// A selection may be repeated, and then one of its values must match. Different selections must all match.
    Search(Box<Search>),
    /// Check that sealed log files are what the daemon wrote
    ///
    /// It names the file, lines and time of each change, lists what retention has removed, and says up to when the logs
    /// are proven. It needs no daemon, and works on a copy with the public key alone. It exits with 0 (intact),
    /// 1 (changed) or 2 (cannot tell).
    Verify(Verify),
    /// Print the public key that `verify` needs
    ///
    /// Keep it on another machine from the first start on. After a break-in, this command proves nothing.
    SealKey(SealKey),
    /// Show how a message would be parsed, filtered and written
    ///
    /// It reads the config, needs no daemon, and sends nothing.
    Route(Arrival),
    /// Read the config again and reopen files, losing nothing
    ///
    /// It returns once the change is complete. A refused config leaves the old one in force; the error is printed,
    /// and files are reopened all the same.
    Reload,
    /// Move to the binary that is installed now, without closing a socket or a plain connection
    ///
    /// It also applies the config, and returns once every process runs the new binary. If that binary is broken or
    /// refuses the config, the old one goes on, and the command exits with 1. It exits with 5 where only a restart
    /// can do the upgrade.
    Upgrade,
    /// Reopen files, and read certificates again
    Reopen,
    /// Rotate every file output that has a `rotate` setting, now
    ///
    /// It returns once the files are renamed, and fails if one cannot be, or if no output has `rotate`.
    Rotate,
    /// Try every unreachable destination now, and sync the spools
    Flush,
    /// Replace the processes of a pool, losing nothing
    ///
    /// A reader of streams starts afresh in the same process, so that its connections stay open.
    Restart {
        /// A pool as `status` shows it: 'worker.local', 'local' for every role, or 'worker.local.0' for one process
        pool: String,
    },
    /// List, print or discard what waits for delivery
    ///
    /// It works whether or not the daemon is running.
    Spool {
        /// The state_dir of a daemon that is stopped [default: that of the default config]
        #[arg(long, value_name = "DIR", global = true)]
        state_dir: Option<PathBuf>,
        #[command(subcommand)]
        command: SpoolCommand,
    },
    /// List, print, send again or delete the records that destinations have refused
    ///
    /// It works whether or not the daemon is running.
    DeadLetters {
        /// The state_dir of a daemon that is stopped [default: that of the default config]
        #[arg(long, value_name = "DIR", global = true)]
        state_dir: Option<PathBuf>,
        #[command(subcommand)]
        command: DeadLetterCommand,
    },
    /// List the hosts that send to the network inputs, or forget some
    ///
    /// It shows when each was last heard, its rate over about the last minute, and its drops. It works whether or not
    /// the daemon is running.
    Senders(Senders),
    /// Print the counters in Prometheus text format
    ///
    /// When no daemon answers it prints `ringlogd_up 0`, and still exits with 0.
    Metrics,
    /// Print an rsyslog, syslog-ng or sysklogd config as RON
    Convert(Convert),
}
