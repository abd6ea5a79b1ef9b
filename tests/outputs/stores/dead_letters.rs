//! Dead letters of a store: their file, its limit, and `ringlogctl dead-letters`.

use super::{OUTPUT, config, dead_letters, send_texts};
use crate::harness::namespace::{self, Tmpfs};
use crate::harness::{Bulk, Daemon, Sender, Signal, relaying, wait_until, workspace_root};

const FILE: &str = "state/relay.dead-letters.jsonl";

fn to(index: &str, keys: &str) -> String {
    config(&format!(r#"Elasticsearch(url: "$URL", index: "{index}", batch_wait: "10ms"), {keys}"#))
}

/// The index `strict` refuses the word `poison`.
fn start(mut daemon: Daemon) -> (Daemon, Bulk) {
    let bulk = Bulk::start(daemon.port("far"));
    bulk.judge_with(|index, document| {
        (index == "strict" && document["msg"].as_str()?.contains("poison")).then_some((400, "mapper_parsing_exception"))
    });
    daemon.launch();
    (daemon, bulk)
}

#[test]
fn letters_are_listed_and_sent_again_under_their_ids_as_the_config_is_then() {
    let (daemon, bulk) = start(Daemon::prepare(&to("strict", "")));
    assert_eq!(daemon.ctl(&["dead-letters", "list"]).success(), "there are no dead letters\n");
    send_texts(&daemon, &["poison \x1b[2J", "good", "poison two"]);
    daemon.expect_counters(OUTPUT, [1, 0, 2]);
    let (listed, printed) =
        (daemon.ctl(&["dead-letters", "list"]).success(), daemon.ctl(&["dead-letters", "cat", OUTPUT]).success());
    assert!(listed.contains("relay         2") && listed.contains("mapper_parsing_exception"), "{listed}");
    assert!(printed.contains("app[7]: poison #033[2J\n") && printed.lines().count() == 4, "{printed}");
    assert!(daemon.ctl(&["metrics"]).success().contains("ringlogd_output_dead_letters_total{output=\"relay\"} 2\n"));
    assert!(daemon.ctl(&["status"]).success().contains("Refused and kept so far: 2 records"));
    let ids = Vec::from_iter(dead_letters(&daemon).iter().map(|letter| letter["id"].as_str().unwrap().to_owned()));

    let again = daemon.ctl(&["dead-letters", "resend", OUTPUT]);
    assert!(again.code == 1 && again.stderr.contains("2 of them came back"), "{again:?}");
    daemon.expect_counters(OUTPUT, [1, 0, 4]);

    relaying::reload(&daemon, &to("lax", ""));
    assert_eq!(daemon.ctl(&["dead-letters", "resend", OUTPUT]).success(), "sent 2 dead letters of relay\n");
    daemon.expect_counters(OUTPUT, [3, 0, 4]);
    assert!(ids.into_iter().all(|id| bulk.state().documents.contains_key(&("lax".to_owned(), id))));
    assert!(dead_letters(&daemon).is_empty());
}

#[test]
fn resend_goes_on_after_a_kill_and_an_outage() {
    let (daemon, bulk) = start(Daemon::prepare(&to("strict", "")));
    Sender::tcp(daemon.port("in")).send_raw("<14>app: poison\n".repeat(3000));
    daemon.expect_counters(OUTPUT, [0, 0, 3000]);
    let mut taken = 0;
    bulk.judge_with(move |_, _| {
        taken += 1;
        (taken > 1000).then_some((429, "cluster_block_exception"))
    });
    let interrupted = daemon.ctl(&["dead-letters", "resend", OUTPUT]);
    assert!(interrupted.code == 1 && interrupted.stderr.contains("cluster_block_exception"), "{interrupted:?}");
    assert!(daemon.ctl(&["dead-letters", "list"]).success().contains("resending"));
    daemon.signal("output.relay", Signal::SIGKILL);
    bulk.judge_with(|_, _| None);
    wait_until("the letters to be gone", || dead_letters(&daemon).is_empty());
    assert_eq!(bulk.messages().len(), 3000);
    daemon.wait_for_status("the books to balance", |status| {
        status.balanced_counters(OUTPUT).is_some_and(|it| it[1] == 0)
    });
}

#[test]
fn stored_file_is_read_and_sent_with_the_daemon_stopped() {
    let daemon = Daemon::prepare(&to("lax", ""));
    let fixture = std::fs::read_to_string(workspace_root().join("tests/fixtures/v2.dead-letters.jsonl")).unwrap();
    let (header, letters) = fixture.split_once('\n').unwrap();
    daemon.write(FILE, &format!("{header}\n{letters}\r\n{letters}{{\"refused\":\"torn"));
    let ctl = |words: &[&str]| {
        daemon.ctl(&[&["dead-letters", "--state-dir", daemon.state_dir.to_str().unwrap()], words].concat())
    };
    let printed = ctl(&["cat", OUTPUT]);
    assert!(printed.stderr.contains("left out: 1") && printed.stdout.lines().count() == 2, "{printed:?}");
    assert!(printed.stdout.contains("mapper_parsing_exception") && printed.stdout.ends_with("app[7]: poison\n"));
    assert_eq!(ctl(&["resend", OUTPUT]).success(), "1 dead letter of relay will be sent at the next start\n");
    assert_eq!(ctl(&["cat", "other"]).code, 1);
    let (daemon, bulk) = start(daemon);
    daemon.wait_for_stderr("1 lines of that file were torn");
    assert_eq!(bulk.messages(), ["poison"]);
}

#[test]
fn file_keeps_to_its_limit_and_then_drops_or_blocks() {
    for when_full in ["Drop", "Block"] {
        let (daemon, bulk) = start(Daemon::prepare(&to(
            "strict",
            &format!(r#"dead_letters: (max_size: "4KiB", when_full: {when_full})"#),
        )));
        send_texts(&daemon, &[&["poison"; 20][..], &["good"]].concat());
        daemon.wait_for_stderr("it has reached its limit of 4KiB");
        let kept = dead_letters(&daemon).len() as u64;
        assert!((5..20).contains(&kept) && daemon.read(FILE).len() <= 4096);
        if when_full == "Drop" {
            assert_eq!(daemon.expect_counters(OUTPUT, [1, 0, 20]).output(OUTPUT, "dead_letters"), kept);
            continue;
        }
        daemon.expect_counters(OUTPUT, [1, 20 - kept, kept]);
        relaying::wait_for_error(&daemon, OUTPUT, "cannot write dead letters");
        assert_eq!(
            daemon.ctl(&["dead-letters", "drop", OUTPUT]).success(),
            format!("deleted {kept} dead letters of relay\n")
        );
        daemon.wait_for_status("more letters", |status| status.output(OUTPUT, "dead_letters") > kept);
        assert_eq!(bulk.messages(), ["good"]);
    }
}

#[test]
fn full_state_disk_holds_up_no_good_record_and_costs_no_stored_letter() {
    namespace::private(|| {
        let daemon = Daemon::prepare(&to("strict", ""));
        let disk = Tmpfs::mount(&daemon.state_dir, 1 << 20);
        let (daemon, _bulk) = start(daemon);
        disk.fill();
        send_texts(&daemon, &["poison", "good"]);
        assert_eq!(daemon.expect_counters(OUTPUT, [1, 0, 1]).output(OUTPUT, "dead_letters"), 0);
        daemon.wait_for_stderr("refused records are lost, one for: status 400");
        disk.free();
        send_texts(&daemon, &["poison"]);
        daemon.expect_counters(OUTPUT, [1, 0, 2]);
        assert_eq!(dead_letters(&daemon).len(), 1);

        disk.fill();
        let resent = daemon.ctl(&["dead-letters", "resend", OUTPUT]);
        assert!(resent.code == 1 && resent.stderr.contains(".resend is kept"), "{resent:?}");
        assert_eq!(dead_letters(&daemon).len(), 1);
    });
}

#[test]
fn books_balance_after_a_reload_that_could_not_note_what_was_delivered() {
    namespace::private(|| {
        let blocking = "dead_letters: (when_full: Block)";
        let daemon = Daemon::prepare(&to("strict", blocking));
        let disk = Tmpfs::mount(&daemon.state_dir, 1 << 20);
        let (daemon, bulk) = start(daemon);
        disk.fill();
        send_texts(&daemon, &["poison", "one", "two"]);
        daemon.expect_counters(OUTPUT, [2, 1, 0]);
        daemon.ctl(&["restart", "output.relay"]).success();
        daemon.wait_for_stderr("will be repeated");
        disk.free();
        daemon.ctl(&["flush"]).success();
        assert_eq!(daemon.expect_counters(OUTPUT, [4, 0, 1]).json["damaged_files"], 0);
        assert_eq!(bulk.messages(), ["one", "two"]);
    });
}

#[test]
fn output_is_failing_only_while_it_is_refused_every_record() {
    let (daemon, _bulk) = start(Daemon::prepare(&to("strict", "")));
    send_texts(&daemon, &[&["poison"; 20][..], &["good"]].concat());
    assert_eq!(daemon.expect_counters(OUTPUT, [1, 0, 20]).state_of(OUTPUT), "ok");
    send_texts(&daemon, &["poison"; 20]);
    let status = daemon.wait_for_status("it to fail", |status| status.state_of(OUTPUT) == "failing");
    assert!(status.json["outputs"][OUTPUT]["last_error"].as_str().unwrap().contains("mapper_parsing_exception"));
}
