//! Root's part in tailing: it lists what matches an input's glob, watches it, and opens it. It reads none of it.

pub mod bookmark;
mod kept;
mod listing;
mod parts;

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use nix::fcntl::OFlag;
use nix::libc::{S_IFMT, S_IFREG};
use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify};
use ringlog_plan::{Source, TailSource};
use ringlog_sys::channel::Channel;
use ringlog_sys::inotify::add_watch;

use super::{Granted, kernel, not_assigned};
use crate::Supervisor;
pub use kept::KeptFiles;
use parts::Parts;
use ringlog_ipc::tail::{KeptFile, MAX_OPENS, Opening, TailRequest};
use ringlog_ipc::{FileIdentity, Ticket, wire};
use ringlog_sys::safe_path::SafePath;

/// An input that polls gets one too, since a reload can change its mind and keeps the descriptor.
pub fn open_source() -> io::Result<OwnedFd> {
    match Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC) {
        Ok(inotify) => Ok(inotify.into()),
        // This never has anything to say and takes no watch, so the reader polls, and says so.
        Err(_) => Ok(EventFd::from_flags(EfdFlags::EFD_NONBLOCK | EfdFlags::EFD_CLOEXEC)?.into()),
    }
}

impl Supervisor {
    pub(crate) fn handle_tail_request(&mut self, slot: usize, ticket: Ticket, request: TailRequest) {
        if let Err(error) = self.serve_tail_request(slot, ticket, request) {
            self.answer::<()>(slot, ticket, Err(error));
        }
    }

    fn serve_tail_request(&mut self, slot: usize, ticket: Ticket, request: TailRequest) -> io::Result<()> {
        let input = request.input();
        let assigned = self.slots[slot].assignment.read_inputs().find(|read| read.name == input);
        let source = assigned.ok_or_else(not_assigned)?.source.clone();
        if let TailRequest::Fault { kind, text, .. } = &request {
            self.note_input_fault(slot, input, *kind, text.as_deref());
            return Ok(());
        }
        let held = self.source_for(self.slots[slot].id(), input).ok_or_else(not_assigned)?;
        // A reader whose input a reload has taken away has no successor to keep files for.
        let (kept, held) = (self.sources.kept_files(held).unwrap_or_default(), held.try_clone_to_owned()?);
        let mut kept = kept.borrow_mut();
        let inbox = kept.collect()?;
        let inotify = |tail: &TailSource| tail.poll.is_none().then(|| held.as_fd());
        match (&source, &request) {
            (Source::Tail(tail), TailRequest::List { .. }) => {
                let list = || Ok((listing::list(&Parts::new(&tail.path)?, inotify(tail)), Vec::new()));
                self.serve_with(slot, ticket, &[held.as_fd()], |_| (list(), 0));
            }
            (Source::Tail(tail), TailRequest::Probe { .. }) => {
                self.serve(slot, ticket, |_| Ok((listing::list(&Parts::new(&tail.path)?, None).digest, Vec::new())))
            }
            (Source::Tail(_) | Source::Kernel(_), TailRequest::Bookmark { is_damaged, .. }) => {
                let state_dir = self.plan.settings.state_dir.clone();
                self.serve(slot, ticket, |_| bookmark::open(&state_dir, input, *is_damaged));
            }
            (Source::Tail(tail), TailRequest::Open { paths, .. }) if paths.len() <= MAX_OPENS => {
                let open = || open_all(tail, paths, inotify(tail), inbox);
                self.serve_with(slot, ticket, &[held.as_fd(), inbox.as_fd()], |_| (open(), 0));
            }
            (Source::Tail(_), TailRequest::Inherit { after, .. }) => {
                // A helper can wait until the kernel takes so many descriptors.
                let (later, files) = kept.after(*after)?;
                let copies = || files.iter().map(OwnedFd::try_clone).collect::<io::Result<_>>();
                let needed = Vec::from_iter(files.iter().map(AsFd::as_fd));
                self.serve_with(slot, ticket, &needed, |_| (copies().map(|copies| (later, copies)), 0));
            }
            (Source::Tail(_), TailRequest::Close { identity, .. }) => {
                // The reader closes last, so that freeing a large deleted file does not hold up the supervisor.
                kept.release(identity);
                self.answer(slot, ticket, Ok(((), Vec::new())));
            }
            (Source::Kernel(source), TailRequest::BootId { .. }) => {
                self.serve(slot, ticket, |_| kernel::boot_id(source))
            }
            _ => return Err(not_assigned()),
        }
        Ok(())
    }
}

fn open_all(
    tail: &TailSource,
    paths: &[Vec<u8>],
    inotify: Option<BorrowedFd>,
    inbox: &Channel,
) -> Granted<Vec<Opening>> {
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
    Ok((file, FileIdentity { device: opened.st_dev, inode: opened.st_ino }, watch))
}

/// No call adds a watch relative to a descriptor, and a whole path could be led astray.
fn watch_in(inotify: BorrowedFd, dir: &OwnedFd, name: &Path, events: AddWatchFlags) -> io::Result<i32> {
    ringlog_sys::safe_path::within(dir, || add_watch(inotify, name, events))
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
