//! Timing the programs that read logs.

use std::fs::File;
use std::process::{Command, Stdio};
use std::time::Instant;

use crate::harness::{Daemon, Scratch, find_program};

pub struct Answer {
    pub code: Option<i32>,
    pub lines: Vec<String>,
    pub milliseconds: f64,
    /// These two come from GNU time, and are NaN without it.
    pub cpu_milliseconds: f64,
    pub peak_megabytes: f64,
}

/// `ringlogctl SUBCOMMAND`, for a daemon whose config names its `state_dir`.
pub fn ringlogctl(daemon: &Daemon, subcommand: &str) -> Command {
    let mut command = daemon.ctl_command();
    command.arg(subcommand).arg("--config").arg(&daemon.config_path);
    command
}

/// Runs `command` in the C locale, where grep is fastest. It writes to a file, since grep stops early for `/dev/null`.
pub fn timed(scratch: &Scratch, command: &Command) -> Answer {
    let mut timed = Command::new(command.get_program());
    if let Some(time) = find_program("time") {
        timed = Command::new(time);
        timed.args(["--quiet", "--format", "%U %S %M", "--output"]).arg(scratch.path("usage"));
        timed.arg(command.get_program());
    }
    timed.args(command.get_args()).env("LC_ALL", "C").stdin(Stdio::null());
    timed.stdout(File::create(scratch.path("answer")).unwrap()).stderr(File::create(scratch.path("errors")).unwrap());
    let start = Instant::now();
    let code = timed.status().unwrap().code();
    let milliseconds = start.elapsed().as_secs_f64() * 1e3;
    eprint!("{}", scratch.read("errors"));
    let usage = scratch.read("usage");
    let field = |index| usage.split_whitespace().nth(index).and_then(|it| it.parse().ok()).unwrap_or(f64::NAN);
    let (cpu_milliseconds, peak_megabytes) = (((field(0) + field(1)) * 1e3).round(), field(2) / 1024.0);
    Answer { code, lines: scratch.lines("answer"), milliseconds, cpu_milliseconds, peak_megabytes }
}
