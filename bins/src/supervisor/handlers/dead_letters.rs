//! Opens an output's dead-letter file: a first line with the format's version, and then the lines as they were.

use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use nix::fcntl::OFlag;

use crate::supervisor::paths::Entry;
use crate::supervisor::services::Granted;

const HEADER: &[u8] = b"ringlogd dead letters 1\n";
const MAX_BYTES: u64 = 1 << 30;

pub fn open(path: &Path) -> Granted<()> {
    let entry = Entry::find(path, Some(0o755))?;
    let mut file = entry.open(OFlag::O_WRONLY | OFlag::O_APPEND | OFlag::O_CREAT, 0o600)?;
    match file.metadata()?.len() {
        0 => file.write_all(HEADER)?,
        MAX_BYTES.. => return Err(io::Error::other("it has reached its limit of 1 GiB; move it away")),
        length => {
            let mut last = [0];
            entry.open(OFlag::O_RDONLY, 0)?.read_exact_at(&mut last, length - 1)?;
            // A full disk or a SIGKILL tore the last write.
            if last != *b"\n" {
                file.write_all(b"\n")?;
            }
        }
    }
    Ok(((), vec![file.into()]))
}
