//! Each entry is logged once, whatever happens to the daemon or to journald.

use std::fs;
use std::process::Command;

use super::{config, error_of_input, follower, on_a_private_host};
use crate::harness::namespace::{self, Tmpfs};
use crate::harness::{Daemon, Journald, Load, RINGLOGD, Signal, Tenant, procfs, run, signal, wait_until};

fn wait_for_more(daemon: &Daemon) {
    let size = || fs::metadata(daemon.path("out")).map_or(0, |file| file.len());
    let before = size();
    wait_until("more lines", || size() > before);
}

#[test]
fn kills_reloads_upgrades_and_rotation_under_traffic_repeat_and_lose_nothing() {
    on_a_private_host(|| {
        let journald = Journald::start();
        let mut daemon = Daemon::prepare(&config("rate: (per_second: 0)", "Traditional"));
        daemon.install(RINGLOGD);
        daemon.launch();
        let load = Load::start(journald.sender(), 2000);
        // In /var, a user's entries go to a file of their own, which journalctl merges with the system's.
        let mut user = Tenant::connect(1234, Journald::SYSLOG).unwrap();
        follower(&daemon);
        user.send(100);
        journald.flush();
        let rounds = std::env::var("CHAOS_KILLS").map_or(21, |kills| kills.parse().unwrap());
        for round in 0..rounds {
            user.send(100);
            wait_for_more(&daemon);
            match round % 7 {
                0 => drop(daemon.signal("reader", Signal::SIGKILL)),
                1 => _ = signal(follower(&daemon), Signal::SIGKILL),
                2 => {
                    daemon.kill_everything();
                    daemon.launch();
                }
                3 => {
                    daemon.set_config(&config(&format!("rate: (per_second: 0), tag: \"t{round}\""), "Traditional"));
                    daemon.ctl(&["reload"]).success();
                }
                4 => drop(daemon.ctl(&["upgrade"]).success()),
                5 => journald.rotate(),
                _ => daemon.restart(),
            }
        }
        let sent = [load.finish().sent(), user.send(1)];
        daemon.expect_exactly("out", &sent);
        assert!(!daemon.stderr().contains("is gone from the journal"), "{}", daemon.stderr());
    });
}

#[test]
fn successor_skips_what_was_queued_after_the_bookmark_was_last_written() {
    on_a_private_host(|| {
        let journald = Journald::start();
        let (daemon, mut sender) = (Daemon::start(&config("", "Traditional")), journald.sender());
        daemon.expect_exactly("out", &[sender.send(100)]);
        follower(&daemon);
        let earlier = fs::read(daemon.path("state/bookmarks/journal")).unwrap();
        daemon.expect_exactly("out", &[sender.send(3000)]);
        daemon.signal("reader", Signal::SIGSTOP);
        fs::write(daemon.path("state/bookmarks/journal"), earlier).unwrap();
        daemon.signal("reader", Signal::SIGKILL);
        daemon.expect_exactly("out", &[sender.send(100)]);
    });
}

#[test]
fn entries_in_a_file_that_a_busy_journalctl_has_not_noticed_are_fetched() {
    on_a_private_host(|| {
        let journald = Journald::start();
        journald.flush();
        let daemon = Daemon::start(&config("", "Traditional").replacen('(', r#"(watchdog: "1h", "#, 1));
        let (pid, mut sender) = (follower(&daemon), journald.sender());
        daemon.expect_exactly("out", &[sender.send(1)]);
        daemon.signal("reader", Signal::SIGSTOP);
        sender.send(400);
        // It writes its standard output, whose pipe is full.
        let call = || fs::read_to_string(format!("/proc/{pid}/syscall")).unwrap();
        let writing = format!("{} 0x1 ", nix::libc::SYS_write);
        wait_until("journalctl to block", || call().starts_with(&writing) && procfs::is_asleep(pid));
        let sent = [Tenant::connect(1234, Journald::SYSLOG).unwrap().send(10), sender.send(10)];
        journald.sync();
        daemon.signal("reader", Signal::SIGCONT);
        daemon.expect_exactly("out", &sent);
    });
}

#[test]
fn journalds_restarts_and_its_move_to_var_repeat_and_lose_nothing() {
    on_a_private_host(|| {
        let mut journald = Journald::start();
        let (mut daemon, mut sender) = (Daemon::start(&config("", "Traditional")), journald.sender());
        daemon.expect_exactly("out", &[sender.send(300)]);
        daemon.stop();
        sender.send(300);
        journald.sync();
        // Every entry gets another cursor.
        journald.flush();
        daemon.launch();
        for ending in [Signal::SIGTERM, Signal::SIGKILL] {
            daemon.expect_exactly("out", &[sender.send(300)]);
            sender.send(300);
            journald.restart(ending);
            sender = journald.sender().continuing(sender);
        }
        daemon.expect_exactly("out", &[sender.send(300)]);
        assert!(!daemon.stderr().contains("is gone from the journal"), "{}", daemon.stderr());
    });
}

#[test]
fn entries_of_an_earlier_boot_are_read_and_a_stop_reads_to_the_end() {
    on_a_private_host(|| {
        let mut journald = Journald::start();
        journald.flush();
        let (mut daemon, mut sender) = (Daemon::start(&config("", "Traditional")), journald.sender());
        follower(&daemon);
        sender.send(100);
        journald.sync();
        daemon.stop();
        daemon.counts("out", &[sender.sent()]).assert_exact();
        sender.send(100);
        namespace::bind(
            daemon.write("boot_id", "11111111-2222-4333-8444-555555555555\n"),
            ringlog_config::plan::BOOT_ID,
        );
        journald.restart(Signal::SIGTERM);
        daemon.reboot();
        daemon.launch();
        daemon.expect_exactly("out", &[journald.sender().continuing(sender).send(100)]);
    });
}

#[test]
fn cursor_that_was_vacuumed_is_announced_and_the_missing_entries_are_counted() {
    on_a_private_host(|| {
        let journald = Journald::start();
        let (mut daemon, mut early) = (Daemon::start(&config("", "Traditional")), journald.sender());
        daemon.expect_exactly("out", &[early.send(10)]);
        daemon.stop();
        journald.sender().send(49);
        journald.sync();
        journald.rotate();
        journald.archives().iter().for_each(|file| fs::remove_file(file).unwrap());
        let late = journald.sender().send(10);
        daemon.launch();
        daemon.expect_exactly("out", &[early.sent(), late]);
        daemon.wait_for_stderr("the last entry that was read is gone from the journal, and so are 50 later entries");
        daemon.wait_for_status("the loss to be counted", |status| status.input("journal", "dropped") == 50);
    });
}

#[test]
fn only_the_very_first_start_skips_what_is_there() {
    on_a_private_host(|| {
        let journald = Journald::start();
        journald.sender().send_raw("<13>old: not wanted");
        journald.sync();
        let (mut daemon, mut sender) = (Daemon::start(&config("from_start: false", "Traditional")), journald.sender());
        daemon.kill_everything();
        sender.send(50);
        daemon.launch();
        daemon.expect_exactly("out", &[sender.send(50)]);
        assert_eq!(daemon.lines("out").len(), 100);
    });
}

#[test]
fn first_start_goes_on_after_another_programs_cursor() {
    on_a_private_host(|| {
        let journald = Journald::start();
        journald.sync();
        let mut daemon = Daemon::prepare(&config(r#"cursor_file: "$DIR/cursor""#, "Traditional"));
        run(Command::new("journalctl").arg("--cursor-file").arg(daemon.path("cursor"))).success();
        let mut sender = journald.sender();
        sender.send(50);
        daemon.launch();
        daemon.expect_exactly("out", &[sender.sent()]);
        daemon.restart();
        daemon.expect_exactly("out", &[sender.send(50)]);
        assert_eq!(daemon.lines("out").len(), 100);
    });
}

#[test]
fn full_state_dir_is_reported_and_loses_nothing() {
    on_a_private_host(|| {
        let journald = Journald::start();
        let (mut daemon, mut sender) =
            (Daemon::prepare(&config("from_start: false", "Traditional")), journald.sender());
        let disk = Tmpfs::mount(daemon.path("state"), 1 << 20);
        disk.fill();
        daemon.launch();
        daemon.expect_exactly("out", &[sender.send(100)]);
        assert!(error_of_input(&daemon).unwrap().contains("cannot keep its place in state_dir"));
        daemon.kill_everything();
        sender.send(100);
        daemon.launch();
        daemon.wait_for_all("out", &[sender.send(100)]);
        disk.free();
        wait_until("the bookmark to be written", || sender.send(1).count > 0 && error_of_input(&daemon).is_none());
    });
}

#[test]
fn journalctl_has_no_privileges_and_ends_with_the_daemon() {
    on_a_private_host(|| {
        let _journald = Journald::start();
        let mut daemon = Daemon::start(&config("", "Traditional"));
        let (pid, reader) = (follower(&daemon), daemon.pids("reader")[0]);
        let field = |name| procfs::status_field(pid, name).unwrap();
        let gid = nix::unistd::Group::from_name("systemd-journal").unwrap().unwrap().gid.to_string();
        assert_eq!((field("Uid"), field("Gid")), (procfs::status_field(reader, "Uid").unwrap(), [&*gid; 4].join("\t")));
        assert_eq!(
            ["Groups", "CapPrm", "CapBnd", "NoNewPrivs"].map(field),
            ["", &"0".repeat(16), &"0".repeat(16), "1"]
        );
        assert_eq!(procfs::descriptors(pid).iter().filter(|path| path.starts_with(daemon.dir())).count(), 0);
        signal(daemon.pid(), Signal::SIGKILL);
        daemon.wait_for_exit();
        wait_until("journalctl to end", || !procfs::is_alive(pid));
    });
}
