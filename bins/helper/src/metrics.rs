//! Writing the metrics file. A process without privileges formats the text, and root only puts it in place.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::Path;

use nix::fcntl::{OFlag, renameat};
use nix::unistd::{UnlinkatFlags, unlinkat};
use ringlog_ipc::metrics::metrics;
use ringlog_ipc::status::Status;
use ringlog_plan::Settings;
use ringlog_sys::safe_path::SafePath;

use crate::unprivileged;

pub fn write(settings: &Settings, status: &Status) -> Result<(), String> {
    let Some(file) = &settings.metrics else { return Ok(()) };
    let formatter = unprivileged::spawn(settings.user.as_ref(), &[], None, || metrics(status));
    let written = formatter.and_then(|formatter| replace(&file.path, &formatter.wait(|_| ())?));
    written.map_err(|error| format!("cannot write the metrics to {}: {error}", file.path.display()))
}

/// A reader sees the old text or the new, and never a part.
fn replace(path: &Path, text: &str) -> io::Result<()> {
    let entry = SafePath::find_link(path, Some(0o755))?;
    // node_exporter reads only names that end in `.prom`.
    let draft = entry.sibling(&OsString::from_iter([".".as_ref(), &*entry.name, ".new".as_ref()]))?;
    let remove_draft = || _ = unlinkat(&draft.dir, &*draft.name, UnlinkatFlags::NoRemoveDir);
    remove_draft();
    let mut file = draft.open(OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL, 0o644)?;
    file.write_all(text.as_bytes()).inspect_err(|_| remove_draft())?;
    Ok(renameat(&draft.dir, &*draft.name, &entry.dir, &*entry.name).inspect_err(|_| remove_draft())?)
}
