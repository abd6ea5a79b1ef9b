//! The benchmark: ringlogd beside rsyslog and syslog-ng, doing the same jobs in one run, with every line checked.
//!
//! `cargo bench -p ringlogd --bench compare -- [SCENARIO…] [--scale F] [--runs N] [--charts DIR]`

#[path = "../harness/mod.rs"]
pub mod harness;

mod bench;
mod chart;
mod configs;
mod contender;
mod corpus;
mod job;
mod journald;
mod meter;
mod query;
mod scenarios;
mod sink;
mod table;
mod traffic;
mod users;

use std::process::{Command, ExitCode};

use clap::Parser;
use nix::sys::resource::{Resource, getrlimit, setrlimit};

fn main() -> ExitCode {
    let bench = bench::Bench::parse();
    let (_, most_descriptors) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, most_descriptors, most_descriptors).unwrap();
    // The features of the tests' dependencies change the names that the linker orders functions by, and so the memory.
    if !cfg!(debug_assertions) {
        let mut build = Command::new(env!("CARGO"));
        assert!(build.args(["build", "--release"]).current_dir(harness::workspace_root()).status().unwrap().success());
    }
    bench.describe_setting();

    let mut exit = ExitCode::SUCCESS;
    for scenario in scenarios::ALL.iter().filter(|scenario| bench.wants(scenario.name)) {
        println!("\n{}: {}", scenario.name, scenario.about);
        let table = (scenario.run)(&bench);
        print!("{table}");
        bench.save_chart(scenario.name, &chart::bars(scenario.about, &table));
        if table.faults_ringlogd() {
            exit = ExitCode::FAILURE;
        }
    }
    exit
}
