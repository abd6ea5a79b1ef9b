//! Kafka as a destination.

use super::section::section;
use crate::plan::{KafkaCompression, Sasl, TlsClient};

section! {
    /// The `topic` and the `key` are templates.
    Kafka(brokers: Vec<String>, topic: String) {
        key: Option<String>,
        compression: KafkaCompression,
        tls: Option<TlsClient>,
        sasl: Option<Sasl>,
    }
}
