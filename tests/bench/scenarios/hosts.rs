//! A central server with a file for each host, on default settings. The hosts take turns, which is the hardest order.

use std::process::Stdio;
use std::thread;
use std::time::{Duration, Instant};

use crate::bench::Bench;
use crate::contender::{Contender, Running};
use crate::harness::{Numbered, Scratch, Sender, SequenceChecker, procfs};
use crate::meter::{self, Arrivals};
use crate::table::{Outcome, Table};
use crate::traffic::Streams;

const CONFIG: &str = r#"(
    inputs: {"in": Tcp(listen: "127.0.0.1:$PORT_in"), "local": Unix(path: "$DIR/in.sock")},
    outputs: {
        "hosts": (from: ["in"], to: File(path: "$DIR/hosts/{host}.log", rotate: (every: Day, keep: 5))),
        "other": (from: ["local"], to: File(path: "$DIR/other")),
    },
)"#;

pub fn run(bench: &Bench) -> Table {
    let lines = bench.scaled(2_000_000);
    bench.vary(&["200 hosts", "5000 hosts", "20000 hosts"], |label| {
        measure(label.trim_end_matches(" hosts").parse().unwrap(), lines)
    })
}

fn measure(hosts: usize, lines: u64) -> Outcome {
    let scratch = Scratch::new();
    std::fs::create_dir(scratch.path("hosts")).unwrap();
    for (host, day) in (0..hosts).flat_map(|host| (1..=5).map(move |day| (host, day))) {
        scratch.write(&format!("hosts/h{host}.log.2020010{day}-000000"), "old\n");
    }
    let running = Contender::Ringlogd.start(scratch, CONFIG);
    let headers = Vec::from_iter((0..hosts).map(|host| Numbered::USUAL_HEADER.replace("origin", &format!("h{host}"))));
    let (streams, one_each) = (Streams::mixed(1, lines, &headers), Streams::mixed(1, hosts as u64, &headers));
    meter::warm_page_cache(&running);
    let cpu = cpu_with_helpers(&running);
    streams.connect(running.port("in"))();
    wait_until_written(&running, lines);
    let cpu = cpu_with_helpers(&running) - cpu;
    let mut checker = SequenceChecker::default();
    (0..hosts).for_each(|host| checker.follow(&running.path(&format!("hosts/h{host}.log"))));
    let (counts, megabytes) = (checker.counts(&streams.sent.concat()), running.megabytes());
    let delay = longest_delay(&running, || {
        running.ringlogd().unwrap().ctl_command().arg("rotate").stdout(Stdio::null()).status().unwrap();
        one_each.connect(running.port("in"))();
        wait_until_written(&running, lines + hosts as u64);
    });
    let outcome =
        Outcome::default().cost("CPU s/million", cpu.as_secs_f64() * 1e6 / lines as f64).cost("MB", megabytes);
    outcome.cost("rotation delays others, ms", delay.as_secs_f64() * 1e3).checked("files", &counts)
}

fn wait_until_written(running: &Running, lines: u64) {
    let written = || running.ringlogd().unwrap().status().output("hosts", "written");
    meter::settle(written, || written() >= lines);
}

/// Helpers open the files, and their time is the supervisor's once they have ended.
fn cpu_with_helpers(running: &Running) -> Duration {
    running.cpu_time() + procfs::cpu_time_of_ended_children(running.pids()[0])
}

/// The longest that a line for the other file takes while `work` runs.
fn longest_delay(running: &Running, work: impl FnOnce() + Send) -> Duration {
    let (mut sender, mut longest) = (Sender::unix(running.path("in.sock")), Duration::ZERO);
    let mut arrivals = Arrivals::watch(&running.path("other"));
    thread::scope(|scope| {
        let working = scope.spawn(work);
        while !working.is_finished() {
            let sent = Instant::now();
            sender.send(1);
            while arrivals.next(1).is_empty() {}
            longest = longest.max(sent.elapsed());
            thread::sleep(Duration::from_millis(5));
        }
    });
    longest
}
