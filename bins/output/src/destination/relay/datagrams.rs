//! A line to a datagram, on a connected UDP or Unix socket.
//!
//! UDP's only sign of a failure is an ICMP refusal, which shows as an error on a later call. So a new session sends
//! one line and waits a moment, and lines are settled only after a look for that error.

use std::io::{self, IoSlice, Read};
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use nix::sys::socket::{MsgFlags, MultiHeaders, sendmmsg};
use ringlog_net::unless_blocked;
use ringlog_sys::poll::PollSet;
use socket2::Socket;

use super::outbox::Outbox;
use super::session::{Medium, Session};

const BATCH: usize = 128;
const BATCHES_IN_A_ROW: usize = 16;
const PROBE_WAIT: Duration = Duration::from_millis(100);

pub struct Datagrams {
    socket: Socket,
    is_udp: bool,
    headers: MultiHeaders<()>,
    proven: bool,
    probe_ends: Option<Instant>,
    /// The last batch ended early. `sendmmsg` does not say why, and the reason may have been a refusal.
    is_unconfirmed: bool,
}

impl Datagrams {
    pub fn new(socket: Socket, medium: Medium) -> Self {
        let (is_udp, headers) = (medium == Medium::Udp, MultiHeaders::preallocate(BATCH, None));
        Datagrams { socket, is_udp, headers, proven: !is_udp, probe_ends: None, is_unconfirmed: false }
    }

    /// Returns whether the socket took the whole batch.
    fn send_batch(&mut self, outbox: &mut Outbox) -> io::Result<bool> {
        let most = if self.proven && !self.is_unconfirmed { BATCH } else { 1 };
        let lines: Vec<_> = outbox.unsent_lines().take(most).map(|line| [IoSlice::new(line)]).collect();
        let (socket, nowhere) = (self.socket.as_raw_fd(), [None; BATCH]);
        let result = sendmmsg(socket, &mut self.headers, &lines, &nowhere[..lines.len()], [], MsgFlags::empty());
        let Some(count) = unless_blocked(result.map(Iterator::count).map_err(io::Error::from))? else {
            return Ok(false);
        };
        let is_whole = count == lines.len();
        outbox.note_sent(lines[..count].iter().map(|[line]| line.len()).sum());
        self.is_unconfirmed = self.is_udp && !is_whole;
        if !self.proven {
            self.probe_ends = Some(Instant::now() + PROBE_WAIT);
        }
        Ok(is_whole)
    }

    fn settle(&mut self, outbox: &mut Outbox) -> io::Result<()> {
        if self.is_udp {
            unless_blocked(self.socket.read(&mut [0]))?;
        }
        self.proven |= self.probe_ends.take_if(|at| *at <= Instant::now()).is_some();
        if self.proven && !(self.is_unconfirmed && outbox.has_unsent()) {
            outbox.settle_all_but(0);
        }
        Ok(())
    }
}

impl Session for Datagrams {
    fn advance(&mut self, outbox: &mut Outbox) -> io::Result<()> {
        for _ in 0..BATCHES_IN_A_ROW {
            let took_all = self.probe_ends.is_none() && outbox.has_unsent() && self.send_batch(outbox)?;
            self.settle(outbox)?;
            if !took_all || !outbox.has_unsent() {
                break;
            }
        }
        Ok(())
    }

    fn is_ready(&self) -> bool {
        true
    }

    fn is_proven(&self) -> bool {
        self.proven
    }

    fn register(&self, outbox: &Outbox, poll: &mut PollSet) {
        if self.is_udp {
            poll.readable(&self.socket);
        }
        if let Some(at) = self.probe_ends {
            poll.until(at);
        } else if outbox.has_unsent() {
            poll.writable(&self.socket);
        }
    }
}
