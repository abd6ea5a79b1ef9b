//! A piece is some lines for one file. This says which outputs they belong to, and how far their writing has got.

use ringlog_sys::files::FileIdentity;
use serde::{Deserialize, Serialize};

/// How much of a text is in its file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct WriteProgress {
    /// In bytes, up to the end of a line.
    pub done: usize,
    pub begun: Option<Begun>,
}

/// Where the rest of a text was begun.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Begun {
    pub file: FileIdentity,
    /// The file's size before that.
    pub start: u64,
    /// How many bytes got in. None while the write is under way, when only the file's size can tell.
    pub written: Option<usize>,
}

/// The runs of a text's lines, as they are stored: a line for each, with its output's name, a space, and its length.
pub fn encode_runs<'a>(runs: impl Iterator<Item = (&'a str, u64)>) -> Vec<u8> {
    let mut stored = Vec::with_capacity(64);
    for (output, lines) in runs {
        stored.extend([output, " ", itoa::Buffer::new().format(lines), "\n"].into_iter().flat_map(str::bytes));
    }
    stored
}

/// Puts what an index needs to know of the lines after what is stored with them, if there is any.
pub fn with_notes(mut stored: Vec<u8>, notes: &[u8]) -> Vec<u8> {
    if !notes.is_empty() {
        stored.push(0);
        stored.extend_from_slice(notes);
    }
    stored
}

/// The reverse of [`with_notes`].
pub fn split_notes(stored: &[u8]) -> (&[u8], &[u8]) {
    memchr::memchr(0, stored).map_or((stored, &[]), |nul| (&stored[..nul], &stored[nul + 1..]))
}

/// The most that one run adds.
pub fn run_bytes(output: &str) -> usize {
    output.len() + 12
}

/// A name alone, which is what a journal of version 2 has, stands for all the lines of `text`.
pub fn read_runs(stored: &[u8], text: &[u8]) -> Option<Vec<(String, u64)>> {
    let run = |line: &str| match line.split_once(' ') {
        Some((output, lines)) => Some((output.to_owned(), lines.parse().ok()?)),
        None => Some((line.to_owned(), count_lines(text))),
    };
    str::from_utf8(stored).ok()?.lines().map(run).collect()
}

pub fn count_lines(text: &[u8]) -> u64 {
    memchr::memchr_iter(b'\n', text).count() as u64
}
