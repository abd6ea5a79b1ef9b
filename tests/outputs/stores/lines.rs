//! The `Http` destination: bodies, batches, and finding the line that a server refuses.

use serde_json::Value;

use super::{OUTPUT, Table, assert_each_once, config, counts, dead_letters, send_texts};
use crate::harness::{Daemon, HttpServer, Reply, Sender, relaying, wait_until};

fn start(keys: &str) -> (Daemon, HttpServer, Table) {
    let (mut daemon, table) = (Daemon::prepare(&config(&format!("Http({keys})"))), Table::default());
    let server = HttpServer::start(daemon.port("far"), table.handler());
    daemon.launch();
    (daemon, server, table)
}

#[test]
fn batches_keep_to_their_size_and_count_on_one_connection() {
    for (keys, most_bytes, most_lines) in [(r#"batch_size: "8KiB""#, 8192, 100), ("batch_records: 7", 1 << 20, 7)] {
        let (daemon, server, table) =
            start(&format!(r#"url: "$URL/?query=INSERT INTO t", requests: 1, gzip: true, {keys}"#));
        let sent = relaying::sender(&daemon).send(700);
        daemon.expect_counters(OUTPUT, [700, 0, 0]);
        counts(table.rows(), &[sent]).assert_exact();
        for request in server.requests() {
            assert!(request.body.len() <= most_bytes && request.text().lines().count() <= most_lines);
            assert_eq!((&*request.target, request.header("content-encoding")), ("/?query=INSERT%20INTO%20t", "gzip"));
        }
        assert_eq!(server.connection_count(), 1);
    }
}

#[test]
fn body_can_be_an_array_of_objects_with_their_ids() {
    let (daemon, server, _) = start(
        r#"url: "$URL/hook", method: Put, prefix: "[", separator: ",", suffix: "]", id_key: "key", batch_records: 2"#,
    );
    send_texts(&daemon, &["one", "two"]);
    let request = &server.wait_for_requests(1)[0];
    assert_eq!((&*request.method, request.header("content-type")), ("PUT", "application/json"));
    let [one, two]: [Value; 2] = serde_json::from_slice(&request.body).unwrap();
    assert!(one["msg"] == "one" && two["msg"] == "two" && one["key"].as_str() < two["key"].as_str());
}

#[test]
fn stop_sends_the_batch_that_is_not_yet_full() {
    let (mut daemon, _server, table) = start(r#"url: "$URL", batch_wait: "10s""#);
    let sent = relaying::send_through(&daemon, &mut relaying::sender(&daemon), 10);
    daemon.stop();
    counts(table.rows(), &[sent]).assert_exact();
}

#[test]
fn halving_finds_each_line_that_the_server_refuses() {
    let (daemon, _server, table) = start(r#"url: "$URL""#);
    let mut sender = relaying::sender(&daemon);
    // More bad lines come first than a stored record has yet vouched for.
    for (bad, good) in [(40, 1000), (1, 1), (2, 500)] {
        sender.send_raw("<14>app: poison\n".repeat(bad));
        sender.send(good);
    }
    daemon.expect_counters(OUTPUT, [1501, 0, 43]);
    assert_each_once(counts(table.rows(), &[sender.sent()]));
    let letters = dead_letters(&daemon);
    assert_eq!(letters.len(), 43);
    assert!(letters.iter().all(|letter| letter["reason"] == "it answered 400 Bad Request: cannot parse a row"));
}

#[test]
fn server_that_refuses_everything_keeps_the_queue() {
    let (daemon, server, table) = start(r#"url: "$URL", batch_wait: "10ms""#);
    server.answer_with(|_| Reply::with(400, "syntax error in the query"));
    let sent = relaying::sender(&daemon).send(500);
    relaying::wait_for_error(&daemon, OUTPUT, "syntax error in the query");
    daemon.expect_counters(OUTPUT, [0, 500, 0]);
    server.answer_with(table.handler());
    daemon.expect_counters(OUTPUT, [500, 0, 0]);
    assert_each_once(counts(table.rows(), &[sent]));
}

#[test]
fn batch_that_is_too_large_is_halved_and_only_a_lone_line_is_refused() {
    let (daemon, server, table) = start(r#"url: "$URL""#);
    let theirs = table.clone();
    server.answer_with(
        move |request| if request.body.len() > 5000 { Reply::with(413, "") } else { theirs.store(request) },
    );
    let mut sender = relaying::sender(&daemon);
    sender.send_raw(format!("<14>app: {}\n", "x".repeat(5000)));
    let sent = sender.send(300);
    daemon.expect_counters(OUTPUT, [300, 0, 1]);
    assert_each_once(counts(table.rows(), &[sent]));
}

#[test]
fn clickhouses_error_after_a_status_of_200_is_no_success_but_an_echo_of_its_words_is() {
    let (daemon, server, _) = start(r#"url: "$URL", batch_wait: "10ms""#);
    server.answer_with(|_| Reply::with(200, "Code: 241. DB::Exception: Memory limit exceeded"));
    send_texts(&daemon, &["Code: 1. DB::Exception: (at row 1)"]);
    relaying::wait_for_error(&daemon, OUTPUT, "Memory limit exceeded");
    server.answer_with(|request| Reply::with(200, request.text()));
    daemon.expect_counters(OUTPUT, [1, 0, 0]);
}

#[test]
fn reload_repeats_nothing_that_was_stored_behind_a_line_that_waits() {
    let keys = r#"url: "$URL", batch_wait: "10ms""#;
    let (daemon, server, table) = start(keys);
    let theirs = table.clone();
    server
        .answer_with(move |request| if request.text().contains("slow") { Reply::Hang } else { theirs.store(request) });
    let mut sender = Sender::tcp(daemon.port("in"));
    sender.send_raw("<14>app: slow\n");
    server.wait_for_requests(1);
    let sent = sender.send(200);
    daemon.expect_counters(OUTPUT, [200, 1, 0]);
    server.answer_with(table.handler());
    relaying::reload(
        &daemon,
        &config(&format!("Http({keys}, gzip: true)")).replacen('(', r#"(drain_timeout: "1s", "#, 1),
    );
    wait_until("the slow line", || table.rows().len() > 200);
    daemon.expect_counters(OUTPUT, [201, 0, 0]);
    counts(table.rows(), &[sent]).assert_exact();
}
