//! Rotation by the daemon or by logrotate, and a restore, raise no alarm.

use std::process::Command;

use super::{Host, config};
use crate::harness::{Daemon, Load, Sender, find_program, run, skip, wait_until};

pub fn logrotate(host: &Host, options: &str) {
    let config = host.write("logrotate.conf", &format!("$DIR/logs/out {{\n{}\n}}\n", options.replace(", ", "\n")));
    let mut command = Command::new(find_program("logrotate").unwrap());
    run(command.arg("--force").arg("--state").arg(host.path("logrotate.state")).arg(config)).success();
}

#[test]
fn rotation_compression_and_reloads_under_traffic_leave_every_line_proven() {
    for model in [6, 4, 3, 1] {
        let config = |mode| {
            config(&format!("model: {model},"), &format!(r#"mode: {mode}, rotate: (size: "200KiB", compress: true)"#))
        };
        let mut host = Host::launch(Daemon::prepare(&config("0o640")));
        let load = Load::start(Sender::tcp(host.port("tcp")), 10_000);
        for (round, mode) in ["0o600", "0o640", "0o600"].into_iter().enumerate() {
            wait_until("rotations", || host.files("logs/out.*").len() > 2 * round);
            host.expect(0, &[]);
            host.set_config(&config(mode));
            host.ctl(&["reload"]).success();
        }
        host.sent = load.finish().sent().count;
        host.stop();
        host.expect_all_proven();
    }
}

#[test]
fn several_writers_of_one_file_share_its_index() {
    let config = config("model: 2,", r#"rotate: (size: "100KiB", keep: 5)"#)
        .replace(r#"inputs: {"#, r#"inputs: {"b": Tcp(listen: "127.0.0.1:$PORT_b", pool: "b"), "#)
        .replace(r#"from: ["tcp"]"#, r#"from: ["tcp", "b"]"#);
    let mut host = Host::launch(Daemon::prepare(&config));
    let loads = ["tcp", "b"].map(|input| Load::start(Sender::tcp(host.port(input)), 5000));
    wait_until("pruning", || host.verify().stdout.matches("retention: ").count() > 10);
    let _ = loads.map(Load::finish);
    host.stop();
    let kept: usize = host.files("logs/*").iter().map(|file| host.lines(file.to_str().unwrap()).len()).sum();
    host.expect(0, &[&format!("intact: {kept} lines")]);
}

#[test]
fn each_way_of_logrotate_leaves_every_line_proven() {
    if skip::without_program("logrotate") {
        return;
    }
    let dated = "dateext, dateformat -%Y%m%d-%s";
    for options in
        ["create", "nocreate, compress", "compress, delaycompress", "copytruncate", "copytruncate, compress", dated]
    {
        let mut host = Host::start("");
        for round in 0..if options == dated { 1 } else { 3 } {
            host.log(50 + round);
            logrotate(&host, &format!("rotate 10, {options}"));
            host.expect(0, &[]);
            host.ctl(&["reopen"]).success();
        }
        host.log(50);
        host.stop();
        logrotate(&host, &format!("rotate 10, {}", options.replace("-%s", "-%s0")));
        host.launch();
        host.log(50);
        host.stop();
        assert!(!host.expect_all_proven().contains("note:"), "{options}");
    }
}

#[test]
fn plain_files_that_logrotate_leaves_behind_when_it_starts_to_compress_are_no_alarm() {
    if skip::without_program("logrotate") {
        return;
    }
    let mut host = Host::start("");
    for options in ["create", "create", "compress", "compress", "compress"] {
        host.log(10);
        if options == "compress" {
            // logrotate would overwrite it.
            host.shell("! [ -e logs/out.1 ] || { mv logs/out.2 logs/out.3; mv logs/out.1 logs/out.2; }");
        }
        logrotate(&host, &format!("rotate 10, {options}"));
        host.ctl(&["reopen"]).success();
    }
    host.stop();
    host.expect_all_proven();
}

#[test]
fn lines_that_copytruncate_loses_are_reported_as_that() {
    let mut host = Host::start("");
    host.log(100);
    host.shell("cp logs/out logs/out.1");
    host.log(5);
    host.shell(": > logs/out");
    host.log(100);
    host.stop();
    host.expect(2, &["out.1: its end was cut: lines 101 to 105 are missing", "copytruncate loses"]);
}

#[test]
fn logs_from_before_the_seals_are_noted_and_the_rest_is_proven() {
    let daemon = Daemon::prepare(&config("", ""));
    daemon.write("logs/out.1", "older\n");
    daemon.write("logs/out", "old\nlines, the last without its end");
    let mut host = Host::launch(daemon);
    host.log(100);
    host.stop();
    host.expect(0, &["out: lines 1 to 2 are older than the seals", "out.1: it is not sealed", "100 lines in 1 file"]);
    host.edit("logs/out", |lines| lines[2].push('!'));
    host.expect(1, &["line 3 was edited"]);
}

#[test]
fn restore_from_a_backup_goes_on_under_the_same_key() {
    let mut host = Host::with_rotated("rotate: (compress: true)", 2);
    host.stop();
    host.shell("tar cf backup.tar logs state");
    host.launch();
    host.log(100);
    host.stop();
    host.shell("rm -r logs state; tar xf backup.tar --no-same-owner --touch");
    host.sent -= 100;
    host.expect_all_proven();
    host.launch();
    host.log(100);
    host.ctl(&["rotate"]).success();
    host.log(100);
    host.stop();
    host.expect_all_proven();
}

#[test]
fn restore_without_the_private_keys_starts_a_new_seal_log_and_keeps_the_old() {
    let mut host = Host::with_lines();
    host.shell("rm -r state/seal/keys");
    host.launch();
    host.wait_for_stderr("the seal log cannot be continued");
    host.log(10);
    host.stop();
    host.expect(2, &["its private key was lost", "1000 lines in 1 file proven"]);
    host.key = host.ctl(&["seal-key", "--config", host.config_path.to_str().unwrap()]).success().trim().to_owned();
    host.expect_all_proven();
}

#[test]
fn one_flag_seals_the_files_of_an_rsyslog_config() {
    let mut daemon = Daemon::prepare("");
    let text = "module(load=\"imtcp\")\ninput(type=\"imtcp\" address=\"127.0.0.1\" port=\"$PORT_tcp\")\nauth.* $DIR/logs/out\n";
    (daemon.config_path, daemon.extra_args) = (daemon.write("rsyslog.conf", text), vec!["--seal".to_owned()]);
    daemon.launch();
    Sender::tcp(daemon.port("tcp")).send_raw("<38>Mar  4 09:15:02 web sshd[7]: hello\n");
    daemon.wait_for_lines("logs/out", 1);
    daemon.stop();
    let state_dir = daemon.state_dir.to_str().unwrap();
    let key = daemon.ctl(&["seal-key", "--state-dir", state_dir]).success();
    assert!(daemon.ctl(&["verify", "--state-dir", state_dir, "--key", &key]).success().contains("1 line in 1 file"));
}

#[test]
fn file_behind_a_symbolic_link_is_rotated_and_proven_where_it_is() {
    let daemon = Daemon::prepare(&config("", "rotate: (keep: 9)"));
    daemon.write("elsewhere/real", "");
    daemon.write("logs/other", "");
    std::os::unix::fs::symlink(daemon.path("elsewhere/real"), daemon.path("logs/out")).unwrap();
    let mut host = Host::launch(daemon);
    host.log(10);
    host.ctl(&["rotate"]).success();
    host.log(10);
    host.stop();
    host.expect_all_proven();
}

#[test]
fn standalone_daemon_is_found_by_its_directory_under_either_flag() {
    crate::harness::namespace::private(|| {
        let mut daemon = Daemon::prepare("");
        let directory = daemon.dir().to_str().unwrap().to_owned();
        daemon.launch_command(Command::new(crate::harness::RINGLOGD).args(["--standalone", &directory]));
        daemon.wait_for_stderr("sealing starts");
        daemon.stop();
        let key = daemon.ctl(&["seal-key"]).success();
        let verify = ["verify", "--standalone", &directory, "--key", &key];
        assert!(run(Command::new(crate::harness::RINGLOGCTL).args(verify)).success().contains("in 1 file proven"));
    });
}
