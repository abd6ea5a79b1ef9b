//! Parsers that make named fields of a text.

#[cfg(feature = "filters")]
mod extractor;

#[cfg(feature = "filters")]
pub(crate) use extractor::Extractor;
use serde::{Deserialize, Serialize};

use crate::pattern::Pattern;
use crate::setting::SettingError;

/// The form of a text that holds fields.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub enum Syntax {
    /// Each named group that takes part in the first match is a field.
    Regex(Pattern),
}

impl Syntax {
    /// Checks what the types cannot.
    pub fn check(&self) -> Result<(), SettingError> {
        Ok(())
    }
}
