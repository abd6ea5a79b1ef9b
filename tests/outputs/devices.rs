//! FIFOs and terminals as destinations.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::time::Duration;

use nix::fcntl::OFlag;
use nix::pty::{PtyMaster, posix_openpt, ptsname_r, unlockpt};

use crate::harness::relaying::{config, send_through, sender, wait_for_state};
use crate::harness::usual::MORE_THAN_THE_RINGS;
use crate::harness::{Daemon, Load, SequenceChecker, procfs, wait_until};

const FIFO: &str = r#"Fifo(path: "$DIR/fifo")"#;

/// Its master side, and a destination for its other side.
fn pty() -> (PtyMaster, String) {
    let master = posix_openpt(OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_NONBLOCK | OFlag::O_CLOEXEC).unwrap();
    unlockpt(&master).unwrap();
    let destination = format!("Tty(path: {:?})", ptsname_r(&master).unwrap());
    (master, destination)
}

fn open_fifo(daemon: &Daemon) -> File {
    wait_until("the FIFO", || daemon.path("fifo").metadata().is_ok_and(|found| found.file_type().is_fifo()));
    File::options().read(true).custom_flags(OFlag::O_NONBLOCK.bits()).open(daemon.path("fifo")).unwrap()
}

fn read_lines(mut source: impl Read, count: usize) -> Vec<u8> {
    let mut bytes = Vec::new();
    wait_until("lines from the device", || {
        source.read_to_end(&mut bytes).ok();
        memchr::memchr_iter(b'\n', &bytes).count() >= count
    });
    bytes
}

#[test]
fn fifo_waits_for_a_reader_and_keeps_what_one_left_unread() {
    let daemon = Daemon::start(&config(FIFO));
    let sent = send_through(&daemon, &mut sender(&daemon), 1000);
    daemon.wait_for_stderr("nobody is reading");
    let mut early_reader = open_fifo(&daemon);
    wait_until("the first bytes", || matches!(early_reader.read(&mut [0; 10]), Ok(1..)));
    wait_for_state(&daemon, "ok");
    drop(early_reader);
    wait_for_state(&daemon, "unreachable");

    let mut checker = SequenceChecker::default();
    checker.add_lines(&read_lines(open_fifo(&daemon), 1000));
    checker.counts(&[sent]).assert_exact();
}

#[test]
fn unread_terminal_and_fifo_drop_only_their_own_lines() {
    let (_master, tty) = pty();
    let outputs = format!(r#"{tty}), "fifo": (from: ["in"], to: {FIFO}"#);
    let mut daemon = Daemon::start(&config(&outputs));
    let _reader = open_fifo(&daemon);
    daemon.expect_exactly("out", &[sender(&daemon).send(2 * MORE_THAN_THE_RINGS)]);
    daemon.wait_for_status("both to drop", |status| {
        ["relay", "fifo"].iter().all(|name| status.output(name, "dropped") > 0)
    });
    daemon.stop();
}

#[test]
fn terminal_gets_no_escape_sequence() {
    let (master, tty) = pty();
    let daemon = Daemon::start(&config(&format!("{tty}, format: Raw")));
    sender(&daemon).send_raw(b"caf\xc3\xa9 \x1b[2J \xc2\x9b1m \x9b\x07\n");
    assert_eq!(String::from_utf8(read_lines(&master, 1)).unwrap().trim_end(), "café #033[2J #302#2331m #233#007");
}

#[test]
fn revoked_terminal_is_tried_with_back_off() {
    let (master, _) = pty();
    // Another test's pty may get this one's number, so the daemon is given a name that then leads nowhere.
    let mut daemon = Daemon::prepare(&config(r#"Tty(path: "$DIR/console")"#));
    std::os::unix::fs::symlink(ptsname_r(&master).unwrap(), daemon.path("console")).unwrap();
    daemon.launch();
    let load = Load::start(sender(&daemon), 500);
    read_lines(&master, 1);
    std::fs::remove_file(daemon.path("console")).unwrap();
    drop(master);
    wait_for_state(&daemon, "unreachable");
    let sent = load.finish().sent();
    daemon.expect_exactly("out", &[sent]);

    let used = procfs::cpu_time_beside_a_busy_thread(daemon.pid());
    assert!(used < Duration::from_millis(100), "it spins: {used:?}");
    assert!(daemon.stderr().matches("output relay").count() <= 2, "{}", daemon.stderr());
}

#[test]
fn plain_file_is_refused_as_a_terminal_a_fifo_or_a_socket() {
    for (kind, complaint) in [("Tty", "not a terminal"), ("Fifo", "not a FIFO"), ("Unix", "not a socket")] {
        let mut daemon = Daemon::prepare(&config(&format!(r#"{kind}(path: "$DIR/plain")"#)));
        daemon.write("plain", "kept\n");
        daemon.launch();
        send_through(&daemon, &mut sender(&daemon), 1);
        daemon.wait_for_stderr(complaint);
        assert_eq!(daemon.read("plain"), "kept\n");
    }
}

#[test]
fn terminal_and_fifo_that_take_nothing_never_show_ok() {
    let (master, tty) = pty();
    let daemon = Daemon::start(&config(&format!(r#"{tty}), "fifo": (from: ["in"], to: {FIFO}"#)));
    let reader = open_fifo(&daemon);
    sender(&daemon).send(2000);
    ["relay", "fifo"]
        .iter()
        .for_each(|name| crate::harness::relaying::wait_for_error(&daemon, name, "has taken no line"));
    read_lines(&master, 2000);
    read_lines(&reader, 2000);
    daemon.wait_for_status("both to be well", |status| {
        ["relay", "fifo"].iter().all(|name| status.json["outputs"][name]["state"] == "ok")
    });
}
