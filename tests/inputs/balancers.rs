//! The PROXY protocol: whose header is believed, whom the limits then apply to, and what survives a reader.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::{Command, Stdio};

use crate::harness::certificates::{Authority, tls_client};
use crate::harness::net::{self, connect_from};
use crate::harness::relaying::reload;
use crate::harness::{Daemon, Load, Peer, Process, Sender, Signal, retry_interrupted, skip, wait_until};

const BALANCER: &str = "127.0.0.2";
const LISTED: &str = r#"proxy_from: ["127.0.0.2"],"#;
const TLS: &str = r#"tls: (certificate: "$DIR/server.pem", key: "$DIR/server.key"),"#;
const SIGNATURE: &[u8] = b"\r\n\r\n\0\r\nQUIT\n";
const RELP_HELLO: &[u8] = b"1 open 15 commands=syslog\n2 syslog 14 <13>app: hello\n";

/// The inputs `tcp`, `tls` and `relp` all have `keys`.
fn config(settings: &str, keys: &str) -> String {
    format!(
        r#"({settings} inputs: {{
            "tcp": Tcp(listen: "127.0.0.1:$PORT_tcp", {keys}),
            "tls": Tcp(listen: "127.0.0.1:$PORT_tls", {TLS} {keys}),
            "relp": Relp(listen: "127.0.0.1:$PORT_relp", {keys}),
        }}, outputs: {{
            "out": (from: ["tcp", "tls", "relp"], to: File(path: "$DIR/out"), format: Template("{{peer}} {{msg}}")),
        }})"#
    )
}

fn start(config: &str) -> Daemon {
    let mut daemon = Daemon::prepare(config);
    Authority::with_usual_files(&daemon);
    daemon.launch();
    daemon
}

fn v1(client: &str) -> Vec<u8> {
    format!("PROXY TCP4 {client} 10.0.0.1 40000 601\r\n").into_bytes()
}

/// It has an extension after the addresses.
fn v2(client: [u8; 4]) -> Vec<u8> {
    [SIGNATURE, &[0x21, 0x11, 0, 17], &client, &[10, 0, 0, 1, 156, 64, 2, 89], &[4, 0, 2, b'\n', b'<']].concat()
}

fn send(daemon: &Daemon, input: &str, from: &str, parts: &[&[u8]]) -> TcpStream {
    let mut stream = connect_from(from, daemon.port(input));
    stream.write_all(&parts.concat()).unwrap();
    stream
}

#[track_caller]
fn expect_closed(mut stream: TcpStream) {
    let outcome = retry_interrupted(|| stream.read(&mut [0])).map_err(|error| error.kind());
    assert!(matches!(outcome, Ok(0) | Err(std::io::ErrorKind::ConnectionReset)), "{outcome:?}");
}

#[track_caller]
fn expect_lines(daemon: &Daemon, expected: &[&str]) {
    let mut lines = daemon.wait_for_lines("out", expected.len());
    lines.sort();
    assert_eq!(lines, expected);
}

fn wait_until_read(daemon: &Daemon, input: &str) {
    wait_until("the bytes to be read", || net::tcp_unread_bytes(daemon.port(input)) == 0);
}

#[test]
fn client_of_a_listed_balancer_is_the_peer_and_others_connect_as_before() {
    let daemon = start(&config("", r#"proxy_from: ["127.0.0.2/31"]"#));
    send(&daemon, "tcp", BALANCER, &[&v1("192.0.2.1"), b"<13>app: one\n", &v1("192.0.2.99")]);
    send(&daemon, "tcp", "127.0.0.3", &[&v2([192, 0, 2, 2]), b"12 <13>app: two"]);
    send(&daemon, "tcp", BALANCER, &[b"PROXY TCP6 2001:db8::3 ::1 1 2\r\n<13>app: three\n"]);
    let _relp = send(&daemon, "relp", BALANCER, &[&v2([192, 0, 2, 4]), RELP_HELLO]);
    let mut tls = tls_client(&daemon, send(&daemon, "tls", BALANCER, &[&v1("192.0.2.5")]));
    tls.write_all(b"<13>app: five\n").unwrap();
    send(&daemon, "tcp", "127.0.0.1", &[b"<13>app: direct\n"]);
    send(&daemon, "tcp", BALANCER, &[b"PROXY UNKNOWN\r\n<13>app: its own\n"]);
    let second_header = "192.0.2.1 PROXY TCP4 192.0.2.99 10.0.0.1 40000 601";
    let (direct, own) = ("127.0.0.1 direct", "127.0.0.2 its own");
    let clients = ["192.0.2.1 one", "192.0.2.2 two", "192.0.2.4 hello", "192.0.2.5 five", "2001:db8::3 three"];
    expect_lines(&daemon, &[&[direct, own, second_header][..], &clients].concat());
}

#[test]
fn header_may_come_a_byte_at_a_time_before_tls_and_inside_it() {
    let daemon = start(&config("", LISTED));
    let mut stream = connect_from(BALANCER, daemon.port("tls"));
    for byte in v2([192, 0, 2, 1]) {
        stream.write_all(&[byte]).unwrap();
        wait_until_read(&daemon, "tls");
    }
    let mut before = tls_client(&daemon, stream);
    before.write_all(b"<13>app: before\n").unwrap();
    daemon.wait_for_lines("out", 1);

    reload(&daemon, &config("", LISTED).replace(TLS, &format!("{TLS} proxy_inside_tls: true,")));
    let mut inside = tls_client(&daemon, connect_from(BALANCER, daemon.port("tls")));
    v1("192.0.2.2").iter().chain(b"<13>app: inside\n").for_each(|byte| inside.write_all(&[*byte]).unwrap());
    expect_lines(&daemon, &["192.0.2.1 before", "192.0.2.2 inside"]);
    expect_closed(send(&daemon, "tls", BALANCER, &[&v1("192.0.2.3")]));
    daemon.wait_for_stderr("before TLS; remove `proxy_inside_tls`");
}

#[test]
fn header_of_an_unlisted_peer_is_never_believed_and_gets_one_warning() {
    for keys in [LISTED, ""] {
        let daemon = start(&config("", keys));
        for _ in 0..3 {
            send(&daemon, "tcp", "127.0.0.9", &[&v1("192.0.2.1"), b"<13>app: hello\n"]);
            expect_closed(send(&daemon, "tls", "127.0.0.9", &[&v2([192, 0, 2, 1])]));
            expect_closed(send(&daemon, "relp", "127.0.0.9", &[&v1("192.0.2.1"), RELP_HELLO]));
        }
        assert!(daemon.wait_for_lines("out", 6).iter().all(|line| line.starts_with("127.0.0.9 ")));
        for input in ["tcp", "tls", "relp"] {
            let warning = format!("input {input}: 127.0.0.9 sent a PROXY header but is not in `proxy_from`");
            daemon.wait_for_stderr(&warning);
            assert_eq!(daemon.stderr().matches(&warning).count(), 1);
        }
    }
}

#[test]
fn listed_balancer_with_no_header_or_a_bad_one_is_closed_and_told_why() {
    let daemon = start(&config("", LISTED));
    let slow = [send(&daemon, "tcp", BALANCER, &[b"PROXY TCP4 19"]), send(&daemon, "tls", BALANCER, &[])];
    let too_long = [SIGNATURE, &[0x21, 0x11, 0xff, 0xff]].concat();
    let cases: [(_, &[u8], _); 6] = [
        ("tcp", b"<13>app: hello\n", "it sent no PROXY header; turn the PROXY protocol on"),
        ("tls", b"\x16\x03\x01\x02\x00", "it sent no PROXY header"),
        ("relp", RELP_HELLO, "it sent no PROXY header"),
        ("tcp", b"PROXY TCP4 192.0.2 10.0.0.1 1 2\r\n<13>hi\n", "its PROXY header is invalid, as an address is not"),
        ("tcp", &too_long, "its PROXY header is invalid, as it is longer than 4096 bytes"),
        ("tcp", &[b"PROXY ", &[b'x'; 200][..]].concat(), "its PROXY header is invalid, as it is longer than 107 bytes"),
    ];
    for (input, bytes, cause) in cases {
        expect_closed(send(&daemon, input, BALANCER, &[bytes]));
        daemon.wait_for_stderr(&format!("input {input}: closed a connection from the balancer 127.0.0.2: {cause}"));
    }
    send(&daemon, "relp", BALANCER, &[&SIGNATURE[..5]]);
    daemon.wait_for_stderr("its PROXY header was cut short");
    slow.into_iter().for_each(expect_closed);
    daemon.wait_for_stderr("it sent no whole PROXY header within 10s");
    assert!(["tcp", "tls", "relp"].iter().all(|input| daemon.status().input(input, "received") == 0));
}

#[test]
fn allow_list_connection_limit_and_rate_apply_to_the_client() {
    let limits = r#"allow: ["192.0.2.0/24"], max_connections_per_peer: 1, rate: (per_second: 1, burst: 3)"#;
    let daemon = start(&config("", &format!("{LISTED} {limits}")));
    let first = send(&daemon, "tcp", BALANCER, &[&v1("192.0.2.1"), &b"<13>app: a\n".repeat(10)]);
    let _second = send(&daemon, "tcp", BALANCER, &[&v1("192.0.2.2"), b"<13>app: b\n"]);
    expect_lines(&daemon, &["192.0.2.1 a", "192.0.2.1 a", "192.0.2.1 a", "192.0.2.2 b"]);
    for input in ["tcp", "tls", "relp"] {
        expect_closed(send(&daemon, input, BALANCER, &[&v1("198.51.100.1")]));
    }
    daemon.wait_for_stderr("from 198.51.100.1: it is not in `allow`");
    expect_closed(send(&daemon, "tcp", BALANCER, &[b"PROXY UNKNOWN\r\n<13>app: the balancer is not allowed\n"]));
    daemon.signal("reader.network", Signal::SIGKILL);
    daemon.wait_for_status("the successor", |status| status.input("tcp", "connections") == 2);
    expect_closed(send(&daemon, "tcp", BALANCER, &[&v1("192.0.2.1"), b"<13>app: one too many\n"]));
    daemon.wait_for_stderr("from 192.0.2.1: it has `max_connections_per_peer` open");
    drop(first);
    daemon.wait_for_status("its place to be free", |status| status.input("tcp", "connections") == 1);
    send(&daemon, "tcp", BALANCER, &[&v1("192.0.2.1"), b"<13>app: again\n"]);
    assert_eq!(daemon.wait_for_lines("out", 5)[4], "192.0.2.1 again");
}

#[test]
fn client_outlives_a_kill_a_reload_and_an_upgrade_at_any_byte_of_the_header() {
    let daemon = start(&config("", LISTED));
    let events: [&dyn Fn(); 4] = [
        &|| (0..2).for_each(|_| drop(daemon.signal("reader", Signal::SIGKILL))),
        &|| reload(&daemon, &config("", &format!(r#"{LISTED} pool: "other""#))),
        &|| drop(daemon.ctl(&["upgrade"]).success()),
        &|| reload(&daemon, &config("model: 4,", LISTED)),
    ];
    let whole = [v1("192.0.2.1"), v2([192, 0, 2, 1])].map(|header| [&header[..], b"<13>app: hello\n"].concat());
    let mut sent = 0;
    for event in events {
        let halves = whole.iter().flat_map(|bytes| (0..bytes.len()).map(|at| bytes.split_at(at)));
        let begun = Vec::from_iter(halves.map(|(first, rest)| (send(&daemon, "tcp", BALANCER, &[first]), rest)));
        daemon.wait_for_status("every connection", |status| status.input("tcp", "connections") == begun.len() as u64);
        wait_until_read(&daemon, "tcp");
        event();
        sent += begun.len();
        begun.into_iter().for_each(|(mut stream, rest)| stream.write_all(rest).unwrap());
        expect_lines(&daemon, &vec!["192.0.2.1 hello"; sent]);
    }
}

#[test]
fn reader_that_is_killed_while_connections_come_and_go_mistakes_no_client() {
    let daemon = start(&config("", LISTED));
    let mut expected = Vec::new();
    std::thread::scope(|scope| {
        let killer = scope.spawn(|| (0..20).for_each(|_| drop(daemon.signal("reader.network", Signal::SIGKILL))));
        for number in (0..10_000u16).take_while(|_| !killer.is_finished()) {
            let [high, low] = number.to_be_bytes();
            let bytes = [&v2([10, 9, high, low])[..], format!("<13>app: {number}\n").as_bytes()].concat();
            let (first, rest) = bytes.split_at(usize::from(number) % bytes.len());
            send(&daemon, "tcp", BALANCER, &[first]).write_all(rest).unwrap();
            expected.push(format!("10.9.{high}.{low} {number}"));
            daemon.wait_for_lines("out", expected.len().saturating_sub(50));
        }
    });
    expected.sort();
    expect_lines(&daemon, &Vec::from_iter(expected.iter().map(String::as_str)));
}

#[test]
fn reload_leaves_a_direct_connection_direct_and_closes_those_of_a_balancer_that_it_removes() {
    let daemon = start(&config("", ""));
    let mut direct = send(&daemon, "tcp", BALANCER, &[b"<13>app: 1\n"]);
    daemon.wait_for_lines("out", 1);
    reload(&daemon, &config("", LISTED));
    daemon.signal("reader", Signal::SIGKILL);
    direct.write_all(b"<13>app: 2\n").unwrap();
    let proxied = send(&daemon, "tcp", BALANCER, &[&v1("192.0.2.1"), b"<13>app: 3\n"]);
    daemon.wait_for_lines("out", 3);
    reload(&daemon, &config("", ""));
    expect_closed(proxied);
    direct.write_all(b"<13>app: 4\n").unwrap();
    expect_lines(&daemon, &["127.0.0.2 1", "127.0.0.2 2", "127.0.0.2 4", "192.0.2.1 3"]);
}

#[test]
fn syslog_ngs_transports_believe_any_peer_and_say_so() {
    let mut daemon = Daemon::prepare(
        r#"@version: 3.38
        source s { network(ip("127.0.0.1") port($PORT_tcp) transport("proxied-tcp"));
            network(ip("127.0.0.1") port($PORT_before) transport("proxied-tls-passthrough")
                tls(key-file("$DIR/server.key") cert-file("$DIR/server.pem") peer-verify(optional-untrusted)));
            network(ip("127.0.0.1") port($PORT_inside) transport("proxied-tls")
                tls(key-file("$DIR/server.key") cert-file("$DIR/server.pem") peer-verify(optional-untrusted))); };
        log { source(s); destination { file("$DIR/out" template("$SOURCEIP $MSG\n")); }; };"#,
    );
    Authority::with_usual_files(&daemon);
    daemon.extra_args = vec!["--dialect".into(), "syslog-ng".into()];
    daemon.launch();
    daemon.wait_for_stderr("any peer's PROXY header is believed");
    send(&daemon, "tcp", "127.0.0.9", &[&v1("192.0.2.1"), b"<13>app: plain\n"]);
    let mut before = tls_client(&daemon, send(&daemon, "before", BALANCER, &[&v1("192.0.2.2")]));
    before.write_all(b"<13>app: before\n").unwrap();
    let mut inside = tls_client(&daemon, send(&daemon, "inside", BALANCER, &[]));
    inside.write_all(&[&v1("192.0.2.3")[..], b"<13>app: inside\n"].concat()).unwrap();
    expect_lines(&daemon, &["192.0.2.1 plain", "192.0.2.2 before", "192.0.2.3 inside"]);
}

/// It listens at `$PORT_front_INPUT` for each input, and `option` is how it sends the header.
fn start_haproxy(daemon: &Daemon, option: &str) -> Option<Process> {
    let root = Peer::unpacked_root().join("haproxy");
    if skip::unless(root.exists(), "HAProxy (run tests/fetch-peers)") {
        return None;
    }
    // `inter` is also a check's timeout. The quicker pace lasts until a server has passed `fall` checks.
    let pace = "inter 30s fastinter 20ms fall 1000";
    let listen = |(input, check)| {
        format!(
            "listen {input}\n bind 127.0.0.1:$PORT_front_{input}\n \
             server a 127.0.0.1:$PORT_{input} source {BALANCER} {option} check {pace} {check}\n"
        )
    };
    let defaults = "global\n maxconn 100\n max-spread-checks 1ms\n stats socket $DIR/haproxy.sock\n\
        defaults\n mode tcp\n timeout connect 30s\n timeout check 30s\n timeout client 1h\n timeout server 1h\n";
    let inputs = [("tcp", ""), ("tls", "check-ssl verify none"), ("relp", "")];
    let config = daemon.write("haproxy.cfg", &(defaults.to_owned() + &inputs.map(listen).concat()));
    let libraries = glob::glob(root.join("usr/lib/*-linux-*").to_str().unwrap()).unwrap().flatten();
    let mut command = Command::new(root.join("usr/sbin/haproxy"));
    command.env("LD_LIBRARY_PATH", std::env::join_paths(libraries).unwrap()).arg("-db").arg("-f").arg(config);
    let process = Process::spawn(command.stdin(Stdio::null()), &daemon.path("haproxy.stderr"));
    wait_until("every health check to pass", || {
        let Ok(mut socket) = std::os::unix::net::UnixStream::connect(daemon.path("haproxy.sock")) else { return false };
        let mut table = String::new();
        socket.write_all(b"show stat\n").and_then(|()| socket.read_to_string(&mut table)).unwrap();
        (table.matches("L4OK,").count(), table.matches("L6OK,").count()) == (2, 1)
    });
    Some(process)
}

#[test]
fn haproxy_passes_on_its_clients_and_its_health_checks_are_quiet() {
    for option in ["send-proxy", "send-proxy-v2", "send-proxy-v2 proxy-v2-options crc32c"] {
        let mut daemon = start(&config("", &format!(r#"{LISTED} allow: ["127.0.1.0/24"]"#)));
        let at_start = daemon.stderr();
        let Some(_haproxy) = start_haproxy(&daemon, option) else { return };
        let _relp = send(&daemon, "front_relp", "127.0.1.1", &[RELP_HELLO]);
        let mut tls = tls_client(&daemon, send(&daemon, "front_tls", "127.0.1.2", &[]));
        tls.write_all(b"<13>app: passed through\n").unwrap();
        expect_lines(&daemon, &["127.0.1.1 hello", "127.0.1.2 passed through"]);
        assert_eq!(daemon.stderr(), at_start, "{option}");

        let load = Load::start(Sender::stream(send(&daemon, "front_tcp", "127.0.1.3", &[])), 5000);
        for kills in 1..=5 {
            daemon.wait_for_lines("out", 100 * kills);
            daemon.signal("reader.network", Signal::SIGKILL);
        }
        daemon.ctl(&["upgrade"]).success();
        daemon.expect_exactly("out", &[load.finish().sent()]);
        assert!(daemon.lines("out")[2..].iter().all(|line| line.starts_with("127.0.1.3 ")));
        daemon.stop();
        assert!(["PROXY", "refused"].iter().all(|word| !daemon.stderr().contains(word)), "{}", daemon.stderr());
    }
}
