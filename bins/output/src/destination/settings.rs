//! What several drivers make of their settings.

use jiff::tz::TimeZone;
use ringlog_syslog::{Format, Formatter, Template};

pub fn template_formatter(template: &Template, zone: &TimeZone) -> Formatter {
    Formatter::new(&Format::Template(template.clone()), zone.clone())
}

/// The text of a secret's file, without the byte order mark and line ends that an editor adds.
pub fn trim_secret(text: &str) -> &str {
    text.trim_start_matches('\u{feff}').trim_matches(['\r', '\n'])
}
