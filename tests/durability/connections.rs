//! Plain connections and pipes outlive their reader, with their unfinished messages. TLS and RELP sessions end in order.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::Stdio;
use std::thread;

use ringlog_sys::channel::Channel;

use crate::harness::certificates::{Authority, tls_client};
use crate::harness::usual::{self, LENIENT};
use crate::harness::{Daemon, Load, Numbered, Sender, Signal, TIMEOUT, alone, net, procfs, signal, skip, wait_until};

/// `settings` are top-level keys, and `keys` those of every input.
fn config(settings: &str, keys: &str) -> String {
    format!(
        r#"({settings} inputs: {{
            "tcp": Tcp(listen: "127.0.0.1:$PORT_in", {keys}),
            "unix": UnixStream(path: "$DIR/in.sock", {keys}),
            "fifo": Fifo(path: "$DIR/fifo", {keys}),
        }}, outputs: {{"out": (from: ["tcp", "unix", "fifo"], to: File(path: "$DIR/out"), format: Raw)}})"#
    )
}

fn connect(daemon: &Daemon) -> TcpStream {
    let stream = TcpStream::connect(net::loopback(daemon.port("in"))).unwrap();
    stream.set_read_timeout(Some(TIMEOUT)).unwrap();
    stream
}

/// Has a message half received on each kind of stream while `event` happens.
#[track_caller]
fn expect_halves_to_join(daemon: &Daemon, event: impl FnOnce()) {
    let streams: [(Box<dyn Write>, _); 4] = [
        (Box::new(connect(daemon)), ["<13>tcp, ", "by line\n"]),
        (Box::new(connect(daemon)), ["17 <13>tcp, ", "by count"]),
        (Box::new(UnixStream::connect(daemon.path("in.sock")).unwrap()), ["1", "2 <13>unix, in"]),
        (Box::new(File::options().write(true).open(daemon.path("fifo")).unwrap()), ["<13>a ", "FIFO\n"]),
    ];
    let before = daemon.lines("out").len();
    let begun = streams.map(|(mut stream, [first, second])| {
        stream.write_all(format!("<13>whole\n{first}").as_bytes()).unwrap();
        (stream, second)
    });
    daemon.wait_for_lines("out", before + 4);
    event();
    let _open = begun.map(|(mut stream, second)| stream.write_all(second.as_bytes()).map(|()| stream).unwrap());
    let mut lines = daemon.wait_for_lines("out", before + 8).split_off(before + 4);
    lines.sort();
    assert_eq!(lines, ["<13>a FIFO", "<13>tcp, by count", "<13>tcp, by line", "<13>unix, in"]);
}

#[test]
fn killed_reader_leaves_half_messages_to_its_successor_in_every_model() {
    for model in 1..=6 {
        let daemon = Daemon::start(&config(&format!("model: {model},"), ""));
        expect_halves_to_join(&daemon, || {
            // Without a journal, lines that were just written could be written again.
            daemon.wait_for_status("the reads to be committed", |it| it.json["inputs"]["tcp"]["received"] == 2);
            daemon.wait_for_status("the others too", |it| {
                it.input("unix", "received") + it.input("fifo", "received") == 2
            });
            (0..2).for_each(|_| drop(daemon.signal("reader", Signal::SIGKILL)));
        });
        assert!(!daemon.stderr().contains("connections closed"), "{}", daemon.stderr());
    }
}

#[test]
fn reader_that_hangs_is_replaced_without_closing_anything() {
    let daemon = Daemon::start(&config(r#"watchdog: "1s","#, ""));
    expect_halves_to_join(&daemon, || drop(daemon.signal("reader", Signal::SIGSTOP)));
    daemon.wait_for_stderr("no progress");
}

#[test]
fn reader_that_a_reload_or_a_restart_replaces_closes_nothing() {
    let daemon = Daemon::start(&config("", ""));
    let changes =
        [("", r#"pool: "other""#), ("sandbox: Off,", r#"pool: "other""#), ("model: 4,", ""), ("model: 1,", "")];
    for (settings, keys) in changes.into_iter().chain([("", "")]) {
        expect_halves_to_join(&daemon, || {
            let readers = daemon.pids("reader");
            daemon.set_config(&config(settings, keys));
            assert_eq!(daemon.ctl(&["reload"]).stderr, "");
            assert_ne!(daemon.pids("reader"), readers, "{settings} {keys}");
        });
    }
    expect_halves_to_join(&daemon, || {
        let readers = daemon.pids("reader.network");
        daemon.ctl(&["restart", "reader.network"]).success();
        assert_ne!(daemon.pids("reader.network"), readers);
    });
    expect_halves_to_join(&daemon, || {
        fs::remove_file(daemon.path("in.sock")).unwrap();
        daemon.ctl(&["reload"]).success();
    });
}

#[test]
fn connections_of_readers_that_a_pool_loses_go_to_the_others() {
    let config = |readers| {
        format!(
            r#"(inputs: {{"tcp": Tcp(listen: "127.0.0.1:$PORT_in", readers: {readers})}},
                outputs: {{"out": (from: ["tcp"], to: File(path: "$DIR/out"))}})"#
        )
    };
    let daemon = Daemon::start(&config(4));
    let loads = Vec::from_iter((0..16).map(|_| Load::start(Sender::tcp(daemon.port("in")), 500)));
    for readers in [2, 3, 1] {
        usual::wait_for_growth(&daemon);
        daemon.set_config(&config(readers));
        assert_eq!(daemon.ctl(&["reload"]).stderr, "");
        daemon.signal("reader", Signal::SIGKILL);
        daemon.wait_for_status("every connection to be taken", |status| status.input("tcp", "connections") == 16);
    }
    daemon.expect_exactly("out", &Vec::from_iter(loads.into_iter().map(|load| load.finish().sent())));
}

fn start_with_a_small_ring() -> Daemon {
    Daemon::start(&format!(
        r#"({LENIENT} defaults: (ring_size: "1MiB"), inputs: {{"tcp": Tcp(listen: "127.0.0.1:$PORT_in")}},
            outputs: {{"out": (from: ["tcp"], to: File(path: "$DIR/out"))}})"#
    ))
}

#[test]
fn reader_that_is_killed_while_its_queue_is_full_loses_nothing() {
    let daemon = start_with_a_small_ring();
    daemon.signal("worker.network", Signal::SIGSTOP);
    let mut sender = Sender::tcp(daemon.port("in"));
    let sending = thread::spawn(move || sender.send(usual::MORE_THAN_THE_RINGS));
    for _ in 0..5 {
        wait_until_held(&daemon);
        daemon.signal("reader.network", Signal::SIGKILL);
    }
    daemon.signal("worker.network", Signal::SIGCONT);
    let sent = sending.join().unwrap();
    daemon.expect_exactly("out", &[sent]);
    daemon.wait_for_status("each message to be counted once", |status| status.input("tcp", "received") == sent.count);
}

/// Until the reader waits for room, with bytes in hand.
fn wait_until_held(daemon: &Daemon) {
    wait_until("the reader to be held", || {
        let [reader] = daemon.pids("reader.network")[..] else { panic!("there should be one reader") };
        let has_connection = daemon.status().input("tcp", "connections") > 0;
        has_connection && net::tcp_unread_bytes(daemon.port("in")) > 0 && procfs::is_asleep(reader)
    });
}

/// No bytes really crash a reader. One that waits for room has the same ones in hand each time that it is aborted.
#[test]
fn bytes_that_keep_crashing_a_reader_cost_only_their_connection() {
    let daemon = start_with_a_small_ring();
    let (mut innocent, mut messages) = (connect(&daemon), Numbered::default());
    let lines = messages.lines(2);
    innocent.write_all(&lines[..lines.len() - 20]).unwrap();
    daemon.wait_for_lines("out", 1);
    daemon.signal("worker.network", Signal::SIGSTOP);
    let mut guilty = connect(&daemon);
    let sending = thread::spawn(move || while guilty.write_all(&b"<13>poison\n".repeat(10_000)).is_ok() {});
    let mut aborts = 0;
    while !daemon.stderr().contains("which kept crashing or stalling this process, and closed their connection") {
        let reader = daemon.pids("reader.network")[0];
        let is_held = || net::tcp_unread_bytes(daemon.port("in")) > 0 && procfs::is_asleep(reader);
        wait_until("the reader to be held", || sending.is_finished() || is_held());
        aborts += u32::from(!sending.is_finished() && signal(reader, Signal::SIGABRT));
        wait_until("the reader to end", || sending.is_finished() || !procfs::is_alive(reader));
    }
    assert!(aborts >= 4, "three crashes are no proof");
    sending.join().unwrap();
    daemon.signal("worker.network", Signal::SIGCONT);
    innocent.write_all(&lines[lines.len() - 20..]).unwrap();
    daemon.expect_exactly("out", &[messages.sent()]);
    assert!(daemon.status().input("tcp", "dropped") > 0);
}

#[test]
fn successor_judges_a_connection_that_its_predecessor_never_saw() {
    let daemon = Daemon::start(
        r#"(watchdog: "1h", inputs: {"tcp": Tcp(listen: "127.0.0.1:$PORT_in", allow: ["192.0.2.1"])},
            outputs: {"out": (from: ["tcp"], to: File(path: "$DIR/out"))})"#,
    );
    let (supervisor, reader) = (daemon.pid(), daemon.pids("reader")[0]);
    let switches = || procfs::status_field(reader, "voluntary_ctxt_switches");
    wait_until("the reader to sleep", || procfs::is_asleep(reader));
    signal(supervisor, Signal::SIGSTOP);
    wait_until("the supervisor to stop", || procfs::is_stopped(supervisor));
    let (before, mut stranger) = (switches(), connect(&daemon));
    stranger.write_all(b"<13>not allowed\n").unwrap();
    wait_until("the reader to ask", || switches() != before && procfs::is_asleep(reader));
    signal(reader, Signal::SIGSTOP);
    signal(supervisor, Signal::SIGCONT);
    daemon.signal("reader", Signal::SIGKILL);
    assert!(!matches!(stranger.read(&mut [0]), Ok(1..)));
    assert_eq!(daemon.status().input("tcp", "received"), 0);
}

/// Closing the refused connection also closes the socket that was sent on it, which lingers.
#[test]
fn socket_that_a_refused_client_has_sent_does_not_hold_up_the_supervisor() {
    alone(|| {
        let daemon = Daemon::start(&config("", "").replace(r#"in.sock","#, r#"in.sock", max_connections: 1,"#));
        let _first = UnixStream::connect(daemon.path("in.sock")).unwrap();
        daemon.wait_for_status("the first connection", |status| status.input("unix", "connections") == 1);
        let deaf = TcpListener::bind(net::loopback(daemon.port("deaf"))).unwrap();
        let mut lingering = TcpStream::connect(deaf.local_addr().unwrap()).unwrap();
        lingering.set_nonblocking(true).unwrap();
        while lingering.write(&[0; 65_536]).is_ok() {}
        socket2::SockRef::from(&lingering).set_linger(Some(10 * TIMEOUT)).unwrap();
        daemon.signal("reader", Signal::SIGSTOP);
        let refused = Channel::from(OwnedFd::from(UnixStream::connect(daemon.path("in.sock")).unwrap()));
        refused.send(b"x", &[lingering.as_fd()]).unwrap();
        drop(lingering);
        daemon.signal("reader", Signal::SIGCONT);
        wait_until("the refusal", || !matches!(refused.receive(&mut [0], 0), Ok(None)));
        assert_eq!(daemon.status().json["state"], "running");
    });
}

#[test]
fn reader_accepts_by_itself_while_the_supervisor_is_stuck() {
    let daemon = usual::start("");
    signal(daemon.pid(), Signal::SIGSTOP);
    let sent = Sender::tcp(daemon.port("in")).send(10);
    daemon.expect_exactly("out", &[sent]);
    signal(daemon.pid(), Signal::SIGCONT);
    daemon.wait_for_stderr("new connections will close with their reader");
}

#[test]
fn standard_input_outlives_its_reader_as_a_pipe_and_as_a_file() {
    let config = r#"(inputs: {"in": Stdin(), "keep": Unix(path: "$DIR/log.sock")},
        outputs: {"out": (from: ["in"], to: File(path: "$DIR/out"))})"#;
    for is_pipe in [true, false] {
        let (mut daemon, mut messages) = (Daemon::prepare(config), Numbered::default());
        let (lines, (reading, mut writing)) = (messages.lines(100_000), std::io::pipe().unwrap());
        fs::write(daemon.path("in"), &lines).unwrap();
        let stdin = if is_pipe { Stdio::from(reading) } else { File::open(daemon.path("in")).unwrap().into() };
        daemon.launch_command(daemon.command().arg("--foreground").stdin(stdin));
        let sending = thread::spawn(move || is_pipe.then(|| writing.write_all(&lines).unwrap()));
        for _ in 0..10 {
            daemon.signal("reader", Signal::SIGKILL);
        }
        sending.join().unwrap();
        daemon.expect_exactly("out", &[messages.sent()]);
    }
}

#[test]
fn memory_for_half_messages_is_given_back() {
    let daemon = Daemon::start(&config("", ""));
    let buffers = || {
        let all = fs::read_dir(format!("/proc/{}/fd", daemon.pid())).unwrap().flatten().map(|entry| entry.path());
        let is_buffer = |path: &_| fs::read_link(path).is_ok_and(|to| to.to_string_lossy().contains("memfd:streams"));
        all.filter(is_buffer).flat_map(fs::metadata).map(|file| file.len()).sum::<u64>()
    };
    let mut streams = Vec::from_iter((0..100).map(|_| connect(&daemon)));
    streams.iter_mut().for_each(|stream| stream.write_all(&[b'x'; 50_000]).unwrap());
    wait_until("the halves to be kept", || buffers() > 5_000_000);
    // One stays in the middle of its line.
    streams[1..].iter_mut().for_each(|stream| stream.write_all(b"\n").unwrap());
    wait_until("the memory to be freed", || buffers() < 2_000_000);
    streams[0].write_all(b"\n").unwrap();
    assert!(daemon.wait_for_lines("out", 100).iter().all(|line| line.ends_with(&"x".repeat(49_000))));
}

#[test]
fn idle_relp_sessions_keep_no_buffers() {
    if skip::without_root() {
        return;
    }
    let daemon = Daemon::start(r#"(inputs: {"in": Relp(listen: "127.0.0.1:$PORT_in")})"#);
    let frames = String::from_iter((2..=4000).map(|number| format!("{number} syslog 1 x\n")));
    let session_after_a_burst = || {
        let mut stream = connect(&daemon);
        stream.write_all(format!("1 open 0\n{frames}").as_bytes()).unwrap();
        assert!(BufReader::new(&stream).lines().any(|line| line.unwrap() == "4000 rsp 6 200 OK"));
        stream
    };
    let (_first, reader) = (session_after_a_burst(), daemon.pids("reader")[0]);
    let before = procfs::memory(reader, "Pss_Anon");
    let _others = Vec::from_iter((0..100).map(|_| session_after_a_burst()));
    wait_until("their buffers to be freed", || procfs::memory(reader, "Pss_Anon") < before + (2 << 20));
}

fn session_config(input: &str, pool: &str) -> String {
    format!(
        r#"(inputs: {{"in": {input}listen: "127.0.0.1:$PORT_in", pool: "{pool}")}},
            outputs: {{"out": (from: ["in"], to: File(path: "$DIR/out"))}})"#
    )
}

/// Replaces the reader on purpose, by an upgrade or else by a reload.
fn replace_reader(daemon: &Daemon, input: &str, by_upgrade: bool) {
    if by_upgrade {
        daemon.ctl(&["upgrade"]).success();
    } else {
        daemon.set_config(&session_config(input, "other"));
        daemon.ctl(&["reload"]).success();
    }
    daemon.wait_for_stderr("input in: closing 1 of its connections");
}

#[test]
fn tls_client_that_sends_until_it_is_told_to_close_loses_nothing() {
    let input = r#"Tcp(tls: (certificate: "$DIR/server.pem", key: "$DIR/server.key"), "#;
    for by_upgrade in [false, true] {
        let mut daemon = Daemon::prepare(&session_config(input, "first"));
        Authority::with_usual_files(&daemon);
        daemon.launch();
        let (mut stream, mut messages) = (tls_client(&daemon, connect(&daemon)), Numbered::default());
        stream.write_all(&messages.lines(1)).unwrap();
        daemon.wait_for_lines("out", 1);
        stream.sock.set_read_timeout(Some(std::time::Duration::from_millis(1))).unwrap();
        thread::scope(|scope| {
            scope.spawn(|| replace_reader(&daemon, input, by_upgrade));
            // A clean end reads as no bytes, and any other as an error.
            while let Err(error) = stream.read(&mut [0]) {
                use std::io::ErrorKind::{Interrupted, WouldBlock};
                assert!(matches!(error.kind(), WouldBlock | Interrupted), "{error}");
                stream.write_all(&messages.lines(20)).unwrap();
            }
            stream.write_all(&messages.lines(20)).unwrap();
            drop(stream);
        });
        daemon.expect_exactly("out", &[messages.sent()]);
    }
}

#[test]
fn relp_client_has_all_acknowledged_and_is_then_told_to_close() {
    for by_upgrade in [false, true] {
        let daemon = Daemon::start(&session_config("Relp(", "first"));
        let mut stream = connect(&daemon);
        stream.write_all(b"1 open 15 commands=syslog\n2 syslog 9 <13>hello\n").unwrap();
        daemon.wait_for_lines("out", 1);
        assert!(daemon.ctl(&["restart", "reader.first"]).stderr.contains("connections stay open"));
        replace_reader(&daemon, "Relp(", by_upgrade);
        let mut replies = String::new();
        stream.read_to_string(&mut replies).unwrap();
        assert!(replies.ends_with("2 rsp 6 200 OK\n0 serverclose 0\n"), "{replies}");
    }
}
