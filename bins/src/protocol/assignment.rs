//! All that a child knows of the plan. A reload leaves a child alone when its assignment stays the same.

use std::path::PathBuf;

use ringlog_config::plan::{Input, NameSettings, Output, Process, SandboxMode, SpoolSettings, Tenant};
use ringlog_syslog::Selector;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Assignment {
    pub process: Process,
    pub hostname: String,
    pub host: super::HostState,
    pub max_message_size: usize,
    pub sandbox: SandboxMode,
    /// For a process that parses, and for housekeeping.
    pub names: Option<NameSettings>,
    /// For the notify process.
    pub utmp: Option<PathBuf>,
    /// The inputs that it reads or parses.
    pub inputs: Vec<Input>,
    /// The outputs that it writes.
    pub outputs: Vec<Output>,
    /// For a reader.
    pub tenants: Vec<Tenant>,
    pub takes: Vec<TakenQueue>,
    pub gives: Vec<GivenQueue>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TakenQueue {
    pub name: String,
    pub content: Content,
    /// None for a queue that another config left behind. It has no producer, and is drained first.
    pub carries: Option<Vec<CarriedInput>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Content {
    Messages,
    FileRecords,
    /// Records for the one output of this name.
    Records(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CarriedInput {
    pub name: String,
    pub has_credentials: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GivenQueue {
    pub name: String,
    pub content: Content,
    /// What each output behind the queue takes.
    pub routes: Vec<Route>,
    pub spool: Option<SpoolSettings>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Route {
    pub output: String,
    pub from: Option<Vec<String>>,
    pub select: Selector,
}

/// Says what a descriptor that comes with an assignment is for.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Descriptor {
    Page,
    /// An input's socket, pipe or device.
    Source(String),
    Ring(String),
    Cursor(String),
    DataBell(String),
    RoomBell(String),
    Spool(String),
    Landing,
    Journal,
}

impl Route {
    pub fn to(output: &Output) -> Self {
        Route { output: output.name.clone(), from: output.rule.from.clone(), select: output.rule.select }
    }

    pub fn takes_input(&self, input: &str) -> bool {
        self.from.as_ref().is_none_or(|names| names.iter().any(|name| name == input))
    }
}

impl Assignment {
    pub fn input(&self, name: &str) -> Option<&Input> {
        self.inputs.iter().find(|input| input.name == name)
    }

    pub fn output(&self, name: &str) -> Option<&Output> {
        self.outputs.iter().find(|output| output.name == name)
    }

    /// The inputs whose sources this process holds.
    pub fn read_inputs(&self) -> impl Iterator<Item = &Input> {
        let read: std::collections::HashSet<&String> = self.process.inputs.iter().collect();
        self.inputs.iter().filter(move |input| read.contains(&input.name))
    }
}
