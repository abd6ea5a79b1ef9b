//! What is kept in `state_dir` about log files, which stay plain text: their indexes, and the seals that sign those.
//!
//! An *index* describes lines that the daemon appended to one file. It is a [`Header`] and then *blocks*, each with the
//! hash of its text and, for each line, what the text lacks. An output appends to it, and housekeeping signs it. A
//! path gets a new index whenever it leads to another file, and an index finds its file again by those hashes.

mod append;
mod block;
mod header;
mod lines;
pub mod names;
mod notes;
mod restart_points;
pub mod retention;
pub mod seal;
#[cfg(test)]
mod tests;

pub use append::{Appender, Run};
pub use block::{Block, Blocks, Extent, MAX_TEXT_BYTES};
pub use header::Header;
pub use lines::{Line, Lines, Origin, line_check, split_lines};
pub use notes::{MAX_NOTE_BYTES, Notes};
pub use restart_points::RestartPoints;

fn invalid(what: &str) -> std::io::Error {
    std::io::Error::new(std::io::ErrorKind::InvalidData, what)
}
