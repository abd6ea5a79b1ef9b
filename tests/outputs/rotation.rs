//! Rotation by size, time and request; compression and pruning; and `max_size`.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::{Duration, SystemTime};

use crate::harness::{
    Daemon, Load, Process, Sender, Sent, SequenceChecker, Signal, procfs, run, signal, skip, wait_for, wait_until,
};

const LONGEST_LINE: usize = 400;
const DAY: Duration = Duration::from_secs(24 * 3600);

/// TCP inputs `a` and `b`, each with a reader of its own, go to the file that `file` describes.
fn prepare(settings: &str, file: &str) -> Daemon {
    Daemon::prepare(&format!(
        r#"({settings} signals: (usr2: Rotate),
            inputs: {{
                "a": Tcp(listen: "127.0.0.1:$PORT_a", pool: "a"),
                "b": Tcp(listen: "127.0.0.1:$PORT_b", pool: "b"),
            }},
            outputs: {{"out": (from: ["a", "b"], to: File({file}))}},
        )"#
    ))
}

fn start(settings: &str, keys: &str) -> Daemon {
    let mut daemon = prepare(settings, &format!(r#"path: "$DIR/logs/out", {keys}"#));
    daemon.launch();
    daemon
}

/// The names in `logs` that start with `name` and a dot, oldest first.
fn archives(daemon: &Daemon, name: &str) -> Vec<String> {
    let all = fs::read_dir(daemon.path("logs")).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let mut names: Vec<String> = all.filter(|each| each.starts_with(&format!("{name}."))).collect();
    let numbers = |each: &String| Vec::from_iter(each.split(['.', '-']).filter_map(|part| part.parse::<u32>().ok()));
    names.sort_by_key(numbers);
    names
}

pub(super) fn content(daemon: &Daemon, name: &str) -> Vec<u8> {
    let (mut file, mut bytes) = (File::open(daemon.path("logs").join(name)).unwrap(), Vec::new());
    match name.ends_with(".gz") {
        true => flate2::read::GzDecoder::new(file).read_to_end(&mut bytes).unwrap(),
        false => file.read_to_end(&mut bytes).unwrap(),
    };
    bytes
}

fn wait_until_written(daemon: &Daemon, sent: &[Sent]) {
    let total: u64 = sent.iter().map(|sent| sent.count).sum();
    daemon.wait_for_status("every line to be written", |status| status.output("out", "written") >= total);
}

fn wait_until_compressed(daemon: &Daemon) {
    wait_until("every archive to be compressed", || archives(daemon, "out").iter().all(|name| name.ends_with(".gz")));
}

/// Asserts that the archives and the live file together hold each message once, and that each archive is just full.
#[track_caller]
fn assert_exact(daemon: &Daemon, size: usize, sent: &[Sent]) {
    let (mut checker, names) = (SequenceChecker::default(), archives(daemon, "out"));
    assert!(names.len() > 3, "{names:?}");
    for name in names.iter().map(String::as_str).chain(["out"]) {
        let bytes = content(daemon, name);
        assert_eq!(checker.add_lines(&bytes), bytes.len(), "{name} ends in mid-line");
        let before_last_line = bytes[..bytes.len() - 1].iter().rposition(|&byte| byte == b'\n').unwrap_or(0);
        assert!(before_last_line < size && (bytes.len() >= size || name == "out"), "{name} has {} bytes", bytes.len());
    }
    let counts = checker.counts(sent);
    counts.assert_exact();
    assert_eq!(counts.other_lines, 0);
}

fn plant(daemon: &Daemon, name: &str, text: &str, age: Duration) {
    File::open(daemon.write(&format!("logs/{name}"), text)).unwrap().set_modified(SystemTime::now() - age).unwrap();
}

#[test]
fn size_rotation_keeps_each_line_once_whether_one_process_writes_or_several() {
    for model in [2, 3, 6] {
        let daemon = start(&format!("model: {model},"), r#"rotate: (size: "32KiB", compress: true)"#);
        let mut senders = ["a", "b"].map(|input| Sender::tcp(daemon.port(input)));
        for _ in 0..20 {
            senders.iter_mut().for_each(|sender| _ = sender.send(100));
        }
        let sent = senders.each_ref().map(Sender::sent);
        wait_until_written(&daemon, &sent);
        wait_until_compressed(&daemon);
        assert_exact(&daemon, 32 << 10, &sent);
    }
}

#[test]
fn kills_during_rotation_and_compression_lose_and_repeat_nothing() {
    let mut daemon = start("", r#"rotate: (size: "16KiB", compress: true)"#);
    let load = Load::start(Sender::tcp(daemon.port("a")), 500);
    for round in 0..16 {
        let count = archives(&daemon, "out").len();
        wait_until("another rotation", || archives(&daemon, "out").len() > count);
        daemon.signal(if round % 4 == 3 { "housekeeping" } else { "output" }, Signal::SIGKILL);
    }
    let sent = [load.finish().sent()];
    daemon.wait_for_status("everything to be received", |status| status.input("a", "received") == sent[0].count);
    daemon.kill_everything();
    daemon.launch();
    wait_until("the last line", || daemon.read("logs/out").contains(&format!(":{} ", sent[0].count - 1)));
    wait_until_compressed(&daemon);
    assert_exact(&daemon, 16 << 10, &sent);
}

/// Holds a helper just before `call`, and kills the process that it serves. A second helper that got as far would act
/// on what it saw before the first one's change.
fn assert_successor_waits_for_the_helper_of(role: &str, call: &str) {
    let daemon = start("", r#"rotate: (size: "16KiB", compress: true)"#);
    let mut strace = Command::new("strace");
    strace.args(["-f", "-p", &daemon.pid().to_string(), "-e", &format!("trace={call}")]);
    strace.args(["-e", &format!("inject={call}:delay_enter=600s")]);
    let mut strace = Process::spawn(&mut strace, &daemon.path("calls"));
    daemon.wait_for_text("calls", "attached");
    let held = || daemon.read("calls").matches(&format!("{call}(")).count();

    let sent = [Sender::tcp(daemon.port("a")).send(1000)];
    wait_until("a helper to be held", || held() == 1);
    daemon.signal(role, Signal::SIGKILL);
    wait_until("a second helper", || held() > 1 || procfs::children(daemon.pid()).into_iter().any(procfs::awaits_lock));
    assert_eq!(held(), 1, "{}", daemon.read("calls"));

    strace.terminate();
    wait_until("the last line", || daemon.read("logs/out").contains(":999 "));
    wait_until_compressed(&daemon);
    assert_exact(&daemon, 16 << 10, &sent);
}

#[test]
fn killed_outputs_helper_cannot_rename_a_newer_file_over_an_archive() {
    if !skip::without_strace() {
        assert_successor_waits_for_the_helper_of("output", "renameat");
    }
}

#[test]
fn killed_housekeepings_helper_cannot_swap_a_finished_draft_for_an_empty_one() {
    if !skip::without_strace() {
        assert_successor_waits_for_the_helper_of("housekeeping", "unlinkat");
    }
}

#[test]
fn a_quiet_file_is_rotated_when_its_hour_ends() {
    let mut daemon = prepare("", r#"path: "$DIR/logs/out", rotate: (every: Hour)"#);
    plant(&daemon, "out", "from this hour\n", Duration::ZERO);
    // A zone in which an hour ends in two seconds.
    let offset = 3599 - (jiff::Timestamp::now().as_second() + 1) % 3600;
    daemon.environment.push(("TZ".into(), format!("TEST-0:{:02}:{:02}", offset / 60, offset % 60).into()));
    daemon.launch();
    let name = wait_for("the rotation", || archives(&daemon, "out").pop());
    assert_eq!(content(&daemon, &name), b"from this hour\n");
    assert_eq!(&name["out.YYYYMMDD-HH".len()..][..2], "00", "{name}");
    daemon.expect_exactly("logs/out", &[Sender::tcp(daemon.port("a")).send(10)]);
}

#[test]
fn files_with_fields_are_rotated_by_time_though_closed_and_by_size_without_using_up_max_created() {
    let mut daemon = prepare("", r#"path: "$DIR/logs/{host}", max_created: 1, rotate: (every: Day, size: "8KiB")"#);
    plant(&daemon, "gone", "from last week\n", 7 * DAY);
    daemon.launch();
    let name = wait_for("the rotation", || archives(&daemon, "gone").pop());
    assert_eq!(content(&daemon, &name), b"from last week\n");
    let sent = [Sender::tcp(daemon.port("a")).with_header("<134>Mar  4 09:15:02 out app[1]: ").send(500)];
    wait_until_written(&daemon, &sent);
    assert_exact(&daemon, 8 << 10, &sent);
}

#[test]
fn a_sender_cannot_name_an_archive() {
    let mut daemon = prepare("", r#"path: "$DIR/logs/{host}", rotate: (keep: 1)"#);
    daemon.launch();
    let header = "<134>1 2026-03-04T09:15:02Z gw.20990101-000000 app - - - ";
    daemon.expect_exactly("logs/gw.20990101_000000", &[Sender::tcp(daemon.port("a")).with_header(header).send(1)]);
}

#[test]
fn a_signal_rotates_and_the_compressed_copy_keeps_owner_and_mode() {
    if skip::without_root() {
        return;
    }
    let daemon = start("", "owner: 4001, group: 4002, mode: 0o604, rotate: (compress: true)");
    daemon.wait_for_all("logs/out", &[Sender::tcp(daemon.port("a")).send(10)]);
    let before = content(&daemon, "out");
    signal(daemon.pid(), Signal::SIGUSR2);
    let name = wait_for("the copy", || archives(&daemon, "out").into_iter().find(|name| name.ends_with(".gz")));
    assert_eq!(content(&daemon, &name), before);
    let copy = daemon.path("logs").join(name).metadata().unwrap();
    assert_eq!((copy.uid(), copy.gid(), copy.mode() & 0o7777), (4001, 4002, 0o604));
    wait_until("a new file", || daemon.path("logs/out").metadata().is_ok_and(|file| file.len() == 0));
}

#[test]
fn a_compressed_copy_keeps_its_readers() {
    if skip::without_root() || skip::without_acls() {
        return;
    }
    let daemon = start("", "readable_by: Users([4001]), rotate: (compress: true)");
    daemon.wait_for_all("logs/out", &[Sender::tcp(daemon.port("a")).send(10)]);
    signal(daemon.pid(), Signal::SIGUSR2);
    let name = wait_for("the copy", || archives(&daemon, "out").into_iter().find(|name| name.ends_with(".gz")));
    let copy = daemon.path("logs").join(name);
    let can_read = |uid| run(Command::new("cksum").arg(&copy).uid(uid).gid(uid)).code == 0;
    assert_eq!([4001, 4002].map(can_read), [true, false]);
}

#[test]
fn pruning_removes_the_oldest_by_count_age_or_total_and_nothing_else() {
    let names = ["out.20260101-000000.gz", "out.20260102-000000-2", "out.20260102-000000-10.gz", "out.20260103-000000"];
    for (limit, kept) in [("keep: 2", 2), (r#"max_age: "36h""#, 1), ("max_total: 3500", 3)] {
        let mut daemon = prepare("", &format!(r#"path: "$DIR/logs/out", rotate: ({limit})"#));
        for (name, days) in names.iter().zip([4, 3, 2, 1]).chain([(&"other.20250101-000000", 9), (&"out.1", 9)]) {
            plant(&daemon, name, &"x".repeat(1000), DAY * days);
        }
        daemon.launch();
        let expected = [&["out.1"], &names[names.len() - kept..]].concat();
        wait_until(limit, || archives(&daemon, "out") == expected);
        assert!(daemon.path("logs/other.20250101-000000").exists());
    }
}

#[test]
fn half_made_copies_are_made_again_at_the_next_start() {
    let mut daemon = prepare("", r#"path: "$DIR/logs/out", rotate: (compress: true)"#);
    for (name, text) in [("1", "one\n"), ("1.gz.part", "torn"), ("2", "two\n"), ("2.gz", "torn"), ("3.gz.part", "")] {
        plant(&daemon, &format!("out.20260101-00000{name}"), text, DAY);
    }
    daemon.launch();
    wait_until_compressed(&daemon);
    let texts = Vec::from_iter(archives(&daemon, "out").iter().map(|name| content(&daemon, name)));
    assert_eq!(texts, [b"one\n", b"two\n"]);
    let copy = daemon.path("logs/out.20260101-000001.gz").metadata().unwrap();
    assert!(copy.modified().unwrap().elapsed().unwrap() >= DAY, "its age is that of its lines");
}

#[test]
fn links_among_the_archives_are_never_followed() {
    let mut daemon = prepare("", r#"path: "$DIR/logs/out", rotate: (compress: true)"#);
    let secret = daemon.write("secret", "private\n");
    plant(&daemon, "out.20260101-000002", "two\n", DAY);
    fs::set_permissions(daemon.path("logs"), fs::Permissions::from_mode(0o777)).unwrap();
    for name in ["1", "2.gz.part", "2.gz"] {
        symlink(&secret, daemon.path(&format!("logs/out.20260101-00000{name}"))).unwrap();
    }
    daemon.launch();
    wait_until("the real archive to be compressed", || !daemon.path("logs/out.20260101-000002").exists());
    assert_eq!(archives(&daemon, "out"), ["out.20260101-000001", "out.20260101-000002.gz"]);
    assert_eq!(content(&daemon, "out.20260101-000002.gz"), b"two\n");
    assert_eq!(daemon.read("secret"), "private\n");
}

#[test]
fn a_reader_that_holds_the_files_lock_delays_nothing() {
    let daemon = start("", r#"rotate: (size: "8KiB")"#);
    let held = File::open(daemon.path("logs/out")).unwrap();
    held.lock().unwrap();
    let sent = [Sender::tcp(daemon.port("a")).send(500)];
    wait_until_written(&daemon, &sent);
    assert_exact(&daemon, 8 << 10, &sent);
}

#[test]
fn lines_past_max_size_are_dropped_and_counted_until_rotation() {
    let daemon = start("", r#"max_size: "4KiB", rotate: ()"#);
    Sender::tcp(daemon.port("a")).send(100);
    let counted = |status: &crate::harness::Status| status.output("out", "written") + status.output("out", "dropped");
    let status = daemon.wait_for_status("every line to be counted", |status| counted(status) == 100);
    assert_eq!(status.output("out", "written"), daemon.lines("logs/out").len() as u64);
    assert!((4096 - LONGEST_LINE..=4096).contains(&content(&daemon, "out").len()));
    daemon.wait_for_stderr("max_size");

    signal(daemon.pid(), Signal::SIGUSR2);
    wait_until("the rotation", || archives(&daemon, "out").len() == 1);
    let mut sender = Sender::tcp(daemon.port("a"));
    sender.send_raw(format!("<13>{}\n", "too long ".repeat(500)));
    daemon.expect_exactly("logs/out", &[sender.send(5)]);
    daemon.wait_for_status("the long line to be counted", |status| counted(status) == 106);
}

#[test]
fn rotate_command_succeeds_only_once_the_files_are_rotated() {
    let refused = start("", "").ctl(&["rotate"]);
    assert!(refused.code == 1 && refused.stderr.contains("no output has `rotate`"), "{refused:?}");

    // The second name leaves no room for a date.
    for (name, code, files) in [("out".to_owned(), 0, 2), ("x".repeat(250), 1, 1)] {
        let mut daemon = prepare("", &format!(r#"path: "$DIR/logs/{name}", rotate: (size: "1MiB")"#));
        daemon.launch();
        daemon.expect_exactly(&format!("logs/{name}"), &[Sender::tcp(daemon.port("a")).send(5)]);
        for _ in 0..2 {
            let rotate = daemon.ctl(&["rotate"]);
            assert_eq!((rotate.code, daemon.files_in("logs").len()), (code, files), "{rotate:?}");
            assert_eq!(rotate.stderr.contains("output out: cannot rotate"), code == 1);
        }
        assert_eq!(daemon.status().json["outputs"]["out"]["last_error"].is_string(), code == 1);
    }
}

#[test]
fn line_longer_than_max_size_is_dropped_with_the_reason() {
    let daemon = start("", r#"max_size: "4KiB""#);
    Sender::tcp(daemon.port("a")).send_raw("x".repeat(5000) + "\n");
    daemon.wait_for_stderr("output out: dropped 1 record");
    assert!(daemon.status().json["outputs"]["out"]["last_error"].as_str().unwrap().contains("`max_size`"));
    assert!(!daemon.stderr().contains("1 records"));
}
