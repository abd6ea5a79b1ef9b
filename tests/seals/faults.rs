//! Kills, power cuts, full disks and lost indexes cost no line, and `verify` says what is so.

use std::fs;

use super::{Host, config, cut};
use crate::harness::namespace::{self, Tmpfs};
use crate::harness::{Daemon, Load, Sender, Signal, wait_until};

#[test]
fn kills_of_any_process_leave_every_line_proven() {
    let mut host = Host::start(r#"rotate: (size: "1MiB", compress: true)"#);
    let load = Load::start(Sender::tcp(host.port("tcp")), 30_000);
    let mut random = fastrand::Rng::with_seed(5);
    for _ in 0..60 {
        let written = host.status().output("out", "written");
        host.signal(["output", "output", "housekeeping", "worker"][random.usize(..4)], Signal::SIGKILL);
        host.wait_for_status("more lines", |status| status.output("out", "written") > written + 500);
    }
    host.sent = load.finish().sent().count;
    host.wait_for_status("all lines", |status| status.output("out", "written") >= host.sent);
    host.kill_everything();
    host.expect(0, &[]);
    host.launch();
    host.stop();
    host.expect_all_proven();
}

#[test]
fn lines_are_sealed_while_the_daemon_runs_on() {
    let mut host = Host::start("");
    host.log_and_seal(10);
    host.kill_everything();
    host.expect_all_proven();
    host.edit("logs/out", |lines| drop(lines.pop()));
    host.expect(1, &["its end was cut"]);
}

/// 100 sealed lines, and 100 more when the power went.
fn after_power_cut() -> (Host, u64) {
    let mut host = Host::start("");
    host.log_and_seal(100);
    let sealed_index = host.indexes()[0].metadata().unwrap().len();
    host.signal("housekeeping", Signal::SIGSTOP);
    host.log(100);
    host.kill_everything();
    host.reboot();
    (host, sealed_index)
}

#[test]
fn tail_is_reported_as_unsealed_after_a_power_cut_and_is_sealed_at_the_next_start() {
    let (mut host, _) = after_power_cut();
    host.expect(0, &["lines 101 to 200 are an unsealed tail", "100 lines in 1 file proven"]);
    host.launch();
    host.stop();
    host.expect_all_proven();
}

#[test]
fn power_cut_that_costs_the_end_of_a_file_or_of_its_index_is_no_alarm() {
    for loses_text in [true, false] {
        let (mut host, sealed_index) = after_power_cut();
        match loses_text {
            true => cut(&host.path("logs/out"), 1000),
            false => cut(&host.indexes()[0], host.indexes()[0].metadata().unwrap().len() - sealed_index - 50),
        }
        host.expect(2, &["unsealed tail", "100 lines in 1 file proven"]);
        host.launch();
        host.log(100);
        host.stop();
        host.expect(2, &["unsealed tail", "200 lines in 1 file proven"]);
        host.edit("logs/out", |lines| lines[5].push('!'));
        host.expect(1, &["line 6 was edited"]);
    }
}

#[test]
fn lost_or_damaged_index_costs_no_line() {
    let damages: [fn(&Host); 4] = [
        |host| host.shell("rm -r state/index"),
        |host| host.shell("mv state lost"),
        |host| fs::write(&host.indexes()[0], "garbage").unwrap(),
        |host| host.shell("mv state/index lost; touch state/index || true"),
    ];
    for damage in damages {
        let mut host = Host::start("");
        host.log_and_seal(100);
        damage(&host);
        host.log(100);
        host.restart();
        host.log(100);
        host.stop();
        assert_eq!(host.lines("logs/out").len(), 300);
        assert_ne!(host.verify().code, 0);
    }
}

#[test]
fn sealing_goes_on_after_its_directories_are_deleted() {
    let mut host = Host::start("");
    host.log_and_seal(10);
    host.shell("rm -r state/index");
    host.log(10);
    wait_until("a new chain", || host.chains().len() == 2);
    host.stop();
    host.expect(1, &["was deleted", "10 lines in 1 file proven"]);
}

#[test]
fn lines_that_waited_for_a_full_disk_are_indexed_and_proven() {
    namespace::private(|| {
        let daemon = Daemon::prepare(&config("", ""));
        let disk = Tmpfs::mount(daemon.path("logs"), 1 << 20);
        let mut host = Host::launch(daemon);
        host.log(100);
        disk.fill();
        host.send(2000);
        host.wait_for_stderr("its lines wait");
        host.signal("output", Signal::SIGKILL);
        host.restart();
        assert_ne!(host.verify().code, 1);
        disk.free();
        host.wait_for_lines("logs/out", 2100);
        host.stop();
        host.expect_all_proven();
        let index = fs::File::open(&host.indexes()[0]).unwrap();
        let blocks = ringlog_index::Blocks::after(&index, ringlog_index::Header::read(&index).unwrap().1);
        for lines in blocks.map(|block| block.unwrap().read_lines(&index).unwrap()) {
            assert!(lines.all.iter().all(|line| lines.origin(line).is_some_and(|origin| origin.input == "tcp")));
        }
    });
}

#[test]
fn full_state_dir_costs_no_line_and_is_no_alarm() {
    namespace::private(|| {
        let daemon = Daemon::prepare(&config("", ""));
        let disk = Tmpfs::mount(daemon.path("state"), 4 << 20);
        let mut host = Host::launch(daemon);
        host.log_and_seal(100);
        disk.fill();
        host.log(5000);
        host.wait_for_stderr("cannot keep an index");
        host.expect(2, &[]);
        disk.free();
        let size = |host: &Host| host.indexes()[0].metadata().unwrap().len();
        let full = size(&host);
        wait_until("the index to grow", || (host.log(10), size(&host) > full).1);
        host.stop();
        assert_eq!(host.lines("logs/out").len() as u64, host.sent);
        host.expect(2, &["with state_dir full"]);
    });
}

#[test]
fn files_written_while_state_dir_is_full_are_not_taken_for_the_pruned_ones() {
    namespace::private(|| {
        let daemon = Daemon::prepare(&config("", "rotate: (keep: 2)"));
        let disk = Tmpfs::mount(daemon.path("state"), 4 << 20);
        let mut host = Host::launch(daemon);
        host.log_and_seal(100);
        disk.fill();
        for _ in 0..3 {
            host.ctl(&["rotate"]).success();
            host.log(100);
        }
        wait_until("the oldest file to be pruned", || host.files("logs/out.*").len() == 2);
        disk.free();
        host.stop();
        host.expect(2, &["only if the files without an index are the daemon's own"]);
    });
}

#[test]
fn nothing_more_goes_to_a_file_that_another_program_rotates_while_its_disk_is_full() {
    namespace::private(|| {
        let daemon = Daemon::prepare(&config("", ""));
        let disk = Tmpfs::mount(daemon.path("logs"), 1 << 20);
        let mut host = Host::launch(daemon);
        host.log(10);
        disk.fill();
        host.send(1000);
        host.wait_for_stderr("its lines wait");
        host.shell("mv logs/out logs/out.1");
        host.ctl(&["reopen"]).success();
        let rotated = host.read("logs/out.1");
        host.ctl(&["flush"]).success();
        disk.free();
        host.wait_for_text("logs/out", "message 1010");
        host.stop();
        assert_eq!(host.read("logs/out.1"), rotated);
        assert_eq!(rotated.matches('\n').count() + host.lines("logs/out").len(), 1010);
        host.expect(2, &["is incomplete", "1010 lines in 2 files"]);
    });
}
