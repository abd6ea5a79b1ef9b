//! Loki's push API, in JSON.

use jiff::tz::TimeZone;
use memchr::memmem;
use ringlog_plan::LokiTarget;
use ringlog_syslog::{Formatter, Record, Template};

use super::batch::Batch;
use super::name_limit::NameLimit;
use super::protocol::{Protocol, Response, Verdict, begin_grouped, groups, json_string, reason};
use crate::destination::settings::template_formatter;

/// Loki's default limit. It refuses a longer line in words that do not say which.
const MAX_LINE_BYTES: usize = 256_000;
/// Half of Loki's, since each invalid byte can become three.
const MAX_VALUE_BYTES: usize = 680;
/// For a label that is empty, which Loki would leave out, and for all labels once there are too many streams.
const ABSENT: &[u8] = b"-";
const OVERFLOW: &[u8] = b"overflow";

pub struct Push {
    output: String,
    labels: Vec<Pair>,
    metadata: Vec<Pair>,
    streams: NameLimit,
    has_overflowed: bool,
    /// The labels of this record, and of the last one that was admitted.
    stream: [Vec<u8>; 2],
    value: Vec<u8>,
}

struct Pair {
    name: String,
    value: Formatter,
    is_senders: bool,
}

impl Push {
    pub fn new(target: &LokiTarget, zone: &TimeZone, output: &str) -> Self {
        let pair = |(name, template): &(String, Template)| Pair {
            name: name.clone(),
            value: template_formatter(template, zone),
            is_senders: template.depends_on_sender(),
        };
        Push {
            output: output.to_owned(),
            labels: target.labels.iter().map(pair).collect(),
            metadata: target.metadata.iter().map(pair).collect(),
            streams: NameLimit::new(target.max_streams),
            has_overflowed: false,
            stream: Default::default(),
            value: Vec::new(),
        }
    }

    fn choose_stream(&mut self, record: &Record) -> &[u8] {
        let [stream, last] = &mut self.stream;
        stream.clear();
        write_object(&mut self.labels, record, None, &mut self.value, stream);
        if stream == last || self.streams.admits(stream) {
            std::mem::swap(stream, last);
            return last;
        }
        if !std::mem::replace(&mut self.has_overflowed, true) {
            let (output, most) = (&self.output, self.streams.most);
            tracing::warn!("output {output}: past `max_streams`, {most}, new streams get the label value \"overflow\"");
        }
        stream.clear();
        write_object(&mut self.labels, record, Some(OVERFLOW), &mut self.value, stream);
        stream
    }
}

impl Protocol for Push {
    fn content_type(&self) -> &'static str {
        "application/json"
    }

    fn encode(&mut self, line: &[u8], record: &Record, item: &mut Vec<u8>) -> Result<(), String> {
        let line = String::from_utf8_lossy(line);
        if line.len() > MAX_LINE_BYTES {
            return Err(format!("its line has {} bytes, and Loki takes {MAX_LINE_BYTES}", line.len()));
        }
        begin_grouped(self.choose_stream(record), item);
        item.push(b'[');
        json_string(itoa::Buffer::new().format(nanoseconds(record)).as_bytes(), item);
        item.push(b',');
        json_string(line.as_bytes(), item);
        if !self.metadata.is_empty() {
            item.push(b',');
            write_object(&mut self.metadata, record, None, &mut self.value, item);
        }
        item.push(b']');
        Ok(())
    }

    fn write_body(&self, batch: &Batch, body: &mut Vec<u8>) {
        let stream = |(labels, entries): (&[u8], Vec<&[u8]>)| {
            [br#"{"stream":"#, labels, br#","values":["#, &entries.join(&b','), b"]}"].concat()
        };
        body.extend_from_slice(br#"{"streams":["#);
        body.extend_from_slice(&Vec::from_iter(groups(batch).into_iter().map(stream)).join(&b','));
        body.extend_from_slice(b"]}");
    }

    /// With 400, Loki has kept the good entries, and only its prose names the bad. So all become dead letters.
    fn judge(&self, response: &Response, items: usize) -> Verdict {
        let says = |words: &str| memmem::find(response.body(), words.as_bytes()).is_some();
        match items {
            _ if response.status().is_success() => Verdict::Stored,
            _ if response.status().is_server_error() || says("disallowed") => Verdict::Later(reason(response)),
            _ if !["entry", "entries", "stream", "label"].into_iter().any(says) => Verdict::Suspect(reason(response)),
            1 => Verdict::Refused(reason(response)),
            _ => {
                Verdict::Refused(format!("{} (one of {items} sent together; Loki may have kept it)", reason(response)))
            }
        }
    }
}

/// Loki drops a line without a word if an equal one has the same time, and all messages of one read have the same time
/// of receipt. The record's place in its frame, and the frame's place among eight, add up to 131 µs.
fn nanoseconds(record: &Record) -> i64 {
    let offset = (record.serial() >> 16 & 7) << 14 | record.serial() & 0x3fff;
    record.envelope().received.saturating_mul(1000).saturating_add(offset as i64)
}

/// `instead` replaces each value that a sender has a say in.
fn write_object(pairs: &mut [Pair], record: &Record, instead: Option<&[u8]>, value: &mut Vec<u8>, out: &mut Vec<u8>) {
    for (index, pair) in pairs.iter_mut().enumerate() {
        value.clear();
        pair.value.write(record, value);
        let own = if value.is_empty() { ABSENT } else { &value[..value.len().min(MAX_VALUE_BYTES)] };
        out.push(if index == 0 { b'{' } else { b',' });
        json_string(pair.name.as_bytes(), out);
        out.push(b':');
        json_string(instead.filter(|_| pair.is_senders).unwrap_or(own), out);
    }
    out.push(b'}');
}
