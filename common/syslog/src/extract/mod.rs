//! Parsers that make named fields of a text, a file for each form. None allocates once its buffers have grown, and
//! each takes time in proportion to its text.

mod cef;
mod csv;
#[cfg(feature = "filters")]
mod extractor;
mod json;
mod lax;
mod leef;
mod pairs;
mod quoting;
mod rsyslog;
mod rulebase;
mod structured;
mod syntax;
mod syslog_ng;

#[cfg(feature = "filters")]
pub(crate) use extractor::Extractor;
#[cfg(feature = "filters")]
pub(crate) use json::JsonReader;
pub use rulebase::Rulebase;
pub use syntax::{Separator, Syntax};
pub use syslog_ng::{CsvEscape, SyslogNgCsv, SyslogNgJson, SyslogNgPairs};
