//! What the supervisor and a child say to each other, and the page of memory that they share.

mod assignment;
pub mod handlers;
mod host;
mod messages;
pub mod names;
mod page;
pub mod rotation;
pub mod tail;
pub mod waiting;
pub mod wire;

pub use assignment::*;
pub use host::HostState;
pub use messages::*;
pub use page::*;

/// The status with which a child says that starting it again cannot help.
pub const CANNOT_RUN: u8 = crate::BAD_CONFIG;
