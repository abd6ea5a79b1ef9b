//! The config as written: one field for each key, and `None` or empty where a key is left out.
//!
//! Every dialect reads into these types. docs/configuration.md gives each key's meaning, default and limit.

mod destinations;
mod input;
mod output;
mod pools;
mod settings;
pub(crate) mod spellings;
mod table;
mod tenant;
mod values;

use std::path::PathBuf;

pub use destinations::*;
pub use indexmap::IndexMap;
pub use input::*;
pub use output::*;
pub use pools::*;
pub use ringlog_plan::{Elasticsearch, Http, Interval, Kafka, Loki, Otlp, Size, Stdout};
use ringlog_plan::{SandboxMode, section};
use ringlog_syslog::Filter;
pub use settings::*;
pub use table::*;
pub use tenant::Tenant;
pub use values::{Id, Mode, PoolName};

section! {
    Config() {
        /// Directories, globs or files of drop-ins. Reading a config from its file puts their entries in its place.
        include: Vec<String>,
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
        seal_head_interval: Option<Interval>,
        utmp: Option<PathBuf>,
        names: Names,
        signals: Signals,
        metrics: Option<Metrics>,
        senders: Senders,
        spool: Spool,
        model: Option<u32>,
        single_pool: bool,
        single_process: bool,
        defaults: Defaults,
        pools: Pools,
        /// For every input, after its own.
        filters: Vec<Filter>,
        /// Lists of filters, for `Call`.
        #[serde(deserialize_with = "values::unique")]
        rules: IndexMap<String, Vec<Filter>>,
        /// For `Lookup`.
        #[serde(deserialize_with = "values::unique")]
        tables: IndexMap<String, Table>,
        #[serde(deserialize_with = "values::unique")]
        inputs: IndexMap<String, Input>,
        #[serde(deserialize_with = "values::unique")]
        outputs: IndexMap<String, Output>,
        tenant_defaults: Tenant,
        #[serde(deserialize_with = "values::unique")]
        tenants: IndexMap<String, Tenant>,
    }
}
