//! The languages that a config can be written in. Each is read into a [`Translation`].

mod addresses;
mod backticks;
pub mod busybox;
mod drop_ins;
mod guard;
mod includes;
mod lists;
mod names;
mod posix_regex;
mod property_filter;
pub(crate) mod rsyslog;
mod scanner;
mod stores;
pub mod sysklogd;
pub(crate) mod syslog_ng;
#[cfg(test)]
mod tests;
mod translation;

use includes::Includes;
use property_filter::PropertyFilter;
use scanner::Scanner;
pub use translation::Translation;

/// The other daemons' resolver reads it, so their names for senders come from it first.
const HOSTS_FILE: &str = "/etc/hosts";
const LARGEST_MESSAGE: ringlog_plan::Size = ringlog_plan::Size(1 << 20);
