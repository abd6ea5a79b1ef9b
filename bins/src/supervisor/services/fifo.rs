//! FIFOs, for inputs and outputs alike.

use std::fs::File;
use std::io;
use std::os::unix::fs::{FileTypeExt, fchown};
use std::path::Path;

use nix::fcntl::OFlag;
use nix::sys::stat::Mode;
use nix::unistd::mkfifoat;
use ringlog_config::plan::Ownership;

use crate::supervisor::paths::SafePath;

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
