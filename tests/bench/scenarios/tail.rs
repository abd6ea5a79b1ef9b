//! A large file appears in a watched directory, all at once, so that no writer limits the rate.

use std::fs;

use crate::bench::Bench;
use crate::harness::Numbered;
use crate::job::{Input, Job};
use crate::meter;
use crate::table::Table;

pub fn run(bench: &Bench) -> Table {
    let mut series = Numbered::with_header("2026-03-04 09:15:02.123 INFO [request-handler] ");
    let lines = series.lines(bench.scaled(1_000_000));
    bench.compare(|contender| {
        let running = Job::to_one_file(Input::Tail).start(contender);
        fs::write(running.path("large.log"), &lines).unwrap();
        let appear = || fs::rename(running.path("large.log"), running.path("in/large.log")).unwrap();
        meter::deliver(&running, &[(Job::FIRST_FILE.into(), vec![series.sent()])], appear).outcome()
    })
}
