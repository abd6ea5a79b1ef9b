//! Opens and removes an output's files of dead letters.

use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use nix::fcntl::OFlag;
use nix::libc::{S_IFMT, S_IFREG};
use nix::unistd::{UnlinkatFlags, unlinkat};
use ringlog_ipc::FileIdentity;
use ringlog_ipc::dead_letters::{FileJob, Form};
use ringlog_ipc::helper::Granted;
use ringlog_sys::safe_path::SafePath;

/// The answer says what was wrong with a file that had to make way.
pub fn serve(base: &Path, form: Form, job: &FileJob) -> Granted<Option<String>> {
    let resend = || SafePath::find_link(&form.resend_path(base), None);
    match job {
        FileJob::Append => open_to_append(&form.path(base), form),
        FileJob::OpenResend => {
            let entry = resend()?;
            let mut file = entry.open(OFlag::O_RDONLY, 0)?;
            Ok(match form.skip_header(&mut file) {
                Ok(()) => (None, vec![file.into()]),
                Err(fault) => (Some(set_aside(&entry, "send", &form.resend_path(base), &fault)?), Vec::new()),
            })
        }
        FileJob::RemoveResend(identity) => {
            if let Some(entry) =
                resend().ok().filter(|it| it.stat().is_ok_and(|it| FileIdentity::of_stat(&it) == *identity))
            {
                unlinkat(&entry.dir, &*entry.name, UnlinkatFlags::NoRemoveDir)?;
            }
            Ok((None, Vec::new()))
        }
    }
}

fn open_to_append(path: &Path, form: Form) -> Granted<Option<String>> {
    let entry = SafePath::find(path, Some(0o755))?;
    let is_file = entry.stat().is_ok_and(|stat| stat.st_mode & S_IFMT == S_IFREG && stat.st_size > 0);
    let damage = match is_file.then(|| form.skip_header(&mut entry.open(OFlag::O_RDONLY, 0)?)) {
        Some(Err(fault)) => Some(set_aside(&entry, "add dead letters to", path, &fault)?),
        _ => None,
    };
    let mut file = entry.open(OFlag::O_WRONLY | OFlag::O_APPEND | OFlag::O_CREAT, 0o600)?;
    match file.metadata()?.len() {
        0 => file.write_all(form.header())?,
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

fn set_aside(entry: &SafePath, purpose: &str, path: &Path, fault: &io::Error) -> io::Result<String> {
    let name = crate::state_files::set_aside(entry)?;
    Ok(format!("cannot {purpose} {}: {fault}; it is kept as {name}", path.display()))
}
