//! What a log file's path or `state_dir` leads to changes under a running daemon, which notices unasked.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use nix::mount::{MntFlags, MsFlags, mount, umount2};

use crate::harness::namespace::{self, Tmpfs};
use crate::harness::{Collector, Daemon, Sender, procfs, skip, usual, wait_until};

const CONFIG: &str = r#"(
    defaults: (ring_size: "256KiB"),
    inputs: {"in": Tcp(listen: "127.0.0.1:$PORT_in")},
    outputs: {
        "out": (from: ["in"], to: File(path: "$DIR/data/log/{host}")),
        "far": (from: ["in"], to: Tcp(address: "127.0.0.1:$PORT_far")),
    },
)"#;
const MORE_THAN_THE_RINGS: u64 = 6000;

fn line(host: &str) -> String {
    format!("<13>Mar  4 09:15:02 {host} app: text\n")
}

fn wait_for_lines_to_reach(daemon: &Daemon, name: &str) {
    let mut sender = Sender::tcp(daemon.port("in"));
    wait_until(&format!("lines to reach {name}"), || {
        sender.send_raw(line("host"));
        !daemon.read(name).is_empty()
    });
}

#[test]
fn run_dir_can_be_on_a_filesystem_without_fallocate() {
    namespace::private(|| {
        let mut daemon = Daemon::prepare(&usual::config("", "Rfc3339"));
        let run_dir = daemon.path("run");
        fs::create_dir_all(&run_dir).unwrap();
        mount(Some("ramfs"), &run_dir, Some("ramfs"), MsFlags::empty(), Some("mode=755")).unwrap();
        daemon.launch();
        daemon.expect_exactly("out", &[Sender::unix(daemon.path("log.sock")).send(100)]);
        assert!(daemon.path("run/queues").is_dir());
        umount2(&run_dir, MntFlags::MNT_DETACH).unwrap();
    });
}

#[test]
fn lines_follow_a_late_mount_even_where_the_output_cannot_see_the_path() {
    namespace::private(|| {
        for mode in [0o755, 0o700] {
            let mut daemon = Daemon::prepare(CONFIG);
            fs::create_dir(daemon.path("data")).unwrap();
            fs::set_permissions(daemon.path("data"), PermissionsExt::from_mode(mode)).unwrap();
            daemon.launch();
            wait_for_lines_to_reach(&daemon, "data/log/host");
            let _disk = Tmpfs::mount(daemon.path("data"), 8 << 20);
            wait_for_lines_to_reach(&daemon, "data/log/host");
        }
    });
}

#[test]
fn lines_follow_a_link_that_is_pointed_elsewhere() {
    let mut daemon = Daemon::prepare(CONFIG);
    ["old", "new"].iter().for_each(|name| fs::create_dir(daemon.path(name)).unwrap());
    symlink("old", daemon.path("data")).unwrap();
    daemon.launch();
    wait_for_lines_to_reach(&daemon, "old/log/host");
    symlink("new", daemon.path("link")).and_then(|()| fs::rename(daemon.path("link"), daemon.path("data"))).unwrap();
    wait_for_lines_to_reach(&daemon, "new/log/host");
}

#[test]
fn deleted_file_that_takes_no_more_lines_is_closed() {
    if skip::without_root() {
        return;
    }
    let daemon = Daemon::start(CONFIG);
    wait_for_lines_to_reach(&daemon, "data/log/host");
    daemon.wait_for_status("the last line", |status| status.output("out", "queued") == 0);
    fs::remove_file(daemon.path("data/log/host")).unwrap();
    let held = || daemon.pids("output").into_iter().flat_map(procfs::descriptors);
    wait_until("it to be closed", || !held().any(|file| file.to_string_lossy().ends_with("host (deleted)")));
}

#[test]
fn deleted_spools_are_made_again_with_no_line_or_connection_lost() {
    for deleted in ["state/spool", "state"] {
        let daemon = Daemon::start(CONFIG);
        let mut sender = Sender::tcp(daemon.port("in"));
        sender.send(1);
        fs::remove_dir_all(daemon.path(deleted)).unwrap();
        let sent = sender.send(MORE_THAN_THE_RINGS);
        daemon.expect_counters("far", [0, sent.count, 0]);
        let collector = Collector::tcp(daemon.port("far"));
        daemon.ctl(&["flush"]).success();
        collector.expect_exactly(&[sender.send(1)]);
    }
}

#[test]
fn state_dir_that_is_mounted_late_gets_the_spools_and_has_its_own_delivered() {
    namespace::private(|| {
        let mut daemon = Daemon::prepare(CONFIG);
        let (partition, state_dir) = (daemon.path("partition"), daemon.state_dir.clone());
        let mut sent = Vec::new();
        for directory in [&partition, &state_dir] {
            daemon.state_dir = directory.clone();
            daemon.launch();
            sent.push(Sender::tcp(daemon.port("in")).send(MORE_THAN_THE_RINGS));
            daemon.expect_counters("far", [0, MORE_THAN_THE_RINGS, 0]);
            if *directory == partition {
                daemon.stop();
            }
        }
        namespace::bind(&partition, &state_dir);
        daemon.wait_for_stderr("mounted over");
        daemon.expect_counters("far", [0, 2 * MORE_THAN_THE_RINGS, 0]);
        daemon.stop();
        daemon.reboot();
        let collector = Collector::tcp(daemon.port("far"));
        daemon.launch();
        collector.expect_exactly(&sent);
        daemon.stop();
        nix::mount::umount(&state_dir).unwrap();
    });
}

#[test]
fn read_only_state_dir_has_its_backlog_delivered_once_and_is_used_when_it_can_be() {
    namespace::private(|| {
        let mut daemon = Daemon::prepare(CONFIG);
        let disk = Tmpfs::mount(&daemon.state_dir, 32 << 20);
        daemon.launch();
        let early = Sender::tcp(daemon.port("in")).send(10);
        daemon.stop();
        disk.set_read_only(true);
        let mut collector = Collector::tcp(daemon.port("far"));
        daemon.launch();
        daemon.expect_counters("far", [10, 0, 0]);
        daemon.restart();
        daemon.expect_counters("far", [0, 0, 0]);
        collector.expect_exactly(&[early]);

        drop(collector);
        disk.set_read_only(false);
        daemon.wait_for_stderr("writable again");
        let late = Sender::tcp(daemon.port("in")).send(MORE_THAN_THE_RINGS);
        daemon.expect_counters("far", [0, late.count, 0]);
        daemon.restart();
        collector = Collector::tcp(daemon.port("far"));
        daemon.ctl(&["flush"]).success();
        collector.expect_exactly(&[late]);
    });
}
