//! File paths with fields.

use crate::harness::{Daemon, Load, Sender, Sent, SequenceChecker, Signal, procfs, skip, wait_until};

fn start(path: &str, keys: &str) -> Daemon {
    Daemon::start(&format!(
        r#"(inputs: {{"in": Tcp(listen: "127.0.0.1:$PORT_in", framing: Lines)}},
            outputs: {{"out": (from: ["in"], to: File(path: "$DIR/logs/{path}", {keys}))}})"#
    ))
}

fn host(daemon: &Daemon, number: usize) -> Sender {
    Sender::tcp(daemon.port("in")).with_header(&format!("<134>Mar  4 09:15:02 host{number} app[1]: "))
}

#[test]
fn a_path_is_built_from_input_host_app_and_date() {
    let daemon = start("{input}/{host}/{app}-{date}.log", "");
    Sender::tcp(daemon.port("in")).send_raw("<14>1 2026-03-04T12:00:00Z gw sshd - - - text\n");
    wait_until("the file", || daemon.files_in("logs").len() == 1);
    let path = daemon.files_in("logs")[0].strip_prefix(daemon.path("logs")).unwrap().display().to_string();
    let date = path.strip_prefix("in/gw/sshd-").and_then(|rest| rest.strip_suffix(".log"));
    assert!(date.is_some_and(|date| date.parse::<jiff::civil::Date>().is_ok()), "{path}");
}

#[test]
fn a_senders_text_never_leaves_the_directory() {
    let daemon = start("inner/{msg}/{app}", "");
    let long = "é".repeat(400);
    let texts: [&[u8]; 9] =
        [b"..", b".", b"../../escaped", b"a/../../b", b"/escaped", b"a\0b", b"\xff\x1b[2J", b"", long.as_bytes()];
    let mut sender = Sender::tcp(daemon.port("in"));
    for text in texts {
        sender.send_raw([b"<14>1 - gw .. - - - ", text, b"\n"].concat());
    }
    daemon.wait_for_status("every line", |status| status.output("out", "written") == texts.len() as u64);
    let files = daemon.files_in("logs");
    assert!(files.iter().all(|file| file.ancestors().nth(2) == Some(&daemon.path("logs/inner"))), "{files:?}");
    assert_eq!(files.iter().map(|file| daemon.lines(file.to_str().unwrap()).len()).sum::<usize>(), texts.len());
}

#[test]
fn no_more_than_max_open_files_are_open_and_none_loses_a_line() {
    let daemon = start("{host}", "max_open: 3");
    let mut senders = Vec::from_iter((0..10).map(|number| host(&daemon, number)));
    for _ in 0..3 {
        senders.iter_mut().for_each(|sender| _ = sender.send(20));
    }
    for (number, sender) in senders.iter().enumerate() {
        daemon.expect_exactly(&format!("logs/host{number}"), &[sender.sent()]);
    }
    if skip::without_root() {
        return;
    }
    let output = daemon.pids("output")[0];
    let open = || procfs::descriptors(output).iter().filter(|file| file.starts_with(daemon.path("logs"))).count();
    assert!(open() <= 3);
    // A file that is one too many is closed after its write, and stays open only from the next one on.
    (0..2).for_each(|_| daemon.expect_exactly("logs/host0", &[senders[0].send(1)]));
    assert!((1..=3).contains(&open()));
}

#[test]
fn past_max_created_new_files_are_refused_and_old_ones_go_on() {
    let daemon = start("{host}/log", "max_created: 3");
    let mut first = host(&daemon, 0);
    daemon.expect_exactly("logs/host0/log", &[first.send(1)]);
    (1..10).for_each(|number| _ = host(&daemon, number).send(1));
    daemon.wait_for_status("the refusals to be counted", |status| status.output("out", "dropped") == 7);
    daemon.wait_for_stderr("max_created");
    assert_eq!(daemon.path("logs").read_dir().unwrap().count(), 3);
    daemon.expect_exactly("logs/host0/log", &[first.send(10)]);
}

#[test]
fn killed_output_repeats_nothing_in_any_file() {
    let mut daemon = start("{host}", "max_open: 4");
    let loads = Vec::from_iter((0..5).map(|number| Load::start(host(&daemon, number), 1000)));
    for _ in 0..15 {
        let size = || daemon.files_in("logs").iter().map(|file| file.metadata().unwrap().len()).sum::<u64>();
        let before = size();
        wait_until("the files to grow", || size() > before);
        daemon.signal("output", Signal::SIGKILL);
    }
    let sent: Vec<Sent> = loads.into_iter().map(|load| load.finish().sent()).collect();
    for (number, sent) in sent.iter().enumerate() {
        daemon.wait_for_all(&format!("logs/host{number}"), &[*sent]);
    }
    daemon.stop();
    let mut checker = SequenceChecker::default();
    daemon.files_in("logs").iter().for_each(|file| checker.follow(file));
    checker.counts(&sent).assert_exact();
}
