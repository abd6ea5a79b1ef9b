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
mod overrides;
mod ron_text;
#[cfg(test)]
mod tests;
pub mod written;

use std::path::Path;

pub use check::Missing;
use config_file::ConfigFile;
pub use config_file::Opener;
pub use dialect::{Dialect, Translation, busybox, sysklogd};
pub use error::Error;
use machine::{Machine, ThisMachine};
pub use overrides::*;
use plan::Plan;
pub use ringlog_plan as plan;

/// Reads, checks and plans a config file. An error shows the lines at fault. Whatever is [`Missing`] is an error.
pub fn load(path: &Path, overrides: &Overrides) -> Result<Plan, Error> {
    load_on(&ThisMachine::default(), &ConfigFile::read(path, &Opener::default())?, overrides)
}

/// Reads a config file, without checking that its parts fit together.
pub fn read(path: &Path, dialect: Option<Dialect>) -> Result<Translation, Error> {
    Opener::default().read(path, dialect)?.whole()
}

impl Opener {
    /// Like [`read`], but errors after which reading could go on are held back. Planning reports them with its own.
    pub fn read(&self, path: &Path, dialect: Option<Dialect>) -> Result<Translation, Error> {
        dialect::read(dialect.unwrap_or_else(|| Dialect::of_path(path)), &ConfigFile::read(path, self)?, self)
    }

    /// Reads RON that [`written::Config::to_ron`] has printed.
    pub fn read_printed(&self, text: &str) -> Result<Translation, Error> {
        dialect::read(Dialect::Ron, &ConfigFile::new(Path::new("config"), text), self)
    }
}

/// Reads and checks a config that is in memory. Only its includes and preloaded names are opened.
pub fn load_text(text: &str, dialect: Dialect, opener: &Opener) -> Result<Plan, Error> {
    dialect::read(dialect, &ConfigFile::new(Path::new("config"), text), opener)?.plan(&Overrides::default())
}

/// Checks and plans a config. Relative paths start at the current directory.
pub fn compile(config: &written::Config, overrides: &Overrides) -> Result<Plan, Error> {
    compile_on(&ThisMachine::default(), config, overrides)
}

fn load_on(machine: &dyn Machine, source: &ConfigFile, overrides: &Overrides) -> Result<Plan, Error> {
    let dialect = overrides.dialect.unwrap_or_else(|| Dialect::of_path(&source.path));
    dialect::read(dialect, source, &Opener::default())?.plan_on(machine, overrides)
}

fn compile_on(machine: &dyn Machine, config: &written::Config, overrides: &Overrides) -> Result<Plan, Error> {
    Translation::from(config.clone()).plan_on(machine, overrides)
}
