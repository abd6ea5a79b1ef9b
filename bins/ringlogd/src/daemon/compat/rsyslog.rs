//! rsyslogd's flags.

use std::path::{Path, PathBuf};

use clap::{ArgAction, Parser};
use ringlog_config::Dialect;
use ringlog_config::written::Names;

use super::{Families, Invocation, Options, invocation, notes};

const CONFIG: &str = "/etc/rsyslog.conf";
const PID_FILE: &str = "/var/run/rsyslogd.pid";

#[derive(Parser)]
#[command(name = "ringlogd", version, about = "ringlogd, with rsyslogd's flags", long_about = None)]
#[command(disable_version_flag = true, args_override_self = true)]
pub struct Flags {
    /// Stay in the foreground
    #[arg(short = 'n')]
    no_fork: bool,

    /// The config [default: /etc/rsyslog.conf]
    #[arg(short = 'f', value_name = "FILE")]
    file: Option<PathBuf>,

    /// The pid file, or NONE [default: /var/run/rsyslogd.pid]
    #[arg(short = 'i', value_name = "FILE")]
    pid: Option<PathBuf>,

    /// Above 0: check the config and exit
    #[arg(short = 'N', value_name = "LEVEL", default_value_t = 0)]
    check_level: u32,

    /// Look up no names
    #[arg(short = 'x')]
    no_dns: bool,

    #[command(flatten)]
    families: Families,

    /// No effect
    #[arg(short = 'd', short_aliases = ['C', 'D', 'q', 'Q', 'w'])]
    tuning: bool,

    /// No effect
    #[arg(short = 'M', short_alias = 'c', value_name = "VALUE")]
    tuning_value: Option<String>,

    /// Print the version
    #[arg(short = 'v', long, action = ArgAction::Version)]
    version: (),

    #[command(flatten)]
    own: Options,
}

impl Flags {
    pub fn invocation(self) -> Invocation {
        let Flags { own, families, no_dns, .. } = self;
        let config = self.file.or(own.config.clone()).unwrap_or_else(|| CONFIG.into());
        let dialect = own.dialect.unwrap_or(Dialect::Rsyslog);
        let write_pid_file = self.pid.as_deref() != Some(Path::new("NONE"));
        let is_tuned = self.tuning || self.tuning_value.is_some();
        let notes = notes([(is_tuned, "-C, -c, -D, -d, -M, -Q, -q and -w tune rsyslog, and have no effect here")]);
        let options = Options {
            foreground: own.foreground || self.no_fork,
            check: own.check || self.check_level > 0,
            pid_file: self.pid.or(own.pid_file.clone()).or(Some(PID_FILE.into())),
            ..own
        };
        let read = move |opener: &ringlog_config::Opener| {
            let mut translation = opener.read(&config, Some(dialect))?;
            families.apply(&mut translation);
            translation.notes.extend(notes.iter().cloned());
            if no_dns {
                translation.config.names = Names::default();
            }
            Ok(translation)
        };
        Invocation { write_pid_file, ..invocation(options, read) }
    }
}
