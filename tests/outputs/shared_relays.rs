//! Many relays, which share processes.

use std::collections::BTreeSet;
use std::ops::Range;

use crate::harness::relaying::{reload, sender};
use crate::harness::{Collector, Daemon, RINGLOGD, Sender, Sent, Signal, procfs, skip, wait_until};

/// Relay `rN` takes the lines of host `hN`. The first sends to the port `apart`, and the rest to `far`.
fn config(relays: usize, more_inputs: &str) -> String {
    let relay = |number| {
        let port = if number == 0 { "apart" } else { "far" };
        format!(r#""r{number}": (when: Equals(Host, "h{number}"), to: Tcp(address: "127.0.0.1:$PORT_{port}")),"#)
    };
    let relays = String::from_iter((0..relays).map(relay));
    format!(r#"(inputs: {{"in": Tcp(listen: "127.0.0.1:$PORT_in"), {more_inputs}}}, outputs: {{{relays}}})"#)
}

fn sender_for(daemon: &Daemon, relay: usize) -> Sender {
    sender(daemon).with_header(&format!("<134>Mar  4 09:15:02 h{relay} app: "))
}

fn send_to_each(daemon: &Daemon, relays: Range<usize>, count: u64) -> Vec<Sent> {
    relays.map(|relay| sender_for(daemon, relay).send(count)).collect()
}

fn wait_until_queued(daemon: &Daemon, mut relays: Range<usize>, count: u64) {
    daemon.wait_for_status("the lines to be queued", |status| {
        relays.start +=
            relays.clone().take_while(|relay| status.output(&format!("r{relay}"), "queued") == count).count();
        relays.is_empty()
    });
}

#[test]
fn five_hundred_relays_deliver_from_few_processes_and_one_more_replaces_one_of_those() {
    let mut daemon = Daemon::prepare(&config(500, ""));
    let [far, _apart] = ["far", "apart"].map(|port| Collector::tcp(daemon.port(port)));
    daemon.launch();
    let mut sent = send_to_each(&daemon, 1..500, 3);
    far.expect_exactly(&sent);
    let before = BTreeSet::from_iter(daemon.pids("output"));
    assert!(before.len() <= 16, "{before:?}");
    reload(&daemon, &config(501, ""));
    sent.extend(send_to_each(&daemon, 1..501, 3));
    far.expect_exactly(&sent);
    assert_eq!(before.difference(&BTreeSet::from_iter(daemon.pids("output"))).count(), 1);
    daemon.stop();
}

#[test]
fn stalled_relay_holds_up_no_other_in_its_process() {
    let mut daemon = Daemon::prepare(&config(20, ""));
    let [far, apart] = ["far", "apart"].map(|port| Collector::tcp(daemon.port(port)));
    apart.stall();
    daemon.launch();
    let stalled = sender_for(&daemon, 0).send(60_000);
    daemon.wait_for_status("a backlog", |status| status.output("r0", "routed") == stalled.count);
    far.expect_exactly(&send_to_each(&daemon, 1..20, 500));
    assert!(daemon.status().output("r0", "queued") > 0);
    apart.resume();
    apart.expect_exactly(&[stalled]);
    assert_eq!((daemon.pids("output").len(), daemon.status().restarts("output")), (4, 0));
}

#[test]
fn backlog_follows_its_relay_into_a_shared_process_and_out_again() {
    let mut daemon = Daemon::prepare(&config(16, ""));
    daemon.install(RINGLOGD);
    daemon.launch();
    let mut senders = Vec::from_iter((1..16).map(|relay| sender_for(&daemon, relay)));
    let events: [fn(&Daemon); 6] = [
        |daemon| reload(daemon, &config(17, "")),
        // Every queue gets a successor, and some processes split.
        |daemon| reload(daemon, &config(130, r#""log": Unix(path: "$DIR/log.sock")"#)),
        |daemon| _ = daemon.ctl(&["upgrade"]).success(),
        |daemon| _ = daemon.ctl(&["restart", "r3"]).success(),
        |daemon| _ = daemon.signal("output", Signal::SIGKILL),
        |daemon| reload(daemon, &config(16, "")),
    ];
    for (event, round) in events.into_iter().zip(1..) {
        senders.iter_mut().for_each(|sender| _ = sender.send(100));
        wait_until_queued(&daemon, 1..16, round * 100);
        event(&daemon);
    }
    let far = Collector::tcp(daemon.port("far"));
    daemon.ctl(&["flush"]).success();
    far.expect_exactly(&Vec::from_iter(senders.iter().map(Sender::sent)));
}

#[test]
fn relays_that_are_down_keep_their_backlogs_through_changes_of_the_inputs() {
    let daemon = Daemon::start(&config(100, ""));
    let mut sent = Vec::new();
    for round in 1..=3 {
        sent.extend(send_to_each(&daemon, 1..100, 1));
        wait_until_queued(&daemon, 1..100, round);
        reload(&daemon, &config(100, &format!(r#""udp{round}": Udp(listen: "127.0.0.1:$PORT_in")"#)));
    }
    let far = Collector::tcp(daemon.port("far"));
    daemon.ctl(&["flush"]).success();
    far.expect_exactly(&sent);
}

#[test]
fn idle_relays_give_back_the_memory_of_a_burst() {
    if skip::without_root() {
        return;
    }
    let mut daemon = Daemon::prepare(&config(40, "").replacen("(", r#"(watchdog: "1h", "#, 1));
    let far = Collector::tcp(daemon.port("far"));
    daemon.launch();
    far.expect_exactly(&send_to_each(&daemon, 1..40, 1));
    let pids = daemon.pids("output");
    let private = || pids.iter().map(|&pid| procfs::memory(pid, "Pss_Anon")).sum::<u64>();
    let at_rest = private();
    daemon.signal("output", Signal::SIGSTOP);
    send_to_each(&daemon, 1..40, 2000);
    wait_until_queued(&daemon, 1..40, 2000);
    daemon.signal("output", Signal::SIGCONT);
    wait_until_queued(&daemon, 1..40, 0);
    wait_until("the buffers to be freed", || private() < at_rest + 40 * (64 << 10));
}
