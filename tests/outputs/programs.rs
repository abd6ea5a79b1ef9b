//! Handler pools as the daemon's `Program` destination. Each handler is a shell script, run in the folder `h`.

use std::fs;

use crate::harness::handlers::{COPY, DIES_OF_POISON, GATED, handler_pids, install};
use crate::harness::{Daemon, Scratch, Sender, Signal, namespace, procfs, signal, skip, wait_until};

const DEAD_LETTERS: &str = "state/db.dead-letters";

fn config(keys: &str) -> String {
    format!(
        r#"(watchdog: "20s", inputs: {{"in": Tcp(listen: "127.0.0.1:$PORT_in")}}, outputs: {{
            "db": (from: ["in"], to: Program(command: ["sh", "$DIR/handler"], {keys}), format: Raw),
            "file": (from: ["in"], to: File(path: "$DIR/file")),
        }})"#
    )
}

fn start(script: &str, keys: &str) -> (Daemon, Sender) {
    let mut daemon = Daemon::prepare(&config(keys));
    install(&daemon, script);
    daemon.launch();
    let sender = Sender::tcp(daemon.port("in"));
    (daemon, sender)
}

fn wait_for_written(daemon: &Daemon, count: u64) {
    daemon.wait_for_status("every line to be answered", |status| status.output("db", "written") == count);
}

#[test]
fn one_handler_keeps_the_order_in_every_protocol() {
    let omprog = r#"echo OK; while IFS= read -r l; do printf '%s\n' "$l" >> out; echo ..OK; done"#;
    for (script, keys) in [
        (COPY, ""),
        (COPY, "window: 50"),
        (omprog, "protocol: Omprog"),
        (omprog, "protocol: Omprog, window: 7, transaction: 20"),
        ("exec cat >> out", "protocol: Plain"),
    ] {
        let (daemon, mut sender) = start(script, keys);
        daemon.expect_exactly("h/out", &[sender.send(400)]);
        wait_for_written(&daemon, 400);
    }
}

#[test]
fn each_line_goes_to_a_free_handler() {
    let script = format!("if mkdir stuck; then read -r l; echo > holding; exec sleep 600; fi\n{COPY}");
    let (daemon, mut sender) = start(&script, r#"handlers: 4, timeout: "10m""#);
    let pids = handler_pids(&daemon, 4);
    let sent = sender.send(300);
    daemon.wait_for_lines("h/out", 299);
    daemon.wait_for_lines("h/holding", 1);
    assert_eq!(daemon.tally("h/out", &[sent]).lost, 1);
    let stuck = pids.iter().find(|&&pid| {
        wait_until("a handler to settle", || procfs::children(pid).is_empty());
        procfs::status_field(pid, "Name").unwrap() == "sleep"
    });
    signal(*stuck.expect("a stuck handler"), Signal::SIGKILL);
    assert_eq!(daemon.wait_for_all("h/out", &[sent]).repeated, 0);
}

#[test]
fn handler_that_crashes_hangs_or_babbles_is_replaced_and_loses_nothing() {
    for (fault, report) in [
        ("kill -SEGV $$", "killed by SIGSEGV"),
        ("trap '' TERM; sleep 600", "made no progress"),
        ("exec sleep 600 >&-", "closed its pipe"),
        ("echo 'Warning on line 1'; sleep 600", "Warning on line 1"),
    ] {
        let script = format!("if mkdir once; then read -r l; {fault}; fi\n{COPY}");
        let (daemon, mut sender) = start(&script, r#"window: 5, timeout: "2s""#);
        daemon.expect_exactly("h/out", &[sender.send(20)]);
        daemon.wait_for_stderr(report);
        assert_eq!(procfs::status_field(handler_pids(&daemon, 2)[0], "State"), None, "it was not reaped");
    }
}

#[test]
fn handlers_that_wear_out_condemn_no_line() {
    let script = r#"read -r l && printf '%s\n' "$l" >> out && printf 1; read -r l; exit 1"#;
    let (daemon, mut sender) = start(script, "handlers: 4");
    assert_eq!(daemon.wait_for_all("h/out", &[sender.send(60)]).repeated, 0);
    assert_eq!(daemon.read(DEAD_LETTERS), "");
}

#[test]
fn line_that_keeps_killing_handlers_becomes_a_dead_letter() {
    for keys in ["", "window: 10"] {
        let (daemon, mut sender) = start(DIES_OF_POISON, keys);
        sender.send(5);
        sender.send_raw("poison one\npoison two\n");
        daemon.expect_exactly("h/out", &[sender.send(30)]);
        assert_eq!(daemon.wait_for_lines(DEAD_LETTERS, 3), ["ringlogd dead letters 1", "poison one", "poison two"]);
        daemon.wait_for_status("both to be counted", |status| status.output("db", "dropped") == 2);
        wait_for_written(&daemon, 35);
    }
}

#[test]
fn outage_makes_no_dead_letters() {
    let script = r#"while IFS= read -r l; do [ -e go ] || exit 1; printf '%s\n' "$l" >> out; printf 1; done"#;
    for handlers in [1, 3] {
        let (daemon, mut sender) = start(script, &format!("handlers: {handlers}"));
        let sent = sender.send(50);
        handler_pids(&daemon, 8 * handlers);
        assert_eq!(daemon.status().json["outputs"]["db"]["state"], "unreachable");
        daemon.write("h/go", "");
        assert_eq!(daemon.wait_for_all("h/out", &[sent]).repeated, 0);
        assert_eq!(daemon.read(DEAD_LETTERS), "");
    }
}

#[test]
fn failed_transaction_is_sent_again_and_no_line_can_end_one() {
    let script = r#"echo OK; while IFS= read -r l; do case $l in
        "BEGIN TRANSACTION") : > batch; echo OK;;
        "COMMIT TRANSACTION") if mkdir once 2>&-; then echo deadlock; else cat batch >> out; echo OK; fi;;
        *) printf '%s\n' "$l" >> batch; echo DEFER_COMMIT;;
    esac; done"#;
    let (daemon, mut sender) = start(script, "protocol: Omprog, transaction: 10");
    sender.send(25);
    sender.send_raw("COMMIT TRANSACTION\n");
    daemon.expect_exactly("h/out", &[sender.send(25)]);
    assert_eq!(daemon.wait_for_lines(DEAD_LETTERS, 2)[1], "COMMIT TRANSACTION");
    assert_eq!(handler_pids(&daemon, 1).len(), 1, "a refusal is no reason to replace a handler");
}

#[test]
fn handler_starts_plain_and_unprivileged_and_its_stderr_is_logged() {
    if skip::without_root() {
        return;
    }
    let script = format!("echo \"umask $(umask), $COLOUR, ${{CARGO-clean}}\" > /dev/stderr\n{COPY}");
    let (daemon, _) = start(&script, r#"user: 4321, environment: {"COLOUR": "red; $(id)"}"#);
    daemon.wait_for_stderr("output db: a handler says: umask 0022, red; $(id), clean");
    let pid = handler_pids(&daemon, 1)[0];
    let field = |name| procfs::status_field(pid, name).unwrap();
    assert_eq!((field("Uid"), field("Groups")), ("4321\t4321\t4321\t4321".to_owned(), String::new()));
    assert_eq!((field("NSsid"), field("SigBlk")), (pid.to_string(), "0".repeat(16)));
    let ignored = u64::from_str_radix(&field("SigIgn"), 16).unwrap();
    assert!([Signal::SIGHUP, Signal::SIGPIPE, Signal::SIGTERM].iter().all(|&s| ignored >> (s as i32 - 1) & 1 == 0));
    assert_eq!(procfs::descriptors(pid).iter().filter(|file| !file.ends_with("handler")).count(), 3);
}

#[test]
fn killed_output_loses_nothing_and_ends_its_handlers() {
    let (daemon, mut sender) = start(GATED, "handlers: 2");
    let (sent, old) = (sender.send(100), handler_pids(&daemon, 2));
    daemon.expect_exactly("file", &[sent]);
    daemon.signal("output", Signal::SIGKILL);
    wait_until("the old handlers to go", || old.iter().all(|&pid| !procfs::is_alive(pid)));
    daemon.write("h/go", "");
    assert_eq!(daemon.wait_for_all("h/out", &[sent]).damaged, 0);
}

#[test]
fn handlers_and_their_children_do_not_outlive_a_killed_supervisor() {
    let (mut daemon, _) = start("trap '' TERM; sleep 600 & echo $! >> pids; cat; echo flushed > out; wait", "");
    let pids = handler_pids(&daemon, 2);
    signal(daemon.pid(), Signal::SIGKILL);
    daemon.wait_for_exit();
    wait_until("the handler to go", || pids.iter().all(|&pid| !procfs::is_alive(pid)));
    assert_eq!(daemon.read("h/out"), "flushed\n");
}

#[test]
fn reload_gives_each_slow_program_every_message_once_and_in_order() {
    let config = |timeout: u32| {
        let slow = |name: &str, protocol: &str, answer: &str| {
            let script = format!(r#"while read -r l; do sleep 0.005; echo "$l" >> $DIR/h/{name}; {answer} done"#);
            let program = format!("Program(shell: {script:?}, protocol: {protocol}, timeout: {timeout})");
            format!(r#""{name}": (from: ["in"], to: {program}, format: Raw)"#)
        };
        let outputs = [slow("one", "Byte", "printf 1;"), slow("two", "Plain", "")].join(",");
        format!(r#"(drain_timeout: 20, inputs: {{"in": Tcp(listen: "127.0.0.1:$PORT_in")}}, outputs: {{{outputs}}})"#)
    };
    let mut daemon = Daemon::prepare(&config(30));
    install(&daemon, "");
    daemon.launch();
    let mut sender = Sender::tcp(daemon.port("in"));
    // The first reload changes nothing, and the others replace both pools.
    for (reloads, timeout) in [(1, 30), (2, 31), (3, 32)] {
        let sent = sender.send(80);
        daemon.wait_for_lines("h/one", sent.count as usize - 75);
        daemon.set_config(&config(timeout));
        daemon.hang_up();
        daemon.wait_for_status("a reload", |s| s.json["reloads"] == reloads && s.json["state"] == "running");
    }
    ["h/one", "h/two"].iter().for_each(|file| drop(daemon.wait_for_all(file, &[sender.sent()])));
    daemon.stop();
    ["h/one", "h/two"].iter().for_each(|file| daemon.expect_exactly(file, &[sender.sent()]));
}

#[test]
fn unresponsive_program_holds_up_no_other_output_and_is_killed_at_a_stop() {
    let (mut daemon, mut sender) = start("trap '' TERM; exec sleep 600", r#"protocol: Plain, timeout: "10m""#);
    let (sent, pid) = (sender.send(10_000), handler_pids(&daemon, 1)[0]);
    daemon.expect_exactly("file", &[sent]);
    daemon.stop();
    assert_eq!(procfs::status_field(pid, "State"), None, "it was not reaped");
    assert!(daemon.stderr().contains("gets SIGKILL"));
    install(&daemon, "exec cat >> out");
    daemon.launch();
    daemon.expect_exactly("h/out", &[sent]);
}

#[test]
fn missing_program_is_retried_with_back_off_and_few_words() {
    let mut daemon = Daemon::prepare(&config("").replace(r#""sh", "$DIR/handler""#, r#""$DIR/late""#));
    install(&daemon, COPY);
    daemon.launch();
    let sent = Sender::tcp(daemon.port("in")).send(1000);
    daemon.expect_exactly("file", &[sent]);
    daemon.wait_for_stderr("its lines wait in the queue");
    assert!(daemon.wait_for_stderr("cannot run").contains("No such file"));
    // This process must not have it open for writing when another test forks.
    let script =
        daemon.expand("printf '#!/bin/sh\n. $DIR/handler\n' > $DIR/new; chmod +x $DIR/new; mv $DIR/new $DIR/late");
    crate::harness::run(std::process::Command::new("sh").args(["-c", &script])).success();
    daemon.expect_exactly("h/out", &[sent]);
    assert!(procfs::children(daemon.pid()).into_iter().all(procfs::is_alive), "there is a zombie");
    daemon.stop();
    assert_eq!(daemon.stderr().matches("cannot run").count(), 1);
    let summary = daemon.wait_for_stderr("left out");
    let repeats: u32 = summary.split(' ').find_map(|word| word.parse().ok()).unwrap();
    assert!(repeats < 60, "{summary}");
}

#[test]
fn verbatim_message_with_newlines_is_one_line() {
    let mut daemon = Daemon::prepare(&config("window: 10").replace("format: Raw", "verbatim: true"));
    install(&daemon, COPY);
    daemon.launch();
    Sender::tcp(daemon.port("in")).send_raw("10 <13>a\nb\n\tc8 <13>next");
    assert_eq!(daemon.wait_for_lines("h/out", 2), ["<13>a#012b#012\tc", "<13>next"]);
    wait_for_written(&daemon, 2);
}

fn wait_for_error(daemon: &Daemon, words: &str) {
    crate::harness::relaying::wait_for_error(daemon, "db", words);
}

fn wait_until_ok(daemon: &Daemon) {
    daemon.wait_for_status("it to be well", |status| status.json["outputs"]["db"]["state"] == "ok");
}

#[test]
fn status_gives_a_failing_handlers_last_words_and_suspects_a_lone_line() {
    let (daemon, mut sender) = start("read -r l; echo no such table >&2; exit 3", "");
    sender.send(1);
    wait_for_error(&daemon, "may be a bad one; a handler exited with status 3 after saying: no such table");
}

#[test]
fn first_time_out_with_no_delivery_is_an_outage_and_hints_at_flushing() {
    let (daemon, mut sender) = start(&format!("mkdir once && exec tail\n{COPY}"), r#"timeout: "500ms""#);
    daemon.expect_exactly("h/out", &[sender.send(1)]);
    // Only an outage leaves a last error.
    daemon
        .wait_for_status("the hint", |status| status.json["outputs"]["db"]["last_error"].to_string().contains("flush"));
}

#[test]
fn unwritable_dead_letters_show_in_the_status_and_stay_queued() {
    let (daemon, mut sender) = start(DIES_OF_POISON, r#"dead_letters: "$DIR/dead""#);
    fs::create_dir(daemon.path("dead")).unwrap();
    sender.send_raw("poison\n");
    daemon.expect_exactly("h/out", &[sender.send(5)]);
    wait_for_error(&daemon, "cannot write dead letters");
    fs::remove_dir(daemon.path("dead")).unwrap();
    assert_eq!(daemon.wait_for_lines("dead", 2)[1], "poison");
    wait_until_ok(&daemon);
}

#[test]
fn check_warns_of_a_missing_program() {
    let scratch = Scratch::new();
    let config = scratch.write("config.ron", &config("").replace(r#""sh""#, r#""nonesuch""#));
    let mut check = std::process::Command::new(crate::harness::RINGLOGD);
    let report = crate::harness::run(check.arg("--check").arg("--config").arg(config)).success();
    assert!(report.contains("cannot run the handler nonesuch: it is not in PATH"), "{report}");
}

#[test]
fn output_that_is_no_answer_does_not_put_off_the_time_out() {
    for (script, protocol) in
        [("while sleep 0.1; do echo; done", "Byte"), ("echo OK; while sleep 0.1; do printf ' '; done", "Omprog")]
    {
        let (daemon, mut sender) = start(script, &format!(r#"protocol: {protocol}, timeout: "1s""#));
        sender.send(1);
        wait_for_error(&daemon, "made no progress");
    }
}

#[test]
fn handler_that_only_sends_keep_alives_never_shows_ok() {
    let script = "echo OK; read -r l; until [ -e go ]; do printf .; sleep 0.1; done; echo OK; cat";
    let (daemon, mut sender) = start(script, "protocol: Omprog");
    sender.send(1);
    wait_for_error(&daemon, "has taken no line");
    daemon.write("h/go", "");
    wait_until_ok(&daemon);
    assert_eq!(handler_pids(&daemon, 1).len(), 1);
}

#[test]
fn idle_pool_shows_ok_once_its_handlers_stay() {
    let (daemon, _) = start(&format!("[ -e go ] || exit 1\n{COPY}"), "");
    wait_for_error(&daemon, "exited with status 1");
    daemon.write("h/go", "");
    wait_until_ok(&daemon);
}

#[test]
fn handler_has_its_close_timeout_to_finish_after_a_stop_or_a_kill() {
    let ends = [Signal::SIGTERM, Signal::SIGKILL].into_iter();
    for (end, (keys, outcome)) in
        ends.flat_map(|end| [(end, ("", "flushed")), (end, (r#"close_timeout: "100ms""#, "term"))])
    {
        let (mut daemon, _) =
            start("trap 'echo term > out; exit' TERM; echo > up; cat; sleep 3 & wait; echo flushed > out", keys);
        daemon.wait_for_lines("h/up", 1);
        signal(daemon.pid(), end);
        let pid = handler_pids(&daemon, 1)[0];
        wait_until("the handler to go", || !procfs::is_alive(pid));
        daemon.wait_for_exit();
        assert_eq!(daemon.lines("h/out"), [outcome], "{end} {keys}");
    }
}

#[test]
fn close_timeout_comes_from_omprog() {
    let text =
        r#"module(load="imuxsock") module(load="omprog") action(type="omprog" binary="/bin/cat" closeTimeout="9000")"#;
    let scratch = Scratch::new();
    let mut convert = std::process::Command::new(crate::harness::RINGLOGCTL);
    let converted = crate::harness::run(convert.arg("convert").arg(scratch.write("rsyslog.conf", text))).success();
    assert!(converted.contains(r#"close_timeout: "9s""#), "{converted}");
}

#[test]
fn standard_error_is_logged_and_reaches_no_handler_whatever_the_filters() {
    let program = r#"to: Program(command: ["sh", "$DIR/handler"])"#;
    let mut daemon = Daemon::prepare(&format!(
        r#"(filters: [(then: Set(App, "x")), (then: Rewrite(Msg, "says", "tells"))],
            inputs: {{"in": Tcp(listen: "127.0.0.1:$PORT_in")}},
            outputs: {{"one": ({program}), "two": ({program}, filters: [(then: Stop)]), "file": (to: File(path: "$DIR/file"))}})"#
    ));
    install(&daemon, r#"while IFS= read -r l; do echo "$l" >> out; echo "$l" >&2; printf 1; done"#);
    daemon.launch();
    let mut sender = Sender::tcp(daemon.port("in"));
    sender.send_raw("app: ping\n");
    let logged = |name: &str| daemon.lines("file").iter().any(|line| line.contains(name) && line.ends_with("ping"));
    wait_until("both echoes", || logged("one: a handler tells") && logged("two: a handler tells"));
    // An echo would be queued ahead of this.
    sender.send_raw("app: last\n");
    wait_until("the last line", || daemon.lines("h/out").iter().filter(|line| line.ends_with("last")).count() >= 2);
    assert!(!daemon.read("h/out").contains("a handler"), "{}", daemon.read("h/out"));
}

fn set_aside(daemon: &Daemon) -> Vec<std::path::PathBuf> {
    let files = fs::read_dir(&daemon.state_dir).unwrap().map(|entry| entry.unwrap().path());
    files.filter(|path| path.to_string_lossy().contains(".unreadable.")).collect()
}

#[test]
fn damaged_note_of_delivered_lines_is_set_aside_and_skips_nothing() {
    let damages: [fn(String) -> String; 5] = [
        |note| note,
        |note| note.replacen("]]", "9]]", 1),
        |note| note[..note.len() - 3].to_owned(),
        |_| String::new(),
        |note| note.replace("delivered 2", "delivered 3"),
    ];
    for (number, damage) in damages.into_iter().enumerate() {
        let script = format!("if mkdir stuck 2>&-; then read -r l; exec sleep 600; fi\n{COPY}");
        let keys = r#"handlers: 2, timeout: "10m", close_timeout: "100ms""#;
        let mut daemon = Daemon::prepare(&config(keys).replacen('(', r#"(drain_timeout: "3s","#, 1));
        install(&daemon, &script);
        daemon.launch();
        handler_pids(&daemon, 2);
        let sent = Sender::tcp(daemon.port("in")).send(20);
        wait_for_written(&daemon, 19);
        daemon.stop();
        let note = damage(fs::read_to_string(daemon.path("state/db.delivered")).unwrap());
        fs::write(daemon.path("state/db.delivered"), &note).unwrap();
        daemon.launch();
        daemon.wait_for_all("h/out", &[sent]);
        if number == 0 {
            daemon.stop();
            assert_eq!((daemon.tally("h/out", &[sent]).repeated, set_aside(&daemon).len()), (0, 0));
        } else {
            daemon.wait_for_stderr("db.delivered cannot be read");
            assert_eq!(fs::read_to_string(&set_aside(&daemon)[0]).unwrap(), note);
        }
        assert!(!daemon.path("state/db.delivered").exists());
    }
}

#[test]
fn dead_letters_go_into_no_file_of_another_format() {
    for (old, is_set_aside) in [("ringlogd dead letters 2\nx\n", true), ("ringlogd de", true), ("", false)] {
        let (daemon, mut sender) = start(DIES_OF_POISON, "");
        daemon.write(DEAD_LETTERS, old);
        sender.send_raw("poison\n");
        sender.send(5);
        daemon.wait_for_status("a dead letter", |status| status.output("db", "dropped") == 1);
        assert_eq!(daemon.lines(DEAD_LETTERS), ["ringlogd dead letters 1", "poison"]);
        let kept = Vec::from_iter(set_aside(&daemon).iter().map(|path| fs::read_to_string(path).unwrap()));
        assert_eq!(kept, Vec::from_iter(is_set_aside.then_some(old)));
        if is_set_aside {
            daemon.wait_for_stderr("it is kept as db.dead-letters.unreadable.");
        }
    }
}

#[test]
fn dead_letters_wait_out_a_full_disk_and_a_restart() {
    namespace::private(|| {
        let mut daemon = Daemon::prepare(&config(r#"dead_letters: "$DIR/disk/dead""#));
        let disk = namespace::Tmpfs::mount(daemon.path("disk"), 1 << 20);
        disk.fill();
        install(&daemon, DIES_OF_POISON);
        daemon.launch();
        let mut sender = Sender::tcp(daemon.port("in"));
        sender.send_raw("poison\n");
        let first = sender.send(5);
        wait_for_error(&daemon, "No space left");
        assert_eq!(daemon.status().output("db", "dropped"), 0);
        daemon.wait_for_all("h/out", &[first]);
        daemon.restart();
        disk.free();
        let load = crate::harness::Load::start(Sender::tcp(daemon.port("in")), 20);
        assert_eq!(daemon.wait_for_lines("disk/dead", 2), ["ringlogd dead letters 1", "poison"]);
        daemon.wait_for_status("it to be counted", |status| status.output("db", "dropped") == 1);
        assert_eq!(daemon.wait_for_all("h/out", &[first, load.finish().sent()]).repeated, 0);
    });
}

#[test]
fn pipe_does_not_give_up_on_a_handler_that_is_only_slow() {
    let scratch = Scratch::new();
    install(&scratch, GATED);
    let mut command = std::process::Command::new(crate::harness::RINGLOG_PIPE);
    command.args(
        scratch.expand("--handlers 1 --linger 10ms --timeout 10m --state-dir $DIR/state -- sh $DIR/handler").split(' '),
    );
    command.stdin(fs::File::open(scratch.write("input", "slow\n")).unwrap());
    let mut pipe = crate::harness::Process::spawn(&mut command, &scratch.path("pipe.stderr"));
    scratch.wait_for_text("pipe.stderr", "has taken no line");
    let mut status = std::process::Command::new(crate::harness::RINGLOGCTL);
    status.arg("--run-dir").arg(scratch.path("state/run")).args(["status", "--json"]);
    // Together these take far longer than `--linger`.
    for _ in 0..20 {
        let json: serde_json::Value = serde_json::from_str(&crate::harness::run(&mut status).success()).unwrap();
        assert!(json["state"] == "running" && json["outputs"]["handlers"]["state"] == "unreachable", "{json}");
    }
    scratch.write("h/go", "");
    assert!(pipe.wait().success());
    assert_eq!(scratch.read("h/out"), "slow\n");
}
