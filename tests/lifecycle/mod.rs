//! Starting, reloading and stopping the daemon, and supervising its children.

mod activation;
mod config_faults;
mod containers;
mod drains;
mod environment;
mod host_changes;
mod models;
mod reloads;
mod start_and_stop;
mod supervision;
mod upgrades;
