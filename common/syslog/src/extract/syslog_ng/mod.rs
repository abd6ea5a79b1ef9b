//! syslog-ng's parsers. Its names are flat, so `a.b` is one field with a dot in its name.

mod csv;
mod json;
mod pairs;

pub use csv::{CsvEscape, SyslogNgCsv};
#[cfg(feature = "filters")]
pub(crate) use json::Flattener;
pub use json::SyslogNgJson;
pub use pairs::SyslogNgPairs;
