//! The six formats, as they stand in a file.

use serde_json::json;

use crate::harness::{Daemon, Sender, usual};

const FORMATS: [&str; 6] = ["Traditional", "Rfc3339", "Rfc3164", "Rfc5424", "Raw", "Json"];
const MESSAGE: &str = r#"<38>1 2026-03-04T09:15:02.123456+01:00 host sshd 812 LOGIN [who@32473 ip="a" ip="b"] text"#;

/// Each format goes to the file of its own name. The daemon's zone is the message's, an hour east of UTC.
fn start() -> Daemon {
    let outputs =
        FORMATS.map(|name| format!(r#""{name}": (from: ["in"], to: File(path: "$DIR/{name}"), format: {name})"#));
    let inputs = r#"{"in": Udp(listen: "127.0.0.1:$PORT_in")}"#;
    let mut daemon = Daemon::prepare(&format!("(inputs: {inputs}, outputs: {{{}}})", outputs.join(", ")));
    daemon.environment.push(("TZ".into(), "CET-1".into()));
    daemon.launch();
    daemon
}

#[test]
fn text_formats_match_the_manual() {
    let daemon = start();
    Sender::udp(daemon.port("in")).send_raw(MESSAGE);
    let line = |format| daemon.wait_for_lines(format, 1).concat();
    assert_eq!(line("Traditional"), "Mar  4 09:15:02 host sshd[812]: text");
    assert_eq!(line("Rfc3339"), "2026-03-04T09:15:02.123456+01:00 host sshd[812]: text");
    assert_eq!(line("Rfc3164"), "<38>Mar  4 09:15:02 host sshd[812]: text");
    assert_eq!(line("Rfc5424"), MESSAGE);
    assert_eq!(line("Raw"), MESSAGE);
}

#[test]
fn json_has_every_key() {
    let daemon = start();
    let before = jiff::Timestamp::now() - jiff::SignedDuration::from_secs(1);
    Sender::udp(daemon.port("in")).send_raw(MESSAGE);
    let record = &daemon.wait_for_json("Json", 1)[0];
    let expected = json!({
        "time": "2026-03-04T09:15:02.123456+01:00", "pri": 38, "facility": "auth", "severity": "info",
        "host": "host", "app": "sshd", "pid": "812", "msgid": "LOGIN", "sd": {"who@32473": {"ip": ["a", "b"]}},
        "msg": "text", "truncated": false, "input": "in", "peer": "127.0.0.1", "sender": null,
    });
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(record.get(key), Some(value), "{key}");
    }
    let received: jiff::Timestamp = record["received"].as_str().unwrap().parse().unwrap();
    assert!((before..=jiff::Timestamp::now()).contains(&received), "received at {received}");
}

#[test]
fn message_stays_one_line_in_every_format() {
    let daemon = start();
    Sender::udp(daemon.port("in")).send_raw(b"<13>Mar  4 09:15:02 host app: one\ntwo\tthree\x1b[0m \xff\r\n\0");
    for format in &FORMATS[..5] {
        let lines = daemon.wait_for_lines(format, 1);
        assert!(lines.len() == 1 && lines[0].contains("one#012two\tthree#033[0m "), "{format}: {lines:?}");
        assert!(!lines[0].contains("#015") && !lines[0].contains("#000"), "{format} kept the line end: {lines:?}");
    }
    assert_eq!(daemon.wait_for_json("Json", 1)[0]["msg"], "one\ntwo\tthree\x1b[0m \u{fffd}");
}

#[test]
fn message_that_fits_no_standard_is_kept_whole() {
    let daemon = usual::start_json();
    let text = "<999>>> not syslog at all";
    Sender::udp(daemon.port("in")).send_raw(text);
    let record = &daemon.wait_for_json("out", 1)[0];
    assert_eq!([&record["msg"], &record["pri"], &record["host"]], [&json!(text), &json!(13), &json!("127.0.0.1")]);
    assert_eq!(record["time"], record["received"]);
}

#[test]
fn local_message_gets_this_machines_name_unless_told_to_keep_its_own() {
    let daemon = Daemon::start(
        r#"(
            hostname: "here",
            inputs: {"plain": Unix(path: "$DIR/plain"), "jail": Unix(path: "$DIR/jail", keep_hostname: true)},
            outputs: {"out": (from: ["plain", "jail"], to: File(path: "$DIR/out"), format: Json)},
        )"#,
    );
    for (index, (socket, host)) in [("plain", "here"), ("jail", "host")].into_iter().enumerate() {
        Sender::unix(daemon.path(socket)).send_raw(MESSAGE);
        assert_eq!(daemon.wait_for_json("out", index + 1)[index]["host"], host);
    }
}
