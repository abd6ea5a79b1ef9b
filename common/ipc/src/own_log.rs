//! The daemon's own messages. They enter the pipeline as facility `syslog`, through a queue like any reader's.

use std::collections::{HashMap, VecDeque};
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context as _, Result};
use ringlog_plan::{HANDLER_STDERR, INTERNAL_INPUT, MARK_TEXT};
use ringlog_queue::store::QueueStore;
use ringlog_queue::{Outgoing, Producer, Share, Unmapped};
use ringlog_sys::clock;
use ringlog_sys::mapping::Mapping;
use ringlog_sys::poll::wait_writable;
use ringlog_syslog::{BatchWriter, Envelope, Facility, Priority, Severity, terminal_safe};

use crate::diagnostics::capture_diagnostics;
use crate::handlers::{LEFT_OUT, SAYS};
use crate::handover::Handover;
use crate::status::Status;

/// Past this many that wait for room in the queue, the oldest are dropped.
const MAX_WAITING: usize = 1000;
const MAX_TEXT_BYTES: usize = 4000;

static CAPTURED: Mutex<Vec<(Severity, String)>> = Mutex::new(Vec::new());

/// Where the daemon's own messages are shown besides the pipeline.
pub enum Echo {
    Stderr,
    File(File),
}

pub struct OwnLog {
    echo: Echo,
    /// The program's name, if it is not the daemon. Then only problems are echoed, and nothing is queued.
    program: Option<&'static str>,
    waiting: VecDeque<Waiting>,
    /// For each input, the messages that were received, and those of them that were dropped.
    counts: HashMap<String, (u64, u64)>,
    queue: Option<OwnQueue>,
    batch: BatchWriter,
}

#[derive(serde::Serialize, serde::Deserialize)]
struct Waiting {
    input: String,
    received: i64,
    message: String,
}

struct OwnQueue {
    name: String,
    /// The input of each account.
    inputs: Vec<String>,
    /// A worker can cut the cursor short, so root does not map that.
    producer: Producer<Mapping, Unmapped>,
    ring: File,
    size: u64,
}

impl OwnLog {
    pub fn capture(echo: Echo, program: Option<&'static str>) -> Self {
        capture_diagnostics(|severity, text| {
            CAPTURED.lock().unwrap_or_else(PoisonError::into_inner).push((severity, text))
        });
        let (waiting, counts, batch) = Default::default();
        OwnLog { echo, program, waiting, counts, queue: None, batch }
    }

    pub fn attach(&mut self, store: &QueueStore, name: &str) -> Result<()> {
        if self.queue.as_ref().is_none_or(|queue| queue.name != name) {
            let stored = store.get(name).context("the queue is gone")?;
            let ring = store.open_part(name, "ring", true)?;
            let cursor = Unmapped { file: store.open_part(name, "cursor", false)?, size: stored.shape.cursor_size() };
            let mapped = Mapping::sparse(ring.try_clone()?, true, stored.shape.reserved())?;
            let waker = stored.data_waker.1.as_fd().try_clone_to_owned()?;
            let producer = Producer::attach(mapped, cursor, None, waker.into())?;
            let inputs = stored.about.iter().flat_map(|about| &about.inputs).map(|it| it.name.clone()).collect();
            self.queue =
                Some(OwnQueue { name: name.to_owned(), inputs, producer, size: stored.shape.ring_size(), ring });
        }
        Ok(())
    }

    /// Goes over to the queue's new files.
    pub fn reattach(&mut self, store: &QueueStore, name: &str) -> Result<()> {
        if self.queue.take_if(|queue| queue.name == name).is_some() { self.attach(store, name) } else { Ok(()) }
    }

    /// From now on messages are only echoed.
    pub fn detach(&mut self) {
        self.queue = None;
    }

    pub fn hand_over(&self, handover: &mut Handover) -> Result<()> {
        handover.put("own_log", &(&self.waiting, &self.counts))
    }

    pub fn take_over(&mut self, handover: &mut Handover) {
        (self.waiting, self.counts) = handover.take_or_default("own_log");
    }

    pub fn fill_in(&self, status: &mut Status) {
        for (name, counts) in &self.counts {
            status.inputs.get_mut(name).into_iter().for_each(|own| (own.received, own.dropped) = *counts);
        }
    }

    pub fn add(&mut self, severity: Severity, text: String) {
        self.take_captured();
        self.show(severity, &text);
    }

    pub fn log_mark(&mut self) {
        self.log(Priority { facility: Facility::MARK, severity: Severity::INFO }, MARK_TEXT);
    }

    pub fn log_statistic(&mut self, text: &str) {
        self.log(Priority { facility: Facility::SYSLOG, severity: Severity::INFO }, &format!("stats: {text}"));
        // There may be more lines than can wait for the queue.
        self.flush();
    }

    /// Queues a message of the `Stats` input.
    pub fn add_to(&mut self, input: &str, message: String) {
        self.push(input, message);
        self.flush();
    }

    /// Queues a message without echoing it.
    fn log(&mut self, priority: Priority, text: &str) {
        let text = &text[..text.floor_char_boundary(MAX_TEXT_BYTES)];
        self.push(INTERNAL_INPUT, format!("<{}>ringlogd[{}]: {text}", priority.code(), std::process::id()));
    }

    fn push(&mut self, input: &str, message: String) {
        if self.waiting.len() == MAX_WAITING {
            self.finish_oldest(true);
        }
        self.waiting.push_back(Waiting { input: input.to_owned(), received: clock::now(), message });
    }

    fn finish_oldest(&mut self, is_dropped: bool) {
        let Some(oldest) = self.waiting.pop_front() else { return };
        let (received, dropped) = self.counts.entry(oldest.input).or_default();
        (*received, *dropped) = (*received + 1, *dropped + u64::from(is_dropped));
    }

    pub fn flush(&mut self) {
        self.take_captured();
        while let (Some(Waiting { input, received, message }), Some(queue)) = (self.waiting.front(), &mut self.queue) {
            // A reload may have removed the `Stats` input.
            let Some(account) = queue.inputs.iter().position(|carried| carried == input) else {
                self.finish_oldest(true);
                continue;
            };
            self.batch.clear();
            let file = origin_of(message);
            self.batch.begin_run(&Envelope { input, received: *received, file, ..Envelope::default() });
            self.batch.push_message(message.as_bytes(), false);
            let shares = &[Share { account, records: 1 }];
            // Writing to a ring that was cut would be a SIGBUS. It is repaired in a moment.
            if !queue.ring.metadata().is_ok_and(|ring| ring.len() == queue.size)
                || !queue.producer.send_frame(&Outgoing { payload: self.batch.bytes(), records: 1, marks: &[], shares })
            {
                break;
            }
            self.finish_oldest(false);
        }
    }

    fn take_captured(&mut self) {
        let captured = std::mem::take(&mut *CAPTURED.lock().unwrap_or_else(PoisonError::into_inner));
        captured.iter().for_each(|(severity, text)| self.show(*severity, text));
    }

    fn show(&mut self, severity: Severity, text: &str) {
        let mut shown = format!("{}: ", self.program.unwrap_or("ringlogd")).into_bytes();
        terminal_safe(text.as_bytes(), &mut shown);
        shown.truncate(MAX_TEXT_BYTES);
        shown.push(b'\n');
        // An echo that fails costs nothing: the message goes into the pipeline too.
        let _ = match &mut self.echo {
            _ if self.program.is_some() && severity == Severity::INFO => Ok(()),
            // Nobody may be reading it.
            Echo::Stderr if wait_writable(io::stderr(), Duration::ZERO).unwrap_or(false) => {
                io::stderr().write_all(&shown)
            }
            Echo::File(file) => file.write_all(&[jiff::Timestamp::now().to_string().as_bytes(), b" ", &shown].concat()),
            Echo::Stderr => Ok(()),
        };
        if self.program.is_none() {
            self.log(Priority { facility: Facility::SYSLOG, severity }, text);
        }
    }
}

impl Drop for OwnLog {
    fn drop(&mut self) {
        self.take_captured();
    }
}

/// The envelope's `file` for one of the daemon's own messages, by which handlers are kept from their own words.
fn origin_of(message: &str) -> &'static str {
    let report = message.split_once("]: output ").and_then(|(_, rest)| rest.split_once(": ")).map_or("", |(_, r)| r);
    let is_echo =
        report.starts_with(LEFT_OUT) || report.strip_prefix("a handler ").is_some_and(|r| r.starts_with(SAYS));
    if is_echo { HANDLER_STDERR } else { "" }
}
