//! `--busybox`, beside Debian's busybox. That build has neither rotation nor a config, so what is expected of those
//! comes from busybox's source.

use std::fs;
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::host::Host;
use crate::harness::{Collector, Peer, Process, Sender, run, skip, wait_until};

const END: &str = "<8>Mar  4 09:15:02 test: the end";

fn busybox() -> PathBuf {
    Peer::unpacked_root().join("busybox/bin/busybox")
}

fn without_busybox() -> bool {
    skip::unless(busybox().exists(), "busybox (run tests/fetch-peers)")
}

fn start_ours(host: &Host, flags: &str) -> Process {
    host.start("syslogd", &Vec::from_iter(["--busybox", "-n"].into_iter().chain(flags.split_whitespace())))
}

/// Sends the messages to busybox and then to ringlogd, and returns what `outcome` gives once both agree on it.
#[track_caller]
fn same_from_both(host: &Host, flags: &str, messages: &[String], outcome: impl Fn() -> Vec<String>) -> Vec<String> {
    let trial = |mut daemon: Process| {
        wait_until("/dev/log", || UnixDatagram::unbound().unwrap().connect("/dev/log").is_ok());
        let mut local = Sender::unix("/dev/log");
        messages.iter().map(String::as_str).chain([END]).for_each(|message| local.send_raw(message));
        wait_until("the last message", || outcome().last().is_some_and(|line| line.contains("test: the end")));
        let lines = outcome();
        daemon.terminate();
        host.clear_logs();
        lines
    };
    let mut command = Command::new(busybox());
    command.args(["syslogd", "-n"]).args(flags.split_whitespace()).env("TZ", host.zone);
    let expected = trial(Process::spawn(&mut command, &host.scratch.path("busybox.stderr")));
    let ours = trial(start_ours(host, flags));
    ours.iter().zip(&expected).for_each(|(ours, theirs)| assert_eq!(ours, theirs, "ringlogd, and then busybox"));
    assert_eq!(ours.len(), expected.len());
    ours
}

/// Without what each daemon says of itself.
fn lines(host: &Host, file: &str) -> Vec<String> {
    let is_own = |line: &String| line.contains(" ringlogd[") || line.contains(" syslogd started");
    host.scratch.lines(file).into_iter().filter(|line| !is_own(line)).collect()
}

/// Every priority that the C library has a name for, and the shapes that local messages take.
fn traffic() -> Vec<String> {
    let priorities = (0..96).chain(128..192).map(|code| format!("<{code}>Mar  4 09:15:02 app[7]: priority {code}"));
    let bodies = [
        "app: no pid",
        "postfix/smtp[12]: a slash",
        "(sd-pam)[3]: parentheses",
        "kernel: [    1.500000] from klogd",
        "app:  two spaces",
        "app:no space",
        "app[7] no colon",
        "no tag at all",
        "word",
        " leading space",
        "two words[7]: before the pid",
        "app:",
        "app: ",
        "app: a\ttab and ünïcödé",
        "app: two\nlines",
        "app: a final newline\n",
        "app: a final NUL\0",
        "app: trailing space ",
        r#"{"json": true}"#,
    ];
    priorities.chain(bodies.map(|body| format!("<14>Mar  4 09:15:02 {body}"))).collect()
}

#[test]
fn files_have_the_same_bytes() {
    if without_busybox() {
        return;
    }
    Host::with(|host| {
        let (all, file) = (traffic(), || lines(host, "/var/log/messages"));
        assert_eq!(same_from_both(host, "", &all, file).len(), all.len() + 1);
        assert_eq!(same_from_both(host, "-S", &all, file).len(), all.len() + 1);
        let urgent = same_from_both(host, "-l 5 -O /var/log/urgent", &all, || lines(host, "/var/log/urgent"));
        assert!(urgent.len() == 101 && urgent[4].ends_with(" kern.warn app[7]: priority 4"), "{urgent:?}");
    });
}

#[test]
fn forwarded_datagrams_have_the_same_bytes() {
    if without_busybox() {
        return;
    }
    Host::with(|host| {
        let collector = Collector::udp(20514);
        // The datagrams since the last trial's end.
        let datagrams = || {
            let all = collector.received().into_iter().map(|bytes| String::from_utf8(bytes).unwrap());
            let all = Vec::from_iter(all.filter(|text| !text.contains("ringlogd[")));
            let is_ours = Path::new("/run/ringlogd").exists();
            let trials = all.split_inclusive(|text| text.starts_with(END));
            trials.map(<[String]>::to_vec).nth(is_ours.into()).unwrap_or_default()
        };
        let messages = Vec::from_iter(traffic().into_iter().filter(|text| !text.contains("two\nlines")));
        let sent = same_from_both(host, "-R 127.0.0.1:20514", &messages, datagrams);
        assert_eq!(sent.last(), Some(&format!("{END}\n")));
    });
}

fn long_lines(count: usize) -> Vec<String> {
    (0..count).map(|number| format!("<14>Mar  4 09:15:02 app: {} {number:04}", "x".repeat(200))).collect()
}

#[test]
fn without_flags_for_rotation_every_line_is_kept() {
    if without_busybox() {
        return;
    }
    Host::with(|host| {
        let kept = same_from_both(host, "", &long_lines(2500), || lines(host, "/var/log/messages"));
        assert_eq!(kept.len(), 2501);
    });
}

/// Returns each file's name, and the numbers of its first and last lines.
fn after_long_lines(host: &Host, flags: &str, count: usize, directory: &str) -> Vec<String> {
    host.put("/etc/syslog.conf", "syslog.* /dev/null\n");
    let mut daemon = start_ours(host, &format!("-S {flags}"));
    let mut local = Sender::unix("/dev/log");
    long_lines(count).iter().for_each(|line| local.send_raw(line));
    assert!(daemon.terminate().success());
    let files = host.scratch.files_in(directory).into_iter().map(|path| {
        let text = fs::read_to_string(&path).unwrap();
        let numbers = Vec::from_iter(text.lines().map(|line| line.rsplit(' ').next().unwrap()));
        fs::remove_file(&path).unwrap();
        format!("{} {}-{}", path.file_name().unwrap().display(), numbers[0], numbers[numbers.len() - 1])
    });
    files.collect()
}

/// A line has 227 bytes, so 200 KiB are passed with the 903rd.
#[test]
fn rotation_is_on_with_s_or_b_and_on_alpine() {
    Host::with(|host| {
        let files = |flags, count| after_long_lines(host, flags, count, "/var/log");
        assert_eq!(files("-s 1 -b 2", 17), ["messages 0015-0016", "messages.0 0010-0014", "messages.1 0005-0009"]);
        assert_eq!(files("-s 1 -b 0", 17), ["messages 0015-0016"]);
        assert_eq!(files("-b 3", 1000), ["messages 0903-0999", "messages.0 0000-0902"]);
        host.put("/etc/alpine-release", "3.21.0\n");
        assert_eq!(files("-t", 2000), ["messages 1806-1999", "messages.0 0903-1805"]);
        assert_eq!(files("-s 0", 1000), ["messages 0000-0999"]);
    });
}

#[test]
fn debians_stock_flags_keep_at_least_as_much_in_memory_and_write_no_log_to_the_disk() {
    if without_busybox() {
        return;
    }
    Host::with(|host| {
        let defaults = Peer::unpacked_root().join("busybox/etc/default/busybox-syslogd");
        let flags = run(Command::new("sh").args(["-c", ". \"$0\"; echo $SYSLOG_OPTS"]).arg(defaults)).success();
        // 128 KiB hold 577 of these lines.
        assert_eq!(after_long_lines(host, &flags, 2000, "/run/log"), ["messages 1734-1999", "messages.0 1156-1733"]);
        assert!(host.log_files().is_empty());
    });
}

#[test]
fn config_has_comments_and_no_blocks() {
    Host::with(|host| {
        let config = "#+------+\n#!mail\n#: remark\n#-host\nmail.* /var/log/mail\nsecurity.warn /var/log/auth # why\n";
        host.put("/etc/syslog.conf", config);
        let mut daemon = start_ours(host, "");
        ["<22>app: a letter", "<36>app: a login"].iter().for_each(|message| Sender::unix("/dev/log").send_raw(message));
        assert!(daemon.terminate().success());
        assert_eq!([host.logs_with("a letter"), host.logs_with("a login")], [["mail"], ["auth"]]);
    });
}
