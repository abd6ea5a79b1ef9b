//! Lines whose file cannot be written wait for it, in order, and hold up no other file.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use crate::harness::namespace::{self, Tmpfs};
use crate::harness::{Daemon, Load, Sender, SequenceChecker, Signal, signal, wait_until};

/// Both files are in one process. `$DIR/blocked` starts as a plain file, so nothing below it can be opened.
fn config(settings: &str, path: &str) -> String {
    format!(
        r#"({settings} inputs: {{"in": Tcp(listen: "127.0.0.1:$PORT_in")}},
            outputs: {{
                "stuck": (from: ["in"], to: File(path: "$DIR/{path}"), pool: "files"),
                "fine": (from: ["in"], to: File(path: "$DIR/fine"), pool: "files"),
            }})"#
    )
}

fn start_blocked(settings: &str) -> (Daemon, Sender) {
    let mut daemon = Daemon::prepare(&config(settings, "blocked/out"));
    daemon.write("blocked", "");
    daemon.launch();
    let sender = Sender::tcp(daemon.port("in"));
    (daemon, sender)
}

fn unblock(daemon: &Daemon) {
    fs::remove_file(daemon.path("blocked")).unwrap();
}

#[test]
fn lines_wait_through_a_stop_and_a_reboot_in_every_model() {
    for model in [1, 3, 6] {
        let (mut daemon, mut sender) = start_blocked(&format!("model: {model},"));
        daemon.expect_exactly("fine", &[sender.send(3000)]);
        assert_eq!(daemon.expect_counters("stuck", [0, 3000, 0]).state_of("stuck"), "unreachable");
        daemon.stop();
        daemon.reboot();
        daemon.launch();
        daemon.expect_counters("stuck", [0, 3000, 0]);
        let sent = Sender::tcp(daemon.port("in")).continuing(sender).send(1000);
        unblock(&daemon);
        daemon.expect_exactly("blocked/out", &[sent]);
        daemon.expect_counters("stuck", [4000, 0, 0]);
    }
}

#[test]
fn lines_follow_their_output_to_another_path_and_wait_for_one_that_is_removed() {
    let (daemon, mut sender) = start_blocked("");
    daemon.expect_exactly("fine", &[sender.send(1000)]);
    daemon.set_config(&config("", "blocked/out").replace(r#""stuck": (from"#, r#"// (from"#));
    daemon.ctl(&["reload"]).success();
    daemon.wait_for_stderr("keeping the lines that wait for stuck");
    assert!(daemon.ctl(&["spool", "list"]).success().contains("waiting/stuck"));
    assert_eq!(daemon.ctl(&["spool", "cat", "stuck"]).success(), daemon.read("fine"));

    daemon.set_config(&config("", "elsewhere"));
    daemon.ctl(&["reload"]).success();
    daemon.expect_exactly("elsewhere", &[sender.send(1000)]);
    daemon.expect_counters("stuck", [2000, 0, 0]);
}

#[test]
fn lines_past_the_spools_size_are_dropped_and_counted_and_the_rest_can_be_discarded() {
    let (daemon, mut sender) = start_blocked(r#"spool: (max_size: "1MiB"),"#);
    (0..20).for_each(|_| daemon.expect_exactly("fine", &[sender.send(500)]));
    let status = daemon.wait_for_status("the counters to balance", |status| {
        status.balanced_counters("stuck").is_some_and(|b| b[1] + b[2] == 10_000)
    });
    let waiting = status.output("stuck", "queued");
    assert!((3000..6000).contains(&waiting) && status.state_of("stuck") == "failing", "{}", status.json);
    assert_eq!(daemon.ctl(&["spool", "drop", "stuck"]).success(), format!("dropped {waiting} records for stuck\n"));
    daemon.expect_counters("stuck", [0, 0, 10_000]);
}

#[test]
fn hold_keeps_every_line_even_through_a_reload() {
    let settings = r#"spool: (max_size: "256KiB", when_full: Block), defaults: (ring_size: "256KiB"),"#;
    let (daemon, mut sender) = start_blocked(settings);
    let sending = std::thread::spawn(move || sender.send(20_000));
    daemon.wait_for_stderr("holding back");
    daemon.set_config(&config(&settings.replace("1024", "2048"), "blocked/out"));
    daemon.ctl(&["reload"]).success();
    unblock(&daemon);
    let sent = [sending.join().unwrap()];
    daemon.expect_exactly("blocked/out", &sent);
    daemon.expect_exactly("fine", &sent);
    daemon.expect_counters("stuck", [20_000, 0, 0]);
}

#[test]
fn kills_while_a_disk_fills_and_empties_lose_and_repeat_nothing() {
    namespace::private(|| {
        let mut daemon = Daemon::prepare(&config("", "disk/out"));
        let disk = Tmpfs::mount(daemon.path("disk"), 256 << 20);
        daemon.launch();
        let load = Load::start(Sender::tcp(daemon.port("in")), 20_000);
        for _ in 0..4 {
            for (change, state) in [(Tmpfs::fill as fn(&Tmpfs), "unreachable"), (Tmpfs::free, "ok")] {
                change(&disk);
                (0..5).for_each(|_| {
                    let before = daemon.status().output("fine", "written");
                    daemon.wait_for_status("more lines", |status| status.output("fine", "written") > before);
                    daemon.signal("output", Signal::SIGKILL);
                });
                daemon.wait_for_status(state, |status| status.state_of("stuck") == state);
            }
        }
        let sent = load.finish().sent();
        daemon.expect_exactly("disk/out", &[sent]);
        assert_eq!(daemon.lines("disk/out").len() as u64, sent.count);
        daemon.expect_counters("stuck", [sent.count, 0, 0]);
    });
}

#[test]
fn one_full_disk_under_a_path_with_fields_holds_up_no_other_file() {
    namespace::private(|| {
        let mut daemon = Daemon::prepare(&config("", "hosts/{host}/out"));
        let disk = Tmpfs::mount(daemon.path("hosts/full"), 8 << 20);
        disk.fill();
        daemon.launch();
        let send =
            |host| Sender::tcp(daemon.port("in")).with_header(&format!("<13>Mar  4 09:15:02 {host} app: ")).send(2000);
        let (first, second) = (send("full"), send("other"));
        daemon.expect_exactly("hosts/other/out", &[second]);
        assert_eq!(daemon.expect_counters("stuck", [2000, 2000, 0]).state_of("stuck"), "unreachable");
        disk.free();
        daemon.expect_exactly("hosts/full/out", &[first]);
        daemon.wait_for_status("it to be well", |status| status.state_of("stuck") == "ok");
    });
}

#[test]
fn torn_line_is_written_whole_to_the_file_that_replaces_a_deleted_one() {
    namespace::private(|| {
        let mut daemon = Daemon::prepare(&config("", "disk/out"));
        let _disk = Tmpfs::mount(daemon.path("disk"), 1 << 20);
        daemon.launch();
        let sent = Sender::tcp(daemon.port("in")).send(6000);
        daemon.expect_exactly("fine", &[sent]);
        daemon.wait_for_stderr("No space left");
        let mut checker = SequenceChecker::default();
        checker.add_lines(daemon.read("disk/out").as_bytes());
        fs::remove_file(daemon.path("disk/out")).unwrap();
        wait_until("the rest", || {
            checker.follow(&daemon.path("disk/out"));
            checker.counts(&[sent]).lost == 0
        });
        assert!(checker.counts(&[sent]).is_exact() && checker.counts(&[sent]).other_lines == 0);
    });
}

#[test]
fn queue_keeps_the_lines_when_logs_and_state_share_one_full_disk() {
    namespace::private(|| {
        let mut daemon = Daemon::prepare(&config("", "disk/out").replace("$DIR/fine", "$DIR/disk/fine"));
        let disk = Tmpfs::mount(daemon.path("disk"), 32 << 20);
        daemon.state_dir = daemon.path("disk/state");
        daemon.launch();
        disk.fill();
        let sent = Sender::tcp(daemon.port("in")).send(5000);
        daemon.wait_for_stderr("no more lines can wait in state_dir");
        daemon.ctl(&["restart", "output.files"]);
        disk.free();
        daemon.expect_exactly("disk/out", &[sent]);
        daemon.expect_exactly("disk/fine", &[sent]);
        daemon.expect_counters("stuck", [5000, 0, 0]);
    });
}

#[test]
fn more_files_than_descriptors_lose_nothing() {
    let mut daemon = Daemon::prepare(&config("", "hosts/{host}").replace(r#"{host}")"#, r#"{host}", max_open: 2000)"#));
    daemon.wrapper = ["prlimit", "--nofile=200"].map(String::from).into();
    if crate::harness::skip::without_program("prlimit") {
        return;
    }
    daemon.launch();
    let lines: String = (0..600).map(|n| format!("<13>Mar  4 09:15:02 h{} app: text\n", n % 300)).collect();
    Sender::tcp(daemon.port("in")).send_raw(lines);
    assert_eq!(
        daemon.expect_counters("stuck", [600, 0, 0]).json["outputs"]["stuck"]["last_error"],
        serde_json::Value::Null
    );
    assert!((0..300).all(|n| daemon.lines(&format!("hosts/h{n}")).len() == 2));
}

#[test]
fn line_that_a_template_makes_larger_than_the_journal_is_written_whole() {
    let template = r#"format: Template("[\"{msg:json}\",\"{raw:json}\"]"), pool"#;
    let daemon = Daemon::start(&config("", "out").replacen("pool", template, 1));
    let text = "\x01".repeat(60_000);
    Sender::tcp(daemon.port("in"))
        .send_raw(format!("<14>1 - h a - - - before\n<14>1 - h a - - - {text}\n<14>1 - h a - - - after\n"));
    let lines = daemon.wait_for_json("out", 3);
    assert_eq!(Vec::from_iter(lines.iter().map(|line| line[0].as_str().unwrap())), ["before", &text, "after"]);
    daemon.expect_counters("stuck", [3, 0, 0]);
}

#[test]
fn lines_outlive_the_deletion_of_their_files_and_follow_a_late_mount() {
    namespace::private(|| {
        let (mut daemon, mut sender) = start_blocked("");
        sender.send(1000);
        daemon.expect_counters("stuck", [0, 1000, 0]);
        daemon.expect_counters("fine", [1000, 0, 0]);
        fs::remove_dir_all(daemon.path("state/waiting")).unwrap();
        daemon.stop();

        let partition = daemon.path("partition");
        fs::rename(&daemon.state_dir, &partition).unwrap();
        daemon.launch();
        let sent = Sender::tcp(daemon.port("in")).continuing(sender).send(1000);
        daemon.expect_counters("fine", [1000, 0, 0]);
        namespace::bind(&partition, &daemon.state_dir);
        daemon.expect_counters("stuck", [0, 2000, 0]);
        unblock(&daemon);
        daemon.expect_exactly("blocked/out", &[sent]);
        daemon.expect_counters("stuck", [2000, 0, 0]);
        daemon.stop();
        nix::mount::umount(&daemon.state_dir).unwrap();
    });
}

#[test]
fn outputs_change_their_pools_exactly_while_both_disks_are_full() {
    namespace::private(|| {
        let in_pools = |pools: [&str; 2]| {
            let config = config("spool: (when_full: Block),", "disk/out");
            pools.iter().fold(config, |config, pool| config.replacen(r#""files""#, &format!("{pool:?}"), 1))
        };
        let mut daemon = Daemon::prepare(&in_pools(["one", "one"]));
        let disks = ["disk", "state"].map(|name| Tmpfs::mount(daemon.path(name), 16 << 20));
        daemon.launch();
        let mut sender = Sender::tcp(daemon.port("in"));
        daemon.expect_exactly("disk/out", &[sender.send(100)]);
        disks.iter().for_each(Tmpfs::fill);
        for pools in [["two", "one"], ["one", "two"], ["three", "three"], ["one", "one"], ["two", "one"]] {
            let count = sender.send(1000).count;
            daemon.wait_for_status("them to be queued", |status| status.output("stuck", "routed") == count);
            daemon.set_config(&in_pools(pools));
            daemon.ctl(&["reload"]).success();
        }
        assert!(!daemon.stderr().contains("/out again"), "{}", daemon.stderr());
        assert_eq!(daemon.status().json["damaged_files"], 0, "{}", daemon.stderr());
        disks[1].free();
        daemon.stop();
        daemon.reboot();
        disks[0].free();
        daemon.launch();
        ["disk/out", "fine"].iter().for_each(|name| daemon.expect_exactly(name, &[sender.sent()]));
    });
}

fn erase_frames_and_kill_the_output(daemon: &Daemon) {
    daemon.signal("output", Signal::SIGSTOP);
    let is_ring = |file: &PathBuf| file.to_string_lossy().contains("+output.") && file.extension().unwrap() == "ring";
    let ring = daemon.files_in("run/queues").into_iter().find(is_ring).unwrap();
    // A page, and a line of counts for each of the two outputs.
    let frames = 4096 + 2 * 64;
    let zeros = vec![0; (ring.metadata().unwrap().len() - frames) as usize];
    File::options().write(true).open(ring).unwrap().write_all_at(&zeros, frames).unwrap();
    daemon.signal("output", Signal::SIGKILL);
}

#[test]
fn lines_that_the_journal_saves_are_not_counted_as_lost_with_their_frames() {
    let (daemon, mut sender) = start_blocked(r#"spool: (max_size: "64KiB", when_full: Block), watchdog: "1h","#);

    while !daemon.stderr().contains("no more lines can wait") {
        let count = sender.send(10).count;
        daemon.wait_for_status("the batch to be diverted or held", |status| {
            let is_diverted = status.output("stuck", "routed") == count && status.output("stuck", "queued_bytes") == 0;
            is_diverted || daemon.stderr().contains("no more lines can wait")
        });
    }
    erase_frames_and_kill_the_output(&daemon);
    unblock(&daemon);
    let dropped = daemon.expect_settled("stuck", sender.sent().count);
    assert_eq!(daemon.counts("blocked/out", &[sender.sent()]).lost, dropped);
    daemon.wait_for_stderr("skipped");
}

/// Lines then have nowhere to wait, so the output holds its batch.
fn start_blocked_with_a_full_state_disk() -> (Daemon, Tmpfs) {
    let mut daemon = Daemon::prepare(&config(r#"spool: (when_full: Block), watchdog: "1h","#, "blocked/out"));
    let disk = Tmpfs::mount(daemon.path("state"), 16 << 20);
    daemon.write("blocked", "");
    daemon.launch();
    disk.fill();
    (daemon, disk)
}

/// How often an output process has said that it holds its batch.
fn holds(daemon: &Daemon) -> usize {
    daemon.stderr().matches("all files of this process").count()
}

#[track_caller]
fn wait_for_holds(daemon: &Daemon, count: usize) {
    wait_until("the output to hold its batch", || holds(daemon) >= count);
}

#[test]
fn batch_is_counted_once_where_one_process_completes_it_and_the_next_releases_it() {
    namespace::private(|| {
        for kills_everything in [true, false] {
            let (mut daemon, disk) = start_blocked_with_a_full_state_disk();
            let sent = Sender::tcp(daemon.port("in")).send(1000);
            daemon.wait_for_status("them to be queued", |status| status.output("stuck", "routed") == sent.count);
            wait_for_holds(&daemon, 1);
            if kills_everything {
                daemon.kill_everything();
                daemon.launch();
            } else {
                erase_frames_and_kill_the_output(&daemon);
            }
            wait_for_holds(&daemon, 2);
            daemon.ctl(&["restart", "output.files"]).success();
            disk.free();
            unblock(&daemon);
            let dropped = daemon.expect_settled("stuck", sent.count);
            assert_eq!(daemon.counts("blocked/out", &[sent]).lost, dropped);
            assert!(dropped == 0 || !kills_everything);
            daemon.stop();
        }
    });
}

#[test]
fn batch_that_an_earlier_run_completed_is_not_counted_as_lost_with_its_frames() {
    namespace::private(|| {
        for is_damaged in [true, false] {
            let (mut daemon, disk) = start_blocked_with_a_full_state_disk();
            daemon.signal("output", Signal::SIGSTOP);
            let sent = Sender::tcp(daemon.port("in")).send(1000);
            daemon.wait_for_status("them to be queued", |status| status.output("stuck", "routed") == sent.count);
            daemon.signal("output", Signal::SIGCONT);
            wait_for_holds(&daemon, 1);
            if is_damaged {
                erase_frames_and_kill_the_output(&daemon);
            }
            daemon.kill_everything();
            let earlier = holds(&daemon);
            daemon.launch();
            wait_for_holds(&daemon, earlier + 1);
            // This moves the batch to run_dir, and releases none of its records.
            signal(daemon.pid(), Signal::SIGTERM);
            daemon.wait_for_exit();

            disk.free();
            unblock(&daemon);
            daemon.launch();
            let status = daemon.wait_for_status("the queues to empty", |status| {
                status.balanced_counters("stuck").is_some() && status.output("stuck", "queued") == 0
            });
            let counts = daemon.counts("blocked/out", &[sent]);
            assert_eq!(status.output("fine", "dropped"), daemon.counts("fine", &[sent]).lost);
            assert_eq!((counts.lost, counts.repeated), (status.output("stuck", "dropped"), 0));
            daemon.stop();
        }
    });
}
