//! The records of the seal log, which are JSON.

use serde::{Deserialize, Serialize};

use super::Word;
use crate::block::Extent;
use crate::header::Header;
use crate::names::{IndexId, LogId};

#[derive(Debug, Serialize, Deserialize)]
pub struct Record {
    /// Microseconds since the epoch, by a clock that may be wrong.
    pub time: i64,
    /// When the run of the daemon began, likewise.
    pub run: u64,
    pub events: Vec<Event>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    /// Housekeeping has started, and seals the files of these outputs.
    Started { outputs: Vec<String> },
    /// It is being replaced, as by a reload.
    Paused,
    /// The daemon is stopping, and all that it wrote is sealed.
    Stopped,
    /// There is a new index, whose chain starts with this key.
    Opened {
        index: IndexId,
        header: Header,
        key: Word,
        /// For the first of a path: how many rotated files that had by then.
        older_files: Option<usize>,
    },
    /// So much of an index is sealed. This ties its chain to the seal log's head, and bounds the age of its file.
    Grown { index: IndexId, extent: Extent },
    /// No more of it ever will be.
    Closed { index: IndexId, extent: Extent },
    /// Its file was found to be gone, and so the index and its chain were removed.
    Removed { index: IndexId },
    /// Lines were written to a file whose index could not take them.
    Unindexed { log: LogId },
}
