//! One change of children: who leaves, how each ends, and when its successor starts.
//!
//! Each child finishes what was queued under the old plan, so every message is routed wholly by one plan, and a
//! successor starts as soon as it cannot overtake anything.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::rc::Rc;
use std::time::Duration;

use ringlog_ipc::streams::{is_kept, is_listener};
use ringlog_ipc::{
    Assignment, Closing, Content, Drain, Ending, TakenQueue, assign, inheritance, keeps_connections, same_confinement,
};
use ringlog_plan::{Destination, Input, ProcessId, ReaderLoop, Role};

use super::machine::{Cause, Stage};
use crate::children::Slot;
use crate::daemon::Daemon;
use crate::sources::{Held, Sources};

pub struct Change {
    pub cause: Cause,
    pub leaving: HashSet<ProcessId>,
    pub arriving: Vec<Assignment>,
    /// Held until the old readers are done with them.
    pub old_sources: Sources,
    /// The inputs whose reader gets another socket or FIFO for them.
    pub renewed: HashSet<String>,
    /// The stored names of the plan's queues, or else those whose spools move.
    pub queues: Vec<String>,
}

impl Change {
    pub fn new(cause: Cause, leaving: HashSet<ProcessId>, arriving: Vec<Assignment>) -> Self {
        let (old_sources, renewed, queues) = Default::default();
        Change { cause, leaving, arriving, old_sources, renewed, queues }
    }

    /// Whether the slot's child has yet to drain, and is to do so in this stage.
    pub fn drains(&self, slot: &Slot, stage: Option<Stage>) -> bool {
        self.leaving.contains(slot.id()) && Some(self.stage_of(slot)) == stage && !slot.is_done()
    }

    /// An upgrade stops the readers that no sender waits for early, since storing their places can take long.
    fn stage_of(&self, slot: &Slot) -> Stage {
        let keeps_places = slot.assignment.process.has_bookmarks();
        if self.cause == Cause::Upgrade && keeps_places { Stage::Housekeeping } else { stage_of(slot.id().role) }
    }

    /// `next` may take `budget` to drain.
    pub fn end_stage(&mut self, daemon: &mut Daemon, over: Stage, next: Option<Stage>, budget: Duration) {
        match (over, self.cause) {
            (Stage::Readers, Cause::Stop) => daemon.sources.refuse_connections(&Sources::default()),
            (Stage::Readers, _) => self.old_sources.refuse_connections(&daemon.sources),
            _ => {}
        }
        if over == Stage::Readers {
            self.pass_on_streams(daemon);
        }
        // What the stage said as it ended is delivered too.
        daemon.own_log.flush();
        // Limits are taken before any successor adds to the queues.
        for index in 0..daemon.children.len() {
            if self.drains(&daemon.children[index], next) {
                let drain = self.drain_for(daemon, &daemon.children[index], budget);
                daemon.children[index].order_drain(drain);
            }
        }
        self.rearrange_queues(daemon, over);
        let is_due = |new: &mut Assignment| match self.cause {
            Cause::Upgrade => next.is_none(),
            Cause::Spools => Stage::Outputs <= over,
            _ => stage_awaited_by(new) <= over,
        };
        for assignment in self.arriving.extract_if(.., is_due) {
            self.leaving.remove(&assignment.process.id);
            install(daemon, assignment);
        }
    }

    pub fn finish(self, daemon: &mut Daemon) {
        daemon.children.retain(|slot| !slot.is_done());
        daemon.children.sort_by(|one, other| one.id().cmp(other.id()));
        let scratch = daemon.children.iter().flat_map(|slot| assign::scratch_files(&slot.assignment));
        let scratch: HashSet<String> = scratch.map(|(_, name, _)| name).collect();
        daemon.queues.remove_scratch_except(|name| scratch.contains(name));
        daemon.remove_drained_queues();
        daemon.queues.plan_to_prune();
        if self.cause == Cause::Plan {
            daemon.totals.retain_rules_of(&daemon.plan);
            announce_what_is_kept(daemon);
        }
    }

    /// A warning for each input that stays, but loses connections because another process is to read it.
    pub fn closing_connections(&self, daemon: &Daemon) -> Vec<String> {
        let mut closing: BTreeMap<&String, u64> = BTreeMap::new();
        for slot in daemon.children.iter().filter(|slot| self.leaving.contains(slot.id())) {
            let kept = self.successor(&slot.assignment).filter(|_| self.keeps_process(daemon, slot));
            for input in slot.assignment.read_inputs() {
                let is_kept = kept.is_some_and(|new| new.process.inputs.contains(&input.name));
                let count = slot.own_connections_of(input);
                if count > 0 && !is_kept && daemon.plan.input(&input.name).is_some() {
                    let total = closing.entry(&input.name).or_default();
                    *total = total.saturating_add(count);
                }
            }
        }
        let warning =
            |(input, count)| format!("input {input}: closing {count} of its connections, as their reader is replaced");
        closing.into_iter().map(warning).collect()
    }

    /// Whether the same process takes the next assignment, which is how TLS and RELP connections stay open.
    pub fn keeps_process(&self, daemon: &Daemon, slot: &Slot) -> bool {
        let (old, on_epoll) = (&*slot.assignment, |it: &Assignment| it.process.reader_loop == Some(ReaderLoop::Epoll));
        let fits = |new: &Assignment| on_epoll(old) && on_epoll(new) && same_confinement(old, new);
        // Only its end makes sure that it has let go of the buffer that another process is to use.
        let gives_away = |input| self.heir(daemon, slot, input).is_some_and(|(reader, _)| reader != slot.id());
        let may_stay = match self.cause {
            Cause::Plan => true,
            Cause::Restart | Cause::Hold => old.read_inputs().any(|it| is_listener(&it.source) && !is_kept(&it.source)),
            // Its sandbox is bound to the directories that it has.
            Cause::Spools | Cause::Upgrade | Cause::Stop => false,
        };
        may_stay && self.successor(old).is_some_and(fits) && !old.read_inputs().any(gives_away)
    }

    /// The source that goes on with the streams that are kept for a reader's input, and its reader.
    fn heir<'a>(&self, daemon: &'a Daemon, slot: &Slot, input: &Input) -> Option<(&'a ProcessId, &'a Rc<Held>)> {
        let held = slot.sources.get(&input.name).filter(|_| self.cause != Cause::Stop && is_kept(&input.source))?;
        daemon.sources.heir(&daemon.plan, input, held)
    }

    /// The readers that leave have ended. Streams that have no heir are closed.
    fn pass_on_streams(&self, daemon: &Daemon) {
        for slot in daemon.children.iter().filter(|slot| self.leaving.contains(slot.id())) {
            for input in slot.assignment.read_inputs() {
                let streams = slot.sources.get(&input.name).map(|held| held.streams.take()).unwrap_or_default();
                self.heir(daemon, slot, input).inspect(|(_, heir)| heir.streams.borrow_mut().add(streams));
            }
        }
    }

    fn successor(&self, old: &Assignment) -> Option<&Assignment> {
        self.arriving.iter().find(|new| new.process.id == old.process.id)
    }

    fn keeps_inputs(&self, old: &Assignment) -> bool {
        let is_kept = |input: &Input| {
            let mut next = self.successor(old).into_iter().flat_map(Assignment::read_inputs);
            next.any(|new| new.name == input.name && new.source == input.source && new.admission == input.admission)
        };
        old.read_inputs().all(|input| is_kept(input) && !self.renewed.contains(&input.name))
    }

    /// Whether the successor can do a queue's backlog just as well, which could take long.
    fn hands_on(&self, queue: &TakenQueue) -> bool {
        let is_taken_over = self.arriving.iter().flat_map(|new| &new.takes).any(|taken| taken.name == queue.name);
        is_taken_over && (self.cause != Cause::Plan || matches!(queue.content, Content::Records(_)))
    }

    fn drain_for(&self, daemon: &Daemon, slot: &Slot, budget: Duration) -> Drain {
        let old = &slot.assignment;
        let closes = |input: &String| {
            self.cause == Cause::Stop || slot.sources.get(input).is_some_and(|held| !daemon.sources.contains(held))
        };
        let listens = old.read_inputs().any(|input| is_listener(&input.source));
        let ending = if self.keeps_process(daemon, slot) {
            if self.keeps_inputs(old) { Ending::Reassigned } else { Ending::Narrowed }
        } else if self.cause == Cause::Stop || listens || old.process.inputs.iter().any(closes) {
            // Nobody else will read what the kernel holds for its connections, or for a socket that closes.
            Ending::Shutdown
        } else {
            Ending::Replaced
        };
        let limits = old.takes.iter().map(|queue| match daemon.queues.get(&queue.name) {
            Some(stored) if !self.hands_on(queue) => stored.fill().published,
            _ => 0,
        });
        let closing = |input: &Input| {
            let next = self.successor(old).filter(|_| ending.keeps_process());
            let next = next.and_then(|new| new.read_inputs().find(|next| next.name == input.name));
            let connections = next.is_none_or(|next| !keeps_connections(&input.source, &next.source));
            let stays_open = slot.sources.get(&input.name).is_some_and(|held| held.stays_open.get());
            Closing {
                source: closes(&input.name),
                connections,
                kept: self.heir(daemon, slot, input).is_none(),
                stays_open,
            }
        };
        Drain { ending, budget, limits: limits.collect(), closing: old.read_inputs().map(closing).collect() }
    }

    /// Does what needs both ends of a queue to have ended.
    fn rearrange_queues(&mut self, daemon: &mut Daemon, over: Stage) {
        if self.cause == Cause::Plan && split_unused_queues(daemon, &self.queues) {
            for new in assign::assignments(&daemon.plan, &self.queues, &daemon.queues) {
                let known = self.arriving.iter_mut().find(|known| known.process.id == new.process.id);
                known.into_iter().for_each(|known| known.takes = new.takes.clone());
            }
        }
        if self.cause != Cause::Spools || over != Stage::Outputs {
            return;
        }
        if !daemon.children.iter().any(|slot| slot.writes_files() && !slot.is_done()) {
            daemon.follow_waiting_lines();
        }
        for name in &self.queues {
            daemon.queues.move_spool(name).unwrap_or_else(|error| tracing::error!("cannot move spool {name}: {error}"));
        }
    }
}

fn stage_of(role: Role) -> Stage {
    match role {
        Role::Reader => Stage::Readers,
        Role::Worker => Stage::Workers,
        Role::Housekeeping | Role::Monitor => Stage::Housekeeping,
        _ => Stage::Outputs,
    }
}

/// The stage that must be over before this assignment may start.
fn stage_awaited_by(assignment: &Assignment) -> Stage {
    match &assignment.process {
        process if !process.outputs.is_empty() => Stage::Outputs,
        process if process.parses => Stage::Workers,
        process => stage_of(process.id.role),
    }
}

/// Returns whether it split any. `planned` are those of the plan.
fn split_unused_queues(Daemon { queues, children, plan, .. }: &mut Daemon, planned: &[String]) -> bool {
    let unused = queues.iter().filter(|(name, _)| !planned.contains(name) && !children.iter().any(|s| s.uses(name)));
    let splits = unused.filter_map(|(name, stored)| Some((name.clone(), inheritance::parts(stored, plan)?)));
    Vec::from_iter(splits).into_iter().fold(false, |any, (name, parts)| queues.split(&name, parts) | any)
}

/// Puts an assignment into its slot. A reader that has paused gets it at once.
fn install(daemon: &mut Daemon, assignment: Assignment) {
    for queue in &assignment.gives {
        if let Err(error) = daemon.queues.take_over_offsets(&queue.name) {
            tracing::warn!("queue {} may repeat a few records of the one before it: {error}", queue.name);
        }
    }
    let sources = daemon.sources.of_reader(&assignment.process);
    let slot = Slot::new(assignment, sources, daemon.config.tables.clone());
    let Some(index) = daemon.children.iter().position(|old| old.id() == slot.id()) else {
        return daemon.children.push(slot);
    };
    let old = std::mem::replace(&mut daemon.children[index], slot);
    (daemon.children[index].restarts, daemon.children[index].last_exit) = (old.restarts, old.last_exit);
    if let Some(paused) = old.process {
        daemon.totals.absorb(&paused.page, true);
        daemon.assign(index, Some(paused));
    }
}

fn announce_what_is_kept(daemon: &Daemon) {
    let taken: HashSet<_> = daemon.children.taken_queues().map(|(queue, _)| &queue.name).collect();
    for (name, stored) in daemon.queues.iter().filter(|(name, _)| !taken.contains(name)) {
        let bytes = stored.fill().ring_bytes + stored.fill().spool_bytes;
        tracing::warn!(
            "keeping queue {name} ({bytes} bytes), whose output is not in this config; see `ringlogctl spool list`"
        );
    }
    // The output that asks for the same list reports its failure.
    let files = daemon.queues.waiting.files().unwrap_or_default();
    for output in BTreeSet::from_iter(files.into_iter().map(|(output, _)| output)) {
        if !daemon.plan.output(&output).is_some_and(|output| matches!(output.to, Destination::File(_))) {
            tracing::warn!(
                "keeping the lines that wait for {output}, until it is a file output again; see `ringlogctl spool list`"
            );
        }
    }
}
