//! The choice of a parser, as a config writes it.

use serde::{Deserialize, Serialize};

use super::rulebase::Rulebase;
use super::syslog_ng::{SyslogNgCsv, SyslogNgJson, SyslogNgPairs};
use crate::character::Character;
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
    /// rsyslog's mmjsonparse: an object after this text. If there is none, the text becomes the field `msg`.
    MmJsonParse {
        cookie: String,
    },
    /// rsyslog's mmfields: the parts between delimiters, as `f1`, `f2` and so on.
    MmFields {
        delimiter: Character,
    },
    /// rsyslog's mmpstrucdata: RFC 5424's elements, under `rfc5424-sd`.
    MmPStrucData {
        lower_case: bool,
    },
    /// rsyslog's mmnormalize.
    Rulebase(Rulebase),
    SyslogNgJson(SyslogNgJson),
    SyslogNgPairs(SyslogNgPairs),
    SyslogNgCsv(Box<SyslogNgCsv>),
}

fn yes() -> bool {
    true
}

impl Syntax {
    /// What `Parse` reads with it.
    pub fn source(&self) -> Field {
        if matches!(self, Self::StructuredData | Self::MmPStrucData { .. }) {
            Field::StructuredData
        } else {
            Field::Msg
        }
    }

    /// Checks what the types cannot.
    pub fn check(&self) -> Result<(), SettingError> {
        match self {
            Self::Rulebase(rules) => rules
                .check()
                .map(drop)
                .map_err(|(index, fault)| refusal!("in the rulebase's line {}, {fault}", index + 1)),
            Self::Pairs { delimiter, assign, .. } if delimiter == assign => {
                Err(refusal!("`delimiter` and `assign` must differ, as in Pairs(delimiter: \";\", assign: \":\")"))
            }
            Self::Csv { columns, .. } => check_columns(columns),
            Self::SyslogNgPairs(pairs) => check_delimiters(std::slice::from_ref(&pairs.delimiter)),
            Self::SyslogNgCsv(csv) if csv.columns.len() > MAX_FIELDS => {
                Err(refusal!("a row may have {MAX_FIELDS} columns; name fewer"))
            }
            Self::SyslogNgCsv(csv) => check_delimiters(&csv.delimiters),
            #[cfg(feature = "filters")]
            Self::Regex(pattern) if pattern.regex(false).capture_names().flatten().next().is_none() => Err(refusal!(
                "regex {:?} has no named group, so it makes no field; write one such as (?<ip>\\S+)",
                pattern.as_str()
            )),
            _ => Ok(()),
        }
    }
}

fn check_delimiters(delimiters: &[String]) -> Result<(), SettingError> {
    const MAX: usize = 32;
    let fits = delimiters.len() <= MAX && delimiters.iter().all(|text| (1..=MAX).contains(&text.len()));
    fits.then_some(()).ok_or_else(|| refusal!("a parser may have {MAX} delimiters, of 1 to {MAX} bytes each"))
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

/// A character that stands between two parts of a text that may have quotes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Character", into = "Character")]
pub struct Separator(pub(super) u8);

impl Separator {
    pub fn byte(self) -> u8 {
        self.0
    }

    fn of<const BYTE: u8>() -> Self {
        Self(BYTE)
    }
}

impl TryFrom<Character> for Separator {
    type Error = SettingError;

    fn try_from(Character(byte): Character) -> Result<Self, SettingError> {
        match byte {
            b'"' | b'\'' | b'\\' => {
                Err(refusal!("a quote or a backslash cannot separate fields; use one such as \";\""))
            }
            _ => Ok(Self(byte)),
        }
    }
}

impl From<Separator> for Character {
    fn from(separator: Separator) -> Self {
        Self(separator.0)
    }
}
