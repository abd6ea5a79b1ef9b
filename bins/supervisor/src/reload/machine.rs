//! When each step of a reload, a restart or a stop is due. It does no I/O and reads no clock.
//!
//! A reload is planned first, which takes as long as the planner does and holds nothing else up. Then comes a *change*,
//! as for a start, a restart or a stop: the children that leave drain from left to right, one stage after another.
//! In an upgrade no successor starts until all have ended, so there the readers and workers go last.

use std::time::Duration;

/// The time since the supervisor started.
pub type Time = Duration;

/// The share of a stop's time in which a change that is under way must end.
const SHARE_BEFORE_STOP: f64 = 0.6;

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Stage {
    Begin,
    Readers,
    Workers,
    Outputs,
    /// It seals what the outputs wrote last.
    Housekeeping,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    Plan,
    Restart,
    /// A restart whose successors wait until the hold is released.
    Hold,
    /// A restart of both ends of some queues, whose spools move in between.
    Spools,
    /// Every child ends, and its successor starts only if the upgrade fails.
    Upgrade,
    Stop,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    StartPlanner,
    /// Adopt the planner's plan, with [`Machine::begin`], or report why it is refused.
    ApplyPlan,
    /// Every child is to leave.
    BeginStop,
    /// Kill the children that the stage still waits for.
    KillStragglers,
    /// This stage is over. Start the successors that waited for it, and have the next stage's children drain.
    EndStage(Stage),
    Finish,
    Exit,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Planning {
    #[default]
    Idle,
    Running,
    Ready,
}

#[derive(Clone, Copy)]
pub struct Progress {
    pub cause: Cause,
    /// None once the last is over.
    pub stage: Option<Stage>,
    /// The stage whose end waits for word from outside.
    held_at: Option<Stage>,
    started_at: Time,
    budget: Duration,
    /// When the stage's stragglers are killed.
    pub deadline: Time,
    is_extended: bool,
}

#[derive(Clone, Default)]
pub struct Machine {
    pub change: Option<Progress>,
    planning: Planning,
    reload_is_wanted: bool,
    /// How many times the planner has been started.
    pub plannings: u64,
    stop_by: Option<Time>,
}

impl Machine {
    /// Returns the number of the planning that will read the config after this call. None during a stop.
    pub fn ask_reload(&mut self) -> Option<u64> {
        self.reload_is_wanted = !self.is_stopping();
        self.reload_is_wanted.then_some(self.plannings + 1)
    }

    pub fn planner_ended(&mut self) {
        self.planning = Planning::Ready;
    }

    /// No change may be under way.
    pub fn begin(&mut self, cause: Cause, budget: Duration, now: Time) {
        let held_at = matches!(cause, Cause::Hold | Cause::Upgrade).then_some(Stage::Outputs);
        let (stage, is_extended) = (Some(Stage::Begin), false);
        self.change = Some(Progress { cause, stage, held_at, started_at: now, budget, deadline: now, is_extended });
    }

    /// Lets a change that is held for this cause go on, up to the end of a later stage or for good.
    pub fn hold_at(&mut self, cause: Cause, stage: Option<Stage>, now: Time) {
        for change in self.change.iter_mut().filter(|change| change.cause == cause && change.held_at.is_some()) {
            (change.held_at, change.started_at) = (stage, now);
        }
    }

    /// Puts off the end of this stage, and of the later ones. It does so once in a reload, and returns whether it did.
    pub fn extend(&mut self, by: Duration) -> bool {
        let may = |change: &&mut Progress| change.cause == Cause::Plan && !change.is_extended && self.stop_by.is_none();
        let Some(change) = self.change.as_mut().filter(may) else { return false };
        (change.started_at, change.deadline, change.is_extended) = (change.started_at + by, change.deadline + by, true);
        true
    }

    /// A reload that has not been applied yet is given up.
    pub fn ask_stop(&mut self, budget: Duration, now: Time) {
        if self.is_stopping() {
            return;
        }
        (self.stop_by, self.planning, self.reload_is_wanted) = (Some(now + budget), Planning::Idle, false);
        // It is hurried, not cut short: a paused reader holds connections that only its next assignment can read.
        if let Some(change) = &mut self.change {
            change.held_at = None;
            (change.started_at, change.budget) = (now, change.budget.min(budget.mul_f64(SHARE_BEFORE_STOP)));
            change.deadline = change.deadline.min(change.end_of_stage());
        }
    }

    pub fn is_stopping(&self) -> bool {
        self.stop_by.is_some()
    }

    pub fn is_reloading(&self) -> bool {
        self.reload_is_wanted || self.planning != Planning::Idle
    }

    /// The stage in which the change waits, once it has reached that.
    pub fn held_stage(&self) -> Option<Stage> {
        self.change.and_then(|change| change.stage.filter(|_| change.stage == change.held_at))
    }

    /// `is_draining` says that a child of the present stage has yet to end.
    pub fn next(&mut self, now: Time, is_draining: bool) -> Option<Step> {
        let is_holding = self.held_stage().is_some();
        let Some(change) = &mut self.change else { return self.next_between_changes(now) };
        match change.stage {
            _ if is_draining => (change.deadline <= now).then_some(Step::KillStragglers),
            _ if is_holding => None,
            Some(over) => {
                change.stage = change.stages().into_iter().skip_while(|stage| *stage != over).nth(1);
                change.deadline = change.end_of_stage();
                Some(Step::EndStage(over))
            }
            None if change.cause == Cause::Stop => Some(Step::Exit),
            None => self.change.take().map(|_| Step::Finish),
        }
    }

    fn next_between_changes(&mut self, now: Time) -> Option<Step> {
        match (self.stop_by, self.planning) {
            (Some(stop_by), _) => {
                self.begin(Cause::Stop, stop_by.saturating_sub(now), now);
                Some(Step::BeginStop)
            }
            (None, Planning::Ready) => {
                self.planning = Planning::Idle;
                Some(Step::ApplyPlan)
            }
            (None, Planning::Idle) if self.reload_is_wanted => {
                (self.planning, self.reload_is_wanted, self.plannings) = (Planning::Running, false, self.plannings + 1);
                Some(Step::StartPlanner)
            }
            _ => None,
        }
    }
}

impl Progress {
    fn stages(&self) -> [Stage; 5] {
        use Stage::*;
        match self.cause {
            Cause::Upgrade => [Begin, Outputs, Housekeeping, Readers, Workers],
            _ => [Begin, Readers, Workers, Outputs, Housekeeping],
        }
    }

    /// What is left of the budget after the last stage is for saving the backlog.
    fn end_of_stage(&self) -> Time {
        let index = self.stages().into_iter().position(|stage| Some(stage) == self.stage);
        let share = index.map_or(0.95, |index| [0.0, 0.55, 0.7, 0.9, 0.95][index]);
        self.started_at + self.budget.mul_f64(share)
    }
}

#[cfg(test)]
mod tests {
    use super::Stage::*;
    use super::Step::*;
    use super::*;

    const CHANGE: [Step; 6] =
        [EndStage(Begin), EndStage(Readers), EndStage(Workers), EndStage(Outputs), EndStage(Housekeeping), Finish];

    fn at(seconds: u64) -> Time {
        Time::from_secs(seconds)
    }

    /// The steps while no child takes any time.
    fn steps(machine: &mut Machine, now: u64) -> Vec<Step> {
        std::iter::from_fn(|| machine.next(at(now), false)).take(7).collect()
    }

    #[test]
    fn reloads_during_a_planning_share_the_next_one() {
        let mut machine = Machine::default();
        assert_eq!((machine.ask_reload(), steps(&mut machine, 0)), (Some(1), vec![StartPlanner]));
        assert_eq!([machine.ask_reload(), machine.ask_reload()], [Some(2); 2]);
        machine.planner_ended();
        assert_eq!(machine.next(at(1), false), Some(ApplyPlan));
        machine.begin(Cause::Plan, at(100), at(1));
        assert_eq!(steps(&mut machine, 1), [&CHANGE[..], &[StartPlanner]].concat());
        machine.planner_ended();
        assert_eq!((steps(&mut machine, 2), machine.is_reloading()), (vec![ApplyPlan], false));
    }

    #[test]
    fn planner_that_hangs_delays_no_restart_and_no_stop() {
        let mut machine = Machine::default();
        machine.ask_reload();
        assert_eq!(steps(&mut machine, 0), [StartPlanner]);
        machine.begin(Cause::Restart, at(100), at(1));
        assert_eq!(steps(&mut machine, 1), CHANGE);
        machine.ask_stop(at(100), at(2));
        assert_eq!(machine.ask_reload(), None);
        assert_eq!(steps(&mut machine, 2), [&[BeginStop], &CHANGE[..5], &[Exit]].concat());
    }

    #[test]
    fn each_stage_kills_its_stragglers_at_its_share_of_the_budget() {
        let mut machine = Machine::default();
        machine.begin(Cause::Plan, at(100), at(1000));
        for (over, deadline) in [(Begin, 1055), (Readers, 1070), (Workers, 1090)] {
            assert_eq!(machine.next(at(1000), false), Some(EndStage(over)));
            assert_eq!(
                [deadline - 1, deadline + 1].map(|now| machine.next(at(now), true)),
                [None, Some(KillStragglers)]
            );
        }
    }

    #[test]
    fn hold_puts_off_a_plan_until_it_is_released() {
        let mut machine = Machine::default();
        machine.ask_reload();
        machine.next(at(0), false);
        machine.begin(Cause::Hold, at(100), at(0));
        machine.planner_ended();
        assert_eq!((steps(&mut machine, 500), machine.held_stage()), (CHANGE[..3].to_vec(), Some(Outputs)));
        machine.hold_at(Cause::Hold, None, at(500));
        assert_eq!(steps(&mut machine, 500), [&CHANGE[3..], &[ApplyPlan]].concat());
    }

    #[test]
    fn stop_hurries_a_change_and_gets_the_time_that_is_left() {
        let mut machine = Machine::default();
        machine.begin(Cause::Hold, at(1000), at(0));
        machine.next(at(0), false);
        machine.ask_stop(at(100), at(10));
        assert_eq!([42, 44].map(|now| machine.next(at(now), true)), [None, Some(KillStragglers)]);
        assert_eq!(steps(&mut machine, 50), [&CHANGE[1..], &[BeginStop, EndStage(Begin)]].concat());
        assert_eq!([82, 84].map(|now| machine.next(at(now), true)), [None, Some(KillStragglers)]);
    }
}
