//! The same messages for every daemon, and what each made of them.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixDatagram;
use std::path::Path;
use std::process::Command;

use super::host::Host;
use crate::harness::{Sender, net, run, wait_until};

/// Ends each local message. Every daemon stamps those on receipt, so their times cannot be compared.
const LOCAL: &str = "(local)";

/// Each has a priority, and what follows the host.
const MESSAGES: [(u8, &str); 22] = [
    (134, "haproxy[7]: x"),
    (131, "haproxy[7]: backend down"),
    (4, "kernel: [UFW BLOCK] x"),
    (14, "[CLOUDINIT] util.py: x"),
    (22, "postfix/smtp[9]: status=bounced"),
    (23, "postfix/smtp[9]: x"),
    (19, "postfix/qmgr[10]: status=sent a+b (x)"),
    (86, "sshd[3]: Failed password for root from 192.0.2.7 port 22 ssh2"),
    (173, "php-alice: x"),
    (173, "php/bob: x"),
    (190, "nginx: GET /"),
    (27, "app: Health Check failed"),
    (27, "app: disk gone"),
    (29, "php-fpm83[5]: SEGFAULT"),
    (14, "app:no space after the tag"),
    (14, "app:   three spaces,  two and \"quotes\""),
    (14, "app: a\ttab, an \x1b[1mescape and naïve 日本語"),
    (14, "no tag at all"),
    (14, "backup-job failed: disk full"),
    (14, "my app[7]: x"),
    (14, "a-tag-that-is-longer-than-thirty-two-bytes[123456]: x"),
    (78, "CRON[77]: (root) CMD (true)"),
];
const RFC5424: [&str; 3] = [
    "<165>1 2026-03-04T09:15:02.123456+01:00 web1 app 812 ID47 [origin@1 ip=\"192.0.2.1\"] structured",
    "<38>1 2026-03-04T09:15:02Z web1.example.org sshd - - - bare",
    "<19>1 2026-03-04T09:15:02.500000-03:30 web2 postfix 9 - - status=bounced",
];

#[derive(Clone, Copy, Debug)]
pub enum Way {
    Unix(&'static str),
    /// A socket with `UsePIDFromSystem`, where rsyslog rewrites a first word that is no tag. None such is sent.
    UnixWithPids(&'static str),
    Tcp(u16),
    Udp(u16),
}

/// Sends every priority and some awkward messages, one way after the other, so that their order is fixed.
/// The last two of each way end in `done N`; every config under test files the second.
pub fn send(host: &Host, ways: &[Way]) {
    // A BSD time has no year, and daemons guess alike only for a date near today.
    let stamp = run(Command::new("date").arg("+%b %e 09:15:02").env("LC_ALL", "C").env("TZ", host.zone))
        .success()
        .trim_end()
        .to_owned();
    for (index, &way) in ways.iter().enumerate() {
        let last = format!("app: done {index}");
        let priorities = (0..192).map(|pri| (pri, "app[1]: every priority"));
        let messages = priorities.chain(MESSAGES).chain([(83, last.as_str()), (11, last.as_str())]);
        let mut sender = connect(way);
        if let Way::Unix(_) | Way::UnixWithPids(_) = way {
            let has_tag = |rest: &str| rest.split(' ').next().is_some_and(|word| word.ends_with(':'));
            let messages = messages.filter(|(_, rest)| matches!(way, Way::Unix(_)) || has_tag(rest));
            messages.for_each(|(pri, rest)| sender.send_raw(format!("<{pri}>{stamp} {rest} {LOCAL}")));
        } else {
            let bsd = messages.map(|(pri, rest)| format!("<{pri}>{stamp} web1 {rest}"));
            RFC5424.map(str::to_owned).into_iter().chain(bsd).for_each(|message| sender.send_raw(message + "\n"));
        }
        wait_until("the last message", || !host.logs_with(&format!("done {index}")).is_empty());
    }
}

pub fn connect(way: Way) -> Sender {
    match way {
        Way::Unix(path) | Way::UnixWithPids(path) => {
            wait_until("a Unix socket", || UnixDatagram::unbound().unwrap().connect(path).is_ok());
            Sender::unix(path)
        }
        Way::Tcp(port) => {
            net::wait_for_tcp(port);
            Sender::tcp(port)
        }
        Way::Udp(port) => {
            net::wait_for_udp(port);
            Sender::udp(port)
        }
    }
}

/// The lines at each destination. A file's key has its owner and mode, and those of its directory.
#[derive(Default)]
pub struct Outcome(BTreeMap<String, Vec<String>>);

impl Outcome {
    /// Leaves `/var/log` empty.
    pub fn take_files(host: &Host) -> Self {
        let access =
            |path: &Path| path.metadata().map(|it| format!("{}:{} {:o}", it.uid(), it.gid(), it.mode())).unwrap();
        let mut outcome = Outcome::default();
        for path in host.log_files() {
            let key = format!("{} ({} in {})", path.display(), access(&path), access(path.parent().unwrap()));
            outcome.add(&key, String::from_utf8_lossy(&std::fs::read(path).unwrap()).split_inclusive('\n'));
        }
        host.clear_logs();
        outcome
    }

    /// Leaves out what a daemon says of itself.
    pub fn add<'a>(&mut self, destination: &str, lines: impl IntoIterator<Item = &'a str>) {
        let is_own = |line: &&str| [" rsyslogd", " syslog-ng[", " ringlogd"].iter().any(|tag| line.contains(tag));
        let lines: Vec<String> = lines.into_iter().filter(|line| !is_own(line)).map(without_receive_time).collect();
        if !lines.is_empty() {
            self.0.insert(destination.to_owned(), lines);
        }
    }

    pub fn destinations(&self) -> usize {
        self.0.len()
    }

    #[track_caller]
    pub fn assert_same_as(&self, expected: &Outcome, who: &str) {
        assert_eq!(Vec::from_iter(self.0.keys()), Vec::from_iter(expected.0.keys()), "the destinations of {who}");
        let mut faults = Vec::new();
        for ((destination, ours), theirs) in self.0.iter().zip(expected.0.values()) {
            let mut lines = (0..ours.len().max(theirs.len())).map(|line| (ours.get(line), theirs.get(line)));
            let different = lines.find(|(ours, theirs)| ours != theirs);
            faults.extend(different.map(|(ours, theirs)| format!("{destination}\n  has {ours:?}\n  not {theirs:?}")));
        }
        assert!(faults.is_empty(), "with {who}:\n{}", faults.join("\n"));
    }
}

/// Turns the digits of a local message's time to zeros, and keeps its form and zone.
fn without_receive_time(line: &str) -> String {
    thread_local!(static TIME: regex::Regex = regex::Regex::new(r"\d\d:\d\d:\d\d(\.\d+)?").unwrap());
    let zeros = |found: &regex::Captures| found[0].replace(|letter: char| letter.is_ascii_digit(), "0");
    if line.contains(LOCAL) { TIME.with(|time| time.replace(line, zeros).into_owned()) } else { line.to_owned() }
}
