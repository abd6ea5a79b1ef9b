//! `ringlogd`'s own flags.

use std::path::PathBuf;

use clap::Parser;
use ringlog_config::{Dialect, Overrides};

/// A crash-proof, sandboxed syslog daemon.
///
/// HUP reloads the config and reopens files. TERM and INT deliver what is queued, and stop.
#[derive(Clone, Debug, Default, Parser)]
#[command(name = "ringlogd", version)]
pub struct Options {
    /// The config [default: /etc/ringlogd/ringlogd.ron, or else a built-in one]
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,

    /// The config's language: ron, rsyslog, syslog-ng or sysklogd [default: by the file's name]
    #[arg(long, value_name = "NAME")]
    pub dialect: Option<Dialect>,

    /// Stay in the foreground, and show the daemon's own messages on standard error too. PID 1 always does
    #[arg(long)]
    pub foreground: bool,

    /// Check the config, print the plan of processes and queues, and exit with 0 or 78
    #[arg(long)]
    pub check: bool,

    /// The directory for rings and the control socket, in place of the config's
    #[arg(long, value_name = "DIR")]
    pub run_dir: Option<PathBuf>,

    /// The directory for spools, in place of the config's
    #[arg(long, value_name = "DIR")]
    pub state_dir: Option<PathBuf>,

    /// Listen here instead of on /dev/log
    #[arg(long, value_name = "PATH")]
    pub socket: Option<PathBuf>,

    /// The pid file [default: ringlogd.pid in run_dir]
    #[arg(long, value_name = "PATH")]
    pub pid_file: Option<PathBuf>,

    /// Index and seal every log file, whatever the config says, for `ringlogctl search` and `ringlogctl verify`
    #[arg(long)]
    pub seal: bool,

    /// Run with no root and no config: from DIR/log.sock and 127.0.0.1:5514 into DIR/messages
    #[arg(long, value_name = "DIR", conflicts_with_all = ["config", "dialect"])]
    pub standalone: Option<PathBuf>,
}

impl Options {
    pub fn overrides(&self) -> Overrides {
        let Options { run_dir, state_dir, socket, dialect, .. } = self.clone();
        Overrides { run_dir, state_dir, socket, dialect }
    }
}
