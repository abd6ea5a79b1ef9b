//! The watchdog: kills a child whose loop stands still while work waits for it.

use std::time::Duration;

use nix::time::{clock_getcpuclockid, clock_gettime};
use nix::unistd::Pid;
use ringlog_plan::Source;
use ringlog_sys::poll::PollSet;

use super::Supervisor;
use super::children::{Duty, Running, Slot};
use ringlog_ipc::ToChild;

/// How much longer a child may take over a call that it has declared slow.
const SLOW_FACTOR: u32 = 30;

#[derive(Default)]
pub struct Stall {
    heartbeat: u64,
    /// Counted in ticks, so that time in which the supervisor itself did not run is held against nobody.
    length: Option<Duration>,
    /// The processor time that it had used when the stall began.
    used: Duration,
    /// Its page faults, and the stall's length when they last grew.
    faults: (Option<u64>, Duration),
    /// It was killed in the middle of a computation, and not of a wait, so a record may be the cause.
    pub was_computing: bool,
}

impl Supervisor {
    pub(super) fn check_for_stalls(&mut self) {
        let (tick, allowed) = (self.tick_length(), self.plan.settings.watchdog);
        for index in 0..self.slots.len() {
            let Some(process) = &mut self.slots[index].process else { continue };
            let heartbeat = process.page.heartbeat().get();
            if heartbeat != process.stall.heartbeat {
                process.stall = Stall { heartbeat, ..Stall::default() };
                continue;
            }
            let length = process.stall.length.map_or(Duration::ZERO, |length| length + tick);
            let mut limit = if process.page.slow().get() == 0 { allowed } else { allowed * SLOW_FACTOR };
            if !self.has_work_waiting(&self.slots[index]) {
                continue;
            }
            let slot = &mut self.slots[index];
            if let Some(Running { pid, stall, .. }) = &mut slot.process {
                // It fails only for a process that has just ended.
                let used = clock_getcpuclockid(*pid).and_then(clock_gettime).map_or(Duration::ZERO, Duration::from);
                stall.used = if length.is_zero() { used } else { stall.used };
                let (is_computing, faults) = (used > stall.used + length / 10, page_faults(*pid));
                stall.faults = if faults == stall.faults.0 { stall.faults } else { (faults, length) };
                // On a full btrfs, or in swap, each page can take long, and a successor would only begin again.
                if !is_computing && !stall.faults.1.is_zero() {
                    limit = limit.max(stall.faults.1 + allowed).min(allowed * SLOW_FACTOR);
                }
                (stall.length, stall.was_computing) = (Some(length), length >= limit && is_computing);
            }
            if length.is_zero() {
                // One that only sleeps, until a dead relay is due again, answers this with a beat.
                slot.order(&ToChild::Wake, &[]);
            } else if length >= limit {
                slot.kill(&format!("no progress for {:.1} s", length.as_secs_f64()));
            }
        }
    }

    fn has_work_waiting(&self, slot: &Slot) -> bool {
        let (assignment, Some(process)) = (&slot.assignment, &slot.process) else { return false };
        if matches!(slot.duty, Duty::Done) {
            return false;
        }
        let queued = |name: &String| self.queues.get(name).is_some_and(|queue| !queue.is_empty());
        // What comes on a connection, to a tailed file or for housekeeping cannot be seen from here.
        let unseen = super::ledger::open_connections(&process.page) > 0
            || assignment.process.id.role == ringlog_plan::Role::Housekeeping
            || assignment.read_inputs().any(|input| matches!(input.source, Source::Tail(_)));
        if unseen
            || !slot.is_ready()
            || matches!(slot.duty, Duty::Drain(_))
            || assignment.takes.iter().any(|q| queued(&q.name))
        {
            return true;
        }
        let mut poll = PollSet::default();
        for source in assignment.process.inputs.iter().filter_map(|input| self.source_for(slot.id(), input)) {
            poll.readable(source);
        }
        poll.at_most(Duration::ZERO);
        !assignment.process.inputs.is_empty() && poll.wait().unwrap_or(false)
    }
}

/// The minor and major ones together.
fn page_faults(pid: Pid) -> Option<u64> {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    stat.rsplit_once(") ")?.1.split(' ').skip(7).step_by(2).take(2).map(|count| count.parse::<u64>().ok()).sum()
}
