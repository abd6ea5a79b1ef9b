//! The loop for tailed files. Root's helper lists, watches and opens them; this process only reads.
//!
//! It trusts no file's contents. A SIGKILL leaves each file's place in the bookmark, with a note of the batch that
//! was being queued, and the supervisor has a copy of each open file.

pub(super) mod bookmark;
mod encoding;
mod file;
mod finder;
mod input;
mod place;
mod probe;
mod records;
mod slots;

use std::time::Instant;

use anyhow::{Result, bail};
use nix::sys::resource::{Resource, getrlimit};
use ringlog_plan::Source;
use ringlog_sys::poll::PollSet;

use super::admission::Entrance;
use super::{Feed, ReadLoop};
use file::Shared;
use input::TailInput;
use ringlog_child::{ChildContext, IdleStrategy, Received};
use ringlog_ipc::{Drain, ToChild};

/// Descriptors that tailed files leave free, beyond those that the process starts with.
const SPARE_DESCRIPTORS: usize = 32;

struct TailLoop {
    inputs: Vec<TailInput>,
    shared: Shared,
    probe: probe::Probe,
}

pub fn start(child: &mut ChildContext, _feed: &mut Feed) -> Result<Box<dyn ReadLoop>> {
    let (entrances, mut shared) = (Entrance::all(child), Shared::new(child.assignment.max_message_size)?);
    let others = SPARE_DESCRIPTORS
        + child.descriptors.len()
        + entrances.len()
        + 7 * child.assignment.gives.len()
        + child.assignment.outputs.len();
    let share = (getrlimit(Resource::RLIMIT_NOFILE)?.0 as usize).saturating_sub(others) / entrances.len().max(1);
    let mut inputs = Vec::new();
    for entrance in entrances {
        let Source::Tail(settings) = entrance.input.source.clone() else {
            bail!("input {} is not a tailed file", entrance.input.name)
        };
        let mut input = TailInput::new(child, entrance, settings, share.max(1))?;
        input.begin(&mut shared);
        inputs.push(input);
    }
    Ok(Box::new(TailLoop { inputs, shared, probe: probe::Probe::new(child.link.clone()) }))
}

impl ReadLoop for TailLoop {
    fn read(&mut self, feed: &mut Feed) -> Result<usize> {
        self.probe.step(&mut self.inputs);
        Ok(self.inputs.iter_mut().map(|input| input.read(&mut self.shared, feed)).sum())
    }

    fn register(&mut self, poll: &mut PollSet) {
        self.inputs.iter().for_each(|input| input.register(poll));
        self.probe.register(poll);
    }

    fn handle(&mut self, order: &Received) {
        if matches!(order.order, ToChild::CheckBookmarks | ToChild::Reopen) {
            self.inputs.iter_mut().for_each(TailInput::check_paths);
        }
    }

    fn idle_strategy(&self) -> IdleStrategy {
        IdleStrategy::Linger
    }

    fn finish(&mut self, feed: &mut Feed, drain: &Drain) -> Result<()> {
        let deadline = Instant::now() + drain.budget / 2;
        self.inputs.iter_mut().for_each(|input| input.finish(deadline, &mut self.shared, feed));
        Ok(())
    }
}
