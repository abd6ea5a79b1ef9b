//! One stream of bytes, from a socket or a pipe, and its cutting into messages.

use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::net::IpAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::rc::Rc;
use std::time::Instant;

use anyhow::Result;
use ringlog_config::plan::{Input, Source};
use ringlog_queue::Position;
use ringlog_syslog::{Credentials, Envelope, Framer, Framing, Message};

use super::admission::{Entrance, Gate, Pass};
use super::feed::Feed;
use crate::child::{Kit, Received};
use crate::clock;

/// What an input's connections speak.
pub struct Protocol {
    framing: Framing,
    max_message_size: usize,
}

impl Protocol {
    pub fn new(kit: &Kit, input: &Input) -> Result<Self> {
        let framing = match &input.source {
            Source::Tcp(listen) if listen.tls.is_none() => listen.limits.framing,
            Source::UnixStream(_, limits) => limits.framing,
            Source::Fifo { framing, .. } | Source::Stdin { framing } => *framing,
            _ => anyhow::bail!("input {}: this build cannot read it", input.name),
        };
        Ok(Protocol { framing, max_message_size: kit.assignment.max_message_size })
    }

    pub fn obey(&mut self, _order: &Received) {}
}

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
    stream: File,
    framer: Framer,
    pub entrance: Rc<Entrance>,
    pub origin: Origin,
    pass: Pass,
    pub active_at: Instant,
}

/// What one turn of a connection came to.
pub struct Turn {
    pub messages: usize,
    pub closed: bool,
}

impl Connection {
    pub fn new(stream: OwnedFd, protocol: &Protocol, entrance: Rc<Entrance>, origin: Origin, gate: &Gate) -> Self {
        let framer = Framer::new(protocol.framing, protocol.max_message_size);
        let pass = gate.pass(&entrance, origin.peer, origin.sender);
        Connection { stream: stream.into(), framer, entrance, origin, pass, active_at: Instant::now() }
    }

    /// Carries on under a new assignment.
    pub fn rejoin(&mut self, entrance: Rc<Entrance>, gate: &Gate) {
        self.pass = gate.pass(&entrance, self.origin.peer, self.origin.sender);
        self.entrance = entrance;
    }

    /// Whether the next turn should come when the stream is writable, instead of readable.
    pub fn waits_to_write(&self) -> bool {
        false
    }

    /// Reads once. The stream must be ready, since a pipe may block.
    pub fn take_turn(&mut self, buffer: &mut [u8], gate: &mut Gate, feed: &mut Feed) -> Turn {
        self.active_at = Instant::now();
        match self.stream.read(buffer) {
            Ok(length @ 1..) => Turn { messages: self.forward(Some(&buffer[..length]), gate, feed), closed: false },
            Err(error) if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => {
                Turn { messages: 0, closed: false }
            }
            Ok(0) | Err(_) => Turn { messages: self.finish(gate, feed), closed: true },
        }
    }

    /// Takes an unfinished last message as it is.
    pub fn finish(&mut self, gate: &mut Gate, feed: &mut Feed) -> usize {
        self.forward(None, gate, feed)
    }

    fn forward(&mut self, bytes: Option<&[u8]>, gate: &mut Gate, feed: &mut Feed) -> usize {
        let Origin { peer, sender } = self.origin;
        let (input, tenant) = (&self.entrance.input.name, self.pass.tenant());
        let envelope = Envelope { input, received: clock::now(), peer, sender, tenant, ..Envelope::default() };
        let (mut messages, mut dropped) = (0, 0);
        feed.set_source(None);
        feed.begin_run(&envelope);
        let emit = |bytes: &[u8], truncated: bool| {
            messages += 1;
            if gate.admit(&self.pass) {
                feed.push(&envelope, Message { bytes, truncated }, Position::default());
            } else {
                dropped += 1;
            }
        };
        match bytes {
            Some(bytes) => self.framer.feed(bytes, emit),
            None => self.framer.finish(emit),
        }
        self.entrance.received.add(messages as u64);
        self.entrance.dropped.add(dropped);
        messages
    }
}

impl AsFd for Connection {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.stream.as_fd()
    }
}
