//! One stream of bytes, from a socket or a pipe, and its cutting into messages.

mod protocol;
mod relp;

use std::cell::RefCell;
use std::fmt;
use std::io;
use std::net::{IpAddr, Shutdown};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::rc::Rc;
use std::time::{Duration, Instant};

use ringlog_queue::Position;
use ringlog_sys::socket::{ignore_arrivals, unread_bytes};
use ringlog_syslog::{Credentials, Envelope, Message};
use socket2::SockRef;

pub use protocol::Protocol;

use super::admission::{Entrance, Gate, Pass};
use super::feed::Feed;
use protocol::{Complaints, Cutter, tls_of};
use ringlog_net::{Wire, tls};
use ringlog_sys::clock;

#[derive(Clone, Copy, Default)]
pub struct Origin {
    pub peer: Option<IpAddr>,
    pub sender: Option<Credentials>,
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match (self.peer, self.sender) {
            (Some(peer), _) => write!(f, "{peer}"),
            (None, Some(sender)) => write!(f, "uid {}", sender.uid),
            (None, None) => write!(f, "a pipe"),
        }
    }
}

pub struct Connection {
    wire: Wire,
    cutter: Cutter,
    /// None until the handshake is over, and empty for a client that has no certificate.
    peer_name: Option<String>,
    complaints: Rc<RefCell<Complaints>>,
    pub entrance: Rc<Entrance>,
    pub origin: Origin,
    pass: Pass,
    pub active_at: Instant,
    /// It is being closed on a sender that is still going, so an unfinished message is only a fragment.
    pub is_cut: bool,
    is_sealed: bool,
}

/// What one turn of a connection came to.
pub struct Turn {
    pub messages: usize,
    pub closed: bool,
}

impl Connection {
    pub fn new(
        stream: OwnedFd,
        protocol: &Protocol,
        entrance: Rc<Entrance>,
        origin: Origin,
        gate: &Gate,
    ) -> io::Result<Self> {
        let ((wire, cutter), complaints) = (protocol.begin(stream)?, protocol.complaints.clone());
        let pass = gate.pass(&entrance, origin.peer, origin.sender);
        let (active_at, is_cut, is_sealed) = (Instant::now(), false, false);
        Ok(Connection {
            wire,
            cutter,
            peer_name: None,
            complaints,
            entrance,
            origin,
            pass,
            active_at,
            is_cut,
            is_sealed,
        })
    }

    /// Carries on under a new assignment.
    pub fn rejoin(&mut self, entrance: Rc<Entrance>, gate: &Gate) {
        self.pass = gate.pass(&entrance, self.origin.peer, self.origin.sender);
        self.entrance = entrance;
    }

    /// Whether the next turn should come when the stream is writable, instead of readable.
    pub fn waits_to_write(&self) -> bool {
        self.wire.has_unsent()
    }

    /// Reads once, unless the peer has yet to take earlier replies. The stream must be ready, since a pipe may block.
    pub fn take_turn(&mut self, buffer: &mut [u8], gate: &mut Gate, feed: &mut Feed) -> Turn {
        self.active_at = Instant::now();
        if self.waits_to_write() {
            return Turn { messages: 0, closed: self.wire.flush().is_err() };
        }
        let arrival = self.wire.read_if_trusted(buffer, &self.entrance.trust);
        self.learn_peer_name();
        let (mut messages, understood) = self.forward(Some(&buffer[..arrival.length]), gate, feed);
        let replied = self.reply(feed);
        let asked_to_close = matches!(&self.cutter, Cutter::Relp(relp) if relp.is_over).then_some(Ok(()));
        let end = understood.err().map(Err).or(arrival.end).or(replied.err().map(Err)).or(asked_to_close);
        if let Some(end) = &end {
            if let Some(fault) = end.as_ref().err().filter(|error| error.kind() == io::ErrorKind::InvalidData) {
                self.complaints.borrow_mut().add(&self.entrance.input.name, self.origin, fault);
            }
            messages += self.finish(gate, feed);
            self.wire.say_goodbye();
        }
        Turn { messages, closed: end.is_some() }
    }

    /// Takes an unfinished last message as it is, or counts it if it was cut. A RELP client sends that one again.
    pub fn finish(&mut self, gate: &mut Gate, feed: &mut Feed) -> usize {
        self.forward(None, gate, feed).0
    }

    /// Has the kernel accept nothing more for a socket. Returns whether what it holds must be read.
    pub fn seal(&mut self, is_busy: bool) -> bool {
        if matches!(self.cutter, Cutter::Relp(_)) {
            return false;
        }
        // On failure the connection is gone already.
        let _ = match self.origin.peer {
            Some(_) => ignore_arrivals(&self.wire),
            None => SockRef::from(&self.wire).shutdown(Shutdown::Read),
        };
        (self.is_sealed, self.is_cut) = (true, is_busy || unread_bytes(&self.wire).is_ok_and(|bytes| bytes > 0));
        true
    }

    /// Tells the sender that the connection ends. A sealed one is reset too, or its writes would go on succeeding.
    pub fn hang_up(&mut self) {
        self.wire.say_goodbye();
        if self.is_sealed {
            // On failure the connection is gone already.
            let socket = SockRef::from(&self.wire);
            let _ = (socket.shutdown(Shutdown::Write), socket.set_linger(Some(Duration::ZERO)));
        }
    }

    fn learn_peer_name(&mut self) {
        if self.peer_name.is_none() && !self.wire.is_handshaking() {
            let certified = self.wire.peer_certificate().zip(tls_of(&self.entrance.input));
            let name = certified.and_then(|(certificate, tls)| tls::verified_name(certificate, &tls.client_names));
            self.peer_name = Some(name.unwrap_or_default());
        }
    }

    fn reply(&mut self, feed: &mut Feed) -> io::Result<()> {
        if let Cutter::Relp(relp) = &mut self.cutter {
            // An acknowledgement promises that the message survives a SIGKILL.
            feed.flush();
            self.wire.queue(&relp.replies)?;
            relp.replies.clear();
        }
        self.wire.flush()
    }

    /// Returns the number of messages, and whether all of the bytes made sense.
    fn forward(&mut self, bytes: Option<&[u8]>, gate: &mut Gate, feed: &mut Feed) -> (usize, io::Result<()>) {
        let (Origin { peer, sender }, peer_name) = (self.origin, self.peer_name.as_deref().unwrap_or_default());
        let (input, tenant, proven) = (&self.entrance.input.name, self.pass.tenant(), self.pass.is_proven);
        let envelope =
            Envelope { input, received: clock::now(), peer, sender, proven, tenant, peer_name, ..Envelope::default() };
        let (mut messages, mut dropped) = (0, 0);
        feed.set_source(None);
        feed.begin_run(&envelope);
        // Only an argument can carry the attribute.
        let emit = std::convert::identity(
            #[inline(always)]
            |bytes: &[u8], truncated: bool| {
                messages += 1;
                if gate.admit(&self.pass, bytes) {
                    feed.push(&envelope, Message { bytes, truncated }, Position::default());
                } else {
                    dropped += 1;
                }
            },
        );
        let (mut understood, mut fragments) = (Ok(()), 0);
        match (&mut self.cutter, bytes) {
            (Cutter::Syslog(framer), Some(bytes)) => framer.feed(bytes, emit),
            (Cutter::Syslog(framer), None) if self.is_cut => framer.finish(|_: &[u8], _| fragments += 1),
            (Cutter::Syslog(framer), None) => framer.finish(emit),
            (Cutter::Relp(relp), bytes) => understood = relp.feed(bytes.unwrap_or_default(), emit),
        }
        self.entrance.received.add(messages as u64 + fragments);
        self.entrance.dropped.add(dropped + fragments);
        (messages, understood)
    }
}

impl AsFd for Connection {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.wire.as_fd()
    }
}
