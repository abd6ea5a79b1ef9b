//! The age of each queue's oldest record.

use std::time::SystemTime;

use super::{get, with_relay};
use crate::harness::relaying::{send_through, sender};
use crate::harness::{Collector, Daemon, Sender, Signal, usual, wait_for, wait_until};

/// When a record was sent, and a time by which it had been received.
struct Span(SystemTime, SystemTime);

impl Span {
    fn of(send: impl FnOnce()) -> Self {
        let before = SystemTime::now();
        send();
        Span(before, SystemTime::now())
    }
}

/// The greatest among the queues to an output, or to a process.
fn age(daemon: &Daemon, target: &str) -> Option<u64> {
    let status = daemon.status().json;
    let queues = status["queues"].as_array().unwrap().iter();
    let queues = queues.filter(|queue| queue["target"].as_str().unwrap().starts_with(target));
    queues.filter_map(|queue| queue["oldest_age_seconds"].as_u64()).max()
}

#[track_caller]
fn assert_oldest(daemon: &Daemon, target: &str, Span(sent, received): &Span) {
    let least = received.elapsed().unwrap().as_secs();
    let age = age(daemon, target).expect("an age");
    let most = sent.elapsed().unwrap().as_secs();
    assert!((least..=most).contains(&age), "{age} is not from {least} to {most}");
}

fn wait_for_age(daemon: &Daemon, target: &str, seconds: u64) {
    wait_until("the oldest record to age", || age(daemon, target) >= Some(seconds));
}

#[test]
fn age_is_the_first_records_through_a_stop_a_kill_and_a_restart() {
    let mut daemon = Daemon::start(&with_relay(usual::LENIENT, ""));
    assert_eq!(age(&daemon, "relay"), None);
    let mut sender = sender(&daemon);
    let first = Span::of(|| _ = send_through(&daemon, &mut sender, 1));
    wait_for_age(&daemon, "relay", 2);
    let sent = send_through(&daemon, &mut sender, 10_000);
    for signal in [Signal::SIGSTOP, Signal::SIGKILL] {
        daemon.signal("output", signal);
        assert_oldest(&daemon, "relay", &first);
    }
    daemon.restart();
    assert_oldest(&daemon, "relay", &first);
    daemon.kill_everything();
    daemon.launch();
    assert_oldest(&daemon, "relay", &first);
    let shown = regex::Regex::new(r"(?m) ([2-9]|\d\d)s +relay$").unwrap();
    assert!(shown.is_match(&daemon.ctl(&["status"]).success()));
    let served = regex::Regex::new(r"ringlogd_queue_oldest_age_seconds.*to\.relay.* ([2-9]|\d\d)\n").unwrap();
    assert!(served.is_match(&get(&daemon, "/metrics").body));
    let collector = Collector::tcp(daemon.port("far"));
    daemon.ctl(&["flush"]).success();
    collector.expect_exactly(&[sent]);
    wait_until("the queue to be empty", || age(&daemon, "relay").is_none());
}

#[test]
fn age_is_found_in_a_spool_that_has_lost_its_ring() {
    let mut daemon = Daemon::start(&with_relay("", ""));
    let first = Span::of(|| _ = send_through(&daemon, &mut sender(&daemon), 10_000));
    wait_for_age(&daemon, "relay", 2);
    send_through(&daemon, &mut sender(&daemon), 10_000);
    daemon.kill_everything();
    daemon.reboot();
    daemon.launch();
    assert_oldest(&daemon, "relay", &first);
}

#[test]
fn delivered_records_no_longer_count() {
    let daemon = usual::start(usual::LENIENT);
    let mut sender = Sender::tcp(daemon.port("in"));
    for _ in 0..2 {
        let workers = daemon.signal("worker", Signal::SIGSTOP);
        let oldest = Span::of(|| {
            sender.send(1);
            wait_for("the message to be queued", || age(&daemon, "worker.network"));
        });
        wait_for_age(&daemon, "worker.network", 2);
        assert_oldest(&daemon, "worker.network", &oldest);
        workers.into_iter().for_each(|pid| _ = crate::harness::signal(pid, Signal::SIGCONT));
        wait_until("the queue to be empty", || age(&daemon, "worker.network").is_none());
    }
}
