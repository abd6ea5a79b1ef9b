//! Starting and stopping: exit statuses, the pid file, one instance at a time, and `--standalone`.

use std::net::TcpListener;
use std::process::Command;

use crate::harness::net::loopback;
use crate::harness::{Daemon, RINGLOGD, Sender, Signal, kill_tree, namespace, procfs, run, signal, usual, wait_until};

/// A daemon that went to the background, and so is no child of the test.
struct Detached(u32);

impl Detached {
    fn named_in(daemon: &Daemon, pid_file: &str) -> Self {
        Detached(daemon.read(pid_file).trim().parse().expect("a pid in the pid file"))
    }

    fn stop(&self) {
        signal(self.0, Signal::SIGTERM);
        wait_until("the daemon to exit", || !procfs::is_alive(self.0));
    }
}

impl Drop for Detached {
    fn drop(&mut self) {
        if procfs::is_alive(self.0) {
            kill_tree(self.0);
        }
    }
}

fn prepare() -> Daemon {
    Daemon::prepare(&usual::config("", "Rfc3339"))
}

#[test]
fn background_start_returns_only_once_it_listens() {
    let daemon = prepare();
    run(&mut daemon.command()).success();
    let detached = Detached::named_in(&daemon, "run/ringlogd.pid");
    let senders =
        [Sender::tcp(daemon.port("in")), Sender::udp_unpaced(daemon.port("in")), Sender::unix(daemon.path("log.sock"))];
    daemon.expect_exactly("out", &senders.map(|mut sender| sender.send(10)));

    assert_eq!(daemon.status().processes_of("supervisor")[0].pid(), Some(detached.0));
    let session = |pid: u32| nix::unistd::getsid(Some(nix::unistd::Pid::from_raw(pid as i32))).unwrap();
    assert_ne!(session(detached.0), session(std::process::id()));
    detached.stop();
    assert!(!daemon.path("run/ringlogd.pid").exists());
}

#[test]
fn background_start_that_fails_says_why_and_exits_nonzero() {
    let daemon = prepare();
    let _occupant = TcpListener::bind(loopback(daemon.port("in"))).unwrap();
    let start = run(&mut daemon.command());
    assert_ne!(start.code, 0);
    assert!(
        start.stderr.contains(&daemon.expand("127.0.0.1:$PORT_in")) && start.stderr.contains("in use"),
        "{start:?}"
    );
    assert!(!daemon.path("run/ringlogd.pid").exists());
    assert_ne!(daemon.ctl(&["status"]).code, 0);
}

#[test]
fn pid_file_can_be_moved() {
    let mut daemon = prepare();
    daemon.extra_args = vec!["--pid-file".into(), "$DIR/elsewhere.pid".into()];
    daemon.launch();
    assert_eq!(daemon.read("elsewhere.pid"), format!("{}\n", daemon.pid()));
    daemon.stop();
    assert!(!daemon.path("elsewhere.pid").exists());
}

#[test]
fn second_instance_is_refused_and_disturbs_nothing() {
    let daemon = usual::start("");
    let second = run(&mut daemon.command());
    assert!(second.code != 0 && second.stderr.contains("already"), "{second:?}");
    assert_eq!(daemon.read("run/ringlogd.pid").trim(), daemon.pid().to_string());
    daemon.expect_exactly("out", &[Sender::unix(daemon.path("log.sock")).send(10)]);
}

#[test]
fn term_and_int_drain_and_exit_zero() {
    for number in [Signal::SIGTERM, Signal::SIGINT] {
        let mut daemon = usual::start("");
        let sent = Sender::unix(daemon.path("log.sock")).send(3000);
        // As at a shutdown, or from a terminal, every process gets the signal.
        let pids = procfs::tree(daemon.pid());
        for &pid in pids.iter().rev() {
            signal(pid, number);
        }
        assert_eq!(daemon.wait_for_exit().code(), Some(0));
        daemon.counts("out", &[sent]).assert_exact();
        assert!(!pids.into_iter().any(procfs::is_alive));
    }
}

#[test]
fn status_tells_running_from_dead_and_stopped() {
    let mut daemon = prepare();
    let code = |daemon: &Daemon| daemon.ctl(&["status"]).code;
    assert_eq!(code(&daemon), 3);
    daemon.launch();
    assert_eq!(code(&daemon), 0);
    daemon.kill_everything();
    assert_eq!(code(&daemon), 1);
    daemon.launch();
    daemon.stop();
    assert_eq!(code(&daemon), 3);
}

#[test]
fn status_table_shows_every_process_input_and_output() {
    let daemon = usual::start("");
    Sender::tcp(daemon.port("in")).send(777);
    let status = daemon.wait_for_status("the lines to be counted", |status| status.output("out", "written") == 777);
    let table = daemon.ctl(&["status"]).success();
    let has_row = |name: &str, value: &str| {
        table.lines().any(|row| row.contains(name) && row.split_whitespace().any(|cell| cell == value))
    };
    for process in status.processes() {
        assert!(has_row(&process.role, &process.pid().unwrap().to_string()), "no {process:?} in\n{table}");
    }
    assert!(has_row("tcp", "777") && has_row("out", "777") && has_row("udp", "0"), "{table}");
}

#[test]
fn status_answers_while_the_supervisor_is_stuck() {
    let daemon = usual::start("");
    daemon.signal("supervisor", Signal::SIGSTOP);
    assert_eq!(daemon.status().processes_of("supervisor")[0].pid(), Some(daemon.pid()));
    daemon.expect_exactly("out", &[Sender::tcp(daemon.port("in")).send(100)]);
}

#[test]
fn check_prints_the_plan_and_touches_nothing() {
    let daemon = prepare();
    let plan = run(daemon.command().arg("--check")).success();
    assert!(["reader", "worker", "output", "udp"].iter().all(|word| plan.contains(word)), "{plan}");
    assert_eq!(std::fs::read_dir(daemon.dir()).unwrap().count(), 1, "only the config should be there");
}

#[test]
fn bad_config_exits_78_with_its_file_line_and_a_hint() {
    let daemon = Daemon::prepare("(\n    inputs: {\n        \"in\": Udp(lisen: \"127.0.0.1:$PORT_in\"),\n    },\n)");
    for flags in [&["--check"][..], &["--foreground"], &[]] {
        let refusal = run(daemon.command().args(flags));
        assert_eq!(refusal.code, 78, "with {flags:?}");
        assert!(["ringlogd.ron:3", "lisen", "listen"].iter().all(|text| refusal.stderr.contains(text)), "{refusal:?}");
    }
}

#[test]
fn socket_flag_moves_dev_log() {
    // Should the flag fail, the socket lands in a /dev that is the test's own.
    namespace::private(|| {
        namespace::private_dev();
        let mut daemon = Daemon::prepare(&usual::config("", "Rfc3339").replace("$DIR/log.sock", "/dev/log"));
        daemon.extra_args = vec!["--socket".into(), "$DIR/moved.sock".into()];
        daemon.launch();
        daemon.expect_exactly("out", &[Sender::unix(daemon.path("moved.sock")).send(10)]);
        assert!(!std::path::Path::new("/dev/log").exists());
    });
}

#[test]
fn standalone_needs_neither_root_nor_a_config() {
    if crate::harness::skip::without_program("setpriv") {
        return;
    }
    namespace::private(|| {
        let mut daemon = Daemon::prepare("");
        // A copy, since the build may lie where another user cannot reach it.
        std::fs::copy(RINGLOGD, daemon.path("ringlogd")).unwrap();
        std::os::unix::fs::chown(daemon.dir(), Some(4242), Some(4242)).unwrap();
        daemon.run_dir = daemon.path("logs/run");
        let mut command = Command::new("setpriv");
        command.args(["--reuid=4242", "--regid=4242", "--clear-groups", "./ringlogd", "--standalone", "logs"]);
        daemon.launch_command(command.current_dir(daemon.dir()));

        assert!(daemon.wait_for_stderr("logger").contains("log.sock"));
        let senders = [Sender::udp(5514), Sender::tcp(5514), Sender::unix(daemon.path("logs/log.sock"))];
        daemon.expect_exactly("logs/messages", &senders.map(|mut sender| sender.send(10)));
        daemon.stop();
    });
}

#[test]
fn deleted_run_dir_is_made_again_and_its_rings_lose_nothing() {
    let mut daemon = Daemon::start(
        r#"(inputs: {"in": Tcp(listen: "127.0.0.1:$PORT_in")},
            outputs: {"far": (from: ["in"], to: Tcp(address: "127.0.0.1:$PORT_far"))})"#,
    );
    let mut sender = Sender::tcp(daemon.port("in"));
    sender.send(100);
    daemon.wait_for_status("a backlog", |status| status.input("in", "received") == 100);
    for lost in ["run/control", "run"] {
        // Otherwise it may make files again in the middle of the deletion, which then fails.
        daemon.signal("supervisor", Signal::SIGSTOP);
        std::fs::remove_file(daemon.path(lost)).or_else(|_| std::fs::remove_dir_all(daemon.path(lost))).unwrap();
        signal(daemon.pid(), Signal::SIGCONT);
        crate::harness::wait_until("the control socket", || daemon.path("run/control").exists());
        daemon.ctl(&["reload"]).success();
    }
    assert_eq!(daemon.read("run/ringlogd.pid").trim(), daemon.pid().to_string());
    let sent = sender.send(100);
    daemon.wait_for_status("the rest", |status| status.input("in", "received") == 200);
    daemon.restart();
    crate::harness::Collector::tcp(daemon.port("far")).expect_exactly(&[sent]);
}
