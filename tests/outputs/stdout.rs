//! The daemon's standard output as a destination, whatever it is connected to.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use ringlog_sys::socket::unread_bytes;

use crate::harness::namespace::{self, Tmpfs};
use crate::harness::{Daemon, Sender, Sent, SequenceChecker, run, wait_until};

const CONFIG: &str = r#"(
    inputs: {"in": Tcp(listen: "127.0.0.1:$PORT_in")},
    outputs: {"out": (from: ["in"], to: Stdout()), "file": (from: ["in"], to: File(path: "$DIR/file"))},
)"#;

/// The names that configs of other daemons give it.
const NAMES: [&str; 4] = [
    r#"File(path: "/dev/stdout")"#,
    r#"File(path: "/proc/self/fd/1")"#,
    r#"File(path: "$DIR/link")"#,
    r#"Fifo(path: "/dev/stdout"), spool: (max_size: "64MiB")"#,
];

fn prepare(to: &str) -> Daemon {
    let daemon = Daemon::prepare(&CONFIG.replace("Stdout()", to));
    std::os::unix::fs::symlink("/dev/stdout", daemon.path("link")).unwrap();
    daemon
}

fn start(to: &str, stdout: impl Into<OwnedFd>) -> Daemon {
    let mut daemon = prepare(to);
    launch(&mut daemon, stdout);
    daemon
}

/// The harness sets standard output, so a shell moves this there from standard input.
fn launch(daemon: &mut Daemon, stdout: impl Into<OwnedFd>) {
    daemon.wrapper = ["sh", "-c", r#"exec "$@" >&0 </dev/null"#, "sh"].map(String::from).into();
    daemon.launch_command(daemon.command().arg("--foreground").stdin(stdout.into()));
}

fn expect_lines(stream: impl Read, sent: Sent) {
    let mut checker = SequenceChecker::default();
    for line in BufReader::new(stream).lines().take(sent.count as usize) {
        checker.add_lines((line.unwrap() + "\n").as_bytes());
    }
    checker.counts(&[sent]).assert_exact();
}

fn expect_backlog_to_arrive(to: &str, ours: impl Read, theirs: OwnedFd) {
    let daemon = start(to, theirs.try_clone().unwrap());
    let sent = Sender::tcp(daemon.port("in")).send(20_000);
    daemon.expect_exactly("file", &[sent]);
    let status = daemon.wait_for_status("every record", |status| status.output("out", "routed") == sent.count);
    assert!(status.output("out", "written") < sent.count, "nobody has read yet");
    assert_eq!(status.output("out", "dropped"), 0, "{to}");
    expect_lines(ours, sent);
    assert_eq!(daemon.expect_counters("out", [20_000, 0, 0]).restarts("output"), 0);
    let flags = OFlag::from_bits_truncate(fcntl(&theirs, FcntlArg::F_GETFL).unwrap());
    assert!(!flags.contains(OFlag::O_NONBLOCK), "other programs share the descriptor");
}

#[test]
fn pipe_gets_every_line_once_it_is_read() {
    let (ours, theirs) = std::io::pipe().unwrap();
    expect_backlog_to_arrive("Stdout()", ours, theirs.into());
}

#[test]
fn long_line_that_was_cut_short_is_repeated_on_a_line_of_its_own() {
    let (ours, theirs) = std::io::pipe().unwrap();
    let daemon = start("Stdout()", theirs);
    let line = format!("<14>app: {} end\n", "x".repeat(50_000));
    Sender::tcp(daemon.port("in")).send_raw(line.repeat(2));
    daemon.wait_for_status("the first line", |status| status.output("out", "written") == 1);
    wait_until("a part of the second", || unread_bytes(&ours).unwrap() > 55_000);
    daemon.ctl(&["upgrade"]).success();
    let lines = Vec::from_iter(BufReader::new(ours).lines().take(3).map(Result::unwrap));
    let shapes = lines.iter().map(|line| (line.matches("app: ").count(), line.ends_with(" end")));
    assert_eq!(Vec::from_iter(shapes), [(1, true), (1, false), (1, true)]);
}

#[test]
fn stalled_pipe_loses_nothing_under_its_name_while_state_dir_is_read_only() {
    namespace::private(|| {
        let (ours, theirs) = std::io::pipe().unwrap();
        let only_pipe = CONFIG.replace(r#"Stdout()), "file": (from: ["in"], to: File(path: "$DIR/file")"#, NAMES[0]);
        let mut daemon = Daemon::prepare(&only_pipe);
        let state = Tmpfs::mount(daemon.path("state"), 1 << 20);
        state.set_read_only(true);
        launch(&mut daemon, theirs);
        let sent = Sender::tcp(daemon.port("in")).send(3000);
        daemon.wait_for_status("the stall", |status| {
            status.output("out", "routed") == sent.count && status.state_of("out") != "ok"
        });
        expect_lines(ours, sent);
    });
}

#[test]
fn socket_gets_every_line_once_it_is_read() {
    let (ours, theirs) = UnixStream::pair().unwrap();
    expect_backlog_to_arrive("Stdout()", ours, theirs.into());
}

#[test]
fn pipe_and_socket_get_every_line_under_each_name() {
    for to in NAMES {
        let (ours, theirs) = std::io::pipe().unwrap();
        expect_backlog_to_arrive(to, ours, theirs.into());
        let (ours, theirs) = UnixStream::pair().unwrap();
        expect_backlog_to_arrive(to, ours, theirs.into());
    }
}

#[test]
fn socket_that_nobody_reads_is_reported_and_loses_nothing() {
    let (ours, theirs) = UnixStream::pair().unwrap();
    let daemon = start(NAMES[0], theirs);
    let sent = Sender::tcp(daemon.port("in")).send(20_000);
    daemon.wait_for_status("the output to be held up", |status| status.state_of("out") == "unreachable");
    expect_lines(ours, sent);
    assert_eq!(daemon.expect_counters("out", [20_000, 0, 0]).restarts("output"), 0);
}

#[test]
fn terminal_gets_its_lines_under_each_name() {
    for to in NAMES {
        let pty = nix::pty::openpty(None, None).unwrap();
        let daemon = start(to, pty.slave);
        Sender::tcp(daemon.port("in")).send_raw("<14>app: \x1b[1m\n");
        let line = BufReader::new(File::from(pty.master)).lines().next().unwrap().unwrap();
        assert!(line.ends_with("app: #033[1m"), "{to}: {line}");
    }
}

#[test]
fn standard_error_that_is_a_socket_gets_its_lines() {
    let (ours, theirs) = UnixStream::pair().unwrap();
    let mut daemon = prepare(r#"File(path: "/dev/stderr")"#);
    daemon.wrapper = ["sh", "-c", r#"exec "$@" 2>&0 </dev/null"#, "sh"].map(String::from).into();
    daemon.launch_command(daemon.command().arg("--foreground").stdin(OwnedFd::from(theirs)));
    Sender::tcp(daemon.port("in")).send_raw("<14>app: hello\n");
    daemon.expect_counters("out", [1, 0, 0]);
    assert!(BufReader::new(ours).lines().any(|line| line.unwrap().ends_with("app: hello")));
}

#[test]
fn own_messages_overwrite_no_line_in_a_file_that_is_both_streams() {
    for to in NAMES {
        let mut daemon = prepare(to);
        daemon.wrapper = ["sh", "-c", r#"exec "$@" >"$0" 2>&1"#].map(String::from).into();
        daemon.wrapper.push(daemon.expand("$DIR/both"));
        daemon.launch();
        let sent = Sender::tcp(daemon.port("in")).send(10);
        daemon.expect_counters("out", [10, 0, 0]);
        daemon.ctl(&["reload"]).success();
        daemon.stop();
        let lines = daemon.lines("both");
        assert!(lines.last().unwrap().starts_with("ringlogd: "), "{to}: {lines:?}");
        let logged = lines.into_iter().filter(|line| !line.starts_with("ringlogd: "));
        expect_lines(String::from_iter(logged.map(|line| line + "\n")).as_bytes(), sent);
    }
}

#[test]
fn terminal_gets_no_escape_sequence() {
    let pty = nix::pty::openpty(None, None).unwrap();
    let daemon = start("Stdout()", pty.slave);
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
    let daemon = start("Stdout()", theirs);
    drop(ours);
    Sender::tcp(daemon.port("in")).send(10);
    daemon.wait_for_stderr("cannot reach standard output: Broken pipe");
    daemon.expect_counters("out", [0, 10, 0]);
}

#[test]
fn check_says_that_a_daemon_which_detaches_discards_the_lines() {
    let warning = "output \"out\": standard output is /dev/null once the daemon detaches";
    for daemon in ["Stdout()", NAMES[0], NAMES[1], NAMES[3]].map(prepare) {
        assert!(run(daemon.command().arg("--check")).success().contains(warning));
        assert!(!run(daemon.command().args(["--check", "--foreground"])).success().contains(warning));
    }
}
