//! sysklogd's config. Debian has no sysklogd, so what is expected comes from its manual and its source.

mod messages;
mod network;
mod rotation;

use std::process::Command;

use super::host::Host;
use super::traffic::{self, Outcome, Way};
use crate::harness::{Collector, Process, RINGLOGCTL, Sender, Signal, run, wait_until};

const CONFIG: &str = "/etc/syslog.conf";
const SAMPLE: &str = include_str!("configs/syslog.conf");

#[track_caller]
fn start(host: &Host, config: &str, flags: &str) -> Process {
    host.put(CONFIG, config);
    host.start("syslogd", &Vec::from_iter(["-F", "-m0"].into_iter().chain(flags.split_whitespace())))
}

/// Returns once the config is in force.
#[track_caller]
fn reload(host: &Host, daemon: &Process) {
    let reloads = || host.scratch.read("ringlogd.stderr").matches("reloaded the config").count();
    let before = reloads();
    daemon.signal(Signal::SIGHUP);
    wait_until("the reload", || reloads() > before);
    // That is logged as the change begins. This has nothing to change, and is answered after its end.
    run(Command::new(RINGLOGCTL).arg("reload")).success();
}

#[test]
fn sample_routes_as_its_comments_say() {
    Host::with(|host| {
        host.put(CONFIG, SAMPLE);
        let collector = Collector::udp(20514);
        let mut daemon = host.start("syslogd", &["-F", "-m", "0"]);
        let (_, table) = SAMPLE.split_once("# Expected routing").unwrap();
        let rows: Vec<_> =
            table.lines().filter_map(|row| row.trim_start_matches(['#', ' ']).split_once("=>")).collect();
        assert_eq!(rows.len(), 7);
        let mut local = Sender::unix("/dev/log");
        for (index, (message, _)) in rows.iter().enumerate() {
            let (priority, text) = message.split_once(' ').unwrap();
            let (facility, severity) = priority.split_once('.').unwrap();
            let priority =
                ringlog_syslog::Priority { facility: facility.parse().unwrap(), severity: severity.parse().unwrap() };
            local.send_raw(format!("<{}>{} row {index}", priority.code(), text.trim()));
        }
        local.send_raw("<85>sudo: forwarded");
        Sender::udp(10514).send_raw("<14>Mar  4 09:15:02 web1 app: from afar");
        assert!(collector.wait_for_lines(1)[0].ends_with(" sudo - - - forwarded"));
        assert_eq!(host.scratch.wait_for_lines("/var/log/remote.log", 1), ["Mar  4 09:15:02 web1 app: from afar"]);
        assert!(daemon.terminate().success());

        for (index, (message, files)) in rows.iter().enumerate() {
            let mut expected: Vec<_> = files.trim().trim_end_matches(" only").split(", ").collect();
            expected.sort();
            assert_eq!(host.logs_with(&format!("row {index}")), expected, "{message}");
        }
        assert_eq!(host.logs_with("from afar"), ["remote.log"]);
        assert!(host.scratch.wait_for_text("/var/log/urgent", "row 2").ends_with(" postfix/smtp 9 - - x row 2"));
        host.scratch
            .wait_for_text("/var/log/syslog", "syslog.conf:10: /usr/local/sbin/archive-rotated does not run as root");
    });
}

#[test]
fn converted_sample_gives_the_same_files() {
    Host::with(|host| {
        host.put(CONFIG, SAMPLE);
        let files = |config: &str| {
            let mut daemon = host.start("ringlogd", &["--foreground", "--config", config]);
            traffic::send(host, &[Way::Unix("/dev/log"), Way::Udp(10514)]);
            assert!(daemon.terminate().success());
            Outcome::take_files(host)
        };
        let expected = files(CONFIG);
        assert_eq!(expected.destinations(), 11);
        files(&host.convert(CONFIG)).assert_same_as(&expected, "its RON");
    });
}

#[test]
fn files_rotate_at_their_own_size_and_on_usr2() {
    Host::with(|host| {
        host.put(CONFIG, "user.* -/var/log/small ;rotate=1k\nuser.* -/var/log/large\n");
        let mut daemon = host.start("syslogd", &["-F", "-s", "-r", "10M:2"]);
        let mut local = Sender::unix("/dev/log");
        let is_rotated = |name: &str| {
            let live = format!("/var/log/{name}");
            host.log_files().iter().filter_map(|path| path.to_str()).any(|path| path.starts_with(&live) && path != live)
        };
        wait_until("a rotation by size", || {
            local.send_raw(format!("<14>app: {}", "x".repeat(600)));
            is_rotated("small")
        });
        host.scratch.wait_for_lines("/var/log/large", 1);
        assert!(!is_rotated("large"));
        daemon.signal(Signal::SIGUSR2);
        wait_until("USR2 to rotate", || is_rotated("large"));
        assert!(daemon.terminate().success());
    });
}
