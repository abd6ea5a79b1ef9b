//! Handler programs, which the supervisor starts for an output, outside that output's sandbox.
//!
//! Only the output holds a handler's input, so the handler sees its end as soon as the output closes it or dies.
//! One that then stays gets TERM, and later KILL, with its whole process group.

mod dead_letters;
mod launch;
mod note;
mod remarks;
mod warden;

use std::collections::HashMap;
use std::io;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill, killpg};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;
use ringlog_plan::{Destination, HandlerProtocol, ProcessId, ProgramTarget};
use ringlog_sys::poll::PollSet;

use super::Supervisor;
use super::children::Slot;
use super::services::{Granted, not_assigned};
pub(super) use remarks::origin_of;
use remarks::{Errors, Remarks};
use ringlog_ipc::handlers::HandlerRequest;
use ringlog_ipc::{Assignment, Ticket};
use ringlog_sys::safe_path::SafePath;
use warden::Warden;

/// The time from closing its input to TERM, for a handler that has failed.
const FAILED_GRACE: Duration = Duration::from_millis(200);
/// The time from TERM to KILL. A stop waits as long again for one that is stuck in the kernel.
const TERM_GRACE: Duration = Duration::from_millis(500);
const PIPE_BYTES: usize = 64 << 10;

#[derive(Default)]
pub struct Handlers {
    running: Vec<Handler>,
    /// Starts that wait for a predecessor to go, since it may still be working on earlier lines.
    waiting: Vec<(Seat, Ticket)>,
    /// One for each account that has handlers.
    wardens: Vec<Warden>,
    remarks: Remarks,
    /// How each output's last handler ended, until the output has been told.
    endings: HashMap<String, String>,
    buffer: Vec<u8>,
    /// Handlers that give no answers write to the supervisor's standard output.
    pub share_stdout: bool,
    /// A stop gives each handler its whole time-out to finish.
    pub unhurried: bool,
}

/// A place in the pool of one assignment of one process.
struct Seat {
    owner: Pid,
    assignment: Rc<Assignment>,
    output: String,
    number: u32,
    target: ProgramTarget,
}

struct Handler {
    pid: Pid,
    seat: Seat,
    errors: Errors,
    /// Kept open, so that an answer which nobody awaits any more does not kill it.
    _answers: Option<OwnedFd>,
    /// Once its input has closed: the next signal for it, and when.
    doom: Option<(Option<Signal>, Instant)>,
}

impl Seat {
    fn of(slot: &Slot, output: String, number: u32) -> Option<Self> {
        let Destination::Program(target) = &slot.assignment.output(&output)?.to else { return None };
        let (owner, assignment) = (slot.process.as_ref()?.pid, slot.assignment.clone());
        (number < target.handlers).then(|| Seat { owner, assignment, output, number, target: target.clone() })
    }

    /// The time from the end of its handler's input to TERM.
    fn grace(&self, patient: bool) -> Duration {
        self.target.close_timeout.max(if patient { self.target.timeout } else { Duration::ZERO })
    }

    fn belongs_to(&self, slot: &Slot) -> bool {
        Rc::ptr_eq(&slot.assignment, &self.assignment) && slot.process.as_ref().is_some_and(|p| p.pid == self.owner)
    }

    fn in_same_pool(&self, other: &Seat) -> bool {
        self.owner == other.owner && Rc::ptr_eq(&self.assignment, &other.assignment) && self.output == other.output
    }

    fn is(&self, other: &Seat) -> bool {
        self.in_same_pool(other) && self.number == other.number
    }
}

impl Handler {
    /// Its input has closed. A later call can only shorten the grace.
    fn dismiss(&mut self, grace: Duration) {
        let at = Instant::now() + grace;
        if self.doom.is_none_or(|(signal, due)| signal == Some(Signal::SIGTERM) && at < due) {
            self.doom = Some((Some(Signal::SIGTERM), at));
        }
    }

    fn signal_if_due(&mut self, remarks: &mut Remarks) {
        let Some((Some(signal), _)) = self.doom.filter(|(_, due)| *due <= Instant::now()) else { return };
        remarks.make(&self.seat.output, &format!("did not exit at the end of its input, and gets {signal}"));
        // It has no group yet if it hangs before its `exec`.
        let _ = killpg(self.pid, signal).or_else(|_| kill(self.pid, signal));
        self.doom = Some(((signal == Signal::SIGTERM).then_some(Signal::SIGKILL), Instant::now() + TERM_GRACE));
    }
}

impl Handlers {
    pub fn register(&self, poll: &mut PollSet) {
        for handler in &self.running {
            handler.errors.register(poll);
            if let Some((Some(_), due)) = handler.doom {
                poll.until(due);
            }
        }
    }

    /// Called after every sleep.
    pub fn attend(&mut self) {
        for handler in &mut self.running {
            handler.errors.read(false, &mut self.buffer, &handler.seat.output, &mut self.remarks);
            handler.signal_if_due(&mut self.remarks);
        }
    }

    fn start(&mut self, seat: Seat) -> Granted<Option<String>> {
        self.buffer.resize(PIPE_BYTES, 0);
        let warden = self.warden_for(&seat.target)?;
        let launch::Launched { pid, input, answers, errors } = launch::launch(&seat.target, self.share_stdout)?;
        self.wardens[warden].add(pid, seat.target.close_timeout);
        // Without the copy, a late answer costs the handler a SIGPIPE, and its line is sent again as it would be anyway.
        let kept = answers.as_ref().and_then(|answers| answers.try_clone().ok());
        let ending = self.endings.remove(&seat.output);
        self.running.push(Handler { pid, seat, errors: Errors::new(errors), _answers: kept, doom: None });
        Ok((ending, [input].into_iter().chain(answers).collect()))
    }

    fn warden_for(&mut self, target: &ProgramTarget) -> io::Result<usize> {
        if let Some(index) = self.wardens.iter().position(|warden| warden.user == target.user) {
            return Ok(index);
        }
        let warden = Warden::start(&target.user)?;
        self.running
            .iter()
            .filter(|other| other.seat.target.user == target.user)
            .for_each(|h| warden.add(h.pid, h.seat.target.close_timeout));
        self.wardens.push(warden);
        Ok(self.wardens.len() - 1)
    }

    fn ended(&mut self, status: WaitStatus) {
        self.wardens.retain(|warden| Some(warden.pid) != status.pid());
        let Some(mut handler) = self.running.extract_if(.., |h| Some(h.pid) == status.pid()).next() else { return };
        // Whatever it left behind would hold its pipes open.
        let _ = killpg(handler.pid, Signal::SIGKILL);
        self.wardens.iter().for_each(|warden| warden.remove(handler.pid));
        let output = &handler.seat.output;
        handler.errors.read(true, &mut self.buffer, output, &mut self.remarks);
        let ending = match status {
            WaitStatus::Exited(_, code) => format!("exited with status {code}"),
            WaitStatus::Signaled(_, signal, _) => format!("was killed by {signal}"),
            _ => return,
        };
        if !matches!(status, WaitStatus::Exited(_, 0)) {
            self.remarks.make(output, &ending);
        }
        let words = handler.errors.last_line.map(|line| format!(" after saying: {line}")).unwrap_or_default();
        self.endings.insert(handler.seat.output, ending + &words);
    }

    fn dismiss_orphans(&mut self, is_orphan: impl Fn(&Seat) -> bool) {
        self.waiting.retain(|(seat, _)| !is_orphan(seat));
        for handler in self.running.iter_mut().filter(|handler| is_orphan(&handler.seat)) {
            // Without answers, lines that count as delivered may still be in its hands.
            let patient = self.unhurried || handler.seat.target.protocol == HandlerProtocol::NoAck;
            handler.dismiss(handler.seat.grace(patient));
        }
    }
}

impl Supervisor {
    pub(super) fn handle_handler_request(&mut self, slot: usize, ticket: Ticket, request: HandlerRequest) {
        match request {
            HandlerRequest::Start { output, seat } => {
                let Some(seat) = Seat::of(&self.slots[slot], output, seat) else {
                    return self.answer::<()>(slot, ticket, Err(not_assigned()));
                };
                self.handlers.waiting.retain(|(other, _)| !other.is(&seat));
                self.handlers.waiting.push((seat, ticket));
                self.start_waiting_handlers();
            }
            HandlerRequest::End { output, seat, fault } => {
                let Some(seat) = Seat::of(&self.slots[slot], output, seat) else { return };
                self.handlers.remarks.make(&seat.output, &format!("{fault}, and is replaced"));
                self.handlers.running.iter_mut().filter(|h| h.seat.is(&seat)).for_each(|h| h.dismiss(FAILED_GRACE));
            }
            HandlerRequest::OpenDeadLetters { output } => {
                let seat = Seat::of(&self.slots[slot], output, 0);
                self.serve(slot, ticket, |_| dead_letters::open(&seat.ok_or_else(not_assigned)?.target.dead_letters));
            }
            HandlerRequest::OpenNote { output, new } => {
                let (seat, state_dir) = (Seat::of(&self.slots[slot], output, 0), self.plan.settings.state_dir.clone());
                self.serve(slot, ticket, |_| note::open(&state_dir, &seat.ok_or_else(not_assigned)?.output, new));
            }
            HandlerRequest::RemoveNote { output, keep } => {
                let (seat, state_dir) = (Seat::of(&self.slots[slot], output, 0), self.plan.settings.state_dir.clone());
                self.serve(slot, ticket, |_| note::remove(&state_dir, &seat.ok_or_else(not_assigned)?.output, keep));
            }
        }
    }

    fn start_waiting_handlers(&mut self) {
        let slots = &self.slots;
        self.handlers.dismiss_orphans(|seat| !slots.iter().any(|slot| seat.belongs_to(slot)));
        for (seat, ticket) in std::mem::take(&mut self.handlers.waiting) {
            let precedes = |old: &Seat| old.is(&seat) || (old.output == seat.output && !old.in_same_pool(&seat));
            if self.handlers.running.iter().any(|handler| precedes(&handler.seat)) {
                self.handlers.waiting.push((seat, ticket));
            } else if let Some(slot) = self.slots.iter().position(|slot| seat.belongs_to(slot)) {
                let pipes = self.handlers.start(seat);
                self.answer(slot, ticket, pipes);
            }
        }
    }

    /// A process that is neither a child nor a helper has been reaped.
    pub(super) fn handler_ended(&mut self, status: WaitStatus) {
        self.handlers.ended(status);
        self.start_waiting_handlers();
    }

    /// A child has been reaped, whose handlers are of no more use.
    pub(super) fn handlers_orphaned(&mut self, owner: &ProcessId) {
        self.handlers.dismiss_orphans(|seat| seat.assignment.process.id == *owner);
    }

    /// Called on every tick.
    pub(super) fn tick_handlers(&mut self) {
        self.start_waiting_handlers();
        let handlers = &mut self.handlers;
        handlers.remarks.sum_up(false);
        handlers.wardens.retain(|warden| handlers.running.iter().any(|h| h.seat.target.user == warden.user));
        let is_warded = |h: &&Handler| handlers.wardens.iter().any(|warden| warden.user == h.seat.target.user);
        if let Some(target) = handlers.running.iter().find(|h| !is_warded(h)).map(|h| h.seat.target.clone()) {
            // The next tick tries again.
            let _ = handlers.warden_for(&target);
        }
    }

    /// Called once, when the supervisor is about to exit.
    pub(super) fn end_handlers(&mut self) {
        let handlers = &mut self.handlers;
        for handler in &mut handlers.running {
            handler.dismiss(handler.seat.grace(handlers.unhurried));
        }
        let is_stuck = |handler: &Handler| matches!(handler.doom, Some((None, due)) if due <= Instant::now());
        while !handlers.running.iter().all(is_stuck) {
            std::thread::sleep(Duration::from_millis(2));
            handlers.attend();
            let ended = |handler: &Handler| waitpid(handler.pid, Some(WaitPidFlag::WNOHANG)).ok();
            handlers.running.iter().filter_map(ended).collect::<Vec<_>>().into_iter().for_each(|s| handlers.ended(s));
        }
        for warden in handlers.wardens.drain(..) {
            let _ = kill(warden.pid, Signal::SIGKILL).and_then(|()| waitpid(warden.pid, None));
        }
        handlers.remarks.sum_up(true);
    }
}

/// Renames a stored file that cannot be used, and returns its new name.
fn set_aside(entry: &SafePath) -> io::Result<String> {
    let mut name = entry.name.clone();
    name.push(format!(".unreadable.{}", ringlog_sys::clock::now()));
    nix::fcntl::renameat(&entry.dir, &*entry.name, &entry.dir, &*name)?;
    Ok(name.to_string_lossy().into_owned())
}
