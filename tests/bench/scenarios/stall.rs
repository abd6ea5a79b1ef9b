//! The rate to a file while a relay's far end reads nothing. Afterwards the relay must still get every line.

use super::tcp;
use crate::bench::Bench;
use crate::contender::Contender;
use crate::harness::{Collector, DeliveryCounts, Scratch, Sent};
use crate::job::{Input, Job};
use crate::meter::{self, Delivery};
use crate::table::Table;
use crate::traffic::Streams;

pub fn run(bench: &Bench) -> Table {
    let job = Job::to_one_file(Input::Tcp { connections: 4 });
    let streams = Streams::plain(4, bench.scaled(600_000));
    bench.compare(|contender| {
        let without_relay = tcp::deliver(&job, &job.start(contender), &streams);
        let (stalled, relayed) = deliver(contender, &streams);
        stalled.outcome().gain("rate kept", stalled.rate() / without_relay.rate()).checked("relay", &relayed)
    })
}

/// The delivery to the file, with the CPU of the relay's catching up left out, and what the relay got in the end.
pub fn deliver(contender: Contender, streams: &Streams) -> (Delivery, DeliveryCounts) {
    let job = Job { relay: true, ..Job::to_one_file(Input::Tcp { connections: 4 }) };
    let scratch = Scratch::new();
    let collector = Collector::tcp(scratch.port("relay"));
    collector.stall();
    let running = job.start_in(scratch, contender);
    let delivery = tcp::deliver(&job, &running, streams);
    (delivery, catch_up(&collector, &streams.sent.concat()))
}

pub fn catch_up(collector: &Collector, sent: &[Sent]) -> DeliveryCounts {
    collector.resume();
    meter::settle(|| collector.bytes_received(), || collector.counts(sent).lost == 0);
    collector.counts(sent)
}
