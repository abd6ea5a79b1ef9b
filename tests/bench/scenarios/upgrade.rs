//! How long an upgrade in place takes, and how long it keeps a local sender waiting. The peers cannot do one.

use std::time::Instant;

use crate::bench::Bench;
use crate::harness::{Load, Sender, usual};
use crate::table::{Outcome, Table, percentile};

const PER_SECOND: u64 = 20_000;

pub fn run(bench: &Bench) -> Table {
    bench.vary(&["ringlogd"], |_| {
        let daemon = usual::start("");
        let senders = [
            Sender::unix(daemon.path("log.sock")),
            Sender::tcp(daemon.port("in")),
            Sender::udp_unpaced(daemon.port("in")),
        ];
        let loads = senders.map(|sender| Load::start(sender, PER_SECOND));
        let upgrade = |_| {
            let start = Instant::now();
            daemon.ctl(&["upgrade"]).success();
            start.elapsed().as_secs_f64() * 1e3
        };
        let mut lengths = Vec::from_iter((0..bench.scaled(100)).map(upgrade));
        let senders = loads.map(Load::finish);
        Outcome::default()
            .cost("p50 ms", percentile(&mut lengths, 0.5))
            .cost("longest local send ms", senders[0].longest_send().as_secs_f64() * 1e3)
            .checked("file", &daemon.wait_for_all("out", &senders.each_ref().map(Sender::sent)))
    })
}
