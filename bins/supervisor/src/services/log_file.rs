//! Opening an output's file, and creating it with the right owner, mode and readers.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::fs::{File, Metadata, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt, fchown};
use std::path::Path;
use std::time::{Duration, Instant};

use nix::fcntl::OFlag;
use nix::libc::{EPERM, S_IFMT, S_IFREG};
use nix::unistd::geteuid;
use ringlog_plan::{Destination, FileReaders, FileTarget, Ownership};
use ringlog_sys::acl::{self, Acl};

use super::{Granted, not_assigned};
use crate::Supervisor;
use ringlog_ipc::{Assignment, FileIdentity, OpenedLog, Ticket};
use ringlog_sys::safe_path::SafePath;

/// What a helper did, as bits of its exit status.
const CREATED: i32 = 1;
const SET_ASIDE: i32 = 2;
const NO_ACL: i32 = 4;
const FIXED_ACCESS: i32 = 8;
const CREATION_PERIOD: Duration = Duration::from_secs(24 * 3600);

#[derive(Default)]
pub struct Creations {
    /// How many files each output has created, and since when.
    counts: HashMap<String, (u32, Instant)>,
    warned: HashSet<(String, i32)>,
}

impl Creations {
    pub fn helper_exited(&mut self, output: String, deeds: i32) {
        if deeds > CREATED | SET_ASIDE | NO_ACL | FIXED_ACCESS {
            return;
        }
        let warnings = [
            (SET_ASIDE, "a file that is not the daemon's own was in the way, and now has `.foreign-` in its name"),
            (NO_ACL, "its filesystem has no POSIX ACLs, so `readable_by` and tenants cannot read their files"),
            (
                FIXED_ACCESS,
                "a file keeps its old owner, mode or readers; if it is append-only, `chattr -a` it and reopen",
            ),
        ];
        for (deed, warning) in warnings {
            if deeds & deed != 0 && self.warned.insert((output.clone(), deed)) {
                tracing::warn!("output {output}: {warning}");
            }
        }
        if deeds & CREATED != 0 {
            self.counts.entry(output).or_insert_with(|| (0, Instant::now())).0 += 1;
        }
    }

    fn count(&mut self, output: &str) -> u32 {
        if self.counts.get(output).is_some_and(|(_, since)| since.elapsed() >= CREATION_PERIOD) {
            self.counts.remove(output);
        }
        self.counts.get(output).map_or(0, |(count, _)| *count)
    }
}

impl Supervisor {
    pub(crate) fn open_log(
        &mut self,
        slot: usize,
        ticket: Ticket,
        output: String,
        path: Vec<u8>,
        identity: Option<FileIdentity>,
    ) {
        let assignment = self.slots[slot].assignment.clone();
        let written = assignment.output(&output).filter(|_| assignment.process.outputs.contains(&output));
        let Some(Destination::File(target)) = written.map(|output| &output.to) else {
            return self.answer::<()>(slot, ticket, Err(not_assigned()));
        };
        let unsettled =
            self.helpers.running.values().filter(|helper| helper.creates_for.as_ref() == Some(&output)).count();
        let may_create = target.path.fixed().is_some()
            || self.helpers.creations.count(&output) + (unsettled as u32) < target.max_created;
        let job = |assignment: &Assignment| {
            let mut deeds = 0;
            // The helper checks the path, since a child can choose one that takes long to check.
            let granted = file_target(assignment, &output, &path)
                .ok_or_else(not_assigned)
                .and_then(|target| open(target, Path::new(OsStr::from_bytes(&path)), identity, may_create, &mut deeds));
            (granted, deeds)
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

fn open(
    target: &FileTarget,
    path: &Path,
    identity: Option<FileIdentity>,
    may_create: bool,
    deeds: &mut i32,
) -> Granted<OpenedLog> {
    let too_many =
        || io::Error::other(format!("this output has created {} files in a day (`max_created`)", target.max_created));
    let refuse =
        |error: io::Error| if error.kind() == io::ErrorKind::NotFound && !may_create { too_many() } else { error };
    let readers = readers(target, path);
    // Readers must be able to pass through the directories, though not to list them.
    let mode = target.folders.mode | u32::from(readers.is_some());
    let dirs = may_create.then_some(Ownership { mode, ..target.folders });
    if readers.is_some() && set_aside_foreign(&SafePath::walk(path, dirs, false).map_err(refuse)?, target)? {
        *deeds |= SET_ASIDE;
    }
    let mut entry = SafePath::walk(path, dirs, true).map_err(refuse)?;
    if let Some(renamed) = identity.and_then(|identity| find_by_identity(&entry, identity)) {
        entry = renamed;
    }
    let (file, is_new) = open_to_append(&entry, may_create).map_err(refuse)?;
    *deeds |= if is_new { CREATED } else { 0 };
    let metadata = file.metadata()?;
    if !entry.trusted && !metadata.is_file() {
        return Err(io::Error::other("refused: not a plain file, below a directory that others can write"));
    }
    let guarded = readers.is_some() && metadata.is_file();
    if guarded && !is_new && !is_own(metadata.uid(), target) {
        return Err(io::Error::other("refused: it belongs to another user, who could change it"));
    }
    // A file that already exists keeps its owner and mode, as logrotate expects, unless it has readers.
    if is_new || guarded && !has_access(&file, &metadata, target, readers.as_deref().unwrap_or_default())? {
        *deeds |= match set_access(&file, target, readers.as_deref()) {
            // Not even root can change these for an append-only file, which still takes lines.
            Err(error) if !is_new && error.raw_os_error() == Some(EPERM) => FIXED_ACCESS,
            other => other?,
        };
    }
    // Without /proc there is no name, and the writer then does not watch for a rename.
    let known_as = std::fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd())).ok();
    let opened = OpenedLog {
        torn: ends_mid_line(&entry, metadata.len()),
        known_as: known_as.map(|path| path.into_os_string().into_vec()),
    };
    Ok((opened, vec![file.into()]))
}

/// Also returns whether it created the file.
fn open_to_append(entry: &SafePath, may_create: bool) -> io::Result<(File, bool)> {
    let append = OFlag::O_WRONLY | OFlag::O_APPEND;
    let open_existing = || entry.open(append, 0).map(|file| (file, false));
    match open_existing() {
        Err(error) if error.kind() == io::ErrorKind::NotFound && may_create => {}
        other => return other,
    }
    match entry.open(append | OFlag::O_CREAT | OFlag::O_EXCL, 0o600) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => open_existing(),
        created => created.map(|file| (file, true)),
    }
}

/// None for an output that names no readers.
fn readers(target: &FileTarget, path: &Path) -> Option<Vec<u32>> {
    match &target.readers {
        FileReaders::None => None,
        FileReaders::Uids(uids) => Some(uids.clone()),
        FileReaders::UidInPath => Some(Vec::from_iter(target.path.uid_in(path.as_os_str().as_bytes()))),
    }
}

fn is_own(uid: u32, target: &FileTarget) -> bool {
    uid == geteuid().as_raw() || Some(uid) == target.ownership.uid
}

/// Renames what someone else has put in the file's place. Taking it over would not do: they may hold it open.
fn set_aside_foreign(entry: &SafePath, target: &FileTarget) -> io::Result<bool> {
    // Nothing is there, or else the open that follows reports the error.
    let Ok(stat) = entry.stat() else { return Ok(false) };
    let (is_plain, is_own) = (stat.st_mode & S_IFMT == S_IFREG, is_own(stat.st_uid, target));
    let is_foreign = if entry.trusted { is_plain && !is_own } else { !(is_plain && is_own && stat.st_nlink == 1) };
    if is_foreign {
        entry.set_aside("foreign")?;
    }
    Ok(is_foreign)
}

fn has_access(file: &File, metadata: &Metadata, target: &FileTarget, readers: &[u32]) -> io::Result<bool> {
    let Ownership { uid, gid, mode } = target.ownership;
    let has_owner = uid.is_none_or(|uid| uid == metadata.uid()) && gid.is_none_or(|gid| gid == metadata.gid());
    let list = Acl::of(file)?.unwrap_or_else(|| Acl::new(metadata.mode(), &[], 0));
    Ok(has_owner && list == Acl::new(mode, readers, acl::READ))
}

/// Returns [`NO_ACL`] if the readers had to be left out, which is better than losing their lines.
fn set_access(file: &File, target: &FileTarget, readers: Option<&[u32]>) -> io::Result<i32> {
    let mode = target.ownership.mode;
    fchown(file, target.ownership.uid, target.ownership.gid)?;
    let deeds = match readers.map(|uids| Acl::new(mode, uids, acl::READ).apply(file)) {
        Some(Err(error)) if error.kind() == io::ErrorKind::Unsupported => NO_ACL,
        Some(applied) => return applied.map(|()| 0),
        None => 0,
    };
    file.set_permissions(Permissions::from_mode(mode))?;
    Ok(deeds)
}

/// Looks among the names that rotation gives a file, which all start with its own. Where it is not found, for
/// whatever reason, the writer sees another identity and writes its text again.
fn find_by_identity(entry: &SafePath, identity: FileIdentity) -> Option<SafePath> {
    let is_it = |entry: &SafePath| {
        entry.stat().is_ok_and(|stat| (stat.st_dev, stat.st_ino) == (identity.device, identity.inode))
    };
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

/// A file that cannot be read is taken to be whole; at worst a line joins a torn one.
fn ends_mid_line(entry: &SafePath, size: u64) -> bool {
    let mut last = [b'\n'];
    size > 0
        && entry.open(OFlag::O_RDONLY, 0).and_then(|file| file.read_exact_at(&mut last, size - 1)).is_ok()
        && last != *b"\n"
}
