//! The table's file: what it outlasts, and what happens when it is damaged or cannot be written.

use std::fs;

use serde_json::json;

use super::{addresses, config, connect, list, wait_for_host};
use crate::harness::relaying::reload;
use crate::harness::{Daemon, RINGLOGD, Signal, namespace, procfs, usual, wait_until};

const KEEP: &str = r#"forget_after: "36500d""#;

/// It has a known host, an empty slot, a silent host and a new one, all last heard in 2023.
pub fn install_fixture(daemon: &Daemon, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = include_bytes!("../../fixtures/v1.senders").to_vec();
    change(&mut bytes);
    fs::create_dir(&daemon.state_dir).unwrap();
    fs::write(daemon.state_dir.join("senders"), bytes).unwrap();
}

#[test]
fn counts_go_on_through_kills_reloads_upgrades_and_reboots() {
    let mut daemon = Daemon::prepare(&config(""));
    daemon.install(RINGLOGD);
    daemon.launch();
    let events: [fn(&mut Daemon); 5] = [
        |daemon| _ = daemon.signal("monitor", Signal::SIGKILL),
        |daemon| _ = daemon.signal("reader", Signal::SIGKILL),
        |daemon| reload(daemon, &config("max_hosts: 10")),
        |daemon| _ = daemon.ctl(&["upgrade"]).success(),
        |daemon| {
            daemon.kill_everything();
            daemon.reboot();
            daemon.launch();
        },
    ];
    for (event, total) in events.into_iter().zip(1..) {
        connect(&daemon, 1).send(1);
        wait_for_host(&daemon, 1, "received", total);
        event(&mut daemon);
    }
    // A stop and an upgrade lose not even the last second.
    let mut sender = connect(&daemon, 1);
    sender.send(10);
    daemon.ctl(&["upgrade"]).success();
    daemon.wait_for_all("out", &[sender.send(10)]);
    daemon.stop();
    assert_eq!(list(&daemon)[0]["received"], 25);
}

#[test]
fn format_1_is_read_by_the_command_and_the_daemon() {
    let mut daemon = Daemon::prepare(&config(&format!(r#"{KEEP}, silent_after: "1h""#)));
    install_fixture(&daemon, |_| {});
    let host = |address, name, certified, state, received, dropped| {
        json!({"address": address, "name": name, "certified": certified, "state": state, "received": received,
            "dropped": dropped, "first_heard": 1_700_000_000, "last_heard": 1_700_003_600, "rate": 0.0})
    };
    let expected = [
        host("192.0.2.1", Some("web.test"), true, "known", 1000, 7),
        host("192.0.2.3", None, false, "new", 2, 0),
        host("2001:db8::2", Some("gw.test"), false, "silent", 20, 0),
    ];
    assert_eq!(list(&daemon), expected);
    daemon.launch();
    let status = daemon.wait_for_status("the table", |status| status.json["senders"]["known"] == 2).json;
    assert_eq!([&status["senders"]["new"], &status["senders"]["silent"], &status["damaged_files"]], [1, 1, 0]);
}

#[test]
fn hosts_that_are_long_gone_are_forgotten() {
    let mut daemon = Daemon::prepare(&config(""));
    install_fixture(&daemon, |_| {});
    daemon.launch();
    wait_until("the table to be empty", || list(&daemon).is_empty());
}

#[test]
fn damage_costs_only_the_hosts_that_it_hits() {
    let mut daemon = Daemon::prepare(&config(KEEP));
    install_fixture(&daemon, |bytes| {
        bytes[300] ^= 1;
        bytes.truncate(4 * 256 + 30);
    });
    daemon.launch();
    daemon.wait_for_stderr("the table of senders is damaged; forgetting 2 of its hosts");
    assert_eq!(addresses(&daemon), ["2001:db8::2"]);
    daemon.restart();
    daemon.wait_for_status("no more damage", |it| it.json["senders"]["known"] == 1 && it.json["damaged_files"] == 0);
}

#[test]
fn file_of_a_later_release_is_set_aside() {
    let mut daemon = Daemon::prepare(&config(KEEP));
    install_fixture(&daemon, |bytes| bytes[7] = b'2');
    let refused = daemon.ctl(&["senders", "--state-dir", daemon.state_dir.to_str().unwrap()]);
    assert!(refused.code == 1 && refused.stderr.contains("from a later release"), "{refused:?}");
    daemon.launch();
    connect(&daemon, 1).send(1);
    daemon.wait_for_status("a new table", |it| it.json["senders"]["known"] == 1 && it.json["damaged_files"] == 1);
    wait_for_host(&daemon, 1, "received", 1);
    assert!(fs::read(daemon.state_dir.join("senders.unreadable")).unwrap().starts_with(b"RLSEND02"));
}

#[test]
fn file_that_is_deleted_or_emptied_is_written_again() {
    let daemon = usual::start("");
    connect(&daemon, 1).send(4);
    wait_for_host(&daemon, 1, "received", 4);
    fs::remove_file(daemon.state_dir.join("senders")).unwrap();
    wait_for_host(&daemon, 1, "received", 4);
    fs::write(daemon.state_dir.join("senders"), "").unwrap();
    wait_for_host(&daemon, 1, "received", 4);
}

#[test]
fn table_waits_in_memory_while_its_disk_is_full() {
    namespace::private(|| {
        let mut daemon = Daemon::prepare(&config(""));
        let disk = namespace::Tmpfs::mount(&daemon.state_dir, 1 << 20);
        disk.fill();
        daemon.launch();
        connect(&daemon, 1).send(4);
        daemon.wait_for_stderr("cannot store the table of senders");
        disk.free();
        wait_for_host(&daemon, 1, "received", 4);
        assert_eq!(daemon.stderr().matches("cannot store the table").count(), 1);
    });
}

#[test]
fn monitor_sleeps_while_the_table_does_not_change() {
    let daemon = Daemon::start(&usual::config(r#"mark_interval: "1s","#, "Rfc3339"));
    connect(&daemon, 1).send(1);
    wait_for_host(&daemon, 1, "received", 1);
    let monitor = daemon.pids("monitor")[0];
    let sleeps = || procfs::status_field(monitor, "voluntary_ctxt_switches").unwrap();
    let marks = || daemon.status().input("ringlogd", "received");
    wait_until("it to sleep through three marks", || {
        let (before, end) = (sleeps(), marks() + 3);
        wait_until("the marks", || marks() >= end);
        sleeps() == before
    });
    daemon.ctl(&["senders", "forget", "127.1.0.1"]).success();
    daemon.wait_for_status("it to notice", |status| status.json["senders"]["known"] == 0);
}
