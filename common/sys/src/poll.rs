//! Sleeping until any of several descriptors is ready, or the earliest of several deadlines.

use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd};
use std::time::{Duration, Instant};

#[derive(Default)]
pub struct PollSet {
    descriptors: Vec<libc::pollfd>,
    deadline: Option<Instant>,
}

/// Names one descriptor of a [`PollSet`], until it is cleared.
#[derive(Clone, Copy)]
pub struct Watched(usize);

/// Likewise for all that another set waits for.
pub struct Included(Range<usize>, Option<Instant>);

impl PollSet {
    pub fn clear(&mut self) {
        self.descriptors.clear();
        self.deadline = None;
    }

    pub fn readable(&mut self, descriptor: impl AsFd) -> Watched {
        self.add(descriptor, libc::POLLIN)
    }

    pub fn writable(&mut self, descriptor: impl AsFd) -> Watched {
        self.add(descriptor, libc::POLLOUT)
    }

    pub fn until(&mut self, deadline: Instant) {
        self.deadline = Some(self.deadline.map_or(deadline, |earlier| earlier.min(deadline)));
    }

    pub fn at_most(&mut self, duration: Duration) {
        self.until(Instant::now() + duration);
    }

    pub fn include(&mut self, other: &PollSet) -> Included {
        let start = self.descriptors.len();
        self.descriptors.extend_from_slice(&other.descriptors);
        other.deadline.into_iter().for_each(|deadline| self.until(deadline));
        Included(start..self.descriptors.len(), other.deadline)
    }

    /// Returns whether any descriptor is ready. It may return early.
    pub fn wait(&mut self) -> io::Result<bool> {
        let timeout = self.deadline.map(|deadline| {
            let left = deadline.saturating_duration_since(Instant::now());
            libc::timespec { tv_sec: left.as_secs() as _, tv_nsec: left.subsec_nanos().into() }
        });
        let timeout = timeout.as_ref().map_or(std::ptr::null(), std::ptr::from_ref);
        let (first, count) = (self.descriptors.as_mut_ptr(), self.descriptors.len() as libc::nfds_t);
        // SAFETY: the array and the timeout outlive the call. A descriptor closed since it was added is only reported.
        match unsafe { libc::ppoll(first, count, timeout, std::ptr::null()) } {
            -1 if io::Error::last_os_error().kind() == io::ErrorKind::Interrupted => Ok(false),
            -1 => Err(io::Error::last_os_error()),
            ready => Ok(ready > 0),
        }
    }

    /// After [`PollSet::wait`]. An error or a hang-up counts as ready.
    pub fn is_ready(&self, watched: Watched) -> bool {
        self.descriptors[watched.0].revents != 0
    }

    /// After [`PollSet::wait`]: whether the other set's own wait would be over by `now`.
    pub fn has_ended(&self, Included(places, deadline): &Included, now: Instant) -> bool {
        deadline.is_some_and(|at| at <= now) || places.clone().any(|place| self.is_ready(Watched(place)))
    }

    fn add(&mut self, descriptor: impl AsFd, events: i16) -> Watched {
        self.descriptors.push(libc::pollfd { fd: descriptor.as_fd().as_raw_fd(), events, revents: 0 });
        Watched(self.descriptors.len() - 1)
    }
}

pub fn wait_readable(descriptor: impl AsFd, timeout: Duration) -> io::Result<bool> {
    wait_for(descriptor, libc::POLLIN, timeout)
}

pub fn wait_writable(descriptor: impl AsFd, timeout: Duration) -> io::Result<bool> {
    wait_for(descriptor, libc::POLLOUT, timeout)
}

fn wait_for(descriptor: impl AsFd, events: i16, timeout: Duration) -> io::Result<bool> {
    let mut poll = PollSet::default();
    poll.add(descriptor, events);
    poll.at_most(timeout);
    poll.wait()
}
