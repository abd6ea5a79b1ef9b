//! The kernel log, with a plain file or a FIFO standing in for `/dev/kmsg`.

use std::fs;
use std::ops::RangeInclusive;

use jiff::{SignedDuration, Timestamp};
use nix::time::{ClockId, clock_gettime};
use serde_json::{Value, json};

use super::tail_places::{DAMAGES, set_aside};
use super::tailing::append;
use crate::harness::{Daemon, Numbered, Signal, run, usual, wait_until};

fn prepare(format: &str) -> Daemon {
    let daemon = Daemon::prepare(&format!(
        r#"(inputs: {{"kernel": Kernel(path: "$DIR/kmsg", boot_id: "$DIR/boot_id")}},
            outputs: {{"out": (from: ["kernel"], to: File(path: "$DIR/out"), format: {format})}})"#
    ));
    daemon.write("boot_id", "first boot\n");
    daemon
}

fn start_on_fifo() -> Daemon {
    let mut daemon = prepare("Json");
    nix::unistd::mkfifo(&daemon.path("kmsg"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    daemon.launch();
    daemon
}

fn records(numbers: RangeInclusive<u64>) -> String {
    numbers.map(|number| format!("6,{number},{number},-;{number}\n")).collect()
}

/// The numbers that one run from a start to a stop logs.
fn run_once(daemon: &mut Daemon, ring: RangeInclusive<u64>) -> Vec<u64> {
    daemon.write("kmsg", &records(ring));
    daemon.launch();
    daemon.stop();
    daemon.reboot();
    let lines = daemon.lines("out");
    fs::remove_file(daemon.path("out")).ok();
    lines.iter().map(|line| line.strip_prefix("<6>kernel: ").unwrap().parse().unwrap()).collect()
}

#[test]
fn restart_logs_only_new_records_and_a_new_boot_logs_all() {
    let mut daemon = prepare("Raw");
    assert_eq!(run_once(&mut daemon, 1..=100), Vec::from_iter(1..=100));
    assert_eq!(run_once(&mut daemon, 1..=110), Vec::from_iter(101..=110));
    daemon.write("boot_id", "second boot\n");
    assert_eq!(run_once(&mut daemon, 1..=20), Vec::from_iter(1..=20));
}

#[test]
fn cursor_is_kept_without_a_boot_id() {
    let mut daemon = prepare("Raw");
    fs::remove_file(daemon.path("boot_id")).unwrap();
    assert_eq!(run_once(&mut daemon, 1..=3), [1, 2, 3]);
    assert_eq!(run_once(&mut daemon, 1..=5), [4, 5]);
}

#[test]
fn bookmark_of_version_1_is_read() {
    let mut daemon = prepare("Raw");
    append(&daemon, "state/bookmarks/kernel", include_bytes!("../fixtures/kernel-v1.bookmark"));
    assert_eq!(run_once(&mut daemon, 1..=102), [101, 102]);
}

#[test]
fn damaged_bookmark_is_announced_set_aside_and_skips_nothing() {
    for (damage, leaves_a_file) in DAMAGES {
        let mut daemon = prepare("Raw");
        run_once(&mut daemon, 1..=3);
        damage(&daemon.path("state/bookmarks/kernel"));
        assert_eq!(run_once(&mut daemon, 1..=4), [1, 2, 3, 4]);
        assert_eq!(run_once(&mut daemon, 1..=5), [5]);
        assert_eq!(daemon.stderr().matches("may be repeated").count(), 1);
        assert_eq!(set_aside(&daemon), usize::from(leaves_a_file));
    }
}

#[test]
fn records_overwritten_while_stopped_or_early_in_a_boot_are_counted() {
    let mut daemon = prepare("Raw");
    run_once(&mut daemon, 0..=9);
    assert_eq!(run_once(&mut daemon, 17..=18), [17, 18]);
    daemon.wait_for_stderr("input kernel: dropped 7 messages");
    daemon.write("boot_id", "second boot\n");
    assert_eq!(run_once(&mut daemon, 30..=31), [30, 31]);
    daemon.wait_for_stderr("input kernel: dropped 30 messages");
}

#[test]
fn gap_is_reported_and_counted_and_reading_goes_on() {
    let daemon = start_on_fifo();
    append(&daemon, "kmsg", records(1..=2) + &records(43..=44));
    assert_eq!(daemon.wait_for_json("out", 4)[3]["msg"], "44");
    daemon.wait_for_stderr("overwrote 40 records");
    daemon.wait_for_status("the gap to be counted", |status| status.input("kernel", "dropped") == 40);
}

#[test]
fn only_the_kernels_own_records_are_kern() {
    let daemon = start_on_fifo();
    append(&daemon, "kmsg", "6,1,1,-;eth0: up\n SUBSYSTEM=net\n3,2,2,-;caf\\xc3\\xa9\\x0amore\n");
    append(&daemon, "kmsg", "30,3,3,-;udevd[80]: started\n2042,4,4,-;<0>forged\n<4>[    1.000000] from klogctl\n");
    let fields = |record: &Value| json!([record["facility"], record["severity"], record["app"], record["msg"]]);
    assert_eq!(
        Vec::from_iter(daemon.wait_for_json("out", 5).iter().map(fields)),
        [
            json!(["kern", "info", "kernel", "eth0: up"]),
            json!(["kern", "err", "kernel", "café\nmore"]),
            json!(["daemon", "info", "udevd", "started"]),
            json!(["user", "crit", null, "<0>forged"]),
            json!(["kern", "warning", "kernel", "from klogctl"]),
        ]
    );
}

#[test]
fn backlog_is_dated_from_boot_and_live_records_by_the_wall_clock() {
    let mut daemon = prepare("Json");
    daemon.write("kmsg", &records(0..=0));
    daemon.launch();
    let uptime = std::time::Duration::from(clock_gettime(ClockId::CLOCK_MONOTONIC).unwrap());
    let before = Timestamp::now();
    // After a suspend the kernel's stamps lag behind the wall clock, as this one does.
    append(&daemon, "kmsg", records(1..=1));
    let times: Vec<Timestamp> =
        daemon.wait_for_json("out", 2).iter().map(|r| r["time"].as_str().unwrap().parse().unwrap()).collect();
    assert!(times[0].duration_since(before - uptime).abs() < SignedDuration::from_secs(5), "{times:?}");
    assert!(times[1].as_microsecond() >= before.as_microsecond(), "{times:?}");
}

#[test]
fn killed_reader_loses_and_repeats_nothing() {
    let (mut daemon, mut texts) = (prepare("Raw"), Numbered::with_header(""));
    daemon.write("kmsg", "");
    daemon.launch();
    for _ in 0..8 {
        let record = |_| [format!("6,{},0,-;", texts.sent().count).into_bytes(), texts.lines(1)].concat();
        let (size, burst) = (usual::file_size(&daemon, "out"), Vec::from_iter((0..2000).flat_map(record)));
        append(&daemon, "kmsg", burst);
        wait_until("the file to grow", || usual::file_size(&daemon, "out") > size);
        daemon.signal("reader", Signal::SIGKILL);
    }
    daemon.wait_for_all("out", &[texts.sent()]);
    daemon.stop();
    daemon.counts("out", &[texts.sent()]).assert_exact();
}

#[test]
fn start_with_no_input_that_can_be_opened_is_an_error() {
    let daemon = prepare("Raw");
    let finished = run(daemon.command().arg("--foreground"));
    assert!(finished.code != 0 && finished.stderr.contains(&daemon.expand("cannot open $DIR/kmsg")), "{finished:?}");
}
