//! What an assignment depends on beside the config. When it changes, the child gets a new assignment, as at a reload.

use serde::{Deserialize, Serialize};

/// Each is None for a child that does not use it. The numbers are checksums, which are only compared.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct HostState {
    /// The TZif file of this machine's zone, if it has one.
    pub zone: Option<Vec<u8>>,
    /// Of the files of the zones that its inputs name.
    pub named_zones: Option<u32>,
    /// Of the system's bundle of certificate authorities.
    pub authorities: Option<u32>,
    /// Of what its Landlock rules lead to, for zones, authorities and the resolver.
    pub rules: [Option<u32>; 3],
}

impl HostState {
    /// A Landlock rule holds an inode and not a path, and only a new process can have new rules.
    pub fn has_same_rules(&self, other: &HostState) -> bool {
        self.rules.iter().zip(other.rules).all(|(own, other)| own.zip(other).is_none_or(|(own, other)| own == other))
    }
}
