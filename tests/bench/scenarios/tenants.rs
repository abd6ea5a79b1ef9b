//! Tenants with a socket each: what one's flood does to another, and what many of them cost. Both need root.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use crate::bench::Bench;
use crate::contender::{Contender, Running};
use crate::harness::{Scratch, Tenant};
use crate::meter::Arrivals;
use crate::table::{Outcome, Table, percentile};

const FIRST_UID: u32 = 5000;

fn start(tenants: u32, keys: &str) -> Running {
    let tenant =
        |uid| format!(r#""t{uid}": (uids: [{uid}], socket: "$DIR/{uid}.sock", file: "$DIR/{uid}.log", {keys}),"#);
    let tenants: String = (FIRST_UID..FIRST_UID + tenants).map(tenant).collect();
    Contender::Ringlogd.start(Scratch::new(), &format!("(tenants: {{{tenants}}})"))
}

fn connect(running: &Running, uid: u32) -> Tenant {
    Tenant::connect(uid, running.path(&format!("{uid}.sock"))).unwrap()
}

fn unless_root(measure: impl FnOnce() -> Table) -> Table {
    if nix::unistd::geteuid().is_root() {
        return measure();
    }
    Table::skipped("root")
}

pub fn quiet(bench: &Bench) -> Table {
    let measure = |variant: &&str| {
        let running = start(2, if *variant == "flood, no rate limit" { "rate: (per_second: 10000000)" } else { "" });
        let (mut quiet, mut noisy) = (connect(&running, FIRST_UID), connect(&running, FIRST_UID + 1));
        let (file, count, done) = (format!("{FIRST_UID}.log"), bench.scaled(3000), AtomicBool::new(false));
        running.wait_for_all(&file, &[quiet.send(1)]);
        let mut arrivals = Arrivals::watch(&running.path(&file));
        let start = Instant::now();
        let (sends, writes) = thread::scope(|scope| {
            let writes = scope.spawn(|| arrivals.next(count as usize));
            scope.spawn(|| {
                while *variant != "alone" && !done.load(Relaxed) {
                    noisy.send(100);
                }
            });
            let send = |millisecond| {
                thread::sleep(Duration::from_millis(millisecond).saturating_sub(start.elapsed()));
                let began = Instant::now();
                quiet.send(1);
                began
            };
            let sends: Vec<Instant> = (0..count).map(send).collect();
            done.store(true, Relaxed);
            (sends, writes.join().unwrap())
        });
        let flood_rate = noisy.send(0).count as f64 / start.elapsed().as_secs_f64();
        let mut delays: Vec<f64> =
            sends.iter().zip(writes).map(|(&sent, at)| (at - sent).as_secs_f64() * 1e3).collect();
        Outcome::default()
            .cost("p99 ms", percentile(&mut delays, 0.99))
            .cost("p50 ms", percentile(&mut delays, 0.5))
            .gain("flood/s", flood_rate)
            .checked("quiet file", &running.counts(&file, &[quiet.send(0)]))
    };
    unless_root(|| bench.vary(&["alone", "flood", "flood, no rate limit"], measure))
}

pub fn many(bench: &Bench) -> Table {
    let measure = |&tenants: &u32| {
        let began = Instant::now();
        let running = start(tenants, "");
        let started = began.elapsed();
        let uids = FIRST_UID..FIRST_UID + tenants;
        let sent: Vec<_> = uids.clone().map(|uid| connect(&running, uid).send(10)).collect();
        let file_counts = uids.zip(sent).map(|(uid, sent)| running.wait_for_all(&format!("{uid}.log"), &[sent]));
        let outcome = file_counts.fold(Outcome::default(), |outcome, counts| outcome.checked("file", &counts));
        outcome.cost("MB", running.megabytes()).cost("start s", started.as_secs_f64())
    };
    unless_root(|| bench.vary(&[10, 1000], measure))
}
