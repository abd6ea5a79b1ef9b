//! The languages that a config can be written in.

use std::fmt;
use std::str::FromStr;

use crate::source::SourceFile;
use crate::written::Config;
use crate::{Error, ron_text};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Dialect {
    #[default]
    Ron,
}

impl Dialect {
    pub(crate) fn parse(self, source: &SourceFile) -> Result<Config, Error> {
        match self {
            Dialect::Ron => ron_text::parse(source),
        }
    }

    /// Points an error from the checks at the text that caused it.
    pub(crate) fn locate(self, error: Error, source: &SourceFile) -> Error {
        let span = match self {
            Dialect::Ron => ron_text::find(&source.text, error.place()),
        };
        error.in_file(source, span)
    }
}

impl FromStr for Dialect {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        match name.to_ascii_lowercase().as_str() {
            "ron" => Ok(Dialect::Ron),
            _ => Err(format!("unknown dialect {name:?}; use ron")),
        }
    }
}

impl fmt::Display for Dialect {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Dialect::Ron => "ron",
        })
    }
}
