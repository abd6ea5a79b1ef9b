//! `--follow`.

use std::io::Write;

use super::*;

fn follow(daemon: &Daemon, args: &[&str]) -> Process {
    Process::spawn(command(daemon, args).arg("--follow"), &daemon.path("followed"))
}

#[track_caller]
fn expect(daemon: &Daemon, numbers: std::ops::Range<usize>) {
    let text = wait_for_word(daemon, "followed", &format!("n{}", numbers.end - 1));
    let lines = String::from_iter(text.split_inclusive('\n').filter(|line| !line.contains(": searching: ")));
    assert_eq!(words(&lines).join(" "), names(numbers));
}

#[test]
fn follow_survives_rotation_compression_and_a_restart() {
    let copy = r#""copy": (from: ["in"], format: Rfc5424, to: File(path: "$DIR/copy", index: true))"#;
    let mut daemon = Daemon::start(&config(r#"rotate: (size: "1GiB", compress: true)"#, copy));
    send(&daemon, "logs/all", &numbered(0..15));
    let _follower = follow(&daemon, &["--input", "in"]);
    expect(&daemon, 5..15);
    for start in [15, 25, 35] {
        send(&daemon, "logs/all", &numbered(start..start + 10));
        rotate_and_compress(&daemon);
    }
    expect(&daemon, 5..45);
    daemon.restart();
    send(&daemon, "logs/all", &numbered(45..50));
    expect(&daemon, 5..50);
}

#[test]
fn follow_catches_up_with_what_logrotate_did_while_it_slept() {
    if skip::without_program("logrotate") {
        return;
    }
    let daemon = Daemon::start(&config("", ""));
    send(&daemon, "logs/all", &numbered(0..1));
    let (follower, mut sent) = (follow(&daemon, &["--since", "-1h", "--input", "in"]), 1);
    for how in ["compress copytruncate", "compress", "compress delaycompress copytruncate", "compress delaycompress"] {
        expect(&daemon, 0..sent);
        follower.signal(Signal::SIGSTOP);
        send(&daemon, "logs/all", &numbered(sent..sent + 5));
        logrotate(&daemon, how);
        // The new file is longer than the old one was.
        send(&daemon, "logs/all", &numbered(sent + 5..2 * sent + 20));
        sent = 2 * sent + 20;
        follower.signal(Signal::SIGCONT);
    }
    expect(&daemon, 0..sent);
}

#[test]
fn follow_loses_and_repeats_nothing_while_files_rotate_under_load() {
    let daemon = Daemon::start(&config(r#"rotate: (size: "64KiB", keep: 1000, compress: true)"#, ""));
    let _follower = follow(&daemon, &["--since", "-1h", "--input", "in"]);
    let load = Load::start(Sender::tcp(daemon.port("in")), 4000);
    daemon.wait_for_lines("followed", 8000);
    daemon.expect_exactly("followed", &[load.finish().sent()]);
}

#[test]
fn follow_finds_the_files_of_new_hosts() {
    let daemon =
        Daemon::start(&config("", r#""hosts": (from: ["in"], to: File(path: "$DIR/hosts/{host}", index: true))"#));
    send(&daemon, "hosts/web", &numbered(0..2));
    let _follower = follow(&daemon, &["--output", "hosts", "-n", "1"]);
    expect(&daemon, 1..2);
    for n in 2..4 {
        send(&daemon, "logs/all", &[format!("<14>Mar  4 09:15:02 10.0.0.{n} app: n{n}")]);
        expect(&daemon, 1..n + 1);
    }
}

#[test]
fn follow_waits_for_the_end_of_a_line_and_passes_over_a_copy() {
    let daemon = Daemon::prepare(&config("", ""));
    let mut file = fs::File::options().append(true).open(daemon.write("other", "n0\nn")).unwrap();
    let _follower = follow(&daemon, &["--file", "$DIR/other"]);
    daemon.wait_for_text("followed", "say no time");
    fs::copy(daemon.path("other"), daemon.path("other.1")).unwrap();
    file.write_all(b"1\n").unwrap();
    wait_for_word(&daemon, "followed", "n1");
    file.set_len(0).unwrap();
    file.write_all(b"n2\n").unwrap();
    let text = wait_for_word(&daemon, "followed", "n2");
    assert_eq!(Vec::from_iter(text.lines().filter(|line| !line.starts_with("ringlogctl: "))), ["n0", "n1", "n2"]);
}
