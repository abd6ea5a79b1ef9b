//! Inputs: where messages come from, how they are read, and who may send them.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use ipnet::IpNet;
use ringlog_syslog::{Filter, Framing, ParseSettings, Place, Rules};
use serde::{Deserialize, Serialize};

use super::{Ownership, TlsServer};

/// The file that tells one boot from the next.
pub const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Input {
    pub name: String,
    pub source: Source,
    pub parse: ParseSettings,
    /// The built-in filter if it has one, the input's own filters, and then those for every input.
    pub filters: Vec<Filter>,
    pub admission: Admission,
}

impl Input {
    /// How many of its first filters no config wrote: the one that gives marks their facility, or the one that
    /// marks unproven lines.
    pub fn built_in_filters(&self) -> usize {
        usize::from(self.source == Source::Internal || self.admission.proof.is_some())
    }

    /// Its filters but for those that every input has.
    pub fn filters_before(&self, rules: &Rules) -> &[Filter] {
        &self.filters[..self.filters.len().saturating_sub(rules.common.len())]
    }

    /// The filters that the config lists for this input alone.
    pub fn own_filters(&self, rules: &Rules) -> (Place<'_>, &[Filter]) {
        (Place::Input(&self.name), self.filters_before(rules).get(self.built_in_filters()..).unwrap_or_default())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Source {
    Unix(UnixSocket),
    UnixStream(UnixSocket, StreamLimits),
    Udp {
        listen: SocketAddr,
        interface: Option<String>,
        receive_buffer: u64,
        records: Multiline,
    },
    Tcp(TcpListen),
    Relp(TcpListen),
    /// Created if it is missing.
    Fifo {
        path: PathBuf,
        ownership: Ownership,
        framing: Framing,
    },
    Stdin {
        framing: Framing,
    },
    Tail(TailSource),
    Kernel(KernelSource),
    Journal(JournalSource),
    /// The daemon's own messages.
    Internal,
    Stats(StatsSource),
}

impl Source {
    pub fn is_datagram(&self) -> bool {
        matches!(self, Source::Unix(_) | Source::Udp { .. })
    }

    /// Whether the supervisor makes its messages, so that it has no reader.
    pub fn is_own(&self) -> bool {
        matches!(self, Source::Internal | Source::Stats(_))
    }

    pub fn is_network(&self) -> bool {
        matches!(self, Source::Udp { .. } | Source::Tcp(_) | Source::Relp(_))
    }

    /// The one that `listen` names after `%`, unless that is a number in an IPv6 address.
    pub fn interface(&self) -> Option<&str> {
        match self {
            Source::Udp { interface, .. }
            | Source::Tcp(TcpListen { interface, .. })
            | Source::Relp(TcpListen { interface, .. }) => interface.as_deref(),
            _ => None,
        }
    }

    /// For a network input that has a pattern.
    pub fn joins_senders_lines(&self) -> Option<&Multiline> {
        match self {
            Source::Udp { records, .. }
            | Source::Tcp(TcpListen { records, .. })
            | Source::Relp(TcpListen { records, .. }) => {
                Some(records).filter(|records| records.start.is_some() || records.end.is_some())
            }
            _ => None,
        }
    }

    /// Whether the kernel says who sent each message, or has told journald.
    pub fn has_credentials(&self) -> bool {
        matches!(self, Source::Unix(_) | Source::UnixStream(..) | Source::Journal(_))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct UnixSocket {
    pub path: PathBuf,
    pub ownership: Ownership,
    /// Uids that may send to it, besides those whom the mode lets.
    pub writers: Vec<u32>,
    /// When false, a missing directory is waited for instead of created.
    pub create_folder: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TcpListen {
    pub listen: SocketAddr,
    pub interface: Option<String>,
    pub limits: StreamLimits,
    pub tls: Option<TlsServer>,
    pub records: Multiline,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct StreamLimits {
    pub framing: Framing,
    pub max_connections: u32,
    /// A peer is an address, or a uid on a Unix socket.
    pub max_connections_per_peer: u32,
    pub idle_timeout: Option<Duration>,
}

/// How lines are joined into records. With neither pattern, each line is one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Multiline {
    /// A regex. A line that does not match it continues the record before.
    pub start: Option<String>,
    /// A regex, in place of `start`. A line that matches it is the last of its record.
    pub end: Option<String>,
    /// How long an unfinished record waits for more.
    pub timeout: Duration,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TailSource {
    /// A glob.
    pub path: String,
    /// Look this often instead of using inotify.
    pub poll: Option<Duration>,
    pub records: Multiline,
    /// Whether the files found at the very first start are read from their beginning.
    pub from_start: bool,
    pub max_files: u32,
    /// A file that has not changed for this long is not opened until it does.
    pub ignore_older_than: Option<Duration>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KernelSource {
    /// `/dev/kmsg`. Where it is missing, `klogctl` is used.
    pub path: PathBuf,
    /// The file that tells one boot from the next.
    pub boot_id: PathBuf,
    /// Whether a line's text starts with the seconds since boot, as `dmesg` shows them.
    pub keep_uptime: bool,
}

/// systemd's journal.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JournalSource {
    /// `journalctl`, and the group that it runs with.
    pub program: PathBuf,
    pub gid: Option<u32>,
    pub directory: Option<PathBuf>,
    pub namespace: Option<String>,
    /// Whether the journals that have come from other machines are read too.
    pub remote: bool,
    /// An entry must have each of these fields, with one of its values.
    pub matches: BTreeMap<String, Vec<String>>,
    /// Whether the entries that exist at the very first start are read.
    pub from_start: bool,
    /// Another program's cursor, after which an input with no bookmark starts.
    pub cursor_file: Option<PathBuf>,
    /// Whether `MESSAGE` and `SYSLOG_RAW`, which repeat the text, become named fields too.
    pub all_fields: bool,
    /// An entry with no `SYSLOG_PID` does not get `_PID` in its place.
    pub claimed_pid_only: bool,
}

/// The daemon's counters, as messages.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct StatsSource {
    pub interval: Duration,
    pub format: StatsFormat,
    /// Each report counts from the one before it, and not from the start.
    pub deltas: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum StatsFormat {
    #[default]
    Text,
    Json,
    /// JSON after `@cee: `.
    Cee,
}

/// Who may send, and how much.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Admission {
    /// Empty allows every address.
    pub allow: Vec<IpNet>,
    /// The load balancers, whose connections start with a PROXY header. The other limits are for their clients.
    pub proxy_from: Vec<IpNet>,
    /// That header comes after the TLS handshake, and not before it.
    pub proxy_inside_tls: bool,
    /// For each peer address, or each uid other than root's and the daemon's owner's.
    pub rate: Option<Rate>,
    /// For each of the processes that `rate` exempts.
    pub root_rate: Option<Rate>,
    /// The tenant whose own socket this is.
    pub tenant: Option<String>,
    /// Like `rate`, in bytes.
    pub byte_rate: Option<Rate>,
    pub proof: Option<Proof>,
    /// Its senders have files of their own, which are to tell of their drops.
    pub has_own_files: bool,
}

/// How the sender of an `auth` or `authpriv` line is proven.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Proof {
    /// The tags of the setuid programs.
    pub programs: Vec<String>,
    /// For each uid's auth lines that are sent with effective uid 0, in place of every other rate. Those with a
    /// listed tag whose sender has exited get as much again.
    pub proven_byte_rate: Rate,
    /// For each sender's other auth lines, in place of its `byte_rate`.
    pub unproven_byte_rate: Option<Rate>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rate {
    pub per_second: u32,
    pub burst: u32,
}

/// A tenant, as readers know it. Its socket and its file are an input and an output of the plan.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tenant {
    pub name: String,
    /// Those that are listed one by one.
    pub uids: Vec<u32>,
    /// In order, and with no overlap. If there are any, its socket takes messages only from its uids and from root.
    pub uid_ranges: Vec<RangeInclusive<u32>>,
    /// For all its uids together, in place of the input's rate.
    pub rate: Option<Rate>,
    /// Likewise, in bytes.
    pub byte_rate: Option<Rate>,
    /// The bytes of its messages that may wait in a reader's queue.
    pub queue_budget: Option<u64>,
}

impl Tenant {
    pub fn has_uid(&self, uid: u32) -> bool {
        self.uids.contains(&uid) || self.uid_ranges.iter().any(|range| range.contains(&uid))
    }

    /// If not, whatever reaches its socket is its own.
    pub fn has_uids(&self) -> bool {
        !(self.uids.is_empty() && self.uid_ranges.is_empty())
    }
}
