//! What `/proc` says about a process. Without root, a child's descriptors and memory are hidden.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

/// A line of `/proc/PID/status`, such as `Uid` or `CapBnd`.
pub fn status_field(pid: u32, name: &str) -> Option<String> {
    field(pid, "status", name)
}

fn field(pid: u32, file: &str, name: &str) -> Option<String> {
    let text = fs::read_to_string(format!("/proc/{pid}/{file}")).ok()?;
    text.lines().find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim().to_owned()))
}

/// A zombie has let go of everything, so it counts as gone.
pub fn is_alive(pid: u32) -> bool {
    status_field(pid, "State").is_some_and(|state| !state.starts_with(['Z', 'X']))
}

pub fn is_stopped(pid: u32) -> bool {
    status_field(pid, "State").is_some_and(|state| state.starts_with('T'))
}

pub fn is_asleep(pid: u32) -> bool {
    status_field(pid, "State").is_some_and(|state| state.starts_with('S'))
}

/// Whether it is blocked on a file lock that another process holds.
pub fn awaits_lock(pid: u32) -> bool {
    let (locks, pid) = (fs::read_to_string("/proc/locks").unwrap(), pid.to_string());
    locks.lines().filter_map(|line| line.split_once("->")).any(|(_, waiter)| waiter.split(' ').any(|word| word == pid))
}

fn thread_files(pid: u32, name: &str) -> impl Iterator<Item = String> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    threads.filter_map(move |thread| fs::read_to_string(thread.path().join(name)).ok())
}

pub fn children(pid: u32) -> Vec<u32> {
    let pids = |list: String| list.split_whitespace().map(|pid| pid.parse().unwrap()).collect::<Vec<u32>>();
    thread_files(pid, "children").flat_map(pids).collect()
}

/// `pid`, and then all its descendants.
pub fn tree(pid: u32) -> Vec<u32> {
    std::iter::once(pid).chain(children(pid).into_iter().flat_map(tree)).collect()
}

/// What each open descriptor refers to. Only root may ask this of a child, which is not dumpable.
#[track_caller]
pub fn descriptors(pid: u32) -> Vec<PathBuf> {
    let entries = fs::read_dir(format!("/proc/{pid}/fd")).expect("list a process's descriptors");
    entries.flatten().filter_map(|entry| fs::read_link(entry.path()).ok()).collect()
}

/// User and system time, to the nanosecond, of all its threads, ended ones too.
pub fn cpu_time(pid: u32) -> Duration {
    let clock = nix::time::clock_getcpuclockid(nix::unistd::Pid::from_raw(pid as i32));
    clock.and_then(|clock| clock.now()).map_or(Duration::ZERO, Duration::from)
}

pub fn cpu_time_of_ended_children(pid: u32) -> Duration {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    let ticks =
        stat.rsplit_once(") ").unwrap().1.split(' ').skip(13).take(2).map(|ticks| ticks.parse::<u64>().unwrap());
    Duration::from_millis(10 * ticks.sum::<u64>())
}

/// The processor time that `pid` and its descendants use while this thread spins for one second of its own.
/// One that spins too gets about as much, however busy the machine is; during a sleep it might get next to none.
pub fn cpu_time_beside_a_busy_thread(pid: u32) -> Duration {
    let theirs = || tree(pid).into_iter().map(cpu_time).sum::<Duration>();
    let ours = || Duration::from(nix::time::ClockId::CLOCK_THREAD_CPUTIME_ID.now().unwrap());
    let (before, end) = (theirs(), ours() + Duration::from_secs(1));
    while ours() < end {}
    theirs().saturating_sub(before)
}

/// A line of `/proc/PID/smaps_rollup`, such as `Pss_Anon`, in bytes.
pub fn memory(pid: u32, kind: &str) -> u64 {
    field(pid, "smaps_rollup", kind).map_or(0, |size| size.trim_end_matches(" kB").parse::<u64>().unwrap() * 1024)
}

/// The files that it has mapped.
pub fn mapped_files(pid: u32) -> Vec<PathBuf> {
    let maps = fs::read_to_string(format!("/proc/{pid}/maps")).unwrap_or_default();
    maps.lines().filter_map(|line| Some(PathBuf::from(&line[line.find('/')?..]))).collect()
}
