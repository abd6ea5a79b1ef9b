//! Handlers that crash, hang or are missing, and what the status says about them.

use std::process::Command;

use super::{config, start, wait_for_error, wait_until_ok};
use crate::harness::handlers::{COPY, handler_pids, install};
use crate::harness::{Daemon, RINGLOGD, Scratch, Sender, procfs, run};

#[test]
fn handler_that_crashes_hangs_or_babbles_is_replaced_and_loses_nothing() {
    for (fault, report) in [
        ("kill -SEGV $$", "killed by SIGSEGV"),
        ("trap '' TERM; sleep 600", "made no progress"),
        ("exec sleep 600 >&-", "closed its pipe"),
        ("echo 'Warning on line 1'; sleep 600", "Warning on line 1"),
    ] {
        let script = format!("if mkdir once; then read -r l; {fault}; fi\n{COPY}");
        let (daemon, mut sender) = start(&script, r#"window: 5, timeout: "2s""#);
        daemon.expect_exactly("h/out", &[sender.send(20)]);
        daemon.wait_for_stderr(report);
        assert_eq!(procfs::status_field(handler_pids(&daemon, 2)[0], "State"), None, "it was not reaped");
    }
}

#[test]
fn missing_program_is_retried_with_back_off_and_few_words() {
    let mut daemon = Daemon::prepare(&config("").replace(r#""sh", "$DIR/handler""#, r#""$DIR/late""#));
    install(&daemon, COPY);
    daemon.launch();
    let sent = Sender::tcp(daemon.port("in")).send(1000);
    daemon.expect_exactly("file", &[sent]);
    daemon.wait_for_stderr("its lines wait in the queue");
    assert!(daemon.wait_for_stderr("cannot run").contains("No such file"));
    // This process must not have it open for writing when another test forks.
    let script =
        daemon.expand("printf '#!/bin/sh\n. $DIR/handler\n' > $DIR/new; chmod +x $DIR/new; mv $DIR/new $DIR/late");
    run(Command::new("sh").args(["-c", &script])).success();
    daemon.expect_exactly("h/out", &[sent]);
    assert!(procfs::children(daemon.pid()).into_iter().all(procfs::is_alive), "there is a zombie");
    daemon.stop();
    assert_eq!(daemon.stderr().matches("cannot run").count(), 1);
    let summary = daemon.wait_for_stderr("left out");
    let repeats: u32 = summary.split(' ').find_map(|word| word.parse().ok()).unwrap();
    assert!(repeats < 60, "{summary}");
}

#[test]
fn check_warns_of_a_missing_program() {
    let scratch = Scratch::new();
    let config = scratch.write("config.ron", &config("").replace(r#""sh""#, r#""nonesuch""#));
    let mut check = Command::new(RINGLOGD);
    let report = run(check.arg("--check").arg("--config").arg(config)).success();
    assert!(report.contains("cannot run the handler nonesuch: it is not in PATH"), "{report}");
}

#[test]
fn status_gives_a_failing_handlers_last_words_and_suspects_a_lone_line() {
    let (daemon, mut sender) = start("read -r l; echo no such table >&2; exit 3", "");
    sender.send(1);
    wait_for_error(&daemon, "may be a bad one; a handler exited with status 3 after saying: no such table");
}

#[test]
fn first_time_out_with_no_delivery_is_an_outage_and_hints_at_flushing() {
    let (daemon, mut sender) = start(&format!("mkdir once && exec tail\n{COPY}"), r#"timeout: "500ms""#);
    daemon.expect_exactly("h/out", &[sender.send(1)]);
    // Only an outage leaves a last error.
    daemon
        .wait_for_status("the hint", |status| status.json["outputs"]["db"]["last_error"].to_string().contains("flush"));
}

#[test]
fn output_that_is_no_answer_does_not_put_off_the_time_out() {
    for (script, protocol) in
        [("while sleep 0.1; do echo; done", "Ack"), ("echo OK; while sleep 0.1; do printf ' '; done", "Omprog")]
    {
        let (daemon, mut sender) = start(script, &format!(r#"protocol: {protocol}, timeout: "1s""#));
        sender.send(1);
        wait_for_error(&daemon, "made no progress");
    }
}

#[test]
fn handler_that_only_sends_keep_alives_never_shows_ok() {
    let script = "echo OK; read -r l; until [ -e go ]; do printf .; sleep 0.1; done; echo OK; cat";
    let (daemon, mut sender) = start(script, "protocol: Omprog");
    sender.send(1);
    wait_for_error(&daemon, "has taken no line");
    daemon.write("h/go", "");
    wait_until_ok(&daemon);
    assert_eq!(handler_pids(&daemon, 1).len(), 1);
}

#[test]
fn idle_pool_shows_ok_once_its_handlers_stay() {
    let (daemon, _) = start(&format!("[ -e go ] || exit 1\n{COPY}"), "");
    wait_for_error(&daemon, "exited with status 1");
    daemon.write("h/go", "");
    wait_until_ok(&daemon);
}
