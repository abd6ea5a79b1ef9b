//! The pipe that is read: making it standard input, enlarging it, and locking it.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::signal::{SigSet, Signal, raise};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use ringlog_config::plan::Ownership;
use ringlog_sys::lock::Region;
use ringlog_sys::safe_path::open_fifo;

use super::account::Account;

/// The most that `fs.pipe-max-size` allows by default.
const PIPE_BYTES: i32 = 1 << 20;
const LOCK_POLL_INTERVAL: Duration = Duration::from_millis(5);

/// Makes the FIFO standard input. Returns a writing end, without which the input ends whenever no server has one.
pub fn read_fifo(path: &Path, account: Option<Account>) -> Result<File> {
    let ownership = Ownership { uid: account.map(|a| a.uid), gid: account.map(|a| a.gid), mode: 0o620 };
    let open = || {
        let path = std::path::absolute(path)?;
        let writer = open_fifo(&path, &ownership, OFlag::O_RDWR)?;
        nix::unistd::dup2_stdin(open_fifo(&path, &ownership, OFlag::O_RDONLY)?)?;
        io::Result::Ok(writer)
    };
    open().with_context(|| format!("cannot open the FIFO {}", path.display()))
}

/// Standard input may be no pipe, or may be at its user's limit; either way it works as it is.
pub fn enlarge() {
    if fcntl(io::stdin(), FcntlArg::F_GETPIPE_SZ).is_ok_and(|size| size < PIPE_BYTES) {
        let _ = fcntl(io::stdin(), FcntlArg::F_SETPIPE_SZ(PIPE_BYTES));
    }
}

/// The right to read a pipe. Two instances that read one pipe at once would each get parts of lines.
///
/// A pipe has two bytes in a file of record locks: its reader locks the first, and those who wait share the second.
pub struct InputLock {
    file: File,
    reading: Region,
    waiting: Region,
}

pub enum Waited {
    /// None where standard input is no pipe.
    Locked(Option<InputLock>),
    /// It was told to stop, and the other instance still reads.
    GaveUp,
}

impl InputLock {
    /// TERM and INT must be blocked. One that comes meanwhile is left pending.
    pub fn wait(locks: &Path, deadline: Duration) -> io::Result<Waited> {
        let pipe = File::from(io::stdin().as_fd().try_clone_to_owned()?).metadata()?;
        if !pipe.file_type().is_fifo() {
            return Ok(Waited::Locked(None));
        }
        let file = ringlog_sys::files::create(locks)?;
        let offset = ((pipe.ino() ^ pipe.dev().rotate_left(36)) % (1 << 60) * 2) as i64;
        let lock = InputLock { file, reading: Region::Byte(offset), waiting: Region::Byte(offset + 1) };
        let signals =
            SignalFd::with_flags(&SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT]), SfdFlags::SFD_NONBLOCK)?;
        let mut told_at = None;
        while lock.reading.try_lock(&lock.file).is_err() {
            lock.waiting.try_lock_shared(&lock.file)?;
            if signals.read_signal()?.is_some() {
                told_at.get_or_insert_with(Instant::now);
            }
            if told_at.is_some_and(|at| at.elapsed() >= deadline) {
                return Ok(Waited::GaveUp);
            }
            std::thread::sleep(LOCK_POLL_INTERVAL);
        }
        lock.waiting.unlock(&lock.file)?;
        told_at.map_or(Ok(()), |_| raise(Signal::SIGTERM))?;
        Ok(Waited::Locked(Some(lock)))
    }

    pub fn is_awaited(&self) -> bool {
        matches!(self.waiting.holder(&self.file), Ok(Some(_)))
    }
}
