//! OTLP, against a receiver that decodes with the published schema.

use std::process::Command;

use serde_json::{Map, Value, json};

use super::{OUTPUT, assert_each_once, config, counts, dead_letters, send_texts};
use crate::harness::{Daemon, Peer, Process, Sender, net, relaying, skip, workspace_root};

fn start(to: &str) -> Option<(Daemon, Process)> {
    let python = || {
        let mut command = Command::new("/usr/bin/python3");
        command.env("PYTHONPATH", Peer::unpacked_root().join("otlp"));
        command
    };
    if skip::without_success(
        python().args(["-c", "import opentelemetry.proto"]),
        "OTLP's schema (run tests/fetch-peers)",
    ) {
        return None;
    }
    let mut daemon = Daemon::prepare(&config(to));
    let (script, port) = (workspace_root().join("tests/outputs/stores/otlp_receiver.py"), daemon.port("far"));
    let receiver =
        Process::spawn(python().arg(script).arg(port.to_string()).arg(daemon.dir()), &daemon.path("otlp.stderr"));
    net::wait_for_tcp(port);
    daemon.launch();
    Some((daemon, receiver))
}

fn attributes(of: &Value) -> Value {
    let pairs = of["attributes"].as_array().unwrap().iter();
    Map::from_iter(pairs.map(|pair| (pair["key"].as_str().unwrap().to_owned(), pair["value"].clone()))).into()
}

#[test]
fn record_has_its_times_severity_resource_and_typed_fields() {
    let to = r#"Otlp(url: "$URL", resource: {"deployment.environment": "test"}), filters: [(then: Parse(Json))]"#;
    let Some((daemon, _receiver)) = start(to) else { return };
    let text = r#"{"n":-7,"x":0.5,"ok":false,"none":null,"list":["a",0],"user":{"name":"é"}}"#;
    let mut sender = Sender::tcp(daemon.port("in"));
    sender.send_raw(format!("<35>1 2026-03-04T09:15:02.5Z web sshd 812 ID7 [a b=\"c\"] {text}\n"));
    let record = daemon.wait_for_json("records", 1).remove(0);
    let string = |text: &str| json!({"stringValue": text});
    assert_eq!(record["timeUnixNano"], "1772615702500000000");
    assert_eq!(
        (&record["severityText"], &record["body"], &record["scope"]),
        (&json!("err"), &string(text), &json!("ringlogd"))
    );
    let resource =
        json!({"deployment.environment": string("test"), "host.name": string("web"), "service.name": string("sshd")});
    assert_eq!(attributes(&record["resource"]), resource);
    let own = attributes(&record);
    let received = i64::from_str_radix(&own["log.record.uid"]["stringValue"].as_str().unwrap()[..16], 16).unwrap();
    assert_eq!(record["observedTimeUnixNano"], format!("{received}000"));
    let expected = json!({
        "log.record.uid": own["log.record.uid"], "client.address": string("127.0.0.1"), "ringlogd.input": string("in"),
        "syslog.facility": string("auth"), "syslog.procid": string("812"), "syslog.msgid": string("ID7"),
        "syslog.structured_data": string("[a b=\"c\"]"),
        "fields.n": {"intValue": "-7"}, "fields.x": {"doubleValue": 0.5}, "fields.ok": {"boolValue": false}, "fields.none": {},
        "fields.list": {"arrayValue": {"values": [string("a"), {"intValue": "0"}]}},
        "fields.user": {"kvlistValue": {"values": [{"key": "name", "value": string("é")}]}},
    });
    assert_eq!(own, expected);

    (0..8).for_each(|severity| {
        sender.send_raw([format!("<{severity}>1 1960-01-01T00:00:00Z h a - - - ").as_bytes(), b"\xff\n"].concat())
    });
    let records = daemon.wait_for_json("records", 9);
    let severities = ["FATAL", "ERROR3", "ERROR2", "ERROR", "WARN", "INFO2", "INFO", "DEBUG"];
    for (record, severity) in records[1..].iter().zip(severities) {
        assert_eq!(
            (&record["severityNumber"], &record["body"]),
            (&json!(format!("SEVERITY_NUMBER_{severity}")), &string("\u{fffd}"))
        );
    }
    assert_eq!(daemon.read("faults"), "");
}

#[test]
fn busy_or_broken_receiver_gets_every_record_later() {
    let Some((daemon, _receiver)) = start(r#"Otlp(url: "$URL/v1/logs", gzip: true)"#) else { return };
    let mut sender = relaying::sender(&daemon);
    for status in [429, 502, 503, 504, 500] {
        daemon.write("answer", &format!("{status} 0"));
        sender.send(200);
        daemon.ctl(&["flush"]).success();
        relaying::wait_for_error(&daemon, OUTPUT, &format!("refused with {status}"));
    }
    daemon.write("answer", "200 0");
    daemon.expect_counters(OUTPUT, [1000, 0, 0]);
    assert_each_once(counts(daemon.lines("records"), &[sender.sent()]));
    assert_eq!(daemon.read("faults"), "");
}

#[test]
fn what_is_rejected_is_counted_and_never_sent_again() {
    let Some((daemon, _receiver)) = start(r#"Otlp(url: "$URL", batch_records: 3, batch_wait: "10s")"#) else { return };
    for (answer, counters, letters) in [("200 1", [2, 0, 1], 0), ("200 3", [2, 0, 4], 3), ("400 0", [2, 0, 7], 6)] {
        daemon.write("answer", answer);
        send_texts(&daemon, &["one", "two", "three"]);
        daemon.expect_counters(OUTPUT, counters);
        assert_eq!(dead_letters(&daemon).len(), letters);
    }
    daemon.wait_for_stderr("rejected 1 records that it does not name: they are too old");
    assert_eq!(dead_letters(&daemon)[5]["reason"], "it answered 400 Bad Request: refused with 400");
    assert_eq!(daemon.lines("requests"), ["200", "200", "400"]);
}
