//! Small helpers for files in directories that only the daemon can change.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::Path;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FileIdentity {
    pub device: u64,
    pub inode: u64,
}

impl FileIdentity {
    pub fn of(metadata: &fs::Metadata) -> Self {
        FileIdentity { device: metadata.dev(), inode: metadata.ino() }
    }

    /// None for a file that cannot be looked at.
    pub fn found(metadata: io::Result<fs::Metadata>) -> Option<Self> {
        metadata.ok().as_ref().map(Self::of)
    }

    pub fn of_stat(stat: &libc::stat) -> Self {
        FileIdentity { device: stat.st_dev, inode: stat.st_ino }
    }
}

/// Where there is no such directory, there are none.
pub fn names_in(directory: &Path) -> io::Result<Vec<String>> {
    let entries = fs::read_dir(directory).and_then(Iterator::collect::<io::Result<Vec<_>>>);
    let entries = entries.or_else(|error| unless_missing(error, Vec::new()))?;
    Ok(entries.iter().filter_map(|entry| entry.file_name().into_string().ok()).collect())
}

pub fn unless_missing<T>(error: io::Error, instead: T) -> io::Result<T> {
    if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) {
        Ok(instead)
    } else {
        Err(error)
    }
}

pub fn make_dir(path: &Path, mode: u32) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(mode).create(path)
}

/// Opens a private file for reading and writing, creating it if need be.
pub fn create(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).create(true).truncate(false).mode(0o600).open(path)
}

/// Has `fill` write `draft` from empty, and renames that to `path`. A failure leaves no draft.
pub fn replace(path: &Path, draft: &Path, fill: impl FnOnce(File) -> io::Result<()>) -> io::Result<()> {
    let filled = create(draft).and_then(|file| file.set_len(0).and_then(|()| fill(file)));
    filled.and_then(|()| fs::rename(draft, path)).inspect_err(|_| drop(fs::remove_file(draft)))
}

/// Whether an error is the process's or the machine's, and says nothing of the file.
pub fn is_shortage(error: &io::Error) -> bool {
    use libc::{EDQUOT, EMFILE, ENFILE, ENOMEM, ENOSPC};
    matches!(error.raw_os_error(), Some(EMFILE | ENFILE | ENOMEM | ENOSPC | EDQUOT))
}

/// Flushes a directory and its files to the disk, but for those that were set aside or have been deleted meanwhile.
pub fn sync_dir(directory: &Path) -> io::Result<()> {
    let files =
        names_in(directory)?.into_iter().filter(|name| !name.contains("unreadable")).map(|name| directory.join(name));
    for path in files.chain([directory.to_owned()]) {
        File::open(path).and_then(|file| file.sync_all()).or_else(|error| unless_missing(error, ()))?;
    }
    Ok(())
}
