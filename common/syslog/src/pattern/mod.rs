//! A regular expression as data. Only `compile` needs a regex engine.

#[cfg(feature = "filters")]
mod budget;
#[cfg(feature = "filters")]
mod compile;
#[cfg(feature = "filters")]
mod longest;

#[cfg(feature = "filters")]
pub(crate) use compile::Insert;
#[cfg(feature = "filters")]
pub(crate) use longest::Longest;

use crate::setting::{SettingError, format_as, is_checking, serde_as_text};

/// A regular expression over bytes, which runs in linear time.
///
/// One that was decoded [`without_checks`](crate::without_checks) is compiled by the filter that uses it, which panics
/// if it is invalid.
#[derive(Clone, Debug)]
pub struct Pattern(Form);

#[derive(Clone, Debug)]
enum Form {
    Text(Box<str>),
    /// The check compiled it, and filters share the result.
    #[cfg(feature = "filters")]
    Compiled {
        regex: regex::bytes::Regex,
        _charge: Option<std::sync::Arc<budget::Charge>>,
    },
}

impl Pattern {
    pub fn as_str(&self) -> &str {
        match &self.0 {
            Form::Text(text) => text,
            #[cfg(feature = "filters")]
            Form::Compiled { regex, .. } => regex.as_str(),
        }
    }

    pub(crate) fn decode(text: &str) -> Result<Self, SettingError> {
        if is_checking() { text.parse() } else { Ok(Self(Form::Text(text.into()))) }
    }

    /// Comes before [`Self::is_match`]. Without an engine, nothing matches.
    pub(crate) fn prepare(&mut self) {
        #[cfg(feature = "filters")]
        (self.0 = Form::Compiled { regex: self.regex(false), _charge: None });
    }

    #[cfg_attr(not(feature = "filters"), expect(unused_variables))]
    pub(crate) fn is_match(&self, text: &[u8]) -> bool {
        match &self.0 {
            Form::Text(_) => false,
            #[cfg(feature = "filters")]
            Form::Compiled { regex, .. } => regex.is_match(text),
        }
    }

    /// Without an engine nothing can be checked, so nothing passes.
    #[cfg(not(feature = "filters"))]
    fn compile(text: &str) -> Result<Self, SettingError> {
        Err(SettingError(format!("regex {text:?} cannot be checked; build ringlog-syslog with the feature `filters`")))
    }

    #[cfg(not(feature = "filters"))]
    pub(crate) fn check_replacement(&self, _: &str) -> Result<(), SettingError> {
        Self::compile(self.as_str()).map(drop)
    }
}

impl std::str::FromStr for Pattern {
    type Err = SettingError;

    fn from_str(text: &str) -> Result<Self, SettingError> {
        Self::compile(text)
    }
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.as_str() == other.as_str()
    }
}

format_as!(Pattern: Display => |pattern| pattern.as_str());
serde_as_text!(Pattern, "a regex in quotes", Pattern::decode);
