//! `ringlogctl route` says, with no daemon, what a daemon would do.

use crate::harness::{Daemon, Finished, Sender};

const CONFIG: &str = r#"(
    hostname: "here",
    inputs: {
        "local": Unix(path: "$DIR/log.sock"),
        "net": Tcp(listen: "127.0.0.1:$PORT_in", allow: ["127.0.0.0/8"], filters: [
            (when: Contains(Msg, "noise"), then: Drop),
            (then: Redact("hunter2")),
            (when: Contains(Msg, "[REDACTED]"), then: Severity("crit")),
        ]),
    },
    tenants: {"shop": (uids: [1500])},
    outputs: {
        "hosts": (from: ["net"], select: "*.crit", filters: [(then: Stop)], to: File(path: "$DIR/hosts/{host}.log")),
        "rest": (to: File(path: "$DIR/rest")),
        "mail": (select: "mail.*", to: Udp(address: "127.0.0.1:$PORT_far")),
        "users": (from: ["local"], when: Between(Uid, 1000, 2000), to: File(path: "$DIR/users/{uid}.log")),
    },
)"#;

fn route(daemon: &Daemon, args: &[&str]) -> Finished {
    daemon.ctl(&[&["route", "--config", daemon.config_path.to_str().unwrap()], args].concat())
}

#[track_caller]
fn assert_says(text: &str, parts: &[&str]) {
    parts.iter().for_each(|part| assert!(text.contains(part), "no {part:?} in\n{text}"));
}

#[test]
fn route_gives_the_very_line_and_path_that_the_daemon_writes() {
    let mut daemon = Daemon::prepare(CONFIG);
    let message = "<38>1 2026-03-04T09:15:02+01:00 web7 sshd 812 - - password hunter2 \x1b[2J";
    let text = route(&daemon, &["--peer", "127.0.0.1", message]).success();
    assert!(!daemon.run_dir.exists() && !text.contains('\x1b'));
    assert_says(&text, &["Input net", "auth.info", "2 of 3 fire", "filter 2: (then:Redact", "filter 3:"]);
    assert_says(
        &text,
        &["rest: a `Stop` in output hosts", "mail: its `select` lacks auth.crit", "users: its `from` lacks net"],
    );
    daemon.launch();
    Sender::tcp(daemon.port("in")).send_raw(format!("{message}\n"));
    let line = &daemon.wait_for_lines("hosts/web7.log", 1)[0];
    assert_says(&text, &[&daemon.expand("hosts -> $DIR/hosts/web7.log\n"), &format!("    {line}\n")]);
}

#[test]
fn route_follows_the_senders_uid_and_address() {
    let daemon = Daemon::prepare(CONFIG);
    assert_says(&route(&daemon, &["--uid", "1500", "app: hi"]).success(), &["tenant shop", "users/1500.log"]);
    assert_says(&route(&daemon, &["--uid", "root", "app: hi"]).success(), &["users: dropped by its filter 1"]);
    assert_says(&route(&daemon, &["--peer", "192.0.2.1", "hi"]).success(), &["`allow` refuses"]);
    assert_says(&route(&daemon, &["--input", "net", "a: noise"]).success(), &["filter 1:", "No output gets"]);
}

#[test]
fn route_refuses_options_that_fit_no_input() {
    let daemon = Daemon::prepare(CONFIG);
    assert_says(&route(&daemon, &["--input", "nett", "hi"]).stderr, &["local, net"]);
    assert_says(&route(&daemon, &["--input", "net", "--uid", "5", "hi"]).stderr, &["Unix socket, and net is not"]);
}

#[test]
fn route_tags_kernel_lines_and_shows_the_fields_that_rsyslogs_filters_test() {
    let daemon = Daemon::prepare(
        r#"(inputs: {"kernel": Kernel(path: "$DIR/kmsg")},
            outputs: {"ufw": (when: Equals(Program, "kernel"), to: File(path: "$DIR/ufw"))})"#,
    );
    let text = route(&daemon, &["--input", "kernel", "<4>[UFW BLOCK] IN=eth0"]).success();
    assert_says(&text, &["$syslogtag", "\"kernel:\"", "\" [UFW BLOCK] IN=eth0\"", "ufw -> "]);
    assert!(!route(&daemon, &["--input", "ringlogd", "x"]).success().contains("Input filters"));
}
