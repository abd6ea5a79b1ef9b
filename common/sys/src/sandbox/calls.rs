//! The system calls that each process may make, as data, each with its reason.
//!
//! Names are those of x86-64 and aarch64 together; one that this machine lacks is left out of its filter.

use Test::{Bits, Is, IsNot, IsOwnPid};
use libc::c_int;

/// Something that a child does, and so a list of calls. Every child also gets [`BASIC`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Ability {
    /// Take messages from sockets that it was given.
    Receive,
    /// Watch and list files and directories that it was given.
    Follow,
    /// Open files for reading, where Landlock lets it.
    ReadFiles,
    /// Create and remove files, where Landlock lets it.
    CreateFiles,
    /// Change files and directories, where Landlock lets it.
    KeepIndexes,
    /// Write to pipes, terminals and sockets that it was given.
    Converse,
    ConnectTcp,
    ConnectUdp,
    Threads,
    /// Run the C library's resolver.
    Resolve,
    /// Run librdkafka, which also needs [`Ability::Threads`] and [`Ability::Resolve`].
    Kafka,
}

/// A condition on the argument at an index.
#[derive(Clone, Copy, Debug)]
pub(super) enum Test {
    Is(u8, c_int),
    IsNot(u8, c_int),
    /// Under the mask, the argument has this value.
    Bits(u8, c_int, c_int),
    IsNull(u8),
    IsOwnPid(u8),
}

/// Calls, separated by spaces; what must all hold of their arguments; and why they are needed.
pub(super) type Calls = (&'static str, &'static [Test], &'static str);

const SOCKET_KIND: c_int = !(libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK);
const OPEN_CHANGES: c_int = libc::O_ACCMODE | libc::O_CREAT | libc::O_TRUNC;
const CREATE_NEW: c_int = libc::O_CREAT | libc::O_EXCL;
const NEW_NAMESPACES: c_int = 0x7e02_0000;

pub(super) const BASIC: &[Calls] = &[
    ("read readv pread64 lseek", &[], "wakers, spool segments and files that the supervisor opened"),
    ("write writev pwrite64", &[], "wakers, log files and bookmarks"),
    ("close", &[], "letting go of a descriptor"),
    ("recvmsg recvfrom", &[], "the channel to the supervisor, and other sockets that it was given"),
    ("sendmsg", &[Bits(2, libc::MSG_FASTOPEN, 0)], "the channel; Fast Open would connect unseen by Landlock"),
    ("sendto sendmmsg", &[Bits(3, libc::MSG_FASTOPEN, 0)], "other sockets, such as that of `ringlogctl tail`"),
    ("poll ppoll", &[], "sleeping until there is work"),
    ("stat lstat fstat newfstatat fstatat statx", &[], "a file's size and identity, in each C library's spelling"),
    ("fstatfs", &[], "telling btrfs, and a filesystem on which inotify misses changes"),
    ("readlink readlinkat", &[], "noticing through /proc that an open file was renamed"),
    ("fsync fdatasync", &[], "`sync` on a file, and finished archives"),
    ("flock", &[], "keeping a predecessor off a ring"),
    ("dup", &[], "a second handle on a descriptor"),
    ("fcntl", &[Is(1, libc::F_DUPFD_CLOEXEC)], "a second handle on a descriptor"),
    ("fcntl", &[Is(1, libc::F_GETFD)], "std checks a descriptor before closing it"),
    ("fcntl", &[Is(1, libc::F_SETFD)], "the C library marks what it opens"),
    ("fcntl", &[Is(1, libc::F_GETFL)], "the C library checks a directory's descriptor"),
    ("fcntl", &[Is(1, libc::F_GET_SEALS)], "checking that shared memory cannot shrink"),
    ("fcntl", &[Is(1, libc::F_OFD_SETLK)], "claiming a part of a ring, so that the supervisor does not free it"),
    ("brk munmap mremap", &[], "the allocator"),
    ("mmap mprotect", &[Bits(2, libc::PROT_EXEC, 0)], "the allocator and rings, but never new code"),
    ("madvise", &[IsNot(2, libc::MADV_REMOVE)], "the allocator, but no holes in a file"),
    ("futex sched_yield", &[], "locks in std and the unwinder"),
    ("clock_gettime clock_getres gettimeofday time", &[], "the time, where the vDSO does not give it"),
    ("nanosleep clock_nanosleep restart_syscall", &[], "short sleeps, and going on with one after SIGSTOP"),
    ("getrandom", &[], "hash seeds, queue ids and TLS"),
    ("getpid gettid getuid geteuid getgid getegid", &[], "knowing itself"),
    ("prlimit64", &[Is(0, 0), Test::IsNull(2)], "reading its own limits"),
    ("getrlimit", &[], "reading its own limits"),
    ("rt_sigprocmask rt_sigreturn sigaltstack", &[], "std's stack guard, and `abort`"),
    ("rt_sigaction", &[IsNot(0, libc::SIGSYS)], "`abort` and stack overflow; a violation stays fatal"),
    ("tgkill tkill", &[IsOwnPid(0)], "`abort` signals the process itself"),
    ("exit exit_group", &[], "ending"),
];

/// What a C library tries first, and can do without. In a child these fail with ENOSYS, and are no violation.
pub(super) const DECLINED: &[Calls] = &[
    ("clone3", &[], "a filter cannot see its flags; `clone` is tried next"),
    ("pwritev2", &[], "its flags can undo `O_APPEND`; newer musl tries `pwrite64` next"),
    ("sendmsg", &[Bits(2, libc::MSG_FASTOPEN, libc::MSG_FASTOPEN)], "musl's resolver tries `connect` next"),
];

const SOCKETS: &[Calls] = &[
    ("getsockopt setsockopt", &[], "credentials, errors, keep-alives and buffer sizes"),
    ("getsockname getpeername", &[], "a connection's addresses"),
    ("shutdown", &[], "closing one direction"),
    ("epoll_create1 epoll_ctl epoll_wait epoll_pwait", &[], "waiting on many descriptors"),
    ("ioctl", &[Is(1, libc::FIONREAD as c_int)], "bytes not yet read"),
    ("ioctl", &[Is(1, libc::TIOCOUTQ as c_int)], "bytes not yet acknowledged"),
];

/// Not for a process that only writes files, which could clear `O_APPEND`, nor for one that only reads sockets.
const SET_FLAGS: &[Calls] = &[
    ("fcntl", &[Is(1, libc::F_SETFL), Bits(2, libc::O_ASYNC, 0)], "never blocking, but no SIGIO for another process"),
    ("ioctl", &[Is(1, libc::FIONBIO as c_int)], "never blocking"),
];

const RECEIVE: &[Calls] = &[
    ("recvmmsg", &[], "batches of datagrams, and streams"),
    ("splice sendfile", &[], "reading a pipe or standard input into shared memory"),
    ("accept4", &[], "new connections"),
];

const FOLLOW: &[Calls] = &[
    ("inotify_init1 inotify_add_watch inotify_rm_watch", &[], "learning that a tailed file grew"),
    ("ioctl", &[Is(1, libc::FIONREAD as c_int)], "the size of waiting events"),
];

const READ_FILES: &[Calls] = &[
    ("openat", &[Bits(2, OPEN_CHANGES, libc::O_RDONLY)], "spool segments, time zones and the resolver's files"),
    ("open", &[Bits(1, OPEN_CHANGES, libc::O_RDONLY)], "the same, as musl spells it"),
    ("getdents64", &[], "listing a directory"),
    ("access faccessat faccessat2", &[], "whether a file is there"),
];

const CREATE_FILES: &[Calls] = &[
    ("openat", &[Bits(2, CREATE_NEW | libc::O_TRUNC, CREATE_NEW)], "a new spool segment, never a file that exists"),
    ("open", &[Bits(1, CREATE_NEW | libc::O_TRUNC, CREATE_NEW)], "the same, as musl spells it"),
    ("unlinkat", &[], "a spool segment that was delivered"),
];

const KEEP_INDEXES: &[Calls] = &[
    ("openat", &[Bits(2, libc::O_TRUNC, 0)], "indexes, seals and keys"),
    ("mkdirat unlinkat", &[], "making and pruning them"),
    ("syncfs", &[], "flushing many at once"),
];

const CONVERSE: &[Calls] = &[
    ("ioctl", &[Is(1, libc::TCGETS as c_int)], "telling a terminal from a pipe"),
    ("ioctl", &[Is(1, libc::TIOCGWINSZ as c_int)], "the same, as musl does it"),
    ("fcntl", &[Is(1, libc::F_GETPIPE_SZ)], "how much a pipe holds"),
    ("fcntl", &[Is(1, libc::F_SETPIPE_SZ)], "how much a pipe holds"),
];

const CONNECT_TCP: &[Calls] = &[
    ("socket", &[Is(0, libc::AF_INET), Bits(1, SOCKET_KIND, libc::SOCK_STREAM), Is(2, 0)], "TCP"),
    ("socket", &[Is(0, libc::AF_INET6), Bits(1, SOCKET_KIND, libc::SOCK_STREAM), Is(2, 0)], "TCP"),
    // Landlock's port rules do not bind the other stream protocols, MPTCP and SCTP.
    ("socket", &[Is(0, libc::AF_INET), Bits(1, SOCKET_KIND, libc::SOCK_STREAM), Is(2, libc::IPPROTO_TCP)], "TCP"),
    ("socket", &[Is(0, libc::AF_INET6), Bits(1, SOCKET_KIND, libc::SOCK_STREAM), Is(2, libc::IPPROTO_TCP)], "TCP"),
    ("connect", &[], "reaching the destination"),
];

const CONNECT_UDP: &[Calls] = &[
    ("socket", &[Is(0, libc::AF_INET), Bits(1, SOCKET_KIND, libc::SOCK_DGRAM)], "UDP"),
    ("socket", &[Is(0, libc::AF_INET6), Bits(1, SOCKET_KIND, libc::SOCK_DGRAM)], "UDP"),
    ("bind connect", &[], "reaching the destination from any port"),
];

const THREADS: &[Calls] = &[
    ("clone", &[Bits(0, libc::CLONE_THREAD | NEW_NAMESPACES, libc::CLONE_THREAD)], "a thread, never a process"),
    ("set_robust_list rseq set_tid_address membarrier", &[], "the C library starts a thread"),
    ("sched_getaffinity getcpu sysinfo", &[], "the allocator counts processors"),
    ("prctl", &[Is(0, libc::PR_SET_NAME)], "naming a thread"),
    ("prctl", &[Is(0, libc::PR_GET_NAME)], "naming a thread"),
    ("eventfd2 pipe pipe2", &[], "one thread wakes another"),
    ("socketpair", &[Is(0, libc::AF_UNIX), Bits(1, SOCKET_KIND, libc::SOCK_STREAM)], "one thread wakes another"),
];

const RESOLVE: &[Calls] = &[
    ("mmap mprotect", &[], "loading name service modules"),
    ("socket", &[Is(0, libc::AF_UNIX)], "nscd, sssd and systemd-resolved"),
    ("socket", &[Is(0, libc::AF_NETLINK), Is(2, libc::NETLINK_ROUTE)], "which address families this machine has"),
    ("ioctl", &[Is(1, libc::SIOCGIFINDEX as c_int)], "the interface in a link-local address"),
    ("ioctl", &[Is(1, libc::SIOCGIFNAME as c_int)], "the interface in a link-local address"),
    ("uname", &[], "the default search domain"),
    ("getcwd statfs", &[], "the loader and name service modules look around"),
    ("select pselect6 timerfd_create timerfd_settime", &[], "name service modules wait"),
    ("prctl", &[Is(0, libc::PR_CAPBSET_READ)], "libcap starts, under systemd's modules"),
];

const KAFKA: &[Calls] =
    &[("fcntl", &[Is(1, libc::F_SETPIPE_SZ)], "it shrinks the pipe that wakes each broker's thread")];

/// The supervisor's filter passes to its helpers and children, so it has every other list besides this one.
pub(super) const SUPERVISOR: &[Calls] = &[
    ("clone", &[Bits(0, NEW_NAMESPACES, 0)], "children and helpers, but no namespaces"),
    ("unshare", &[Is(0, libc::CLONE_THREAD)], "finding out that it has one thread, where there is no /proc"),
    ("fork vfork execve execveat arch_prctl", &[], "starting a child"),
    ("wait4 waitid kill tgkill tkill getppid getpgid getpgrp setpgid setsid", &[], "watching and ending processes"),
    ("rt_sigaction rt_sigsuspend rt_sigtimedwait signalfd4 alarm setitimer", &[], "signals"),
    ("setgroups setresgid setresuid getgroups getresgid getresuid capget capset", &[], "giving up root"),
    ("prctl prlimit64 setrlimit seccomp", &[], "confining a child further"),
    ("landlock_create_ruleset landlock_add_rule landlock_restrict_self", &[], "confining a child further"),
    ("open openat fcntl dup2 dup3 close_range memfd_create", &[], "descriptors, its own and its children's"),
    ("mkdir mkdirat rmdir link linkat rename renameat renameat2 unlink", &[], "queues, log files and archives"),
    ("mknodat", &[Bits(2, libc::S_IFMT as c_int, libc::S_IFIFO as c_int)], "a FIFO, never a device"),
    ("mknod", &[Bits(1, libc::S_IFMT as c_int, libc::S_IFIFO as c_int)], "the same, in its older spelling"),
    ("chmod fchmod fchmodat fchown fchownat umask utimensat", &[], "the owner, mode and time of what it creates"),
    ("getxattr fgetxattr setxattr fsetxattr removexattr fremovexattr", &[], "access control lists"),
    ("ftruncate fallocate copy_file_range sendfile splice madvise", &[], "making and copying the files of queues"),
    ("chdir fchdir", &[], "binding a socket in a directory that it holds"),
    ("ioctl", &[IsNot(1, libc::TIOCSTI as c_int)], "terminals and interfaces, but no typing into a terminal"),
    ("socketpair listen sendmsg sendto sendmmsg", &[], "channels and listeners"),
    ("syslog", &[], "the kernel's log, where there is no /dev/kmsg"),
    ("getrusage times getpriority sched_getparam sched_getscheduler", &[], "name service modules look around"),
];

impl Ability {
    pub(super) const ALL: [Ability; 11] = {
        use Ability::*;
        [
            Receive,
            Follow,
            ReadFiles,
            CreateFiles,
            KeepIndexes,
            Converse,
            ConnectTcp,
            ConnectUdp,
            Threads,
            Resolve,
            Kafka,
        ]
    };

    pub(super) fn lists(self) -> &'static [&'static [Calls]] {
        match self {
            Ability::Receive => &[SOCKETS, RECEIVE],
            Ability::Follow => &[FOLLOW],
            Ability::ReadFiles => &[READ_FILES],
            Ability::CreateFiles => &[READ_FILES, CREATE_FILES],
            Ability::KeepIndexes => &[READ_FILES, KEEP_INDEXES],
            Ability::Converse => &[SOCKETS, SET_FLAGS, CONVERSE],
            Ability::ConnectTcp => &[SOCKETS, SET_FLAGS, CONNECT_TCP],
            Ability::ConnectUdp => &[SOCKETS, SET_FLAGS, CONNECT_UDP],
            Ability::Threads => &[THREADS],
            Ability::Resolve => &[SOCKETS, SET_FLAGS, READ_FILES, CONNECT_TCP, CONNECT_UDP, RESOLVE],
            Ability::Kafka => &[KAFKA],
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn every_name(more: &'static [Calls]) -> impl Iterator<Item = &'static str> {
        let lists = Ability::ALL.into_iter().flat_map(Ability::lists).copied().chain([BASIC, more]);
        lists.flatten().flat_map(|(names, _, _)| names.split(' '))
    }

    #[test]
    fn every_name_is_a_call_of_a_supported_machine() {
        for name in every_name(SUPERVISOR).chain(every_name(DECLINED)) {
            let known =
                name.parse::<syscalls::x86_64::Sysno>().is_ok() || name.parse::<syscalls::aarch64::Sysno>().is_ok();
            assert!(known, "{name}");
        }
    }

    #[test]
    fn supervisor_cannot_trace_mount_or_load_into_the_kernel() {
        let never = "ptrace process_vm_readv process_vm_writev pidfd_getfd mount fsopen move_mount pivot_root chroot \
                     setns bpf init_module finit_module kexec_load keyctl io_uring_setup perf_event_open userfaultfd";
        assert_eq!(every_name(SUPERVISOR).find(|name| never.split(' ').any(|forbidden| forbidden == *name)), None);
    }

    #[test]
    fn no_list_lets_a_child_execute_fork_signal_trace_or_truncate() {
        let never = "execve execveat fork vfork kill pidfd_send_signal rt_sigqueueinfo ptrace process_vm_readv \
                     process_vm_writev truncate ftruncate fallocate creat openat2 pwritev2 listen io_uring_setup";
        for name in every_name(&[]) {
            assert!(!never.split(' ').any(|forbidden| forbidden == name), "{name}");
        }
        let lists = Ability::ALL.into_iter().flat_map(Ability::lists).copied().chain([BASIC]);
        for (names, tests, _) in lists.flatten().filter(|(names, _, _)| names.contains("kill")) {
            assert!(matches!(tests, [IsOwnPid(0)]), "{names}");
        }
    }
}
