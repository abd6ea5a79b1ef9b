//! Root's part in indexes and seals: it opens an index for its writer, and looks at log files for housekeeping.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::Path;

use nix::fcntl::{OFlag, openat};
use nix::libc::{S_IFMT, S_IFREG};
use nix::sys::stat::{FileStat, Mode, fstat};
use nix::unistd::syncfs;
use ringlog_index::names::{IndexId, LOCK, LogId, indexes_in};
use ringlog_ipc::FileIdentity;
use ringlog_ipc::helper::{Granted, Job, not_assigned};
use ringlog_ipc::index::{IndexRequest, OpenedIndex, Store, Survey, Synced, ToSync, identity};
use ringlog_ipc::rotation::{Age, split_rotated_name};
use ringlog_plan::{Destination, FileTarget, Output, PathBytes, Settings};
use ringlog_sys::acl::{self, Acl};
use ringlog_sys::files::unless_missing;
use ringlog_sys::safe_path::SafePath;
use serde_json::{Value, json};

use crate::log_file;

/// Past this many files, one flush of their whole file system is faster.
const MAX_SINGLE_SYNCS: usize = 16;
const ENTER: u32 = 1;

pub fn serve(job: &Job, request: &IndexRequest) -> Granted<Value> {
    let targets = || job.assignment.outputs.iter().filter_map(Output::file).filter(|target| target.index);
    let is_assigned = |path: &PathBytes| targets().any(|target| target.path.could_render(&path.0));
    let answer = match request {
        IndexRequest::Open { output, path, after } => match job.assignment.destination(output) {
            Some(Destination::File(target)) if target.index && target.path.could_render(&path.0) => {
                return open(job.settings, target, path, *after);
            }
            _ => return Err(not_assigned()),
        },
        IndexRequest::Sync(files) => {
            sync(&Vec::from_iter(files.iter().filter(|file| is_assigned(&file.path))));
            let stores = Store::of(&job.assignment.outputs).iter().map(|store| store.provide(job.settings));
            let stores = stores.map(|store| Ok(identity(&store?))).collect::<io::Result<_>>()?;
            let paths = files.iter().map(|it| (it.wants_survey && is_assigned(&it.path)).then(|| it.path.as_path()));
            json!(Synced { stores, surveys: survey(&Vec::from_iter(paths)) })
        }
        IndexRequest::Survey(paths) => {
            json!(survey(&Vec::from_iter(paths.iter().map(|path| is_assigned(path).then(|| path.as_path())))))
        }
    };
    Ok((answer, Vec::new()))
}

fn open(settings: &Settings, target: &FileTarget, path: &PathBytes, after: Option<u64>) -> Granted<Value> {
    let (log, readers) = (LogId::of(&path.0), log_file::readers(target, path.as_path()).unwrap_or_default());
    let give = |file: &File, mode, readers: &[u32], permissions| {
        settings.user.iter().try_for_each(|user| fchown(file, Some(user.uid), Some(user.gid)))?;
        // Without ACLs, the readers cannot read the log file either.
        let applied = Acl::new(mode, readers, permissions).apply(file);
        applied.or_else(|error| if error.kind() == io::ErrorKind::Unsupported { Ok(()) } else { Err(error) })
    };
    let directory = Store::Indexes.provide(settings)?.make(&log.to_string())?;
    give(directory.file(), 0o700, &readers, acl::READ | ENTER)?;
    let mode = settings.state_dir.metadata()?.mode();
    if !readers.is_empty() && mode & ENTER == 0 {
        fs::set_permissions(&settings.state_dir, Permissions::from_mode(mode | ENTER))?;
    }
    let lock = directory.create(LOCK)?;
    give(&lock, 0o600, &[], 0)?;
    let (latest, mut files) = (indexes_in(&directory, log)?.pop(), vec![lock.into()]);
    let next = latest.map_or(0, |latest| latest.number.saturating_add(1));
    let chosen = match after {
        // By the time, so that no number comes again after the indexes are lost.
        Some(after) if latest.is_none_or(|latest| latest.number <= after) => {
            Some(IndexId { log, number: next.max(ringlog_sys::clock::now() as u64) })
        }
        _ => latest,
    };
    if let Some(chosen) = chosen {
        let index = directory.create(&chosen.index_name())?;
        give(&index, 0o600, &readers, acl::READ)?;
        files.push(index.into());
    }
    let (number, state_dir) = (chosen.map_or(0, |chosen| chosen.number), settings.state_dir.clone());
    Ok((json!(OpenedIndex { number, boot: boot().unwrap_or(0), state_dir }), files))
}

fn boot() -> Option<u64> {
    let id = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?.replace('-', "");
    u64::from_str_radix(id.get(..16)?, 16).ok()
}

/// A file that cannot be flushed is sealed all the same, since that protects it better.
fn sync(files: &[&ToSync]) {
    let mut devices = HashSet::new();
    for ToSync { path, inode, .. } in files {
        let mut flush = || -> io::Result<()> {
            let live = SafePath::find(path.as_path(), None)?;
            if files.len() > MAX_SINGLE_SYNCS {
                let directory = openat(&live.dir, ".", OFlag::O_RDONLY | OFlag::O_CLOEXEC, Mode::empty())?;
                return if devices.insert(fstat(&directory)?.st_dev) { Ok(syncfs(directory)?) } else { Ok(()) };
            }
            let entry = log_file::find_renamed(&live, |stat| stat.st_ino == *inode).unwrap_or(live);
            if is_plain(&entry.stat()?) { entry.open(OFlag::O_RDONLY, 0)?.sync_all() } else { Ok(()) }
        };
        let _ = flush();
    }
}

/// The live files are looked at first, so that a rotation meanwhile counts a file twice and does not hide it.
fn survey(paths: &[Option<&Path>]) -> Vec<Option<Survey>> {
    let find = |path| SafePath::find(path, None);
    let is_live = |path| {
        let stat = find(path).and_then(|entry| entry.stat());
        stat.map(|stat| stat.st_size > 0).or_else(|error| unless_missing(error, false)).ok()
    };
    let (live, mut listed) = (Vec::from_iter(paths.iter().map(|path| is_live((*path)?))), HashMap::new());
    let mut count = |path| -> io::Result<[usize; 2]> {
        let entry = find(path)?;
        let counts = match listed.entry(FileIdentity::of_stat(&fstat(&entry.dir)?)) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => place.insert(count_rotated(&entry.siblings()?)),
        };
        Ok(counts.get(entry.name.as_bytes()).copied().unwrap_or_default())
    };
    let surveys = paths.iter().zip(live).map(|(&path, is_live)| {
        let [rotated, external] = count(path?).or_else(|error| unless_missing(error, [0; 2])).ok()?;
        Some(Survey { is_live: is_live?, rotated, external })
    });
    surveys.collect()
}

/// How many rotated files each live name has, and how many of those another program has named.
fn count_rotated(names: &[OsString]) -> HashMap<Vec<u8>, [usize; 2]> {
    let (mut counts, mut stamps) = (HashMap::<_, [usize; 2]>::new(), HashSet::new());
    for (live, age) in names.iter().filter_map(|name| split_rotated_name(name.as_bytes())) {
        // An archive has several names while it is being compressed.
        let is_external = !matches!(age, Age::Stamped(_));
        if is_external || stamps.insert((live, age)) {
            let [all, external] = counts.entry(live.to_vec()).or_default();
            (*all, *external) = (*all + 1, *external + usize::from(is_external));
        }
    }
    counts
}

fn is_plain(stat: &FileStat) -> bool {
    stat.st_mode & S_IFMT == S_IFREG
}
