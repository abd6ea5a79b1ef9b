//! Opening the terminals of users who are logged in.
//!
//! More than root can write utmp, and its entries go stale. So an entry counts only if it names a terminal, and
//! that terminal belongs to the user whom it names. Root neither reads the entries nor looks up their users.

use std::collections::{BTreeSet, HashMap};
use std::io::{self, IsTerminal, Read};
use std::mem::offset_of;
use std::os::fd::OwnedFd;
use std::path::Path;

use nix::fcntl::OFlag;
use nix::libc::{S_IFCHR, S_IFMT, USER_PROCESS, utmpx};
use nix::unistd::User;
use ringlog_ipc::Assignment;
use ringlog_ipc::helper::{Granted, not_assigned};
use ringlog_plan::Destination;
use ringlog_sys::safe_path::SafePath;

use crate::unprivileged;

/// As many as one answer can carry.
const MAX_TERMINALS: usize = 250;
const MAX_UTMP_BYTES: u64 = 16 << 20;
/// glibc's on x86-64, and that of the others. A static binary does not know which library wrote the file, and a record
/// that is read at the wrong size names no login. The fields that are read here have the same place in both.
const UTMP_RECORD_BYTES: [usize; 2] = [384, 400];
/// The size of both `ut_user` and `ut_line`.
const UTMP_TEXT_BYTES: usize = 32;
/// A terminal's name below `/dev` is one of these and a number. To open any other device could have an effect.
const TERMINAL_NAMES: [&str; 10] =
    ["pts/", "tty", "ttyS", "ttyUSB", "ttyACM", "ttyAMA", "ttymxc", "ttysclp", "hvc", "xvc"];

pub fn open(assignment: &Assignment, output: &str) -> Granted<()> {
    let (Some(Destination::Notify { users }), Some(utmp)) =
        (assignment.output(output).map(|o| &o.to), &assignment.utmp)
    else {
        return Err(not_assigned());
    };
    let records = read_utmp(utmp).map_err(|error| io::Error::other(format!("{}: {error}", utmp.display())))?;
    let find = || if records.is_empty() { by_owner(users.as_deref()) } else { by_login(&records, users.as_deref()) };
    let mut terminals = unprivileged::spawn(assignment.process.user.as_ref(), &[], None, find)?.wait(|_| ())?;
    // Every user's first terminal comes before anyone's second, so that nobody can crowd out the others.
    let mut counts: HashMap<u32, usize> = HashMap::new();
    terminals.sort_by_cached_key(|(_, owner)| *counts.entry(*owner).and_modify(|count| *count += 1).or_default());
    let opened = terminals.iter().filter_map(|(line, owner)| open_terminal(line, *owner));
    Ok(((), opened.take(MAX_TERMINALS).collect()))
}

/// Empty on a system that keeps none.
fn read_utmp(path: &Path) -> io::Result<Vec<u8>> {
    let mut records = Vec::new();
    match SafePath::find(path, None).and_then(|entry| entry.open(OFlag::O_RDONLY, 0)) {
        Ok(file) => _ = file.take(MAX_UTMP_BYTES).read_to_end(&mut records)?,
        Err(error) if error.kind() == io::ErrorKind::NotFound => {}
        Err(error) => return Err(error),
    }
    Ok(records)
}

/// Terminals' names, with their owners.
fn by_login(records: &[u8], users: Option<&[String]>) -> Vec<(String, u32)> {
    let logins = UTMP_RECORD_BYTES.into_iter().flat_map(|size| records.chunks_exact(size)).filter_map(login);
    let wanted = logins.filter(|(user, _)| users.is_none_or(|users| users.iter().any(|name| name == user)));
    let verify = |(user, line): (&str, &str)| {
        let owner = owner_of(line)?;
        // What is for everyone must get through when the directory of users is down.
        uid_of(user).map_or(users.is_none(), |uid| uid == owner).then(|| (line.to_owned(), owner))
    };
    Vec::from_iter(wanted.filter_map(verify).collect::<BTreeSet<_>>())
}

fn by_owner(users: Option<&[String]>) -> Vec<(String, u32)> {
    let uids: Option<Vec<u32>> = users.map(|users| users.iter().filter_map(|user| uid_of(user)).collect());
    let ptys = std::fs::read_dir("/dev/pts").into_iter().flatten().flatten();
    let lines = ptys.map(|pty| format!("pts/{}", pty.file_name().display()));
    let owned = lines.filter_map(|line| owner_of(&line).map(|owner| (line, owner)));
    owned.filter(|(_, owner)| uids.as_ref().is_none_or(|uids| uids.contains(owner))).collect()
}

/// The user and the terminal of a record that is a login.
fn login(record: &[u8]) -> Option<(&str, &str)> {
    let text =
        |offset: usize, size: usize| str::from_utf8(record[offset..][..size].split(|&byte| byte == 0).next()?).ok();
    record[offset_of!(utmpx, ut_type)..].starts_with(&USER_PROCESS.to_ne_bytes()).then_some(())?;
    Some((text(offset_of!(utmpx, ut_user), UTMP_TEXT_BYTES)?, text(offset_of!(utmpx, ut_line), UTMP_TEXT_BYTES)?))
}

fn uid_of(user: &str) -> Option<u32> {
    Some(User::from_name(user).ok()??.uid.as_raw())
}

/// None for anything but a terminal.
fn owner_of(line: &str) -> Option<u32> {
    let kind = line.trim_end_matches(|each: char| each.is_ascii_digit());
    let is_terminal_name = line == "console" || kind != line && TERMINAL_NAMES.contains(&kind);
    let stat = is_terminal_name.then(|| device(line))??.stat().ok()?;
    (stat.st_mode & S_IFMT == S_IFCHR).then_some(stat.st_uid)
}

fn open_terminal(line: &str, owner: u32) -> Option<OwnedFd> {
    owner_of(line)?;
    let terminal = device(line)?.open(OFlag::O_WRONLY, 0).ok()?;
    // A pty's number may have gone to somebody else by now.
    let is_the_same = nix::sys::stat::fstat(&terminal).is_ok_and(|stat| stat.st_uid == owner);
    (is_the_same && terminal.is_terminal()).then(|| terminal.into())
}

fn device(line: &str) -> Option<SafePath> {
    SafePath::find_link(&Path::new("/dev").join(line), None).ok()
}
