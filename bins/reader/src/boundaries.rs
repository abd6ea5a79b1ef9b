//! Which lines start and end a multi-line record, in a tailed file or from a network sender.

use anyhow::Result;
use regex::bytes::{Regex, RegexBuilder};

/// What a record's first line matches, or else its last. With neither, each line is a record.
pub struct Boundaries {
    start: Option<Regex>,
    end: Option<Regex>,
}

impl Boundaries {
    pub fn new(start: Option<&str>, end: Option<&str>) -> Result<Self> {
        let compile = |pattern| RegexBuilder::new(pattern).unicode(false).build();
        Ok(Boundaries { start: start.map(compile).transpose()?, end: end.map(compile).transpose()? })
    }

    pub fn joins_lines(&self) -> bool {
        self.start.is_some() || self.has_end()
    }

    pub fn has_end(&self) -> bool {
        self.end.is_some()
    }

    #[inline]
    pub fn starts_record(&self, line: &[u8]) -> bool {
        self.start.as_ref().map_or(self.end.is_none(), |start| start.is_match(without_line_ending(line)))
    }

    #[inline]
    pub fn ends_record(&self, line: &[u8]) -> bool {
        self.end.as_ref().is_some_and(|end| end.is_match(without_line_ending(line)))
    }
}

#[inline]
pub fn without_line_ending(mut bytes: &[u8]) -> &[u8] {
    while let [rest @ .., b'\r' | b'\n'] = bytes {
        bytes = rest;
    }
    bytes
}
