//! Starting processes. Only a single-threaded process may call what forks, as the supervisor is.

use std::ffi::{CStr, CString, OsStr};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};

use nix::errno::Errno;
use nix::sys::resource::{Resource, getrlimit};
use nix::sys::signal::{SigHandler, SigSet, Signal, signal};
use nix::unistd::{ForkResult, Pid, fexecve, fork};

/// Where a child finds its channel to the supervisor.
const CHANNEL: RawFd = 3;

/// Signals that are the supervisor's business even when they go to the whole group, or that an error code covers.
const IGNORED_BY_CHILDREN: [Signal; 7] = [
    Signal::SIGTERM,
    Signal::SIGINT,
    Signal::SIGHUP,
    Signal::SIGUSR1,
    Signal::SIGUSR2,
    Signal::SIGPIPE,
    Signal::SIGXFSZ,
];

/// Opens the running program's own file.
pub fn own_binary() -> io::Result<File> {
    File::open("/proc/self/exe").or_else(|error| {
        // SAFETY: `getauxval` takes only a number.
        let started_as = unsafe { libc::getauxval(libc::AT_EXECFN) } as *const libc::c_char;
        if started_as.is_null() {
            return Err(error);
        }
        // SAFETY: the kernel put this string on the first stack, where it stays.
        File::open(OsStr::from_bytes(unsafe { CStr::from_ptr(started_as) }.to_bytes()))
    })
}

/// Forks and executes `binary`, with `channel` as its only descriptor besides `null` as the standard three.
pub fn spawn_child(
    binary: &File,
    arguments: &[CString],
    environment: &[CString],
    channel: BorrowedFd,
    null: BorrowedFd,
) -> io::Result<Pid> {
    fork_running(|| {
        // SAFETY: this process executes or exits next, so no owner of the replaced descriptors runs again.
        let program = unsafe {
            let copy = |descriptor: BorrowedFd| libc::fcntl(descriptor.as_raw_fd(), libc::F_DUPFD_CLOEXEC, CHANNEL + 1);
            let (program, channel, null) = (copy(binary.as_fd()), copy(channel), copy(null));
            if program.min(channel).min(null) < 0 {
                return 126;
            }
            for (from, to) in [(null, 0), (null, 1), (null, 2), (channel, CHANNEL)] {
                libc::dup2(from, to);
            }
            close_all_but(&[CHANNEL, program]);
            BorrowedFd::borrow_raw(program)
        };
        set_group_signals(SigHandler::SigIgn);
        let _ = fexecve(program, arguments, environment);
        127
    })
}

/// Runs `job` in a copy of this process that holds only `kept` and the standard descriptors.
/// The job must use no other descriptor of its parent's.
pub fn spawn_helper(kept: &[BorrowedFd], job: impl FnOnce() -> i32) -> io::Result<Pid> {
    fork_running(|| {
        let kept: Vec<RawFd> = kept.iter().map(AsRawFd::as_raw_fd).collect();
        // SAFETY: the copy ends with `_exit`, so the owners of the closed descriptors are never dropped.
        unsafe { close_all_but(&kept) };
        set_group_signals(SigHandler::SigIgn);
        job()
    })
}

/// Gives signals their default actions again, for a program that is about to be executed.
pub fn restore_signals() {
    set_group_signals(SigHandler::SigDfl);
}

/// Forks. The parent gets the child's pid, and the child gets None.
pub fn fork_daemon() -> io::Result<Option<Pid>> {
    // SAFETY: the caller is single-threaded, so the child finds no lock held.
    Ok(match unsafe { fork() }? {
        ForkResult::Parent { child } => Some(child),
        ForkResult::Child => None,
    })
}

/// The channel that [`spawn_child`] left for this process. It can be taken once.
pub fn inherited_channel() -> io::Result<OwnedFd> {
    static TAKEN: AtomicBool = AtomicBool::new(false);
    // SAFETY: `F_SETFD` takes only numbers, and fails on a closed descriptor.
    if TAKEN.swap(true, Ordering::Relaxed) || unsafe { libc::fcntl(CHANNEL, libc::F_SETFD, libc::FD_CLOEXEC) } != 0 {
        return Err(io::Error::other("only the supervisor can start this role"));
    }
    // SAFETY: it is open, it is taken only once, and a child takes it before it opens anything.
    Ok(unsafe { OwnedFd::from_raw_fd(CHANNEL) })
}

pub fn random() -> io::Result<u64> {
    let mut value = 0u64;
    // SAFETY: the kernel writes the eight bytes of `value`.
    Errno::result(unsafe { libc::getrandom((&raw mut value).cast(), 8, 0) })?;
    Ok(value)
}

fn fork_running(job: impl FnOnce() -> i32) -> io::Result<Pid> {
    match fork_daemon()? {
        Some(child) => Ok(child),
        None => {
            let status = catch_unwind(AssertUnwindSafe(job)).unwrap_or(70);
            // SAFETY: ending here runs none of the parent's destructors, which would undo the parent's state.
            unsafe { libc::_exit(status) }
        }
    }
}

fn set_group_signals(handler: SigHandler) {
    for number in IGNORED_BY_CHILDREN {
        // SAFETY: the callers pass only "ignore" and "default", which run no code. The signals are valid.
        let _ = unsafe { signal(number, handler) };
    }
    let _ = SigSet::empty().thread_set_mask();
}

/// # Safety
/// No owner of a descriptor that this closes may use or drop it afterwards.
unsafe fn close_all_but(kept: &[RawFd]) {
    let mut bounds: Vec<u32> = kept.iter().map(|&descriptor| descriptor as u32).chain([2, u32::MAX]).collect();
    bounds.sort_unstable();
    for pair in bounds.windows(2).filter(|pair| pair[0] >= 2 && pair[1] - pair[0] > 1) {
        let (first, last) = (pair[0] + 1, pair[1] - 1);
        // SAFETY: the caller vouches for the owners.
        if unsafe { libc::syscall(libc::SYS_close_range, first, last, 0) } != 0 {
            // Before Linux 5.9.
            let limit = getrlimit(Resource::RLIMIT_NOFILE).map_or(1024, |(soft, _)| soft as u32);
            for descriptor in first..=last.min(limit) {
                // SAFETY: as above.
                unsafe { libc::close(descriptor as RawFd) };
            }
        }
    }
}

pub fn default_child_signal() {
    // SAFETY: the default action runs no code.
    let _ = unsafe { signal(Signal::SIGCHLD, SigHandler::SigDfl) };
}
