//! Documents, index names, and answers that are read item by item.

use serde_json::{Value, json};

use super::{OUTPUT, assert_each_once, config, counts, dead_letters, send_texts};
use crate::harness::{Bulk, Daemon, Reply, Sender, Signal, relaying, wait_until};

const USUAL: &str = r#"Elasticsearch(url: "$URL", index: "logs", batch_wait: "10ms")"#;

fn start(to: &str) -> (Daemon, Bulk) {
    let mut daemon = Daemon::prepare(&config(to));
    let bulk = Bulk::start(daemon.port("far"));
    daemon.launch();
    (daemon, bulk)
}

fn send_from(daemon: &Daemon, hosts: &[&str]) {
    let lines = hosts.iter().map(|host| format!("<14>1 - {host} app - - - hello\n"));
    Sender::tcp(daemon.port("in")).send_raw(lines.collect::<String>());
}

#[test]
fn document_is_the_json_format_with_a_timestamp() {
    let mut daemon = Daemon::prepare(
        r#"(inputs: {"in": Tcp(listen: "127.0.0.1:$PORT_in", filters: [(then: Parse(Json))])}, outputs: {
            "relay": (from: ["in"], to: Elasticsearch(url: "http://127.0.0.1:$PORT_far/", index: "Logs-{date}", pipeline: "a b")),
            "out": (from: ["in"], to: File(path: "$DIR/out"), format: Json),
        })"#,
    );
    let bulk = Bulk::start(daemon.port("far"));
    daemon.launch();
    Sender::tcp(daemon.port("in"))
        .send_raw(b"<14>1 2026-03-04T09:15:02.5+01:00 web app - - - {\"n\":1}\n<14>app: \xff\"\n");
    daemon.expect_counters(OUTPUT, [2, 0, 0]);
    let expected = daemon.wait_for_json("out", 2);
    for (((index, _), document), mut line) in bulk.state().documents.iter().zip(expected) {
        assert_eq!(*index, format!("logs-{}", &line["received"].as_str().unwrap()[..10]));
        line["@timestamp"] = line["time"].clone();
        assert_eq!(*document, line);
    }
    assert!(bulk.server.requests()[0].target.ends_with("&pipeline=a%20b"));
}

#[test]
fn other_formats_make_a_document_of_their_own() {
    let stamp = "2026-03-04T09:15:02Z";
    let cases: [(&str, Value); 2] = [
        ("Raw", json!({"@timestamp": stamp, "message": format!("<14>1 {stamp} web app - - - a \"b\"")})),
        (r#"Template("{{\n\"text\": {msg:json_value}\n}}")"#, json!({"text": "a \"b\""})),
    ];
    for (format, expected) in cases {
        let (daemon, bulk) = start(&format!("{USUAL}, format: {format}"));
        Sender::tcp(daemon.port("in")).send_raw(format!("<14>1 {stamp} web app - - - a \"b\"\n"));
        daemon.expect_counters(OUTPUT, [1, 0, 0]);
        assert_eq!(bulk.state().documents[0], expected);
    }
}

#[test]
fn only_the_items_that_failed_are_sent_again() {
    let (daemon, bulk) = start(USUAL);
    let mut seen = 0;
    bulk.judge_with(move |_, _| {
        seen += 1;
        [None, Some((429, "rejected_execution_exception")), None, Some((503, "unavailable_shards_exception")), None]
            [seen % 5]
    });
    let sent = relaying::sender(&daemon).send(3000);
    daemon.expect_counters(OUTPUT, [3000, 0, 0]);
    assert_each_once(counts(bulk.messages(), &[sent]));
    assert_eq!(bulk.state().conflicts, 0);
}

#[test]
fn fault_of_the_index_keeps_the_queue_and_shows_in_the_status() {
    let (daemon, bulk) = start(USUAL);
    let mut sender = relaying::sender(&daemon);
    let faults =
        [(403, "cluster_block_exception"), (429, "cluster_block_exception"), (404, "index_not_found_exception")];
    for (round, fault) in
        (0..).zip(faults.into_iter().chain([(400, "index_closed_exception"), (400, "validation_exception")]))
    {
        bulk.judge_with(move |_, _| Some(fault));
        sender.send(100);
        relaying::wait_for_error(&daemon, OUTPUT, &format!("status {}: {}", fault.0, fault.1));
        daemon.expect_counters(OUTPUT, [100 * round, 100, 0]);
        bulk.judge_with(|_, _| None);
        daemon.expect_counters(OUTPUT, [100 * round + 100, 0, 0]);
        relaying::wait_for_state(&daemon, "ok");
    }
    assert_each_once(counts(bulk.messages(), &[sender.sent()]));
}

#[test]
fn refused_item_becomes_a_dead_letter_and_the_rest_are_stored() {
    let (daemon, bulk) = start(USUAL);
    bulk.judge_with(|_, document| (document["msg"] == "poison").then_some((400, "mapper_parsing_exception")));
    send_texts(&daemon, &["one", "poison", "two"]);
    assert_eq!(daemon.expect_counters(OUTPUT, [2, 0, 1]).output(OUTPUT, "dead_letters"), 1);
    assert_eq!(bulk.messages(), ["one", "two"]);
    assert_eq!(dead_letters(&daemon)[0]["reason"], "status 400: mapper_parsing_exception: in [logs]");
    assert_eq!(bulk.server.requests().iter().filter(|request| request.text().contains("poison")).count(), 1);
}

#[test]
fn answer_that_is_not_about_the_items_stores_nothing() {
    let (daemon, bulk) = start(USUAL);
    send_texts(&daemon, &["first"]);
    daemon.expect_counters(OUTPUT, [1, 0, 0]);
    let answers = [(200, "<html>sign in</html>"), (200, r#"{"errors":true,"items":[]}"#), (400, "no handler found")];
    for (queued, (status, body)) in (1..).zip(answers) {
        bulk.server.answer_with(move |_| Reply::with(status, body));
        send_texts(&daemon, &["next"]);
        relaying::wait_for_error(&daemon, OUTPUT, body);
        daemon.expect_counters(OUTPUT, [1, queued, 0]);
    }
}

#[test]
fn senders_can_name_only_so_many_indexes_and_a_missing_one_stops_no_other() {
    let (daemon, bulk) = start(r#"Elasticsearch(url: "$URL", index: "{host}", max_indexes: 3)"#);
    bulk.judge_with(|index, _| (index == "gone").then_some((404, "index_not_found_exception")));
    send_from(&daemon, &["gone", "Web/1", ".security", "fourth", "WEB/1"]);
    daemon.expect_counters(OUTPUT, [3, 0, 2]);
    assert_eq!(bulk.indexes(), ["web_1", "security", "web_1"]);
    let reasons = dead_letters(&daemon).iter().map(|letter| letter["reason"].to_string()).collect::<String>();
    assert!(reasons.contains("index_not_found_exception") && reasons.contains("`max_indexes`"), "{reasons}");
}

#[test]
fn equal_lines_are_each_stored_once_through_kills_of_every_role() {
    let (mut daemon, bulk) =
        start(r#"Elasticsearch(url: "http://localhost:$PORT_far", index: "logs", batch_size: "64KiB")"#);
    let mut sender = relaying::sender(&daemon);
    for (round, role) in (1..).zip(["reader", "worker", "output", "housekeeping", "everything"]) {
        bulk.state().is_mute = true;
        let known = bulk.state().documents.len();
        sender.send_raw("<14>Mar  4 09:15:02 web app: the same\n".repeat(1000));
        if role == "everything" {
            relaying::send_through(&daemon, &mut sender, 1000);
        } else {
            sender.send(1000);
        }
        wait_until("the store to hold what it has not confirmed", || bulk.state().documents.len() > known);
        bulk.state().is_mute = false;
        if role == "everything" {
            daemon.kill_everything();
            daemon.launch();
        } else {
            daemon.signal(role, Signal::SIGKILL);
            bulk.server.close_connections();
        }
        wait_until("every record", || bulk.state().documents.len() >= 2000 * round);
        daemon.wait_for_status("an empty queue", |status| status.output(OUTPUT, "queued") == 0);
    }
    let counts = counts(bulk.messages(), &[sender.sent()]);
    assert!(counts.other_lines == 5000 && bulk.state().conflicts > 0, "{counts:?}");
    assert_each_once(counts);
}
