//! A config with the older spellings of keys and choices still runs.

use std::os::unix::fs::PermissionsExt;

use crate::harness::{Daemon, Sender};

#[test]
fn config_of_older_spellings_runs_without_a_warning() {
    let (uid, gid) = (nix::unistd::geteuid(), nix::unistd::getegid());
    let mut daemon = Daemon::start(&format!(
        r#"(defaults: (lines: 2048), spool: (when_full: Hold), drain_timeout: "200ms",
            inputs: {{"in": Unix(path: "$DIR/log.sock", create_folder: false, queue: "parsers")}},
            outputs: {{
                "file": (from: ["in"], lines: 8192,
                    to: File(path: "$DIR/new/out", folder_owner: {uid}, folder_group: {gid}, folder_mode: 0o710)),
                "relay": (from: ["in"], to: Udp(addresses: ["127.0.0.1:$PORT_far"], strategy: Spread)),
                "ack": (from: ["in"], to: Program(shell: "while read -r line; do printf 1; done", protocol: Byte)),
                "no-ack": (from: ["in"], to: Program(shell: "exec cat >/dev/null", protocol: Plain)),
            }})"#
    ));
    let mut sender = Sender::unix(daemon.path("log.sock"));
    sender.send(10);
    daemon.wait_for_all("new/out", &[sender.sent()]);
    daemon.expect_settled("ack", 10);
    daemon.expect_settled("no-ack", 10);
    assert_eq!(daemon.pids("worker.parsers").len(), 1);
    assert_eq!(daemon.path("new").metadata().unwrap().permissions().mode() & 0o777, 0o710);
    let status = daemon.status();
    assert!(status.processes().iter().all(|process| process.restarts == 0));
    daemon.stop();
    let stderr = daemon.stderr();
    assert!(["spelling", "`lines`", "`queue`", "folder"].iter().all(|word| !stderr.contains(word)), "{stderr}");
}
