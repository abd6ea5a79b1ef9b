//! A queue before a worker. When its ring is full the reader waits: streams pause, and datagrams stay in the kernel.
//!
//! Local senders would block in `syslog(3)`, so after a moment their sockets are emptied, and the loss is counted.

use std::os::fd::{AsRawFd, OwnedFd};
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::Result;
use nix::sys::socket::{MsgFlags, recv};
use ringlog_config::plan::Source;
use ringlog_queue::{Bell, Mark, Position, Producer, SourceId};
use ringlog_sys::watch::Watch;

use crate::child::{Kit, Link, Sink};
use crate::protocol::{Counter, Descriptor, Tally};

/// Long enough for a worker to be replaced, whether it died or a reload changed it.
const LOCAL_PATIENCE: Duration = Duration::from_secs(1);
const BEAT: Duration = Duration::from_millis(20);
const DISCARDS_IN_A_ROW: usize = 256;

pub struct WaitingQueue {
    link: Rc<Link>,
    producer: Producer,
    room_bell: Bell,
    local_sockets: Rc<[LocalSocket]>,
}

struct LocalSocket {
    socket: OwnedFd,
    received: Counter,
    dropped: Counter,
}

impl WaitingQueue {
    pub fn all(kit: &mut Kit) -> Result<Vec<Self>> {
        let assignment = kit.assignment.clone();
        let mut local_sockets = Vec::new();
        for input in assignment.read_inputs().filter(|input| matches!(input.source, Source::Unix(_))) {
            local_sockets.push(LocalSocket {
                socket: kit.descriptors[&Descriptor::Source(input.name.clone())].try_clone()?,
                received: kit.link.page.counter(Tally::Received, &input.name),
                dropped: kit.link.page.counter(Tally::InputDropped, &input.name),
            });
        }
        let local_sockets: Rc<[LocalSocket]> = local_sockets.into();
        let attach = |queue| {
            let (producer, room_bell) = kit.producer(queue)?;
            Ok(WaitingQueue { link: kit.link.clone(), producer, room_bell, local_sockets: local_sockets.clone() })
        };
        assignment.gives.iter().map(attach).collect()
    }

    fn wait(&mut self, length: usize, since: Instant) {
        self.link.beat();
        self.room_bell.silence();
        if !self.producer.want_room(length) {
            return;
        }
        let mut watch = Watch::default();
        watch.readable(&self.room_bell);
        watch.at_most(BEAT);
        let shed = if since.elapsed() >= LOCAL_PATIENCE { &self.local_sockets[..] } else { &[] };
        let watched: Vec<_> = shed.iter().map(|local| watch.readable(&local.socket)).collect();
        let _ = watch.wait();
        for (local, _) in shed.iter().zip(watched).filter(|(_, watched)| watch.is_ready(*watched)) {
            let discard = |_: &usize| recv(local.socket.as_raw_fd(), &mut [], MsgFlags::MSG_DONTWAIT).is_ok();
            let count = (0..DISCARDS_IN_A_ROW).take_while(discard).count() as u64;
            local.received.add(count);
            local.dropped.add(count);
        }
    }
}

impl Sink for WaitingQueue {
    fn deliver(&mut self, batch: &[u8], records: u32, mark: Option<Mark>) {
        let mut since = None;
        while !self.producer.send(batch, records, mark) {
            self.wait(batch.len(), *since.get_or_insert_with(Instant::now));
        }
    }

    fn resume_point(&self, source: SourceId) -> Position {
        self.producer.resume_point(source)
    }
}
