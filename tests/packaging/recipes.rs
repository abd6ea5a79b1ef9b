//! The APKBUILD and the ebuild. Debian has neither abuild nor Portage, so a few lines of shell call their functions.

use std::process::Command;

use super::busybox::{self, ONLY_BUSYBOX};
use super::machine::{Machine, binaries, build, without_generator};
use crate::harness::{Scratch, run, workspace_root};

const VERSION: &str = env!("CARGO_PKG_VERSION");

const ABUILD: &str = r#"
. init/alpine/APKBUILD
[ "$source" = "${PWD##*/}.tar.gz" ]
for script in $install; do [ -x "init/alpine/$script" ]; done
pkgdir=$DIR/image
build; check; package
"#;

const PORTAGE: &str = r#"
PF=${PWD##*/} ED=$DIR/image; P=$PF
inherit() { :; }
docompress() { :; }
die() { exit 1; }
keepdir() { touch "$ED$1/.keep"; }
cargo_src_compile() { cargo build --release "$@"; }
cargo_target_dir() { echo target/release; }
. init/gentoo/app-admin/ringlogd/$PF.ebuild
for atom in $RDEPEND; do [ $atom = acct-group/adm ] || ls init/gentoo/$atom/*.ebuild; done
src_compile; src_install
"#;

/// Unpacks the source archive, and returns a line that enters it, with a `cargo` that hands out the programs under test.
fn unpack(scratch: &Scratch) -> String {
    let archive = build(Command::new(workspace_root().join("init/build-source")).arg("--no-crates"), scratch.dir());
    run(Command::new("tar").args(["xzf", &archive]).current_dir(scratch.dir())).success();
    let cargo = format!(
        r#"cargo() {{
            case $* in build*--release*'-p ringlogd --bins --examples') ;; *) exit 1 ;; esac
            mkdir target && ln -s {} target/release
        }}"#,
        binaries().display()
    );
    scratch.expand(&format!("cd $DIR/ringlogd-{VERSION}\n{cargo}"))
}

#[test]
fn apkbuild_gives_a_service_that_starts_and_upgrades() {
    if busybox::is_missing() {
        return;
    }
    Machine::with(Some("openrc"), |machine| {
        let (scratch, scripts) = (&machine.scratch, workspace_root().join("init/alpine/ringlogd"));
        let enter = unpack(scratch);
        busybox::install(machine);
        machine.expect(0, &format!("{ONLY_BUSYBOX}; {enter}{}", scratch.expand(ABUILD)));
        // The second time, the account exists.
        machine.expect(0, &format!("{ONLY_BUSYBOX}; {0}.pre-install; {0}.pre-install", scripts.display()));
        let unpack_image = scratch.expand("cp -R --remove-destination $DIR/image/* /");
        machine.expect(0, &format!("rm -r /etc/init.d/*; touch /etc/insserv.conf; {unpack_image}"));
        let upgrade = format!("{unpack_image}; {}.post-upgrade", scripts.display());
        assert_eq!(machine.expect(0, &upgrade), "");

        machine.boot_openrc();
        machine.expect(0, "rc-service ringlogd start; ls /etc/conf.d/ringlogd /etc/logrotate.d/ringlogd");
        machine.expect_logged("started", "/var/log/syslog");
        machine.expect_children_to_have_the_account();
        machine.expect(0, &format!("{upgrade}; test /proc/{}/exe -ef /usr/sbin/ringlogd", machine.daemon_pid()));
        machine.expect(0, "rc-service ringlogd stop");
        machine.expect_clean_stop();
    });
}

#[test]
fn ebuild_stages_both_services_and_the_manual_where_gentoo_has_it() {
    if without_generator() {
        return;
    }
    let scratch = Scratch::new();
    run(Command::new("bash").arg("-ec").arg(unpack(&scratch) + &scratch.expand(PORTAGE))).success();
    let manual = format!("usr/share/doc/ringlogd-{VERSION}");
    assert!(scratch.read("image/usr/share/man/man8/ringlogd.8").contains(&manual));
    assert!(scratch.read("image/etc/init.d/ringlogd").starts_with("#!/sbin/openrc-run"));
    for file in [
        "etc/conf.d/ringlogd",
        "etc/logrotate.d/ringlogd",
        "etc/ringlogd/conf.d/.keep",
        "usr/lib/systemd/system/ringlogd.service",
        &format!("{manual}/packages.md"),
    ] {
        assert!(scratch.path("image").join(file).exists(), "{file}");
    }
    let mut check = Command::new(scratch.path("image/usr/sbin/ringlogd"));
    run(check.arg("--check").arg("--config").arg(scratch.path("image/etc/ringlogd/ringlogd.ron"))).success();
}
