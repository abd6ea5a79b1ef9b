//! A path with fields that leads to hundreds of files, which are opened, rotated and compressed together.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::process::Command;
use std::time::{Duration, SystemTime};

use super::rotation::content;
use crate::harness::{Daemon, RINGLOGCTL, Sender, Signal, procfs, run, skip, wait_until};

const HOSTS: usize = 300;

fn prepare(keys: &str) -> Daemon {
    Daemon::prepare(&format!(
        r#"(inputs: {{"in": Tcp(listen: "127.0.0.1:$PORT_in")}},
            outputs: {{"out": (from: ["in"], to: File(path: "$DIR/logs/{{host}}", {keys}), format: Template("{{msg}}"))}})"#
    ))
}

fn start(keys: &str) -> Daemon {
    let mut daemon = prepare(keys);
    daemon.launch();
    daemon
}

/// Sends each host's file a line with the host's and the round's number.
fn send_rounds(daemon: &Daemon, rounds: std::ops::Range<usize>) {
    let of_round = |round| (0..HOSTS).map(move |host| format!("<13>Mar  4 09:15:02 h{host} app: {host} {round}\n"));
    Sender::tcp(daemon.port("in")).send_raw(String::from_iter(rounds.flat_map(of_round)));
}

fn write_rounds(daemon: &Daemon, rounds: std::ops::Range<usize>) {
    send_rounds(daemon, rounds.clone());
    daemon.expect_counters("out", [(HOSTS * rounds.end) as u64, 0, 0]);
}

/// For each host, the text of its archives, oldest first, and then that of its file.
fn texts(daemon: &Daemon) -> Vec<Vec<String>> {
    let (mut files, mut texts) = (daemon.files_in("logs"), vec![Vec::new(); HOSTS]);
    let name = |file: &std::path::PathBuf| file.file_name().unwrap().to_str().unwrap().replace(".gz", "");
    files.sort_by_key(|file| (file.extension().is_none(), name(file)));
    for file in files {
        let text = String::from_utf8(content(daemon, file.file_name().unwrap().to_str().unwrap())).unwrap();
        let Ok(host) = name(&file)[1..].split('.').next().unwrap().parse::<usize>() else { continue };
        texts[host].push(text);
    }
    texts
}

fn expected(files: &[std::ops::Range<usize>]) -> Vec<Vec<String>> {
    let text =
        |host, rounds: &std::ops::Range<usize>| rounds.clone().map(|round| format!("{host} {round}\n")).collect();
    (0..HOSTS).map(|host| files.iter().map(|rounds| text(host, rounds)).collect()).collect()
}

fn plant(daemon: &Daemon, name: &str, text: &str) {
    fs::create_dir_all(daemon.path("logs")).unwrap();
    let file = File::options().write(true).open(daemon.write(&format!("logs/{name}"), text)).unwrap();
    file.set_modified(SystemTime::now() - Duration::from_secs(7 * 24 * 3600)).unwrap();
}

#[test]
fn all_stay_open_by_default_and_kills_repeat_nothing() {
    let daemon = start("");
    for turn in 0..5 {
        send_rounds(&daemon, 20 * turn..20 * turn + 10);
        daemon.signal("output", Signal::SIGKILL);
        let last = format!("logs/h{}", HOSTS - 1);
        daemon.wait_for_lines(&last, 20 * turn + 10);
        send_rounds(&daemon, 20 * turn + 10..20 * turn + 20);
        daemon.wait_for_lines(&last, 20 * turn + 20);
    }
    wait_until("every line, once", || texts(&daemon) == expected(std::slice::from_ref(&(0..100))));
    if !skip::without_root() {
        let open = procfs::descriptors(daemon.pids("output")[0]);
        assert_eq!(open.iter().filter(|file| file.starts_with(daemon.path("logs"))).count(), HOSTS);
    }
}

#[test]
fn max_created_holds_for_files_that_are_opened_together() {
    let daemon = start("max_created: 100");
    send_rounds(&daemon, 0..1);
    daemon.expect_counters("out", [100, 0, HOSTS as u64 - 100]);
    assert_eq!(daemon.files_in("logs").len(), 100);
}

#[test]
fn rotation_compression_and_pruning_reach_every_file_and_use_up_no_max_created() {
    let mut daemon = prepare(&format!("max_created: {HOSTS}, rotate: (keep: 2, compress: true)"));
    plant(&daemon, "gone", "from an earlier run\n");
    daemon.launch();
    for round in 0..3 {
        write_rounds(&daemon, round..round + 1);
        daemon.ctl(&["rotate"]).success();
    }
    write_rounds(&daemon, 3..4);
    wait_until("two compressed archives of each", || {
        let files = daemon.path("logs").read_dir().unwrap().map(|entry| entry.unwrap().path());
        let endings = Vec::from_iter(files.filter_map(|file| Some(file.extension()?.to_owned())));
        endings.len() == 2 * HOSTS && endings.iter().all(|ending| ending == "gz")
    });
    assert_eq!(texts(&daemon), expected(&[1..2, 2..3, 3..4]));
    assert_eq!(daemon.read("logs/gone"), "from an earlier run\n");
}

#[test]
fn rotate_reaches_the_files_that_an_earlier_process_wrote() {
    let daemon = start("rotate: (keep: 2)");
    write_rounds(&daemon, 0..1);
    daemon.ctl(&["restart", "output.files"]).success();
    daemon.ctl(&["rotate"]).success();
    write_rounds(&daemon, 1..2);
    assert_eq!(texts(&daemon), expected(&[0..1, 1..2]));
}

#[test]
fn rotate_leaves_another_programs_file_alone_among_few() {
    let daemon = start("rotate: (keep: 2)");
    Sender::tcp(daemon.port("in")).send_raw("<13>Mar  4 09:15:02 h0 app: own\n");
    daemon.wait_for_lines("logs/h0", 1);
    daemon.write("logs/other", "foreign\n");
    daemon.ctl(&["rotate"]).success();
    assert!(!daemon.path("logs/h0").exists() && daemon.read("logs/other") == "foreign\n");
}

#[test]
fn search_finds_each_line_once_while_the_files_are_rotated_and_compressed() {
    let daemon = start("rotate: (keep: 9, compress: true)");
    let config = daemon.config_path.to_str().unwrap();
    for round in 0..4 {
        write_rounds(&daemon, round..round + 1);
        let found = std::thread::scope(|scope| {
            let mut search = Command::new(RINGLOGCTL);
            search.args(["search", "--config", config, "--state-dir"]).arg(&daemon.state_dir);
            let searching = scope.spawn(move || run(&mut search).success());
            daemon.ctl(&["rotate"]).success();
            searching.join().unwrap()
        });
        let lines = BTreeSet::from_iter(found.lines());
        assert_eq!([found.lines().count(), lines.len()], [HOSTS * (round + 1); 2]);
    }
}

#[test]
fn no_line_goes_into_a_file_whose_period_is_over() {
    let mut daemon = prepare("rotate: (every: Day)");
    daemon.launch();
    // So that no sweep of housekeeping's comes first.
    daemon.signal("housekeeping", Signal::SIGSTOP);
    (0..HOSTS).for_each(|host| plant(&daemon, &format!("h{host}"), &format!("{host} 0\n")));
    send_rounds(&daemon, 1..3);
    daemon.expect_counters("out", [2 * HOSTS as u64, 0, 0]);
    daemon.signal("housekeeping", Signal::SIGCONT);
    assert_eq!(texts(&daemon), expected(&[0..1, 1..3]));
}

#[test]
fn file_that_cannot_be_rotated_is_reported_and_stops_no_other() {
    if skip::without_root() || skip::without_program("chattr") {
        return;
    }
    let daemon = start("rotate: (keep: 2)");
    write_rounds(&daemon, 0..1);
    let chattr = |change| run(Command::new("chattr").arg(change).arg(daemon.path("logs/h7"))).code == 0;
    if skip::unless(chattr("+a"), "append-only files") {
        return;
    }
    let refusal = daemon.ctl(&["rotate"]);
    assert!(chattr("-a") && refusal.code != 0 && refusal.stderr.contains("logs/h7"), "{refusal:?}");
    write_rounds(&daemon, 1..2);
    let mut wanted = expected(&[0..1, 1..2]);
    wanted[7] = vec![wanted[7].concat()];
    assert_eq!(texts(&daemon), wanted);
}
