//! What one line says of its place in a record: which program wrote it, and whether it starts or ends one.

use std::time::Duration;

use anyhow::Result;
use ringlog_child::ChildContext;
use ringlog_plan::Input;
use ringlog_syslog::{Envelope, Message, ParseSettings, Parser, Priority};

use crate::boundaries::{Boundaries, without_line_ending};

pub struct LineRules {
    boundaries: Boundaries,
    /// None for an input whose lines have no headers.
    parser: Option<Parser>,
    /// The pattern starts with `^<`, and so is about the header and not the text after it.
    each_header_starts: bool,
    pub timeout: Duration,
}

pub struct Line<'a> {
    /// With its header.
    pub bytes: &'a [u8],
    pub header: Option<Header>,
    pub starts: bool,
    pub ends: bool,
}

#[derive(Clone)]
pub struct Header {
    /// Its host, app, pid and msgid, where the lines of several programs can interleave.
    pub program: Vec<u8>,
    pub priority: Priority,
    pub length: usize,
}

impl LineRules {
    /// None for an input that joins no lines.
    pub fn of(input: &Input, child: &ChildContext) -> Result<Option<Self>> {
        let Some(multiline) = input.source.joins_senders_lines() else { return Ok(None) };
        // Only where the header's parts lie matters here. The worker parses the whole record as the input says.
        let settings = ParseSettings { escape: None, timezone: None, keep_hostname: true, ..input.parse.clone() };
        let parser = (!settings.unparsed).then(|| Parser::new(&settings, "", child.zone.clone()));
        Ok(Some(LineRules {
            boundaries: Boundaries::new(multiline.start.as_deref(), multiline.end.as_deref())?,
            parser: parser.transpose()?,
            each_header_starts: multiline.start.as_ref().is_some_and(|pattern| pattern.starts_with("^<")),
            timeout: multiline.timeout,
        }))
    }

    pub fn read<'a>(&mut self, envelope: &Envelope, bytes: &'a [u8]) -> Line<'a> {
        // Some senders end each datagram with a NUL.
        let bytes = without_line_ending(&bytes[..bytes.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1)]);
        let header = self.parser.as_mut().filter(|_| has_priority(bytes)).map(|parser| {
            let record = parser.parse(envelope, Message { bytes, truncated: false }, None);
            let names = [record.host(), record.app(), record.pid(), record.msgid()];
            let program = if self.each_header_starts { Vec::new() } else { names.join(&b' ') };
            Header { program, priority: record.priority(), length: record.raw().len() - record.msg().len() }
        });
        let text = &bytes[header.as_ref().map_or(0, |header| header.length)..];
        let starts = header.is_some() && self.each_header_starts || self.boundaries.starts_record(text);
        Line { bytes, header, starts, ends: self.boundaries.ends_record(text) }
    }
}

/// Without one, a date or a word with a colon at the start of a line is its text.
fn has_priority(line: &[u8]) -> bool {
    let [b'<', rest @ ..] = line else { return false };
    let digits = rest.iter().take(3).take_while(|byte| byte.is_ascii_digit()).count();
    digits > 0 && rest.get(digits) == Some(&b'>')
}
