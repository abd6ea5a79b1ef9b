//! Searching as a user who may read only its own file.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;

use super::*;

const CONFIG: &str = r#"(
    inputs: {"local": Unix(path: "$DIR/log")},
    tenants: {
        "shop": (uids: [2001], file: "$DIR/tenants/shop.log", index: true),
        "blog": (uids: [2002], file: "$DIR/tenants/blog.log", index: true),
    },
    outputs: {
        "all": (from: ["local"], to: File(path: "$DIR/all", index: true)),
        "users": (
            when: Equals(App, "own"),
            to: File(path: "$DIR/users/{uid}/log", index: true, readable_by: UidInPath),
        ),
    },
)"#;

fn start() -> Option<Daemon> {
    if skip::without_root() || skip::without_acls() {
        return None;
    }
    let daemon = Daemon::start(CONFIG);
    for (count, (uid, text)) in [(2001, "app: shop"), (2002, "app: blog"), (2003, "own: user")].into_iter().enumerate()
    {
        Tenant::connect(uid, daemon.path("log")).unwrap().send_raw(format!("<14>{text}"));
        daemon.wait_for_lines("all", count + 1);
    }
    ["tenants/shop.log", "tenants/blog.log", "users/2003/log"]
        .iter()
        .for_each(|file| _ = daemon.wait_for_lines(file, 1));
    // The build's directory may be closed to them.
    run(Command::new("cp").arg(RINGLOGCTL).arg(daemon.dir())).success();
    Some(daemon)
}

fn as_user(daemon: &Daemon, uid: u32, args: &[&str]) -> Command {
    let mut own = Command::new(daemon.path("ringlogctl"));
    own.args(command(daemon, args).get_args()).uid(uid).gid(uid);
    own
}

#[test]
fn tenant_searches_and_follows_its_own_file_and_learns_nothing_of_others() {
    let Some(daemon) = start() else { return };
    assert_eq!(found(&daemon, &["--tenant", "blog"]), "blog");
    assert_eq!(found(&daemon, &["--uid", "2001", "--uid", "2003"]), "shop user");
    let own = run(&mut as_user(&daemon, 2001, &["--select", "user.info"]));
    assert_eq!((words(&own.stdout), own.stderr.as_str()), (vec!["shop"], ""));
    let other = run(&mut as_user(&daemon, 2001, &["--uid", "2002"]));
    assert_eq!((other.code, other.stdout + &other.stderr), (1, String::new()));
    let named = run(&mut as_user(&daemon, 2001, &["--file", "$DIR/tenants/blog.log"]));
    assert!(named.code == 2 && named.stderr.contains("Permission denied"), "{named:?}");
    let stranger = run(&mut as_user(&daemon, 2009, &[]));
    assert!(stranger.code == 2 && stranger.stderr.contains("no log file that this user may read"), "{stranger:?}");

    let _follower = Process::spawn(&mut as_user(&daemon, 2001, &["-f", "--input", "local"]), &daemon.path("followed"));
    daemon.wait_for_lines("followed", 1);
    daemon.ctl(&["rotate"]).success();
    for uid in [2002, 2001] {
        Tenant::connect(uid, daemon.path("log")).unwrap().send_raw(format!("<14>app: {uid}"));
    }
    assert_eq!(words(&wait_for_word(&daemon, "followed", "2001")), ["shop", "2001"]);
}

#[test]
fn user_finds_its_file_without_a_listing_or_a_config() {
    let Some(daemon) = start() else { return };
    fs::set_permissions(daemon.path("users"), fs::Permissions::from_mode(0o711)).unwrap();
    assert_eq!(words(&run(&mut as_user(&daemon, 2003, &["--input", "local"])).success()), ["user"]);
    let mut alone = Command::new(daemon.path("ringlogctl"));
    alone.args(["search", "--input", "local", "--state-dir", "state", "--file", "tenants/shop.log"]);
    assert_eq!(words(&run(alone.current_dir(daemon.dir()).uid(2001).gid(2001)).success()), ["shop"]);
}

#[test]
fn tenant_is_told_that_a_closed_directory_hides_its_rotated_files() {
    let Some(daemon) = start() else { return };
    daemon.ctl(&["rotate"]).success();
    let archive = daemon.files_in("tenants").pop().unwrap();
    Tenant::connect(2001, daemon.path("log")).unwrap().send_raw("<14>app: later");
    wait_for_word(&daemon, "tenants/shop.log", "later");
    fs::set_permissions(daemon.path("tenants"), fs::Permissions::from_mode(0o711)).unwrap();
    let live = run(&mut as_user(&daemon, 2001, &[]));
    assert!(words(&live.stdout) == ["later"] && live.stderr.contains("rotated files cannot be found"), "{live:?}");
    let named = run(&mut as_user(&daemon, 2001, &["--input", "local", "--file", archive.to_str().unwrap()]));
    assert_eq!(words(&named.success()), ["shop"]);
}

#[test]
fn path_says_whose_lines_it_holds_when_the_index_is_lost() {
    let Some(mut daemon) = start() else { return };
    daemon.stop();
    fs::remove_dir_all(&daemon.state_dir).unwrap();
    for (args, expected) in [(["--tenant", "shop"], "shop"), (["--uid", "2002"], "blog"), (["--uid", "2003"], "user")] {
        assert_eq!(words(&search(&daemon, &args).success()), [expected]);
    }
}
