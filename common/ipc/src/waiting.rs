//! What an output asks about the files in which lines wait for a log file that cannot be written.

pub use ringlog_queue::store::waiting::{IN_RUN_DIR, IN_STATE_DIR};
use serde::{Deserialize, Serialize};

#[derive(Debug, Serialize, Deserialize)]
pub enum WaitingRequest {
    /// Answered with a [`Listed`] for each of the process's outputs that has files, or should have.
    List,
    /// Answered with the file, which is made if it is missing. A `new` one must be empty.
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
