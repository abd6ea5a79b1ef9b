//! Noticing that an input's socket or FIFO, or a part of `run_dir`, has been deleted or replaced, and making it again.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify};
use ringlog_sys::watch::Watch;

use super::{Supervisor, control};

/// Time for an `rm -r` to finish, or for whoever removed a name to put something else there.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
/// A repair starts a reader's rate limits afresh, which a tenant must not be able to have at will.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// Without inotify, repairs wait for a reload.
#[derive(Default)]
pub struct Lookout {
    inotify: Option<Inotify>,
    alarmed_at: Option<Instant>,
    /// Since the last reload.
    pub repairs: u32,
}

impl Lookout {
    pub fn new() -> Self {
        Lookout { inotify: Inotify::init(InitFlags::IN_CLOEXEC | InitFlags::IN_NONBLOCK).ok(), ..Default::default() }
    }

    /// Sleeps on `watch`, and on the files too.
    pub fn wait(&mut self, watch: &mut Watch) -> Result<()> {
        let alarm = self.inotify.as_ref().map(|inotify| watch.readable(inotify));
        watch.wait()?;
        if alarm.is_some_and(|alarm| watch.is_ready(alarm)) {
            self.discard_events();
            self.alarmed_at.get_or_insert_with(Instant::now);
        }
        Ok(())
    }

    fn discard_events(&self) {
        self.inotify.iter().for_each(|inotify| _ = inotify.read_events());
    }

    fn take_due(&mut self) -> bool {
        let pause = LONGEST_PAUSE.min(FIRST_PAUSE * 2u32.pow(self.repairs.min(16)));
        self.alarmed_at.take_if(|at| at.elapsed() >= pause).is_some()
    }
}

impl Supervisor {
    pub(super) fn post_lookout(&self) {
        let Some(inotify) = &self.lookout.inotify else { return };
        // A file that is held open shows its deletion only as a change in its count of links.
        let events = AddWatchFlags::IN_ATTRIB | AddWatchFlags::IN_MOVE_SELF | AddWatchFlags::IN_DONT_FOLLOW;
        let control = self.instance.run_dir.join(control::SOCKET);
        self.sources.paths().chain([&*control]).for_each(|path| _ = inotify.add_watch(path, events));
    }

    /// Called on a tick with no changeover under way. The config is not read again.
    pub(super) fn repair_if_due(&mut self) {
        if !self.lookout.take_due() {
            return;
        }
        let repaired = self.repair_run_dir().and_then(|run_dir_was_damaged| {
            if !run_dir_was_damaged && !self.sources.any_displaced() {
                return Ok(());
            }
            self.lookout.repairs += 1;
            let adopted = self.sources.prepare(&self.plan).and_then(|sources| self.adopt(self.plan.clone(), sources));
            // Setting the sockets' owners raises the alarm too.
            self.lookout.discard_events();
            adopted
        });
        if let Err(error) = repaired {
            tracing::error!("{error:#}; reload once that is mended");
        }
    }

    /// Returns whether anything was missing. The next plan to be adopted gets new rings for those that are gone.
    pub(super) fn repair_run_dir(&mut self) -> Result<bool> {
        let run_dir = self.instance.run_dir.display().to_string();
        let mut repair = || -> Result<bool> {
            let lost_lock = self.instance.reclaim()?;
            Ok(lost_lock | self.queues.restore_folder()? | self.control.rebind(&self.instance)?)
        };
        let was_damaged = repair().with_context(|| format!("cannot restore run_dir {run_dir}"))?;
        if was_damaged {
            self.ledger.renew_board();
            tracing::warn!("the control socket or more of run_dir {run_dir} was deleted, and has been made again");
        }
        Ok(was_damaged)
    }
}
