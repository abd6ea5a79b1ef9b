//! Talking to the supervisor, and finding out about one that does not talk.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use ringlog_ipc::control::{self, Answer, Command};
use ringlog_ipc::health::STATUS_TIMEOUT;
use ringlog_ipc::status::{DaemonState, Status};
use ringlog_ipc::{instance, wire};
use ringlog_sys::channel::{Channel, MAX_DESCRIPTORS};
use ringlog_sys::poll::wait_readable;
use serde::de::DeserializeOwned;

/// How long a supervisor may fail to answer `status` before a command is given up.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(30);

/// The error for a command that needs a daemon.
#[derive(Debug, thiserror::Error)]
#[error("no daemon is running with run_dir {0}; start it, or name its directory with --run-dir")]
pub struct NotRunning(pub PathBuf);

/// The error for an answer that will never come.
#[derive(Debug, thiserror::Error)]
#[error("the daemon has ended, or has hung up")]
pub struct Ended;

/// Given the DIR of `ringlogd --standalone DIR`, it returns `DIR/run`.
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
    ensure!(is_running(run_dir)?, NotRunning(run_dir.into()));
    let channel = control::connect(run_dir)
        .with_context(|| format!("cannot connect to {}", run_dir.join(control::SOCKET).display()))?;
    match wire::send(&channel, command, &[]) {
        // A refusal may have come first.
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error).context("cannot give the command"),
        _ => Ok(channel),
    }
}

/// None when no answer comes within `timeout`.
pub fn next_answer<T: DeserializeOwned>(channel: &Channel, timeout: Duration) -> Result<Option<(T, Vec<OwnedFd>)>> {
    let deadline = Instant::now() + timeout;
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

/// Waits for as long as the supervisor shows that it is alive.
pub fn await_answer<T: DeserializeOwned>(run_dir: &Path, channel: &Channel) -> Result<T> {
    loop {
        if let Some((answer, _)) = next_answer(channel, COMMAND_TIMEOUT)? {
            return Ok(answer);
        }
        let is_alive = status(run_dir)?.state != DaemonState::Unresponsive;
        ensure!(is_alive, "the supervisor does not answer; it may still carry out the command");
    }
}

/// The supervisor's own answer, or else its last snapshot.
pub fn status(run_dir: &Path) -> Result<Status> {
    let deadline = Instant::now() + STATUS_TIMEOUT;
    while is_running(run_dir)? && Instant::now() < deadline {
        match begin(run_dir, &Command::Status).and_then(|channel| next_answer(&channel, STATUS_TIMEOUT)) {
            Ok(Some((status, _))) => return Ok(status),
            // A daemon that is starting or ending has no socket.
            _ => std::thread::sleep(Duration::from_millis(10)),
        }
    }
    // The file that names the snapshot goes before the lock does, so a clean stop never looks like a crash.
    let alive = is_running(run_dir)?;
    let name = std::fs::read_to_string(run_dir.join(instance::SNAPSHOT_NAME)).ok();
    let state = match (alive, &name) {
        (true, _) => DaemonState::Unresponsive,
        (false, Some(_)) => DaemonState::Dead,
        (false, None) => DaemonState::Stopped,
    };
    let snapshot = name.and_then(|name| ringlog_sys::snapshot::read(name.trim(), run_dir.metadata().ok()?.uid()).ok());
    let last: Status = snapshot.and_then(|text| serde_json::from_slice(&text).ok()).unwrap_or_default();
    Ok(if alive && last.state == DaemonState::Stopping { last } else { Status { state, ..last } })
}
