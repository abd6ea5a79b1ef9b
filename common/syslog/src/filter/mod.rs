//! Runs filters: compiles them (`matcher`, `chain`), and makes their changes to a record.

mod chain;
mod edit;
mod finder;
mod matcher;
mod redact;
mod repeat;
mod rewrite;
mod screen;

pub use chain::{FilterChain, Verdict};
pub use matcher::Matcher;
pub use repeat::RepeatFilter;
