//! The HTTP outputs of rsyslog and syslog-ng: the real daemon and ringlogd get one config, and must send the same.
//!
//! Debian does not package omhttp, so its requests are compared with what its source says.

use std::process::Command;

use serde_json::{Value, json};

use crate::harness::certificates::Authority;
use crate::harness::{
    Daemon, HttpRequest, HttpServer, Peer, RINGLOGCTL, Reply, Scratch, Sender, net, run, skip, wait_for,
};

const MESSAGES: [&str; 4] = [
    "<134>1 2024-03-04T09:15:02+01:00 Web1 app 812 - - plain text",
    r#"<11>1 2024-03-05T23:59:59.25Z web2 app - ID7 [a@1 k="v"] "quoted" back\slash /slash {brace}"#,
    "<30>1 2025-01-01T00:00:00-05:00 web2 app 1 - - Zürich €",
    "<30>1 2025-01-01T00:00:00-05:00 web2 app 1 - - Zürich €",
];
const SECRET: &str = "s3cr3t";
/// `me:s3cr3t`.
const BASIC: &str = "Basic bWU6czNjcjN0";

fn config(peer: Peer, rest: &str) -> String {
    match peer {
        Peer::Rsyslog => format!(
            r#"global(net.enableDNS="off") module(load="imptcp") module(load="omelasticsearch")
            input(type="imptcp" address="127.0.0.1" port="$PORT_in" ruleset="out")
            template(name="daily" type="string" string="logs-%hostname:::lowercase%-%timereported:1:10:date-rfc3339%")
            template(name="short" type="string" string="{{\"host\":\"%hostname%\"}}")
            template(name="fields" type="list" option.jsonf="on") {{
                property(outname="@timestamp" name="timereported" dateFormat="rfc3339" format="jsonf")
                property(outname="message" name="msg" format="jsonf")
            }}
            ruleset(name="out") {{ action({rest}) }}"#
        ),
        Peer::SyslogNg => format!(
            r#"options {{ use-dns(no); keep-hostname(yes); }};
            source in {{ network(ip("127.0.0.1") port($PORT_in) flags(syslog-protocol)); }};
            destination out {{ {rest}; }};
            log {{ source(in); destination(out); }};"#
        ),
    }
}

fn prepare(peer: Peer, rest: &str) -> Daemon {
    let version = if peer == Peer::SyslogNg { "@version: 3.38\n" } else { "" };
    let mut daemon = Daemon::prepare(&format!("{version}{}", config(peer, rest)));
    daemon.extra_args = vec!["--dialect".into(), peer.name().into()];
    daemon
}

fn convert(peer: Peer, daemon: &Daemon) -> String {
    run(Command::new(RINGLOGCTL).args(["convert", "--dialect", peer.name()]).arg(&daemon.config_path)).success()
}

fn accept(_: &HttpRequest) -> Reply {
    Reply::with(200, r#"{"errors":false,"items":[]}"#)
}

fn send(scratch: &Scratch) {
    net::wait_for_tcp(scratch.port("in"));
    Sender::tcp(scratch.port("in")).send_raw(MESSAGES.join("\n") + "\n");
}

/// Sends the messages, and waits until `read` has made `count` things of the requests.
fn received(scratch: &Scratch, count: usize, read: fn(&HttpRequest) -> Vec<Value>) -> Vec<Value> {
    let server = HttpServer::start(scratch.port("store"), accept);
    send(scratch);
    wait_for("every message", || {
        let requests = server.requests().into_iter().filter(|request| !request.target.contains("_cat/health"));
        Some(Vec::from_iter(requests.flat_map(|request| read(&request)))).filter(|all| all.len() >= count)
    })
}

/// Runs the config, and then its conversion with the one secret in the files that it names.
#[track_caller]
fn from_ringlogd(peer: Peer, rest: &str, count: usize, read: fn(&HttpRequest) -> Vec<Value>) -> Vec<Value> {
    let mut daemon = prepare(peer, rest);
    daemon.launch();
    let original = received(&daemon, count, read);
    let ron = convert(peer, &daemon);
    let mut converted = Daemon::prepare("");
    let mut text = ron.replace("/etc/ringlogd/secrets", "$DIR");
    for name in ["in", "store"] {
        text = text.replace(&format!(":{}", daemon.port(name)), &format!(":$PORT_{name}"));
    }
    for name in text.split("\"$DIR/").skip(1).filter_map(|rest| rest.split('"').next()) {
        converted.write(name, SECRET);
    }
    converted.set_config(&text);
    converted.launch();
    assert_eq!(received(&converted, count, read), original, "the RON, and then the original: {ron}");
    original
}

/// Returns what all gave, or None if the peer is missing.
#[track_caller]
fn same_from_each(peer: Peer, rest: &str, count: usize, read: fn(&HttpRequest) -> Vec<Value>) -> Option<Vec<Value>> {
    let library = Peer::unpacked_root().join("scl/usr/share/syslog-ng/include/scl/elasticsearch/elastic-http.conf");
    if skip::without_peer(peer) || skip::unless(library.exists(), "the peers' HTTP modules, from tests/fetch-peers") {
        return None;
    }
    let scratch = Scratch::new();
    let include = if peer == Peer::SyslogNg { format!("@include {library:?}\n") } else { String::new() };
    let _process = peer.start(&scratch, &(include + &config(peer, rest)));
    let expected = received(&scratch, count, read);
    assert_eq!(from_ringlogd(peer, rest, count, read), expected, "ringlogd, and then {}", peer.name());
    Some(expected)
}

/// Each document's bytes, with its index, pipeline and credentials. Its time of receipt is left out.
fn documents(request: &HttpRequest) -> Vec<Value> {
    let (path, query) = request.target.split_once('?').unwrap_or((&request.target, ""));
    let lines = Vec::from_iter(request.text().lines().filter(|line| !line.is_empty()));
    let document = |action: &Value, text: &str| {
        let in_query = query.split('&').find_map(|pair| pair.strip_prefix("pipeline="));
        let (pipeline, text) = (action["pipeline"].as_str().or(in_query), text.split("timegenerated").next());
        json!([action["_index"], pipeline, request.header("authorization"), text])
    };
    if !path.ends_with("/_bulk") {
        return vec![document(&json!({"_index": path.split('/').nth(1)}), lines[0])];
    }
    let read = |pair: &[&str]| {
        let action: Value = serde_json::from_str(pair[0]).unwrap();
        assert!(action["create"].get("_type").is_none(), "{action}");
        document(action.get("create").unwrap_or(&action["index"]), pair[1])
    };
    lines.chunks(2).map(read).collect()
}

fn whole(request: &HttpRequest) -> Vec<Value> {
    let headers = ["content-type", "authorization", "x-api-key"].map(|name| request.header(name));
    vec![json!([request.method, request.target, headers, request.text()])]
}

#[test]
fn omelasticsearch_has_rsyslogs_default_index_and_document() {
    let action = r#"type="omelasticsearch" server="127.0.0.1" serverport="$PORT_store""#;
    let Some(sent) = same_from_each(Peer::Rsyslog, action, 4, documents) else { return };
    assert_eq!(sent[0][0], "system");
    assert!(sent[0][3].as_str().unwrap().starts_with(r#"{"message":"plain text","fromhost":"Web1","#), "{sent:?}");
}

#[test]
fn omelasticsearch_in_bulk_takes_its_index_from_a_template_and_limits_no_rate() {
    let action = r#"type="omelasticsearch" server=["http://127.0.0.1:$PORT_store/"] template="fields" bulkmode="on"
        searchIndex="daily" dynSearchIndex="on" searchType="events" pipelineName="geo" uid="me" pwd="s3cr3t"
        errorFile="$DIR/errors" maxbytes="100m" queue.type="linkedlist" action.resumeretrycount="-1"
        retryfailures="on" ratelimit.interval="600" ratelimit.burst="1""#;
    let Some(sent) = same_from_each(Peer::Rsyslog, action, 4, documents) else { return };
    assert_eq!(sent[0].as_array().unwrap()[..3], ["logs-web1-2024-03-04", "geo", BASIC]);
}

#[test]
fn elasticsearch_http_sends_syslog_ngs_documents() {
    let usual = r#"index("logs-${YEAR}.${MONTH}") type("") user("me") password("s3cr3t")"#;
    let own = r#"index("$(lowercase $HOST)") type("_doc") custom-id("$HOST$MSGID") time-zone("UTC")
        template("$(format-json --scope rfc5424 --key .SDATA.* --rekey .* --shift 1 @timestamp=${ISODATE})")"#;
    for (options, index) in [(usual, "logs-2024.03"), (own, "web1")] {
        let driver = format!(r#"elasticsearch-http(url("http://127.0.0.1:$PORT_store/_bulk") workers(1) {options})"#);
        let Some(sent) = same_from_each(Peer::SyslogNg, &driver, 4, documents) else { return };
        assert_eq!(sent[0][0], index);
    }
}

#[test]
fn http_sends_syslog_ngs_requests() {
    let url = r#"url("http://127.0.0.1:$PORT_store/in?a=b%20c")"#;
    let array = r#"batch-lines(2) batch-timeout(9000) body-prefix("[") delimiter(",") body-suffix("]") method("PUT")
        body("$(format-json host=$HOST text=$MSG)") headers("Content-Type: application/json", "X-Api-Key: s3cr3t")"#;
    let lines = r#"batch-lines(4) batch-timeout(9000) body("{\"index\":{}}\n$ISODATE $MSG\n") delimiter("")"#;
    let drivers = [
        (format!("http({url})"), 4),
        (r#"http(url("me:s3cr%33t@127.0.0.1:$PORT_store") body("$HOST\n") body-prefix("<"))"#.to_owned(), 4),
        (format!("http({url} {array})"), 2),
        (format!(r#"http({url} {lines} headers("Connection: keep-alive"))"#), 1),
    ];
    for (driver, requests) in drivers {
        same_from_each(Peer::SyslogNg, &driver, requests, whole);
    }
}

#[test]
fn omhttp_has_each_batch_format() {
    let json = "application/json; charset=utf-8";
    let formats = [
        ("", json, "A", 4),
        (r#"batch="on""#, "text/plain", "A\nB", 2),
        (r#"batch="on" batch.format="jsonarray" compress="on""#, json, "[A,B]", 2),
        (r#"batch="on" batch.format="lokirest" httpcontenttype="a/b""#, "a/b", r#"{"streams":[A,B]}"#, 2),
        (
            r#"batch="on" batch.format="kafkarest""#,
            "application/vnd.kafka.v1+json",
            r#"{"records":[{"value":A},{"value":B}]}"#,
            2,
        ),
    ];
    for (batch, content_type, body, requests) in formats {
        let action = format!(
            r#"type="omhttp" server="127.0.0.1" serverport="$PORT_store" usehttps="off" restpath="a/b" template="short"
            uid="me" pwd="s3cr3t" httpheaderkey="X-Api-Key" httpheadervalue="s3cr3t" batch.maxsize="2" {batch}"#
        );
        let body = body.replace('A', r#"{"host":"Web1"}"#).replace('B', r#"{"host":"web2"}"#);
        let sent = from_ringlogd(Peer::Rsyslog, &action, requests, whole);
        assert_eq!(sent[0], json!(["POST", "/a/b", [content_type, BASIC, SECRET], body]));
    }
}

#[test]
fn a_server_is_verified_whatever_the_config_says() {
    let outputs = [
        (Peer::Rsyslog, r#"type="omhttp" server="127.0.0.1:$PORT_store" allowunsignedcerts="on" tls.cacert="$DIR/CA""#),
        (Peer::SyslogNg, r#"http(url("https://127.0.0.1:$PORT_store") tls(peer-verify(no) ca-file("$DIR/CA")))"#),
    ];
    for (peer, output) in outputs {
        let mut daemon = prepare(peer, output);
        let address = rcgen::SanType::IpAddress(net::loopback(0).ip());
        Authority::new(&daemon, "ca").issue(&daemon, "server", |it| it.subject_alt_names.push(address));
        Authority::new(&daemon, "stranger");
        daemon.write("CA", &daemon.read("stranger.pem"));
        let server = HttpServer::with_tls(daemon.port("store"), &daemon, accept);
        daemon.launch();
        send(&daemon);
        daemon.wait_for_stderr("always verified");
        daemon.wait_for_stderr("not signed by a trusted authority");
        assert!(server.requests().is_empty());
        daemon.write("CA", &daemon.read("ca.pem"));
        daemon.restart();
        server.wait_for_requests(4);
    }
}

#[test]
fn a_token_in_a_url_reaches_a_converted_config_only_through_the_environment() {
    for (key, path) in [("url", "/hooks/s3cr3t-0123456789"), ("urls", "/in?a=1&token=s3cr3t")] {
        let standby = if key == "urls" { r#""http://127.0.0.1:$PORT_standby/""# } else { "" };
        let mut daemon =
            prepare(Peer::SyslogNg, &format!(r#"http(url("http://127.0.0.1:$PORT_store{path}" {standby}))"#));
        let ron = convert(Peer::SyslogNg, &daemon);
        assert!(!ron.contains(SECRET) && ron.contains(&format!("{key}: ")), "{ron}");
        daemon.set_config(&ron);
        daemon.extra_args.clear();
        daemon.environment.push(("RINGLOGD_URL_PATH_1".into(), path.into()));
        let server = HttpServer::start(daemon.port("store"), accept);
        daemon.launch();
        send(&daemon);
        assert_eq!(server.wait_for_requests(1)[0].target, path);
    }
}

#[test]
fn a_secret_in_the_config_outlives_an_upgrade_and_is_never_shown() {
    let outputs = [
        (Peer::Rsyslog, r#"type="omelasticsearch" server="127.0.0.1:$PORT_store" uid="me" pwd="s3cr3t" "#, BASIC),
        (Peer::Rsyslog, r#"type="omelasticsearch" server="127.0.0.1:$PORT_store" apikey="s3cr3t" "#, "ApiKey s3cr3t"),
        (Peer::SyslogNg, r#"opensearch(url("http://me:s3cr3t@127.0.0.1:$PORT_store") index(a) )"#, BASIC),
        (Peer::SyslogNg, r#"http(url("127.0.0.1:$PORT_store") headers("Authorization: A s3cr3t") )"#, "A s3cr3t"),
    ];
    for (peer, output, authorization) in outputs {
        let mut daemon = prepare(peer, output);
        let server = HttpServer::start(daemon.port("store"), |_| Reply::with(401, "who is that?"));
        daemon.launch();
        daemon.ctl(&["upgrade"]).success();
        send(&daemon);
        assert_eq!(server.wait_for_requests(1)[0].header("authorization"), authorization);
        daemon.wait_for_stderr("who is that?");
        let check = |daemon: &Daemon| run(daemon.command().arg("--check"));
        let (passed, ron) = (check(&daemon), convert(peer, &daemon));
        assert!(passed.code == 0 && ron.contains(r#"put it into "/etc/ringlogd/secrets/"#), "{ron}");
        let unknown = if peer == Peer::Rsyslog { r#"bad="1""# } else { "bad(1)" };
        let (start, end) = output.rsplit_once(' ').unwrap();
        let refused = check(&prepare(peer, &format!("{start} {unknown}{end}"))).stderr;
        assert!(refused.contains(unknown), "{refused}");
        let status = [&["status"][..], &["status", "--json"]].map(|words| daemon.ctl(words).stdout);
        for shown in [passed.stdout, passed.stderr, ron, refused, daemon.stderr(), status.concat()] {
            assert!(!shown.contains(SECRET) && !shown.contains(&BASIC[6..]), "{shown}");
        }
    }
}
