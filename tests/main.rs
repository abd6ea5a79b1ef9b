//! Black-box tests: the real programs, driven from outside. Each directory is a topic.

pub mod harness;

mod compat;
mod durability;
mod inputs;
mod lifecycle;
mod monitoring;
mod outputs;
mod packaging;
mod seals;
mod search;
mod security;
// The benchmark includes the harness too, and has no use for its tests.
#[path = "harness/self_check.rs"]
mod self_check;
mod tools;
