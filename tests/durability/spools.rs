//! A backlog on disk outlasts stops, reboots, torn writes and changed limits.

use std::fs::{self, File};
use std::path::PathBuf;

use crate::harness::usual::{self, LENIENT, MORE_THAN_THE_RINGS, build_backlog};
use crate::harness::{Daemon, Sender, Sent, SequenceChecker, Signal, wait_until};

fn with_spool(spool: &str) -> String {
    usual::config(&format!("{LENIENT} spool: ({spool}),"), "Rfc3339")
}

fn state_files(daemon: &Daemon) -> Vec<PathBuf> {
    daemon.files_in("state")
}

/// Those of the largest spool, oldest first.
fn segments(daemon: &Daemon) -> Vec<PathBuf> {
    let mut segments = state_files(daemon);
    segments.retain(|file| file.extension().is_some_and(|extension| extension == "spool"));
    let largest = segments.iter().max_by_key(|file| file.metadata().map_or(0, |file| file.len())).cloned();
    segments.retain(|file| file.parent() == largest.as_ref().and_then(|largest| largest.parent()));
    segments
}

fn state_bytes(daemon: &Daemon) -> u64 {
    state_files(daemon).iter().filter_map(|file| file.metadata().ok()).map(|file| file.len()).sum()
}

/// A daemon that was stopped and rebooted with a backlog of several segments.
fn rebooted_with_backlog() -> (Daemon, Sender) {
    let mut daemon = Daemon::start(&with_spool(r#"max_size: "16MiB""#));
    let mut sender = Sender::tcp(daemon.port("in"));
    build_backlog(&daemon, &mut sender, 2 * MORE_THAN_THE_RINGS);
    wait_until("several segments", || segments(&daemon).len() > 2);
    daemon.stop();
    daemon.reboot();
    assert_eq!(daemon.read("out"), "");
    (daemon, sender)
}

/// Launches, and sends more in the same series. Returns once the last of that is in the file.
fn launch_and_send_more(daemon: &mut Daemon, earlier: Sender) -> Sent {
    daemon.launch();
    let sent = Sender::tcp(daemon.port("in")).continuing(earlier).send(MORE_THAN_THE_RINGS);
    wait_for_last(daemon, sent);
    sent
}

fn wait_for_last(daemon: &Daemon, sent: Sent) {
    let mut checker = SequenceChecker::default();
    wait_until("the last message", || {
        checker.follow(&daemon.path("out"));
        checker.missing(sent).last() != Some(&(sent.count - 1))
    });
}

#[test]
fn small_backlog_survives_a_clean_stop_and_a_reboot_ahead_of_newer_messages() {
    for stuck in ["output", "worker"] {
        let mut daemon = usual::start(LENIENT);
        daemon.signal(stuck, Signal::SIGSTOP);
        let mut sender = Sender::tcp(daemon.port("in"));
        sender.send(50);
        daemon.wait_for_status("the messages to be received", |status| status.input("tcp", "received") == 50);
        daemon.stop();
        daemon.reboot();
        daemon.launch();
        daemon.expect_exactly("out", &[Sender::tcp(daemon.port("in")).continuing(sender).send(50)]);
    }
}

#[test]
fn large_backlog_survives_a_clean_stop_and_a_reboot_and_then_frees_its_disk() {
    let (mut daemon, sender) = rebooted_with_backlog();
    let sent = launch_and_send_more(&mut daemon, sender);
    daemon.counts("out", &[sent]).assert_exact();
    wait_until("the spool to be deleted", || state_bytes(&daemon) < 64 << 10);
}

#[test]
fn delivered_backlog_is_not_delivered_again_after_a_reboot() {
    let (mut daemon, sender) = rebooted_with_backlog();
    let first = launch_and_send_more(&mut daemon, sender);
    daemon.stop();
    daemon.reboot();
    daemon.launch();
    daemon.expect_exactly("out", &[first, Sender::tcp(daemon.port("in")).send(10)]);
}

#[test]
fn worker_killed_while_spooling_loses_and_repeats_nothing() {
    let daemon = usual::start(LENIENT);
    daemon.signal("output", Signal::SIGSTOP);
    let mut sender = Sender::tcp(daemon.port("in"));
    for _ in 0..10 {
        let size = state_bytes(&daemon);
        sender.send(MORE_THAN_THE_RINGS / 2);
        wait_until("the spool to grow", || state_bytes(&daemon) > size);
        daemon.signal("worker.network", Signal::SIGKILL);
    }
    daemon.signal("output", Signal::SIGCONT);
    daemon.expect_exactly("out", &[sender.sent()]);
}

#[test]
fn torn_tail_is_skipped_and_reported_and_never_appended_to() {
    let (mut daemon, sender) = rebooted_with_backlog();
    let backlog = sender.sent().count;
    let torn = File::options().write(true).open(segments(&daemon).pop().unwrap()).unwrap();
    let length = torn.metadata().unwrap().len() - 40;
    torn.set_len(length).unwrap();

    let sent = launch_and_send_more(&mut daemon, sender);
    let mut checker = SequenceChecker::default();
    checker.follow(&daemon.path("out"));
    let missing = checker.missing(sent);
    assert!((1..1000).contains(&missing.len()), "{} lost, where only one frame should be", missing.len());
    assert_eq!(missing, Vec::from_iter(missing[0]..backlog.min(missing[0] + missing.len() as u64)));
    assert!(checker.counts(&[sent]).is_exact_but_for_losses());
    assert_eq!(torn.metadata().unwrap().len(), length);
    daemon.wait_for_text("own", "torn");
}

/// The numbers of the messages in these bytes.
fn numbers_in(bytes: &[u8]) -> Vec<u64> {
    let number = regex::bytes::Regex::new("seq=[0-9]+:([0-9]+) ").unwrap();
    number.captures_iter(bytes).map(|found| str::from_utf8(&found[1]).unwrap().parse().unwrap()).collect()
}

#[test]
fn frame_damaged_in_any_field_is_skipped_counted_and_reported() {
    // The magic, sequence, length, records, length of shares, both checksums, and the payload.
    let mut offsets = vec![0, 4, 12, 16, 20, 24, 28, 100];
    let (mut daemon, sender) = rebooted_with_backlog();
    let mut damaged = Vec::new();
    for segment in segments(&daemon) {
        let mut bytes = fs::read(&segment).unwrap();
        let starts: Vec<usize> = memchr::memmem::find_iter(&bytes, b"RLF2").collect();
        // Every other frame, so that each damaged one lies between two that must survive.
        for frame in starts.windows(2).skip(1).step_by(2) {
            let Some(offset) = offsets.pop() else { break };
            damaged.extend(numbers_in(&bytes[frame[0]..frame[1]]));
            bytes[frame[0] + offset] ^= 1;
        }
        fs::write(segment, bytes).unwrap();
    }
    assert!(offsets.is_empty(), "the spool has too few frames");

    let sent = launch_and_send_more(&mut daemon, sender);
    let mut checker = SequenceChecker::default();
    checker.follow(&daemon.path("out"));
    assert_eq!(checker.missing(sent), damaged);
    assert!(checker.counts(&[sent]).is_exact_but_for_losses(), "{:?}", checker.counts(&[sent]));
    assert_eq!(daemon.expect_settled("out", sent.count), damaged.len() as u64);
    daemon.wait_for_text("own", "damaged");
}

#[test]
fn segments_are_delivered_with_a_warning_when_every_other_state_file_is_emptied() {
    let (mut daemon, sender) = rebooted_with_backlog();
    let marks = |segment: PathBuf| memchr::memmem::find_iter(&fs::read(segment).unwrap(), b"seq=").count() as u64;
    let spooled: u64 = segments(&daemon).into_iter().map(marks).sum();
    for file in state_files(&daemon).into_iter().filter(|file| file.extension().is_none_or(|kind| kind != "spool")) {
        File::create(file).unwrap();
    }
    let sent = launch_and_send_more(&mut daemon, sender);
    // What was in the rings at the stop went with the emptied files.
    let counts = daemon.counts("out", &[sent]);
    assert!(counts.delivered == spooled + MORE_THAN_THE_RINGS && counts.is_exact_but_for_losses(), "{counts:?}");
    daemon.wait_for_text("own", "set aside");
}

#[test]
fn changing_the_limit_of_a_used_spool_loses_nothing() {
    for limit in ["64MiB", "1MiB"] {
        let mut daemon = Daemon::start(&with_spool(r#"max_size: "16MiB""#));
        let mut sender = Sender::tcp(daemon.port("in"));
        build_backlog(&daemon, &mut sender, MORE_THAN_THE_RINGS);
        daemon.signal("output", Signal::SIGCONT);
        wait_until("the drain to begin", || usual::file_size(&daemon, "out") > 0);
        build_backlog(&daemon, &mut sender, MORE_THAN_THE_RINGS);
        // What the worker still had to route would meet the new limit, and be dropped.
        daemon.wait_for_status("all to be queued", |status| status.output("out", "routed") == sender.sent().count);
        daemon.stop();

        daemon.set_config(&with_spool(&format!(r#"max_size: "{limit}""#)));
        daemon.launch();
        daemon.expect_exactly("out", &[sender.sent()]);
    }
}

#[test]
fn full_spool_drops_counts_and_announces() {
    let daemon = Daemon::start(&with_spool(r#"max_size: "1MiB""#));
    let mut sender = Sender::tcp(daemon.port("in"));
    build_backlog(&daemon, &mut sender, 2 * MORE_THAN_THE_RINGS);
    daemon.wait_for_status("drops", |status| status.output("out", "dropped") > 0);
    assert!(state_bytes(&daemon) < 1_100_000);

    daemon.signal("output", Signal::SIGCONT);
    let status = daemon.wait_for_status("every message to be written or counted", |status| {
        status.output("out", "written") + status.output("out", "dropped") == sender.sent().count
    });
    let counts = daemon.counts("out", &[sender.sent()]);
    assert!(counts.lost == status.output("out", "dropped") && counts.is_exact_but_for_losses(), "{counts:?}");
    daemon.wait_for_text("own", "dropped");
}

#[test]
fn full_spool_can_hold_back_a_stream_instead() {
    let daemon = Daemon::start(&with_spool(r#"max_size: "1MiB", when_full: Block"#));
    daemon.signal("output", Signal::SIGSTOP);
    let mut sender = Sender::tcp(daemon.port("in"));
    let sending = std::thread::spawn(move || sender.send(2 * MORE_THAN_THE_RINGS));
    wait_until("the spool to fill", || state_bytes(&daemon) > 900_000);
    daemon.wait_for_stderr("holding back");

    daemon.signal("output", Signal::SIGCONT);
    daemon.expect_exactly("out", &[sending.join().unwrap()]);
    assert_eq!(daemon.status().output("out", "dropped"), 0);
}
