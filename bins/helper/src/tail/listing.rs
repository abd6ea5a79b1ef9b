//! Finding the files that match a glob. Each directory is watched before it is read, so no newcomer slips between.

use std::ffi::OsStr;
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use glob::Pattern;
use nix::libc::{S_IFDIR, S_IFMT, S_IFREG, S_ISVTX};
use nix::sys::inotify::AddWatchFlags;
use nix::sys::stat::{FileStat, fstat};
use ringlog_ipc::FileIdentity;
use ringlog_ipc::tail::{ListedFile, Listing, Version, name_matches};
use ringlog_sys::inotify::add_watch;
use ringlog_sys::safe_path::SafePath;

use super::parts::{MAX_DEPTH, Part, Parts};

/// The most files and directories that one listing looks at.
const MAX_VISITS: usize = 200_000;
const MAX_PROBLEMS: usize = 20;
const DIR_EVENTS: AddWatchFlags = AddWatchFlags::IN_CREATE
    .union(AddWatchFlags::IN_DELETE)
    .union(AddWatchFlags::IN_MOVE)
    .union(AddWatchFlags::IN_DELETE_SELF)
    .union(AddWatchFlags::IN_MOVE_SELF);

struct Walk<'a> {
    inotify: Option<BorrowedFd<'a>>,
    listing: Listing,
    visits: usize,
}

pub fn list(parts: &Parts, inotify: Option<BorrowedFd>) -> Listing {
    let mut walk = Walk { inotify, listing: Listing::default(), visits: 0 };
    walk.visit(Path::new("/"), &parts.0);
    if walk.visits > MAX_VISITS {
        walk.listing.problems.push(format!("the glob covers more than {MAX_VISITS} files and directories; narrow it"));
    }
    walk.listing
        .files
        .sort_by(|one, other| (one.version.modified, &one.path).cmp(&(other.version.modified, &other.path)));
    walk.listing
}

impl Walk<'_> {
    fn visit(&mut self, path: &Path, parts: &[Part]) {
        self.visits += 1;
        if self.visits > MAX_VISITS || path.components().count() > MAX_DEPTH {
            return;
        }
        let visited = match parts.split_first() {
            None => self.visit_file(path),
            Some((part, later)) => self.visit_dir(path, part, parts, later),
        };
        match visited {
            Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {}
            Err(error) => self.complain(format!("cannot follow {}: {error}", path.display())),
            Ok(()) => {}
        }
    }

    fn visit_file(&mut self, path: &Path) -> io::Result<()> {
        let entry = SafePath::find(path, None)?;
        if self.inotify.is_some() && entry.trusted && path.is_symlink() {
            // What it leads to is rotated in a directory of its own.
            self.watch(&entry, &Pattern::escape(&entry.name.to_string_lossy()));
        }
        let stat = entry.stat()?;
        if stat.st_mode & S_IFMT == S_IFREG {
            let identity = FileIdentity::of_stat(&stat);
            let version = Version { modified: (stat.st_mtime, stat.st_mtime_nsec), size: stat.st_size };
            self.listing.files.push(ListedFile { path: path.as_os_str().as_bytes().to_vec(), identity, version });
            self.add_to_digest(path, &stat);
        }
        Ok(())
    }

    fn visit_dir(&mut self, path: &Path, part: &Part, parts: &[Part], later: &[Part]) -> io::Result<()> {
        let name = if let Part::Name(name) = part { name } else { "any" };
        let inside = SafePath::find_link(&path.join(name), None)?;
        let dir = fstat(&inside.dir)?;
        if dir.st_mode & S_IFMT != S_IFDIR {
            return Ok(());
        }
        self.add_to_digest(path, &dir);
        match part {
            Part::Name(name) => {
                // A directory such as /tmp is too busy to watch for the sake of one that is already there.
                if dir.st_mode & S_ISVTX == 0 || later.is_empty() || inside.stat().is_err() {
                    self.watch(&inside, &Pattern::escape(name));
                }
                self.visit(&path.join(name), later);
            }
            Part::Wild(pattern) => {
                self.watch(&inside, pattern.as_str());
                let names = inside.siblings()?.into_iter().filter(|name| name_matches(pattern, name.as_bytes()));
                names.for_each(|name| self.visit(&path.join(name), later));
            }
            Part::Directories => {
                self.watch(&inside, "*");
                self.visit(path, later);
                let names = inside.siblings()?.into_iter().filter(|name| is_plain_dir(&inside, name));
                names.for_each(|name| self.visit(&path.join(name), parts));
            }
        }
        Ok(())
    }

    /// A sum, since a directory's names come in no fixed order.
    fn add_to_digest(&mut self, path: &Path, stat: &FileStat) {
        let bytes = [path.as_os_str().as_bytes(), &stat.st_dev.to_le_bytes(), &stat.st_ino.to_le_bytes()].concat();
        self.listing.digest = self.listing.digest.wrapping_add(crc32fast::hash(&bytes));
    }

    /// Watches the directory that `entry` is in.
    fn watch(&mut self, entry: &SafePath, pattern: &str) {
        match self.inotify.map(|inotify| watch_in(inotify, &entry.dir, Path::new("."), DIR_EVENTS)) {
            Some(Ok(watch)) => self.listing.watches.push((watch, pattern.to_owned())),
            Some(Err(_)) => self.listing.blind = true,
            None => {}
        }
    }

    fn complain(&mut self, problem: String) {
        if self.listing.problems.len() < MAX_PROBLEMS {
            self.listing.problems.push(problem);
        }
    }
}

/// Neither hidden nor a symlink, which could lead in a circle.
fn is_plain_dir(neighbour: &SafePath, name: &OsStr) -> bool {
    let stat = || neighbour.sibling(name)?.stat();
    !name.as_bytes().starts_with(b".") && stat().is_ok_and(|stat| stat.st_mode & S_IFMT == S_IFDIR)
}

/// No call adds a watch relative to a descriptor, and a whole path could be led astray.
pub fn watch_in(inotify: BorrowedFd, dir: &OwnedFd, name: &Path, events: AddWatchFlags) -> io::Result<i32> {
    ringlog_sys::safe_path::within(dir, || add_watch(inotify, name, events))
}
