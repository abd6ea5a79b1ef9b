//! A reload changes anything without losing, repeating or reordering a line, and says what it cannot do.

use std::fs;
use std::process::Command;

use crate::harness::{
    Collector, Daemon, Load, Process, Sender, Sent, SequenceChecker, Signal, find_program, namespace, procfs, run,
    signal, skip, usual, wait_until,
};

/// What differs between the configs of a run. Outputs `one` and `other` select by severity, and share a file.
#[derive(Clone, Copy)]
struct Variant {
    settings: &'static str,
    inputs: &'static str,
    outputs: &'static str,
    selectors: [&'static str; 2],
    pool: &'static str,
}

const PLAIN: Variant = Variant { settings: "", inputs: "", outputs: "", selectors: ["*.err", "*.*;*.!err"], pool: "a" };

/// None of these replaces the reader of an open connection.
const VARIANTS: [Variant; 11] = [
    Variant { selectors: ["*.*;*.!err", "*.err"], ..PLAIN },
    Variant { outputs: r#""extra": (to: File(path: "$DIR/extra"), pool: "a"),"#, ..PLAIN },
    Variant { pool: "b", ..PLAIN },
    Variant { inputs: r#""more": Tcp(listen: "127.0.0.1:$PORT_more"), "jail": Unix(path: "$DIR/jail"),"#, ..PLAIN },
    Variant { settings: r#"defaults: (ring_size: "512KiB"),"#, ..PLAIN },
    Variant { settings: "defaults: (workers: 3),", ..PLAIN },
    Variant { settings: "defaults: (workers: 2, readers: 2),", ..PLAIN },
    Variant { settings: "model: 3,", ..PLAIN },
    Variant { settings: "model: 5, drain_timeout: 0,", ..PLAIN },
    Variant { settings: r#"max_message_size: "8KiB","#, ..PLAIN },
    PLAIN,
];

fn config(Variant { settings, inputs, outputs, selectors: [one, other], pool }: Variant) -> String {
    format!(
        r#"({settings} watchdog: "1m",
            inputs: {{
                "tcp": Tcp(listen: "127.0.0.1:$PORT_in"),
                "unix": Unix(path: "$DIR/log.sock"),
                {inputs}
            }},
            outputs: {{
                {outputs}
                "one": (select: "{one}", to: File(path: "$DIR/out"), pool: "{pool}"),
                "other": (select: "{other}", to: File(path: "$DIR/out"), pool: "{pool}"),
            }},
        )"#
    )
}

fn reload(daemon: &Daemon, config: &str) -> String {
    daemon.set_config(config);
    let finished = daemon.ctl(&["reload"]);
    assert_eq!(finished.code, 0, "{}", finished.stderr);
    finished.stderr
}

fn wait_for_first_line(daemon: &Daemon, name: &str) {
    wait_until("a line in the new file", || usual::file_size(daemon, name) > 0);
}

/// The rotated files in turn, and then the live one, once the daemon has stopped.
fn assert_exact_across(daemon: &Daemon, rotations: usize, sent: &[Sent]) {
    let mut checker = SequenceChecker::default();
    (0..rotations).for_each(|round| checker.follow(&daemon.path(&format!("out.{round}"))));
    checker.follow(&daemon.path("out"));
    checker.counts(sent).assert_exact();
}

fn finish(daemon: &mut Daemon, loads: impl IntoIterator<Item = Load>) -> Vec<Sent> {
    let sent: Vec<Sent> = loads.into_iter().map(|load| load.finish().sent()).collect();
    let total: u64 = sent.iter().map(|sent| sent.count).sum();
    daemon.wait_for_status("all to be received", |s| s.input("tcp", "received") + s.input("unix", "received") >= total);
    assert_eq!(daemon.status().processes().iter().map(|process| process.restarts).sum::<u64>(), 0);
    reload(daemon, &config(PLAIN));
    daemon.stop();
    sent
}

#[test]
fn fifty_reloads_with_rotation_under_load_keep_every_line_once_and_in_order() {
    let mut daemon = Daemon::start(&config(PLAIN));
    let senders = [
        Sender::tcp(daemon.port("in")).with_header("<11>app: "),
        Sender::tcp(daemon.port("in")).with_header("<14>app: "),
        Sender::unix(daemon.path("log.sock")).with_header("<11>app: "),
        Sender::unix(daemon.path("log.sock")).with_header("<14>app: "),
    ];
    let loads = senders.map(|sender| Load::start(sender, 1500));
    let mut variants = VARIANTS.iter().cycle();
    for round in 0..50 {
        wait_for_first_line(&daemon, "out");
        fs::rename(daemon.path("out"), daemon.path(&format!("out.{round}"))).unwrap();
        match round % 5 {
            0 => daemon.hang_up(),
            1 => {
                daemon.set_config("(inputs: {");
                assert_eq!(daemon.ctl(&["reload"]).code, 1);
            }
            _ => assert!(!reload(&daemon, &config(*variants.next().unwrap())).contains("closing")),
        }
    }
    assert_eq!(daemon.status().input("tcp", "connections"), 2);
    let sent = finish(&mut daemon, loads);
    assert_exact_across(&daemon, 50, &sent);
}

#[test]
fn reloads_between_all_models_keep_every_datagram() {
    let mut daemon = Daemon::start(&config(PLAIN));
    let load = Load::start(Sender::unix(daemon.path("log.sock")), 2000);
    for settings in ["model: 1,", "model: 4,", "model: 2,", "model: 6,", "model: 4,", "model: 3,", "model: 1,"] {
        let before = usual::file_size(&daemon, "out");
        reload(&daemon, &config(Variant { settings, ..PLAIN }));
        wait_until("more lines", || usual::file_size(&daemon, "out") > before);
    }
    let sent = finish(&mut daemon, [load]);
    assert_exact_across(&daemon, 0, &sent);
}

#[test]
fn removed_inputs_are_read_to_the_end_by_a_reader_that_carries_on() {
    let inputs = r#""more": Tcp(listen: "127.0.0.1:$PORT_more"), "jail": Unix(path: "$DIR/jail", pool: "network"),"#;
    let daemon = Daemon::start(&config(Variant { inputs, ..PLAIN }));
    let mut senders = [Sender::tcp(daemon.port("more")), Sender::unix(daemon.path("jail"))];
    daemon.wait_for_all("out", &senders.each_mut().map(|sender| sender.send(1)));
    let reader = daemon.signal("reader.network", Signal::SIGSTOP)[0];
    let sent = senders.each_mut().map(|sender| sender.send(5));
    daemon.set_config(&config(PLAIN));
    let mut reloading = Process::spawn(daemon.ctl_command().arg("reload"), &daemon.path("reload.stderr"));
    daemon.wait_for_status("the reload", |status| status.json["state"] == "reloading");
    signal(reader, Signal::SIGCONT);
    assert!(reloading.wait().success());
    daemon.expect_exactly("out", &sent);
    assert_eq!(daemon.pids("reader.network"), [reader]);
}

#[test]
fn unchanged_config_leaves_every_process_alone() {
    let daemon = Daemon::start(&config(PLAIN));
    let pids = || ["reader", "worker", "output"].map(|role| daemon.pids(role));
    let before = pids();
    assert_eq!(reload(&daemon, &config(PLAIN)), "");
    assert_eq!(pids(), before);
}

#[test]
fn relay_backlog_keeps_each_senders_order_when_the_workers_change() {
    let with = |settings: &str| {
        format!(
            r#"({settings} inputs: {{"tcp": Tcp(listen: "127.0.0.1:$PORT_in")}},
                outputs: {{"far": (from: ["tcp"], to: Tcp(address: "127.0.0.1:$PORT_far"))}})"#
        )
    };
    let daemon = Daemon::start(&with(""));
    let from = |last: u8| {
        let socket = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
        socket.bind(&std::net::SocketAddr::from(([127, 0, 0, last], 0)).into()).unwrap();
        socket.connect(&crate::harness::net::loopback(daemon.port("in")).into()).unwrap();
        Sender::stream(socket)
    };
    let (mut senders, mut total) = ([1, 2, 3, 4, 5, 6].map(from), 0);
    for settings in ["defaults: (workers: 2),", "defaults: (workers: 3),", "defaults: (workers: 2),"] {
        senders.iter_mut().for_each(|sender| _ = sender.send(2000));
        total += 2000 * senders.len() as u64;
        daemon.wait_for_status("a backlog", |status| status.input("tcp", "received") == total);
        reload(&daemon, &with(settings));
    }
    let sent = senders.each_mut().map(|sender| sender.send(100));
    let collector = Collector::tcp(daemon.port("far"));
    daemon.ctl(&["flush"]).success();
    collector.expect_exactly(&sent);
}

#[test]
fn refused_config_is_explained_stays_out_and_still_reopens_files() {
    let daemon = usual::start("");
    let mut sender = Sender::unix(daemon.path("log.sock"));
    daemon.expect_exactly("out", &[sender.send(10)]);
    fs::rename(daemon.path("out"), daemon.path("out.0")).unwrap();
    daemon.set_config(&usual::config("modle: 6,", "Json"));
    let refused = daemon.ctl(&["reload"]);
    assert!(
        refused.code == 1 && refused.stderr.contains("ringlogd.ron:1") && refused.stderr.contains("modle"),
        "{refused:?}"
    );
    sender.send(10);
    assert!(daemon.wait_for_lines("out", 10).iter().all(|line| !line.starts_with('{')));
    daemon.wait_for_text("own", "the config was refused");
    assert!(daemon.ctl(&["status"]).success().contains("modle"));
    reload(&daemon, &usual::config("", "Json"));
    assert!(!daemon.ctl(&["status"]).success().contains("refused"));
}

#[test]
fn what_needs_a_restart_is_named() {
    namespace::private(|| {
        let with = |state: &str, address: &str| {
            format!(
                r#"(run_dir: "$DIR/run", state_dir: "$DIR/{state}", inputs: {{"in": Tcp(listen: "{address}:$PORT_in")}},
                outputs: {{"out": (to: File(path: "$DIR/out"))}})"#
            )
        };
        let mut daemon = Daemon::prepare(&with("state", "127.0.0.1"));
        let mut command = Command::new(crate::harness::RINGLOGD);
        command.arg("--foreground").arg("--config").arg(&daemon.config_path);
        daemon.launch_command(&mut command);
        for (config, reason) in [
            (with("elsewhere", "127.0.0.1"), "changing `state_dir` needs a restart"),
            (with("state", "0.0.0.0"), "overlapping address needs a restart"),
        ] {
            daemon.set_config(&config);
            let refused = daemon.ctl(&["reload"]);
            assert!(refused.code == 1 && refused.stderr.contains(reason), "{refused:?}");
        }
        daemon.expect_exactly("out", &[Sender::tcp(daemon.port("in")).send(10)]);
    });
}

#[test]
fn every_kind_of_socket_works_after_a_hang_up_on_old_and_new_connections() {
    let daemon = Daemon::start(&config(Variant {
        inputs: r#""udp": Udp(listen: "127.0.0.1:$PORT_in"), "stream": UnixStream(path: "$DIR/stream"),"#,
        ..PLAIN
    }));
    let port = daemon.port("in");
    let connect = || {
        [
            Sender::tcp(port),
            Sender::udp(port),
            Sender::unix(daemon.path("log.sock")),
            Sender::unix_stream(daemon.path("stream")),
        ]
    };
    let mut old = connect();
    daemon.expect_exactly("out", &old.each_mut().map(|sender| sender.send(10)));
    daemon.hang_up();
    daemon.wait_for_stderr("reloaded the config");
    let sent: Vec<Sent> = old.iter_mut().chain(&mut connect()).map(|sender| sender.send(10)).collect();
    daemon.expect_exactly("out", &sent);
}

#[test]
fn stop_in_the_middle_of_a_reload_loses_nothing() {
    // In model 4 the reader waits, paused and with its connections, for the stage after its own.
    for (settings, stuck) in [("", "reader.network"), ("", "worker"), ("", "output"), ("model: 4,", "reader.local")] {
        let mut daemon = Daemon::start(&config(Variant { settings, ..PLAIN }));
        let mut senders = [Sender::tcp(daemon.port("in")), Sender::unix(daemon.path("log.sock"))];
        daemon.expect_exactly("out", &senders.each_mut().map(|sender| sender.send(100)));
        let stopped = daemon.signal(stuck, Signal::SIGSTOP);
        let changed =
            config(Variant { settings, pool: "b", ..PLAIN }).replacen('(', r#"(max_message_size: "8KiB","#, 1);
        daemon.set_config(&changed);
        daemon.hang_up();
        daemon.wait_for_status("the reload", |status| status.json["state"] == "reloading");
        let sent = [senders[0].send(300), senders[1].send(5)];
        signal(daemon.pid(), Signal::SIGTERM);
        daemon.wait_for_status("the stop", |status| status.json["state"] == "stopping");
        stopped.iter().for_each(|&pid| _ = signal(pid, Signal::SIGCONT));
        assert!(daemon.wait_for_exit().success());
        assert_exact_across(&daemon, 0, &sent);
    }
}

#[test]
fn reloads_asked_for_during_a_reload_are_each_answered_for_the_latest_config() {
    let daemon = Daemon::start(&config(PLAIN));
    let worker = daemon.signal("worker.network", Signal::SIGSTOP)[0];
    daemon.set_config(&config(Variant { pool: "b", ..PLAIN }));
    let mut first = Process::spawn(daemon.ctl_command().arg("reload"), &daemon.path("first.stderr"));
    daemon.wait_for_status("the reload", |status| status.json["reloads"] == 1);
    daemon.set_config("(broken");
    let mut second = Process::spawn(daemon.ctl_command().arg("reload"), &daemon.path("second.stderr"));
    assert!(daemon.ctl(&["restart", "local"]).stderr.contains("under way") && first.exit_status().is_none());
    signal(worker, Signal::SIGCONT);
    assert_eq!((first.wait().code(), second.wait().code()), (Some(0), Some(1)));
    assert_eq!(daemon.pids("output.b").len(), 1);
}

#[test]
fn renamed_or_deleted_file_is_noticed_without_a_signal() {
    let daemon = usual::start("");
    let (load, output) = (Load::start(Sender::tcp(daemon.port("in")), 500), daemon.pids("output")[0]);
    wait_for_first_line(&daemon, "out");
    fs::rename(daemon.path("out"), daemon.path("out.0")).unwrap();
    wait_for_first_line(&daemon, "out");
    fs::remove_file(daemon.path("out")).unwrap();
    wait_for_first_line(&daemon, "out");
    load.finish();
    if skip::without_root() {
        return;
    }
    let open = procfs::descriptors(output);
    assert!(!open.iter().any(|path| path.ends_with("out.0") || path.ends_with("out (deleted)")), "{open:?}");
}

#[test]
fn usr1_and_usr2_kill_nothing_by_default_even_when_sent_to_every_process() {
    let daemon = usual::start("");
    let before = procfs::tree(daemon.pid());
    for number in [Signal::SIGUSR1, Signal::SIGUSR2] {
        before.iter().for_each(|&pid| _ = signal(pid, number));
    }
    daemon.expect_exactly("out", &[Sender::tcp(daemon.port("in")).send(10)]);
    assert_eq!(daemon.status().processes().iter().map(|process| process.restarts).sum::<u64>(), 0);
}

#[test]
fn usr1_and_usr2_do_what_they_are_bound_to() {
    let daemon = Daemon::start(
        r#"(signals: (usr1: Mark, usr2: Rotate), inputs: {"in": Unix(path: "$DIR/log.sock")},
            outputs: {
                "marks": (select: "mark.*", to: File(path: "$DIR/marks")),
                "out": (from: ["in"], to: File(path: "$DIR/logs/out", rotate: (keep: 5))),
            })"#,
    );
    signal(daemon.pid(), Signal::SIGUSR1);
    daemon.wait_for_text("marks", "MARK");
    let (mut sender, rotated) = (Sender::unix(daemon.path("log.sock")), || {
        daemon
            .files_in("logs")
            .iter()
            .filter(|file| file.file_name().unwrap().to_string_lossy().starts_with("out") && !file.ends_with("out"))
            .count()
    });
    daemon.expect_exactly("logs/out", &[sender.send(10)]);
    signal(daemon.pid(), Signal::SIGUSR2);
    wait_until("the signal's rotation", || rotated() == 1);
    sender.send_raw("after the first");
    daemon.wait_for_text("logs/out", "after the first");
    daemon.ctl(&["rotate"]).success();
    wait_until("the command's rotation", || rotated() == 2);
}

#[test]
fn address_that_appears_later_is_served_without_a_reload() {
    namespace::private(|| {
        let daemon = Daemon::start(
            r#"(inputs: {"tcp": Tcp(listen: "192.0.2.7:601"), "udp": Udp(listen: "192.0.2.7:514")},
                outputs: {"out": (to: File(path: "$DIR/out"))})"#,
        );
        daemon.wait_for_text("out", "192.0.2.7 is not an address of this machine yet");
        run(Command::new(find_program("ip").unwrap()).args(["address", "add", "192.0.2.7/32", "dev", "lo"])).success();
        let mut senders =
            [Sender::tcp_to("192.0.2.7:601".parse().unwrap()), Sender::udp_to("192.0.2.7:514".parse().unwrap())];
        daemon.expect_exactly("out", &senders.each_mut().map(|sender| sender.send(10)));
    });
}

fn relay(port: &str, ring_kib: u32) -> String {
    format!(
        r#"(inputs: {{"in": Tcp(listen: "127.0.0.1:$PORT_in")}},
            outputs: {{"far": (from: ["in"], to: Tcp(address: "127.0.0.1:$PORT_{port}"), ring_size: "{ring_kib}KiB")}})"#
    )
}

#[test]
fn output_that_a_reload_fixes_is_ok_and_has_no_error() {
    let daemon = Daemon::start(&relay("dead", 500));
    let sent = Sender::tcp(daemon.port("in")).send(10);
    daemon.wait_for_status("the outage", |status| status.json["outputs"]["far"]["state"] == "unreachable");
    let collector = Collector::tcp(daemon.port("live"));
    daemon.set_config(&relay("live", 500));
    daemon.ctl(&["reload"]).success();
    collector.expect_exactly(&[sent]);
    let output = &daemon.status().json["outputs"]["far"];
    assert!(output["state"] == "ok" && output["last_error"].is_null(), "{output}");
}

#[test]
fn old_rings_are_announced_labelled_limited_and_delivered() {
    let daemon = Daemon::start(&relay("far", 300));
    let mut sender = Sender::tcp(daemon.port("in"));
    for round in 1..=61 {
        let before = daemon.status().output("far", "queued_bytes");
        sender.send(1);
        daemon.wait_for_status("the line to wait", |status| {
            status.output("far", "queued_bytes") > before && status.json["outputs"]["far"]["state"] == "unreachable"
        });
        daemon.set_config(&relay("far", 300 + 4 * round));
        let reload = daemon.ctl(&["reload"]);
        let (code, text) = if round <= 60 { (0, format!("it has {round}\n")) } else { (1, "more than 60".to_owned()) };
        assert!(reload.code == code && reload.stderr.contains(&text), "{reload:?}");
    }
    assert_eq!(daemon.ctl(&["status"]).success().matches("(old ring)").count(), 60);
    Collector::tcp(daemon.port("far")).expect_exactly(&[sender.sent()]);
}

#[test]
fn reload_to_a_file_that_cannot_be_opened_says_so() {
    let daemon = usual::start("");
    daemon.set_config(&usual::config("", "Raw").replace("$DIR/out", "$DIR/ringlogd.ron/out"));
    let reload = daemon.ctl(&["reload"]);
    assert!(reload.code == 0 && reload.stderr.contains("warning: output out: cannot write"), "{reload:?}");
}
