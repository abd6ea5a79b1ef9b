//! Loki, against a stand-in that applies the rules and default limits of its documentation.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use serde::Deserialize;
use serde_json::Value;

use super::{OUTPUT, config, counts, dead_letters, send_texts};
use crate::harness::{Daemon, HttpRequest, HttpServer, Reply, Sender, Signal, relaying, wait_until};

type Labels = BTreeMap<String, String>;
/// The time, the line and the metadata.
type Entry = (i64, String, Labels);
const SECOND: i64 = 1_000_000_000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Push {
    streams: Vec<Stream>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Stream {
    stream: Labels,
    values: Vec<Vec<Value>>,
}

/// As in a query, equal entries of a stream are one.
#[derive(Clone, Default)]
struct Loki(Arc<Mutex<BTreeMap<Labels, BTreeSet<Entry>>>>);

impl Loki {
    fn push(&self, request: &HttpRequest) -> Reply {
        assert_eq!((&*request.method, &*request.target), ("POST", "/loki/api/v1/push"));
        assert!(request.header("content-type") == "application/json" && request.body.len() < 6_000_000);
        let (now, mut refused) = (jiff::Timestamp::now().as_nanosecond() as i64, 0);
        let names = regex::Regex::new("^[a-zA-Z_][a-zA-Z0-9_]*$").unwrap();
        for Stream { stream, values } in serde_json::from_slice::<Push>(&request.body).unwrap().streams {
            let is_label =
                |(name, value): (&String, &String)| names.is_match(name) && (1..=2048).contains(&value.len());
            assert!((1..=15).contains(&stream.len()) && stream.iter().all(is_label), "{stream:?}");
            let mut streams = self.0.lock().unwrap();
            let entries = streams.entry(stream).or_default();
            for value in values {
                let (time, line) = (value[0].as_str().unwrap().parse().unwrap(), value[1].as_str().unwrap().to_owned());
                let metadata = value.get(2).map_or_else(Labels::new, |it| Labels::deserialize(it).unwrap());
                let is_in_time = (now - 7 * 86_400 * SECOND..now + 600 * SECOND).contains(&time);
                let is_behind = entries.last().is_some_and(|newest| time < newest.0 - 3600 * SECOND);
                if !is_in_time || is_behind || line.len() > 256_000 || line.contains("poison") {
                    refused += 1;
                } else {
                    entries.insert((time, line, metadata));
                }
            }
        }
        if refused == 0 {
            Reply::with(204, "")
        } else {
            Reply::with(400, format!("total ignored: {refused} for stream"))
        }
    }

    fn lines(&self) -> Vec<String> {
        self.0.lock().unwrap().values().flatten().map(|entry| entry.1.clone()).collect()
    }

    fn streams(&self) -> Vec<String> {
        self.0.lock().unwrap().keys().map(|labels| Vec::from_iter(labels.values().cloned()).join(" ")).collect()
    }
}

fn start(to: &str) -> (Daemon, HttpServer, Loki) {
    let (mut daemon, loki) =
        (Daemon::prepare(&config(to).replacen('(', r#"(max_message_size: "1MiB", "#, 1)), Loki::default());
    let theirs = loki.clone();
    let server = HttpServer::start(daemon.port("far"), move |request| theirs.push(request));
    daemon.launch();
    (daemon, server, loki)
}

#[test]
fn equal_lines_all_stay_and_a_resend_adds_none() {
    let (daemon, server, loki) = start(r#"Loki(url: "$URL", gzip: true), format: Raw"#);
    let theirs = loki.clone();
    server.answer_with(move |request| {
        theirs.push(request);
        Reply::Hang
    });
    let mut sender = relaying::sender(&daemon);
    sender.send_raw("<14>1 1993-01-01T00:00:00Z switch - - - - Failed password\n".repeat(20_000));
    let sent = sender.send(1000);
    wait_until("a push that is not confirmed", || !loki.lines().is_empty());
    let theirs = loki.clone();
    server.answer_with(move |request| theirs.push(request));
    daemon.signal("output.relay", Signal::SIGKILL);
    daemon.expect_counters(OUTPUT, [21_000, 0, 0]);
    let counts = counts(loki.lines(), &[sent]);
    assert_eq!((counts.other_lines, loki.streams()), (20_000, vec!["in syslog".to_owned()]));
    super::assert_each_once(counts);
}

#[test]
fn senders_text_stays_a_labels_value_and_makes_only_so_many_streams() {
    let keys = r#"labels: {"app": "{.app}", "job": "fixed"}, metadata: {"from": "{peer}"}, max_streams: 3"#;
    let (daemon, _server, loki) = start(&format!(r#"Loki(url: "$URL/", {keys}), filters: [(then: Parse(Json))]"#));
    let long = format!(r#"{{"app":"{}"}}"#, "é".repeat(3000));
    send_texts(
        &daemon,
        &[r#"{"app":"a\",\"b\":\"c"}"#, "no fields", &long, r#"{"app":"4"}"#, r#"{"app":"5"}"#, "none"],
    );
    daemon.expect_counters(OUTPUT, [6, 0, 0]);
    assert_eq!(loki.streams(), ["- fixed", r#"a","b":"c fixed"#, "overflow fixed", &("é".repeat(340) + " fixed")]);
    assert!(loki.0.lock().unwrap().values().flatten().all(|entry| entry.2["from"] == "127.0.0.1"));
    daemon.wait_for_stderr("past `max_streams`");
}

#[test]
fn push_that_is_refused_in_part_is_not_repeated_and_is_kept_whole() {
    let (daemon, server, loki) = start(r#"Loki(url: "$URL", batch_records: 3, batch_wait: "10s")"#);
    send_texts(&daemon, &["one", "poison", "two"]);
    daemon.expect_counters(OUTPUT, [0, 0, 3]);
    assert_eq!((loki.lines().len(), server.requests().len()), (2, 1));
    assert!(dead_letters(&daemon)[1]["reason"].as_str().unwrap().contains("total ignored: 1"));
    daemon.ctl(&["dead-letters", "resend", OUTPUT]);
    assert_eq!((loki.lines().len(), server.requests().len()), (2, 2));
}

#[test]
fn line_past_lokis_limit_costs_no_other_and_a_newline_stays_one() {
    let (daemon, _server, loki) = start(r#"Loki(url: "$URL"), format: Template("{msg}")"#);
    Sender::tcp(daemon.port("in")).send_raw(format!("<14>app: {}\n16 <14>app: one\ntwo", "x".repeat(300_000)));
    daemon.expect_counters(OUTPUT, [1, 0, 1]);
    assert_eq!(loki.lines(), ["one\ntwo"]);
}
