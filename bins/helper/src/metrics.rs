//! Root's part in writing the metrics file: it makes a draft for the monitor to fill, and puts that in place.
//! Whoever reads the file sees the old text or the new, and never a part.

use std::ffi::OsString;
use std::io;
use std::path::Path;

use nix::fcntl::{OFlag, renameat};
use nix::unistd::{UnlinkatFlags, unlinkat};
use ringlog_ipc::helper::Granted;
use ringlog_sys::safe_path::SafePath;

pub fn open_draft(path: &Path) -> Granted<()> {
    let (_, draft) = find(path)?;
    remove(&draft);
    Ok(((), vec![draft.open(OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL, 0o644)?.into()]))
}

pub fn publish_draft(path: &Path) -> Granted<()> {
    let (entry, draft) = find(path)?;
    renameat(&draft.dir, &*draft.name, &entry.dir, &*entry.name).inspect_err(|_| remove(&draft))?;
    Ok(((), Vec::new()))
}

/// The file and its draft.
fn find(path: &Path) -> io::Result<(SafePath, SafePath)> {
    let entry = SafePath::find_link(path, Some(0o755))?;
    // node_exporter reads only names that end in `.prom`.
    let draft = entry.sibling(&OsString::from_iter([".".as_ref(), &*entry.name, ".new".as_ref()]))?;
    Ok((entry, draft))
}

fn remove(draft: &SafePath) {
    let _ = unlinkat(&draft.dir, &*draft.name, UnlinkatFlags::NoRemoveDir);
}
