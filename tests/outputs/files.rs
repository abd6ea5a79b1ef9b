//! Log files: how they are created, who owns them, and what happens when one cannot be written.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use crate::harness::{Daemon, Sender, Signal, skip, usual, wait_until};

/// The usual daemon, with `out` going to `File(FILE)`.
fn prepare(file: &str) -> Daemon {
    Daemon::prepare(&usual::config("", "Rfc3339").replace(r#"path: "$DIR/out""#, file))
}

fn launch_and_log(daemon: &mut Daemon, name: &str) -> fs::Metadata {
    daemon.launch();
    daemon.expect_exactly(name, &[Sender::tcp(daemon.port("in")).send(10)]);
    daemon.path(name).metadata().unwrap()
}

#[test]
fn file_and_its_directories_are_created_with_the_mode_whatever_the_umask() {
    let mut daemon = prepare(r#"path: "$DIR/a/b/out", mode: 0o664"#);
    daemon.wrapper = ["sh", "-c", r#"umask 077; exec "$0" "$@""#].map(String::from).into();
    assert_eq!(launch_and_log(&mut daemon, "a/b/out").mode() & 0o7777, 0o664);
    assert_eq!(daemon.path("log.sock").metadata().unwrap().mode() & 0o7777, 0o666);
}

#[test]
fn new_file_is_closed_to_strangers_by_default() {
    assert_eq!(launch_and_log(&mut prepare(r#"path: "$DIR/out""#), "out").mode() & 0o027, 0);
}

#[test]
fn file_gets_its_owner_and_group() {
    if skip::without_root() {
        return;
    }
    let file = launch_and_log(&mut prepare(r#"path: "$DIR/out", owner: 4242, group: 4343, mode: 0o600"#), "out");
    assert_eq!((file.uid(), file.gid(), file.mode() & 0o7777), (4242, 4343, 0o600));
}

#[test]
fn existing_file_keeps_its_lines_and_mode_and_goes_on_from_a_fresh_line() {
    let mut daemon = prepare(r#"path: "$DIR/out""#);
    let path = daemon.write("out", "earlier\nunfinished");
    fs::set_permissions(path, Permissions::from_mode(0o604)).unwrap();
    assert_eq!(launch_and_log(&mut daemon, "out").mode() & 0o7777, 0o604);
    assert_eq!(daemon.lines("out")[..2], ["earlier", "unfinished"]);
}

#[test]
fn synced_file_gets_every_line_once_across_a_kill() {
    let mut daemon = prepare(r#"path: "$DIR/out", sync: true"#);
    daemon.launch();
    let mut sender = Sender::tcp(daemon.port("in"));
    sender.send(5000);
    daemon.signal("output", Signal::SIGKILL);
    daemon.expect_exactly("out", &[sender.send(5000)]);
}

#[test]
fn unwritable_file_is_reported_once_and_written_when_it_can_be() {
    let mut daemon = prepare(r#"path: "$DIR/blocked""#);
    fs::create_dir(daemon.path("blocked")).unwrap();
    daemon.launch();
    let mut sender = Sender::tcp(daemon.port("in"));
    sender.send(2000);
    let complaint = daemon.wait_for_text("own", &daemon.expand("cannot write $DIR/blocked"));
    assert!(complaint.to_lowercase().contains("directory"), "{complaint}");

    fs::remove_dir(daemon.path("blocked")).unwrap();
    wait_until("writing to resume", || {
        sender.send(1);
        usual::file_size(&daemon, "blocked") > 0
    });
    let sent = [sender.send(100)];
    daemon.wait_for_status("every line to be written or counted", |status| {
        daemon.counts("blocked", &sent).lost == status.output("out", "dropped")
    });
    assert!(daemon.counts("blocked", &sent).is_exact_but_for_losses());
    let complaints = daemon.lines("own").iter().filter(|line| line.contains("cannot write")).count();
    assert_eq!(complaints, 1, "{}", daemon.read("own"));
}
