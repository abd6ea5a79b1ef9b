//! Black-box tests: the real programs, driven from outside. One family of scenarios to a file.

pub mod harness;

mod clients;
mod descriptors;
mod files;
mod formats;
mod framing;
mod full_disks;
mod kills;
mod lifecycle;
mod poison;
mod privileges;
mod selectors;
mod self_check;
mod spools;
mod supervision;
mod usual;
