//! Finding the source tree.

use std::path::Path;

/// Does not depend on how deep in the workspace the tests' package lies.
pub fn workspace_root() -> &'static Path {
    let mut dirs = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors();
    dirs.find(|dir| dir.join("Cargo.lock").is_file()).expect("a Cargo.lock above the tests' package")
}
