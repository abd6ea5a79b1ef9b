//! The config as written: one field for each key, and `None` or empty where a key is left out.
//!
//! Every dialect reads into these types. docs/configuration.md gives each key's meaning, default and limit.

mod file;
mod input;
mod kafka;
mod local_destinations;
mod local_inputs;
mod names;
mod network_inputs;
mod output;
mod pools;
mod program;
mod relay;
mod section;
mod settings;
pub(crate) mod spellings;
mod tenant;
mod units;

use std::path::PathBuf;

pub use file::*;
pub use indexmap::IndexMap;
pub use input::{ByteRate, Input, InputOptions, Rate};
pub use kafka::*;
pub use local_destinations::*;
pub use local_inputs::*;
pub use names::{Id, PoolName};
pub use network_inputs::*;
pub use output::*;
pub use pools::*;
pub use program::*;
pub use relay::*;
use ringlog_syslog::Filter;
use section::section;
pub use settings::*;
pub use tenant::*;
pub use units::*;

use crate::plan::SandboxMode;

section! {
    Config() {
        run_dir: Option<PathBuf>,
        state_dir: Option<PathBuf>,
        user: Option<Id>,
        hostname: Option<String>,
        max_message_size: Option<Size>,
        watchdog: Option<Interval>,
        drain_timeout: Option<Interval>,
        sandbox: Option<SandboxMode>,
        mark_interval: Option<Interval>,
        stats_interval: Option<Interval>,
        utmp: Option<PathBuf>,
        names: Names,
        signals: Signals,
        metrics: Option<Metrics>,
        spool: Spool,
        model: Option<u32>,
        single_pool: bool,
        single_process: bool,
        defaults: Defaults,
        pools: Pools,
        /// For every input, after its own.
        filters: Vec<Filter>,
        #[serde(deserialize_with = "names::unique")]
        inputs: IndexMap<String, Input>,
        #[serde(deserialize_with = "names::unique")]
        outputs: IndexMap<String, Output>,
        #[serde(deserialize_with = "names::unique")]
        tenants: IndexMap<String, Tenant>,
    }
}

impl Config {
    /// The config as RON, with a line for each input and output and without the keys that are left out.
    ///
    /// # Panics
    /// If a path is not UTF-8 or a condition nests past its limit, which no config that was read from text does.
    pub fn to_ron(&self) -> String {
        crate::ron_text::print(self)
    }
}
