//! One daemon to a `run_dir`: its lock, its pid file, its own sockets and its status snapshot.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use nix::fcntl::OFlag;
use nix::sys::statvfs::statvfs;
use ringlog_plan::Settings;
use ringlog_sys::files::create;
use ringlog_sys::lock::Region;
use ringlog_sys::safe_path::{SafePath, own_dir};
use ringlog_sys::snapshot::{self, StatusSnapshot};
use serde::{Deserialize, Serialize};
use socket2::Socket;

use crate::FileIdentity;
use crate::control::{self, SOCKET};
use crate::handover::Passed;
use crate::monitor::MonitorSockets;
use crate::status::Status;

pub const LOCK: &str = "lock";
/// Names the status snapshot. It exists until a clean stop, so finding it without a daemon means a crash.
pub const SNAPSHOT_NAME: &str = "board";

/// The directory of `ringlog-pipe` that has a numbered one for each instance, with its `run` and `state`.
pub const PIPE_INSTANCES: &str = "pipe";
/// Beside the instances: the dead letters of the output that each of them has.
pub const PIPE_DEAD_LETTERS: &str = "dead-letters";
pub const PIPE_OUTPUT: &str = "handlers";
pub const MAX_PIPE_INSTANCES: u32 = 64;

/// Dropping it marks a clean stop.
#[derive(Serialize, Deserialize)]
pub struct Instance {
    pub run_dir: PathBuf,
    pid_file: Option<OsString>,
    /// That of `run_dir` comes first.
    locks: Vec<Passed<File>>,
    /// The listener, and its file.
    control: Option<(Passed<Socket>, Option<FileIdentity>)>,
    #[serde(default)]
    pub monitor_sockets: MonitorSockets,
    #[serde(skip)]
    snapshot: Option<StatusSnapshot>,
    #[serde(skip)]
    snapshot_capacity: usize,
}

impl Instance {
    pub fn claim(settings: &Settings) -> Result<Self> {
        let (run_dir, state_dir) = (&settings.run_dir, &settings.state_dir);
        own_dir(run_dir, 0o755).with_context(|| format!("cannot use run_dir {}", run_dir.display()))?;
        let run_lock =
            create(&run_dir.join(LOCK)).with_context(|| format!("cannot write in run_dir {}", run_dir.display()))?;
        let mut locks = vec![Passed(lock(run_lock, "run_dir", run_dir)?)];
        match own_dir(state_dir, 0o700).and_then(|()| create(&state_dir.join(LOCK))) {
            Ok(_) if state_dir == run_dir => bail!("run_dir and state_dir must be different directories"),
            Ok(state_lock) => locks.push(Passed(lock(state_lock, "state_dir", state_dir)?)),
            // A directory that is refused, or not this user's, is a mistake in the config.
            Err(error) if error.raw_os_error().is_some() && error.kind() != io::ErrorKind::PermissionDenied => {
                tracing::warn!("cannot write in state_dir {}: {error}; nothing can be spooled", state_dir.display());
            }
            Err(error) => return Err(error).with_context(|| format!("cannot use state_dir {}", state_dir.display())),
        }
        if statvfs(state_dir).is_ok_and(|disk| disk.blocks() > 0 && disk.blocks_available() == 0) {
            tracing::warn!("state_dir {} is full; nothing can be spooled until there is room", state_dir.display());
        }
        if run_dir.join(SNAPSHOT_NAME).exists() {
            tracing::warn!(
                "the last run did not stop cleanly; delivering what it had queued, but whatever the kernel still held \
                 for its sockets is lost, and cannot be counted"
            );
            // At worst a few kilobytes stay in /dev/shm. The file is replaced with the first snapshot.
            let _ = fs::read_to_string(run_dir.join(SNAPSHOT_NAME)).map(|name| snapshot::remove(name.trim()));
            let _ = fs::remove_file(run_dir.join(SNAPSHOT_NAME));
        }
        Ok(Instance {
            run_dir: run_dir.clone(),
            pid_file: None,
            locks,
            control: None,
            monitor_sockets: MonitorSockets::default(),
            snapshot: None,
            snapshot_capacity: 0,
        })
    }

    /// Makes the control socket and the pid file.
    pub fn open(&mut self, pid_file: Option<PathBuf>) -> Result<()> {
        self.listen().context("cannot create the control socket in run_dir")?;
        self.write_pid_file(pid_file)
    }

    pub fn listener(&self) -> Option<&Socket> {
        self.control.as_ref().map(|(listener, _)| &listener.0)
    }

    /// Makes again whatever has been deleted or replaced in `run_dir`, and returns whether anything was.
    pub fn repair(&mut self) -> Result<bool> {
        let found = |name| FileIdentity::found(self.run_dir.join(name).metadata());
        let lost_lock = found(LOCK) != Some(FileIdentity::of(&self.locks[0].metadata()?));
        let lost_socket = self.control.as_ref().is_some_and(|(_, own)| *own != found(SOCKET));
        if lost_lock {
            own_dir(&self.run_dir, 0o755)?;
            self.locks[0] = Passed(lock(create(&self.run_dir.join(LOCK))?, "run_dir", &self.run_dir)?);
            self.write_pid_file(self.pid_file.clone().map(PathBuf::from))?;
        }
        if lost_socket {
            self.listen()?;
        }
        if lost_lock || lost_socket {
            self.snapshot_capacity = 0;
        }
        Ok(lost_lock || lost_socket)
    }

    fn listen(&mut self) -> io::Result<()> {
        let listener = control::listen(&self.run_dir)?;
        self.control = Some((Passed(listener), FileIdentity::found(self.run_dir.join(SOCKET).metadata())));
        Ok(())
    }

    /// Puts the status where `ringlogctl` finds it even if the supervisor is stuck or dead.
    pub fn publish(&mut self, status: &Status) {
        let text = serde_json::to_vec(status).unwrap_or_default();
        let is_new = text.len() > self.snapshot_capacity;
        if is_new {
            self.snapshot_capacity = 2 * text.len() + 4096;
            self.snapshot = StatusSnapshot::create(self.snapshot_capacity)
                .inspect_err(|error| tracing::warn!("no status will be shown after a crash: {error} in /dev/shm"))
                .ok();
        }
        self.snapshot.iter_mut().for_each(|snapshot| _ = snapshot.publish(&text));
        if is_new && let Err(error) = self.name_snapshot() {
            tracing::warn!("cannot name the status snapshot in run_dir: {error}");
        }
    }

    /// The next status is published in a new one.
    pub fn remove_snapshot(&mut self) {
        (self.snapshot, self.snapshot_capacity) = (None, 0);
    }

    /// An empty name says that there is none.
    fn name_snapshot(&self) -> io::Result<()> {
        let draft = self.run_dir.join("board.new");
        let mut file = File::options().write(true).create(true).truncate(true).mode(0o644).open(&draft)?;
        writeln!(file, "{}", self.snapshot.as_ref().map_or("", StatusSnapshot::name))?;
        fs::rename(draft, self.run_dir.join(SNAPSHOT_NAME))
    }

    /// Locks `state_dir` if its lock is not this daemon's, and it can be had now. Returns whether that was so.
    pub fn reclaim_state_dir(&mut self, state_dir: &Path) -> bool {
        let own = self.locks.get(1).and_then(|lock| FileIdentity::found(lock.metadata()));
        if own.is_some() && own == FileIdentity::found(state_dir.join(LOCK).metadata()) {
            return false;
        }
        // Each use of it says why it fails meanwhile.
        let Ok(lock) = own_dir(state_dir, 0o700).map_err(Into::into).and_then(|()| lock_state_dir(state_dir)) else {
            return false;
        };
        self.locks.splice(1.., [Passed(lock)]);
        true
    }

    fn write_pid_file(&mut self, path: Option<PathBuf>) -> Result<()> {
        let Some(path) = path else { return Ok(()) };
        let write = || {
            let flags = OFlag::O_WRONLY | OFlag::O_CREAT;
            let mut file = SafePath::find(&path, Some(0o755))?.open(flags, 0o644)?;
            file.set_len(0).and_then(|()| writeln!(file, "{}", std::process::id()))
        };
        write().with_context(|| format!("cannot write the pid file {}", path.display()))?;
        self.pid_file = Some(path.into());
        Ok(())
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        let in_run_dir = [SNAPSHOT_NAME, SOCKET].map(|name| self.run_dir.join(name).into_os_string());
        for path in in_run_dir.iter().chain(&self.pid_file) {
            let _ = fs::remove_file(path);
        }
    }
}

/// The pid of the daemon that uses `dir`. It is zero when that is in another pid namespace.
/// A daemon may not call this on its own directories, since closing a file gives up its lock.
pub fn holder(dir: &Path) -> io::Result<Option<i32>> {
    match File::open(dir.join(LOCK)) {
        Ok(file) => Region::Whole.holder(&file),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}

/// Keeps any daemon from starting with this `state_dir` while the file is open.
pub fn lock_state_dir(state_dir: &Path) -> Result<File> {
    lock(create(&state_dir.join(LOCK))?, "state_dir", state_dir)
}

/// The file is private, since whoever can read it can lock it, and so keep the daemon from starting.
fn lock(file: File, key: &str, dir: &Path) -> Result<File> {
    if Region::Whole.try_lock(&file).is_err() {
        let pid = Region::Whole.holder(&file)?.unwrap_or_default();
        bail!("ringlogd is already running with {key} {} (pid {pid}); stop it, or choose another {key}", dir.display());
    }
    Ok(file)
}

/// The `run_dir` and `state_dir` of each instance, if `path` is a pipe's state directory.
pub fn pipe_instances(path: &Path) -> io::Result<Vec<(PathBuf, PathBuf)>> {
    let mut found = Vec::new();
    for instance in (0..MAX_PIPE_INSTANCES).map(|number| path.join(PIPE_INSTANCES).join(number.to_string())) {
        match instance.join("state").metadata() {
            Ok(_) => found.push((instance.join("run"), instance.join("state"))),
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => return Err(error),
            Err(_) => {}
        }
    }
    Ok(found)
}
