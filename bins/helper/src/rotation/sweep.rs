//! Finds all of an output's files, for the work that no write prompts.

use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use nix::libc::{S_IFDIR, S_IFMT};
use ringlog_ipc::FileIdentity;
use ringlog_ipc::rotation::period_end;
use ringlog_plan::{FileTarget, Rotation};
use ringlog_sys::safe_path::SafePath;

use super::archives::{Archives, Known, group};
use super::lock::{RotationLock, Subject};

/// Returns the files that have archives to compress. A failure with one file does not stop the rest.
pub fn sweep(target: &FileTarget, rotation: &Rotation, lock: &RotationLock) -> (Vec<Vec<u8>>, Option<String>) {
    let mut sweep = Sweep { target, rotation, lock, to_compress: Vec::new(), first_failure: None };
    match target.path.fixed() {
        Some(path) => {
            let result = sweep.visit_fixed(path);
            sweep.note(path, result);
        }
        None => {
            let (base, pattern) = (target.path.base_dir(), target.path.to_string());
            let levels = Path::new(&pattern).components().count().saturating_sub(base.components().count() + 1);
            let result = sweep.walk(base, levels);
            sweep.note(base, result);
        }
    }
    (sweep.to_compress, sweep.first_failure)
}

struct Sweep<'a> {
    target: &'a FileTarget,
    rotation: &'a Rotation,
    lock: &'a RotationLock<'a>,
    to_compress: Vec<Vec<u8>>,
    first_failure: Option<String>,
}

impl Sweep<'_> {
    /// The files are so many `levels` of directories below `dir`.
    fn walk(&mut self, dir: &Path, levels: usize) -> io::Result<()> {
        let inside = SafePath::find_link(&dir.join("any"), None)?;
        let names = inside.siblings()?;
        if levels == 0 {
            for (name, known) in group(&names, self.rotation) {
                let path = dir.join(name);
                let result = self.visit(&path, inside.sibling(name)?, known);
                self.note(&path, result);
            }
            return Ok(());
        }
        for name in names {
            if inside.sibling(&name)?.stat().is_ok_and(|stat| stat.st_mode & S_IFMT == S_IFDIR) {
                let below = dir.join(name);
                let result = self.walk(&below, levels - 1);
                self.note(&below, result);
            }
        }
        Ok(())
    }

    fn visit_fixed(&mut self, path: &Path) -> io::Result<()> {
        let lock = self.rotation.numbers().map(|_| self.lock.take(Subject::LiveFile, path.as_os_str().as_bytes()));
        let _lock = lock.transpose()?;
        self.tidy(path, Archives::of(path, self.rotation)?)
    }

    /// The output may have closed this file long ago, and so would not see its period end.
    fn visit(&mut self, path: &Path, live: SafePath, known: Known) -> io::Result<()> {
        if !self.target.path.could_render(path.as_os_str().as_bytes()) {
            return Ok(());
        }
        let mut archives = Archives::new(live, known, self.rotation);
        if let Some(period) = self.rotation.every {
            let _lock = self.lock.take(Subject::LiveFile, path.as_os_str().as_bytes())?;
            if let Some(stat) = archives.live().filter(|stat| stat.st_size > 0) {
                let written = Timestamp::from_second(stat.st_mtime).unwrap_or(Timestamp::MAX);
                if period_end(period, written, &TimeZone::system()) <= Timestamp::now() {
                    archives.rotate(FileIdentity::of_stat(&stat), false)?;
                }
            }
        }
        self.tidy(path, archives)
    }

    fn tidy(&mut self, path: &Path, mut archives: Archives) -> io::Result<()> {
        archives.prune(self.rotation.compress)?;
        if self.rotation.compress && archives.next_to_compress().is_some() {
            self.to_compress.push(path.as_os_str().to_owned().into_vec());
        }
        Ok(())
    }

    fn note(&mut self, path: &Path, result: io::Result<()>) {
        if let Some(error) = result.err().filter(|error| error.kind() != io::ErrorKind::NotFound) {
            self.first_failure.get_or_insert_with(|| format!("{}: {error}", path.display()));
        }
    }
}
