//! What the readers of tailed files and of the kernel log ask of root.

use serde::{Deserialize, Serialize};

use super::FileIdentity;

/// The most paths in one [`TailRequest::Open`].
pub const MAX_OPENS: usize = 64;

#[derive(Debug, Serialize, Deserialize)]
pub enum TailRequest {
    /// Answered with a [`Listing`].
    List { input: String },
    /// Answered with an [`Opening`] for each path, and the files that were opened. A path must match the glob.
    Open { input: String, paths: Vec<Vec<u8>> },
    /// Answered with the next few [`KeptFile`]s that were opened for this input and not closed, and their files.
    Inherit { input: String, after: u64 },
    /// The reader is done with a file.
    Close { input: String, identity: FileIdentity },
    /// Answered with the text that tells this boot from others.
    BootId { input: String },
}

impl TailRequest {
    pub fn input(&self) -> &str {
        use TailRequest::*;
        let (List { input } | Open { input, .. } | Inherit { input, .. } | Close { input, .. } | BootId { input }) =
            self;
        input
    }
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
    pub files: Vec<(Vec<u8>, FileIdentity)>,
    /// Each folder's watch, with a pattern for names in it that could change this listing.
    pub watches: Vec<(i32, String)>,
    pub problems: Vec<String>,
    /// A folder could not be watched.
    pub blind: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Opening {
    /// With its watch, if it has one.
    Opened(Option<i32>),
    Gone,
    Failed(String),
}

/// Whether one name matches one part of a glob. As in a shell, a wildcard does not match a leading dot.
pub fn name_matches(pattern: &glob::Pattern, name: &[u8]) -> bool {
    let options = glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
    pattern.matches_with(&String::from_utf8_lossy(name), options)
}
