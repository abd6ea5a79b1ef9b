//! A TCP input whose lines go to many TCP relays, by their host. One collector takes all the relays' connections.

use std::time::{Duration, Instant};

use crate::bench::Bench;
use crate::contender::Contender;
use crate::harness::{Collector, Scratch};
use crate::table::{Outcome, Table};
use crate::traffic::Streams;

/// Long enough for buffers to be given back.
const REST: Duration = Duration::from_secs(4);

pub fn run(bench: &Bench) -> Table {
    bench.vary(&[50, 500], |&relays| {
        let headers = Vec::from_iter((0..relays).map(|host| format!("<134>Mar  4 09:15:02 h{host} app[812]: ")));
        let (streams, scratch) = (Streams::mixed(4, bench.scaled(1_000_000), &headers), Scratch::new());
        let (collector, began) = (Collector::tcp(scratch.port("far")), Instant::now());
        let running = Contender::Ringlogd.start(scratch, &config(relays));
        let (started, cpu_before) = (began.elapsed(), running.cpu_time());
        streams.connect(running.port("in"))();
        let counts = super::stall::catch_up(&collector, &streams.sent.concat());
        let busy_cpu = running.cpu_time() - cpu_before;
        std::thread::sleep(REST);
        let cpu_before = running.cpu_time();
        std::thread::sleep(REST);
        Outcome::default()
            .cost("MB at rest", running.megabytes())
            .cost("processes", running.pids().len() as f64)
            .cost("CPU s/million", busy_cpu.as_secs_f64() * 1e6 / counts.delivered as f64)
            .cost("idle CPU %", 100.0 * (running.cpu_time() - cpu_before).div_duration_f64(REST))
            .cost("start s", started.as_secs_f64())
            .checked("relays", &counts)
    })
}

fn config(relays: usize) -> String {
    let relay =
        |host| format!(r#""r{host}": (when: Equals(Host, "h{host}"), to: Tcp(address: "127.0.0.1:$PORT_far")),"#);
    let relays = String::from_iter((0..relays).map(relay));
    format!(r#"(inputs: {{"in": Tcp(listen: "127.0.0.1:$PORT_in")}}, outputs: {{{relays}}})"#)
}
