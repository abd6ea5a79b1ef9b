//! Going from one plan to the next. A start comes from no plan, and a stop goes to none.
//!
//! Children whose assignment changes drain from left to right. Each finishes what was queued under the old plan,
//! so every message is routed wholly by one plan, and a successor starts as soon as it cannot overtake anything.

use std::collections::HashSet;
use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use ringlog_config::plan::{Plan, ProcessId, ReaderLoop, Role};

use super::children::{Duty, Slot};
use super::sources::Sources;
use super::{Supervisor, assign, privileges};
use crate::child::same_confinement;
use crate::protocol::{Assignment, Content, Drain, Ending, Order};

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
enum Stage {
    Begin,
    Readers,
    Workers,
    Outputs,
}

pub struct Changeover {
    stage: Stage,
    started_at: Instant,
    budget: Duration,
    /// When the stage's stragglers are killed.
    pub deadline: Instant,
    leaving: HashSet<ProcessId>,
    arriving: Vec<Assignment>,
    /// Held until the old readers are done with them.
    old_sources: Sources,
    is_stop: bool,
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

    /// The next stage, and the share of the budget by whose end it must be over. The rest is for saving the backlog.
    fn next(self) -> Option<(Stage, f64)> {
        match self {
            Stage::Begin => Some((Stage::Readers, 0.55)),
            Stage::Readers => Some((Stage::Workers, 0.7)),
            Stage::Workers => Some((Stage::Outputs, 0.9)),
            Stage::Outputs => None,
        }
    }
}

impl Supervisor {
    /// Reads the config again. Files are reopened whatever comes of it.
    pub(super) fn reload(&mut self) -> Result<()> {
        if self.is_stopping() {
            bail!("the daemon is stopping");
        }
        self.broadcast(&Order::Reopen);
        if self.changeover.is_some() {
            self.reload_again = true;
            return Ok(());
        }
        let result = (self.replan)().and_then(|plan| {
            let (old, new) = (&self.plan.settings, &plan.settings);
            if (&old.run_dir, &old.state_dir) != (&new.run_dir, &new.state_dir) {
                bail!("changing `run_dir` or `state_dir` needs a restart");
            }
            privileges::check_reload(&plan)?;
            let sources = self.sources.prepare(&plan)?;
            self.adopt(plan, sources)
        });
        match &result {
            Ok(()) => {
                self.ledger.reloads += 1;
                tracing::info!("reloaded the config");
            }
            Err(error) => {
                tracing::error!("the config was refused, and the old one stays in force:");
                format!("{error:#}").lines().for_each(|line| tracing::error!("{line}"));
            }
        }
        result
    }

    /// Begins the change to `plan`. An error leaves the old one in force.
    pub(super) fn adopt(&mut self, plan: Plan, sources: Sources) -> Result<()> {
        let names: Vec<String> = plan.queues.iter().map(|queue| self.queues.provide(queue)).collect::<Result<_>>()?;
        if let Some((_, name)) =
            plan.queues.iter().zip(&names).find(|(queue, _)| queue.producer.role == Role::Supervisor)
        {
            self.diagnostics.attach(&self.queues, name)?;
        }
        let mut arriving = assign::assignments(&plan, &names, &self.queues);
        let mut leaving = HashSet::new();
        for slot in &self.slots {
            let same_sources = self.sources.same_for(&sources, slot.id(), &slot.assignment.process.inputs);
            if arriving.extract_if(.., |new| same_sources && *new == *slot.assignment).count() == 0 {
                leaving.insert(slot.id().clone());
            }
        }
        let known = if self.starting_until.is_some() { &[][..] } else { &self.plan.warnings };
        plan.warnings.iter().filter(|warning| !known.contains(warning)).for_each(|warning| tracing::warn!("{warning}"));
        let old_sources = std::mem::replace(&mut self.sources, sources);
        self.plan = plan;
        self.begin_changeover(leaving, arriving, old_sources, self.plan.settings.drain_timeout);
        Ok(())
    }

    pub(super) fn stop(&mut self) {
        self.stop_within(self.plan.settings.drain_timeout);
    }

    pub(super) fn stop_at_end_of_input(&mut self) {
        self.stop();
    }

    /// Drains every child, and then ends the loop.
    pub(super) fn stop_within(&mut self, budget: Duration) {
        if self.is_stopping() {
            return;
        }
        tracing::info!("stopping");
        self.diagnostics.flush();
        // A reload under way is cut short: what has not started yet is started only to drain.
        let (arriving, old_sources) =
            self.changeover.take().map(|old| (old.arriving, old.old_sources)).unwrap_or_default();
        let mut leaving: HashSet<ProcessId> = self.slots.iter().map(|slot| slot.id().clone()).collect();
        for slot in self.slots.iter_mut().filter(|slot| matches!(slot.duty, Duty::Done)) {
            slot.kill("the daemon is stopping");
        }
        let absent = arriving.into_iter().filter(|new| leaving.insert(new.process.id.clone()));
        self.slots.extend(absent.map(Slot::new));
        self.sources.refuse_local_senders();
        self.begin_changeover(leaving, Vec::new(), old_sources, budget);
        self.changeover.iter_mut().for_each(|changeover| changeover.is_stop = true);
    }

    pub(super) fn is_stopping(&self) -> bool {
        self.changeover.as_ref().is_some_and(|changeover| changeover.is_stop)
    }

    /// An input's descriptor for a reader, which may be one that is still draining under the old plan.
    pub(super) fn source_for(&self, reader: &ProcessId, input: &str) -> Option<BorrowedFd<'_>> {
        let old = self.changeover.as_ref().filter(|changeover| changeover.leaving.contains(reader));
        old.and_then(|changeover| changeover.old_sources.descriptor(reader, input))
            .or(self.sources.descriptor(reader, input))
    }

    fn begin_changeover(
        &mut self,
        leaving: HashSet<ProcessId>,
        arriving: Vec<Assignment>,
        old_sources: Sources,
        budget: Duration,
    ) {
        let (now, stage) = (Instant::now(), Stage::Begin);
        self.changeover = Some(Changeover {
            stage,
            started_at: now,
            budget,
            deadline: now,
            leaving,
            arriving,
            old_sources,
            is_stop: false,
        });
    }

    pub(super) fn advance_changeover(&mut self) {
        while let Some(mut changeover) = self.changeover.take() {
            if !self.stage_is_over(&mut changeover) {
                return self.changeover = Some(changeover);
            }
            let over = changeover.stage;
            if let Some((stage, share)) = over.next() {
                changeover.stage = stage;
                changeover.deadline = changeover.started_at + changeover.budget.mul_f64(share);
                // Limits are taken before any successor adds to the queues.
                self.order_stage_to_drain(&changeover);
            }
            for assignment in
                changeover.arriving.extract_if(.., |new| Stage::awaited_by(new) <= over).collect::<Vec<_>>()
            {
                changeover.leaving.remove(&assignment.process.id);
                self.install(assignment);
            }
            if over != Stage::Outputs {
                self.changeover = Some(changeover);
            } else if changeover.is_stop {
                self.changeover = Some(changeover);
                return self.outcome = Some(Ok(()));
            } else {
                drop(changeover);
                self.finish_changeover();
            }
        }
    }

    fn stage_is_over(&mut self, changeover: &mut Changeover) -> bool {
        let in_stage =
            |slot: &&mut Slot| changeover.leaving.contains(slot.id()) && Stage::of(slot.id().role) == changeover.stage;
        let mut busy: Vec<&mut Slot> =
            self.slots.iter_mut().filter(in_stage).filter(|slot| !matches!(slot.duty, Duty::Done)).collect();
        if changeover.deadline <= Instant::now() {
            for mut slot in busy.drain(..) {
                tracing::warn!("{} did not drain in time, and was killed; what it had queued is kept", slot.id());
                self.ledger.forced_a_stop = true;
                super::children::dismiss(&mut slot, &mut self.ledger);
            }
        }
        busy.is_empty()
    }

    fn order_stage_to_drain(&mut self, changeover: &Changeover) {
        let in_stage =
            |slot: &&mut Slot| changeover.leaving.contains(slot.id()) && Stage::of(slot.id().role) == changeover.stage;
        for slot in self.slots.iter_mut().filter(in_stage) {
            let old = &slot.assignment;
            let successor = changeover.arriving.iter().find(|new| new.process.id == old.process.id);
            let keeps_connections = |new: &Assignment| {
                [&old.process, &new.process].iter().all(|process| process.reader_loop == Some(ReaderLoop::Epoll))
                    && same_confinement(old, new)
            };
            let ending = match successor {
                Some(new) if keeps_connections(new) => Ending::Reassigned,
                // A socket that no reader takes over is about to close.
                _ if changeover.is_stop || old.process.inputs.iter().any(|input| self.plan.input(input).is_none()) => {
                    Ending::Shutdown
                }
                _ => Ending::Replaced,
            };
            let is_taken_over =
                |name: &String| changeover.arriving.iter().any(|new| new.takes.iter().any(|queue| queue.name == *name));
            let limits = old.takes.iter().map(|queue| match &queue.content {
                // A backlog for one output suits its successor just as well, and could take long.
                Content::Records(_) if is_taken_over(&queue.name) => 0,
                _ => self.queues.get(&queue.name).map_or(0, |stored| stored.fill().published),
            });
            let budget = changeover.deadline.saturating_duration_since(Instant::now());
            slot.order_drain(Drain { ending, budget, limits: limits.collect() });
        }
    }

    /// Puts an assignment into its slot. A reader that has paused gets it at once.
    fn install(&mut self, assignment: Assignment) {
        let mut slot = Slot::new(assignment);
        let Some(index) = self.slots.iter().position(|old| old.id() == slot.id()) else { return self.slots.push(slot) };
        let old = &mut self.slots[index];
        let paused = old.process.take();
        (slot.restarts, slot.last_exit) = (old.restarts, old.last_exit.take());
        self.slots[index] = slot;
        if let Some(process) = paused {
            self.ledger.absorb(&process.page);
            self.assign(index, Ok((process.pid, process.channel)));
        }
    }

    fn finish_changeover(&mut self) {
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
        let taken =
            |name: &String| self.slots.iter().any(|slot| slot.assignment.takes.iter().any(|queue| queue.name == *name));
        for (name, stored) in self.queues.iter().filter(|(name, _)| !taken(name)) {
            let bytes = stored.fill().ring_bytes + stored.fill().spool_bytes;
            tracing::warn!(
                "keeping queue {name} ({bytes} bytes), whose output is not in this config; see `ringlogctl spool list`"
            );
        }
        let again = std::mem::take(&mut self.reload_again).then(|| self.reload());
        self.changeover_finished(again);
    }

    /// Removes the queues of earlier configs once they are empty.
    pub(super) fn remove_drained_queues(&mut self) {
        let takes = self.slots.iter().flat_map(|slot| &slot.assignment.takes);
        let planned: HashSet<&String> =
            takes.filter(|queue| queue.carries.is_some()).map(|queue| &queue.name).collect();
        let drained = self.queues.iter().filter(|(name, stored)| !planned.contains(name) && stored.fill().is_empty());
        for name in drained.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            self.queues.remove(&name);
        }
    }
}
