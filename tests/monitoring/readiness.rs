//! When `/ready` takes a collector out of its balancer, and when it must not.

use std::fs::File;

use super::{LISTEN, get, wait_for_readiness, with_relay};
use crate::harness::relaying::{send_through, sender, wait_for_state};
use crate::harness::{Collector, Daemon, Process, Sender, Signal, signal, usual};

#[test]
fn start_is_not_ready_until_the_children_are() {
    let mut daemon = usual::start(LISTEN);
    daemon.kill_everything();
    let locks =
        daemon.files_in("run/queues").into_iter().filter(|path| path.extension().is_some_and(|it| it == "consumer"));
    let locks = Vec::from_iter(locks.map(|path| File::open(path).unwrap()).inspect(|file| file.lock().unwrap()));
    let mut supervisor = Process::spawn(daemon.command().arg("--foreground"), &daemon.path("second.stderr"));
    wait_for_readiness(&daemon, 503, "not ready: ringlogd is starting\n");
    drop(locks);
    wait_for_readiness(&daemon, 200, "ready");
    assert!(supervisor.terminate().success());
}

#[test]
fn stop_is_not_ready_while_the_outputs_drain() {
    let mut daemon = usual::start(&format!(r#"{LISTEN} watchdog: "1h", drain_timeout: "1h","#));
    let outputs = daemon.signal("output", Signal::SIGSTOP);
    signal(daemon.pid(), Signal::SIGTERM);
    wait_for_readiness(&daemon, 503, "not ready: ringlogd is stopping\n");
    outputs.into_iter().for_each(|pid| _ = signal(pid, Signal::SIGCONT));
    assert!(daemon.wait_for_exit().success());
}

#[test]
fn stuck_supervisor_is_not_ready_and_not_up() {
    let daemon = usual::start(LISTEN);
    signal(daemon.pid(), Signal::SIGSTOP);
    wait_for_readiness(&daemon, 503, "not ready: the supervisor does not answer\n");
    assert!(get(&daemon, "/metrics").body.ends_with("ringlogd_up 0\n"));
    signal(daemon.pid(), Signal::SIGCONT);
    wait_for_readiness(&daemon, 200, "ready");
}

#[test]
fn destination_that_is_down_leaves_it_ready_even_once_records_are_dropped() {
    let daemon = Daemon::start(&with_relay("", r#"spool: (max_size: "1MiB")"#));
    let mut sender = sender(&daemon);
    send_through(&daemon, &mut sender, 10);
    wait_for_state(&daemon, "unreachable");
    assert_eq!(get(&daemon, "/ready").code, 200);
    send_through(&daemon, &mut sender, 40_000);
    assert!(daemon.status().output("relay", "dropped") > 0);
    assert_eq!(get(&daemon, "/ready").code, 200);
}

#[test]
fn full_spool_that_blocks_is_not_ready_until_it_drains() {
    for model in [4, 6] {
        let keys = r#"spool: (max_size: "64KiB", when_full: Block)"#;
        let daemon = Daemon::start(&with_relay(&format!("model: {model},"), keys));
        let mut sender = sender(&daemon);
        send_through(&daemon, &mut sender, 10);
        wait_for_state(&daemon, "unreachable");
        assert_eq!(get(&daemon, "/ready").code, 200);
        let sending = std::thread::spawn(move || sender.send(10_000));
        wait_for_readiness(&daemon, 503, "not ready: a full spool is holding back the inputs\n");
        assert!(get(&daemon, "/metrics").body.contains("ringlogd_held_back 1\n"));
        assert!(daemon.ctl(&["status"]).success().contains("`when_full: Block` is holding back the inputs"));
        let collector = Collector::tcp(daemon.port("far"));
        daemon.ctl(&["flush"]).success();
        collector.expect_exactly(&[sending.join().unwrap()]);
        wait_for_readiness(&daemon, 200, "ready");
    }
}

#[test]
fn worker_that_takes_nothing_is_not_ready() {
    let daemon = usual::start(&format!("{LISTEN} {}", usual::LENIENT));
    let workers = daemon.signal("worker", Signal::SIGSTOP);
    Sender::tcp(daemon.port("in")).send(1);
    wait_for_readiness(&daemon, 503, "s for worker.");
    workers.into_iter().for_each(|pid| _ = signal(pid, Signal::SIGCONT));
    wait_for_readiness(&daemon, 200, "ready");
}

#[test]
fn only_a_network_input_that_is_broken_counts() {
    let config = |input: &str| {
        format!(
            r#"({LISTEN} inputs: {{"in": Tcp(listen: "127.0.0.1:$PORT_in"), "broken": {input}}},
                outputs: {{"out": (to: File(path: "$DIR/out"))}})"#
        )
    };
    let daemon = Daemon::start(&config(r#"Unix(path: "$DIR/ringlogd.ron/log.sock")"#));
    assert_eq!((daemon.ctl(&["health", "--strict"]).code, get(&daemon, "/ready").code), (1, 200));
    let daemon = Daemon::start(&config(r#"Tcp(listen: "[fe80::1%absent0]:$PORT_other")"#));
    wait_for_readiness(&daemon, 503, "not ready: input broken: cannot open");
}
