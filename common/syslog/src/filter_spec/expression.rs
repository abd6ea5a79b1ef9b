//! Values that are worked out from a record.

use serde::{Deserialize, Serialize};

use super::condition::{Condition, MAX_CONDITION_DEPTH};
use crate::field::Field;
use crate::format::Template;
use crate::setting::SettingError;

/// A value for a variable or a test.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Expression {
    Text(String),
    Field(Field),
    Template(Template),
    /// 1 if the condition holds, or else 0.
    Test(Box<Condition>),
}

impl Expression {
    pub fn check(&self) -> Result<(), SettingError> {
        self.check_within(MAX_CONDITION_DEPTH)
    }

    /// The names of the tables that it looks in.
    pub fn tables(&self) -> Vec<&str> {
        match self {
            Self::Test(condition) => condition.tables(),
            Self::Text(_) | Self::Field(_) | Self::Template(_) => Vec::new(),
        }
    }

    pub(super) fn check_within(&self, levels: usize) -> Result<(), SettingError> {
        match self {
            Self::Test(condition) => condition.check_within(levels),
            Self::Text(_) | Self::Field(_) | Self::Template(_) => Ok(()),
        }
    }
}

impl Condition {
    /// The names of the tables that it looks in.
    pub fn tables(&self) -> Vec<&str> {
        let expressions =
            self.tests().into_iter().filter_map(|test| if let Self::Is(it) = test { Some(it) } else { None });
        expressions.flat_map(Expression::tables).collect()
    }
}
