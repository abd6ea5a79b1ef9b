//! What real devices send, through the daemon. The messages and the expected values are model-written and
//! model-labelled.

use serde_json::Value;

use crate::harness::{Daemon, Sender};

const CASES: &str = include_str!("../../common/syslog/tests/fixtures/model-labelled-messages.jsonl");

fn bytes_of(case: &Value) -> Vec<u8> {
    let Some(hex) = case["input_hex"].as_str() else { return case["input"].as_str().unwrap().into() };
    (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap()).collect()
}

#[test]
fn every_sample_message_is_logged_as_labelled_over_its_own_transport() {
    let daemon = Daemon::start(
        r#"(
        hostname: "box",
        inputs: {
            "udp": Udp(listen: "127.0.0.1:$PORT_in"),
            "tcp": Tcp(listen: "127.0.0.1:$PORT_in"),
            "unix": Unix(path: "$DIR/log.sock"),
        },
        outputs: {"out": (from: ["udp", "tcp", "unix"], to: File(path: "$DIR/out"), format: Json)},
    )"#,
    );
    let instant = |time: &Value| time.as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    for (index, case) in CASES.lines().map(|line| line.parse::<Value>().unwrap()).enumerate() {
        let (mut sender, default_host) = match case["transport"].as_str().unwrap() {
            "udp" => (Sender::udp(daemon.port("in")), "127.0.0.1"),
            "tcp" => (Sender::tcp(daemon.port("in")), "127.0.0.1"),
            _ => (Sender::unix(daemon.path("log.sock")), "box"),
        };
        sender.send_raw(bytes_of(&case));
        let got = &daemon.wait_for_json("out", index + 1)[index];
        assert_eq!(got["input"], case["transport"]);
        for (key, wanted) in case["expect"].as_object().unwrap() {
            let is_right = match key.as_str() {
                "facility" => *wanted == got["pri"].as_u64().unwrap() / 8,
                "severity" => *wanted == got["pri"].as_u64().unwrap() % 8,
                "host" if wanted.is_null() => got["host"] == default_host,
                "time" => instant(wanted) == instant(&got["time"]),
                "msg_contains" => got["msg"].as_str().unwrap().contains(wanted.as_str().unwrap()),
                _ => got[key] == *wanted,
            };
            assert!(is_right, "{}: {key} should be {wanted} in {got}", case["id"]);
        }
    }
    assert_eq!(daemon.lines("out").len(), 46);
}
