//! Framing, parsing, selecting, filtering and formatting of syslog messages, with no I/O.

mod envelope;
mod error;
mod field;
mod filter;
mod format;
mod framing;
mod parse;
mod priority;
mod selector;
mod text_serde;

pub use envelope::{Credentials, Envelope};
pub use error::SettingError;
pub use field::Field;
pub use filter::{Action, AddressRange, Condition, Filter, MAX_CONDITION_DEPTH, Pattern};
pub use format::{Format, PathTemplate, Template};
pub use framing::{Framer, Framing};
pub use parse::{ParseSettings, time_zone};
pub use priority::{Facility, Priority, Severity};
pub use selector::Selector;
