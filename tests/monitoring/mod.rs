//! `/metrics`, `/ready`, the ages of queues, the alert rules and the table of senders.

mod ages;
mod http;
mod prometheus;
mod readiness;
mod senders;

use crate::harness::http_client::{Response, try_get};
use crate::harness::{Daemon, wait_for};

const LISTEN: &str = r#"metrics: (listen: "127.0.0.1:$PORT_http"),"#;

/// The TCP input `in` goes to the file `out`, and to the output `relay` on the port `far`, where nothing listens yet.
fn with_relay(settings: &str, keys: &str) -> String {
    format!(
        r#"({LISTEN} {settings}
            inputs: {{"in": Tcp(listen: "127.0.0.1:$PORT_in")}},
            outputs: {{
                "relay": (from: ["in"], to: Tcp(address: "127.0.0.1:$PORT_far"), ring_size: "256KiB", {keys}),
                "out": (from: ["in"], to: File(path: "$DIR/out")),
            }},
        )"#
    )
}

#[track_caller]
fn get(daemon: &Daemon, path: &str) -> Response {
    try_get(daemon.port("http"), path).unwrap()
}

/// Returns the body.
#[track_caller]
fn wait_for_readiness(daemon: &Daemon, code: u16, words: &str) -> String {
    let is_expected = |response: &Response| response.code == code && response.body.contains(words);
    wait_for(&format!("/ready to give {code} with {words:?}"), || {
        try_get(daemon.port("http"), "/ready").ok().filter(is_expected)
    })
    .body
}
