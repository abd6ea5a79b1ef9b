//! What an administrator does on the day of the switch.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};
use std::process::Command;

use super::{CONFIG, with_host};
use crate::compat::dialects::host::Host;
use crate::harness::{Peer, RINGLOGCTL, RINGLOGD, Sender, kill_tree, namespace, procfs, run};

/// Ends the daemon that the script has started, however the test does.
struct Service;

impl Service {
    fn pid() -> Option<u32> {
        fs::read_to_string("/run/syslog-ng.pid").ok()?.trim().parse().ok()
    }

    fn run(&self, action: &str) -> i32 {
        run(Command::new("sh").arg(Peer::unpacked_root().join("etc/init.d/syslog-ng")).arg(action)).code
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        Self::pid().filter(|pid| procfs::is_alive(*pid)).into_iter().for_each(kill_tree);
    }
}

#[test]
fn debians_init_script_starts_reloads_and_stops_it() {
    with_host(|host| {
        run(Command::new("cp").args(["-a", "/usr/sbin", "/run/sbin"])).success();
        namespace::bind("/run/sbin", "/usr/sbin");
        for (program, name) in [(RINGLOGD, "syslog-ng"), (RINGLOGCTL, "syslog-ng-ctl")] {
            fs::remove_file(format!("/usr/sbin/{name}")).ok();
            symlink(program, format!("/usr/sbin/{name}")).unwrap();
        }
        let config = |file| format!("log {{ source {{ system(); }}; destination {{ file(\"/var/log/{file}\"); }}; }};");
        let log = |file: &str| {
            Sender::unix("/dev/log").send_raw(format!("<14>app: to {file}"));
            host.scratch.wait_for_text(&format!("/var/log/{file}"), &format!("app[{}]: to {file}", std::process::id()));
        };
        host.put(CONFIG, &config("first"));
        let service = Service;
        assert_eq!(service.run("start"), 0);
        log("first");
        host.put(CONFIG, "log { source(missing); };");
        assert_eq!(service.run("reload"), 1);
        host.put(CONFIG, &config("second"));
        assert_eq!(service.run("reload"), 0);
        crate::harness::wait_until("the new file", || {
            Sender::unix("/dev/log").send_raw("<14>app: probe");
            fs::exists("/var/log/second").unwrap()
        });
        log("second");
        let pid = Service::pid().unwrap();
        assert_eq!(service.run("stop"), 0);
        assert!(!procfs::is_alive(pid));
    });
}

#[test]
fn the_user_flag_owns_the_files_and_a_sender_forges_no_line() {
    Host::with(|host| {
        host.put(
            "/run/site",
            "log { source { unix-dgram(\"/dev/log\"); }; destination { file(\"/var/log/$PROGRAM/all\"); }; };",
        );
        let _daemon =
            host.start("syslog-ng", &["--process-mode=foreground", "--no-caps", "-f", "/run/site", "-u", "daemon"]);
        Sender::unix("/dev/log").send_raw("<14>a/../..: one\ntwo\x1b[2J");
        host.scratch.wait_for_text("/var/log/a_.._../all", "a/../..: one#012two#033[2J");
        let daemon = nix::unistd::User::from_name("daemon").unwrap().unwrap();
        assert_eq!(fs::metadata("/var/log/a_.._../all").unwrap().uid(), daemon.uid.as_raw());
        assert_eq!(run(host.command("syslog-ng").args(["--chroot", "/srv"])).code, 2);
    });
}

#[test]
fn json_line_that_is_too_long_keeps_the_start_of_its_message() {
    Host::with(|host| {
        let file = r#"file("/var/log/json" template("$(format-json --scope nv-pairs)\n"));"#;
        host.put(
            CONFIG,
            &format!("log {{ source {{ tcp(port(10601)); }}; parser {{ kv-parser(); }}; destination {{ {file} }}; }};"),
        );
        let _daemon = host.start("syslog-ng", &["-F"]);
        Sender::tcp(10601).send_raw(format!("<14>app: a={}\n", "x".repeat(40_000)));
        host.scratch.wait_for_text("/var/log/json", "TRUNCATED");
        let line: serde_json::Value = serde_json::from_str(&host.scratch.read("/var/log/json")).unwrap();
        assert_eq!(line["MESSAGE"], format!("a={}", "x".repeat(8190)));
    });
}

#[test]
fn message_that_a_fallback_takes_is_not_counted_as_dropped() {
    Host::with(|host| {
        let config = r#"source s { tcp(port(10601)); };
            log { source(s); filter { level(debug); }; destination { file("/var/log/debug"); }; flags(final); };
            log { source(s); destination { file("/var/log/rest"); }; flags(fallback); };"#;
        host.put(CONFIG, config);
        let _daemon = host.start("syslog-ng", &["-F"]);
        Sender::tcp(10601).send_raw("<15>app: one\n<14>app: two\n");
        host.scratch.wait_for_text("/var/log/rest", "two");
        let status = run(Command::new(RINGLOGCTL).arg("status")).success();
        assert!(!status.contains("rules.s"), "{status}");
    });
}
