//! What the supervisor reports at intervals: marks, statistics, losses and the status snapshot.

use std::time::Duration;

use ringlog_ipc::losses::Losses;
use ringlog_ipc::statistics::{Statistics, stats_input};
use ringlog_ipc::status::Status;
use ringlog_sys::clock::Timer;
use serde::{Deserialize, Serialize};

use crate::daemon::Daemon;

#[derive(Default, Serialize, Deserialize)]
pub struct Timers {
    #[serde(skip)]
    survey: Timer,
    /// The children's progress, if there are many queues and no record has moved since they were all found empty.
    #[serde(skip)]
    pub at_rest: Option<u64>,
    marks: Timer,
    own_statistics: (Timer, Statistics),
    stats_input: (Timer, Statistics),
    losses: Losses,
}

impl Timers {
    /// Looking at every queue takes time, so with many it is done less often: at least every second, or five at rest.
    pub fn is_survey_due(&mut self, daemon: &Daemon) -> bool {
        let interval = Duration::from_millis(1000.min(4 * daemon.plan.queues.len() as u64));
        self.at_rest.take_if(|progress| interval <= daemon.tick_length() || *progress != daemon.children.progress());
        interval <= daemon.tick_length() || self.survey.is_due(Some(self.at_rest.map_or(interval, |_| 5 * interval)))
    }

    pub fn tick(&mut self, daemon: &mut Daemon, status: &Status) {
        self.at_rest = status.has_nothing_queued().then(|| daemon.children.progress());
        daemon.spool_sync.tick(&daemon.children, &daemon.queues, &daemon.plan.settings, false);
        if self.marks.is_due(daemon.plan.settings.mark_interval) {
            daemon.own_log.log_mark();
        }
        if self.own_statistics.0.is_due(daemon.plan.settings.stats_interval) {
            self.own_statistics.1.changes(status).iter().for_each(|line| daemon.own_log.log_statistic(line));
        }
        let input = stats_input(&daemon.plan);
        if let (true, Some((name, stats))) = (self.stats_input.0.is_due(input.map(|it| it.1.interval)), input) {
            self.stats_input.1.report(status, stats).into_iter().for_each(|line| daemon.own_log.add_to(name, line));
        }
        if !daemon.is_starting {
            daemon.health.note_progress(status);
            self.losses.announce(status, false);
            daemon.instance.publish(status);
        }
    }

    pub fn finish(&mut self, status: &Status) {
        self.losses.announce(status, true);
    }
}
