//! What the supervisor reports at intervals: marks, statistics, losses, the metrics file and the status snapshot.

use std::time::{Duration, Instant};

use ringlog_ipc::control::Answer;
use ringlog_ipc::losses::Losses;
use ringlog_ipc::statistics::{Statistics, stats_input};
use ringlog_ipc::status::Status;
use ringlog_ipc::task::Task;
use ringlog_plan::MetricsFile;
use ringlog_sys::clock::Timer;
use serde::{Deserialize, Serialize};

use crate::daemon::Daemon;

/// How long a stop waits for the last metrics to be written.
const LAST_WRITE_TIMEOUT: Duration = Duration::from_millis(500);

#[derive(Default, Serialize, Deserialize)]
pub struct Timers {
    marks: Timer,
    own_statistics: (Timer, Statistics),
    stats_input: (Timer, Statistics),
    losses: Losses,
    /// The file that was last written, and when.
    #[serde(skip)]
    metrics: Option<(MetricsFile, Instant)>,
    #[serde(skip)]
    metrics_writer: Option<Task<Answer<()>>>,
    metrics_error: Option<String>,
}

impl Timers {
    pub fn tick(&mut self, daemon: &mut Daemon, status: &Status) {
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
            self.write_metrics(daemon, status);
            daemon.instance.publish(status);
        }
    }

    /// Leaves metrics that say that the daemon is down, unless a failed start has written none.
    pub fn finish(&mut self, daemon: &Daemon, status: &Status) {
        self.metrics_writer = None;
        let write = || (daemon.forked_code.write_metrics)(&daemon.plan.settings, &Status::default());
        // Those that stay grow stale, which a monitor sees too.
        let _ = self.metrics.as_ref().map(|_| Task::spawn(&[], Some(LAST_WRITE_TIMEOUT), write)?.wait(|_| ()));
        self.losses.announce(status, true);
    }

    /// A helper does it, since the file may be on a mount that hangs.
    fn write_metrics(&mut self, daemon: &Daemon, status: &Status) {
        if let Some(Ok(outcome)) = Task::take_result(&mut self.metrics_writer) {
            self.note_metrics_error(outcome.err());
        }
        let Some(file) = daemon.plan.settings.metrics.as_ref().filter(|_| self.metrics_writer.is_none()) else {
            return;
        };
        if self.metrics.as_ref().is_none_or(|(last, at)| last != file || at.elapsed() >= file.interval) {
            self.metrics = Some((file.clone(), Instant::now()));
            match Task::spawn(&[], None, || (daemon.forked_code.write_metrics)(&daemon.plan.settings, status)) {
                Ok(writer) => self.metrics_writer = Some(writer),
                Err(error) => self.note_metrics_error(Some(format!("cannot write the metrics: {error}"))),
            }
        }
    }

    /// Says each error once.
    fn note_metrics_error(&mut self, error: Option<String>) {
        error.iter().filter(|_| error != self.metrics_error).for_each(|error| tracing::warn!("{error}"));
        self.metrics_error = error;
    }
}
