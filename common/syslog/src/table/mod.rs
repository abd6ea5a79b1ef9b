//! Look-up tables.

use crate::fields::Value;

/// All the tables of a plan. A clone shares them.
#[derive(Clone, Debug, Default)]
pub struct Tables {}

/// One of them, found by its name.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TableId;

impl Tables {
    pub(crate) fn find(&self, _name: &str) -> Option<TableId> {
        None
    }

    /// The value for a key, or else the table's default.
    pub(crate) fn get(&self, _table: TableId, _key: &[u8]) -> Option<Value<'_>> {
        None
    }
}
