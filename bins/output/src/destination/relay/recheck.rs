//! Finds out whether a session still leads where a new one would: names, routes and paths change under it.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};

use ringlog_child::Link;
use ringlog_ipc::names::NameRequest;
use ringlog_ipc::{FileIdentity, Request, Ticket};
use ringlog_sys::clock::Backoff;
use ringlog_sys::poll::PollSet;

use super::dialer::{Peer, Transport, resolve};
use super::session::Medium;
use crate::destination::status::Status;

const INTERVAL: Duration = Duration::from_secs(20);
const FIRST_RETRY: Duration = Duration::from_secs(1);
/// A TCP connection whose own address is gone only hangs. One that has hung this long is suspected of that.
const SUSPICIOUS_STALL: Duration = Duration::from_secs(5);

/// What a session was opened to.
#[derive(Clone, Copy)]
pub enum Endpoint {
    Socket { remote: SocketAddr, local: SocketAddr },
    File(FileIdentity),
}

pub struct Recheck {
    endpoint: Option<Endpoint>,
    due: Instant,
    asked: Option<Ticket>,
    retry: Backoff,
}

impl Recheck {
    pub fn new() -> Self {
        Recheck { endpoint: None, due: Instant::now(), asked: None, retry: Backoff::new(FIRST_RETRY, INTERVAL) }
    }

    pub fn begin(&mut self, endpoint: Endpoint) {
        (self.endpoint, self.due) = (Some(endpoint), Instant::now() + INTERVAL);
    }

    pub fn check_now(&mut self) {
        self.due = Instant::now();
        self.retry.reset();
    }

    pub fn register(&self, poll: &mut PollSet) {
        if self.asked.is_none() {
            poll.until(self.due);
        }
    }

    /// `stall` is how long the session's lines in flight have gone without progress.
    pub fn has_moved(&mut self, transport: &Transport, peer: &Peer, stall: Option<Duration>) -> bool {
        let Some(endpoint) = self.endpoint else { return false };
        let Status { link, output, .. } = &*transport.status;
        if self.asked.is_none() && self.due <= Instant::now() {
            self.due = Instant::now() + INTERVAL;
            if has_new_source(transport, endpoint, stall) {
                return true;
            }
            let request = match peer {
                Peer::Address(address) => address.host.parse::<IpAddr>().is_err().then(|| resolve(&address.host)),
                Peer::Path(_) => Some(Request::Name(NameRequest::Device { output: output.clone() })),
            };
            self.asked = request.map(|request| link.ask(request));
        }
        let Some(answer) = self.asked.and_then(|ticket| differs(link, endpoint, ticket)) else { return false };
        self.asked = None;
        // A failed look-up is no reason to leave a destination that works.
        match answer {
            Ok(_) => self.retry.reset(),
            Err(_) => self.retry.fail(),
        }
        self.due = self.retry.until().map_or(self.due, |retry| retry.min(self.due));
        answer.unwrap_or(false)
    }
}

/// None until the answer is here.
fn differs(link: &Link, endpoint: Endpoint, ticket: Ticket) -> Option<io::Result<bool>> {
    Some(match endpoint {
        Endpoint::Socket { mut remote, .. } => {
            remote.set_port(0);
            link.answer::<Vec<SocketAddr>>(ticket)?.map(|(addresses, _)| !addresses.contains(&remote))
        }
        Endpoint::File(identity) => link.answer::<FileIdentity>(ticket)?.map(|(found, _)| found != identity),
    })
}

/// `connect` picks the route and the source address at once. For UDP it sends nothing.
fn has_new_source(transport: &Transport, endpoint: Endpoint, stall: Option<Duration>) -> bool {
    let Endpoint::Socket { remote, local } = endpoint else { return false };
    if transport.medium == Medium::Tcp && stall.is_none_or(|stall| stall < SUSPICIOUS_STALL) {
        return false;
    }
    // With no route at all, the session's own next send fails.
    let source = transport.connect(remote).and_then(|socket| socket.local_addr());
    source.is_ok_and(|source| source.as_socket().is_some_and(|source| source.ip() != local.ip()))
}
