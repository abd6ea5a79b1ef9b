//! Flushing spools to the disk, away from the workers that write them.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::path::Path;
use std::time::Instant;

use nix::unistd::Pid;
use ringlog_queue::spool::Folder;

use crate::supervisor::Supervisor;

#[derive(Default)]
pub struct Syncs {
    /// For each queue with a spool in use: when it was last synced or first seen, and how far it had got.
    synced: HashMap<String, (Instant, Option<u64>)>,
    helper: Option<Pid>,
}

impl Supervisor {
    pub(in crate::supervisor) fn sync_spools(&mut self, at_once: bool) {
        if self.helpers.syncs.helper.is_some_and(|pid| self.helpers.is_running(pid)) {
            return;
        }
        let (mut due, mut earlier) = (Vec::new(), std::mem::take(&mut self.helpers.syncs.synced));
        for queue in self.slots.iter().flat_map(|slot| &slot.assignment.gives) {
            let (Some(spool), Some(stored)) = (queue.spool, self.queues.get(&queue.name)) else { continue };
            let Some(fill) = Some(stored.fill()).filter(|fill| fill.spool_bytes > 0) else { continue };
            let mut last = earlier.remove(&queue.name).unwrap_or((Instant::now(), None));
            if last.1 != Some(fill.published) && (at_once || last.0.elapsed() >= spool.sync_interval) {
                due.extend(self.queues.spool_path(&queue.name));
                last = (Instant::now(), Some(fill.published));
            }
            self.helpers.syncs.synced.insert(queue.name.clone(), last);
        }
        if !due.is_empty() {
            self.helpers.syncs.helper =
                self.helpers.spawn(&[], || due.iter().filter(|path| sync(path).is_err()).count() as i32).ok();
        }
    }
}

fn sync(path: &Path) -> io::Result<()> {
    let folder = Folder(File::open(path)?.into());
    for segment in folder.segments()?.into_iter().filter_map(|first| folder.open(first).ok()) {
        segment.sync_data()?;
    }
    File::from(folder.0).sync_all()
}
