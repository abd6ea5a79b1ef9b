//! The start of a connection: the PROXY header of a listed balancer, and whether its client is let in.
//!
//! ```text
//! saved:  | stage u8 | the part of the header that has come, or else the client's address as text |
//! ```

use std::io;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use ringlog_net::proxy::{self, Fault};

use crate::admission::Admission;
use crate::connection::Connection;

pub const HEADER_TIMEOUT: Duration = Duration::from_secs(10);

pub enum Stage {
    /// No balancer's, and this process has read none of its text.
    Unseen,
    /// What has come of the header, and when the wait began.
    Header(Vec<u8>, Instant),
    /// The balancer's own. It is judged at its first text, which a health check does not have.
    Own,
    Open,
    Refused,
}

impl Connection {
    pub fn expect_header(&mut self) {
        (self.balancer, self.stage) = (self.origin.peer, Stage::Header(Vec::new(), Instant::now()));
    }

    /// Whether it counts for its peer's `max_connections_per_peer`.
    pub fn has_peer(&self) -> bool {
        matches!(self.stage, Stage::Unseen | Stage::Open)
    }

    /// Whether `allow` and `proxy_from` cover it, as far as that is known yet.
    pub fn is_allowed(&self) -> bool {
        (self.balancer.is_none() || self.input.is_balancer(self.balancer))
            && (!self.has_peer() || self.input.allows(self.origin.peer))
    }

    /// Takes what belongs to the header from a read's text, and returns the rest. An error ends the connection.
    #[cold]
    pub fn open<'a>(&mut self, mut text: &'a [u8], is_replay: bool, admission: &mut Admission) -> io::Result<&'a [u8]> {
        text = &text[self.take_header(text, is_replay, admission)..];
        match self.stage {
            _ if text.is_empty() => {}
            Stage::Unseen if proxy::begins(text) => self.reject_header(),
            Stage::Unseen => self.stage = Stage::Open,
            Stage::Own => self.judge(is_replay, admission),
            _ => {}
        }
        self.unless_refused().map(|()| text)
    }

    /// Takes the header that comes before a TLS handshake. Returns whether there may be more of it.
    #[cold]
    pub fn open_before_tls(&mut self, buffer: &mut [u8], admission: &mut Admission) -> io::Result<bool> {
        let Some(count) = self.wire.peek(&mut buffer[..proxy::MAX_BYTES])? else { return Ok(true) };
        let is_header = proxy::begins(&buffer[..count]);
        match self.stage {
            Stage::Header(..) if self.input.plan.admission.proxy_inside_tls && is_header => {
                self.refuse_balancer("it sent its PROXY header before TLS; remove `proxy_inside_tls`");
            }
            Stage::Header(..) if !self.input.plan.admission.proxy_inside_tls && count > 0 => {
                let taken = self.take_header(&buffer[..count], false, admission);
                self.wire.skip(&mut buffer[..taken])?;
                return self.unless_refused().map(|()| true);
            }
            Stage::Unseen if is_header => self.reject_header(),
            _ => {}
        }
        self.unless_refused().map(|()| false)
    }

    /// No more will be read. A balancer that has sent nothing was only checking the port.
    pub fn abandon_header(&mut self) {
        match &self.stage {
            Stage::Header(begun, _) if begun.is_empty() => self.stage = Stage::Refused,
            Stage::Header(..) => self.refuse_balancer("its PROXY header was cut short; check the balancer's settings"),
            _ => {}
        }
    }

    pub fn time_header_out(&mut self) {
        if matches!(self.stage, Stage::Header(..)) {
            self.refuse_missing_header(&format!("it sent no whole PROXY header within {HEADER_TIMEOUT:?}"));
        }
    }

    /// Of a balancer's connection, for [`Connection::restore_opening`].
    pub fn save_opening(&self, out: &mut Vec<u8>) {
        let client = self.origin.peer.map(|client| client.to_string()).unwrap_or_default();
        let (stage, rest) = match &self.stage {
            Stage::Header(begun, _) => (0, &begun[..]),
            Stage::Own => (1, &[][..]),
            Stage::Unseen | Stage::Open => (2, client.as_bytes()),
            Stage::Refused => (3, &[][..]),
        };
        out.push(stage);
        out.extend_from_slice(rest);
    }

    pub fn restore_opening(&mut self, saved: &[u8], admission: &Admission) {
        let address = |text| str::from_utf8(text).ok()?.parse().ok();
        self.balancer = self.origin.peer;
        self.stage = match saved {
            [0, begun @ ..] if begun.len() < proxy::MAX_BYTES => Stage::Header(begun.to_vec(), Instant::now()),
            [1] => Stage::Own,
            [2, client @ ..] if address(client).is_some() => {
                self.set_peer(address(client), admission);
                Stage::Open
            }
            _ => Stage::Refused,
        };
    }

    /// Returns how many of the bytes belong to the header.
    fn take_header(&mut self, bytes: &[u8], is_replay: bool, admission: &mut Admission) -> usize {
        let Stage::Header(begun, _) = &mut self.stage else { return 0 };
        let earlier = begun.len();
        begun.extend_from_slice(&bytes[..bytes.len().min(proxy::MAX_BYTES - earlier)]);
        match proxy::parse(begun) {
            Ok(None) => {}
            Ok(Some(header)) => {
                self.stage = Stage::Own;
                // A health check of version 1 names the balancer as its client.
                if let Some(client) = header.client.filter(|client| Some(*client) != self.balancer) {
                    self.set_peer(Some(client), admission);
                    self.judge(is_replay, admission);
                }
                return header.length.saturating_sub(earlier);
            }
            Err(Fault::Missing) => self.refuse_missing_header("it sent no PROXY header"),
            Err(Fault::Invalid(why)) => {
                self.refuse_balancer(&format!("its PROXY header is invalid, as {why}; check the balancer's settings"));
            }
        }
        bytes.len()
    }

    fn set_peer(&mut self, peer: Option<IpAddr>, admission: &Admission) {
        self.origin.peer = peer;
        self.rejoin(self.input.clone(), admission);
    }

    /// A replay counts other connections than the first run did, which may have queued some of this one's messages.
    fn judge(&mut self, is_replay: bool, admission: &mut Admission) {
        match self.input.reason_to_refuse(self.origin).filter(|_| !(is_replay && self.input.allows(self.origin.peer))) {
            Some(reason) => {
                admission.refusals.add(self.input.index, self.origin, reason);
                self.stage = Stage::Refused;
            }
            None => {
                self.input.count_peer_opened(self.origin);
                self.stage = Stage::Open;
            }
        }
    }

    /// Plain syslog goes on, with the header as text. TLS and RELP cannot make sense of one.
    fn reject_header(&mut self) {
        let (origin, is_session) = (self.origin, self.is_session());
        self.stage = Stage::Open;
        if origin.peer.is_none() {
            return;
        }
        let outcome = if is_session { "its connection is closed" } else { "the header is logged as text" };
        self.input.warn(&format!(
            "{origin} sent a PROXY header but is not in `proxy_from`, so {outcome}; if it is your load balancer, add \
             it there"
        ));
        if is_session {
            self.input.count_peer_closed(origin);
            self.stage = Stage::Refused;
        }
    }

    fn refuse_missing_header(&mut self, cause: &str) {
        self.refuse_balancer(&format!(
            "{cause}; turn the PROXY protocol on at the balancer (`send-proxy-v2` in HAProxy), or take the address \
             out of `proxy_from`"
        ));
    }

    fn refuse_balancer(&mut self, reason: &str) {
        self.input.warn(&format!("closed a connection from the balancer {}: {reason}", self.origin));
        self.stage = Stage::Refused;
    }

    fn unless_refused(&self) -> io::Result<()> {
        if matches!(self.stage, Stage::Refused) { Err(io::ErrorKind::ConnectionRefused.into()) } else { Ok(()) }
    }
}
