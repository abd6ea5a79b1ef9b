//! What the supervisor asks of the planner, the unprivileged process that turns a config into a plan.

use ringlog_plan::Plan;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, PartialEq)]
pub enum PlanRequest<'a> {
    /// Read the config's files.
    Read,
    /// Likewise, and refuse TLS files that cannot be used.
    Reload,
    /// Plan a [`Planned::config`] again, so that no edit is taken up which nobody has asked to load.
    Again(&'a str),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Planned {
    pub plan: Plan,
    /// The config as it was read. Only the planner looks inside.
    pub config: String,
    /// The accounts and files that the plan has to do without.
    pub missing: Vec<String>,
}

/// It runs in a forked process, and may hang.
pub type Planner = Box<dyn Fn(PlanRequest) -> Result<Planned, String>>;
