//! The checked settings of files, relays and programs.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};
use std::path::PathBuf;
use std::time::Duration;

use ringlog_sys::safe_path::Ownership;
use ringlog_syslog::PathTemplate;
use serde::{Deserialize, Serialize};

use crate::settings::Account;
use crate::tls::TlsClient;

/// The `file` of the daemon's own messages that repeat what a handler wrote to standard error.
pub const HANDLER_STDERR: &str = "stderr";
pub const ROTATED_TEXT: &str = "rotated";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FileTarget {
    pub path: PathTemplate,
    pub ownership: Ownership,
    /// For the directories that are created.
    pub folders: Ownership,
    /// The uids that may read the file without being able to change it.
    pub readers: FileReaders,
    pub sync: bool,
    pub rotate: Option<Rotation>,
    /// For a path with fields: how many of its files are open at once, and how many may be created in a day.
    pub max_open: u32,
    pub max_created: u32,
    /// The most that one file may hold; past it, lines are dropped and counted until it is rotated.
    pub max_size: Option<u64>,
    /// It is set for a sealed file too, whose index is what the seals sign.
    pub index: bool,
    /// For a sealed file: the removals that its seals allow.
    pub seal: Option<Retention>,
}

/// When a rotated file may be removed. Any one limit is enough.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Retention {
    pub keep: Option<u32>,
    pub max_age: Option<Duration>,
    pub max_total: Option<u64>,
    /// `max_total` counts the files once they are compressed.
    pub counts_compressed: bool,
    /// Another program rotates the file, so `keep` is only what the config says of that.
    pub is_external: bool,
}

impl Retention {
    pub fn is_shorter_than(&self, other: &Retention) -> bool {
        fn is_lower<T: Ord>(one: Option<T>, other: Option<T>) -> bool {
            one.is_some_and(|one| other.is_none_or(|other| one < other))
        }
        is_lower(self.keep, other.keep)
            || is_lower(self.max_age, other.max_age)
            || is_lower(self.max_total, other.max_total)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum FileReaders {
    #[default]
    None,
    Uids(Vec<u32>),
    /// The uid that `{uid}` put into the path.
    UidInPath,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rotation {
    pub size: Option<u64>,
    pub every: Option<Period>,
    pub compress: bool,
    /// Rotated files are pruned, oldest first, until all three hold.
    pub keep: Option<u32>,
    pub max_age: Option<Duration>,
    pub max_total: Option<u64>,
    pub naming: Naming,
    /// Log [`ROTATED_TEXT`] and the path after each rotation.
    pub announce: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Naming {
    /// `NAME.YYYYMMDD-HHMMSS`, for good.
    #[default]
    Stamped,
    /// `NAME.0`, which is never compressed. Each rotation moves the others up by one.
    Numbered,
}

impl Rotation {
    /// The most that `keep` can be with [`Naming::Numbered`].
    pub const MAX_NUMBERED: u32 = 1000;

    /// With [`Naming::Numbered`], how many numbers it uses.
    pub fn numbers(&self) -> Option<u32> {
        self.keep.filter(|_| self.naming == Naming::Numbered)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Period {
    Hour,
    Day,
    Week,
    Month,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Relay {
    /// At least one.
    pub addresses: Vec<Address>,
    pub strategy: Strategy,
    /// For TCP.
    pub framing: RelayFraming,
    pub tls: Option<TlsClient>,
    /// For RELP: the messages that may be unacknowledged.
    pub window: u32,
    /// For UDP: longer lines are cut.
    pub max_datagram: u32,
    /// For TCP and RELP: longer lines are cut.
    pub max_length: Option<u32>,
    /// For octet-counted TCP and RELP.
    pub keep_newlines: bool,
    pub udp: UdpOptions,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct UdpOptions {
    /// An ICMP error does not hold the lines back.
    pub ignore_refusals: bool,
    pub multicast_ttl: Option<u32>,
    pub multicast_interface: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Address {
    /// A name or an IP address, without brackets. An IPv6 address may end in `%` and an interface.
    pub host: String,
    pub port: u16,
}

impl Display for Address {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let Address { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

pub(super) fn address_list(addresses: &[Address]) -> String {
    addresses.iter().map(Address::to_string).collect::<Vec<_>>().join(", ")
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Strategy {
    /// The first address that works, returning to an earlier one when it is back.
    #[default]
    Failover,
    /// Each sender keeps to one of the addresses that work.
    #[serde(alias = "Spread")]
    Hash,
}

#[allow(non_upper_case_globals)]
impl Strategy {
    #[deprecated = "use `Hash`"]
    pub const Spread: Self = Self::Hash;
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum RelayFraming {
    #[default]
    Lines,
    OctetCounted,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ProgramTarget {
    /// The program and its arguments. `shell: "…"` in the config gives `/bin/sh -c …`.
    pub command: Vec<String>,
    /// None when the daemon was started without root.
    pub user: Option<Account>,
    /// None passes on the daemon's own environment, as `ringlog-pipe` does.
    pub environment: Option<BTreeMap<String, String>>,
    pub handlers: u32,
    pub protocol: HandlerProtocol,
    /// The lines that a handler may hold unacknowledged.
    pub window: u32,
    /// For `Omprog`: wrap up to this many lines in a transaction.
    pub transaction: Option<u32>,
    pub timeout: Duration,
    /// From the end of a handler's input to TERM.
    pub close_timeout: Duration,
    /// Where lines that keep killing handlers go.
    pub dead_letters: PathBuf,
    /// Takes the handlers' standard error, and their standard output if that carries no answers.
    pub output_file: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum HandlerProtocol {
    #[default]
    #[serde(alias = "Byte")]
    Ack,
    Omprog,
    /// No answers: a line is done once it is in the handler's pipe.
    #[serde(alias = "Plain")]
    NoAck,
}

#[allow(non_upper_case_globals)]
impl HandlerProtocol {
    #[deprecated = "use `Ack`"]
    pub const Byte: Self = Self::Ack;
    #[deprecated = "use `NoAck`"]
    pub const Plain: Self = Self::NoAck;
}
