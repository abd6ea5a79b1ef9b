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
mod records;
mod slots;

use std::cell::RefCell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::Result;
use file::Shared;
use input::TailInput;
use nix::sys::resource::{Resource, getrlimit};
use ringlog_child::{ChildContext, Received};
use ringlog_ipc::tail::TailRequest;
use ringlog_ipc::{Drain, Request, Ticket, ToChild};
use ringlog_sys::poll::PollSet;

use crate::downstream::Downstream;
use crate::input::InputState;
use crate::read_loop::ReadLoop;

/// Descriptors that tailed files leave free, beyond those that the process starts with.
const SPARE_DESCRIPTORS: usize = 32;
/// For the probes of all inputs together.
const ROUND: Duration = Duration::from_secs(3);
const LONGEST_ROUND: Duration = Duration::from_secs(30);
/// The pause after a probe is at least so many times its duration, since a large glob takes long.
const PAUSE_FACTOR: u32 = 50;

struct TailLoop {
    inputs: Vec<TailInput>,
    /// The input whose turn it is to probe.
    probing: usize,
    /// When the probe was sent, or else when the next is due.
    probe_at: Instant,
    probe: Option<Ticket>,
}

pub fn start(child: &mut ChildContext, inputs: &[Rc<InputState>]) -> Result<Box<dyn ReadLoop>> {
    let shared = Rc::new(RefCell::new(Shared::new(child.assignment.max_message_size)?));
    let for_downstream = 7 * child.assignment.gives.len() + child.assignment.outputs.len();
    let others = SPARE_DESCRIPTORS + child.descriptors.len() + inputs.len() + for_downstream;
    let share = (getrlimit(Resource::RLIMIT_NOFILE)?.0 as usize).saturating_sub(others) / inputs.len().max(1);
    let inputs = inputs.iter().map(|input| TailInput::start(child, input.clone(), shared.clone(), share.max(1)));
    let inputs = inputs.collect::<Result<_>>()?;
    Ok(Box::new(TailLoop { inputs, probing: 0, probe_at: Instant::now() + ROUND, probe: None }))
}

impl TailLoop {
    /// Notices what inotify does not report: a mount, or a symlink or directory swapped on the way to a glob's files.
    /// The inputs take turns to ask root what their glob leads to now, and reading goes on meanwhile.
    fn probe(&mut self) {
        let count = self.inputs.len();
        let Some(TailInput { finder, .. }) = self.inputs.get_mut(self.probing) else { return };
        match self.probe {
            None if self.probe_at > Instant::now() => return,
            None if finder.poll.is_none() => {
                let request = Request::Tail(TailRequest::Probe { input: finder.input.plan.name.clone() });
                (self.probe, self.probe_at) = (Some(finder.input.link.ask(request)), Instant::now());
                return;
            }
            None => {}
            Some(ticket) => match finder.input.link.answer::<u32>(ticket) {
                None => return,
                Some(Ok((digest, _))) if digest != finder.digest => finder.look_soon(),
                // An error says that no helper could be started. The next round asks again.
                Some(_) => {}
            },
        }
        let took = if self.probe.take().is_some() { self.probe_at.elapsed() } else { Duration::ZERO };
        let pause = (took * PAUSE_FACTOR).clamp(ROUND / count as u32, LONGEST_ROUND / count as u32);
        (self.probing, self.probe_at) = ((self.probing + 1) % count, Instant::now() + pause);
    }
}

impl ReadLoop for TailLoop {
    fn read(&mut self, out: &mut Downstream) -> Result<usize> {
        self.probe();
        Ok(self.inputs.iter_mut().map(|input| input.read(out)).sum())
    }

    fn register(&mut self, poll: &mut PollSet) {
        self.inputs.iter().for_each(|input| input.register(poll));
        if self.probe.is_none() {
            poll.until(self.probe_at);
        }
    }

    fn handle(&mut self, received: &Received) {
        if matches!(received.order, ToChild::CheckBookmarks | ToChild::Reopen) {
            self.inputs.iter_mut().for_each(TailInput::check_paths);
        }
    }

    fn finish(&mut self, out: &mut Downstream, drain: &Drain) -> Result<()> {
        let deadline = Instant::now() + drain.budget / 2;
        self.inputs.iter_mut().for_each(|input| input.finish(deadline, out));
        Ok(())
    }
}
