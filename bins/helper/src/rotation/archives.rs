//! The archives of one log file: making, pruning and replacing them.
//!
//! Every name is used in a directory that is held open, and nothing but a plain file is touched. A writer appends only
//! under the file's `flock` and after seeing that it still has a name, which is what makes `publish` safe.
//! A helper that renames the live file or touches a draft holds its [lock](super::lock). Numbered archives change
//! their names, so there the lock also covers the listing.

use std::cmp::Reverse;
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
use nix::sys::stat::{FileStat, Mode, fstat};
use nix::unistd::{UnlinkatFlags, fsync, unlinkat};
use ringlog_ipc::FileIdentity;
use ringlog_ipc::rotation::{ArchiveId, Draft, Form, Stamp, archive_of};
use ringlog_plan::{FileTarget, Rotation};
use ringlog_sys::mapping::Mapping;
use ringlog_sys::safe_path::{SafePath, copy_access};

const NEWEST: ArchiveId = ArchiveId::number(0);

/// Each archive of a file, and whether it has a plain form.
pub type Known = BTreeMap<ArchiveId, bool>;

pub struct Archives {
    live: SafePath,
    known: Known,
    rotation: Rotation,
}

/// Sorts a directory's names by the file that they are, or are archives of.
pub fn group<'a>(names: &'a [OsString], rotation: &Rotation) -> HashMap<&'a OsStr, Known> {
    let mut files: HashMap<&OsStr, Known> = HashMap::new();
    for name in names {
        match archive_of(name.as_bytes(), Some(rotation)) {
            Some((live, id, form)) => {
                *files.entry(OsStr::from_bytes(live)).or_default().entry(id).or_default() |= form == Form::Plain
            }
            None => _ = files.entry(name).or_default(),
        }
    }
    files
}

impl Archives {
    pub fn new(live: SafePath, known: Known, rotation: &Rotation) -> Self {
        Archives { live, known, rotation: *rotation }
    }

    /// It knows of none until it is [`listed`](Archives::listed).
    pub fn of(path: &Path, rotation: &Rotation) -> io::Result<Self> {
        Ok(Archives::new(SafePath::find(path, None)?, Known::new(), rotation))
    }

    pub fn listed(self) -> io::Result<Self> {
        let mut names = self.live.siblings()?;
        names.retain(|name| name.as_bytes().starts_with(self.live.name.as_bytes()));
        let known = group(&names, &self.rotation).remove(&*self.live.name).unwrap_or_default();
        Ok(Archives { known, ..self })
    }

    /// The file that is being written, if it is a plain one.
    pub fn live(&self) -> Option<FileStat> {
        plain_stat(&self.live)
    }

    /// Renames the live file if it is `identity`, and returns whether it was. With `replace`, an empty one like it
    /// takes its place. Either way, the next file of that name does not count as `created`.
    pub fn rotate(&mut self, identity: FileIdentity, replace: bool, created: Option<&Mapping>) -> io::Result<bool> {
        if self.live().is_none_or(|stat| (stat.st_dev, stat.st_ino) != (identity.device, identity.inode)) {
            return Ok(false);
        }
        let id = match self.rotation.numbers() {
            Some(numbers) => self.number_stamped(numbers).and_then(|()| self.free_newest(numbers))?,
            None => ArchiveId::Stamped(self.next_stamp()),
        };
        let archive = self.entry(id, Form::Plain)?;
        renameat(&self.live.dir, &*self.live.name, &archive.dir, &*archive.name)?;
        self.known.insert(id, true);
        // Where this fails, the writer's own request creates the file or reports why not.
        let is_replaced = replace && open_plain(&archive).and_then(|model| create_like(&self.live, &model)).is_ok();
        created.filter(|_| !is_replaced).inspect(|count| _ = count.add(0, -1));
        Ok(true)
    }

    /// What cannot wait for housekeeping, which also reports any failure.
    pub fn prune_after_rotation(&mut self, target: &FileTarget) {
        if target.max_size.is_some() {
            // A disk budget must hold however far housekeeping lags.
            let _ = self.prune(false);
        } else if self.rotation.numbers().is_some() {
            // So that nobody meets the expired one.
            let _ = self.prune(self.rotation.compress);
        }
    }

    /// Removes the oldest until every limit holds. With `spare_plain`, those yet to be compressed take no room.
    pub fn prune(&mut self, spare_plain: bool) -> io::Result<()> {
        let (mut count, mut total, now, rotation) = (0, 0, Timestamp::now().as_second(), self.rotation);
        for (id, is_plain) in self.known.clone().into_iter().rev() {
            let form = if is_plain { Form::Plain } else { Form::Compressed };
            let Some(stat) = plain_stat(&self.entry(id, form)?) else {
                self.remove(id, &[Form::Draft])?;
                continue;
            };
            count += 1;
            total += if is_plain && spare_plain && id != NEWEST { 0 } else { stat.st_size as u64 };
            if rotation.keep.is_some_and(|keep| count > keep)
                || rotation.max_total.is_some_and(|most| total > most)
                || rotation.max_age.is_some_and(|age| now.saturating_sub(stat.st_mtime) > age.as_secs() as i64)
            {
                self.remove(id, &Form::ALL)?;
            }
        }
        Ok(())
    }

    pub fn next_to_compress(&self) -> Option<ArchiveId> {
        self.known.iter().find(|&(&id, &is_plain)| is_plain && id != NEWEST).map(|(id, _)| *id)
    }

    /// Opens an archive, and a draft with its owner, mode and ACL.
    pub fn begin_draft(&self, id: ArchiveId) -> io::Result<(Draft, [File; 2])> {
        let (source, draft) = (open_plain(&self.entry(id, Form::Plain)?)?, self.entry(id, Form::Draft)?);
        unlink(&draft)?;
        let draft = create_like(&draft, &source)?;
        let stat = fstat(&source)?;
        let (stamp, numbered) = match id {
            ArchiveId::Stamped(stamp) => (stamp, None),
            ArchiveId::Numbered(_) => (Stamp::default(), Some(inode_and_time(&stat))),
        };
        Ok((Draft { stamp, size: stat.st_size as u64, numbered }, [source, draft]))
    }

    /// False when the source has grown, or has been pruned.
    pub fn publish(&self, Draft { stamp, size, numbered }: Draft) -> io::Result<bool> {
        let stat = |id| plain_stat(&self.entry(id, Form::Plain).ok()?);
        let source = match numbered {
            Some(wanted) => {
                self.known.keys().copied().find(|&id| stat(id).is_some_and(|it| inode_and_time(&it) == wanted))
            }
            None => Some(ArchiveId::Stamped(stamp)).filter(|&id| stat(id).is_some()),
        };
        let draft = self.entry(numbered.map_or(ArchiveId::Stamped(stamp), |_| NEWEST), Form::Draft)?;
        let Some(id) = source else { return unlink(&draft).map(|()| false) };
        let plain = self.entry(id, Form::Plain)?;
        let source = open_plain(&plain)?;
        source.try_lock().map_err(|error| io::Error::other(format!("cannot lock {:?}: {error}", plain.name)))?;
        let metadata = source.metadata()?;
        if metadata.len() != size {
            return Ok(false);
        }
        open_plain(&draft)?.set_modified(metadata.modified()?)?;
        renameat(&draft.dir, &*draft.name, &draft.dir, &*self.entry(id, Form::Compressed)?.name)?;
        // After a power cut, the source must not be gone while the new name is not yet there.
        fsync(openat(&draft.dir, ".", OFlag::O_RDONLY | OFlag::O_CLOEXEC, Mode::empty())?)?;
        unlink(&plain).map(|()| true)
    }

    /// For the drafts of a compression that failed, which may be what fills the disk.
    pub fn remove_drafts(&self) -> io::Result<()> {
        self.known.keys().try_for_each(|&id| unlink(&self.entry(id, Form::Draft)?))
    }

    /// Gives numbers to the archives from before the config asked for them.
    fn number_stamped(&mut self, numbers: u32) -> io::Result<()> {
        for id in Vec::from_iter(self.known.keys().copied().filter(|id| matches!(id, ArchiveId::Stamped(_)))) {
            let newest = self.free_newest(numbers)?;
            unlink(&self.entry(id, Form::Draft)?)?;
            self.rename(id, newest)?;
        }
        Ok(())
    }

    /// Moves archives up as far as the first free number, and returns the place that this frees. A rotation that is
    /// cut short leaves a free number, so the next one completes it and expires no second archive.
    fn free_newest(&mut self, numbers: u32) -> io::Result<ArchiveId> {
        let id = |number| if number < numbers { ArchiveId::number(number) } else { ArchiveId::EXPIRED };
        let free = (0..numbers).find(|&number| !self.known.contains_key(&id(number))).unwrap_or(numbers);
        if free == numbers {
            self.remove(ArchiveId::EXPIRED, &Form::ALL)?;
        }
        (0..free).rev().try_for_each(|number| self.rename(id(number), id(number + 1)))?;
        Ok(id(0))
    }

    fn rename(&mut self, from: ArchiveId, to: ArchiveId) -> io::Result<()> {
        for form in [Form::Compressed, Form::Plain] {
            let (old, new) = (self.entry(from, form)?, self.entry(to, form)?);
            if plain_stat(&old).is_some() {
                renameat(&old.dir, &*old.name, &new.dir, &*new.name)?;
            }
        }
        let moved = self.known.remove(&from).map(|is_plain| (to, is_plain));
        self.known.extend(moved);
        Ok(())
    }

    /// Later than every other, even after the clock has been put back.
    fn next_stamp(&self) -> Stamp {
        let now = TimeZone::system().to_datetime(Timestamp::now());
        let number = |high: i16, middle: i8, low: i8| high as u32 * 10_000 + middle as u32 * 100 + low as u32;
        let (date, time) =
            (number(now.year(), now.month(), now.day()), number(now.hour().into(), now.minute(), now.second()));
        let after_last = self.known.keys().rev().find_map(|id| match id {
            ArchiveId::Stamped(last) => Some(Stamp { serial: last.serial.checked_add(1)?, ..*last }),
            ArchiveId::Numbered(_) => None,
        });
        after_last.into_iter().fold(Stamp { date, time, serial: 0 }, Stamp::max)
    }

    fn remove(&mut self, id: ArchiveId, forms: &[Form]) -> io::Result<()> {
        self.known.remove(&id);
        let is_its_own = |form: &&Form| **form != Form::Draft || matches!(id, ArchiveId::Stamped(_));
        forms.iter().filter(is_its_own).try_for_each(|&form| unlink(&self.entry(id, form)?))
    }

    fn entry(&self, id: ArchiveId, form: Form) -> io::Result<SafePath> {
        let suffix = match id {
            ArchiveId::Stamped(stamp) => format!(".{stamp}{}", form.suffix()),
            // They share one draft, which no rotation renames. The newest needs none, so its name is free.
            ArchiveId::Numbered(_) if form == Form::Draft => format!(".0{}", form.suffix()),
            ArchiveId::Numbered(Reverse(number)) => format!(".{number}{}", form.suffix()),
        };
        self.live.sibling(&OsString::from_vec([self.live.name.as_bytes(), suffix.as_bytes()].concat()))
    }
}

fn inode_and_time(stat: &FileStat) -> (u64, i64, i64) {
    (stat.st_ino, stat.st_mtime, stat.st_mtime_nsec)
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
