//! What the index and the seals cost the writer and the disk, and how long `verify` takes.

use std::fmt;
use std::thread::sleep;
use std::time::{Duration, Instant};

use super::{routed, tcp};
use crate::bench::Bench;
use crate::contender::{Contender, Running};
use crate::harness::{Numbered, Scratch, run as run_program};
use crate::job::{Input, Job};
use crate::meter::{self, Delivery};
use crate::table::{Outcome, Table};
use crate::traffic::Streams;
use crate::users::{Message, UIDS, Users};
use crate::{configs, query};

/// Not scaled, since with fewer lines the headers of the index and the seals would be most of them.
const STEADY_LINES: u64 = 1000;
const STEADY_INTERVAL: Duration = Duration::from_millis(10);
const PRIORITIES: [u8; 6] = [11, 14, 22, 38, 78, 134];

#[derive(Clone, Copy, PartialEq)]
enum Traffic {
    Tcp,
    Routed,
    Unix,
    /// As `Unix`, but so slow that each line is a write of its own.
    Steady,
}

#[derive(Clone, Copy, PartialEq)]
enum Keys {
    Neither,
    Index,
    Both,
}

struct Variant(Traffic, Keys);

impl fmt::Display for Variant {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let traffic = ["tcp", "routed", "unix", "100 a second"][self.0 as usize];
        write!(f, "{traffic}, {}", ["neither", "index", "both"][self.1 as usize])
    }
}

pub fn run(bench: &Bench) -> Table {
    let all_keys = |traffic| [Keys::Neither, Keys::Index, Keys::Both].map(|keys| Variant(traffic, keys));
    let mut variants = Vec::from_iter([Traffic::Tcp, Traffic::Routed].into_iter().flat_map(all_keys));
    if nix::unistd::geteuid().is_root() {
        variants.extend(all_keys(Traffic::Unix).into_iter().chain([Variant(Traffic::Steady, Keys::Both)]));
    } else {
        println!("  Sending as several uids needs root, so the Unix socket is left out.");
    }
    let (plain, (mixed, by_facility)) = (Streams::plain(4, bench.scaled(2_000_000)), routed::traffic(bench));
    let mut plain_rate = f64::NAN;
    bench.vary(&variants, |&Variant(traffic, keys)| {
        let job = match traffic {
            Traffic::Tcp => Job::to_one_file(Input::Tcp { connections: 4 }),
            Traffic::Routed => routed::JOB,
            Traffic::Unix | Traffic::Steady => Job::to_one_file(Input::Unix),
        };
        let mut running = start(&job, keys);
        let delivery = match traffic {
            Traffic::Tcp => tcp::deliver(&job, &running, &plain),
            Traffic::Routed => meter::deliver(&running, &by_facility, mixed.connect(running.port("in"))),
            Traffic::Unix => from_users(&running, bench.scaled(400_000), None),
            Traffic::Steady => from_users(&running, STEADY_LINES, Some(STEADY_INTERVAL)),
        };
        running.stop();
        if keys == Keys::Neither {
            plain_rate = delivery.rate();
        }
        let ratio = if traffic == Traffic::Steady { f64::NAN } else { delivery.rate() / plain_rate };
        let logs: f64 = job.output_files().iter().map(|file| meter::bytes_in(&running, &file.name)).sum();
        let extra = meter::bytes_in(&running, "state/index") + meter::bytes_in(&running, "state/seal");
        let verified = (keys == Keys::Both).then(|| verify(&running));
        delivery
            .with_costs(Outcome::default().gain("lines/s", delivery.rate()).gain("% of neither", 100.0 * ratio))
            .cost("% more disk", 100.0 * extra / logs)
            .cost("verify ms", verified.as_ref().map_or(f64::NAN, |answer| answer.milliseconds))
            .fault_if(verified.is_some_and(|answer| answer.code != Some(0)), "verify failed")
    })
}

fn start(job: &Job, keys: Keys) -> Running {
    let file = format!("File(index: {}, seal: {}, ", keys != Keys::Neither, keys == Keys::Both);
    let config = configs::ringlogd(job).replace("File(", &file).replacen('(', r#"(state_dir: "$DIR/state", "#, 1);
    Contender::Ringlogd.start(Scratch::new(), &config)
}

/// Each message has a random uid and priority, which is the worst case for the index.
fn from_users(running: &Running, count: u64, interval: Option<Duration>) -> Delivery {
    let numbered = |priority| Numbered::with_header(&format!("<{priority}>Mar  4 09:15:02 origin numbered[812]: "));
    let mut series = Vec::from_iter(UIDS.flat_map(|uid| PRIORITIES.map(|priority| (uid, numbered(priority)))));
    let mut rng = fastrand::Rng::with_seed(1);
    let messages = Vec::from_iter((0..count).map(|_| {
        let (uid, numbered) = rng.choice(&mut series).unwrap();
        Message { uid: *uid, bytes: numbered.message() }
    }));
    let expected = [(Job::FIRST_FILE.into(), series.iter().map(|(_, numbered)| numbered.sent()).collect())];
    let users = Users::connect(&running.path("in.sock"));
    meter::deliver(running, &expected, || {
        let start = Instant::now();
        for (number, message) in (0..).zip(&messages) {
            if let Some(interval) = interval {
                sleep((interval * number).saturating_sub(start.elapsed()));
            }
            users.send(message);
        }
    })
}

fn verify(running: &Running) -> query::Answer {
    let daemon = running.ringlogd().unwrap();
    let key = run_program(&mut query::ringlogctl(daemon, "seal-key")).success();
    query::timed(daemon, query::ringlogctl(daemon, "verify").args(["--key", key.trim()]))
}
