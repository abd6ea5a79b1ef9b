//! A tailed file's place is kept across reloads, restarts and kills, and is never taken for another file's.

use std::fs;
use std::path::Path;
use std::process::Command;

use super::tailing::{BOTH_WAYS, append, config, open, start};
use crate::harness::namespace::{self, Tmpfs};
use crate::harness::usual::{LENIENT, wait_for_growth};
use crate::harness::{Collector, Daemon, Load, Numbered, Sender, Signal, run, wait_until};

#[test]
fn reloads_with_the_collector_down_read_nothing_again() {
    let relayed = |tag: &str| {
        format!(
            r#"(inputs: {{"app": Tail(path: "$DIR/in/a.log", tag: "{tag}")}},
                outputs: {{"relay": (from: ["app"], to: Tcp(address: "127.0.0.1:$PORT_collector"))}})"#
        )
    };
    let (daemon, mut lines) = (Daemon::start(&relayed("same")), Numbered::default());
    append(&daemon, "in/a.log", lines.lines(10));
    daemon.wait_for_status("the lines to be read", |status| status.input("app", "received") == 10);
    for (earlier, tag) in ["same", "next", "last"].into_iter().enumerate() {
        daemon.set_config(&relayed(tag));
        daemon.hang_up();
        wait_until("the reload", || daemon.stderr().matches("reloaded the config").count() > earlier);
    }
    append(&daemon, "in/a.log", lines.lines(1));
    Collector::tcp(daemon.port("collector")).expect_exactly(&[lines.sent()]);
}

#[test]
fn place_survives_a_reboot_and_a_directory_that_is_late() {
    let (mut daemon, mut lines) = (start("*.log", ""), Numbered::default());
    append(&daemon, "in/a.log", lines.lines(100));
    daemon.wait_for_all("out", &[lines.sent()]);
    daemon.stop();
    daemon.reboot();
    append(&daemon, "in/a.log", lines.lines(100));
    fs::rename(daemon.path("in"), daemon.path("away")).unwrap();
    daemon.launch();
    fs::rename(daemon.path("away"), daemon.path("in")).unwrap();
    daemon.expect_exactly("out", &[lines.sent()]);
}

#[test]
fn only_the_very_first_start_skips_what_is_there() {
    let mut daemon = Daemon::prepare(&config("", "*.log", "from_start: false", "Raw"));
    append(&daemon, "in/a.log", "old\n".repeat(100_000) + "ha");
    daemon.launch();
    daemon.stop();
    append(&daemon, "in/a.log", "lf\n");
    append(&daemon, "in/b.log", "new\n");
    daemon.launch();
    assert_eq!(daemon.wait_for_lines("out", 2), ["half", "new"]);
}

#[test]
fn new_file_on_a_reused_inode_is_read_from_its_start() {
    for keys in BOTH_WAYS {
        let (mut daemon, mut lines) = (start("a.log", keys), Numbered::default());
        for round in 0..9 {
            if round % 3 > 0 {
                daemon.stop();
            }
            // Rewriting in place is the reuse of an inode that every filesystem allows.
            if round % 3 < 2 {
                fs::remove_file(daemon.path("in/a.log")).ok();
            }
            open(&daemon, "in/a.log").set_len(0).unwrap();
            append(&daemon, "in/a.log", lines.lines(2 * round + 1));
            if round % 3 > 0 {
                daemon.launch();
            }
            daemon.expect_exactly("out", &[lines.sent()]);
        }
    }
}

#[test]
fn reader_killed_under_load_loses_and_repeats_nothing() {
    for (settings, keys) in [("", ""), ("model: 4,", r#"record_start: "^<", record_timeout: "100ms""#)] {
        let mut daemon = Daemon::start(&config(settings, "*.log", keys, "Raw"));
        let loads = ["in/a.log", "in/b.log"].map(|name| Load::start(Sender::stream(open(&daemon, name)), 10_000));
        for _ in 0..20 {
            wait_for_growth(&daemon);
            daemon.signal("reader", Signal::SIGKILL);
        }
        for _ in 0..3 {
            wait_for_growth(&daemon);
            daemon.kill_everything();
            daemon.launch();
        }
        let sent = loads.map(|load| load.finish().sent());
        daemon.wait_for_all("out", &sent);
        daemon.stop();
        daemon.counts("out", &sent).assert_exact();
    }
}

#[test]
fn reader_killed_halfway_through_a_batch_finishes_it_once() {
    let mut daemon = start("*.log", "");
    let mut lines = Numbered::default();
    for _ in 0..3 {
        daemon.signal("worker", Signal::SIGSTOP);
        let mut received = daemon.status().input("app", "received");
        let before = received;
        append(&daemon, "in/a.log", lines.lines(40_000));
        daemon.wait_for_status("the reader to stand before a full ring", |status| {
            let earlier = std::mem::replace(&mut received, status.input("app", "received"));
            earlier == received && received > before
        });
        daemon.signal("reader", Signal::SIGKILL);
        daemon.signal("worker", Signal::SIGCONT);
        daemon.expect_exactly("out", &[lines.sent()]);
    }
    daemon.stop();
    daemon.counts("out", &[lines.sent()]).assert_exact();
}

#[test]
fn killed_readers_successor_finishes_files_that_were_rotated_away() {
    for keys in BOTH_WAYS {
        let (daemon, mut lines) = (start("a.log", keys), Numbered::default());
        append(&daemon, "in/a.log", lines.lines(1));
        for _ in 0..5 {
            daemon.expect_exactly("out", &[lines.sent()]);
            daemon.signal("reader", Signal::SIGSTOP);
            append(&daemon, "in/a.log", lines.lines(3000));
            fs::remove_file(daemon.path("in/a.log")).unwrap();
            append(&daemon, "in/a.log", lines.lines(1));
            daemon.signal("reader", Signal::SIGKILL);
        }
        daemon.expect_exactly("out", &[lines.sent()]);
    }
}

type Damage = fn(&Path);

/// Each with whether it leaves something to set aside.
pub const DAMAGES: [(Damage, bool); 7] = [
    (|path| fs::remove_file(path).unwrap(), false),
    (|path| fs::write(path, "").unwrap(), false),
    (|path| edit(path, |bytes| bytes.truncate(100)), true),
    (|path| edit(path, |bytes| bytes.chunks_mut(128).for_each(|copy| copy[62] ^= 1)), true),
    (|path| edit(path, |bytes| bytes.chunks_mut(128).for_each(|copy| copy[7] = b'9')), true),
    (|path| edit(path, |bytes| bytes.fill(0)), true),
    (|path| fs::remove_file(path).and_then(|()| fs::create_dir(path)).unwrap(), true),
];

fn edit(path: &Path, change: fn(&mut Vec<u8>)) {
    let mut bytes = fs::read(path).unwrap();
    change(&mut bytes);
    fs::write(path, bytes).unwrap();
}

pub fn set_aside(daemon: &Daemon) -> usize {
    let names = fs::read_dir(daemon.path("state/bookmarks")).unwrap().map(|entry| entry.unwrap().file_name());
    names.filter(|name| name.to_string_lossy().contains(".unreadable.")).count()
}

#[test]
fn damaged_bookmark_is_announced_set_aside_and_skips_nothing() {
    let at_a_slot: Damage = |path| edit(path, |bytes| bytes.truncate(256));
    for (damage, leaves_a_file) in DAMAGES.into_iter().chain([(at_a_slot, true)]) {
        let mut daemon = start("*.log", "from_start: false");
        append(&daemon, "in/a.log", "one\n");
        daemon.wait_for_lines("out", 1);
        daemon.stop();
        assert!(!daemon.stderr().contains("bookmark"));
        damage(&daemon.path("state/bookmarks/app"));
        append(&daemon, "in/a.log", "two\n");
        daemon.launch();
        daemon.wait_for_stderr("so messages may be repeated");
        daemon.wait_for_lines("out", 3);
        daemon.restart();
        append(&daemon, "in/a.log", "three\n");
        assert_eq!(daemon.wait_for_lines("out", 4), ["one", "one", "two", "three"]);
        assert_eq!(daemon.stderr().matches("may be repeated").count(), 1);
        assert_eq!(set_aside(&daemon), usize::from(leaves_a_file));
    }
}

#[test]
fn bookmark_that_is_damaged_while_in_use_is_written_again_at_the_stop() {
    for (damage, _) in DAMAGES {
        let mut daemon = start("*.log", "from_start: false");
        append(&daemon, "in/a.log", "one\n");
        daemon.wait_for_lines("out", 1);
        damage(&daemon.path("state/bookmarks/app"));
        daemon.stop();
        daemon.wait_for_stderr("is written again");
        append(&daemon, "in/a.log", "two\n");
        daemon.launch();
        assert_eq!(daemon.wait_for_lines("out", 2), ["one", "two"]);
    }
}

#[test]
fn deleted_bookmark_is_written_again_unasked_so_a_kill_repeats_nothing() {
    let daemon = start("*.log", "");
    append(&daemon, "in/a.log", "one\n");
    daemon.wait_for_lines("out", 1);
    fs::remove_dir_all(daemon.path("state/bookmarks")).unwrap();
    wait_until("the bookmark", || !daemon.read("state/bookmarks/app").is_empty());
    daemon.signal("reader", Signal::SIGKILL);
    append(&daemon, "in/a.log", "two\n");
    assert_eq!(daemon.wait_for_lines("out", 2), ["one", "two"]);
}

#[test]
fn place_is_carried_into_a_state_dir_that_is_mounted_late() {
    namespace::private(|| {
        let daemon = start("*.log", "from_start: false");
        append(&daemon, "in/a.log", "one\n");
        daemon.wait_for_lines("out", 1);
        let _disk = Tmpfs::mount(daemon.path("state"), 1 << 20);
        wait_until("the bookmark", || !daemon.read("state/bookmarks/app").is_empty());
        daemon.signal("reader", Signal::SIGKILL);
        append(&daemon, "in/a.log", "two\n");
        assert_eq!(daemon.wait_for_lines("out", 2), ["one", "two"]);
    });
}

#[test]
fn bookmark_on_a_read_only_disk_is_still_used() {
    namespace::private(|| {
        let mut daemon = Daemon::prepare(&config("", "*.log", "from_start: false", "Raw"));
        let _disk = Tmpfs::mount(daemon.path("state/bookmarks"), 1 << 20);
        append(&daemon, "in/a.log", "old\n");
        daemon.launch();
        daemon.stop();
        run(Command::new("mount").args(["-o", "remount,ro"]).arg(daemon.path("state/bookmarks"))).success();
        append(&daemon, "in/a.log", "new\n");
        daemon.launch();
        assert!(daemon.wait_for_stderr("cannot keep its place").contains("Read-only"));
        assert_eq!(daemon.wait_for_lines("out", 1), ["new"]);
    });
}

#[test]
fn full_state_disk_is_announced_and_reading_goes_on() {
    namespace::private(|| {
        let mut daemon = Daemon::prepare(&config(LENIENT, "*.log", "", "Raw"));
        let disk = Tmpfs::mount(daemon.path("state"), 1 << 20);
        disk.fill();
        daemon.launch();
        append(&daemon, "in/a.log", "one\ntwo\n");
        assert_eq!(daemon.wait_for_lines("out", 2), ["one", "two"]);
        daemon.wait_for_stderr("cannot keep its place");
        daemon.wait_for_status("the error", |status| status.json["inputs"]["app"]["error"].is_string());
        disk.free();
        daemon.restart();
        append(&daemon, "in/a.log", "three\n");
        assert_eq!(daemon.wait_for_lines("out", 3), ["one", "two", "three"]);
    });
}
