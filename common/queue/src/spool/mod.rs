//! The spool: a folder of append-only segments that takes the frames for which the ring has no room.
//!
//! A segment is named after its first frame, so there is no index to lose. The producer alone creates and
//! deletes segments, and never appends to one that it did not create.

mod reader;
mod segment;
mod writer;

pub(crate) use reader::Found;
pub use reader::SpoolReader;
pub use segment::{Folder, survey};
pub(crate) use writer::Place;
pub use writer::SpoolWriter;
