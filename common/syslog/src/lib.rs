//! Framing, parsing, selecting, filtering and formatting of syslog messages, with no I/O.
//!
//! A message's path, from left to right:
//!
//! ```text
//! bytes ─ Framer ─▶ Message ─ Parser ─▶ Record ─ Program ─▶ Record ─ Formatter ─▶ line
//! ```
//!
//! Between processes, messages and records travel in batches: see [`BatchWriter`] and [`runs`].

// Some helpers on records serve only the filters.
#![cfg_attr(not(feature = "filters"), allow(dead_code))]

mod auth;
mod batch;
mod bytes;
mod character;
mod deprecated;
mod envelope;
#[cfg(feature = "filters")]
mod expression;
mod extract;
mod field;
mod fields;
#[cfg(feature = "filters")]
mod filter;
mod filter_spec;
mod format;
mod framing;
pub mod journal;
mod parse;
mod pattern;
mod priority;
mod record;
mod route;
mod scan;
mod scrub;
mod selector;
mod setting;
mod structured;
mod table;
mod time;
mod value;

pub use auth::AuthLines;
pub use batch::{Batch, BatchError, BatchWriter, Message, Outputs, Run, first_received, max_entry_bytes, runs};
pub use bytes::Bytes;
pub use character::Character;
pub use envelope::{Credentials, Envelope};
pub use extract::{CsvEscape, Rulebase, Separator, Syntax, SyslogNgCsv, SyslogNgJson, SyslogNgPairs};
pub use field::Field;
pub use fields::{
    FieldPath, Fields, Kind, MAX_FIELD_DEPTH, MAX_FIELDS, MAX_FIELDS_BYTES, MAX_PARSED_BYTES, Scope, Value,
};
#[cfg(feature = "filters")]
pub use filter::{Entry, FilterChain, Matcher, Observer, Program, RepeatFilter, Verdict};
pub use filter_spec::{
    Action, AddressRange, Condition, Expression, Filter, Function, MAX_BLOCK_DEPTH, MAX_CONDITION_DEPTH, Outcome,
    PairsForm, Place, Relation, Renaming, Rules, Type, ValuePairs, each_filter,
};
pub use format::{Format, Formatter, PathRenderer, PathTemplate, Template, json_escaped, terminal_safe};
pub use framing::{Framer, Framing};
pub use parse::{Escape, HeaderForm, ParseSettings, Parser, PeerName, SyslogNgHeader, time_zone};
pub use pattern::Pattern;
pub use priority::{Facility, Priority, Severity};
pub use record::Record;
pub use route::{Route, Rule};
pub use scrub::{Mask, MaskMode, Scrub};
pub use selector::Selector;
pub use setting::{SettingError, without_checks};
pub use structured::StructuredData;
#[cfg(feature = "filters")]
pub use table::{CompiledTable, TableSource, TableSyntax};
pub use table::{TablePlace, Tables};
pub use time::Time;
