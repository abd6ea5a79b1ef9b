//! The daemon's state, as `ringlogctl status --json` prints it. Keys are never removed or renamed.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use ringlog_plan::{Output, ProcessId, Role};
use ringlog_queue::store::StoredQueue;
use serde::{Deserialize, Serialize};

use crate::OutputState;
use crate::senders::SendersStatus;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Status {
    pub state: DaemonState,
    pub version: String,
    /// The path of the installed binary, if the daemon runs another.
    pub newer_binary: Option<String>,
    /// Seconds since the epoch.
    pub started: i64,
    pub updated: i64,
    pub model: u8,
    pub reloads: u64,
    /// Why the latest reload was refused, if it was.
    pub reload_error: Option<String>,
    /// The same, under its older name.
    pub refusal: Option<String>,
    /// Why parts of the config are not in force, such as a broken drop-in or a missing account.
    pub left_out: Vec<String>,
    /// None if its name is not UTF-8.
    pub state_dir: Option<PathBuf>,
    pub processes: Vec<ProcessStatus>,
    pub inputs: BTreeMap<String, InputStatus>,
    pub outputs: BTreeMap<String, OutputStatus>,
    pub queues: Vec<QueueStatus>,
    /// The rules that have anything to count, by their place in the config.
    pub rules: BTreeMap<String, RuleStatus>,
    /// Stored files that were found damaged, unreadable or from a later release.
    pub damaged_files: u64,
    /// A queue with `when_full: Block` is full, and is holding back the inputs.
    pub held_back: bool,
    /// None while no process keeps the table.
    pub senders: Option<SendersStatus>,
    /// Messages from hosts for which that had no room.
    pub senders_untracked: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DaemonState {
    Running,
    Reloading,
    Stopping,
    /// The supervisor is alive and does not answer; the rest is the last status that it published.
    Unresponsive,
    /// The supervisor ended without a clean stop; the rest is the last status that it published.
    Dead,
    #[default]
    Stopped,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ProcessStatus {
    pub role: Role,
    pub pool: String,
    pub index: u32,
    /// None between a death and the restart.
    pub pid: Option<i32>,
    pub restarts: u64,
    /// How the last one to die did so.
    pub last_exit: Option<String>,
    pub user: Option<String>,
    /// The layers in force.
    pub sandbox: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct InputStatus {
    /// Every message that left the kernel, `dropped` ones too.
    pub received: u64,
    pub dropped: u64,
    pub kernel_dropped: u64,
    pub connections: u64,
    /// What keeps it from working in full at present.
    #[serde(default)]
    pub error: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct OutputStatus {
    /// The records that it takes, with those that an earlier run left: `written` + `queued` + `dropped`.
    pub routed: u64,
    pub queued: u64,
    pub written: u64,
    pub dropped: u64,
    /// The part of `dropped` that its throttle dropped, as the config asks.
    #[serde(default)]
    pub throttled: u64,
    /// The part of `dropped` that its destination refused, and that was kept.
    pub dead_letters: u64,
    /// What the paths of its files of dead letters start with.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dead_letter_path: Option<String>,
    /// In every queue that feeds it, which other files may share.
    pub queued_bytes: u64,
    pub state: OutputState,
    pub last_error: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RuleStatus {
    pub dropped: u64,
    /// A text did not parse or convert, or a key or a list was not found.
    pub failed: u64,
    /// The rule left something out or undone for a limit.
    pub limited: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct QueueStatus {
    /// Also the name of its files and of its spool's directory.
    pub name: String,
    pub producer: String,
    /// None for a backlog that no output of this config takes.
    pub consumer: Option<String>,
    pub outputs: Vec<String>,
    /// The output that it was made for, or else the process.
    #[serde(default)]
    pub target: String,
    /// An earlier config left it. It is drained before its successor, and then removed.
    #[serde(default)]
    pub inherited: bool,
    pub ring_size: u64,
    pub ring_bytes: u64,
    pub spool_bytes: u64,
    /// Since its oldest record was received. None while it is empty.
    #[serde(default)]
    pub oldest_age_seconds: Option<u64>,
}

/// For [`QueueStatus::oldest_age_seconds`].
pub fn oldest_age(queue: &StoredQueue, state_dir: &Path) -> Option<u64> {
    let received = ringlog_syslog::first_received(queue.oldest_start(state_dir)?.as_ref())?;
    Some(ringlog_sys::clock::now().saturating_sub(received).max(0) as u64 / 1_000_000)
}

impl Status {
    pub fn has_nothing_queued(&self) -> bool {
        self.queues.iter().all(|queue| queue.ring_bytes == 0 && queue.spool_bytes == 0)
            && self.outputs.values().all(|output| output.queued == 0)
    }
}

impl DaemonState {
    pub fn name(self) -> &'static str {
        match self {
            DaemonState::Running => "running",
            DaemonState::Reloading => "reloading",
            DaemonState::Stopping => "stopping",
            DaemonState::Unresponsive => "unresponsive",
            DaemonState::Dead => "dead",
            DaemonState::Stopped => "stopped",
        }
    }
}

impl ProcessStatus {
    /// As queues and the daemon's own messages call it.
    pub fn name(&self) -> String {
        ProcessId { role: self.role, pool: self.pool.clone(), index: self.index }.to_string()
    }
}

impl OutputStatus {
    pub fn of(output: &Output) -> Self {
        let dead_letter_path = output.dead_letters.as_ref().and_then(|files| files.base.to_str()).map(str::to_owned);
        OutputStatus { dead_letter_path, ..OutputStatus::default() }
    }

    pub fn state_name(&self) -> &'static str {
        match self.state {
            OutputState::Ok => "ok",
            OutputState::Unreachable => "unreachable",
            OutputState::Failing => "failing",
        }
    }
}

impl QueueStatus {
    pub fn consumer_label(&self) -> String {
        match &self.consumer {
            Some(consumer) if self.inherited => format!("{consumer} (old ring)"),
            Some(consumer) => consumer.clone(),
            None => "(removed)".to_owned(),
        }
    }

    /// The share of its ring that is in use.
    pub fn fill(&self) -> f64 {
        (self.ring_bytes as f64 / self.ring_size.max(1) as f64).min(1.0)
    }
}
