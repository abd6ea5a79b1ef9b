//! The RPM package, from its build to its removal.

use std::path::Path;

use super::machine::{CONFIG, Machine, build, packager};
use crate::harness::skip;

/// No package has put this machine's libraries into rpm's database.
const RPM: &str = "rpm --dbpath /var/lib/test-rpm --nodeps";
/// It notes each call, and restarts as the unit would.
const SYSTEMCTL: &str = r#"#!/bin/sh
echo "$*" >>/run/systemctl.calls
case $1 in stop | try-restart)
    kill $(cat /run/ringlogd/ringlogd.pid)
    while ringlogctl status >/dev/null; do sleep 0.05; done
esac
[ "$1" != try-restart ] || ringlogd
"#;

#[test]
fn rpm_installs_upgrades_and_leaves_the_logs_when_removed() {
    if skip::without_program("rpmbuild") {
        return;
    }
    Machine::with(None, |machine| {
        let package = build(&mut packager("build-rpm"), machine.scratch.dir());
        assert!(package.contains(&format!("/ringlogd-{}-1", env!("CARGO_PKG_VERSION"))), "{package}");
        machine.scratch.write("/usr/local/bin/systemctl", SYSTEMCTL);
        machine.expect(0, "chmod +x /usr/local/bin/systemctl; mv /usr/local/bin/systemctl /usr/bin");
        machine.expect(0, &format!("mkdir -p /run/systemd/system; {RPM} --install {package}"));
        let calls = || machine.scratch.read("/run/systemctl.calls");
        assert_eq!(calls(), "daemon-reload\n--no-reload preset ringlogd.service\n");
        machine.expect(0, &format!("{RPM} --verify ringlogd"));
        machine.expect(0, "ls /usr/lib/systemd/system/ringlogd.service /etc/logrotate.d/ringlogd; ringlogd");
        machine.expect_logged("freshly installed", "/var/log/syslog");
        machine.expect_children_to_have_the_account();

        let (pid, upgrade) = (machine.daemon_pid(), format!("{RPM} --reinstall {package}"));
        machine.break_config();
        assert!(machine.expect(0, &upgrade).contains("inptus"));
        machine.expect_logged("the old daemon carries on", "/var/log/syslog");
        machine.configure(CONFIG, "/var/log/edited");
        machine.expect(0, &format!("{upgrade}; test /proc/{pid}/exe -ef /usr/sbin/ringlogd"));
        machine.expect_logged("upgraded", "/var/log/edited");
        assert!(!calls().contains("restart") && !calls().contains("disable"), "{}", calls());
        machine.need_a_restart("/var/log/edited");
        machine.expect(0, &upgrade);
        machine.expect_logged("restarted", "/var/log/edited");
        assert_ne!(machine.daemon_pid(), pid);

        machine.expect(0, &format!("{RPM} --erase ringlogd"));
        assert_eq!(machine.daemon_processes(), [0; 0]);
        assert!(calls().contains("disable ringlogd.service") && !Path::new("/etc/logrotate.d/ringlogd").exists());
        assert!(machine.scratch.read(&format!("{CONFIG}.rpmsave")).contains("/var/log/edited"));
        assert!(machine.scratch.read("/var/log/syslog").contains("freshly installed"));
    });
}
