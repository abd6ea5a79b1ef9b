//! What the running daemon's processes hold and may do, as `/proc` tells it.

use std::collections::BTreeMap;
use std::fs;
use std::net::TcpStream;
use std::process::Command;

use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

use crate::harness::net::loopback;
use crate::harness::{Daemon, Process, Sender, namespace, procfs, run, skip, usual};

const EVERY_ROLE: &str = r#"(
    user: "nobody",
    inputs: {
        "unix": Unix(path: "$DIR/log.sock"),
        "tcp": Tcp(listen: "127.0.0.1:$PORT_in"),
        "udp": Udp(listen: "127.0.0.1:$PORT_in"),
    },
    outputs: {
        "out": (from: ["unix", "tcp", "udp"], to: File(path: "$DIR/out", rotate: (size: "1MiB"))),
        "relay": (to: Udp(address: "127.0.0.1:$PORT_relay"), select: "local7.*"),
        "wall": (to: Notify(users: ["nobody"]), select: "local7.emerg"),
    },
    utmp: "$DIR/utmp",
    metrics: (listen: "127.0.0.1:$PORT_http"),
)"#;
const SETUID_TO_SETPCAP_KILL_AND_FILES: u64 = 0b1_1110_1011;
const NET_BIND_SERVICE: u64 = 1 << 10;
const NET_ADMIN: u64 = 1 << 12;
const SYS_RESOURCE: u64 = 1 << 24;

/// Each child's pid, its name in queues' names, and the layers that it reports.
fn children(daemon: &Daemon) -> Vec<(u32, String, String)> {
    let status = daemon.status().json;
    let children = status["processes"].as_array().unwrap().iter().filter(|process| process["role"] != "supervisor");
    let name =
        |process: &serde_json::Value| [&process["role"], &process["pool"]].map(|s| s.as_str().unwrap()).join(".");
    children.map(|child| (child["pid"].as_u64().unwrap() as u32, name(child), child["sandbox"].to_string())).collect()
}

fn capabilities(pid: u32, set: &str) -> u64 {
    u64::from_str_radix(&procfs::status_field(pid, set).unwrap(), 16).unwrap()
}

/// Runs `body` on a thread whose programs find no Landlock in the kernel.
fn without_landlock<T: Send>(body: impl FnOnce() -> T + Send) -> T {
    let hide = || {
        let calls = BTreeMap::from([(nix::libc::SYS_landlock_create_ruleset, Vec::new())]);
        let (absent, machine) = (SeccompAction::Errno(nix::libc::ENOSYS as u32), std::env::consts::ARCH.try_into());
        let filter = SeccompFilter::new(calls, SeccompAction::Allow, absent, machine.unwrap()).unwrap();
        seccompiler::apply_filter(&BpfProgram::try_from(filter).unwrap()).unwrap();
        body()
    };
    std::thread::scope(|scope| scope.spawn(hide).join().unwrap())
}

#[test]
fn every_child_is_unprivileged_filtered_and_limited() {
    if skip::without_root() {
        return;
    }
    let mut daemon = Daemon::prepare(EVERY_ROLE);
    daemon.environment.push(("SECRET".into(), "hush".into()));
    daemon.launch();
    let nobody = nix::unistd::User::from_name("nobody").unwrap().unwrap();
    assert_eq!(children(&daemon).len(), 11);
    for (pid, name, layers) in children(&daemon) {
        let field = |field| procfs::status_field(pid, field).unwrap();
        assert_eq!(field("Uid"), vec![nobody.uid.to_string(); 4].join("\t"), "{name}");
        assert_eq!(field("Gid"), vec![nobody.gid.to_string(); 4].join("\t"), "{name}");
        assert_eq!(["Groups", "NoNewPrivs", "Seccomp"].map(field), ["", "1", "2"], "{name}");
        assert_eq!(["CapInh", "CapPrm", "CapEff", "CapBnd", "CapAmb"].map(|set| capabilities(pid, set)), [0; 5]);
        assert!(layers.contains("seccomp") && layers.contains("limits"), "{name}: {layers}");
        let read = |file| fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap();
        assert!(!read("environ").contains("SECRET"), "{name}");
        let limits = read("limits").split_whitespace().collect::<Vec<_>>().join(" ");
        assert!(limits.contains("core file size 0 0"), "{name}");
        assert_eq!(limits.contains("processes 0 0"), !name.starts_with("housekeeping"), "{name}");
    }
}

#[test]
fn every_child_holds_only_its_own_queues_and_files() {
    if skip::without_root() {
        return;
    }
    let daemon = Daemon::start(EVERY_ROLE);
    daemon.wait_for_all("out", &[Sender::unix(daemon.path("log.sock")).send(1)]);
    for (pid, name, _) in children(&daemon) {
        let target = match name.as_str() {
            "output.relay" => "to.relay",
            "monitor.senders" => "/state/senders",
            name if name.starts_with("notify") => "to.wall",
            name => name,
        };
        let descriptors = procfs::descriptors(pid);
        for path in descriptors.iter().chain(&procfs::mapped_files(pid)).map(|path| path.to_str().unwrap()) {
            let is_own = path.contains(target) || (name.starts_with("output.files") && path.ends_with("/out"));
            let is_daemons = path.starts_with(daemon.dir().to_str().unwrap()) || path.starts_with("/dev/shm");
            assert!(is_own || !is_daemons, "{name} holds {path}");
        }
        let sockets = descriptors.iter().filter(|path| path.to_str().unwrap().starts_with("socket:"));
        // The channel; an input, a relay's socket or the metrics' port; the socket for reports of senders.
        let most = match name.as_str() {
            "reader.network" => 3,
            "reader.local" | "output.relay" | "monitor.http" | "monitor.senders" => 2,
            _ => 1,
        };
        assert!(std::collections::HashSet::<_>::from_iter(sockets).len() <= most, "{name}: {descriptors:?}");
        for ring in fs::read_to_string(format!("/proc/{pid}/maps")).unwrap().lines().filter(|l| l.ends_with(".ring")) {
            let is_producer = ring.split('+').nth(1).unwrap().starts_with(&name);
            assert_eq!(ring.contains(" rw-s "), is_producer, "{name}: {ring}");
        }
    }
}

#[test]
fn pool_runs_as_its_own_user() {
    if skip::without_root() {
        return;
    }
    let daemon = usual::start(r#"user: "nobody", pools: (readers: {"network": (user: "daemon")}),"#);
    daemon.expect_exactly("out", &[Sender::tcp(daemon.port("in")).send(10)]);
    for (who, user) in [("reader.network", "daemon"), ("reader.local", "nobody")] {
        let uid = nix::unistd::User::from_name(user).unwrap().unwrap().uid;
        assert!(procfs::status_field(daemon.pids(who)[0], "Uid").unwrap().starts_with(&format!("{uid}\t")), "{who}");
    }
}

#[test]
fn violation_is_logged_by_role_and_call_and_the_child_is_replaced() {
    if skip::without_strace() {
        return;
    }
    let daemon = usual::start("");
    let worker = daemon.pids("worker.local")[0].to_string();
    // The worker's next sleep becomes a harmless call that is on no list.
    let mut strace = Command::new("strace");
    strace.args(["-p", &worker, "-e", "inject=ppoll:error=EINTR:syscall=getppid"]);
    let _strace = Process::spawn(&mut strace, &daemon.path("strace.stderr"));
    daemon.wait_for_text("strace.stderr", "attached");
    let sent = Sender::unix(daemon.path("log.sock")).send(100);
    daemon.wait_for_text("own", "worker.local.0: sandbox violation: the system call getppid is not allowed");
    daemon.wait_for_text("own", "killed by SIGSYS");
    daemon.expect_exactly("out", &[sent]);
}

#[test]
fn kernel_without_landlock_is_shown_or_refused() {
    without_landlock(|| {
        let daemon = usual::start("");
        for (_, name, layers) in children(&daemon) {
            assert_eq!(layers, r#"["limits","seccomp"]"#, "{name}");
        }
        let strict = Daemon::prepare(&usual::config("sandbox: Required,", "Rfc3339"));
        let start = run(strict.command().arg("--foreground"));
        assert!(start.code != 0 && start.stderr.contains("`sandbox: Required` needs Landlock"), "{start:?}");
    });
}

#[test]
fn failing_to_drop_the_uid_is_fatal() {
    if skip::without_root() || skip::without_program("setpriv") {
        return;
    }
    let mut daemon = Daemon::prepare(&usual::config("sandbox: Off,", "Rfc3339"));
    daemon.wrapper = ["setpriv", "--bounding-set=-setuid"].map(String::from).into();
    let start = run(daemon.command().arg("--foreground"));
    assert!(start.code != 0 && start.stderr.contains("cannot change to uid"), "{start:?}");
}

#[test]
fn supervisor_keeps_only_what_its_config_needs_and_refuses_a_reload_that_needs_more() {
    namespace::private(|| {
        let config = |input: &str| {
            format!(r#"(inputs: {{"unix": Unix(path: "$DIR/log.sock"), {input}}}, outputs: {{}},)"#)
                .replace("outputs: {}", r#"outputs: {"out": (to: File(path: "$DIR/out"))}"#)
        };
        let held =
            |daemon: &Daemon| ["CapPrm", "CapEff", "CapBnd"].map(|set| capabilities(daemon.pid(), set) & !SYS_RESOURCE);
        let mut daemon = Daemon::start(&config(""));
        assert_eq!(held(&daemon), [SETUID_TO_SETPCAP_KILL_AND_FILES; 3]);

        daemon.set_config(&config(r#""low": Udp(listen: "127.0.0.1:514")"#));
        daemon.hang_up();
        daemon.wait_for_text("out", "input low: a port below 1024 needs CAP_NET_BIND_SERVICE");

        daemon.restart();
        assert_eq!(held(&daemon), [SETUID_TO_SETPCAP_KILL_AND_FILES | NET_BIND_SERVICE | NET_ADMIN; 3]);
        daemon.set_config(&config(r#""low": Tcp(listen: "127.0.0.1:601")"#));
        daemon.hang_up();
        crate::harness::wait_until("the new port", || TcpStream::connect(loopback(601)).is_ok());
    });
}

#[test]
fn reload_that_changes_outputs_and_zones_keeps_connections_in_every_model() {
    if skip::without_zone("Asia/Tokyo") {
        return;
    }
    for model in 1..=6 {
        let daemon = usual::start(&format!("model: {model},"));
        let mut sender = Sender::tcp(daemon.port("in"));
        daemon.wait_for_all("out", &[sender.send(10)]);
        let collector = crate::harness::Collector::tcp(daemon.port("relay"));
        let changed = usual::config(&format!("model: {model},"), "Rfc3339")
            .replace(r#"Tcp(listen:"#, r#"Tcp(timezone: "Asia/Tokyo", listen:"#)
            .replace(r#""own":"#, r#""relay": (from: ["tcp"], to: Tcp(address: "127.0.0.1:$PORT_relay")), "own":"#);
        daemon.set_config(&changed);
        daemon.hang_up();
        crate::harness::wait_until("the relay to get a line", || {
            sender.send(1);
            !collector.lines().is_empty()
        });
        daemon.expect_exactly("out", &[sender.sent()]);
        assert!(!daemon.stderr().contains("restarting"), "model {model}");
    }
}
