//! The small files in `state_dir` that a child asks for.

use std::io;
use std::path::{Path, PathBuf};

use nix::fcntl::OFlag;
use nix::unistd::{UnlinkatFlags, unlinkat};
use ringlog_ipc::Assignment;
use ringlog_ipc::helper::Granted;
use ringlog_sys::files::{create, make_dir, names_in};
use ringlog_sys::safe_path::SafePath;

const MAX_QUARANTINED: usize = 1000;

/// A new file for a record that keeps killing the process that takes it, or for the damaged part of a spool.
pub fn create_in_quarantine(state_dir: &Path, assignment: &Assignment) -> Granted<PathBuf> {
    let dir = state_dir.join("quarantine");
    make_dir(&dir, 0o700)?;
    if names_in(&dir)?.len() >= MAX_QUARANTINED {
        return Err(io::Error::other(format!("{} holds {MAX_QUARANTINED} files already", dir.display())));
    }
    let path = dir.join(format!("{}-{}", ringlog_sys::clock::now(), assignment.process.id));
    Ok((path.clone(), vec![create(&path)?.into()]))
}

/// The file in which an output tells its successor which queued records are delivered already.
pub fn open_delivered(state_dir: &Path, output: &str, new: bool) -> Granted<()> {
    let flags = if new { OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_TRUNC } else { OFlag::O_RDONLY };
    Ok(((), vec![find(state_dir, output)?.open(flags, 0o600)?.into()]))
}

pub fn remove_delivered(state_dir: &Path, output: &str, keep: bool) -> Granted<String> {
    let entry = find(state_dir, output)?;
    if keep {
        return Ok((set_aside(&entry)?, Vec::new()));
    }
    unlinkat(&entry.dir, &*entry.name, UnlinkatFlags::NoRemoveDir)?;
    Ok((String::new(), Vec::new()))
}

/// Only the latest damaged table is kept, so that its monitor cannot fill the directory.
pub fn open_senders(state_dir: &Path, is_damaged: bool) -> Granted<()> {
    let path = ringlog_ipc::senders::file::path(&state_dir.canonicalize()?);
    if is_damaged {
        std::fs::rename(&path, path.with_extension("unreadable"))?;
    }
    Ok(((), vec![SafePath::find_link(&path, None)?.open(OFlag::O_RDWR | OFlag::O_CREAT, 0o600)?.into()]))
}

/// `state_dir` itself may be a symlink of an ordinary user's.
fn find(state_dir: &Path, output: &str) -> io::Result<SafePath> {
    SafePath::find_link(&state_dir.canonicalize()?.join(format!("{output}.delivered")), None)
}

/// Renames a stored file that cannot be used, and returns its new name.
pub fn set_aside(entry: &SafePath) -> io::Result<String> {
    let mut name = entry.name.clone();
    name.push(format!(".unreadable.{}", ringlog_sys::clock::now()));
    nix::fcntl::renameat(&entry.dir, &*entry.name, &entry.dir, &*name)?;
    Ok(name.to_string_lossy().into_owned())
}
