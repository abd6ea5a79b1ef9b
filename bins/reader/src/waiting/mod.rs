//! A queue before a worker. When its ring is full the reader waits: streams pause, and datagrams stay in the kernel.
//!
//! Local senders would block in `syslog(3)`, so they wait only a moment. Then a reserve in the ring is opened, of
//! which each sender gets a ration, so that a flood loses its own messages and nobody else's. Once the reserve is
//! full too, their sockets are emptied. Every loss is counted.
//!
//! A reader that is told to drain cannot wait, so what it still has to take goes to the spool of the queue.

mod occupancy;

use std::os::fd::{AsRawFd, OwnedFd};
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::Result;
use nix::sys::socket::{MsgFlags, recv};
use ringlog_plan::Source;
use ringlog_queue::{Outgoing, Position, SourceId, Waker};
use ringlog_sys::poll::PollSet;

pub use occupancy::Occupancy;

use ringlog_child::{ChildContext, Link, Sink};
use ringlog_ipc::{Counter, CounterKind, Descriptor};

/// Long enough for a worker to be replaced, whether it died or a reload changed it.
const LOCAL_TIMEOUT: Duration = Duration::from_secs(1);
const BEAT: Duration = Duration::from_millis(20);
/// How long a drain waits for the ring before it spills.
const DRAIN_WAIT: Duration = Duration::from_millis(50);
/// The part of a drain's time after which a frame that has no place is dropped, so that no kill is needed.
const DRAIN_SHARE: f64 = 0.6;
const DISCARDS_IN_A_ROW: usize = 256;

pub struct WaitingQueue {
    link: Rc<Link>,
    occupancy: Rc<Occupancy>,
    place: usize,
    room_waker: Waker,
    local_sockets: Rc<[LocalSocket]>,
    /// Since when it has had no room in a drain.
    drain_since: Option<Instant>,
    has_dropped: bool,
}

struct LocalSocket {
    socket: OwnedFd,
    received: Counter,
    dropped: Counter,
}

impl WaitingQueue {
    pub fn all(child: &mut ChildContext) -> Result<(Vec<Self>, Rc<Occupancy>)> {
        let assignment = child.assignment.clone();
        let mut local_sockets = Vec::new();
        for input in assignment.read_inputs().filter(|input| matches!(input.source, Source::Unix(_))) {
            local_sockets.push(LocalSocket {
                socket: child.descriptors[&Descriptor::Source(input.name.clone())].try_clone()?,
                received: child.link.page.counter(CounterKind::Received, &input.name),
                dropped: child.link.page.counter(CounterKind::InputDropped, &input.name),
            });
        }
        let local_sockets: Rc<[LocalSocket]> = local_sockets.into();
        let ends = assignment.gives.iter().map(|queue| child.producer(queue));
        let (producers, wakers): (Vec<_>, Vec<_>) = ends.collect::<Result<_>>()?;
        let occupancy = Rc::new(Occupancy::new(producers, &assignment.tenants));
        let queue = |(place, room_waker)| {
            let (link, occupancy, local_sockets) = (child.link.clone(), occupancy.clone(), local_sockets.clone());
            WaitingQueue { link, occupancy, place, room_waker, local_sockets, drain_since: None, has_dropped: false }
        };
        Ok((wakers.into_iter().enumerate().map(queue).collect(), occupancy))
    }

    fn wait(&self, shed: bool) {
        let mut poll = PollSet::default();
        poll.readable(&self.room_waker);
        poll.at_most(BEAT);
        let shed = if shed { &self.local_sockets[..] } else { &[] };
        let watched: Vec<_> = shed.iter().map(|local| poll.readable(&local.socket)).collect();
        let _ = poll.wait();
        for (local, _) in shed.iter().zip(watched).filter(|(_, watched)| poll.is_ready(*watched)) {
            let discard = |_: &usize| recv(local.socket.as_raw_fd(), &mut [], MsgFlags::MSG_DONTWAIT).is_ok();
            let count = (0..DISCARDS_IN_A_ROW).take_while(discard).count() as u64;
            local.received.add(count);
            local.dropped.add(count);
        }
    }
}

impl Sink for WaitingQueue {
    fn deliver(&mut self, frame: &Outgoing) {
        let mut queue = self.occupancy.queues[self.place].borrow_mut();
        let mut since = None;
        loop {
            let may_send = queue.congested || self.local_sockets.is_empty() || queue.producer.room() >= queue.reserve();
            if may_send && queue.producer.send_frame(frame) {
                return self.occupancy.charge(&mut queue, frame.payload);
            }
            if let Some(drain) = self.link.page.drain_order() {
                let waited = self.drain_since.get_or_insert_with(Instant::now).elapsed();
                match (waited >= DRAIN_WAIT).then(|| self.link.slowly(|| queue.producer.spill_frame(frame))) {
                    Some(Ok(())) => return,
                    Some(Err(refusal)) if waited >= drain.budget.mul_f64(DRAIN_SHARE) => {
                        if !std::mem::replace(&mut self.has_dropped, true) {
                            tracing::error!("its queue is full, and {refusal}; dropping what it has yet to queue");
                        }
                        return queue.producer.drop_frame(frame);
                    }
                    _ => {}
                }
            }
            self.link.beat();
            self.room_waker.clear();
            if !queue.congested && since.get_or_insert_with(Instant::now).elapsed() >= LOCAL_TIMEOUT {
                queue.congested = true;
            } else if queue.producer.want_room(frame.length()) {
                self.wait(queue.congested);
            }
        }
    }

    fn resume_point(&self, source: SourceId) -> Position {
        self.occupancy.queues[self.place].borrow().producer.resume_point(source)
    }
}
