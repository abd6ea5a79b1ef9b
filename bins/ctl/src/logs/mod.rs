//! Log files and their indexes as `search` and `verify` find them on the disk, whether or not a daemon is running.

mod directories;
mod files;
mod indexes;
mod location;
mod text;

pub use files::{Listings, LogFile, resolved};
pub use indexes::{Index, Indexes, locate};
pub use location::{Location, LocationOptions};
pub use text::{Text, begin_alike, read_head};
