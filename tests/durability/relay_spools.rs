//! What a relay's backlog outlasts while its collector is away.

use std::fs::File;
use std::path::PathBuf;

use crate::harness::relaying::{TCP, config, reload, send_through, sender, wait_until_settled};
use crate::harness::usual::MORE_THAN_THE_RINGS;
use crate::harness::{Collector, Daemon, Sender, SequenceChecker, wait_until};

fn with_spool(keys: &str) -> String {
    config(&format!("{TCP}, spool: ({keys})"))
}

/// The relay's, oldest first.
fn segments(daemon: &Daemon) -> Vec<PathBuf> {
    let is_the_relays =
        |file: &PathBuf| file.parent().unwrap().file_name().unwrap().to_str().unwrap().contains("relay");
    let files = daemon.files_in("state").into_iter();
    files.filter(|file| file.extension().is_some_and(|kind| kind == "spool") && is_the_relays(file)).collect()
}

fn spooled_bytes(daemon: &Daemon) -> u64 {
    segments(daemon).iter().filter_map(|file| file.metadata().ok()).map(|file| file.len()).sum()
}

fn with_backlog(config: &str, count: u64) -> (Daemon, Sender) {
    let daemon = Daemon::start(config);
    let mut sender = sender(&daemon);
    send_through(&daemon, &mut sender, count);
    (daemon, sender)
}

#[test]
fn backlog_survives_a_clean_reboot_ahead_of_newer_messages() {
    for count in [50, MORE_THAN_THE_RINGS] {
        let (mut daemon, earlier) = with_backlog(&config(TCP), count);
        daemon.stop();
        daemon.reboot();
        let collector = Collector::tcp(daemon.port("far"));
        daemon.launch();
        collector.expect_exactly(&[sender(&daemon).continuing(earlier).send(50)]);
    }
}

#[test]
fn partly_drained_spool_keeps_its_order_when_a_reload_changes_its_limit() {
    for limit in ["64MiB", "1MiB"] {
        let (daemon, mut sender) = with_backlog(&with_spool(r#"max_size: "32MiB""#), MORE_THAN_THE_RINGS);
        // It takes what its socket holds, and no more for now.
        let collector = Collector::tcp(daemon.port("far"));
        collector.stall();
        wait_until_settled(&daemon, 1);
        let sent = send_through(&daemon, &mut sender, MORE_THAN_THE_RINGS);
        reload(&daemon, &with_spool(&format!(r#"max_size: "{limit}""#)));
        collector.resume();
        collector.expect_exactly(&[sent]);
    }
}

#[test]
fn torn_tail_costs_one_frame_and_is_reported() {
    let (mut daemon, earlier) = with_backlog(&config(TCP), MORE_THAN_THE_RINGS);
    daemon.kill_everything();
    let torn = File::options().write(true).open(segments(&daemon).pop().unwrap()).unwrap();
    torn.set_len(torn.metadata().unwrap().len() - 40).unwrap();
    daemon.launch();
    let sent = sender(&daemon).continuing(earlier).send(5000);

    let collector = Collector::tcp(daemon.port("far"));
    wait_until("the last message", || {
        let mut checker = SequenceChecker::default();
        collector.add_to(&mut checker);
        checker.missing(sent).last() != Some(&(sent.count - 1))
    });
    let counts = collector.counts(&[sent]);
    assert!((1..1000).contains(&counts.lost) && counts.is_exact_but_for_losses(), "{counts:?}");
    daemon.wait_for_stderr("torn");
}

#[test]
fn removed_outputs_spool_is_kept_and_reported_and_sent_when_it_returns() {
    let (daemon, sender) = with_backlog(&config(TCP), MORE_THAN_THE_RINGS);
    let without: Vec<_> = config(TCP).lines().filter(|line| !line.contains("relay")).map(str::to_owned).collect();
    reload(&daemon, &without.join("\n"));
    assert!(daemon.wait_for_stderr("keeping queue").contains("relay"));
    assert!(spooled_bytes(&daemon) > 0);

    let collector = Collector::tcp(daemon.port("far"));
    reload(&daemon, &config(TCP));
    collector.expect_exactly(&[sender.sent()]);
}

#[test]
fn backlog_keeps_its_order_across_reloads_that_replace_its_queue() {
    let (daemon, mut sender) = with_backlog(&config(TCP), MORE_THAN_THE_RINGS);
    for ring_size in [7500 << 10, 10_000 << 10] {
        reload(&daemon, &config(&format!("{TCP}, ring_size: {ring_size}")));
        send_through(&daemon, &mut sender, 5000);
    }
    Collector::tcp(daemon.port("far")).expect_exactly(&[sender.sent()]);
}

#[test]
fn full_spool_drops_and_counts_while_the_file_gets_everything() {
    let (daemon, sender) = with_backlog(&with_spool(r#"max_size: "1MiB""#), 2 * MORE_THAN_THE_RINGS);
    let collector = Collector::tcp(daemon.port("far"));
    let status = daemon.wait_for_status("every message to be sent or counted", |status| {
        status.output("relay", "written") + status.output("relay", "dropped") == sender.sent().count
    });
    collector.wait_for_lines(status.output("relay", "written") as usize);
    let counts = collector.counts(&[sender.sent()]);
    assert!(counts.lost > 0 && counts.lost == status.output("relay", "dropped"), "{counts:?}");
    assert!(counts.is_exact_but_for_losses(), "{counts:?}");
    daemon.wait_for_stderr("dropped");
}

#[test]
fn full_spool_can_hold_the_sender_back_until_the_collector_returns() {
    let daemon = Daemon::start(&with_spool(r#"max_size: "1MiB", when_full: Block"#));
    let mut sender = sender(&daemon);
    let sending = std::thread::spawn(move || sender.send(2 * MORE_THAN_THE_RINGS));
    wait_until("the spool to fill", || spooled_bytes(&daemon) > 900_000);
    daemon.wait_for_stderr("holding back");
    let collector = Collector::tcp(daemon.port("far"));
    collector.expect_exactly(&[sending.join().unwrap()]);
}
