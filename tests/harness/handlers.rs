//! Shell scripts that act as handlers, for the `Program` destination and `ringlog-pipe`.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use super::Scratch;

/// The least that speaks the byte protocol.
pub const COPY: &str = r#"while IFS= read -r l; do printf '%s\n' "$l" >> out; printf 1; done"#;
/// Like [`COPY`], but holds its line for as long as there is no file `go`.
pub const GATED: &str =
    r#"while IFS= read -r l; do until [ -e go ]; do sleep 0.02; done; printf '%s\n' "$l" >> out; printf 1; done"#;
pub const DIES_OF_POISON: &str =
    r#"while IFS= read -r l; do case $l in *poison*) exit 9;; esac; printf '%s\n' "$l" >> out; printf 1; done"#;

/// Writes `handler`, which runs `script` in a directory `h` that anyone can write.
pub fn install(scratch: &Scratch, script: &str) {
    fs::create_dir_all(scratch.path("h")).unwrap();
    fs::set_permissions(scratch.path("h"), Permissions::from_mode(0o777)).unwrap();
    scratch.write("handler", &format!("cd $DIR/h\necho $$ >> pids\n{script}\n"));
}

/// Every handler that has started, once there are `count`.
pub fn handler_pids(scratch: &Scratch, count: usize) -> Vec<u32> {
    scratch.wait_for_lines("h/pids", count).iter().map(|pid| pid.parse().unwrap()).collect()
}
