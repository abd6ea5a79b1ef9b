//! What a daemon costs while nothing happens, once it has written a few lines.

use std::time::Duration;

use crate::bench::Bench;
use crate::harness::Sender;
use crate::job::{Input, Job};
use crate::table::{Outcome, Table};

const REST: Duration = Duration::from_secs(1);

pub fn run(bench: &Bench) -> Table {
    bench.compare(|contender| {
        let running = Job::to_one_file(Input::Unix).start(contender);
        let counts = running.wait_for_all(Job::FIRST_FILE, &[Sender::unix(running.path("in.sock")).send(10)]);
        std::thread::sleep(REST);
        Outcome::default().cost("MB", running.megabytes()).checked("file", &counts)
    })
}
