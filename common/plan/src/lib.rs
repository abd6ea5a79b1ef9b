//! The plan: a checked config with every default filled in, and the processes and queues that carry it out.
//!
//! The daemon sees nothing else of the config, whichever language it was written in.

// So that `section!` can name this crate from inside it too.
extern crate self as ringlog_plan;

mod destination;
mod dialect;
mod drawing;
mod input;
mod output;
mod path_bytes;
mod programs;
mod section;
mod settings;
mod tls;
mod topology;
mod units;
mod zones;

pub use destination::*;
pub use dialect::Dialect;
pub use input::*;
pub use output::*;
pub use path_bytes::PathBytes;
pub use programs::SEARCH_PATH;
pub use ringlog_sys::safe_path::Ownership;
pub use ringlog_syslog::Rule;
use ringlog_syslog::{Condition, Filter, Place, Rules, TablePlace, each_filter};
#[doc(hidden)]
pub use section::{is_default, section};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
pub use settings::*;
pub use tls::*;
pub use topology::*;
pub use units::*;
pub use zones::zone_directories;

/// In a warning, it stands between a fault and what the plan does without until that is fixed.
pub const FOR_NOW: &str = "; for now ";
/// The input that carries the daemon's own messages.
pub const INTERNAL_INPUT: &str = "ringlogd";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(remote = "Self")]
pub struct Plan {
    /// Only for `--check` to print.
    pub dialect: Dialect,
    pub settings: Settings,
    /// In the config's order, and then [`INTERNAL_INPUT`].
    pub inputs: Vec<Input>,
    pub outputs: Vec<Output>,
    pub tenants: Vec<Tenant>,
    pub rules: Rules,
    /// Where each look-up table is in the file of their images. Empty until their files have been read.
    pub tables: Vec<TablePlace>,
    /// Every child, from left to right.
    pub processes: Vec<Process>,
    pub queues: Vec<Queue>,
    /// Where each number of processes and each ring's size came from, unless it is the built-in default.
    pub sizes: Vec<SizeNote>,
    /// What the administrator should know, though it stops nothing.
    pub warnings: Vec<String>,
}

impl Serialize for Plan {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Plan::serialize(self, serializer)
    }
}

/// The process that made a plan has checked it. Root reads one, and must compile no pattern.
impl<'de> Deserialize<'de> for Plan {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        ringlog_syslog::without_checks(|| Plan::deserialize(deserializer))
    }
}

impl Plan {
    /// Each list of filters that the config has.
    pub fn filter_lists(&self) -> impl Iterator<Item = (Place<'_>, &[Filter])> {
        let of_inputs = self.inputs.iter().map(|input| input.own_filters(&self.rules));
        of_inputs.chain(self.rules.all()).chain(self.outputs.iter().map(Output::own_filters))
    }

    /// Each filter at any depth, with those that stand for the outputs' `when`.
    pub fn filters(&self) -> impl Iterator<Item = &Filter> {
        let implied = self.outputs.iter().flat_map(|output| output.rule.filters.iter().take(output.implied_filters));
        self.filter_lists().flat_map(|(_, filters)| each_filter(filters)).chain(implied)
    }

    /// Each single test in those.
    pub fn tests(&self) -> impl Iterator<Item = &Condition> {
        self.filters().filter_map(|filter| filter.when.as_ref()).flat_map(|condition| condition.tests())
    }

    /// Whether it has handlers, or a journal input.
    pub fn runs_programs(&self) -> bool {
        self.outputs.iter().any(|output| matches!(output.to, Destination::Program(_)))
            || self.inputs.iter().any(|input| matches!(input.source, Source::Journal(_)))
    }

    pub fn input(&self, name: &str) -> Option<&Input> {
        self.inputs.iter().find(|input| input.name == name)
    }

    pub fn output(&self, name: &str) -> Option<&Output> {
        self.outputs.iter().find(|output| output.name == name)
    }
}
