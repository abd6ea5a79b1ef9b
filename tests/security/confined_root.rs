//! What root leaves to other processes, and the filter that it runs under.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use nix::sys::stat::Mode;

use crate::harness::handlers::{COPY, handler_pids, install};
use crate::harness::procfs::{self, status_field};
use crate::harness::{
    Daemon, RINGLOGD, Scratch, Sender, Signal, find_program, namespace, run, signal, skip, usual, wait_for, wait_until,
};

const PROGRAM: &str = r#""prog": (from: ["tcp"], to: Program(command: ["sh", "$DIR/handler"])),"#;

fn with_program() -> String {
    usual::config("", "Rfc3339").replace(r#""own":"#, &format!(r#"{PROGRAM} "own":"#))
}

fn named(daemon: &Daemon, name: &str) -> Vec<u32> {
    let is_it = |&pid: &u32| procfs::is_alive(pid) && status_field(pid, "Name").as_deref() == Some(name);
    procfs::tree(daemon.pid()).into_iter().filter(is_it).collect()
}

fn wait_for_named(daemon: &Daemon, name: &str, count: usize) -> Vec<u32> {
    wait_for(name, || Some(named(daemon, name)).filter(|pids| pids.len() == count))
}

/// The machine may have given the test a filter of its own.
fn confinement(pid: u32) -> [Option<String>; 2] {
    ["Seccomp_filters", "NoNewPrivs"].map(|field| status_field(pid, field))
}

fn kill(pids: &[u32]) {
    pids.iter().for_each(|&pid| _ = signal(pid, Signal::SIGKILL));
    wait_until("them to die", || !pids.iter().copied().any(procfs::is_alive));
}

/// Returns a planner that was stopped while it waited for its config.
fn hang_a_reload(daemon: &Daemon) -> u32 {
    fs::remove_file(&daemon.config_path).unwrap();
    nix::unistd::mkfifo(&daemon.config_path, Mode::S_IRWXU).unwrap();
    wait_for("a planner to be stopped in time", || {
        if daemon.status().json["state"] == "running" {
            daemon.hang_up();
        }
        let planner = named(daemon, "rl-planner").pop()?;
        signal(planner, Signal::SIGSTOP);
        wait_until("it to stop or end", || procfs::is_stopped(planner) || !procfs::is_alive(planner));
        procfs::is_stopped(planner).then_some(planner)
    })
}

#[test]
fn supervisor_has_a_filter_that_no_handler_inherits() {
    let (daemon, unconfined) = (usual::start(""), confinement(std::process::id()));
    assert_ne!(confinement(daemon.pid())[0], unconfined[0]);
    assert_eq!(daemon.status().json["processes"][0]["sandbox"][0], "seccomp");

    install(&daemon, COPY);
    daemon.set_config(&with_program());
    daemon.ctl(&["reload"]).success();
    let mut sender = Sender::tcp(daemon.port("in"));
    for count in 1..=4 {
        daemon.expect_exactly("h/out", &[sender.send(10)]);
        daemon.expect_settled("prog", 10 * count as u64);
        let handler = handler_pids(&daemon, count)[count - 1];
        assert_eq!(confinement(handler), unconfined, "after {} launchers were killed", count - 1);
        kill(&wait_for_named(&daemon, "rl-launcher", 2)[..1]);
        kill(&[handler]);
    }
}

#[test]
fn handlers_go_on_with_a_warning_when_every_launcher_is_killed() {
    let mut daemon = Daemon::prepare(&with_program());
    install(&daemon, COPY);
    daemon.launch();
    let launchers = wait_for_named(&daemon, "rl-launcher", 2);
    let handler = handler_pids(&daemon, 1);
    launchers.iter().for_each(|&pid| _ = signal(pid, Signal::SIGSTOP));
    kill(&launchers);
    kill(&handler);
    daemon.expect_exactly("h/out", &[Sender::tcp(daemon.port("in")).send(10)]);
    daemon.wait_for_stderr("new handlers inherit the supervisor's seccomp filter");
    let left = procfs::tree(daemon.pid());
    daemon.stop();
    wait_until("every process to end", || !left.iter().copied().any(procfs::is_alive));
}

#[test]
fn reaper_reads_standard_error_as_the_handlers_user_and_is_replaced() {
    let mut daemon = Daemon::prepare(&with_program());
    install(&daemon, r#"while read -r l; do echo "saw ${l##* }" >&2; printf 1; done"#);
    daemon.launch();
    let (handler, mut sender) = (handler_pids(&daemon, 1)[0], Sender::tcp(daemon.port("in")));
    for word in ["first", "second"] {
        sender.send_raw(format!("<13>a: {word}\n"));
        daemon.wait_for_stderr(&format!("output prog: a handler says: saw {word}"));
        let reaper = wait_for_named(&daemon, "rl-reaper", 1);
        assert_eq!(status_field(reaper[0], "Uid"), status_field(handler, "Uid"));
        assert!(!fs::read_to_string(format!("/proc/{}/maps", reaper[0])).unwrap_or_default().contains(" rw-s "));
        kill(&reaper);
    }
    assert_eq!(handler_pids(&daemon, 1), [handler]);
    kill(&[wait_for_named(&daemon, "rl-reaper", 1)[0], handler]);
    daemon.wait_for_stderr("a handler was killed by SIGKILL");
}

#[test]
fn planner_has_no_privileges_and_limited_memory() {
    if skip::without_root() {
        return;
    }
    let daemon = usual::start("");
    let planner = hang_a_reload(&daemon);
    assert!(status_field(planner, "Uid").unwrap().split('\t').all(|uid| uid == "65534"));
    assert_eq!(["CapPrm", "CapBnd"].map(|set| status_field(planner, set).unwrap()), ["0000000000000000"; 2]);
    let limits = fs::read_to_string(format!("/proc/{planner}/limits")).unwrap();
    assert!(limits.lines().any(|line| line.starts_with("Max data size") && line.contains("1073741824")), "{limits}");
    kill(&[planner]);
    let status = daemon.wait_for_status("the refusal", |status| status.json["state"] == "running");
    assert!(status.json["reload_error"].as_str().unwrap().contains("planner ended without a plan"));
    assert_eq!(status.json["reload_error"], status.json["refusal"]);
}

#[test]
fn reload_that_hangs_delays_no_restart_and_is_given_up() {
    let daemon = usual::start("");
    let (planner, mut sender) = (hang_a_reload(&daemon), Sender::tcp(daemon.port("in")));
    daemon.signal("worker", Signal::SIGKILL);
    daemon.expect_exactly("out", &[sender.send(100)]);
    daemon.ctl(&["restart", "output.files"]).success();
    daemon.expect_exactly("out", &[sender.send(100)]);
    assert!(procfs::is_stopped(planner) && daemon.status().json["state"] == "reloading");

    daemon.wait_for_stderr("the planner did not finish: it took more than 20 s");
    wait_until("the planner to be killed", || !procfs::is_alive(planner));
    fs::remove_file(&daemon.config_path).unwrap();
    daemon.set_config(&usual::config("", "Rfc3339"));
    daemon.ctl(&["reload"]).success();
}

#[test]
fn stop_does_not_wait_for_a_planner() {
    let mut daemon = usual::start("");
    let planner = hang_a_reload(&daemon);
    daemon.stop();
    assert!(!daemon.stderr().contains("took more than"));
    wait_until("the planner to be killed", || !procfs::is_alive(planner));
}

#[test]
fn planner_gets_includes_and_warnings_from_directories_that_only_root_can_enter() {
    let mut daemon = Daemon::prepare("()");
    daemon.config_path = daemon.write("private/rsyslog.conf", "$IncludeConfig $DIR/private/*/*.conf\n");
    let included = "module(load=\"imtcp\")\ninput(type=\"imtcp\" address=\"127.0.0.1\" port=\"$PORT_in\")\n";
    daemon.write("private/d/a.conf", &format!("{included}user.* $DIR/out\nmail.* $DIR/private/d\n"));
    for (name, mode) in [("private/d/a.conf", 0o600), ("private/d", 0o700), ("private", 0o700)] {
        fs::set_permissions(daemon.path(name), Permissions::from_mode(mode)).unwrap();
    }
    assert!(run(daemon.command().arg("--check")).success().contains("private/d is a directory"));
    daemon.launch();
    daemon.ctl(&["reload"]).success();
    Sender::tcp(daemon.port("in")).send_raw("<13>a: included\n");
    daemon.wait_for_text("out", "included");
}

#[test]
fn spare_takes_over_from_a_stopped_launcher() {
    let mut daemon = Daemon::prepare(&with_program().replace(r#"handler"])"#, r#"handler"], handlers: 2)"#));
    install(&daemon, COPY);
    daemon.launch();
    let handlers = handler_pids(&daemon, 2);
    signal(wait_for_named(&daemon, "rl-launcher", 2)[0], Signal::SIGSTOP);
    kill(&handlers);
    Sender::tcp(daemon.port("in")).send(10);
    daemon.expect_counters("prog", [10, 0, 0]);
}

#[test]
fn no_kind_of_config_leaves_a_child_running_as_root() {
    if skip::without_root() {
        return;
    }
    let scratch = Scratch::new();
    let file = scratch.write("syslog.conf", "*.* $DIR/out\n").display().to_string();
    let lines: [(&str, &[&str]); 5] = [
        ("ringlogd", &[]),
        ("ringlogd", &["--standalone", "logs"]),
        ("ringlogd", &["--config", &file]),
        ("ringlogd", &["--busybox", "-O", "out"]),
        ("syslogd", &["-f", &file]),
    ];
    for (name, arguments) in lines {
        let plan =
            run(Command::new(RINGLOGD).arg0(name).args(arguments).arg("--check").current_dir(scratch.dir())).success();
        let children =
            Vec::from_iter(plan.lines().filter(|line| line.starts_with("reader.") || line.starts_with("output.")));
        assert!(children.len() >= 2 && children.iter().all(|line| line.contains("as ")), "{arguments:?}: {plan}");
    }
}

#[test]
fn config_behind_an_inherited_descriptor_can_be_reloaded() {
    let mut daemon = Daemon::prepare(&usual::config("", "Rfc3339"));
    let script = format!(r#"exec "$@" 9<{}"#, daemon.config_path.display());
    (daemon.wrapper, daemon.config_path) = (["sh", "-c", &script, "sh"].map(String::from).into(), "/dev/fd/9".into());
    daemon.launch();
    daemon.ctl(&["reload"]).success();
}

#[test]
fn stop_does_not_wait_for_metrics_on_a_frozen_filesystem() {
    struct Frozen(PathBuf);
    impl Drop for Frozen {
        fn drop(&mut self) {
            run(Command::new(find_program("fsfreeze").unwrap()).arg("--unfreeze").arg(&self.0));
        }
    }
    if skip::without_program("mkfs.btrfs") || skip::without_program("fsfreeze") {
        return;
    }
    namespace::private(|| {
        let mut daemon = Daemon::prepare(&usual::config(r#"metrics: (path: "$DIR/mnt/ringlogd.prom"),"#, "Rfc3339"));
        let (image, mount) = (daemon.path("image"), daemon.path("mnt"));
        fs::File::create(&image).unwrap().set_len(192 << 20).unwrap();
        run(Command::new(find_program("mkfs.btrfs").unwrap()).arg(&image)).success();
        fs::create_dir(&mount).unwrap();
        // Without the mount, this would freeze the machine's own filesystem.
        if skip::unless(run(Command::new("mount").arg(&image).arg(&mount)).code == 0, "btrfs on a loop device") {
            return;
        }
        daemon.launch();
        daemon.wait_for_text("mnt/ringlogd.prom", "ringlogd_up 1");
        let frozen = Frozen(mount);
        run(Command::new(find_program("fsfreeze").unwrap()).arg("--freeze").arg(&frozen.0)).success();
        daemon.stop();
    });
}
