//! The reader: moves messages from inputs to a worker, each with its envelope. It parses a message only to join its
//! lines, though in some pool models the worker is in the same process. A TCP message starts in `connection.rs`.
//!
//! It holds its inputs' sockets and trusts no sender. A SIGKILL leaves what it had received in shared memory, where
//! the successor finds it. The supervisor keeps plain connections open; those of TLS and RELP close.

mod admission;
mod boundaries;
mod connection;
mod datagrams;
mod downstream;
mod epoll;
mod input;
mod join;
mod journal;
mod kernel;
mod listener;
mod maps;
mod occupancy;
mod opening;
mod read_loop;
mod relp;
mod streams;
mod tail;

use std::os::fd::OwnedFd;

use anyhow::{Context, Result};
use downstream::Downstream;
use read_loop::ReadLoop;
use ringlog_child::{Carried, ChildContext, IdleStrategy, MessageSink, Received, RoleLoop};
use ringlog_ipc::{Descriptor, Drain};
use ringlog_plan::{ReaderLoop, Source};
use ringlog_sys::poll::PollSet;
use socket2::SockRef;

/// A socket with this much takes what comes during a long linger.
const LARGE_BUFFER_BYTES: usize = 2 << 20;

struct Reader {
    read_loop: Box<dyn ReadLoop>,
    out: Downstream,
    /// Until the next step carries it out.
    drain: Option<Drain>,
    is_draining: bool,
    idle_strategy: IdleStrategy,
}

pub fn start(
    child: &mut ChildContext,
    carried: Carried,
    worker: Option<Box<dyn MessageSink>>,
) -> Result<Box<dyn RoleLoop>> {
    let inputs = input::InputState::all(child);
    let mut out = worker.map(Downstream::to_worker).map_or_else(|| Downstream::to_queues(child, &inputs), Ok)?;
    out.joiner = join::Joiner::new(child, &inputs)?.map(Box::new);
    out.flush();
    let kind = child.assignment.process.reader_loop.context("a reader needs a loop")?;
    let has_large_buffer = |(name, socket): (&Descriptor, &OwnedFd)| {
        matches!(name, Descriptor::Source(_))
            && SockRef::from(socket).recv_buffer_size().is_ok_and(|size| size >= LARGE_BUFFER_BYTES)
    };
    let has_large_buffer = kind == ReaderLoop::Dedicated && child.descriptors.iter().any(has_large_buffer);
    let read_loop = match kind {
        ReaderLoop::Dedicated => datagrams::start(child, &inputs, &mut out)?,
        ReaderLoop::Epoll => epoll::start(child, &inputs, &mut out, carried)?,
        ReaderLoop::Tail => tail::start(child, &inputs)?,
        ReaderLoop::Kernel => kernel::start(child, &inputs, &mut out)?,
        ReaderLoop::Journal => journal::start(child, &inputs, &out)?,
    };
    let mut sources = inputs.iter().map(|input| &input.plan.source);
    let idle_strategy = match kind {
        _ if sources.clone().any(|source| matches!(source, Source::Unix(_))) => IdleStrategy::Spin,
        // A web server writes a line at a time, and would pay for a wake-up with each.
        ReaderLoop::Epoll if sources.all(|source| matches!(source, Source::Stdin { .. })) => IdleStrategy::Linger,
        ReaderLoop::Epoll | ReaderLoop::Kernel | ReaderLoop::Journal => IdleStrategy::Sleep,
        ReaderLoop::Dedicated if has_large_buffer => IdleStrategy::LongLinger,
        ReaderLoop::Dedicated | ReaderLoop::Tail => IdleStrategy::Linger,
    };
    Ok(Box::new(Reader { read_loop, out, drain: None, is_draining: false, idle_strategy }))
}

impl RoleLoop for Reader {
    fn step(&mut self) -> Result<usize> {
        self.out.joiner.iter_mut().for_each(|joiner| joiner.begin_step());
        if let Some(drain) = self.drain.take() {
            self.read_loop.finish(&mut self.out, &drain)?;
        }
        let messages = if self.is_draining { 0 } else { self.read_loop.read(&mut self.out)? };
        if let Some(joiner) = &mut self.out.joiner {
            // A successor may have other inputs or none, so a drain leaves it nothing.
            joiner.end_step(self.is_draining);
            self.out.flush();
        }
        Ok(messages + self.out.worker.as_mut().map_or(Ok(0), |worker| worker.step())?)
    }

    fn register(&mut self, poll: &mut PollSet) {
        if !self.is_draining {
            self.read_loop.register(poll);
        }
        self.out.joiner.iter().filter_map(|joiner| joiner.next_due()).for_each(|at| poll.until(at));
        if let Some(worker) = &mut self.out.worker {
            worker.register(poll);
        }
    }

    fn handle(&mut self, received: &Received) {
        self.read_loop.handle(received);
        if let Some(worker) = &mut self.out.worker {
            worker.handle(received);
        }
    }

    fn begin_drain(&mut self, drain: &Drain) {
        (self.drain, self.is_draining) = (Some(drain.clone()), true);
        if let Some(worker) = &mut self.out.worker {
            worker.begin_drain(drain);
        }
    }

    fn is_drained(&mut self) -> bool {
        self.out.worker.as_mut().is_none_or(|worker| worker.is_drained())
    }

    fn idle_strategy(&self) -> IdleStrategy {
        self.idle_strategy
    }

    fn shrink(&mut self) -> bool {
        self.read_loop.shrink();
        self.out.shrink()
    }

    fn hand_over(&mut self) -> Carried {
        self.read_loop.hand_over()
    }
}
