//! `ringlogctl spool`: what waits can be listed, read and dropped, with or without a daemon.

use crate::harness::usual::{self, LENIENT, MORE_THAN_THE_RINGS};
use crate::harness::{Collector, Daemon, Finished, Sender, Sent, SequenceChecker, Signal, wait_until};

const FAR: &str = r#""far": (from: ["tcp"], to: Tcp(address: "127.0.0.1:$PORT_far"), pool: "relays"),"#;

fn config(far: &str) -> String {
    format!(
        r#"(drain_timeout: "500ms", inputs: {{"tcp": Tcp(listen: "127.0.0.1:$PORT_in")}},
            outputs: {{{far}
                "mate": (from: ["tcp"], to: Tcp(address: "127.0.0.1:$PORT_mate"), pool: "relays"),
                "out": (from: ["tcp"], to: File(path: "$DIR/out")),
            }})"#
    )
}

/// Both relays are down, and have a backlog in ring and spool.
fn with_backlog() -> (Daemon, Sender) {
    let daemon = Daemon::start(&config(FAR));
    let mut sender = Sender::tcp(daemon.port("in"));
    daemon.expect_exactly("out", &[sender.send(MORE_THAN_THE_RINGS)]);
    // A worker that has drained has queued everything.
    daemon.ctl(&["restart", "worker.network"]).success();
    assert!(daemon.files_in("state/spool").len() >= 2);
    (daemon, sender)
}

fn spool(daemon: &Daemon, args: &[&str]) -> Finished {
    daemon.ctl(&[&["spool", "--state-dir", daemon.state_dir.to_str().unwrap()], args].concat())
}

#[track_caller]
fn assert_holds(daemon: &Daemon, name: &str, sent: Sent) {
    let mut checker = SequenceChecker::default();
    checker.add_lines(spool(daemon, &["cat", name]).success().as_bytes());
    checker.counts(&[sent]).assert_exact();
}

fn row(daemon: &Daemon, name: &str) -> Option<String> {
    spool(daemon, &["list"]).success().lines().find(|line| line.starts_with(name)).map(str::to_owned)
}

/// Only what is sent from now on reaches `far`, while `mate` still gets everything.
#[track_caller]
fn assert_only_far_was_dropped(daemon: &Daemon, earlier: Sent) {
    daemon.wait_for_stderr(&format!("discarded {} records", earlier.count));
    assert_eq!(daemon.status().output("far", "dropped"), earlier.count);
    let collectors = ["far", "mate"].map(|name| Collector::tcp(daemon.port(name)));
    let later = Sender::tcp(daemon.port("in")).send(10);
    daemon.ctl(&["flush"]).success();
    collectors[0].expect_exactly(&[later]);
    collectors[1].expect_exactly(&[earlier, later]);
}

#[test]
fn cat_shows_a_backlog_in_order_and_takes_nothing() {
    let (mut daemon, sender) = with_backlog();
    assert!(row(&daemon, "far").unwrap().contains("unreachable"));
    assert_holds(&daemon, "far", sender.sent());
    daemon.kill_everything();
    wait_until("the crash to show", || daemon.ctl(&["status"]).code == 1);
    assert_holds(&daemon, "far", sender.sent());
    daemon.launch();
    daemon.stop();
    daemon.reboot();
    assert!(row(&daemon, "far").unwrap().contains("kept"));
    assert_holds(&daemon, "far", sender.sent());
    let collector = Collector::tcp(daemon.port("far"));
    daemon.launch();
    collector.expect_exactly(&[sender.sent()]);
}

#[test]
fn drop_under_a_running_daemon_is_counted_announced_and_frees_the_disk() {
    let (daemon, sender) = with_backlog();
    assert_eq!(daemon.ctl(&["spool", "drop", "far"]).success(), "dropped 20000 records for far\n");
    assert_eq!(row(&daemon, "far"), None);
    let is_fars = |file: &std::path::PathBuf| {
        file.to_string_lossy().contains("+to.far+") && file.extension().is_some_and(|kind| kind != "about")
    };
    wait_until("its segments to go", || !daemon.files_in("state/spool").iter().any(is_fars));
    assert_only_far_was_dropped(&daemon, sender.sent());
}

#[test]
fn drop_without_a_daemon_is_counted_and_announced_at_the_next_start() {
    let (mut daemon, sender) = with_backlog();
    daemon.stop();
    daemon.reboot();
    assert_eq!(spool(&daemon, &["drop", "far"]).success(), "dropped 20000 records for far\n");
    assert_eq!(row(&daemon, "far"), None);
    daemon.launch();
    assert_only_far_was_dropped(&daemon, sender.sent());
}

#[test]
fn note_of_a_drop_in_format_1_is_read_once() {
    let mut daemon = Daemon::prepare(&config(FAR));
    daemon.write("state/drops", "ringlogd drops 1\n{\"queue\":\"q\",\"records\":5,\"outputs\":{\"far\":5}}\n");
    daemon.launch();
    assert_eq!(daemon.status().output("far", "dropped"), 5);
    assert!(!daemon.path("state/drops").exists());
}

#[test]
fn queue_of_a_removed_output_is_kept_until_it_is_dropped() {
    let (daemon, sender) = with_backlog();
    daemon.set_config(&config(""));
    daemon.ctl(&["reload"]).success();
    daemon.wait_for_stderr("whose output is not in this config");
    assert!(row(&daemon, "far").unwrap().contains("removed"));
    assert_holds(&daemon, "far", sender.sent());
    assert!(spool(&daemon, &["drop", "far"]).success().contains("20000"));
    daemon.wait_for_status("the queue to go", |status| !status.json["queues"].to_string().contains("to.far"));
}

#[test]
fn files_backlog_is_named_by_its_process_and_counted_for_each_file() {
    let daemon = usual::start(LENIENT);
    let mut sender = Sender::tcp(daemon.port("in"));
    usual::build_backlog(&daemon, &mut sender, 1000);
    let process = format!("output.{}.0", daemon.status().processes_of("output")[0].pool);
    assert!(spool(&daemon, &["cat", "out"]).stderr.contains(&process));
    daemon.ctl(&["restart", "worker.network"]).success();
    assert_holds(&daemon, &process, sender.sent());
    let queue = spool(&daemon, &["list"]).success();
    let queue = queue.split_whitespace().find(|word| word.contains("+worker.network.0+")).unwrap();
    let mut dropping = crate::harness::Process::spawn(
        daemon.ctl_command().args(["spool", "drop", queue]),
        &daemon.path("drop.stderr"),
    );
    daemon.wait_for_status("the hold", |status| status.json["state"] == "reloading");
    daemon.signal("output", Signal::SIGKILL);
    assert!(dropping.wait().success());
    assert_eq!([daemon.status().output("out", "dropped"), daemon.status().output("own", "dropped")], [1000, 0]);
    daemon.expect_exactly("out", &[Sender::tcp(daemon.port("in")).send(10)]);
}

#[test]
fn wrong_names_and_directories_are_refused_with_a_hint() {
    let mut daemon = Daemon::start(&config(FAR));
    assert!(spool(&daemon, &["drop", "nonesuch"]).stderr.contains("spool list"));
    let state_dir = daemon.state_dir.to_str().unwrap().to_owned();
    let mut other = std::process::Command::new(crate::harness::RINGLOGCTL);
    other.arg("--run-dir").arg(daemon.path("elsewhere")).args(["spool", "drop", "far", "--state-dir", &state_dir]);
    assert!(crate::harness::run(&mut other).stderr.contains("name its --run-dir"));
    daemon.stop();
    assert!(daemon.ctl(&["spool", "list"]).stderr.contains("--state-dir"));
}
