//! The HTTP server: its answers, its limits, and its port.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use super::{LISTEN, get};
use crate::harness::http_client::{read_response, send, try_get};
use crate::harness::net::loopback;
use crate::harness::relaying::reload;
use crate::harness::{Daemon, RINGLOGD, Sender, Signal, TIMEOUT, namespace, procfs, run, signal, usual, wait_until};

fn config(address: &str) -> String {
    usual::config(&format!(r#"metrics: (listen: "{address}"),"#), "Rfc3339")
}

#[test]
fn nothing_is_served_unless_the_config_asks() {
    let daemon = usual::start(r#"metrics: (path: "$DIR/ringlogd.prom"),"#);
    assert!(daemon.status().processes_of("monitor.http").is_empty());
}

#[test]
fn metrics_are_those_of_ringlogctl_at_that_moment() {
    let daemon = usual::start(r#"metrics: (listen: "127.0.0.1:$PORT_http", path: "$DIR/ringlogd.prom"),"#);
    Sender::tcp(daemon.port("in")).send(7);
    daemon.expect_counters("out", [7, 0, 0]);
    let response = get(&daemon, "/metrics");
    assert!(response.body.contains("ringlogd_output_written_total{output=\"out\"} 7\n"), "{response:?}");
    assert!(response.head.contains("Content-Type: text/plain; version=0.0.4"), "{response:?}");
    assert!(response.head.contains(&format!("Content-Length: {}\r", response.body.len())), "{response:?}");
    wait_until("both to agree", || get(&daemon, "/metrics").body == daemon.ctl(&["metrics"]).success());
    daemon.wait_for_text("ringlogd.prom", "ringlogd_up 1");
}

#[test]
fn each_request_gets_its_status() {
    let daemon = usual::start(LISTEN);
    let long = format!("GET /ready HTTP/1.1\r\nCookie: {}\r\n\r\n", "a".repeat(9000));
    let crowded = format!("GET /ready HTTP/1.1\r\n{}\r\n", "A: b\r\n".repeat(65));
    let posted = format!("POST /metrics HTTP/1.1\r\nContent-Length: 20000\r\n\r\n{}", "a".repeat(20_000));
    for (request, code, body) in [
        ("GET /ready HTTP/1.1\r\nHost: a\r\n\r\n", 200, "ready\n"),
        ("GET /ready?from=probe HTTP/1.0\n\n", 200, "ready\n"),
        ("GET http://a:1/ready HTTP/1.1\r\n\r\n", 200, "ready\n"),
        ("HEAD /metrics HTTP/1.1\r\n\r\n", 200, ""),
        ("HEAD /other HTTP/1.1\r\n\r\n", 404, ""),
        ("GET / HTTP/1.1\r\n\r\n", 404, "there are /metrics and /ready\n"),
        (&posted, 405, "use GET or HEAD\n"),
        ("<13>Mar  4 09:15:02 host app: a message\n", 400, "this port speaks plain HTTP/1.1\n"),
        ("\x16\x03\x01", 400, "this port speaks plain HTTP/1.1\n"),
        (&long, 431, "a request may have 8192 bytes and 64 headers\n"),
        (&crowded, 431, "a request may have 8192 bytes and 64 headers\n"),
    ] {
        let response = read_response(send(daemon.port("http"), request.as_bytes()).unwrap()).unwrap();
        assert_eq!((response.code, &*response.body), (code, body), "{request:.60}");
        assert_eq!(response.head.contains("Allow: GET, HEAD"), code == 405);
    }
    assert_eq!(daemon.status().restarts("monitor"), 0);
}

#[test]
fn request_may_come_in_pieces() {
    let daemon = usual::start(LISTEN);
    let mut stream = send(daemon.port("http"), b"GET /rea").unwrap();
    assert_eq!(get(&daemon, "/ready").code, 200);
    stream.write_all(b"dy HTTP/1.1\r\n\r\n").unwrap();
    assert_eq!(read_response(stream).unwrap().body, "ready\n");
}

#[test]
fn slow_clients_stop_nothing_and_are_closed() {
    let daemon = usual::start(LISTEN);
    let slow = Vec::from_iter((0..300).map(|_| send(daemon.port("http"), b"GET /metr").unwrap()));
    assert_eq!(get(&daemon, "/ready").code, 200);
    assert!(procfs::descriptors(daemon.pids("monitor.http")[0]).len() < 128 + 16);
    daemon.expect_exactly("out", &[Sender::tcp(daemon.port("in")).send(100)]);
    for mut stream in slow {
        stream.set_read_timeout(Some(TIMEOUT)).unwrap();
        let outcome = stream.read_to_end(&mut Vec::new()).map_err(|error| error.kind());
        assert!(matches!(outcome, Ok(0) | Err(std::io::ErrorKind::ConnectionReset)), "{outcome:?}");
    }
}

#[test]
fn request_waits_in_the_port_for_the_successor_of_a_killed_server() {
    let daemon = usual::start(&format!("{LISTEN} {}", usual::LENIENT));
    let server = daemon.signal("monitor.http", Signal::SIGSTOP)[0];
    let stream = send(daemon.port("http"), b"GET /ready HTTP/1.1\r\n\r\n").unwrap();
    signal(server, Signal::SIGKILL);
    assert_eq!(read_response(stream).unwrap().code, 200);
}

#[test]
fn every_probe_succeeds_through_reloads_and_upgrades() {
    let mut daemon = Daemon::prepare(&usual::config(LISTEN, "Rfc3339"));
    daemon.install(RINGLOGD);
    daemon.launch();
    let port = daemon.port("http");
    std::thread::scope(|scope| {
        let changes = scope.spawn(|| {
            for model in [4, 6, 1, 6] {
                reload(&daemon, &usual::config(&format!("{LISTEN} model: {model},"), "Json"));
                daemon.ctl(&["upgrade"]).success();
            }
        });
        while !changes.is_finished() {
            assert_eq!(try_get(port, "/ready").unwrap().body, "ready\n");
        }
    });
    assert_eq!(daemon.stderr().matches("upgraded in place").count(), 4);
}

#[test]
fn reload_opens_moves_and_closes_the_port() {
    let daemon = usual::start("");
    let is_closed = |name| TcpStream::connect(loopback(daemon.port(name))).is_err();
    reload(&daemon, &config("127.0.0.1:$PORT_old"));
    assert_eq!(try_get(daemon.port("old"), "/ready").unwrap().code, 200);
    reload(&daemon, &config("127.0.0.1:$PORT_http"));
    assert_eq!(get(&daemon, "/ready").code, 200);
    wait_until("the old port to close", || is_closed("old"));
    reload(&daemon, &usual::config("", "Rfc3339"));
    wait_until("the new port to close", || is_closed("http"));
}

#[test]
fn reload_widens_the_address_or_else_keeps_the_old_one() {
    namespace::private(|| {
        let daemon = usual::start(LISTEN);
        let other = TcpListener::bind(("127.0.0.2", daemon.port("http"))).unwrap();
        daemon.set_config(&config("0.0.0.0:$PORT_http"));
        let refused = daemon.ctl(&["reload"]);
        assert!(refused.code == 1 && refused.stderr.contains("metrics: cannot listen on 0.0.0.0"), "{refused:?}");
        assert_eq!(get(&daemon, "/ready").code, 200);
        drop(other);
        daemon.ctl(&["reload"]).success();
        TcpStream::connect(("127.0.0.3", daemon.port("http"))).unwrap();
        assert_eq!(get(&daemon, "/ready").code, 200);
    });
}

#[test]
fn low_port_can_be_moved_only_by_a_daemon_that_started_with_one() {
    namespace::private(|| {
        let daemon = Daemon::start(&config("127.0.0.1:80"));
        reload(&daemon, &config("127.0.0.1:81"));
        assert_eq!(try_get(81, "/ready").unwrap().code, 200);
        let daemon = usual::start(LISTEN);
        daemon.set_config(&config("127.0.0.1:82"));
        assert!(daemon.ctl(&["reload"]).stderr.contains("metrics: a port below 1024 needs CAP_NET_BIND_SERVICE"));
    });
}

#[test]
fn port_of_another_program_fails_the_start() {
    let daemon = Daemon::prepare(&usual::config(LISTEN, "Rfc3339"));
    let _other = TcpListener::bind(loopback(daemon.port("http"))).unwrap();
    let failed = run(daemon.command().arg("--foreground"));
    assert!(failed.code != 0 && failed.stderr.contains("metrics: cannot listen on 127.0.0.1"), "{failed:?}");
}

#[test]
fn senseless_settings_are_refused_with_the_cause() {
    for (keys, cause) in [
        ("", "neither where to serve them nor where to write them"),
        (r#"listen: "localhost:9514""#, "names are not looked up here"),
        (r#"listen: "127.0.0.1:0""#, "is not an IP address and a port"),
        (r#"listen: "0.0.0.0:$PORT_in""#, "give the metrics a port of their own"),
        (r#"listen: "127.0.0.1:9514", interval: "5s""#, "`interval` is for the file"),
    ] {
        let daemon = Daemon::prepare(&usual::config(&format!("metrics: ({keys}),"), "Rfc3339"));
        let refused = run(daemon.command().arg("--check"));
        assert!(refused.code == 78 && refused.stderr.contains(cause), "{keys}: {refused:?}");
    }
}
