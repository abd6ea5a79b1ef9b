//! Going from one plan to the next. A start comes from no plan, a stop goes to none, and a restart to the same.
//!
//! Children whose assignment changes drain from left to right. Each finishes what was queued under the old plan,
//! so every message is routed wholly by one plan, and a successor starts as soon as it cannot overtake anything.

mod causes;
mod endings;

use std::collections::HashSet;
use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use ringlog_plan::{ProcessId, Role};

use super::children::{Duty, Slot};
use super::sources::Sources;
use super::{Supervisor, TICK, assign};
use ringlog_ipc::Assignment;

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
enum Stage {
    Begin,
    Readers,
    Workers,
    Outputs,
}

#[derive(Clone, Copy, PartialEq)]
enum Cause {
    Plan,
    Restart,
    /// A restart whose successors wait until the hold is released.
    Hold,
    /// A restart of both ends of some queues, whose spools move in between.
    Spools,
    Stop,
}

pub struct Changeover {
    cause: Cause,
    stage: Stage,
    started_at: Instant,
    budget: Duration,
    /// When the stage's stragglers are killed.
    pub deadline: Instant,
    leaving: HashSet<ProcessId>,
    arriving: Vec<Assignment>,
    /// Held until the old readers are done with them.
    old_sources: Sources,
    /// The inputs whose reader gets another socket or FIFO for them.
    renewed: HashSet<String>,
    /// The stored names of the plan's queues, or else those whose spools move.
    queues: Vec<String>,
    /// For whoever asked for the change.
    remarks: Vec<String>,
    /// A stop has been asked for meanwhile, to be over by then.
    stop_by: Option<Instant>,
}

impl Stage {
    fn of(role: Role) -> Self {
        match role {
            Role::Reader => Stage::Readers,
            Role::Worker => Stage::Workers,
            _ => Stage::Outputs,
        }
    }

    /// The stage that must be over before this assignment may start.
    fn awaited_by(assignment: &Assignment) -> Self {
        match &assignment.process {
            process if !process.outputs.is_empty() => Stage::Outputs,
            process if process.parses => Stage::Workers,
            process => Stage::of(process.id.role),
        }
    }

    fn next(self) -> Option<Stage> {
        match self {
            Stage::Begin => Some(Stage::Readers),
            Stage::Readers => Some(Stage::Workers),
            Stage::Workers => Some(Stage::Outputs),
            Stage::Outputs => None,
        }
    }

    /// The share of the budget by whose end it must be over. The rest is for saving the backlog.
    fn share(self) -> f64 {
        match self {
            Stage::Begin => 0.0,
            Stage::Readers => 0.55,
            Stage::Workers => 0.7,
            Stage::Outputs => 0.9,
        }
    }
}

impl Changeover {
    fn new(cause: Cause, leaving: HashSet<ProcessId>, arriving: Vec<Assignment>, budget: Duration) -> Self {
        let now = Instant::now();
        Changeover {
            cause,
            stage: Stage::Begin,
            started_at: now,
            budget,
            deadline: now,
            leaving,
            arriving,
            old_sources: Sources::default(),
            renewed: HashSet::new(),
            queues: Vec::new(),
            remarks: Vec::new(),
            stop_by: None,
        }
    }

    fn end_of_stage(&self) -> Instant {
        self.started_at + self.budget.mul_f64(self.stage.share())
    }

    fn drains_now(&self, slot: &Slot) -> bool {
        self.leaving.contains(slot.id()) && Stage::of(slot.id().role) == self.stage
    }

    fn is_holding(&self) -> bool {
        self.cause == Cause::Hold && self.stage == Stage::Outputs
    }
}

impl Supervisor {
    pub(super) fn is_stopping(&self) -> bool {
        self.changeover.as_ref().is_some_and(|change| change.cause == Cause::Stop || change.stop_by.is_some())
    }

    /// Whether the process that is to be held has ended.
    pub(super) fn is_held(&self) -> bool {
        let is_busy = |change: &Changeover, slot: &Slot| change.drains_now(slot) && !matches!(slot.duty, Duty::Done);
        let holding = self.changeover.as_ref().filter(|change| change.is_holding());
        holding.is_some_and(|change| !self.slots.iter().any(|slot| is_busy(change, slot)))
    }

    pub(super) fn changeover_remarks(&self) -> Vec<String> {
        self.changeover.iter().flat_map(|changeover| changeover.remarks.clone()).collect()
    }

    /// An input's descriptor for a reader, which may be one that is still draining under the old plan.
    pub(super) fn source_for(&self, reader: &ProcessId, input: &str) -> Option<BorrowedFd<'_>> {
        let old = self.changeover.as_ref().filter(|changeover| changeover.leaving.contains(reader));
        old.and_then(|changeover| changeover.old_sources.descriptor(reader, input))
            .or(self.sources.descriptor(reader, input))
    }

    pub(super) fn advance_changeover(&mut self) {
        while let Some(mut changeover) = self.changeover.take() {
            if !self.stage_is_over(&changeover) {
                return self.changeover = Some(changeover);
            }
            if changeover.is_holding() {
                changeover.deadline = Instant::now() + TICK;
                return self.changeover = Some(changeover);
            }
            let over = changeover.stage;
            match (over, changeover.cause) {
                (Stage::Readers, Cause::Stop) => self.sources.refuse_connections(&Sources::default()),
                (Stage::Readers, _) => changeover.old_sources.refuse_connections(&self.sources),
                _ => {}
            }
            if let Some(stage) = over.next() {
                changeover.stage = stage;
                changeover.deadline = changeover.end_of_stage();
                // What the stage before said as it ended is delivered too.
                self.diagnostics.flush();
                // Limits are taken before any successor adds to the queues.
                self.order_stage_to_drain(&changeover);
            }
            self.rearrange_queues(&mut changeover, over);
            let waits_for_all = changeover.cause == Cause::Spools;
            let is_due =
                |new: &mut Assignment| if waits_for_all { Stage::Outputs } else { Stage::awaited_by(new) } <= over;
            for assignment in changeover.arriving.extract_if(.., is_due).collect::<Vec<_>>() {
                changeover.leaving.remove(&assignment.process.id);
                self.install(assignment);
            }
            if over != Stage::Outputs {
                self.changeover = Some(changeover);
            } else if changeover.cause == Cause::Stop {
                self.changeover = Some(changeover);
                return self.outcome = Some(Ok(()));
            } else {
                drop(changeover.old_sources);
                self.finish_changeover(changeover.cause, changeover.stop_by);
            }
        }
    }

    fn stage_is_over(&mut self, changeover: &Changeover) -> bool {
        let is_busy = |slot: &&mut Slot| changeover.drains_now(slot) && !matches!(slot.duty, Duty::Done);
        let mut busy: Vec<&mut Slot> = self.slots.iter_mut().filter(is_busy).collect();
        if changeover.deadline <= Instant::now() {
            for slot in busy.drain(..) {
                tracing::warn!("{} did not drain in time, and was killed; what it had queued is kept", slot.id());
                super::children::dismiss(slot, &mut self.ledger);
            }
        }
        busy.is_empty()
    }

    /// Does what needs both ends of a queue to have ended.
    fn rearrange_queues(&mut self, changeover: &mut Changeover, over: Stage) {
        if changeover.cause == Cause::Plan && self.split_unused_queues(&changeover.queues) {
            for new in assign::assignments(&self.plan, &changeover.queues, &self.queues) {
                let known = changeover.arriving.iter_mut().find(|known| known.process.id == new.process.id);
                known.into_iter().for_each(|known| known.takes = new.takes.clone());
            }
        }
        if changeover.cause != Cause::Spools || over != Stage::Outputs {
            return;
        }
        if !self.slots.iter().any(|slot| slot.writes_files() && !matches!(slot.duty, Duty::Done)) {
            self.follow_waiting_lines();
        }
        for name in &changeover.queues {
            self.queues.move_spool(name).unwrap_or_else(|error| tracing::error!("cannot move spool {name}: {error}"));
        }
    }

    /// Returns whether it split any. `planned` are those of the plan.
    fn split_unused_queues(&mut self, planned: &[String]) -> bool {
        let is_unused = |name: &&String| !planned.contains(name) && !self.slots.iter().any(|slot| slot.uses(name));
        let unused: Vec<String> = self.queues.iter().map(|(name, _)| name).filter(is_unused).cloned().collect();
        unused
            .iter()
            .filter(|name| {
                self.queues
                    .get(name)
                    .and_then(|stored| crate::inheritance::parts(stored, &self.plan))
                    .is_some_and(|parts| self.queues.split(name, parts))
            })
            .count()
            > 0
    }

    /// Puts an assignment into its slot. A reader that has paused gets it at once.
    fn install(&mut self, assignment: Assignment) {
        for queue in &assignment.gives {
            if let Err(error) = self.queues.take_over_marks(&queue.name) {
                tracing::warn!("queue {} may repeat a few records of the one before it: {error}", queue.name);
            }
        }
        let mut slot = Slot::new(assignment);
        let Some(index) = self.slots.iter().position(|old| old.id() == slot.id()) else { return self.slots.push(slot) };
        let old = &mut self.slots[index];
        let paused = old.process.take();
        (slot.restarts, slot.last_exit) = (old.restarts, old.last_exit.take());
        self.slots[index] = slot;
        if let Some(process) = paused {
            self.ledger.absorb(&process.page, true);
            self.assign(index, Ok((process.pid, process.channel)));
        }
    }

    fn finish_changeover(&mut self, cause: Cause, stop_by: Option<Instant>) {
        self.slots.retain(|slot| !matches!(slot.duty, Duty::Done));
        self.slots.sort_by(|one, other| one.id().cmp(other.id()));
        let scratch: HashSet<String> = self
            .slots
            .iter()
            .flat_map(|slot| assign::scratch_files(&slot.assignment))
            .map(|(_, name, _)| name)
            .collect();
        self.queues.remove_scratch_except(|name| scratch.contains(name));
        self.remove_drained_queues();
        self.queues.plan_to_prune();
        if cause == Cause::Plan {
            self.announce_kept_queues();
        }
        let again = (std::mem::take(&mut self.reload_again) && stop_by.is_none()).then(|| self.reload());
        self.changeover_finished(again);
        if let Some(stop_by) = stop_by {
            self.begin_stop(stop_by.saturating_duration_since(Instant::now()));
        }
    }

    fn announce_kept_queues(&self) {
        let taken: HashSet<&String> =
            self.slots.iter().flat_map(|slot| &slot.assignment.takes).map(|queue| &queue.name).collect();
        for (name, stored) in self.queues.iter().filter(|(name, _)| !taken.contains(name)) {
            let bytes = stored.fill().ring_bytes + stored.fill().spool_bytes;
            tracing::warn!(
                "keeping queue {name} ({bytes} bytes), whose output is not in this config; see `ringlogctl spool list`"
            );
        }
        self.announce_kept_lines();
    }

    /// Removes the queues of earlier configs once they are empty.
    pub(super) fn remove_drained_queues(&mut self) {
        let takes = self.slots.iter().flat_map(|slot| &slot.assignment.takes);
        let planned: HashSet<&String> = takes.filter(|queue| !queue.inherited).map(|queue| &queue.name).collect();
        let drained = self.queues.iter().filter(|(name, stored)| !planned.contains(name) && stored.is_empty());
        for name in drained.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            self.queues.remove(&name);
        }
    }
}
