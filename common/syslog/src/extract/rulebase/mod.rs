//! liblognorm's rulebases, which rsyslog's mmnormalize reads: sample lines with typed fields, such as
//! `rule=ssh:Failed password for %user:word% from %ip:ipv4%`.
//!
//! `lines` reads them into a `tree`, in which rules with the same start share a branch, and `search` finds the path
//! that fits a text. `definition` reads what stands between two `%`, and `types` and `shapes` read what that matches.

mod definition;
mod lines;
mod search;
mod shapes;
mod tree;
mod types;

#[cfg(feature = "filters")]
pub(crate) use search::Normalizer;
use serde::{Deserialize, Serialize};

use crate::setting::SettingError;

/// The lines of a rulebase, with no comments or includes. Unless the first is `version=2`, they have the older syntax.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Rulebase(pub Vec<String>);

impl Rulebase {
    pub const VERSION_2: &str = "version=2";
    pub const MAX_LINES: usize = 10_000;
    /// With each prefix counted for every rule that has it.
    pub const MAX_BYTES: usize = 1 << 20;

    /// Says where liblognorm would do otherwise, or else what is wrong. Both come with the index of their line.
    pub fn check(&self) -> Result<Vec<(usize, &'static str)>, (usize, SettingError)> {
        lines::read(&self.0).map(|(_, differences)| differences)
    }
}
