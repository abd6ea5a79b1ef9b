//! The Kafka destination. A line is settled only by its delivery report, or by a refusal that no retry can change.

mod client;

use std::collections::{HashSet, VecDeque};
use std::rc::Rc;
use std::time::{Duration, Instant};

use client::{Client, Event, read_secrets};
use rdkafka::types::RDKafkaErrorCode as Code;
use ringlog_child::{ChildContext, Received};
use ringlog_ipc::dead_letters::Letter;
use ringlog_ipc::{OutputState, ToChild};
use ringlog_plan::KafkaTarget;
use ringlog_sys::clock::Backoff;
use ringlog_sys::poll::PollSet;
use ringlog_syslog::{BatchWriter, Formatter, Record, Template};

use super::deadline::DrainDeadline;
use super::driver::{Counts, Driver, Properties};
use super::settings::template_formatter;
use super::status::Status;

/// The most that waits for delivery reports. The rest stays in the queue.
const WINDOW_LINES: usize = 16_384;
const WINDOW_BYTES: usize = 4 << 20;
/// librdkafka never forgets a topic, and a template lets senders name them.
const MAX_TOPICS: usize = 1000;
const MAX_TOPIC_BYTES: usize = 249;
/// librdkafka's default, which is just under a broker's.
const BATCH_BYTES: usize = 1_000_000;
const MAX_CAUSES: usize = 8;

struct Kafka {
    status: Rc<Status>,
    target: KafkaTarget,
    topic: Formatter,
    key: Option<Formatter>,
    headers: Vec<Formatter>,
    record: BatchWriter,
    topics: HashSet<String>,
    client: Option<Client>,
    retry: Backoff,
    /// The lines from number `settled` on.
    window: VecDeque<Message>,
    window_bytes: usize,
    /// How many of the window's lines the client has been given.
    given: usize,
    /// How many of those have had no report.
    awaited: usize,
    /// A line of this size or more has a batch to itself.
    batch_bytes: usize,
    /// Set once a batch is refused, until all reports are in: the lines that were in batches too large.
    recalled: Option<Vec<usize>>,
    settled: usize,
    abandoned: u64,
    refused: Vec<(u64, Letter)>,
    reachable: bool,
    /// The latest since a delivery.
    broker_error: Option<String>,
    /// All brokers are down, and librdkafka has not said why.
    unexplained: bool,
    /// The causes that this outage has logged.
    causes: Vec<String>,
    /// A broker was up at the last look, with no error since.
    seen_up: bool,
    deadline: DrainDeadline,
    winding_down: bool,
}

struct Message {
    topic: String,
    key: Option<Vec<u8>>,
    headers: Vec<Vec<u8>>,
    text: Vec<u8>,
    /// For a dead letter.
    record: Vec<u8>,
    done: bool,
    refusal: Option<String>,
}

pub fn open(child: &ChildContext, target: &KafkaTarget, status: Rc<Status>) -> Box<dyn Driver> {
    let formatter = |template: &Template| template_formatter(template, &child.zone);
    Box::new(Kafka {
        status,
        target: target.clone(),
        topic: formatter(&target.topic),
        key: target.key.as_ref().map(formatter),
        headers: target.headers.iter().map(|(_, template)| formatter(template)).collect(),
        record: BatchWriter::default(),
        topics: HashSet::new(),
        client: None,
        retry: Backoff::new(Duration::from_millis(100), Duration::from_secs(30)),
        window: VecDeque::new(),
        window_bytes: 0,
        given: 0,
        awaited: 0,
        batch_bytes: BATCH_BYTES,
        recalled: None,
        settled: 0,
        abandoned: 0,
        refused: Vec::new(),
        reachable: true,
        broker_error: None,
        unexplained: false,
        causes: Vec::new(),
        seen_up: false,
        deadline: DrainDeadline::default(),
        winding_down: false,
    })
}

impl Kafka {
    fn connect(&mut self) {
        let secrets = read_secrets(&self.status.link, &self.target);
        match secrets.and_then(|secrets| Client::new(&self.target, secrets, self.batch_bytes)) {
            Ok(client) => self.client = Some(client),
            Err(error) => self.start_over(&format!("{error:#}")),
        }
    }

    /// Gives every unsettled line to a new client, in order, after a delay.
    fn start_over(&mut self, reason: &str) {
        self.note_outage(reason);
        self.disconnect();
        self.retry.fail();
    }

    fn disconnect(&mut self) {
        self.status.link.slowly(|| self.client = None);
        (self.given, self.awaited, self.recalled) = (0, 0, None);
    }

    /// The first reason of an outage is the useful one; "all brokers are down" follows it.
    fn note_outage(&mut self, reason: &str) {
        if std::mem::replace(&mut self.reachable, false) | std::mem::take(&mut self.unexplained) {
            self.status.set(OutputState::Unreachable, Some(reason.to_owned()));
            self.causes.clear();
        }
        self.log_cause(reason);
    }

    /// The first cause may be only how the old connections ended, so each different one is logged.
    fn log_cause(&mut self, reason: &str) {
        let without_timing = reason.split(" (after ").next().unwrap_or(reason);
        let cause = without_timing.rsplit(": ").next().unwrap_or(reason);
        self.seen_up = false;
        if self.causes.len() < MAX_CAUSES && self.causes.iter().all(|known| known != cause) {
            self.causes.push(cause.to_owned());
            tracing::warn!("output {}: {reason}; its records wait in its queue", self.status.output);
        }
    }

    fn note_all_down(&mut self) {
        self.seen_up = false;
        match self.broker_error.take() {
            Some(reason) => self.note_outage(&format!("all brokers are down: {reason}")),
            // librdkafka reports no error for a connection that the broker closes.
            None if self.reachable => {
                let reason = "all brokers are down: they close their connections (if it lasts, check `tls` and `sasl`)";
                self.note_outage(reason);
                self.unexplained = true;
            }
            None => {}
        }
    }

    fn note_recovery(&mut self) {
        (self.broker_error, self.unexplained) = (None, false);
        self.retry.reset();
        if !std::mem::replace(&mut self.reachable, true) {
            self.status.set(OutputState::Ok, None);
            tracing::info!("output {}: delivering again", self.status.output);
        }
    }

    fn abandon(&mut self, index: usize, reason: &str) {
        let line = &mut self.window[index];
        (line.done, line.refusal) = (true, Some(format!("topic {}: {reason}", line.topic)));
    }

    /// A broker refuses a batch as a whole, and librdkafka gives that error to each of its lines.
    fn note_report_of_refusal(&mut self, index: usize, code: Code) {
        let is_too_large = matches!(code, Code::MessageSizeTooLarge | Code::MessageBatchTooLarge);
        if is_too_large && self.window[index].text.len() >= self.batch_bytes {
            return self.abandon(index, &code.to_string());
        }
        if !is_too_large && !matches!(code, Code::InvalidDifferentRecord | Code::PurgeQueue) {
            return self.note_refusal(index, code);
        }
        if let (None, Some(client)) = (&self.recalled, &self.client) {
            client.recall();
        }
        self.recalled.get_or_insert_default().extend(is_too_large.then_some(self.settled + index));
    }

    /// Gives the recalled lines again, in smaller batches if size was the fault.
    fn resend(&mut self, too_large: &[usize]) {
        self.given = 0;
        let indexes: Vec<usize> = too_large.iter().map(|number| number - self.settled).collect();
        match indexes[..] {
            [] => {}
            [alone] => self.abandon(alone, &Code::MessageSizeTooLarge.to_string()),
            _ => {
                let bytes: usize = indexes.iter().map(|&index| self.window[index].text.len()).sum();
                self.batch_bytes = (self.batch_bytes.min(bytes) / 2).max(1);
                let output = &self.status.output;
                tracing::info!("output {output}: a batch was too large; the next have {} bytes", self.batch_bytes);
                self.disconnect();
            }
        }
    }

    /// For an error that is about this line alone, or about its topic.
    fn note_refusal(&mut self, index: usize, code: Code) {
        let is_the_lines_fault = matches!(code, Code::MessageSizeTooLarge | Code::InvalidRecord | Code::InvalidTopic);
        let is_the_topics_fault =
            matches!(code, Code::UnknownTopic | Code::UnknownTopicOrPartition | Code::TopicAuthorizationFailed);
        // Waiting for a topic that a sender has named would let that sender stop the whole output.
        if is_the_lines_fault || (is_the_topics_fault && self.target.topic.to_string() != self.window[index].topic) {
            self.abandon(index, &code.to_string());
        } else {
            self.start_over(&format!("topic {}: {code}", self.window[index].topic));
        }
    }

    fn read_events(&mut self) {
        for event in self.client.as_ref().map(Client::take_events).unwrap_or_default() {
            if matches!(event, Event::Delivered(_) | Event::Refused(..)) && self.client.is_some() {
                self.awaited -= 1;
            }
            match event {
                Event::Delivered(number) => {
                    self.window[number - self.settled].done = true;
                    self.note_recovery();
                }
                _ if self.client.is_none() => {}
                Event::Refused(number, code) => self.note_report_of_refusal(number - self.settled, code),
                Event::Outage(reason) => self.note_outage(&reason),
                Event::BrokerError(reason) => {
                    if !self.reachable && !self.unexplained {
                        self.log_cause(&reason);
                    }
                    self.broker_error = Some(reason);
                    if self.unexplained {
                        self.note_all_down();
                    }
                }
                Event::AllDown => self.note_all_down(),
                // With no line to deliver, a connection that lasts is the only sign that an outage is over.
                Event::SomeUp if self.seen_up && self.window.is_empty() => self.note_recovery(),
                Event::SomeUp => self.seen_up = true,
                Event::Fatal(reason) => self.start_over(&reason),
            }
        }
        if let Some(too_large) = self.recalled.take_if(|_| self.awaited == 0) {
            self.resend(&too_large);
        }
    }

    fn give_lines(&mut self) {
        while let (Some(client), Some(line)) = (&self.client, self.window.get(self.given)) {
            let index = self.given;
            self.given += 1;
            if line.done {
                continue;
            }
            match client.send(self.settled + index, line, &self.target) {
                Ok(()) => self.awaited += 1,
                Err(code) => self.note_refusal(index, code),
            }
        }
    }
}

impl Driver for Kafka {
    fn properties(&self) -> Properties {
        Properties::default()
    }

    fn has_room(&self) -> bool {
        self.window.len() < WINDOW_LINES && self.window_bytes < WINDOW_BYTES
    }

    fn accept(&mut self, line: &[u8], record: &Record) {
        let render = |formatter: &mut Formatter| {
            let mut text = Vec::new();
            formatter.write(record, &mut text);
            text
        };
        let (topic, key) = (topic_name(&render(&mut self.topic)), self.key.as_mut().map(render));
        let is_allowed =
            self.topics.contains(&topic) || (self.topics.len() < MAX_TOPICS && self.topics.insert(topic.clone()));
        self.window_bytes += line.len();
        let (headers, record) = (self.headers.iter_mut().map(render).collect(), self.record.of_one(record).to_vec());
        self.window.push_back(Message { topic, key, headers, text: line.to_vec(), record, done: false, refusal: None });
        if !is_allowed {
            self.abandon(self.window.len() - 1, &format!("the output has used {MAX_TOPICS} topics already"));
        }
    }

    fn advance(&mut self) {
        // Ending the client takes the rest.
        self.deadline.update(&self.status.link, |_| 0.7);
        self.read_events();
        if !self.winding_down && self.recalled.is_none() {
            if self.client.is_none() && self.retry.is_over() {
                self.connect();
            }
            self.give_lines();
        }
        while let Some(line) = self.window.pop_front_if(|line| line.done) {
            self.window_bytes -= line.text.len();
            self.given = self.given.saturating_sub(1);
            if let Some(reason) = line.refusal {
                self.abandoned += 1;
                self.refused.push((self.settled as u64, Letter::of_record(&line.record, &reason)));
            }
            self.settled += 1;
        }
    }

    fn counts(&self) -> Counts {
        Counts { settled: self.settled as u64, done_out_of_order: 0, abandoned: self.abandoned }
    }

    fn take_refused(&mut self) -> Vec<(u64, Letter)> {
        std::mem::take(&mut self.refused)
    }

    fn register(&mut self, poll: &mut PollSet) {
        match &self.client {
            Some(client) => _ = poll.readable(client.waker()),
            None => poll.until(self.retry.until().unwrap_or_else(Instant::now)),
        }
        self.deadline.register(poll);
    }

    fn is_reachable(&self) -> bool {
        self.reachable
    }

    fn wind_down(&mut self) -> bool {
        self.winding_down = true;
        self.awaited == 0 || !self.reachable || self.deadline.is_over()
    }

    fn handle(&mut self, received: &Received) {
        // Secrets that cannot be read now leave the working ones in force.
        let has_new_secrets =
            |client: &Client| read_secrets(&self.status.link, &self.target).is_ok_and(|new| new != client.secrets);
        match received.order {
            ToChild::Reopen if self.client.as_ref().is_some_and(has_new_secrets) => self.disconnect(),
            ToChild::Reopen | ToChild::Retry => {}
            _ => return,
        }
        self.retry.reset();
    }
}

/// Kafka allows letters, digits, `.`, `_` and `-`, and keeps names that start with two underscores for itself.
fn topic_name(text: &[u8]) -> String {
    let legal =
        |&byte: &u8| if byte.is_ascii_alphanumeric() || b"._-".contains(&byte) { char::from(byte) } else { '_' };
    let name: String = text.iter().take(MAX_TOPIC_BYTES).map(legal).collect();
    if matches!(&*name, "" | "." | "..") || name.starts_with("__") { "_".to_owned() } else { name }
}

#[cfg(test)]
mod tests {
    #[test]
    fn senders_text_makes_only_ordinary_topic_names() {
        let names =
            ["logs.web-1", "a/b é", "", "..", "__consumer_offsets"].map(|text| super::topic_name(text.as_bytes()));
        assert_eq!(names, ["logs.web-1", "a_b___", "_", "_", "_"]);
    }
}
