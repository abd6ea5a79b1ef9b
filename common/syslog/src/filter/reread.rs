//! Reads a field as a whole message, whose header and text then take the place of the record's.

use jiff::tz::TimeZone;

use super::edit::{longest_allowed, settle_length};
use crate::batch::Message;
use crate::field::Field;
use crate::parse::{ParseSettings, Parser, SyslogNgHeader};
use crate::record::{Name, Record, RecordBuffer, Span};

#[derive(Debug)]
pub(super) struct Reread {
    from: Field,
    settings: ParseSettings,
    /// Made on first use, when the machine's zone is at hand.
    parser: Option<Parser>,
}

impl Clone for Reread {
    fn clone(&self) -> Self {
        Self { from: self.from.clone(), settings: self.settings.clone(), parser: None }
    }
}

impl Reread {
    pub fn new(from: &Field, header: &SyslogNgHeader) -> Self {
        let header_as_syslog_ng = Some(header.clone());
        let settings =
            ParseSettings { header_as_syslog_ng, keep_hostname: true, keep_timestamp: true, ..Default::default() };
        Self { from: from.clone(), settings, parser: None }
    }

    pub fn apply(&mut self, record: &Record<'_>, zone: &TimeZone, scratch: &mut Vec<u8>, copy: &mut RecordBuffer) {
        let new =
            || Parser::new(&self.settings, "", zone.clone()).expect("these settings name nothing that can be missing");
        let message = Message { bytes: record.value(&self.from, scratch), truncated: record.truncated() };
        copy.copy_from(&self.parser.get_or_insert_with(new).parse(record.envelope, message, None));
        // What the new header lacks stays as it was.
        for (name, span) in Name::ALL.into_iter().zip(&mut copy.header.names) {
            if span.is_empty() || name == Name::Host && span.is_supplied() {
                *span = Span::supply(record.name(name), &mut copy.supplied);
            }
        }
        copy.header.from_host = Span::supply(record.text(record.header.from_host), &mut copy.supplied);
        settle_length(copy, longest_allowed(record));
    }
}
