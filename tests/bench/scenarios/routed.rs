//! Selectors at work: each message goes to one of eight files, and the next message to another.

use crate::bench::Bench;
use crate::job::{Files, Input, Job};
use crate::meter::{self, Expected};
use crate::table::Table;
use crate::traffic::Streams;

const LOCAL0_INFO: usize = 134;

pub fn run(bench: &Bench) -> Table {
    let job = Job { input: Input::Tcp { connections: 4 }, files: Files::ByFacility, relay: false };
    let header = |facility: usize| format!("<{}>Mar  4 09:15:02 origin numbered[812]: ", LOCAL0_INFO + 8 * facility);
    let streams = Streams::mixed(4, bench.scaled(2_000_000), &Vec::from_iter((0..8).map(header)));
    let expected: Vec<Expected> =
        job.output_files().into_iter().map(|file| file.name).zip(streams.sent.clone()).collect();
    bench.compare(|contender| {
        let running = job.start(contender);
        meter::deliver(&running, &expected, streams.connect(running.port("in"))).outcome()
    })
}
