//! A child that hangs or keeps dying holds up no sender, and whatever is lost meanwhile is counted.

use std::time::{Duration, Instant};

use serde_json::Value;

use crate::harness::usual::{self, LENIENT, MORE_THAN_THE_RINGS};
use crate::harness::{Daemon, Sender, Signal, net, procfs, wait_until};

#[test]
fn stopped_output_holds_up_no_sender() {
    let daemon = usual::start(LENIENT);
    daemon.signal("output", Signal::SIGSTOP);
    // Either send would fail the test if it hung until the output came back.
    let senders = [Sender::tcp(daemon.port("in")), Sender::unix(daemon.path("log.sock"))];
    let sent = senders.map(|mut sender| sender.send(MORE_THAN_THE_RINGS));
    daemon.wait_for_status("a backlog", |status| status.output("out", "queued_bytes") > 6_000_000);
    assert_eq!(daemon.read("out"), "");

    daemon.signal("output", Signal::SIGCONT);
    daemon.expect_exactly("out", &sent);
    daemon.wait_for_status("an empty queue", |status| status.output("out", "queued_bytes") == 0);
}

#[test]
fn watchdog_replaces_a_stopped_child_of_any_role_and_says_so() {
    for who in ["output", "worker.network", "reader.network"] {
        let daemon = usual::start(r#"watchdog: "500ms","#);
        let stopped = daemon.signal(who, Signal::SIGSTOP);
        let mut senders = [Sender::udp_unpaced(daemon.port("in")), Sender::tcp(daemon.port("in"))];
        daemon.expect_exactly("out", &senders.each_mut().map(|sender| sender.send(100)));
        assert!(!stopped.into_iter().any(procfs::is_alive));
        daemon.wait_for_status("the restart to be counted", |status| status.restarts(who) > 0);
        daemon.wait_for_text("own", who);
    }
}

#[test]
fn watchdog_leaves_an_idle_child_alone() {
    let daemon = Daemon::start(
        r#"(watchdog: "1s",
            inputs: {
                "udp": Udp(listen: "127.0.0.1:$PORT_in"),
                "tcp": Tcp(listen: "127.0.0.1:$PORT_in"),
                "unix": Unix(path: "$DIR/log.sock"),
                "stalled": Udp(listen: "127.0.0.1:$PORT_stalled", pool: "stalled"),
            },
            outputs: {
                "out": (from: ["udp", "tcp", "unix"], to: File(path: "$DIR/out")),
                "stalled": (from: ["stalled"], to: File(path: "$DIR/stalled"), pool: "stalled"),
            })"#,
    );
    let mut sender = Sender::tcp(daemon.port("in"));
    daemon.expect_exactly("out", &[sender.send(10)]);
    // Each kill of a stalled reader proves that the watchdog has watched the idle children for a whole timeout.
    let mut stalled = Sender::udp(daemon.port("stalled"));
    for _ in 0..3 {
        daemon.signal("reader.stalled", Signal::SIGSTOP);
        daemon.wait_for_all("stalled", &[stalled.send(1)]);
    }
    daemon.expect_exactly("out", &[sender.send(10)]);
    let status = daemon.status();
    let restarts: u64 = status.processes().iter().map(|process| process.restarts).sum();
    assert_eq!((status.restarts("reader.stalled"), restarts), (3, 3), "{}", daemon.stderr());
}

#[test]
fn child_that_dies_without_progress_is_restarted_ever_more_slowly() {
    let daemon = usual::start("");
    let outage = || {
        daemon.signal("reader.network", Signal::SIGKILL);
        let killed = Instant::now();
        daemon.pids("reader.network");
        killed.elapsed()
    };
    assert!((0..15).any(|_| outage() > Duration::from_millis(700)), "the restarts never slowed down");
    daemon.expect_exactly("out", &[Sender::udp(daemon.port("in")).send(100)]);
}

/// The sum of the numbers that follow `opening` in the daemon's own messages.
fn announced(daemon: &Daemon, opening: &str) -> u64 {
    daemon.read("own").split(opening).skip(1).filter_map(|rest| rest.split(' ').next()?.parse::<u64>().ok()).sum()
}

#[test]
fn kernel_drops_are_counted_and_announced() {
    let small_buffer = r#"Udp(receive_buffer: "64KiB", listen"#;
    let daemon = Daemon::start(&usual::config(LENIENT, "Rfc3339").replace("Udp(listen", small_buffer));
    daemon.signal("reader.network", Signal::SIGSTOP);
    let sent = Sender::udp_unpaced(daemon.port("in")).send(2000);
    // No datagram follows, so the count cannot depend on the next one.
    daemon.signal("reader.network", Signal::SIGCONT);

    let status = daemon.wait_for_status("every datagram to be written or counted", |status| {
        status.output("out", "written") + status.input("udp", "kernel_dropped") == sent.count
    });
    let (dropped, counts) = (status.input("udp", "kernel_dropped"), daemon.counts("out", &[sent]));
    assert!(dropped > 0 && dropped == net::udp_kernel_drops(daemon.port("in")));
    assert!(counts.lost == dropped && counts.is_exact_but_for_losses(), "{counts:?}");
    wait_until("every drop to be announced", || announced(&daemon, "input udp: the kernel dropped ") == dropped);
}

#[test]
fn stopped_worker_never_hangs_a_local_sender() {
    let daemon = usual::start(LENIENT);
    daemon.signal("worker", Signal::SIGSTOP);
    let sent = Sender::unix(daemon.path("log.sock")).send(MORE_THAN_THE_RINGS);
    daemon.signal("worker", Signal::SIGCONT);

    let status = daemon.wait_for_status("every message to be written or counted", |status| {
        status.output("out", "written") + status.input("unix", "dropped") == sent.count
    });
    let counts = daemon.counts("out", &[sent]);
    assert!(counts.lost > 0 && counts.lost == status.input("unix", "dropped"), "{counts:?}");
    assert!(counts.is_exact_but_for_losses(), "{counts:?}");
    wait_until("every drop to be announced", || announced(&daemon, "input unix: dropped ") == counts.lost);
}

#[test]
fn stopped_worker_pauses_a_stream_and_loses_nothing() {
    const TWO_FRAMES: u64 = 128 << 10;
    let daemon = usual::start(LENIENT);
    daemon.signal("worker", Signal::SIGSTOP);
    let mut sender = Sender::tcp(daemon.port("in"));
    let sending = std::thread::spawn(move || sender.send(5 * MORE_THAN_THE_RINGS));
    let reader = daemon.pids("reader.network")[0];
    daemon.wait_for_status("the reader to pause", |status| {
        let is_full =
            |queue: &Value| queue["ring_bytes"].as_u64().unwrap() + TWO_FRAMES > queue["ring_size"].as_u64().unwrap();
        // A reader that dropped what it cannot queue would not sleep while there is more to read.
        status.input("tcp", "received") > 0
            && status.json["queues"].as_array().unwrap().iter().any(is_full)
            && net::tcp_unread_bytes(daemon.port("in")) > 0
            && procfs::is_asleep(reader)
    });
    daemon.signal("worker", Signal::SIGCONT);
    daemon.expect_exactly("out", &[sending.join().unwrap()]);
}

#[test]
fn output_whose_process_keeps_dying_is_not_ok_until_one_lives() {
    let daemon = Daemon::start(
        r#"(inputs: {"in": Udp(listen: "127.0.0.1:$PORT_in")}, outputs: {"out": (from: ["in"], to: File(path: "$DIR/out"))})"#,
    );
    let state = || daemon.status().json["outputs"]["out"].clone();
    wait_until("the crash loop to show", || {
        daemon.signal("output", Signal::SIGKILL);
        let output = state();
        output["state"] == "unreachable" && output["last_error"].as_str().unwrap().contains("keeps dying")
    });
    wait_until("the recovery to show", || state()["state"] == "ok");
}
