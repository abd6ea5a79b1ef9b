//! Which lines become dead letters, and how they are stored.

use std::fs;

use super::{DEAD_LETTERS, config, set_aside, start, wait_for_error, wait_for_written, wait_until_ok};
use crate::harness::handlers::{DIES_OF_POISON, handler_pids, install};
use crate::harness::{Daemon, Load, Sender, namespace};

#[test]
fn line_that_keeps_killing_handlers_becomes_a_dead_letter() {
    for keys in ["", "window: 10"] {
        let (daemon, mut sender) = start(DIES_OF_POISON, keys);
        sender.send(5);
        sender.send_raw("poison one\npoison two\n");
        daemon.expect_exactly("h/out", &[sender.send(30)]);
        assert_eq!(daemon.wait_for_lines(DEAD_LETTERS, 3), ["ringlogd dead letters 1", "poison one", "poison two"]);
        daemon.wait_for_status("both to be counted", |status| status.output("db", "dropped") == 2);
        wait_for_written(&daemon, 35);
    }
}

#[test]
fn handlers_that_wear_out_condemn_no_line() {
    let script = r#"read -r l && printf '%s\n' "$l" >> out && printf 1; read -r l; exit 1"#;
    let (daemon, mut sender) = start(script, "handlers: 4");
    assert_eq!(daemon.wait_for_all("h/out", &[sender.send(60)]).repeated, 0);
    assert_eq!(daemon.read(DEAD_LETTERS), "");
}

#[test]
fn outage_makes_no_dead_letters() {
    let script = r#"while IFS= read -r l; do [ -e go ] || exit 1; printf '%s\n' "$l" >> out; printf 1; done"#;
    for handlers in [1, 3] {
        let (daemon, mut sender) = start(script, &format!("handlers: {handlers}"));
        let sent = sender.send(50);
        handler_pids(&daemon, 8 * handlers);
        assert_eq!(daemon.status().json["outputs"]["db"]["state"], "unreachable");
        daemon.write("h/go", "");
        assert_eq!(daemon.wait_for_all("h/out", &[sent]).repeated, 0);
        assert_eq!(daemon.read(DEAD_LETTERS), "");
    }
}

#[test]
fn unwritable_dead_letters_show_in_the_status_and_stay_queued() {
    let (daemon, mut sender) = start(DIES_OF_POISON, r#"dead_letters: "$DIR/dead""#);
    fs::create_dir(daemon.path("dead")).unwrap();
    sender.send_raw("poison\n");
    daemon.expect_exactly("h/out", &[sender.send(5)]);
    wait_for_error(&daemon, "cannot write dead letters");
    fs::remove_dir(daemon.path("dead")).unwrap();
    assert_eq!(daemon.wait_for_lines("dead", 2)[1], "poison");
    wait_until_ok(&daemon);
}

#[test]
fn dead_letters_go_into_no_file_of_another_format() {
    for (old, is_set_aside) in [("ringlogd dead letters 2\nx\n", true), ("ringlogd de", true), ("", false)] {
        let (daemon, mut sender) = start(DIES_OF_POISON, "");
        daemon.write(DEAD_LETTERS, old);
        sender.send_raw("poison\n");
        sender.send(5);
        daemon.wait_for_status("a dead letter", |status| status.output("db", "dropped") == 1);
        assert_eq!(daemon.lines(DEAD_LETTERS), ["ringlogd dead letters 1", "poison"]);
        let kept = Vec::from_iter(set_aside(&daemon).iter().map(|path| fs::read_to_string(path).unwrap()));
        assert_eq!(kept, Vec::from_iter(is_set_aside.then_some(old)));
        if is_set_aside {
            daemon.wait_for_stderr("it is kept as db.dead-letters.unreadable.");
        }
    }
}

#[test]
fn dead_letters_wait_out_a_full_disk_and_a_restart() {
    namespace::private(|| {
        let mut daemon = Daemon::prepare(&config(r#"dead_letters: "$DIR/disk/dead""#));
        let disk = namespace::Tmpfs::mount(daemon.path("disk"), 1 << 20);
        disk.fill();
        install(&daemon, DIES_OF_POISON);
        daemon.launch();
        let mut sender = Sender::tcp(daemon.port("in"));
        sender.send_raw("poison\n");
        let first = sender.send(5);
        wait_for_error(&daemon, "No space left");
        assert_eq!(daemon.status().output("db", "dropped"), 0);
        daemon.wait_for_all("h/out", &[first]);
        daemon.restart();
        disk.free();
        let load = Load::start(Sender::tcp(daemon.port("in")), 20);
        assert_eq!(daemon.wait_for_lines("disk/dead", 2), ["ringlogd dead letters 1", "poison"]);
        daemon.wait_for_status("it to be counted", |status| status.output("db", "dropped") == 1);
        assert_eq!(daemon.wait_for_all("h/out", &[first, load.finish().sent()]).repeated, 0);
    });
}

#[test]
fn handler_can_reject_one_line_and_be_given_it_again() {
    let body = |ok: &str| {
        format!(
            r#"while IFS= read -r l; do case $l in
                *TRANSACTION) echo OK;;
                *poison*) if [ -e lax ]; then printf '%s\n' "$l" >> out; {ok}; else printf 'REJ'; echo "ECT no such column"; fi;;
                *) printf '%s\n' "$l" >> out; {ok};;
            esac; done"#
        )
    };
    let cases = [
        (body("printf 1"), "window: 4"),
        (format!("echo OK; {}", body("echo OK")), "protocol: Omprog"),
        (format!("echo OK; {}", body("echo DEFER_COMMIT")), "protocol: Omprog, transaction: 10, window: 4"),
    ];
    for (script, keys) in cases {
        let (daemon, mut sender) = start(&script, keys);
        sender.send_raw(b"poison \xff\none\npoison\ntwo\n");
        daemon.expect_counters("db", [2, 0, 2]);
        let printed = daemon.ctl(&["dead-letters", "cat", "db"]).success();
        assert!(printed.contains(" - no such column\n  poison #377\n"), "{printed}");
        daemon.write("h/lax", "");
        daemon.ctl(&["dead-letters", "resend", "db"]).success();
        daemon.expect_counters("db", [4, 0, 2]);
        assert_eq!(std::fs::read(daemon.path("h/out")).unwrap(), b"one\ntwo\npoison \xff\npoison\n");
        assert_eq!(daemon.lines("h/pids").len(), 1);
    }
}

#[test]
fn lines_that_kept_killing_handlers_are_listed_and_sent_again() {
    let (daemon, _sender) = start(crate::harness::handlers::COPY, "");
    daemon.write(DEAD_LETTERS, "ringlogd dead letters 1\nfirst\n\n<14>third\n");
    assert!(daemon.ctl(&["dead-letters", "list"]).success().contains("it kept making handlers fail"));
    assert_eq!(daemon.ctl(&["dead-letters", "resend", "db"]).success(), "sent 3 dead letters of db\n");
    assert_eq!(daemon.lines("h/out"), ["first", "", "<14>third"]);
}
