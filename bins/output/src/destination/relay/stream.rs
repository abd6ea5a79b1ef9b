//! Lines on a stream of bytes that has no acknowledgements of its own: TCP, TLS, a Unix socket, a FIFO or a terminal.
//!
//! A line is settled once the kernel no longer holds it on this side: TCP's peer has acknowledged it, or a FIFO's
//! reader has taken it.

use std::collections::VecDeque;
use std::io;
use std::time::{Duration, Instant};

use nix::libc::PIPE_BUF;
use ringlog_net::Wire;
use ringlog_sys::poll::{PollSet, wait_readable};
use ringlog_sys::socket::{unacknowledged_bytes, unread_bytes};

use super::outbox::Outbox;
use super::session::{Medium, READ_BUFFER, Session, closed_by_peer};

const WRITE_BYTES: usize = 256 << 10;
/// Encrypted text is settled in pieces of this size.
const TLS_PIECE_BYTES: usize = 64 << 10;
/// A server that turns clients away does so after accepting them, and what it was sent by then is lost.
const GRACE: Duration = Duration::from_millis(10);
/// TLS 1.3 tells a client of its refusal a round trip after the client's handshake is over.
const TLS_GRACE: Duration = Duration::from_millis(250);
/// No event tells that the kernel has passed bytes on, so it is asked: ever less often, within these bounds.
const POLL: (Duration, Duration) = (Duration::from_millis(1), Duration::from_millis(500));

pub struct Stream {
    wire: Wire,
    medium: Medium,
    ready: bool,
    /// None until any handshake is over.
    ready_at: Option<Instant>,
    /// Each piece of encrypted text that the peer may lack: where it ends on the wire, and its plain length.
    pieces: VecDeque<(u64, u64)>,
}

impl Stream {
    pub fn new(wire: Wire, medium: Medium) -> Self {
        Stream { wire, medium, ready: medium != Medium::Tcp, ready_at: None, pieces: VecDeque::new() }
    }

    fn notice_a_close(&mut self) -> io::Result<()> {
        // The writing end of a pipe is never readable, so only the loss of its reader can make it seem so.
        if self.medium == Medium::Fifo && wait_readable(&self.wire, Duration::ZERO)? {
            return Err(io::Error::other("nobody is reading it"));
        }
        let is_socket = matches!(self.medium, Medium::Tcp | Medium::UnixStream);
        // What the peer sends is ignored.
        let end = is_socket.then(|| READ_BUFFER.with_borrow_mut(|buffer| self.wire.read(buffer).end)).flatten();
        end.map_or(Ok(()), |end| end.and(Err(closed_by_peer(&self.wire))))
    }

    fn send(&mut self, outbox: &mut Outbox) -> io::Result<()> {
        self.wire.flush()?;
        if !self.ready && !self.wire.is_handshaking() {
            let grace = if self.wire.is_encrypted() { TLS_GRACE } else { GRACE };
            self.ready = *self.ready_at.get_or_insert_with(|| Instant::now() + grace) <= Instant::now();
        }
        let most = match self.medium {
            // A pipe takes this much whole or not at all, so neither a kill nor another writer can tear a line.
            Medium::Fifo => PIPE_BUF,
            _ if self.wire.is_encrypted() => TLS_PIECE_BYTES,
            _ => WRITE_BYTES,
        };
        while self.ready && outbox.has_unsent() {
            let count @ 1.. = self.wire.write(outbox.unsent_bytes(most))? else { break };
            outbox.note_sent(count);
            if self.wire.is_encrypted() {
                self.pieces.push_back((self.wire.queued(), count as u64));
                self.wire.flush()?;
            }
        }
        Ok(())
    }

    /// How much of the text that was sent is still on this side.
    fn held_bytes(&mut self) -> io::Result<u64> {
        let in_kernel = match self.medium {
            Medium::Tcp => unacknowledged_bytes(&self.wire)?,
            Medium::Fifo => unread_bytes(&self.wire)?,
            Medium::UnixStream | Medium::Terminal | Medium::Stdout | Medium::Udp | Medium::UnixDatagram => 0,
        } as u64;
        if !self.wire.is_encrypted() {
            return Ok(in_kernel);
        }
        self.pieces.retain(|&(end, _)| end + in_kernel > self.wire.written());
        Ok(self.pieces.iter().map(|(_, length)| length).sum())
    }
}

impl Session for Stream {
    fn advance(&mut self, outbox: &mut Outbox) -> io::Result<()> {
        let result = self.notice_a_close().and_then(|()| self.send(outbox));
        if outbox.is_in_flight() {
            outbox.settle_all_but(self.held_bytes()?);
        }
        result
    }

    fn is_ready(&self) -> bool {
        self.ready
    }

    fn register(&self, outbox: &Outbox, poll: &mut PollSet) {
        if self.medium != Medium::Terminal {
            poll.readable(&self.wire);
        }
        if self.wire.has_unsent() || (self.ready && outbox.has_unsent()) {
            poll.writable(&self.wire);
        }
        self.ready_at.filter(|_| !self.ready).into_iter().for_each(|at| poll.until(at));
        if let Some(stall) = outbox.stalled_for() {
            poll.at_most((stall / 2).clamp(POLL.0, POLL.1));
        }
    }

    fn shrink(&mut self) {
        self.wire.shrink();
    }

    fn close(&mut self, outbox: &mut Outbox) -> bool {
        self.wire.say_goodbye();
        // The pipe keeps them for the reader that it has.
        if self.medium == Medium::Fifo {
            outbox.settle_all_but(0);
        }
        false
    }
}
