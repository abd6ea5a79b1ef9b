//! Running a test in a process of its own.

use std::process::Command;

use super::skip;

const ALONE: &str = "RINGLOGD_TEST_ALONE";

/// Runs the calling test again, in a process where no other test forks. A child holds a copy of every descriptor
/// until its exec, so only there is a socket sure to be gone once it is closed. `body` must be the whole of the test.
#[track_caller]
pub fn alone(body: impl FnOnce()) {
    match std::env::var_os(ALONE) {
        Some(_) => body(),
        None => run_this_test(Command::new(std::env::current_exe().unwrap()).env(ALONE, "1")),
    }
}

/// `command` ends with the test program. Its skips are passed on.
#[track_caller]
pub(super) fn run_this_test(command: &mut Command) {
    let output = command.args(["--exact", "--include-ignored", &skip::test_name()]).output().unwrap();
    let report = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && report.contains(" 1 passed"), "in its own process:\n{report}");
    report.lines().filter(|line| line.starts_with(skip::SKIPPED)).for_each(skip::announce);
}
