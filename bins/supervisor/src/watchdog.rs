//! The watchdog: kills a child whose loop stands still while work waits for it.

use std::time::Duration;

use ringlog_ipc::ToChild;
use ringlog_plan::{Role, Source};
use ringlog_queue::store::QueueStore;
use ringlog_sys::poll::wait_readable;
use ringlog_sys::process::{cpu_time, page_faults};

use crate::children::{Duty, Process, Slot, Stall};
use crate::daemon::Daemon;

/// How much longer a child may take over a call that it has declared slow.
const SLOW_FACTOR: u32 = 30;

pub fn check_for_stalls(daemon: &mut Daemon, are_queues_empty: bool) {
    let (tick, allowed) = (daemon.tick_length(), daemon.plan.settings.watchdog);
    let (queues, sockets) = (Some(&daemon.queues).filter(|_| !are_queues_empty), &daemon.instance.monitor_sockets);
    for slot in daemon.children.iter_mut() {
        let Some(Process { page, stall, .. }) = &mut slot.process else { continue };
        let heartbeat = page.heartbeat().get();
        if heartbeat != stall.heartbeat {
            *stall = Stall { heartbeat, ..Stall::default() };
            continue;
        }
        let has_work = has_work_waiting(slot, queues) || sockets.may_have_work(&slot.assignment);
        let Some(Process { pid, page, stall, .. }) = slot.process.as_mut().filter(|_| has_work) else { continue };
        let length = stall.length.map_or(Duration::ZERO, |length| length + tick);
        let mut limit = if page.slow().get() == 0 { allowed } else { allowed * SLOW_FACTOR };
        let (used, faults) = (cpu_time(*pid), page_faults(*pid));
        stall.used = if length.is_zero() { used } else { stall.used };
        stall.faults = if faults == stall.faults.0 { stall.faults } else { (faults, length) };
        let is_computing = used > stall.used + length / 10;
        // On a full btrfs, or in swap, each page can take long, and a successor would only begin again.
        if !is_computing && !stall.faults.1.is_zero() {
            limit = limit.max(stall.faults.1 + allowed).min(allowed * SLOW_FACTOR);
        }
        (stall.length, stall.was_computing) = (Some(length), length >= limit && is_computing);
        if length.is_zero() {
            // One that only sleeps, until a dead relay is due again, answers this with a beat.
            slot.send(&ToChild::Wake, &[]);
        } else if length >= limit {
            slot.kill(&format!("no progress for {:.1} s", length.as_secs_f64()));
        }
    }
}

fn has_work_waiting(slot: &Slot, queues: Option<&QueueStore>) -> bool {
    let Some(process) = slot.process.as_ref().filter(|_| !slot.is_done()) else { return false };
    // What comes on a connection, to a file, to the journal or for housekeeping cannot be seen from here.
    let unseen = process.page.open_connections() > 0
        || slot.id().role == Role::Housekeeping
        || slot.assignment.read_inputs().any(|input| matches!(input.source, Source::Tail(_) | Source::Journal(_)));
    unseen
        || !slot.is_ready()
        || matches!(slot.duty, Duty::Drain(_))
        || slot.assignment.takes.iter().filter_map(|queue| queues?.get(&queue.name)).any(|stored| !stored.is_empty())
        || slot.sources.values().any(|held| wait_readable(&held.descriptor, Duration::ZERO).unwrap_or(false))
}
