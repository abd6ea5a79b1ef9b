//! How root walks a path. Below a directory that anyone else can write, it follows no symlink and opens no file
//! that has other hard links, since a tenant could have put either there.

use std::ffi::{OsStr, OsString};
use std::fs::{File, Permissions};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt, fchown};
use std::path::{Component, Path};

use nix::errno::Errno;
use nix::fcntl::{AtFlags, OFlag, open, openat, readlinkat, renameat};
use nix::libc::{S_IFDIR, S_IFLNK, S_IFMT, S_ISGID, S_ISVTX};
use nix::sys::stat::{FileStat, Mode, fstat, fstatat, mkdirat};
use nix::sys::statfs::{PROC_SUPER_MAGIC, fstatfs};
use nix::unistd::{fchdir, geteuid, mkfifoat};
use serde::{Deserialize, Serialize};

use crate::acl::Acl;

const MAX_SYMLINKS: u32 = 40;
const OTHERS_CAN_WRITE: &str = "others can write it or a directory above it; use `chown root` and `chmod go-w`";

/// Who owns a file or socket that the daemon creates. None leaves it to the daemon's own uid or gid.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ownership {
    pub uid: Option<u32>,
    pub gid: Option<u32>,
    pub mode: u32,
}

/// A name in a directory that is held open. It need not exist.
pub struct SafePath {
    pub dir: OwnedFd,
    pub name: OsString,
    /// Nobody but root and the daemon's owner can have made or replaced it, or any directory above it.
    pub trusted: bool,
    /// Likewise for the directories alone.
    pub trusted_dirs: bool,
}

impl SafePath {
    /// Walks to the last name of an absolute path, following it too if it is a trusted symlink.
    /// With `dir_mode`, missing directories are created.
    pub fn find(path: &Path, dir_mode: Option<u32>) -> io::Result<Self> {
        Self::walk(path, dir_mode.map(ours_with_mode), true)
    }

    /// [`SafePath::find`], for an entry that is to be replaced instead of followed.
    pub fn find_link(path: &Path, dir_mode: Option<u32>) -> io::Result<Self> {
        Self::walk(path, dir_mode.map(ours_with_mode), false)
    }

    /// Either of those, where missing directories are created with an owner and a group too.
    pub fn walk(path: &Path, new_dirs: Option<Ownership>, follow_last: bool) -> io::Result<Self> {
        let root = || open("/", OFlag::O_PATH | OFlag::O_DIRECTORY | OFlag::O_CLOEXEC, Mode::empty());
        let (mut dir, mut trusted_dirs, mut symlinks) = (root()?, true, 0);
        let mut rest = names_backwards(path);
        while let Some(name) = rest.pop() {
            if let (Some(ownership), false) = (new_dirs, rest.is_empty()) {
                create_dir(&dir, &name, ownership)?;
            }
            let found = openat(&dir, &*name, OFlag::O_PATH | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC, Mode::empty());
            let stat = found.as_ref().ok().map(fstat).transpose()?;
            let trusted = trusted_dirs && is_protected(&dir, stat.as_ref())?;
            let is_symlink = stat.is_some_and(|stat| stat.st_mode & S_IFMT == S_IFLNK);
            if rest.is_empty() && (!is_symlink || !follow_last || (trusted && is_proc(&dir))) {
                return Ok(SafePath { dir, name, trusted, trusted_dirs });
            }
            if !is_symlink {
                (dir, trusted_dirs) = (found?, trusted);
                continue;
            }
            if !trusted {
                return Err(refusal(&name, "is a symlink below a directory that others can write"));
            }
            symlinks += 1;
            if symlinks > MAX_SYMLINKS {
                return Err(Errno::ELOOP.into());
            }
            let target = readlinkat(found?, "")?;
            if Path::new(&target).is_absolute() {
                dir = root()?;
            }
            rest.extend(names_backwards(Path::new(&target)));
        }
        Err(Errno::EISDIR.into())
    }

    /// Never blocks on a FIFO, and never takes a terminal. `mode` is for a file that `flags` create.
    pub fn open(&self, flags: OFlag, mode: u32) -> io::Result<File> {
        let mut flags = flags | OFlag::O_CLOEXEC | OFlag::O_NOCTTY | OFlag::O_NONBLOCK;
        // The links in /proc, such as the one behind /dev/stdout, lead where no path does.
        flags.set(OFlag::O_NOFOLLOW, !(self.trusted && is_proc(&self.dir)));
        let file = openat(&self.dir, &*self.name, flags, Mode::from_bits_truncate(mode))?;
        let stat = fstat(&file)?;
        if !self.trusted && stat.st_mode & S_IFMT != S_IFDIR {
            // A link that is removed right after the open must not pass for the only one.
            let still_there =
                self.stat().is_ok_and(|now| (now.st_dev, now.st_ino, now.st_nlink) == (stat.st_dev, stat.st_ino, 1));
            if !still_there {
                return Err(refusal(&self.name, "has other hard links, below a directory that others can write"));
            }
        }
        Ok(file.into())
    }

    pub fn stat(&self) -> io::Result<FileStat> {
        Ok(fstatat(&self.dir, &*self.name, AtFlags::AT_SYMLINK_NOFOLLOW)?)
    }

    /// Another name in the same directory.
    pub fn sibling(&self, name: &OsStr) -> io::Result<SafePath> {
        let trusted = self.trusted_dirs && is_protected(&self.dir, None)?;
        Ok(SafePath { dir: self.dir.try_clone()?, name: name.to_owned(), trusted, trusted_dirs: self.trusted_dirs })
    }

    /// Adds `label` and a random number to its name, and returns the new name.
    pub fn set_aside(&self, label: &str) -> io::Result<OsString> {
        let mut aside = self.name.clone();
        aside.push(format!(".{label}-{:016x}", crate::process::random()?));
        renameat(&self.dir, &*self.name, &self.dir, &*aside)?;
        Ok(aside)
    }

    /// The names in its directory.
    pub fn siblings(&self) -> io::Result<Vec<OsString>> {
        use std::os::unix::ffi::OsStrExt;
        let mut dir = nix::dir::Dir::openat(&self.dir, ".", OFlag::O_RDONLY | OFlag::O_CLOEXEC, Mode::empty())?;
        let names = dir.iter().map(|entry| Ok(OsStr::from_bytes(entry?.file_name().to_bytes()).to_owned()));
        names.filter(|name| !matches!(name, Ok(name) if name == "." || name == "..")).collect()
    }
}

/// Makes sure of a directory that only the daemon's owner can change, so that plain paths below it are safe.
pub fn own_dir(path: &Path, mode: u32) -> io::Result<()> {
    let entry = SafePath::find(path, Some(0o755))?;
    create_dir(&entry.dir, &entry.name, ours_with_mode(mode))?;
    // Without root there are no privileges to trick the daemon out of, and a home directory may well be group-writable.
    if geteuid().is_root() && !SafePath::find(&path.join("any"), None)?.trusted {
        return Err(io::Error::other(OTHERS_CAN_WRITE));
    }
    Ok(())
}

/// Opens a file that tells root what to do, such as the config, unless anyone else can change or replace it.
pub fn open_if_only_root_writes(path: &Path) -> io::Result<File> {
    let entry = SafePath::find(&std::path::absolute(path)?, None)?;
    let dir = fstat(&entry.dir)?;
    // In a directory such as /tmp nobody else can replace a file of root's, and `open` refuses one with other links.
    let is_pinned = entry.trusted_dirs && is_ours(&dir) && dir.st_mode & S_ISVTX != 0;
    if !(entry.trusted || is_pinned) {
        return Err(io::Error::other(OTHERS_CAN_WRITE));
    }
    let file = entry.open(OFlag::O_RDONLY, 0)?;
    let metadata = file.metadata()?;
    // What is written to a device such as /dev/null is not what is read from it.
    if metadata.uid() != 0 || (!metadata.file_type().is_char_device() && others_can_write(&file)?) {
        return Err(io::Error::other(OTHERS_CAN_WRITE));
    }
    Ok(file)
}

/// Gives `to` the owner, mode and access list of `from`.
pub fn copy_access(from: &File, to: &File) -> io::Result<()> {
    let metadata = from.metadata()?;
    fchown(to, Some(metadata.uid()), Some(metadata.gid()))?;
    match Acl::of(from)? {
        Some(acl) => acl.apply(to),
        // It may have inherited a list from its directory.
        None if Acl::of(to)?.is_some() => Acl::new(metadata.mode(), &[], 0).apply(to),
        None => to.set_permissions(Permissions::from_mode(metadata.mode() & 0o777)),
    }
}

fn ours_with_mode(mode: u32) -> Ownership {
    Ownership { uid: None, gid: None, mode }
}

fn create_dir(parent: &OwnedFd, name: &OsStr, Ownership { uid, gid, mode }: Ownership) -> io::Result<()> {
    if fstatat(parent, name, AtFlags::AT_SYMLINK_NOFOLLOW) != Err(Errno::ENOENT) {
        return Ok(());
    }
    match mkdirat(parent, name, Mode::from_bits_truncate(mode)) {
        Ok(()) if uid.is_some() || gid.is_some() || mode & S_ISGID != 0 => {}
        Ok(()) | Err(Errno::EEXIST) => return Ok(()),
        Err(error) => return Err(error.into()),
    }
    let flags = OFlag::O_RDONLY | OFlag::O_DIRECTORY | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
    let dir = File::from(openat(parent, name, flags, Mode::empty())?);
    let stat = fstat(&dir)?;
    // Whoever can write the parent may have swapped in another directory, whose files must not be given away.
    let is_empty = || nix::dir::Dir::openat(&dir, ".", flags, Mode::empty()).map(|mut it| it.iter().nth(2).is_none());
    if !(is_protected(parent, Some(&stat))? || is_ours(&stat) && is_empty()?) {
        return Err(refusal(name, "changed as it was created, below a directory that others can write"));
    }
    // `mkdir` ignores this bit.
    if mode & S_ISGID != 0 && stat.st_mode & S_ISGID == 0 {
        dir.set_permissions(Permissions::from_mode(stat.st_mode | S_ISGID))?;
    }
    fchown(&dir, uid, gid)
}

/// Whether only root and the daemon's owner can have put `entry` into `dir`, or can replace it.
fn is_protected(dir: &OwnedFd, entry: Option<&FileStat>) -> io::Result<bool> {
    let stat = fstat(dir)?;
    // In a directory such as /tmp nobody else can replace a directory of ours, though they can link to our files.
    let pinned =
        stat.st_mode & S_ISVTX != 0 && entry.is_some_and(|entry| is_ours(entry) && entry.st_mode & S_IFMT == S_IFDIR);
    Ok(is_ours(&stat) && (pinned || !others_can_write(dir)?))
}

pub(crate) fn is_ours(stat: &FileStat) -> bool {
    stat.st_uid == 0 || stat.st_uid == geteuid().as_raw()
}

/// Anyone but its owner and root's group.
fn others_can_write(file: &impl AsFd) -> io::Result<bool> {
    let stat = fstat(file)?;
    let list = || match stat.st_mode & S_IFMT {
        S_IFDIR => Acl::of(openat(file, ".", OFlag::O_RDONLY | OFlag::O_CLOEXEC, Mode::empty())?),
        _ => Acl::of(file),
    };
    // With an access list, the group's bits stand for named users too.
    Ok(stat.st_mode & 0o002 != 0 || (stat.st_mode & 0o020 != 0 && (stat.st_gid != 0 || !matches!(list(), Ok(None)))))
}

fn is_proc(dir: &OwnedFd) -> bool {
    fstatfs(dir).is_ok_and(|stat| stat.filesystem_type() == PROC_SUPER_MAGIC)
}

fn names_backwards(path: &Path) -> Vec<OsString> {
    let names = path.components().filter(|part| matches!(part, Component::Normal(_) | Component::ParentDir));
    names.rev().map(|part| part.as_os_str().to_owned()).collect()
}

fn refusal(name: &OsStr, why: &str) -> io::Error {
    io::Error::new(io::ErrorKind::PermissionDenied, format!("refused: {name:?} {why}"))
}

/// Opens a FIFO, creating it if it is missing.
pub fn open_fifo(path: &Path, ownership: &Ownership, access: OFlag) -> io::Result<File> {
    let entry = SafePath::find(path, Some(0o755))?;
    if mkfifoat(&entry.dir, &*entry.name, Mode::from_bits_truncate(ownership.mode)).is_ok() {
        fchown(entry.open(OFlag::O_RDWR, 0)?, ownership.uid, ownership.gid)?;
    }
    let fifo = entry.open(access, 0)?;
    if !fifo.metadata()?.file_type().is_fifo() {
        return Err(io::Error::other("it exists and is not a FIFO"));
    }
    Ok(fifo)
}

/// Runs `job` with `dir` as the current one, since no call binds or connects relative to a descriptor.
pub fn within<T>(dir: &OwnedFd, job: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    let back = nix::fcntl::open(".", OFlag::O_PATH | OFlag::O_CLOEXEC, Mode::empty());
    fchdir(dir)?;
    let result = job();
    // A directory that this uid cannot enter is of no use to come back to.
    let _ = back.and_then(fchdir);
    result
}
