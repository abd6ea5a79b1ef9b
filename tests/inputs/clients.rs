//! Real clients reach the file, and the daemon knows who they are.

use std::net::{Ipv6Addr, SocketAddr, UdpSocket};
use std::process::Command;

use serde_json::{Value, json};

use crate::harness::{Daemon, Sender, namespace, run, skip, usual};

/// Runs a command line whose words may use `$DIR` and `$PORT_name`.
fn run_words(daemon: &Daemon, words: &[&str]) {
    run(Command::new(words[0]).args(words[1..].iter().map(|word| daemon.expand(word)))).success();
}

fn pick(record: &Value, keys: &[&str]) -> Value {
    keys.iter().map(|&key| record[key].clone()).collect()
}

/// busybox's has none of the options.
fn without_logger() -> bool {
    skip::without_success(Command::new("logger").args(["--octet-count", "--version"]), "util-linux's logger")
}

#[test]
fn logger_reaches_the_file_by_every_transport() {
    if without_logger() {
        return;
    }
    let daemon = usual::start_json();
    let ways = [
        ("unix", "--socket $DIR/log.sock"),
        ("unix", "--socket $DIR/log.sock --rfc5424"),
        ("udp", "--server 127.0.0.1 --port $PORT_in --udp"),
        ("udp", "--server 127.0.0.1 --port $PORT_in --udp --rfc3164"),
        ("tcp", "--server 127.0.0.1 --port $PORT_in --tcp"),
        ("tcp", "--server 127.0.0.1 --port $PORT_in --tcp --octet-count"),
        ("tcp", "--server 127.0.0.1 --port $PORT_in --tcp --octet-count --rfc3164"),
    ];
    for (index, (input, options)) in ways.into_iter().enumerate() {
        let mut words = vec!["logger", "--tag", "backup", "--priority", "mail.err"];
        words.extend(options.split(' ').chain(["disk 3 is slow"]));
        run_words(&daemon, &words);
        let record = &daemon.wait_for_json("out", index + 1)[index];
        let expected = json!([input, "mail", "err", "backup", "disk 3 is slow"]);
        assert_eq!(pick(record, &["input", "facility", "severity", "app", "msg"]), expected, "with {options}");
    }
}

#[test]
fn libc_syslog_reaches_the_file_through_dev_log() {
    if skip::without_program("python3") {
        return;
    }
    namespace::private(|| {
        namespace::private_dev();
        let daemon = Daemon::start(&usual::config("", "Json").replace("$DIR/log.sock", "/dev/log"));
        // Python's `syslog` module is a thin wrapper around the C library's.
        let script =
            "import syslog as s; s.openlog('sshd', s.LOG_PID, s.LOG_AUTHPRIV); s.syslog(s.LOG_NOTICE, 'opened')";
        run_words(&daemon, &["python3", "-c", script]);
        let record = &daemon.wait_for_json("out", 1)[0];
        assert_eq!(
            pick(record, &["facility", "severity", "app", "msg"]),
            json!(["authpriv", "notice", "sshd", "opened"])
        );
        assert_eq!(record["pid"], record["sender"]["pid"].to_string());
    });
}

#[test]
fn python_handler_reaches_the_file_by_every_transport() {
    if skip::without_program("python3") {
        return;
    }
    let daemon = usual::start_json();
    let script = "
import logging, logging.handlers, socket
network = ('127.0.0.1', $PORT_in)
for address, kind in [('$DIR/log.sock', None), (network, socket.SOCK_DGRAM), (network, socket.SOCK_STREAM)]:
    logging.root.addHandler(logging.handlers.SysLogHandler(address, 'local3', kind))
logging.warning('the cache is cold')
logging.error('the cache is gone')
";
    run_words(&daemon, &["python3", "-c", script]);
    let records = daemon.wait_for_json("out", 6);
    for input in ["unix", "udp", "tcp"] {
        let of_input = records.iter().filter(|record| record["input"] == input);
        let found: Value = of_input.map(|record| pick(record, &["pri", "msg"])).collect();
        assert_eq!(found, json!([[156, "the cache is cold"], [155, "the cache is gone"]]), "by {input}");
    }
}

#[test]
fn ipv6_senders_are_heard_and_named_by_address() {
    if skip::unless(UdpSocket::bind("[::1]:0").is_ok(), "IPv6 on loopback") {
        return;
    }
    let daemon = Daemon::start(&usual::config("", "Json").replace("127.0.0.1", "[::1]"));
    let address = SocketAddr::from((Ipv6Addr::LOCALHOST, daemon.port("in")));
    Sender::udp_to(address).send_raw("<13>by datagram");
    Sender::tcp_to(address).send_raw("<13>by stream\n");
    for record in daemon.wait_for_json("out", 2) {
        assert_eq!(pick(&record, &["peer", "host", "sender"]), json!(["::1", "::1", null]));
    }
}

#[test]
fn sender_comes_from_the_kernel_whatever_the_message_claims() {
    let daemon = usual::start_json();
    Sender::unix(daemon.path("log.sock")).send_raw("<38>Mar  4 09:15:02 sshd[1]: accepted");
    let record = &daemon.wait_for_json("out", 1)[0];
    let (uid, gid) = (nix::unistd::getuid().as_raw(), nix::unistd::getgid().as_raw());
    assert_eq!(record["sender"], json!({"pid": std::process::id(), "uid": uid, "gid": gid}));
    assert_eq!(pick(record, &["pid", "peer"]), json!(["1", null]));
}

#[test]
fn any_user_may_log_and_is_known_by_uid() {
    if skip::without_root() || without_logger() || skip::without_program("setpriv") {
        return;
    }
    let daemon = usual::start_json();
    let as_stranger = ["setpriv", "--reuid=4242", "--regid=4343", "--clear-groups"];
    run_words(&daemon, &[as_stranger, ["logger", "--socket", "$DIR/log.sock", "hello"]].concat());
    assert_eq!(pick(&daemon.wait_for_json("out", 1)[0]["sender"], &["uid", "gid"]), json!([4242, 4343]));
}

#[test]
fn concurrent_senders_each_keep_their_order() {
    let daemon = usual::start("");
    let port = daemon.port("in");
    let senders = [Sender::udp(port), Sender::unix(daemon.path("log.sock")), Sender::tcp(port), Sender::tcp(port)];
    let sent = std::thread::scope(|scope| {
        senders.map(|mut sender| scope.spawn(move || sender.send(5000))).map(|thread| thread.join().unwrap())
    });
    daemon.expect_exactly("out", &sent);
    let status = daemon.wait_for_status("the count of lines", |status| status.output("out", "written") == 20_000);
    assert_eq!(["udp", "unix", "tcp"].map(|input| status.input(input, "received")), [5000, 5000, 10_000]);
}
