//! The loop for one datagram socket: `recvmmsg`, again and again, with no poll in between.

use std::os::fd::OwnedFd;
use std::rc::Rc;

use anyhow::{Context, Result};
use ringlog_child::{ChildContext, IdleStrategy};
use ringlog_ipc::{Descriptor, Drain};
use ringlog_plan::Source;
use ringlog_sys::poll::PollSet;

use crate::admission::Admission;
use crate::datagrams::Datagrams;
use crate::downstream::Downstream;
use crate::input::InputState;
use crate::read_loop::{ReadLoop, read_the_rest};

struct Dedicated {
    socket: OwnedFd,
    input: Rc<InputState>,
    datagrams: Datagrams,
    admission: Admission,
}

pub fn start(child: &mut ChildContext, inputs: &[Rc<InputState>], out: &mut Downstream) -> Result<Box<dyn ReadLoop>> {
    let mut admission = Admission::new(child, inputs, out.occupancy.clone())?;
    let datagrams = Datagrams::new(child, &mut admission, out)?;
    let input = inputs.last().context("a reader needs an input")?.clone();
    let socket = child.take(Descriptor::Source(input.plan.name.clone()))?;
    Ok(Box::new(Dedicated { socket, input, datagrams, admission }))
}

impl ReadLoop for Dedicated {
    fn read(&mut self, out: &mut Downstream) -> Result<usize> {
        self.admission.tick(out);
        self.datagrams.receive(&self.socket, &self.input, &mut self.admission, out)
    }

    fn register(&mut self, poll: &mut PollSet) {
        poll.readable(&self.socket);
        self.admission.register(poll);
    }

    fn idle_strategy(&self) -> IdleStrategy {
        if matches!(self.input.plan.source, Source::Unix(_)) { IdleStrategy::Spin } else { IdleStrategy::Linger }
    }

    fn finish(&mut self, out: &mut Downstream, drain: &Drain) -> Result<()> {
        read_the_rest(drain, || Ok(self.read(out)? > 0))?;
        self.admission.summarise(out);
        Ok(())
    }
}
