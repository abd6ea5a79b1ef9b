//! Talking to the supervisor, and finding out about one that does not talk.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use ringlog_sys::channel::{Channel, MAX_DESCRIPTORS};
use ringlog_sys::poll::wait_readable;
use serde::de::DeserializeOwned;

use ringlog_ipc::control::{self, Answer, Command};
use ringlog_ipc::instance;
use ringlog_ipc::status::{DaemonState, Status};
use ringlog_ipc::wire;

const STATUS_TIMEOUT: Duration = Duration::from_secs(2);
/// How long a supervisor may fail to answer `status` before a command is given up.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(30);

/// The error for a command that needs a daemon.
#[derive(Debug)]
pub struct NotRunning(String);

impl std::fmt::Display for NotRunning {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "no daemon is running with run_dir {}; start it, or name its directory with --run-dir", self.0)
    }
}

impl std::error::Error for NotRunning {}

/// The error for an answer that will never come.
#[derive(Debug)]
pub struct Ended;

impl std::fmt::Display for Ended {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("the daemon has ended, or has hung up")
    }
}

impl std::error::Error for Ended {}

pub fn not_running(run_dir: &Path) -> anyhow::Error {
    NotRunning(run_dir.display().to_string()).into()
}

/// The directory of `ringlogd --standalone` stands for the `run` in it.
pub fn find_run_dir(given: PathBuf) -> PathBuf {
    let has_lock = |dir: &Path| dir.join(instance::LOCK).is_file();
    Some(given.join("run")).filter(|inner| !has_lock(&given) && has_lock(inner)).unwrap_or(given)
}

pub fn is_running(run_dir: &Path) -> Result<bool> {
    match instance::holder(run_dir) {
        Ok(holder) => Ok(holder.is_some()),
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            bail!("cannot look into {}: only root and the daemon's owner may", run_dir.display())
        }
        Err(error) => Err(error).with_context(|| format!("cannot look into {}", run_dir.display())),
    }
}

/// Gives a command, whose answers then come on the channel.
pub fn begin(run_dir: &Path, command: &Command) -> Result<Channel> {
    if !is_running(run_dir)? {
        return Err(not_running(run_dir));
    }
    let channel = control::connect(run_dir)
        .with_context(|| format!("cannot connect to {}", run_dir.join(control::SOCKET).display()))?;
    match wire::send(&channel, command, &[]) {
        // A refusal may have come first.
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error).context("cannot give the command"),
        _ => Ok(channel),
    }
}

/// None when no answer comes within `patience`.
pub fn next_answer<T: DeserializeOwned>(channel: &Channel, patience: Duration) -> Result<Option<(T, Vec<OwnedFd>)>> {
    let deadline = Instant::now() + patience;
    loop {
        match wire::receive::<Answer<T>>(channel, MAX_DESCRIPTORS) {
            Ok(Some((answer, descriptors))) => return Ok(Some((answer.map_err(|text| anyhow!(text))?, descriptors))),
            Ok(None) if deadline <= Instant::now() => return Ok(None),
            Ok(None) => _ = wait_readable(channel, deadline.saturating_duration_since(Instant::now()))?,
            // An end that closed with the command unread shows as a reset, ahead of its last words.
            Err(error) if error.kind() == io::ErrorKind::ConnectionReset => {}
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Err(Ended.into()),
            Err(error) => return Err(error).context("cannot read the daemon's answer"),
        }
    }
}

pub fn call<T: DeserializeOwned>(run_dir: &Path, command: &Command) -> Result<T> {
    await_answer(run_dir, &begin(run_dir, command)?)
}

/// Waits for as long as the supervisor shows that it is alive.
pub fn await_answer<T: DeserializeOwned>(run_dir: &Path, channel: &Channel) -> Result<T> {
    loop {
        if let Some((answer, _)) = next_answer(channel, COMMAND_TIMEOUT)? {
            return Ok(answer);
        }
        if status(run_dir)?.state == DaemonState::Unresponsive {
            bail!("the supervisor does not answer; it may still carry out the command");
        }
    }
}

/// The supervisor's own answer, or else its last posting.
pub fn status(run_dir: &Path) -> Result<Status> {
    let deadline = Instant::now() + STATUS_TIMEOUT;
    while is_running(run_dir)? && Instant::now() < deadline {
        match begin(run_dir, &Command::Status).and_then(|channel| next_answer(&channel, STATUS_TIMEOUT)) {
            Ok(Some((status, _))) => return Ok(status),
            // A daemon that is starting or ending has no socket.
            _ => std::thread::sleep(Duration::from_millis(10)),
        }
    }
    // The note goes before the lock does, so this order never takes a clean stop for a crash.
    let alive = is_running(run_dir)?;
    let note = std::fs::read_to_string(run_dir.join(instance::BOARD_NOTE)).ok();
    let state = match (alive, &note) {
        (true, _) => DaemonState::Unresponsive,
        (false, Some(_)) => DaemonState::Dead,
        (false, None) => DaemonState::Stopped,
    };
    let posted = note.and_then(|name| ringlog_sys::snapshot::read(name.trim(), run_dir.metadata().ok()?.uid()).ok());
    let last: Status = posted.and_then(|text| serde_json::from_slice(&text).ok()).unwrap_or_default();
    Ok(if alive && last.state == DaemonState::Stopping { last } else { Status { state, ..last } })
}
