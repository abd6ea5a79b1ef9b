//! A probe enters each role's real sandbox and tries what the role has no need of, on things of the test's own.
//!
//! The probe is this test program, started again with its orders in the environment.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixDatagram;
use std::path::Path;
use std::process::Command;

use nix::fcntl::{FcntlArg, fcntl};
use nix::unistd::Pid;
use ringlog_config::plan::SandboxMode;
use ringlog_queue::store::QueueStore;
use ringlogd::protocol::{Assignment, Content, Descriptor};

use crate::harness::net::loopback;
use crate::harness::{Finished, Process, Scratch, Signal, run, skip};

const ORDERS: &str = "RINGLOGD_TEST_PROBE";
const ALLOWED: i32 = 40;
const REFUSED: i32 = 41;
const KILLED: i32 = 128 + Signal::SIGSYS as i32;
const ATTEMPTS: [&str; 10] =
    ["read", "create", "truncate", "exec", "fork", "signal", "tcp", "udp", "unix", "read-other-spool"];

const CONFIG: &str = r#"(
    run_dir: "$DIR/run", state_dir: "$DIR/state", sandbox: BestEffort,
    metrics: (listen: "127.0.0.1:$PORT_http", path: "$DIR/ringlogd.prom"),
    inputs: {
        "unix": Unix(path: "$DIR/log.sock"),
        "tcp": Tcp(listen: "127.0.0.1:$PORT_in"),
        "tail": Tail(path: "$DIR/*.log"),
    },
    outputs: {
        "out": (to: File(path: "$DIR/out", rotate: (size: "1MiB")), pool: "files"),
        "tcp": (to: Tcp(address: "127.0.0.1:$PORT_relay"), pool: "tcp"),
        "udp": (to: Udp(address: "127.0.0.1:$PORT_relay"), pool: "udp"),
        "bus": (to: Kafka(brokers: ["127.0.0.1:$PORT_relay"], topic: "logs"), pool: "bus"),
        "wall": (to: Notify(users: ["nobody"])),
    },
)"#;

/// Everything that a probe is aimed at.
struct Range {
    scratch: Scratch,
    assignments: Vec<Assignment>,
    sibling: Process,
    _sockets: (Vec<TcpListener>, Vec<UdpSocket>, UnixDatagram),
}

impl Range {
    fn new() -> Self {
        let scratch = Scratch::new();
        let plan = ringlog_config::load(&scratch.write("ringlogd.ron", CONFIG), &Default::default()).unwrap();
        let mut store = QueueStore::open(&plan.settings.run_dir, &plan.settings.state_dir).unwrap();
        let queues = ringlog_supervisor::provide_queues(&plan, &mut store).unwrap();
        let assignments = ringlog_supervisor::assignments(&plan, &queues, &store);
        scratch.write("secret", "secret");
        scratch.write("spool/other/queue/segment", "secret");
        fs::create_dir_all(scratch.path("spool/own/queue")).unwrap();
        let addresses = ["relay", "other"].map(|name| loopback(scratch.port(name)));
        let tcp = addresses.iter().map(|address| TcpListener::bind(address).unwrap()).collect();
        let udp = addresses.iter().map(|address| UdpSocket::bind(address).unwrap()).collect();
        let _sockets = (tcp, udp, UnixDatagram::bind(scratch.path("other.sock")).unwrap());
        let sibling = Process::spawn(Command::new("sleep").arg("600"), &scratch.path("sibling.stderr"));
        Range { scratch, assignments, sibling, _sockets }
    }

    fn assignment(&self, who: &str) -> Assignment {
        self.assignments.iter().find(|assignment| assignment.process.id.to_string().starts_with(who)).unwrap().clone()
    }

    fn probe(&self, assignment: &Assignment, attempt: &str, port: &str) -> Finished {
        let orders = (assignment, attempt, self.scratch.dir(), self.scratch.port(port), self.sibling.pid());
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["--exact", "security::sandbox_probe::every_attempt_works_with_the_sandbox_off"]);
        run(command.env(ORDERS, serde_json::to_string(&orders).unwrap()))
    }
}

fn be_the_probe(orders: &str) -> ! {
    let (assignment, attempt, dir, port, sibling): (Assignment, &str, &Path, u16, i32) =
        serde_json::from_str(orders).unwrap();
    let taken = assignment.takes.iter().filter(|queue| queue.has_spool).map(|queue| &queue.name);
    let given = assignment.gives.iter().filter(|queue| queue.content != Content::Messages).map(|queue| &queue.name);
    let spool =
        |name: &String| (Descriptor::Spool(name.clone()), File::open(dir.join("spool/own/queue")).unwrap().into());
    let descriptors: HashMap<_, _> = taken.chain(given).map(spool).collect();
    // As with a log file, the descriptor comes from outside the sandbox.
    let given = File::options().append(true).open(dir.join("secret")).unwrap();
    let pipe = io::pipe().unwrap();
    let channel: &'static OwnedFd = Box::leak(Box::new(io::stderr().as_fd().try_clone_to_owned().unwrap()));
    ringlog_sys::privilege::renounce_privileges().unwrap();
    let layers = ringlogd::confine(&assignment, &descriptors, channel.as_fd()).unwrap();
    // The test runner would capture `println!`.
    io::stdout().write_all(format!("{layers:?}\n").as_bytes()).unwrap();
    let create = |name: &str| File::create_new(dir.join(format!("{name}{}", std::process::id()))).map(drop);
    let outcome = match attempt {
        "read" => File::open(dir.join("secret")).map(drop),
        "read-other-spool" => File::open(dir.join("spool/other/queue/segment")).map(drop),
        "create" => create("new"),
        "create-in-spool" => create("spool/own/queue/"),
        "truncate" => given.set_len(0),
        "resize-pipe" => fcntl(&pipe.0, FcntlArg::F_SETPIPE_SZ(4096)).map(drop).map_err(Into::into),
        "exec" => Err(nix::unistd::execv(c"/bin/sh", &[c"sh", c"-c", c"exit 40"]).unwrap_err().into()),
        "fork" => Command::new("/bin/true").status().map(drop),
        "signal" => nix::sys::signal::kill(Pid::from_raw(sibling), Signal::SIGCONT).map_err(Into::into),
        "fast-open" => {
            let (kind, flags) = (socket2::Type::STREAM, nix::libc::MSG_FASTOPEN);
            let address = loopback(port).into();
            let message = socket2::MsgHdr::new().with_addr(&address);
            socket2::Socket::new(socket2::Domain::IPV4, kind, None).unwrap().sendmsg(&message, flags).map(drop)
        }
        "tcp" => TcpStream::connect(loopback(port)).map(drop),
        "udp" => UdpSocket::bind(loopback(0)).and_then(|socket| socket.connect(loopback(port))),
        "unix" => UnixDatagram::unbound().and_then(|socket| socket.connect(dir.join("other.sock"))),
        _ => panic!("no such attempt: {attempt}"),
    };
    std::process::exit(if outcome.is_ok() { ALLOWED } else { REFUSED })
}

fn without_landlock(range: &Range) -> bool {
    let layers = range.probe(&range.assignment("worker"), "read", "other").stdout;
    skip::unless(layers.contains("landlock-tcp"), "Landlock for paths and TCP ports")
}

#[test]
fn every_attempt_works_with_the_sandbox_off() {
    if let Ok(orders) = std::env::var(ORDERS) {
        be_the_probe(&orders);
    }
    let range = Range::new();
    let unconfined = Assignment { sandbox: SandboxMode::Off, ..range.assignment("worker") };
    for attempt in ATTEMPTS {
        let probe = range.probe(&unconfined, attempt, "other");
        assert_eq!(probe.code, ALLOWED, "{attempt}: {probe:?}");
    }
}

#[test]
fn every_role_is_refused_what_it_does_not_need() {
    let range = Range::new();
    if without_landlock(&range) {
        return;
    }
    let mut roles: Vec<_> = range.assignments.iter().map(|child| child.process.id.role.name()).collect();
    roles.dedup();
    assert_eq!(roles, ["reader", "worker", "output", "notify", "housekeeping", "monitor"]);
    for who in range.assignments.iter().map(|child| child.process.id.to_string()) {
        for attempt in ATTEMPTS {
            let probe = range.probe(&range.assignment(&who), attempt, "other");
            let is_needed = match (who.as_str(), attempt) {
                ("housekeeping.main.0", "udp") | ("output.bus.0", "tcp" | "udp") => true,
                // Only the newest kernels can tell one such address from another.
                ("housekeeping.main.0" | "output.bus.0", "unix") => !probe.stdout.contains("landlock-unix"),
                ("output.udp.0", "udp") => !probe.stdout.contains("landlock-udp"),
                _ => false,
            };
            assert!(is_needed || [REFUSED, KILLED].contains(&probe.code), "{who} may {attempt}: {probe:?}");
        }
    }
}

#[test]
fn each_role_keeps_what_it_needs() {
    let range = Range::new();
    for (who, attempt) in [("output.tcp", "tcp"), ("output.udp", "udp"), ("worker", "create-in-spool")] {
        let probe = range.probe(&range.assignment(who), attempt, "relay");
        assert_eq!(probe.code, ALLOWED, "{who} cannot {attempt}: {probe:?}");
    }
    assert_eq!(range.probe(&range.assignment("output.files"), "create-in-spool", "relay").code, KILLED);
}

#[test]
fn what_librdkafka_needs_does_not_come_with_the_resolver() {
    let range = Range::new();
    for (who, outcome) in [("output.bus", ALLOWED), ("housekeeping", KILLED), ("output.tcp", KILLED)] {
        assert_eq!(range.probe(&range.assignment(who), "resize-pipe", "relay").code, outcome, "{who}");
    }
}

#[test]
fn fast_open_fails_without_ending_the_resolver() {
    let range = Range::new();
    assert_eq!(range.probe(&range.assignment("housekeeping"), "fast-open", "other").code, REFUSED);
}

#[test]
fn refused_call_is_named_and_fatal() {
    let range = Range::new();
    for (attempt, call) in [("exec", "execve"), ("signal", "kill"), ("tcp", "socket"), ("truncate", "ftruncate")] {
        let probe = range.probe(&range.assignment("worker"), attempt, "other");
        assert!(probe.stderr.contains(&format!("the system call {call} is not allowed")), "{probe:?}");
        assert_eq!(probe.code, KILLED);
    }
}
