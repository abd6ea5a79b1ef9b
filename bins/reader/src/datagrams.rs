//! Receiving datagrams through the receive buffer, and finishing the batch that a killed predecessor left there.
//!
//! ```text
//! the receive buffer's notes:  0 FORMAT   8 ID   16 BATCH   24 RECEIVED   32 COUNTED   40 INPUT   48 JUDGED   56 PROVEN
//!                       64 CRASHES
//! ```
//! A datagram's position is its batch's number and its slot, so each queue can tell which ones it already has.

use std::os::fd::AsFd;
use std::rc::Rc;
use std::sync::atomic::Ordering::{Acquire, Release};

use anyhow::{Context, Result};
use ringlog_queue::store::scratch::RECV_BUFFER_FORMAT;
use ringlog_queue::{Position, SourceId};
use ringlog_sys::recv_buffer::RecvBuffer;
use ringlog_syslog::{Credentials, Envelope, Message};

use super::admission::{Class, Entrance, Gate};
use super::feed::Feed;
use ringlog_child::ChildContext;
use ringlog_ipc::Descriptor;
use ringlog_sys::clock;

const FORMAT: usize = 0;
const ID: usize = 8;
const BATCH: usize = 16;
const RECEIVED: usize = 24;
/// The last batch that is both queued and in the counters.
const COUNTED: usize = 32;
/// A checksum of the input's name.
const INPUT: usize = 40;
/// A bit for each slot whose sender has been looked up, and for each that was then proven.
const JUDGED: usize = 48;
const PROVEN: usize = 56;
/// How many readers in a row have died of their own fault with a batch in hand.
const CRASHES: usize = 64;
const MAX_CRASHES: u64 = 3;

pub struct Datagrams {
    recv_buffer: RecvBuffer,
    id: SourceId,
    batch: u64,
    payload: Vec<u8>,
}

impl Datagrams {
    pub fn new(child: &mut ChildContext, entrances: &[Rc<Entrance>], gate: &mut Gate, feed: &mut Feed) -> Result<Self> {
        let recv_buffer =
            RecvBuffer::attach(&child.take_locked(Descriptor::RecvBuffer)?, child.assignment.max_message_size)?;
        let mut datagrams = Datagrams { recv_buffer, id: SourceId(0), batch: 0, payload: Vec::new() };
        // The supervisor has set aside any other format.
        if datagrams.note(FORMAT) != RECV_BUFFER_FORMAT {
            datagrams.recv_buffer.clear();
            for (field, value) in
                [(ID, ringlog_sys::process::random()?), (BATCH, 0), (COUNTED, 0), (FORMAT, RECV_BUFFER_FORMAT)]
            {
                datagrams.set_note(field, value);
            }
        }
        (datagrams.id, datagrams.batch) = (SourceId(datagrams.note(ID)), datagrams.note(BATCH));
        let count = datagrams.recv_buffer.count();
        if count > 0 && datagrams.note(COUNTED) != datagrams.batch {
            datagrams.set_note(CRASHES, datagrams.note(CRASHES) + u64::from(child.after_crash));
            match entrances.iter().find(|entrance| input_checksum(entrance) == datagrams.note(INPUT)) {
                Some(entrance) if datagrams.note(CRASHES) > MAX_CRASHES => {
                    tracing::error!("dropped {count} datagrams, one of which kept crashing or stalling this process");
                    [&entrance.received, &entrance.dropped].iter().for_each(|counter| counter.add(count as u64));
                }
                Some(entrance) => datagrams.forward(count, entrance, gate, feed),
                None => tracing::warn!("dropped {count} datagrams that were received for an input that is gone"),
            }
        }
        datagrams.begin_batch();
        datagrams.set_note(CRASHES, 0);
        Ok(datagrams)
    }

    /// Takes one batch, and returns how many datagrams it had.
    pub fn receive(
        &mut self,
        socket: impl AsFd,
        entrance: &Entrance,
        gate: &mut Gate,
        feed: &mut Feed,
    ) -> Result<usize> {
        self.set_note(INPUT, input_checksum(entrance));
        self.set_note(RECEIVED, clock::now() as u64);
        let count = self.recv_buffer.receive(socket).with_context(|| format!("input {}", entrance.input.name))?;
        if count > 0 {
            self.forward(count, entrance, gate, feed);
            self.begin_batch();
        }
        Ok(count)
    }

    fn begin_batch(&mut self) {
        self.recv_buffer.clear();
        self.set_note(JUDGED, 0);
        self.set_note(PROVEN, 0);
        self.batch += 1;
        self.set_note(BATCH, self.batch);
    }

    fn forward(&mut self, count: usize, entrance: &Entrance, gate: &mut Gate, feed: &mut Feed) {
        let (received, mut dropped) = (self.note(RECEIVED) as i64, 0);
        let mut run = None;
        feed.set_source(Some(self.id));
        for slot in 0..count {
            let datagram = self.recv_buffer.read(slot, &mut self.payload);
            let (peer, sender) =
                (datagram.peer, datagram.credentials.map(|[pid, uid, gid]| Credentials { pid, uid, gid }));
            let pass = gate.pass(entrance, peer, sender);
            let (mut class, mut proven) = (gate.classify(&pass, &self.payload), pass.is_proven);
            if class != Class::Ordinary && !proven {
                proven = self.first_verdict(slot, gate.is_from_listed_program(&pass, class, &self.payload));
                class = if proven { Class::Privileged } else { class };
            }
            if !gate.admit_datagram(&pass, class, self.payload.len()) {
                dropped += 1;
                continue;
            }
            let input = &entrance.input.name;
            let tenant = pass.tenant();
            let envelope = Envelope { input, received, peer, sender, proven, tenant, ..Envelope::default() };
            if run.replace((peer, sender, proven)) != Some((peer, sender, proven)) {
                feed.begin_run(&envelope);
            }
            let message = Message { bytes: &self.payload, truncated: datagram.cut };
            feed.push(&envelope, message, Position::new(self.batch, slot as u32));
        }
        feed.flush();
        entrance.received.add(count as u64);
        entrance.dropped.add(dropped);
        self.set_note(COUNTED, self.batch);
    }

    /// Whether the slot is proven. A predecessor's verdict stands, since some queues may have the datagram already,
    /// and its sender may have exited since.
    fn first_verdict(&self, slot: usize, is_proven: bool) -> bool {
        if self.note(JUDGED) >> slot & 1 == 0 {
            self.set_note(PROVEN, self.note(PROVEN) | u64::from(is_proven) << slot);
            self.set_note(JUDGED, self.note(JUDGED) | 1 << slot);
        }
        self.note(PROVEN) >> slot & 1 == 1
    }

    fn note(&self, field: usize) -> u64 {
        self.recv_buffer.notes().load(field, Acquire)
    }

    fn set_note(&self, field: usize, value: u64) {
        self.recv_buffer.notes().store(field, value, Release);
    }
}

fn input_checksum(entrance: &Entrance) -> u64 {
    crc32fast::hash(entrance.input.name.as_bytes()).into()
}
