//! The archives of one log file: making, pruning and replacing them.
//!
//! Every name is used in a directory that is held open, and nothing but a plain file is touched. A writer appends only
//! under the file's `flock` and after seeing that it still has a name, which is what makes `publish` safe.
//! A helper that renames the live file or touches a draft holds its [lock](super::lock).

use std::collections::{BTreeMap, HashMap};
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use nix::errno::Errno;
use nix::fcntl::{OFlag, openat, renameat};
use nix::libc::{S_IFMT, S_IFREG};
use nix::sys::stat::{FileStat, Mode};
use nix::unistd::{UnlinkatFlags, fsync, unlinkat};
use ringlog_ipc::FileIdentity;
use ringlog_ipc::rotation::{Draft, Form, Stamp, split_archive_name};
use ringlog_plan::Rotation;
use ringlog_sys::safe_path::{SafePath, copy_access};

/// Each archive of a file, and whether it has yet to be compressed.
pub type Stamps = BTreeMap<Stamp, bool>;

pub struct Archives {
    live: SafePath,
    stamps: Stamps,
}

/// Sorts a directory's names by the file that they are, or are archives of.
pub fn group(names: &[OsString]) -> HashMap<&OsStr, Stamps> {
    let mut files: HashMap<&OsStr, Stamps> = HashMap::new();
    for name in names {
        match split_archive_name(name.as_bytes()) {
            Some((live, stamp, form)) => {
                *files.entry(OsStr::from_bytes(live)).or_default().entry(stamp).or_default() |= form == Form::Plain
            }
            None => _ = files.entry(name).or_default(),
        }
    }
    files
}

impl Archives {
    pub fn new(live: SafePath, stamps: Stamps) -> Self {
        Archives { live, stamps }
    }

    pub fn of(path: &Path) -> io::Result<Self> {
        let live = SafePath::find(path, None)?;
        let mut names = live.siblings()?;
        names.retain(|name| name.as_bytes().starts_with(live.name.as_bytes()));
        let stamps = group(&names).remove(&*live.name).unwrap_or_default();
        Ok(Archives { live, stamps })
    }

    /// The file that is being written, if it is a plain one.
    pub fn live(&self) -> Option<FileStat> {
        plain_stat(&self.live)
    }

    /// Renames the live file if it is `identity`. With `replace`, an empty one like it takes its place.
    pub fn rotate(&mut self, identity: FileIdentity, replace: bool) -> io::Result<()> {
        if self.live().is_none_or(|stat| (stat.st_dev, stat.st_ino) != (identity.device, identity.inode)) {
            return Ok(());
        }
        let stamp = self.next_stamp();
        let archive = self.entry(stamp, Form::Plain)?;
        renameat(&self.live.dir, &*self.live.name, &archive.dir, &*archive.name)?;
        self.stamps.insert(stamp, true);
        if replace {
            // Where this fails, the writer's own request creates the file or reports why not.
            let _ = open_plain(&archive).and_then(|model| create_like(&self.live, &model));
        }
        Ok(())
    }

    /// Removes the oldest until every limit holds. With `spare_plain`, those yet to be compressed take no room.
    pub fn prune(&mut self, rotation: &Rotation, spare_plain: bool) -> io::Result<()> {
        let (mut count, mut total, now) = (0, 0, Timestamp::now().as_second());
        for (stamp, is_plain) in self.stamps.clone().into_iter().rev() {
            let form = if is_plain { Form::Plain } else { Form::Compressed };
            let Some(stat) = plain_stat(&self.entry(stamp, form)?) else {
                self.remove(stamp, &[Form::Draft])?;
                continue;
            };
            count += 1;
            total += if is_plain && spare_plain { 0 } else { stat.st_size as u64 };
            if rotation.keep.is_some_and(|keep| count > keep)
                || rotation.max_total.is_some_and(|most| total > most)
                || rotation.max_age.is_some_and(|age| now.saturating_sub(stat.st_mtime) > age.as_secs() as i64)
            {
                self.remove(stamp, &Form::ALL)?;
            }
        }
        Ok(())
    }

    pub fn oldest_plain(&self) -> Option<Stamp> {
        self.stamps.iter().find(|(_, is_plain)| **is_plain).map(|(stamp, _)| *stamp)
    }

    /// Opens an archive, and a draft with its owner, mode and ACL.
    pub fn begin_draft(&self, stamp: Stamp) -> io::Result<(Draft, [File; 2])> {
        let (source, draft) = (open_plain(&self.entry(stamp, Form::Plain)?)?, self.entry(stamp, Form::Draft)?);
        unlink(&draft)?;
        let draft = create_like(&draft, &source)?;
        Ok((Draft { stamp, size: source.metadata()?.len() }, [source, draft]))
    }

    /// False when the source has grown, or has been pruned.
    pub fn publish(&self, Draft { stamp, size }: Draft) -> io::Result<bool> {
        let (plain, draft) = (self.entry(stamp, Form::Plain)?, self.entry(stamp, Form::Draft)?);
        if plain_stat(&plain).is_none() {
            return Ok(false);
        }
        let source = open_plain(&plain)?;
        source.try_lock().map_err(|error| io::Error::other(format!("cannot lock {:?}: {error}", plain.name)))?;
        let metadata = source.metadata()?;
        if metadata.len() != size {
            return Ok(false);
        }
        open_plain(&draft)?.set_modified(metadata.modified()?)?;
        renameat(&draft.dir, &*draft.name, &draft.dir, &*self.entry(stamp, Form::Compressed)?.name)?;
        // After a power cut, the source must not be gone while the new name is not yet there.
        fsync(openat(&draft.dir, ".", OFlag::O_RDONLY | OFlag::O_CLOEXEC, Mode::empty())?)?;
        unlink(&plain).map(|()| true)
    }

    /// For the drafts of a compression that failed, which may be what fills the disk.
    pub fn remove_drafts(&self) -> io::Result<()> {
        self.stamps.keys().try_for_each(|&stamp| unlink(&self.entry(stamp, Form::Draft)?))
    }

    /// Later than every other, even after the clock has been put back.
    fn next_stamp(&self) -> Stamp {
        let now = TimeZone::system().to_datetime(Timestamp::now());
        let number = |high: i16, middle: i8, low: i8| high as u32 * 10_000 + middle as u32 * 100 + low as u32;
        let (date, time) =
            (number(now.year(), now.month(), now.day()), number(now.hour().into(), now.minute(), now.second()));
        let after_last =
            self.stamps.keys().rev().find_map(|last| Some(Stamp { serial: last.serial.checked_add(1)?, ..*last }));
        after_last.into_iter().fold(Stamp { date, time, serial: 0 }, Stamp::max)
    }

    fn remove(&mut self, stamp: Stamp, forms: &[Form]) -> io::Result<()> {
        self.stamps.remove(&stamp);
        forms.iter().try_for_each(|&form| unlink(&self.entry(stamp, form)?))
    }

    fn entry(&self, stamp: Stamp, form: Form) -> io::Result<SafePath> {
        let suffix = format!(".{stamp}{}", form.suffix());
        self.live.sibling(&OsString::from_vec([self.live.name.as_bytes(), suffix.as_bytes()].concat()))
    }
}

fn plain_stat(entry: &SafePath) -> Option<FileStat> {
    entry.stat().ok().filter(|stat| stat.st_mode & S_IFMT == S_IFREG)
}

fn open_plain(entry: &SafePath) -> io::Result<File> {
    let file = entry.open(OFlag::O_RDONLY, 0)?;
    if file.metadata()?.is_file() {
        Ok(file)
    } else {
        Err(io::Error::other(format!("{:?} is not a plain file", entry.name)))
    }
}

fn unlink(entry: &SafePath) -> io::Result<()> {
    match unlinkat(&entry.dir, &*entry.name, UnlinkatFlags::NoRemoveDir) {
        Ok(()) | Err(Errno::ENOENT | Errno::EISDIR) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

/// The rights go to the descriptor of a new file, since by any later time its name may lead to another.
fn create_like(entry: &SafePath, model: &File) -> io::Result<File> {
    let file = entry.open(OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL, 0o600)?;
    copy_access(model, &file).map(|()| file)
}
