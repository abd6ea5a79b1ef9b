//! One JSON object for each record.

use super::fields;
use super::json_data::DataWriter;
use super::text::{address, is_plain_json, json_escaped, number};
use crate::envelope::{Envelope, OwnedEnvelope};
use crate::priority::{Facility, Priority, Severity};
use crate::record::Record;
use crate::time::{LocalZone, TimeWriter};

/// Writes JSON, and keeps the text of whatever many records share.
#[derive(Debug)]
pub(super) struct JsonWriter {
    zone: LocalZone,
    times: TimeWriter,
    receipt_times: TimeWriter,
    /// From the end of `time` to the key `host`, for each priority.
    priorities: Vec<Box<[u8]>>,
    envelope: OwnedEnvelope,
    /// The keys that come from `envelope`, and the closing brace.
    envelope_text: Vec<u8>,
    data: DataWriter,
}

impl JsonWriter {
    pub fn new(zone: LocalZone) -> Self {
        let priorities = Facility::all().flat_map(|facility| {
            Severity::all().map(move |severity| {
                let pri = Priority { facility, severity }.code();
                let text = format!(r#"","pri":{pri},"facility":"{facility}","severity":"{severity}","host":""#);
                text.into_bytes().into()
            })
        });
        let (times, receipt_times, envelope, envelope_text, data) = Default::default();
        Self { zone, times, receipt_times, priorities: priorities.collect(), envelope, envelope_text, data }
    }

    #[inline(never)]
    pub fn write(&mut self, record: &Record<'_>, out: &mut Vec<u8>) {
        let clean = names_are_clean(record);
        let priority = record.priority();
        out.extend_from_slice(br#"{"time":""#);
        self.times.rfc3339(record.time(), out);
        let index = usize::from(priority.facility.index()) * 8 + usize::from(priority.severity.code());
        out.extend_from_slice(&self.priorities[index]);
        name(record.host(), clean, out);
        out.extend_from_slice(br#"","app":"#);
        name_or_null(record.app(), clean, out);
        out.extend_from_slice(br#","pid":"#);
        name_or_null(record.pid(), clean, out);
        out.extend_from_slice(br#","msgid":"#);
        name_or_null(record.msgid(), clean, out);
        out.extend_from_slice(br#","sd":"#);
        self.data.write(record.structured_data(), out);
        out.extend_from_slice(br#","msg":""#);
        json_escaped(record.msg(), out);
        if record.truncated() {
            out.extend_from_slice(br#"","truncated":true"#);
        } else {
            out.extend_from_slice(br#"","truncated":false"#);
        }
        if !record.fields.0.is_empty() {
            fields::json_keys(record.fields, out);
        }
        if self.envelope_text.is_empty() || !self.envelope.is(record.envelope) {
            self.write_envelope(record.envelope);
        }
        out.extend_from_slice(&self.envelope_text);
    }

    #[inline(never)]
    fn write_envelope(&mut self, envelope: &Envelope<'_>) {
        self.envelope.copy_from(envelope);
        let out = &mut self.envelope_text;
        out.clear();
        out.extend_from_slice(br#","received":""#);
        self.receipt_times.rfc3339(self.zone.time(envelope.received), out);
        out.extend_from_slice(br#"","input":"#);
        name_or_null(envelope.input.as_bytes(), false, out);
        out.extend_from_slice(br#","peer":"#);
        if let Some(peer) = envelope.peer {
            out.push(b'"');
            address(peer, out);
            out.push(b'"');
        } else {
            out.extend_from_slice(b"null");
        }
        out.extend_from_slice(br#","sender":"#);
        if let Some(sender) = envelope.sender {
            for (key, id) in [(r#"{"pid":"#, sender.pid), (r#","uid":"#, sender.uid), (r#","gid":"#, sender.gid)] {
                out.extend_from_slice(key.as_bytes());
                number(id, out);
            }
            out.extend_from_slice(if envelope.proven { br#"},"proven":true"# } else { b"}" });
        } else {
            out.extend_from_slice(b"null");
        }
        let extras = [
            (r#","tenant":"#, envelope.tenant),
            (r#","peer_name":"#, envelope.peer_name),
            (r#","file":"#, envelope.file),
        ];
        for (key, value) in extras.into_iter().filter(|(_, value)| !value.is_empty()) {
            out.extend_from_slice(key.as_bytes());
            name_or_null(value.as_bytes(), false, out);
        }
        out.push(b'}');
    }
}

/// Whether the host, app, pid and msgid need no escape. One scan of the header is quicker than four short ones.
#[inline]
fn names_are_clean(record: &Record<'_>) -> bool {
    let written = record.header.names.iter().filter(|span| !span.is_supplied());
    let end = written.map(|span| span.range().end).max().unwrap_or(0);
    record.raw.get(..end).is_some_and(is_plain_json) && (record.supplied.is_empty() || is_plain_json(record.supplied))
}

#[inline(always)]
pub(super) fn name(text: &[u8], clean: bool, out: &mut Vec<u8>) {
    if clean { out.extend_from_slice(text) } else { json_escaped(text, out) }
}

#[inline(always)]
fn name_or_null(text: &[u8], clean: bool, out: &mut Vec<u8>) {
    if text.is_empty() {
        return out.extend_from_slice(b"null");
    }
    out.push(b'"');
    name(text, clean, out);
    out.push(b'"');
}
