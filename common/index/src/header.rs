//! The start of an index: which log file it is of.
//!
//! ```text
//! | "RLINDX01" | length u32 | crc32 of the JSON u32 | `Header` in JSON |
//! ```

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use ringlog_plan::{PathBytes, Retention};
use serde::{Deserialize, Serialize};

use crate::invalid;

const FORMAT: [u8; 8] = *b"RLINDX01";
const FIXED_BYTES: usize = 16;
const MAX_JSON_BYTES: usize = 32 << 10;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Header {
    pub path: PathBytes,
    pub output: String,
    /// Where the index was made, which tells a copy that has been moved.
    pub state_dir: PathBuf,
    /// The file's size when the index began. Where it is not zero, an earlier index may be of the same file.
    pub start: u64,
    /// Only for telling, on this host, whether the path still leads to the file.
    pub inode: u64,
    /// Likewise, since inodes are used again. Nanoseconds since the epoch, or zero where the file system has none.
    pub created: u64,
    /// It goes on with the file of the index before, or with a restored copy of that.
    pub continues: bool,
    /// The file of the index before was cut short in place, as by logrotate's `copytruncate`.
    pub follows_truncation: bool,
    /// None for a file that is not sealed.
    pub seal: Option<Retention>,
}

impl Header {
    pub fn is_of_same_file(&self, other: &Header) -> bool {
        (self.inode, self.created) == (other.inode, other.created)
    }

    /// Also returns where the first block starts.
    pub fn read(index: &File) -> io::Result<(Header, u64)> {
        let mut fixed = [[0; 4]; 4];
        index.read_exact_at(fixed.as_flattened_mut(), 0)?;
        let [length, checksum] = [fixed[2], fixed[3]].map(u32::from_le_bytes);
        if !fixed.as_flattened().starts_with(&FORMAT) || length as usize > MAX_JSON_BYTES {
            return Err(invalid("it is damaged or from a later release"));
        }
        let mut json = vec![0; length as usize];
        index.read_exact_at(&mut json, FIXED_BYTES as u64)?;
        if crc32fast::hash(&json) != checksum {
            return Err(invalid("it is damaged"));
        }
        Ok((serde_json::from_slice(&json)?, (FIXED_BYTES + json.len()) as u64))
    }

    pub(crate) fn write(&self, index: &File) -> io::Result<u64> {
        let json = serde_json::to_vec(self)?;
        let numbers = [json.len() as u32, crc32fast::hash(&json)].map(u32::to_le_bytes);
        let stored = [&FORMAT, numbers.as_flattened(), &json].concat();
        index.write_all_at(&stored, 0).map(|()| stored.len() as u64)
    }
}
