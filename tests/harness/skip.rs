//! Skipping a test that this machine cannot run: `if skip::without_root() { return; }`.
//!
//! A skip is always visible, and it is a failure when `CI` is set.

use std::io::Write;

use super::{Peer, find_program};

pub fn without_root() -> bool {
    unless(nix::unistd::geteuid().is_root(), "root")
}

pub fn without_program(name: &str) -> bool {
    unless(find_program(name).is_some(), name)
}

pub fn without_peer(peer: Peer) -> bool {
    unless(peer.is_found(), &format!("{} (run tests/fetch-peers)", peer.name()))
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
