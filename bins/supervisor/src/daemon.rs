//! What every part of the supervisor works on: the plan in force, and its sockets, queues and children.

use std::collections::HashSet;
use std::fs::File;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use nix::sys::wait::WaitStatus;
use ringlog_ipc::confinement::Confinement;
use ringlog_ipc::control::Discarded;
use ringlog_ipc::handover::Handover;
use ringlog_ipc::helper::ForkedCode;
use ringlog_ipc::host_survey::Host;
use ringlog_ipc::index::IndexNews;
use ringlog_ipc::instance::Instance;
use ringlog_ipc::names::NameCommand;
use ringlog_ipc::own_log::OwnLog;
use ringlog_ipc::planner::{Planned, Planner};
use ringlog_ipc::rotation::RotationCommand;
use ringlog_ipc::totals::Totals;
use ringlog_ipc::{CANNOT_RUN, CounterKind, ToChild};
use ringlog_plan::{Plan, SignalAction};
use ringlog_queue::store::{QueueStore, damage};

use crate::children::{Children, Process};
use crate::health::Health;
use crate::sources::Sources;
use crate::spool_sync::SpoolSync;

const TICK: Duration = Duration::from_millis(250);

pub struct Daemon {
    pub plan: Plan,
    pub config: Config,
    pub instance: Instance,
    pub sources: Sources,
    pub queues: QueueStore,
    pub children: Children,
    pub own_log: OwnLog,
    /// What children that are gone had counted.
    pub totals: Totals,
    pub health: Health,
    pub spool_sync: SpoolSync,
    pub forked_code: ForkedCode,
    pub confinement: Confinement,
    /// Set while the children start for the first time.
    pub is_starting: bool,
    /// An earlier binary was the supervisor, so a failure of theirs must not end it.
    pub is_upgraded: bool,
    /// Standard input was the only input, and has ended.
    pub input_ended: bool,
    /// Set to end the loop.
    pub outcome: Option<Result<()>>,
}

/// What the plan was made from.
pub struct Config {
    pub planner: Planner,
    /// As in [`Planned`].
    pub text: String,
    pub missing: Vec<String>,
    pub tables: Option<Rc<File>>,
    /// As it was at the last check.
    pub host: Host,
    pub reloads: u64,
    /// Why the latest reload was refused.
    pub reload_error: Option<String>,
}

impl Daemon {
    /// `sources` are those from which the plan's are to be prepared.
    pub fn new(
        Planned { plan, config: text, missing, tables }: Planned,
        (instance, sources, queues): (Instance, Sources, QueueStore),
        planner: Planner,
        forked_code: ForkedCode,
        own_log: OwnLog,
    ) -> Result<Self> {
        let children = Children::new().context("cannot open this program's own file")?;
        let mut daemon = Daemon {
            plan,
            config: Config { planner, text, missing, tables, host: Host::default(), reloads: 0, reload_error: None },
            instance,
            sources,
            queues,
            children,
            own_log,
            totals: Totals::default(),
            health: Health::default(),
            spool_sync: SpoolSync::default(),
            forked_code,
            confinement: Confinement::default(),
            is_starting: true,
            is_upgraded: false,
            input_ended: false,
            outcome: None,
        };
        daemon.follow_waiting_lines();
        Ok(daemon)
    }

    /// No child may be running.
    pub fn hand_over(&mut self, handover: &mut Handover) -> Result<()> {
        let (mut totals, config) = (self.counters(), &self.config);
        self.queues.hand_over()?.into_iter().for_each(|((kind, name), count)| totals.add(kind.into(), &name, count));
        self.instance.remove_snapshot();
        handover.put("instance", &self.instance)?;
        handover.put("confinement", &self.confinement)?;
        handover.put("counters", &(totals, damage::count(), config.reloads, self.children.run))?;
        handover.put("errors", &(&self.health.last_errors, &config.reload_error))?;
        self.sources.hand_over(handover).and_then(|()| self.own_log.hand_over(handover))
    }

    pub fn take_over(&mut self, handover: &mut Handover) {
        let damaged_files;
        (self.totals, damaged_files, self.config.reloads, self.children.run) = handover.take_or_default("counters");
        damage::add(damaged_files);
        (self.health.last_errors, self.config.reload_error) = handover.take_or_default("errors");
        (self.confinement, self.is_upgraded) = (handover.take_or_default("confinement"), true);
        self.own_log.take_over(handover);
    }

    pub fn tick_length(&self) -> Duration {
        TICK.min(self.plan.settings.watchdog / 4)
    }

    /// Those of the children that are gone and of the running ones together.
    pub fn counters(&self) -> Totals {
        let mut all = self.totals.clone();
        let live = self.children.processes().flat_map(|process| process.page.counts());
        live.for_each(|((kind, name), count)| all.add(*kind, name, count));
        all
    }

    pub fn act(&mut self, action: SignalAction) {
        match action {
            SignalAction::Reopen => self.children.broadcast(&ToChild::Reopen),
            SignalAction::FlushSpools => {
                self.children.broadcast(&ToChild::Retry);
                self.spool_sync.tick(&self.children, &self.queues, &self.plan.settings, true);
            }
            SignalAction::ClearNames => self.children.broadcast(&ToChild::Names(NameCommand::Clear)),
            SignalAction::Rotate => self.children.broadcast(&ToChild::Rotation(RotationCommand::RotateAll)),
            SignalAction::Mark => self.own_log.log_mark(),
        }
    }

    pub fn start_due_children(&mut self) {
        if self.children.iter().any(|slot| slot.restarts > 0 && slot.wants_start()) {
            self.repair_queues();
        }
        for index in 0..self.children.len() {
            if self.children[index].wants_start() {
                self.assign(index, None);
            }
        }
    }

    /// Gives a slot's assignment to a new process, or to one that has finished its last.
    pub fn assign(&mut self, index: usize, paused: Option<Process>) {
        let descriptors = crate::descriptors::descriptors(self, index);
        let Err(error) = self.children.assign(index, paused, descriptors, &self.totals) else { return };
        // Too many descriptors are on their way to other processes, which passes once those take them.
        let passes = error.downcast_ref().and_then(io::Error::raw_os_error) == Some(nix::libc::ETOOMANYREFS);
        let error = error.context(format!("cannot start {}", self.children[index].id()));
        if self.is_starting && !self.is_upgraded && !passes {
            self.outcome = Some(Err(error))
        } else {
            tracing::error!("{error:#}")
        }
    }

    pub fn child_ended(&mut self, index: usize, status: WaitStatus) {
        let slot = &mut self.children[index];
        if self.is_starting
            && !self.is_upgraded
            && matches!(status, WaitStatus::Exited(_, code) if code == i32::from(CANNOT_RUN))
        {
            self.outcome = Some(Err(anyhow!("{} cannot run as configured", slot.id())));
            return slot.dismiss(&mut self.totals);
        }
        let has_no_journal = slot.writes_files() && slot.assignment.process.parses;
        slot.ended(status, &mut self.totals);
        if has_no_journal && !matches!(status, WaitStatus::Exited(_, 0)) {
            self.children.pass_on(vec![IndexNews::of_death()]);
        }
    }

    /// Gives each damaged queue new files, and new processes to go with them.
    pub fn repair_queues(&mut self) {
        for name in self.queues.damaged() {
            self.children
                .iter_mut()
                .filter(|slot| slot.uses(&name))
                .for_each(|slot| slot.kill("its queue was damaged"));
            let repaired = self.queues.repair(&name).map_err(anyhow::Error::from);
            if let Err(error) = repaired.and_then(|()| self.own_log.reattach(&self.queues, &name)) {
                tracing::error!("cannot repair queue {name}: {error:#}");
            }
        }
    }

    /// Removes the queues of earlier configs once they are empty.
    pub fn remove_drained_queues(&mut self) {
        let planned = self.children.taken_queues().filter(|(queue, _)| !queue.inherited);
        let planned: HashSet<&String> = planned.map(|(queue, _)| &queue.name).collect();
        let drained = self.queues.iter().filter(|(name, stored)| !planned.contains(name) && stored.is_empty());
        for name in drained.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            self.queues.remove(&name);
        }
    }

    /// Returns whether anything was missing. The next plan to be adopted gets new rings for those that are gone.
    pub fn repair_run_dir(&mut self) -> Result<bool> {
        let run_dir = self.plan.settings.run_dir.display();
        let repaired = self.instance.repair().and_then(|repaired| Ok(repaired | self.queues.restore_dir()?));
        let was_damaged = repaired.with_context(|| format!("cannot restore run_dir {run_dir}"))?;
        if was_damaged {
            tracing::warn!(
                "the control socket or more of run_dir {run_dir} was deleted or replaced, and has been made again"
            );
        }
        Ok(was_damaged)
    }

    /// Takes over the lines that wait in the directories which the paths lead to now. No output may be running.
    pub fn follow_waiting_lines(&mut self) {
        for (output, lines) in self.queues.waiting.follow_paths() {
            self.totals.add(CounterKind::Routed, &output, lines);
            self.totals.add(CounterKind::Diverted, &output, lines);
        }
    }

    pub fn announce_discarded(&mut self, discarded: Discarded) {
        for (output, &lines) in discarded.outputs.iter().filter(|_| discarded.queue.starts_with("waiting/")) {
            let known = self.counters().waiting_lines().get(output).map_or(0, |&known| known.min(lines));
            self.totals.add(CounterKind::Resumed, output, known);
            self.totals.add(CounterKind::Routed, output, lines - known);
        }
        tracing::warn!(
            "`ringlogctl spool drop` discarded {} records from queue {}",
            discarded.records,
            discarded.queue
        );
        discarded
            .outputs
            .into_iter()
            .for_each(|(output, records)| self.totals.add(CounterKind::OutputDropped, &output, records));
    }

    /// Those that were made while no daemon ran.
    pub fn announce_noted_drops(&mut self) {
        for discarded in Discarded::take_notes(&self.plan.settings.state_dir) {
            // No queue of this run has counted them.
            for (output, &records) in discarded.outputs.iter().filter(|_| !discarded.queue.starts_with("waiting/")) {
                self.totals.add(CounterKind::Routed, output, records);
            }
            self.announce_discarded(discarded);
        }
    }

    /// Closes the inputs, and leaves what is undelivered for the next start.
    pub fn close(mut self) -> Result<()> {
        self.own_log.flush();
        self.own_log.detach();
        let waiting_lines = self.counters().waiting_lines();
        self.children.clear();
        self.sources = Sources::default();
        let synced = crate::spool_sync::sync_now(&self.queues, &self.plan.settings);
        let closed = self.queues.close(&waiting_lines).and(synced);
        self.own_log.flush();
        closed
    }
}
