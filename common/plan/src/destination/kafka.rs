//! Kafka as a destination.

use std::collections::BTreeMap;
use std::path::PathBuf;

use ringlog_sys::sandbox::{Ability, Ports};
use ringlog_syslog::{Format, Template};
use serde::{Deserialize, Serialize};

use super::store::named_templates;
use super::{Address, Checker, Endpoint, Needs, Placement, Profile, Target, address_list};
use crate::section::section;
use crate::tls::TlsClient;

section! {
    /// The `topic`, the `key` and the values of `headers` are templates.
    Kafka(brokers: Vec<String>, topic: String) {
        key: Option<String>,
        headers: BTreeMap<String, String>,
        compression: KafkaCompression,
        tls: Option<TlsClient>,
        sasl: Option<Sasl>,
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KafkaTarget {
    pub brokers: Vec<Address>,
    pub topic: Template,
    pub key: Option<Template>,
    pub headers: Vec<(String, Template)>,
    pub compression: KafkaCompression,
    pub tls: Option<TlsClient>,
    pub sasl: Option<Sasl>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum KafkaCompression {
    Off,
    Gzip,
    Snappy,
    #[default]
    Lz4,
    Zstd,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Sasl {
    pub mechanism: SaslMechanism,
    pub username: String,
    pub password_file: PathBuf,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SaslMechanism {
    Plain,
    ScramSha256,
    ScramSha512,
}

impl Target for KafkaTarget {
    type Written = Kafka;

    fn check<C: Checker>(kafka: &Kafka) -> Result<Self, C::Error> {
        let sasl = |sasl: &Sasl| {
            let password_file = C::absolute_path(&["sasl", "password_file"], &sasl.password_file)?;
            Ok(Sasl { password_file, ..sasl.clone() })
        };
        if kafka.topic.is_empty() {
            return Err(C::refuse("topic", "the topic is empty", "name one, such as \"syslog\""));
        }
        if kafka.tls.as_ref().is_some_and(|tls| tls.name.is_some() || !tls.fingerprints.is_empty()) {
            let hint = "each broker's certificate must carry that broker's own name; use `ca`";
            return Err(C::refuse("tls", "Kafka takes neither `name` nor `fingerprints`", hint));
        }
        Ok(KafkaTarget {
            brokers: C::addresses("brokers", &kafka.brokers, 9092)?,
            topic: C::template("topic", &kafka.topic)?,
            key: kafka.key.as_ref().map(|key| C::template("key", key)).transpose()?,
            headers: named_templates::<C>("headers", &kafka.headers)?,
            compression: kafka.compression,
            tls: C::tls(&kafka.tls)?,
            sasl: kafka.sasl.as_ref().map(sasl).transpose()?,
        })
    }

    fn stable_name(kafka: &Kafka) -> String {
        format!("kafka/{}", kafka.topic)
    }

    fn describe(&self) -> String {
        format!("Kafka {}, topic {}", address_list(&self.brokers), self.topic)
    }

    /// Brokers name one another, at any port, and librdkafka resolves those names itself.
    fn needs(&self) -> Needs<'_> {
        Needs {
            hosts: Vec::new(),
            tls: self.tls.as_ref(),
            uses_rustls: false,
            system_authorities: true,
            other_secrets: self.sasl.iter().map(|sasl| &*sasl.password_file).collect(),
            abilities: &[Ability::Kafka, Ability::Threads, Ability::Resolve],
            tcp: Ports::Any,
            udp: Ports::Any,
        }
    }

    fn profile(&self) -> Profile<'_> {
        let (placement, endpoint) = (Placement::OutputProcess, Endpoint::Other);
        Profile { default_format: Format::Json, placement, endpoint, can_refuse: true }
    }
}
