//! How long a message takes from `send` until it is in the file, at steady rates up to half of the most that each input takes.

use std::fmt;
use std::fs::File;
use std::thread;
use std::time::{Duration, Instant};

use crate::bench::Bench;
use crate::contender::Contender;
use crate::harness::{Numbered, Sender};
use crate::job::{Input, Job};
use crate::meter;
use crate::table::{Outcome, Table, percentile, readable};

const SECONDS: u64 = 2;
/// Sends are spread out, so that the daemon's own waits are all that gathers them.
const SENDS_A_SECOND: u64 = 5000;
const LOOK_INTERVAL: Duration = Duration::from_micros(200);
const TCP: Input = Input::Tcp { connections: 1 };

struct Rate(&'static str, Input, u64);

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}, {}/s", self.0, readable(self.2 as f64))
    }
}

pub fn run(bench: &Bench) -> Table {
    let tcp = [10_000, 100_000, 500_000, 1_000_000, 2_000_000].map(|rate| Rate("TCP", TCP, rate));
    let udp = [10_000, 50_000, 120_000].map(|rate| Rate("UDP", Input::Udp, rate));
    let unix = [10_000, 50_000, 150_000].map(|rate| Rate("Unix", Input::Unix, rate));
    let rates = Vec::from_iter(tcp.into_iter().chain(udp).chain(unix));
    bench.vary(&rates, |&Rate(_, input, rate)| measure(input, bench.scaled(rate).div_ceil(SENDS_A_SECOND)))
}

fn measure(input: Input, in_a_send: u64) -> Outcome {
    let (running, mut series) = (Job::to_one_file(input).start(Contender::Ringlogd), Numbered::default());
    let mut sender = match input {
        Input::Udp => Sender::udp_unpaced(running.port("in")),
        Input::Unix => Sender::unix(running.path("in.sock")),
        _ => Sender::tcp(running.port("in")),
    };
    let lines = |_| {
        if input == TCP { vec![series.lines(in_a_send)] } else { (0..in_a_send).map(|_| series.message()).collect() }
    };
    let sends: Vec<Vec<Vec<u8>>> = (0..SECONDS * SENDS_A_SECOND).map(lines).collect();
    meter::warm_page_cache(&running);
    let (file, start) = (File::open(running.path(Job::FIRST_FILE)).unwrap(), Instant::now());
    // The sender itself looks at the file's size, since a third busy thread would only be in the way.
    let mut sizes = Vec::new();
    let mut wait_until = |due: Instant| loop {
        sizes.push((file.metadata().unwrap().len(), Instant::now()));
        let Some(left) = due.checked_duration_since(Instant::now()) else { return };
        thread::sleep(left.min(LOOK_INTERVAL));
    };
    let send = |(number, pieces): (u32, &Vec<Vec<u8>>)| {
        wait_until(start + Duration::from_secs(1) * number / SENDS_A_SECOND as u32);
        let began = Instant::now();
        pieces.iter().for_each(|piece| sender.send_raw(piece));
        began
    };
    let began: Vec<Instant> = (0..).zip(&sends).map(send).collect();
    wait_until(Instant::now() + Duration::from_millis(200));
    let counts = running.wait_for_all(Job::FIRST_FILE, &[series.sent()]);
    let text = std::fs::read(running.path(Job::FIRST_FILE)).unwrap();
    let ends = memchr::memchr_iter(b'\n', &text).skip(in_a_send as usize - 1).step_by(in_a_send as usize);
    let seen = |end: usize| {
        sizes.get(sizes.partition_point(|&(size, _)| size <= end as u64)).map_or_else(Instant::now, |look| look.1)
    };
    let mut delays = Vec::from_iter(ends.zip(began).map(|(end, began)| (seen(end) - began).as_secs_f64() * 1e3));
    let [median, slow] = [0.5, 0.99].map(|share| percentile(&mut delays, share));
    Outcome::default().cost("p50 ms", median).cost("p99 ms", slow).checked("file", &counts)
}
