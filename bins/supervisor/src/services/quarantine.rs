//! A new file for a record that keeps killing the process that takes it, or for the damaged part of a spool.

use std::io;
use std::path::{Path, PathBuf};

use super::Granted;
use ringlog_ipc::Assignment;
use ringlog_sys::files::{create, make_dir, names_in};

const MAX_QUARANTINED: usize = 1000;

pub fn create_file(state_dir: &Path, assignment: &Assignment) -> Granted<PathBuf> {
    let dir = state_dir.join("quarantine");
    make_dir(&dir, 0o700)?;
    if names_in(&dir)?.len() >= MAX_QUARANTINED {
        return Err(io::Error::other(format!("{} holds {MAX_QUARANTINED} files already", dir.display())));
    }
    let path = dir.join(format!("{}-{}", ringlog_sys::clock::now(), assignment.process.id));
    Ok((path.clone(), vec![create(&path)?.into()]))
}
