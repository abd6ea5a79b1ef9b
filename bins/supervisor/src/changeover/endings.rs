//! How each leaving child ends: whether it keeps its connections, and how much it must finish first.

use std::collections::{BTreeMap, HashSet};
use std::os::fd::{AsRawFd, RawFd};
use std::time::Instant;

use ringlog_plan::{Input, Process, ProcessId, ReaderLoop, Source};

use super::{Cause, Changeover};
use crate::Supervisor;
use crate::sources::Sources;
use ringlog_ipc::same_confinement;
use ringlog_ipc::{Assignment, Closing, Content, CounterKind, Drain, Ending, TakenQueue, keeps_connections};

impl Changeover {
    fn successor(&self, old: &Assignment) -> Option<&Assignment> {
        self.arriving.iter().find(|new| new.process.id == old.process.id)
    }

    /// Whether the same process takes the next assignment, which is how connections stay open.
    pub(super) fn keeps_process(&self, old: &Assignment) -> bool {
        let on_epoll = |assignment: &Assignment| assignment.process.reader_loop == Some(ReaderLoop::Epoll);
        let has_streams = old.read_inputs().any(|input| !input.source.is_datagram());
        let fits = |new: &Assignment| on_epoll(old) && on_epoll(new) && same_confinement(old, new);
        // A reader that stays would go on with the FIFO that it has.
        let has_new_fifo = |new: &Assignment| {
            let is_renewed = |input: &Input| {
                self.renewed.contains(&input.name) && new.read_inputs().any(|next| next.source == input.source)
            };
            old.read_inputs().any(|input| matches!(input.source, Source::Fifo { .. }) && is_renewed(input))
        };
        // Its sandbox is bound to the directories that it has.
        (self.cause == Cause::Plan || has_streams && self.cause != Cause::Spools)
            && self.successor(old).is_some_and(|new| fits(new) && !has_new_fifo(new))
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
}

impl Supervisor {
    pub(super) fn order_stage_to_drain(&mut self, changeover: &Changeover) {
        let staying_open = self.planned_sources();
        for slot in self.slots.iter_mut().filter(|slot| changeover.drains_now(slot)) {
            let old = &slot.assignment;
            let closes = |input: &String| {
                let source = changeover.old_sources.descriptor(slot.id(), input);
                source.is_some_and(|source| !staying_open.contains(&source.as_raw_fd()))
            };
            let ending = if changeover.keeps_process(old) {
                if changeover.keeps_inputs(old) { Ending::Reassigned } else { Ending::Narrowed }
            } else if changeover.cause == Cause::Stop || listens(old) || old.process.inputs.iter().any(closes) {
                // Nobody else will read what the kernel holds for its connections, or for a socket that closes.
                Ending::Shutdown
            } else {
                Ending::Replaced
            };
            let limits = old.takes.iter().map(|queue| match self.queues.get(&queue.name) {
                Some(stored) if !changeover.hands_on(queue) => stored.fill().published,
                _ => 0,
            });
            let closing = |input: &Input| {
                let next = changeover.successor(old).filter(|_| ending.keeps_process());
                let next = next.and_then(|new| new.read_inputs().find(|next| next.name == input.name));
                Closing {
                    source: changeover.cause == Cause::Stop || closes(&input.name),
                    connections: next.is_none_or(|next| !keeps_connections(&input.source, &next.source)),
                }
            };
            let closing = old.read_inputs().map(closing).collect();
            let budget = changeover.deadline.saturating_duration_since(Instant::now());
            slot.order_drain(Drain { ending, budget, limits: limits.collect(), closing });
        }
    }

    /// A warning for each input that stays, but loses connections because another process is to read it.
    pub(super) fn closing_connections(&self, changeover: &Changeover) -> Vec<String> {
        let mut closing: BTreeMap<&String, u64> = BTreeMap::new();
        for slot in self.slots.iter().filter(|slot| changeover.leaving.contains(slot.id())) {
            let (old, Some(process)) = (&slot.assignment, &slot.process) else { continue };
            let kept = changeover.successor(old).filter(|_| changeover.keeps_process(old));
            for input in old.read_inputs().filter(|input| is_listener(&input.source)) {
                let is_kept = kept.is_some_and(|new| new.process.inputs.contains(&input.name));
                let count = process.page.counter(CounterKind::Connections, &input.name).get();
                if count > 0 && !is_kept && self.plan.input(&input.name).is_some() {
                    let total = closing.entry(&input.name).or_default();
                    *total = total.saturating_add(count);
                }
            }
        }
        let warning = |(input, count)| {
            format!(
                "input {input}: closing {count} of its connections, with what has yet to arrive, because their \
                 reader is replaced (its pool, user or sandbox changed, the pool shrank, or a FIFO of its was made again)"
            )
        };
        closing.into_iter().map(warning).collect()
    }

    pub(super) fn renewed_inputs(&self, next: &Sources) -> HashSet<String> {
        let read =
            self.slots.iter().flat_map(|slot| slot.assignment.process.inputs.iter().map(|name| (slot.id(), name)));
        let is_renewed = |(reader, name): &(&ProcessId, &String)| {
            next.descriptor(reader, name).is_some() && !self.sources.same_for(next, reader, std::slice::from_ref(name))
        };
        read.filter(is_renewed).map(|(_, name)| name.clone()).collect()
    }

    fn planned_sources(&self) -> HashSet<RawFd> {
        let of = |process: &Process| -> Vec<RawFd> {
            let sources = process.inputs.iter().filter_map(|input| self.sources.descriptor(&process.id, input));
            sources.map(|source| source.as_raw_fd()).collect()
        };
        self.plan.processes.iter().flat_map(of).collect()
    }
}

fn listens(assignment: &Assignment) -> bool {
    assignment.read_inputs().any(|input| is_listener(&input.source))
}

fn is_listener(source: &Source) -> bool {
    matches!(source, Source::Tcp(_) | Source::Relp(_) | Source::UnixStream(..))
}
