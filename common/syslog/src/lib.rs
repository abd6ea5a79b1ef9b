//! Framing, parsing, selecting, filtering and formatting of syslog messages, with no I/O.
//!
//! A message's path, from left to right:
//!
//! ```text
//! bytes ─ Framer ─▶ Message ─ Parser ─▶ Record ─ Selector, FilterChain ─▶ Record ─ Formatter ─▶ line
//! ```
//!
//! Between processes, messages and records travel in batches: see [`BatchWriter`] and [`runs`].

mod auth;
mod batch;
mod envelope;
mod error;
mod field;
mod filter;
mod format;
mod framing;
mod parse;
mod priority;
mod record;
mod route;
mod routing;
mod scan;
mod selector;
mod structured;
mod text_serde;
mod time;
mod value;

pub use auth::AuthLines;
pub use batch::{BatchError, BatchWriter, Message, Outputs, Run, max_entry_bytes, runs};
pub use envelope::{Credentials, Envelope};
pub use error::SettingError;
pub use field::Field;
pub use filter::{
    Action, AddressRange, Condition, Filter, FilterChain, MAX_CONDITION_DEPTH, Matcher, Pattern, RepeatFilter, Verdict,
};
pub use format::{Format, Formatter, PathTemplate, Template, terminal_safe};
pub use framing::{Framer, Framing};
pub use parse::{ParseSettings, Parser, time_zone};
pub use priority::{Facility, Priority, Severity};
pub use record::Record;
pub use route::{Route, Rule};
pub use routing::{Choice, Router};
pub use selector::Selector;
pub use structured::StructuredData;
pub use time::Time;
