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
mod dialer;
mod failover;
mod outbox;
mod relp;
mod review;
mod session;
mod stream;
mod target;

use std::cell::RefCell;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use ringlog_plan::{self as plan, Output, Strategy};
use ringlog_sys::poll::PollSet;
use ringlog_syslog::Record;

pub use outbox::Encoding;
pub use session::Medium;

use super::{Destination, State};
use dialer::{Dialer, Place, Transport};
use failover::Failover;
use ringlog_child::{ChildContext, Loaded, Received};
use ringlog_ipc::{OutputState, ToChild};
use ringlog_net::tls;
use target::Target;

/// A Unix datagram must fit its socket's send buffer, which is 208 KiB by default.
const MAX_UNIX_DATAGRAM_BYTES: usize = 128 << 10;

pub struct Relay {
    state: Rc<State>,
    max_line_bytes: usize,
    transport: Rc<Transport>,
    encoding: Encoding,
    /// To spread, there is one for each address, which starts its list there.
    shares: Vec<Failover>,
    /// For each share, the target that it was last said to use.
    announced: Vec<usize>,
    accepted: u64,
    said_unreachable: bool,
    winding_down: bool,
}

pub fn open(child: &mut ChildContext, output: &Output, state: Rc<State>) -> Result<Box<dyn Destination>> {
    let (relay, medium, encoding, window) = match &output.to {
        plan::Destination::Udp(relay) => (relay, Medium::Udp, Encoding::Bare, None),
        plan::Destination::Tcp(relay) => (relay, Medium::Tcp, relay.framing.into(), None),
        plan::Destination::Relp(relay) => (relay, Medium::Tcp, Encoding::Bare, Some(relay.window as usize)),
        _ => anyhow::bail!("output {}: it is no relay", output.name),
    };
    let transport = Transport {
        window,
        tls: relay.tls.clone().map(|settings| {
            let (owner, paths) = (format!("output {}", output.name), tls::client_files(&settings));
            RefCell::new(Loaded::new(
                &child.link,
                owner,
                paths,
                Box::new(move |read| tls::client_config(&settings, read)),
            ))
        }),
        server_name: relay.tls.as_ref().and_then(|settings| settings.name.clone()),
        ..Transport::plain(child.link.clone(), &output.name, medium)
    };
    let places: Vec<_> = relay.addresses.iter().cloned().map(Place::Address).collect();
    let limit = if medium == Medium::Udp { Some(relay.max_datagram) } else { relay.max_length };
    let max_line_bytes = limit.map_or(usize::MAX, |limit| limit as usize);
    Ok(Box::new(Relay { max_line_bytes, ..Relay::new(transport, state, encoding, &places, relay.strategy) }))
}

impl Relay {
    pub fn to_device(child: &ChildContext, state: Rc<State>, path: &Path, medium: Medium, encoding: Encoding) -> Self {
        let transport = Transport::plain(child.link.clone(), state.output(), medium);
        let max_line_bytes = if medium == Medium::UnixDatagram { MAX_UNIX_DATAGRAM_BYTES } else { usize::MAX };
        let places = [Place::Path(path.to_owned())];
        Relay { max_line_bytes, ..Relay::new(transport, state, encoding, &places, Strategy::Failover) }
    }

    fn new(transport: Transport, state: Rc<State>, encoding: Encoding, places: &[Place], strategy: Strategy) -> Self {
        let transport = Rc::new(transport);
        let target = |place: &Place| Target::new(Dialer::new(transport.clone(), place.clone()));
        let share = |first| Failover::new(places.iter().cycle().skip(first).take(places.len()).map(target).collect());
        let count = if strategy == Strategy::Hash { places.len() } else { 1 };
        let (shares, announced) = ((0..count).map(share).collect(), vec![0; count]);
        Relay {
            state,
            max_line_bytes: usize::MAX,
            transport,
            encoding,
            shares,
            announced,
            accepted: 0,
            said_unreachable: false,
            winding_down: false,
        }
    }

    fn report_changes(&mut self) {
        let output = self.state.output();
        if let Some(share) = self.shares.iter().find(|share| !share.is_reachable()) {
            self.said_unreachable = true;
            let failures = share.failures();
            if self.state.set(OutputState::Unreachable, Some(failures.clone())) {
                tracing::warn!("output {output}: cannot reach {failures}; its records wait, and it is tried again");
            }
            return;
        }
        for (share, announced) in self.shares.iter().zip(&mut self.announced) {
            let Some((index, place)) = share.place() else { continue };
            let moved = std::mem::replace(announced, index) != index;
            if !(moved | std::mem::take(&mut self.said_unreachable)) {
                continue;
            }
            // The status keeps an output's last error, so the return must replace that of the failover.
            let remark = match index {
                0 => moved.then(|| format!("back at {place} after a failover")),
                _ => Some(format!("failing over to {place}: cannot reach {}", share.failures())),
            };
            match &remark {
                Some(remark) if index > 0 => tracing::warn!("output {output}: {remark}"),
                _ => tracing::info!("output {output}: {place} is reachable again"),
            }
            self.state.set(OutputState::Ok, remark);
        }
    }

    /// Why no session can begin, which has been logged already.
    fn tls_fault(&self) -> Option<String> {
        self.transport.tls.as_ref()?.borrow().config().err().map(str::to_owned)
    }
}

impl Destination for Relay {
    fn has_room(&self) -> bool {
        self.shares.iter().all(|share| share.outbox.has_room())
    }

    fn max_line_bytes(&self) -> usize {
        self.max_line_bytes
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
        if let Some(mut tls) = self.transport.tls.as_ref().map(RefCell::borrow_mut) {
            tls.tick();
            if tls.take_renewed() {
                self.shares.iter_mut().for_each(Failover::retire);
            }
        }
        if let Some(fault) = self.tls_fault() {
            self.said_unreachable = true;
            self.state.set(OutputState::Unreachable, Some(fault));
            return;
        }
        self.shares.iter_mut().for_each(Failover::advance);
        self.report_changes();
    }

    fn settled(&self) -> u64 {
        self.shares.iter().filter_map(|share| share.outbox.first_number()).min().unwrap_or(self.accepted)
    }

    fn register(&mut self, poll: &mut PollSet) {
        self.transport.tls.iter().for_each(|tls| tls.borrow().register(poll));
        if self.tls_fault().is_none() {
            self.shares.iter().for_each(|share| share.register(poll));
        }
    }

    fn is_reachable(&self) -> bool {
        self.tls_fault().is_none() && self.shares.iter().all(Failover::is_reachable)
    }

    fn wind_down(&mut self) -> bool {
        if !std::mem::replace(&mut self.winding_down, true) {
            // The queue is released in order, so every share catches up with the one that is furthest on.
            let last = self.shares.iter().filter_map(|share| share.outbox.last_begun()).max();
            // The lane may have used half of the drain's time, and the lines in flight come first.
            let goodbye = self.transport.link.page.drain_order().map_or(Duration::MAX, |drain| drain.budget / 4);
            self.shares.iter_mut().for_each(|share| share.stop_after(last, goodbye));
        }
        !self.shares.iter().any(Failover::has_session)
    }

    fn handle(&mut self, order: &Received) {
        if let (ToChild::Reopen, Some(tls)) = (&order.order, &self.transport.tls) {
            tls.borrow_mut().read_again();
        }
        if matches!(order.order, ToChild::Retry | ToChild::Reopen) {
            self.shares.iter_mut().for_each(Failover::retry_now);
        }
    }
}
