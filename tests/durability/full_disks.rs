//! A full disk costs only what has to go on it, and the daemon recovers unaided.

use std::fs::File;
use std::io::Write;
use std::process::Command;

use crate::harness::namespace::{self, Tmpfs};
use crate::harness::usual::{self, LENIENT, MORE_THAN_THE_RINGS};
use crate::harness::{Collector, Daemon, Process, Sender, Signal, find_program, net, procfs, run, signal, skip};

const TWO_DISKS: &str = r#"(
    inputs: {"in": Tcp(listen: "127.0.0.1:$PORT_in")},
    outputs: {
        "small": (from: ["in"], to: File(path: "$DIR/disk/out")),
        "roomy": (from: ["in"], to: File(path: "$DIR/out")),
        "own": (from: ["ringlogd"], to: File(path: "$DIR/own")),
    },
)"#;

fn heap_bytes(daemon: &Daemon) -> u64 {
    procfs::tree(daemon.pid()).into_iter().map(|pid| procfs::memory(pid, "Pss_Anon")).sum()
}

fn complaints(daemon: &Daemon) -> usize {
    daemon.read("own").matches("No space left").count()
}

#[test]
fn full_log_disk_is_reported_once_and_loses_nothing() {
    namespace::private(|| {
        let mut daemon = Daemon::prepare(TWO_DISKS);
        let disk = Tmpfs::mount(daemon.path("disk"), 64 << 20);
        daemon.launch();
        let mut sender = Sender::tcp(daemon.port("in"));
        daemon.expect_exactly("disk/out", &[sender.send(5000)]);

        disk.fill();
        let heap = heap_bytes(&daemon);
        daemon.expect_exactly("out", &[sender.send(100_000)]);
        assert!(daemon.wait_for_text("own", "No space left").contains("disk/out"));
        assert!(heap_bytes(&daemon) < heap + (8 << 20), "20 MB of unwritten lines should not sit in memory");
        let written = daemon.lines("disk/out").len() as u64;
        assert_eq!(daemon.expect_counters("small", [written, 105_000 - written, 0]).state_of("small"), "unreachable");

        disk.free();
        daemon.expect_exactly("disk/out", &[sender.send(1000)]);
        daemon.expect_counters("small", [106_000, 0, 0]);
        daemon.wait_for_status("it to be well", |status| status.state_of("small") == "ok");
        assert_eq!((daemon.lines("disk/out").len(), complaints(&daemon)), (106_000, 1), "{}", daemon.read("own"));
        assert_eq!(daemon.files_in("state/waiting"), Vec::<std::path::PathBuf>::new());
    });
}

#[test]
fn rings_on_a_full_btrfs_go_on_working() {
    if skip::without_program("mkfs.btrfs") {
        return;
    }
    namespace::private(|| {
        let mut daemon = Daemon::prepare(&usual::config("", "Rfc3339"));
        let image = daemon.path("image");
        File::create(&image).unwrap().set_len(192 << 20).unwrap();
        run(Command::new(find_program("mkfs.btrfs").unwrap()).arg(&image)).success();
        std::fs::create_dir(&daemon.run_dir).unwrap();
        if skip::unless(run(Command::new("mount").arg(&image).arg(&daemon.run_dir)).code == 0, "btrfs on a loop device")
        {
            return;
        }
        daemon.launch();
        let (mut sender, mut filler) =
            (Sender::tcp(daemon.port("in")), File::create(daemon.run_dir.join("filler")).unwrap());
        daemon.expect_exactly("out", &[sender.send(MORE_THAN_THE_RINGS)]);
        // A page that has been written out needs a new block when it changes, unless it is exempt.
        for _ in 0..2 {
            nix::unistd::syncfs(&filler).unwrap();
            while filler.write_all(&[1; 4096]).is_ok() {}
        }
        // Lines that come singly make short copies, some of which cross the end of a page.
        for _ in 0..100 {
            daemon.expect_exactly("out", &[sender.send(1)]);
        }
        daemon.expect_exactly("out", &[sender.send(1000)]);
        assert!(daemon.status().processes().iter().all(|process| process.restarts == 0), "{}", daemon.stderr());
        daemon.kill_everything();
        nix::mount::umount2(&daemon.run_dir, nix::mount::MntFlags::MNT_DETACH).unwrap();
    });
}

#[test]
fn stop_saves_only_what_is_undelivered_and_fails_if_it_cannot() {
    namespace::private(|| {
        let relay = |name: &str, select| {
            format!(r#""{name}": (from: ["in"], select: "{select}", to: Tcp(address: "127.0.0.1:$PORT_far"))"#)
        };
        let outputs: Vec<_> =
            (0..10).map(|n| relay(&format!("idle{n}"), "mail.*")).chain([relay("far", "*.*")]).collect();
        let mut daemon = Daemon::prepare(&format!(
            r#"(inputs: {{"in": Tcp(listen: "127.0.0.1:$PORT_in")}}, outputs: {{{}}})"#,
            outputs.join(",")
        ));
        let disk = Tmpfs::mount(&daemon.state_dir, 1 << 20);
        daemon.launch();
        let sent = Sender::tcp(daemon.port("in")).send(1);
        daemon.expect_counters("far", [0, 1, 0]);
        disk.fill();
        signal(daemon.pid(), Signal::SIGTERM);
        assert_eq!(daemon.wait_for_exit().code(), Some(1));
        assert!(daemon.stderr().contains("cannot save the backlog"), "{}", daemon.stderr());

        disk.free();
        daemon.launch();
        daemon.stop();
        daemon.reboot();
        let collector = Collector::tcp(daemon.port("far"));
        daemon.launch();
        collector.expect_exactly(&[sent]);
    });
}

#[test]
fn delivered_spool_is_not_repeated_after_a_stop_on_a_full_disk() {
    namespace::private(|| {
        let mut daemon = Daemon::prepare(&usual::config(usual::LENIENT, "Rfc3339"));
        let disk = Tmpfs::mount(&daemon.state_dir, 64 << 20);
        daemon.launch();
        let mut sender = Sender::tcp(daemon.port("in"));
        usual::build_backlog(&daemon, &mut sender, usual::MORE_THAN_THE_RINGS);
        daemon.expect_counters("out", [0, usual::MORE_THAN_THE_RINGS, 0]);
        // Only the worker would delete the segments.
        daemon.signal("worker", Signal::SIGSTOP);
        daemon.signal("output", Signal::SIGCONT);
        daemon.expect_exactly("out", &[sender.sent()]);
        daemon.expect_counters("out", [usual::MORE_THAN_THE_RINGS, 0, 0]);
        disk.fill();
        daemon.stop();
        daemon.reboot();
        daemon.launch();
        daemon.expect_exactly("out", &[Sender::tcp(daemon.port("in")).continuing(sender).send(1)]);
    });
}

#[test]
fn starts_and_logs_with_a_full_state_disk() {
    namespace::private(|| {
        let mut daemon = Daemon::prepare(&usual::config("", "Rfc3339"));
        let disk = Tmpfs::mount(&daemon.state_dir, 1 << 20);
        disk.fill();
        daemon.launch();
        daemon.expect_exactly("out", &[Sender::tcp(daemon.port("in")).send(1000)]);
        daemon.wait_for_text("own", daemon.state_dir.to_str().unwrap());
        assert!(daemon.status().processes().iter().all(|process| process.restarts == 0));
        daemon.stop();
    });
}

#[test]
fn state_disk_that_fills_under_a_spool_costs_only_counted_drops() {
    namespace::private(|| {
        let mut daemon = Daemon::prepare(&usual::config(LENIENT, "Rfc3339"));
        let _disk = Tmpfs::mount(&daemon.state_dir, 1 << 20);
        daemon.launch();
        let mut sender = Sender::tcp(daemon.port("in"));
        usual::build_backlog(&daemon, &mut sender, 2 * MORE_THAN_THE_RINGS);
        daemon.signal("output", Signal::SIGCONT);

        let status = daemon.wait_for_status("every message to be written or counted", |status| {
            status.output("out", "written") + status.output("out", "dropped") == sender.sent().count
        });
        let counts = daemon.counts("out", &[sender.sent()]);
        assert!(counts.lost > 0 && counts.lost == status.output("out", "dropped"), "{counts:?}");
        assert!(counts.is_exact_but_for_losses(), "{counts:?}");
        assert!(daemon.wait_for_text("own", "spool cannot be written").contains("space"));
        assert!(daemon.lines("own").len() < 20, "{}", daemon.read("own"));
        daemon.wait_for_all("out", &[Sender::tcp(daemon.port("in")).send(100)]);
    });
}

#[test]
fn run_disk_too_small_for_the_rings_is_a_clear_refusal() {
    namespace::private(|| {
        let daemon = Daemon::prepare(&usual::config("", "Rfc3339"));
        let _disk = Tmpfs::mount(&daemon.run_dir, 256 << 10);
        let refusal = run(daemon.command().arg("--foreground"));
        assert!((1..128).contains(&refusal.code), "{refusal:?}");
        assert!(
            refusal.stderr.contains("No space left") && refusal.stderr.contains(&daemon.expand("$DIR/run")),
            "{refusal:?}"
        );
    });
}

#[test]
fn logs_with_a_full_dev_shm() {
    namespace::private(|| {
        let disk = Tmpfs::mount("/dev/shm", 64 << 10);
        disk.fill();
        let daemon = Daemon::prepare(&usual::config("", "Rfc3339"));
        let mut supervisor = Process::spawn(daemon.command().arg("--foreground"), &daemon.path("ringlogd.stderr"));
        net::wait_for_tcp(daemon.port("in"));
        daemon.expect_exactly("out", &[Sender::tcp(daemon.port("in")).send(1000)]);
        assert!(supervisor.terminate().success());
    });
}
