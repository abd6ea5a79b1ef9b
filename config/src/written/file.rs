//! Files as destinations, and their rotation.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::section::section;
use super::{Id, Interval, Mode, Size};
use crate::plan::Period;

section! {
    File(
        /// A path template, such as `/var/log/hosts/{host}.log`.
        path: String,
    ) {
        owner: Option<Id>,
        group: Option<Id>,
        mode: Option<Mode>,
        #[serde(rename = "directory_owner", alias = "folder_owner")]
        folder_owner: Option<Id>,
        #[serde(rename = "directory_group", alias = "folder_group")]
        folder_group: Option<Id>,
        #[serde(rename = "directory_mode", alias = "folder_mode")]
        folder_mode: Option<Mode>,
        readable_by: Option<ReadableBy>,
        sync: bool,
        rotate: Option<Rotate>,
        max_size: Option<Size>,
        max_open: Option<u32>,
        max_created: Option<u32>,
    }
}

impl File {
    /// The file at exactly this path, whatever braces it holds.
    pub fn literal(path: &Path) -> Self {
        File { path: path.to_string_lossy().replace('{', "{{").replace('}', "}}"), ..File::default() }
    }
}

/// Who may read a file without being able to change it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ReadableBy {
    Users(Vec<Id>),
    /// The uid that `{uid}` put into the path.
    UidInPath,
}

section! {
    Rotate() {
        size: Option<Size>,
        every: Option<Period>,
        compress: bool,
        keep: Option<u32>,
        max_age: Option<Interval>,
        max_total: Option<Size>,
    }
}
