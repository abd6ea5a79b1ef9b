//! Each change to a log file, an index or a seal is found and named.

use std::fs;
use std::os::unix::fs::FileExt;

use super::{Host, config, cut};
use crate::harness::{Daemon, wait_until};

const FORGED: &str = "2026-03-04T09:15:02+00:00 web sshd[7]: Accepted publickey for root";

type Edit = fn(&mut Vec<String>);

#[test]
fn each_change_to_lines_is_named_with_its_file_lines_and_time() {
    let host = Host::with_lines();
    host.expect_all_proven();
    let today = jiff::Timestamp::now().strftime("%Y-").to_string();
    let edits: [(Edit, &[&str]); 12] = [
        (|lines| lines[49] = lines[49].replace("message", "massage"), &["line 50 was edited (received at "]),
        (|lines| lines[0].push('!'), &["line 1 was edited"]),
        (|lines| lines[999].push('!'), &["line 1000 was edited"]),
        (|lines| drop(lines.remove(699)), &["line 700 was removed (received at "]),
        (|lines| drop(lines.drain(..600)), &["lines 1 to 600 were removed (received "]),
        (|lines| lines.swap(9, 809), &["line 10 was reordered", "line 810 was reordered"]),
        (|lines| lines.swap(19, 20), &["line 20 was reordered"]),
        (|lines| lines.insert(299, FORGED.into()), &["line 300 was added (after the line received at "]),
        (|lines| lines.insert(500, FORGED.into()), &["line 501 was added"]),
        (|lines| lines.insert(0, FORGED.into()), &["line 1 was added (before the line received at "]),
        (|lines| lines.push(FORGED.into()), &["line 1001 was added"]),
        (|lines| lines.truncate(990), &["its end was cut: lines 991 to 1000 are missing"]),
    ];
    for (edit, texts) in edits {
        host.trying(|| {
            host.edit("logs/out", edit);
            host.expect(1, &[&["changed: $DIR/logs/out: ", &today, "CHANGED"], texts].concat());
        });
    }
}

#[test]
fn edit_that_keeps_the_short_hash_is_still_found() {
    let host = Host::with_lines();
    let check = |line: &str| ringlog_index::line_check(format!("{line}\n").as_bytes());
    host.edit("logs/out", |lines| {
        let mut candidates = (0..).map(|number| format!("{} {number}", lines[600]));
        lines[600] = candidates.find(|candidate| check(candidate) == check(&lines[600])).unwrap();
    });
    host.expect(1, &["something was edited"]);
}

#[test]
fn end_that_is_cut_within_a_line_or_joined_to_another_is_found() {
    let host = Host::with_lines();
    host.trying(|| {
        cut(&host.path("logs/out"), 1);
        host.expect(1, &["line 1000 "]);
    });
    host.shell("printf x >> logs/out");
    host.expect(2, &["line 1001 is incomplete"]);
}

#[test]
fn changes_under_a_running_daemon_are_found_also_after_it_writes_on() {
    let mut host = Host::start("");
    host.log_and_seal(100);
    host.shell(&format!("echo '{FORGED}' >> logs/out"));
    host.expect(1, &["line 101 was added"]);
    host.log(100);
    host.shell("sed -i 7d logs/out");
    host.ctl(&["reopen"]).success();
    host.log(100);
    host.stop();
    let report = host.expect(1, &["line 7 was removed", "line 100 was added"]);
    assert_eq!(report.matches("changed: ").count(), 2, "{report}");
}

#[test]
fn deleted_swapped_replaced_or_added_file_is_found() {
    let mut host = Host::with_rotated("rotate: (size: \"1GiB\")", 3);
    host.stop();
    host.expect_all_proven();
    let [first, second, third] =
        <[_; 3]>::try_from(host.files("logs/out.*")).unwrap().map(|it| it.display().to_string());
    let deleted = "a file of 100 lines received ";
    for (script, text) in [
        (format!("rm {first}"), deleted),
        (format!("rm {second}"), deleted),
        ("rm logs/out".to_owned(), deleted),
        (": > logs/out".to_owned(), deleted),
        ("rm -r logs".to_owned(), "4 findings"),
        (format!("mv {first} x; mv {third} {first}; mv x {third}"), "it was swapped"),
        (format!("mv logs/out x; mv {third} logs/out; mv x {third}"), "it was swapped"),
        (format!("seq 100 > {second}"), "it was replaced or swapped"),
        (format!("cp {first} {second}"), "changed: "),
        (format!("echo '{FORGED}' > logs/out.20991231-000000"), "it was added"),
        (format!("echo '{FORGED}' > logs/out.20200101-000000"), "it was added"),
        (format!("echo '{FORGED}' > logs/out.1"), "it was added"),
        (format!("sed -i 5d {first}; ln -s out.9 logs/out.9"), "line 5 was removed"),
        (format!("seq 5 | gzip > {second}.gz"), ".gz: it was added"),
        (format!("sed -i 5d {second}; gzip {second}"), ".gz: line 5 was removed"),
        (format!("gzip {second}; truncate -s -20 {second}.gz"), "cannot be read to its end"),
        (format!("gzip {second}; echo '{FORGED}' | gzip >> {second}.gz"), "line 101 was added"),
    ] {
        host.trying(|| {
            host.shell(&script);
            host.expect(1, &[text]);
        });
    }
}

#[test]
fn files_of_two_paths_that_are_swapped_are_found() {
    let mut host = Host::launch(Daemon::prepare(&config("", "").replace("logs/out", "logs/{host}")));
    host.log(10);
    crate::harness::Sender::tcp(host.port("tcp"))
        .send_raw("<38>Mar  4 09:15:02 db a: 1\n<38>Mar  4 09:15:02 db a: 2\n");
    host.wait_for_lines("logs/db", 2);
    host.stop();
    host.expect(0, &["12 lines in 2 files"]);
    host.trying(|| {
        host.shell("rm logs/db");
        let only = |flag, value: &str| host.verify_with(&[flag, &host.expand(value)]).code;
        assert_eq!(["$DIR/logs/web", "$DIR/logs/db", "$DIR/logs/x"].map(|file| only("--file", file)), [0, 1, 2]);
        assert_eq!(["out", "other"].map(|output| only("--output", output)), [1, 2]);
    });
    host.shell("cd logs; mv db x; mv web db; mv x web");
    host.expect(1, &["logs/db: it has none of its 2 lines", "logs/web: it has none of its 10 lines"]);
}

#[test]
fn any_changed_byte_of_an_index_or_a_seal_is_found() {
    let host = Host::with_lines();
    let mut random = fastrand::Rng::with_seed(3);
    for path in [host.indexes().remove(0), host.chains().remove(0), host.seal_log()] {
        let (stored, file) = (fs::read(&path).unwrap(), fs::File::options().write(true).open(&path).unwrap());
        for at in [0, 9, 41, stored.len() - 1].into_iter().chain((0..25).map(|_| random.usize(..stored.len()))) {
            file.write_all_at(&[stored[at] ^ (1 << (at % 8))], at as u64).unwrap();
            assert_eq!(host.verify().code, 1, "byte {at} of {path:?}");
            file.write_all_at(&stored[at..=at], at as u64).unwrap();
        }
    }
    host.expect_all_proven();
}

#[test]
fn changed_or_deleted_index_and_seals_are_named() {
    let host = Host::with_lines();
    let cases: [(&dyn Fn(), &str); 9] = [
        (&|| host.shell("seq 100 >> $(echo state/index/logs/*/*.index)"), "its index was changed, or added to"),
        (&|| host.shell("cd state/index/logs/*; cp *.index 1.index"), "an index of lines received "),
        (&|| cut(&host.indexes()[0], 10), "its index was changed after "),
        (&|| fs::remove_file(&host.indexes()[0]).unwrap(), "the index of the lines received "),
        (&|| fs::remove_file(&host.chains()[0]).unwrap(), "the seals of the lines received "),
        (&|| cut(&host.chains()[0], 149), "its seals were shortened"),
        (&|| cut(&host.seal_log(), 68), "the seal log was shortened; it holds up to "),
        (&|| host.shell("rm -r state/seal"), "there is no seal log"),
        (&|| host.shell("rm -r state/index logs"), "was deleted, and perhaps their file"),
    ];
    for (change, text) in cases {
        host.trying(|| {
            change();
            host.expect(1, &[text]);
        });
    }
}

#[test]
fn copy_elsewhere_is_verified_with_the_public_key_alone() {
    let mut host = Host::with_rotated("rotate: (compress: true)", 2);
    wait_until("compression", || host.files("logs/out.*.gz").len() == 2 && host.files("logs/*").len() == 3);
    host.stop();
    let directory = host.dir().display();
    host.shell(&format!(
        "mkdir -p copy root{directory}; cp -r logs state copy; rm -r copy/state/seal/keys; cp -r copy/* root{directory}"
    ));
    let moved = host.write("copy.ron", &config("", "").replace("$DIR", "$DIR/copy"));
    let key_file = host.write("key", &format!("\u{feff}{}\r\n", host.key.to_uppercase()));
    let [moved, key_file, root] = [moved, key_file, host.path("root")].map(|path| path.display().to_string());
    let state_dir = format!("{root}{directory}/state");
    for (copy, options) in [
        ("copy".to_owned(), &["--config", &moved][..]),
        (format!("root{directory}"), &["--root", &root, "--state-dir", &state_dir]),
    ] {
        let verify = || host.ctl(&[&["verify", "--key", &key_file], options].concat());
        assert!(verify().success().contains("300 lines in 3 files proven, up to "));
        host.shell(&format!("sed -i 3d {copy}/logs/out"));
        let changed = verify();
        assert!(
            changed.code == 1 && changed.stdout.contains(&format!("{copy}/logs/out: line 3 was removed")),
            "{changed:?}"
        );
    }
    host.expect_all_proven();
}

#[test]
fn first_start_says_where_the_key_is_and_a_bad_key_cannot_tell() {
    let mut host = Host::start("");
    let said = host.wait_for_stderr("keep a copy of it on another machine");
    assert!(said.contains(&host.key) && said.contains("ringlogctl seal-key") && host.key.len() == 64, "{said}");
    host.restart();
    host.stop();
    assert_eq!(host.stderr().matches("sealing starts").count(), 1);
    host.expect(0, &["0 lines in 0 files"]);
    host.key.pop();
    let refused = host.verify();
    assert!(refused.code == 2 && refused.stderr.contains("64 hexadecimal digits"), "{refused:?}");
    let nowhere = host.ctl(&["verify", "--state-dir", "/nonexistent", "--key", &"0".repeat(64)]);
    assert!(nowhere.code == 2 && nowhere.stderr.contains("cannot read /nonexistent"), "{nowhere:?}");
}
