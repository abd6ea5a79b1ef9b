//! OTLP over HTTP, in protobuf.

mod schema;

use std::cell::RefCell;
use std::time::Duration;

use jiff::tz::TimeZone;
use prost::Message;
use ringlog_plan::OtlpTarget;
use ringlog_sys::clock::Backoff;
use ringlog_syslog::{self as syslog, Field, Formatter, Kind, MAX_FIELD_DEPTH, Record, Template, Value};
use schema::*;

use super::batch::Batch;
use super::protocol::{Protocol, Response, Verdict, begin_grouped, groups, quoted, reason, with_status};
use crate::destination::settings::template_formatter;

const CONTENT_TYPE: &str = "application/x-protobuf";
/// For syslog's severities, from `emerg` to `debug`.
const SEVERITIES: [i32; 8] = [21, 19, 18, 17, 13, 10, 9, 5];
/// Those that are empty are left out.
const ATTRIBUTES: [(&str, Field); 11] = [
    ("log.record.uid", Field::Id),
    ("syslog.facility", Field::Facility),
    ("syslog.procid", Field::Pid),
    ("syslog.msgid", Field::Msgid),
    ("syslog.structured_data", Field::StructuredData),
    ("client.address", Field::Peer),
    ("log.file.path", Field::File),
    ("ringlogd.input", Field::Input),
    ("ringlogd.peer_name", Field::PeerName),
    ("ringlogd.tenant", Field::Tenant),
    ("ringlogd.uid", Field::Uid),
];

pub struct Otlp {
    output: String,
    resource: Vec<(String, Formatter)>,
    scratch: Vec<u8>,
    warnings: RefCell<Backoff>,
}

impl Otlp {
    pub fn new(target: &OtlpTarget, zone: &TimeZone, output: &str) -> Self {
        let attribute = |(key, template): &(String, Template)| (key.clone(), template_formatter(template, zone));
        let warnings = Backoff::new(Duration::from_secs(60), Duration::from_secs(3600)).into();
        Otlp {
            output: output.to_owned(),
            resource: target.resource.iter().map(attribute).collect(),
            scratch: Vec::new(),
            warnings,
        }
    }

    fn resource(&mut self, record: &Record) -> Resource {
        let attribute = |(key, formatter): &mut (String, Formatter)| {
            self.scratch.clear();
            formatter.write(record, &mut self.scratch);
            text_attribute(key, &self.scratch)
        };
        Resource { attributes: self.resource.iter_mut().filter_map(attribute).collect() }
    }

    fn log_record(&mut self, line: &[u8], record: &Record) -> LogRecord {
        let attribute = |(key, field): &(&str, Field)| text_attribute(key, record.value(field, &mut self.scratch));
        let mut attributes: Vec<KeyValue> = ATTRIBUTES.iter().filter_map(attribute).collect();
        let flags = [("ringlogd.truncated", record.truncated()), ("ringlogd.proven", record.envelope().proven)];
        attributes.extend(flags.iter().filter(|it| it.1).map(|(key, _)| pair(key.as_bytes(), Value::boolean(true), 0)));
        let fields = record.fields().scope(syslog::Scope::Message).into_iter().flat_map(Value::members);
        attributes.extend(fields.map(|(name, value)| pair(&[b"fields.", name].concat(), value, MAX_FIELD_DEPTH)));
        let (severity, nanoseconds) =
            (record.priority().severity, |micros: i64| micros.saturating_mul(1000).max(0) as u64);
        LogRecord {
            time_unix_nano: nanoseconds(record.time().micros()),
            observed_time_unix_nano: nanoseconds(record.envelope().received),
            severity_number: SEVERITIES[usize::from(severity.code())],
            severity_text: severity.name().to_owned(),
            body: Some(typed(Value::text(line), 0)),
            attributes,
        }
    }

    /// The answer gives a count and no record, and forbids sending any again.
    fn judge_partial(&self, partial: PartialSuccess, items: usize) -> Verdict {
        let (count, why) = (partial.rejected_log_records.max(0) as usize, quoted(&partial.error_message));
        if count >= items {
            return Verdict::Refused(format!("it rejected the whole request: {why}"));
        }
        let mut warnings = self.warnings.borrow_mut();
        if (count > 0 || !why.is_empty()) && warnings.is_over() {
            warnings.fail();
            match count {
                0 => tracing::warn!("output {}: its receiver warns: {why}", self.output),
                _ => tracing::error!(
                    "output {}: its receiver rejected {count} records that it does not name: {why}",
                    self.output
                ),
            }
        }
        Verdict::AllBut(count)
    }
}

impl Protocol for Otlp {
    fn content_type(&self) -> &'static str {
        CONTENT_TYPE
    }

    fn encode(&mut self, line: &[u8], record: &Record, item: &mut Vec<u8>) -> Result<(), String> {
        begin_grouped(&self.resource(record).encode_to_vec(), item);
        self.log_record(line, record).encode(item).map_err(|error| error.to_string())
    }

    fn write_body(&self, batch: &Batch, body: &mut Vec<u8>) {
        let of_resource = |(resource, records): (&[u8], Vec<&[u8]>)| {
            let (scope, log_records) =
                (Some(Scope { name: "ringlogd".into() }), records.into_iter().map(Vec::from).collect());
            ResourceLogs { resource: resource.into(), scope_logs: vec![ScopeLogs { scope, log_records }] }
        };
        let request = ExportRequest { resource_logs: groups(batch).into_iter().map(of_resource).collect() };
        request.encode(body).expect("a Vec has room");
    }

    /// An answer in another content type comes from something in the way, or from another kind of server.
    fn judge(&self, response: &Response, items: usize) -> Verdict {
        let kind = response.headers().get("content-type");
        let is_otlp = kind.is_some_and(|kind| kind.as_bytes().starts_with(CONTENT_TYPE.as_bytes()));
        let (status, body) = (response.status(), &response.body()[..]);
        if status.is_success() {
            return match ExportResponse::decode(body) {
                Ok(answer) => self.judge_partial(answer.partial_success.unwrap_or_default(), items),
                Err(_) if is_otlp || body.trim_ascii_start().starts_with(b"{") => Verdict::Stored,
                Err(_) => Verdict::Later(format!("{}, which is not OTLP; check the URL", reason(response))),
            };
        }
        match ErrorStatus::decode(body).ok().filter(|_| is_otlp) {
            Some(error) if status.is_client_error() => Verdict::Refused(with_status(response, &error.message)),
            Some(error) => Verdict::Later(with_status(response, &error.message)),
            None if status.is_client_error() => Verdict::Suspect(reason(response)),
            None => Verdict::Later(reason(response)),
        }
    }
}

fn text_attribute(key: &str, text: &[u8]) -> Option<KeyValue> {
    (!text.is_empty()).then(|| pair(key.as_bytes(), Value::text(text), 0))
}

fn pair(key: &[u8], value: Value, levels: usize) -> KeyValue {
    KeyValue { key: String::from_utf8_lossy(key).into(), value: Some(typed(value, levels)) }
}

fn typed(value: Value, levels: usize) -> AnyValue {
    let (text, members) = (|| String::from_utf8_lossy(value.bytes), value.members().filter(|_| levels > 0));
    let value = match value.kind {
        Kind::Null => None,
        Kind::Bool => Some(Typed::Bool(value.bytes == b"true")),
        Kind::Number => text().parse().map(Typed::Integer).or_else(|_| text().parse().map(Typed::Double)).ok(),
        Kind::Text => Some(Typed::Text(text().into())),
        Kind::Array => Some(Typed::Array(ArrayValue { values: members.map(|it| typed(it.1, levels - 1)).collect() })),
        Kind::Object => {
            Some(Typed::Object(KeyValueList { values: members.map(|(name, it)| pair(name, it, levels - 1)).collect() }))
        }
    };
    AnyValue { value }
}
