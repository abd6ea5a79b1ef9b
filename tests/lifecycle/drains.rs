//! Reloads and stops are exact in every state of the queues, and under any traffic.

use std::io::{ErrorKind, Write};
use std::net::TcpStream;
use std::os::unix::net::UnixStream;
use std::thread;

use ringlog_sys::socket::unacknowledged_bytes;

use crate::harness::namespace::{self, Tmpfs};
use crate::harness::{
    Collector, Daemon, Numbered, Sender, Sent, SequenceChecker, Signal, net, procfs, signal, wait_until,
};

const MORE_INPUTS: &str = r#""more": Tcp(listen: "127.0.0.1:$PORT_more"),"#;

fn held(model: u8, inputs: &str) -> String {
    format!(
        r#"(model: {model}, defaults: (ring_size: "256KiB"), inputs: {{{inputs} "in": Tcp(listen: "127.0.0.1:$PORT_in")}},
            outputs: {{
                "far": (to: Tcp(address: "127.0.0.1:$PORT_far"), spool: (max_size: "256KiB", when_full: Block)),
                "out": (to: File(path: "$DIR/out")),
            }})"#
    )
}

/// A connection that is written until the daemon takes no more.
struct Pressed {
    stream: TcpStream,
    series: Numbered,
    /// Where each line ends in the stream.
    ends: Vec<usize>,
    unsent: Vec<u8>,
}

impl Pressed {
    fn until_held(daemon: &Daemon) -> Self {
        let stream = TcpStream::connect(net::loopback(daemon.port("in"))).unwrap();
        stream.set_nonblocking(true).unwrap();
        socket2::SockRef::from(&stream).set_send_buffer_size(64 << 10).unwrap();
        let mut this = Pressed { stream, series: Numbered::default(), ends: vec![0], unsent: Vec::new() };
        wait_until("the inputs to be held back", || this.press() && daemon.stderr().contains("holding back"));
        wait_until("the reader's ring to be full", || {
            let is_full = |queue: &serde_json::Value| {
                queue["producer"].as_str().unwrap().starts_with("reader.")
                    && queue["ring_bytes"].as_u64() > Some(100_000)
            };
            this.press() && daemon.status().json["queues"].as_array().unwrap().iter().any(is_full)
        });
        this
    }

    /// Returns true once the connection takes nothing more.
    fn press(&mut self) -> bool {
        loop {
            if self.unsent.is_empty() {
                self.unsent = self.series.lines(1);
                self.ends.push(self.ends[self.ends.len() - 1] + self.unsent.len());
            }
            match self.stream.write(&self.unsent) {
                Ok(count) => drop(self.unsent.drain(..count)),
                Err(error) => return error.kind() == ErrorKind::WouldBlock,
            }
        }
    }

    /// The lines that the daemon's kernel has acknowledged.
    fn acknowledged(&self) -> Sent {
        let bytes = self.ends[self.ends.len() - 1] - self.unsent.len() - unacknowledged_bytes(&self.stream).unwrap();
        Sent { count: self.ends.partition_point(|&end| end <= bytes) as u64 - 1, ..self.series.sent() }
    }

    fn finish(mut self) -> Sent {
        self.stream.set_nonblocking(false).unwrap();
        self.stream.write_all(&self.unsent).unwrap();
        self.series.sent()
    }
}

#[test]
fn reload_while_the_inputs_are_held_back_keeps_every_line_and_connection() {
    for model in [4, 6] {
        let daemon = Daemon::start(&held(model, ""));
        let pressed = Pressed::until_held(&daemon);
        for inputs in [MORE_INPUTS, ""] {
            daemon.set_config(&held(model, inputs));
            daemon.ctl(&["reload"]).success();
        }
        let collector = Collector::tcp(daemon.port("far"));
        daemon.ctl(&["flush"]).success();
        let sent = [pressed.finish()];
        collector.expect_exactly(&sent);
        daemon.expect_exactly("out", &sent);
        assert!(!daemon.stderr().contains("killed"), "{}", daemon.stderr());
    }
}

#[test]
fn stop_while_the_inputs_are_held_back_keeps_all_that_was_acknowledged() {
    for (model, stuck) in [(4, None), (6, None), (6, Some("worker"))] {
        let mut daemon = Daemon::start(&held(model, ""));
        let pressed = Pressed::until_held(&daemon);
        stuck.into_iter().for_each(|who| drop(daemon.signal(who, Signal::SIGSTOP)));
        daemon.stop();
        let sent = [pressed.acknowledged()];
        daemon.reboot();
        let collector = Collector::tcp(daemon.port("far"));
        daemon.launch();
        for counts in [collector.wait_for_all(&sent), daemon.wait_for_all("out", &sent)] {
            // The acknowledgement of the last few may not have got back.
            assert_eq!(counts.repeated + counts.reordered, 0, "{counts:?}");
        }
    }
}

#[test]
fn with_no_room_for_what_is_held_back_a_reload_is_refused_and_a_stop_announces_its_loss() {
    namespace::private(|| {
        let mut daemon = Daemon::prepare(&held(6, ""));
        let disk = Tmpfs::mount(&daemon.state_dir, 16 << 20);
        daemon.launch();
        let _pressed = Pressed::until_held(&daemon);
        disk.fill();
        daemon.set_config(&held(6, MORE_INPUTS));
        let refusal = daemon.ctl(&["reload"]);
        assert!(refusal.code != 0 && refusal.stderr.contains("would lose what it has in hand"), "{refusal:?}");
        daemon.set_config(&held(6, "").replace(r#""out": ("#, r#""out": (pool: "other", "#));
        let refusal = daemon.ctl(&["reload"]);
        assert!(refusal.code != 0 && refusal.stderr.contains("would repeat lines if output out"), "{refusal:?}");
        daemon.write("table.csv", "key,value\na,b\n");
        daemon.set_config(&held(6, "").replacen('(', r#"(tables: {"t": Csv(path: "$DIR/table.csv")}, "#, 1));
        let refusal = daemon.ctl(&["reload"]);
        assert!(refusal.code != 0 && refusal.stderr.contains("if a table changed"), "{refusal:?}");
        assert!(daemon.ctl(&["upgrade"]).stderr.contains("is being held back"));
        crate::harness::signal(daemon.pid(), Signal::SIGTERM);
        assert_eq!(daemon.wait_for_exit().code(), Some(1));
        assert!(
            daemon.stderr().contains("input in: dropped") && !daemon.stderr().contains("killed"),
            "{}",
            daemon.stderr()
        );
    });
}

#[test]
fn output_changes_its_pool_exactly_where_the_disk_fills_after_the_reload_has_begun() {
    namespace::private(|| {
        let in_pool = |pool: &str| {
            let config = held(6, "").replace("defaults:", r#"watchdog: "1h", drain_timeout: "1m", defaults:"#);
            config.replace(r#""out": ("#, &format!(r#""out": (pool: "{pool}", "#))
        };
        let mut daemon = Daemon::prepare(&in_pool("one"));
        let disk = Tmpfs::mount(&daemon.state_dir, 16 << 20);
        daemon.launch();
        let pressed = Pressed::until_held(&daemon);
        let workers = daemon.signal("worker", Signal::SIGSTOP);
        daemon.set_config(&in_pool("two"));
        daemon.hang_up();
        wait_until("the reload to begin", || daemon.stderr().contains("reloaded the config"));
        disk.fill();
        workers.into_iter().for_each(|pid| _ = crate::harness::signal(pid, Signal::SIGCONT));
        daemon.wait_for_status("the reload to end", |status| status.json["state"] == "running");
        disk.free();

        let sent = [pressed.acknowledged()];
        let collector = Collector::tcp(daemon.port("far"));
        for counts in [collector.wait_for_all(&sent), daemon.wait_for_all("out", &sent)] {
            assert_eq!(counts.repeated + counts.reordered, 0, "{counts:?}");
        }
    });
}

#[test]
fn stop_under_a_flood_keeps_what_it_accepted_and_kills_nothing() {
    let mut daemon = Daemon::start(
        r#"(drain_timeout: "20s",
            inputs: {"datagrams": Unix(path: "$DIR/log.sock"), "stream": UnixStream(path: "$DIR/stream.sock")},
            outputs: {"out": (from: ["datagrams", "stream"], to: File(path: "$DIR/out"))})"#,
    );
    let (mut stream, datagrams) = (
        UnixStream::connect(daemon.path("stream.sock")).unwrap(),
        std::os::unix::net::UnixDatagram::unbound().unwrap(),
    );
    datagrams.connect(daemon.path("log.sock")).unwrap();
    let flood = |mut send: Box<dyn FnMut(&mut Numbered) -> bool + Send>| {
        thread::spawn(move || {
            let mut series = Numbered::default();
            while send(&mut series) {}
            Sent { count: series.sent().count - 1, ..series.sent() }
        })
    };
    let floods = [
        flood(Box::new(move |series| stream.write_all(&series.lines(1)).is_ok())),
        flood(Box::new(move |series| datagrams.send(&series.message()).is_ok())),
    ];
    daemon.wait_for_status("both floods", |status| {
        ["datagrams", "stream"].iter().all(|name| status.input(name, "received") > 2000)
    });
    daemon.stop();
    daemon.counts("out", &floods.map(|flood| flood.join().unwrap())).assert_exact();
    assert!(!daemon.stderr().contains("killed"), "{}", daemon.stderr());
}

#[test]
fn stop_acknowledges_nothing_that_it_does_not_keep_even_to_a_sender_that_reconnects() {
    let mut daemon = Daemon::start(
        r#"(inputs: {"in": Tcp(listen: "127.0.0.1:$PORT_in")}, outputs: {"out": (from: ["in"], to: File(path: "$DIR/out"))})"#,
    );
    let address = net::loopback(daemon.port("in"));
    let flood = thread::spawn(move || {
        let mut acknowledged = Vec::new();
        while let Ok(stream) = TcpStream::connect(address) {
            let mut pressed = Pressed { stream, series: Numbered::default(), ends: vec![0], unsent: Vec::new() };
            pressed.press();
            acknowledged.push(pressed.acknowledged());
        }
        acknowledged
    });
    daemon.wait_for_status("the flood", |status| status.input("in", "received") > 5000);
    daemon.stop();
    let sent = flood.join().unwrap();
    daemon.launch();
    daemon.wait_for_all("out", &sent);
    let counts = daemon.counts("out", &sent);
    assert_eq!((counts.lost, counts.repeated, counts.reordered), (0, 0, 0), "{counts:?}");
}

fn files(outputs: &[(&str, &str)]) -> String {
    let file = |(name, pool): &(&str, &str)| {
        format!(r#""{name}": (from: ["in"], to: File(path: "$DIR/{name}"), pool: "{pool}"),"#)
    };
    format!(
        r#"(watchdog: "1h", drain_timeout: "300ms", defaults: (ring_size: "256KiB"), inputs: {{"in": Tcp(listen: "127.0.0.1:$PORT_in")}},
            outputs: {{{}}})"#,
        String::from_iter(outputs.iter().map(file))
    )
}

/// Leaves a backlog for `stays`, `moves` and `goes` in the ring and the spool that they share.
fn with_shared_backlog() -> (Daemon, Sender) {
    let daemon = Daemon::start(&files(&[("stays", "one"), ("moves", "one"), ("goes", "one")]));
    daemon.signal("output", Signal::SIGSTOP);
    let mut sender = Sender::tcp(daemon.port("in"));
    sender.send(5000);
    daemon.expect_counters("goes", [0, 5000, 0]);
    (daemon, sender)
}

#[test]
fn backlog_of_files_that_part_ways_follows_each_and_is_kept_for_a_removed_one() {
    for by_reload in [true, false] {
        let (mut daemon, sender) = with_shared_backlog();
        daemon.set_config(&files(&[("stays", "one"), ("moves", "two"), ("new", "one")]));
        if by_reload {
            drop(daemon.ctl(&["reload"]).success())
        } else {
            daemon.restart()
        }
        let (backlog, mut sender) = (sender.sent(), Sender::tcp(daemon.port("in")).continuing(sender));
        let sent = sender.send(100);
        for name in ["stays", "moves"] {
            daemon.expect_exactly(name, &[sent]);
            daemon.expect_counters(name, [5100, 0, 0]);
        }
        daemon.expect_counters("new", [100, 0, 0]);
        let mut kept = SequenceChecker::default();
        kept.add_lines(daemon.ctl(&["spool", "cat", "goes"]).success().as_bytes());
        kept.counts(&[backlog]).assert_exact();

        daemon.stop();
        daemon.reboot();
        daemon.set_config(&files(&[("stays", "one"), ("goes", "one")]));
        daemon.launch();
        daemon.expect_exactly("goes", &[backlog]);
        daemon.expect_counters("goes", [5000, 0, 0]);
        daemon.counts("stays", &[sent]).assert_exact();
        wait_until("nothing to be kept", || daemon.ctl(&["spool", "list"]).success() == "nothing is waiting\n");
    }
}

#[test]
fn queued_messages_follow_an_input_to_another_worker_and_outlive_one_that_is_removed() {
    let config = |inputs: &str| {
        format!(
            r#"(watchdog: "1h", drain_timeout: "300ms", inputs: {{"a": Tcp(listen: "127.0.0.1:$PORT_a"), {inputs}}},
                outputs: {{"all": (to: File(path: "$DIR/all")), "b": (from: ["b"], to: File(path: "$DIR/b"))}})"#
        )
    };
    let mut daemon =
        Daemon::start(&config(r#""b": Tcp(listen: "127.0.0.1:$PORT_b"), "c": Tcp(listen: "127.0.0.1:$PORT_c")"#));
    daemon.signal("worker", Signal::SIGSTOP);
    let sent = ["a", "b", "c"].map(|name| Sender::tcp(daemon.port(name)).send(100));
    daemon.stop();
    daemon.set_config(&config(r#""b": Tcp(listen: "127.0.0.1:$PORT_b", pool: "apart")"#));
    daemon.launch();
    daemon.expect_exactly("all", &sent);
    daemon.expect_exactly("b", &sent[1..2]);
}

#[test]
fn output_that_is_killed_for_not_draining_repeats_nothing_in_its_new_pool() {
    let config = |pool| {
        format!(
            r#"(watchdog: "1h", drain_timeout: "1s", inputs: {{"in": Tcp(listen: "127.0.0.1:$PORT_in")}},
                outputs: {{"out": (from: ["in"], to: File(path: "$DIR/out", rotate: (size: "64KiB")), pool: "{pool}")}})"#
        )
    };
    let daemon = Daemon::start(&config("old"));
    let (output, mut sender) = (daemon.signal("output", Signal::SIGSTOP)[0], Sender::tcp(daemon.port("in")));
    let sent = sender.send(1000);
    daemon.wait_for_status("the backlog", |status| status.output("out", "queued") == sent.count);
    // It cannot get past its first rotation, in the middle of a batch.
    signal(daemon.pid(), Signal::SIGSTOP);
    signal(output, Signal::SIGCONT);
    wait_until("a part to be written", || daemon.read("out").len() >= 64 << 10);
    signal(output, Signal::SIGSTOP);
    wait_until("the output to stop", || procfs::is_stopped(output));
    signal(daemon.pid(), Signal::SIGCONT);
    daemon.set_config(&config("new"));
    daemon.ctl(&["reload"]).success();
    daemon.wait_for_stderr("did not drain in time");
    daemon.expect_counters("out", [sent.count, 0, 0]);
    let files = daemon.path("").read_dir().unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let lines: usize = files.filter(|name| name.starts_with("out")).map(|name| daemon.lines(&name).len()).sum();
    assert_eq!(lines as u64, sent.count);
}
