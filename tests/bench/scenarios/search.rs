//! `ringlogctl search` and zgrep answer the same questions about a day of compressed logs, and must agree.

use std::fmt;
use std::path::PathBuf;
use std::process::Command;

use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

use crate::bench::Bench;
use crate::corpus::{self, COMMON_WORD, MESSAGES_A_DAY, RARE_WORD, REGEX};
use crate::harness::{Daemon, ShiftedClock, find_program, wait_until};
use crate::table::{Outcome, Table, readable};
use crate::users::{UIDS, UserStreams};
use crate::{meter, query};

const DAY_SECONDS: u64 = 86_400;

struct Question {
    name: &'static str,
    search: Vec<String>,
    zgrep: [String; 2],
}

impl fmt::Display for Question {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name)
    }
}

pub fn run(bench: &Bench) -> Table {
    if !nix::unistd::geteuid().is_root() {
        return Table::skipped("root");
    }
    if let Some(missing) = ["zgrep", "rustc", "unshare"].into_iter().find(|name| find_program(name).is_none()) {
        return Table::skipped(missing);
    }
    let (daemon, files) = write_a_day(bench);
    bench.vary(&questions(), |question| {
        for file in daemon.files_in("state").iter().chain(&files) {
            std::io::copy(&mut std::fs::File::open(file).unwrap(), &mut std::io::sink()).unwrap();
        }
        let ours = query::timed(&daemon, query::ringlogctl(&daemon, "search").args(&question.search));
        let theirs = query::timed(&daemon, Command::new("zgrep").arg("-h").args(&question.zgrep).args(&files));
        Outcome::default()
            .cost("search ms", ours.milliseconds)
            .cost("zgrep ms", theirs.milliseconds)
            .gain("times as fast", theirs.milliseconds / ours.milliseconds)
            .cost("search CPU ms", ours.cpu_milliseconds)
            .cost("search peak MB", ours.peak_megabytes)
            .gain("lines found", ours.lines.len() as f64)
            .fault_if(ours.code != theirs.code, "the exit statuses differ")
            .fault_if(ours.lines != theirs.lines, "the answers differ")
    })
}

fn questions() -> [Question; 4] {
    let (midway, uid) = (Timestamp::now() - SignedDuration::from_hours(12), UIDS.start + 7);
    let minute = TimeZone::system().to_datetime(midway).strftime("%FT%H:%M").to_string();
    let word = |name, word: &str| Question { name, search: vec![word.into()], zgrep: ["-F".into(), word.into()] };
    [
        Question {
            name: "one minute of one uid",
            search: vec![format!("--since={minute}:00"), format!("--until={minute}:59.999999"), format!("--uid={uid}")],
            zgrep: ["-E".into(), format!(r"^{minute}:[^ ]* [^ ]* [^ ]*-{uid}\[")],
        },
        word("a rare word", RARE_WORD),
        word("a common word", COMMON_WORD),
        Question { name: "a regex", search: vec!["--regex".into(), REGEX.into()], zgrep: ["-E".into(), REGEX.into()] },
    ]
}

/// The daemon's clock starts a day behind and catches up as the messages go. Returns the files, oldest first.
fn write_a_day(bench: &Bench) -> (Daemon, Vec<PathBuf>) {
    let (count, size) = (bench.scaled(MESSAGES_A_DAY), bench.scaled(128 << 10));
    let mut daemon = Daemon::prepare(&format!(
        r#"(state_dir: "$DIR/state", inputs: {{"in": UnixStream(path: "$DIR/in.sock", rate: (per_second: 0))}},
        outputs: {{"out": (
            from: ["in"], format: Rfc3339,
            to: File(path: "$DIR/logs/out", index: true, seal: true, rotate: (size: "{size}KiB", compress: true)),
        )}})"#
    ));
    let clock = ShiftedClock::install(&mut daemon);
    let mut behind = DAY_SECONDS;
    clock.set_offset(-(behind as i64));
    daemon.launch();
    let mut users = UserStreams::connect(&daemon.path("in.sock"));
    for (number, message) in (0..).zip(corpus::messages(count)) {
        let now_behind = DAY_SECONDS - DAY_SECONDS * number / count;
        if std::mem::replace(&mut behind, now_behind) != now_behind {
            users.flush();
            clock.set_offset(-(behind as i64));
        }
        users.send(&message);
    }
    users.flush();
    daemon.expect_counters("out", [count, 0, 0]);
    daemon.ctl(&["rotate"]).success();
    let rotated = || daemon.files_in("logs").into_iter().filter(|file| !file.ends_with("out"));
    let waiting = || rotated().filter(|file| file.extension().unwrap() != "gz" && file.extension().unwrap() != "part");
    while let left @ 1.. = waiting().count() {
        wait_until("another file to be compressed", || waiting().count() < left);
    }
    let mut files = Vec::from_iter(rotated());
    files.sort_by_key(|file| file.with_extension("").into_os_string());
    daemon.stop();
    describe(&daemon, &files, count);
    (daemon, files)
}

fn describe(daemon: &Daemon, files: &[PathBuf], count: u64) {
    let listing = query::timed(daemon, Command::new("gzip").arg("--list").args(files)).lines;
    let text: f64 = listing.last().unwrap().split_whitespace().nth(1).unwrap().parse().unwrap();
    let extra = meter::bytes_in(daemon, "state/index") + meter::bytes_in(daemon, "state/seal");
    let megabytes = |bytes| readable(bytes / f64::from(1 << 20));
    let [text, compressed, extra] = [text, meter::bytes_in(daemon, "logs"), extra].map(megabytes);
    let (count, files) = (readable(count as f64), files.len());
    println!(
        "  {count} lines in {files} files: {text} MB of text, {compressed} MB compressed, {extra} MB of index and seals"
    );
}
