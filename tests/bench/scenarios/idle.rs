//! What a daemon costs while nothing happens: once it has written a few lines, and again after a burst.

use std::time::Duration;

use crate::bench::Bench;
use crate::harness::Sender;
use crate::job::{Input, Job};
use crate::table::{Outcome, Table};

const REST: Duration = Duration::from_secs(1);
const REST_AFTER_BURST: Duration = Duration::from_secs(8);

pub fn run(bench: &Bench) -> Table {
    bench.compare(|contender| {
        let running = Job::to_one_file(Input::Unix).start(contender);
        let mut sender = Sender::unix(running.path("in.sock"));
        running.wait_for_all(Job::FIRST_FILE, &[sender.send(10)]);
        std::thread::sleep(REST);
        let outcome =
            Outcome::default().cost("MB", running.megabytes()).cost("private MB", running.private_megabytes());
        let counts = running.wait_for_all(Job::FIRST_FILE, &[sender.send(bench.scaled(100_000))]);
        std::thread::sleep(REST_AFTER_BURST);
        outcome.cost("MB after a burst", running.megabytes()).checked("file", &counts)
    })
}
