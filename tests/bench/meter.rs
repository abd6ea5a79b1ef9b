//! Measuring a contender while it works, at little cost to it: lines are checked only once its files stop growing.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify};

use crate::contender::Running;
use crate::harness::{DeliveryCounts, Scratch, Sent, SequenceChecker, retry_interrupted};
use crate::table::Outcome;

/// After this long with nothing new, what is missing counts as lost.
const GIVE_UP_AFTER: Duration = Duration::from_secs(4);
const WARMED_MEGABYTES: usize = 1200;
const SETTLED_AFTER: Duration = Duration::from_millis(100);

/// A file's name, and what it should come to hold.
pub type Expected = (String, Vec<Sent>);

pub struct Delivery {
    /// From the first send to the last write.
    pub elapsed: Duration,
    pub cpu: Duration,
    pub peak_megabytes: f64,
    pub file_counts: Vec<(String, DeliveryCounts)>,
}

impl Delivery {
    pub fn lines(&self) -> f64 {
        self.file_counts.iter().map(|(_, counts)| counts.delivered).sum::<u64>() as f64
    }

    pub fn rate(&self) -> f64 {
        self.lines() / self.elapsed.as_secs_f64()
    }

    pub fn cpu_per_million(&self) -> f64 {
        self.cpu.as_secs_f64() * 1e6 / self.lines()
    }

    /// Adds CPU, memory and any faults.
    pub fn with_costs(&self, outcome: Outcome) -> Outcome {
        let outcome = outcome.cost("CPU s/million", self.cpu_per_million()).cost("peak MB", self.peak_megabytes);
        self.file_counts.iter().fold(outcome, |outcome, (file, counts)| outcome.checked(file, counts))
    }

    pub fn outcome(&self) -> Outcome {
        self.with_costs(Outcome::default().gain("lines/s", self.rate()))
    }
}

/// Calls `sample` at intervals, on another thread, while `work` runs and once after.
fn sampling<T>(interval: Duration, mut sample: impl FnMut() + Send, work: impl FnOnce() -> T) -> T {
    thread::scope(|scope| {
        let (_working, finished) = mpsc::channel::<()>();
        scope.spawn(move || {
            while finished.recv_timeout(interval) == Err(RecvTimeoutError::Timeout) {
                sample();
            }
            sample();
        });
        work()
    })
}

/// A virtual machine's first touch of a page is slow, and would be charged to whoever writes most in a given time.
pub fn warm_page_cache(scratch: &Scratch) {
    let mut file = File::create(scratch.path("warm")).unwrap();
    let megabyte = vec![0; 1 << 20];
    (0..WARMED_MEGABYTES).for_each(|_| file.write_all(&megabyte).unwrap());
    std::fs::remove_file(scratch.path("warm")).unwrap();
}

/// The length of all the files below a directory.
pub fn bytes_in(scratch: &Scratch, dir: &str) -> f64 {
    scratch.files_in(dir).iter().map(|file| file.metadata().unwrap().len()).sum::<u64>() as f64
}

/// Times `send` and all that follows from it, until the files hold what is expected.
pub fn deliver(running: &Running, expected: &[Expected], send: impl FnOnce()) -> Delivery {
    let files: Vec<String> = expected.iter().map(|(name, _)| name.clone()).collect();
    let mut checkers: Vec<SequenceChecker> = expected.iter().map(|_| SequenceChecker::default()).collect();
    deliver_checked(running, &files, send, |index| {
        checkers[index].follow(&running.path(&files[index]));
        checkers[index].counts(&expected[index].1)
    })
}

/// Likewise, where `check` says how the file at an index compares with what it should come to hold.
pub fn deliver_checked(
    running: &Running,
    files: &[String],
    send: impl FnOnce(),
    check: impl FnMut(usize) -> DeliveryCounts,
) -> Delivery {
    warm_page_cache(running);
    let size = || files.iter().filter_map(|name| running.path(name).metadata().ok()).map(|file| file.len()).sum();
    let mut peak_megabytes = f64::NAN;
    let (cpu_before, start) = (running.cpu_time(), Instant::now());
    let (mut last_size, mut last_growth): (u64, _) = (size(), start);
    let note_growth = || {
        let size = size();
        if std::mem::replace(&mut last_size, size) != size {
            last_growth = Instant::now();
        }
    };
    let note_memory = || peak_megabytes = peak_megabytes.max(running.megabytes());
    let file_counts = sampling(Duration::from_millis(2), note_growth, || {
        sampling(Duration::from_millis(200), note_memory, || {
            send();
            audit(files, check, size)
        })
    });
    Delivery { elapsed: last_growth - start, cpu: running.cpu_time() - cpu_before, peak_megabytes, file_counts }
}

fn audit(
    files: &[String],
    mut check: impl FnMut(usize) -> DeliveryCounts,
    size: impl Fn() -> u64,
) -> Vec<(String, DeliveryCounts)> {
    let mut file_counts = Vec::new();
    settle(size, || {
        file_counts = files.iter().cloned().zip((0..files.len()).map(&mut check)).collect();
        file_counts.iter().all(|(_, counts)| counts.lost == 0)
    });
    file_counts
}

/// Asks `is_complete` whenever `progress` has come to rest, and gives up once it has rested for long.
pub fn settle(progress: impl Fn() -> u64, mut is_complete: impl FnMut() -> bool) {
    let (mut last, mut since) = (progress(), Instant::now());
    loop {
        thread::sleep(SETTLED_AFTER);
        let now = progress();
        if now != last {
            (last, since) = (now, Instant::now());
        } else if is_complete() || (since.elapsed() > GIVE_UP_AFTER && progress() == last) {
            return;
        }
    }
}

/// Tells when each new line of a file was written.
pub struct Arrivals {
    file: File,
    changes: Inotify,
}

impl Arrivals {
    /// Passes over what the file holds already.
    pub fn watch(path: &Path) -> Self {
        let changes = Inotify::init(InitFlags::IN_CLOEXEC).unwrap();
        changes.add_watch(path, AddWatchFlags::IN_MODIFY).unwrap();
        let mut arrivals = Arrivals { file: File::open(path).unwrap(), changes };
        arrivals.new_lines();
        arrivals
    }

    fn new_lines(&mut self) -> usize {
        let mut bytes = Vec::new();
        self.file.read_to_end(&mut bytes).unwrap();
        memchr::memchr_iter(b'\n', &bytes).count()
    }

    /// The times of the next `count` lines, or of those that came.
    pub fn next(&mut self, count: usize) -> Vec<Instant> {
        let mut times = Vec::new();
        let timeout = GIVE_UP_AFTER.as_millis() as u16;
        while times.len() < count
            && retry_interrupted(|| poll(&mut [PollFd::new(self.changes.as_fd(), PollFlags::POLLIN)], timeout))
                .is_ok_and(|ready| ready == 1)
        {
            self.changes.read_events().unwrap();
            let lines = self.new_lines();
            times.resize(times.len() + lines, Instant::now());
        }
        times
    }
}
