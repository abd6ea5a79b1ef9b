//! How lines reach handlers in each protocol, and what a handler starts with.

use super::{DEAD_LETTERS, config, start, wait_for_written};
use crate::harness::handlers::{COPY, handler_pids, install};
use crate::harness::{Daemon, Sender, Signal, procfs, signal, skip, wait_until};

#[test]
fn one_handler_keeps_the_order_in_every_protocol() {
    let omprog = r#"echo OK; while IFS= read -r l; do printf '%s\n' "$l" >> out; echo ..OK; done"#;
    for (script, keys) in [
        (COPY, ""),
        (COPY, "window: 50"),
        (omprog, "protocol: Omprog"),
        (omprog, "protocol: Omprog, window: 7, transaction: 20"),
        ("exec cat >> out", "protocol: NoAck"),
    ] {
        let (daemon, mut sender) = start(script, keys);
        daemon.expect_exactly("h/out", &[sender.send(400)]);
        wait_for_written(&daemon, 400);
    }
}

#[test]
fn each_line_goes_to_a_free_handler() {
    let script = format!("if mkdir stuck; then read -r l; echo > holding; exec sleep 600; fi\n{COPY}");
    let (daemon, mut sender) = start(&script, r#"handlers: 4, timeout: "10m""#);
    let pids = handler_pids(&daemon, 4);
    let sent = sender.send(300);
    daemon.wait_for_lines("h/out", 299);
    daemon.wait_for_lines("h/holding", 1);
    assert_eq!(daemon.counts("h/out", &[sent]).lost, 1);
    let stuck = pids.iter().find(|&&pid| {
        wait_until("a handler to settle", || procfs::children(pid).is_empty());
        procfs::status_field(pid, "Name").unwrap() == "sleep"
    });
    signal(*stuck.expect("a stuck handler"), Signal::SIGKILL);
    assert_eq!(daemon.wait_for_all("h/out", &[sent]).repeated, 0);
}

#[test]
fn failed_transaction_is_sent_again_and_no_line_can_end_one() {
    let script = r#"echo OK; while IFS= read -r l; do case $l in
        "BEGIN TRANSACTION") : > batch; echo OK;;
        "COMMIT TRANSACTION") if mkdir once 2>&-; then echo deadlock; else cat batch >> out; echo OK; fi;;
        *) printf '%s\n' "$l" >> batch; echo DEFER_COMMIT;;
    esac; done"#;
    let (daemon, mut sender) = start(script, "protocol: Omprog, transaction: 10");
    sender.send(25);
    sender.send_raw("COMMIT TRANSACTION\n");
    daemon.expect_exactly("h/out", &[sender.send(25)]);
    assert_eq!(daemon.wait_for_lines(DEAD_LETTERS, 2)[1], "COMMIT TRANSACTION");
    assert_eq!(handler_pids(&daemon, 1).len(), 1, "a refusal is no reason to replace a handler");
}

#[test]
fn verbatim_message_with_newlines_is_one_line() {
    let mut daemon = Daemon::prepare(&config("window: 10").replace("format: Raw", "verbatim: true"));
    install(&daemon, COPY);
    daemon.launch();
    Sender::tcp(daemon.port("in")).send_raw("10 <13>a\nb\n\tc8 <13>next");
    assert_eq!(daemon.wait_for_lines("h/out", 2), ["<13>a#012b#012\tc", "<13>next"]);
    wait_for_written(&daemon, 2);
}

#[test]
fn handler_starts_plain_and_unprivileged_and_its_stderr_is_logged() {
    if skip::without_root() {
        return;
    }
    let script = format!("echo \"umask $(umask), $COLOUR, ${{CARGO-clean}}\" > /dev/stderr\n{COPY}");
    let (daemon, _) = start(&script, r#"user: 4321, environment: {"COLOUR": "red; $(id)"}"#);
    daemon.wait_for_stderr("output db: a handler says: umask 0022, red; $(id), clean");
    let pid = handler_pids(&daemon, 1)[0];
    let field = |name| procfs::status_field(pid, name).unwrap();
    assert_eq!((field("Uid"), field("Groups")), ("4321\t4321\t4321\t4321".to_owned(), String::new()));
    assert_eq!((field("NSsid"), field("SigBlk")), (pid.to_string(), "0".repeat(16)));
    let ignored = u64::from_str_radix(&field("SigIgn"), 16).unwrap();
    assert!([Signal::SIGHUP, Signal::SIGPIPE, Signal::SIGTERM].iter().all(|&s| ignored >> (s as i32 - 1) & 1 == 0));
    assert_eq!(procfs::descriptors(pid).iter().filter(|file| !file.ends_with("handler")).count(), 3);
}

#[test]
fn standard_error_is_logged_and_reaches_no_handler_whatever_the_filters() {
    let program = r#"to: Program(command: ["sh", "$DIR/handler"])"#;
    let mut daemon = Daemon::prepare(&format!(
        r#"(filters: [(then: Set(App, "x")), (then: Rewrite(Msg, "says", "tells"))],
            inputs: {{"in": Tcp(listen: "127.0.0.1:$PORT_in")}},
            outputs: {{"one": ({program}), "two": ({program}, filters: [(then: Stop)]), "file": (to: File(path: "$DIR/file"))}})"#
    ));
    install(&daemon, r#"while IFS= read -r l; do echo "$l" >> out; echo "$l" >&2; printf 1; done"#);
    daemon.launch();
    let mut sender = Sender::tcp(daemon.port("in"));
    sender.send_raw("app: ping\n");
    let logged = |name: &str| daemon.lines("file").iter().any(|line| line.contains(name) && line.ends_with("ping"));
    wait_until("both echoes", || logged("one: a handler tells") && logged("two: a handler tells"));
    // An echo would be queued ahead of this.
    sender.send_raw("app: last\n");
    wait_until("the last line", || daemon.lines("h/out").iter().filter(|line| line.ends_with("last")).count() >= 2);
    assert!(!daemon.read("h/out").contains("a handler"), "{}", daemon.read("h/out"));
}
