//! The reader: moves bytes from inputs to a feed, each message with its envelope. It parses nothing itself, though
//! in some pool models its feed is a worker in the same process.
//!
//! It holds its inputs' sockets and trusts no sender. A SIGKILL leaves received datagrams in the receive buffer, where
//! the successor finds them; connections close, with what they had not yet queued.

mod admission;
mod connection;
mod datagrams;
mod dedicated;
mod epoll;
mod fault;
mod feed;
mod kernel;
mod listener;
mod tail;
mod waiting;

use anyhow::{Context, Result};
use ringlog_plan::ReaderLoop;
use ringlog_sys::poll::PollSet;

use epoll::Connections;

use feed::Feed;
use ringlog_child::{Carried, ChildContext, IdleStrategy, MessageSink, Received, RoleLoop};
use ringlog_ipc::Drain;

/// One of the loops in which a reader can take messages from its inputs.
trait ReadLoop {
    /// Takes a bounded amount without waiting, flushes the feed, and returns how many messages that was.
    fn read(&mut self, feed: &mut Feed) -> Result<usize>;

    fn register(&mut self, poll: &mut PollSet);

    fn idle_strategy(&self) -> IdleStrategy;

    fn handle(&mut self, _order: &Received) {}

    /// Stops reading. If sockets are to close, this first takes what would be lost otherwise.
    fn finish(&mut self, feed: &mut Feed, drain: &Drain) -> Result<()>;

    fn hand_over(&mut self) -> Connections {
        Connections::default()
    }
}

struct Reader {
    read_loop: Box<dyn ReadLoop>,
    feed: Feed,
    drain: Option<Drain>,
    finished: bool,
}

pub fn start(
    child: &mut ChildContext,
    carried: Carried,
    worker: Option<Box<dyn MessageSink>>,
) -> Result<Box<dyn RoleLoop>> {
    let connections = carried.and_then(|carried| carried.downcast().ok()).map(|kept| *kept).unwrap_or_default();
    let mut feed = Feed::new(child, worker)?;
    let read_loop: Box<dyn ReadLoop> = match child.assignment.process.reader_loop.context("a reader needs a loop")? {
        ReaderLoop::Dedicated => Box::new(dedicated::Dedicated::new(child, &mut feed)?),
        ReaderLoop::Epoll => Box::new(epoll::EpollLoop::new(child, &mut feed, connections)?),
        ReaderLoop::Tail => tail::start(child, &mut feed)?,
        ReaderLoop::Kernel => kernel::start(child, &mut feed)?,
    };
    Ok(Box::new(Reader { read_loop, feed, drain: None, finished: false }))
}

impl RoleLoop for Reader {
    fn step(&mut self) -> Result<usize> {
        let mut messages = 0;
        match &self.drain {
            None => messages = self.read_loop.read(&mut self.feed)?,
            Some(drain) if !std::mem::replace(&mut self.finished, true) => {
                self.read_loop.finish(&mut self.feed, drain)?
            }
            Some(_) => {}
        }
        Ok(messages + self.feed.worker().map_or(Ok(0), |worker| worker.step())?)
    }

    fn register(&mut self, poll: &mut PollSet) {
        if self.drain.is_none() {
            self.read_loop.register(poll);
        }
        if let Some(worker) = self.feed.worker() {
            worker.register(poll);
        }
    }

    fn handle(&mut self, order: &Received) {
        self.read_loop.handle(order);
        if let Some(worker) = self.feed.worker() {
            worker.handle(order);
        }
    }

    fn begin_drain(&mut self, drain: &Drain) {
        self.drain = Some(drain.clone());
        if let Some(worker) = self.feed.worker() {
            worker.begin_drain(drain);
        }
    }

    fn is_drained(&mut self) -> bool {
        self.feed.worker().is_none_or(|worker| worker.is_drained())
    }

    fn idle_strategy(&self) -> IdleStrategy {
        self.read_loop.idle_strategy()
    }

    fn hand_over(&mut self) -> Carried {
        Some(Box::new(self.read_loop.hand_over()))
    }
}

/// If sockets are to close, calls `read` until it finds nothing or most of the budget has gone.
fn read_the_rest(drain: &Drain, mut read: impl FnMut() -> Result<bool>) -> Result<()> {
    let start = std::time::Instant::now();
    while drain.ending.closes_sockets() && read()? && start.elapsed() < drain.budget.mul_f64(0.8) {}
    Ok(())
}
