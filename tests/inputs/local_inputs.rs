//! Unix stream sockets, FIFOs and standard input, and the defaults that every kind of input can set.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net::UnixDatagram;
use std::process::Stdio;

use serde_json::{Value, json};

use super::tailing::{append, open};
use crate::harness::{Daemon, Numbered, Process, Sender, Signal, wait_until};

fn config(inputs: &str, format: &str) -> String {
    format!(
        r#"(inputs: {{{inputs}}}, outputs: {{"out": (from: ["in"], to: File(path: "$DIR/out"), format: {format})}})"#
    )
}

const FIFO: &str = r#""in": Fifo(path: "$DIR/pipes/fifo")"#;
const STDIN: &str = r#""in": Stdin()"#;

fn spawn(daemon: &Daemon, stdin: impl Into<Stdio>) -> Process {
    Process::spawn(daemon.command().arg("--foreground").stdin(stdin), &daemon.path("ringlogd.stderr"))
}

#[test]
fn unix_stream_takes_every_framing_with_the_kernels_credentials() {
    let daemon = Daemon::start(&config(r#""in": UnixStream(path: "$DIR/sock")"#, "Json"));
    Sender::unix_stream(daemon.path("sock")).send_raw("<13>a: nul\0<13>a: line\n14 <13>a: counted<13>a: unfinished");
    let records = daemon.wait_for_json("out", 4);
    assert_eq!(Vec::from_iter(records.iter().map(|record| &record["msg"])), ["nul", "line", "counted", "unfinished"]);
    assert_eq!(records[0]["sender"]["pid"], std::process::id());
}

#[test]
fn unix_stream_connections_old_and_new_work_after_a_reload() {
    let input = |tag| config(&format!(r#""in": UnixStream(path: "$DIR/sock", tag: "{tag}")"#), "Raw");
    let mut daemon = Daemon::start(&input("one"));
    let mut old = Sender::unix_stream(daemon.path("sock"));
    daemon.wait_for_all("out", &[old.send(2000)]);
    daemon.set_config(&input("two"));
    daemon.hang_up();
    daemon.wait_for_stderr("reloaded");
    daemon.expect_exactly("out", &[old.send(2000), Sender::unix_stream(daemon.path("sock")).send(2000)]);
    daemon.stop();
    assert!(!daemon.path("sock").exists());
}

#[test]
fn fifo_is_created_and_outlives_its_writers_a_reload_and_its_reader() {
    let daemon = Daemon::start(&config(FIFO, "Raw"));
    let created = fs::metadata(daemon.path("pipes/fifo")).unwrap();
    assert!(created.file_type().is_fifo());
    assert_eq!(created.permissions().mode() & 0o777, 0o620);
    let (mut steady, mut lines) = (Sender::stream(open(&daemon, "pipes/fifo")), Numbered::default());
    for round in 0..3 {
        append(&daemon, "pipes/fifo", lines.lines(1000));
        daemon.expect_exactly("out", &[steady.send(1000), lines.sent()]);
        if round == 0 {
            daemon.set_config(&config(&FIFO.replace(')', r#", tag: "new")"#), "Raw"));
            daemon.hang_up();
        } else {
            daemon.signal("reader", Signal::SIGKILL);
        }
    }
}

#[test]
fn fifo_is_emptied_at_a_stop() {
    let mut daemon = Daemon::start(&config(FIFO, "Raw"));
    append(&daemon, "pipes/fifo", "one\nunfinished");
    daemon.stop();
    assert_eq!(daemon.lines("out"), ["one", "unfinished"]);
}

#[test]
fn daemon_delivers_a_pipe_and_ends_with_it() {
    let (daemon, mut lines) = (Daemon::prepare(&config(STDIN, "Raw")), Numbered::default());
    let mut process = spawn(&daemon, Stdio::piped());
    process.take_stdin().write_all(&[lines.lines(20_000), b"unfinished".to_vec()].concat()).unwrap();
    assert!(process.wait().success());
    daemon.counts("out", &[lines.sent()]).assert_exact();
    assert_eq!(daemon.lines("out").last().unwrap(), "unfinished");
}

#[test]
fn daemon_delivers_a_plain_file_and_ends_with_it() {
    for count in [0, 1, 20_000] {
        let (daemon, mut lines) = (Daemon::prepare(&config(STDIN, "Raw")), Numbered::default());
        append(&daemon, "input", lines.lines(count));
        assert!(spawn(&daemon, File::open(daemon.path("input")).unwrap()).wait().success());
        daemon.counts("out", &[lines.sent()]).assert_exact();
    }
}

#[test]
fn daemon_with_another_input_outlives_standard_input() {
    let mut daemon = Daemon::prepare(&config(&format!(r#"{FIFO}, "stdin": Stdin()"#), "Raw"));
    daemon.launch();
    append(&daemon, "pipes/fifo", "still here\n");
    assert_eq!(daemon.wait_for_lines("out", 1), ["still here"]);
    daemon.stop();
}

/// The priority, host, tag and text that each kind of input makes of `lines`.
fn through_every_kind(keys: &str, lines: &[&str]) -> Vec<(&'static str, Value)> {
    let kinds = [
        ("unix", r#"Unix(path: "$DIR/datagrams","#),
        ("stream", r#"UnixStream(path: "$DIR/stream","#),
        ("udp", r#"Udp(listen: "127.0.0.1:$PORT_in","#),
        ("tcp", r#"Tcp(listen: "127.0.0.1:$PORT_in","#),
        ("fifo", r#"Fifo(path: "$DIR/fifo","#),
        ("stdin", "Stdin("),
        ("tail", r#"Tail(path: "$DIR/tailed","#),
    ];
    let inputs = kinds.map(|(name, start)| format!(r#""{name}": {start} {keys})"#)).join(",");
    let from = format!("{:?}", kinds.map(|(name, _)| name));
    let mut daemon = Daemon::prepare(&config(&inputs, "Json").replace(r#"["in"]"#, &from));
    append(&daemon, "tailed", lines.join("\n") + "\n");
    daemon.launch_command(daemon.command().arg("--foreground").stdin(File::open(daemon.path("tailed")).unwrap()));
    let (port, fifo) = (daemon.port("in"), Sender::stream(open(&daemon, "fifo")));
    for mut sender in [Sender::unix(daemon.path("datagrams")), Sender::udp(port)] {
        lines.iter().for_each(|line| sender.send_raw(line));
    }
    for mut sender in [Sender::unix_stream(daemon.path("stream")), Sender::tcp(port), fifo] {
        sender.send_raw(lines.join("\n") + "\n");
    }
    let records = daemon.wait_for_json("out", kinds.len() * lines.len());
    let fields = |record: &Value| json!([record["pri"], record["host"], record["app"], record["msg"]]);
    kinds.map(|(name, _)| (name, records.iter().filter(|record| record["input"] == name).map(fields).collect())).into()
}

const DEFAULTS: &str = r#"facility: "local3", severity: "err", tag: "given", hostname: "named""#;
const WHOLE: &str = "<38>Mar  4 09:15:02 origin sshd[1]: text";

#[test]
fn defaults_fill_in_only_what_a_message_lacks() {
    for (kind, found) in through_every_kind(&format!("{DEFAULTS}, unparsed: false"), &["bare words", WHOLE]) {
        let host = if matches!(kind, "unix" | "stream") { "named" } else { "origin" };
        assert_eq!(found, json!([[155, "named", "given", "bare words"], [38, host, "sshd", "text"]]), "{kind}");
    }
}

#[test]
fn unparsed_input_takes_the_whole_line_as_text() {
    for (kind, found) in through_every_kind(&format!("{DEFAULTS}, unparsed: true"), &[WHOLE]) {
        assert_eq!(found, json!([[155, "named", "given", WHOLE]]), "{kind}");
    }
}

#[test]
fn reload_binds_a_deleted_or_replaced_socket_again_and_reads_the_old_one_out() {
    for neighbour in ["", r#""other": UnixStream(path: "$DIR/stream")"#] {
        let daemon = Daemon::start(&config(&format!(r#""in": Unix(path: "$DIR/dev/log"), {neighbour}"#), "Raw"));
        let (path, mut sent) = (daemon.path("dev/log"), Vec::new());
        for is_replaced in [false, true] {
            let mut old = Sender::unix(&path);
            daemon.signal("reader", Signal::SIGSTOP);
            sent.push(old.send(5));
            fs::remove_dir_all(daemon.path("dev")).unwrap();
            if is_replaced {
                fs::create_dir(daemon.path("dev")).unwrap();
                drop(UnixDatagram::bind(&path).unwrap());
            }
            daemon.hang_up();
            wait_until("a new socket", || UnixDatagram::unbound().unwrap().connect(&path).is_ok());
            daemon.signal("reader", Signal::SIGCONT);
            sent.push(Sender::unix(&path).send(5));
            daemon.expect_exactly("out", &sent);
        }
        daemon.wait_for_stderr("dev/log was deleted or replaced, and has been made again");
    }
}

#[test]
fn socket_that_another_program_listens_on_is_left_alone_with_a_warning() {
    let daemon = Daemon::start(&config(r#""in": Unix(path: "$DIR/log.sock")"#, "Raw"));
    let other = UnixDatagram::bind(daemon.path("other")).unwrap();
    fs::rename(daemon.path("other"), daemon.path("log.sock")).unwrap();
    let reload = daemon.ctl(&["reload"]);
    assert!(reload.code == 0 && reload.stderr.contains("a program is listening there"), "{reload:?}");
    drop(other);
    assert!(daemon.ctl(&["reload"]).stderr.contains("has been made again"));
    daemon.expect_exactly("out", &[Sender::unix(daemon.path("log.sock")).send(5)]);
}

#[test]
fn deleted_fifo_is_made_again_unasked_and_a_plain_file_in_its_place_is_kept() {
    let daemon = Daemon::start(&config(FIFO, "Raw"));
    daemon.write("pipes/fifo", "astray\n");
    let announcement = daemon.wait_for_stderr("the plain file in its place was not read");
    assert_eq!(daemon.read(&format!("pipes/{}", announcement.rsplit(' ').next().unwrap())), "astray\n");
    fs::write(daemon.path("pipes/fifo"), "heard\n").unwrap();
    assert_eq!(daemon.wait_for_lines("out", 1), ["heard"]);
}
