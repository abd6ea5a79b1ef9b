//! A log file's path, which senders can make of any bytes. In JSON it is a string wherever it can be.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "Written", from = "Written")]
pub struct PathBytes(pub Vec<u8>);

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Written {
    Text(String),
    Bytes(Vec<u8>),
}

impl PathBytes {
    pub fn as_path(&self) -> &Path {
        Path::new(OsStr::from_bytes(&self.0))
    }
}

impl From<PathBytes> for Written {
    fn from(PathBytes(bytes): PathBytes) -> Self {
        String::from_utf8(bytes).map_or_else(|error| Written::Bytes(error.into_bytes()), Written::Text)
    }
}

impl From<Written> for PathBytes {
    fn from(written: Written) -> Self {
        match written {
            Written::Text(text) => PathBytes(text.into_bytes()),
            Written::Bytes(bytes) => PathBytes(bytes),
        }
    }
}
