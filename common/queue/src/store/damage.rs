//! Stored files that are damaged or from a later release. Each is set aside, counted and reported.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use ringlog_sys::files::{create, make_dir};

/// A child can make a file of its own any size.
const MAX_COPY_BYTES: u64 = 2 << 30;

static COUNT: AtomicU64 = AtomicU64::new(0);

/// How many the supervisor has found.
pub fn count() -> u64 {
    COUNT.load(Relaxed)
}

pub fn add(files: u64) {
    COUNT.fetch_add(files, Relaxed);
}

/// Renames a file of `state_dir` where it is. `fault` follows its name in a sentence.
pub fn set_aside(path: &Path, fault: impl Display) {
    let aside = with_suffix(path);
    report(path, fault, fs::rename(path, &aside).map(|()| aside));
}

impl super::Dirs {
    /// Moves a file of `run_dir/queues` into `state_dir/quarantine`, or failing that, into `run_dir`.
    pub(super) fn set_aside(&self, path: &Path, fault: impl Display) {
        let name = with_suffix(Path::new(path.file_name().unwrap_or_default()));
        let quarantine = self.state_dir.join("quarantine");
        let copy = || {
            let (mut file, aside) = (File::open(path)?.take(MAX_COPY_BYTES), quarantine.join(&name));
            make_dir(&quarantine, 0o700)?;
            io::copy(&mut file, &mut create(&aside)?).inspect_err(|_| drop(fs::remove_file(&aside)))?;
            fs::remove_file(path).map(|()| aside)
        };
        let in_run_dir = path.ancestors().nth(2).unwrap_or(path).join(&name);
        report(path, fault, copy().or_else(|_| fs::rename(path, &in_run_dir).map(|()| in_run_dir)));
    }
}

fn with_suffix(path: &Path) -> PathBuf {
    path.with_added_extension(format!("unreadable.{}", ringlog_sys::clock::now()))
}

fn report(path: &Path, fault: impl Display, aside: io::Result<PathBuf>) {
    add(1);
    match aside {
        Ok(aside) => tracing::error!("{} {fault}; set aside as {}", path.display(), aside.display()),
        Err(error) => tracing::error!("{} {fault}, and cannot be set aside: {error}", path.display()),
    }
}
