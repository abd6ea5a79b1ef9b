//! The config as written, its checks, and the plan of processes and queues.
pub mod plan;
