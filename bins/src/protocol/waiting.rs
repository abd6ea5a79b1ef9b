//! What an output asks about the files in which lines wait for a log file that cannot be written.

use serde::{Deserialize, Serialize};

/// An output's waiting files are numbered from zero, up to so many.
pub const MAX_WAITING_FILES: u32 = 10_000;

#[derive(Debug, Serialize, Deserialize)]
pub enum WaitingRequest {
    /// Answered with a [`Listed`] for each of the process's outputs that has files, or should have.
    List,
    /// Answered with the file. A `new` one must not exist yet.
    Open { output: String, number: u32, new: bool },
    /// One that is `damaged` is set aside instead of deleted.
    Remove { output: String, number: u32, damaged: bool },
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Listed {
    pub output: String,
    pub numbers: Vec<u32>,
    /// How many lines wait by the counters of this run.
    pub expected: u64,
}
