//! Reads one stream, from a socket or a pipe, and cuts it into messages. Next: `downstream.rs`.

use std::io;
use std::net::Shutdown;
use std::rc::Rc;
use std::time::{Duration, Instant};

use ringlog_net::{Wire, tls};
use ringlog_plan::Source;
use ringlog_queue::Position;
use ringlog_sys::clock;
use ringlog_sys::socket::{ignore_arrivals, unread_bytes};
use ringlog_syslog::{Envelope, Framer, Message};
use socket2::SockRef;

use crate::admission::{Admission, SenderLimits};
use crate::downstream::Downstream;
use crate::input::{InputState, Origin};
use crate::relp::RelpServer;

pub struct Connection {
    pub wire: Wire,
    decoder: Decoder,
    /// None until the handshake is over, and empty for a client that has no certificate.
    peer_name: Option<String>,
    pub input: Rc<InputState>,
    pub origin: Origin,
    limits: SenderLimits,
    pub active_at: Instant,
    /// It is being closed on a sender that is still going, so an unfinished message is only a fragment.
    pub is_cut: bool,
    is_sealed: bool,
}

enum Decoder {
    Syslog(Framer),
    Relp(RelpServer),
}

/// How a stream ended, if it did. A breach of its protocol is `InvalidData`.
type End = Option<io::Result<()>>;

impl Connection {
    pub fn new(wire: Wire, input: Rc<InputState>, origin: Origin, admission: &Admission) -> Self {
        let syslog = |framing| Decoder::Syslog(Framer::new(framing, input.max_message_size));
        let decoder = match &input.plan.source {
            Source::Tcp(listen) => syslog(listen.limits.framing),
            Source::UnixStream(_, limits) => syslog(limits.framing),
            Source::Fifo { framing, .. } | Source::Stdin { framing } => syslog(*framing),
            // The only other kind of stream.
            _ => Decoder::Relp(RelpServer::new(input.max_message_size)),
        };
        let (limits, active_at) = (admission.limits(&input, origin), Instant::now());
        Connection { wire, decoder, peer_name: None, input, origin, limits, active_at, is_cut: false, is_sealed: false }
    }

    /// Carries on under a new assignment.
    pub fn rejoin(&mut self, input: Rc<InputState>, admission: &Admission) {
        self.limits = admission.limits(&input, self.origin);
        self.input = input;
    }

    /// Whether the next `read` should come when the stream is writable, instead of readable.
    pub fn waits_to_write(&self) -> bool {
        self.wire.has_unsent()
    }

    /// Reads once, unless the peer has yet to take earlier replies. The stream must be ready, since a pipe may block.
    /// Also returns the number of messages.
    pub fn read(&mut self, buffer: &mut [u8], admission: &mut Admission, out: &mut Downstream) -> (usize, End) {
        self.active_at = Instant::now();
        if self.waits_to_write() {
            return (0, self.wire.flush().err().map(Err));
        }
        let arrival = self.wire.read_if_trusted(buffer, &self.input.trust);
        self.learn_peer_name();
        let (mut messages, understood) = self.forward(Some(&buffer[..arrival.length]), admission, out);
        let replied = self.reply(out);
        let asked_to_close = matches!(&self.decoder, Decoder::Relp(relp) if relp.is_over).then_some(Ok(()));
        let end = understood.err().map(Err).or(arrival.end).or(replied.err().map(Err)).or(asked_to_close);
        if end.is_some() {
            messages += self.finish(admission, out);
            self.wire.say_goodbye();
        }
        (messages, end)
    }

    /// Takes an unfinished last message as it is, or counts it if it was cut. A RELP client sends that one again.
    pub fn finish(&mut self, admission: &mut Admission, out: &mut Downstream) -> usize {
        self.forward(None, admission, out).0
    }

    /// Has the kernel accept nothing more for a socket. Returns whether what it holds must be read.
    pub fn seal(&mut self, is_busy: bool) -> bool {
        if matches!(self.decoder, Decoder::Relp(_)) {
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
            let certified = self.wire.peer_certificate().zip(self.input.tls());
            let name = certified.and_then(|(certificate, tls)| tls::verified_name(certificate, tls));
            self.peer_name = Some(name.unwrap_or_default());
        }
    }

    fn reply(&mut self, out: &mut Downstream) -> io::Result<()> {
        if let Decoder::Relp(relp) = &mut self.decoder {
            // An acknowledgement promises that the message survives a SIGKILL.
            out.flush();
            self.wire.queue(&relp.replies)?;
            relp.replies.clear();
        }
        self.wire.flush()
    }

    /// Returns the number of messages, and whether all of the bytes made sense.
    fn forward(
        &mut self,
        bytes: Option<&[u8]>,
        admission: &mut Admission,
        out: &mut Downstream,
    ) -> (usize, io::Result<()>) {
        let (Origin { peer, sender }, peer_name) = (self.origin, self.peer_name.as_deref().unwrap_or_default());
        let (input, tenant, proven) = (&self.input.plan.name, self.limits.tenant(), self.limits.is_proven);
        let envelope =
            Envelope { input, received: clock::now(), peer, sender, proven, tenant, peer_name, ..Envelope::default() };
        let (mut messages, mut dropped) = (0, 0);
        out.set_source(None);
        out.begin_run(&envelope);
        // Only an argument can carry the attribute.
        let emit = std::convert::identity(
            #[inline(always)]
            |bytes: &[u8], truncated: bool| {
                messages += 1;
                if admission.admit(&self.limits, bytes) {
                    out.push(&envelope, Message { bytes, truncated }, Position::default());
                } else {
                    dropped += 1;
                }
            },
        );
        let (mut understood, mut fragments) = (Ok(()), 0);
        match (&mut self.decoder, bytes) {
            (Decoder::Syslog(framer), Some(bytes)) => framer.feed(bytes, emit),
            (Decoder::Syslog(framer), None) if self.is_cut => framer.finish(|_: &[u8], _| fragments += 1),
            (Decoder::Syslog(framer), None) => framer.finish(emit),
            (Decoder::Relp(relp), bytes) => understood = relp.feed(bytes.unwrap_or_default(), emit),
        }
        self.input.count(messages as u64 + fragments, dropped + fragments);
        (messages, understood)
    }
}
