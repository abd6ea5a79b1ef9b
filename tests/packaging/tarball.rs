//! The tarball, on a machine that has only busybox's tools.

use super::busybox::{self, ONLY_BUSYBOX};
use super::machine::{CONFIG, Machine, build, packager};
use crate::harness::skip;

#[test]
fn tarball_installs_and_upgrades_with_only_busybox() {
    if busybox::is_missing() || skip::without_program("readelf") {
        return;
    }
    Machine::with(None, |machine| {
        let tarball = build(&mut packager("build-tarball"), machine.scratch.dir());
        let name = format!("/ringlogd-{}-{}-", env!("CARGO_PKG_VERSION"), std::env::consts::ARCH);
        let linking = if cfg!(target_feature = "crt-static") { "static" } else { "dynamic" };
        assert!(tarball.ends_with(&format!("{name}{linking}.tar.gz")), "{tarball}");

        busybox::install(machine);
        machine.expect(0, &format!("{ONLY_BUSYBOX}; mkdir /var/unpacked; cd /var/unpacked; tar xzf {tarball}"));
        let install = format!("{ONLY_BUSYBOX}; PREFIX=/usr /var/unpacked/*/install --init sysv --config");
        assert_eq!(machine.expect(0, &install), "");
        machine.expect(0, &format!("{ONLY_BUSYBOX}; /etc/init.d/ringlogd start"));
        machine.expect_logged("from the tarball", "/var/log/syslog");
        machine.expect_children_to_have_the_account();
        assert!(machine.scratch.read(CONFIG).contains(r#"include: ["conf.d"]"#));
        let page = machine.scratch.read("/usr/share/man/man8/ringlogd.8");
        assert!(page.contains("/usr/share/doc/ringlogd") && !page.contains("/usr/local"), "{page}");
        machine.expect(0, "cd /usr/share; ls doc/ringlogd/packages.md zsh/*/_ringlogctl ringlogd/examples/server.ron");

        let pid = machine.daemon_pid();
        machine.configure(CONFIG, "/var/log/edited");
        assert!(machine.expect(0, &install).contains(&format!("kept {CONFIG}")));
        machine.expect(0, &format!("/etc/init.d/ringlogd upgrade; test /proc/{pid}/exe -ef /usr/sbin/ringlogd"));
        machine.expect_logged("upgraded", "/var/log/edited");
        machine.expect(0, "/etc/init.d/ringlogd stop");
        machine.expect_clean_stop();
    });
}
