//! The flags of busybox's syslogd.

use std::path::{Path, PathBuf};

use clap::{Parser, value_parser};
use ringlog_config::busybox;
use ringlog_config::written::Size;

use super::sysklogd::{CONFIG, PID_FILE};
use super::{Invocation, Options, invocation, notes};

#[derive(Parser)]
#[command(name = "ringlogd", version, about = "ringlogd, with the flags of busybox's syslogd", long_about = None)]
#[command(args_override_self = true)]
pub struct Flags {
    /// Take these flags
    #[arg(long, conflicts_with = "dialect")]
    busybox: bool,

    /// Stay in the foreground
    #[arg(short = 'n')]
    no_fork: bool,

    /// Rules of a selector and a file each [default: /etc/syslog.conf, if there is one]
    #[arg(short = 'f', value_name = "FILE")]
    rules: Option<PathBuf>,

    /// The file for what no rule takes; - is standard output
    #[arg(short = 'O', value_name = "FILE", default_value = "/var/log/messages")]
    file: PathBuf,

    /// That file gets only severities below this number
    #[arg(short = 'l', value_name = "N", default_value_t = 8, value_parser = value_parser!(u8).range(1..=8))]
    level: u8,

    /// Leave the host and the priority out of each line
    #[arg(short = 'S')]
    short_lines: bool,

    /// Stamp messages on receipt
    #[arg(short = 't')]
    ignore_timestamps: bool,

    /// Rotate files at this size, or never with 0
    #[arg(short = 's', value_name = "KIB", default_value_t = 200)]
    rotate_size: u32,

    /// Rotated files to keep
    #[arg(short = 'b', value_name = "N", default_value_t = 1)]
    rotate_count: u32,

    /// Forward over UDP, and write no file; may be repeated
    #[arg(short = 'R', value_name = "HOST:PORT")]
    remotes: Vec<String>,

    /// Write files as well as forwarding
    #[arg(short = 'L')]
    also_local: bool,

    /// Count repeats instead of writing them
    #[arg(short = 'D')]
    drop_repeats: bool,

    /// No effect
    #[arg(short = 'm', value_name = "MINUTES")]
    mark: Option<u32>,

    #[arg(short = 'C', short_alias = 'K', hide = true, num_args = 0..=1, default_missing_value = "", value_parser = refuse_memory)]
    memory: Option<String>,

    #[command(flatten)]
    own: Options,
}

fn refuse_memory(_: &str) -> Result<String, &'static str> {
    Err("logging to memory (-C, -K) is not supported; name a file on a tmpfs with -O")
}

impl Flags {
    pub fn invocation(self) -> Invocation {
        let Flags { own, file, .. } = self;
        let file = if file == Path::new("-") { "/dev/stdout".into() } else { file };
        let notes = notes([(self.mark.is_some_and(|minutes| minutes > 0), "-m has no effect, as in busybox")]);
        let flags = busybox::Flags {
            config: self.rules.or(own.config.clone()).or(Some(CONFIG.into()).filter(|path: &PathBuf| path.exists())),
            file: (self.remotes.is_empty() || self.also_local).then_some(file),
            level: self.level,
            short_lines: self.short_lines,
            ignore_timestamps: self.ignore_timestamps,
            drop_repeats: self.drop_repeats,
            rotate_size: Size(u64::from(self.rotate_size) << 10),
            rotate_count: self.rotate_count,
            remotes: self.remotes,
        };
        let pid_file = own.pid_file.clone().or(Some(PID_FILE.into()));
        invocation(Options { foreground: own.foreground || self.no_fork, pid_file, ..own }, move |opener| {
            let mut translation = busybox::read_with(opener, &flags)?;
            translation.notes.extend(notes.iter().cloned());
            Ok(translation)
        })
    }
}
