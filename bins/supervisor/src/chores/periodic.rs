//! Marks and statistics.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use ringlog_plan::MARK_TEXT;
use ringlog_syslog::{Facility, Priority, Severity};

use crate::Supervisor;
use ringlog_ipc::status::Status;

#[derive(Default)]
pub struct Periodic {
    marks: Timer,
    statistics: Timer,
    /// The counters last logged for each input and output.
    logged: HashMap<String, String>,
}

/// When the current interval began.
#[derive(Default)]
struct Timer(Option<Instant>);

impl Timer {
    /// Keeps in step however late it is asked, but does not make up for whole intervals.
    fn is_due(&mut self, interval: Option<Duration>) -> bool {
        let (start, now) = (self.0.take(), Instant::now());
        let Some(interval) = interval else { return false };
        let start = start.unwrap_or(now);
        let end = start + interval;
        self.0 = Some([start, end].into_iter().find(|&start| now < start + interval).unwrap_or(now));
        end <= now
    }
}

impl Supervisor {
    pub(super) fn tick_periodic(&mut self) {
        if self.chores.periodic.marks.is_due(self.plan.settings.mark_interval) {
            self.log_mark();
        }
        if self.chores.periodic.statistics.is_due(self.plan.settings.stats_interval) {
            self.log_statistics(&self.status());
        }
    }

    pub(super) fn log_mark(&mut self) {
        self.diagnostics.log(Priority { facility: Facility::MARK, severity: Severity::INFO }, MARK_TEXT);
    }

    /// A line of totals, and one for each input and output whose counters have changed.
    fn log_statistics(&mut self, status: &Status) {
        let inputs = status.inputs.iter().map(|(name, input)| {
            let (received, dropped, kernel_dropped) = (input.received, input.dropped, input.kernel_dropped);
            (format!("input={name}"), format!("received={received} dropped={dropped} kernel_dropped={kernel_dropped}"))
        });
        let outputs = status.outputs.iter().map(|(name, output)| {
            let (written, dropped, queued) = (output.written, output.dropped, output.queued_bytes);
            (format!("output={name}"), format!("written={written} dropped={dropped} queued_bytes={queued}"))
        });
        let earlier = std::mem::take(&mut self.chores.periodic.logged);
        self.log_statistic(&totals(status));
        for (subject, counters) in inputs.chain(outputs) {
            if earlier.get(&subject) != Some(&counters) {
                self.log_statistic(&format!("{subject} {counters}"));
            }
            self.chores.periodic.logged.insert(subject, counters);
        }
    }

    fn log_statistic(&mut self, text: &str) {
        self.diagnostics
            .log(Priority { facility: Facility::SYSLOG, severity: Severity::INFO }, &format!("stats: {text}"));
        // There may be more lines than can wait for the queue.
        self.diagnostics.flush();
    }
}

fn totals(status: &Status) -> String {
    let received: u64 = status.inputs.values().map(|input| input.received).sum();
    let written: u64 = status.outputs.values().map(|output| output.written).sum();
    let at_inputs = status.inputs.values().map(|input| input.dropped + input.kernel_dropped);
    let dropped: u64 = at_inputs.chain(status.outputs.values().map(|output| output.dropped)).sum();
    let restarts: u64 = status.processes.iter().map(|process| process.restarts).sum();
    format!("received={received} written={written} dropped={dropped} restarts={restarts}")
}
