//! syslog-ng's flags.

use std::path::PathBuf;

use clap::{CommandFactory, Parser, ValueEnum};
use ringlog_config::Dialect;

use super::{Invocation, Options, invocation, notes};

const CONFIG: &str = "/etc/syslog-ng/syslog-ng.conf";
const PID_FILE: &str = "/var/run/syslog-ng.pid";

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum ProcessMode {
    Foreground,
    Background,
    SafeBackground,
}

#[derive(Parser)]
#[command(name = "ringlogd", version, about = "ringlogd, with syslog-ng's flags", long_about = None)]
#[command(args_override_self = true)]
pub struct Flags {
    /// Stay in the foreground
    #[arg(short = 'F')]
    no_fork: bool,

    /// Whether to stay in the foreground
    #[arg(long, value_name = "MODE")]
    process_mode: Option<ProcessMode>,

    /// The config [default: /etc/syslog-ng/syslog-ng.conf]
    #[arg(short = 'f', long, value_name = "FILE")]
    cfgfile: Option<PathBuf>,

    /// The pid file [default: /var/run/syslog-ng.pid]
    #[arg(short = 'p', long, value_name = "FILE")]
    pidfile: Option<PathBuf>,

    /// Check the config and exit
    #[arg(short = 's', long)]
    syntax_only: bool,

    /// The owner of new files, and the account of programs
    #[arg(short = 'u', long, alias = "uid")]
    user: Option<String>,

    /// The group of new files
    #[arg(short = 'g', long, alias = "gid")]
    group: Option<String>,

    /// Stay in the foreground, and show the daemon's own messages on standard error
    #[arg(short = 'd', long)]
    debug: bool,

    /// No effect
    #[arg(short = 'v', long, short_aliases = ['e', 't', 'r'])]
    #[arg(aliases = ["stderr", "trace", "startup-debug", "no-caps", "enable-core", "no-module-discovery"])]
    verbose: bool,

    /// No effect
    #[arg(short = 'R', long, short_alias = 'c', value_name = "VALUE")]
    #[arg(aliases = ["control", "caps", "fd-limit", "worker-threads", "module-path", "log-level"])]
    persist_file: Option<String>,

    /// Refused
    #[arg(short = 'C', long, value_name = "DIR")]
    chroot: Option<PathBuf>,

    #[command(flatten)]
    own: Options,
}

impl Flags {
    pub fn invocation(self) -> Invocation {
        let Flags { own, user, group, .. } = self;
        if self.chroot.is_some() {
            let advice = "--chroot is not supported, since each child has a sandbox; remove it, and give whole paths";
            Self::command().error(clap::error::ErrorKind::UnknownArgument, advice).exit();
        }
        let config = self.cfgfile.or(own.config.clone()).unwrap_or_else(|| CONFIG.into());
        let dialect = own.dialect.unwrap_or(Dialect::SyslogNg);
        let [user, group] = [user, group].map(|name| name.filter(|name| name != "root" && name != "0"));
        let notes = notes([
            (self.verbose || self.persist_file.is_some(), "the flags that tune syslog-ng have no effect here"),
            (
                user.is_some(),
                "new files and programs get the account of --user; ringlogd's own children run as the user ringlogd",
            ),
        ]);
        let options = Options {
            foreground: own.foreground
                || self.no_fork
                || self.debug
                || self.process_mode == Some(ProcessMode::Foreground),
            check: own.check || self.syntax_only,
            pid_file: self.pidfile.or(own.pid_file.clone()).or(Some(PID_FILE.into())),
            ..own
        };
        invocation(options, move |opener| {
            let mut translation = opener.read(&config, Some(dialect))?;
            translation.notes.extend(notes.iter().cloned());
            translation.run_as(user.as_deref(), group.as_deref());
            Ok(translation)
        })
    }
}
