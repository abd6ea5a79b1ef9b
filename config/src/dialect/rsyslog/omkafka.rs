//! omkafka, and those of librdkafka's settings that the `Kafka` destination has keys for.

use std::path::PathBuf;

use ringlog_plan::{KafkaCompression, Sasl, SaslMechanism, TlsClient};

use super::params::{Param, Params};
use super::script::Script;
use super::templates;
use crate::dialect::Translation;
use crate::error::Result;
use crate::written::Kafka;

const TUNING: &str =
    "dynatopic.cachesize reopenonhup resubmitonfailure keepfailedmessages failedmsgfile statsfile statsname";
/// Of librdkafka. None of them changes where a message goes, or who can read it.
const LIBRARY_TUNING: &str = "acks request.* queue.* queuing.* batch.* linger.* message.* delivery.* retries retry.* reconnect.* \
    socket.* connections.* metadata.* topic.metadata.* api.version.* broker.version.* broker.address.* max.in.flight* \
    enable.idempotence compression.level client.id statistics.* debug log* receive.message.* sticky.* produce.*";
/// Ours, since a password does not belong in a config.
const PASSWORD_FILE: &str = "sasl.password.location";

pub(super) fn kafka(params: &Params, script: &Script, notes: &mut Translation) -> Result<Kafka> {
    let settings = library_settings(params)?;
    let lists = [params.texts("broker"), settings.texts("bootstrap.servers"), settings.texts("metadata.broker.list")];
    let brokers = lists.iter().flatten().flat_map(|list| list.split([',', ' '])).filter(|broker| !broker.is_empty());
    let mut brokers = Vec::from_iter(brokers.map(|broker| broker.rsplit('/').next().unwrap_or(broker).to_owned()));
    brokers.extend(brokers.is_empty().then(|| "localhost:9092".to_owned()));
    let template = |param: &Param, is_dynamic| match is_dynamic {
        true => templates::for_lines(script, param).map(|template| template.to_string()),
        false => Ok(param.text().replace('{', "{{").replace('}', "}}")),
    };
    let (has_dynamic_topic, has_dynamic_key) = (params.is_on("dynaTopic")?, params.is_on("dynaKey")?);
    let (tls, sasl) = security(&settings, notes)?;
    let kafka = Kafka {
        brokers,
        topic: template(params.required("topic")?, has_dynamic_topic)?,
        key: params.get("key").map(|key| template(key, has_dynamic_key)).transpose()?,
        compression: compression(&settings)?,
        tls,
        sasl,
        ..Kafka::default()
    };
    note_partitions(params, &settings, notes)?;
    params.note(
        "errorFile",
        "a message that Kafka refuses becomes a dead letter, and is not written to this file",
        notes,
    );
    params.note_tuning(TUNING, notes);
    settings.finish(LIBRARY_TUNING, notes)?;
    Ok(kafka)
}

/// Each `name=value`, as a parameter at the line of its list.
fn library_settings(params: &Params) -> Result<Params> {
    let mut settings = Params::new(&params.origin);
    for list in [params.all("confParam"), params.all("topicConfParam")].concat() {
        for entry in &list.values {
            // The entry may be a secret, so it is not repeated.
            let malformed =
                || list.origin.refuse(format!("an entry of `{}` has no `=`", list.spelling), "write name=value");
            let (name, value) = entry.split_once('=').ok_or_else(malformed)?;
            settings.list.push(Param::new(name.trim(), name.trim(), vec![value.trim().to_owned()], &list.origin));
        }
    }
    Ok(settings)
}

fn compression(settings: &Params) -> Result<KafkaCompression> {
    let Some(codec) = settings.get("compression.type").or(settings.get("compression.codec")) else {
        return Ok(KafkaCompression::Off);
    };
    Ok(match &*codec.text().to_ascii_lowercase() {
        "none" => KafkaCompression::Off,
        "gzip" => KafkaCompression::Gzip,
        "snappy" => KafkaCompression::Snappy,
        "lz4" => KafkaCompression::Lz4,
        "zstd" => KafkaCompression::Zstd,
        _ => return Err(codec.bad_value("use none, gzip, snappy, lz4 or zstd")),
    })
}

fn security(settings: &Params, notes: &mut Translation) -> Result<(Option<TlsClient>, Option<Sasl>)> {
    let (has_tls, has_sasl) = match settings.get("security.protocol") {
        None => (false, false),
        Some(protocol) => match &*protocol.text().to_ascii_lowercase() {
            "plaintext" => (false, false),
            "ssl" => (true, false),
            "sasl_plaintext" => (false, true),
            "sasl_ssl" => (true, true),
            _ => return Err(protocol.bad_value("use plaintext, ssl, sasl_plaintext or sasl_ssl")),
        },
    };
    let hint = format!("put the password into a file that only root can read, and name that with {PASSWORD_FILE}=PATH");
    settings.forbid("sasl.password", &[], &hint)?;
    let difference = "each broker's certificate and name are always verified";
    settings.note_unless("enable.ssl.certificate.verification", &["true"], difference, notes);
    settings.note_unless("ssl.endpoint.identification.algorithm", &["https"], difference, notes);
    let [ca, certificate, key] =
        ["ca", "certificate", "key"].map(|kind| settings.text(&format!("ssl.{kind}.location")).map(PathBuf::from));
    let tls = TlsClient { ca, certificate, key, ..TlsClient::default() };
    Ok((has_tls.then_some(tls), has_sasl.then(|| sasl(settings)).transpose()?))
}

fn sasl(settings: &Params) -> Result<Sasl> {
    let name = settings.get("sasl.mechanism").map_or_else(|| settings.required("sasl.mechanisms"), Ok)?;
    let mechanism = match &*name.text().to_ascii_uppercase() {
        "PLAIN" => SaslMechanism::Plain,
        "SCRAM-SHA-256" => SaslMechanism::ScramSha256,
        "SCRAM-SHA-512" => SaslMechanism::ScramSha512,
        _ => return Err(name.bad_value("use PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512")),
    };
    let username = settings.required("sasl.username")?.text().to_owned();
    Ok(Sasl { mechanism, username, password_file: settings.required(PASSWORD_FILE)?.text().into() })
}

fn note_partitions(params: &Params, settings: &Params, notes: &mut Translation) -> Result<()> {
    params.forbid("partitions.useFixed", &[], "give a key; messages with one key go to one partition")?;
    params.note("partitions.number", "all of the topic's partitions are used", notes);
    let is_automatic = params.is_on("partitions.auto")?;
    if !(settings.text("partitioner").is_some_and(|name| name.starts_with("murmur2")) && is_automatic) {
        let difference = "the partition comes from the key's murmur2 hash, as with Kafka's Java client, and may change";
        params.note("key", difference, notes);
    }
    if !is_automatic && params.get("key").is_none() && params.get("partitions.number").is_none() {
        notes.note(&params.origin, "messages go to all of the topic's partitions; to keep them in order, give a key");
    }
    Ok(())
}
