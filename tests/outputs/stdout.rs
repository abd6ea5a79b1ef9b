//! The daemon's standard output as a destination, whatever it is connected to.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use nix::fcntl::{FcntlArg, OFlag, fcntl};

use crate::harness::{Daemon, Sender, SequenceChecker, run};

const CONFIG: &str = r#"(
    inputs: {"in": Tcp(listen: "127.0.0.1:$PORT_in")},
    outputs: {"out": (from: ["in"], to: Stdout()), "file": (from: ["in"], to: File(path: "$DIR/file"))},
)"#;

/// The harness sets standard output, so a shell moves this there from standard input.
fn start(stdout: impl Into<OwnedFd>) -> Daemon {
    let mut daemon = Daemon::prepare(CONFIG);
    daemon.wrapper = ["sh", "-c", r#"exec "$@" >&0 </dev/null"#, "sh"].map(String::from).into();
    daemon.launch_command(daemon.command().arg("--foreground").stdin(stdout.into()));
    daemon
}

fn expect_backlog_to_arrive(ours: impl Read, theirs: OwnedFd) {
    let daemon = start(theirs.try_clone().unwrap());
    let sent = Sender::tcp(daemon.port("in")).send(20_000);
    daemon.expect_exactly("file", &[sent]);
    assert!(daemon.status().output("out", "written") < sent.count, "nobody has read yet");
    let mut checker = SequenceChecker::default();
    for line in BufReader::new(ours).lines().take(20_000) {
        checker.add_lines((line.unwrap() + "\n").as_bytes());
    }
    checker.counts(&[sent]).assert_exact();
    assert_eq!(daemon.expect_counters("out", [20_000, 0, 0]).restarts("output"), 0);
    let flags = OFlag::from_bits_truncate(fcntl(&theirs, FcntlArg::F_GETFL).unwrap());
    assert!(!flags.contains(OFlag::O_NONBLOCK), "other programs share the descriptor");
}

#[test]
fn pipe_gets_every_line_once_it_is_read() {
    let (ours, theirs) = std::io::pipe().unwrap();
    expect_backlog_to_arrive(ours, theirs.into());
}

#[test]
fn socket_gets_every_line_once_it_is_read() {
    let (ours, theirs) = UnixStream::pair().unwrap();
    expect_backlog_to_arrive(ours, theirs.into());
}

#[test]
fn terminal_gets_no_escape_sequence() {
    let pty = nix::pty::openpty(None, None).unwrap();
    let daemon = start(pty.slave);
    Sender::tcp(daemon.port("in")).send_raw("<14>app: \x1b[1m \u{9b}2J é\n");
    let line = BufReader::new(File::from(pty.master)).lines().next().unwrap().unwrap();
    assert!(line.ends_with("app: #033[1m #302#2332J é"), "{line}");
}

#[test]
fn file_is_written_on_from_where_others_left_it() {
    let mut daemon = Daemon::prepare(CONFIG);
    daemon.wrapper = ["sh", "-c", r#"exec >"$0"; echo first; exec "$@""#].map(String::from).into();
    daemon.wrapper.push(daemon.expand("$DIR/stdout"));
    daemon.launch();
    Sender::tcp(daemon.port("in")).send_raw("<14>app: second\n");
    let lines = daemon.wait_for_lines("stdout", 2);
    assert!(lines[0] == "first" && lines[1].ends_with("app: second"), "{lines:?}");
}

#[test]
fn lines_wait_when_the_reader_has_gone() {
    let (ours, theirs) = std::io::pipe().unwrap();
    let daemon = start(theirs);
    drop(ours);
    Sender::tcp(daemon.port("in")).send(10);
    daemon.wait_for_stderr("cannot reach standard output: Broken pipe");
    daemon.expect_counters("out", [0, 10, 0]);
}

#[test]
fn check_says_that_a_daemon_which_detaches_discards_the_lines() {
    let daemon = Daemon::prepare(CONFIG);
    let warning = "output \"out\": standard output is /dev/null once the daemon detaches";
    assert!(run(daemon.command().arg("--check")).success().contains(warning));
    assert!(!run(daemon.command().args(["--check", "--foreground"])).success().contains(warning));
}
