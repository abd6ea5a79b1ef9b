//! Makes a record of the message that a reader has queued for an entry of the journal.

use super::{ParseSettings, Parser, read_priority, without_line_ending};
use crate::envelope::Envelope;
use crate::fields::{Fields, Kind, Scope, TreeWriter, Value};
use crate::journal::{Parts, Style};
use crate::priority::Priority;
use crate::record::{Header, Record, Span, flag};

/// The buffers of a parser whose input is the journal.
#[derive(Debug, Default)]
pub(super) struct JournalBuffers {
    tree: TreeWriter,
    text: Vec<u8>,
    fields: Vec<u8>,
}

impl ParseSettings {
    /// How a reader is to make the messages that these settings parse.
    pub fn journal_style(&self, max_message_size: usize) -> Style<'_> {
        let Priority { facility, severity } = Priority::default();
        let tag = self.tag.as_deref().map(|tag| tag.trim_end_matches(':')).filter(|tag| !tag.is_empty());
        Style {
            priority: Priority {
                facility: self.facility.unwrap_or(facility),
                severity: self.severity.unwrap_or(severity),
            },
            tag: tag.unwrap_or("journal"),
            keep_hostname: self.keep_hostname,
            pid_from_sender: self.pid_from_sender,
            claimed_pid_only: false,
            allows_any_tag: false,
            max_message_size,
        }
    }
}

impl Parser {
    /// With `header_by_position` the record is as rsyslog's imjournal makes it: its message is only the text, in
    /// which a NUL is a space.
    #[inline(never)]
    pub(super) fn parse_entry<'a>(&'a mut self, envelope: &'a Envelope, parts: &Parts, truncated: bool) -> Record<'a> {
        let as_rsyslog = self.settings.header_by_position;
        let (head, text) = parts.line.split_at(parts.text_start);
        let (JournalBuffers { text: copy, .. }, raw) = (&mut self.journal, &mut self.escaped);
        copy.clear();
        copy.extend(text.iter().map(|&byte| if as_rsyslog && byte == 0 { b' ' } else { byte }));
        let text = if as_rsyslog { copy.strip_suffix(b"\n").unwrap_or(copy) } else { without_line_ending(copy) };
        let head = if as_rsyslog { b"" } else { head };
        let limit = self.settings.max_escaped_bytes.saturating_sub(head.len()).max(text.len());
        let mut is_whole = !truncated;
        match &self.settings.escape {
            Some(escape) if escape.may_change(text) => is_whole &= escape.apply(text, limit, raw),
            _ => text.clone_into(raw),
        }
        raw.splice(..0, head.iter().copied());

        self.header = Header::default();
        self.supplied.clear();
        let (header, supplied) = (&mut self.header, &mut self.supplied);
        let [app, pid] = [parts.app.clone(), parts.pid.clone()].map(|range| match as_rsyslog {
            true => Span::supply(&parts.line[range], supplied),
            false => Span::written(range),
        });
        header.names = [Span::supply(parts.host, supplied), app, pid, Span::default()];
        header.msg_lead = u8::from(!as_rsyslog || raw.starts_with(b" "));
        header.msg_start.set(if as_rsyslog { header.msg_lead.into() } else { head.len() as u32 });
        header.body_start.set(if as_rsyslog { 0 } else { parts.app.start as u16 });
        header.set(flag::TAG_COLON | if as_rsyslog { flag::UNPARSED } else { flag::PLAIN_BODY }, true);
        header.set(flag::SLASH_IN_PROGRAM, self.settings.slash_in_program);
        header.set(flag::TRUNCATED, !is_whole);
        header.set_priority(read_priority(parts.line).map_or(self.default_priority, |(priority, _)| priority));
        self.settle_time(None, envelope.received);
        self.supply_hosts(envelope, None);
        self.header.raw_length.set(self.escaped.len() as u32);
        self.header.supplied_length.set(self.supplied.len() as u16);
        let fields = self.journal.write_fields(parts, as_rsyslog);
        Record { envelope, header: &self.header, raw: &self.escaped, supplied: &self.supplied, fields, serial: 0 }
    }
}

impl JournalBuffers {
    /// A field that is repeated becomes an array. For rsyslog, its last value counts.
    fn write_fields(&mut self, parts: &Parts, as_rsyslog: bool) -> Fields<'_> {
        let tree = &mut self.tree;
        tree.begin(Kind::Object);
        tree.keeps_last = as_rsyslog;
        tree.open(&[Scope::Message as u8], Kind::Object);
        let mut later = parts.fields();
        while let Some((name, value)) = later.next() {
            let mut repeats = later.clone().filter(|(other, _)| *other == name).peekable();
            if as_rsyslog {
                let without_nul = value.iter().map(|&byte| if byte == 0 { b' ' } else { byte });
                tree.push_with(name, Kind::Text, |out| out.extend(without_nul));
            } else if repeats.peek().is_none() {
                // The tree leaves out a name that it has, so a repeat adds nothing when its own turn comes.
                tree.push(name, Value::text(value));
            } else {
                tree.open(name, Kind::Array);
                tree.push(b"", Value::text(value));
                repeats.for_each(|(_, value)| tree.push(b"", Value::text(value)));
                tree.close();
            }
        }
        self.fields.clear();
        self.fields.push(if parts.is_cut || tree.is_cut() { Fields::CUT } else { 0 });
        self.fields.extend_from_slice(tree.finish().bytes);
        Fields(&self.fields)
    }
}
