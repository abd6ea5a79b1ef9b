//! A child that hangs or keeps dying holds up no sender, and whatever is lost meanwhile is counted.

use std::time::{Duration, Instant};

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
    let daemon = usual::start(r#"watchdog: "1s","#);
    let mut sender = Sender::tcp(daemon.port("in"));
    daemon.expect_exactly("out", &[sender.send(10)]);
    std::thread::sleep(Duration::from_millis(2500));
    daemon.expect_exactly("out", &[sender.send(10)]);
    assert!(daemon.status().processes().iter().all(|process| process.restarts == 0));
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
    let daemon = usual::start(LENIENT);
    daemon.signal("worker", Signal::SIGSTOP);
    let mut sender = Sender::tcp(daemon.port("in"));
    let sending = std::thread::spawn(move || sender.send(5 * MORE_THAN_THE_RINGS));
    let mut last_received = 0;
    daemon.wait_for_status("the reader to pause", |status| {
        std::thread::sleep(Duration::from_millis(300));
        let received = status.input("tcp", "received");
        std::mem::replace(&mut last_received, received) == received && received > 0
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
