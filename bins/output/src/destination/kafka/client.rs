//! librdkafka's producer: its settings, its secrets, and the events from its threads.

use std::io::Read;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result};
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::KafkaError;
use rdkafka::message::Header;
use rdkafka::producer::{BaseRecord, DeliveryResult, Producer, ProducerContext, PurgeConfig, ThreadedProducer};
use rdkafka::types::RDKafkaErrorCode as Code;
use rdkafka::{ClientConfig, ClientContext, Statistics};
use ringlog_child::Link;
use ringlog_ipc::Request;
use ringlog_plan::{KafkaCompression, KafkaTarget, SaslMechanism};
use ringlog_queue::Waker;

use super::Message;
use crate::destination::settings::trim_secret;

const MAX_SECRET_BYTES: u64 = 4 << 20;

pub struct Client {
    producer: ThreadedProducer<Events>,
    pub secrets: Secrets,
}

/// librdkafka's settings whose values come from files.
pub type Secrets = Vec<(&'static str, String)>;

pub enum Event {
    /// With the line's number.
    Delivered(usize),
    Refused(usize, Code),
    /// The client keeps trying.
    Outage(String),
    /// Of one broker, which is no outage while there are others.
    BrokerError(String),
    AllDown,
    /// Comes every two seconds while some broker is connected.
    SomeUp,
    Fatal(String),
}

struct Events {
    events: Mutex<Vec<Event>>,
    waker: Waker,
}

pub fn read_secrets(link: &Link, target: &KafkaTarget) -> Result<Secrets> {
    let read = |request: Request, what: String| -> Result<String> {
        let mut text = String::new();
        let opened = link.call_for_file::<()>(request);
        let length = opened.and_then(|((), file)| file.take(MAX_SECRET_BYTES).read_to_string(&mut text));
        length.with_context(|| format!("cannot read {what}"))?;
        Ok(trim_secret(&text).to_owned())
    };
    let file = |path: &PathBuf| read(Request::OpenSecret(path.clone()), path.display().to_string());
    let mut secrets = Vec::new();
    if let Some(tls) = &target.tls {
        let system = || read(Request::OpenAuthorities, "the system's authorities".to_owned());
        secrets.push(("ssl.ca.pem", tls.ca.as_ref().map_or_else(system, file)?));
        for (setting, path) in [("ssl.certificate.pem", &tls.certificate), ("ssl.key.pem", &tls.key)] {
            secrets.extend(path.as_ref().map(file).transpose()?.map(|text| (setting, text)));
        }
    }
    if let Some(sasl) = &target.sasl {
        secrets.push(("sasl.password", file(&sasl.password_file)?));
    }
    Ok(secrets)
}

impl Client {
    pub fn new(target: &KafkaTarget, secrets: Secrets, batch_bytes: usize) -> Result<Self> {
        let mut config = settings(target);
        config.set("batch.size", batch_bytes.to_string());
        for (setting, value) in &secrets {
            config.set(*setting, value);
        }
        let events = Events { events: Mutex::default(), waker: Waker::new()? };
        let producer = config.create_with_context(events).map_err(|error| match error {
            // The error would otherwise quote the value, which may be a secret.
            KafkaError::ClientConfig(_, reason, setting, _) => anyhow::anyhow!("{setting}: {reason}"),
            other => other.into(),
        })?;
        Ok(Client { producer, secrets })
    }

    pub(super) fn send(&self, number: usize, line: &Message, target: &KafkaTarget) -> Result<(), Code> {
        let mut record = BaseRecord::with_opaque_to(&line.topic, number).payload(&line.text);
        record.key = line.key.as_ref();
        for ((key, _), value) in target.headers.iter().zip(&line.headers) {
            record.headers = Some(record.headers.unwrap_or_default().insert(Header { key, value: Some(value) }));
        }
        self.producer.send(record).map_err(|(error, _)| code_of(&error))
    }

    /// Has the lines that are not on their way yet refused, with `PurgeQueue`.
    pub fn recall(&self) {
        self.producer.purge(PurgeConfig::default().queue().non_blocking());
    }

    /// It is readable when there are events.
    pub fn waker(&self) -> &Waker {
        &self.producer.context().waker
    }

    pub fn take_events(&self) -> Vec<Event> {
        self.waker().clear();
        std::mem::take(&mut self.producer.context().events.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

fn settings(target: &KafkaTarget) -> ClientConfig {
    let brokers: Vec<String> = target.brokers.iter().map(ToString::to_string).collect();
    let compression = match target.compression {
        KafkaCompression::Off => "none",
        KafkaCompression::Gzip => "gzip",
        KafkaCompression::Snappy => "snappy",
        KafkaCompression::Lz4 => "lz4",
        KafkaCompression::Zstd => "zstd",
    };
    let protocol = match (&target.sasl, &target.tls) {
        (None, None) => "plaintext",
        (None, Some(_)) => "ssl",
        (Some(_), None) => "sasl_plaintext",
        (Some(_), Some(_)) => "sasl_ssl",
    };
    let mut config = ClientConfig::new();
    config
        .set_log_level(RDKafkaLogLevel::Emerg)
        .set("bootstrap.servers", brokers.join(","))
        .set("client.id", "ringlogd")
        .set("enable.idempotence", "true")
        .set("acks", "all")
        // A line waits for as long as the brokers are away.
        .set("message.timeout.ms", "0")
        .set("enable.metrics.push", "false")
        .set("statistics.interval.ms", "2000")
        // The Java client's, so that a key has the same partition whoever produces it.
        .set("partitioner", "murmur2_random")
        .set("compression.type", compression)
        .set("security.protocol", protocol);
    if let Some(sasl) = &target.sasl {
        let mechanism = match sasl.mechanism {
            SaslMechanism::Plain => "PLAIN",
            SaslMechanism::ScramSha256 => "SCRAM-SHA-256",
            SaslMechanism::ScramSha512 => "SCRAM-SHA-512",
        };
        config.set("sasl.username", &sasl.username).set("sasl.mechanism", mechanism);
    }
    config
}

fn code_of(error: &KafkaError) -> Code {
    error.rdkafka_error_code().unwrap_or(Code::Unknown)
}

impl Events {
    fn push(&self, event: Event) {
        let mut events = self.events.lock().unwrap_or_else(PoisonError::into_inner);
        if events.is_empty() {
            self.waker.wake();
        }
        events.push(event);
    }
}

impl ClientContext for Events {
    fn stats(&self, statistics: Statistics) {
        if statistics.brokers.values().any(|broker| broker.state == "UP") {
            self.push(Event::SomeUp);
        }
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.push(match code_of(&error) {
            Code::Fatal => Event::Fatal(reason.to_owned()),
            Code::Authentication | Code::SSL => Event::Outage(reason.to_owned()),
            // Its text is only a count, which another thread may have changed already.
            Code::AllBrokersDown => Event::AllDown,
            _ => Event::BrokerError(reason.to_owned()),
        });
    }
}

impl ProducerContext for Events {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, number: usize) {
        self.push(match result {
            Ok(_) => Event::Delivered(number),
            Err((error, _)) => Event::Refused(number, code_of(error)),
        });
    }
}
