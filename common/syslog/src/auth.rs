//! What a reader must know of a message to prove its sender: whether it is an auth line, and whose tag it has.

use jiff::tz::TimeZone;

use crate::parse::read_priority;
use crate::{Envelope, Facility, Field, Message, ParseSettings, Parser, SettingError};

/// Reads one input's messages as its parser will.
#[derive(Debug)]
pub struct AuthLines {
    parser: Parser,
    programs: Vec<String>,
}

impl AuthLines {
    /// `programs` are the tags of the setuid programs.
    pub fn new(settings: &ParseSettings, machine_name: &str, programs: &[String]) -> Result<Self, SettingError> {
        // The time plays no part.
        let parser = Parser::new(&ParseSettings { timezone: None, ..settings.clone() }, machine_name, TimeZone::UTC)?;
        Ok(Self { parser, programs: programs.into() })
    }

    /// Whether the facility is `auth` or `authpriv`. It reads only the PRI.
    #[inline]
    pub fn is_auth(&self, bytes: &[u8]) -> bool {
        let written = read_priority(bytes)
            .filter(|_| self.parser.settings.reads_priority())
            .map(|(priority, _)| priority.facility);
        matches!(written.or(self.parser.settings.facility), Some(Facility::AUTH | Facility::AUTHPRIV))
    }

    /// Whether the tag is one of the programs, with no word before it that a file would show.
    pub fn has_listed_tag(&mut self, bytes: &[u8]) -> bool {
        let envelope = Envelope::default();
        let record = self.parser.parse(&envelope, Message { bytes, truncated: false }, None);
        let is_first = record.value(&Field::Program, &mut Vec::new()) == record.app();
        is_first && self.programs.iter().any(|program| program.as_bytes() == record.app())
    }
}
