//! The loop for tailed files. Root's helper lists, watches and opens them; this process only reads.
//!
//! It trusts no file's contents. A SIGKILL leaves each file's checkpoint in the bookmark, with the batch that was
//! being queued, and the supervisor has a copy of each open file.

pub(super) mod bookmark;
mod checkpoint;
mod encoding;
mod file;
mod finder;
mod input;
mod probe;
mod records;
mod slots;

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Instant;

use anyhow::Result;
use file::Shared;
use input::TailInput;
use nix::sys::resource::{Resource, getrlimit};
use ringlog_child::{ChildContext, IdleStrategy, Received};
use ringlog_ipc::{Drain, ToChild};
use ringlog_sys::poll::PollSet;

use crate::downstream::Downstream;
use crate::input::InputState;
use crate::read_loop::ReadLoop;

/// Descriptors that tailed files leave free, beyond those that the process starts with.
const SPARE_DESCRIPTORS: usize = 32;

struct TailLoop {
    inputs: Vec<TailInput>,
    probe: probe::Probe,
}

pub fn start(child: &mut ChildContext, inputs: &[Rc<InputState>]) -> Result<Box<dyn ReadLoop>> {
    let shared = Rc::new(RefCell::new(Shared::new(child.assignment.max_message_size)?));
    let for_downstream = 7 * child.assignment.gives.len() + child.assignment.outputs.len();
    let others = SPARE_DESCRIPTORS + child.descriptors.len() + inputs.len() + for_downstream;
    let share = (getrlimit(Resource::RLIMIT_NOFILE)?.0 as usize).saturating_sub(others) / inputs.len().max(1);
    let inputs = inputs.iter().map(|input| TailInput::start(child, input.clone(), shared.clone(), share.max(1)));
    Ok(Box::new(TailLoop { inputs: inputs.collect::<Result<_>>()?, probe: probe::Probe::new(child.link.clone()) }))
}

impl ReadLoop for TailLoop {
    fn read(&mut self, out: &mut Downstream) -> Result<usize> {
        self.probe.step(&mut self.inputs);
        Ok(self.inputs.iter_mut().map(|input| input.read(out)).sum())
    }

    fn register(&mut self, poll: &mut PollSet) {
        self.inputs.iter().for_each(|input| input.register(poll));
        self.probe.register(poll);
    }

    fn handle(&mut self, received: &Received) {
        if matches!(received.order, ToChild::CheckBookmarks | ToChild::Reopen) {
            self.inputs.iter_mut().for_each(TailInput::check_paths);
        }
    }

    fn idle_strategy(&self) -> IdleStrategy {
        IdleStrategy::Linger
    }

    fn finish(&mut self, out: &mut Downstream, drain: &Drain) -> Result<()> {
        let deadline = Instant::now() + drain.budget / 2;
        self.inputs.iter_mut().for_each(|input| input.finish(deadline, out));
        Ok(())
    }
}
