//! What each option selects and prints.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::{Value, json};

use super::*;

fn sample(other_outputs: &str) -> Daemon {
    let mut daemon = Daemon::start(&config("", other_outputs));
    let lines = [
        "<38>Mar  4 09:15:05 web sshd[7]: Accepted key one",
        "<35>Mar  4 09:15:04 db sshd[8]: Failed password two",
        "<22>Mar  4 09:15:03 Web postfix/smtp[9]: sent a.c three",
        "<19>Mar  4 09:15:02 db postfixer: failed abc four",
    ];
    send(&daemon, "logs/all", &lines);
    Sender::unix(daemon.path("log")).send_raw("<14>cron: ran five");
    daemon.wait_for_lines("logs/all", 5);
    daemon.stop();
    daemon
}

fn objects(daemon: &Daemon, args: &[&str]) -> Vec<Value> {
    search(daemon, args).success().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn each_selection_finds_its_lines_with_the_daemon_stopped() {
    let (daemon, user) = (sample(""), nix::unistd::User::from_uid(nix::unistd::geteuid()).unwrap().unwrap());
    assert_eq!(search(&daemon, &[]).success(), daemon.read("logs/all"));
    for (args, expected) in [
        (&["failed"][..], "four"),
        (&["-i", "FAILED"], "two four"),
        (&["a.c"], "three"),
        (&["--regex", "a.c"], "three four"),
        (&["-e", "one$", "-e", "f..e$"], "one five"),
        (&["--grep", r"one\s+\d"], ""),
        (&["-e", r"\A2.*two\z"], "two"),
        (&["sshd", "-e", "t[wh]"], "two"),
        (&["-v", "sshd"], "three four five"),
        (&["--host", "web"], "one three"),
        (&["--app", "postfix", "--program", "cron"], "three five"),
        (&["--app", "sshd", "--host", "db"], "two"),
        (&["--select", "*.err"], "two four"),
        (&["--select", "mail.*;mail.!err", "--select", "auth.=info"], "one three"),
        (&["--input", "local"], "five"),
        (&["--uid", &user.uid.to_string()], "five"),
        (&["--uid", &user.name], "five"),
        (&["--uid", "54321"], ""),
        (&["--tenant", "none"], ""),
        (&["-n", "2"], "four five"),
        (&["--lines", "1", "sshd"], "two"),
        (&["-n", "0"], ""),
        (&["--since", "-15m", "--until", "now", "one"], "one"),
        (&["--until", "15m ago"], ""),
        (&["--since", "yesterday 02:10", "--until", "02:15"], ""),
    ] {
        assert_eq!(found(&daemon, args), expected, "{args:?}");
    }
}

#[test]
fn both_ends_of_a_time_range_are_included_and_are_local() {
    let daemon = Daemon::start(&config("", ""));
    ["one", "two", "three"].iter().for_each(|word| send(&daemon, "logs/all", &[format!("<14>app: {word}")]));
    let time = objects(&daemon, &["--json", "two"])[0]["received"].as_str().unwrap().to_owned();
    assert_eq!(found(&daemon, &["--since", &time]), "two three");
    assert_eq!(found(&daemon, &["-U", &time]), "one two");
    let local = jiff::tz::offset(9).to_datetime(time.parse().unwrap()).to_string().replace('T', " ");
    assert_eq!(words(&run(command(&daemon, &["-S", &local, "-U", &local]).env("TZ", "JST-9")).success()), ["two"]);
}

#[test]
fn bad_arguments_exit_2_and_say_what_to_try() {
    let daemon = sample("");
    for (args, advice) in [
        (&["--since", "noonish"][..], "yesterday 02:10"),
        (&["--since", "today", "--until", "yesterday"], "is later than --until"),
        (&["--regex", "("], "unclosed group"),
        (&["--uid", "no-such-user"], "give a name or a uid"),
        (&["--output", "nope"], "those that do are: all"),
        (&["--file", "$DIR/nope"], "nope: No such file"),
        (&["--file", "$DIR/logs"], "not a plain file"),
        (&["--boot", "-1"], "the indexes know of 1 boot"),
        (&["--boot", "error"], "--boot 0 TEXT"),
        (&["--follow", "--count"], "cannot be used with"),
        (&["-n", "2000000"], "1000000"),
    ] {
        let Finished { code, stdout, stderr } = search(&daemon, args);
        assert!(code == 2 && stdout.is_empty() && stderr.contains(advice), "{args:?}: {code} {stderr}");
    }
    assert_eq!(run(Command::new(RINGLOGCTL).args(["search", "--config"]).arg(daemon.path("nope.ron"))).code, 2);
}

#[test]
fn context_is_the_neighbours_in_the_stream() {
    let daemon = Daemon::start(&config("", ""));
    send(&daemon, "logs/all", &numbered(0..20));
    for (args, expected) in [
        (&["-C", "1", "-e", "n(0|3|9)$"][..], "n0 n1 n2 n3 n4 -- n8 n9 n10"),
        (&["-B", "2", "-e", "n(5|19)$"], "n3 n4 n5 -- n17 n18 n19"),
        (&["-A", "1", "-e", "n[57]$"], "n5 n6 n7 n8"),
        (&["-B", "2", "-A", "1", "-n", "2", "-e", "n(1|5|12)$"], "n3 n4 n5 n6 -- n10 n11 n12 n13"),
    ] {
        assert_eq!(found(&daemon, args), expected, "{args:?}");
    }
    assert_eq!(found(&sample(""), &["--app", "cron", "-C", "1"]), "four five");
}

#[test]
fn json_has_the_line_and_what_the_index_knows() {
    let daemon = sample("");
    let [before, mut line] = objects(&daemon, &["--format", "json", "-B", "1", "five"]).try_into().unwrap();
    assert_eq!((&before["match"], &before["uid"], &before["host"]), (&json!(false), &Value::Null, &json!("db")));
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap().replace('-', "");
    let (text, line) = (&daemon.lines("logs/all")[4], line.as_object_mut().unwrap());
    assert!(text.starts_with(&format!("{} {} ", line["received"].as_str().unwrap(), line["host"].as_str().unwrap())));
    line.retain(|key, _| key != "received" && key != "host");
    let expected = json!({
        "facility": "user", "severity": "info", "app": "cron", "uid": nix::unistd::geteuid().as_raw(), "tenant": null,
        "input": "local", "boot": boot[..16], "file": daemon.path("logs/all"), "indexed": true, "match": true, "line": text,
    });
    assert_eq!(json!(line), expected);
}

#[test]
fn counts_are_by_any_key_with_the_largest_first() {
    let daemon = sample(r#""copy": (from: ["in"], to: File(path: "$DIR/logs/copy", index: true))"#);
    assert_eq!(search(&daemon, &["-c"]).success(), "5\n");
    let none = search(&daemon, &["--count", "absent"]);
    assert_eq!((none.code, none.stdout.as_str()), (1, "0\n"));
    let table = search(&daemon, &["--count-by", "input,facility,tenant"]).success();
    let rows = ["LINES  INPUT  FACILITY  TENANT", "    2  in     auth      -", "    2  in     mail      -"];
    assert_eq!(Vec::from_iter(table.lines().take(3)), rows);
    assert_eq!(
        objects(&daemon, &["--json", "--count-by", "host,app,severity,priority,uid,file", "two"]),
        [json!({"count": 1, "host": "db", "app": "sshd", "severity": "err", "priority": "auth.err", "uid": null,
            "file": daemon.path("logs/all")})]
    );
}

#[test]
fn histogram_has_a_bar_for_each_step_even_if_it_is_empty() {
    let daemon = Daemon::prepare(&config("", ""));
    let times = ["02:00:10", "02:00:50", "02:02:00", "02:30:00"];
    daemon.write("logs/all", &times.map(|time| format!("2020-03-04T{time}Z host app: text\n")).concat());
    let drawn = run(command(&daemon, &["--histogram"]).env("TZ", "JST-9")).success();
    let rows = Vec::from_iter(drawn.lines());
    assert_eq!((rows.len(), rows[0]), (32, "FROM                 LINES  IN 1m"));
    assert_eq!(rows[1], format!("2020-03-04 11:00:00      2  {}", "#".repeat(48)));
    assert_eq!(rows[2], "2020-03-04 11:01:00      0");
    assert_eq!(rows[31], format!("2020-03-04 11:30:00      1  {}", "#".repeat(24)));
    let json = run(command(&daemon, &["--histogram", "--json"]).env("TZ", "JST-9")).success();
    let first: Value = serde_json::from_str(json.lines().next().unwrap()).unwrap();
    assert_eq!(first, json!({"start": "2020-03-04T11:00:00+09:00", "seconds": 60, "count": 2}));
}

#[test]
fn boots_are_chosen_by_number_or_id() {
    let mut daemon = Daemon::start(&config("", ""));
    send(&daemon, "logs/all", &["<14>app: first"]);
    daemon.stop();
    // The first run's only block is given another boot.
    edit(&indexes(&daemon)[0], |index| {
        let at = memchr::memmem::find(index, b"\xffRLB").unwrap();
        index[at + 56..at + 64].copy_from_slice(&0xabc_u64.to_le_bytes());
        let checksum = crc32fast::hash(&index[at + 8..at + 96]);
        index[at + 4..at + 8].copy_from_slice(&checksum.to_le_bytes());
    });
    daemon.launch();
    send(&daemon, "logs/all", &["<14>app: second"]);
    let id = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap();
    for (boot, expected) in [("0", "second"), ("-1", "first"), ("1", "first"), ("0000000000000abc", "first")] {
        assert_eq!(found(&daemon, &["--boot", boot]), expected);
    }
    assert_eq!([found(&daemon, &["-b"]), found(&daemon, &["-b", id.trim()])], ["second"; 2]);
    assert!(search(&daemon, &["--count-by", "boot"]).success().contains("1  0000000000000abc\n"));
}

#[test]
fn terminal_gets_no_escape_sequence_and_a_pipe_gets_the_bytes() {
    let daemon = Daemon::prepare(&config("", ""));
    daemon.write("logs/all", "2020-03-04T02:00:00Z host a\u{9b}p: \x1b[1m \u{9b}2J é\n");
    assert_eq!(search(&daemon, &[]).success(), daemon.read("logs/all"));
    for (args, expected) in [
        (&[][..], "#033[1m #302#2332J é"),
        (&["--json"], r"\u001b[1m #302#2332J é"),
        (&["--count-by", "app", "--json"], "a#302#233p"),
    ] {
        let pty = nix::pty::openpty(None, None).unwrap();
        let mut child = command(&daemon, args).stdout(pty.slave).stderr(Stdio::null()).spawn().unwrap();
        let line = BufReader::new(fs::File::from(pty.master)).lines().next().unwrap().unwrap();
        assert!(line.contains(expected) && !line.contains(char::is_control), "{line:?}");
        child.wait().unwrap();
    }
}

#[test]
fn closed_pipe_ends_it_quietly() {
    let daemon = sample("");
    for args in [&[][..], &["--follow", "absent"]] {
        let (_, writer) = std::io::pipe().unwrap();
        let ended = command(&daemon, args).stdout(writer).output().unwrap();
        assert_eq!((ended.status.code(), &ended.stderr[..]), (Some(0), &b""[..]));
    }
}
