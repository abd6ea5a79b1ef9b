//! The spool: a directory of append-only segments that takes the frames for which the ring has no room.
//!
//! A segment is named after its first frame, so there is no index to lose. The producer alone creates and
//! deletes segments, and never appends to one that it did not create.

mod dir;
pub mod frames;
mod reader;
mod survey;
pub(crate) mod writer;

pub use dir::SpoolDir;
/// Deprecated: use [`SpoolDir`]. A type alias could not be called as the constructor.
pub use dir::SpoolDir as Folder;
pub use reader::SpoolReader;
pub(crate) use reader::{Found, MAX_SEGMENT_BYTES};
pub(crate) use survey::each_share;
pub use survey::{set_aside_unreadable, survey};
pub use writer::SpoolWriter;
