//! Opens an output's dead-letter file: a first line with the format's version, and then the lines as they were.

use std::io::{self, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use nix::fcntl::OFlag;
use nix::libc::{S_IFMT, S_IFREG};
use ringlog_ipc::helper::Granted;
use ringlog_sys::safe_path::SafePath;

const HEADER: &[u8] = b"ringlogd dead letters 1\n";
const MAX_BYTES: u64 = 1 << 30;

/// The answer says what was wrong with a file that had to make way.
pub fn open(path: &Path) -> Granted<Option<String>> {
    let entry = SafePath::find(path, Some(0o755))?;
    let is_file = entry.stat().is_ok_and(|stat| stat.st_mode & S_IFMT == S_IFREG && stat.st_size > 0);
    let damage = match is_file.then(|| check_header(&entry)) {
        Some(Err(fault)) => {
            let name = crate::state_files::set_aside(&entry)?;
            Some(format!("cannot add dead letters to {}: {fault}; it is kept as {name}", path.display()))
        }
        _ => None,
    };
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
    Ok((damage, vec![file.into()]))
}

fn check_header(entry: &SafePath) -> io::Result<()> {
    let mut header = Vec::new();
    entry.open(OFlag::O_RDONLY, 0)?.take(HEADER.len() as u64).read_to_end(&mut header)?;
    if header == HEADER { Ok(()) } else { Err(io::Error::other("it is damaged, or from a later version")) }
}
