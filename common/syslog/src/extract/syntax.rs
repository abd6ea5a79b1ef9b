//! The choice of a parser, as a config writes it.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::field::Field;
use crate::fields::{MAX_FIELD_NAME_BYTES, MAX_FIELDS};
use crate::pattern::Pattern;
use crate::setting::{SettingError, refusal};

/// The form of a text that holds fields.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub enum Syntax {
    /// One object, perhaps after `@cee:`.
    Json,
    /// `name=value` and `name="a value"`, with spaces between them.
    KeyValue,
    /// Like `KeyValue`, with other punctuation.
    Pairs {
        #[serde(default = "Separator::of::<b' '>")]
        delimiter: Separator,
        #[serde(default = "Separator::of::<b'='>")]
        assign: Separator,
        /// Whether `'` quotes a value as `"` does.
        #[serde(default = "yes")]
        single_quotes: bool,
    },
    Cef,
    Leef,
    Csv {
        /// An empty name skips its column.
        columns: Vec<String>,
        #[serde(default = "Separator::of::<b','>")]
        delimiter: Separator,
    },
    /// Each named group that takes part in the first match is a field.
    Regex(Pattern),
    /// RFC 5424's elements.
    StructuredData,
}

fn yes() -> bool {
    true
}

impl Syntax {
    /// What `Parse` reads with it.
    pub fn source(&self) -> Field {
        if *self == Self::StructuredData { Field::StructuredData } else { Field::Msg }
    }

    /// Checks what the types cannot.
    pub fn check(&self) -> Result<(), SettingError> {
        match self {
            Self::Pairs { delimiter, assign, .. } if delimiter == assign => {
                Err(refusal!("`delimiter` and `assign` must differ, as in Pairs(delimiter: \";\", assign: \":\")"))
            }
            Self::Csv { columns, .. } => check_columns(columns),
            #[cfg(feature = "filters")]
            Self::Regex(pattern) if pattern.regex(false).capture_names().flatten().next().is_none() => Err(refusal!(
                "regex {:?} has no named group, so it makes no field; write one such as (?<ip>\\S+)",
                pattern.as_str()
            )),
            _ => Ok(()),
        }
    }
}

fn check_columns(columns: &[String]) -> Result<(), SettingError> {
    let names: Vec<&String> = columns.iter().filter(|name| !name.is_empty()).collect();
    if names.is_empty() {
        return Err(refusal!("Csv needs the name of a column, as in Csv(columns: [\"kind\", \"\", \"action\"])"));
    }
    if columns.len() > MAX_FIELDS || names.iter().any(|name| name.len() > MAX_FIELD_NAME_BYTES) {
        return Err(refusal!("Csv may have {MAX_FIELDS} columns, with names of {MAX_FIELD_NAME_BYTES} bytes"));
    }
    match (1..names.len()).find(|&at| names[..at].contains(&names[at])) {
        Some(at) => Err(refusal!("two columns are called {:?}; rename one, or skip it with \"\"", names[at])),
        None => Ok(()),
    }
}

/// One ASCII character that stands between two parts of a text. A config may write `";"` or `';'`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Separator(pub(super) u8);

impl Separator {
    pub fn byte(self) -> u8 {
        self.0
    }

    fn of<const BYTE: u8>() -> Self {
        Self(BYTE)
    }
}

impl FromStr for Separator {
    type Err = SettingError;

    fn from_str(text: &str) -> Result<Self, SettingError> {
        match *text.as_bytes() {
            [byte] if !b"\"'\\".contains(&byte) => Ok(Self(byte)),
            _ => Err(refusal!(
                "{text:?} cannot separate fields; write one ASCII character that is no quote or backslash, such as \";\""
            )),
        }
    }
}

impl Serialize for Separator {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&char::from(self.0))
    }
}

impl<'de> Deserialize<'de> for Separator {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Character;
        impl serde::de::Visitor<'_> for Character {
            type Value = Separator;
            fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str("one character in quotes, such as \";\"")
            }
            fn visit_str<E: serde::de::Error>(self, text: &str) -> Result<Separator, E> {
                text.parse().map_err(E::custom)
            }
        }
        deserializer.deserialize_any(Character)
    }
}
