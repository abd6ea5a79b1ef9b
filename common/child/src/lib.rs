//! The main loop that every child runs: take an assignment, give up privileges, and run a role's loop.
//!
//! A child trusts the supervisor and nobody else. It may be killed at any instant, so it keeps nothing that
//! matters outside shared memory, and an error simply ends it.

mod batcher;
mod context;
mod delivery;
mod idle;
mod in_place;
mod in_queues;
mod link;
mod resolver;
mod sandbox;
mod senders;
mod shrinking;
mod tls_files;

use std::any::Any;
use std::os::fd::{AsFd, OwnedFd};
use std::process::ExitCode;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
pub use batcher::{Batcher, FRAME_BYTES, FRAME_ROOM, MessageSink, Sink};
pub use context::ChildContext;
pub use delivery::Delivery;
pub use idle::IdleStrategy;
use idle::{Idler, Next};
pub use in_place::InPlace;
pub use in_queues::InQueues;
pub use link::{Link, Received};
use nix::sys::prctl;
use nix::sys::signal::Signal;
use ringlog_ipc::{CANNOT_RUN, Drain, Ending, FromChild, NAME_PREFIX, SandboxPolicy};
use ringlog_sys::channel::Channel;
use ringlog_sys::poll::PollSet;
use ringlog_sys::privilege;
pub use sandbox::confine;
use shrinking::ShrinkTimer;
pub use tls_files::{Loaded, read_tls_file};

/// How long a busy child may leave the supervisor's messages unread.
const RECEIVE_INTERVAL: Duration = Duration::from_millis(2);

pub trait RoleLoop {
    /// Does a bounded amount of work without waiting for any, and returns how many records that was.
    fn step(&mut self) -> Result<usize>;

    /// Says what should end the sleep that is about to begin.
    fn register(&mut self, poll: &mut PollSet);

    /// A message that is not for this role is ignored.
    fn handle(&mut self, received: &Received);

    /// Called once. [`RoleLoop::step`] then goes on being called until [`RoleLoop::is_drained`].
    fn begin_drain(&mut self, drain: &Drain);

    fn is_drained(&mut self) -> bool;

    fn idle_strategy(&self) -> IdleStrategy {
        IdleStrategy::LingerOnRings
    }

    /// Gives back the memory that a burst took. False if some is still in use, so that it is to be asked again.
    fn shrink(&mut self) -> bool {
        true
    }

    fn hand_over(&mut self) -> Carried {
        None
    }
}

/// What a role keeps for the next assignment of its process: the connections that only a reader holds.
pub type Carried = Option<Box<dyn Any>>;

/// Starts the role that an assignment asks for.
pub type StartRole = fn(&mut ChildContext, Carried) -> Result<Box<dyn RoleLoop>>;

/// Runs as a child if this process was started as one.
pub fn run_if_child(start_role: StartRole) -> Option<ExitCode> {
    let name = std::env::args_os().next()?.into_string().ok().filter(|name| name.starts_with(NAME_PREFIX))?;
    let Ok(channel) = ringlog_sys::process::inherited_channel() else {
        eprintln!("{name}: only ringlogd's supervisor can start this role");
        return Some(ExitCode::FAILURE);
    };
    let channel = link::report_diagnostics_to(channel.into());
    let mut confined = false;
    Some(match serve(&name, channel, start_role, &mut confined) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("{error:#}");
            ExitCode::from(if confined { 1 } else { CANNOT_RUN })
        }
    })
}

fn serve(name: &str, channel: &'static Channel, start_role: StartRole, confined: &mut bool) -> Result<()> {
    let supervisor = nix::unistd::getppid();
    prctl::set_name(&std::ffi::CString::new(name)?)?;
    let mut child = ChildContext::receive(channel)?;
    if let Some(user) = &child.assignment.process.user {
        privilege::become_user(user.uid, user.gid)?;
    }
    privilege::renounce_privileges()?;
    // Changing uid clears this, so it comes afterwards.
    prctl::set_pdeathsig(Signal::SIGKILL)?;
    anyhow::ensure!(nix::unistd::getppid() == supervisor, "the supervisor has gone");
    // It stays open for the handler of SIGSYS, which can run at any time.
    let for_violations: &'static OwnedFd = Box::leak(Box::new(channel.as_fd().try_clone_to_owned()?));
    let sandbox = confine(&child.assignment, &child.descriptors, for_violations.as_fd());
    let sandbox = sandbox.context("cannot enter the sandbox")?;
    *confined = true;
    let reads_zones = SandboxPolicy::of(&child.assignment).zones;
    let mut carried = None;
    loop {
        let link = child.link.clone();
        let mut role = start_role(&mut child, carried)?;
        drop(child);
        link.report(&FromChild::Ready { sandbox: sandbox.clone() });
        if !run(&mut *role, &link)?.keeps_process() {
            return Ok(());
        }
        carried = role.hand_over();
        drop(role);
        link.locks.take();
        link.report(&FromChild::Paused);
        if reads_zones {
            // The files of named zones may have changed.
            jiff::tz::db().reset();
        }
        child = ChildContext::receive(channel)?;
    }
}

fn run(role: &mut dyn RoleLoop, link: &Rc<Link>) -> Result<Ending> {
    let (mut poll, mut idler, mut shrink_timer) = (PollSet::default(), Idler::new(Instant::now()), ShrinkTimer::new());
    let (mut ending, mut receive_at) = (None, Instant::now());
    let progress = link.page.progress();
    loop {
        link.beat();
        let now = Instant::now();
        if now >= receive_at {
            link.receive();
            receive_at = now + RECEIVE_INTERVAL;
        }
        while let Some(received) = link.next_message() {
            role.handle(&received);
        }
        if let (None, Some(drain)) = (ending, link.page.drain_order()) {
            role.begin_drain(&drain);
            ending = Some(drain.ending);
        }
        let records = role.step()?;
        progress.add(records as u64);
        link.senders.borrow_mut().tick(now);
        if let Some(ending) = ending.filter(|_| role.is_drained()) {
            link.senders.borrow_mut().report();
            return Ok(ending);
        }
        shrink_timer.tick(records, now, || role.shrink());
        match idler.after_step(records, now, role.idle_strategy()) {
            Next::Sleep if !link.arrived.take() => {}
            Next::Sleep | Next::Step => continue,
            Next::Linger(delay) => {
                std::thread::sleep(delay);
                continue;
            }
        }
        poll.clear();
        let channel = poll.readable(link.channel());
        let awaits_names = link.resolver.borrow().register(&mut poll);
        link.senders.borrow().register(&mut poll);
        shrink_timer.register(&mut poll);
        role.register(&mut poll);
        poll.wait()?;
        receive_at =
            Instant::now() + if poll.is_ready(channel) || awaits_names { Duration::ZERO } else { RECEIVE_INTERVAL };
    }
}
