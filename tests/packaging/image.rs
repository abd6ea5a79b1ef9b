//! The container image's files. `tests/lifecycle/containers.rs` has the daemon's life in a container.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use super::machine::packager;
use crate::harness::{Scratch, run, skip, workspace_root};

#[test]
fn image_has_what_the_dockerfile_and_its_config_name() {
    let has_authorities = Path::new("/etc/ssl/certs/ca-certificates.crt").exists();
    if skip::without_zone("Europe/Paris") || skip::unless(has_authorities, "ca-certificates") {
        return;
    }
    let scratch = Scratch::new();
    run(packager("stage-image").arg(scratch.dir())).success();
    let dockerfile = fs::read_to_string(workspace_root().join("init/Dockerfile")).unwrap();
    let mode = |path: &str| scratch.path(&path[1..]).metadata().unwrap().permissions().mode() & 0o7777;
    let programs = Vec::from_iter(dockerfile.split("[\"").skip(1).map(|rest| rest.split('"').next().unwrap()));
    assert_eq!(Vec::from_iter(programs.into_iter().map(mode)), [0o755; 2]);
    assert!(dockerfile.contains(&format!("=rust:{}-", env!("CARGO_PKG_RUST_VERSION"))));
    assert_eq!(["/run", "/var/lib"].map(mode), [0o1777; 2]);
    assert_eq!(["/etc/ringlogd/ringlogd.ron", "/usr/share/zoneinfo/Europe/Paris"].map(mode), [0o644; 2]);
    assert!(scratch.read("etc/passwd").contains("\nringlogd:x:514:514:"));
}
