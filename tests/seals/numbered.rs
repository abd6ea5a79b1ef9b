//! Rotation with numbered names: no line is lost, and the index, the seals and pruning follow each rename.

use std::fs;

use super::{Host, config};
use crate::harness::{Daemon, Load, Sender, SequenceChecker, Signal, run, wait_until};

impl Host {
    fn names(&self) -> Vec<String> {
        let files = self.files_in("logs").into_iter().filter(|path| !path.ends_with("out"));
        files.map(|path| path.file_name().unwrap().to_str().unwrap().to_owned()).collect()
    }

    #[track_caller]
    fn wait_for_names(&self, expected: &[&str]) {
        wait_until(&format!("{expected:?}"), || self.names() == expected);
    }

    fn search(&self) -> String {
        self.ctl(&["search", "--config", self.config_path.to_str().unwrap(), "--output", "out"]).success()
    }

    /// Asserts that `search` gives the messages from this one on, in order.
    #[track_caller]
    fn expect_found_from(&self, first: u64) {
        let numbers = Vec::from_iter(self.search().lines().map(|line| line.rsplit(' ').next().unwrap().parse().ok()));
        assert_eq!(numbers, Vec::from_iter((first..=self.sent).map(Some)));
    }

    fn log_and_rotate(&mut self) {
        self.log(100);
        self.ctl(&["rotate"]).success();
    }

    fn change_rotation(&self, keys: &str) {
        self.set_config(&config("", &format!("rotate: ({keys})")));
        self.ctl(&["reload"]).success();
    }
}

#[test]
fn pruning_is_allowed_and_a_deletion_is_found() {
    let mut host = Host::with_rotated("rotate: (naming: Numbered, keep: 3, compress: true)", 6);
    host.wait_for_names(&["out.0", "out.1.gz", "out.2.gz"]);
    host.expect_found_from(301);
    wait_until("the indexes of removed files to go", || host.indexes().len() == 4);
    host.stop();
    host.expect(0, &["intact: 400 lines"]);
    for name in ["logs/out.1.gz", "logs/out.2.gz"] {
        host.trying(|| {
            fs::remove_file(host.path(name)).unwrap();
            host.expect(1, &["was deleted or emptied"]);
        });
    }
}

#[test]
fn files_with_stamped_names_get_numbers_and_are_pruned_in_their_turn() {
    let mut host = Host::with_rotated("rotate: (keep: 4, compress: true)", 2);
    host.change_rotation("naming: Numbered, keep: 4, compress: true");
    host.expect_found_from(1);
    host.ctl(&["rotate"]).success();
    host.wait_for_names(&["out.0", "out.1.gz", "out.2.gz"]);
    host.expect_found_from(1);
    (0..2).for_each(|_| host.log_and_rotate());
    host.wait_for_names(&["out.0", "out.1.gz", "out.2.gz", "out.3.gz"]);
    host.log(100);
    host.expect_found_from(101);
    host.stop();
    host.expect(0, &["intact: 500 lines"]);
}

#[test]
fn numbers_past_keep_are_left_alone_and_a_gap_is_filled_before_anything_is_removed() {
    let daemon = Daemon::prepare(&config("", "rotate: (naming: Numbered, keep: 3)").replace("seal: true,", ""));
    // As after a rotation that was cut short, beside the files of another program.
    let planted = ["out.0", "out.01", "out.1000", "out.2", "out.2024", "out.3"];
    planted.iter().for_each(|name| _ = daemon.write(&format!("logs/{name}"), name));
    let mut host = Host { daemon, key: String::new(), sent: 0 };
    host.launch();
    host.log_and_rotate();
    host.wait_for_names(&["out.0", "out.01", "out.1", "out.2", "out.2024", "out.3"]);
    assert_eq!(["logs/out.1", "logs/out.2", "logs/out.3"].map(|name| host.read(name)), ["out.0", "out.2", "out.3"]);
    host.log_and_rotate();
    assert_eq!(["logs/out.2", "logs/out.3"].map(|name| host.read(name)), ["out.0", "out.3"]);
}

#[test]
fn lower_keep_and_a_return_to_stamps_raise_no_alarm_once_the_leftovers_are_removed() {
    for (keys, leftovers) in [("naming: Numbered, keep: 1", "rm logs/out.[12]"), ("keep: 1", "rm logs/out.[012]")] {
        let mut host = Host::with_rotated("rotate: (naming: Numbered, keep: 3)", 3);
        host.change_rotation(keys);
        (0..5).for_each(|_| host.log_and_rotate());
        host.log(100);
        host.shell(leftovers);
        wait_until("pruning", || host.names().len() == 1);
        host.stop();
        host.expect(0, &["intact: 200 lines"]);
    }
}

#[test]
fn kills_during_renames_and_compression_lose_and_repeat_nothing() {
    let mut host = Host::start(r#"rotate: (size: "16KiB", naming: Numbered, keep: 1000, compress: true)"#);
    let load = Load::start(Sender::tcp(host.port("tcp")), 1000);
    for round in 0..16 {
        let count = host.names().len();
        wait_until("another rotation", || host.names().len() > count);
        host.signal(if round % 2 == 0 { "housekeeping" } else { "output" }, Signal::SIGKILL);
    }
    let sent = load.finish().sent();
    host.sent = sent.count;
    host.wait_for_status("every line to be written", |status| status.output("out", "written") >= sent.count);
    wait_until("compression", || host.names().iter().all(|name| name == "out.0" || name.ends_with(".gz")));
    host.stop();
    let mut checker = SequenceChecker::default();
    checker.add_lines(host.search().as_bytes());
    checker.counts(&[sent]).assert_exact();
    host.expect_all_proven();
}

#[test]
fn numbers_need_a_limit_and_a_fixed_path() {
    let unlimited = config("", "rotate: (naming: Numbered)");
    let by_host = config("", "rotate: (naming: Numbered, keep: 2)").replace("logs/out", "logs/{host}");
    for (config, hint) in [(unlimited, "set `keep` to at most 1000"), (by_host, "a path with no fields")] {
        let refused = run(Daemon::prepare(&config).command().arg("--check"));
        assert!(refused.code == 78 && refused.stderr.contains(hint), "{refused:?}");
    }
}
