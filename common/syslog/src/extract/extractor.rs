//! A parser, compiled.

use regex::bytes::{CaptureLocations, Regex};

use super::Syntax;
use crate::fields::{Kind, TreeWriter, Value};

#[derive(Clone, Debug)]
pub(crate) enum Extractor {
    Regex(Regex, CaptureLocations),
}

impl Extractor {
    pub fn new(syntax: &Syntax) -> Self {
        let Syntax::Regex(pattern) = syntax;
        let regex = pattern.regex(false);
        let locations = regex.capture_locations();
        Self::Regex(regex, locations)
    }

    /// Starts `out` afresh, and fills it. After false it is not looked at.
    pub fn extract(&mut self, text: &[u8], out: &mut TreeWriter) -> bool {
        out.begin(Kind::Object);
        let Self::Regex(regex, locations) = self;
        let is_match = regex.captures_read(locations, text).is_some();
        for (group, name) in regex.capture_names().enumerate().filter(|_| is_match) {
            if let Some((name, (start, end))) = name.zip(locations.get(group)) {
                out.push(name.as_bytes(), Value::text(&text[start..end]));
            }
        }
        is_match
    }
}
