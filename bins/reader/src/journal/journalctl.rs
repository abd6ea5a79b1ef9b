//! The reader's end of one run of `journalctl`. Dropping it closes the pipe, which ends the program.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use nix::time::{ClockId, clock_gettime};
use ringlog_ipc::Request;
use ringlog_ipc::journal::Seek;
use ringlog_ipc::tail::TailRequest;
use ringlog_ipc::wire::printable;
use ringlog_sys::channel::Channel;
use ringlog_sys::poll::{PollSet, wait_readable};

use crate::input::InputState;

const MAX_STDERR_BYTES: usize = 400;
const STDERR_READS_IN_A_ROW: usize = 64;

pub struct Journalctl {
    stdout: File,
    /// None once it has closed.
    stderr: Option<Channel>,
    /// The end of what it has written there.
    said: Vec<u8>,
    /// In microseconds since boot.
    pub started: u64,
    pub last_read: Instant,
    pub gave_entries: bool,
}

impl Journalctl {
    pub fn start(input: &InputState, seek: Seek) -> io::Result<Self> {
        let (request, started) = (TailRequest::Journalctl { input: input.plan.name.clone(), seek }, uptime());
        let ((), ends) = input.link.call(Request::Tail(request))?;
        let [stdout, stderr]: [OwnedFd; 2] = ends.try_into().map_err(|_| nix::Error::EMFILE)?;
        let (stdout, stderr) = (stdout.into(), Some(stderr.into()));
        Ok(Journalctl { stdout, stderr, said: Vec::new(), started, last_read: Instant::now(), gave_entries: false })
    }

    /// Waits no longer than `timeout`. None if nothing has come, and 0 at the end.
    pub fn read(&mut self, buffer: &mut [u8], timeout: Duration) -> Option<usize> {
        // Nobody else reads the pipe, so this cannot block.
        let is_ready = wait_readable(&self.stdout, timeout).unwrap_or(false);
        let length = is_ready.then(|| self.stdout.read(buffer).unwrap_or(0));
        self.last_read = length.map_or(self.last_read, |_| Instant::now());
        self.read_stderr();
        length
    }

    fn read_stderr(&mut self) {
        let mut buffer = [0; MAX_STDERR_BYTES];
        for _ in 0..STDERR_READS_IN_A_ROW {
            match self.stderr.as_ref().map(|stderr| stderr.receive(&mut buffer, 0)) {
                None | Some(Ok(None)) => return,
                Some(Ok(Some(received))) if received.length > 0 => {
                    self.said.extend_from_slice(&buffer[..received.length]);
                    self.said.drain(..self.said.len().saturating_sub(MAX_STDERR_BYTES));
                }
                Some(_) => self.stderr = None,
            }
        }
    }

    /// What it has written to its standard error, as one line.
    pub fn said(&self) -> String {
        let text = String::from_utf8_lossy(&self.said);
        printable(Vec::from_iter(text.split_whitespace()).join(" ").trim_end_matches('.'), MAX_STDERR_BYTES)
    }

    pub fn register(&self, poll: &mut PollSet) {
        poll.readable(&self.stdout);
        self.stderr.iter().for_each(|stderr| _ = poll.readable(stderr));
    }
}

/// Microseconds since boot, by the clock that journald uses.
pub fn uptime() -> u64 {
    clock_gettime(ClockId::CLOCK_MONOTONIC).map_or(0, |time| Duration::from(time).as_micros() as u64)
}
