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

use std::fmt;
use std::path::Path;
use std::str::FromStr;

pub use translation::Translation;

use crate::config_file::ConfigFile;
use crate::{Error, Opener};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Dialect {
    #[default]
    Ron,
    Rsyslog,
    Sysklogd,
}

impl Dialect {
    /// The dialect that a file's name stands for.
    pub fn of_path(path: &Path) -> Self {
        match path.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase().as_str() {
            "syslog.conf" => Dialect::Sysklogd,
            name if name.starts_with("rsyslog") && name.ends_with(".conf") => Dialect::Rsyslog,
            _ => Dialect::Ron,
        }
    }

    /// The translation holds the errors after which reading could go on.
    pub(crate) fn read(self, source: &ConfigFile, opener: &Opener) -> Result<Translation, Error> {
        match self {
            Dialect::Ron => Translation::of_ron(source, opener).map_err(|error| suggest_dialect(error, source)),
            Dialect::Rsyslog => Translation::build(self, opener, |into| rsyslog::translate(source, into)),
            Dialect::Sysklogd => Translation::build(self, opener, |into| sysklogd::translate(source, None, into)),
        }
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

impl FromStr for Dialect {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        match name.to_ascii_lowercase().as_str() {
            "ron" => Ok(Dialect::Ron),
            "rsyslog" => Ok(Dialect::Rsyslog),
            "sysklogd" => Ok(Dialect::Sysklogd),
            _ => Err(format!("unknown dialect {name:?}; use ron, rsyslog or sysklogd")),
        }
    }
}

impl fmt::Display for Dialect {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Dialect::Ron => "ron",
            Dialect::Rsyslog => "rsyslog",
            Dialect::Sysklogd => "sysklogd",
        })
    }
}
