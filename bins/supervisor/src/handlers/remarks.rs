//! Logs what handlers write to standard error, and how they end, without letting them flood the log.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{self, Read};
use std::time::{Duration, Instant};

use ringlog_plan::HANDLER_STDERR;
use ringlog_sys::poll::PollSet;
use ringlog_syslog::{Framer, Framing};

const PERIOD: Duration = Duration::from_secs(30);
/// For each output and period. A remark that was already made in the period is only counted.
const MAX_REMARKS: usize = 100;
const MAX_REMARK_BYTES: usize = 1000;
const SAYS: &str = "says:";
const LEFT_OUT: &str = "left out";

/// The envelope's `file` for one of the daemon's own messages, by which handlers are kept from their own words.
pub fn origin_of(message: &str) -> &'static str {
    let report = message.split_once("]: output ").and_then(|(_, rest)| rest.split_once(": ")).map_or("", |(_, r)| r);
    let is_echo =
        report.starts_with(LEFT_OUT) || report.strip_prefix("a handler ").is_some_and(|r| r.starts_with(SAYS));
    if is_echo { HANDLER_STDERR } else { "" }
}

/// By output.
#[derive(Default)]
pub struct Remarks(HashMap<String, Period>);

struct Period {
    start: Instant,
    made: HashSet<String>,
    left_out: u64,
}

/// One handler's standard error.
pub struct Errors {
    /// None after its end.
    pipe: Option<File>,
    framer: Framer,
    pub last_line: Option<String>,
}

impl Remarks {
    pub fn make(&mut self, output: &str, remark: &str) {
        let remark = &remark[..remark.floor_char_boundary(MAX_REMARK_BYTES)];
        let new = || Period { start: Instant::now(), made: HashSet::new(), left_out: 0 };
        let period = self.0.entry(output.to_owned()).or_insert_with(new);
        if period.made.len() < MAX_REMARKS && period.made.insert(remark.to_owned()) {
            tracing::warn!("output {output}: a handler {remark}");
        } else {
            period.left_out += 1;
        }
    }

    /// Sums up the periods that are over, or all of them.
    pub fn sum_up(&mut self, all: bool) {
        for (output, period) in self.0.extract_if(|_, period| all || period.start.elapsed() >= PERIOD) {
            if period.left_out > 0 {
                tracing::warn!(
                    "output {output}: {LEFT_OUT} {} repeated or excess reports of handlers",
                    period.left_out
                );
            }
        }
    }
}

impl Errors {
    pub fn new(pipe: File) -> Self {
        Errors { pipe: Some(pipe), framer: Framer::new(Framing::Lines, MAX_REMARK_BYTES), last_line: None }
    }

    pub fn register(&self, poll: &mut PollSet) {
        self.pipe.iter().for_each(|pipe| _ = poll.readable(pipe));
    }

    /// Reads one pipeful at most. `is_last` takes an unfinished line too.
    pub fn read(&mut self, is_last: bool, buffer: &mut [u8], output: &str, remarks: &mut Remarks) {
        let mut remark = |line: &[u8], _| {
            if !line.trim_ascii().is_empty() {
                let line = self.last_line.insert(String::from_utf8_lossy(line.trim_ascii_end()).into_owned());
                remarks.make(output, &format!("{SAYS} {line}"));
            }
        };
        match self.pipe.as_mut().map(|pipe| pipe.read(buffer)) {
            Some(Ok(length @ 1..)) => self.framer.feed(&buffer[..length], &mut remark),
            Some(Err(error)) if error.kind() == io::ErrorKind::WouldBlock => {}
            _ => self.pipe = None,
        }
        if is_last {
            self.framer.finish(remark);
        }
    }
}
