//! One connection to a store, which carries one request at a time and stays open for the next.

use std::io;
use std::time::{Duration, Instant};

use ringlog_net::Wire;
use ringlog_net::http::{Answer, Exchange};
use ringlog_sys::poll::PollSet;

use super::batch::Batch;
use super::protocol::Response;
use super::servers::Servers;
use crate::destination::relay::closed_by_peer;
use crate::destination::relay::dialer::{Dialer, Peer};

/// TLS copies what it is given.
const WRITE_BYTES: usize = 128 << 10;
/// A new one asks for the server's name again, so that it follows a change in DNS.
const LIFETIME: Duration = Duration::from_secs(60);

pub struct Connection {
    timeout: Duration,
    route: Option<Route>,
    request: Option<Request>,
    pub body: Vec<u8>,
    buffer: Vec<u8>,
}

/// The way to one server.
struct Route {
    server: usize,
    is_https: bool,
    dialer: Dialer,
    wire: Option<Wire>,
    /// When the wire is to carry no further request.
    retire_at: Instant,
    /// It has carried a request before, so the server may have closed it as idle.
    is_reused: bool,
}

struct Request {
    batch: Batch,
    /// With the request's head.
    exchange: io::Result<(Exchange, Vec<u8>)>,
    /// Of the head and the body together.
    sent: usize,
    began: Instant,
    /// When the server last took or gave a byte.
    active_at: Instant,
    has_heard: bool,
}

pub struct Ending {
    pub server: usize,
    pub batch: Batch,
    pub began: Instant,
    pub answer: io::Result<Response>,
}

impl Connection {
    pub fn new(timeout: Duration) -> Self {
        Connection { timeout, route: None, request: None, body: Vec::new(), buffer: vec![0; 64 << 10] }
    }

    /// The server that it has a request for.
    pub fn busy_with(&self) -> Option<usize> {
        self.request.as_ref().and(self.route.as_ref()).map(|route| route.server)
    }

    /// Whether the server may be storing its batch.
    pub fn awaits_answer(&self) -> bool {
        self.request.is_some() && self.route.as_ref().is_some_and(|route| route.wire.is_some())
    }

    pub fn retire(&mut self) {
        self.route.iter_mut().for_each(|route| route.retire_at = Instant::now());
    }

    /// The body must be in place.
    pub fn begin(&mut self, batch: Batch, exchange: io::Result<(Exchange, Vec<u8>)>, server: usize, all: &Servers) {
        let (url, now) = (all.url(server), Instant::now());
        self.route.take_if(|route| route.server != server);
        let route = self.route.get_or_insert_with(|| {
            let dialer = Dialer::new(all.transport.clone(), Peer::Address(url.address.clone()));
            Route { server, is_https: url.is_https, dialer, wire: None, retire_at: now, is_reused: false }
        });
        if route.retire_at <= now {
            route.close();
        }
        self.request = Some(Request { batch, exchange, sent: 0, began: now, active_at: now, has_heard: false });
    }

    /// Does what it can without waiting, and returns the request once that is over.
    pub fn advance(&mut self) -> Option<Ending> {
        let route = self.route.as_mut()?;
        let Some(request) = &mut self.request else {
            let arrival = route.wire.as_mut()?.read(&mut self.buffer);
            route.wire.take_if(|_| arrival.length > 0 || arrival.end.is_some());
            return None;
        };
        let answer = loop {
            match request.advance(route, &self.body, &mut self.buffer) {
                Ok(Some(answer)) => break Ok(answer),
                Ok(None) if route.wire.is_none() || request.active_at.elapsed() < self.timeout => return None,
                Ok(None) => break Err(io::Error::other(format!("it has not answered for {:?}", self.timeout))),
                Err(_) if !request.has_heard && (route.is_reused || route.dialer.has_untried()) => {
                    request.sent = 0;
                    route.close();
                }
                Err(error) => break Err(error),
            }
        };
        let Request { batch, began, sent, exchange, .. } = self.request.take()?;
        // A server can answer before it has read all.
        let is_sent = exchange.is_ok_and(|(_, head)| sent == head.len() + batch.body(&self.body).len());
        route.is_reused = true;
        if !answer.as_ref().is_ok_and(|answer| answer.is_reusable && is_sent) {
            route.close();
        }
        if answer.is_ok() {
            route.dialer.forget_addresses();
        }
        Some(Ending { server: route.server, batch, began, answer: answer.map(|answer| answer.response) })
    }

    pub fn register(&self, poll: &mut PollSet) {
        let Some(route) = &self.route else { return };
        match (&route.wire, &self.request) {
            (None, None) => {}
            (None, Some(_)) => route.dialer.register(poll),
            (Some(wire), None) => _ = poll.readable(wire),
            (Some(wire), Some(request)) => {
                poll.readable(wire);
                poll.until(request.active_at + self.timeout);
                if wire.has_unsent() || (!wire.is_handshaking() && !request.unsent(&self.body).is_empty()) {
                    poll.writable(wire);
                }
            }
        }
    }
}

impl Route {
    fn close(&mut self) {
        self.wire.take().iter_mut().for_each(Wire::say_goodbye);
        self.is_reused = false;
    }
}

impl Request {
    /// The next bytes to send.
    fn unsent<'a>(&'a self, body: &'a [u8]) -> &'a [u8] {
        let head = self.exchange.as_ref().map_or(&[][..], |(_, head)| head);
        let rest =
            self.sent.checked_sub(head.len()).map_or_else(|| &head[self.sent..], |sent| &self.batch.body(body)[sent..]);
        &rest[..rest.len().min(WRITE_BYTES)]
    }

    fn advance(&mut self, route: &mut Route, body: &[u8], buffer: &mut [u8]) -> io::Result<Option<Answer>> {
        if route.wire.is_none() {
            let Some(socket) = route.dialer.open()? else { return Ok(None) };
            let tls = if route.is_https { route.dialer.begin_tls()? } else { None };
            (route.wire, route.is_reused) = (Some(Wire::new(socket, tls)), false);
            (route.retire_at, self.active_at) = (Instant::now() + LIFETIME, Instant::now());
        }
        let Some(wire) = &mut route.wire else { return Ok(None) };
        let written = wire.written();
        // A server that refuses a request early may close the connection, and its answer is still worth reading.
        let sending = self.send(wire, body);
        let (exchange, _) = self.exchange.as_mut().map_err(|error| io::Error::other(error.to_string()))?;
        let arrival = wire.read(buffer);
        self.has_heard |= arrival.length > 0;
        if arrival.length > 0 || wire.written() > written {
            self.active_at = Instant::now();
        }
        let answer = exchange.receive(&buffer[..arrival.length], matches!(arrival.end, Some(Ok(()))))?;
        match arrival.end {
            _ if answer.is_some() => Ok(answer),
            Some(end) => end.and(Err(closed_by_peer(wire))),
            None if arrival.length > 0 => Ok(None),
            None => sending.map(|()| None),
        }
    }

    fn send(&mut self, wire: &mut Wire, body: &[u8]) -> io::Result<()> {
        wire.flush()?;
        while !wire.is_handshaking() && !self.unsent(body).is_empty() {
            let count @ 1.. = wire.write(self.unsent(body))? else { break };
            self.sent += count;
            wire.flush()?;
        }
        Ok(())
    }
}
