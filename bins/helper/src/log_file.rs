//! Opening an output's file, and creating it with the right owner, mode and readers.

use std::ffi::OsStr;
use std::fs::{File, Metadata, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt, fchown};
use std::path::Path;

use nix::fcntl::OFlag;
use nix::libc::{EPERM, S_IFMT, S_IFREG};
use nix::sys::stat::FileStat;
use nix::unistd::geteuid;
use ringlog_ipc::helper::{FIXED_ACCESS, Granted, NO_ACL, SET_ASIDE, not_assigned};
use ringlog_ipc::rotation::archive_of;
use ringlog_ipc::{Failure, FileIdentity, OpenedLog};
use ringlog_plan::{FileReaders, FileTarget, Ownership, PathBytes};
use ringlog_sys::acl::{self, Acl};
use ringlog_sys::mapping::Mapping;
use ringlog_sys::safe_path::SafePath;

pub fn open_all(
    target: &FileTarget,
    paths: &[PathBytes],
    created: Option<&Mapping>,
    flags: &mut i32,
) -> Granted<Vec<Result<OpenedLog, Failure>>> {
    let mut files = Vec::new();
    let open_one = |path: &PathBytes| {
        let (opened, file) = open(target, &path.0, None, created, flags)?;
        files.extend(file);
        Ok(opened)
    };
    Ok((paths.iter().map(open_one).collect(), files))
}

pub fn open(
    target: &FileTarget,
    path: &[u8],
    identity: Option<FileIdentity>,
    created: Option<&Mapping>,
    flags: &mut i32,
) -> Granted<OpenedLog> {
    // Counted beforehand, so that helpers which run at once cannot pass the limit together.
    let may_create = created.is_none_or(|count| count.add(0, 1) < target.max_created.into());
    let mut is_new = false;
    let granted = open_or_create(target, path, identity, may_create, flags, &mut is_new);
    created.filter(|_| !is_new).inspect(|count| _ = count.add(0, -1));
    granted
}

fn open_or_create(
    target: &FileTarget,
    path: &[u8],
    identity: Option<FileIdentity>,
    may_create: bool,
    flags: &mut i32,
    has_created: &mut bool,
) -> Granted<OpenedLog> {
    if !target.path.could_render(path) {
        return Err(not_assigned());
    }
    let path = Path::new(OsStr::from_bytes(path));
    let too_many =
        || io::Error::other(format!("this output has created {} files in a day (`max_created`)", target.max_created));
    let refuse =
        |error: io::Error| if error.kind() == io::ErrorKind::NotFound && !may_create { too_many() } else { error };
    let readers = readers(target, path);
    // Readers must be able to pass through the directories, though not to list them.
    let mode = target.folders.mode | u32::from(readers.is_some());
    let dirs = may_create.then_some(Ownership { mode, ..target.folders });
    if readers.is_some() && set_aside_foreign(&SafePath::walk(path, dirs, false).map_err(refuse)?, target)? {
        *flags |= SET_ASIDE;
    }
    let (mut entry, mut is_rotated_away) = (SafePath::walk(path, dirs, true).map_err(refuse)?, false);
    if let Some(renamed) =
        identity.and_then(|identity| find_renamed(&entry, |stat| FileIdentity::of_stat(stat) == identity))
    {
        is_rotated_away = archive_of(renamed.name.as_bytes(), target.rotate.as_ref()).is_none();
        entry = renamed;
    }
    let (file, is_new) = open_to_append(&entry, may_create).map_err(refuse)?;
    *has_created = is_new;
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
        *flags |= match set_access(&file, target, readers.as_deref()) {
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
        is_rotated_away,
    };
    Ok((opened, vec![file.into()]))
}

/// Also returns whether it created the file.
fn open_to_append(entry: &SafePath, may_create: bool) -> io::Result<(File, bool)> {
    if let Some(stream) = crate::standard_stream::open_named(entry) {
        return stream.map(|file| (file, false));
    }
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
pub fn readers(target: &FileTarget, path: &Path) -> Option<Vec<u32>> {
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
    let flags = match readers.map(|uids| Acl::new(mode, uids, acl::READ).apply(file)) {
        Some(Err(error)) if error.kind() == io::ErrorKind::Unsupported => NO_ACL,
        Some(applied) => return applied.map(|()| 0),
        None => 0,
    };
    file.set_permissions(Permissions::from_mode(mode))?;
    Ok(flags)
}

/// Looks among the names that rotation gives a file, which all start with its own. Where it is not found, for
/// whatever reason, the writer sees another identity and writes its text again.
pub fn find_renamed(entry: &SafePath, is_wanted: impl Fn(&FileStat) -> bool) -> Option<SafePath> {
    let is_it = |entry: &SafePath| entry.stat().is_ok_and(|stat| is_wanted(&stat));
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
