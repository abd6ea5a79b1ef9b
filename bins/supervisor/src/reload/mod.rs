//! Going from one plan to the next. A start comes from no plan, a stop goes to none, and a restart to the same.
//!
//! `machine` says which step is due, and this carries it out.

mod change;
mod checks;
mod machine;

use std::collections::{BTreeSet, HashSet};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use change::Change;
pub use machine::Stage;
use machine::{Cause, Machine, Step};
use ringlog_ipc::control::Answer;
use ringlog_ipc::host_survey::Host;
use ringlog_ipc::planner::{PlanRequest, Planned, TableFiles};
use ringlog_ipc::status::DaemonState;
use ringlog_ipc::task::Task;
use ringlog_ipc::{Assignment, Drain, ToChild, assign};
use ringlog_plan::{Plan, ProcessId, Role};
use ringlog_sys::poll::PollSet;
use ringlog_sys::privilege::can_drop_root;
use ringlog_sys::process::inherited_descriptors;

use crate::children::{Duty, Slot};
use crate::daemon::Daemon;
use crate::sources::Sources;

/// `drain_timeout` may be zero, to make a stop quick. That is no reason to kill a healthy child in a reload.
const MIN_BUDGET: Duration = Duration::from_secs(5);
/// For the successor of a killed file output to finish the batch in its journal, which no other process can.
const RECOVERY_TIME: Duration = Duration::from_secs(2);
const PLANNER_TIMEOUT: Duration = Duration::from_secs(20);

pub struct Reloader {
    machine: Machine,
    epoch: Instant,
    planning: Option<Planning>,
    /// What the planner said, until it can be applied.
    planned: Option<Answer<Planned>>,
    change: Option<Change>,
}

pub enum Event {
    /// The planning with this number was refused, or its change has begun, with these remarks for the operator.
    Reloaded(u64, Answer<Vec<String>>),
    ChangeEnded,
    /// It failed, or the new binary runs, and is to read the config in the planning with this number.
    Upgraded(Answer<Option<u64>>),
}

/// The planner at work.
pub struct Planning(Result<(Task<Answer<Planned>>, TableFiles), String>);

impl Planning {
    pub fn start(daemon: &Daemon, request: PlanRequest) -> Self {
        let Daemon { config, plan, sources, .. } = daemon;
        let begun = TableFiles::new(config.tables.clone(), &plan.tables).and_then(|tables| {
            // An input's path on a dead mount is to hang this process, and not the supervisor that opens it next.
            let plan = || (config.planner)(request, &tables).inspect(|planned| sources.try_paths(&planned.plan));
            // The config may be at a path such as /dev/fd/3.
            let kept = [inherited_descriptors()?, tables.descriptors()].concat();
            Ok((Task::spawn(&kept, Some(PLANNER_TIMEOUT), plan)?, tables))
        });
        Planning(begun.map_err(|error| format!("cannot start the planner: {error}")))
    }

    /// None while it is at work. Otherwise it is taken out of its place.
    pub fn take_result(planning: &mut Option<Self>) -> Option<Answer<Planned>> {
        let result = match &planning.as_ref()?.0 {
            Ok((task, _)) => task.result()?.unwrap_or_else(|error| Err(format!("the planner did not finish: {error}"))),
            Err(error) => Err(error.clone()),
        };
        Some(planning.take()?.0.and_then(|(_, tables)| tables.seal_for(result?)))
    }
}

impl Reloader {
    pub fn new() -> Self {
        Reloader { machine: Machine::default(), epoch: Instant::now(), planning: None, planned: None, change: None }
    }

    pub fn state(&self) -> DaemonState {
        match self.is_changing() || self.is_reloading() {
            _ if self.is_stopping() => DaemonState::Stopping,
            true => DaemonState::Reloading,
            false => DaemonState::Running,
        }
    }

    /// No other change can begin.
    pub fn is_changing(&self) -> bool {
        self.machine.change.is_some() || self.is_stopping()
    }

    pub fn is_stopping(&self) -> bool {
        self.machine.is_stopping()
    }

    /// How many reloads have begun.
    pub fn plannings(&self) -> u64 {
        self.machine.plannings
    }

    /// Whether the config is being read, or is about to be.
    pub fn is_reloading(&self) -> bool {
        self.machine.is_reloading()
    }

    /// The stage in which a change waits, once its processes have ended.
    pub fn held_stage(&self, daemon: &Daemon) -> Option<Stage> {
        self.machine.held_stage().filter(|_| !self.is_draining(daemon))
    }

    /// Has the config read again, and returns the number of that planning. Files are reopened whatever comes of it.
    pub fn reload(&mut self, daemon: &Daemon) -> Result<u64> {
        let number = self.machine.ask_reload().context("the daemon is stopping")?;
        daemon.children.broadcast(&ToChild::Reopen);
        Ok(number)
    }

    pub fn stop(&mut self, daemon: &mut Daemon) {
        if !self.is_stopping() {
            tracing::info!("stopping");
            daemon.own_log.flush();
            (self.planning, self.planned) = (None, None);
            self.machine.ask_stop(daemon.plan.settings.drain_timeout, self.epoch.elapsed());
        }
    }

    /// Adopts what the planner has made.
    pub fn apply(&mut self, daemon: &mut Daemon, planned: Planned) -> Result<Vec<String>> {
        let Planned { plan, config, missing, tables } = planned;
        let (old, new) = (&daemon.plan.settings, &plan.settings);
        ensure!(old.run_dir == new.run_dir, "changing `run_dir` needs a restart");
        ensure!(old.state_dir == new.state_dir, "changing `state_dir` needs a restart");
        daemon.confinement.check_plan(&plan).map_err(|error| anyhow!("{error}; restart the daemon to add it"))?;
        let sources = daemon.sources.prepare(&plan)?;
        let remarks = self.adopt(daemon, plan, sources)?;
        (daemon.config.text, daemon.config.missing, daemon.config.tables) = (config, missing, tables);
        Ok(remarks)
    }

    /// Begins the change to `plan`, and returns remarks for the operator. An error leaves the old one in force.
    pub fn adopt(&mut self, daemon: &mut Daemon, plan: Plan, mut sources: Sources) -> Result<Vec<String>> {
        ensure!(plan.settings.user.is_some() || !can_drop_root(), "the plan would leave every child running as root");
        let queues = assign::provide_queues(&plan, &mut daemon.queues)?;
        let mut arriving = assign::assignments(&plan, &queues, &daemon.queues);
        Host::survey_for(&plan, &daemon.config.host).complete(&mut arriving);
        let old_rings = checks::old_rings(daemon, &arriving)?;
        let (mut leaving, mut renewed) = (HashSet::new(), HashSet::new());
        for slot in daemon.children.iter() {
            let next = sources.of_reader(&slot.assignment.process);
            let changed =
                Vec::from_iter(slot.sources.keys().filter(|input| next.get(*input) != slot.sources.get(*input)));
            renewed.extend(changed.iter().filter(|input| next.contains_key(**input)).map(|input| (*input).clone()));
            let current = without_removed_queues(daemon, &slot.assignment);
            if arriving.extract_if(.., |new| changed.is_empty() && *new == current).count() == 0 {
                leaving.insert(slot.id().clone());
            }
        }
        checks::room_to_drain(daemon, &leaving)?;
        checks::room_to_regroup(daemon, &plan, plan.tables != daemon.plan.tables)?;
        daemon.instance.monitor_sockets.prepare(&plan.settings)?;
        if let Some((_, name)) = plan.queues.iter().zip(&queues).find(|(q, _)| q.producer.role == Role::Supervisor) {
            daemon.own_log.attach(&daemon.queues, name)?;
        }
        let known = if daemon.is_starting { &[][..] } else { &daemon.plan.warnings };
        let mut warnings: Vec<String> = plan.warnings.iter().filter(|new| !known.contains(new)).cloned().collect();
        warnings.extend(old_rings.into_iter().chain(std::mem::take(&mut sources.repairs)));
        daemon.health.forget_changed_outputs(&daemon.plan, &plan);
        daemon.plan = plan;
        daemon.sources.refuse_datagrams(&mut sources);
        let old_sources = std::mem::replace(&mut daemon.sources, sources);
        let change = Change { cause: Cause::Plan, leaving, arriving, old_sources, renewed, queues };
        warnings.extend(change.closing_connections(daemon));
        warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        self.begin(daemon, change);
        Ok(warnings.iter().map(|warning| format!("warning: {warning}")).collect())
    }

    /// Replaces processes whose spools are out of date, and moves those of these queues in between.
    pub fn renew_spools(&mut self, daemon: &Daemon, holders: HashSet<ProcessId>, queues: Vec<String>) {
        let Ok(change) = self.replacement(daemon, Cause::Spools, holders) else { return };
        change.closing_connections(daemon).iter().for_each(|warning| tracing::warn!("{warning}"));
        self.begin(daemon, Change { queues, ..change });
    }

    /// `name` is a pool's, with or without its role, or one process's. Returns remarks for the operator.
    pub fn restart(&mut self, daemon: &Daemon, name: &str) -> Result<Vec<String>> {
        let named = daemon.children.iter().filter(|slot| slot.assignment.process.is_called(name));
        let named: HashSet<ProcessId> = named.map(Slot::id).cloned().collect();
        if named.is_empty() {
            let pools = daemon.children.iter().map(|slot| format!("{}.{}", slot.id().role.name(), slot.id().pool));
            let pools = Vec::from_iter(BTreeSet::from_iter(pools));
            bail!("there is no pool {name:?}; the pools are {}", pools.join(", "));
        }
        checks::room_to_drain(daemon, &named)?;
        let change = self.replacement(daemon, Cause::Restart, named)?;
        let remark = |slot: &Slot| {
            let why = if slot.own_connections() > 0 { ", so that its connections stay open" } else { "" };
            format!("{} started afresh in the same process{why}", slot.id())
        };
        let remarks = daemon.children.iter().filter(|slot| change.keeps_process(daemon, slot)).map(remark).collect();
        tracing::info!("restarting {name}, as `ringlogctl` asks");
        self.begin(daemon, change);
        Ok(remarks)
    }

    /// Ends a process and puts off its successor, and any reload, until [`Self::release_hold`].
    pub fn hold(&mut self, daemon: &Daemon, process: Option<ProcessId>) -> Result<()> {
        self.replacement(daemon, Cause::Hold, process.into_iter().collect()).map(|change| self.begin(daemon, change))
    }

    pub fn release_hold(&mut self) {
        self.machine.hold_at(Cause::Hold, None, self.epoch.elapsed());
    }

    /// Has the outputs end, and then waits for [`Self::hold_upgrade_at`]. Going back is never refused.
    pub fn drain_for_upgrade(&mut self, daemon: &Daemon, goes_back: bool) -> Result<()> {
        let all = daemon.children.iter().map(|slot| slot.id().clone()).collect();
        if !goes_back {
            checks::room_to_drain(daemon, &all)?;
            // The new binary has read the tables again.
            checks::room_to_regroup(daemon, &daemon.plan, !daemon.plan.tables.is_empty())?;
        }
        let change = self.replacement(daemon, Cause::Upgrade, all)?;
        change.closing_connections(daemon).iter().for_each(|warning| tracing::warn!("{warning}"));
        self.begin(daemon, change);
        Ok(())
    }

    /// With no stage, it ends as a restart of every child.
    pub fn hold_upgrade_at(&mut self, stage: Option<Stage>) {
        self.machine.hold_at(Cause::Upgrade, stage, self.epoch.elapsed());
    }

    pub fn register(&self, daemon: &Daemon, poll: &mut PollSet) {
        let is_draining = self.is_draining(daemon);
        if self.machine.clone().next(self.epoch.elapsed(), is_draining).is_some() {
            poll.at_most(Duration::ZERO);
        }
        self.machine.change.iter().filter(|_| is_draining).for_each(|change| poll.until(self.epoch + change.deadline));
        self.planning.iter().flat_map(|planning| &planning.0).for_each(|(task, _)| task.register(poll));
    }

    /// Takes every step that is due.
    pub fn advance(&mut self, daemon: &mut Daemon) -> Vec<Event> {
        if let Some(planned) = Planning::take_result(&mut self.planning) {
            self.planned = Some(planned);
            self.machine.planner_ended();
        }
        let mut events = Vec::new();
        while let Some(step) = self.machine.next(self.epoch.elapsed(), self.is_draining(daemon)) {
            let (stage, deadline) =
                self.machine.change.map(|change| (change.stage, change.deadline)).unwrap_or_default();
            match (step, &mut self.change) {
                (Step::StartPlanner, _) => {
                    let _ = daemon.repair_run_dir().inspect_err(|error| tracing::error!("{error:#}"));
                    self.planning = Some(Planning::start(daemon, PlanRequest::Reload));
                }
                (Step::ApplyPlan, _) => events.push(Event::Reloaded(self.plannings(), self.apply_reload(daemon))),
                (Step::BeginStop, _) => {
                    daemon.sources.leave_stored_open();
                    daemon.sources.refuse_datagrams(&mut Sources::default());
                    let all = daemon.children.iter().map(|slot| slot.id().clone()).collect();
                    self.change = Some(Change::new(Cause::Stop, all, Vec::new()));
                }
                (Step::KillStragglers, Some(change)) => {
                    let has_time = stage == Some(Stage::Outputs) && self.machine.extend(RECOVERY_TIME);
                    for slot in daemon.children.iter_mut().filter(|slot| change.drains(slot, stage)) {
                        tracing::warn!(
                            "{} did not drain in time, and was killed; what it had queued is kept",
                            slot.id()
                        );
                        slot.kill("it did not drain in time");
                        match slot.duty.clone() {
                            Duty::Drain(drain) if has_time && slot.writes_files() => {
                                slot.order_drain(Drain { limits: vec![0; drain.limits.len()], ..drain })
                            }
                            _ => slot.dismiss(&mut daemon.totals),
                        }
                    }
                }
                (Step::EndStage(over), Some(change)) => {
                    change.end_stage(daemon, over, stage, deadline.saturating_sub(self.epoch.elapsed()));
                }
                (Step::Finish, change) => {
                    change.take().into_iter().for_each(|change| change.finish(daemon));
                    if !daemon.is_starting {
                        daemon.sources.store();
                    }
                    events.push(Event::ChangeEnded);
                }
                (Step::Exit, _) | (_, None) => {
                    daemon.outcome = Some(Ok(()));
                    break;
                }
            }
        }
        events
    }

    fn apply_reload(&mut self, daemon: &mut Daemon) -> Answer<Vec<String>> {
        let planned = self.planned.take().unwrap_or_else(|| Err("the planner gave no plan".to_owned()));
        let result = planned.and_then(|planned| self.apply(daemon, planned).map_err(|error| format!("{error:#}")));
        daemon.config.reload_error = result.as_ref().err().cloned();
        if let Err(error) = &result {
            tracing::error!("the config was refused, and the old one stays in force:");
            error.lines().for_each(|line| tracing::error!("{line}"));
            daemon.remove_drained_queues();
        } else {
            daemon.config.reloads += 1;
            tracing::info!("reloaded the config");
        }
        result
    }

    fn is_draining(&self, daemon: &Daemon) -> bool {
        let both = self.change.as_ref().zip(self.machine.change);
        both.is_some_and(|(change, progress)| daemon.children.iter().any(|slot| change.drains(slot, progress.stage)))
    }

    fn begin(&mut self, daemon: &Daemon, change: Change) {
        self.machine.begin(change.cause, daemon.plan.settings.drain_timeout.max(MIN_BUDGET), self.epoch.elapsed());
        self.change = Some(change);
    }

    fn replacement(&self, daemon: &Daemon, cause: Cause, leaving: HashSet<ProcessId>) -> Result<Change> {
        ensure!(!self.is_stopping(), "the daemon is stopping");
        ensure!(!self.is_changing(), "a reload, a restart or a drop is under way; try again");
        let slots = daemon.children.iter().filter(|slot| leaving.contains(slot.id()));
        let arriving = slots.map(|slot| without_removed_queues(daemon, &slot.assignment)).collect();
        Ok(Change::new(cause, leaving, arriving))
    }
}

/// An inherited queue is removed once it is drained, which is no change for its consumer.
fn without_removed_queues(daemon: &Daemon, assignment: &Assignment) -> Assignment {
    let mut assignment = assignment.clone();
    assignment.takes.retain(|queue| daemon.queues.get(&queue.name).is_some());
    assignment
}
