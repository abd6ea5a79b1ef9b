//! What it costs to hold many idle TCP connections, each of which has sent one line.

use crate::bench::Bench;
use crate::contender::Contender;
use crate::harness::Sender;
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
