//! The `_bulk` API of Elasticsearch and OpenSearch. Each record is a `create` under its id, so a repeat is refused.

use jiff::tz::TimeZone;
use ringlog_net::http::MAX_BODY_BYTES;
use ringlog_plan::ElasticsearchTarget;
use ringlog_syslog::{Field, Format, Formatter, Record};
use serde::Deserialize;

use super::name_limit::NameLimit;
use super::protocol::{Outcome, Protocol, Response, Verdict, json_string, quoted, reason};
use crate::destination::settings::template_formatter;

const MAX_INDEX_BYTES: usize = 255;
/// The errors that come with status 400 or 404 though they are about the index. The next record would get them too.
const INDEX_ERRORS: [&str; 4] =
    ["index_not_found_exception", "index_closed_exception", "invalid_index_name_exception", "validation_exception"];
/// How the reasons of such errors start where their type is a general one.
const INDEX_REASONS: [&str; 3] = ["pipeline with id", "no write index", "Validation Failed"];

pub struct Bulk {
    index: Formatter,
    /// Senders have a say in the index, so one that is missing must not stop the others.
    is_senders_index: bool,
    may_start_with_dot: bool,
    names: NameLimit,
    /// The text of the index for this record and for the last one, and how the action line for that starts.
    rendered: [Vec<u8>; 2],
    action: Vec<u8>,
    document: Document,
    scratch: Vec<u8>,
}

/// What the output's line is.
#[derive(Clone, Copy)]
enum Document {
    OwnJson,
    /// A template, which writes the whole document.
    Whole,
    Text,
}

#[derive(Deserialize)]
struct Answer {
    errors: bool,
    #[serde(default)]
    items: Vec<Action>,
}

#[derive(Deserialize)]
struct Action {
    #[serde(alias = "index")]
    create: Item,
}

#[derive(Deserialize)]
struct Item {
    status: u16,
    error: Option<Box<serde_json::Value>>,
}

impl Bulk {
    pub fn new(target: &ElasticsearchTarget, format: Option<&Format>, zone: &TimeZone) -> Self {
        Bulk {
            index: template_formatter(&target.index, zone),
            is_senders_index: target.index.depends_on_sender(),
            may_start_with_dot: target.index.to_string().starts_with('.'),
            names: NameLimit::new(target.max_indexes),
            rendered: Default::default(),
            action: Vec::new(),
            document: match format {
                Some(Format::Json) => Document::OwnJson,
                Some(Format::Template(_)) => Document::Whole,
                _ => Document::Text,
            },
            scratch: Vec::new(),
        }
    }

    fn choose_index(&mut self, record: &Record) -> Result<(), String> {
        let [text, last] = &mut self.rendered;
        text.clear();
        self.index.write(record, text);
        if text == last && !self.action.is_empty() {
            return Ok(());
        }
        let name = index_name(text, self.may_start_with_dot);
        if !self.names.admits(name.as_bytes()) {
            return Err(format!("the index {name} would be one more than `max_indexes`, {}, today", self.names.most));
        }
        std::mem::swap(text, last);
        self.action = format!(r#"{{"create":{{"_index":"{name}","_id":""#).into();
        Ok(())
    }

    fn outcome(&self, Item { status, error }: Item) -> Outcome {
        let error = error.unwrap_or_default();
        let text = |pointer| error.pointer(pointer).and_then(|value| value.as_str());
        let (kind, cause) = (text("/type").unwrap_or_default(), text("/reason").or(text("")).unwrap_or_default());
        let reason = || {
            let words = [Some(kind), Some(cause), text("/caused_by/reason")].into_iter().flatten();
            quoted(&words.filter(|it| !it.is_empty()).fold(format!("status {status}"), |all, next| all + ": " + next))
        };
        let is_about_index = INDEX_ERRORS.contains(&kind) || INDEX_REASONS.iter().any(|start| cause.starts_with(start));
        match status {
            // It has a document with this id, which an earlier request has stored.
            200..=299 | 409 => Outcome::Stored,
            400 | 413 if !is_about_index => Outcome::Refused(reason()),
            400 | 403 | 404 if self.is_senders_index && kind != "cluster_block_exception" => Outcome::Suspect(reason()),
            _ => Outcome::Later(reason()),
        }
    }
}

impl Protocol for Bulk {
    fn content_type(&self) -> &'static str {
        "application/x-ndjson"
    }

    fn encode(&mut self, line: &[u8], record: &Record, item: &mut Vec<u8>) -> Result<(), String> {
        self.choose_index(record)?;
        item.extend_from_slice(&self.action);
        item.extend_from_slice(&record.id());
        item.extend_from_slice(b"\"}}\n");
        match self.document {
            Document::OwnJson => {
                let time = &line[br#"{"time":""#.len()..];
                item.extend_from_slice(br#"{"@timestamp":""#);
                item.extend_from_slice(&time[..memchr::memchr(b'"', time).unwrap_or(0)]);
                item.extend_from_slice(b"\",");
                item.extend_from_slice(&line[1..]);
            }
            Document::Whole if line.trim_ascii().is_empty() => return Err("the format gives an empty document".into()),
            Document::Whole => item.extend_from_slice(String::from_utf8_lossy(line).replace('\n', " ").as_bytes()),
            Document::Text => {
                item.extend_from_slice(br#"{"@timestamp":"#);
                json_string(record.value(&Field::Time, &mut self.scratch), item);
                item.extend_from_slice(br#","message":"#);
                json_string(line, item);
                item.push(b'}');
            }
        }
        item.push(b'\n');
        Ok(())
    }

    /// The action lines are our own, so a refusal of the whole request is never a record's fault.
    fn judge(&self, response: &Response, items: usize) -> Verdict {
        if !response.status().is_success() {
            return Verdict::Later(reason(response));
        }
        // Reading thousands of items that all say the same would take a tenth of the process's time.
        if memchr::memmem::find(&response.body()[..response.body().len().min(64)], br#""errors":false"#).is_some() {
            return Verdict::Stored;
        }
        match serde_json::from_slice::<Answer>(response.body()) {
            Ok(Answer { errors: false, .. }) => Verdict::Stored,
            Ok(answer) if answer.items.len() == items => {
                Verdict::Items(answer.items.into_iter().map(|action| self.outcome(action.create)).collect())
            }
            Err(_) if response.body().len() >= MAX_BODY_BYTES => Verdict::SomeAreBad("its answer is too long".into()),
            _ => Verdict::Later(format!("{}, which is no answer to these items; check the URL", reason(response))),
        }
    }
}

/// A store refuses capitals and some punctuation, reads `<` as date math, and keeps a leading dot for itself.
fn index_name(text: &[u8], may_start_with_dot: bool) -> String {
    let is_illegal = |it: char| it.is_control() || it.is_whitespace() || r#"\/*?"<>|,#:"#.contains(it);
    let legal = String::from_utf8_lossy(text).to_lowercase().replace(is_illegal, "_");
    let name = legal.trim_start_matches(|first: char| !first.is_alphanumeric() && !may_start_with_dot);
    if name.is_empty() { "unnamed" } else { &name[..name.floor_char_boundary(MAX_INDEX_BYTES)] }.to_owned()
}

#[cfg(test)]
mod tests {
    #[test]
    fn senders_text_makes_only_ordinary_index_names() {
        let texts = ["Logs-Web.1", "a/b,*\"\\É+@", "<now/d>", ".kibana", "_all", "..", ""];
        let names = texts.map(|text| super::index_name(text.as_bytes(), false));
        assert_eq!(names, ["logs-web.1", "a_b____é+@", "now_d_", "kibana", "all", "unnamed", "unnamed"]);
    }
}
