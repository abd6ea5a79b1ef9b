//! Filters: as written (`rule`), compiled (`matcher`, `chain`), and the changes that they make to a record.

mod chain;
mod edit;
mod finder;
mod matcher;
mod redact;
mod repeat;
mod rewrite;
mod rule;
mod screen;

pub use chain::{FilterChain, Verdict};
pub(crate) use edit::MAX_GROWTH_BYTES;
pub use matcher::Matcher;
pub use repeat::RepeatFilter;
pub use rule::{Action, AddressRange, Condition, Filter, MAX_CONDITION_DEPTH, Pattern};
