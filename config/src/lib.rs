//! The config as written, its checks, and the plan of processes and queues.
//!
//! A config passes through three forms: text, [`written::Config`], and [`plan::Plan`].
//! `dialect` and `ron_text` read the text, `check` fills in defaults and refuses what cannot work,
//! and `layout` lays out processes and queues.

pub mod builtin;
mod check;
mod config_file;
mod dialect;
mod error;
mod layout;
mod machine;
mod outcomes;
mod overrides;
mod ron_text;
mod secrets;
#[cfg(test)]
mod tests;
pub mod written;

use std::path::Path;

pub use check::{Missing, TableStore};
use config_file::ConfigFile;
pub use config_file::Opener;

pub use dialect::{Translation, busybox, sysklogd};
use dialect::{rsyslog, syslog_ng};
pub use error::Error;
use error::Result;
pub use overrides::*;
pub use plan::Dialect;
use plan::Plan;
pub use ringlog_plan as plan;
pub use secrets::without_url_tokens;

/// Reads, checks and plans a config file. An error shows the lines at fault. Whatever is [`Missing`] is an error.
pub fn load(path: &Path, overrides: &Overrides) -> Result<Plan> {
    Opener::default().read(path, overrides.dialect)?.plan(overrides)
}

/// Reads a config file, without checking that its parts fit together.
pub fn read(path: &Path, dialect: Option<Dialect>) -> Result<Translation> {
    Opener::default().read(path, dialect)?.whole()
}

impl Opener {
    /// Like [`read`], but errors after which reading could go on are held back. Planning reports them with its own.
    pub fn read(&self, path: &Path, dialect: Option<Dialect>) -> Result<Translation> {
        self.translate(&ConfigFile::read(path, self)?, dialect)
    }

    /// Reads RON that [`written::Config::to_ron`] has printed.
    pub fn read_printed(&self, text: &str) -> Result<Translation> {
        self.translate(&ConfigFile::new(Path::new("config"), text), Some(Dialect::Ron))
    }

    fn translate(&self, source: &ConfigFile, dialect: Option<Dialect>) -> Result<Translation> {
        let dialect = dialect.unwrap_or_else(|| Dialect::of_path(&source.path));
        match dialect {
            Dialect::Ron => Translation::of_ron(source, self).map_err(|error| suggest_dialect(error, source)),
            Dialect::Rsyslog => Translation::build(dialect, self, |into| rsyslog::translate(source, into)),
            Dialect::Sysklogd => Translation::build(dialect, self, |into| sysklogd::translate(source, None, into)),
            Dialect::SyslogNg => Translation::build(dialect, self, |into| syslog_ng::translate(source, into)),
        }
    }
}

/// Reads and checks a config that is in memory. Only its includes and preloaded names are opened.
pub fn load_text(text: &str, dialect: Dialect, opener: &Opener) -> Result<Plan> {
    opener.translate(&ConfigFile::new(Path::new("config"), text), Some(dialect))?.plan(&Overrides::default())
}

/// Checks and plans a config. Relative paths start at the current directory.
pub fn compile(config: &written::Config, overrides: &Overrides) -> Result<Plan> {
    Translation::from(config.clone()).plan(overrides)
}

/// For a file that is read as RON only because its name says nothing else.
fn suggest_dialect(error: Error, source: &ConfigFile) -> Error {
    let is_named_ron = source.path.extension().is_some_and(|extension| extension == "ron");
    if is_named_ron || source.text.trim().starts_with(['(', '/']) {
        return error;
    }
    error.hint("this file is read as RON; for another language, add `--dialect rsyslog`, `syslog-ng` or `sysklogd`")
}
