//! Starting processes. What forks refuses to in a process that has other threads.

use std::ffi::{CStr, CString};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigHandler, SigSet, Signal, signal};
use nix::time::{clock_getcpuclockid, clock_gettime};
use nix::unistd::{ForkResult, Pid, dup2_stderr, dup2_stdin, dup2_stdout, fexecve, fork, setsid};

/// Where a child finds its channel to the supervisor.
const CHANNEL: RawFd = 3;

/// The exit status of a helper whose job could not be started, or panicked.
pub const JOB_FAILED: i32 = 70;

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
    File::open("/proc/self/exe").or_else(|error| crate::exec::started_as().map_or(Err(error), File::open))
}

/// Forks and executes `binary`, with `channel` as its only descriptor besides `null` as the standard three.
pub fn spawn_child(
    binary: &File,
    arguments: &[CString],
    environment: &[CString],
    channel: BorrowedFd,
    null: BorrowedFd,
) -> io::Result<Pid> {
    run_if_child(fork_daemon()?, || {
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
/// The job finds every other descriptor of its parent's dead, and no number of theirs is given out again.
pub fn spawn_helper(kept: &[BorrowedFd], job: impl FnOnce() -> i32) -> io::Result<Pid> {
    run_in_copy(fork_daemon()?, kept, job)
}

/// Likewise, but the copy is a child of this process's parent.
pub fn spawn_sibling(kept: &[BorrowedFd], job: impl FnOnce() -> i32) -> io::Result<Pid> {
    refuse_other_threads()?;
    // SAFETY: with no new stack this is `fork`, and there is no other thread, so the copy finds no lock held.
    let pid = Errno::result(unsafe { libc::syscall(libc::SYS_clone, libc::CLONE_PARENT | libc::SIGCHLD, 0, 0, 0, 0) })?;
    run_in_copy((pid != 0).then(|| Pid::from_raw(pid as i32)), kept, job)
}

fn run_in_copy(forked: Option<Pid>, kept: &[BorrowedFd], job: impl FnOnce() -> i32) -> io::Result<Pid> {
    run_if_child(forked, || {
        // SAFETY: their owners have just been told that they are closed.
        crate::unshared::disown_all().into_iter().for_each(|(first, last)| unsafe { close_range(first, last) });
        if disable_all_but(kept).is_err() {
            return JOB_FAILED;
        }
        set_group_signals(SigHandler::SigIgn);
        job()
    })
}

/// Names a helper that stays, and has it let go of its parent's session, input and output.
pub fn detach(name: &CStr) -> io::Result<()> {
    // The standard descriptors must be something, and there may be no /dev/null.
    let (nothing, _) = io::pipe()?;
    dup2_stdin(&nothing).and_then(|()| dup2_stdout(&nothing)).and_then(|()| dup2_stderr(&nothing))?;
    Ok(setsid().and_then(|_| nix::sys::prctl::set_name(name))?)
}

/// What `ps` calls this process.
pub fn own_name() -> io::Result<CString> {
    // `nix` has the kernel write through a shared reference, and an optimised build then misses the write.
    let mut name = [0u8; 16];
    // SAFETY: the kernel writes at most 16 bytes.
    Errno::result(unsafe { libc::prctl(libc::PR_GET_NAME, name.as_mut_ptr(), 0, 0, 0) })?;
    CStr::from_bytes_until_nul(&name).map(CStr::to_owned).map_err(io::Error::other)
}

/// Gives signals their default actions again, for a program that is about to be executed.
pub fn restore_signals() {
    set_group_signals(SigHandler::SigDfl);
}

/// Forks. The parent gets the child's pid, and the child gets None.
pub fn fork_daemon() -> io::Result<Option<Pid>> {
    refuse_other_threads()?;
    // SAFETY: there is no other thread, so the child finds no lock held.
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

/// Those that this program was started with, besides the standard three.
pub fn inherited_descriptors() -> io::Result<Vec<BorrowedFd<'static>>> {
    // SAFETY: all that this program opens is closed on `exec`, so these have no owner that could close them.
    let keep = |number| unsafe { (libc::fcntl(number, libc::F_GETFD) == 0).then(|| BorrowedFd::borrow_raw(number)) };
    Ok(open_descriptors()?.into_iter().filter(|&number| number > 2).filter_map(keep).collect())
}

/// Replaces the memory that a helper shares with its parent by private zeros. It needs /proc to find that.
pub fn leave_shared_memory() -> io::Result<()> {
    for line in String::from_utf8_lossy(&std::fs::read("/proc/self/maps").unwrap_or_default()).lines() {
        let Some((start, end)) = line.split_once(" rw-s ").and_then(|(range, _)| range.split_once('-')) else {
            continue;
        };
        let [Ok(start), Ok(end)] = [start, end].map(|address| usize::from_str_radix(address, 16)) else { continue };
        let (access, flags) =
            (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_FIXED | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: the range stays mapped, and whoever uses shared memory already expects its contents to change.
        Errno::result(unsafe { libc::mmap(start as *mut _, end - start, access, flags, -1, 0) })?;
    }
    Ok(())
}

pub fn random() -> io::Result<u64> {
    let mut value = 0u64;
    // SAFETY: the kernel writes the eight bytes of `value`.
    Errno::result(unsafe { libc::getrandom((&raw mut value).cast(), 8, 0) })?;
    Ok(value)
}

fn run_if_child(forked: Option<Pid>, job: impl FnOnce() -> i32) -> io::Result<Pid> {
    Ok(forked.unwrap_or_else(|| {
        let status = catch_unwind(AssertUnwindSafe(job)).unwrap_or(JOB_FAILED);
        // SAFETY: ending here runs none of the parent's destructors, which would undo the parent's state.
        unsafe { libc::_exit(status) }
    }))
}

pub(crate) fn refuse_other_threads() -> io::Result<()> {
    // The directory has a link for each thread, and two more. Without it, try a call that needs a lone thread.
    let has_others = match nix::sys::stat::stat("/proc/self/task") {
        Ok(tasks) => tasks.st_nlink > 3,
        Err(_) => nix::sched::unshare(nix::sched::CloneFlags::CLONE_THREAD) == Err(Errno::EINVAL),
    };
    if has_others { Err(io::Error::other("a process with several threads cannot fork")) } else { Ok(()) }
}

/// Puts a descriptor that can do nothing in the place of each other one, so that their owners stay valid.
fn disable_all_but(kept: &[BorrowedFd]) -> io::Result<()> {
    let mut open = open_descriptors()?;
    open.retain(|&number| number > 2 && kept.iter().all(|kept| kept.as_raw_fd() != number));
    let Some((&first, others)) = open.split_first() else { return Ok(()) };
    // SAFETY: the number is free only until the `open` just after. No other thread runs, and the lower ones that
    // `open` may pick instead have no owner.
    unsafe {
        libc::close(first);
        let dead = Errno::result(libc::open(c"/".as_ptr(), libc::O_PATH | libc::O_CLOEXEC))?;
        for &number in [first].iter().chain(others).filter(|&&number| number != dead) {
            // That fails only for a number above the limit, which is never given out.
            if libc::dup3(dead, number, libc::O_CLOEXEC) < 0 {
                libc::close(number);
            }
        }
        if dead != first {
            libc::close(dead);
        }
    }
    Ok(())
}

fn open_descriptors() -> io::Result<Vec<RawFd>> {
    let listed: Vec<RawFd> = match std::fs::read_dir("/proc/self/fd") {
        Ok(entries) => entries.flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect(),
        Err(_) => (0..getrlimit(Resource::RLIMIT_NOFILE)?.0.min(1 << 20) as RawFd).collect(),
    };
    // SAFETY: `F_GETFD` takes only numbers, and fails on a closed descriptor, such as that of the listing.
    Ok(listed.into_iter().filter(|&number| unsafe { libc::fcntl(number, libc::F_GETFD) } >= 0).collect())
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
        // SAFETY: the caller vouches for the owners.
        unsafe { close_range(pair[0] + 1, pair[1] - 1) };
    }
}

/// # Safety
/// As for [`close_all_but`].
unsafe fn close_range(first: u32, last: u32) {
    // SAFETY: the caller vouches for the owners.
    if unsafe { libc::syscall(libc::SYS_close_range, first, last, 0) } != 0 {
        // Before Linux 5.9.
        let limit = getrlimit(Resource::RLIMIT_NOFILE).map_or(1024, |(soft, _)| soft as u32);
        // A container's limit can be a billion.
        let limit =
            limit.min(open_descriptors().ok().and_then(|open| open.into_iter().max()).map_or(limit, |it| it as u32));
        for descriptor in first..=last.min(limit) {
            // SAFETY: as above.
            unsafe { libc::close(descriptor as RawFd) };
        }
    }
}

/// Takes all that the hard limit allows. If that is the kernel's own, which nobody has chosen, root takes systemd's.
pub fn raise_descriptor_limit() -> io::Result<()> {
    let set = |most| setrlimit(Resource::RLIMIT_NOFILE, most, most);
    Ok(match getrlimit(Resource::RLIMIT_NOFILE)? {
        (1024, 4096) => set(524_288).or_else(|_| set(4096)),
        (_, most) => set(most),
    }?)
}

pub fn default_child_signal() {
    // SAFETY: the default action runs no code.
    let _ = unsafe { signal(Signal::SIGCHLD, SigHandler::SigDfl) };
}

/// Minor and major page faults together.
pub fn page_faults(pid: Pid) -> Option<u64> {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    stat.rsplit_once(") ")?.1.split(' ').skip(7).step_by(2).take(2).map(|count| count.parse::<u64>().ok()).sum()
}

/// Zero for a process that has just ended.
pub fn cpu_time(pid: Pid) -> Duration {
    clock_getcpuclockid(pid).and_then(clock_gettime).map_or(Duration::ZERO, Duration::from)
}
