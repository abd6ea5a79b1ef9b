//! The languages that a config can be written in. Each is read into a [`Translation`].

mod addresses;
pub mod busybox;
mod guard;
mod includes;
mod names;
mod origin;
mod posix_regex;
mod property_filter;
mod rsyslog;
mod scanner;
pub mod sysklogd;
#[cfg(test)]
mod tests;
mod translation;

pub use ringlog_plan::Dialect;
pub use translation::Translation;

use crate::config_file::{ConfigFile, Opener};
use crate::error::Error;

/// The translation holds the errors after which reading could go on.
pub(crate) fn read(dialect: Dialect, source: &ConfigFile, opener: &Opener) -> Result<Translation, Error> {
    match dialect {
        Dialect::Ron => Translation::of_ron(source, opener).map_err(|error| suggest_dialect(error, source)),
        Dialect::Rsyslog => Translation::build(dialect, opener, |into| rsyslog::translate(source, into)),
        Dialect::Sysklogd => Translation::build(dialect, opener, |into| sysklogd::translate(source, None, into)),
    }
}

/// For a file that is read as RON only because its name says nothing else.
fn suggest_dialect(error: Error, source: &ConfigFile) -> Error {
    if source.path.extension().is_some_and(|extension| extension == "ron") || source.text.trim().starts_with(['(', '/'])
    {
        return error;
    }
    error.hint("this file is read as RON; for another language, add `--dialect rsyslog` or `--dialect sysklogd`")
}
