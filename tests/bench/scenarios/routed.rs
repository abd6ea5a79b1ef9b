//! Selectors at work: each message goes to one of eight files, and the next message to another.

use crate::bench::Bench;
use crate::job::{Files, Input, Job};
use crate::meter::{self, Expected};
use crate::table::Table;
use crate::traffic::Streams;

const LOCAL0_INFO: usize = 134;

pub const JOB: Job = Job { input: Input::Tcp { connections: 4 }, files: Files::ByFacility, relay: false };

pub fn run(bench: &Bench) -> Table {
    let (streams, expected) = traffic(bench);
    bench.compare(|contender| {
        let running = JOB.start(contender);
        meter::deliver(&running, &expected, streams.connect(running.port("in"))).outcome()
    })
}

pub fn traffic(bench: &Bench) -> (Streams, Vec<Expected>) {
    let header = |facility: usize| format!("<{}>Mar  4 09:15:02 origin numbered[812]: ", LOCAL0_INFO + 8 * facility);
    let streams = Streams::mixed(4, bench.scaled(2_000_000), &Vec::from_iter((0..8).map(header)));
    let expected = JOB.output_files().into_iter().map(|file| file.name).zip(streams.sent.clone()).collect();
    (streams, expected)
}
