//! Configs with mistakes in them, and accounts that have gone.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use nix::sys::stat::Mode;

use crate::harness::{
    Daemon, Process, Scratch, Sender, Signal, Tenant, namespace, procfs, run, signal, skip, wait_until,
};

const ROOT_ALONE: (&str, &str) = ("root:x:0:0::/:/bin/sh\nnobody:x:65534:65534::/:/bin/sh\n", "root:x:0:\n");
const WITH_ADA: (&str, &str) = ("ada:x:4100:4100::/:/bin/sh\n", "ada:x:4100:\n");
const NEEDS_ADA: &str = r#"(
    pools: (readers: {"own": (user: "ada")}),
    inputs: {"in": Tcp(listen: "127.0.0.1:$PORT_in", pool: "own")},
    outputs: {
        "file": (from: ["in"], to: File(path: "$DIR/file", group: "ada", mode: 0o640)),
        "handler": (from: ["in"], format: Raw, to: Program(
            user: "ada", protocol: NoAck, shell: "id -u >$DIR/h/uid; cat >>$DIR/h/out")),
    },
    tenants: {"ada": (uids: ["ada"], socket: "$DIR/ada.sock", file: "$DIR/ada.log")},
)"#;

/// A daemon for [`NEEDS_ADA`], on a machine whose accounts are the test's own.
fn prepare_with_own_accounts() -> Daemon {
    let daemon = Daemon::prepare(NEEDS_ADA);
    namespace::bind(daemon.write("passwd", ROOT_ALONE.0), "/etc/passwd");
    namespace::bind(daemon.write("group", ROOT_ALONE.1), "/etc/group");
    fs::create_dir(daemon.path("h")).unwrap();
    fs::set_permissions(daemon.path("h"), Permissions::from_mode(0o777)).unwrap();
    daemon
}

fn set_accounts(scratch: &Scratch, (users, groups): (&str, &str)) {
    fs::write(scratch.path("group"), format!("{}{groups}", ROOT_ALONE.1)).unwrap();
    fs::write(scratch.path("passwd"), format!("{}{users}", ROOT_ALONE.0)).unwrap();
}

fn reader_uid(daemon: &Daemon) -> u32 {
    let status = fs::read_to_string(format!("/proc/{}/status", daemon.pids("reader.own")[0])).unwrap();
    status.split_once("Uid:").unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
}

#[test]
fn start_does_without_a_missing_account_and_takes_it_up_when_it_appears() {
    namespace::private(|| {
        let mut daemon = prepare_with_own_accounts();
        let check = run(daemon.command().arg("--check"));
        assert_eq!((check.code, check.stderr.matches("\"ada\" on this machine").count()), (78, 4), "{check:?}");

        daemon.launch();
        daemon.wait_for_stderr("tenant \"ada\": there is no user \"ada\"");
        let mut sender = Sender::tcp(daemon.port("in"));
        sender.send(100);
        daemon.expect_exactly("file", &[sender.sent()]);
        let file = fs::metadata(daemon.path("file")).unwrap();
        assert_eq!((file.uid(), file.gid(), file.mode() & 0o777), (0, 0, 0o600));
        wait_until("a stand-in uid", || (65_000..65_534).contains(&reader_uid(&daemon)));
        daemon.wait_for_status("the handler's fault", |status| {
            status.json.to_string().contains("be started: there is no")
        });
        assert!(!daemon.path("ada.sock").exists() && !daemon.path("h/uid").exists());

        // An edit that nobody has asked to load stays out of it.
        daemon.set_config("()");
        set_accounts(&daemon, WITH_ADA);
        daemon.wait_for_stderr("has appeared or changed; following");
        daemon.expect_exactly("h/out", &[sender.sent()]);
        assert_eq!(daemon.read("h/uid"), "4100\n");
        wait_until("the pool's own user", || reader_uid(&daemon) == 4100);
        let sent = Tenant::connect(4100, daemon.path("ada.sock")).unwrap().send(3);
        daemon.expect_exactly("ada.log", &[sent]);
    });
}

#[test]
fn reload_goes_on_without_a_deleted_account() {
    namespace::private(|| {
        let mut daemon = prepare_with_own_accounts();
        set_accounts(&daemon, WITH_ADA);
        daemon.launch();
        set_accounts(&daemon, ("", ""));
        daemon.set_config(&NEEDS_ADA.replace("$DIR/file", "$DIR/moved"));
        let reload = daemon.ctl(&["reload"]);
        assert!(reload.code == 0 && format!("{reload:?}").contains("the tenant is left out"), "{reload:?}");
        let mut sender = Sender::tcp(daemon.port("in"));
        sender.send(10);
        daemon.expect_exactly("moved", &[sender.sent()]);
        assert!(Tenant::connect(4100, daemon.path("ada.sock")).is_err());
    });
}

#[test]
fn tenant_follows_its_account_to_another_uid_unasked() {
    namespace::private(|| {
        let mut daemon = prepare_with_own_accounts();
        daemon.set_config(&NEEDS_ADA.replace("inputs: {", r#"inputs: {"local": Unix(path: "$DIR/log.sock"),"#));
        set_accounts(&daemon, WITH_ADA);
        daemon.launch();
        let first = Tenant::connect(4100, daemon.path("ada.sock")).unwrap().send(3);
        set_accounts(&daemon, ("ada:x:4200:4100::/:/bin/sh\n", WITH_ADA.1));
        daemon.wait_for_stderr("has appeared or changed; following");
        wait_until("the pool's new user", || reader_uid(&daemon) == 4200);
        assert!(Tenant::connect(4100, daemon.path("ada.sock")).is_err());
        let second = Tenant::connect(4200, daemon.path("ada.sock")).unwrap().send(3);
        daemon.expect_exactly("ada.log", &[first, second]);
        // The reader of the two datagram sockets may open no file, not even between assignments.
        assert!(!daemon.stderr().contains("sandbox violation"), "{}", daemon.stderr());
    });
}

const PRELOADS: &str = r#"(
    names: (preload: "$DIR/hosts"),
    inputs: {"in": Udp(listen: "127.0.0.1:$PORT_in", timezone: "Mars/Olympus")},
    outputs: {"out": (from: ["in"], to: File(path: "$DIR/out"), format: Template("{from_host}"))},
)"#;

#[test]
fn start_does_without_a_zone_or_a_preloaded_file() {
    let mut daemon = Daemon::prepare(PRELOADS);
    assert_eq!(run(daemon.command().arg("--check")).code, 78);
    daemon.launch();
    daemon.wait_for_stderr("time zone \"Mars/Olympus\" is not known");
    daemon.wait_for_stderr("no names are preloaded");
    Sender::udp(daemon.port("in")).send(1);
    assert_eq!(daemon.wait_for_lines("out", 1), ["127.0.0.1"]);
}

#[test]
fn root_parses_no_file_that_others_can_write() {
    if skip::without_root() {
        return;
    }
    let open_up = |path| fs::set_permissions(path, Permissions::from_mode(0o666)).unwrap();
    for (name, text) in
        [("a.ron", "(nonsense"), ("rsyslog.conf", "$IncludeConfig $DIR/*.part"), ("syslog.conf", "include $DIR/a.part")]
    {
        let mut daemon = Daemon::prepare("()");
        daemon.config_path = daemon.write(name, text);
        open_up(if name == "a.ron" { daemon.config_path.clone() } else { daemon.write("a.part", "nonsense") });
        let start = run(daemon.command().arg("--foreground"));
        let is_unread = start.stderr.contains("others can write") && !start.stderr.contains("nonsense");
        assert!(start.code == 78 && is_unread, "{start:?}");
    }
    let mut daemon = Daemon::prepare(PRELOADS);
    open_up(daemon.write("hosts", "127.0.0.1 forged\n"));
    daemon.launch();
    daemon.wait_for_stderr("others can write");
    Sender::udp(daemon.port("in")).send(1);
    assert_eq!(daemon.wait_for_lines("out", 1), ["127.0.0.1"]);
}

#[test]
fn config_that_is_a_fifo_is_read_to_its_end_or_refused() {
    let mut daemon = Daemon::start("()");
    fs::remove_file(&daemon.config_path).unwrap();
    nix::unistd::mkfifo(&daemon.config_path, Mode::S_IRWXU).unwrap();
    for refused in [run(daemon.command().arg("--check")), daemon.ctl(&["reload"])] {
        assert!(refused.code != 0 && refused.stderr.contains("did not end in 2 s"), "{refused:?}");
    }
    let path = daemon.config_path.clone();
    let writer = std::thread::spawn(|| fs::write(path, "(model: 5)").unwrap());
    assert!(run(daemon.command().arg("--check")).success().contains("Model 5"));
    writer.join().unwrap();
    daemon.stop();
}

#[test]
fn pid_1_stays_in_the_foreground_unasked() {
    namespace::private(|| {
        if skip::without_pid_namespaces() {
            return;
        }
        let mut daemon = Daemon::prepare(
            r#"(inputs: {"in": Tcp(listen: "127.0.0.1:$PORT_in")}, outputs: {"out": (from: ["in"], to: File(path: "$DIR/out"))})"#,
        );
        daemon.wrapper = ["unshare", "--pid", "--fork", "--mount-proc"].map(String::from).into();
        let mut container = Process::spawn(&mut daemon.command(), &daemon.path("ringlogd.stderr"));
        daemon.wait_for_stderr("started");
        let mut sender = Sender::tcp(daemon.port("in"));
        sender.send(10);
        daemon.expect_exactly("out", &[sender.sent()]);
        signal(procfs::children(container.pid())[0], Signal::SIGTERM);
        assert!(container.wait().success());
    });
}
