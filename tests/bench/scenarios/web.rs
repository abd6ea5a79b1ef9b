//! lighttpd flat out under wrk, while the table behind its access log is locked.

use std::thread::sleep;
use std::time::{Duration, SystemTime};

use crate::bench::Bench;
use crate::chart::{self, Series};
use crate::harness::web_stack::{self, Postgres, Wrk};
use crate::harness::{Scratch, procfs};
use crate::table::{Outcome, Table};

const FILE: &str = "a plain file";
const CAT: &str = "a pipe to cat";
const DIRECT: &str = "the handler, directly";
const PIPE: &str = "ringlog-pipe";

struct Run {
    /// Seconds from the start, and the requests a second up to then.
    rates: Vec<(f64, f64)>,
    rate_in_lock: f64,
    worst_ms: f64,
    lost: u64,
}

pub fn run(bench: &Bench) -> Table {
    let lock = bench.scaled(5000) as f64 / 1000.0;
    let (mut series, mut file_rate) = (Vec::<Series>::new(), f64::NAN);
    let table = bench.vary(&[FILE, CAT, DIRECT, PIPE], |&log| {
        let Run { rates, rate_in_lock, worst_ms, lost } = measure(log, lock);
        file_rate = if log == FILE { rate_in_lock } else { file_rate };
        series.retain(|earlier| earlier.label != log);
        series.push(Series { label: log.to_owned(), points: rates });
        let faults = Vec::from_iter((log == PIPE && lost > 0).then(|| format!("{lost} lost")));
        let outcome = Outcome { faults, ..Outcome::default() }.gain("requests/s in lock", rate_in_lock);
        outcome
            .gain("against a file", rate_in_lock / file_rate)
            .cost("worst ms", worst_ms)
            .cost("lines lost", lost as f64)
    });
    let title = format!("lighttpd, with its log's table locked for {lock} s from the second second");
    bench.save_chart("web-rate", &chart::lines(&title, "seconds", "requests a second", &series));
    table
}

fn measure(log: &str, lock: f64) -> Run {
    let now = || SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64();
    let scratch = Scratch::new();
    let (postgres, handler) = (Postgres::start(&scratch), web_stack::example_handler(&scratch));
    let target = match log {
        FILE => "$DIR/access.log".to_owned(),
        CAT => "|cat > $DIR/access.log".to_owned(),
        DIRECT => format!("|{handler} > /dev/null"),
        _ => format!("|{}", web_stack::through_pipe("--handlers 2 --window 200", &handler)),
    };
    let mut server = web_stack::lighttpd(&scratch, &target);
    sleep(Duration::from_millis(500));
    let wrk = Wrk::start(&scratch, 0);
    sleep(Duration::from_millis(750));
    let locked_at = now();
    postgres.lock_table(lock);
    let locked = locked_at..now();
    sleep(Duration::from_secs(1));
    let (answered, worst_ms) = wrk.finish(&scratch);
    let family = procfs::tree(server.pid());
    server.terminate();
    while family.iter().any(|&pid| procfs::is_alive(pid)) {
        sleep(Duration::from_millis(50));
    }
    let logged = if [FILE, CAT].contains(&log) { scratch.lines("access.log").len() } else { postgres.requests().len() };

    let samples = web_stack::printed(&scratch, "sample");
    let rate = |from: &(f64, f64), to: &(f64, f64)| (to.1 - from.1) / (to.0 - from.0);
    let first = samples.iter().find(|sample| sample.0 >= locked.start).unwrap();
    let last = samples.iter().rfind(|sample| sample.0 <= locked.end).unwrap();
    Run {
        rates: samples.windows(2).map(|pair| (pair[1].0 - samples[0].0, rate(&pair[0], &pair[1]))).collect(),
        rate_in_lock: rate(first, last),
        worst_ms,
        lost: answered.saturating_sub(logged as u64),
    }
}
