//! The names of indexes, seals and keys.
//!
//! ```text
//! state_dir/index/logs/LOG/NUMBER.index     LOG is a hash of the log file's path, and NUMBER rises with each index
//! state_dir/index/logs/LOG/lock             held by whoever may be changing one of them
//! state_dir/seal/chains/1/daemon.seal       the seal log; the number rises when one cannot be continued
//! state_dir/seal/chains/1/LOG.NUMBER.seal   the seals of one index
//! state_dir/seal/keys/…                     the current private key of each, as `daemon.key` or `LOG.NUMBER.key`
//! ```

use std::fmt;
use std::io;
use std::str::FromStr;

use ringlog_sys::directory::Directory;
use serde::{Deserialize, Serialize};

pub const LOCK: &str = "lock";
pub const SEAL_LOG: &str = "daemon.seal";
pub const SEAL_LOG_KEY: &str = "daemon.key";

/// Stands for the path at which a log file is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct LogId(u128);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct IndexId {
    pub log: LogId,
    pub number: u64,
}

impl LogId {
    /// In news, and in the seal log, it stands for every log.
    pub const ALL: LogId = LogId(0);

    /// Senders can choose paths, so the hash is one that they cannot make collide.
    pub fn of(path: &[u8]) -> Self {
        let mut bytes = [0; 16];
        blake3::Hasher::new().update(path).finalize_xof().fill(&mut bytes);
        LogId(u128::from_be_bytes(bytes))
    }
}

impl fmt::Display for LogId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:032x}", self.0)
    }
}

impl FromStr for LogId {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        u128::from_str_radix(text, 16).map(LogId)
    }
}

impl From<LogId> for String {
    fn from(log: LogId) -> Self {
        log.to_string()
    }
}

impl TryFrom<String> for LogId {
    type Error = std::num::ParseIntError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl IndexId {
    /// In the directory of its log.
    pub fn index_name(self) -> String {
        format!("{}.index", self.number)
    }

    pub fn seal_name(self) -> String {
        format!("{}.{}.seal", self.log, self.number)
    }

    pub fn key_name(self) -> String {
        format!("{}.{}.key", self.log, self.number)
    }
}

/// The indexes in the directory of `log`, oldest first.
pub fn indexes_in(directory: &Directory, log: LogId) -> io::Result<Vec<IndexId>> {
    Ok(parsed_names(directory, ".index")?.into_iter().map(|number| IndexId { log, number }).collect())
}

/// What the names with this ending stand for, in order.
pub fn parsed_names<T: FromStr + Ord>(directory: &Directory, ending: &str) -> io::Result<Vec<T>> {
    let names = directory.names()?;
    let mut parsed = Vec::from_iter(names.iter().filter_map(|name| name.strip_suffix(ending)?.parse().ok()));
    parsed.sort();
    Ok(parsed)
}
