//! Opens the note in which an output tells its successor which queued records are delivered already.

use std::io;
use std::path::Path;

use nix::fcntl::OFlag;
use nix::unistd::{UnlinkatFlags, unlinkat};

use crate::services::Granted;
use ringlog_sys::safe_path::SafePath;

pub fn open(state_dir: &Path, output: &str, new: bool) -> Granted<()> {
    let flags = if new { OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_TRUNC } else { OFlag::O_RDONLY };
    Ok(((), vec![find(state_dir, output)?.open(flags, 0o600)?.into()]))
}

pub fn remove(state_dir: &Path, output: &str, keep: bool) -> Granted<String> {
    let entry = find(state_dir, output)?;
    if keep {
        return Ok((super::set_aside(&entry)?, Vec::new()));
    }
    unlinkat(&entry.dir, &*entry.name, UnlinkatFlags::NoRemoveDir)?;
    Ok((String::new(), Vec::new()))
}

/// `state_dir` itself may be a symlink of an ordinary user's.
fn find(state_dir: &Path, output: &str) -> io::Result<SafePath> {
    SafePath::find_link(&state_dir.canonicalize()?.join(format!("{output}.delivered")), None)
}
