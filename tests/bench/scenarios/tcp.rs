//! TCP connections, each sending as fast as it is read, to one file.

use crate::bench::Bench;
use crate::contender::Running;
use crate::job::{Input, Job};
use crate::meter::{self, Delivery, Expected};
use crate::table::Table;
use crate::traffic::Streams;

pub fn run<const CONNECTIONS: usize>(bench: &Bench) -> Table {
    let job = Job::to_one_file(Input::Tcp { connections: CONNECTIONS });
    let streams = Streams::plain(CONNECTIONS, bench.scaled(2_000_000));
    bench.compare(|contender| deliver(&job, &job.start(contender), &streams).outcome())
}

/// For a job whose every file gets every message.
pub fn deliver(job: &Job, running: &Running, streams: &Streams) -> Delivery {
    let expected: Vec<Expected> =
        job.output_files().into_iter().map(|file| (file.name, streams.sent.concat())).collect();
    meter::deliver(running, &expected, streams.connect(running.port("in")))
}
