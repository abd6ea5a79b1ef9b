//! Relays over TCP, UDP and Unix sockets, to collectors that are there, away or stuck.

use std::time::Duration;

use crate::harness::relaying::{
    TCP, config, reload, send_through, sender, wait_for_error, wait_for_state, wait_until_settled,
};
use crate::harness::usual::MORE_THAN_THE_RINGS;
use crate::harness::{Collector, Daemon, Load, Sender, SequenceChecker, Signal, wait_for, wait_until};

type Listen = fn(&Daemon) -> Collector;

const UDP: &str = r#"Udp(address: "127.0.0.1:$PORT_far")"#;
const KINDS: [(&str, Listen); 4] = [
    (TCP, |daemon| Collector::tcp(daemon.port("far"))),
    (UDP, |daemon| Collector::udp(daemon.port("far"))),
    (r#"Unix(path: "$DIR/far")"#, |daemon| Collector::unix(&daemon.path("far"))),
    (r#"UnixStream(path: "$DIR/far")"#, |daemon| Collector::unix_stream(&daemon.path("far"))),
];
/// Few enough for the smallest UDP receive buffer.
const FEW: u64 = 100;

fn start_with_collector(keys: &str) -> (Daemon, Collector) {
    let mut daemon = Daemon::prepare(&config(keys));
    let collector = Collector::tcp(daemon.port("far"));
    daemon.launch();
    (daemon, collector)
}

#[test]
fn every_kind_waits_for_its_collector_and_says_so_once() {
    for (to, listen) in KINDS {
        let daemon = Daemon::start(&config(to));
        let mut sender = sender(&daemon);
        send_through(&daemon, &mut sender, FEW);
        wait_for_state(&daemon, "unreachable");
        let collector = listen(&daemon);
        collector.expect_exactly(&[sender.sent()]);
        wait_for_state(&daemon, "ok");
        daemon.wait_for_stderr("reachable again");
        assert_eq!(daemon.stderr().matches("output relay: ").count(), 2, "{to}: {}", daemon.stderr());
    }
}

#[test]
fn first_message_after_a_collector_restarts_is_not_lost() {
    for (to, listen) in KINDS {
        let mut daemon = Daemon::prepare(&config(to));
        let (first, mut checker) = (listen(&daemon), SequenceChecker::default());
        daemon.launch();
        let mut sender = sender(&daemon);
        first.expect_exactly(&[sender.send(1)]);
        wait_until_settled(&daemon, 1);
        first.add_to(&mut checker);
        drop(first);

        let second = listen(&daemon);
        sender.send(2);
        second.wait_for_lines(2);
        second.add_to(&mut checker);
        checker.counts(&[sender.sent()]).assert_exact();
    }
}

#[test]
fn udp_lines_that_a_vanished_collector_refuses_are_sent_again() {
    let mut daemon = Daemon::prepare(&config(UDP));
    let first = Collector::udp(daemon.port("far"));
    daemon.launch();
    first.expect_exactly(&[sender(&daemon).send(FEW)]);
    wait_until_settled(&daemon, FEW);
    drop(first);
    let sent = sender(&daemon).send(FEW);
    wait_for_state(&daemon, "unreachable");
    Collector::udp(daemon.port("far")).expect_exactly(&[sent]);
}

#[test]
fn octet_counts_and_datagram_limits_shape_the_lines() {
    let (daemon, collector) =
        start_with_collector(r#"Tcp(address: "127.0.0.1:$PORT_far", framing: OctetCounted), format: Raw"#);
    sender(&daemon).send_raw("<13>one\n<13>three\n");
    wait_until("both frames", || collector.received().concat() == b"7 <13>one9 <13>three");

    let collector = Collector::udp(daemon.port("far"));
    reload(&daemon, &config(r#"Udp(address: "127.0.0.1:$PORT_far", max_datagram: 480), format: Raw"#));
    sender(&daemon).send_raw(format!("{}\nnext\n", "x".repeat(600)));
    assert_eq!(collector.wait_for_lines(2), ["x".repeat(480), "next".into()]);
    daemon.wait_for_stderr("output relay: cut 1 line at the limit of 480 bytes");
}

#[test]
fn collector_that_never_reads_holds_up_neither_syslog_nor_a_file() {
    let mut daemon =
        Daemon::prepare(&config(TCP).replace(r#"Tcp(listen: "127.0.0.1:$PORT_in")"#, r#"Unix(path: "$DIR/in")"#));
    let collector = Collector::tcp(daemon.port("far"));
    collector.stall();
    daemon.launch();
    let sent = Sender::unix(daemon.path("in")).send(2 * MORE_THAN_THE_RINGS);
    daemon.expect_exactly("out", &[sent]);
    collector.resume();
    collector.expect_exactly(&[sent]);
}

#[test]
fn file_after_a_dead_relay_gets_everything_and_so_does_the_relay_later() {
    let daemon = Daemon::start(&config(TCP));
    let sent = sender(&daemon).send(2 * MORE_THAN_THE_RINGS);
    daemon.expect_exactly("out", &[sent]);
    Collector::tcp(daemon.port("far")).expect_exactly(&[sent]);
}

#[test]
fn lines_that_tcp_has_not_delivered_are_sent_again_whole_after_a_break() {
    use std::io::Read;
    let mut daemon = Daemon::prepare(&config(TCP));
    let listener = std::net::TcpListener::bind(("127.0.0.1", daemon.port("far"))).unwrap();
    daemon.launch();
    let (connection, _) = listener.accept().unwrap();
    drop(listener);
    let sent = send_through(&daemon, &mut sender(&daemon), MORE_THAN_THE_RINGS);
    // A peek opens no window, so once it stops growing it shows all that this side's kernel will ever acknowledge.
    let mut held = vec![0; 16 << 20];
    let length = wait_for("the connection to fill", || {
        let before = connection.peek(&mut held).unwrap();
        let mut added = SequenceChecker::default();
        added.add_lines(&held[..before]);
        wait_until_settled(&daemon, added.counts(&[sent]).delivered);
        std::thread::sleep(Duration::from_millis(500));
        (connection.peek(&mut held).unwrap() == before).then_some(before)
    });
    (&connection).read_exact(&mut [0]).unwrap();
    drop(connection);

    let (collector, mut checker) = (Collector::tcp(daemon.port("far")), SequenceChecker::default());
    checker.add_lines(&held[..length]);
    let missing = checker.counts(&[sent]).lost;
    assert!(missing > 0);
    collector.wait_for_lines(missing as usize);
    collector.add_to(&mut checker);
    checker.counts(&[sent]).assert_exact();
}

#[test]
fn killed_relay_loses_nothing() {
    let (daemon, collector) = start_with_collector(TCP);
    let load = Load::start(sender(&daemon), 10_000);
    for _ in 0..5 {
        let before = collector.bytes_received();
        wait_until("more lines", || collector.bytes_received() > before + 100_000);
        daemon.signal("output", Signal::SIGKILL);
    }
    let counts = collector.wait_for_all(&[load.finish().sent()]);
    assert_eq!((counts.damaged, counts.unexpected), (0, 0), "{counts:?}");
}

#[test]
fn reloads_and_a_restart_under_load_repeat_nothing() {
    let (mut daemon, collector) = start_with_collector(TCP);
    let load = Load::start(sender(&daemon), 10_000);
    for round in 1..=4 {
        wait_until("lines on a new connection", || {
            collector.received().get(round - 1).is_some_and(|bytes| bytes.len() > 50_000)
        });
        reload(&daemon, &config(&format!(r#"{TCP}, when: Not(Contains(Msg, "round {round}"))"#)));
    }
    let sent = send_through(&daemon, &mut load.finish(), 5000);
    daemon.restart();
    collector.expect_exactly(&[sent, sender(&daemon).send(1)]);
}

#[test]
fn config_that_comes_back_keeps_a_backlog_in_order() {
    let in_pool = |pool: &str| config(TCP).replace(r#"$PORT_in""#, &format!(r#"$PORT_in", pool: "{pool}""#));
    let daemon = Daemon::start(&in_pool("one"));
    let mut sender = sender(&daemon);
    for pool in ["two", "one", "two", "one"] {
        send_through(&daemon, &mut sender, FEW);
        reload(&daemon, &in_pool(pool));
    }
    let sent = send_through(&daemon, &mut sender, FEW);
    Collector::tcp(daemon.port("far")).expect_exactly(&[sent]);
}

#[test]
fn relays_work_in_the_models_that_have_no_output_process() {
    for model in [1, 3] {
        let mut daemon = Daemon::prepare(&config(TCP).replacen('(', &format!("(model: {model},"), 1));
        let collector = Collector::tcp(daemon.port("far"));
        daemon.launch();
        collector.expect_exactly(&[sender(&daemon).send(MORE_THAN_THE_RINGS)]);
    }
}

#[test]
fn peer_that_takes_nothing_never_shows_ok_and_recovers_with_its_first_line() {
    let stalled = KINDS.iter().filter(|(to, _)| *to != UDP).map(|(to, listen)| {
        let mut daemon = Daemon::prepare(&config(to));
        let collector = listen(&daemon);
        collector.stall();
        daemon.launch();
        let sent = sender(&daemon).send(MORE_THAN_THE_RINGS);
        (daemon, collector, sent)
    });
    for (daemon, collector, sent) in stalled.collect::<Vec<_>>() {
        wait_for_error(&daemon, "relay", "has taken no line");
        daemon.wait_for_stderr("output relay: it has taken no line for 12 s");
        collector.resume();
        collector.expect_exactly(&[sent]);
        wait_for_state(&daemon, "ok");
        daemon.wait_for_stderr("output relay: it takes lines again");
    }
}

#[test]
fn stream_relay_cuts_between_characters_and_announces_every_cut() {
    let (mut daemon, collector) =
        start_with_collector(r#"Tcp(address: "127.0.0.1:$PORT_far", max_length: 480), format: Raw"#);
    let mut sender = sender(&daemon);
    sender.send_raw(format!("x{}\n{}\n", "é".repeat(300), "y".repeat(480)));
    assert_eq!(collector.wait_for_lines(2), [format!("x{}", "é".repeat(239)), "y".repeat(480)]);
    daemon.wait_for_stderr("output relay: cut 1 line at the limit of 480 bytes");
    sender.send_raw(format!("{0}\n{0}\n", "z".repeat(481)));
    collector.wait_for_lines(4);
    daemon.stop();
    daemon.wait_for_stderr("output relay: cut 2 lines");
}

#[test]
fn relay_of_an_rsyslog_config_cuts_where_rsyslog_does() {
    for (global, limit) in [("", 8096), (r#"global(maxMessageSize="10k")"#, 10_240)] {
        let mut daemon = Daemon::prepare("");
        let input = r#"module(load="imtcp") input(type="imtcp" address="127.0.0.1" port="$PORT_in")"#;
        daemon.config_path =
            daemon.write("rsyslog.conf", &format!("{global}\n{input}\nlocal0.* @@127.0.0.1:$PORT_far\n"));
        let collector = Collector::tcp(daemon.port("far"));
        daemon.launch();
        sender(&daemon).send_raw(format!("<134>app: {}\n", "x".repeat(20_000)));
        assert_eq!(collector.wait_for_lines(1)[0].len(), limit);
    }
}

#[test]
fn newlines_are_kept_only_where_lengths_mark_off_the_messages() {
    let message = "<13>Mar  4 09:15:02 web app: one\ntwo #012\x1b";
    for format in ["Raw", "Rfc5424", "Rfc3164", "Rfc3339", r#"Template("{msg}")"#] {
        let to = r#"Tcp(address: "127.0.0.1:$PORT_far", framing: OctetCounted, keep_newlines: true)"#;
        let (daemon, collector) = start_with_collector(&format!("{to}, format: {format}"));
        sender(&daemon).send_raw(format!("{} {message}", message.len()));
        wait_until(format, || collector.received().concat().ends_with(b"one\ntwo #012#033"));
        assert!(daemon.wait_for_lines("out", 1)[0].ends_with("one#012two #012#033"));
    }
    let daemon = Daemon::prepare(&config(r#"Tcp(address: "127.0.0.1:$PORT_far", keep_newlines: true)"#));
    let checked = crate::harness::run(daemon.command().arg("--check"));
    assert!(checked.code == 78 && checked.stderr.contains("framing: OctetCounted"), "{checked:?}");
}

#[test]
fn socket_that_takes_over_the_path_gets_the_lines_unasked() {
    let started = KINDS[2..].iter().map(|(to, listen)| {
        let mut daemon = Daemon::prepare(&config(to));
        let old = listen(&daemon);
        daemon.launch();
        let load = Load::start(sender(&daemon), 100);
        old.wait_for_lines(1);
        (listen(&daemon), old, load, daemon)
    });
    for (new, old, load, _daemon) in started.collect::<Vec<_>>() {
        new.wait_for_lines(1);
        crate::harness::relaying::expect_exactly_between([&old, &new], load.finish().sent());
    }
}
