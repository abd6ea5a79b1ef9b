//! Queues between processes: a ring in shared memory that spills to a spool on disk.
//!
//! A queue has one [`Producer`] and one [`Consumer`], and either may be killed at any instant. It carries frames,
//! each a batch of records, numbered consecutively across ring and spool. `layout` has the memory's picture,
//! and `accounts` the counts by which no record goes missing unnoticed.

mod accounts;
mod consumer;
mod files;
mod layout;
mod memory;
mod poison;
mod position;
mod producer;
mod repair;
pub mod spool;
pub mod store;
#[cfg(test)]
mod tests;
pub mod waiting;
mod waker;

pub use accounts::Share;
pub use consumer::{Consumer, Frame, Taken};
pub use files::{Balance, Fill, QueueFiles, Shape};
pub use memory::{Memory, Unmapped};
pub use position::{ENTRY_BITS, Position, SourceId, SourceOffset, within_messages};
pub use producer::{Outgoing, Producer, Refusal};
pub use repair::Condition;
pub use waker::Waker;

/// The most records in one frame.
pub const MAX_RECORDS: u32 = u16::MAX as u32;
/// The most bytes in one frame.
pub const MAX_FRAME_BYTES: usize = 4 << 20;
/// The most sources whose positions one queue remembers.
pub const MAX_SOURCES: usize = 100;
