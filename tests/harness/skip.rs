//! Skipping a test that this machine cannot run: `if skip::without_root() { return; }`.
//!
//! A skip is always visible, and it is a failure when `CI` is set.

use std::io::Write;
use std::process::{Command, Stdio};

use super::namespace::Tmpfs;
use super::{Peer, Scratch, find_program};

pub fn without_root() -> bool {
    unless(nix::unistd::geteuid().is_root(), "root")
}

pub fn without_program(name: &str) -> bool {
    unless(find_program(name).is_some(), name)
}

pub fn without_peer(peer: Peer) -> bool {
    unless(peer.is_found(), &format!("{} (run tests/fetch-peers)", peer.name()))
}

/// For what only a trial can show, such as a Python module or a right that a container may withhold.
pub fn without_success(trial: &mut Command, what: &str) -> bool {
    let status = trial.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).status();
    unless(status.is_ok_and(|status| status.success()), what)
}

/// In the directory that tests write to.
pub fn without_acls() -> bool {
    let acl = ringlog_sys::acl::Acl::new(0o600, &[4242], ringlog_sys::acl::READ);
    unless(acl.apply(tempfile::tempfile().unwrap()).is_ok(), "POSIX ACLs in the temporary directory")
}

/// A container may have the program, and forbid what it does.
pub fn without_strace() -> bool {
    without_root() || without_success(Command::new("strace").arg("true"), "strace, and the right to trace")
}

/// Only inside [`super::namespace::private`]. An overlay cannot be had in every container.
pub fn without_overlays() -> bool {
    let scratch = Scratch::new();
    let _layers = Tmpfs::mount(scratch.path("layers"), 1 << 20);
    let script = "mkdir a b && mount -t overlay -o lowerdir=/etc,upperdir=a,workdir=b overlay a && umount a";
    without_success(Command::new("sh").args(["-c", script]).current_dir(scratch.path("layers")), "overlay mounts")
}

pub fn without_pid_namespaces() -> bool {
    without_success(Command::new("unshare").args(["--pid", "--fork", "--mount-proc", "true"]), "pid namespaces")
}

pub fn without_zone(name: &str) -> bool {
    unless(jiff::tz::TimeZone::get(name).is_ok(), &format!("the time zone {name} (tzdata)"))
}

/// True, and announced, when the test lacks `what`.
pub fn unless(present: bool, what: &str) -> bool {
    if !present {
        let test = test_name();
        assert!(std::env::var_os("CI").is_none(), "{test} needs {what}, and nothing may be skipped in CI");
        announce(&format!("{SKIPPED} {test}: it needs {what}"));
    }
    !present
}

pub(super) const SKIPPED: &str = "SKIPPED";

/// Bypasses the capture that would hide `eprintln!` in a passing test.
pub(super) fn announce(line: &str) {
    std::io::stderr().write_all(format!("{line}\n").as_bytes()).unwrap();
}

pub(super) fn test_name() -> String {
    std::thread::current().name().expect("called from a test's own thread").to_owned()
}
