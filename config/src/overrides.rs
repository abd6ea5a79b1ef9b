//! The paths that the command line can set, and their defaults.

use std::path::PathBuf;

use ringlog_plan::Dialect;

pub const DEFAULT_RUN_DIR: &str = "/run/ringlogd";
pub const DEFAULT_STATE_DIR: &str = "/var/lib/ringlogd";
pub const DEFAULT_CONFIG: &str = "/etc/ringlogd/ringlogd.ron";

/// What the command line says, which wins over the config.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Overrides {
    pub run_dir: Option<PathBuf>,
    pub state_dir: Option<PathBuf>,
    /// Moves an input at `/dev/log`, and adds none.
    pub socket: Option<PathBuf>,
    /// By the file's name, when unset.
    pub dialect: Option<Dialect>,
}
