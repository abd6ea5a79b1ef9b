//! Other daemons' flags, so that their init scripts start ringlogd unchanged. Its own long flags work beside them.

mod busybox;
mod rsyslog;
mod sysklogd;
mod syslog_ng;

use std::ffi::OsString;
use std::path::Path;

use clap::{Args, Parser};
use ringlog_config::{Error, Opener, Translation};

use super::invocation::Invocation;
use super::options::Options;

/// None when the command line is ringlogd's own.
pub fn translate(arguments: Vec<OsString>) -> Option<Invocation> {
    // busybox's program is named syslogd too, and its letters mean other things, so it has to be asked for.
    if arguments.iter().skip(1).any(|argument| argument == "--busybox") {
        return Some(busybox::Flags::parse_from(arguments).invocation());
    }
    match Path::new(arguments.first()?).file_name()?.to_str()? {
        "rsyslogd" => Some(rsyslog::Flags::parse_from(arguments).invocation()),
        "syslogd" => Some(sysklogd::Flags::parse_from(arguments).invocation()),
        "syslog-ng" => Some(syslog_ng::Flags::parse_from(arguments).invocation()),
        _ => None,
    }
}

/// `read` runs again at each reload.
fn invocation(options: Options, read: impl Fn(&Opener) -> Result<Translation, Error> + 'static) -> Invocation {
    Invocation::reading(options, std::rc::Rc::new(move |opener| Ok(read(opener)?)))
}

#[derive(Args, Clone, Copy)]
struct Families {
    /// Listen only on IPv4
    #[arg(short = '4')]
    ipv4: bool,

    /// Listen only on IPv6
    #[arg(short = '6')]
    ipv6: bool,
}

impl Families {
    fn apply(self, translation: &mut Translation) {
        if self.ipv4 != self.ipv6 {
            translation.retain_listeners(|address| address.is_ipv4() == self.ipv4);
        }
    }
}

/// A note for each flag that was given and has no effect.
fn notes<const N: usize>(flags: [(bool, &str); N]) -> Vec<String> {
    flags.into_iter().filter(|(is_given, _)| *is_given).map(|(_, note)| format!("command line: {note}")).collect()
}
