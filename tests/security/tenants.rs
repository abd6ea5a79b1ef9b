//! Tenants cannot silence, forge or read each other.

use std::fs::{self, File, Permissions};
use std::io::Write;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::harness::{Daemon, Sent, Signal, Tenant, as_uid, run, skip, wait_until};

const NOISY: u32 = 5001;
const QUIET: u32 = 5002;
const STRANGER: u32 = 5003;

/// Two tenants with a socket and a file each. `noisy` has more keys, and `settings` are top-level ones.
fn two_tenants(settings: &str, noisy: &str) -> Daemon {
    Daemon::start(&format!(
        r#"({settings}
            tenants: {{
                "noisy": (uids: [{NOISY}], socket: "$DIR/noisy.sock", file: "$DIR/noisy", {noisy}),
                "quiet": (uids: [{QUIET}], socket: "$DIR/quiet.sock", file: "$DIR/quiet"),
            }},
        )"#
    ))
}

fn connect(daemon: &Daemon, uid: u32, socket: &str) -> Tenant {
    Tenant::connect(uid, daemon.path(socket)).unwrap()
}

/// A flood at full speed, and beside it a message every few milliseconds.
fn flood_beside(mut noisy: Tenant, count: u64, mut quiet: Tenant) -> (Sent, Sent) {
    std::thread::scope(|scope| {
        let flood = scope.spawn(move || noisy.send(count));
        while !flood.is_finished() {
            quiet.send(1);
            std::thread::sleep(std::time::Duration::from_millis(5));
        }
        (flood.join().unwrap(), quiet.send(1))
    })
}

/// Stops the daemon. The lines in `file` and the drops summarised for `who` must add up to what was sent,
/// and the file itself must tell of as many.
#[track_caller]
fn assert_accounted(daemon: &mut Daemon, file: &str, sent: Sent, cause: &str, who: &str) {
    daemon.stop();
    let count = |line: &str| {
        let summary = line.split_once(&format!("{cause}: dropped "))?.1;
        summary.strip_suffix(&format!(" from {who}"))?.split_once(" message")?.0.parse::<u64>().ok()
    };
    let (dropped, counts) = (daemon.stderr().lines().filter_map(count).sum::<u64>(), daemon.counts(file, &[sent]));
    assert!(counts.is_exact_but_for_losses() && dropped > 0 && dropped < sent.count, "{counts:?}, {dropped} dropped");
    assert_eq!(counts.lost, dropped);
    let told = |line: &str| line.split_once(&format!("{cause}: lost "))?.1.split_once(' ')?.0.parse::<u64>().ok();
    assert_eq!(daemon.read(file).lines().filter_map(told).sum::<u64>(), dropped);
}

#[track_caller]
fn assert_read_only_for(file: &Path, reader: u32) {
    as_uid(reader, || {
        assert!(!fs::read(file).unwrap().is_empty());
        assert!(File::options().append(true).open(file).is_err());
        assert!(fs::set_permissions(file, Permissions::from_mode(0o666)).is_err());
        assert!(fs::remove_file(file).is_err());
    });
    as_uid(STRANGER, || assert!(File::open(file).is_err(), "a stranger can read {file:?}"));
}

#[test]
fn flood_on_a_shared_socket_costs_only_its_own_uid() {
    if skip::without_root() {
        return;
    }
    let mut daemon = Daemon::start(
        r#"(inputs: {"shared": Unix(path: "$DIR/log.sock", rate: (per_second: 500, burst: 1000))},
            outputs: {"users": (from: ["shared"], to: File(path: "$DIR/users/{uid}", readable_by: UidInPath, directory_mode: 0o700))})"#,
    );
    let (flood, steady) =
        flood_beside(connect(&daemon, NOISY, "log.sock"), 40_000, connect(&daemon, QUIET, "log.sock"));
    daemon.expect_exactly("users/5002", &[steady]);
    daemon.wait_for_status("kept and dropped to add up", |status| {
        let notices = daemon.read("users/5001").matches("rate limit: lost ").count() as u64;
        status.output("users", "written") + status.input("shared", "dropped") == flood.count + steady.count + notices
    });
    assert_accounted(&mut daemon, "users/5001", flood, "rate limit", "uid 5001 on input shared");
    assert_read_only_for(&daemon.path("users/5001"), NOISY);
    assert_read_only_for(&daemon.path("users/5002"), QUIET);
}

#[test]
fn flood_on_its_own_socket_costs_only_its_tenant() {
    if skip::without_root() {
        return;
    }
    let mut daemon = two_tenants("", "rate: (per_second: 100, burst: 500)");
    let (flood, steady) =
        flood_beside(connect(&daemon, NOISY, "noisy.sock"), 40_000, connect(&daemon, QUIET, "quiet.sock"));
    daemon.expect_exactly("quiet", &[steady]);
    assert_accounted(&mut daemon, "noisy", flood, "rate limit", "tenant noisy");
}

#[test]
fn byte_rate_bounds_a_tenant_and_its_file_says_so_unprompted() {
    if skip::without_root() {
        return;
    }
    let mut daemon = two_tenants("", r#"byte_rate: (per_second: "1KiB", burst: "64KiB")"#);
    let flood = connect(&daemon, NOISY, "noisy.sock").send(2000);
    daemon.expect_exactly("quiet", &[connect(&daemon, QUIET, "quiet.sock").send(2000)]);
    daemon.wait_for_text("noisy", "rate limit: lost ");
    assert_accounted(&mut daemon, "noisy", flood, "rate limit", "tenant noisy");
    assert!((32 << 10..128 << 10).contains(&daemon.read("noisy").len()));
    assert!(!daemon.read("quiet").contains("rate limit"));
}

/// While it lives, the file is append-only.
struct AppendOnly(PathBuf);

impl AppendOnly {
    fn set(file: PathBuf) -> Option<Self> {
        let is_set = !skip::without_program("chattr") && run(Command::new("chattr").arg("+a").arg(&file)).code == 0;
        (!skip::unless(is_set, "`chattr +a`")).then(|| AppendOnly(file))
    }
}

impl Drop for AppendOnly {
    fn drop(&mut self) {
        run(Command::new("chattr").arg("-a").arg(&self.0));
    }
}

#[test]
fn append_only_file_loses_nothing_through_restarts_reloads_and_failed_rotations() {
    if skip::without_root() {
        return;
    }
    let config = |uids| {
        format!(
            r#"(inputs: {{"shared": Unix(path: "$DIR/log.sock")}},
                tenants: {{"a": (uids: {uids}, file: "$DIR/logs/a", disk_budget: "64KiB")}})"#
        )
    };
    let mut daemon = Daemon::start(&config("[5001]"));
    let mut sent = Vec::new();
    let mut send = |daemon: &Daemon, count| {
        sent.push(connect(daemon, NOISY, "log.sock").send(count));
        daemon.expect_exactly("logs/a", &sent);
    };
    send(&daemon, 3);
    let Some(append_only) = AppendOnly::set(daemon.path("logs/a")) else { return };
    daemon.restart();
    send(&daemon, 3);
    assert_read_only_for(&daemon.path("logs/a"), NOISY);
    assert!(!daemon.stderr().contains("append-only"));

    daemon.set_config(&config("[5001, 5002]"));
    daemon.ctl(&["reload"]).success();
    send(&daemon, 3);
    daemon.wait_for_stderr("keeps its old owner, mode or readers");

    // Far past the size for rotation, and the budget.
    send(&daemon, 1000);
    daemon.wait_for_stderr("cannot rotate");
    daemon.restart();
    send(&daemon, 100);

    drop(append_only);
    wait_until("rotation to work again", || {
        connect(&daemon, NOISY, "log.sock").send(1);
        fs::metadata(daemon.path("logs/a")).is_ok_and(|file| file.len() < 64 << 10)
    });
}

#[test]
fn queue_budget_bounds_what_waits_and_comes_back_once_that_is_done() {
    if skip::without_root() {
        return;
    }
    let mut daemon = two_tenants(r#"watchdog: "1h","#, r#"queue_budget: "16KiB""#);
    daemon.signal("worker", Signal::SIGSTOP);
    let mut noisy = connect(&daemon, NOISY, "noisy.sock");
    noisy.send(20_000);
    let steady = connect(&daemon, QUIET, "quiet.sock").send(1000);
    let status = daemon.wait_for_status("the flood", |status| status.input("tenant-noisy", "received") == 20_000);
    let kept = 20_000 - status.input("tenant-noisy", "dropped");
    assert!((50..500).contains(&kept), "{kept} were kept");
    daemon.signal("worker", Signal::SIGCONT);
    daemon.expect_exactly("quiet", &[steady]);
    let flood = noisy.send(1);
    daemon.wait_for_lines("noisy", kept as usize + 1);
    assert_accounted(&mut daemon, "noisy", flood, "queue budget", "tenant noisy");
}

#[test]
fn flood_that_fills_a_stalled_queue_leaves_room_for_the_quiet() {
    if skip::without_root() {
        return;
    }
    let mut daemon = two_tenants(r#"watchdog: "1h","#, "");
    daemon.signal("worker", Signal::SIGSTOP);
    let (mut noisy, mut quiet) = (connect(&daemon, NOISY, "noisy.sock"), connect(&daemon, QUIET, "quiet.sock"));
    noisy.send(20_000);
    let steady = quiet.send(50);
    let flood = noisy.send(5000);
    daemon.signal("worker", Signal::SIGCONT);
    daemon.expect_exactly("quiet", &[steady]);
    daemon.wait_for_text("noisy", "full queue: lost ");
    assert_accounted(&mut daemon, "noisy", flood, "full queue", "tenant noisy");
}

#[test]
fn tenants_socket_is_closed_to_others() {
    if skip::without_root() {
        return;
    }
    let config = |uids| format!(r#"(tenants: {{"a": (uids: {uids}, socket: "$DIR/a.sock", file: "$DIR/a")}})"#);
    let daemon = Daemon::start(&config("[5001, 5002]"));
    let sent = [NOISY, QUIET].map(|uid| connect(&daemon, uid, "a.sock").send(3));
    daemon.expect_exactly("a", &sent);
    assert!(Tenant::connect(STRANGER, daemon.path("a.sock")).is_err());

    daemon.set_config(&config("[5002]"));
    daemon.hang_up();
    let is_closed = || as_uid(NOISY, || File::open(daemon.path("a")).is_err());
    wait_until("the file to close to the uid that left", || {
        connect(&daemon, QUIET, "a.sock").send(1);
        is_closed()
    });
    assert!(Tenant::connect(NOISY, daemon.path("a.sock")).is_err());
}

#[test]
fn stranger_on_a_tenants_socket_gets_neither_its_name_nor_its_budget() {
    if skip::without_root() {
        return;
    }
    let all = r#"outputs: {"all": (from: ["tenant-noisy"], to: File(path: "$DIR/all"), format: Template("{tenant}:{uid}"))},"#;
    let daemon = two_tenants(all, "rate: (per_second: 1, burst: 20)");
    fs::set_permissions(daemon.path("noisy.sock"), Permissions::from_mode(0o666)).unwrap();
    connect(&daemon, STRANGER, "noisy.sock").send(100);
    daemon.expect_exactly("noisy", &[connect(&daemon, NOISY, "noisy.sock").send(20)]);
    let lines = daemon.wait_for_lines("all", 120);
    assert!(lines[..100].iter().all(|line| line.ends_with(":5003") && !line.contains("noisy")), "{lines:?}");
    assert_eq!(lines[100..], ["noisy:5001"; 20]);
}

#[test]
fn tenant_reads_its_file_and_its_rotated_copies_but_changes_none() {
    if skip::without_root() {
        return;
    }
    let daemon = Daemon::start(
        r#"(inputs: {"shared": Unix(path: "$DIR/log.sock")}, outputs: {"a": (from: ["shared"],
            to: File(path: "$DIR/logs/a", readable_by: Users([5001]), rotate: (size: "4KiB", compress: true)))})"#,
    );
    let mut tenant = connect(&daemon, NOISY, "log.sock");
    let archive = crate::harness::wait_for("a compressed copy", || {
        tenant.send(20);
        daemon.files_in("logs").into_iter().find(|file| file.extension().is_some_and(|end| end == "gz"))
    });
    assert_read_only_for(&archive, NOISY);
    let mut daemon = daemon;
    daemon.stop();
    for file in daemon.files_in("logs").iter().filter(|file| file.metadata().unwrap().len() > 0) {
        assert_read_only_for(file, NOISY);
    }
}

#[test]
fn file_that_someone_planted_is_set_aside() {
    if skip::without_root() {
        return;
    }
    let mut daemon = Daemon::prepare(
        r#"(inputs: {"shared": Unix(path: "$DIR/log.sock")},
            outputs: {"users": (from: ["shared"], to: File(path: "$DIR/drop/{uid}", readable_by: UidInPath))})"#,
    );
    daemon.write("drop/5004", "left by logrotate\n");
    fs::set_permissions(daemon.path("drop"), Permissions::from_mode(0o1777)).unwrap();
    let (file, link) = (daemon.path("drop/5001"), daemon.path("drop/5002"));
    let mut planted = as_uid(STRANGER, || symlink("5001", link).and_then(|()| File::create(file)).unwrap());
    daemon.launch();
    for uid in [NOISY, QUIET, 5004] {
        let (name, sent) = (format!("drop/{uid}"), connect(&daemon, uid, "log.sock").send(3));
        wait_until("the line to be written", || daemon.counts(&name, &[sent]).lost == 0);
        assert_read_only_for(&daemon.path(&name), uid);
    }
    assert_eq!(planted.metadata().unwrap().len(), 0);
    planted.write_all(b"forged\n").unwrap();
    assert!(!daemon.read("drop/5001").contains("forged"));
    daemon.wait_for_stderr("was in the way");
}

#[test]
fn system_config_marks_forged_auth_lines_and_keeps_forged_kernel_lines_out() {
    if skip::without_root() {
        return;
    }
    let keeps = |line: &&str| !line.contains("Kernel()") && !line.contains("Notify()");
    let config = include_str!("../../config/system.ron").lines().filter(keeps).collect::<Vec<_>>().join("\n");
    let mut daemon = Daemon::start(&config.replace("/var/log", "$DIR").replace("/dev/log", "$DIR/log.sock"));
    let forger = connect(&daemon, STRANGER, "log.sock");
    forger.send_raw("<38>sshd[1]: forged login");
    forger.send_raw("<86>sshd[1]: forged session");
    forger.send_raw("<2>kernel: forged oops");
    connect(&daemon, 0, "log.sock").send_raw("<38>sshd[1]: real login");
    daemon.wait_for_text("auth.log", "real login");
    daemon.stop();
    assert_eq!(daemon.read("auth.log").matches("sshd[1]: [uid 5003] forged").count(), 2);
    assert!(!daemon.read("kern.log").contains("forged"));
    assert_eq!(daemon.read("syslog").matches("forged").count(), 1);
}

#[test]
fn tenant_that_listens_in_its_sockets_place_stops_no_start_and_keeps_no_input_closed() {
    if skip::without_root() {
        return;
    }
    let config = format!(r#"(tenants: {{"shop": (uids: [{NOISY}], socket: "$DIR/dev/log", file: "$DIR/shop")}})"#);
    let mut daemon = Daemon::prepare(&config);
    let socket = daemon.path("dev/log");
    fs::create_dir(daemon.path("dev")).unwrap();
    std::os::unix::fs::chown(daemon.path("dev"), Some(NOISY), None).unwrap();
    let listen = || as_uid(NOISY, || UnixDatagram::bind(socket.with_extension("new")).unwrap());
    let take_over = || (listen(), fs::rename(socket.with_extension("new"), &socket).unwrap());
    let _before_the_start = take_over();
    daemon.launch();
    let _while_it_runs = take_over();
    wait_until("the socket to be made again", || daemon.stderr().contains("has been made again"));
    daemon.expect_exactly("shop", &[connect(&daemon, NOISY, "dev/log").send(10)]);
}
