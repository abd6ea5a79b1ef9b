//! Lets root's helpers change a log file's names one at a time.
//!
//! A helper looks, and then renames or unlinks. It can be delayed between the two for any time, and it outlives the
//! process that asked for it. The file's own `flock` cannot order helpers, since whoever reads the file can hold that.

use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::path::Path;

use nix::errno::Errno;
use nix::sys::signal::kill;
use nix::unistd::Pid;
use ringlog_sys::lock::Region;

/// An empty file in `run_dir`. Each log file has a record lock on one of its bytes.
const LOCK_FILE: &str = "turns";

/// The two have separate locks, so that a writer never waits for a compression. Numbered archives use only the first.
#[derive(Hash)]
pub enum Subject {
    LiveFile,
    Drafts,
}

pub struct RotationLock<'a> {
    pub run_dir: &'a Path,
    pub asker: Pid,
}

impl RotationLock<'_> {
    /// Waits for the lock, which lasts until the result is dropped. It is refused if the asker has died meanwhile,
    /// since a successor may have dealt with the file.
    pub fn take(&self, subject: Subject, log: &[u8]) -> io::Result<File> {
        let path = self.run_dir.join(LOCK_FILE);
        // A missing `run_dir` must not pass for a missing log file.
        let refusal = |error: io::Error| io::Error::other(format!("cannot lock {}: {error}", path.display()));
        let file = ringlog_sys::files::create(&path).map_err(refusal)?;
        let mut hasher = DefaultHasher::new();
        (subject, log).hash(&mut hasher);
        Region::Byte((hasher.finish() >> 2) as i64).wait_for_lock(&file).map_err(refusal)?;
        match kill(self.asker, None) {
            Err(Errno::ESRCH) => Err(io::Error::other("the process that asked has died")),
            _ => Ok(file),
        }
    }
}
