//! What a reader asks of root for one of its inputs. Most of it concerns tailed files and the kernel log.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::FileIdentity;
use crate::journal::Seek;

/// The most paths in one [`TailRequest::Open`].
pub const MAX_OPENS: usize = 64;

#[derive(Debug, Serialize, Deserialize)]
pub enum TailRequest {
    /// Answered with a [`Listing`].
    List { input: String },
    /// Answered with the [`Listing::digest`] that a listing would have now. It watches nothing.
    Probe { input: String },
    /// Answered with an [`Opening`] for each path, and the files that were opened. A path must match the glob.
    Open { input: String, paths: Vec<Vec<u8>> },
    /// Answered with the next few [`KeptFile`]s that were opened for this input and not closed, and their files.
    Inherit { input: String, after: u64 },
    /// The reader is done with a file.
    Close { input: String, identity: FileIdentity },
    /// Answered with the text that tells this boot from others.
    BootId { input: String },
    /// Answered with the standard output of a new `journalctl`, and a channel that is its standard error.
    Journalctl { input: String, seek: Seek },
    /// Answered with the text of a journal input's `cursor_file`.
    CursorFile { input: String },
    /// Answered with an [`OpenedBookmark`], and the file if there is one. A damaged one is set aside first.
    Bookmark { input: String, is_damaged: bool },
    /// Says what is wrong with an input, or that it no longer is. It has no answer.
    Fault { input: String, kind: Fault, text: Option<String> },
}

impl TailRequest {
    pub fn input(&self) -> &str {
        use TailRequest::{Bookmark, BootId, Close, CursorFile, Inherit, Journalctl, List, Open, Probe};
        let (List { input }
        | Open { input, .. }
        | Inherit { input, .. }
        | Close { input, .. }
        | BootId { input }
        | Probe { input }
        | Journalctl { input, .. }
        | CursorFile { input }
        | Bookmark { input, .. }
        | TailRequest::Fault { input, .. }) = self;
        input
    }
}

/// The worse comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Fault {
    Reading,
    Bookmark,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct OpenedBookmark {
    /// This is not the input's very first start.
    pub has_existed: bool,
    /// Where the file that had its name is now.
    pub set_aside: Option<String>,
    /// Why it cannot be written.
    pub error: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ListedFile {
    pub path: Vec<u8>,
    pub identity: FileIdentity,
    pub version: Version,
}

/// What changes when a file is written to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Version {
    pub modified: (i64, i64),
    pub size: i64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KeptFile {
    /// Counts from 1, in the order of opening.
    pub number: u64,
    pub path: Vec<u8>,
    pub identity: FileIdentity,
    pub watch: Option<i32>,
}

/// What matches an input's glob now.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Listing {
    /// The least recently changed comes first.
    pub files: Vec<ListedFile>,
    /// Each directory's watch, with a pattern for names in it that could change this listing.
    pub watches: Vec<(i32, String)>,
    pub problems: Vec<String>,
    /// A directory could not be watched.
    pub blind: bool,
    /// A checksum of the directories and files that the glob leads to.
    pub digest: u32,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Opening {
    Opened {
        watch: Option<i32>,
        /// Why the supervisor has no copy for a successor.
        not_kept: Option<String>,
    },
    Gone,
    Failed(String),
}

/// Whether one name matches one part of a glob. As in a shell, a wildcard does not match a leading dot.
pub fn name_matches(pattern: &glob::Pattern, name: &[u8]) -> bool {
    let options = glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
    pattern.matches_with(&String::from_utf8_lossy(name), options)
}

pub fn bookmark_path(state_dir: &Path, input: &str) -> PathBuf {
    state_dir.join("bookmarks").join(input)
}
