//! What it costs to accept TCP connections, and to hold many idle ones that have each sent one line.

use std::io::Write;
use std::net::TcpStream;
use std::time::Instant;

use crate::bench::Bench;
use crate::contender::Contender;
use crate::harness::net::loopback;
use crate::harness::{Numbered, Sender};
use crate::job::{Input, Job};
use crate::table::{Outcome, Table};

pub fn run(bench: &Bench) -> Table {
    bench.vary(&[10, 10_000], |&connections| {
        let running = Job::to_one_file(Input::Tcp { connections }).start(Contender::Ringlogd);
        let mut senders: Vec<Sender> = (0..connections).map(|_| Sender::tcp(running.port("in"))).collect();
        let sent: Vec<_> = senders.iter_mut().map(|sender| sender.send(1)).collect();
        let counts = running.wait_for_all(Job::FIRST_FILE, &sent);
        Outcome::default().cost("MB", running.megabytes()).checked("file", &counts)
    })
}

/// Each connection sends one line and closes. Their lines may overtake each other.
pub fn accept(bench: &Bench) -> Table {
    bench.compare(|contender| {
        let running = Job::to_one_file(Input::Tcp { connections: 10_000 }).start(contender);
        let (mut messages, start) = (Numbered::default(), Instant::now());
        for _ in 0..bench.scaled(10_000) {
            TcpStream::connect(loopback(running.port("in"))).unwrap().write_all(&messages.lines(1)).unwrap();
        }
        let counts = running.wait_for_all(Job::FIRST_FILE, &[messages.sent()]);
        let rate = messages.sent().count as f64 / start.elapsed().as_secs_f64();
        Outcome::default().gain("connections/s", rate).fault_if(counts.repeated > 0, "lines were repeated")
    })
}
