//! What an output asks about its handler programs. A pool has a numbered slot for each handler.

use std::collections::HashMap;
use std::time::Duration;

use ringlog_sys::rate_limit::LogRateLimit;
use serde::{Deserialize, Serialize};

/// The size of the pipe to a handler that gives no answers. One page is writable only when it is empty,
/// which tells the output that its lines have been read.
pub const PLAIN_PIPE_BYTES: usize = 4096;

/// The error of an output that is only slow. `ringlog-pipe` does not take it for a failure of its handlers.
pub const STALLED: &str = "it has taken no line for 12 s";

/// How the messages start that repeat a handler's standard error, and that count those which were left out.
pub const SAYS: &str = "says:";
pub const LEFT_OUT: &str = "left out";
pub const MAX_REPORT_BYTES: usize = 1000;
const MAX_REPORTS: usize = 100;
const REPORT_PERIOD: Duration = Duration::from_secs(30);

#[derive(Debug, Serialize, Deserialize)]
pub enum HandlerRequest {
    /// Answered, once the slot's last handler is gone, with the pipe to a new one, and the pipe from it if it answers.
    /// The answer's value says how the pool's last handler ended, if that is news.
    Start { output: String, seat: u32 },
    /// The slot's handler has failed in this way, and its pipe is closed.
    End { output: String, seat: u32, fault: String },
    /// Answered with the note of records that were delivered out of turn: a new one to write, or else the last to read.
    OpenNote { output: String, new: bool },
    /// Removes the note that was read. With `keep`, it is renamed instead, and the answer is its new name.
    RemoveNote { output: String, keep: bool },
}

/// Keeps what is logged about each output's handlers from flooding the log.
#[derive(Default)]
pub struct HandlerLog(HashMap<String, LogRateLimit>);

impl HandlerLog {
    /// `emit` gets the output and the message. A report that was already made in the period is only counted.
    pub fn add(&mut self, output: &str, report: &str, emit: impl Fn(&str, String)) {
        self.sum_up(false, &emit);
        let report = &report[..report.floor_char_boundary(MAX_REPORT_BYTES)];
        let limit = self.0.entry(output.to_owned()).or_insert_with(|| LogRateLimit::new(MAX_REPORTS, REPORT_PERIOD));
        if limit.allows(Some(report)) {
            emit(output, format!("a handler {report}"));
        }
    }

    /// Sums up the periods that are over, or all of them.
    pub fn sum_up(&mut self, all: bool, emit: impl Fn(&str, String)) {
        for (output, limit) in self.0.extract_if(|_, limit| all || limit.is_over()).filter(|(_, it)| it.left_out > 0) {
            emit(&output, format!("{LEFT_OUT} {} repeated or excess reports of handlers", limit.left_out));
        }
    }
}
