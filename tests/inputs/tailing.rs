//! Tailed files: finding them, cutting them into records, and following them through rotation.

use std::fs::{self, File, Permissions};
use std::io::Write;
use std::os::unix::fs::{PermissionsExt, symlink};

use crate::harness::usual::LENIENT;
use crate::harness::{Daemon, Numbered, Signal, procfs, skip, wait_until};

/// The keys for each way of noticing changes.
pub const BOTH_WAYS: [&str; 2] = ["", r#"poll: "100ms""#];

/// Tails `glob` in the directory `in` to the file `out`. `keys` are the input's.
pub fn config(settings: &str, glob: &str, keys: &str, format: &str) -> String {
    format!(
        r#"({settings}
            inputs: {{"app": Tail(path: "$DIR/in/{glob}", {keys})}},
            outputs: {{"out": (from: ["app"], to: File(path: "$DIR/out"), format: {format})}},
        )"#
    )
}

pub fn start(glob: &str, keys: &str) -> Daemon {
    Daemon::start(&config(LENIENT, glob, keys, "Raw"))
}

pub fn open(daemon: &Daemon, name: &str) -> File {
    fs::create_dir_all(daemon.path(name).parent().unwrap()).unwrap();
    File::options().create(true).append(true).open(daemon.path(name)).unwrap()
}

pub fn append(daemon: &Daemon, name: &str, bytes: impl AsRef<[u8]>) {
    open(daemon, name).write_all(bytes.as_ref()).unwrap();
}

fn rename(daemon: &Daemon, from: &str, to: &str) {
    fs::rename(daemon.path(from), daemon.path(to)).unwrap();
}

fn open_inputs(daemon: &Daemon) -> usize {
    let held = [daemon.pid(), daemon.pids("reader")[0]].into_iter().flat_map(procfs::descriptors);
    held.filter(|path| path.starts_with(daemon.path("in"))).count()
}

#[test]
fn files_and_directories_that_appear_later_are_read_from_their_start() {
    for keys in BOTH_WAYS {
        let daemon = Daemon::start(&config("", "*/logs/**/*.log", keys, "Json"));
        append(&daemon, "in/a/logs/other.txt", "unwanted\n");
        append(&daemon, "in/a/logs/.hidden.log", "unwanted\n");
        append(&daemon, "in/a/logs/one.log", "<11>first: as it is\n");
        daemon.wait_for_lines("out", 1);
        append(&daemon, "in/b/logs/deep/er/two.log", "second\n");
        let records = daemon.wait_for_json("out", 2);
        assert_eq!(
            [&records[0]["msg"], &records[0]["app"], &records[1]["msg"]],
            ["<11>first: as it is", "app", "second"]
        );
        assert_eq!(records[1]["file"], daemon.expand("$DIR/in/b/logs/deep/er/two.log"));
    }
}

#[test]
fn directory_that_is_replaced_is_followed() {
    let daemon = start("app.log", "");
    append(&daemon, "in/app.log", "one\n");
    daemon.wait_for_lines("out", 1);
    fs::remove_dir_all(daemon.path("in")).unwrap();
    append(&daemon, "in/app.log", "two\n");
    assert_eq!(daemon.wait_for_lines("out", 2), ["one", "two"]);
}

#[test]
fn half_written_line_waits_for_its_end_even_across_a_restart() {
    let mut daemon = start("*.log", r#"record_timeout: "100ms""#);
    append(&daemon, "in/a.log", "\u{feff}one\r\n\r\n\ntw");
    daemon.wait_for_lines("out", 1);
    daemon.restart();
    append(&daemon, "in/a.log", "o\n");
    assert_eq!(daemon.wait_for_lines("out", 2), ["one", "two"]);
}

#[test]
fn overlong_line_is_one_truncated_record() {
    let daemon = Daemon::start(&config("", "*.log", "", "Json"));
    append(&daemon, "in/a.log", "x".repeat(3 << 20) + "\nnext\n");
    let records = daemon.wait_for_json("out", 2);
    assert_eq!([&records[0]["truncated"], &records[1]["truncated"]], [true, false]);
    assert_eq!(records[1]["msg"], "next");
}

#[test]
fn lines_are_joined_until_the_next_start_or_the_timeout() {
    let with_timeout =
        |timeout| config("", "*.log", &format!(r#"record_start: "^[0-9]", record_timeout: "{timeout}""#), "Raw");
    let daemon = Daemon::start(&with_timeout("1h"));
    append(&daemon, "in/a.log", "1 fine\n2 failed\n  at a\n");
    daemon.wait_for_lines("out", 1);
    append(&daemon, "in/a.log", "  at b\n3 last\n  at c\n");
    assert_eq!(daemon.wait_for_lines("out", 2), ["1 fine", "2 failed#012  at a#012  at b"]);
    daemon.set_config(&with_timeout("100ms"));
    daemon.hang_up();
    assert_eq!(daemon.wait_for_lines("out", 3)[2], "3 last#012  at c");
}

#[test]
fn copytruncate_restarts_at_zero_even_if_the_file_regrows_unseen() {
    for keys in BOTH_WAYS {
        let (daemon, mut lines) = (start("*.log", keys), Numbered::default());
        for count in [1000, 5, 2000, 3000] {
            daemon.signal("reader", Signal::SIGSTOP);
            open(&daemon, "in/a.log").set_len(0).unwrap();
            append(&daemon, "in/a.log", lines.lines(count));
            daemon.signal("reader", Signal::SIGCONT);
            daemon.expect_exactly("out", &[lines.sent()]);
        }
    }
}

#[test]
fn copytruncate_keeps_a_waiting_record_and_skips_the_writers_hole() {
    let daemon = start("*.log", r#"record_start: "^[0-9]", record_timeout: "1h""#);
    append(&daemon, "in/a.log", "");
    let mut writer = File::create(daemon.path("in/a.log")).unwrap();
    writer.write_all(b"1\n2\n more\n").unwrap();
    daemon.wait_for_lines("out", 1);
    writer.set_len(0).unwrap();
    writer.write_all(b"3\n4\n").unwrap();
    assert_eq!(daemon.wait_for_lines("out", 3), ["1", "2#012 more", "3"]);
}

#[test]
fn rotated_files_are_drained_in_order_and_closed() {
    if skip::without_root() {
        return;
    }
    let (daemon, mut lines) = (start("app.log", ""), Numbered::default());
    for round in 0..200 {
        append(&daemon, "in/app.log", lines.lines(1));
        daemon.wait_for_lines("out", lines.sent().count as usize);
        let mut writer = open(&daemon, "in/app.log");
        rename(&daemon, "in/app.log", "in/app.log.1");
        writer.write_all(&lines.lines(if round % 50 == 0 { 3000 } else { 1 })).unwrap();
        assert!(open_inputs(&daemon) <= 8);
    }
    append(&daemon, "in/app.log.1", "no newline");
    daemon.wait_for_text("out", "no newline");
    daemon.expect_exactly("out", &[lines.sent()]);
    wait_until("the rotated files to be closed", || open_inputs(&daemon) == 0);
}

#[test]
fn writer_that_reopens_late_loses_nothing_even_at_a_stop() {
    for keys in BOTH_WAYS {
        let mut daemon = Daemon::start(&config("", "app.log", keys, "Raw"));
        append(&daemon, "in/app.log", "old\n");
        daemon.wait_for_lines("out", 1);
        rename(&daemon, "in/app.log", "moved");
        append(&daemon, "in/app.log", "new\n");
        daemon.wait_for_lines("out", 2);
        append(&daemon, "moved", "late\nunfinished");
        daemon.stop();
        assert_eq!(daemon.lines("out"), ["old", "new", "late", "unfinished"]);
    }
}

#[test]
fn renamed_file_that_still_matches_is_not_read_again() {
    for keys in BOTH_WAYS {
        let (mut daemon, mut lines) = (start("app.log*", keys), Numbered::default());
        append(&daemon, "in/app.log", lines.lines(10));
        daemon.wait_for_all("out", &[lines.sent()]);
        rename(&daemon, "in/app.log", "in/app.log.1");
        append(&daemon, "in/app.log", lines.lines(10));
        daemon.wait_for_all("out", &[lines.sent()]);
        daemon.stop();
        append(&daemon, "in/app.log", lines.lines(5000));
        rename(&daemon, "in/app.log.1", "in/app.log.2");
        rename(&daemon, "in/app.log", "in/app.log.1");
        append(&daemon, "in/app.log", lines.lines(10));
        daemon.launch();
        daemon.expect_exactly("out", &[lines.sent()]);
    }
}

#[test]
fn tenants_links_are_refused_and_roots_symlinks_are_followed() {
    let mut daemon = Daemon::prepare(&config("", "*/*.log", "", "Raw"));
    for (name, text) in
        [("private/a", "secret\n"), ("private/b", "secret\n"), ("real/c", "linked\n"), ("in/tenant/own.log", "own\n")]
    {
        append(&daemon, name, text);
    }
    fs::set_permissions(daemon.path("in/tenant"), Permissions::from_mode(0o777)).unwrap();
    symlink(daemon.path("private/a"), daemon.path("in/tenant/soft.log")).unwrap();
    fs::hard_link(daemon.path("private/b"), daemon.path("in/tenant/hard.log")).unwrap();
    nix::unistd::mkfifo(&daemon.path("in/tenant/fifo.log"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    fs::create_dir(daemon.path("in/root")).unwrap();
    symlink(daemon.path("real/c"), daemon.path("in/root/c.log")).unwrap();
    daemon.launch();
    assert!(daemon.wait_for_stderr("soft.log").contains("symlink"));
    assert!(daemon.wait_for_stderr("hard.log").contains("hard links"));
    daemon.wait_for_lines("out", 2);
    rename(&daemon, "real/c", "real/c.1");
    append(&daemon, "real/c", "rotated\n");
    let mut lines = daemon.wait_for_lines("out", 3);
    lines.sort();
    assert_eq!(lines, ["linked", "own", "rotated"]);
}

#[test]
fn idle_files_make_way_and_are_read_on_when_they_grow() {
    for keys in BOTH_WAYS {
        let mut daemon = Daemon::prepare(&config("", "*.log", &format!("max_files: 4, {keys}"), "Raw"));
        let names = Vec::from_iter((0..10).map(|number| format!("in/{number}.log")));
        names.iter().for_each(|name| append(&daemon, name, format!("first in {name}\nsecond")));
        daemon.launch();
        daemon.wait_for_stderr("`max_files`");
        daemon.wait_for_lines("out", 10);
        daemon.restart();
        names.iter().for_each(|name| append(&daemon, name, format!(" in {name}\n")));
        daemon.wait_for_lines("out", 20);
        assert!(
            procfs::descriptors(daemon.pid()).iter().filter(|path| path.starts_with(daemon.path("in"))).count() <= 4
        );
        daemon.stop();
        let mut lines = daemon.lines("out");
        lines.sort();
        let expected =
            ["first", "second"].iter().flat_map(|which| names.iter().map(move |name| format!("{which} in {name}")));
        assert_eq!(lines, Vec::from_iter(expected));
    }
}

#[test]
fn first_start_skips_what_is_in_files_past_max_files_too() {
    let mut daemon = Daemon::prepare(&config("", "*.log", "max_files: 2, from_start: false", "Raw"));
    (0..5).for_each(|number| append(&daemon, &format!("in/{number}.log"), "old\n"));
    daemon.launch();
    (0..5).for_each(|number| append(&daemon, &format!("in/{number}.log"), "new\n"));
    assert_eq!(daemon.wait_for_lines("out", 5), ["new"; 5]);
}

#[test]
fn run_of_nuls_ends_a_line_and_the_text_after_it_is_kept() {
    for length in [16, 100_000, 3 << 20] {
        let daemon = start("*.log", "");
        append(
            &daemon,
            "in/a.log",
            [&b"before\nhalf a li"[..], &vec![0; length], b"started again\nserving\n"].concat(),
        );
        assert_eq!(daemon.wait_for_lines("out", 4), ["before", "half a li", "started again", "serving"]);
    }
}

#[test]
fn compressed_or_utf16_file_gives_one_warning_and_no_records() {
    let mut daemon = start("*", "");
    let mut gzip = flate2::write::GzEncoder::new(open(&daemon, "in/old.gz"), flate2::Compression::none());
    gzip.write_all(&b"stored line\n".repeat(100)).unwrap();
    gzip.finish().unwrap();
    let wide = |text: &str| Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes));
    append(&daemon, "in/marked", wide("\u{feff}wide line\r\n"));
    append(&daemon, "in/unmarked", wide("wide line\r\n"));
    for (name, cause) in [("in/old.gz", "gzip"), ("in/marked", "UTF-16"), ("in/unmarked", "UTF-16")] {
        assert!(daemon.wait_for_stderr(name).contains(cause));
    }
    append(&daemon, "in/marked", wide("another\r\n"));
    fs::write(daemon.path("in/unmarked"), "plain text now\n").unwrap();
    daemon.wait_for_lines("out", 1);
    daemon.stop();
    assert_eq!(daemon.lines("out"), ["plain text now"]);
    assert_eq!(daemon.stderr().matches("is not read").count(), 3);
}

#[test]
fn file_is_closed_even_where_inotify_does_not_see_it_go() {
    if skip::without_root() {
        return;
    }
    let mut daemon = Daemon::prepare(&config("", "a.log", "", "Raw"));
    append(&daemon, "real/logs/a.log", "one\n");
    symlink(daemon.path("real/logs"), daemon.path("in")).unwrap();
    daemon.launch();
    daemon.wait_for_lines("out", 1);
    let is_held = || {
        let mut held = [daemon.pid(), daemon.pids("reader")[0]].into_iter().flat_map(procfs::descriptors);
        held.any(|path| path.to_string_lossy().contains("/a.log"))
    };
    assert!(is_held());
    rename(&daemon, "real", "moved");
    wait_until("the file to be closed", || !is_held());
}

#[test]
fn appends_and_unrelated_files_cost_root_no_fork() {
    let mut daemon = Daemon::prepare(&config(LENIENT, "*.log", "", "Raw"));
    append(&daemon, "in/a.log", "first\n");
    daemon.launch();
    daemon.wait_for_lines("out", 1);
    daemon.signal("supervisor", Signal::SIGSTOP);
    for count in 2..20 {
        append(&daemon, &format!("in/{count}.txt"), "unrelated\n");
        append(&daemon, "in/a.log", "more\n");
        assert_eq!(daemon.wait_for_lines("out", count).len(), count);
    }
}
