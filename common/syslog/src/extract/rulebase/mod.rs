//! liblognorm's rulebases, which rsyslog's mmnormalize reads: sample lines with typed fields, such as
//! `rule=ssh:Failed password for %user:word% from %ip:ipv4%`.
//!
//! `lines` reads them into a `tree`, in which rules with the same start share a branch, and `search` finds the path
//! that fits a text. `definition` reads what stands between two `%`, and `values` and `shapes` read what that matches.

mod definition;
mod lines;
mod search;
mod shapes;
mod tree;
mod types;
mod values;

pub use lines::Rulebase;
#[cfg(feature = "filters")]
pub(crate) use search::Normalizer;
