//! What kills, reloads and stops do to handlers and to the lines that they hold.

use std::fs;
use std::process::Command;

use super::{config, set_aside, start, wait_for_written};
use crate::harness::handlers::{COPY, GATED, handler_pids, install};
use crate::harness::{Daemon, RINGLOGCTL, Scratch, Sender, Signal, procfs, run, signal, wait_until};

#[test]
fn killed_output_loses_nothing_and_ends_its_handlers() {
    let (daemon, mut sender) = start(GATED, "handlers: 2");
    let (sent, old) = (sender.send(100), handler_pids(&daemon, 2));
    daemon.expect_exactly("file", &[sent]);
    daemon.signal("output", Signal::SIGKILL);
    wait_until("the old handlers to go", || old.iter().all(|&pid| !procfs::is_alive(pid)));
    daemon.write("h/go", "");
    assert_eq!(daemon.wait_for_all("h/out", &[sent]).damaged, 0);
}

#[test]
fn handlers_and_their_children_do_not_outlive_a_killed_supervisor() {
    let (mut daemon, _) = start("trap '' TERM; sleep 600 & echo $! >> pids; cat; echo flushed > out; wait", "");
    let pids = handler_pids(&daemon, 2);
    signal(daemon.pid(), Signal::SIGKILL);
    daemon.wait_for_exit();
    wait_until("the handler to go", || pids.iter().all(|&pid| !procfs::is_alive(pid)));
    assert_eq!(daemon.read("h/out"), "flushed\n");
}

#[test]
fn reload_gives_each_slow_program_every_message_once_and_in_order() {
    let config = |timeout: u32| {
        let slow = |name: &str, protocol: &str, answer: &str| {
            let script = format!(r#"while read -r l; do sleep 0.005; echo "$l" >> $DIR/h/{name}; {answer} done"#);
            let program = format!("Program(shell: {script:?}, protocol: {protocol}, timeout: {timeout})");
            format!(r#""{name}": (from: ["in"], to: {program}, format: Raw)"#)
        };
        let outputs = [slow("one", "Ack", "printf 1;"), slow("two", "NoAck", "")].join(",");
        format!(r#"(drain_timeout: 20, inputs: {{"in": Tcp(listen: "127.0.0.1:$PORT_in")}}, outputs: {{{outputs}}})"#)
    };
    let mut daemon = Daemon::prepare(&config(30));
    install(&daemon, "");
    daemon.launch();
    let mut sender = Sender::tcp(daemon.port("in"));
    // The first reload changes nothing, and the others replace both pools.
    for (reloads, timeout) in [(1, 30), (2, 31), (3, 32)] {
        let sent = sender.send(80);
        daemon.wait_for_lines("h/one", sent.count as usize - 75);
        daemon.set_config(&config(timeout));
        daemon.hang_up();
        daemon.wait_for_status("a reload", |s| s.json["reloads"] == reloads && s.json["state"] == "running");
    }
    ["h/one", "h/two"].iter().for_each(|file| drop(daemon.wait_for_all(file, &[sender.sent()])));
    daemon.stop();
    ["h/one", "h/two"].iter().for_each(|file| daemon.expect_exactly(file, &[sender.sent()]));
}

#[test]
fn unresponsive_program_holds_up_no_other_output_and_is_killed_at_a_stop() {
    let (mut daemon, mut sender) = start("trap '' TERM; exec sleep 600", r#"protocol: NoAck, timeout: "10m""#);
    let (sent, pid) = (sender.send(10_000), handler_pids(&daemon, 1)[0]);
    daemon.expect_exactly("file", &[sent]);
    daemon.stop();
    assert_eq!(procfs::status_field(pid, "State"), None, "it was not reaped");
    assert!(daemon.stderr().contains("gets SIGKILL"));
    install(&daemon, "exec cat >> out");
    daemon.launch();
    daemon.expect_exactly("h/out", &[sent]);
}

#[test]
fn handler_has_its_close_timeout_to_finish_after_a_stop_or_a_kill() {
    let ends = [Signal::SIGTERM, Signal::SIGKILL].into_iter();
    for (end, (keys, outcome)) in
        ends.flat_map(|end| [(end, ("", "flushed")), (end, (r#"close_timeout: "100ms""#, "term"))])
    {
        let (mut daemon, _) =
            start("trap 'echo term > out; exit' TERM; echo > up; cat; sleep 3 & wait; echo flushed > out", keys);
        daemon.wait_for_lines("h/up", 1);
        signal(daemon.pid(), end);
        let pid = handler_pids(&daemon, 1)[0];
        wait_until("the handler to go", || !procfs::is_alive(pid));
        daemon.wait_for_exit();
        assert_eq!(daemon.lines("h/out"), [outcome], "{end} {keys}");
    }
}

#[test]
fn close_timeout_comes_from_omprog() {
    let text =
        r#"module(load="imuxsock") module(load="omprog") action(type="omprog" binary="/bin/cat" closeTimeout="9000")"#;
    let scratch = Scratch::new();
    let mut convert = Command::new(RINGLOGCTL);
    let converted = run(convert.arg("convert").arg(scratch.write("rsyslog.conf", text))).success();
    assert!(converted.contains(r#"close_timeout: "9s""#), "{converted}");
}

#[test]
fn counters_balance_when_a_kill_loses_the_note_of_delivered_lines() {
    let script = r#"while IFS= read -r l; do
        case $l in *seq=*:0\ *) until [ -e go ]; do sleep 0.02; done;; esac; printf '%s\n' "$l" >> out; printf 1
    done"#;
    let keys = r#"handlers: 2, timeout: "10m", close_timeout: "100ms""#;
    let mut daemon = Daemon::prepare(&config(keys).replacen('(', r#"(drain_timeout: "3s","#, 1));
    install(&daemon, script);
    daemon.launch();
    handler_pids(&daemon, 2);
    Sender::tcp(daemon.port("in")).send(20);
    wait_for_written(&daemon, 19);
    daemon.ctl(&["restart", "output.db"]).success();
    handler_pids(&daemon, 4);
    wait_until("the note to be read", || !daemon.path("state/db.delivered").exists());
    daemon.signal("output.db", Signal::SIGKILL);
    daemon.write("h/go", "");
    daemon.expect_counters("db", [39, 0, 0]);
}

#[test]
fn damaged_note_of_delivered_lines_is_set_aside_and_skips_nothing() {
    let damages: [fn(String) -> String; 5] = [
        |note| note,
        |note| note.replacen("]]", "9]]", 1),
        |note| note[..note.len() - 3].to_owned(),
        |_| String::new(),
        |note| note.replace("delivered 2", "delivered 3"),
    ];
    for (number, damage) in damages.into_iter().enumerate() {
        let script = format!("if mkdir stuck 2>&-; then read -r l; exec sleep 600; fi\n{COPY}");
        let keys = r#"handlers: 2, timeout: "10m", close_timeout: "100ms""#;
        let mut daemon = Daemon::prepare(&config(keys).replacen('(', r#"(drain_timeout: "3s","#, 1));
        install(&daemon, &script);
        daemon.launch();
        handler_pids(&daemon, 2);
        let sent = Sender::tcp(daemon.port("in")).send(20);
        wait_for_written(&daemon, 19);
        daemon.stop();
        let note = damage(fs::read_to_string(daemon.path("state/db.delivered")).unwrap());
        fs::write(daemon.path("state/db.delivered"), &note).unwrap();
        daemon.launch();
        daemon.wait_for_all("h/out", &[sent]);
        if number == 0 {
            daemon.stop();
            assert_eq!((daemon.counts("h/out", &[sent]).repeated, set_aside(&daemon).len()), (0, 0));
        } else {
            daemon.wait_for_stderr("db.delivered cannot be read");
            assert_eq!(fs::read_to_string(&set_aside(&daemon)[0]).unwrap(), note);
        }
        assert!(!daemon.path("state/db.delivered").exists());
    }
}
