//! Notices that `state_dir` or a spool in it has been deleted, mounted over or made writable, and puts that right.

use std::collections::HashSet;

use crate::daemon::Daemon;
use crate::reload::Reloader;

pub fn tick(daemon: &mut Daemon, reloader: &mut Reloader) {
    if reloader.is_changing() {
        return;
    }
    daemon.remove_drained_queues();
    daemon.queues.prune();
    daemon.queues.forget_restored();
    if daemon.instance.reclaim_state_dir(&daemon.plan.settings.state_dir) {
        tracing::warn!("state_dir {} is new or writable again", daemon.plan.settings.state_dir.display());
        daemon.announce_noted_drops();
        let adopted = daemon.queues.discover().and_then(|found| match found {
            true => daemon
                .sources
                .prepare(&daemon.plan)
                .and_then(|sources| reloader.adopt(daemon, daemon.plan.clone(), sources).map(drop)),
            false => Ok(()),
        });
        adopted.unwrap_or_else(|error| tracing::error!("{error:#}"));
    }
    if reloader.is_changing() {
        return;
    }
    let lost = daemon.queues.with_lost_spools();
    let lacking = daemon.children.iter().flat_map(|slot| slot.spools().filter(|name| slot.lacks_spool(name)));
    let stale: HashSet<&String> = lacking.filter(|name| daemon.queues.open_spool(name).is_ok()).chain(&lost).collect();
    if !lost.is_empty() {
        let state_dir = daemon.plan.settings.state_dir.display();
        tracing::warn!("{} spools in {state_dir} were deleted or mounted over, and are made again", lost.len());
    }
    let lines_move = daemon.queues.waiting.has_moved();
    if !stale.is_empty() || lines_move {
        let holders = daemon
            .children
            .iter()
            .filter(|slot| slot.spools().any(|name| stale.contains(name)) || lines_move && slot.writes_files());
        reloader.renew_spools(daemon, holders.map(|slot| slot.id().clone()).collect(), lost);
    }
}
