//! The loop for one datagram socket: `recvmmsg`, again and again, with no poll in between.

use std::os::fd::OwnedFd;
use std::rc::Rc;

use anyhow::{Context, Result};
use ringlog_plan::Source;
use ringlog_sys::poll::PollSet;

use super::admission::{Entrance, Gate};
use super::datagrams::Datagrams;
use super::{Feed, ReadLoop, read_the_rest};
use ringlog_child::{Kit, Rest};
use ringlog_ipc::{Descriptor, Drain};

pub struct Dedicated {
    socket: OwnedFd,
    entrance: Rc<Entrance>,
    datagrams: Datagrams,
    gate: Gate,
}

impl Dedicated {
    pub fn new(kit: &mut Kit, feed: &mut Feed) -> Result<Self> {
        let (mut entrances, mut gate) = (Entrance::all(kit), Gate::new(kit, feed.occupancy())?);
        let datagrams = Datagrams::new(kit, &entrances, &mut gate, feed)?;
        let entrance = entrances.pop().context("a reader needs an input")?;
        Ok(Dedicated { socket: kit.take(Descriptor::Source(entrance.input.name.clone()))?, entrance, datagrams, gate })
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

    fn rest(&self) -> Rest {
        if matches!(self.entrance.input.source, Source::Unix(_)) { Rest::Spin } else { Rest::Nap }
    }

    fn finish(&mut self, feed: &mut Feed, drain: &Drain) -> Result<()> {
        read_the_rest(drain, || Ok(self.read(feed)? > 0))?;
        self.gate.summarise(feed);
        Ok(())
    }
}
