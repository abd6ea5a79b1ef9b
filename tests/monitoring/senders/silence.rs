//! The messages and metrics about senders that fall silent.

use std::collections::HashSet;

use super::{address, addresses, become_known, config, connect, list, send_datagrams, wait_for_host};
use crate::harness::relaying::reload;
use crate::harness::{Collector, Daemon, Load, Signal, usual, wait_until};
use crate::monitoring::with_relay;

/// Lets a whole `silent_after` pass, by waiting for another host to be found silent.
fn wait_for_witness(daemon: &Daemon, host: u32) {
    connect(daemon, host).send(1);
    wait_for_host(daemon, host, "state", "silent");
    daemon.wait_for_text("own", &format!(" {}", address(host)));
}

/// Each host that the daemon's messages of this kind name, as often as they do.
fn named(daemon: &Daemon, kind: &str) -> Vec<String> {
    let start = format!("monitor.senders.0: sender {kind}");
    let lists = daemon
        .lines("own")
        .into_iter()
        .filter_map(|line| Some(line.split_once(&start)?.1.split_once(": ")?.1.to_owned()));
    lists.flat_map(|list| Vec::from_iter(list.split(", ").map(str::to_owned))).collect()
}

#[test]
fn silent_sender_gives_one_message_through_kills_and_restarts_and_one_when_it_is_back() {
    let mut daemon = Daemon::start(&config(r#"silent_after: "1s", report_new: true"#));
    send_datagrams(&daemon, 9..10);
    wait_for_witness(&daemon, 1);
    daemon.wait_for_status("the status to have it", |status| status.json["senders"]["silent"] == 1);
    let metrics = daemon.ctl(&["metrics"]).success();
    for line in [
        r#"ringlogd_sender_silent{address="127.1.0.1",name=""} 1"#,
        "ringlogd_senders_silent 1",
        "ringlogd_senders_new 1",
    ] {
        assert!(metrics.lines().any(|it| it == line), "{metrics}");
    }
    daemon.signal("monitor", Signal::SIGKILL);
    wait_for_witness(&daemon, 2);
    daemon.restart();
    wait_for_witness(&daemon, 3);
    assert_eq!(named(&daemon, "silent for 1s"), ["127.1.0.1", "127.1.0.2", "127.1.0.3"]);
    assert_eq!(named(&daemon, "new"), named(&daemon, "silent"));
    let steady = Load::start(connect(&daemon, 1), 20);
    daemon.wait_for_text("own", "sender back: 127.1.0.1");
    wait_for_host(&daemon, 1, "state", "known");
    assert_eq!(daemon.ctl(&["senders", "--silent"]).success().lines().count(), 3);
    assert_eq!(daemon.ctl(&["senders", "forget", "--silent"]).success(), "forgot 2 senders\n");
    daemon.wait_for_status("none to be silent", |status| status.json["senders"]["silent"] == 0);
    assert_eq!(
        (named(&daemon, "back"), addresses(&daemon)),
        (vec!["127.1.0.1".into()], vec!["127.1.0.1".into(), "127.1.0.9".into()])
    );
    steady.finish();
}

#[test]
fn time_in_which_the_daemon_was_down_is_no_silence() {
    let mut daemon = Daemon::prepare(&config(r#"silent_after: "1h", forget_after: "36500d""#));
    super::stored::install_fixture(&daemon, |_| {});
    daemon.launch();
    for count in 1..=3 {
        connect(&daemon, 1).send(1);
        wait_for_host(&daemon, 1, "received", count);
    }
    assert!(list(&daemon).iter().any(|host| host["name"] == "web.test" && host["state"] == "known"));
    daemon.stop();
    assert!(!daemon.stderr().contains("sender silent"), "{}", daemon.stderr());
}

#[test]
fn senders_that_the_daemon_holds_back_are_not_silent() {
    let keys = r#"spool: (max_size: "64KiB", when_full: Block)"#;
    let daemon = Daemon::start(&with_relay(r#"senders: (silent_after: "3s"), model: 4,"#, keys));
    let mut sender = connect(&daemon, 1);
    sender.send(1);
    wait_for_host(&daemon, 1, "state", "known");
    let sending = std::thread::spawn(move || sender.send(5000));
    daemon.wait_for_status("the inputs to be held back for long", |status| {
        let queues = status.json["queues"].as_array().unwrap().iter();
        status.json["held_back"] == true
            && queues.filter_map(|it| it["oldest_age_seconds"].as_u64()).any(|age| age >= 7)
    });
    assert!(!daemon.stderr().contains("sender silent"), "{}", daemon.stderr());
    let collector = Collector::tcp(daemon.port("far"));
    daemon.ctl(&["flush"]).success();
    collector.expect_exactly(&[sending.join().unwrap()]);
    daemon.wait_for_stderr("sender silent for 3s: 127.1.0.1");
}

#[test]
fn fleet_that_falls_silent_is_named_once_in_few_messages_and_few_labels() {
    const FLEET: u32 = 20_000;
    let daemon = usual::start("");
    become_known(&daemon, 0..FLEET, FLEET.into());
    reload(&daemon, &config(r#"silent_after: "1s""#));
    for part in 1..=10 {
        daemon.wait_for_status("more to be silent", |it| {
            it.json["senders"]["silent"].as_u64() >= Some((part * FLEET / 10).into())
        });
    }
    wait_until("every host to be named", || named(&daemon, "silent").len() >= FLEET as usize);
    let hosts = named(&daemon, "silent");
    assert_eq!((hosts.len(), HashSet::<&String>::from_iter(&hosts).len()), (FLEET as usize, FLEET as usize));
    assert!(daemon.lines("own").len() < 250);
    assert_eq!(daemon.ctl(&["metrics"]).success().matches("ringlogd_sender_silent{").count(), 100);
    assert_eq!(daemon.status().restarts("monitor"), 0);
}
