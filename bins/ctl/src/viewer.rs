//! The viewer's end of the taps: records from every process that parses, and counts of those that did not fit.

use std::os::fd::OwnedFd;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use ringlog_ipc::control::{Command, TapRequest};
use ringlog_sys::channel::Channel;
use ringlog_sys::poll::PollSet;
use ringlog_syslog::{Record, runs};

use super::client;

/// More than a tap's batch with the longest message that a config allows.
const BUFFER_BYTES: usize = 2 << 20;
const TIMEOUT: Duration = Duration::from_secs(10);

pub struct Viewer {
    control: Channel,
    taps: Vec<Tap>,
    buffer: Vec<u8>,
}

struct Tap {
    socket: Channel,
    losses: OwnedFd,
}

pub enum Seen<'a> {
    Record(&'a Record<'a>),
    /// Ends the reading from one process, with the number of its records that did not fit since its last.
    Lost(u64),
}

impl Viewer {
    /// Returns once the taps are in place.
    pub fn open(run_dir: &Path, request: TapRequest) -> Result<Self> {
        let (_, most_descriptors) = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, most_descriptors, most_descriptors)?;
        let control = client::begin(run_dir, &Command::Tap(request))?;
        let mut viewer = Viewer { control, taps: Vec::new(), buffer: vec![0; BUFFER_BYTES] };
        while viewer.take_taps(TIMEOUT)?.context("the supervisor does not answer")? > 0 {}
        Ok(viewer)
    }

    pub fn wait(&self) -> Result<()> {
        let mut poll = PollSet::default();
        poll.readable(&self.control);
        for tap in &self.taps {
            poll.readable(&tap.socket);
            poll.readable(&tap.losses);
        }
        Ok(poll.wait().map(drop)?)
    }

    /// Reads about `max_bytes` from each process, without waiting. Returns false once the daemon has ended.
    pub fn read(&mut self, max_bytes: usize, mut see: impl FnMut(Seen) -> Result<()>) -> Result<bool> {
        let mut index = 0;
        while let Some(tap) = self.taps.get(index) {
            match tap.read(&mut self.buffer, max_bytes, &mut see)? {
                true => index += 1,
                false => _ = self.taps.remove(index),
            }
        }
        match self.take_taps(Duration::ZERO) {
            Err(error) if error.is::<client::Ended>() => Ok(!self.taps.is_empty()),
            other => other.map(|_| true),
        }
    }

    fn take_taps(&mut self, timeout: Duration) -> Result<Option<usize>> {
        let Some(((), descriptors)) = client::next_answer(&self.control, timeout)? else { return Ok(None) };
        let (count, mut descriptors) = (descriptors.len() / 2, descriptors.into_iter());
        while let (Some(socket), Some(losses)) = (descriptors.next(), descriptors.next()) {
            self.taps.push(Tap { socket: socket.into(), losses });
        }
        Ok(Some(count))
    }
}

impl Tap {
    /// False once its process has ended.
    fn read(&self, buffer: &mut [u8], max_bytes: usize, see: &mut impl FnMut(Seen) -> Result<()>) -> Result<bool> {
        let (mut bytes, mut is_open) = (0, true);
        while is_open && bytes < max_bytes {
            let length = match self.socket.receive(buffer, 0) {
                Ok(None) => break,
                Ok(Some(received)) => received.length,
                Err(_) => 0,
            };
            for run in runs(&buffer[..length]).flatten() {
                run.records().flatten().try_for_each(|record| see(Seen::Record(&record)))?;
            }
            (bytes, is_open) = (bytes + length, length > 0);
        }
        let mut lost = [0; 8];
        let _ = nix::unistd::read(&self.losses, &mut lost);
        see(Seen::Lost(u64::from_ne_bytes(lost))).map(|()| is_open)
    }
}
