//! Queues between processes: a ring in shared memory that spills to a spool on disk.
//!
//! A queue has one [`Producer`] and one [`Consumer`], and either may be killed at any instant. It carries frames,
//! each a batch of records, numbered consecutively across ring and spool. `layout` has the memory's picture,
//! and `accounts` the counts by which no record goes missing unnoticed.

mod accounts;
mod consumer;
mod deprecated;
mod files;
mod layout;
mod memory;
mod oldest;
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
pub use deprecated::*;
pub use files::{Balance, Fill, QueueFiles};
pub use layout::Shape;
pub use memory::{Memory, Unmapped};
pub use position::{
    ENTRY_BITS, MAX_FRAME_BYTES, MAX_RECORDS, MAX_SOURCES, Position, SourceId, SourceOffset, within_messages,
};
pub use producer::{Outgoing, Producer};
pub use repair::Condition;
pub use spool::writer::Refusal;
pub use waker::Waker;
