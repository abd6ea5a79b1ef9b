//! `ringlogctl upgrade`: what stays as it was, and what becomes of a binary that cannot take over.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::net::{UnixDatagram, UnixListener};
use std::path::{Path, PathBuf};
use std::process::Command;

use ringlog_sys::channel::Channel;

use crate::harness::namespace::{self, Tmpfs};
use crate::harness::usual::{self, build_backlog};
use crate::harness::{
    Daemon, Load, Process, RINGLOGD, Scratch, Sender, Signal, alone, find_program, handlers, net, passing, procfs, run,
    signal, skip, wait_until,
};

const UPGRADED: &str = "upgraded in place from ringlogd";

/// The daemon with other bytes in the place of a text.
fn patched(scratch: &Scratch, old: &str, new: &str) -> PathBuf {
    let mut bytes = fs::read(RINGLOGD).unwrap();
    let places = Vec::from_iter(memchr::memmem::find_iter(&bytes, old));
    assert!(!places.is_empty(), "the daemon has no text {old:?}");
    places.into_iter().for_each(|at| bytes[at..at + old.len()].copy_from_slice(new.as_bytes()));
    fs::write(scratch.path("patched"), bytes).unwrap();
    scratch.path("patched")
}

fn start(config: &str) -> Daemon {
    let mut daemon = Daemon::prepare(config);
    daemon.install(RINGLOGD);
    daemon.launch();
    daemon
}

fn binary_of(pid: u32) -> Option<u64> {
    fs::metadata(format!("/proc/{pid}/exe")).ok().map(|file| file.ino())
}

/// Only root can see what a child runs.
#[track_caller]
fn assert_all_run(daemon: &Daemon, inode: u64) {
    assert_eq!(binary_of(daemon.pid()), Some(inode));
    for pid in procfs::children(daemon.pid()) {
        let name = procfs::status_field(pid, "Name").unwrap_or_default();
        assert!(!name.starts_with("rl-") || binary_of(pid).is_none_or(|own| own == inode), "{name}");
    }
}

fn installed(daemon: &Daemon) -> u64 {
    daemon.program.metadata().unwrap().ino()
}

/// `UPGRADES=100 UPGRADE_TO=another/ringlogd cargo test --test blackbox upgrades::traffic` runs more of them.
#[test]
fn traffic_of_every_kind_goes_through_upgrades_between_two_binaries() {
    let mut daemon = start(
        r#"(inputs: {
            "tcp": Tcp(listen: "127.0.0.1:$PORT_in"), "udp": Udp(listen: "127.0.0.1:$PORT_in"),
            "unix": Unix(path: "$DIR/log.sock"), "stream": UnixStream(path: "$DIR/in.sock"),
            "fifo": Fifo(path: "$DIR/fifo"), "tail": Tail(path: "$DIR/tailed"),
        }, outputs: {"out": (from: ["tcp", "udp", "unix", "stream", "fifo", "tail"], to: File(path: "$DIR/out", seal: true))})"#,
    );
    let given = std::env::var_os("UPGRADE_TO").map(PathBuf::from);
    let other = given.clone().unwrap_or_else(|| patched(&daemon, UPGRADED, &UPGRADED.to_uppercase()));
    let append = |name| Sender::stream(File::options().append(true).create(true).open(daemon.path(name)).unwrap());
    let senders = [
        Sender::tcp(daemon.port("in")),
        Sender::udp(daemon.port("in")),
        Sender::unix(daemon.path("log.sock")),
        Sender::unix_stream(daemon.path("in.sock")),
        append("fifo"),
        append("tailed").with_header(""),
    ];
    let (loads, name) = (senders.map(|sender| Load::start(sender, 1000)), procfs::status_field(daemon.pid(), "Name"));
    let mut descriptors = Vec::new();
    for round in 0..std::env::var("UPGRADES").map_or(6, |count| count.parse().unwrap()) {
        usual::wait_for_growth(&daemon);
        daemon.install(if round % 2 == 0 { &other } else { Path::new(RINGLOGD) });
        assert_eq!(daemon.ctl(&["upgrade"]).stderr, "");
        assert_all_run(&daemon, installed(&daemon));
        descriptors.push(procfs::descriptors(daemon.pid()).len());
    }
    let sent = loads.map(|load| load.finish().sent());
    daemon.expect_exactly("out", &sent);
    let status = daemon.expect_counters("out", [sent.iter().map(|sent| sent.count).sum(), 0, 0]);
    assert_eq!(status.input("tcp", "received"), sent[0].count);
    assert!(status.processes().iter().all(|process| process.restarts == 0), "{}", daemon.stderr());
    assert_eq!(procfs::status_field(daemon.pid(), "Name"), name);
    assert!(descriptors[descriptors.len() - 1] < descriptors[0] + 5, "{descriptors:?}");
    assert!(daemon.stderr().contains(UPGRADED) && (given.is_some() || daemon.stderr().contains("UPGRADED")));

    daemon.stop();
    let place = ["--state-dir", daemon.state_dir.to_str().unwrap()];
    let key = daemon.ctl(&[&["seal-key"], &place[..]].concat()).success();
    daemon.ctl(&[&["verify", "--key", key.trim()], &place[..]].concat()).success();
    assert!(!daemon.path("log.sock").exists() && !daemon.run_dir.join("ringlogd.pid").exists());
}

#[test]
fn counters_queues_and_half_messages_stay() {
    let config = r#"(defaults: (ring_size: "1MiB"), watchdog: "1h",
        inputs: {"tcp": Tcp(listen: "127.0.0.1:$PORT_in", filters: [(when: Contains(Msg, "noise"), then: Drop)])},
        outputs: {
            "out": (from: ["tcp"], to: File(path: "$DIR/out")),
            "waits": (from: ["tcp"], to: File(path: "$DIR/blocked/out")),
            "far": (from: ["tcp"], to: Tcp(address: "127.0.0.1:$PORT_far")),
        })"#;
    let mut daemon = Daemon::prepare(config);
    daemon.write("blocked", "");
    daemon.launch();
    daemon.ctl(&["reload"]).success();
    let (mut sender, count) = (Sender::tcp(daemon.port("in")), usual::MORE_THAN_THE_RINGS);
    sender.send_raw("<13>noise\n");
    build_backlog(&daemon, &mut sender, count);
    daemon.signal("output", Signal::SIGKILL);
    sender.send_raw("<13>one half, ");
    let counters = || {
        for (output, counters) in [("out", [count, 0, 0]), ("waits", [0, count, 0]), ("far", [0, count, 0])] {
            daemon.expect_counters(output, counters);
        }
        let status = daemon.status();
        let json = &status.json;
        (
            status.restarts("output"),
            [&json["started"], &json["reloads"], &json["inputs"]["tcp"], &json["rules"]].map(Clone::clone),
        )
    };
    let before = counters();
    daemon.ctl(&["upgrade"]).success();
    assert_eq!(counters(), before);

    sender.send_raw("and the other\n");
    daemon.wait_for_text("out", "one half, and the other");
    fs::remove_file(daemon.path("blocked")).unwrap();
    daemon.expect_exactly("blocked/out", &[sender.sent()]);
    daemon.expect_counters("waits", [count + 1, 0, 0]);
    let collector = Daemon::start(&daemon.expand(
        r#"(inputs: {"in": Tcp(listen: "127.0.0.1:$PORT_far")}, outputs: {"out": (from: ["in"], to: File(path: "$DIR/far"))})"#,
    ));
    daemon.ctl(&["flush"]).success();
    daemon.expect_exactly("far", &[sender.sent()]);
    drop(collector);
}

#[test]
fn old_binary_goes_on_and_the_command_says_why_the_new_one_cannot() {
    let mut daemon = start(&usual::config("", "Rfc3339"));
    let (own, load) = (installed(&daemon), Load::start(Sender::tcp(daemon.port("in")), 1000));
    let cut = daemon.path("cut");
    fs::write(&cut, &fs::read(RINGLOGD).unwrap()[..100_000]).unwrap();
    let broken = [
        (daemon.write("text", "no program"), "Exec format error"),
        (daemon.write("script", "#!/no/loader\n"), "built for another system"),
        (find_program("true").unwrap(), "exited with status 0, without checking the config"),
        (cut, "was killed by SIG"),
        // Its children lack a system call, which shows only once it has taken over.
        (patched(&daemon, "stat lstat fstat newfstatat fstatat statx", &format!("{:41}", "read")), "keeps dying"),
    ];
    for (program, reason) in broken {
        daemon.install(program);
        let upgrade = daemon.ctl(&["upgrade"]);
        assert!(upgrade.code == 1 && upgrade.stderr.contains(reason), "{reason}: {}", upgrade.stderr);
        assert_all_run(&daemon, own);
        usual::wait_for_growth(&daemon);
    }
    fs::remove_file(&daemon.program).unwrap();
    assert!(daemon.ctl(&["upgrade"]).stderr.contains("cannot open"));

    daemon.install(RINGLOGD);
    daemon.set_config("(inptus: {})");
    let upgrade = daemon.ctl(&["upgrade"]);
    assert!(upgrade.code == 1 && upgrade.stderr.contains("inptus"), "{}", upgrade.stderr);
    assert_all_run(&daemon, own);
    daemon.wait_for_text("own", "the old binary goes on");

    daemon.set_config(&usual::config("", "Rfc3339").replace("$DIR/own", "$DIR/moved"));
    daemon.ctl(&["upgrade"]).success();
    assert_all_run(&daemon, installed(&daemon));
    daemon.ctl(&["restart", "local"]).success();
    daemon.wait_for_text("moved", "restarting local");
    daemon.expect_exactly("out", &[load.finish().sent()]);
}

#[test]
fn binary_that_cannot_open_the_queues_goes_back_to_the_old_one() {
    let mut daemon = start(&usual::config("", "Rfc3339"));
    let (own, load) = (installed(&daemon), Load::start(Sender::tcp(daemon.port("in")), 1000));
    daemon.install(patched(&daemon, "queues", "/dev\0/"));
    let upgrade = daemon.ctl(&["upgrade"]);
    assert!(upgrade.code == 1 && upgrade.stderr.contains("could not start"), "{}", upgrade.stderr);
    assert_all_run(&daemon, own);
    daemon.expect_exactly("out", &[load.finish().sent()]);
}

#[test]
fn full_run_dir_hinders_neither_an_upgrade_nor_the_start_after_a_crash() {
    namespace::private(|| {
        let mut daemon = Daemon::prepare(&usual::config("", "Rfc3339"));
        let disk = Tmpfs::mount(&daemon.run_dir, 32 << 20);
        fs::set_permissions(&daemon.run_dir, fs::Permissions::from_mode(0o755)).unwrap();
        daemon.launch();
        let load = Load::start(Sender::tcp(daemon.port("in")), 1000);
        disk.fill();
        daemon.ctl(&["upgrade"]).success();
        let sent = load.finish().sent();
        daemon.expect_exactly("out", &[sent]);
        daemon.kill_everything();
        daemon.launch();
        daemon.expect_exactly("out", &[sent, Sender::tcp(daemon.port("in")).send(10)]);
    });
}

#[test]
fn connections_past_the_supervisors_share_cost_no_rotated_file_and_are_announced() {
    let mut daemon = Daemon::prepare(
        r#"(watchdog: "1h", inputs: {"tcp": Tcp(listen: "127.0.0.1:$PORT_in"), "tail": Tail(path: "$DIR/in/log")},
            outputs: {"out": (from: ["tail"], to: File(path: "$DIR/out"))})"#,
    );
    daemon.wrapper = ["prlimit", "--nofile=640"].map(Into::into).into();
    fs::create_dir(daemon.path("in")).unwrap();
    daemon.launch();
    let _idle = Vec::from_iter((0..400).map(|_| Sender::tcp(daemon.port("in"))));
    daemon.wait_for_status("all to be accepted", |status| status.input("tcp", "connections") == 400);
    let mut writer = Sender::stream(File::create(daemon.path("in/log")).unwrap()).with_header("");
    daemon.expect_exactly("out", &[writer.send(1)]);
    daemon.signal("reader", Signal::SIGSTOP);
    let sent = writer.send(10);
    fs::rename(daemon.path("in/log"), daemon.path("rotated")).unwrap();
    let readers = daemon.status().processes_of("reader");
    for reader in readers {
        signal(reader.pid().unwrap(), if reader.pool == "network" { Signal::SIGCONT } else { Signal::SIGKILL });
    }
    daemon.ctl(&["upgrade"]).success();
    daemon.expect_exactly("out", &[sent]);
    daemon.wait_for_stderr("of its connections, as their reader is replaced");
}

#[test]
fn what_the_supervisor_gave_up_needs_a_restart() {
    if skip::without_root() {
        return;
    }
    let mut daemon = start(&usual::config("", "Rfc3339"));
    let expect_refusal = |daemon: &Daemon, reason: &str| {
        let upgrade = daemon.ctl(&["upgrade"]);
        let says_why = upgrade.stderr.contains(reason) && upgrade.stderr.contains("needs a restart");
        assert!(upgrade.code == 5 && says_why, "{reason}: {}", upgrade.stderr);
    };
    // What was given up is remembered through an upgrade.
    daemon.ctl(&["upgrade"]).success();
    daemon.set_config(
        &usual::config("", "Rfc3339").replace(r#"Udp(listen: "127.0.0.1:$PORT_in""#, r#"Udp(listen: "127.0.0.1:514""#),
    );
    expect_refusal(&daemon, "CAP_NET_BIND_SERVICE");
    daemon.set_config(&usual::config("", "Rfc3339"));
    daemon.install(patched(&daemon, "getrusage times", "getrusage mount"));
    expect_refusal(&daemon, "the system call mount");
    daemon.install(patched(&daemon, "ringlogd handover 1", "ringlogd handover 0"));
    expect_refusal(&daemon, "a later release");
    daemon.install(daemon.write("wrapper", &format!("#!/bin/sh\nexec {RINGLOGD} \"$@\"\n")));
    expect_refusal(&daemon, "only starts another program");
    daemon.install(patched(&daemon, "RINGLOGD_HANDOVER", "RINGLOGD_NOT_READ"));
    expect_refusal(&daemon, "cannot take over from a daemon");
    assert_eq!(procfs::status_field(daemon.pid(), "Seccomp_filters").unwrap(), filters_outside(1));
}

/// The count of seccomp filters of a process that has so many more than this one.
fn filters_outside(more: u32) -> String {
    (procfs::status_field(std::process::id(), "Seccomp_filters").unwrap().parse::<u32>().unwrap() + more).to_string()
}

#[test]
fn status_and_reload_say_when_another_binary_is_installed_even_by_a_link() {
    let mut daemon = Daemon::prepare(&usual::config("", "Rfc3339"));
    daemon.install(RINGLOGD);
    let (copy, link) = (daemon.program.clone(), daemon.path("current"));
    std::os::unix::fs::symlink(RINGLOGD, &link).unwrap();
    daemon.program = link.clone();
    daemon.launch();
    let notes = |daemon: &Daemon| {
        let texts = [daemon.ctl(&["status"]).stdout, daemon.ctl(&["reload"]).stderr];
        (texts.map(|text| text.contains("`ringlogctl upgrade`")), daemon.status().json["newer_binary"].clone())
    };
    assert_eq!(notes(&daemon), ([false; 2], serde_json::Value::Null));
    fs::remove_file(&link).and_then(|()| std::os::unix::fs::symlink(copy, &link)).unwrap();
    assert_eq!(notes(&daemon), ([true; 2], link.to_str().into()));
    daemon.ctl(&["upgrade"]).success();
    assert_eq!(notes(&daemon), ([false; 2], serde_json::Value::Null));
    assert_all_run(&daemon, installed(&daemon));
}

#[test]
fn handlers_and_viewers_go_on_after_an_upgrade() {
    let mut daemon = Daemon::prepare(
        r#"(inputs: {"in": Tcp(listen: "127.0.0.1:$PORT_in")},
            outputs: {"db": (from: ["in"], to: Program(command: ["sh", "$DIR/handler"]), format: Raw)})"#,
    );
    handlers::install(&daemon, handlers::COPY);
    daemon.install(RINGLOGD);
    daemon.launch();
    let _viewer = Process::spawn(daemon.ctl_command().arg("tail"), &daemon.path("viewed"));
    let mut sender = Sender::tcp(daemon.port("in"));
    let mut send_until_viewed = |daemon: &Daemon| {
        let seen = daemon.lines("viewed").len();
        wait_until("the viewer to show a line", || sender.send(1).count > 0 && daemon.lines("viewed").len() > seen + 2);
        daemon.expect_exactly("h/out", &[sender.sent()]);
    };
    send_until_viewed(&daemon);
    daemon.install(RINGLOGD);
    daemon.ctl(&["upgrade"]).success();
    assert_all_run(&daemon, installed(&daemon));
    send_until_viewed(&daemon);
    let [old, new] = handlers::handler_pids(&daemon, 2)[..] else { panic!("there should have been two handlers") };
    assert!(!procfs::is_alive(old));
    assert_eq!(procfs::status_field(new, "Seccomp_filters").unwrap(), filters_outside(0));
    let environment = fs::read(format!("/proc/{new}/environ")).unwrap();
    assert!(
        !["RINGLOGD_HANDOVER", "RINGLOGD_LAUNCHER"].iter().any(|it| String::from_utf8_lossy(&environment).contains(it))
    );
}

#[test]
fn stop_in_the_middle_of_an_upgrade_keeps_everything() {
    let mut daemon = usual::start(r#"watchdog: "1h","#);
    let mut sender = Sender::tcp(daemon.port("in"));
    let output = daemon.signal("output", Signal::SIGSTOP)[0];
    let mut upgrade = Process::spawn(daemon.ctl_command().arg("upgrade"), &daemon.path("upgrade"));
    daemon.wait_for_status("the drain to begin", |status| status.json["state"] == "reloading");
    assert!(daemon.ctl(&["upgrade"]).stderr.contains("an upgrade is under way"));
    let sent = sender.send(100);
    signal(daemon.pid(), Signal::SIGTERM);
    assert!(!upgrade.wait().success() && daemon.read("upgrade").contains("stopping"));
    signal(output, Signal::SIGCONT);
    assert!(daemon.wait_for_exit().success());
    daemon.counts("out", &[sent]).assert_exact();
}

#[test]
fn daemon_in_the_background_keeps_its_pid_file_its_lock_and_a_connection() {
    let daemon = Daemon::prepare(&usual::config("", "Rfc3339"));
    run(&mut daemon.command()).success();
    let pid: u32 = daemon.read("run/ringlogd.pid").trim().parse().unwrap();
    let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
        let mut stream = TcpStream::connect(net::loopback(daemon.port("in"))).unwrap();
        daemon.ctl(&["upgrade"]).success();
        assert!(run(&mut daemon.command()).stderr.contains(&format!("(pid {pid})")));
        stream.write_all(b"<13>still here\n").unwrap();
        daemon.wait_for_text("out", "still here");
    }));
    signal(pid, Signal::SIGTERM);
    wait_until("the pid file to go", || !daemon.path("run/ringlogd.pid").exists());
    outcome.unwrap();
}

#[test]
fn handover_and_stream_buffer_of_format_1_are_taken_over() {
    take_over_fixtures(include_bytes!("../fixtures/v1.streams.gz"), "");
}

/// Only the buffer knows the client, without which the connection would be closed.
#[test]
fn stream_buffer_of_format_2_is_taken_over_with_its_balancers_client() {
    let keys = r#"proxy_from: [\\\"127.0.0.1\\\"], allow: [\\\"192.0.2.7\\\"], "#;
    take_over_fixtures(include_bytes!("../fixtures/v2.streams.gz"), keys);
}

/// The fixtures are what a daemon handed over with one connection, which was in the middle of a message. `keys` are
/// added to its input, in a JSON string within another.
fn take_over_fixtures(streams: &[u8], keys: &str) {
    alone(|| {
        let mut daemon =
            Daemon::prepare(r#"(inputs: {"in": Stdin()}, outputs: {"out": (to: File(path: "$DIR/other"))})"#);
        ["run", "state"].iter().for_each(|name| fs::create_dir(daemon.path(name)).unwrap());
        let file = |bytes: &[u8]| {
            let mut file = ringlog_sys::frozen::create("fixture").unwrap();
            file.write_all(bytes).map(|()| OwnedFd::from(file)).unwrap()
        };
        let (plan, tables, binary) = (file(b""), file(b""), OwnedFd::from(File::open(RINGLOGD).unwrap()));
        let release = [(50, binary.as_fd()), (51, plan.as_fd()), (56, tables.as_fd())];

        let trial = daemon.expand(include_str!("../fixtures/v1-trial.handover"));
        let trial = file(trial.replace("filters:", &format!("{keys}filters:")).as_bytes());
        let wrapper = passing::wrapper(release.into_iter().chain([(60, trial.as_fd())]), "RINGLOGD_HANDOVER=60");
        let mut command = Command::new(&wrapper[0]);
        run(command.args(&wrapper[1..]).args([RINGLOGD, "--try-upgrade"]).args(daemon.command().get_args())).success();

        let listener = TcpListener::bind(net::loopback(daemon.port("in"))).unwrap();
        let mut sender = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let (connection, (client, served)) = (listener.accept().unwrap().0, Channel::pair().unwrap());
        let (local, control) = (UnixDatagram::unbound().unwrap(), UnixListener::bind(daemon.path("unused")).unwrap());
        listener.set_nonblocking(true).and(control.set_nonblocking(true)).unwrap();
        let mut buffer = Vec::new();
        flate2::read::GzDecoder::new(streams).read_to_end(&mut buffer).unwrap();
        let handover = daemon.expand(include_str!("../fixtures/v1.handover"));
        // The daemon makes its locks and its control socket again, as it does when they are deleted.
        let files = [(4, file(b"")), (5, file(b"")), (47, file(&buffer)), (60, file(handover.as_bytes()))];
        let sockets = [listener.as_fd(), local.as_fd(), control.as_fd(), connection.as_fd(), served.as_fd()];
        let all =
            files.iter().map(|(number, it)| (*number, it.as_fd())).chain([6, 7, 8, 48, 49].into_iter().zip(sockets));
        daemon.wrapper = passing::wrapper(all.chain(release), "RINGLOGD_HANDOVER=60");
        // It is refused, so the config that was handed over stays.
        daemon.set_config("(");
        daemon.launch();

        assert!(
            ringlog_ipc::wire::wait_for::<Result<(), String>>(&client, 0)
                .unwrap()
                .0
                .unwrap_err()
                .contains("new binary runs")
        );
        sender.write_all(b"and other").unwrap();
        assert_eq!(daemon.wait_for_lines("out", 1), ["<13>one and other"]);
        daemon.expect_counters("out", [2, 0, 0]);
        assert_eq!(daemon.status().json["rules"]["inputs.tcp.1"]["dropped"], 1);
    });
}
