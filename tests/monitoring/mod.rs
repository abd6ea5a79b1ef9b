//! `/metrics`, `/ready`, the ages of queues, the alert rules and the table of senders.

mod ages;
mod http;
mod prometheus;
mod readiness;
mod senders;

use std::io::{self, Read, Write};
use std::net::TcpStream;

use crate::harness::net::loopback;
use crate::harness::{Daemon, TIMEOUT, wait_for};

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

#[derive(Debug)]
struct Response {
    code: u16,
    head: String,
    body: String,
}

fn read_response(mut stream: TcpStream) -> io::Result<Response> {
    let mut text = String::new();
    stream.set_read_timeout(Some(TIMEOUT)).and_then(|()| stream.read_to_string(&mut text))?;
    let (head, body) = text.split_once("\r\n\r\n").ok_or(io::ErrorKind::UnexpectedEof)?;
    Ok(Response { code: head[9..12].parse().unwrap(), head: head.to_owned(), body: body.to_owned() })
}

fn send(port: u16, request: &[u8]) -> io::Result<TcpStream> {
    let mut stream = TcpStream::connect(loopback(port))?;
    stream.write_all(request).map(|()| stream)
}

fn try_get(port: u16, path: &str) -> io::Result<Response> {
    read_response(send(port, format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())?)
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
