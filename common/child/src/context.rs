//! What a child starts an assignment with, and the making of queue ends out of its descriptors.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fs::{File, TryLockError};
use std::io;
use std::os::fd::OwnedFd;
use std::rc::{Rc, Weak};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use jiff::tz::TimeZone;
use ringlog_ipc::{Assignment, Content, Descriptor, GivenQueue, Page, Request, ToChild};
use ringlog_queue::spool::{SpoolDir, SpoolReader, SpoolWriter};
use ringlog_queue::{Consumer, Producer, QueueFiles, Waker};
use ringlog_sys::channel::Channel;
use ringlog_sys::frozen::Frozen;
use ringlog_sys::poll::wait_readable;
use ringlog_syslog::Tables;

use crate::link::{self, Link};
use crate::senders::HeardSenders;

// The current assignment's link. A `SpoolWriter` is `Send`, so it cannot hold that itself.
thread_local!(static LINK: RefCell<Weak<Link>> = RefCell::default());

/// Without a file, `TZ` may hold a POSIX rule.
fn local_zone(file: Option<&[u8]>) -> TimeZone {
    let zone = match (file, std::env::var("TZ")) {
        (Some(bytes), _) => TimeZone::tzif("Local", bytes),
        (None, Ok(rule)) if !matches!(&*rule, "" | "UTC" | "Etc/UTC") => TimeZone::posix(&rule),
        _ => return TimeZone::UTC,
    };
    zone.inspect_err(|error| tracing::warn!("using UTC, since this machine's zone cannot be read: {error}"))
        .unwrap_or(TimeZone::UTC)
}

pub struct ChildContext {
    pub assignment: Rc<Assignment>,
    pub link: Rc<Link>,
    pub zone: TimeZone,
    pub descriptors: HashMap<Descriptor, OwnedFd>,
    /// The predecessor died of its own fault.
    pub after_crash: bool,
    /// Tells this run of the daemon from earlier ones.
    pub run: u64,
}

impl ChildContext {
    pub(super) fn receive(channel: &'static Channel) -> Result<Self> {
        let mut descriptors = HashMap::new();
        let (assignment, after_crash, run) = loop {
            // The planner has checked it, and a check would compile every pattern while this process is still root.
            let Some(received) = ringlog_syslog::without_checks(|| link::receive(channel)) else {
                wait_readable(channel, Duration::from_secs(3600))?;
                continue;
            };
            match received.order {
                ToChild::Descriptors(names) => descriptors.extend(names.into_iter().zip(received.descriptors)),
                ToChild::Assign { assignment, after_crash, run } => {
                    break (Rc::<Assignment>::from(assignment), after_crash, run);
                }
                _ => {}
            }
        };
        let page = File::from(descriptors.remove(&Descriptor::Page).context("no control page came")?);
        let link = Rc::new(Link::new(channel, Page::attach(&page, &assignment)?));
        if assignment.reports_senders {
            link.senders.replace(HeardSenders::new(descriptors.remove(&Descriptor::SenderReports).map(Channel::from)));
        }
        LINK.set(Rc::downgrade(&link));
        // One that is given no zone file would take the name in `TZ` for a rule.
        let needs_zone = assignment.process.needs_zone();
        let zone = if needs_zone { local_zone(assignment.host.zone.as_deref()) } else { TimeZone::UTC };
        Ok(ChildContext { assignment, link, zone, descriptors, after_crash, run })
    }

    pub fn take(&mut self, descriptor: Descriptor) -> Result<OwnedFd> {
        self.descriptors.remove(&descriptor).with_context(|| format!("no descriptor came for {descriptor:?}"))
    }

    pub fn take_tables(&mut self) -> Result<Tables> {
        if self.assignment.tables.is_empty() {
            return Ok(Tables::default());
        }
        let images = Frozen::map(&self.take(Descriptor::Tables)?.into()).context("cannot map the tables")?;
        Ok(Tables::new(images, &self.assignment.tables))
    }

    /// Takes a file that only one process may write at a time. The lock lasts while the file is open or mapped.
    pub fn take_locked(&mut self, descriptor: Descriptor) -> Result<File> {
        let file = File::from(self.take(descriptor.clone())?);
        let mut announce_at = Some(Instant::now() + Duration::from_secs(1));
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(file),
                Err(TryLockError::Error(error)) => return Err(error).context("cannot lock a queue"),
                Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(2)),
            }
            self.link.beat();
            if announce_at.take_if(|at| *at <= Instant::now()).is_some() {
                tracing::warn!("waiting for a predecessor that is stuck in the kernel to let go of {descriptor:?}");
            }
        }
    }

    /// The producer, and the waker that tells it of room.
    pub fn producer(&mut self, queue: &GivenQueue) -> Result<(Producer, Waker)> {
        let name = || queue.name.clone();
        let (ring, cursor) = self.lock_queue(&queue.name)?.map(true)?;
        let dir = self.descriptors.remove(&Descriptor::Spool(name())).map(SpoolDir);
        let spool = dir.zip(queue.spool).map(|(dir, spool)| SpoolWriter::open(dir, spool.max_size));
        let spool = spool.transpose().with_context(|| format!("cannot open the spool of {}", queue.name))?;
        let for_drains = || (queue.content == Content::Messages).then(|| SpoolWriter::through(name(), request_segment));
        let spool = spool.or_else(for_drains);
        let producer = Producer::attach(ring, cursor, spool, self.take(Descriptor::DataWaker(name()))?.into())?;
        Ok((producer, self.take(Descriptor::RoomWaker(name()))?.into()))
    }

    /// The consumer, and the waker that tells it of frames.
    pub fn consumer(&mut self, queue: &str) -> Result<(Consumer, Waker)> {
        let name = || queue.to_owned();
        let (ring, cursor) = self.lock_queue(queue)?.map(false)?;
        let spool = self.descriptors.remove(&Descriptor::Spool(name())).map(SpoolDir).map(SpoolReader::new);
        let room_waker = self.take(Descriptor::RoomWaker(name()))?.into();
        let consumer = Consumer::attach(ring, cursor, spool, room_waker, self.after_crash)?;
        Ok((consumer, self.take(Descriptor::DataWaker(name()))?.into()))
    }

    fn lock_queue(&mut self, queue: &str) -> Result<QueueFiles> {
        let lock = self.take_locked(Descriptor::Lock(queue.to_owned()))?;
        self.link.locks.borrow_mut().push(lock);
        let ring = self.take(Descriptor::Ring(queue.to_owned()))?.into();
        Ok(QueueFiles { ring, cursor: self.take(Descriptor::Cursor(queue.to_owned()))?.into() })
    }
}

fn request_segment(queue: &str, first: u64) -> io::Result<File> {
    let link = LINK.with_borrow(Weak::upgrade).ok_or(io::ErrorKind::NotConnected)?;
    link.call_for_file(Request::NewSegment { queue: queue.to_owned(), first }).map(|((), segment)| segment)
}
