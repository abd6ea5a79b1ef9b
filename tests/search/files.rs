//! Rotated, compressed, changed and unindexed files as one stream.

use super::*;

const ROTATE: &str = r#"rotate: (size: "1GiB", compress: true)"#;

/// The same lines as the file has, each once.
#[track_caller]
fn expect_all_lines(daemon: &Daemon, note: &str) {
    let (result, text) = (search(daemon, &[]), daemon.read("logs/all"));
    let mut expected = Vec::from_iter(text.lines());
    assert!(result.stderr.contains(note), "{}", result.stderr);
    let mut lines = Vec::from_iter(result.success().lines().map(str::to_owned));
    lines.sort();
    expected.sort();
    assert!(lines == expected, "{} lines, of {}", lines.len(), expected.len());
}

/// Its file has several blocks.
fn stopped_with(count: usize) -> Daemon {
    let mut daemon = Daemon::start(&config("", ""));
    (0..count).step_by(3000).for_each(|start| send(&daemon, "logs/all", &numbered(start..count.min(start + 3000))));
    daemon.stop();
    daemon
}

#[test]
fn rotated_and_compressed_files_are_one_stream() {
    let daemon = Daemon::start(&config(ROTATE, ""));
    send(&daemon, "logs/all", &numbered(0..35_000));
    let since = now();
    send(&daemon, "logs/all", &numbered(35_000..35_010));
    rotate_and_compress(&daemon);
    let archive = daemon.files_in("logs").pop().unwrap();
    send(&daemon, "logs/all", &numbered(35_010..35_020));
    let until = now();
    rotate_and_compress(&daemon);
    send(&daemon, "logs/all", &numbered(35_020..35_025));
    assert!(found(&daemon, &[]) == names(0..35_025));
    assert_eq!(found(&daemon, &["--since", &since, "--until", &until]), names(35_000..35_020));
    assert_eq!(found(&daemon, &["-n", "20"]), names(35_005..35_025));
    assert_eq!(found(&daemon, &["-n", "1", "-e", "n7$"]), "n7");
    assert_eq!(found(&daemon, &["--since", &since, "--file", archive.to_str().unwrap()]), names(35_000..35_010));

    fs::remove_dir_all(daemon.path("state/index")).unwrap();
    assert_eq!(search(&daemon, &["--count"]).success(), "35025\n");
}

#[test]
fn index_follows_a_file_through_logrotate() {
    if skip::without_program("logrotate") {
        return;
    }
    let daemon = Daemon::start(&config("", ""));
    for (round, how) in ["compress", "compress copytruncate", "compress delaycompress create"].iter().enumerate() {
        send(&daemon, "logs/all", &numbered(round * 10..round * 10 + 10));
        logrotate(&daemon, how);
    }
    send(&daemon, "logs/all", &numbered(30..40));
    assert_eq!(found(&daemon, &["--input", "in"]), names(0..40));
}

#[test]
fn record_in_two_formats_is_printed_once_from_a_file_that_matches() {
    let outputs = r#"
        "short": (from: ["in"], select: "*.err", format: Template("short {msg}"), to: File(path: "$DIR/logs/short", index: true)),
        "json": (from: ["in"], format: Json, to: File(path: "$DIR/logs/json", index: true))"#;
    let mut daemon = Daemon::start(&config("", outputs));
    let same = "<11>Mar  4 09:15:02 web app: twice";
    send(&daemon, "logs/all", &[same, same, "<14>Mar  4 09:15:02 db app: once"]);
    daemon.stop();
    assert_eq!(search(&daemon, &[]).success(), daemon.read("logs/all"));
    assert_eq!(search(&daemon, &["-n", "3"]).success(), daemon.read("logs/all"));
    assert_eq!(search(&daemon, &["short"]).success(), daemon.read("logs/short"));
    assert_eq!(found(&daemon, &["--output", "short", "--host", "web", "--app", "app"]), "twice twice");
    assert_eq!(search(&daemon, &["--output", "json", "--host", "db"]).success().trim(), daemon.lines("logs/json")[2]);
}

#[test]
fn files_are_merged_in_order_of_receipt_and_found_without_the_config() {
    let by_host = r#"(
        inputs: {"in": Tcp(listen: "127.0.0.1:$PORT_in")},
        outputs: {"hosts": (from: ["in"], to: File(path: "$DIR/logs/{host}", index: true))},
    )"#;
    let mut daemon = Daemon::start(by_host);
    // These names look like those of rotated files.
    let lines = Vec::from_iter((0..300).map(|n| format!("<14>Mar  4 09:15:02 10.0.0.{} app: n{n}", n * 7 % 5)));
    send(&daemon, "logs/10.0.0.3", &lines);
    daemon.stop();
    assert_eq!(found(&daemon, &[]), names(0..300));
    let alone = run(Command::new(RINGLOGCTL).args(["search", "--state-dir"]).arg(&daemon.state_dir)).success();
    assert_eq!(words(&alone).join(" "), names(0..300));
    run(Command::new("sh").args(["-c", r#"mkdir -p "copy$PWD" && mv logs "copy$PWD""#]).current_dir(daemon.dir()))
        .success();
    assert_eq!(found(&daemon, &["--root", "$DIR/copy"]), names(0..300));
}

#[test]
fn damaged_or_lost_index_costs_no_line() {
    let daemon = stopped_with(12_000);
    let (index, mut random) = (&indexes(&daemon)[0], fastrand::Rng::with_seed(1));
    let whole = fs::read(index).unwrap();
    let headers = Vec::from_iter(memchr::memmem::find_iter(&whole, b"\xffRLB"));
    assert!(headers.len() > 2);
    for at in [3, headers[0] + 9, headers[1] + 30, headers[1] + 200, random.usize(..whole.len())] {
        edit(index, |bytes| bytes[at] ^= 1);
        expect_all_lines(&daemon, "no index");
        fs::write(index, &whole[..at]).unwrap();
        expect_all_lines(&daemon, "no index");
        fs::write(index, &whole).unwrap();
    }
    fs::remove_dir_all(&daemon.state_dir).unwrap();
    expect_all_lines(&daemon, "no index");
}

#[test]
fn changed_file_is_searched_as_it_now_stands() {
    let daemon = stopped_with(12_000);
    let (path, whole) = (daemon.path("logs/all"), daemon.read("logs/all"));
    for (changed, note) in [
        (whole.replace("n7000\n", "m7000\n"), "no longer match"),
        (whole.replace("n7000\n", "n7000 and more\nadded\n"), "no longer match"),
        (whole.replace(" n7000\n", ""), "no longer match"),
        (whole.replace("999\n", "999 "), "text says"),
        (whole[..whole.len() - 150].to_owned(), "no index"),
        (format!("{whole}added\nunfinished"), "no index"),
        (format!("added\n{whole}"), "no index"),
    ] {
        fs::write(&path, changed).unwrap();
        expect_all_lines(&daemon, note);
    }
    // The index would rule out every block for this time.
    fs::write(&path, whole.replace("n7000\n", "n7000\n2001-01-01T00:00:00Z web app: added\n")).unwrap();
    assert_eq!(words(&search(&daemon, &["--until", "2002-01-01"]).success()), ["added"]);
}

#[test]
fn lines_written_over_a_lost_end_keep_their_own_index() {
    let mut daemon = stopped_with(9000);
    let kept = daemon.lines("logs/all")[..5000].join("\n") + "\n";
    fs::write(daemon.path("logs/all"), kept).unwrap();
    daemon.launch();
    let since = now();
    send(&daemon, "logs/all", &numbered(10_000..16_000));
    expect_all_lines(&daemon, "no index");
    assert!(words(&search(&daemon, &["--since", &since]).success()).join(" ") == names(10_000..16_000));
}

#[test]
fn copy_that_ends_within_a_block_keeps_its_index() {
    if skip::without_program("gzip") {
        return;
    }
    let daemon = stopped_with(9000);
    let copy = daemon.write("logs/all.1", &(daemon.lines("logs/all")[..8990].join("\n") + "\n"));
    fs::write(daemon.path("logs/all"), "").unwrap();
    assert_eq!(found(&daemon, &["--input", "in", "-n", "2"]), "n8988 n8989");
    run(Command::new("gzip").arg(copy)).success();
    assert!(found(&daemon, &["--input", "in"]) == names(0..8990));
}

#[test]
fn unindexed_lines_are_searched_by_what_their_text_says() {
    let daemon = Daemon::prepare(&config("", ""));
    let lines = [
        "Dec 31 23:59:58 web sshd[1]: one",
        "  continued two",
        "2020-01-01T00:00:01.000000+00:00 db cron: three",
        "<35>Jan  1 00:00:02 web sshd[1]: four",
        "<38>1 2020-01-01T00:00:03Z db sshd 1 - - five",
        r#"{"received":"2020-01-01T00:00:04Z","pri":35,"host":"db","app":"su","input":"in","sender":{"uid":7},"msg":" six"}"#,
    ];
    let path = daemon.write("other", &(lines.join("\r\n") + "\r\n"));
    let second_of_january = std::time::UNIX_EPOCH + std::time::Duration::from_secs(1_577_923_200);
    fs::File::open(path).unwrap().set_modified(second_of_january).unwrap();
    for (args, expected, note) in [
        (&["--until", "2020-01-01"][..], &[0, 1][..], "say no time"),
        (&["--since", "2020-01-01 00:00:02"], &[3, 4, 5], "other: lines with no index"),
        (&["--host", "db"], &[2, 4, 5], "left out 1 line whose host"),
        (&["--app", "sshd", "-n", "2"], &[3, 4], ""),
        (&["--select", "auth.err"], &[3, 5], "left out 3 lines whose priority"),
        (&["--uid", "7"], &[5], "left out 5 lines whose uid"),
        (&["-e", "one$"], &[0], ""),
    ] {
        let result = run(command(&daemon, args).args(["--file", &daemon.expand("$DIR/other")]).env("TZ", "UTC0"));
        assert!(result.stderr.contains(note), "{args:?}: {}", result.stderr);
        assert_eq!(result.success(), String::from_iter(expected.iter().map(|&at| lines[at].to_owned() + "\r\n")));
    }
}

#[test]
fn identical_unindexed_lines_of_two_outputs_are_printed_once() {
    let mut daemon = Daemon::start(&config("", r#""copy": (from: ["local"], to: File(path: "$DIR/logs/copy"))"#));
    let mut sender = Sender::unix(daemon.path("log"));
    ["one", "two", "two"].iter().for_each(|word| sender.send_raw(format!("<14>app: {word}")));
    daemon.wait_for_lines("logs/copy", 3);
    daemon.stop();
    assert_eq!(search(&daemon, &[]).success(), daemon.read("logs/all"));
    fs::remove_dir_all(&daemon.state_dir).unwrap();
    let (one, two) = ("Mar  4 09:15:02 web app: one\n", "Mar  4 09:15:02 web app: two\n");
    daemon.write("logs/all.1", one);
    daemon.write("logs/all", &[one, two].concat());
    daemon.write("logs/copy", &[one, two, two].concat());
    assert_eq!(words(&search(&daemon, &[]).success()), ["one", "one", "two", "two"]);
}

#[test]
fn damage_to_one_index_repeats_no_line_that_another_output_took() {
    let copy = r#""copy": (from: ["in"], to: File(path: "$DIR/logs/copy", index: true))"#;
    let mut daemon = Daemon::start(&config("", copy));
    send(&daemon, "logs/all", &numbered(0..100));
    daemon.stop();
    let index = &indexes(&daemon)[0];
    edit(index, |bytes| {
        let entries = memchr::memmem::find(bytes, b"\xffRLB").unwrap() + 96;
        bytes[entries] ^= 1;
    });
    expect_all_lines(&daemon, "no index");
    fs::remove_file(index).unwrap();
    expect_all_lines(&daemon, "no index");
}

#[test]
fn file_that_is_being_compressed_is_read_once_and_a_namesake_is_read_too() {
    if skip::without_program("gzip") {
        return;
    }
    let daemon = Daemon::prepare(&config("", ""));
    run(Command::new("gzip").arg("--keep").arg(daemon.write("logs/all.1", "old\n"))).success();
    assert_eq!(search(&daemon, &[]).success(), "old\n");
    assert_eq!(search(&daemon, &["--file", "$DIR/logs/all.1.gz"]).success(), "old\n");
    daemon.write("logs/all.1", "new\n");
    assert_eq!(search(&daemon, &[]).success(), "old\nnew\n");
}

#[test]
fn unreadable_archive_is_an_error_and_the_rest_is_searched() {
    let daemon = Daemon::start(&config(ROTATE, ""));
    send(&daemon, "logs/all", &numbered(0..9000));
    rotate_and_compress(&daemon);
    send(&daemon, "logs/all", &numbered(9000..9001));
    edit(&daemon.files_in("logs").pop().unwrap(), |bytes| bytes.truncate(bytes.len() / 2));
    fs::write(daemon.path("logs/all.1.xz"), b"\xfd7zXZ\0").unwrap();
    let Finished { code, stdout, stderr } = search(&daemon, &["-e", "n(0|9000)$"]);
    assert_eq!((code, words(&stdout)), (2, vec!["n0", "n9000"]));
    assert!(stderr.contains("only gzip can be read") && stderr.matches("cannot read").count() == 2, "{stderr}");
}

#[test]
fn thousands_of_files_need_few_descriptors() {
    if skip::without_program("prlimit") {
        return;
    }
    let daemon = Daemon::prepare(&config("", r#""hosts": (to: File(path: "$DIR/hosts/{host}.log"))"#));
    for n in 0..2000 {
        daemon.write(&format!("hosts/h{n}.log"), &format!("2020-01-01T00:00:00.{n:06}Z h{n} app: n{n}\n"));
    }
    let mut limited = Command::new("prlimit");
    let result = run(limited.args(["--nofile=40", RINGLOGCTL]).args(command(&daemon, &[]).get_args()));
    assert!(result.stderr.contains("and 1997 more: lines with no index"), "{}", result.stderr);
    assert_eq!(words(&result.success()).join(" "), names(0..2000));
}

#[test]
fn lines_that_do_not_fit_in_memory_wait_in_a_temporary_file() {
    let (daemon, filler) = (Daemon::prepare(&config("", "")), "x".repeat(20_000));
    let line = |n| format!("2020-01-01T00:00:00.{n:06}Z web app: {filler} n{n}\n");
    daemon.write("logs/all", &String::from_iter((0..5500).map(|n| line(n * 7 % 5500))));
    let refused = run(command(&daemon, &[]).env("TMPDIR", daemon.path("absent")));
    assert!(refused.code == 2 && refused.stderr.contains("set TMPDIR"), "{}", refused.stderr);
    assert!(run(command(&daemon, &[]).env("TMPDIR", daemon.dir())).success() == String::from_iter((0..5500).map(line)));
}
