//! Where one message ends and the next begins, and what happens to one that is too long.

use std::time::Duration;

use crate::harness::{Daemon, Sender, usual};

const LIMIT: usize = 64 << 10;

fn counted(message: &str) -> String {
    format!("{} {message}", message.len())
}

/// The records that these writes on one connection give, byte for byte.
fn records_of<'a>(writes: impl IntoIterator<Item = &'a [u8]>) -> Vec<String> {
    let daemon = Daemon::start(&usual::config("", "Raw"));
    let mut sender = Sender::tcp(daemon.port("in"));
    for bytes in writes {
        sender.send_raw(bytes);
        // Makes it likely that the reader sees each write alone.
        std::thread::sleep(Duration::from_millis(1));
    }
    sender.send_raw("<13>the end\n");
    daemon.wait_for_text("out", "the end");
    let mut records = daemon.lines("out");
    assert_eq!(records.pop().unwrap(), "<13>the end");
    records
}

#[test]
fn framings_mix_on_one_connection() {
    let stream = format!("<13>lf\n<13>crlf\r\n<13>nul\0{}\n\n{}", counted("<13>two\nlines"), counted("<13>counted"));
    let expected = ["<13>lf", "<13>crlf", "<13>nul", "<13>two#012lines", "<13>counted"];
    assert_eq!(records_of([stream.as_bytes()]), expected);
    assert_eq!(records_of(stream.as_bytes().chunks(1)), expected);
}

#[test]
fn line_that_starts_with_a_number_is_not_a_count() {
    let lines = ["2024-03-04 09:15:02 started", "2024 was a leap year", "404 not found", "<13>normal", "<13>as well"];
    let stream = lines.join("\n") + "\n";
    assert_eq!(records_of([stream.as_bytes()]), lines);
    assert_eq!(records_of(stream.as_bytes().chunks(1)), lines);
}

#[test]
fn nul_before_lf_gives_no_empty_record_and_no_complaint() {
    let mut daemon = usual::start_json();
    Sender::tcp(daemon.port("in"))
        .send_raw("<13>Mar  4 09:15:02 host app: first\0\n<13>Mar  4 09:15:02 host app: second\0\n");
    daemon.wait_for_lines("out", 2);
    daemon.stop();
    let records = daemon.wait_for_json("out", 2);
    assert_eq!(Vec::from_iter(records.iter().map(|record| &record["msg"])), ["first", "second"]);
    assert!(!daemon.read("own").contains("tcp"), "{}", daemon.read("own"));
}

#[test]
fn last_line_needs_no_line_end() {
    let daemon = Daemon::start(&usual::config("", "Raw"));
    Sender::tcp(daemon.port("in")).send_raw("<13>whole\n<13>unfinished");
    assert_eq!(daemon.wait_for_lines("out", 2), ["<13>whole", "<13>unfinished"]);
}

const HEADER: &str = "<13>Mar  4 09:15:02 host app: ";

/// A message of this size, whose text looks like more messages wherever it is cut.
fn message_of(size: usize) -> String {
    HEADER.chars().chain("<0>forged-host;".chars().cycle()).take(size).collect()
}

/// The length of each message that was kept, and whether it is flagged.
fn sizes(daemon: &Daemon, count: usize) -> Vec<(usize, bool)> {
    let size = |record: &serde_json::Value| {
        assert_eq!(record["app"], "app");
        (HEADER.len() + record["msg"].as_str().unwrap().len(), record["truncated"].as_bool().unwrap())
    };
    daemon.wait_for_json("out", count).iter().map(size).collect()
}

#[test]
fn oversize_stream_message_is_one_flagged_record_in_both_framings() {
    let framings: [fn(&str) -> String; 2] = [|message| format!("{message}\n"), counted];
    for frame in framings {
        let daemon = usual::start_json();
        let stream = [3 * LIMIT, 100, LIMIT, LIMIT + 1, 100].map(|size| frame(&message_of(size))).concat();
        Sender::tcp(daemon.port("in")).send_raw(stream);
        assert_eq!(sizes(&daemon, 5), [(LIMIT, true), (100, false), (LIMIT, false), (LIMIT, true), (100, false)]);
    }
}

#[test]
fn oversize_local_datagram_is_cut_and_flagged() {
    let daemon = Daemon::start(&usual::config("", "Json").replace(r#"log.sock""#, r#"log.sock", keep_hostname: true"#));
    let mut sender = Sender::unix(daemon.path("log.sock"));
    for size in [2 * LIMIT, LIMIT, 100] {
        sender.send_raw(message_of(size));
    }
    assert_eq!(sizes(&daemon, 3), [(LIMIT, true), (LIMIT, false), (100, false)]);
}

#[test]
fn max_message_size_moves_the_cut() {
    let daemon = Daemon::start(&usual::config("max_message_size: 1000,", "Json"));
    let mut sender = Sender::udp(daemon.port("in"));
    for size in [5000, 1001, 1000] {
        sender.send_raw(message_of(size));
    }
    assert_eq!(sizes(&daemon, 3), [(1000, true), (1000, true), (1000, false)]);
}
