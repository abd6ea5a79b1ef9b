//! The flags of busybox's syslogd.

use std::path::{Path, PathBuf};

use clap::{Parser, value_parser};
use ringlog_config::written::{Destination, Rotate, Size};
use ringlog_config::{Translation, busybox};

use super::sysklogd::{CONFIG, PID_FILE};
use super::{Invocation, Options, invocation, notes};

/// Takes the place of the shared memory of `-C`.
const MEMORY_FILE: &str = "/run/log/messages";
/// Whether busybox rotates by default is chosen when it is built. Alpine's does, and Debian's does not.
const ALPINE_RELEASE: &str = "/etc/alpine-release";
const DEFAULT_ROTATE_KIB: u32 = 200;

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

    /// Rotate files at this size, or never with 0 [default: 200 with -b or on Alpine, or else 0]
    #[arg(short = 's', value_name = "KIB")]
    rotate_size: Option<u32>,

    /// Rotated files to keep [default: 1]
    #[arg(short = 'b', value_name = "N")]
    rotate_count: Option<u32>,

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

    /// In place of -O, keep the last so many KiB in /run/log/messages and messages.0 [default: 64]
    #[arg(short = 'C', value_name = "KIB", num_args = 0..=1, default_missing_value = "64", value_parser = value_parser!(u32).range(4..))]
    memory: Option<u32>,

    #[arg(short = 'K', hide = true, num_args = 0..=1, default_missing_value = "", value_parser = refuse_kernel_buffer)]
    kernel_buffer: Option<String>,

    #[command(flatten)]
    own: Options,
}

fn refuse_kernel_buffer(_: &str) -> Result<String, &'static str> {
    Err("logging to the kernel's buffer is not supported; -C keeps the last lines in memory")
}

/// The rotated file alone holds as much as busybox's buffer would.
fn limit_memory_file(translation: &mut Translation, kib: u32) {
    for output in translation.config.outputs.values_mut() {
        if let Destination::File(file) = &mut output.to
            && file.path == MEMORY_FILE
        {
            file.rotate = Some(Rotate::numbered(Size(u64::from(kib) << 10), 1));
        }
    }
}

impl Flags {
    pub fn invocation(self) -> Invocation {
        let Flags { own, file, memory, .. } = self;
        let file = if memory.is_some() { MEMORY_FILE.into() } else { file };
        let file = if file == Path::new("-") { "/dev/stdout".into() } else { file };
        let rotates = self.rotate_count.is_some() || Path::new(ALPINE_RELEASE).exists();
        let rotate_kib = self.rotate_size.or(rotates.then_some(DEFAULT_ROTATE_KIB));
        let is_local = self.remotes.is_empty() || self.also_local;
        let notes = notes([
            (self.mark.is_some_and(|minutes| minutes > 0), "-m has no effect, as in busybox"),
            (
                is_local && memory.is_some(),
                &format!("-C keeps the last lines in {MEMORY_FILE}, which logread does not read"),
            ),
            (
                is_local && memory.is_none() && rotate_kib.is_none() && !file.starts_with("/dev"),
                "files are not rotated, as with Debian's busybox; most other builds act as if given -s 200",
            ),
        ]);
        let flags = busybox::Flags {
            config: self.rules.or(own.config.clone()).or(Some(CONFIG.into()).filter(|path: &PathBuf| path.exists())),
            file: is_local.then_some(file),
            level: self.level,
            short_lines: self.short_lines,
            ignore_timestamps: self.ignore_timestamps,
            drop_repeats: self.drop_repeats,
            rotate_size: Size(u64::from(rotate_kib.unwrap_or(0)) << 10),
            rotate_count: self.rotate_count.unwrap_or(1),
            remotes: self.remotes,
        };
        let pid_file = own.pid_file.clone().or(Some(PID_FILE.into()));
        invocation(Options { foreground: own.foreground || self.no_fork, pid_file, ..own }, move |opener| {
            let mut translation = busybox::read_with(opener, &flags)?;
            memory.inspect(|&kib| limit_memory_file(&mut translation, kib));
            translation.notes.extend(notes.iter().cloned());
            Ok(translation)
        })
    }
}
