//! A record's id: the same everywhere, never another's, and kept in the spool.

use std::collections::HashSet;

use super::{OUTPUT, assert_each_once, config, counts};
use crate::harness::{Bulk, Daemon, Sender, relaying, wait_until};

#[test]
fn templates_filters_and_stores_see_one_id_in_every_model() {
    for model in 1..=6 {
        let mut daemon = Daemon::prepare(&format!(
            r#"(model: {model}, inputs: {{"in": Tcp(listen: "127.0.0.1:$PORT_in")}}, outputs: {{
                "relay": (from: ["in"], filters: [(then: Put("id", "{{id}}"))],
                          to: Elasticsearch(url: "http://127.0.0.1:$PORT_far", index: "logs", requests: 1)),
                "out": (from: ["in"], to: File(path: "$DIR/out"), format: Template("{{id}}")),
            }})"#
        ));
        let bulk = Bulk::start(daemon.port("far"));
        daemon.launch();
        Sender::tcp(daemon.port("in")).send_raw("<14>app: the same\n".repeat(500));
        daemon.expect_counters(OUTPUT, [500, 0, 0]);
        let documents = bulk.state().documents.clone();
        assert!(documents.iter().all(|((_, id), document)| document["fields"]["id"] == **id), "model {model}");
        assert_eq!(Vec::from_iter(documents.into_keys().map(|(_, id)| id)), daemon.wait_for_lines("out", 500));
    }
}

#[test]
fn file_alone_gets_ids_that_differ() {
    let daemon = Daemon::start(&config(r#"File(path: "$DIR/ids"), format: Template("{id}")"#));
    Sender::tcp(daemon.port("in")).send_raw("<14>app: the same\n".repeat(500));
    let ids = HashSet::<String>::from_iter(daemon.wait_for_lines("ids", 500));
    assert!(ids.len() == 500 && ids.iter().all(|id| id.len() == 32 && u128::from_str_radix(id, 16).is_ok()));
}

#[test]
fn message_that_is_emitted_twice_is_stored_twice() {
    let mut daemon = Daemon::prepare(
        r#"(inputs: {"in": Tcp(listen: "127.0.0.1:$PORT_in", filters: [(then: Emit("relay")), (then: Emit("relay"))])},
            outputs: {"relay": (from: ["in"], to: Elasticsearch(url: "http://127.0.0.1:$PORT_far", index: "logs"))})"#,
    );
    let bulk = Bulk::start(daemon.port("far"));
    daemon.launch();
    Sender::tcp(daemon.port("in")).send_raw("<14>app: the same\n".repeat(300));
    daemon.expect_counters(OUTPUT, [600, 0, 0]);
    assert_eq!(bulk.messages().len(), 600);
}

#[test]
fn backlog_of_a_destination_without_ids_gets_them() {
    let daemon = Daemon::start(&relaying::config(relaying::TCP));
    let sent = relaying::send_through(&daemon, &mut relaying::sender(&daemon), 1000);
    relaying::reload(&daemon, &config(r#"Elasticsearch(url: "http://127.0.0.1:$PORT_store", index: "logs")"#));
    let bulk = Bulk::start(daemon.port("store"));
    daemon.expect_counters(OUTPUT, [1000, 0, 0]);
    assert_each_once(counts(bulk.messages(), &[sent]));
}

#[test]
fn spool_that_is_delivered_again_after_a_power_cut_adds_nothing() {
    let mut daemon = Daemon::start(&config(r#"Elasticsearch(url: "$URL", index: "logs"), ring_size: "256KiB""#));
    relaying::send_through(&daemon, &mut relaying::sender(&daemon), 10_000);
    let bulk = Bulk::start(daemon.port("far"));
    let mut taken = 0;
    bulk.judge_with(move |_, _| {
        taken += 1;
        (taken > 4000).then_some((429, "cluster_block_exception"))
    });
    daemon.ctl(&["flush"]).success();
    wait_until("a part of the spool", || bulk.messages().len() == 4000);
    daemon.kill_everything();
    daemon.reboot();
    bulk.judge_with(|_, _| None);
    daemon.launch();
    wait_until("a repeat", || bulk.state().conflicts > 0);
    daemon.wait_for_status("an empty queue", |status| status.output(OUTPUT, "queued_bytes") == 0);
    assert_eq!(counts(bulk.messages(), &[]).repeated, 0);
}
