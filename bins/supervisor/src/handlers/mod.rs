//! Handler programs, which run for an output, outside that output's sandbox.
//!
//! Only the output holds a handler's input, so the handler sees its end as soon as the output closes it or dies.
//! One that then stays gets TERM, and later KILL, with its whole process group.

mod launchers;
mod reapers;

use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::rc::Rc;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill, killpg};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;
use reapers::{Reaper, warn};
use ringlog_ipc::handlers::HandlerLog;
use ringlog_ipc::helper::{Granted, ToReaper};
use ringlog_ipc::{Assignment, Ticket, wire};
use ringlog_plan::{Account, Destination, HandlerProtocol, ProgramTarget};
use ringlog_sys::poll::PollSet;

use crate::children::Slot;
use crate::daemon::Daemon;

/// The time from closing its input to TERM, for a handler that has failed.
const FAILED_GRACE: Duration = Duration::from_millis(200);
/// The time from TERM to KILL. A stop waits as long again for one that is stuck in the kernel.
const TERM_GRACE: Duration = Duration::from_millis(500);
/// So many requests fit a launcher's channel.
const MAX_LAUNCHING: usize = 16;
const LAST_LINE_TIMEOUT: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Handlers {
    /// Starts that wait for a predecessor to go, since it may still be working on earlier lines.
    waiting: Vec<(HandlerSlot, Ticket)>,
    launching: Vec<Launching>,
    running: Vec<Handler>,
    ended: Vec<Ended>,
    /// By output: how its last handler ended, until the output has been told.
    endings: HashMap<String, String>,
    log: HandlerLog,
    pub launchers: launchers::Launchers,
    reapers: Vec<Reaper>,
    /// Handlers that give no answers write to the supervisor's standard output.
    pub shares_stdout: bool,
    /// A stop gives each handler its whole time-out to finish.
    pub unhurried: bool,
}

/// A place in the pool of one assignment of one process.
pub struct HandlerSlot {
    owner: Pid,
    assignment: Rc<Assignment>,
    output: String,
    number: u32,
    target: ProgramTarget,
}

struct Handler {
    pid: Pid,
    slot: HandlerSlot,
    /// Only a reaper reads it.
    stderr: OwnedFd,
    /// Kept open, so that an answer which nobody awaits any more does not kill it.
    _answers: Option<OwnedFd>,
    /// Once its input has closed: the next signal for it, and when.
    kill_at: Option<(Option<Signal>, Instant)>,
}

/// A start that a launcher has been asked for.
struct Launching {
    slot: HandlerSlot,
    ticket: Ticket,
    request: launchers::Pending,
}

/// A handler whose last line its reaper has yet to give.
struct Ended {
    pid: Pid,
    output: String,
    text: String,
    is_failure: bool,
    due: Instant,
}

impl HandlerSlot {
    pub fn of(slot: &Slot, output: String, number: u32) -> Option<Self> {
        let Destination::Program(target) = slot.assignment.destination(&output)? else { return None };
        Some(HandlerSlot {
            owner: slot.pid()?,
            assignment: slot.assignment.clone(),
            output,
            number,
            target: target.clone(),
        })
    }

    /// The time from the end of its handler's input to TERM.
    fn grace(&self, unhurried: bool) -> Duration {
        self.target.close_timeout.max(if unhurried { self.target.timeout } else { Duration::ZERO })
    }

    fn owner<'a>(&self, daemon: &'a Daemon) -> Option<&'a Slot> {
        daemon
            .children
            .iter()
            .find(|slot| Rc::ptr_eq(&slot.assignment, &self.assignment) && slot.pid() == Some(self.owner))
    }

    fn in_same_pool(&self, other: &HandlerSlot) -> bool {
        self.owner == other.owner && Rc::ptr_eq(&self.assignment, &other.assignment) && self.output == other.output
    }

    fn is(&self, other: &HandlerSlot) -> bool {
        self.in_same_pool(other) && self.number == other.number
    }
}

impl Handler {
    /// Its input has closed. A later call can only shorten the grace.
    fn dismiss(&mut self, grace: Duration) {
        let at = Instant::now() + grace;
        if self.kill_at.is_none_or(|(signal, due)| signal == Some(Signal::SIGTERM) && at < due) {
            self.kill_at = Some((Some(Signal::SIGTERM), at));
        }
    }

    fn is_stuck(&self) -> bool {
        matches!(self.kill_at, Some((None, due)) if due <= Instant::now())
    }

    fn introduce_to(&self, reaper: &mut Reaper) {
        let (output, close_timeout) = (self.slot.output.clone(), self.slot.target.close_timeout);
        reaper.send(&ToReaper::Started { pid: self.pid.as_raw(), output, close_timeout }, &[self.stderr.as_fd()]);
    }
}

impl Handlers {
    pub fn ask_for(&mut self, slot: HandlerSlot, ticket: Ticket) {
        self.waiting.retain(|(other, _)| !other.is(&slot));
        self.waiting.push((slot, ticket));
    }

    /// The slot's handler has failed in this way, and its pipe is closed.
    pub fn replace(&mut self, slot: &HandlerSlot, fault: &str) {
        self.log.add(&slot.output, &format!("{fault}, and is replaced"), warn);
        self.running.iter_mut().filter(|handler| handler.slot.is(slot)).for_each(|h| h.dismiss(FAILED_GRACE));
    }

    pub fn register(&self, poll: &mut PollSet) {
        self.reapers.iter().filter(|reaper| !reaper.is_gone).for_each(|reaper| _ = poll.readable(&reaper.channel));
        self.launching.iter().for_each(|start| _ = poll.readable(&start.request.reply));
        self.running.iter().flat_map(|h| h.kill_at).filter(|next| next.0.is_some()).for_each(|(_, at)| poll.until(at));
    }

    /// Called after every sleep.
    pub fn attend(&mut self, daemon: &Daemon) {
        self.take_launched(daemon);
        self.read_reapers();
        self.waiting.retain(|(slot, _)| slot.owner(daemon).is_some());
        for handler in self.running.iter_mut().filter(|handler| handler.slot.owner(daemon).is_none()) {
            // Without answers, lines that count as delivered may still be in its hands.
            let unhurried = self.unhurried || handler.slot.target.protocol == HandlerProtocol::NoAck;
            handler.dismiss(handler.slot.grace(unhurried));
        }
        self.signal_those_due();
        for (slot, ticket) in std::mem::take(&mut self.waiting) {
            let mut others = self.running.iter().map(|h| &h.slot).chain(self.launching.iter().map(|start| &start.slot));
            if others.any(|old| old.is(&slot) || old.output == slot.output && !old.in_same_pool(&slot))
                || self.ended.iter().any(|ended| ended.output == slot.output)
                || self.launching.len() >= MAX_LAUNCHING
            {
                self.waiting.push((slot, ticket));
                continue;
            }
            match self.launch(daemon, &slot.target) {
                Ok(request) => self.launching.push(Launching { slot, ticket, request }),
                Err(error) if let Some(owner) = slot.owner(daemon) => owner.refuse(ticket, error),
                Err(_) => {}
            }
        }
    }

    pub fn tick(&mut self, daemon: &Daemon) {
        self.log.sum_up(false, warn);
        self.launchers.keep_a_spare(daemon);
        let planned = daemon.plan.outputs.iter().filter_map(|output| match &output.to {
            Destination::Program(target) => Some(&target.user),
            _ => None,
        });
        let users = Vec::from_iter(self.running.iter().map(|handler| handler.slot.target.user.clone()));
        self.reapers.retain(|r| !r.is_gone && (users.contains(&r.user) || planned.clone().any(|user| *user == r.user)));
        // The next tick tries again.
        users.iter().for_each(|user| _ = self.reaper_for(daemon, user));
    }

    /// Any process of the supervisor's has been reaped.
    pub fn process_ended(&mut self, daemon: &Daemon, status: WaitStatus) {
        self.take_launched(daemon);
        self.launchers.keep_a_spare(daemon);
        self.reapers.iter_mut().for_each(|reaper| _ = reaper.pid.take_if(|pid| Some(*pid) == status.pid()));
        let Some(handler) = self.running.extract_if(.., |h| Some(h.pid) == status.pid()).next() else { return };
        // Whatever it left behind would hold its pipes open.
        let _ = killpg(handler.pid, Signal::SIGKILL);
        let text = match status {
            WaitStatus::Signaled(_, signal, _) => format!("was killed by {signal}"),
            WaitStatus::Exited(_, code) => format!("exited with status {code}"),
            _ => return,
        };
        let reapers = self.reapers.iter_mut().filter(|reaper| reaper.user == handler.slot.target.user);
        reapers.for_each(|reaper| reaper.send(&ToReaper::Ended { pid: handler.pid.as_raw() }, &[]));
        let (is_failure, due) = (!matches!(status, WaitStatus::Exited(_, 0)), Instant::now() + LAST_LINE_TIMEOUT);
        self.ended.push(Ended { pid: handler.pid, output: handler.slot.output, text, is_failure, due });
    }

    /// Whether any that has lost its output has yet to end.
    pub fn are_leaving(&self) -> bool {
        self.running.iter().any(|handler| handler.kill_at.is_some() && !handler.is_stuck()) || !self.ended.is_empty()
    }

    /// Waits for every handler and reaper to end.
    pub fn end_all(&mut self, daemon: &Daemon) {
        self.launching.clear();
        self.running.iter_mut().for_each(|handler| handler.dismiss(handler.slot.grace(self.unhurried)));
        while self.are_leaving() {
            std::thread::sleep(Duration::from_millis(2));
            self.read_reapers();
            self.signal_those_due();
            let ended = self.running.iter().filter_map(|handler| waitpid(handler.pid, Some(WaitPidFlag::WNOHANG)).ok());
            Vec::from_iter(ended).into_iter().for_each(|status| self.process_ended(daemon, status));
        }
        self.reapers.drain(..).for_each(Reaper::finish);
        self.log.sum_up(true, warn);
    }

    fn launch(&mut self, daemon: &Daemon, target: &ProgramTarget) -> io::Result<launchers::Pending> {
        if let Some(name) = target.user.as_ref().and_then(|user| user.stands_in_for()) {
            return Err(io::Error::other(format!("there is no user {name:?} on this machine")));
        }
        self.reaper_for(daemon, &target.user)?;
        self.launchers.start(daemon)?;
        self.launchers.launch(target, self.shares_stdout.then_some(io::stdout().as_fd()))
    }

    fn take_launched(&mut self, daemon: &Daemon) {
        for start in std::mem::take(&mut self.launching) {
            let Some(launched) = self.launchers.outcome(&start.request) else {
                self.launching.push(start);
                continue;
            };
            let Launching { slot, ticket, request } = start;
            let owner = slot.owner(daemon);
            let pipes = launched.and_then(|(pid, pipes)| self.add(slot, pid, pipes));
            // If this fails, the handler's exit is logged as any other.
            pipes.iter().for_each(|_| _ = wire::send(&request.reply, &(), &[]));
            if let Some(owner) = owner {
                owner.answer(ticket, pipes);
            }
        }
    }

    /// Returns what its output is told: how the pool's last handler ended, and the new one's pipes.
    fn add(&mut self, slot: HandlerSlot, pid: Pid, mut pipes: Vec<OwnedFd>) -> Granted<Option<String>> {
        if pipes.len() != 2 + usize::from(slot.target.protocol != HandlerProtocol::NoAck) {
            // The kernel leaves out descriptors for which there is no room.
            return Err(nix::Error::EMFILE.into());
        }
        let (stderr, ending) = (pipes.remove(1), self.endings.remove(&slot.output));
        // Without the copy, a late answer costs the handler a SIGPIPE, and its line is sent again anyway.
        let _answers = pipes.get(1).and_then(|answers| answers.try_clone().ok());
        let handler = Handler { pid, slot, stderr, _answers, kill_at: None };
        self.reapers.iter_mut().filter(|r| r.user == handler.slot.target.user).for_each(|r| handler.introduce_to(r));
        self.running.push(handler);
        Ok((ending, pipes))
    }

    fn reaper_for(&mut self, daemon: &Daemon, user: &Option<Account>) -> io::Result<()> {
        self.reapers.retain(|reaper| !reaper.is_gone);
        if self.reapers.iter().all(|reaper| reaper.user != *user) {
            let mut reaper = Reaper::start(daemon, user)?;
            self.running.iter().filter(|h| h.slot.target.user == *user).for_each(|h| h.introduce_to(&mut reaper));
            self.reapers.push(reaper);
        }
        Ok(())
    }

    /// A handler's end is logged after its last line, or when its reaper has had time enough.
    fn read_reapers(&mut self) {
        let mut last_lines: HashMap<_, _> = self.reapers.iter_mut().flat_map(Reaper::read).collect();
        let over = Vec::from_iter(
            self.ended.extract_if(.., |it| last_lines.contains_key(&it.pid) || it.due <= Instant::now()),
        );
        for Ended { pid, output, text, is_failure, .. } in over {
            if is_failure {
                self.log.add(&output, &text, warn);
            }
            let words = last_lines.remove(&pid).flatten().map(|line| format!(" after saying: {line}"));
            self.endings.insert(output, text + &words.unwrap_or_default());
        }
    }

    fn signal_those_due(&mut self) {
        for handler in &mut self.running {
            let Some((Some(signal), _)) = handler.kill_at.filter(|(_, due)| *due <= Instant::now()) else { continue };
            self.log.add(
                &handler.slot.output,
                &format!("did not exit at the end of its input, and gets {signal}"),
                warn,
            );
            // It has no group yet if it hangs before its `exec`.
            let _ = killpg(handler.pid, signal).or_else(|_| kill(handler.pid, signal));
            handler.kill_at =
                Some(((signal == Signal::SIGTERM).then_some(Signal::SIGKILL), Instant::now() + TERM_GRACE));
        }
    }
}
