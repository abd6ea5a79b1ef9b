//! The flags of sysklogd 2.

use std::net::IpAddr;
use std::path::PathBuf;

use clap::{ArgAction, Parser};
use ringlog_config::Dialect;
use ringlog_config::sysklogd::{self, Rotation};
use ringlog_config::written::Size;

use super::{Families, Invocation, Options, invocation, notes};

pub(super) const CONFIG: &str = "/etc/syslog.conf";
pub(super) const PID_FILE: &str = "/var/run/syslogd.pid";

#[derive(Parser)]
#[command(name = "ringlogd", version, about = "ringlogd, with sysklogd's flags; --busybox takes busybox's", long_about = None)]
#[command(disable_version_flag = true, disable_help_flag = true, args_override_self = true)]
pub struct Flags {
    /// Stay in the foreground
    #[arg(short = 'F', short_alias = 'd')]
    no_fork: bool,

    /// The config [default: /etc/syslog.conf]
    #[arg(short = 'f', value_name = "FILE")]
    file: Option<PathBuf>,

    /// The pid file [default: /var/run/syslogd.pid]
    #[arg(short = 'P', value_name = "FILE")]
    pid: Option<PathBuf>,

    /// A socket in place of /dev/log; may be repeated
    #[arg(short = 'p', value_name = "PATH")]
    sockets: Vec<PathBuf>,

    /// Do not listen on the network; twice: do not forward either
    #[arg(short = 's', action = ArgAction::Count)]
    secure: u8,

    /// Listen here for UDP; may be repeated. A multicast group can end in %INTERFACE
    #[arg(short = 'b', value_name = "ADDRESS:PORT")]
    bind: Vec<String>,

    /// Take UDP only from this range; may be repeated
    #[arg(short = 'a', value_name = "ADDRESS/LENGTH", value_parser = allowed_range)]
    allow: Vec<String>,

    /// Minutes between marks, or 0 [default: 20]
    #[arg(short = 'm', value_name = "MINUTES")]
    mark: Option<u32>,

    /// Rotate every file at this size, and keep so many
    #[arg(short = 'r', value_name = "SIZE:COUNT", num_args = 0..=1, default_missing_value = "", value_parser = rotation)]
    rotation: Option<Rotation>,

    /// Cut forwarded datagrams at this size
    #[arg(short = 'M', value_name = "BYTES")]
    udp_size: Option<Size>,

    /// Do not read the kernel log
    #[arg(short = 'K')]
    no_kernel: bool,

    /// Keep the kernel's timestamps
    #[arg(short = 't')]
    kernel_time: bool,

    #[command(flatten)]
    families: Families,

    /// Keep the host that a local message names, as is always done for one from the network
    #[arg(short = 'H')]
    keep_hostname: bool,

    /// As ringlogd always does: no look-ups, no repeat compression, 8-bit text, relaying, the console left alone
    #[arg(short = 'n', short_aliases = ['c', '8', 'h', 'l'])]
    as_always: bool,

    /// No effect
    #[arg(short = 'T')]
    local_time: bool,

    /// No effect
    #[arg(short = 'k')]
    keep_kern: bool,

    /// No effect
    #[arg(short = 'A')]
    every_address: bool,

    /// No effect
    #[arg(short = 'C', value_name = "FILE")]
    cache: Option<PathBuf>,

    /// Print help
    #[arg(short = '?', long, action = ArgAction::Help)]
    help: (),

    /// Print the version
    #[arg(short = 'v', long, action = ArgAction::Version)]
    version: (),

    #[command(flatten)]
    own: Options,
}

impl Flags {
    pub fn invocation(self) -> Invocation {
        let Flags { own, families, .. } = self;
        let config = self.file.or(own.config.clone()).unwrap_or_else(|| CONFIG.into());
        let notes = notes([
            (self.local_time, "-T has no effect: a network message keeps its own time"),
            (self.keep_kern, "-k has no effect: of local senders, root alone may log as kern"),
            (self.every_address, "-A has no effect: a message is forwarded to one address of a host"),
            (self.cache.is_some(), "-C has no effect: the place in the kernel log is kept in state_dir"),
            (!self.allow.is_empty(), "-a allows its addresses from any source port"),
        ]);
        let flags = sysklogd::Flags {
            secure_mode: Some(self.secure).filter(|&count| count > 0),
            listen: self.bind,
            allow: self.allow,
            sockets: self.sockets,
            rotation: self.rotation.unwrap_or_default(),
            mark_minutes: self.mark,
            udp_size: self.udp_size,
            no_kernel: self.no_kernel,
            keep_kernel_time: self.kernel_time,
            keep_hostname: self.keep_hostname,
        };
        let dialect = own.dialect.unwrap_or(Dialect::Sysklogd);
        let pid_file = self.pid.or(own.pid_file.clone()).or(Some(PID_FILE.into()));
        invocation(Options { foreground: own.foreground || self.no_fork, pid_file, ..own }, move |opener| {
            let mut translation = match dialect {
                Dialect::Sysklogd => sysklogd::read_with(opener, &config, &flags)?,
                other => opener.read(&config, Some(other))?,
            };
            families.apply(&mut translation);
            translation.notes.extend(notes.iter().cloned());
            Ok(translation)
        })
    }
}

fn rotation(text: &str) -> Result<Rotation, String> {
    if text.is_empty() {
        return Err("-r sets rotation, such as -r 10M:5. In sysklogd 1 it turned on reception from the network: \
                    for that, leave it out, since UDP port 514 is open unless -s is given"
            .to_owned());
    }
    text.parse()
}

/// From `ADDRESS[/LENGTH][:PORT]`, with IPv6 in brackets. With no length, an IPv4 address stands for its whole class.
fn allowed_range(text: &str) -> Result<String, String> {
    let (address, rest) = match text.strip_prefix('[') {
        Some(bracketed) => bracketed.split_once(']').unwrap_or((text, "")),
        None => text.split_at(text.find(['/', ':']).unwrap_or(text.len())),
    };
    let address: IpAddr =
        address.parse().map_err(|_| "write an address, such as 10.0.0.0/8; names are not looked up")?;
    let default_length = match address {
        IpAddr::V4(v4) if v4.octets()[0] < 128 => "8",
        IpAddr::V4(v4) if v4.octets()[0] < 192 => "16",
        IpAddr::V4(_) => "24",
        IpAddr::V6(_) => "128",
    };
    let length = rest.strip_prefix('/').and_then(|rest| rest.split(':').next());
    Ok(format!("{address}/{}", length.unwrap_or(default_length)))
}
