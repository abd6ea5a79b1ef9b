//! The loop for one datagram socket: `recvmmsg`, again and again, with no poll in between.

use std::os::fd::OwnedFd;
use std::rc::Rc;

use anyhow::{Context, Result};
use ringlog_plan::Source;
use ringlog_sys::poll::PollSet;

use super::admission::{Entrance, Gate};
use super::datagrams::Datagrams;
use super::{Feed, ReadLoop, read_the_rest};
use ringlog_child::{ChildContext, IdleStrategy};
use ringlog_ipc::{Descriptor, Drain};

pub struct Dedicated {
    socket: OwnedFd,
    entrance: Rc<Entrance>,
    datagrams: Datagrams,
    gate: Gate,
}

impl Dedicated {
    pub fn new(child: &mut ChildContext, feed: &mut Feed) -> Result<Self> {
        let (mut entrances, mut gate) = (Entrance::all(child), Gate::new(child, feed.occupancy())?);
        let datagrams = Datagrams::new(child, &entrances, &mut gate, feed)?;
        let entrance = entrances.pop().context("a reader needs an input")?;
        Ok(Dedicated {
            socket: child.take(Descriptor::Source(entrance.input.name.clone()))?,
            entrance,
            datagrams,
            gate,
        })
    }
}

impl ReadLoop for Dedicated {
    fn read(&mut self, feed: &mut Feed) -> Result<usize> {
        self.gate.tick(feed);
        self.datagrams.receive(&self.socket, &self.entrance, &mut self.gate, feed)
    }

    fn register(&mut self, poll: &mut PollSet) {
        poll.readable(&self.socket);
        self.gate.register(poll);
    }

    fn idle_strategy(&self) -> IdleStrategy {
        if matches!(self.entrance.input.source, Source::Unix(_)) { IdleStrategy::Spin } else { IdleStrategy::Linger }
    }

    fn finish(&mut self, feed: &mut Feed, drain: &Drain) -> Result<()> {
        read_the_rest(drain, || Ok(self.read(feed)? > 0))?;
        self.gate.summarise(feed);
        Ok(())
    }
}
