//! How long a message takes from `send` on a Unix socket until another process can read it in the file.

use std::collections::BTreeMap;
use std::thread;

use crate::bench::Bench;
use crate::chart::{self, Series};
use crate::contender::Contender;
use crate::harness::{DeliveryCounts, Sender};
use crate::job::{Input, Job};
use crate::meter::Arrivals;
use crate::table::{Outcome, Table, percentile};
use crate::traffic::Datagrams;

pub fn run(bench: &Bench) -> Table {
    let datagrams = Datagrams::new(bench.scaled(3000));
    let mut curves = BTreeMap::new();
    let table = bench.compare(|contender| {
        let (mut delays, counts) = measure(contender, &datagrams);
        let mut at = |percent: u32| percentile(&mut delays, f64::from(percent) / 100.0);
        curves.insert(contender.to_string(), (0..100).map(|percent| (percent.into(), at(percent))).collect());
        Outcome::default().cost("p50 ms", at(50)).cost("p99 ms", at(99)).checked("file", &counts)
    });
    let series: Vec<Series> = curves.into_iter().map(|(label, points)| Series { label, points }).collect();
    bench.save_chart("latency-percentiles", &chart::lines("From send to file", "percentile", "ms", &series));
    table
}

/// Each message's delay, in milliseconds.
fn measure(contender: Contender, datagrams: &Datagrams) -> (Vec<f64>, DeliveryCounts) {
    let running = Job::to_one_file(Input::Unix).start(contender);
    let mut sender = Sender::unix(running.path("in.sock"));
    let opening = sender.send(1);
    running.wait_for_all(Job::FIRST_FILE, &[opening]);

    let mut arrivals = Arrivals::watch(&running.path(Job::FIRST_FILE));
    let (sends, writes) = thread::scope(|scope| {
        let writes = scope.spawn(|| arrivals.next(datagrams.sent.count as usize));
        (datagrams.send_at(1000, sender), writes.join().unwrap())
    });
    let delays = sends.iter().zip(writes).map(|(&sent, written)| (written - sent).as_secs_f64() * 1e3).collect();
    (delays, running.counts(Job::FIRST_FILE, &[opening, datagrams.sent]))
}
