//! Debian's syslog-ng and ringlogd get the same config and traffic, and must leave the same bytes, owners and modes.
//!
//! Left out are each daemon's messages about itself, and the digits of a time that both take on receipt.

mod constructs;
mod generated;
mod switching;

use std::process::{Command, Stdio};

use super::host::Host;
use super::traffic::{self, Outcome, Way};
use crate::harness::{Peer, Process, run, skip, wait_until};

const CONFIG: &str = "/etc/syslog-ng/syslog-ng.conf";

fn with_host(body: impl FnOnce(&Host)) {
    if !skip::without_peer(Peer::SyslogNg) {
        Host::with(body);
    }
}

/// Runs `trial` with syslog-ng, with ringlogd under its name, and with the converted config.
/// Returns the number of destinations that were compared.
#[track_caller]
fn compare(host: &Host, trial: impl Fn(&dyn Fn() -> Process) -> Outcome) -> usize {
    let afresh = |start: &dyn Fn() -> Process| {
        run(Command::new("sh").args(["-c", "rm -rf /var/lib/ringlogd/* /run/ringlogd /run/persist"])).success();
        trial(start)
    };
    let expected = afresh(&|| {
        let mut command = Peer::SyslogNg.command().unwrap();
        command.args(["-F", "--no-caps", "-R", "/run/persist", "-p", "/run/pid", "-c", "/run/control"]);
        let mut daemon =
            Process::spawn(command.env("TZ", host.zone).stdin(Stdio::null()), &host.scratch.path("syslog-ng.stderr"));
        wait_until("syslog-ng to start", || {
            assert_eq!(daemon.exit_status(), None, "{}", host.scratch.read("syslog-ng.stderr"));
            std::path::Path::new("/run/persist").exists()
        });
        daemon
    });
    afresh(&|| host.start("syslog-ng", &["-F"])).assert_same_as(&expected, "ringlogd");
    let converted = host.convert(CONFIG);
    afresh(&|| host.start("ringlogd", &["--foreground", "--config", &converted])).assert_same_as(&expected, "its RON");
    expected.destinations()
}

/// Sends the lines of each way in turn. The config must file the last of each, which ends in `done`, in `/var/log/done`.
fn send(host: &Host, traffic: &[(Way, Vec<String>)]) {
    for (index, (way, lines)) in traffic.iter().enumerate() {
        let (mut sender, end) = (traffic::connect(*way), if matches!(way, Way::Tcp(_)) { "\n" } else { "" });
        lines.iter().for_each(|line| sender.send_raw(format!("{line}{end}")));
        wait_until("the last message", || host.scratch.read("/var/log/done").matches("done").count() > index);
    }
}

fn files_after(host: &Host, mut daemon: Process, traffic: &[(Way, Vec<String>)]) -> Outcome {
    send(host, traffic);
    assert!(daemon.terminate().success());
    Outcome::take_files(host)
}
