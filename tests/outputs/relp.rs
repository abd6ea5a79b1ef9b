//! RELP on the wire, against a client and a server that the test plays by hand.

use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};

use crate::harness::relaying::{config, send_through, sender, wait_for_error, wait_for_state, wait_until_settled};
use crate::harness::{Daemon, Numbered, Signal, TIMEOUT, procfs, retry_interrupted, skip, wait_until};

const COLLECTOR: &str = r#"(
    watchdog: "1h",
    max_message_size: 480,
    inputs: {"in": Relp(listen: "127.0.0.1:$PORT_in")},
    outputs: {"out": (from: ["in"], to: File(path: "$DIR/out"), format: Raw)},
)"#;

struct End(BufReader<TcpStream>);

impl End {
    fn new(stream: TcpStream) -> Self {
        stream.set_read_timeout(Some(TIMEOUT)).unwrap();
        End(BufReader::new(stream))
    }

    fn client(daemon: &Daemon) -> Self {
        let mut client = End::new(TcpStream::connect(("127.0.0.1", daemon.port("in"))).unwrap());
        assert!(client.call(1, "open", "relp_version=0\ncommands=syslog").ends_with("commands=syslog"));
        client
    }

    fn server(listener: &TcpListener) -> Self {
        let mut server = End::new(listener.accept().unwrap().0);
        assert_eq!(server.receive().1, "open");
        server.send(1, "rsp", "200 OK\nrelp_version=0\ncommands=syslog");
        server
    }

    fn send(&mut self, number: u32, command: &str, data: &str) {
        let space = if data.is_empty() { "" } else { " " };
        self.0.get_mut().write_all(format!("{number} {command} {}{space}{data}\n", data.len()).as_bytes()).unwrap();
    }

    fn receive(&mut self) -> (u32, String, String) {
        let mut text = String::new();
        self.0.read_line(&mut text).unwrap();
        let mut words = text.splitn(4, [' ', '\n']).map(str::to_owned);
        let [number, command, length, mut data] = std::array::from_fn(|_| words.next().expect("a frame"));
        let length: usize = length.parse().unwrap();
        while length > 0 && data.len() <= length {
            assert_ne!(self.0.read_line(&mut data).unwrap(), 0);
        }
        (number.parse().unwrap(), command, data[..length].to_owned())
    }

    fn call(&mut self, number: u32, command: &str, data: &str) -> String {
        self.send(number, command, data);
        let (answered, command, data) = self.receive();
        assert_eq!((answered, &*command), (number, "rsp"));
        data
    }
}

#[test]
fn acknowledged_message_survives_the_killing_of_everything() {
    let mut daemon = Daemon::start(COLLECTOR);
    daemon.signal("worker", Signal::SIGSTOP);
    let (mut client, mut messages) = (End::client(&daemon), Numbered::default());
    for number in 2..50 {
        assert_eq!(client.call(number, "syslog", str::from_utf8(&messages.message()).unwrap()), "200 OK");
    }
    daemon.kill_everything();
    daemon.launch();
    daemon.expect_exactly("out", &[messages.sent()]);
}

#[test]
fn input_cuts_a_long_message_drops_an_unfinished_one_and_closes_in_order() {
    let daemon = Daemon::start(COLLECTOR);
    End::client(&daemon).0.get_mut().write_all(b"2 syslog 100 unfinished").unwrap();
    let mut client = End::client(&daemon);
    assert_eq!(client.call(2, "syslog", &"x".repeat(2000)), "200 OK");
    assert!(client.call(3, "unheard", "").starts_with("500"));
    client.call(4, "syslog", "two\nlines");
    assert_eq!(client.call(5, "close", ""), "");
    assert_eq!(client.receive().1, "serverclose");
    assert_eq!(retry_interrupted(|| client.0.read(&mut [0])).unwrap(), 0);
    assert_eq!(daemon.wait_for_lines("out", 2), ["x".repeat(480), "two#012lines".into()]);
}

#[test]
fn input_says_when_a_client_speaks_something_else() {
    let daemon = Daemon::start(COLLECTOR);
    sender(&daemon).send(1);
    daemon.wait_for_stderr("is not RELP");
    sender(&daemon).send_raw("1 syslog 5 early\n");
    daemon.wait_for_stderr("outside a session");
    assert_eq!(daemon.read("out"), "");
}

#[test]
fn old_and_new_sessions_work_after_a_hang_up() {
    let daemon = Daemon::start(COLLECTOR);
    let mut old = End::client(&daemon);
    daemon.set_config(&COLLECTOR.replace("_in\")", "_in\", max_connections: 99)"));
    daemon.hang_up();
    daemon.wait_for_stderr("reloaded");
    old.call(2, "syslog", "old");
    End::client(&daemon).call(2, "syslog", "new");
    assert_eq!(daemon.wait_for_lines("out", 2), ["old", "new"]);
}

#[test]
fn connections_that_say_nothing_leak_no_descriptor() {
    if skip::without_root() {
        return;
    }
    let daemon = Daemon::start(COLLECTOR);
    let count = || daemon.pids("reader").into_iter().map(|pid| procfs::descriptors(pid).len()).sum::<usize>();
    let before = count();
    (0..1000).for_each(|_| drop(sender(&daemon)));
    drop(End::client(&daemon));
    wait_until("the descriptors to be closed", || count() == before);
}

#[test]
fn relay_keeps_to_its_window_and_releases_only_what_was_acknowledged() {
    let mut daemon = Daemon::prepare(&config(r#"Relp(address: "127.0.0.1:$PORT_far", window: 4), format: Raw"#));
    let listener = TcpListener::bind(("127.0.0.1", daemon.port("far"))).unwrap();
    daemon.launch();
    send_through(&daemon, &mut sender(&daemon), 10);
    let lines = |server: &mut End, count| (0..count).map(|_| server.receive().2).collect::<Vec<_>>();

    let mut first = End::server(&listener);
    let window = lines(&mut first, 4);
    first.send(2, "rsp", "200 OK");
    let fifth = lines(&mut first, 1);
    first.send(4, "rsp", "200 OK");
    first.send(3, "rsp", "500 not now");
    assert_eq!(retry_interrupted(|| first.0.read(&mut [0])).unwrap(), 0, "nothing past the window");

    let expected = [&window[1..], &fifth].concat();
    let mut second = End::server(&listener);
    assert_eq!(lines(&mut second, 4), expected);
    daemon.signal("output", Signal::SIGKILL);
    assert_eq!(lines(&mut End::server(&listener), 4), expected);
}

#[test]
fn server_that_keeps_refusing_a_message_is_reported_once() {
    let mut daemon = Daemon::prepare(&config(r#"Relp(address: "127.0.0.1:$PORT_far")"#));
    let listener = TcpListener::bind(("127.0.0.1", daemon.port("far"))).unwrap();
    daemon.launch();
    send_through(&daemon, &mut sender(&daemon), 1);
    for _ in 0..6 {
        let mut server = End::server(&listener);
        let (number, ..) = server.receive();
        server.send(number, "rsp", "500 disk full");
    }
    daemon.wait_for_stderr("500 disk full");
    // On a loaded machine, one session may last long enough to be believed.
    assert!(daemon.stderr().matches("output relay").count() <= 3, "{}", daemon.stderr());
}

fn relay_and_server(keys: &str) -> (Daemon, End) {
    let mut daemon = Daemon::prepare(&config(keys).replacen('(', r#"(drain_timeout: "20s","#, 1));
    let listener = TcpListener::bind(("127.0.0.1", daemon.port("far"))).unwrap();
    daemon.launch();
    (daemon, End::server(&listener))
}

#[test]
fn server_that_acknowledges_nothing_never_shows_ok() {
    let (daemon, mut server) = relay_and_server(r#"Relp(address: "127.0.0.1:$PORT_far")"#);
    sender(&daemon).send(1);
    let (number, ..) = server.receive();
    wait_for_error(&daemon, "relay", "has taken no line");
    server.send(number, "rsp", "200 OK");
    wait_for_state(&daemon, "ok");
}

#[test]
fn stop_waits_for_the_answer_to_close_but_not_for_ever() {
    for answers in [true, false] {
        let (mut daemon, mut server) =
            relay_and_server(r#"Relp(address: "127.0.0.1:$PORT_far", keep_newlines: true), format: Raw"#);
        sender(&daemon).send_raw("7 <13>a\nb");
        assert_eq!(server.receive().2, "<13>a\nb");
        server.send(2, "rsp", "200 OK");
        wait_until_settled(&daemon, 1);
        crate::harness::signal(daemon.pid(), Signal::SIGTERM);
        assert_eq!(server.receive().1, "close");
        server.0.get_ref().set_read_timeout(Some(std::time::Duration::from_millis(200))).unwrap();
        let next = retry_interrupted(|| server.0.read(&mut [0])).map_err(|error| error.kind());
        assert_eq!(next, Err(ErrorKind::WouldBlock), "it hung up before the answer");
        if answers {
            server.send(3, "rsp", "");
        }
        assert!(daemon.wait_for_exit().success());
        assert!(!daemon.stderr().contains("output relay") && !daemon.stderr().contains("kill"), "{}", daemon.stderr());
    }
}
