//! A line to a datagram, on a connected UDP or Unix socket.
//!
//! UDP's only sign of a failure is an ICMP refusal, which shows as an error on a later call. So a new session sends
//! one line and waits a moment, and lines are settled only after a look for that error. With
//! `ignore_refusals`, a line is settled as soon as it is sent.

use std::io::{self, IoSlice, Read};
use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::socket::{MsgFlags, MultiHeaders, sendmmsg};
use ringlog_net::unless_blocked;
use ringlog_plan::UdpOptions;
use ringlog_sys::poll::PollSet;
use socket2::Socket;

use super::outbox::Outbox;
use super::session::{Medium, Session};

const BATCH: usize = 128;
const BATCHES_IN_A_ROW: usize = 16;
const PROBE_WAIT: Duration = Duration::from_millis(100);
const RETRIES_AFTER_REFUSAL: usize = 3;

pub struct Datagrams {
    socket: Socket,
    awaits_refusals: bool,
    ignores_refusals: bool,
    headers: MultiHeaders<()>,
    proven: bool,
    probe_ends: Option<Instant>,
    /// The last batch ended early. `sendmmsg` does not say why, and the reason may have been a refusal.
    is_unconfirmed: bool,
}

/// Comes before `connect`, which picks the route.
pub fn set_multicast(socket: &Socket, group: SocketAddr, options: &UdpOptions) -> io::Result<()> {
    match (options.multicast_ttl, group) {
        (Some(ttl), SocketAddr::V4(_)) => socket.set_multicast_ttl_v4(ttl)?,
        (Some(hops), SocketAddr::V6(_)) => socket.set_multicast_hops_v6(hops)?,
        (None, _) => {}
    }
    let Some(name) = &options.multicast_interface else { return Ok(()) };
    // This takes a name, so the sandbox need not let the process look at the machine's interfaces.
    socket.bind_device(Some(name.as_bytes())).map_err(|error| {
        let hint = if error.raw_os_error() == Some(Errno::EPERM as i32) { "; that needs Linux 5.7" } else { "" };
        io::Error::other(format!("cannot send on {name}: {error}{hint}"))
    })
}

impl Datagrams {
    pub fn new(socket: Socket, medium: Medium, options: &UdpOptions) -> Self {
        let awaits_refusals = medium == Medium::Udp && !options.ignore_refusals;
        Datagrams {
            socket,
            awaits_refusals,
            ignores_refusals: options.ignore_refusals,
            headers: MultiHeaders::preallocate(BATCH, None),
            proven: !awaits_refusals,
            probe_ends: None,
            is_unconfirmed: false,
        }
    }

    /// Returns whether the socket took the whole batch.
    fn send_batch(&mut self, outbox: &mut Outbox) -> io::Result<bool> {
        let most = if self.proven && !self.is_unconfirmed { BATCH } else { 1 };
        let lines: Vec<_> = outbox.unsent_lines().take(most).map(|line| [IoSlice::new(line)]).collect();
        let (socket, nowhere) = (self.socket.as_raw_fd(), [None; BATCH]);
        let mut send = || {
            sendmmsg(socket, &mut self.headers, &lines, &nowhere[..lines.len()], [], MsgFlags::empty())
                .map(Iterator::count)
        };
        // The error for an earlier datagram fails one call, which clears it. One that stays is this machine's own.
        let retries = if self.ignores_refusals { RETRIES_AFTER_REFUSAL } else { 0 };
        let result = (0..retries).fold(send(), |result, _| result.or_else(|_| send()));
        let Some(count) = unless_blocked(result.map_err(io::Error::from))? else {
            return Ok(false);
        };
        let is_whole = count == lines.len();
        outbox.note_sent(lines[..count].iter().map(|[line]| line.len()).sum());
        self.is_unconfirmed = self.awaits_refusals && !is_whole;
        if !self.proven {
            self.probe_ends = Some(Instant::now() + PROBE_WAIT);
        }
        Ok(is_whole)
    }

    fn settle(&mut self, outbox: &mut Outbox) -> io::Result<()> {
        if self.awaits_refusals {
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
        if self.awaits_refusals {
            poll.readable(&self.socket);
        }
        if let Some(at) = self.probe_ends {
            poll.until(at);
        } else if outbox.has_unsent() {
            poll.writable(&self.socket);
        }
    }
}
