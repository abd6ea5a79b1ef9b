//! Settings of the daemon as a whole.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The whole text of a mark.
pub const MARK_TEXT: &str = "-- MARK --";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    /// Absolute, like every path in a plan.
    pub run_dir: PathBuf,
    pub state_dir: PathBuf,
    pub model: u8,
    /// Who children run as, unless their pool says otherwise. None when the daemon was started without root.
    pub user: Option<Account>,
    /// This machine's name in messages.
    pub hostname: String,
    pub max_message_size: usize,
    pub watchdog: Duration,
    pub drain_timeout: Duration,
    pub sandbox: SandboxMode,
    pub names: NameSettings,
    pub mark_interval: Option<Duration>,
    pub stats_interval: Option<Duration>,
    /// How often the head of the seal log is logged.
    pub seal_head_interval: Option<Duration>,
    pub metrics: Option<MetricsFile>,
    /// Where `/metrics` and `/ready` are served.
    pub metrics_listen: Option<SocketAddr>,
    /// None where no table of senders is kept.
    pub senders: Option<SenderSettings>,
    pub on_usr1: Option<SignalAction>,
    pub on_usr2: Option<SignalAction>,
    /// The list of logged-in users.
    pub utmp: PathBuf,
}

/// The pools of the monitor role. Each job has a process of its own, so that none can hold up or reach into another.
pub mod monitor_pool {
    pub const HTTP: &str = "http";
    pub const FILE: &str = "file";
    pub const SENDERS: &str = "senders";
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Account {
    pub name: String,
    pub uid: u32,
    pub gid: u32,
}

impl Account {
    /// The uid and gid of `nobody` wherever the account is not listed: the kernel's overflow uid.
    pub const NOBODY: u32 = 65_534;
    /// No real account has a colon in its name.
    pub const STAND_IN_PREFIX: &str = "missing:";

    /// The name of the missing account, if this is an unused uid that takes its place.
    pub fn stands_in_for(&self) -> Option<&str> {
        self.name.strip_prefix(Self::STAND_IN_PREFIX)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum SandboxMode {
    /// No seccomp or Landlock. Children still drop their uid and capabilities.
    Off,
    #[default]
    BestEffort,
    Required,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NameSettings {
    /// Whether senders' addresses are looked up.
    pub lookup: bool,
    pub cache_size: usize,
    pub ttl: Duration,
    /// The entries of the `preload` file, which has the form of `/etc/hosts`. They never expire.
    pub preloaded: Vec<(std::net::IpAddr, String)>,
}

impl NameSettings {
    /// As in `/etc/hosts`, the first entry for an address counts.
    pub fn preloaded_by_address(&self) -> std::collections::HashMap<std::net::IpAddr, String> {
        self.preloaded.iter().rev().map(|(address, name)| (address.to_canonical(), name.clone())).collect()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MetricsFile {
    pub path: PathBuf,
    pub interval: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct SenderSettings {
    pub max_hosts: usize,
    pub silent_after: Option<Duration>,
    pub forget_after: Duration,
    pub report_new: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SignalAction {
    Reopen,
    Rotate,
    Mark,
    /// Retry every unreachable destination now, and sync the spools.
    FlushSpools,
    ClearNames,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct SpoolSettings {
    pub max_size: u64,
    pub when_full: WhenFull,
    pub sync_interval: Duration,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum WhenFull {
    #[default]
    Drop,
    /// Stop taking messages, which holds back stream inputs.
    #[serde(alias = "Hold")]
    Block,
}

#[allow(non_upper_case_globals)]
impl WhenFull {
    #[deprecated = "use `Block`"]
    pub const Hold: Self = Self::Block;
}
