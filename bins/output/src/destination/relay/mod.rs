//! Relays: destinations behind a descriptor that can break and be opened again.
//!
//! ```text
//! Relay ─▶ Failover (one, or one for each address) ─▶ Outbox
//!             └─▶ Target (one for each address) ─▶ Dialer ─▶ Session
//! ```
//!
//! A line stays in its outbox, and its record in the queue, until a session settles it. So a break or a SIGKILL
//! repeats what was in flight, from the start of a line.

mod datagrams;
pub mod dialer;
mod failover;
mod outbox;
mod recheck;
mod relp;
mod session;
mod stdout;
mod stream;
mod target;

use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use dialer::{Dialer, Peer, Transport};
use failover::Failover;
pub use outbox::Encoding;
use ringlog_child::Received;
use ringlog_ipc::{OutputState, ToChild};
use ringlog_plan::{self as plan, Strategy};
use ringlog_sys::poll::PollSet;
use ringlog_syslog::Record;
pub use session::{Medium, closed_by_peer};
use target::Target;

use super::driver::{Counts, Driver, Properties};
use super::status::Status;

/// A Unix datagram must fit its socket's send buffer, which is 208 KiB by default.
const MAX_UNIX_DATAGRAM_BYTES: usize = 128 << 10;

struct Relay {
    max_line_bytes: Option<usize>,
    transport: Rc<Transport>,
    encoding: Encoding,
    /// To spread, there is one for each address, which starts its list there.
    shares: Vec<Failover>,
    accepted: u64,
    said_unreachable: bool,
    winding_down: bool,
}

/// `window` is for RELP.
pub fn to_network(
    status: &Rc<Status>,
    relay: &plan::Relay,
    medium: Medium,
    encoding: Encoding,
    window: Option<usize>,
) -> Box<dyn Driver> {
    let transport = Transport { window, udp: relay.udp.clone(), ..Transport::new(status, medium, relay.tls.as_ref()) };
    let peers: Vec<_> = relay.addresses.iter().cloned().map(Peer::Address).collect();
    let limit = if medium == Medium::Udp { Some(relay.max_datagram) } else { relay.max_length };
    Box::new(Relay::new(transport, encoding, limit.map(|limit| limit as usize), &peers, relay.strategy))
}

/// For a Unix socket, a FIFO, a terminal or standard output, whose descriptor comes from the supervisor.
pub fn to_device(status: &Rc<Status>, path: &Path, medium: Medium, encoding: Encoding) -> Box<dyn Driver> {
    let transport = Transport::new(status, medium, None);
    let limit = (medium == Medium::UnixDatagram).then_some(MAX_UNIX_DATAGRAM_BYTES);
    Box::new(Relay::new(transport, encoding, limit, &[Peer::Path(path.to_owned())], Strategy::Failover))
}

impl Relay {
    fn new(transport: Transport, encoding: Encoding, limit: Option<usize>, peers: &[Peer], strategy: Strategy) -> Self {
        let (transport, max_line_bytes) = (Rc::new(transport), limit);
        let target = |peer: &Peer| Target::new(Dialer::new(transport.clone(), peer.clone()));
        let share = |first| Failover::new(peers.iter().cycle().skip(first).take(peers.len()).map(target).collect());
        let count = if strategy == Strategy::Hash { peers.len() } else { 1 };
        let shares = (0..count).map(share).collect();
        Relay { max_line_bytes, transport, encoding, shares, accepted: 0, said_unreachable: false, winding_down: false }
    }

    fn report_changes(&mut self) {
        let status @ Status { output, .. } = &*self.transport.status;
        if let Some(share) = self.shares.iter().find(|share| !share.is_reachable()) {
            self.said_unreachable = true;
            let failures = share.failures();
            if status.set(OutputState::Unreachable, Some(failures.clone())) {
                tracing::warn!("output {output}: cannot reach {failures}; its records wait, and it is tried again");
            }
            return;
        }
        for share in &mut self.shares {
            let Some((index, peer)) = share.peer() else { continue };
            let moved = share.announced != index;
            if !(moved | std::mem::take(&mut self.said_unreachable)) {
                continue;
            }
            // The status keeps an output's last error, so the return must replace that of the failover.
            let message = match index {
                0 => moved.then(|| format!("back at {peer} after a failover")),
                _ => Some(format!("failing over to {peer}: cannot reach {}", share.failures())),
            };
            match &message {
                Some(message) if index > 0 => tracing::warn!("output {output}: {message}"),
                _ => tracing::info!("output {output}: {peer} is reachable again"),
            }
            status.set(OutputState::Ok, message);
            share.announced = index;
        }
    }
}

impl Driver for Relay {
    fn has_room(&self) -> bool {
        self.shares.iter().all(|share| share.outbox.has_room())
    }

    fn can_use_more_lines(&self) -> bool {
        self.is_reachable()
    }

    fn properties(&self) -> Properties {
        Properties { max_line_bytes: self.max_line_bytes, ..Properties::default() }
    }

    #[inline]
    fn accept(&mut self, line: &[u8], record: &Record) {
        // The hash is a fixed one, so that every relay in a fleet sends a host to the same collector.
        let share = match self.shares.len() {
            1 => 0,
            count => crc32fast::hash(record.host()) as usize % count,
        };
        self.shares[share].outbox.push(line, self.accepted, self.encoding);
        self.accepted += 1;
    }

    fn advance(&mut self) {
        if self.transport.take_renewed_tls() {
            self.shares.iter_mut().for_each(Failover::retire);
        }
        if let Some(fault) = self.transport.tls_fault() {
            self.said_unreachable = true;
            self.transport.status.set(OutputState::Unreachable, Some(fault));
            return;
        }
        self.shares.iter_mut().for_each(Failover::advance);
        self.report_changes();
    }

    fn counts(&self) -> Counts {
        let oldest = self.shares.iter().filter_map(|share| share.outbox.first_number()).min();
        Counts { settled: oldest.unwrap_or(self.accepted), ..Counts::default() }
    }

    fn shrink(&mut self) {
        self.shares.iter_mut().for_each(Failover::shrink);
    }

    fn register(&mut self, poll: &mut PollSet) {
        self.transport.register(poll);
        if self.transport.tls_fault().is_none() {
            self.shares.iter().for_each(|share| share.register(poll));
        }
    }

    fn is_reachable(&self) -> bool {
        self.transport.tls_fault().is_none() && self.shares.iter().all(Failover::is_reachable)
    }

    fn wind_down(&mut self) -> bool {
        if !std::mem::replace(&mut self.winding_down, true) {
            // The queue is released in order, so every share catches up with the one that is furthest on.
            let last = self.shares.iter().filter_map(|share| share.outbox.last_begun()).max();
            // The forwarder may have used half of the drain's time, and the lines in flight come first.
            let close = self.transport.status.link.page.drain_order().map_or(Duration::MAX, |drain| drain.budget / 4);
            self.shares.iter_mut().for_each(|share| share.stop_after(last, close));
        }
        !self.shares.iter().any(Failover::has_session)
    }

    fn handle(&mut self, received: &Received) {
        if matches!(received.order, ToChild::Reopen) {
            self.transport.read_tls_again();
        }
        if matches!(received.order, ToChild::Retry | ToChild::Reopen) {
            self.shares.iter_mut().for_each(Failover::retry_now);
        }
    }
}
