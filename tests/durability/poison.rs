//! A record that keeps crashing or stalling a child is set aside, and everything else goes through.
//!
//! No message really crashes the daemon, so some tests do it: a worker that is holding back for a full spool
//! has the same records in hand each time that it is aborted, and so has one that is busy with a slow record.

use std::thread::{self, JoinHandle};
use std::time::Duration;

use crate::harness::usual::{self, LENIENT, MORE_THAN_THE_RINGS, slow_filters, slow_line};
use crate::harness::{Daemon, Sender, Sent, SequenceChecker, Signal, procfs, signal, wait_until};

const WORKER: &str = "worker.network";

fn start_with_a_held_worker() -> (Daemon, JoinHandle<Sent>) {
    let daemon = usual::start(&format!(r#"{LENIENT} spool: (max_size: "256KiB", when_full: Block),"#));
    daemon.signal("output", Signal::SIGSTOP);
    let mut sender = Sender::tcp(daemon.port("in"));
    let sending = thread::spawn(move || sender.send(MORE_THAN_THE_RINGS));
    daemon.wait_for_stderr("holding back");
    (daemon, sending)
}

/// Ends the worker, and waits until its successor is held in its turn.
fn strike(daemon: &Daemon, signal: Signal) {
    let holds = || daemon.stderr().matches("holding back").count();
    let before = holds();
    daemon.signal(WORKER, signal);
    wait_until("the next worker to be held", || holds() > before);
}

fn quarantined(daemon: &Daemon) -> String {
    let files = daemon.files_in("state").into_iter().filter(|file| file.to_string_lossy().contains("quarantine"));
    files.map(|file| std::fs::read_to_string(file).unwrap()).collect()
}

#[test]
fn repeated_crashes_set_one_record_aside_and_the_rest_go_through() {
    let (daemon, sending) = start_with_a_held_worker();
    for _ in 0..3 {
        strike(&daemon, Signal::SIGABRT);
    }
    assert_eq!(quarantined(&daemon), "", "three crashes only make it go record by record");
    strike(&daemon, Signal::SIGABRT);
    daemon.signal("output", Signal::SIGCONT);

    let sent = sending.join().unwrap();
    daemon.wait_for_status("the rest to be written", |status| status.output("out", "written") >= sent.count - 1);
    let mut checker = SequenceChecker::default();
    checker.follow(&daemon.path("out"));
    let [culprit] = checker.missing(sent)[..] else {
        panic!("one record should be missing: {:?}", checker.counts(&[sent]))
    };
    assert!(checker.counts(&[sent]).is_exact_but_for_losses());
    assert!(quarantined(&daemon).contains(&format!("seq={}:{culprit} ", sent.sender)), "{}", quarantined(&daemon));
    daemon.wait_for_text("own", "quarantine");
    assert_eq!(daemon.status().input("tcp", "dropped"), 1);
}

#[test]
fn repeated_kills_from_outside_blame_no_record() {
    let (daemon, sending) = start_with_a_held_worker();
    for signal in [Signal::SIGKILL, Signal::SIGALRM].repeat(5) {
        strike(&daemon, signal);
    }
    daemon.signal("output", Signal::SIGCONT);
    daemon.expect_exactly("out", &[sending.join().unwrap()]);
    assert_eq!(quarantined(&daemon), "");
}

fn start_with_slow_filters(watchdog: &str, count: usize) -> (Daemon, Sender) {
    let daemon = usual::start(&format!(
        r#"watchdog: "{watchdog}", max_message_size: "1MiB", filters: [{}],"#,
        slow_filters(count)
    ));
    let sender = Sender::tcp(daemon.port("in"));
    (daemon, sender)
}

#[test]
fn slow_records_are_progress_however_long_they_take_together() {
    let (daemon, mut sender) = start_with_slow_filters("1s", 8);
    let worker = daemon.pids(WORKER)[0];
    // In one frame, they are in its hands together.
    while procfs::cpu_time(worker) < Duration::from_secs(3) {
        sender.send_raw(slow_line(400).repeat(150));
        daemon.expect_exactly("out", &[sender.send(1)]);
    }
    assert_eq!(daemon.status().restarts("worker"), 0);
}

#[test]
fn filters_that_take_longer_to_compile_than_the_watchdog_allows_still_run() {
    let (daemon, mut sender) = start_with_slow_filters("1h", 100);
    daemon.expect_exactly("out", &[sender.send(1)]);
    let watchdog = (procfs::cpu_time(daemon.pids(WORKER)[0]) / 2).as_millis().max(100);
    drop(daemon);
    let (daemon, mut sender) = start_with_slow_filters(&format!("{watchdog}ms"), 100);
    daemon.expect_exactly("out", &[sender.send(1)]);
}

#[test]
fn record_that_outlasts_the_watchdog_is_set_aside_and_counted() {
    let (daemon, mut sender) = start_with_slow_filters("1s", 40);
    sender.send(10);
    sender.send_raw(slow_line(1_000_000));
    daemon.expect_exactly("out", &[sender.send(10)]);
    assert!(quarantined(&daemon).contains(" slow: "), "{}", daemon.stderr());
    assert_eq!(daemon.status().input("tcp", "dropped"), 1);
}

#[test]
fn crashes_are_blamed_on_the_record_that_causes_them_and_not_on_its_neighbours() {
    let (daemon, mut sender) = start_with_slow_filters("1h", 40);
    daemon.expect_exactly("out", &[sender.send(1)]);
    let cpu_to_start = procfs::cpu_time(daemon.pids(WORKER)[0]);
    // The worker then finds them all at once, with innocent records first.
    daemon.signal(WORKER, Signal::SIGSTOP);
    sender.send(10);
    sender.send_raw(slow_line(1_000_000));
    let sent = sender.send(10);
    daemon.wait_for_status("them to be queued", |status| status.input("tcp", "received") == 22);
    daemon.signal(WORKER, Signal::SIGCONT);

    // Only the slow record takes this long, so the worker dies whenever it meets that one.
    wait_until("a record to be set aside", || {
        let worker = daemon.pids(WORKER)[0];
        if procfs::cpu_time(worker) > 2 * cpu_to_start + Duration::from_millis(200) {
            signal(worker, Signal::SIGABRT);
        }
        !quarantined(&daemon).is_empty()
    });
    daemon.expect_exactly("out", &[sent]);
    daemon.wait_for_status("it to be counted", |status| status.input("tcp", "dropped") == 1);
    let set_aside = quarantined(&daemon);
    assert!(set_aside.contains(" slow: ") && !set_aside.contains("seq="), "{}", daemon.stderr());
}
