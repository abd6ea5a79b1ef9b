//! How long the pipeline is down after a child is killed. The peers are one process each, so they have no part here.

use std::time::{Duration, Instant};

use crate::bench::Bench;
use crate::contender::Contender;
use crate::harness::{Sender, Signal, signal};
use crate::job::{Input, Job};
use crate::meter::Arrivals;
use crate::table::{Outcome, Table, percentile};

const BETWEEN_KILLS: Duration = Duration::from_millis(20);

pub fn run(bench: &Bench) -> Table {
    bench.vary(&["reader", "worker", "output"], |role| {
        let running = Job::to_one_file(Input::Udp).start(Contender::Ringlogd);
        let daemon = running.ringlogd().unwrap();
        let mut sender = Sender::udp_unpaced(daemon.port("in"));
        daemon.wait_for_all(Job::FIRST_FILE, &[sender.send(1)]);

        let mut arrivals = Arrivals::watch(&daemon.path(Job::FIRST_FILE));
        let outage = |_| {
            std::thread::sleep(BETWEEN_KILLS);
            let pids = daemon.pids(role);
            let killed = Instant::now();
            for pid in pids {
                signal(pid, Signal::SIGKILL);
            }
            sender.send(1);
            (*arrivals.next(1).first().expect("a line after the restart") - killed).as_secs_f64() * 1e3
        };
        let mut outages: Vec<f64> = (0..bench.scaled(40)).map(outage).collect();
        let outcome = Outcome::default().cost("p50 ms", percentile(&mut outages, 0.5));
        outcome
            .cost("worst ms", percentile(&mut outages, 1.0))
            .checked("file", &daemon.counts(Job::FIRST_FILE, &[sender.sent()]))
    })
}
