//! What all stores share: credentials, TLS, wrong addresses, retries and failover.

use std::io::Write;
use std::net::TcpListener;

use super::{OUTPUT, Table, assert_each_once, config, counts, send_texts};
use crate::harness::certificates::Authority;
use crate::harness::net::loopback;
use crate::harness::{Daemon, HttpServer, Reply, relaying, run, wait_until};

const KINDS: [&str; 4] = [r#"Elasticsearch(index: "logs","#, "Otlp(", "Loki(", "Http("];

fn http(keys: &str) -> String {
    config(&format!(r#"Http(batch_wait: "10ms", {keys})"#))
}

#[test]
fn every_store_keeps_its_queue_while_the_setup_is_wrong() {
    for kind in KINDS {
        let daemon = Daemon::start(&config(&format!(r#"{kind} url: "$URL/t0ken?key=t0ken", batch_wait: "10ms")"#)));
        relaying::sender(&daemon).send(50);
        relaying::wait_for_error(&daemon, OUTPUT, "Connection refused");
        let server = HttpServer::start(daemon.port("far"), |_| Reply::Close);
        let cases = [
            (401, "check `auth`"),
            (404, "check the URL"),
            (302, "redirects"),
            (503, "503"),
            (400, "400"),
            (429, "429"),
        ];
        for (status, words) in cases {
            server
                .answer_with(move |_| Reply::Answer(status, "Location: /elsewhere\r\n".into(), b"no\n\x1b[2J".into()));
            daemon.ctl(&["flush"]).success();
            relaying::wait_for_error(&daemon, OUTPUT, words);
            daemon.expect_counters(OUTPUT, [0, 50, 0]);
        }
        let said =
            daemon.status().json.to_string() + &daemon.stderr() + &run(daemon.command().arg("--check")).success();
        assert!(
            !said.contains("t0ken") && !said.contains('\x1b') && said.contains("cannot deliver to http://"),
            "{said}"
        );
        server.answer_with(move |_| Reply::with(200, if kind == "Otlp(" { "" } else { r#"{"errors":false}"# }));
        daemon.ctl(&["flush"]).success();
        daemon.expect_counters(OUTPUT, [50, 0, 0]);
        relaying::wait_for_state(&daemon, "ok");
        assert_eq!(daemon.status().restarts("output"), 0, "{}", daemon.stderr());
    }
}

#[test]
fn credentials_come_from_files_as_people_save_them() {
    let cases = [
        (r#"auth: Basic(username: "me", password_file: "$DIR/secret")"#, "authorization", "Basic bWU6b3BlbiBzZXNhbWU="),
        (r#"auth: Bearer(token_file: "$DIR/secret")"#, "authorization", "Bearer open sesame"),
        (r#"auth: ApiKey(key_file: "$DIR/secret")"#, "authorization", "ApiKey open sesame"),
        (r#"header_files: {"X-Key": "$DIR/secret"}"#, "x-key", "open sesame"),
        (r#"headers: {"Content-Type": "text/plain"}"#, "content-type", "text/plain"),
    ];
    for (keys, name, expected) in cases {
        let mut daemon = Daemon::prepare(&http(&format!(r#"url: "$URL", {keys}"#)));
        daemon.write("secret", "\u{feff}open sesame\r\n\r\n");
        let server = HttpServer::start(daemon.port("far"), Table::default().handler());
        daemon.launch();
        send_texts(&daemon, &["hello"]);
        assert_eq!(server.wait_for_requests(1)[0].header(name), expected);
    }
}

#[test]
fn token_that_is_missing_or_has_expired_is_read_again_with_no_command() {
    let (daemon, table) =
        (Daemon::start(&http(r#"url: "$URL", auth: Bearer(token_file: "$DIR/token")"#)), Table::default());
    let theirs = table.clone();
    let _server = HttpServer::start(daemon.port("far"), move |request| match request.header("authorization") {
        "Bearer fresh" => theirs.store(request),
        _ => Reply::with(401, "token expired"),
    });
    let sent = relaying::sender(&daemon).send(100);
    relaying::wait_for_error(&daemon, OUTPUT, "token: No such file");
    daemon.write("token", "stale\nX-Injected: 1\n");
    relaying::wait_for_error(&daemon, OUTPUT, "must hold one line");
    daemon.write("token", "stale\n");
    relaying::wait_for_error(&daemon, OUTPUT, "token expired");
    daemon.write("token", "fresh\n");
    daemon.expect_counters(OUTPUT, [100, 0, 0]);
    assert_each_once(counts(table.rows(), &[sent]));
    assert!(!daemon.stderr().contains("stale"));
}

#[test]
fn https_checks_the_certificate_and_carries_large_batches() {
    let https =
        |name: &str| http(&format!(r#"url: "https://127.0.0.1:$PORT_far", tls: (ca: "$DIR/ca.pem", name: "{name}")"#));
    let (mut daemon, table) = (Daemon::prepare(&https("other.test")), Table::default());
    Authority::with_usual_files(&daemon);
    let _server = HttpServer::with_tls(daemon.port("far"), &daemon, table.handler());
    daemon.launch();
    let sent = relaying::send_through(&daemon, &mut relaying::sender(&daemon), 10_000);
    relaying::wait_for_error(&daemon, OUTPUT, "certificate");
    relaying::reload(&daemon, &http(r#"url: "$URL""#));
    relaying::wait_for_error(&daemon, OUTPUT, "http://127.0.0.1");
    assert!(table.rows().is_empty());
    relaying::reload(&daemon, &https("server.test"));
    daemon.expect_counters(OUTPUT, [10_000, 0, 0]);
    assert_each_once(counts(table.rows(), &[sent]));
}

#[test]
fn server_of_another_protocol_is_named_as_that() {
    let daemon = Daemon::start(&http(r#"url: "$URL""#));
    let listener = TcpListener::bind(loopback(daemon.port("far"))).unwrap();
    send_texts(&daemon, &["hello"]);
    let greet =
        |mut stream: std::net::TcpStream| stream.write_all(b"SSH-2.0-OpenSSH_9.2\r\n").map(|()| stream).unwrap();
    let _connections = Vec::from_iter(listener.incoming().flatten().take(2).map(greet));
    relaying::wait_for_error(&daemon, OUTPUT, "its answer is not HTTP");
}

#[test]
fn idle_connection_that_the_server_has_closed_is_no_failure() {
    let (daemon, table) = (Daemon::start(&http(r#"url: "$URL", requests: 1"#)), Table::default());
    let (theirs, mut closes) = (table.clone(), true);
    let _server = HttpServer::start(daemon.port("far"), move |request| {
        closes = !closes;
        if closes { Reply::Close } else { theirs.store(request) }
    });
    for count in 1..=4 {
        send_texts(&daemon, &["hello"]);
        assert!(daemon.expect_counters(OUTPUT, [count, 0, 0]).json["outputs"][OUTPUT]["last_error"].is_null());
    }
}

#[test]
fn retry_after_holds_the_next_request_back_until_a_flush() {
    for when in ["600", "Fri, 01 Jan 2100 00:00:00 GMT"] {
        let daemon = Daemon::start(&http(r#"url: "$URL", requests: 1"#));
        let busy = Reply::Answer(429, format!("Retry-After: {when}\r\n"), Vec::new());
        let server = HttpServer::start(daemon.port("far"), move |_| busy.clone());
        send_texts(&daemon, &["hello"]);
        relaying::wait_for_error(&daemon, OUTPUT, "429");
        server.answer_with(Table::default().handler());
        relaying::send_through(&daemon, &mut relaying::sender(&daemon), 5000);
        daemon.expect_counters(OUTPUT, [0, 5001, 0]);
        assert_eq!(server.requests().len(), 1);
        daemon.ctl(&["flush"]).success();
        daemon.expect_counters(OUTPUT, [5001, 0, 0]);
    }
}

#[test]
fn records_go_to_the_next_url_and_return_to_the_first() {
    let daemon = Daemon::start(&http(r#"urls: ["$URL", "http://127.0.0.1:$PORT_spare"], timeout: "2s""#));
    let (first, spare, mut sender) = (Table::default(), Table::default(), relaying::sender(&daemon));
    let _spare = HttpServer::start(daemon.port("spare"), spare.handler());
    sender.send(100);
    daemon.expect_counters(OUTPUT, [100, 0, 0]);
    daemon.wait_for_stderr("failing over to http://127.0.0.1");
    let server = HttpServer::start(daemon.port("far"), first.handler());
    wait_until("the first URL to be used again", || sender.send(1).count > 0 && !first.rows().is_empty());
    daemon.wait_for_stderr("again");
    server.answer_with(|_| Reply::Hang);
    let sent = sender.send(100);
    daemon.expect_counters(OUTPUT, [sent.count, 0, 0]);
    assert_eq!(daemon.status().state_of(OUTPUT), "ok");
    let counts = counts([first.rows(), spare.rows()].concat(), &[sent]);
    assert_eq!((counts.lost, counts.damaged), (0, 0));
}

#[test]
fn mistakes_in_the_config_are_named_with_no_secret() {
    let cases = [
        (r#"Http(url: "localhost:80")"#, "starts with http:// or https://"),
        (r#"Http(url: "http://me:t0ken@host")"#, "auth: Basic"),
        (r#"Http()"#, "either `url` or `urls`"),
        (r#"Http(url: "$URL", tls: (ca: "/ca"))"#, "https://"),
        (r#"Http(url: "$URL", headers: {"Content-Length": "1"})"#, "is set by the daemon"),
        (r#"Http(url: "$URL", headers: {"A": "1\r\nB: 2"})"#, "control character"),
        (r#"Http(url: "$URL", headers: {"authorization": "a"}, auth: Bearer(token_file: "/t"))"#, "given twice"),
        (r#"Http(url: "$URL", requests: 17)"#, "use 1 to 16"),
        (r#"Loki(url: "$URL", labels: {"a-b": "c"})"#, "does not take the name"),
        (r#"Elasticsearch(url: "$URL", index: "{nothing}")"#, "unknown field"),
        (r#"Tcp(address: "far"), dead_letters: (max_size: "1MiB")"#, "refuses no records"),
    ];
    for (to, words) in cases {
        let checked = run(Daemon::prepare(&config(to)).command().arg("--check"));
        let first_line = checked.stderr.lines().next().unwrap_or_default();
        assert!(
            checked.code == 78 && checked.stderr.contains(words) && !first_line.contains("t0ken"),
            "{to}: {checked:?}"
        );
    }
}

#[test]
fn bare_refusal_is_believed_once_the_store_has_taken_a_record() {
    for kind in ["Otlp(", "Loki(", "Http("] {
        let daemon = Daemon::start(&config(&format!(r#"{kind} url: "$URL", batch_records: 1)"#)));
        let is_bad = |body: &[u8]| memchr::memmem::find(body, b"poison").is_some();
        let _server =
            HttpServer::start(daemon.port("far"), move |it| Reply::with(if is_bad(&it.body) { 400 } else { 200 }, ""));
        send_texts(&daemon, &["poison"]);
        relaying::wait_for_error(&daemon, OUTPUT, "waits until the store takes another");
        send_texts(&daemon, &["good"]);
        assert_eq!(daemon.expect_counters(OUTPUT, [1, 0, 1]).output(OUTPUT, "dead_letters"), 1);
        relaying::wait_for_state(&daemon, "ok");
    }
}

#[test]
fn store_that_comes_and_goes_does_not_flood_the_log() {
    let (daemon, mut count) = (Daemon::start(&http(r#"url: "$URL", requests: 1, batch_records: 1"#)), 0);
    let _server = HttpServer::start(daemon.port("far"), move |_| {
        count += 1;
        Reply::with(if count % 3 == 0 { 200 } else { 429 }, format!("busy {count}"))
    });
    relaying::sender(&daemon).send(25);
    daemon.expect_counters(OUTPUT, [25, 0, 0]);
    assert_eq!(daemon.stderr().matches("output relay: ").count(), 20);
}

#[test]
fn batch_with_a_bad_record_at_the_very_start_holds_up_no_later_one() {
    for kind in ["Otlp(", "Loki(", "Http("] {
        let daemon = Daemon::start(&config(&format!(r#"{kind} url: "$URL", batch_records: 100)"#)));
        let is_bad = |body: &[u8]| memchr::memmem::find(body, b"poison").is_some();
        let _server =
            HttpServer::start(daemon.port("far"), move |it| Reply::with(if is_bad(&it.body) { 400 } else { 200 }, ""));
        send_texts(&daemon, &[&["poison"][..], &["good"; 99]].concat().repeat(3));
        daemon.expect_settled(OUTPUT, 300);
        let written = daemon.status().output(OUTPUT, "written");
        send_texts(&daemon, &["good"]);
        daemon.expect_counters(OUTPUT, [written + 1, 0, 300 - written]);
    }
}

#[test]
fn check_warns_of_a_missing_secret_and_of_another_programs_date() {
    let to = r#"Elasticsearch(url: "$URL", index: "logs-%Y.%m.%d", auth: Bearer(token_file: "$DIR/token"))"#;
    let checked = run(Daemon::prepare(&config(to)).command().arg("--check"));
    let said = checked.stderr.clone() + &checked.success();
    assert!(said.contains("/token\"; its records wait") && said.contains("write {date}"), "{said}");
}
