//! What begins a changeover: a reload, a pool's restart, a hold on a queue, or a stop.

use std::collections::{BTreeSet, HashSet};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use nix::sys::statvfs::{FsFlags, statvfs};
use ringlog_plan::{Plan, ProcessId, Role, WhenFull};

use super::{Cause, Changeover};
use crate::children::Slot;
use crate::ledger::open_connections;
use crate::sources::Sources;
use crate::{Supervisor, assign, privileges};
use ringlog_ipc::{Assignment, GivenQueue, OutputState, ToChild};

/// `drain_timeout` may be zero, to make a stop quick. That is no reason to kill a healthy child in a reload.
const MIN_BUDGET: Duration = Duration::from_secs(5);
/// The share of a stop's time in which a changeover that is under way must end.
const SHARE_BEFORE_STOP: f64 = 0.6;
/// The rings of earlier configs that one process may have to drain. Each holds memory and descriptors.
const MAX_OLD_RINGS: usize = 60;
/// More than a reader has in hand at a time.
const ROOM_TO_DRAIN: u64 = 4 << 20;

impl Supervisor {
    /// Reads the config again. Files are reopened whatever comes of it.
    pub(crate) fn reload(&mut self) -> Result<()> {
        if self.is_stopping() {
            bail!("the daemon is stopping");
        }
        self.broadcast(&ToChild::Reopen);
        if self.changeover.is_some() {
            self.reload_again = true;
            return Ok(());
        }
        self.lookout.repairs = 0;
        if let Err(error) = self.repair_run_dir() {
            tracing::error!("{error:#}");
        }
        let result = (self.replan)().and_then(|plan| {
            let (old, new) = (&self.plan.settings, &plan.settings);
            for (key, changed) in
                [("run_dir", old.run_dir != new.run_dir), ("state_dir", old.state_dir != new.state_dir)]
            {
                anyhow::ensure!(!changed, "changing `{key}` needs a restart");
            }
            privileges::check_reload(&plan)?;
            let sources = self.sources.prepare(&plan)?;
            self.adopt(plan, sources)
        });
        self.ledger.refusal = result.as_ref().err().map(|error| format!("{error:#}"));
        if let Some(refusal) = &self.ledger.refusal {
            tracing::error!("the config was refused, and the old one stays in force:");
            refusal.lines().for_each(|line| tracing::error!("{line}"));
            self.remove_drained_queues();
        } else {
            self.ledger.reloads += 1;
            tracing::info!("reloaded the config");
        }
        result
    }

    /// Begins the change to `plan`. An error leaves the old one in force.
    pub(crate) fn adopt(&mut self, plan: Plan, mut sources: Sources) -> Result<()> {
        let names = assign::provide_queues(&plan, &mut self.queues)?;
        let mut arriving = assign::assignments(&plan, &names, &self.queues);
        self.learn_host(&plan, &mut arriving);
        let old_rings = self.check_old_rings(&arriving)?;
        let mut leaving = HashSet::new();
        for slot in &self.slots {
            let same_sources = self.sources.same_for(&sources, slot.id(), &slot.assignment.process.inputs);
            let current = self.without_removed_queues(&slot.assignment);
            if arriving.extract_if(.., |new| same_sources && *new == current).count() == 0 {
                leaving.insert(slot.id().clone());
            }
        }
        self.check_room_to_drain(&leaving)?;
        self.check_room_to_regroup(&plan)?;
        if let Some((_, name)) =
            plan.queues.iter().zip(&names).find(|(queue, _)| queue.producer.role == Role::Supervisor)
        {
            self.diagnostics.attach(&self.queues, name)?;
        }
        let known = if self.starting_until.is_some() { &[][..] } else { &self.plan.warnings };
        let mut warnings: Vec<String> = plan.warnings.iter().filter(|new| !known.contains(new)).cloned().collect();
        warnings.extend(old_rings);
        let unchanged =
            |name: &String| plan.outputs.iter().any(|new| new.name == *name && self.plan.outputs.contains(new));
        self.ledger.last_errors.retain(|name, _| unchanged(name));
        self.plan = plan;
        let mut changeover = Changeover::new(Cause::Plan, leaving, arriving, self.budget());
        changeover.queues = names;
        warnings.append(&mut sources.repairs);
        changeover.renewed = self.renewed_inputs(&sources);
        self.sources.refuse_datagrams(&mut sources);
        changeover.old_sources = std::mem::replace(&mut self.sources, sources);
        warnings.extend(self.closing_connections(&changeover));
        warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        changeover.remarks = warnings.iter().map(|warning| format!("warning: {warning}")).collect();
        self.changeover = Some(changeover);
        Ok(())
    }

    /// Warns where a replaced ring joins those that wait for an unreachable output, and refuses too many of them.
    fn check_old_rings(&self, arriving: &[Assignment]) -> Result<Vec<String>> {
        let waiting = |assignment: &Assignment| {
            let old = assignment.takes.iter().filter(|queue| queue.inherited);
            old.filter(|queue| self.queues.get(&queue.name).is_some_and(|stored| !stored.is_empty())).count()
        };
        let mut warnings = Vec::new();
        for new in arriving {
            let Some(slot) = self.slots.iter().find(|slot| *slot.id() == new.process.id) else { continue };
            let (id, count) = (slot.id(), waiting(new));
            if count <= waiting(&slot.assignment) {
                continue;
            }
            anyhow::ensure!(
                count <= MAX_OLD_RINGS,
                "{id} would have more than {MAX_OLD_RINGS} old rings to drain; let them drain, or see `ringlogctl spool`"
            );
            let mut states = slot.process.iter().flat_map(|process| process.output_states.values());
            if states.any(|state| *state == OutputState::Unreachable) {
                warnings.push(format!("{id}: old rings stay in run_dir until they are delivered; it has {count}"));
            }
        }
        Ok(warnings)
    }

    /// Refuses to end the assignment of a reader that is being held back, while there is no room for what it has in hand.
    fn check_room_to_drain(&self, leaving: &HashSet<ProcessId>) -> Result<()> {
        let holds =
            self.plan.queues.iter().flat_map(|queue| queue.spool).any(|spool| spool.when_full == WhenFull::Block);
        let readers = self.slots.iter().filter(|slot| slot.id().role == Role::Reader && leaving.contains(slot.id()));
        let held = readers.filter(|_| holds).find(|slot| slot.assignment.gives.iter().any(|q| self.is_full(&q.name)));
        held.map_or(Ok(()), |held| self.require_room(held.id(), "lose what it has in hand"))
    }

    /// A worker that is held back has given its batch to some queues only, and only queues with the same ends know that.
    fn check_room_to_regroup(&self, plan: &Plan) -> Result<()> {
        let holds = |queue: &GivenQueue| queue.spool.is_some_and(|spool| spool.when_full == WhenFull::Block);
        for Slot { assignment, .. } in self.slots.iter().filter(|slot| slot.id().role == Role::Worker) {
            let (id, gives) = (&assignment.process.id, &assignment.gives);
            for queue in gives.iter().filter(|_| gives.iter().any(|queue| holds(queue) && self.is_full(&queue.name))) {
                let target = self.queues.get(&queue.name).map(|stored| stored.name.target.clone());
                let heir = plan.queues.iter().find(|new| new.producer == *id && Some(new.target()) == target);
                let moves =
                    |name: &&String| plan.output(name).is_some() && heir.is_none_or(|q| !q.outputs().contains(name));
                if let Some(output) = queue.routes.iter().map(|route| &route.output).find(moves) {
                    return self
                        .require_room(id, &format!("repeat lines if output {output} changed its pool or worker"));
                }
            }
        }
        Ok(())
    }

    fn is_full(&self, queue: &str) -> bool {
        self.queues.get(queue).map(|stored| stored.fill()).is_some_and(|fill| fill.ring_bytes > fill.capacity / 2)
    }

    fn require_room(&self, held: &ProcessId, harm: &str) -> Result<()> {
        let state_dir = &self.plan.settings.state_dir;
        let has_room = statvfs(state_dir).is_ok_and(|disk| {
            !disk.flags().contains(FsFlags::ST_RDONLY)
                && disk.blocks_available() * disk.fragment_size() >= ROOM_TO_DRAIN
        });
        anyhow::ensure!(
            has_room,
            "{held} is being held back, and would {harm}; make room in {} first",
            state_dir.display()
        );
        Ok(())
    }

    /// Replaces processes whose spools are out of date, and moves those of these queues in between.
    pub(crate) fn renew_spools(&mut self, holders: HashSet<ProcessId>, queues: Vec<String>) {
        let Ok(changeover) = self.replacement(Cause::Spools, holders) else { return };
        self.closing_connections(&changeover).iter().for_each(|warning| tracing::warn!("{warning}"));
        self.changeover = Some(Changeover { queues, ..changeover });
    }

    /// `name` is a pool's, with or without its role, or one process's.
    pub(crate) fn restart(&mut self, name: &str) -> Result<()> {
        let pool_of = |id: &ProcessId| format!("{}.{}", id.role.name(), id.pool);
        let all = || self.slots.iter().map(|slot| slot.id());
        let named = all().filter(|id| [id.pool.clone(), pool_of(id), id.to_string()].iter().any(|known| known == name));
        let named: HashSet<ProcessId> = named.cloned().collect();
        if named.is_empty() {
            let pools: Vec<String> = all().map(pool_of).collect::<BTreeSet<_>>().into_iter().collect();
            bail!("there is no pool {name:?}; the pools are {}", pools.join(", "));
        }
        self.check_room_to_drain(&named)?;
        let mut changeover = self.replacement(Cause::Restart, named)?;
        let staying = self.slots.iter().filter(|slot| changeover.keeps_process(&slot.assignment));
        let remark = |slot: &Slot| {
            let has_connections = slot.process.as_ref().is_some_and(|process| open_connections(&process.page) > 0);
            let why = if has_connections { ", so that its connections stay open" } else { "" };
            format!("{} started afresh in the same process{why}", slot.id())
        };
        changeover.remarks = staying.map(remark).collect();
        tracing::info!("restarting {name}, as `ringlogctl` asks");
        self.changeover = Some(changeover);
        Ok(())
    }

    /// Ends a process and puts off its successor, and any reload, until [`Self::release_hold`].
    pub(crate) fn hold(&mut self, process: Option<ProcessId>) -> Result<()> {
        self.changeover = Some(self.replacement(Cause::Hold, process.into_iter().collect())?);
        Ok(())
    }

    pub(crate) fn release_hold(&mut self) {
        if let Some(changeover) = self.changeover.as_mut().filter(|changeover| changeover.cause == Cause::Hold) {
            changeover.cause = Cause::Restart;
        }
    }

    pub(crate) fn stop(&mut self) {
        self.stop_within(self.plan.settings.drain_timeout);
    }

    pub(crate) fn stop_at_end_of_input(&mut self) {
        self.stop();
    }

    /// Drains every child, and then ends the loop.
    pub(crate) fn stop_within(&mut self, budget: Duration) {
        if self.is_stopping() {
            return;
        }
        tracing::info!("stopping");
        self.diagnostics.flush();
        self.release_hold();
        let Some(changeover) = &mut self.changeover else { return self.begin_stop(budget) };
        // It is hurried, not cut short: a paused reader holds connections that only its next assignment can read.
        changeover.started_at = Instant::now();
        changeover.budget = changeover.budget.min(budget.mul_f64(SHARE_BEFORE_STOP));
        changeover.deadline = changeover.deadline.min(changeover.end_of_stage());
        changeover.stop_by = Some(changeover.started_at + budget);
    }

    pub(super) fn begin_stop(&mut self, budget: Duration) {
        self.sources.refuse_datagrams(&mut Sources::default());
        let all = self.slots.iter().map(|slot| slot.id().clone()).collect();
        self.changeover = Some(Changeover::new(Cause::Stop, all, Vec::new(), budget));
    }

    fn replacement(&self, cause: Cause, leaving: HashSet<ProcessId>) -> Result<Changeover> {
        match &self.changeover {
            Some(_) if self.is_stopping() => bail!("the daemon is stopping"),
            Some(_) => bail!("a reload, a restart or a drop is under way; try again"),
            None => {}
        }
        let slots = self.slots.iter().filter(|slot| leaving.contains(slot.id()));
        let arriving = slots.map(|slot| self.without_removed_queues(&slot.assignment)).collect();
        Ok(Changeover::new(cause, leaving, arriving, self.budget()))
    }

    /// An inherited queue is removed once it is drained, which is no change for its consumer.
    fn without_removed_queues(&self, assignment: &Assignment) -> Assignment {
        let mut assignment = assignment.clone();
        assignment.takes.retain(|queue| self.queues.get(&queue.name).is_some());
        assignment
    }

    fn budget(&self) -> Duration {
        self.plan.settings.drain_timeout.max(MIN_BUDGET)
    }
}
