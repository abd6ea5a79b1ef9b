//! Filters: as written, and compiled.

mod rule;

pub use rule::{Action, AddressRange, Condition, Filter, MAX_CONDITION_DEPTH, Pattern};
