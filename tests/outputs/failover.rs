//! Relays with several addresses.

use crate::harness::relaying::{config, send_through, sender, wait_until_settled};
use crate::harness::{Collector, Daemon, DeliveryCounts, Load, Sent, SequenceChecker, wait_for, wait_until};

fn prepare(kind: &str, strategy: &str) -> Daemon {
    let addresses = r#"["127.0.0.1:$PORT_a", "127.0.0.1:$PORT_b"]"#;
    Daemon::prepare(&config(&format!("{kind}(addresses: {addresses}, strategy: {strategy})")))
}

/// Waits until they have everything between them, and reads them in this order.
fn together(collectors: &[&Collector], sent: &[Sent]) -> DeliveryCounts {
    wait_for("every message at some collector", || {
        let mut checker = SequenceChecker::default();
        collectors.iter().for_each(|collector| collector.add_to(&mut checker));
        Some(checker.counts(sent)).filter(|counts| counts.lost == 0)
    })
}

#[track_caller]
fn wait_for_remark(daemon: &Daemon, text: &str) {
    let text = daemon.expand(text);
    daemon.wait_for_status(&text, |status| {
        let relay = &status.json["outputs"]["relay"];
        relay["state"] == "ok" && relay["last_error"].as_str().is_some_and(|error| error.contains(&text))
    });
}

#[test]
fn relay_fails_over_and_returns_under_load_with_no_repeat() {
    for (kind, listen) in [("Tcp", Collector::tcp as fn(u16) -> Collector), ("Udp", Collector::udp)] {
        let mut daemon = prepare(kind, "Failover");
        let second = listen(daemon.port("b"));
        daemon.launch();
        let load = Load::start(sender(&daemon), 500);
        second.wait_for_lines(50);
        daemon.wait_for_stderr("failing over");
        wait_for_remark(&daemon, "failing over to 127.0.0.1:$PORT_b: cannot reach 127.0.0.1:$PORT_a");
        let first = listen(daemon.port("a"));
        first.wait_for_lines(50);
        together(&[&second, &first], &[load.finish().sent()]).assert_exact();
        daemon.wait_for_stderr("reachable again");
        wait_for_remark(&daemon, "back at 127.0.0.1:$PORT_a");
    }
}

#[test]
fn second_address_is_left_alone_until_the_first_goes() {
    let mut daemon = prepare("Tcp", "Failover");
    let [first, second] = ["a", "b"].map(|port| Collector::tcp(daemon.port(port)));
    daemon.launch();
    first.expect_exactly(&[sender(&daemon).send(100)]);
    wait_until_settled(&daemon, 100);
    assert!(second.received().is_empty());
    drop(first);
    daemon.wait_for_stderr("failing over");
    second.expect_exactly(&[sender(&daemon).send(100)]);
}

#[test]
fn spreading_keeps_each_host_to_one_collector_and_moves_it_when_that_goes() {
    let mut daemon = prepare("Tcp", "Hash");
    let [first, second] = ["a", "b"].map(|port| Collector::tcp(daemon.port(port)));
    daemon.launch();
    let send_from_many_hosts = |daemon: &Daemon| -> Vec<Sent> {
        let from = |host| sender(daemon).with_header(&format!("<13>Mar  4 09:15:02 host{host} app: "));
        (0..16).map(|host| send_through(daemon, &mut from(host), 200)).collect()
    };
    let sent = send_from_many_hosts(&daemon);
    daemon.restart();
    together(&[&first, &second], &sent).assert_exact();
    let shares: Vec<u64> = sent.iter().map(|host| first.counts(&[*host]).delivered).collect();
    assert!(shares.contains(&0) && shares.contains(&200) && shares.iter().all(|share| share % 200 == 0), "{shares:?}");

    drop(first);
    wait_until("a share to move", || daemon.stderr().contains("failing over"));
    assert_eq!(second.wait_for_all(&send_from_many_hosts(&daemon)).repeated, 0);
}

#[test]
fn collector_that_hangs_is_left_for_the_next() {
    let mut daemon = prepare("Tcp", "Failover");
    let [first, second] = ["a", "b"].map(|port| Collector::tcp(daemon.port(port)));
    first.stall();
    daemon.launch();
    let sent = sender(&daemon).send(crate::harness::usual::MORE_THAN_THE_RINGS);
    assert!(daemon.wait_for_stderr("failing over").contains("has taken nothing"));
    first.resume();
    assert_eq!(together(&[&first, &second], &[sent]).damaged, 0);
}
