//! Refuses a change that would lose or repeat lines, or pile up old rings.

use std::collections::HashSet;

use anyhow::Result;
use nix::sys::statvfs::{FsFlags, statvfs};
use ringlog_ipc::{Assignment, GivenQueue, OutputState};
use ringlog_plan::{Plan, ProcessId, Role, WhenFull};

use crate::children::Slot;
use crate::daemon::Daemon;

/// The rings of earlier configs that a worker, a relay or a process's files may have. Each holds descriptors.
const MAX_OLD_RINGS: usize = 60;
/// More than a reader has in hand at a time.
const ROOM_TO_DRAIN: u64 = 4 << 20;

/// Warns where a replaced ring joins those that wait for an unreachable output, and refuses too many of them.
pub fn old_rings(daemon: &Daemon, arriving: &[Assignment]) -> Result<Vec<String>> {
    let waiting = |assignment: &Assignment| {
        let old = assignment.takes.iter().filter(|queue| queue.inherited);
        let old = Vec::from_iter(old.filter(|queue| daemon.queues.get(&queue.name).is_some_and(|it| !it.is_empty())));
        old.iter().map(|one| old.iter().filter(|other| other.content == one.content).count()).max().unwrap_or(0)
    };
    let mut warnings = Vec::new();
    for new in arriving {
        let Some(slot) = daemon.children.iter().find(|slot| *slot.id() == new.process.id) else { continue };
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
pub fn room_to_drain(daemon: &Daemon, leaving: &HashSet<ProcessId>) -> Result<()> {
    let holds = daemon.plan.queues.iter().flat_map(|queue| queue.spool).any(|spool| spool.when_full == WhenFull::Block);
    let readers = daemon.children.iter().filter(|slot| slot.id().role == Role::Reader && leaving.contains(slot.id()));
    let held = readers.filter(|_| holds).find(|slot| slot.assignment.gives.iter().any(|q| is_full(daemon, &q.name)));
    held.map_or(Ok(()), |held| require_room(daemon, held.id(), "lose what it has in hand"))
}

/// A worker that is held back has given its batch to some queues only, and only queues with the same ends know that.
/// Its successor must also route the batch in the same way, which it may not with `new_tables`.
pub fn room_to_regroup(daemon: &Daemon, plan: &Plan, new_tables: bool) -> Result<()> {
    let holds = |queue: &GivenQueue| queue.spool.is_some_and(|spool| spool.when_full == WhenFull::Block);
    for Slot { assignment, .. } in daemon.children.iter().filter(|slot| slot.id().role == Role::Worker) {
        let (id, gives) = (&assignment.process.id, &assignment.gives);
        for queue in gives.iter().filter(|_| gives.iter().any(|queue| holds(queue) && is_full(daemon, &queue.name))) {
            if new_tables {
                return require_room(daemon, id, "lose or repeat lines if a table changed");
            }
            let target = daemon.queues.get(&queue.name).map(|stored| stored.name.target.clone());
            let heir = plan.queues.iter().find(|new| new.producer == *id && Some(new.target()) == target);
            let moves =
                |name: &&String| plan.output(name).is_some() && heir.is_none_or(|q| !q.outputs().contains(name));
            if let Some(output) = queue.routes.iter().map(|route| &route.output).find(moves) {
                return require_room(
                    daemon,
                    id,
                    &format!("repeat lines if output {output} changed its pool or worker"),
                );
            }
        }
    }
    Ok(())
}

fn is_full(daemon: &Daemon, queue: &str) -> bool {
    daemon.queues.get(queue).map(|stored| stored.fill()).is_some_and(|fill| fill.ring_bytes > fill.capacity / 2)
}

fn require_room(daemon: &Daemon, held: &ProcessId, harm: &str) -> Result<()> {
    let state_dir = &daemon.plan.settings.state_dir;
    let has_room = statvfs(state_dir).is_ok_and(|disk| {
        !disk.flags().contains(FsFlags::ST_RDONLY) && disk.blocks_available() * disk.fragment_size() >= ROOM_TO_DRAIN
    });
    anyhow::ensure!(
        has_room,
        "{held} is being held back, and would {harm}; make room in {} first",
        state_dir.display()
    );
    Ok(())
}
