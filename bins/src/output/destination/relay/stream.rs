//! Lines on a stream of bytes that has no acknowledgements of its own: TCP, a Unix socket, a FIFO or a terminal.
//!
//! A line is settled once the kernel no longer holds it on this side: TCP's peer has acknowledged it, or a FIFO's
//! reader has taken it.

use std::fs::File;
use std::io::{self, Read, Write};
use std::time::{Duration, Instant};

use nix::libc::PIPE_BUF;
use ringlog_sys::socket::{unacknowledged_bytes, unread_bytes};
use ringlog_sys::watch::Watch;

use super::backlog::Backlog;
use super::session::{Medium, Session, closed_by_peer, unless_blocked};

const WRITE_BYTES: usize = 256 << 10;
/// A server that turns clients away does so after accepting them, and what it was sent by then is lost.
const GRACE: Duration = Duration::from_millis(10);
/// No event tells that the kernel has passed bytes on, so it is asked: ever less often, within these bounds.
const POLL: (Duration, Duration) = (Duration::from_millis(1), Duration::from_millis(500));

pub struct Stream {
    file: File,
    medium: Medium,
    ready_at: Option<Instant>,
}

impl Stream {
    pub fn new(file: File, medium: Medium) -> Self {
        Stream { file, medium, ready_at: (medium == Medium::Tcp).then(|| Instant::now() + GRACE) }
    }

    fn is_socket(&self) -> bool {
        matches!(self.medium, Medium::Tcp | Medium::UnixStream)
    }

    fn send(&mut self, backlog: &mut Backlog) -> io::Result<()> {
        if self.is_socket() && unless_blocked(self.file.read(&mut [0; 4096]))? == Some(0) {
            return Err(closed_by_peer());
        }
        self.ready_at.take_if(|at| *at <= Instant::now());
        // A pipe takes this much whole or not at all, so neither a kill nor another writer can tear a line.
        let most = if self.medium == Medium::Fifo { PIPE_BUF } else { WRITE_BYTES };
        while self.is_ready() && backlog.has_unsent() {
            let Some(count @ 1..) = unless_blocked(self.file.write(backlog.unsent_bytes(most)))? else { break };
            backlog.note_sent(count);
        }
        Ok(())
    }

    fn held_bytes(&mut self) -> io::Result<usize> {
        match self.medium {
            Medium::Tcp => unacknowledged_bytes(&self.file),
            Medium::Fifo => unread_bytes(&self.file),
            _ => Ok(0),
        }
    }
}

impl Session for Stream {
    fn advance(&mut self, backlog: &mut Backlog) -> io::Result<()> {
        let mut result = self.send(backlog);
        if self.medium == Medium::Fifo && backlog.is_in_flight() && has_lost_its_reader(&self.file)? {
            result = Err(io::Error::other("nobody is reading it"));
        }
        if backlog.is_in_flight() {
            backlog.settle_all_but(self.held_bytes()? as u64);
        }
        result
    }

    fn is_ready(&self) -> bool {
        self.ready_at.is_none()
    }

    fn watch(&self, backlog: &Backlog, watch: &mut Watch) {
        if self.is_socket() {
            watch.readable(&self.file);
        }
        if let Some(at) = self.ready_at {
            watch.until(at);
        } else if backlog.has_unsent() {
            watch.writable(&self.file);
        }
        if let Some(stall) = backlog.stalled_for() {
            watch.at_most((stall / 2).clamp(POLL.0, POLL.1));
        }
    }

    fn close(&mut self, backlog: &mut Backlog) {
        // The pipe keeps them for the reader that it has.
        if self.medium == Medium::Fifo {
            backlog.settle_all_but(0);
        }
    }
}

/// The writing end of a pipe is never readable, so only that error can wake this.
fn has_lost_its_reader(pipe: &File) -> io::Result<bool> {
    ringlog_sys::watch::wait_readable(pipe, Duration::ZERO)
}
