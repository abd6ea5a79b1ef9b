//! A parser, compiled.

use regex::bytes::{CaptureLocations, Regex};

use super::json::JsonReader;
use super::pairs::Pairs;
use super::rulebase::Normalizer;
use super::syntax::Syntax;
use super::syslog_ng::{Flattener, SyslogNgCsv, SyslogNgPairs};
use super::{cef, csv, leef, rsyslog, structured};
use crate::fields::{Kind, TreeWriter, Value};
use crate::record::{Record, Span, flag};

#[derive(Clone, Debug)]
pub(crate) enum Extractor {
    Json(JsonReader<false>),
    KeyValue,
    Pairs(Pairs),
    Cef,
    Leef,
    Csv(Vec<String>, u8),
    Regex(Regex, CaptureLocations),
    StructuredData,
    MmJsonParse(String, JsonReader<true>),
    MmFields(u8),
    MmPStrucData(bool),
    Rulebase(Box<Normalizer>),
    SyslogNgJson(Box<Flattener>),
    SyslogNgPairs(SyslogNgPairs),
    SyslogNgCsv(Box<SyslogNgCsv>),
}

impl Extractor {
    pub fn new(syntax: &Syntax) -> Self {
        match syntax {
            Syntax::Json => Self::Json(JsonReader::default()),
            Syntax::KeyValue => Self::KeyValue,
            &Syntax::Pairs { delimiter, assign, single_quotes } => {
                Self::Pairs(Pairs { delimiter: delimiter.0, assign: assign.0, single_quotes })
            }
            Syntax::Cef => Self::Cef,
            Syntax::Leef => Self::Leef,
            Syntax::Csv { columns, delimiter } => {
                let used = columns.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
                Self::Csv(columns[..used].to_vec(), delimiter.0)
            }
            Syntax::Regex(pattern) => {
                let regex = pattern.regex(false);
                let locations = regex.capture_locations();
                Self::Regex(regex, locations)
            }
            Syntax::StructuredData => Self::StructuredData,
            Syntax::MmJsonParse { cookie } => Self::MmJsonParse(cookie.clone(), JsonReader::default()),
            Syntax::MmFields { delimiter } => Self::MmFields(delimiter.0),
            Syntax::MmPStrucData { lower_case } => Self::MmPStrucData(*lower_case),
            Syntax::Rulebase(rules) => Self::Rulebase(Box::new(Normalizer::new(rules))),
            Syntax::SyslogNgJson(json) => Self::SyslogNgJson(Box::new(Flattener::new(json))),
            Syntax::SyslogNgPairs(pairs) => Self::SyslogNgPairs(pairs.clone()),
            Syntax::SyslogNgCsv(csv) => Self::SyslogNgCsv(csv.clone()),
        }
    }

    /// Starts `out` afresh, and fills it. After false it is not looked at, unless [`Self::keeps_failures`].
    pub fn extract(&mut self, text: &[u8], out: &mut TreeWriter) -> bool {
        out.begin(Kind::Object);
        out.keeps_last = false;
        let read = match self {
            Self::Json(reader) => reader.object(text, out),
            Self::KeyValue => Pairs::read_usual(text, out),
            Self::Pairs(pairs) => pairs.read(text, out),
            Self::Cef => cef::read(text, out),
            Self::Leef => leef::read(text, out),
            Self::Csv(columns, delimiter) => csv::read(text, columns, *delimiter, out),
            Self::Regex(regex, locations) => read_groups(regex, locations, text, out),
            Self::StructuredData => structured::read(text, out),
            Self::MmJsonParse(cookie, reader) => rsyslog::cee(text, cookie, reader, out),
            Self::MmFields(delimiter) => rsyslog::split(text, *delimiter, out),
            Self::MmPStrucData(lower_case) => rsyslog::elements(text, *lower_case, out),
            Self::Rulebase(normalizer) => normalizer.read(text, out),
            Self::SyslogNgJson(json) => json.read(text, out),
            Self::SyslogNgPairs(pairs) => pairs.read(text, out),
            Self::SyslogNgCsv(csv) => csv.read(text, out),
        };
        read.is_some()
    }

    /// Whether a text that does not parse becomes a field, as in rsyslog.
    pub fn keeps_failures(&self) -> bool {
        matches!(self, Self::MmJsonParse(..) | Self::Rulebase(_))
    }

    /// What `Parsed` is to say, unless it stays as it is.
    #[inline]
    pub fn verdict(&self, is_parsed: bool) -> Option<bool> {
        match self {
            Self::MmFields(_) | Self::MmPStrucData(_) => None,
            Self::Rulebase(normalizer) => Some(is_parsed || normalizer.is_old()),
            _ => Some(is_parsed),
        }
    }

    /// Reads the record's text. Where a device's header is incomplete, the text's first words may have been taken for names.
    #[inline]
    pub fn extract_message(&mut self, record: &Record<'_>, out: &mut TreeWriter) -> bool {
        let has_punctuation = |name: &Span| record.text(*name).iter().any(|byte| b"=,\"|{".contains(byte));
        if is_header_incomplete(record)
            && matches!(self, Self::Json(_) | Self::KeyValue | Self::Pairs(_) | Self::Cef | Self::Leef | Self::Csv(..))
            && let Some(name) = written_names(record).find(has_punctuation)
            && self.extract(record.raw_from(name.range().start), out)
        {
            return true;
        }
        // A form that marks its start can be looked for in any header.
        self.extract(record.msg(), out)
            || matches!(self, Self::Json(_) | Self::Cef | Self::Leef)
                && written_names(record).any(|name| self.extract(record.raw_from(name.range().start), out))
    }
}

#[inline]
fn is_header_incomplete(record: &Record<'_>) -> bool {
    if !record.is_rfc5424() {
        return !record.header.has(flag::TAG_COLON);
    }
    let header = &record.raw[..record.raw.len() - record.led_msg().len()];
    record.structured_data().is_empty() && !header.trim_ascii_end().ends_with(b" -")
}

fn written_names(record: &Record<'_>) -> impl Iterator<Item = Span> {
    let [_, app, pid, msgid] = record.header.names;
    [app, pid, msgid].into_iter().filter(|name| !name.is_empty() && !name.is_supplied())
}

fn read_groups(regex: &Regex, locations: &mut CaptureLocations, text: &[u8], out: &mut TreeWriter) -> Option<()> {
    regex.captures_read(locations, text)?;
    for (group, name) in regex.capture_names().enumerate() {
        if let Some((name, (start, end))) = name.zip(locations.get(group)) {
            out.push(name.as_bytes(), Value::text(&text[start..end]));
        }
    }
    Some(())
}
