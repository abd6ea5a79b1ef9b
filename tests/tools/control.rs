//! `ringlogctl` on a running daemon: `tail`, `top`, `restart`, `metrics`, and the control socket itself.

use std::fs::{self, Permissions};
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::process::{Command, Stdio};

use socket2::{Domain, SockAddr, Socket, Type};

use crate::harness::{Daemon, Load, Process, Sender, Signal, procfs, run, signal, skip, usual, wait_for, wait_until};

/// Its lines and its remarks go to the file `tail`.
fn tail(daemon: &Daemon, args: &[&str]) -> Process {
    let viewer = Process::spawn(daemon.ctl_command().arg("tail").args(args), &daemon.path("tail"));
    daemon.wait_for_text("tail", "Ctrl-C ends it");
    viewer
}

fn connect(daemon: &Daemon) -> Socket {
    let socket = Socket::new(Domain::UNIX, Type::SEQPACKET, None).unwrap();
    socket.connect(&SockAddr::unix(daemon.run_dir.join("control")).unwrap()).unwrap();
    socket
}

#[test]
fn tail_shows_what_its_selector_takes_and_nothing_that_steers_a_terminal() {
    let mut daemon = usual::start("");
    let mut viewer = tail(&daemon, &["auth.*"]);
    let mut sender = Sender::unix(daemon.path("log.sock"));
    sender.send_raw("<14>app: not wanted");
    sender.send_raw(b"<38>sshd: \x1b[2J \xc2\x9b \xff end");
    assert!(daemon.wait_for_text("tail", "sshd").ends_with("sshd: #033[2J #302#233 #377 end"));
    assert!(!daemon.read("tail").contains("not wanted"));
    daemon.stop();
    assert!(viewer.wait().success() && daemon.read("tail").contains("the daemon has ended"));
}

const WITH_FIELDS: &str = r#"(
    max_message_size: "128KiB",
    inputs: {"unix": Unix(path: "$DIR/log.sock"), "tcp": Tcp(listen: "127.0.0.1:$PORT_in")},
    filters: [(then: Parse(Json))],
    tenants: {"shop": (socket: "$DIR/shop.sock")},
    outputs: {"out": (to: File(path: "$DIR/out"))},
)"#;

#[test]
fn tail_filters_by_uid_program_tenant_and_field() {
    let (daemon, uid) = (Daemon::start(WITH_FIELDS), nix::unistd::getuid().to_string());
    let cases: [(&[&str], &str); 6] = [
        (&["--uid", &uid, "--uid", "4000000000"], "1 2 3 "),
        (&["--program", "postfix", "--app", "db"], "1 3 4 "),
        (&["--tenant", "shop"], "3 "),
        (&["--field", "user.name"], "1 2 4 "),
        (&["--field", "user.name=a=b", "--field", "user.name="], "1 4 "),
        (&["--field", "code=7", "--field", "user", "--input", "unix", "--input", "tenant-shop"], "2 "),
    ];
    let watch = |index: usize| {
        let file = format!("tail{index}");
        let viewer = Process::spawn(daemon.ctl_command().arg("tail").args(cases[index].0), &daemon.path(&file));
        daemon.wait_for_text(&file, "Ctrl-C ends it");
        (viewer, file)
    };
    let viewers: Vec<_> = (0..cases.len()).map(watch).collect();
    let mut local = Sender::unix(daemon.path("log.sock"));
    local.send_raw(r#"<13>postfix/smtp[1]: {"user": {"name": "a=b"}, "code": 77, "n": 1}"#);
    local.send_raw(r#"<13>postfixed: {"user": {"name": "ann"}, "code": 7, "n": 2}"#);
    Sender::unix(daemon.path("shop.sock")).send_raw(r#"<13>db: {"code": 7, "n": 3}"#);
    let remote = r#"<13>Mar  4 09:15:02 host db: {"user": {"name": ""}, "code": 7, "n": 4}"#;
    Sender::tcp(daemon.port("in")).send_raw(format!("{remote}\n"));
    (1..=4).for_each(|number| _ = daemon.wait_for_text("out", &format!("\"n\": {number}")));
    signal(daemon.pid(), Signal::SIGTERM);
    for ((mut viewer, file), (args, wanted)) in viewers.into_iter().zip(cases) {
        assert!(viewer.wait().success());
        let text = daemon.read(&file);
        let shown = (1..=4).filter(|number| text.contains(&format!("\"n\": {number}")));
        assert_eq!(shown.map(|number| format!("{number} ")).collect::<String>(), wanted, "{args:?}");
    }
    assert_eq!(daemon.ctl(&["tail", "--field", "=x"]).code, 2);
}

#[test]
fn filtered_tail_loses_nothing_to_a_flood_that_it_does_not_want() {
    let daemon = usual::start("");
    let viewer = tail(&daemon, &["--app", "quiet"]);
    viewer.signal(Signal::SIGSTOP);
    let mut sender = Sender::tcp(daemon.port("in"));
    let sent = sender.send(40_000);
    sender.send_raw("<13>Mar  4 09:15:02 host quiet: wanted\n");
    daemon.expect_counters("out", [sent.count + 1, 0, 0]);
    viewer.signal(Signal::SIGCONT);
    daemon.wait_for_text("tail", "quiet: wanted");
    assert_eq!(daemon.lines("tail").len(), 2, "{}", daemon.read("tail"));
}

#[test]
fn tail_shows_the_largest_fields_that_json_and_rfc5424_carry() {
    let daemon = Daemon::start(WITH_FIELDS);
    for (format, length, wanted) in [("json", 64_400, r#""fields":{"a":"@"},"#), ("rfc5424", 30_000, r#" a="@"]"#)] {
        let value = "x".repeat(length);
        fs::remove_file(daemon.path("tail")).ok();
        let _viewer = tail(&daemon, &["--field", "a", "--format", format]);
        Sender::tcp(daemon.port("in")).send_raw(format!("<13>Mar  4 09:15:02 host app: {{\"a\": \"{value}\"}}\n"));
        daemon.wait_for_text("tail", &wanted.replace('@', &value));
    }
}

#[test]
fn tail_follows_restarted_and_reloaded_processes() {
    let daemon = usual::start("");
    let _viewer = tail(&daemon, &["--format", "raw", "--input", "unix"]);
    let mut sender = Sender::unix(daemon.path("log.sock"));
    let mut expect = |text: &str| {
        wait_until(text, || {
            sender.send_raw(text);
            daemon.read("tail").contains(text)
        })
    };
    daemon.signal("worker", Signal::SIGKILL);
    expect("after a kill");
    daemon.set_config(&usual::config("model: 4,", "Json"));
    daemon.ctl(&["reload"]).success();
    expect("after a reload");
    assert!(!daemon.read("tail").contains("reloaded the config"));
}

#[test]
fn stopped_viewer_holds_nothing_up_and_is_told_how_much_it_missed() {
    let daemon = usual::start("");
    let viewer = tail(&daemon, &["user.*"]);
    viewer.signal(Signal::SIGSTOP);
    wait_until("the viewer to stop", || procfs::is_stopped(viewer.pid()));
    let sent = Sender::tcp(daemon.port("in")).with_header("<14>app: ").send(60_000);
    daemon.expect_exactly("out", &[sent]);
    viewer.signal(Signal::SIGCONT);
    let skipped = |line: &String| line.strip_prefix("ringlogctl: skipped ")?.split(' ').next()?.parse::<u64>().ok();
    let missed = wait_for("every line to be shown or counted", || {
        let missed: u64 = daemon.lines("tail").iter().filter_map(skipped).sum();
        (daemon.counts("tail", &[sent]).delivered + missed == sent.count).then_some(missed)
    });
    assert!(missed > 0 && daemon.counts("tail", &[sent]).is_exact_but_for_losses());
}

#[test]
fn broken_pipe_ends_a_command_quietly_and_its_tap_with_it() {
    if skip::without_root() {
        return;
    }
    let daemon = usual::start("");
    let worker = daemon.pids("worker.network")[0];
    let before = procfs::descriptors(worker).len();
    let _load = Load::start(Sender::tcp(daemon.port("in")), 500);
    let mut viewer = daemon.ctl_command().arg("tail").stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    BufReader::new(viewer.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
    let ended = viewer.wait_with_output().unwrap();
    assert!(ended.status.success() && ended.stderr.iter().filter(|&&byte| byte == b'\n').count() == 1, "{ended:?}");
    wait_until("the tap to close", || procfs::descriptors(worker).len() == before);
    for command in ["status", "metrics"] {
        let (_, unread) = std::io::pipe().unwrap();
        let ended = daemon.ctl_command().arg(command).stdout(unread).output().unwrap();
        assert!(ended.status.success() && ended.stderr.is_empty(), "{ended:?}");
    }
}

#[test]
fn top_shows_the_pipeline_and_the_loudest_sender_first() {
    if skip::without_program("tmux") {
        return;
    }
    let daemon = usual::start("");
    let _loads = [
        Load::start(Sender::tcp(daemon.port("in")).with_header("<14>Mar  4 09:15:02 host loud: "), 5000),
        Load::start(Sender::unix(daemon.path("log.sock")).with_header("<14>quiet: "), 500),
    ];
    let tmux = || {
        let mut command = Command::new("tmux");
        command.args(["-f", "/dev/null", "-S"]).arg(daemon.path("tmux"));
        command
    };
    let mut server = Process::spawn(tmux().arg("-D").stdin(Stdio::null()), &daemon.path("tmux.stderr"));
    crate::harness::net::wait_for_unix(&daemon.path("tmux"));
    let top = daemon.ctl_command();
    run(tmux().args(["new", "-d", "-x", "120", "-y", "40"]).arg(top.get_program()).args(top.get_args()).arg("top"))
        .success();
    let screen = wait_for("both senders, in order", || {
        let screen = run(tmux().args(["capture-pane", "-p"])).success();
        (screen.find(" loud ")? < screen.find(" quiet ")?).then_some(screen)
    });
    for text in ["is running", "reader.network.0", "127.0.0.1", "Queues", "own"] {
        assert!(screen.contains(text), "no {text} in\n{screen}");
    }
    run(tmux().args(["send-keys", "q"])).success();
    wait_until("top to end", || run(tmux().arg("has-session")).code != 0);
    server.terminate();
    assert!(daemon.ctl(&["top"]).stderr.contains("needs a terminal"));
}

#[test]
fn restarting_each_pool_under_load_loses_nothing() {
    let daemon = usual::start("");
    let senders = [Sender::tcp(daemon.port("in")), Sender::unix(daemon.path("log.sock"))];
    let loads = senders.map(|sender| Load::start(sender, 2000));
    let files = format!("output.{}", daemon.status().processes_of("output")[0].pool);
    for pool in ["reader.local", "worker.local", "worker.network", &files] {
        let before = daemon.pids(pool);
        daemon.ctl(&["restart", pool]).success();
        assert_ne!(daemon.pids(pool), before, "{pool}");
    }
    assert_eq!(daemon.ctl(&["restart", "network"]).stderr, "");
    daemon.expect_exactly("out", &loads.map(|load| load.finish().sent()));
    let unknown = daemon.ctl(&["restart", "nonesuch"]);
    assert!(unknown.code == 1 && unknown.stderr.contains("worker.local"), "{unknown:?}");
}

#[test]
fn reopen_has_taken_effect_when_it_returns() {
    let daemon = usual::start("");
    let mut sender = Sender::unix(daemon.path("log.sock"));
    daemon.expect_exactly("out", &[sender.send(1)]);
    fs::rename(daemon.path("out"), daemon.path("old")).unwrap();
    daemon.ctl(&["reopen"]).success();
    sender.send(1);
    daemon.wait_for_lines("out", 1);
    assert_eq!(daemon.lines("old").len(), 1);
}

#[test]
fn metrics_are_printed_and_written_whole_on_a_timer() {
    let mut daemon = usual::start(r#"metrics: (path: "$DIR/exporter/ringlogd.prom", interval: "100ms"),"#);
    daemon.expect_exactly("out", &[Sender::tcp(daemon.port("in")).send(7)]);
    let expected = r#"ringlogd_output_written_total{output="out"} 7"#;
    let text =
        wait_for("the file", || Some(daemon.read("exporter/ringlogd.prom")).filter(|text| text.contains(expected)));
    assert_eq!(daemon.path("exporter/ringlogd.prom").metadata().unwrap().mode() & 0o777, 0o644);
    let line =
        regex::Regex::new(r#"^(# HELP \w+ .+|# TYPE \w+ (counter|gauge)|\w+(\{(\w+="[^"]*",?)+\})? \d+)$"#).unwrap();
    assert!(text.ends_with('\n') && text.lines().all(|text| line.is_match(text)), "{text}");
    let printed = daemon.ctl(&["metrics"]).success();
    assert!(printed.contains(expected) && printed.contains("ringlogd_input_received_total{input=\"tcp\"} 7\n"));
    let manual = include_str!("../../docs/monitoring.md");
    for name in printed.lines().filter_map(|line| line.strip_prefix("# TYPE ringlogd_")?.split(' ').next()) {
        assert!(manual.contains(&format!("`{name}`")), "the manual lacks the metric {name}");
    }
    daemon.stop();
    assert!(daemon.read("exporter/ringlogd.prom").ends_with("ringlogd_up 0\n"));
    assert!(daemon.ctl(&["metrics"]).success().ends_with("ringlogd_up 0\n"));
    assert_eq!(daemon.ctl(&["reload"]).code, 3);
}

#[test]
fn metrics_file_that_cannot_be_written_is_reported() {
    let daemon = usual::start(r#"metrics: (path: "$DIR/ringlogd.ron/x.prom", interval: "10ms"),"#);
    assert!(daemon.wait_for_stderr("cannot write the metrics").contains("x.prom"));
}

#[test]
fn silent_and_babbling_clients_keep_nobody_waiting() {
    let daemon = usual::start("");
    let _silent: Vec<Socket> = (0..100).map(|_| connect(&daemon)).collect();
    let (babbler, mut answer) = (connect(&daemon), [0; 200]);
    babbler.send(b"nonsense").unwrap();
    let length = (&babbler).read(&mut answer).unwrap();
    assert!(String::from_utf8_lossy(&answer[..length]).contains("does not know this command"));
    daemon.ctl(&["reload"]).success();
    assert_eq!(daemon.status().json["state"], "running");
}

#[test]
fn other_users_are_refused_even_when_the_modes_would_let_them_in() {
    if skip::without_root() || skip::without_program("setpriv") {
        return;
    }
    let daemon = usual::start("");
    assert_eq!(daemon.run_dir.join("control").metadata().unwrap().mode() & 0o777, 0o600);
    let as_nobody = || {
        let (mut command, ctl) = (Command::new("setpriv"), daemon.ctl_command());
        // The build directory may be closed to that user.
        command.args(["--reuid=65534", "--regid=65534", "--clear-groups", "/proc/self/fd/0"]);
        let ended = command.args(ctl.get_args()).arg("reload").stdin(fs::File::open(ctl.get_program()).unwrap());
        let ended = ended.output().unwrap();
        assert_eq!(ended.status.code(), Some(1), "{ended:?}");
        String::from_utf8(ended.stderr).unwrap()
    };
    assert!(as_nobody().contains("only root and the daemon's owner"));
    for name in ["control", "lock"] {
        fs::set_permissions(daemon.run_dir.join(name), Permissions::from_mode(0o666)).unwrap();
    }
    assert!(as_nobody().contains("may use the control socket"));
    assert_eq!(daemon.status().json["reloads"], 0);
}

#[test]
fn status_shows_causes_of_restarts_and_last_errors_even_after_a_crash() {
    let mut daemon = Daemon::start(r#"(inputs: {}, outputs: {"far": (to: Tcp(address: "127.0.0.1:$PORT_far"))})"#);
    daemon.signal("worker", Signal::SIGKILL);
    let has_both = |text: &str| ["killed by SIGKILL", "unreachable", "refused"].iter().all(|part| text.contains(part));
    wait_until("both in the table", || has_both(&daemon.ctl(&["status"]).stdout));
    let seen = daemon.status().json["updated"].as_i64().unwrap();
    daemon.wait_for_status("a later posting", |status| status.json["updated"].as_i64().unwrap() > seen + 1);
    signal(daemon.pid(), Signal::SIGKILL);
    daemon.wait_for_exit();
    let after = daemon.ctl(&["status"]);
    assert!(after.code == 1 && after.stdout.contains("last known state") && has_both(&after.stdout), "{after:?}");
}

#[test]
fn parent_of_the_run_dir_is_accepted_in_its_place() {
    let daemon = usual::start("");
    let status = run(Command::new(crate::harness::RINGLOGCTL).arg("--run-dir").arg(daemon.dir()).arg("status"));
    assert!(status.success().contains("is running"));
}
