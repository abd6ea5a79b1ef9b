//! Opening an output's file, and creating it with the right owner and mode.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::{File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{FileExt, PermissionsExt, fchown};
use std::path::Path;
use std::time::{Duration, Instant};

use nix::fcntl::OFlag;
use ringlog_config::plan::{Destination, FileTarget};

use super::{Granted, not_assigned};
use crate::protocol::{Assignment, FileIdentity, OpenedLog, Ticket};
use crate::supervisor::Supervisor;
use crate::supervisor::paths::Entry;

/// A helper's exit status when it has created a file.
pub const CREATED: i32 = 10;
const CREATION_PERIOD: Duration = Duration::from_secs(24 * 3600);

/// How many files each output has created, and since when.
#[derive(Default)]
pub struct Creations(HashMap<String, (u32, Instant)>);

impl Creations {
    pub fn add(&mut self, output: String) {
        self.0.entry(output).or_insert_with(|| (0, Instant::now())).0 += 1;
    }

    fn count(&mut self, output: &str) -> u32 {
        if self.0.get(output).is_some_and(|(_, since)| since.elapsed() >= CREATION_PERIOD) {
            self.0.remove(output);
        }
        self.0.get(output).map_or(0, |(count, _)| *count)
    }
}

impl Supervisor {
    pub(in crate::supervisor) fn open_log(
        &mut self,
        slot: usize,
        ticket: Ticket,
        output: String,
        path: Vec<u8>,
        identity: Option<FileIdentity>,
    ) {
        let assignment = self.slots[slot].assignment.clone();
        let Some(target) =
            file_target(&assignment, &output, &path).filter(|_| assignment.process.outputs.contains(&output))
        else {
            return self.answer::<()>(slot, ticket, Err(not_assigned()));
        };
        let unsettled =
            self.helpers.running.values().filter(|helper| helper.creates_for.as_ref() == Some(&output)).count();
        let may_create = target.path.fixed().is_some()
            || self.helpers.creations.count(&output) + (unsettled as u32) < target.max_created;
        let job = |_: &Assignment| match open(target, Path::new(OsStr::from_bytes(&path)), identity, may_create) {
            Ok((granted, created)) => (granted, if created { CREATED } else { 0 }),
            Err(error) => (Err(error), 0),
        };
        if let Some(helper) = self.serve_with(slot, ticket, &[], job).and_then(|pid| self.helpers.running.get_mut(&pid))
        {
            helper.creates_for = Some(output);
        }
    }
}

/// The output's settings, if it is a file output that could have this path.
pub fn file_target<'a>(assignment: &'a Assignment, output: &str, path: &[u8]) -> Option<&'a FileTarget> {
    match &assignment.output(output)?.to {
        Destination::File(target) if target.path.could_render(path) => Some(target),
        _ => None,
    }
}

/// Also says whether the file was created.
fn open(
    target: &FileTarget,
    path: &Path,
    identity: Option<FileIdentity>,
    may_create: bool,
) -> io::Result<(Granted<OpenedLog>, bool)> {
    let too_many =
        || io::Error::other(format!("this output has created {} files in a day (`max_created`)", target.max_created));
    let is_missing = |error: &io::Error| error.kind() == io::ErrorKind::NotFound;
    let refuse = |error| if is_missing(&error) && !may_create { too_many() } else { error };
    let mut entry = Entry::find(path, may_create.then_some(target.folder_mode)).map_err(refuse)?;
    if let Some(renamed) = identity.and_then(|identity| find_by_identity(&entry, identity)) {
        entry = renamed;
    }
    let append = OFlag::O_WRONLY | OFlag::O_APPEND;
    let (file, created) = match entry.open(append, 0) {
        Err(error) if is_missing(&error) && may_create => {
            match entry.open(append | OFlag::O_CREAT | OFlag::O_EXCL, 0o600) {
                Ok(file) => (set_up(file, target)?, true),
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => (entry.open(append, 0)?, false),
                Err(error) => return Err(error),
            }
        }
        other => (other.map_err(refuse)?, false),
    };
    let metadata = file.metadata()?;
    if !entry.trusted && !metadata.is_file() {
        return Err(io::Error::other("refused: not a plain file, below a folder that others can write"));
    }
    let known_as = std::fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd())).ok();
    let opened = OpenedLog {
        torn: ends_mid_line(&entry, metadata.len()),
        known_as: known_as.map(|path| path.into_os_string().into_vec()),
    };
    Ok((Ok((opened, vec![file.into()])), created))
}

/// A file that already exists keeps its owner and mode, as logrotate expects.
fn set_up(file: File, target: &FileTarget) -> io::Result<File> {
    fchown(&file, target.ownership.uid, target.ownership.gid)?;
    file.set_permissions(Permissions::from_mode(target.ownership.mode))?;
    Ok(file)
}

/// Looks among the names that rotation gives a file, which all start with its own.
fn find_by_identity(entry: &Entry, identity: FileIdentity) -> Option<Entry> {
    let is_it =
        |entry: &Entry| entry.stat().is_ok_and(|stat| (stat.st_dev, stat.st_ino) == (identity.device, identity.inode));
    if is_it(entry) {
        return None;
    }
    let is_rotated = |name: &OsStr| {
        let suffix = name.as_bytes().strip_prefix(entry.name.as_bytes());
        matches!(suffix, Some([b'.' | b'-', b'0'..=b'9', ..] | b".old"))
    };
    entry
        .siblings()
        .ok()?
        .iter()
        .filter(|name| is_rotated(name))
        .filter_map(|name| entry.sibling(name).ok())
        .find(is_it)
}

fn ends_mid_line(entry: &Entry, size: u64) -> bool {
    let mut last = [b'\n'];
    size > 0
        && entry.open(OFlag::O_RDONLY, 0).and_then(|file| file.read_exact_at(&mut last, size - 1)).is_ok()
        && last != *b"\n"
}
