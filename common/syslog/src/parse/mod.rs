//! Turns a message into a record.

mod settings;

pub use settings::{ParseSettings, time_zone};
