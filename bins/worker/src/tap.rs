//! Copies of records for live viewers. A viewer that is slow loses records and is told how many; nothing waits for it.

use std::io::ErrorKind;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use ringlog_child::Received;
use ringlog_ipc::ToChild;
use ringlog_sys::channel::Channel;
use ringlog_syslog::{BatchWriter, Matcher, Record, Selector};

/// A batch is sent once it is this large.
const BATCH_BYTES: usize = 16 << 10;
/// Once a viewer's socket is full, records are only counted for this long.
const PAUSE: Duration = Duration::from_millis(20);

#[derive(Default)]
pub struct Taps(Vec<Tap>);

struct Tap {
    selector: Selector,
    /// It is applied here, so that records which the viewer does not want take none of its room.
    filter: Option<Matcher>,
    socket: Channel,
    /// An eventfd, which adds up the records that did not fit even while the socket is full.
    losses: OwnedFd,
    batch: BatchWriter,
    lost: u64,
    paused_until: Option<Instant>,
    is_closed: bool,
}

impl Taps {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub fn copy(&mut self, record: &Record) {
        for tap in &mut self.0 {
            tap.copy(record);
        }
    }

    pub fn flush(&mut self) {
        self.0.retain_mut(|tap| {
            tap.send();
            if tap.lost > 0 {
                let _ = nix::unistd::write(&tap.losses, &std::mem::take(&mut tap.lost).to_ne_bytes());
            }
            !tap.is_closed
        });
    }

    pub fn handle(&mut self, received: &Received) {
        let (selector, filter) = match &received.order {
            ToChild::Tap(selector) => (*selector, None),
            ToChild::FilteredTap(selector, filter) => (*selector, filter.condition().as_ref().map(Matcher::new)),
            _ => return,
        };
        let [socket, losses] = &received.descriptors[..] else { return };
        // A tap that nothing matched has not noticed that its viewer is gone.
        self.0.retain(|tap| matches!(tap.socket.receive(&mut [0], 0), Ok(None)));
        if let (Ok(socket), Ok(losses)) = (socket.try_clone(), losses.try_clone()) {
            let (socket, batch) = (socket.into(), BatchWriter::default());
            self.0.push(Tap { selector, filter, socket, losses, batch, lost: 0, paused_until: None, is_closed: false });
        }
    }
}

impl Tap {
    #[inline(never)]
    fn copy(&mut self, record: &Record) {
        if !self.selector.matches(record.priority()) || self.filter.as_ref().is_some_and(|it| !it.matches(record)) {
            return;
        }
        self.paused_until.take_if(|until| *until <= Instant::now());
        if self.paused_until.is_some() {
            return self.lost += 1;
        }
        self.batch.begin_run(record.envelope());
        self.batch.push_record(record);
        if self.batch.len() >= BATCH_BYTES {
            self.send();
        }
    }

    fn send(&mut self) {
        if self.batch.is_empty() {
            return;
        }
        if let Err(error) = self.socket.send(self.batch.bytes(), &[]) {
            self.lost += self.batch.count() as u64;
            self.paused_until = Some(Instant::now() + PAUSE);
            self.is_closed = matches!(error.kind(), ErrorKind::BrokenPipe | ErrorKind::ConnectionReset);
        }
        self.batch.clear();
    }
}
