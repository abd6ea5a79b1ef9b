//! Confines a child to what its assignment needs.

use anyhow::Result;

use super::Kit;
use crate::protocol::Assignment;

/// Returns the names of the layers in force.
pub fn enter(_kit: &Kit) -> Result<Vec<String>> {
    Ok(Vec::new())
}

/// Whether a process that was confined for `old` can carry out `new`, and would be allowed no more than it needs.
pub fn same_confinement(old: &Assignment, new: &Assignment) -> bool {
    old.process.user == new.process.user && old.sandbox == new.sandbox
}
