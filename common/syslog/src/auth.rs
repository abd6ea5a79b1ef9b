//! What a reader must know of a message to prove its sender: whether it is an auth line, and whose tag it has.

use jiff::tz::TimeZone;

use crate::batch::Message;
use crate::envelope::Envelope;
use crate::error::SettingError;
use crate::field::Field;
use crate::parse::{ParseSettings, Parser, read_priority};
use crate::priority::Facility;

/// Reads one input's messages as its parser will.
#[derive(Debug)]
pub struct AuthLines {
    parser: Parser,
    default_facility: Option<Facility>,
    unparsed: bool,
    programs: Vec<String>,
}

impl AuthLines {
    /// `programs` are the tags of the setuid programs.
    pub fn new(settings: &ParseSettings, machine_name: &str, programs: &[String]) -> Result<Self, SettingError> {
        // The time plays no part.
        let parser = Parser::new(&ParseSettings { timezone: None, ..settings.clone() }, machine_name, TimeZone::UTC)?;
        Ok(Self { parser, default_facility: settings.facility, unparsed: settings.unparsed, programs: programs.into() })
    }

    /// Whether the facility is `auth` or `authpriv`. It reads only the PRI.
    #[inline]
    pub fn is_auth(&self, bytes: &[u8]) -> bool {
        let written = read_priority(bytes).filter(|_| !self.unparsed).map(|(priority, _)| priority.facility);
        matches!(written.or(self.default_facility), Some(Facility::AUTH | Facility::AUTHPRIV))
    }

    /// Whether the tag is one of the programs, with no word before it that a file would show.
    pub fn has_listed_tag(&mut self, bytes: &[u8]) -> bool {
        let envelope = Envelope::default();
        let record = self.parser.parse(&envelope, Message { bytes, truncated: false }, None);
        let is_first = record.value(&Field::Program, &mut Vec::new()) == record.app();
        is_first && self.programs.iter().any(|program| program.as_bytes() == record.app())
    }
}
