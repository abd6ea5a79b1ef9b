//! What retention removes is listed, its indexes and seals go with it, and nothing else may go.

use std::fs;

use super::Host;
use super::rotation::logrotate;
use crate::harness::{skip, wait_until};

/// Waits until just so many files, indexes, and chains of seals are left.
fn wait_for_pruning(host: &Host, files: usize) {
    let non_empty = || host.files("logs/*").iter().filter(|it| it.metadata().is_ok_and(|it| it.len() > 0)).count();
    wait_until("pruning", || [non_empty(), host.indexes().len(), host.chains().len()] == [files; 3]);
}

#[test]
fn files_past_keep_are_listed_and_one_more_is_an_alarm() {
    let mut host = Host::start("rotate: (keep: 2, compress: true)");
    for _ in 0..6 {
        // A file that is pruned before its first seal is not listed.
        host.log_and_seal(100);
        host.ctl(&["rotate"]).success();
    }
    host.log(100);
    wait_for_pruning(&host, 3);
    host.stop();
    let report = host.expect(0, &["300 lines in 3 files"]);
    assert_eq!(
        report.lines().filter(|it| it.starts_with("retention: ") && it.ends_with("as `keep` allows")).count(),
        4
    );
    assert_eq!(host.files("state/seal/keys/*").len(), 2);
    fs::remove_file(&host.files("logs/out.*")[0]).unwrap();
    host.expect(1, &["was deleted or emptied; the retention that was sealed with it keeps 2 rotated files"]);
    // The evidence is not pruned.
    host.launch();
    host.log_and_seal(1);
    host.stop();
    host.expect(1, &["a file of 100 lines"]);
}

#[test]
fn files_past_max_total_are_listed_and_one_more_is_an_alarm() {
    let mut host = Host::with_rotated(r#"rotate: (max_total: "16KiB")"#, 6);
    wait_for_pruning(&host, 4);
    host.stop();
    host.expect(0, &["as `max_total` allows", "400 lines in 4 files"]);
    fs::remove_file(&host.files("logs/out.*")[0]).unwrap();
    host.expect(1, &["keeps 16.0 KiB"]);
}

#[test]
fn quiet_file_past_max_age_leaves_no_index_or_seal() {
    let mut host = Host::start(r#"rotate: (max_age: "1s")"#);
    host.log(10);
    host.ctl(&["rotate"]).success();
    wait_until("pruning", || host.files("state/index/logs/*").is_empty() && host.chains().is_empty());
    host.expect(0, &["a file of 10 lines received ", "as `max_age` allows"]);
    host.log(10);
    host.stop();
    host.expect(0, &["10 lines in 1 file"]);
}

#[test]
fn index_without_seals_is_pruned_with_its_file() {
    let config = super::config("", "rotate: (keep: 1)").replace("seal: true", "index: true");
    let mut daemon = crate::harness::Daemon::prepare(&config);
    daemon.launch();
    let mut host = Host { daemon, key: String::new(), sent: 0 };
    for _ in 0..4 {
        host.ctl(&["rotate"]).success();
        host.log(10);
    }
    wait_until("pruning", || host.indexes().len() == 2);
    assert!(!host.path("state/seal").exists());
}

#[test]
fn logrotate_may_remove_what_external_keep_says() {
    if skip::without_program("logrotate") {
        return;
    }
    for (keys, code) in [("external_keep: 2", 0), ("", 2)] {
        let mut host = Host::start(keys);
        for _ in 0..3 {
            host.log(10);
            logrotate(&host, "rotate 2, compress, create");
            host.ctl(&["reopen"]).success();
        }
        host.log(10);
        if code == 0 {
            wait_for_pruning(&host, 3);
        }
        host.stop();
        host.expect(code, &["a file of 10 lines", "`external_keep`"]);
        assert_eq!(["2", "3"].map(|keep| host.verify_with(&["--external-keep", keep]).code), [0, 1]);
        host.shell("rm logs/out.1.gz");
        host.expect(1, &[]);
    }
}

#[test]
fn empty_files_that_logrotate_keeps_count_towards_its_number() {
    if skip::without_program("logrotate") {
        return;
    }
    let mut host = Host::start("");
    host.log_and_seal(10);
    for _ in 0..5 {
        host.expect(0, &["10 lines"]);
        logrotate(&host, "rotate 4, create, compress, ifempty");
        host.ctl(&["reopen"]).success();
    }
    host.stop();
    host.expect(0, &["as `external_keep` allows"]);
}

#[test]
fn files_of_logrotate_stay_sealed_once_the_daemon_rotates_their_path() {
    let mut host = Host::start("");
    host.log(10);
    host.shell("mv logs/out logs/out.1");
    host.set_config(&super::config("", "rotate: (keep: 1)"));
    host.ctl(&["reload"]).success();
    for _ in 0..7 {
        host.log(10);
        host.ctl(&["rotate"]).success();
    }
    wait_until("pruning", || host.indexes().len() <= 3 && host.files("logs/out.2*").len() == 1);
    host.stop();
    host.expect(0, &["20 lines in 2 files"]);
    host.edit("logs/out.1", |lines| lines[2].push('!'));
    host.expect(1, &["out.1: line 3 was edited"]);
}
