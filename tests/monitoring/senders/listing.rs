//! Who is listed, and with what.

use std::process::Command;
use std::time::{SystemTime, UNIX_EPOCH};

use super::{addresses, become_known, config, connect, list, send_datagrams, wait_for_host};
use crate::harness::certificates::Authority;
use crate::harness::relaying::reload;
use crate::harness::{
    Collector, Daemon, RINGLOGCTL, Scratch, Sender, Signal, procfs, relaying, run, usual, wait_for, wait_until,
};

#[test]
fn each_host_has_its_time_rate_and_drops_in_every_model() {
    let row = regex::Regex::new(r"(?m)^127\.1\.0\.1 +- +known +[-\d]+ [:\d]+ +\d+s +[.\d]+ +100 +\d+$").unwrap();
    for model in [1, 4, 6] {
        let daemon = Daemon::start(&format!(
            r#"(model: {model}, inputs: {{
                "tcp": Tcp(listen: "127.0.0.1:$PORT_in", rate: (per_second: 1, burst: 10)),
                "udp": Udp(listen: "127.0.0.1:$PORT_in", rate: (per_second: 1, burst: 1), allow: ["127.1.0.2"]),
                "unix": Unix(path: "$DIR/log.sock"),
            }}, outputs: {{"out": (to: File(path: "$DIR/out"))}})"#
        ));
        let now = || SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs();
        let (start, _health_check) = (now(), connect(&daemon, 9));
        Sender::unix(daemon.path("log.sock")).send(1);
        connect(&daemon, 1).send(100);
        (0..5).for_each(|_| send_datagrams(&daemon, 2..4));
        let hosts = [wait_for_host(&daemon, 1, "received", 100), wait_for_host(&daemon, 2, "received", 5)];
        let status = daemon.wait_for_status("every datagram", |status| status.input("udp", "received") == 10);
        assert_eq!(hosts[0]["dropped"], status.input("tcp", "dropped"));
        assert_eq!(hosts[1]["dropped"], status.input("udp", "dropped") - 5);
        for host in &hosts {
            assert!((start..=now()).contains(&host["last_heard"].as_u64().unwrap()), "{host}");
            assert!(host["rate"].as_f64() > Some(0.0) && host["dropped"] != 0 && host["name"].is_null(), "{host}");
        }
        assert_eq!(addresses(&daemon), ["127.1.0.1", "127.1.0.2"]);
        assert!(row.is_match(&daemon.ctl(&["senders"]).success()));
    }
}

#[test]
fn hosts_behind_one_address_are_told_apart_by_their_certificates() {
    let scratch = Scratch::new();
    Authority::with_usual_files(&scratch).issue(&scratch, "other", |_| {});
    let collector = r#"(inputs: {"in": Tcp(listen: "127.0.0.1:$PORT_in",
        tls: (certificate: "$DIR/server.pem", key: "$DIR/server.key", client_ca: "$DIR/ca.pem"))},
        outputs: {"out": (to: File(path: "$DIR/out"))})"#;
    let mut collector = Daemon::prepare_in(scratch, collector);
    collector.launch();
    let _edges = [("client", 3), ("other", 5)].map(|(name, count)| {
        let edge = Daemon::start(&relaying::config(&collector.expand(&format!(
            r#"Tcp(address: "127.0.0.1:$PORT_in",
                tls: (ca: "$DIR/ca.pem", name: "server.test", certificate: "$DIR/{name}.pem", key: "$DIR/{name}.key"))"#
        ))));
        relaying::sender(&edge).send(count);
        edge
    });
    let shown = |host: &serde_json::Value| format!("{} {} {}", host["name"], host["certified"], host["received"]);
    let expected = [r#""client.test" true 3"#, r#""other.test" true 5"#];
    wait_until("both hosts", || Vec::from_iter(list(&collector).iter().map(shown)) == expected);
    assert_eq!(collector.ctl(&["senders", "forget", "Client.Test"]).success(), "forgot 1 sender\n");
    assert_eq!(Vec::from_iter(list(&collector).iter().map(shown)), expected[1..]);
}

#[test]
fn host_behind_a_balancer_is_its_client() {
    let daemon = Daemon::start(
        r#"(inputs: {"in": Tcp(listen: "127.0.0.1:$PORT_in", proxy_from: ["127.0.0.1"])},
            outputs: {"out": (to: File(path: "$DIR/out"))})"#,
    );
    let mut sender = Sender::tcp(daemon.port("in"));
    sender.send_raw("PROXY TCP4 127.1.0.7 127.0.0.1 40000 601\r\n");
    sender.send(3);
    wait_for_host(&daemon, 7, "received", 3);
    assert_eq!(addresses(&daemon), ["127.1.0.7"]);
}

#[test]
fn names_are_preloaded_or_looked_up() {
    let mut daemon = Daemon::prepare(&usual::config(r#"names: (preload: "$DIR/hosts"),"#, "Rfc3339"));
    daemon.write("hosts", "127.1.0.1 gateway\n");
    daemon.launch();
    connect(&daemon, 1).send(1);
    assert_eq!(wait_for_host(&daemon, 1, "name", "gateway")["certified"], false);
    Sender::tcp(daemon.port("in")).send(1);
    reload(&daemon, &usual::config("names: (lookup: true),", "Rfc3339"));
    wait_for("a name for 127.0.0.1", || {
        list(&daemon).into_iter().find(|it| it["address"] == "127.0.0.1" && it["name"].is_string())
    });
}

#[test]
fn flood_of_sources_pushes_out_no_known_host_and_takes_no_more_room() {
    let daemon = Daemon::start(&config("max_hosts: 200"));
    connect(&daemon, 1).send(1);
    become_known(&daemon, 2..3, 2);
    let pids = [daemon.pids("monitor"), daemon.pids("reader.network")].concat();
    let memory = || pids.iter().map(|&pid| procfs::memory(pid, "Anonymous")).sum::<u64>();
    send_datagrams(&daemon, 1000..6000);
    let before = memory();
    send_datagrams(&daemon, 6000..46_000);
    connect(&daemon, 3).send(1);
    (1..=3).for_each(|host| _ = wait_for_host(&daemon, host, "state", "known"));
    assert!(memory() < before + (4 << 20), "{before} grew to {}", memory());
    assert_eq!((list(&daemon).len(), daemon.state_dir.join("senders").metadata().unwrap().len()), (200, 201 * 256));
    assert!(daemon.status().json["senders_untracked"].as_u64() > Some(0));
}

#[test]
fn reader_goes_on_and_keeps_its_counts_while_the_table_is_stalled() {
    let daemon = usual::start(usual::LENIENT);
    daemon.signal("monitor", Signal::SIGSTOP);
    send_datagrams(&daemon, 0..10_000);
    daemon.wait_for_lines("out", 10_000);
    daemon.signal("monitor", Signal::SIGKILL);
    wait_until("every host", || list(&daemon).len() == 10_000);
}

#[test]
fn forgotten_host_stays_out_until_it_sends_again() {
    let mut daemon = usual::start("");
    (1..=3).for_each(|host| _ = connect(&daemon, host).send(2));
    (1..=3).for_each(|host| _ = wait_for_host(&daemon, host, "received", 2));
    let refused = daemon.ctl(&["senders", "forget", "127.1.0.1", "absent"]);
    assert!(refused.code == 1 && refused.stderr.contains("there is no sender absent"), "{refused:?}");
    assert_eq!(daemon.ctl(&["senders", "forget", "127.1.0.1"]).success(), "forgot 1 sender\n");
    daemon.wait_for_status("the daemon to forget it", |status| status.json["senders"]["known"] == 2);
    daemon.stop();
    daemon.ctl(&["senders", "forget", "127.1.0.2", "--state-dir", daemon.state_dir.to_str().unwrap()]).success();
    daemon.launch();
    assert_eq!(addresses(&daemon), ["127.1.0.3"]);
    connect(&daemon, 1).send(1);
    wait_for_host(&daemon, 1, "received", 1);
}

#[test]
fn reload_turns_the_table_on_and_off_without_closing_a_connection() {
    let daemon = Daemon::start(&config("track: false"));
    let mut sender = connect(&daemon, 1);
    daemon.expect_exactly("out", &[sender.send(5)]);
    assert!(daemon.status().processes_of("monitor").is_empty() && list(&daemon).is_empty());
    reload(&daemon, &config(""));
    sender.send(2);
    wait_for_host(&daemon, 1, "received", 2);
    reload(&daemon, &config("track: false"));
    daemon.expect_exactly("out", &[sender.send(5)]);
    assert!(daemon.status().json["senders"].is_null());
}

#[test]
fn senseless_settings_are_refused_with_the_cause() {
    for (keys, cause) in [
        (r#"track: false, silent_after: "1m""#, "the other keys of `senders` have no effect"),
        (r#"silent_after: "1h", forget_after: "1h""#, "forgotten before it counts as silent"),
        ("max_hosts: 0", "use 1 to 1000000"),
    ] {
        let refused = run(Daemon::prepare(&config(keys)).command().arg("--check"));
        assert!(refused.code == 78 && refused.stderr.contains(cause), "{keys}: {refused:?}");
    }
}

#[test]
fn rsyslogs_settings_are_mapped() {
    let scratch = Scratch::new();
    for (globals, expected) in [
        (r#"senders.keepTrack="on" senders.reportGoneAway="on""#, r#"senders:(silent_after:"12h",)"#),
        (
            r#"senders.keepTrack="on" senders.reportGoneAway="on" senders.reportNew="on" senders.timeoutAfter="300""#,
            r#"senders:(silent_after:"5m",report_new:true,)"#,
        ),
        (r#"senders.keepTrack="on" senders.timeoutAfter="300""#, r#"senders:(forget_after:"5m",)"#),
        (r#"senders.keepTrack="off" senders.reportNew="on""#, "senders:(track:false,)"),
    ] {
        let config = scratch.write("rsyslog.conf", &format!("global({globals})\n*.* $DIR/out\n"));
        let converted = run(Command::new(RINGLOGCTL).arg("convert").arg(config)).success();
        assert!(converted.replace(char::is_whitespace, "").contains(expected), "{globals}: {converted}");
    }
}

#[test]
fn list_keeps_up_while_a_full_spool_holds_the_reader_back() {
    let spool = r#", spool: (max_size: "64KiB", when_full: Block)"#;
    let daemon = Daemon::start(&relaying::config(&(relaying::TCP.to_owned() + spool)));
    let mut sender = relaying::sender(&daemon);
    let sending = std::thread::spawn(move || sender.send(usual::MORE_THAN_THE_RINGS));
    daemon.wait_for_stderr("holding back");
    // It lacks at most the read that the reader is queuing.
    wait_until("the list to catch up", || {
        let listed = list(&daemon).first().and_then(|host| host["received"].as_u64()).unwrap_or(0);
        listed > 0 && listed + 2000 >= daemon.status().input("in", "received")
    });
    Collector::tcp(daemon.port("far")).expect_exactly(&[sending.join().unwrap()]);
}
