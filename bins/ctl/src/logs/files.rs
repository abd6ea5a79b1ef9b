//! The files that a log's path has had: the live one, and those that the daemon or another program has rotated.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use ringlog_ipc::rotation::{Age, split_rotated_name};
use ringlog_syslog::PathTemplate;

use super::directories::Directories;

/// It is held open, so that a rotation does not disturb its reading.
pub struct LogFile {
    pub path: PathBuf,
    /// None for the live file.
    pub age: Option<Age>,
    pub file: Arc<File>,
    /// On the disk, when it was opened.
    pub size: u64,
    /// A compressed copy of it, while both exist.
    pub twin: Option<Box<LogFile>>,
}

/// Keeps the listing of each directory, however many logs it has. Its clones share them.
#[derive(Clone, Default)]
pub struct Listings(Arc<Mutex<Directories>>);

impl Listings {
    /// The files of a path, oldest first, and those that cannot be opened. A file is never missed because it was
    /// rotated or compressed during the call, unless that happens again and again.
    pub fn open(&self, live: &Path) -> (Vec<LogFile>, Vec<(PathBuf, io::Error)>) {
        // The daemon rotates the file that a symbolic link leads to.
        let live = &if live.is_symlink() { resolved(live) } else { live.to_owned() };
        let (directory, name) = (live.parent().unwrap_or(live), live.file_name().unwrap_or_default());
        let mut attempts = 0;
        loop {
            // First, so that if it is rotated now, it is still found.
            let live_file = LogFile::open(live.to_owned(), None);
            let rotated = || self.0.lock().unwrap().rotated(directory, name);
            let before = rotated();
            let opened = before.names.iter().map(|(age, name)| LogFile::open(directory.join(name), Some(age.clone())));
            let (files, failures) = gather(opened.chain([live_file]));
            let is_gone =
                |(path, error): &(PathBuf, io::Error)| path != live && error.kind() == io::ErrorKind::NotFound;
            attempts += 1;
            let is_unchanged = before == rotated();
            if attempts == 4 || is_unchanged && !failures.iter().any(is_gone) {
                return (files, failures.into_iter().filter(|(_, it)| it.kind() != io::ErrorKind::NotFound).collect());
            }
            if is_unchanged {
                self.0.lock().unwrap().forget(directory);
            }
        }
    }

    /// The live paths that a template has led to, whether the live file or only a rotated one is left.
    pub fn paths_of(&self, template: &PathTemplate) -> BTreeSet<PathBuf> {
        if let Some(path) = template.fixed() {
            return [path.to_owned()].into();
        }
        let mut paths = vec![template.base_dir().to_owned()];
        for _ in 0..depth_below_base(template) {
            paths = paths
                .iter()
                .flat_map(|path| fs::read_dir(path).into_iter().flatten().flatten())
                .map(|it| it.path())
                .collect();
        }
        let live = |path: &PathBuf| {
            let bytes = path.as_os_str().as_bytes();
            let mut names = split_rotated_name(bytes).map(|(live, _)| live).into_iter().chain([bytes]);
            names.find(|name| template.could_render(name)).map(|name| PathBuf::from(OsStr::from_bytes(name)))
        };
        paths.iter().filter_map(live).collect()
    }
}

/// A path without symbolic links. It is the same whether or not the file exists just now.
pub fn resolved(path: &Path) -> PathBuf {
    let in_directory = || Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
    path.canonicalize().ok().or_else(in_directory).unwrap_or_else(|| path.to_owned())
}

/// How many names follow the last directory that has no field.
pub fn depth_below_base(template: &PathTemplate) -> usize {
    Path::new(&template.with_each_field_as("x"))
        .components()
        .count()
        .saturating_sub(template.base_dir().components().count())
}

impl LogFile {
    /// None for what is not a plain file, such as a terminal.
    fn open(path: PathBuf, age: Option<Age>) -> Result<Option<Self>, (PathBuf, io::Error)> {
        let open = || {
            if !fs::metadata(&path)?.is_file() {
                return Ok(None);
            }
            let file =
                File::options().read(true).custom_flags(nix::libc::O_NONBLOCK | nix::libc::O_NOCTTY).open(&path)?;
            Ok(Some((file.metadata()?.len(), Arc::new(file))))
        };
        match open() {
            Ok(opened) => Ok(opened.map(|(size, file)| LogFile { path, age, file, size, twin: None })),
            Err(error) => Err((path, error)),
        }
    }

    fn is_same_as(&self, other: &LogFile) -> bool {
        let identity = |log: &LogFile| ringlog_ipc::FileIdentity::found(log.file.metadata());
        identity(self) == identity(other)
    }
}

type Opened = Result<Option<LogFile>, (PathBuf, io::Error)>;

fn gather(opened: impl Iterator<Item = Opened>) -> (Vec<LogFile>, Vec<(PathBuf, io::Error)>) {
    let (mut files, mut failures) = (Vec::<LogFile>::new(), Vec::new());
    for opened in opened {
        match opened {
            Err(failure) => failures.push(failure),
            Ok(Some(live @ LogFile { age: None, .. })) if files.iter().any(|file| file.is_same_as(&live)) => {}
            Ok(Some(file))
                if let Some(last) = files.last_mut().filter(|it| it.age == file.age && it.twin.is_none()) =>
            {
                last.twin = Some(Box::new(file))
            }
            Ok(file) => files.extend(file),
        }
    }
    (files, failures)
}
