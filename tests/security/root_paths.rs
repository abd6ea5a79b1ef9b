//! Root is not tricked by what a tenant puts in its way.

use std::fs::{self, Permissions};
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt, chown, symlink};
use std::path::Path;

use ringlog_sys::acl::Acl;

use crate::harness::{Daemon, Sender, run, skip, usual};

const TENANT: u32 = 5001;

fn chmod(path: impl AsRef<Path>, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

/// `home` is the tenant's, and `private/precious` is root's.
fn prepare(config: &str) -> Daemon {
    let daemon = Daemon::prepare(config);
    fs::create_dir(daemon.path("home")).unwrap();
    chown(daemon.path("home"), Some(TENANT), None).unwrap();
    daemon.write("private/precious", "precious\n");
    daemon
}

#[track_caller]
fn assert_untouched(daemon: &Daemon) {
    assert_eq!(daemon.read("private/precious"), "precious\n");
    assert_eq!(fs::read_dir(daemon.path("private")).unwrap().count(), 1);
    let metadata = daemon.path("private/precious").metadata().unwrap();
    assert_eq!((metadata.uid(), metadata.mode() & 0o777), (0, 0o644));
}

#[test]
fn log_file_follows_no_link_of_a_tenants() {
    if skip::without_root() || skip::without_acls() {
        return;
    }
    let daemon = &mut prepare(
        r#"(inputs: {"unix": Unix(path: "$DIR/log.sock")}, outputs: {
            "soft": (to: File(path: "$DIR/home/soft")),
            "hard": (to: File(path: "$DIR/home/hard")),
            "dir": (to: File(path: "$DIR/home/dir/new")),
            "listed": (to: File(path: "$DIR/listed/soft")),
            "out": (from: ["unix"], to: File(path: "$DIR/roots-link")),
        })"#,
    );
    symlink("../private/precious", daemon.path("home/soft")).unwrap();
    fs::hard_link(daemon.path("private/precious"), daemon.path("home/hard")).unwrap();
    symlink("../private", daemon.path("home/dir")).unwrap();
    // Root's directory, which the tenant can write through an access list.
    fs::create_dir(daemon.path("listed")).unwrap();
    Acl::new(0o755, &[TENANT], 7).apply(fs::File::open(daemon.path("listed")).unwrap()).unwrap();
    symlink("../private/precious", daemon.path("listed/soft")).unwrap();
    symlink("out", daemon.path("roots-link")).unwrap();
    daemon.launch();
    daemon.expect_exactly("out", &[Sender::unix(daemon.path("log.sock")).send(5)]);
    let refused = ["soft", "hard", "dir", "listed"];
    daemon.wait_for_status("the refusals", |status| refused.iter().all(|name| status.output(name, "queued") >= 5));
    daemon.wait_for_stderr("is a symlink below a directory that others can write");
    daemon.wait_for_stderr("has other hard links");
    assert_untouched(daemon);
}

#[test]
fn socket_in_a_jail_replaces_a_link_and_follows_none() {
    if skip::without_root() {
        return;
    }
    let config = |path| format!(r#"(tenants: {{"a": (uids: [{TENANT}], socket: "$DIR/{path}", file: "$DIR/out")}})"#);
    let daemon = &mut prepare(&config("home/dev/log"));
    symlink("../private", daemon.path("home/dev")).unwrap();
    let start = run(daemon.command().arg("--foreground"));
    assert!(start.code != 0 && start.stderr.contains("is a symlink"), "{start:?}");

    daemon.set_config(&config("home/log"));
    symlink("../private/precious", daemon.path("home/log")).unwrap();
    daemon.launch();
    assert!(daemon.path("home/log").symlink_metadata().unwrap().file_type().is_socket());
    assert_untouched(daemon);
}

#[test]
fn config_or_run_dir_that_others_can_write_is_refused() {
    if skip::without_root() {
        return;
    }
    type Spoil = fn(&Daemon);
    let spoilers: [(&str, Spoil); 5] = [
        ("ringlogd.ron", |daemon| chmod(&daemon.config_path, 0o646)),
        ("ringlogd.ron", |daemon| chown(&daemon.config_path, Some(TENANT), None).unwrap()),
        ("ringlogd.ron", |daemon| chmod(daemon.dir(), 0o777)),
        ("run_dir", |daemon| chmod(&daemon.run_dir, 0o1777)),
        ("run_dir", |daemon| chown(&daemon.run_dir, Some(TENANT), None).unwrap()),
    ];
    for (named, spoil) in spoilers {
        let daemon = Daemon::prepare(&usual::config("", "Rfc3339"));
        fs::create_dir(&daemon.run_dir).unwrap();
        spoil(&daemon);
        let start = run(daemon.command().arg("--foreground"));
        assert!(
            start.code != 0 && start.stderr.contains(named) && start.stderr.contains("others can write"),
            "{start:?}"
        );
    }
}

#[test]
fn config_that_others_can_write_is_refused_at_a_reload_and_noted_by_check() {
    if skip::without_root() {
        return;
    }
    let daemon = usual::start("");
    chmod(&daemon.config_path, 0o666);
    daemon.hang_up();
    daemon.wait_for_text("own", "others can write");
    assert!(run(daemon.command().arg("--check")).success().contains("others can write"));
}
