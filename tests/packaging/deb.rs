//! The Debian package, from its build to its purge.

use std::path::Path;

use super::machine::{CONFIG, Machine, build, packager};
use crate::harness::skip;

const LOGROTATE: &str = "/etc/logrotate.d/ringlogd";

#[test]
fn deb_installs_upgrades_and_leaves_the_logs_when_removed() {
    if skip::without_program("dpkg-shlibdeps") {
        return;
    }
    Machine::with(None, |machine| {
        let deb = build(packager("build-deb").env("DPKG_DEB_COMPRESSOR_TYPE", "none"), machine.scratch.dir());
        let needed = if cfg!(target_feature = "crt-static") { "passwd" } else { "libc6 (>=" };
        for (field, part) in
            [("Depends", needed), ("Provides", "system-log-daemon"), ("Conflicts", "system-log-daemon")]
        {
            assert!(machine.expect(0, &format!("dpkg-deb --field {deb} {field}")).contains(part), "{field}");
        }

        // As on a machine that SysV init has booted.
        machine.scratch.write("/usr/sbin/policy-rc.d", "#!/bin/sh\nexit 0\n");
        machine.scratch.write("/usr/sbin/runlevel", "#!/bin/sh\necho N 2\n");
        machine.expect(0, "chmod +x /usr/sbin/policy-rc.d /usr/sbin/runlevel");
        // Container images tell dpkg to leave out manuals.
        let install = format!("dpkg --no-triggers --path-include '*' --install {deb}");
        machine.expect(0, &install);
        check_fresh_installation(machine);
        check_upgrades(machine, &install);

        machine.expect(0, "dpkg --no-triggers --remove ringlogd");
        assert_eq!(machine.daemon_processes(), [0; 0]);
        assert!(Path::new(CONFIG).exists() && !Path::new(LOGROTATE).exists());
        machine.expect(0, "/etc/init.d/ringlogd start");

        machine.expect(0, &install);
        machine.expect_logged("installed again", "/var/log/edited");
        assert!(Path::new(LOGROTATE).exists());

        machine.expect(0, "dpkg --no-triggers --purge ringlogd");
        assert_eq!(machine.daemon_processes(), [0; 0]);
        assert_eq!(machine.expect(0, "find /etc -name '*ringlog*'"), "");
        assert!(machine.scratch.read("/var/log/syslog").contains("freshly installed"));
    });
}

fn check_fresh_installation(machine: &Machine) {
    machine.expect_logged("freshly installed", "/var/log/syslog");
    assert_eq!(machine.expect(0, "stat -c '%a %G' /var/log/syslog"), "640 adm\n");
    assert_eq!(machine.expect(0, "dpkg --verify ringlogd"), "");
    machine.expect_children_to_have_the_account();
    machine.expect(0, "service ringlogd status; service ringlogd reload; ringlog-pipe --version");
    machine.expect(0, "ls -L /etc/rc2.d/S*ringlogd /etc/systemd/system/multi-user.target.wants/ringlogd.service");
    machine.expect(0, "cd /usr/share; ls man/man8/ringlogd.8.gz zsh/vendor-completions/_ringlogctl");
}

fn check_upgrades(machine: &Machine, install: &str) {
    let pid = machine.daemon_pid();
    machine.break_config();
    assert!(machine.expect(0, install).contains("inptus"));
    machine.expect_logged("the old daemon carries on", "/var/log/syslog");
    assert_eq!(machine.daemon_pid(), pid);

    machine.configure(CONFIG, "/var/log/edited");
    machine.expect(0, &format!("echo '// Not(Between(Uid, 0, 999))' >>{CONFIG}"));
    assert!(machine.expect(0, install).contains("NEWS.Debian.gz"));
    let news = machine.expect(0, "zcat /usr/share/doc/ringlogd/NEWS.Debian.gz | dpkg-parsechangelog --file -");
    assert!(news.contains("prove_auth") && !news.contains("warning"), "{news}");
    machine.expect_logged("upgraded", "/var/log/edited");
    assert_eq!(machine.daemon_pid(), pid);
    machine.expect(0, &format!("test /proc/{pid}/exe -ef /usr/sbin/ringlogd"));

    machine.need_a_restart("/var/log/edited");
    assert!(machine.expect(0, install).contains("needs a restart"));
    machine.expect_logged("restarted", "/var/log/edited");
    assert_ne!(machine.daemon_pid(), pid);
}
