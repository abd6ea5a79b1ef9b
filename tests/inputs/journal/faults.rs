//! A journal or a journalctl that is missing, old or broken, and configs that would feed the journal to itself.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use super::{config, error_of_input, on_a_private_host};
use crate::harness::{Daemon, Journald, Sender, run, wait_until};

const SCRIPT: &str = r#"journalctl: "$DIR/journalctl""#;
const TEXT: &str = r#"Template("{msg}")"#;

/// `before` runs first. The script then prints four entries, wherever it was asked to start.
fn install_script(daemon: &Daemon, before: &str) {
    let entries =
        r#"for n in 1 2 3 4; do printf '__CURSOR=s=a;i=%s;b=b;m=%s;t=%s;x=c\nMESSAGE=%s\n\n' $n $n $n $n; done"#;
    let follow =
        r#"case "$*" in *--follow*) printf '__CURSOR=s=a;i=5;b=b;m=5;t=5;x=c\nMESSAGE=5\n\n'; exec sleep 60; esac"#;
    let path = daemon.write("journalctl", &format!("#!/bin/sh\n{before}\n{entries}\n{follow}\n"));
    fs::set_permissions(path, Permissions::from_mode(0o755)).unwrap();
}

fn wait_for_error(daemon: &Daemon, text: &str) {
    wait_until(text, || error_of_input(daemon).is_some_and(|error| error.contains(text)));
}

#[test]
fn missing_or_broken_journalctl_costs_only_its_input_and_is_tried_again() {
    let daemon = Daemon::start(&format!(
        r#"(inputs: {{"journal": Journal({SCRIPT}), "in": Tcp(listen: "127.0.0.1:$PORT_in")}}, outputs: {{
            "out": (from: ["journal"], to: File(path: "$DIR/out"), format: {TEXT}),
            "other": (from: ["in"], to: File(path: "$DIR/other"))}})"#
    ));
    wait_for_error(&daemon, "journalctl: No such file or directory");
    daemon.expect_exactly("other", &[Sender::tcp(daemon.port("in")).send(10)]);
    install_script(&daemon, r"printf 'MESSAGE=no cursor\n\n'");
    wait_for_error(&daemon, "malformed: an entry has no cursor");
    install_script(&daemon, "");
    assert_eq!(daemon.wait_for_lines("out", 5), ["1", "2", "3", "4", "5"]);
    wait_until("the error to go", || error_of_input(&daemon).is_none());
}

#[test]
fn journalctl_that_does_not_know_all_boots_is_followed_without() {
    let mut daemon = Daemon::prepare(&config(SCRIPT, TEXT));
    install_script(
        &daemon,
        r#"case "$*" in *--boot=all*) echo "Failed to parse boot descriptor 'all'" >&2; exit 1; esac"#,
    );
    daemon.launch();
    assert_eq!(daemon.wait_for_lines("out", 5), ["1", "2", "3", "4", "5"]);
    assert!(!daemon.stderr().contains("input journal"), "{}", daemon.stderr());
}

#[test]
fn bookmark_of_version_1_is_read() {
    let mut daemon = Daemon::prepare(&config(SCRIPT, TEXT));
    install_script(&daemon, "");
    fs::create_dir_all(daemon.path("state/bookmarks")).unwrap();
    fs::write(daemon.path("state/bookmarks/journal"), include_bytes!("../../fixtures/journal-v1.bookmark")).unwrap();
    daemon.launch();
    assert_eq!(daemon.wait_for_lines("out", 3), ["3", "4", "5"]);
}

#[test]
fn missing_journal_is_reported_and_read_once_it_is_there() {
    on_a_private_host(|| {
        let daemon = Daemon::start(&config("", "Traditional"));
        wait_for_error(&daemon, "cannot read the journal");
        let journald = Journald::start();
        let mut sender = journald.sender();
        daemon.expect_exactly("out", &[sender.send(10)]);
        wait_until("the error to go", || error_of_input(&daemon).is_none());

        daemon.set_config(&config("group: 4321", "Traditional"));
        daemon.ctl(&["reload"]).success();
        wait_for_error(&daemon, "insufficient permissions");
        daemon.set_config(&config(r#"directory: "/run/log/journal""#, "Traditional"));
        daemon.ctl(&["reload"]).success();
        daemon.expect_exactly("out", &[sender.send(10)]);
    });
}

#[test]
fn check_tells_of_loops_doubling_and_bad_keys() {
    let cases = [
        ("Journal()", r#"Unix(path: "/dev/log")"#, "what it writes comes back to it"),
        ("Journal()", "Stdout()", "each line comes back for ever"),
        (
            r#"Journal(), "log": Unix(path: "/run/systemd/journal/syslog")"#,
            "Notify()",
            "has what journald forwards too",
        ),
        (r#"Journal(), "kernel": Kernel()"#, "Notify()", "has the kernel's messages too"),
        (r#"Journal(matches: ["unit=a"])"#, "Notify()", "with the name in capitals"),
        (r#"Journal(directory: "/a", namespace: "b")"#, "Notify()", "exclude each other"),
        ("Journal(group: 0)", "Notify()", "must not have root's group"),
    ];
    for (inputs, to, expected) in cases {
        let daemon = Daemon::prepare(&format!(r#"(inputs: {{"j": {inputs}}}, outputs: {{"out": (to: {to})}})"#));
        let checked = run(daemon.command().arg("--check"));
        assert!(format!("{}{}", checked.stdout, checked.stderr).contains(expected), "{inputs}: {checked:?}");
    }
}
