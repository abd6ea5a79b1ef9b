//! A full disk costs only what has to go on it, and the daemon recovers unaided.

use crate::harness::namespace::{self, Tmpfs};
use crate::harness::{Daemon, Process, Sender, Signal, net, procfs, run, wait_until};
use crate::usual::{self, LENIENT, MORE_THAN_THE_RINGS};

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
fn full_log_disk_is_reported_once_and_writing_resumes_on_a_fresh_line() {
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

        let size = usual::file_size(&daemon, "disk/out");
        disk.free();
        wait_until("writing to resume", || {
            sender.send(1);
            usual::file_size(&daemon, "disk/out") > size
        });
        let sent = [sender.send(1000)];
        let status = daemon.wait_for_status("every line to be written or counted", |status| {
            status.output("small", "written") + status.output("small", "dropped") == sent[0].count
        });
        let tally = daemon.tally("disk/out", &sent);
        assert_eq!(tally.lost, status.output("small", "dropped"), "{tally:?}");
        // The line that met the end of the disk may stay a stump.
        assert!(tally.damaged + tally.other_lines <= 1 && tally.repeated + tally.reordered == 0, "{tally:?}");
        assert_eq!(complaints(&daemon), 1, "{}", daemon.read("own"));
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
        let tally = daemon.tally("out", &[sender.sent()]);
        assert!(tally.lost > 0 && tally.lost == status.output("out", "dropped"), "{tally:?}");
        assert!(tally.is_exact_but_for_losses(), "{tally:?}");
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
