//! The rule program as a config writes it. Deserialising a part of it checks that part.

mod action;
mod condition;
mod expression;
mod rules;
mod value_pairs;

pub use action::{Action, Filter, MAX_BLOCK_DEPTH, Type};
pub use condition::{AddressRange, Condition, MAX_CONDITION_DEPTH, Relation};
pub use expression::{Expression, Function};
pub use rules::{Outcome, Place, Rules, each_filter};
pub use value_pairs::{PairsForm, Renaming, ValuePairs};
