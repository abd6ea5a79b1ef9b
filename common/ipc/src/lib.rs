//! What the supervisor and a child say to each other, and the page of memory that they share.

pub mod activation;
pub mod assign;
mod assignment;
pub mod confinement;
pub mod control;
pub mod dead_letters;
mod deprecated;
pub mod diagnostics;
pub mod endpoint;
pub mod handlers;
pub mod handover;
pub mod health;
pub mod helper;
pub mod host_survey;
pub mod index;
pub mod inheritance;
pub mod instance;
pub mod journal;
pub mod losses;
mod messages;
pub mod metrics;
pub mod monitor;
pub mod names;
pub mod own_log;
mod page;
mod permissions;
pub mod planner;
pub mod rotation;
mod rule_counts;
mod sandbox_policy;
pub mod senders;
pub mod statistics;
pub mod status;
pub mod stop_policy;
pub mod streams;
pub mod system_paths;
pub mod tail;
pub mod tailed_files;
mod tap_filter;
pub mod task;
pub mod totals;
pub mod upgrade;
pub mod waiting;
pub mod wire;

pub use assignment::*;
pub use messages::*;
pub use page::*;
pub use sandbox_policy::{SandboxPolicy, same_confinement};
pub use tap_filter::TapFilter;

/// `EX_CONFIG`: the status with which a process says that starting it again cannot help.
pub const CANNOT_RUN: u8 = 78;
/// Every child's name starts with this, in `ps` and in its first argument.
pub const NAME_PREFIX: &str = "rl-";
