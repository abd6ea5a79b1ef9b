//! Datagrams to one file. A Unix sender is held back, so it shows a rate; UDP has a fixed rate, and shows a cost.

use crate::bench::Bench;
use crate::harness::Sender;
use crate::job::{Input, Job};
use crate::meter;
use crate::table::{Outcome, Table};
use crate::traffic::Datagrams;

pub fn unix(bench: &Bench) -> Table {
    let datagrams = Datagrams::new(bench.scaled(400_000));
    bench.compare(|contender| {
        let running = Job::to_one_file(Input::Unix).start(contender);
        let sender = Sender::unix(running.path("in.sock"));
        let expected = [(Job::FIRST_FILE.into(), vec![datagrams.sent])];
        meter::deliver(&running, &expected, || datagrams.send_flat_out(sender)).outcome()
    })
}

pub fn udp(bench: &Bench) -> Table {
    let datagrams = Datagrams::new(bench.scaled(300_000));
    bench.compare(|contender| {
        let running = Job::to_one_file(Input::Udp).start(contender);
        let sender = Sender::udp_unpaced(running.port("in"));
        let expected = [(Job::FIRST_FILE.into(), vec![datagrams.sent])];
        meter::deliver(&running, &expected, || drop(datagrams.send_at(100_000, sender))).with_costs(Outcome::default())
    })
}
