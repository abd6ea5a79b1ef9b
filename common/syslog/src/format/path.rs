//! File paths built from a record, where a sender's text can never leave the folder.

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use super::template::{Piece, parse_pieces};
use crate::error::{SettingError, refusal};
use crate::text_serde::serde_as_text;

/// A path that may hold fields, such as `/var/log/hosts/{host}/{date}.log`.
#[derive(Clone, Debug, PartialEq)]
pub struct PathTemplate {
    source: String,
    pieces: Vec<Piece>,
}

impl PathTemplate {
    /// The template that always gives `path`, whatever braces it holds.
    pub fn literal(path: &str) -> Result<Self, SettingError> {
        path.replace('{', "{{").replace('}', "}}").parse()
    }

    /// The path, if it has no field.
    pub fn fixed(&self) -> Option<&Path> {
        match self.pieces.as_slice() {
            [Piece::Text(path)] => Some(Path::new(path)),
            _ => None,
        }
    }

    /// The folders before the first field. Every rendered path is below them.
    pub fn base_folder(&self) -> &Path {
        let Some(Piece::Text(start)) = self.pieces.first() else { return Path::new("") };
        Path::new(start.rfind('/').map_or("", |slash| &start[..slash.max(1)]))
    }
}

impl FromStr for PathTemplate {
    type Err = SettingError;

    fn from_str(source: &str) -> Result<Self, SettingError> {
        if source.is_empty() || source.ends_with('/') || source.contains('\0') {
            return Err(refusal!("path {source:?} does not name a file; write one such as \"/var/log/{{host}}.log\""));
        }
        let pieces = parse_pieces(source)?;
        let mut after_first_field = pieces.iter().skip_while(|piece| matches!(piece, Piece::Text(_)));
        if after_first_field
            .any(|piece| matches!(piece, Piece::Text(text) if text.contains("/../") || text.ends_with("/..")))
        {
            return Err(refusal!("path {source:?} has \"..\" after a field; name the folder directly"));
        }
        Ok(Self { source: source.to_owned(), pieces })
    }
}

impl fmt::Display for PathTemplate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.source)
    }
}

serde_as_text!(PathTemplate, "a path in quotes");
