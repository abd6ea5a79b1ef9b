//! Tenants, as readers know them. A tenant's socket and file are an input and an output of the plan.

use serde::{Deserialize, Serialize};

use super::Rate;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tenant {
    pub name: String,
    pub uids: Vec<u32>,
    /// For all its uids together, in place of the input's rate.
    pub rate: Option<Rate>,
    /// Likewise, in bytes.
    pub byte_rate: Option<Rate>,
    /// The bytes of its messages that may wait in a reader's queue.
    pub queue_budget: Option<u64>,
}
