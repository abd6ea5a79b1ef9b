//! Joining the lines of network senders into records, and what becomes of the lines that are held.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::thread;

use crate::harness::certificates::{Authority, tls_client};
use crate::harness::net::{self, connect_from};
use crate::harness::relaying::reload;
use crate::harness::{Daemon, Sender, Signal, procfs, wait_until};

/// No record ends by its timeout.
const DATED: &str = r#"record_start: "^[0-9]{4}-", record_timeout: "1h","#;
const HEADED: &str = r#"record_start: "^<", record_timeout: "1h","#;

/// The inputs `tcp`, `udp` and `relp` all have `keys`.
fn config(settings: &str, keys: &str) -> String {
    format!(
        r#"({settings} inputs: {{
            "tcp": Tcp(listen: "127.0.0.1:$PORT_in", {keys}),
            "udp": Udp(listen: "127.0.0.1:$PORT_in", {keys}),
            "relp": Relp(listen: "127.0.0.1:$PORT_relp", {keys}),
        }}, outputs: {{
            "out": (from: ["tcp", "udp", "relp"], to: File(path: "$DIR/out"), format: Template("{{host}} {{app}} {{msg}}")),
        }})"#
    )
}

fn line(host: &str, tag: &str, text: &str) -> String {
    format!("<11>Mar  4 09:15:02 {host} {tag}: {text}\n")
}

fn connect(daemon: &Daemon, port: &str) -> TcpStream {
    connect_from("127.0.0.1", daemon.port(port))
}

/// With `|` for each newline in a record.
fn records(daemon: &Daemon, count: usize) -> Vec<String> {
    daemon.wait_for_lines("out", count).iter().map(|line| line.replace("#012", "|").replace("#011", "\t")).collect()
}

fn sorted(mut records: Vec<String>) -> Vec<String> {
    records.sort();
    records
}

fn wait_for_received(daemon: &Daemon, input: &str, lines: u64) {
    daemon.wait_for_status("the lines to be received", |status| status.input(input, "received") == lines);
}

/// Each line is acknowledged before the next is sent.
fn send_by_relp(daemon: &Daemon, lines: &[String]) -> TcpStream {
    let mut stream = connect(daemon, "relp");
    let mut replies = BufReader::new(stream.try_clone().unwrap()).lines();
    stream.write_all(b"1 open 15 commands=syslog\n").unwrap();
    for (line, number) in lines.iter().zip(2..) {
        stream.write_all(format!("{number} syslog {} {line}\n", line.len()).as_bytes()).unwrap();
        assert!(replies.any(|reply| reply.unwrap() == format!("{number} rsp 6 200 OK")));
    }
    stream
}

#[test]
fn bare_lines_on_a_stream_continue_the_message_before_them_in_every_model() {
    let java = "failed\r\njava.lang.IllegalStateException: no\r\n\tat a.B.c(B.java:7)\r\nCaused by: x[1]: y\r";
    let python = "failed\nTraceback (most recent call last):\n  File \"a.py\", line 1\n2024-05-07 12:33:20 is no time";
    for model in 1..=6 {
        let daemon = Daemon::start(&config(&format!("model: {model},"), HEADED));
        let lines = [line("a", "java", java), line("b", "python", python), line("a", "java", "alone")];
        Sender::tcp(daemon.port("in")).send_raw(lines.concat());
        let joined = |text: &str| text.replace('\r', "").replace('\n', "|");
        let expected =
            [format!("a java {}", joined(java)), format!("b python {}", joined(python)), "a java alone".into()];
        assert_eq!(records(&daemon, 3), expected, "model {model}");
        daemon.expect_counters("out", [3, 0, 0]);
        wait_for_received(&daemon, "tcp", 9);
    }
}

#[test]
fn messages_of_hosts_and_programs_that_interleave_are_joined_apart() {
    let mut lines = Vec::new();
    for text in ["2024-05-07 failed", "\tat one", "    at two", "", "Caused by: three", "2024-05-07 next"] {
        let programs = [("a", "app[1]"), ("b", "app[1]"), ("a", "app[2]"), ("a", "other[1]")];
        lines.extend(programs.map(|(host, tag)| line(host, tag, &text.replace("one", &format!("{host} {tag}")))));
        lines.push(format!("<11>1 2024-05-07T12:33:20Z c box 7 id - {text}\n"));
    }
    let expected = [
        ("a app", "a app[1]"),
        ("a app", "a app[2]"),
        ("a other", "a other[1]"),
        ("b app", "b app[1]"),
        ("c box", "one"),
    ]
    .map(|(header, own)| format!("{header} 2024-05-07 failed|\tat {own}|    at two||Caused by: three"));
    for keys in ["", "header_by_position: true, escape: (),"] {
        let daemon = Daemon::start(&config("", &format!("{DATED} {keys}")));
        let (mut tcp, mut udp) = (Sender::tcp(daemon.port("in")), Sender::udp(daemon.port("in")));
        tcp.send_raw(lines.concat());
        lines.iter().for_each(|line| udp.send_raw(line));
        let _relp = send_by_relp(&daemon, &lines);
        let thrice = expected.iter().flat_map(|record| [record; 3]).cloned();
        assert_eq!(sorted(records(&daemon, 15)), Vec::from_iter(thrice), "{keys}");
    }
}

#[test]
fn no_sender_adds_to_the_record_of_another_that_gives_the_same_names() {
    let mut daemon = Daemon::start(&config("", DATED));
    let port = daemon.port("in");
    let mut senders = [Sender::tcp(port), Sender::tcp(port), Sender::udp(port), Sender::udp(port)];
    for (round, text) in ["2024-05-07 from", "more from"].into_iter().enumerate() {
        for (number, sender) in senders.iter_mut().enumerate() {
            sender.send_raw(line("a", "app", &format!("{text} {number}")));
            sender.send_raw(format!("bare from {number}\n"));
        }
        ["tcp", "udp"].iter().for_each(|input| wait_for_received(&daemon, input, 4 * (round as u64 + 1)));
    }
    senders[0].send_raw("<38>Mar  4 09:15:02 a app: of another priority\n");
    daemon.stop();
    let own = (0..4).map(|n| format!("a app 2024-05-07 from {n}|bare from {n}|more from {n}|bare from {n}"));
    assert_eq!(sorted(records(&daemon, 5)), Vec::from_iter(own.chain(["a app of another priority".into()])));
}

#[test]
fn record_over_tls_from_a_balancers_client_keeps_its_peer_and_ends_at_its_last_line() {
    let mut daemon = Daemon::prepare(
        r#"(inputs: {"in": Tcp(listen: "127.0.0.1:$PORT_in", proxy_from: ["127.0.0.1"], record_end: "^end",
                record_timeout: "1h", tls: (certificate: "$DIR/server.pem", key: "$DIR/server.key"))},
            outputs: {"out": (from: ["in"], to: File(path: "$DIR/out"), format: Template("{peer} {msg}"))})"#,
    );
    Authority::with_usual_files(&daemon);
    daemon.launch();
    let mut stream = connect(&daemon, "in");
    stream.write_all(b"PROXY TCP4 192.0.2.7 10.0.0.1 1 2\r\n").unwrap();
    let mut tls = tls_client(&daemon, stream);
    tls.write_all(["one", "two\nend", "three", "end", "held"].map(|text| line("a", "app", text)).concat().as_bytes())
        .unwrap();
    assert_eq!(records(&daemon, 2), ["192.0.2.7 one|two|end", "192.0.2.7 three|end"]);
}

#[test]
fn record_ends_when_its_sender_is_silent_and_when_it_never_is() {
    let daemon = Daemon::start(&config("", r#"record_start: "^first", record_timeout: "200ms""#));
    let mut sender = Sender::tcp(daemon.port("in"));
    sender.send_raw(line("a", "app", "first\nsecond"));
    assert_eq!(records(&daemon, 1), ["a app first|second"]);
    // At this pace the limit on its size would take longer than a wait.
    wait_until("a record that keeps growing to end", || {
        sender.send_raw(".\n");
        daemon.lines("out").len() > 1
    });
}

#[test]
fn record_that_is_too_long_goes_on_in_another_with_its_header() {
    let daemon = Daemon::start(&config("max_message_size: 480,", HEADED));
    let frames = Vec::from_iter((0..100).map(|number| format!(" at frame {number}")));
    Sender::tcp(daemon.port("in")).send_raw(line("a", "app", &frames.join("\n")) + &line("a", "app", "next"));
    daemon.wait_for_text("out", "next");
    let records = records(&daemon, 4);
    let parts = Vec::from_iter(records.iter().map(|record| record.strip_prefix("a app ").unwrap()));
    assert_eq!((parts.len(), parts.join("|")), (4, frames.join("|") + "|next"));
}

#[test]
fn records_past_the_limits_on_senders_and_bytes_end_early_and_lose_nothing() {
    for (programs, padding, most_held) in [(5000, 0, 4096), (200, 60_000, 34)] {
        let mut daemon = Daemon::start(&config("", DATED));
        let mut sender = Sender::tcp(daemon.port("in"));
        let text = |number| format!("2024-{number}{}", "x".repeat(padding));
        (0..programs).for_each(|number| sender.send_raw(line("a", &format!("app[{number}]"), &text(number))));
        wait_for_received(&daemon, "tcp", programs);
        daemon.expect_counters("out", [programs - most_held, 0, 0]);
        daemon.signal("reader", Signal::SIGKILL);
        daemon.pids("reader");
        daemon.stop();
        assert!(records(&daemon, 0).into_iter().eq((0..programs).map(|number| format!("a app {}", text(number)))));
    }
}

#[test]
fn line_that_a_rate_limit_drops_ends_the_record() {
    let daemon = Daemon::start(&config("", &format!("{HEADED} rate: (per_second: 1, burst: 2)")));
    let mut sender = Sender::tcp(daemon.port("in"));
    sender.send_raw(line("a", "app", "one\ntwo") + &line("b", "app", "dropped"));
    assert_eq!(records(&daemon, 1), ["a app one|two"]);
    daemon.wait_for_status("the drop", |status| status.input("tcp", "dropped") == 1);
}

/// Returns the senders, each of whose record is two lines long so far.
fn begin_records(daemon: &Daemon) -> ([Sender; 2], TcpStream) {
    let begun = |input| [line("a", input, "2024-05-07 one"), line("a", input, "two")];
    let (mut tcp, mut udp) = (Sender::tcp(daemon.port("in")), Sender::udp(daemon.port("in")));
    tcp.send_raw(begun("tcp").concat());
    begun("udp").iter().for_each(|line| udp.send_raw(line));
    ["tcp", "udp"].iter().for_each(|input| wait_for_received(daemon, input, 2));
    ([tcp, udp], send_by_relp(daemon, &begun("relp")))
}

#[test]
fn killed_reader_leaves_its_records_to_be_continued() {
    for model in [4, 6] {
        let mut daemon = Daemon::start(&config(&format!("model: {model},"), DATED));
        let (mut senders, _relp) = begin_records(&daemon);
        (0..2).for_each(|_| drop(daemon.signal("reader", Signal::SIGKILL)));
        senders.iter_mut().for_each(|sender| sender.send_raw("three\n"));
        ["tcp", "udp"].iter().for_each(|input| wait_for_received(&daemon, input, 3));
        daemon.stop();
        let expected =
            ["a relp 2024-05-07 one|two", "a tcp 2024-05-07 one|two|three", "a udp 2024-05-07 one|two|three"];
        assert_eq!(sorted(records(&daemon, 3)), expected);
    }
}

#[test]
fn held_lines_outlast_a_reload_an_upgrade_a_reboot_and_a_kill_of_the_whole_daemon() {
    let events: [fn(&mut Daemon); 5] = [
        |daemon| reload(daemon, &config("", "")),
        |daemon| reload(daemon, &config("model: 4,", DATED)),
        |daemon| drop(daemon.ctl(&["upgrade"]).success()),
        |daemon| {
            daemon.stop();
            daemon.reboot();
            daemon.launch();
        },
        |daemon| {
            daemon.kill_everything();
            daemon.launch();
        },
    ];
    for event in events {
        let mut daemon = Daemon::start(&config("", DATED));
        let _senders = begin_records(&daemon);
        event(&mut daemon);
        assert_eq!(daemon.status().json["damaged_files"], 0);
        daemon.stop();
        assert_eq!(
            sorted(records(&daemon, 3)),
            ["relp", "tcp", "udp"].map(|input| format!("a {input} 2024-05-07 one|two"))
        );
    }
}

#[test]
fn kills_in_traffic_split_lose_and_repeat_no_record() {
    for (settings, keys, parser) in [("", "workers: 2", "worker"), ("model: 4,", "", "reader")] {
        let mut daemon = Daemon::start(&config(settings, &format!("{DATED} {keys}")));
        let (port, mut traces) = (daemon.port("in"), 0);
        let (mut tcp, mut udp) = (Sender::tcp(port), Sender::udp(port));
        let texts =
            |trace| [format!("2024-{trace}"), format!(" at {trace} {}", "x".repeat(trace % 900)), " end".into()];
        thread::scope(|scope| {
            let roles = ["reader", parser, "reader", "output"];
            let daemon = &daemon;
            let killer = scope.spawn(move || {
                for role in roles.into_iter().cycle().take(40) {
                    let written = daemon.status().output("out", "written");
                    daemon.wait_for_status("more records", |status| status.output("out", "written") > written);
                    daemon.signal(role, Signal::SIGKILL);
                }
            });
            while !killer.is_finished() {
                for text in texts(traces) {
                    tcp.send_raw(["a", "b", "c"].map(|host| line(host, "app", &text)).concat());
                    udp.send_raw(line("d", "app", &text));
                }
                traces += 1;
                if traces % 16 == 0 {
                    wait_until("room in the UDP socket", || net::udp_unread_bytes(port) < 50_000);
                }
            }
        });
        daemon.expect_counters("out", [4 * (traces as u64 - 1), 0, 0]);
        daemon.stop();
        let records = records(&daemon, 4 * traces);
        for host in ["a", "b", "c", "d"] {
            let own = records.iter().filter(|record| record.starts_with(host)).cloned();
            assert!(own.eq((0..traces).map(|trace| format!("{host} app {}", texts(trace).join("|")))), "{host}");
        }
    }
}

#[test]
fn reader_that_is_killed_while_its_queue_is_full_loses_and_splits_no_record() {
    let daemon = Daemon::start(&config(r#"watchdog: "1h", defaults: (ring_size: "1MiB"),"#, HEADED));
    daemon.signal("worker.network", Signal::SIGSTOP);
    let text = |number| format!("{number}\n{}\nend", "x".repeat(300));
    let mut sender = Sender::tcp(daemon.port("in"));
    let sending =
        thread::spawn(move || (0..30_000).for_each(|number| sender.send_raw(line("a", "app", &text(number)))));
    for _ in 0..5 {
        wait_until("the reader to be held", || {
            let readers = daemon.pids("reader.network");
            let is_held = readers.iter().all(|pid| procfs::is_asleep(*pid));
            is_held && daemon.status().input("tcp", "received") > 0 && net::tcp_unread_bytes(daemon.port("in")) > 0
        });
        daemon.signal("reader.network", Signal::SIGKILL);
    }
    daemon.signal("worker.network", Signal::SIGCONT);
    sending.join().unwrap();
    let expected = (0..30_000).map(|number| format!("a app {}", text(number).replace('\n', "|")));
    assert!(records(&daemon, 30_000).into_iter().eq(expected));
    wait_for_received(&daemon, "tcp", 90_000);
}

/// A daemon that was killed with two records open, after it had queued a third.
fn prepare_with_the_fixture() -> (Daemon, PathBuf) {
    let daemon = Daemon::prepare(&config("", DATED));
    let path = daemon.path("run/queues/reader.network.0.held");
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    let mut stored = flate2::read::GzDecoder::new(&include_bytes!("../fixtures/v1.held.gz")[..]);
    std::io::copy(&mut stored, &mut File::create(&path).unwrap()).unwrap();
    (daemon, path)
}

#[test]
fn held_lines_of_format_1_are_delivered() {
    let (mut daemon, _) = prepare_with_the_fixture();
    daemon.launch();
    daemon.stop();
    assert_eq!(records(&daemon, 2), ["a app 2024-05-07 one|two", "b app 2024-05-07 three|four"]);
}

#[test]
fn damaged_file_of_held_lines_is_reported_and_the_input_goes_on() {
    for (offset, report) in [(0, "is damaged or from a later release"), (16, "the file of held lines is damaged")] {
        let (mut daemon, path) = prepare_with_the_fixture();
        File::options().write(true).open(path).unwrap().write_all_at(&[0xff; 8], offset).unwrap();
        daemon.launch();
        daemon.wait_for_stderr(report);
        Sender::tcp(daemon.port("in")).send_raw(line("c", "app", "2024-05-07 new\nlines"));
        daemon.wait_for_text("out", "c app 2024-05-07 new#012lines");
    }
}
