//! One stream, from a socket or a pipe, and cutting it into messages. Next: `downstream.rs`.
//!
//! A stream that outlives this process is read in `streams`, and any other here.

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::net::{IpAddr, Shutdown};
use std::rc::Rc;
use std::time::{Duration, Instant};

use ringlog_ipc::senders::report;
use ringlog_net::{Wire, tls};
use ringlog_plan::Source;
use ringlog_queue::{Position, SourceId, SourceOffset};
use ringlog_sys::clock;
use ringlog_sys::socket::{ignore_arrivals, unread_bytes};
use ringlog_sys::stream_buffer::StreamKind;
use ringlog_syslog::{Envelope, Framer, Message};
use socket2::SockRef;

use crate::admission::{Admission, SenderLimits};
use crate::downstream::Downstream;
use crate::input::{InputState, Origin};
use crate::join::Channel;
use crate::opening::Stage;
use crate::relp::RelpServer;

pub struct Connection {
    pub wire: Wire,
    /// No other connection has it, so none can add lines to this one's records.
    pub id: u64,
    decoder: Decoder,
    /// None until the handshake is over, and empty for a client that has no certificate.
    peer_name: Option<String>,
    pub input: Rc<InputState>,
    /// Behind a balancer, its client, once the header has named one.
    pub origin: Origin,
    pub balancer: Option<IpAddr>,
    pub stage: Stage,
    limits: SenderLimits,
    pub active_at: Instant,
    /// It is being closed on a sender that is still going, so an unfinished message is only a fragment.
    pub is_cut: bool,
    is_sealed: bool,
    /// Its client has been told that the session ends.
    pub is_parting: bool,
    pub kept: Option<Kept>,
}

/// The place of a stream that the supervisor keeps.
#[derive(Clone, Copy)]
pub struct Kept {
    pub set: usize,
    /// Zero for a pipe.
    pub number: u64,
    pub kind: StreamKind,
}

/// When some bytes came. If a successor would go through them again, also where their messages are in which source.
#[derive(Clone, Copy)]
pub struct Receipt {
    pub received: i64,
    pub source: Option<SourceId>,
    pub first: Position,
    /// A predecessor has been through them.
    pub is_replay: bool,
}

/// Of messages. `received` includes the dropped ones.
#[derive(Clone, Copy, Default)]
pub struct Counts {
    pub received: u64,
    pub dropped: u64,
}

enum Decoder {
    Syslog(Framer),
    Relp(RelpServer),
}

/// How a stream ended, if it did. A breach of its protocol is `InvalidData`.
type End = Option<io::Result<()>>;

impl Decoder {
    /// Returns the number of fragments that are dropped, and whether all the bytes made sense.
    #[inline(always)]
    fn decode(
        &mut self,
        bytes: Option<&[u8]>,
        is_cut: bool,
        is_parting: bool,
        emit: impl FnMut(&[u8], bool),
    ) -> (u64, io::Result<()>) {
        let (mut understood, mut fragments) = (Ok(()), 0);
        match (self, bytes) {
            (Decoder::Syslog(framer), Some(bytes)) => framer.feed(bytes, emit),
            (Decoder::Syslog(framer), None) if is_cut => framer.finish(|_: &[u8], _| fragments += 1),
            (Decoder::Syslog(framer), None) => framer.finish(emit),
            (Decoder::Relp(_), _) if is_parting => {}
            (Decoder::Relp(relp), bytes) => understood = relp.feed(bytes.unwrap_or_default(), emit),
        }
        (fragments, understood)
    }
}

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
        let (peer_name, is_cut, is_sealed, is_parting, kept) = Default::default();
        Connection {
            wire,
            id: RandomState::new().hash_one(()),
            decoder,
            peer_name,
            input,
            origin,
            balancer: None,
            stage: Stage::Unseen,
            limits,
            active_at,
            is_cut,
            is_sealed,
            is_parting,
            kept,
        }
    }

    pub fn number(&self) -> u64 {
        self.kept.map_or(0, |kept| kept.number)
    }

    pub fn framer(&mut self) -> Option<&mut Framer> {
        if let Decoder::Syslog(framer) = &mut self.decoder { Some(framer) } else { None }
    }

    /// Whether its protocol has a way to say that it ends.
    pub fn is_session(&self) -> bool {
        self.wire.is_encrypted() || matches!(self.decoder, Decoder::Relp(_))
    }

    /// Tells the client to go elsewhere. What it still sends is logged, unless RELP has it sent again.
    pub fn end_session(&mut self) {
        if let Decoder::Relp(relp) = &mut self.decoder {
            // On failure the connection is gone already.
            let _ = self.wire.queue(&relp.end());
        }
        self.wire.say_goodbye();
        if !self.wire.has_unsent() {
            let _ = SockRef::from(&self.wire).shutdown(Shutdown::Write);
        }
        (self.is_parting, self.active_at) = (true, Instant::now());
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

    /// Reads once, unless the peer has yet to take earlier replies. Also returns the number of messages.
    pub fn read(&mut self, buffer: &mut [u8], admission: &mut Admission, out: &mut Downstream) -> (usize, End) {
        self.active_at = Instant::now();
        if self.waits_to_write() {
            return (0, self.flush().err().map(Err));
        }
        if self.wire.is_handshaking() && self.wire.written() == 0 {
            match self.open_before_tls(buffer, admission) {
                Ok(false) => {}
                outcome => return (0, outcome.err().map(Err)),
            }
        }
        let arrival = self.wire.read_if_trusted(buffer, &self.input.trust);
        self.learn_peer_name();
        let (mut messages, understood) = self.forward_once(Some(&buffer[..arrival.length]), admission, out);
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
        self.forward_once(None, admission, out).0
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
            self.wire.queue(&std::mem::take(&mut relp.replies))?;
        }
        self.flush()
    }

    /// Most connections are idle most of the time, so none keeps a buffer for what it has sent.
    fn flush(&mut self) -> io::Result<()> {
        self.wire.flush().map(|()| self.wire.shrink())
    }

    /// For bytes that no successor will see. Returns the number of messages.
    fn forward_once(
        &mut self,
        bytes: Option<&[u8]>,
        admission: &mut Admission,
        out: &mut Downstream,
    ) -> (usize, io::Result<()>) {
        let receipt = Receipt { received: clock::now(), source: None, first: Position::default(), is_replay: false };
        let (counts, understood) = self.forward(bytes, receipt, admission, out);
        self.input.count(counts.received, counts.dropped);
        (counts.received as usize, understood)
    }

    /// No bytes stand for the stream's end. Also returns whether the stream can go on.
    pub fn forward(
        &mut self,
        mut bytes: Option<&[u8]>,
        Receipt { received, source, first, is_replay }: Receipt,
        admission: &mut Admission,
        out: &mut Downstream,
    ) -> (Counts, io::Result<()>) {
        match (&self.stage, bytes) {
            (Stage::Open, _) => {}
            (_, None) => self.abandon_header(),
            (_, Some(text)) => match self.open(text, is_replay, admission) {
                Ok(rest) => bytes = Some(rest),
                Err(refusal) => return (Counts::default(), Err(refusal)),
            },
        }
        let (Origin { peer, sender }, peer_name) = (self.origin, self.peer_name.as_deref().unwrap_or_default());
        let (input, tenant, proven) = (&self.input.plan.name, self.limits.tenant(), self.limits.is_proven);
        let envelope = Envelope { input, received, peer, sender, proven, tenant, peer_name, ..Envelope::default() };
        let (mut messages, mut dropped) = (0, 0);
        // Only an argument can carry the attribute.
        let mut admit = std::convert::identity(
            #[inline(always)]
            |bytes: &[u8]| {
                let is_admitted = admission.admit(&self.limits, bytes);
                (messages, dropped) = (messages + 1, dropped + u64::from(!is_admitted));
                is_admitted.then_some(Position(first.0 + messages - 1))
            },
        );
        let (is_cut, is_parting) = (self.is_cut, self.is_parting);
        let (fragments, understood) = if self.input.plan.source.joins_senders_lines().is_some() {
            let channel = Channel { input: self.input.index, peer, stream: self.id };
            let outcome = self.decoder.decode(bytes, is_cut, is_parting, |bytes, truncated| {
                // After a gap, a bare line could be of another host than the last line that was taken.
                let Some(position) = admit(bytes) else { return out.end_records(channel) };
                let place = source.map(|source| SourceOffset { source, position });
                out.join(channel, &envelope, Message { bytes, truncated }, place);
            });
            if bytes.is_none() {
                out.end_records(channel);
            }
            outcome
        } else {
            out.set_source(source);
            out.begin_run(&envelope);
            match out.batcher().filter(|_| !self.limits.is_limited) {
                // The usual case, with nothing to decide for each message.
                Some((batcher, account)) => self.decoder.decode(
                    bytes,
                    is_cut,
                    is_parting,
                    #[inline(always)]
                    |bytes, truncated| {
                        let position = Position(first.0 + messages);
                        batcher.add(&envelope, position, &[account], |batch| batch.push_message(bytes, truncated));
                        messages += 1;
                    },
                ),
                None => self.decoder.decode(bytes, is_cut, is_parting, |bytes, truncated| {
                    if let Some(position) = admit(bytes) {
                        out.push(&envelope, Message { bytes, truncated }, position);
                    }
                }),
            }
        };
        let (messages, dropped) = (messages + fragments, dropped + fragments);
        let heard = report::Counts { heard: received, received: messages, dropped, is_connected: true };
        self.input.link.senders.borrow_mut().add(peer, peer_name, heard);
        (Counts { received: messages, dropped }, understood)
    }
}
