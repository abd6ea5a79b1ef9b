//! Tenants as a control panel manages them: drop-in files, defaults, ranges of uids and retention by age.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::time::{Duration, SystemTime};

use crate::harness::{Daemon, Load, Sender, Tenant, as_uid, run, skip, wait_until};

const CONFIG: &str = r#"(
    include: ["conf.d"],
    inputs: {"local": Unix(path: "$DIR/log.sock")},
    tenant_defaults: (socket: "$DIR/{tenant}.sock", file: "$DIR/logs/{tenant}"),
    outputs: {"all": (to: File(path: "$DIR/all"))},
)"#;

fn host(tenants: &[(&str, &str)]) -> Daemon {
    let daemon = Daemon::prepare(CONFIG);
    tenants.iter().for_each(|(name, keys)| add(&daemon, name, keys));
    daemon
}

fn add(daemon: &Daemon, name: &str, keys: &str) {
    daemon.write(&format!("conf.d/{name}.ron"), &format!("(tenants: {{\n{name:?}: ({keys})}})"));
}

#[test]
fn drop_ins_come_and_go_by_reload_while_another_tenant_loses_nothing() {
    let mut daemon = host(&[("blog", "")]);
    daemon.launch();
    let traffic = Load::start(Sender::unix(daemon.path("blog.sock")), 2000);
    daemon.wait_for_lines("logs/blog", 1);

    add(&daemon, "shop", "");
    daemon.ctl(&["reload"]).success();
    let sent = Sender::unix(daemon.path("shop.sock")).send(100);
    daemon.expect_exactly("logs/shop", &[sent]);

    fs::remove_file(daemon.path("conf.d/shop.ron")).unwrap();
    daemon.ctl(&["reload"]).success();
    wait_until("the socket to go", || !daemon.path("shop.sock").exists());
    daemon.expect_exactly("logs/blog", &[traffic.finish().sent()]);
    daemon.expect_exactly("logs/shop", &[sent]);
}

#[test]
fn broken_drop_in_fails_the_check_but_neither_a_start_nor_a_reload() {
    let mut daemon = host(&[("bad", "max_age: 0"), ("blog", "")]);
    let check = run(daemon.command().arg("--check"));
    assert!(check.code == 78 && check.stderr.contains("conf.d/bad.ron:2"), "{}", check.stderr);
    daemon.launch();
    daemon.wait_for_stderr("conf.d/bad.ron:2");

    add(&daemon, "bad", "");
    add(&daemon, "worse", "uids: [");
    let reload = daemon.ctl(&["reload"]);
    assert!(reload.code == 0 && reload.stderr.contains("conf.d/worse.ron:2"), "{}", reload.stderr);
    let left_out = daemon.status().json["left_out"].to_string();
    assert!(left_out.contains("conf.d/worse.ron:2") && !left_out.contains("bad.ron"), "{left_out}");
    for name in ["bad", "blog"] {
        let sent = Sender::unix(daemon.path(&format!("{name}.sock"))).send(10);
        daemon.expect_exactly(&format!("logs/{name}"), &[sent]);
    }
    let config = daemon.config_path.to_str().unwrap();
    let route = daemon.ctl(&["route", "--config", config, "--input", "tenant-blog", "hello"]).success();
    assert!(route.contains("logs/blog"), "{route}");
}

#[test]
fn root_leaves_out_a_drop_in_that_others_can_write() {
    if skip::without_root() {
        return;
    }
    let mut daemon = host(&[("open", ""), ("shut", "")]);
    fs::set_permissions(daemon.path("conf.d/open.ron"), Permissions::from_mode(0o666)).unwrap();
    daemon.launch();
    daemon.wait_for_stderr("conf.d/open.ron: root will not run with it");
    assert!(daemon.path("shut.sock").exists() && !daemon.path("open.sock").exists());
}

#[test]
fn every_uid_of_a_range_logs_to_its_tenants_file_and_no_other_uid_does() {
    if skip::without_root() {
        return;
    }
    let mut daemon = host(&[("jailed", r#"uids: ["10000-19999"]"#)]);
    // Enough of them that routing looks the tenant up.
    for first in [20_000, 21_000, 22_000, 23_000] {
        add(&daemon, &format!("t{first}"), &format!(r#"uids: ["{first}-{}"], socket: None"#, first + 999));
    }
    daemon.launch();
    let send = |uid, socket| Tenant::connect(uid, daemon.path(socket)).unwrap().send(10);
    let strangers = [9999, 20_000].map(|uid| send(uid, "jailed.sock"));
    let jailed = [0, 10_000, 15_000, 19_999].map(|uid| send(uid, "jailed.sock"));
    let [before, first, last, after] = [20_999, 21_000, 21_999, 24_000].map(|uid| send(uid, "log.sock"));
    daemon.expect_exactly("logs/jailed", &jailed);
    daemon.expect_exactly("logs/t20000", &[before]);
    daemon.expect_exactly("logs/t21000", &[first, last]);
    daemon.wait_for_all("all", &[after]);
    daemon.stop();
    assert_eq!(daemon.counts("all", &strangers).lost, 20);
    assert_eq!(["logs/jailed", "logs/t21000", "logs/t23000"].map(|file| daemon.lines(file).len()), [40, 20, 0]);
    assert!(daemon.stderr().contains("another tenant's socket: dropped 10 messages from uid 9999"));
    let file = daemon.path("logs/jailed");
    let can_read = |uid| as_uid(uid, || File::open(&file).is_ok());
    assert_eq!([10_000, 10_001, 20_000].map(can_read), [true, false, false]);
}

#[test]
fn lines_of_a_quiet_tenant_are_compressed_and_then_removed_by_age() {
    let keys = r#"max_age: "30d", compress: true"#;
    let mut daemon = host(&[("stale", keys), ("recent", keys), ("kept", "")]);
    for (name, days) in [("stale", 31), ("recent", 3), ("kept", 31)] {
        let file = File::open(daemon.write(&format!("logs/{name}"), "an old line\n")).unwrap();
        file.set_modified(SystemTime::now() - Duration::from_secs(days * 86_400)).unwrap();
    }
    daemon.launch();
    wait_until("only the recent and the kept lines to be left", || {
        let mut files = daemon.files_in("logs");
        files.retain(|file| file.metadata().is_ok_and(|it| it.len() > 0));
        let names = Vec::from_iter(files.iter().map(|file| file.file_name().unwrap().to_str().unwrap()));
        matches!(names[..], ["kept", recent] if recent.starts_with("recent.") && recent.ends_with(".gz"))
    });
}
