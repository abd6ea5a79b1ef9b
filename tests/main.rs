//! Black-box tests: the real programs, driven from outside. One family of scenarios to a file.

pub mod harness;

automod::dir!("../tests");
