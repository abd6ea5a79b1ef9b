//! Finds all of an output's files, for the work that no write prompts.

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use nix::libc::{S_IFDIR, S_IFMT};
use nix::sys::stat::FileStat;
use ringlog_ipc::FileIdentity;
use ringlog_ipc::rotation::{ArchiveId, Stamp, period_end};
use ringlog_plan::{FileTarget, PathBytes, Rotation};
use ringlog_sys::mapping::Mapping;
use ringlog_sys::safe_path::SafePath;

use super::archives::{Archives, Known, group};
use super::lock::{RotationLock, Subject};

#[derive(Clone, Copy)]
pub enum Purpose {
    /// Housekeeping's: rotate the files whose period is over, and prune.
    Tidy,
    /// The writer's, which waits: only rotate. That includes the files that were written in or after this second.
    Rotate { written_since: Option<i64> },
    /// Only count those.
    Count { written_since: Option<i64> },
}

/// A failure with one file does not stop the rest.
#[derive(Default)]
pub struct Swept {
    pub due: usize,
    pub rotated: Vec<PathBytes>,
    pub to_compress: Vec<(PathBytes, Option<Stamp>)>,
    pub first_failure: Option<String>,
}

pub struct Sweep<'a> {
    target: &'a FileTarget,
    rotation: &'a Rotation,
    lock: &'a RotationLock<'a>,
    created: Option<&'a Mapping>,
    purpose: Purpose,
    swept: Swept,
}

impl<'a> Sweep<'a> {
    pub fn new(
        target: &'a FileTarget,
        rotation: &'a Rotation,
        lock: &'a RotationLock<'a>,
        created: Option<&'a Mapping>,
        purpose: Purpose,
    ) -> Self {
        Sweep { target, rotation, lock, created, purpose, swept: Swept::default() }
    }

    pub fn run(mut self) -> Swept {
        let (base, pattern) = (self.target.path.base_dir(), self.target.path.to_string());
        let levels = Path::new(&pattern).components().count().saturating_sub(base.components().count() + 1);
        let (path, result) = match self.target.path.fixed() {
            Some(path) => (path, self.visit_fixed(path)),
            None => (base, self.walk(base, levels)),
        };
        self.note(path, result);
        self.swept
    }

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
        self.tidy(path, Archives::of(path, self.rotation)?.listed()?)
    }

    /// The output may have closed this file long ago, and so would not see its period end.
    fn visit(&mut self, path: &Path, live: SafePath, known: Known) -> io::Result<()> {
        if !self.target.path.could_render(path.as_os_str().as_bytes()) {
            return Ok(());
        }
        let mut archives = Archives::new(live, known, self.rotation);
        let since = match self.purpose {
            Purpose::Rotate { written_since } | Purpose::Count { written_since } => written_since,
            Purpose::Tidy => None,
        };
        let is_due = |stat: &FileStat| {
            let written = Timestamp::from_second(stat.st_mtime).unwrap_or(Timestamp::MAX);
            let is_over = |period| period_end(period, written, &TimeZone::system()) <= Timestamp::now();
            stat.st_size > 0
                && (since.is_some_and(|since| stat.st_mtime >= since) || self.rotation.every.is_some_and(is_over))
        };
        let was_due = archives.live().as_ref().is_some_and(is_due);
        self.swept.due += usize::from(was_due);
        if was_due && !matches!(self.purpose, Purpose::Count { .. }) {
            let _lock = self.lock.take(Subject::LiveFile, path.as_os_str().as_bytes())?;
            if let Some(stat) = archives.live().filter(is_due)
                && archives.rotate(FileIdentity::of_stat(&stat), false, self.created)?
            {
                self.swept.rotated.push(PathBytes(path.as_os_str().as_bytes().into()));
                archives.prune_after_rotation(self.target);
            }
        }
        if let Purpose::Tidy = self.purpose { self.tidy(path, archives) } else { Ok(()) }
    }

    fn tidy(&mut self, path: &Path, mut archives: Archives) -> io::Result<()> {
        archives.prune(self.rotation.compress)?;
        if let Some(id) = archives.next_to_compress().filter(|_| self.rotation.compress) {
            let stamp =
                if let (ArchiveId::Stamped(stamp), None) = (id, self.rotation.numbers()) { Some(stamp) } else { None };
            self.swept.to_compress.push((PathBytes(path.as_os_str().as_bytes().into()), stamp));
        }
        Ok(())
    }

    fn note(&mut self, path: &Path, result: io::Result<()>) {
        if let Some(error) = result.err().filter(|error| error.kind() != io::ErrorKind::NotFound) {
            self.swept.first_failure.get_or_insert_with(|| format!("{}: {error}", path.display()));
        }
    }
}
