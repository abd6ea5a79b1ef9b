//! What one kind of store implements: how a record is written, and what an answer means.

use std::time::Duration;

use indexmap::IndexMap;
use ringlog_ipc::wire::printable;
use ringlog_net::http;
use ringlog_syslog::{Record, json_escaped};

use super::batch::Batch;

const MAX_QUOTED_BYTES: usize = 400;
const MAX_RETRY_AFTER: Duration = Duration::from_secs(600);

pub type Response = http::Response<Vec<u8>>;

pub trait Protocol {
    fn method(&self) -> &'static str {
        "POST"
    }

    fn content_type(&self) -> &'static str;

    /// Appends the record's item, which must be the same whenever the record is. An error says why it has none.
    fn encode(&mut self, line: &[u8], record: &Record, item: &mut Vec<u8>) -> Result<(), String>;

    /// If it writes nothing, the items are sent as they are.
    fn write_body(&self, _batch: &Batch, _body: &mut Vec<u8>) {}

    /// For an answer with a status of 2xx, 400, 422 or 5xx to so many items. All stores mean the same by the others.
    fn judge(&self, response: &Response, items: usize) -> Verdict;
}

/// What became of a request. Each text is the server's reason.
#[derive(Debug, PartialEq)]
pub enum Verdict {
    Stored,
    /// So many were refused, and the store does not say which.
    AllBut(usize),
    /// The store is busy, or the setup is wrong. Either way the records wait.
    Later(String),
    Refused(String),
    /// Like `Refused` if the store takes others, and until then like `SomeAreBad`.
    Suspect(String),
    /// Nothing was stored, and halving the batch will find the records that are at fault.
    SomeAreBad(String),
    TooLarge(String),
    /// One for each item.
    Items(Vec<Outcome>),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    Stored,
    Later(String),
    Refused(String),
    /// It is the record's fault only if the store takes others.
    Suspect(String),
}

pub fn judge(protocol: &dyn Protocol, response: &Response, items: usize) -> Verdict {
    let hint = match response.status().as_u16() {
        200..=299 | 400 | 422 | 500..=599 => return protocol.judge(response, items),
        413 => return Verdict::TooLarge(reason(response)),
        300..=399 => "; redirects are not followed, so change the URL",
        401 | 403 => "; check `auth`",
        404 | 405 => "; check the URL",
        _ => "",
    };
    Verdict::Later(reason(response) + hint)
}

/// The status, and the start of the body.
pub fn reason(response: &Response) -> String {
    let start = &response.body()[..response.body().len().min(4 * MAX_QUOTED_BYTES)];
    with_status(response, &String::from_utf8_lossy(start))
}

pub fn with_status(response: &Response, text: &str) -> String {
    match quoted(text) {
        text if text.is_empty() => format!("it answered {}", response.status()),
        text => format!("it answered {}: {text}", response.status()),
    }
}

/// A server's words, on one short line.
pub fn quoted(text: &str) -> String {
    printable(&text.split_whitespace().collect::<Vec<_>>().join(" "), MAX_QUOTED_BYTES)
}

/// It is written in seconds, or as a date.
pub fn retry_after(response: &Response) -> Option<Duration> {
    let text = response.headers().get("retry-after")?.to_str().ok()?.trim();
    let until_date = || {
        let date = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(text).ok()?;
        Duration::try_from(date.duration_since(jiff::Timestamp::now())).ok()
    };
    Some(text.parse().ok().map(Duration::from_secs).or_else(until_date)?.min(MAX_RETRY_AFTER))
}

pub fn json_string(text: &[u8], out: &mut Vec<u8>) {
    out.push(b'"');
    json_escaped(text, out);
    out.push(b'"');
}

/// Starts an item that belongs to a group, such as a stream. The entry follows.
pub fn begin_grouped(group: &[u8], item: &mut Vec<u8>) {
    item.extend_from_slice(&(group.len() as u32).to_ne_bytes());
    item.extend_from_slice(group);
}

/// The entries of each group, in order.
pub fn groups(batch: &Batch) -> IndexMap<&[u8], Vec<&[u8]>> {
    let mut groups = IndexMap::<_, Vec<_>>::new();
    for (length, rest) in batch.entries().filter_map(|entry| entry.item.split_first_chunk()) {
        let (group, entry) = rest.split_at(u32::from_ne_bytes(*length) as usize);
        groups.entry(group).or_default().push(entry);
    }
    groups
}
