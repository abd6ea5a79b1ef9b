//! Root's part in tailing: it lists what matches an input's glob, watches it, and opens it. It reads none of it.

mod listing;
mod parts;

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use listing::watch_in;
use nix::fcntl::OFlag;
use nix::libc::{S_IFMT, S_IFREG};
use nix::sys::inotify::AddWatchFlags;
use parts::Parts;
use ringlog_ipc::helper::{Granted, not_assigned};
use ringlog_ipc::tail::{KeptFile, Listing, MAX_OPENS, Opening};
use ringlog_ipc::{FileIdentity, wire};
use ringlog_plan::TailSource;
use ringlog_sys::channel::Channel;
use ringlog_sys::safe_path::SafePath;

const MAX_LINE_BYTES: u64 = 256;

pub fn list(tail: &TailSource, inotify: Option<BorrowedFd>) -> io::Result<Listing> {
    Ok(listing::list(&Parts::new(&tail.path)?, inotify))
}

/// For a file that holds a boot id or a cursor.
pub fn read_line(path: &Path) -> Granted<String> {
    let mut text = String::new();
    SafePath::find(path, None)?.open(OFlag::O_RDONLY, 0)?.take(MAX_LINE_BYTES).read_to_string(&mut text)?;
    Ok((text.trim().to_owned(), Vec::new()))
}

pub fn open_all(
    tail: &TailSource,
    paths: &[Vec<u8>],
    inotify: Option<BorrowedFd>,
    inbox: &Channel,
) -> Granted<Vec<Opening>> {
    if paths.len() > MAX_OPENS {
        return Err(not_assigned());
    }
    let (parts, mut files, mut kept) = (Parts::new(&tail.path)?, Vec::<OwnedFd>::new(), Vec::new());
    let opening = |path: &Vec<u8>| match open(&parts, Path::new(OsStr::from_bytes(path)), inotify) {
        Ok((file, identity, watch)) => {
            kept.push(KeptFile { number: 0, path: path.clone(), identity, watch });
            files.push(file.into());
            Opening::Opened { watch, not_kept: None }
        }
        Err(error) if error.kind() == io::ErrorKind::NotFound => Opening::Gone,
        Err(error) => Opening::Failed(error.to_string()),
    };
    let mut openings: Vec<Opening> = paths.iter().map(opening).collect();
    if let Err(error) = wire::send(inbox, &kept, &Vec::from_iter(files.iter().map(AsFd::as_fd))) {
        for opening in &mut openings {
            if let Opening::Opened { not_kept, .. } = opening {
                *not_kept = Some(error.to_string());
            }
        }
    }
    Ok((openings, files))
}

fn open(parts: &Parts, path: &Path, inotify: Option<BorrowedFd>) -> io::Result<(File, FileIdentity, Option<i32>)> {
    if !parts.matches(path) {
        return Err(not_assigned());
    }
    let (entry, not_plain) = (SafePath::find(path, None)?, || io::Error::other("it is not a plain file"));
    // Merely opening a device can have effects.
    let before = entry.stat()?;
    if before.st_mode & S_IFMT != S_IFREG {
        return Err(not_plain());
    }
    let events = AddWatchFlags::IN_MODIFY | AddWatchFlags::IN_DONT_FOLLOW;
    // A reader polls a file that has no watch.
    let watch = inotify.and_then(|inotify| watch_in(inotify, &entry.dir, Path::new(&entry.name), events).ok());
    let file = entry.open(OFlag::O_RDONLY, 0)?;
    let opened = nix::sys::stat::fstat(&file)?;
    if (opened.st_dev, opened.st_ino, opened.st_mode & S_IFMT) != (before.st_dev, before.st_ino, S_IFREG) {
        // It was replaced meanwhile, so the watch may be another file's. The next listing has the successor.
        return Err(io::ErrorKind::NotFound.into());
    }
    Ok((file, FileIdentity::of_stat(&opened), watch))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_plain_files_that_match_the_glob_are_opened() {
        let dir = tempfile::tempdir().unwrap();
        let path = |name: &str| dir.path().join(name);
        ["a.log", "secret"].iter().for_each(|name| std::fs::write(path(name), "").unwrap());
        nix::unistd::mkfifo(&path("fifo.log"), nix::sys::stat::Mode::S_IRWXU).unwrap();
        let parts = Parts::new(path("*.log").to_str().unwrap()).unwrap();
        let opens = |name| open(&parts, &path(name), None).is_ok();
        assert_eq!(["a.log", "secret", "fifo.log", "a.log/../secret"].map(opens), [true, false, false, false]);
    }
}
