//! Senders' names, marks and statistics.

use std::io::Write;
use std::net::{Ipv4Addr, SocketAddr, TcpStream, UdpSocket};
use std::sync::{Arc, Mutex};

use socket2::{Domain, Socket, Type};

use crate::harness::net::loopback;
use crate::harness::{Daemon, Scratch, Sender, Signal, namespace, signal, wait_until};

/// The namespace's name server. It knows the names of some addresses in 127.0.0.0/24, and never answers for the rest.
#[derive(Clone, Default)]
struct Resolver {
    /// By last byte. An empty name says that there is none.
    names: Arc<Mutex<Vec<(u8, &'static str)>>>,
    questions: Arc<Mutex<Vec<u8>>>,
}

impl Resolver {
    fn start(scratch: &Scratch, names: &[(u8, &'static str)]) -> Self {
        namespace::bind(scratch.write("resolv.conf", "nameserver 127.0.0.1\noptions timeout:30\n"), "/etc/resolv.conf");
        namespace::bind(scratch.write("nsswitch.conf", "passwd: files\nhosts: dns\n"), "/etc/nsswitch.conf");
        let (socket, resolver) = (UdpSocket::bind(loopback(53)).unwrap(), Resolver::default());
        resolver.names.lock().unwrap().extend(names);
        let (server, mut packet) = (resolver.clone(), [0; 512]);
        std::thread::spawn(move || {
            while let Ok((length, asker)) = socket.recv_from(&mut packet) {
                server.answer(&packet[..length]).map(|answer| socket.send_to(&answer, asker));
            }
        });
        resolver
    }

    fn answer(&self, query: &[u8]) -> Option<Vec<u8>> {
        let byte: u8 = str::from_utf8(&query[13..][..query[12].into()]).ok()?.parse().ok()?;
        self.questions.lock().unwrap().push(byte);
        let (_, name) = *self.names.lock().unwrap().iter().rfind(|(known, _)| *known == byte)?;
        if name.is_empty() {
            return Some([&query[..2], b"\x81\x83", &query[4..]].concat());
        }
        let labels = name.split('.').chain([""]).flat_map(|label| [label.len() as u8].into_iter().chain(label.bytes()));
        let pointer =
            [b"\xc0\x0c\0\x0c\0\x01\0\0\0\0\0", &[name.len() as u8 + 2][..], &Vec::from_iter(labels)].concat();
        Some([&query[..2], b"\x81\x80\0\x01\0\x01\0\0\0\0", &query[12..], &pointer].concat())
    }

    fn questions_about(&self, byte: u8) -> usize {
        self.questions.lock().unwrap().iter().filter(|&&asked| asked == byte).count()
    }
}

fn prepare(names: &str) -> Daemon {
    Daemon::prepare(&format!(
        r#"(names: ({names}), signals: (usr1: ClearNames),
            inputs: {{"in": Tcp(listen: "127.0.0.1:$PORT_in")}},
            outputs: {{"out": (from: ["in"], to: File(path: "$DIR/out"), format: Json)}},
        )"#
    ))
}

fn with_resolver(settings: &str, names: &[(u8, &'static str)], body: impl FnOnce(&Daemon, &Resolver)) {
    namespace::private(|| {
        let mut daemon = prepare(settings);
        let resolver = Resolver::start(&daemon, names);
        daemon.launch();
        body(&daemon, &resolver);
    });
}

/// Sends a message from 127.0.0.`byte`, and returns the host that it is given.
fn host_of(daemon: &Daemon, byte: u8) -> String {
    let (socket, earlier) = (Socket::new(Domain::IPV4, Type::STREAM, None).unwrap(), daemon.lines("out").len());
    socket.bind(&SocketAddr::from((Ipv4Addr::new(127, 0, 0, byte), 0)).into()).unwrap();
    socket.connect(&loopback(daemon.port("in")).into()).unwrap();
    TcpStream::from(socket).write_all(b"<13>app: text\n").unwrap();
    daemon.wait_for_json("out", earlier + 1)[earlier]["host"].as_str().unwrap().to_owned()
}

#[track_caller]
fn wait_for_name(daemon: &Daemon, byte: u8, name: &str) {
    wait_until(name, || host_of(daemon, byte) == name);
}

#[test]
fn hung_reverse_lookups_hold_up_no_sender_and_no_other_lookup() {
    with_resolver("lookup: true", &[(2, "gw.example.org")], |daemon, resolver| {
        for byte in 10..20 {
            assert_eq!(host_of(daemon, byte), format!("127.0.0.{byte}"));
        }
        wait_until("the look-ups to hang", || (10..20).all(|byte| resolver.questions_about(byte) > 0));
        assert_eq!(host_of(daemon, 2), "127.0.0.2");
        wait_for_name(daemon, 2, "gw.example.org");
        assert!((10..20).all(|byte| resolver.questions_about(byte) == 1), "the name came before any timed out");
        assert_eq!(daemon.status().restarts("housekeeping"), 0);
    });
}

#[test]
fn answers_are_cached_until_cleared_and_malformed_ones_are_not_believed() {
    let names = [(2, "old.example.org"), (3, ""), (4, "10.0.0.1"), (5, "a b/c.example.org")];
    with_resolver("lookup: true", &names, |daemon, resolver| {
        for _ in 0..5 {
            (3..=5).for_each(|byte| assert_eq!(host_of(daemon, byte), format!("127.0.0.{byte}")));
            wait_for_name(daemon, 2, "old.example.org");
        }
        assert_eq!([2, 3, 4, 5].map(|byte| resolver.questions_about(byte)), [1; 4]);
        resolver.names.lock().unwrap().push((2, "new.example.org"));
        signal(daemon.pid(), Signal::SIGUSR1);
        wait_for_name(daemon, 2, "new.example.org");
    });
}

#[test]
fn the_cache_keeps_no_more_than_its_size() {
    with_resolver("lookup: true, cache_size: 1", &[(2, "two.lan"), (3, "three.lan")], |daemon, resolver| {
        for (byte, name) in [(2, "two.lan"), (3, "three.lan"), (2, "two.lan")] {
            wait_for_name(daemon, byte, name);
        }
        assert_eq!(resolver.questions_about(2), 2);
    });
}

#[test]
fn names_expire_and_a_lookup_lost_with_housekeeping_is_made_again() {
    with_resolver(r#"lookup: true, ttl: "100ms""#, &[], |daemon, resolver| {
        host_of(daemon, 2);
        wait_until("the look-up to hang", || resolver.questions_about(2) == 1);
        daemon.signal("housekeeping", Signal::SIGKILL);
        for name in ["old.lan", "new.lan"] {
            resolver.names.lock().unwrap().push((2, name));
            wait_for_name(daemon, 2, name);
        }
    });
}

#[test]
fn preloaded_names_serve_the_first_message_without_lookups() {
    let mut daemon = prepare(r#"preload: "$DIR/hosts""#);
    daemon.write("hosts", "# printers\r\n127.0.0.2 laser alias\r\n127.0.0.2 later\r\n");
    daemon.launch();
    assert_eq!([host_of(&daemon, 2), host_of(&daemon, 3)], ["laser", "127.0.0.3"]);
}

fn start_periodic(settings: &str) -> Daemon {
    Daemon::start(&format!(
        r#"({settings}
            inputs: {{"in": Tcp(listen: "127.0.0.1:$PORT_in")}},
            outputs: {{
                "marks": (select: "mark.*", to: File(path: "$DIR/marks"), format: Json),
                "rest": (to: File(path: "$DIR/rest")),
            }},
        )"#
    ))
}

#[test]
fn marks_come_on_a_timer_or_a_signal_and_only_to_outputs_that_select_them() {
    start_periodic(r#"mark_interval: "100ms","#).wait_for_lines("marks", 3);
    let mut daemon = start_periodic("signals: (usr1: Mark),");
    signal(daemon.pid(), Signal::SIGUSR1);
    let mark = &daemon.wait_for_json("marks", 1)[0];
    assert_eq!([&mark["facility"], &mark["msg"]], ["mark", "-- MARK --"]);
    daemon.stop();
    assert!(daemon.lines("marks").len() == 1 && !daemon.read("rest").contains("MARK"));
}

#[test]
fn statistics_give_the_counters_that_changed() {
    let daemon = start_periodic(r#"stats_interval: "100ms","#);
    Sender::tcp(daemon.port("in")).send(42);
    daemon.wait_for_text("rest", "stats: input=in received=42 dropped=0 kernel_dropped=0");
    let count = |text| daemon.read("rest").matches(text).count();
    let rounds = count("stats: received=");
    wait_until("two more rounds", || count("stats: received=") >= rounds + 2);
    assert_eq!(count("input=in received=42"), 1);
}

#[test]
fn stats_input_comes_and_goes_with_a_reload_and_counts_from_its_last_report() {
    let config = |stats: &str| {
        format!(
            r#"(inputs: {{{stats} "in": Tcp(listen: "127.0.0.1:$PORT_in")}},
                outputs: {{"out": (select: "local3.debug", to: File(path: "$DIR/out"), format: Template("{{msg}}"))}})"#
        )
    };
    let daemon = Daemon::start(&config(""));
    Sender::tcp(daemon.port("in")).send(42);
    daemon.wait_for_status("the messages", |status| status.input("in", "received") == 42);
    daemon.set_config(&config(r#""stats": Stats(interval: "100ms", format: Json, deltas: true, facility: "local3"),"#));
    daemon.ctl(&["reload"]).success();
    let reports = daemon.wait_for_json("out", 10);
    let received = reports.iter().filter(|report| report["name"] == "in").map(|report| &report["received"]);
    assert_eq!(Vec::from_iter(received.take(2)), [42, 0]);
    assert!(daemon.status().input("stats", "received") >= 10);
    daemon.set_config(&config(""));
    daemon.ctl(&["reload"]).success();
    assert_eq!(daemon.status().restarts("worker"), 0);
}
