//! What each pool model loses and costs when a UDP burst goes to a file and to a relay that reads nothing until
//! the burst is over, while a local program logs to a file of its own. Losing is allowed; any other fault is not.

use super::stall;
use crate::bench::Bench;
use crate::contender::Contender;
use crate::harness::{Collector, DeliveryCounts, Load, Scratch, Sender};
use crate::meter;
use crate::table::{Outcome, Table};
use crate::traffic::Datagrams;

const INPUTS_AND_OUTPUTS: &str = r#"
    inputs: {"burst": Udp(listen: "127.0.0.1:$PORT_in"), "local": Unix(path: "$DIR/in.sock")},
    outputs: {
        "burst": (from: ["burst"], to: File(path: "$DIR/burst")),
        "relay": (from: ["burst"], to: Tcp(address: "127.0.0.1:$PORT_relay")),
        "local": (from: ["local"], to: File(path: "$DIR/local")),
    }"#;

pub fn run(bench: &Bench) -> Table {
    let burst = Datagrams::new(bench.scaled(300_000));
    let models = Vec::from_iter((1..=6).map(|number| format!("model: {number}")));
    bench.vary(&models, |model| measure(model, &burst))
}

fn measure(model: &str, burst: &Datagrams) -> Outcome {
    let scratch = Scratch::new();
    let collector = Collector::tcp(scratch.port("relay"));
    collector.stall();
    let running = Contender::Ringlogd.start(scratch, &format!("({model}, {INPUTS_AND_OUTPUTS})"));
    let local = Load::start(Sender::unix(running.path("in.sock")), 500);
    let sender = Sender::udp_unpaced(running.port("in"));

    let delivery = meter::deliver(&running, &[("burst".into(), vec![burst.sent])], || {
        burst.send_flat_out(sender);
        collector.resume();
    });
    let local = local.finish();
    let relayed = stall::catch_up(&collector, &[burst.sent]);
    let (filed, logged) = (running.counts("burst", &[burst.sent]), running.counts("local", &[local.sent()]));

    let percent_lost = |counts: &DeliveryCounts| 100.0 * counts.lost as f64 / (counts.lost + counts.delivered) as f64;
    let mut outcome = Outcome::default();
    for (name, counts) in [("file % lost", filed), ("relay % lost", relayed), ("local % lost", logged)] {
        outcome = outcome.cost(name, percent_lost(&counts)).checked(name, &DeliveryCounts { lost: 0, ..counts });
    }
    let outcome = outcome.cost("CPU s/million", delivery.cpu_per_million()).cost("peak MB", delivery.peak_megabytes);
    outcome.cost("processes", running.pids().len() as f64)
}
